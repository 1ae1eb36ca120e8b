"""What a group's training cases were like: their range, any one constant value, and the least reading."""

from dataclasses import dataclass

import numpy as np

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.cases import Cases
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.bounds import FEWEST_TIES, Bounds
from forecast_recal.core.numerics.samples import summaries
from forecast_recal.core.quality import Quality
from forecast_recal.core.screening.far import INPUT_GAP
from forecast_recal.core.stage_arrays import StageArrays, stored

_LEVEL_WIDTHS = 0.25  # of the training's range, by which a mean may lie outside it,
_PAST_BOUND = 0.01  # or outside a bound
_WIDER = 5.0  # times the widest spread of the training
_NARROWER = 0.1  # times its narrowest
_FEWEST_MEMBERS = 8  # Fewer may agree by chance.

_ROOM = 0.5  # of a constant group's range of ensemble means, by which a new one may lie outside it

_COMPARED = 10  # of the lowest different readings, that show the gauge's step
_SAME, _NEXT = 1.001, 1.5  # times that amount: up to where a value is it, and up to where one rounds to it
_DIGITS = 6  # Those beyond are the error of float32.


@dataclass(frozen=True)
class TrainingRange(StageArrays):
    """The limits of the ordinary for a new run, in the variable's own units. NaN sets none."""

    mean_fence: Array = stored("range_end")
    spread_fence: Array = stored("range_end")
    usual_members: Array = stored()
    covariate_fence: Array = stored("covariate_column", "range_end")
    record_range: Array = stored("range_end")  # of the ensemble means and the observations together

    @classmethod
    def of(cls, cases: Cases, bounds: Bounds) -> "TrainingRange":
        """It sets no limit on the covariates."""
        mean, spread, count = summaries(cases.members)
        means = masked.extremes(mean, cases.present)
        spreads = masked.extremes(spread, cases.present & (count > 1))
        observed = masked.extremes(cases.observation, cases.present)
        width = np.maximum(np.diff(means, axis=1), np.diff(observed, axis=1))
        possible = np.hstack([np.minimum(means[:, :1], bounds.lower), np.maximum(means[:, 1:], bounds.upper)])
        lowest, highest = (possible + _PAST_BOUND * width * [-1, 1]).T[..., None]
        mean_fence = np.clip(means + _LEVEL_WIDTHS * width * [-1, 1], lowest, highest)
        spread_fence, usual_members = spreads * [_NARROWER, _WIDER], masked.median(count, cases.present)
        both = np.hstack([means, observed])
        record_range = np.stack([both.min(axis=1), both.max(axis=1)], axis=1)
        covariate_fence = np.full((len(both), cases.covariates.shape[2], 2), np.nan)
        return cls(mean_fence, spread_fence, usual_members, covariate_fence, record_range)

    def absurd_covariates(self, covariates: Array) -> Array:
        """Which of ``covariates: (group, case, column)`` cannot be real."""
        fence = self.covariate_fence[:, None]
        return np.asarray((covariates < fence[..., 0]) | (covariates > fence[..., 1]))

    def unusual_covariates(self, covariates: Array) -> Array:
        """Which lie beyond the training's, whose range is the middle part of their fence."""
        low, high = np.moveaxis(np.where(np.isinf(self.covariate_fence), np.nan, self.covariate_fence), 2, 0)
        reach = (high - low) * (0.5 + _LEVEL_WIDTHS) / (1 + 2 * INPUT_GAP)
        return np.asarray(np.abs(covariates - (low + high)[:, None] / 2) > reach[:, None])

    def quality(self, cases: Cases, bounds: Bounds, *, counts_members: bool) -> Array:
        """``(group, case)``: the flags of cases that are unlike the training, or have fewer members."""
        mean, spread, count = summaries(cases.members)
        is_beyond = (mean < self.mean_fence[:, :1]) | (mean > self.mean_fence[:, 1:])
        # Members that agree on a bound, as on a dry day, are no surprise.
        is_inside = (mean - spread > bounds.lower) & (mean + spread < bounds.upper)
        is_beyond |= spread > self.spread_fence[:, 1:]
        is_beyond |= is_inside & (count >= _FEWEST_MEMBERS) & (spread < self.spread_fence[:, :1])
        lacks_members = (count < self.usual_members[:, None]) & counts_members
        return np.asarray(
            Quality.BEYOND_TRAINING.where(is_beyond) | Quality.MISSING_INPUT.where(lacks_members)
        )


@dataclass(frozen=True)
class ConstantGroup(StageArrays):
    """A group whose observations never vary, such as solar power at night. NaN in other groups."""

    steady_value: Array = stored()
    steady_fence: Array = stored("range_end")  # the ensemble means for which that value is issued

    @classmethod
    def of(cls, cases: Cases, value: Array) -> "ConstantGroup":
        means = masked.extremes(summaries(cases.members)[0], cases.present)
        means[np.isnan(value)] = np.nan
        return cls(value, means + _ROOM * np.diff(means, axis=1) * [-1, 1])

    def holds(self, members: Array) -> Array:
        """``(group, case)``: where the forecast is like those of the training. A storm in a desert is not."""
        mean = summaries(members)[0]
        return np.asarray((mean >= self.steady_fence[:, :1]) & (mean <= self.steady_fence[:, 1:]))


@dataclass(frozen=True)
class ReportingThreshold(StageArrays):
    """The least amount above zero that a gauge reports, such as 0.1 mm of rain. NaN where it is not known."""

    least_amount: Array = stored()

    @classmethod
    def of(cls, observed: Array, lower_bound: float) -> "ReportingThreshold":
        """From ``observed: (group, case)``, with NaN for no case."""
        return cls(np.array([_least_amount(each) if lower_bound == 0 else np.nan for each in observed]))

    def or_else(self, other: "ReportingThreshold") -> "ReportingThreshold":
        """The groups that have none take the `other`."""
        own = self.least_amount
        return ReportingThreshold(np.where(np.isnan(own), other.least_amount, own))

    def read(self, values: Array) -> Array:
        """``values: (group, case, level)``, with those near or below the least amount rounded as it would.

        They may be overwritten.
        """
        if np.isnan(self.least_amount).all():
            return values
        return _round_small(floats(values), floats(self.least_amount))


@compiled
def _round_small(values: Array, least: Array) -> Array:
    for g, case in np.ndindex(*values.shape[:2]):
        own, amount = values[g, case], least[g]
        for k in range(len(own)):
            rounded = amount if own[k] >= amount / 2 else 0.0
            own[k] = rounded if own[k] < _NEXT * amount else own[k]
    return values


def _least_amount(observed: Array) -> float:
    """A gauge reports it often, and goes on in steps of its size. A shop that sells 0 or 100 has none."""
    wet = observed[observed > 0]
    if np.sum(observed == 0) < FEWEST_TIES or not wet.size:
        return np.nan
    least = wet.min()
    steps = np.diff(np.unique(np.round(wet / least, 2))[:_COMPARED])
    is_shown = np.sum(wet < _SAME * least) >= FEWEST_TIES and steps.size and steps.min() >= _NEXT - 1
    return float(f"{least:.{_DIGITS}g}") if is_shown else np.nan
