"""What the training forecasts were like, and whether a new run is like them."""

from dataclasses import dataclass
from enum import IntFlag

import numpy as np

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.cases import YEARS, Cases
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.samples import mean_and_spread
from forecast_recal.core.stage_arrays import StageArrays, stored

_LEVEL_WIDTHS = 2.0  # of the training's range, by which a mean may lie outside it,
_LEVEL_WIDTHS_AFTER_A_YEAR = 0.5  # and once that has seen every season
_NEARLY_A_YEAR, _YEAR_OF_CASES = 0.95, 300
_WIDER = 5.0  # times the widest spread of the training
_NARROWER = 0.1  # times its narrowest
_FEWEST_MEMBERS = 8  # Fewer may agree by chance.
_FEW_MEMBERS = 0.2  # as a share of the usual number


class Unusual(IntFlag):
    """How a case is unlike the training."""

    LEVEL = 1
    WIDE = 2
    NARROW = 4
    FEW_MEMBERS = 8
    COVARIATE = 16
    STRAY_MEMBER = 32
    REPLACED = 64  # The last guard took a lower rung.


@dataclass(frozen=True)
class TrainingRange(StageArrays):
    """The limits of the ordinary, in the variable's own units. NaN sets none."""

    mean_fence: Array = stored("range_end")
    spread_fence: Array = stored("range_end")
    usual_members: Array = stored()
    covariate_fence: Array = stored("covariate_column", "range_end")
    record_range: Array = stored("range_end")  # of the ensemble means and the observations together

    @classmethod
    def of(cls, cases: Cases) -> "TrainingRange":
        """It sets no limit on the covariates."""
        mean, spread, count = _summaries(cases.members)
        means = masked.extremes(mean, cases.present)
        spreads = masked.extremes(spread, cases.present & (count > 1))
        observed = masked.extremes(cases.observation, cases.present)
        width = np.maximum(np.diff(means, axis=1), np.diff(observed, axis=1))
        years = np.diff(masked.extremes(cases.calendar[..., YEARS], cases.present), axis=1)
        is_long = (years > _NEARLY_A_YEAR) & (cases.present.sum(axis=1, keepdims=True) >= _YEAR_OF_CASES)
        mean_fence = means + width * np.where(is_long, _LEVEL_WIDTHS_AFTER_A_YEAR, _LEVEL_WIDTHS) * [-1, 1]
        spread_fence, usual_members = spreads * [_NARROWER, _WIDER], masked.median(count, cases.present)
        both = np.hstack([means, observed])
        record_range = np.stack([both.min(axis=1), both.max(axis=1)], axis=1)
        covariate_fence = np.full((len(both), cases.covariates.shape[2], 2), np.nan)
        return cls(mean_fence, spread_fence, usual_members, covariate_fence, record_range)

    def absurd_covariates(self, covariates: Array) -> Array:
        """Which of ``covariates: (group, case, column)`` cannot be real."""
        fence = self.covariate_fence[:, None]
        return np.asarray((covariates < fence[..., 0]) | (covariates > fence[..., 1]))

    def unusual(self, cases: Cases, bounds: tuple[float, float]) -> Array:
        """``(group, case)``: the sum of each present case's `Unusual` flags."""
        mean, spread, count = _summaries(cases.members)
        # Members that agree on a bound, as on a dry day, are no surprise.
        could_differ = (count >= _FEWEST_MEMBERS) & (mean - spread > bounds[0]) & (mean + spread < bounds[1])
        tests = {
            Unusual.LEVEL: (mean < self.mean_fence[:, :1]) | (mean > self.mean_fence[:, 1:]),
            Unusual.WIDE: spread > self.spread_fence[:, 1:],
            Unusual.NARROW: could_differ & (spread < self.spread_fence[:, :1]),
            Unusual.FEW_MEMBERS: (count <= _FEW_MEMBERS * self.usual_members[:, None])
            & (count < _FEWEST_MEMBERS),
            Unusual.COVARIATE: self.absurd_covariates(cases.covariates).any(axis=2),
        }
        return np.asarray(sum(flag.value * found for flag, found in tests.items()) * cases.present)


def _summaries(members: Array) -> tuple[Array, Array, Array]:
    mean, spread = mean_and_spread(floats(members).reshape(-1, members.shape[2]))
    count = members.shape[2] - np.isnan(members).sum(axis=2)
    return mean.reshape(count.shape), spread.reshape(count.shape), count
