"""A group's own fit, and the forecast that it gives."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from forecast_recal.core import trust
from forecast_recal.core.anchor.model import Anchor, Logistic
from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import Cases
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.features.reference import Features
from forecast_recal.core.local.sizes import Sizes
from forecast_recal.core.similar.expected import Expected
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored


class LocalForecast(NamedTuple):
    """For each case, on the model's scale."""

    features: Features
    anchor: Logistic
    quantiles: Array  # (group, case, level)
    share: Array  # (group, case)
    distance: Array  # (group, case): beyond the levels of the training


@dataclass(frozen=True)
class RegressionFit(StageArrays):
    """The anchor, with its logistic shape."""

    anchor: Anchor
    sizes: Sizes
    local_share: Array = stored()

    def forecast(
        self, cases: Cases, latent: Ensembles, expected: Expected | None, levels: Array, spec: ModelSpec
    ) -> LocalForecast:
        """`expected` comes from the rung below, if the model has it."""
        ensembles = latent
        if spec.series > 1 and expected is not None:
            ensembles = self.sizes.apply(latent, cases.series, expected.size)
        reference = self.anchor.reference
        features = Features(cases, ensembles, reference, spec)
        anchor = self.anchor.predict(features)
        distance = trust.beyond(ensembles.mean, reference.level_range, reference.level_spread)
        shape = self.residuals(features, anchor, levels)
        borrowed = cases.borrowed_bias[..., 0] / ensembles.size  # for a new pooled site
        anchor = anchor._replace(location=anchor.location + borrowed)
        return LocalForecast(
            features, anchor, anchor.at(shape), trust.faded(self.local_share, distance), distance
        )

    def held_level(self, cases: Cases, latent: Ensembles, spec: ModelSpec) -> Array:
        """The ensemble means, within those that the group has seen. Other groups say nothing beyond them."""
        centre, size = latent.centre, latent.size
        if spec.series > 1:
            centre, size = self.sizes.of_cases(latent, cases.series, size)
        lowest, highest = self.anchor.reference.level_range.T[..., None]
        return np.asarray(np.clip(latent.mean, centre + size * lowest, centre + size * highest))

    def residuals(self, features: Features, anchor: Logistic, levels: Array) -> Array:
        """The quantiles of the standardised error."""
        return np.asarray(logit(levels))
