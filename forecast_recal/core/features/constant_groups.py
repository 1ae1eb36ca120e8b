"""Groups whose observations never vary, such as solar power at night."""

from dataclasses import dataclass

import numpy as np

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.cases import Cases
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.samples import mean_and_spread
from forecast_recal.core.stage_arrays import StageArrays, stored

_ROOM = 0.5  # of the range of the training's ensemble means, by which a new one may lie outside it


@dataclass(frozen=True)
class ConstantGroup(StageArrays):
    """The one value that was observed, and the ensemble means that it is issued for. NaN in other groups."""

    steady_value: Array = stored()
    steady_fence: Array = stored("range_end")

    @classmethod
    def of(cls, cases: Cases, value: Array) -> "ConstantGroup":
        means = masked.extremes(_means(cases.members), cases.present)
        means[np.isnan(value)] = np.nan
        return cls(value, means + _ROOM * np.diff(means, axis=1) * [-1, 1])

    def holds(self, members: Array) -> Array:
        """``(group, case)``: where the forecast is like those of the training. A storm in a desert is not."""
        mean = _means(members)
        return np.asarray((mean >= self.steady_fence[:, :1]) & (mean <= self.steady_fence[:, 1:]))


def _means(members: Array) -> Array:
    return mean_and_spread(floats(members).reshape(-1, members.shape[2]))[0].reshape(members.shape[:2])
