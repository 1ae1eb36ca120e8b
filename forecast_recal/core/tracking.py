"""Following recent errors: from a model's replayed forecasts and their outcomes, to its next ones.

It mixes three forecasts, and then shifts and stretches the mixture. All values are latent.
The mixture is an exponentially weighted average (Cesa-Bianchi and Lugosi 2006, doi:10.1017/CBO9780511546921).
The stretch is a weighted conformal quantile (Barber et al. 2023, doi:10.1214/23-AOS2276), shrunk to one.
Neither step sees its own earlier results. So late errors cannot make it oscillate, and its memory is finite.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logit, ndtri, softmax

from forecast_recal.core.arrays import Array, floats, take_rows
from forecast_recal.core.cases import Cases
from forecast_recal.core.compiled import compiled
from forecast_recal.core.features.ensembles import SCALE_PER_SIZE, Ensembles, raw_quantiles
from forecast_recal.core.features.recent import Recent
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.spec import ModelSpec, TrackingRules

COUNT = 3  # of the candidates
MISS_RATE = 0.1  # on each side of the interval that is tracked
PROBES = np.array([MISS_RATE, 0.5, 1 - MISS_RATE])
LOWER, MEDIAN, UPPER = range(3)  # among the probes
TINY = 1e-300  # keeps a ratio of zeros at zero

_SLOW = slice(-2, None)  # the half-lives of the recent errors that their forecast rests on
PROBED_WIDTH = 2 * ndtri(1 - MISS_RATE)  # between the outer probes, in standard deviations
_LOGISTIC_WIDTH = np.pi / np.sqrt(3)  # the standard deviation, over the scale

LEVELS = np.union1d(PROBES, [0.2, 0.3, 0.4, 0.6, 0.7, 0.8])  # at which the past is replayed
# What is summed over the past cases: the pinball loss, the clipped error of the median in widths, the width,
# and last for each stretch how much more often than it should the interval would have missed.
_LOSS, _COUNT, _ERROR, _ERROR_WEIGHT, _WIDTH, _WIDTH_WEIGHT, _EXCESS = range(7)
_STRETCH_STEP = 0.15  # between the log stretches that are tried. A miss fades out over two steps.
_LEAST_READINESS = 0.15
_CLIPPED_SLOPE = 0.68  # how fast the mean of normal errors that are clipped at one follows their bias


class Adjustment(NamedTuple):
    """What tracking does to each case, ``(group, case)``. Zero does nothing."""

    raw_weight: Array
    recent_weight: Array
    shift: Array  # in widths
    log_stretch: Array  # about the median
    reach: Array  # the most of its width that those two act on

    @classmethod
    def of(cls, columns: Array) -> "Adjustment":
        """Name the parts of ``columns: (group, case, item)``."""
        return cls(*np.moveaxis(columns, 2, 0))

    def apply(self, candidates: Array, probes: Array, rules: TrackingRules) -> Array:
        """``(group, case, level)``, from `stack`'s result and the positions of the `PROBES` in it."""
        probed = mix(candidates[..., probes], self.raw_weight, self.recent_weight)
        own_width = width(probed)
        reached = np.minimum(own_width, self.reach)
        shift, stretch = reached * self.shift, reached * np.expm1(self.log_stretch) / (own_width + TINY)
        parts = self.raw_weight, self.recent_weight, probed[..., MEDIAN], rules.tail_widths * own_width
        adjusted = np.empty(candidates.shape[1:])
        _adjust(floats(candidates), np.stack([*parts, shift, stretch], axis=2), adjusted)
        return adjusted


@compiled
def _adjust(candidates: Array, of_cases: Array, out: Array) -> None:
    """The `mix`, shifted, and stretched about its median as far out as the `limit`."""
    for g, case in np.ndindex(*out.shape[:2]):
        raw_weight, recent_weight, median, limit, shift, stretch = of_cases[g, case]
        own, from_members, from_errors = (
            candidates[0, g, case],
            candidates[1, g, case],
            candidates[2, g, case],
        )
        for k in range(len(own)):
            mixed = (
                own[k] + raw_weight * (from_members[k] - own[k]) + recent_weight * (from_errors[k] - own[k])
            )
            out[g, case, k] = mixed + shift + stretch * min(max(mixed - median, -limit), limit)


def width(probed: Array) -> Array:
    """About a standard deviation, from the quantiles at the `PROBES`."""
    return np.asarray((probed[..., UPPER] - probed[..., LOWER]) / PROBED_WIDTH)


def clearance(probed: Array, bounds: Bounds) -> Array:
    """From zero for a probed quantile on a bound, whose outcome ties with it, to one a width inside."""
    low, high = bounds.edges
    room = np.minimum(probed - low, high - probed)
    enough = width(probed)[..., None]
    return np.asarray(np.clip(room, 0, enough) / (enough + TINY))


def stack(own: Array, cases: Cases, levels: Array, spec: ModelSpec) -> Array:
    """``(candidate, group, case, level)``: the model's `own` quantiles, the raw ones, and the recent errors'.

    The last is logistic about the ensemble mean, and rests on nothing that was learnt in training.
    The `levels` include the `PROBES`.
    """
    rules = spec.tracking
    assert rules is not None
    ensembles, recent = Ensembles.latent(cases, spec), Recent.of(cases.recent)
    probed = own[..., np.searchsorted(levels, PROBES)]
    own_scale = width(probed) / _LOGISTIC_WIDTH
    bias, size = recent.error[:, _SLOW].mean(axis=1), recent.size[:, _SLOW].mean(axis=1)
    trust = bias**2 / (bias**2 + (rules.chance_bias * size) ** 2 + TINY)
    location = ensembles.mean + trust * bias
    # A mean error does not say how far beyond a bound a case lies, such as a dry day.
    median = probed[..., MEDIAN]
    location = median + clearance(probed, spec.model_bounds)[..., MEDIAN] * (location - median)
    stacked = np.empty((COUNT, *own.shape))
    stacked[0], stacked[1] = own, raw_quantiles(ensembles, own_scale, levels, spec)
    np.multiply((size * SCALE_PER_SIZE)[..., None], logit(levels), out=stacked[2])
    stacked[2] += location[..., None]
    is_unknown = np.isnan(location + size)
    stacked[2, is_unknown] = own[is_unknown]
    return stacked


def mix(candidates: Array, raw_weight: Array | float, recent_weight: Array | float) -> Array:
    """The average of their quantile functions. The model's own has the weight that is left."""
    own, from_members, from_errors = candidates
    mixed = own + np.asarray(raw_weight)[..., None] * (from_members - own)
    return np.asarray(mixed + np.asarray(recent_weight)[..., None] * (from_errors - own))


class Schedule(NamedTuple):
    """The past cases to replay, ``(series, case)`` in the order in which they became known."""

    rows: Array  # among all past cases
    known: Array  # (series, time): how many of them each new forecast knows
    issue: Array  # (series, time)
    revoked: Array  # (series, case): from when each no longer counts

    @classmethod
    def of(
        cls, known: Array, issue: Array, rules: TrackingRules, revoked: Array | float = np.inf
    ) -> "Schedule":
        """Only what the window reaches. `known` is infinite for a past case that does not count."""
        order, revoked = np.argsort(known, axis=1, kind="stable"), np.broadcast_to(revoked, known.shape)
        ordered = take_rows(known, order)
        count = np.array([np.searchsorted(*each, side="right") for each in zip(ordered, issue, strict=True)])
        reach = rules.window + np.sum(np.isfinite(known) & np.isfinite(revoked), axis=1, keepdims=True)
        first = np.maximum(count.min(axis=1, keepdims=True) - reach, 0)
        places = np.minimum(first + np.arange(np.max(count - first)), known.shape[1] - 1)
        rows = take_rows(order, places)
        return cls(rows, np.ascontiguousarray(count - first), floats(issue), floats(take_rows(revoked, rows)))

    def sums(self, values: Array, rules: TrackingRules) -> Array:
        """``(series, time, item)``: of ``values: (series, case, item)`` in each window."""
        return _window_sums(floats(values), self.known, self.issue, self.revoked, _taper(rules))


def readiness(raw_weight: Array) -> Array:
    """A raw forecast that training could not improve is slow to be left for recent errors too."""
    return np.asarray(np.maximum(1 - raw_weight, _LEAST_READINESS))


def _taper(rules: TrackingRules) -> Array:
    """The weight of each case in a window, from the newest."""
    return np.asarray((1 - np.arange(rules.window) / rules.window) ** rules.taper)


def follow(
    replayed: Array,
    observation: Array,
    schedule: Schedule,
    inflation: Array,
    readiness: Array,
    bounds: Bounds,
    rules: TrackingRules,
) -> Adjustment:
    """For the schedule's new forecasts.

    Args:
        replayed: ``(candidate, series, case, level)`` at the `LEVELS`, from `stack`, or NaN.
        observation: ``(series, case)``, latent.
        schedule: Says which of those cases each forecast knew.
        inflation: ``(series,)``: how many cases of the training were worth one independent one.
        readiness: ``(series,)``: a factor on the priors for a shift, and for the recent errors' forecast.
        bounds: Those of the variable.
        rules: Those of the model.
    """
    doubt, readiness = np.sqrt(inflation)[:, None], readiness[:, None]
    least, most = rules.stretch_range
    stretches = np.arange(least, most + _STRETCH_STEP / 2, _STRETCH_STEP)
    replayed, observation = floats(np.moveaxis(replayed, 0, 2)), floats(observation)
    items = np.empty((*observation.shape, _EXCESS + len(stretches)))
    by_mixture, adjustments = [], []
    for mixture in rules.mixtures:
        _judge_mixture(replayed, observation, LEVELS, PROBED_WIDTH, *mixture, *bounds.edges, stretches, items)
        sums = schedule.sums(items, rules)
        shift = sums[..., _ERROR] / (sums[..., _ERROR_WEIGHT] + rules.shift_prior * doubt / readiness)
        # The greatest width that the forecasts which were judged can speak for
        reach = rules.reach * sums[..., _WIDTH] / (sums[..., _WIDTH_WEIGHT] + TINY)
        log_stretch = _balanced(sums[..., _EXCESS:], stretches, rules.width_prior * doubt)
        adjustments.append(np.broadcast_arrays(*mixture, shift / _CLIPPED_SLOPE, log_stretch, reach))
        by_mixture.append(sums[..., _LOSS])
        count = sums[..., _COUNT, None]
    prior = np.array(rules.mixture_prior) * readiness[..., None] ** (np.array(rules.mixtures)[:, 1] > 0)
    weights = _weights(np.stack(by_mixture, axis=2), count, prior, doubt, rules)
    return Adjustment(*np.einsum("stm,mist->ist", weights, np.array(adjustments)))


def _weights(totals: Array, count: Array, prior: Array, doubt: Array, rules: TrackingRules) -> Array:
    """``(series, time, mixture)``, from their total losses over `count` cases."""
    best = totals.min(axis=2, keepdims=True)
    # Where one is nearly perfect, as in a drought, the ratio to its loss alone would be noise.
    regret = count * (totals - best) / ((best + totals[..., :1]) / 2 + TINY)
    weights = softmax(np.log(prior) - rules.mixture_rate * regret / doubt[..., None], axis=2)
    unfilled = np.clip(1 - count / _taper(rules).sum(), 0, 1)  # A model that has failed must be left wholly.
    untried = unfilled * rules.first_cases / (count + rules.first_cases)
    return np.asarray(weights + untried * (np.eye(weights.shape[2])[0] - weights))


def _balanced(excess: Array, stretches: Array, prior: Array) -> Array:
    """The log stretch at which the intervals would have missed as often as they should, less a `prior`."""
    balance = excess - prior[..., None] * stretches
    before_zero = np.clip(balance[..., :-1] / -np.diff(balance, axis=2), 0, 1)  # It falls at every step.
    return np.asarray(stretches[0] + _STRETCH_STEP * before_zero.sum(axis=2))


@compiled
def _judge_mixture(
    replayed: Array,
    observation: Array,
    levels: Array,
    probed_width: float,
    raw_weight: float,
    recent_weight: float,
    low: float,
    high: float,
    stretches: Array,
    items: Array,
) -> None:
    """Each past case's `items` for one mixture, between the bounds `low` and `high`. Zeros if it has none."""
    for s in range(len(items)):
        for case in range(items.shape[1]):
            observed, out = observation[s, case], items[s, case]
            loss = lower = median = upper = 0.0
            for k in range(len(levels)):
                own = replayed[s, case, 0, k]
                mixed = own + raw_weight * (replayed[s, case, 1, k] - own)
                mixed += recent_weight * (replayed[s, case, 2, k] - own)
                excess = (low if mixed < low else high if mixed > high else mixed) - observed
                loss += ((1.0 if excess > 0 else 0.0) - levels[k]) * excess
                lower = mixed if k == 0 else lower
                median = mixed if k == len(levels) // 2 else median
                upper = mixed
            if np.isnan(loss):
                for item in range(len(out)):
                    out[item] = 0.0
                continue

            # An outcome counts as far as its quantile is clear of the bounds; see `clearance`.
            width = (upper - lower) / probed_width
            per_width = 1 / (width + 1e-300)
            of_lower = min(max(min(lower - low, high - lower), 0.0), width) * per_width
            of_median = min(max(min(median - low, high - median), 0.0), width) * per_width
            of_upper = min(max(min(upper - low, high - upper), 0.0), width) * per_width
            error = observed - median
            out[_LOSS], out[_COUNT] = loss / len(levels), 1.0
            out[_ERROR] = of_median * min(max(error * per_width, -1.0), 1.0)
            out[_ERROR_WEIGHT], out[_WIDTH_WEIGHT] = of_median, max(of_lower, of_median, of_upper)
            out[_WIDTH] = out[_WIDTH_WEIGHT] * width

            # Only the end on the observation's side can miss it.
            weight, end, far_bound = (of_upper, upper, low) if error > 0 else (of_lower, lower, high)
            distance = 0.0 if observed == far_bound else abs(error)
            needed = np.log((distance + 1e-300) / (abs(end - median) + 1e-300))
            for k in range(len(stretches)):
                missed = (needed - stretches[k]) * (0.5 / _STRETCH_STEP) + 0.5
                missed = 0.0 if missed < 0 else 1.0 if missed > 1 else missed
                out[_EXCESS + k] = weight * missed - (of_lower + of_upper) * levels[0]


@compiled
def _window_sums(values: Array, known: Array, issue: Array, revoked: Array, weights: Array) -> Array:
    series, times = known.shape
    sums = np.zeros((series, times, values.shape[2]))
    for s in range(series):
        for t in range(times):
            age, case = 0, known[s, t] - 1
            while case >= 0 and age < len(weights):
                if issue[s, t] < revoked[s, case]:
                    for item in range(values.shape[2]):
                        sums[s, t, item] += weights[age] * values[s, case, item]
                    age += 1
                case -= 1
    return sums
