"""The CKME step that calibrates what the other steps issue, and how it is learnt from held-out forecasts.

It sees a forecast as its quantiles at the logit of their level. Levels stop at 0 and 1, but their logits
have no ends. So an outcome far outside a forecast still has a place in it, and a forecast that is far too
narrow can be mended.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from forecast_recal.core import validation
from forecast_recal.core.arrays import Array, floats, take_rows
from forecast_recal.core.cases import Cases
from forecast_recal.core.compiled import compiled
from forecast_recal.core.features.training_record import ReportingThreshold
from forecast_recal.core.kernel.embedding import (
    EMBEDDING_SIZES,
    KNOTS,
    MOST_LANDMARKS,
    Embedding,
    Grid,
    Kernel,
    Points,
    choose_landmarks,
    embed,
    kernel_sizes,
)
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.folds import TimeOrder
from forecast_recal.core.numerics.samples import GOLDEN, evenly, midpoint_levels
from forecast_recal.core.regression.logistic import VARIANCE
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored
from forecast_recal.core.validation import AMPLE_CASES

LARGEST_LOGIT = 20.0  # A value further out counts as this far.
CONTEXT_WEIGHT = np.array([[0.5]])  # of the log scale. Seven times the scale lowers the kernel by e.

_INNER = logit(validation.LEVELS)
_KNOTS = np.r_[_INNER[0] - 1, _INNER, _INNER[-1] + 1]  # The outer two give the slopes of the tails.
_COMPARED = [1, 3, 6, 8, 11, 13, 16, 18]  # the quantiles that enter the kernel

PREFIX = "calibration_"  # of the names of its arrays and their axes, in a model
_BINS = 20  # of equal probability. Narrower ones in the tails would be ruled by single outcomes.
_REACH = 11.0  # the logit of the last level at which the outcomes' distribution is kept
GRID = Grid.of(_BINS, KNOTS, _REACH)._replace(edges=np.linspace(0, 1, _BINS + 1))
# The lengths of the axes of a `Calibration`
SIZES = kernel_sizes(MOST_LANDMARKS, 1) | EMBEDDING_SIZES | {"level_bin": _BINS, "side": 2}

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


class Uncalibrated(NamedTuple):
    """Cases along one axis, on the latent scale.

    Each comes with the logistic distribution that its own series' errors point to, which is how its site and
    its lead enter. That has the regression's location, and a scale that goes from the similar errors' to the
    regression's by the latter's weight. A group that lacks one of the two takes both from the other.
    """

    quantiles: Array  # (case, level): at the `validation.LEVELS`
    location: Array
    scale: Array
    raw_spread: Array  # the standard deviation of the raw members

    def points(self, bounds: Bounds) -> Points:
        """Each forecast in units of that distribution, which makes those of all groups comparable.

        The kernel then sees whether it is narrow, wide or off centre, and how much of it lies on a bound.
        It also sees the size of the unit, since small series may err otherwise than large ones.
        """
        inside = np.clip(self.quantiles[:, _COMPARED], *bounds.edges)
        centre = np.clip(self.location, *bounds.edges)
        members = np.clip((inside - centre[:, None]) / self.scale[:, None], -LARGEST_LOGIT, LARGEST_LOGIT)
        return Points(members[None], CONTEXT_WEIGHT * np.log(self.scale)[None, :, None])

    def curves(self, bounds: Bounds) -> Array:
        """``(case, knot)``: quantile functions that are straight between the `_KNOTS`, and beyond them.

        Their tails are no lighter than the expected errors'.
        """
        inner = self.quantiles
        middle = len(_INNER) // 2
        median = (inner[:, middle - 1] + inner[:, middle]) / 2
        least_slope = self._tail_scale(bounds)
        lower_slope = np.maximum((median - inner[:, 0]) / _INNER[-1], least_slope)
        upper_slope = np.maximum((inner[:, -1] - median) / _INNER[-1], least_slope)
        return np.column_stack([inner[:, 0] - lower_slope, inner, inner[:, -1] + upper_slope])

    def at(self, levels: Array, bounds: Bounds) -> Array:
        """``(case, level)``, from the `curves`."""
        curves, logits = self.curves(bounds), logit(levels)
        knot = np.searchsorted(_KNOTS[1:-1], logits)
        share = (logits - _KNOTS[knot]) / np.diff(_KNOTS)[knot]
        return np.asarray(curves[:, knot] + share * np.diff(curves)[:, knot])

    def _tail_scale(self, bounds: Bounds) -> Array:
        """Dry days do not show how much rain can fall. As far as they are expected, the raw members say."""
        low, high = (expit((edge - self.location) / self.scale) for edge in bounds.edges)
        excess = np.fmax(self.raw_spread / np.sqrt(VARIANCE) - self.scale, 0)
        return np.asarray(self.scale + (low + 1 - high) * excess)


@dataclass(frozen=True)
class Calibration(StageArrays):
    """Where outcomes fall in forecasts like a given one. One for a whole model, so its arrays have one row.

    See Jung, Kelen and Benczúr, A Nonparametric Distribution Regression Re-calibration Method.
    """

    kernel: Kernel
    embedding: Embedding  # of the logit of each outcome's level in its own forecast
    threshold: ReportingThreshold  # of all groups together
    # A smooth distribution has too many values just off a bound, and too few on it. Those within this many
    # scales of the lower or the upper bound go onto it.
    bound_reach: Array = stored("side")

    @classmethod
    def of_model(cls, arrays: Mapping[str, Array]) -> "Calibration | None":
        """None for a model that lacks the step, or had no cases for it."""
        if np.isnan(arrays.get(PREFIX + "median_distance", np.nan)).all():
            return None
        return cls.from_row(arrays, PREFIX, 0)

    def quantiles(self, forecasts: Uncalibrated, levels: Array, spec: ModelSpec) -> Array:
        """``(case, level)``, on the latent scale. The levels ascend."""
        similarity = self.kernel.at(forecasts.points(spec.model_bounds), spec.bandwidth)
        mass = _positive(self.embedding.regressed_mass(similarity))
        bounds, pooled = spec.model_bounds, floats(self.embedding.target_quantile[0, 0])
        curves, reach = forecasts.curves(bounds), forecasts.scale[:, None] * self.bound_reach
        quantiles = np.empty((len(curves), len(levels)))
        _read_off(mass[0, 0], floats(levels), _pieces(pooled), curves, quantiles)
        if self.bound_reach.any():
            _onto_bounds(quantiles, *bounds.edges, reach)
        return quantiles


def _pieces(pooled: Array) -> tuple[Array, ...]:
    """The ranges of levels in which the `pooled` logits are straight, and pass no knot of the curves.

    For each: its upper end; the knot below it; and the intercept and slope of the way to the next knot. Last
    comes the range in which each of many equal steps of the level starts, which saves a search.
    """
    ends = np.unique(np.r_[0, GRID.knots, np.interp(_KNOTS, pooled, GRID.knots), 1])
    logits = np.interp(ends, GRID.knots, pooled)
    knot = np.searchsorted(_KNOTS[1:-1], (logits[:-1] + logits[1:]) / 2)
    low, high = ((each - _KNOTS[knot]) / np.diff(_KNOTS)[knot] for each in (logits[:-1], logits[1:]))
    slope = (high - low) / np.diff(ends)
    first = np.searchsorted(ends[1:], np.linspace(0, 1, 4097))
    return ends[1:], knot.astype(np.uint64), low - slope * ends[:-1], slope, first.astype(np.uint64)


@compiled
def _read_off(mass: Array, levels: Array, pieces: tuple[Array, ...], curves: Array, out: Array) -> None:
    """Find each level in the bins' `mass`, then among all outcomes, and then on the case's own curve."""
    ends, knots, intercept, slope, first = pieces
    one, bins = np.uint64(1), np.uint64(mass.shape[1])  # Unsigned indices need no test for wrapping.
    for case in range(len(out)):
        b, reached, start, rate = np.uint64(0), 0.0, 0.0, 0.0
        for k in range(np.uint64(len(levels))):
            while reached < levels[k] and b < bins:
                rate = 1 / (mass[case, b] * bins)
                start = b / bins - reached * rate
                reached, b = reached + mass[case, b], b + one
            level = start + rate * levels[k]
            held = min(max(0.0, level), 1.0)  # never NaN
            piece = first[np.uint32(held * (len(first) - 1))]
            while ends[piece] < held:
                piece += one
            below, above = curves[case, knots[piece]], curves[case, knots[piece] + one]
            out[case, k] = below + (intercept[piece] + slope[piece] * level) * (above - below)


@compiled
def _onto_bounds(quantiles: Array, low: float, high: float, reach: Array) -> None:
    """Values within ``reach: (case, side)`` of a bound go past it."""
    for case in range(len(quantiles)):
        down, up = reach[case, 0], reach[case, 1]
        for k in range(quantiles.shape[1]):
            value = quantiles[case, k]
            value -= down if value - low < down else 0.0
            quantiles[case, k] = value + (up if high - value < up else 0.0)


def _positive(mass: Array) -> Array:
    """The bins' probabilities. The regression can thin a bin out, but never make its outcomes impossible."""
    change = mass * _BINS - 1
    kept = (1 + np.maximum(change, 0)) / (1 - np.minimum(change, 0))
    return np.asarray(kept / kept.sum(axis=-1, keepdims=True))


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
    chosen = tuple(each[order[evenly(len(order), AMPLE_CASES)]] for each in filled)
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
    kernel = choose_landmarks(points, everywhere, CONTEXT_WEIGHT)
    kernel = replace(kernel, median_distance=np.maximum(kernel.median_distance, _LEAST_DISTANCE))
    whitener = kernel.whitener(spec.bandwidth)
    features = kernel.at(points, spec.bandwidth) @ whitener
    # A shock that all series share hides their mean, but less so the differences between their forecasts.
    ridge = spec.ridge * _RIDGE * np.sqrt(evidence.inflation)
    embedding = embed(features, logits[None, None], 1.0 * everywhere, ridge, GRID)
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


def logit_of(curves: Array, outcomes: Array, *, highest: bool) -> Array:
    """That of the level at which each case's curve has its outcome. A tie has a lowest and a highest."""
    is_passed = curves <= outcomes[:, None] if highest else curves < outcomes[:, None]
    knot = np.clip(is_passed.sum(axis=1) - 1, 0, len(_KNOTS) - 2)
    below, above = (curves[np.arange(len(knot)), each] for each in (knot, knot + 1))
    share = (outcomes - below) / (above - below + 1e-200)
    return np.asarray(_KNOTS[knot] + share * np.diff(_KNOTS)[knot])


def _logit_range(
    curves: Array, observed: Array, threshold: ReportingThreshold, spec: ModelSpec
) -> tuple[Array, Array]:
    """The levels that give each outcome: a range for a count, for a value on a bound, and for a dry day."""
    bounds = spec.model_bounds
    low, high = observed - spec.bound_margin, observed + spec.bound_margin
    high = np.where(observed == 0, np.fmax(high, threshold.least_amount / 2), high)
    lowest = logit_of(curves, bounds.to_latent(low), highest=False)
    highest = logit_of(curves, bounds.to_latent(high), highest=True)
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
    own, count = masked.ratio_by(losses[0], losses[1], group, groups), np.bincount(group, minlength=groups)
    overall = masked.ratio_by(losses[0], losses[1], 0 * group, 1)
    return np.asarray(overall + (own - overall) * count / (count + _GROUP_CASES))
