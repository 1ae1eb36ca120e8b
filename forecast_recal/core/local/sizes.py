"""Putting pooled series on one scale: a shop that sells seven beside one that sells 900,000.

A group's series share their terms. So each is centred on its level, and divided by the size of its errors.
"""

from dataclasses import dataclass

import numpy as np

from forecast_recal.core.arrays import Array, take_rows
from forecast_recal.core.cases import Cases
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.numerics import masked
from forecast_recal.core.similar.expected import Expected
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored


@dataclass(frozen=True)
class Sizes(StageArrays):
    """Each series' centre and size on the latent scale. The size is NaN for one that had no cases."""

    series_centre: Array = stored("pooled_unit")
    series_size: Array = stored("pooled_unit")

    @classmethod
    def of(cls, cases: Cases, latent: Ensembles, expected: Expected | None, spec: ModelSpec) -> "Sizes":
        """The means over each series' training cases."""
        count = masked.totals_by(1.0, cases.series, cases.present, spec.series)
        size = np.ones_like(latent.mean) if expected is None else expected.size
        centre, size = (
            masked.totals_by(each, cases.series, cases.present, spec.series) / np.maximum(count, 1)
            for each in (latent.mean, size)
        )
        return cls(centre, np.where(count > 0, size, np.nan))

    def apply(self, latent: Ensembles, series: Array, new_size: Array) -> Ensembles:
        """The ensembles on their series' scales. A new series is centred on each case's own mean."""
        return latent.sized(*self.of_cases(latent, series, new_size))

    def of_cases(self, latent: Ensembles, series: Array, new_size: Array) -> tuple[Array, Array]:
        """Each case's centre and size."""
        size = take_rows(self.series_size, series)
        is_known = (series >= 0) & ~np.isnan(size)
        centre = np.where(is_known, take_rows(self.series_centre, series), latent.mean)
        return centre, np.where(is_known, size, new_size)
