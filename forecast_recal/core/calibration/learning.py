"""Learning the calibration from a sample of all groups' held-out forecasts."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from forecast_recal.core import validation
from forecast_recal.core.anchor.logistic import VARIANCE
from forecast_recal.core.arrays import Array, take_rows
from forecast_recal.core.calibration.calibration import GRID, PREFIX, Calibration
from forecast_recal.core.calibration.uncalibrated import CONTEXT_WEIGHT, LARGEST_LOGIT, Curves, Uncalibrated
from forecast_recal.core.cases import Cases
from forecast_recal.core.features.reporting_threshold import ReportingThreshold
from forecast_recal.core.kernel import binned, landmarks
from forecast_recal.core.numerics.folds import TimeOrder
from forecast_recal.core.numerics.samples import GOLDEN, evenly, midpoint_levels
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored

_MOST_CASES = 20_000
_RIDGE = 20.0  # nλ, for independent outcomes
_LEAST_DISTANCE = 0.05  # in scales. Where all forecasts are more alike, their differences are only noise.
# A forecast's own centre and width count for as much as so many independent outcomes. To move the centre
# wrongly costs more.
_CENTRE_CASES, _WIDTH_CASES = 10.0, 5.0
_TAIL_CASES = 5.0  # Fewer independent outcomes do not make a tail.
_TAIL_GROWTH = 0.05  # of the slope beyond them, for each logit. Real errors have heavy tails.
_ROUNDS = 5  # of placing the outcomes that stand for a range of levels
_GROUP_CASES = 30.0  # All groups' change of the CRPS counts for so many of one group's cases.
_FINE_LEVELS = midpoint_levels(200)
_LOGITS = logit(GRID.knots)


@dataclass(frozen=True)
class CalibrationSample(StageArrays):
    """Held-out forecasts as in `Uncalibrated`, and their outcomes. A place that is not filled has NaN."""

    held_out_quantiles: Array = stored("sample_case", "held_out_level")
    held_out_location: Array = stored("sample_case")
    held_out_scale: Array = stored("sample_case")
    held_out_raw_spread: Array = stored("sample_case")
    held_out_observation: Array = stored("sample_case")
    held_out_issue: Array = stored("sample_case")
    held_out_place: Array = stored("sample_case", "place_item", dtype=np.int32)

    @classmethod
    def of(cls, *forecasts: Array, cases: Cases, spec: ModelSpec) -> "CalibrationSample":
        """The `validation.sampled_rows` of each group's cases. The `forecasts` are the first four fields."""
        observation = np.where(cases.present, spec.model_bounds.clip(cases.observation), np.nan)
        rows = validation.sampled_rows(cases, spec)
        given = *forecasts, observation, cases.issue, cases.place
        return cls(*(take_rows(each, rows) for each in given))


class _Evidence(NamedTuple):
    """How many independent outcomes a sample is worth. Errors persist, and the series of a run share them."""

    of_centre: float
    of_width: float
    inflation: float  # how many outcomes are worth one, for their mean

    @classmethod
    def of(cls, logits: Array, issue: Array) -> "_Evidence":
        """A run counts as one outcome at most for the centre: a few runs cannot show what they share."""
        level = expit(logits) - 0.5
        traits, ones = np.array([level, np.abs(level)]), np.ones((1, len(level)))
        traits -= traits.mean(axis=1, keepdims=True)
        time_order = TimeOrder.of(issue[None], ones > 0)
        inflation, of_sizes = time_order.sums(traits[None], ones, ones).inflation[0]
        return cls(min(len(level) / inflation, len(np.unique(issue))), len(level) / of_sizes, inflation)

    @property
    def centre_weight(self) -> float:
        return self.of_centre / (self.of_centre + _CENTRE_CASES)

    @property
    def width_weight(self) -> float:
        return self.of_width / (self.of_width + _WIDTH_CASES)


class CalibrationFit(NamedTuple):
    """The step, and what it does to the held-out CRPS."""

    arrays: dict[str, Array]  # by their names in a model; none without any case
    loss_ratio: Array  # (group,): the CRPS with it over that without


def fit(sample: CalibrationSample, spec: ModelSpec) -> CalibrationFit:
    """Regress the level of each outcome in its own forecast on that forecast."""
    filled, groups = np.nonzero(~np.isnan(sample.held_out_observation)), len(sample.held_out_observation)
    if not filled[0].size:
        return CalibrationFit({}, np.ones(groups))
    order = np.lexsort((*sample.held_out_place[filled].T, sample.held_out_issue[filled]))
    chosen = tuple(each[order[evenly(len(order), _MOST_CASES)]] for each in filled)
    given = (
        sample.held_out_quantiles,
        sample.held_out_location,
        sample.held_out_scale,
        sample.held_out_raw_spread,
    )
    forecasts = Uncalibrated(*(each[chosen] for each in given))
    observed, bounds = sample.held_out_observation[chosen], spec.model_bounds

    threshold = ReportingThreshold.of(sample.held_out_observation.reshape(1, -1), bounds.lower)
    lowest, highest = _logit_range(forecasts.curves(bounds), observed, threshold, spec)
    logits = _placed(lowest, highest)
    evidence = _Evidence.of(logits, sample.held_out_issue[chosen])
    pooled = _toward_calibrated(_quantiles(logits, evidence.of_width), evidence)

    points, everywhere = forecasts.points(bounds), np.ones((1, len(logits)), bool)
    kernel = landmarks.choose(points, everywhere, CONTEXT_WEIGHT)
    kernel = replace(kernel, median_distance=np.maximum(kernel.median_distance, _LEAST_DISTANCE))
    whitener = kernel.whitener(spec.bandwidth)
    features = kernel.at(points, spec.bandwidth) @ whitener
    # A shock that all series share hides their mean, but less so the differences between their forecasts.
    ridge = spec.ridge * _RIDGE * np.sqrt(evidence.inflation)
    embedding = binned.embed(features, logits[None, None], 1.0 * everywhere, ridge, GRID)
    embedding = replace(embedding.in_kernel_values(whitener), target_quantile=pooled[None, None])
    calibration = Calibration(kernel, embedding, threshold, np.zeros((1, 2)))
    reach = _bound_reach(calibration, forecasts, observed, spec)
    calibration = replace(calibration, bound_reach=evidence.centre_weight * reach[None])

    calibrated = calibration.quantiles(forecasts, validation.LEVELS, spec)
    losses = [
        validation.crps(each[None], observed[None], spec)[0] for each in (calibrated, forecasts.quantiles)
    ]
    arrays = {PREFIX + name: values for name, values in calibration.to_arrays().items()}
    return CalibrationFit(arrays, _ratio_by_group(losses, chosen[0], groups))


def _logit_range(
    curves: Curves, observed: Array, threshold: ReportingThreshold, spec: ModelSpec
) -> tuple[Array, Array]:
    """The levels that give each outcome: a range for a count, for a value on a bound, and for a dry day."""
    bounds = spec.model_bounds
    low, high = observed - spec.bound_margin, observed + spec.bound_margin
    high = np.where(observed == 0, np.fmax(high, threshold.least_amount / 2), high)
    lowest = curves.logit_of(bounds.to_latent(low), highest=False)
    highest = curves.logit_of(bounds.to_latent(high), highest=True)
    lowest[low <= bounds.lower], highest[high >= bounds.upper] = -np.inf, np.inf
    return np.clip(lowest, -LARGEST_LOGIT, LARGEST_LOGIT), np.clip(highest, -LARGEST_LOGIT, LARGEST_LOGIT)


def _placed(lowest: Array, highest: Array) -> Array:
    """One logit from each range, so that within the ranges they follow the distribution of them all.

    That is the self-consistent estimate of Turnbull (1976), doi:10.1111/j.2517-6161.1976.tb01597.x.
    """
    share, pooled = (np.arange(len(lowest)) + 0.5) * GOLDEN % 1, _LOGITS
    for _ in range(_ROUNDS):
        low, high = (np.interp(each, pooled, GRID.knots) for each in (lowest, highest))
        logits = np.clip(np.interp(low + share * (high - low), GRID.knots, pooled), lowest, highest)
        pooled = _quantiles(logits, len(logits))
    return np.asarray(logits)


def _quantiles(logits: Array, independent: float) -> Array:
    """At the knots of the `GRID`. Beyond what so many `independent` outcomes can show, the tails go on."""
    last = -logit(min(_TAIL_CASES / independent, 0.25))
    seen = np.clip(_LOGITS, -last, last)
    quantiles, beyond = np.quantile(np.sort(logits), expit(seen), method="hazen"), _LOGITS - seen
    median = quantiles[len(quantiles) // 2]
    slope = np.maximum(np.abs(quantiles - median) / last, 1)
    return np.asarray(quantiles + slope * beyond * (1 + _TAIL_GROWTH * np.abs(beyond)))


def _toward_calibrated(quantiles: Array, evidence: _Evidence) -> Array:
    """Toward the `_LOGITS` themselves. What is left of a miss of the centre adds to the width."""
    lower, centre, upper = np.interp([-1, 0, 1], _LOGITS, quantiles)
    shift = evidence.centre_weight * centre
    deviation = np.sqrt(VARIANCE) * max((upper - lower) / 2, 1)
    about_centre = (quantiles - centre) * np.hypot(1, (centre - shift) / deviation)
    return np.asarray(shift + _LOGITS + evidence.width_weight * (about_centre - _LOGITS))


def _bound_reach(
    calibration: Calibration, forecasts: Uncalibrated, observed: Array, spec: ModelSpec
) -> Array:
    """For each bound, the reach that makes its mean chance equal to its frequency; at most one scale."""
    bounds, reach = spec.model_bounds, np.zeros(2)
    frequency = np.array([np.mean(observed == bounds.lower), np.mean(observed == bounds.upper)])
    if frequency.any():
        issued = bounds.from_latent(calibration.quantiles(forecasts, _FINE_LEVELS, spec))
        quantiles = bounds.to_latent(calibration.threshold.read(issued[None])[0])
        for side in np.flatnonzero(frequency):
            inside = (1 - 2 * side) * (quantiles - bounds.edges[side]) / forecasts.scale[:, None]
            reach[side] = np.quantile(inside, frequency[side])
    return np.clip(reach, 0, 1)


def _ratio_by_group(losses: list[Array], group: Array, groups: int) -> Array:
    """The first of two losses over the second."""
    with_it, without = (np.bincount(group, each, groups) for each in losses)
    own = np.divide(with_it, without, out=np.ones(groups), where=without > 0)
    count = np.bincount(group, minlength=groups)
    overall = (with_it.sum() + 1e-300) / (without.sum() + 1e-300)
    return np.asarray(overall + (own - overall) * count / (count + _GROUP_CASES))
