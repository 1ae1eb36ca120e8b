"""From a model's replayed forecasts and their outcomes, to the adjustment of its next ones.

The mixture is an exponentially weighted average (Cesa-Bianchi and Lugosi 2006, doi:10.1017/CBO9780511546921).
The stretch is a weighted conformal quantile (Barber et al. 2023, doi:10.1214/23-AOS2276), shrunk to one.
Neither step sees its own earlier results. So late errors cannot make it oscillate, and its memory is finite.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from forecast_recal.core.arrays import Array, floats, take_rows
from forecast_recal.core.compiled.kernels import compiled
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.setup import TrackingRules
from forecast_recal.core.tracking import candidates
from forecast_recal.core.tracking.candidates import LOWER, MEDIAN, MISS_RATE, PROBES, TINY, UPPER, Adjustment

LEVELS = np.union1d(PROBES, [0.2, 0.3, 0.4, 0.6, 0.7, 0.8])  # at which the past is replayed

_STRETCH_STEP = 0.15  # between the log stretches that are tried. A miss fades out over two steps.
_LEAST_READINESS = 0.15
_CLIPPED_SLOPE = 0.68  # how fast the mean of normal errors that are clipped at one follows their bias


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
        """``(series, time, item)``: of ``values: (series, case, item)`` in each window, without NaN."""
        known_values = np.nan_to_num(floats(values))
        return _window_sums(known_values, self.known, self.issue, self.revoked, _taper(rules))


class TrainingSummary(NamedTuple):
    """What training says of how readily to follow recent errors, ``(series,)``."""

    inflation: Array  # how many cases were worth one independent one
    readiness: Array  # a factor on the priors for a shift, and for the recent errors' forecast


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
    training: TrainingSummary,
    bounds: Bounds,
    rules: TrackingRules,
) -> Adjustment:
    """For the schedule's new forecasts.

    Args:
        replayed: ``(candidate, series, case, level)`` at the `LEVELS`, from `candidates.stack`, or NaN.
        observation: ``(series, case)``, latent.
        schedule: Says which of those cases each forecast knew.
        training: What the fit found out about each series.
        bounds: Those of the variable.
        rules: Those of the model.
    """
    doubt = np.sqrt(training.inflation)[:, None]
    readiness = training.readiness[:, None]
    losses, adjustments = [], []
    for shares in rules.mixtures:
        mixed = candidates.mix(replayed, *shares)
        record = _Record(mixed[..., np.searchsorted(LEVELS, PROBES)], observation, schedule, bounds, rules)
        excess = np.clip(mixed, *bounds.edges) - observation[..., None]
        losses.append(np.mean(((excess > 0) - LEVELS) * excess, axis=2))
        own = (*shares, record.shift(doubt / readiness), record.log_stretch(doubt), record.reach())
        adjustments.append(np.broadcast_arrays(*own))
    prior = np.array(rules.mixture_prior) * readiness[..., None] ** (np.array(rules.mixtures)[:, 1] > 0)
    weights = _weights(np.stack(losses, axis=2), prior, schedule, doubt, rules)
    return Adjustment(*np.einsum("stm,mist->ist", weights, np.array(adjustments)))


def _weights(losses: Array, prior: Array, schedule: Schedule, doubt: Array, rules: TrackingRules) -> Array:
    """``(series, time, mixture)``, from their ``losses: (series, case, mixture)``."""
    totals = schedule.sums(losses, rules)
    count = schedule.sums(~np.isnan(losses[..., :1]), rules)
    best = totals.min(axis=2, keepdims=True)
    # Where one is nearly perfect, as in a drought, the ratio to its loss alone would be noise.
    regret = count * (totals - best) / ((best + totals[..., :1]) / 2 + TINY)
    weights = softmax(np.log(prior) - rules.mixture_rate * regret / doubt[..., None], axis=2)
    unfilled = np.clip(1 - count / _taper(rules).sum(), 0, 1)  # A model that has failed must be left wholly.
    untried = unfilled * rules.first_cases / (count + rules.first_cases)
    return np.asarray(weights + untried * (np.eye(weights.shape[2])[0] - weights))


class _Record(NamedTuple):
    """How one mixture did. Its methods give ``(series, time)``."""

    probed: Array  # (series, case, probe)
    observation: Array
    schedule: Schedule
    bounds: Bounds
    rules: TrackingRules

    def shift(self, doubt: Array) -> Array:
        """The mean error of the median, in widths, with bounded influence."""
        width = candidates.width(self.probed) + TINY
        error = np.clip(self.observation - self.probed[..., MEDIAN], -width, width) / width
        return self._mean(error, self._weight[..., MEDIAN], self.rules.shift_prior * doubt) / _CLIPPED_SLOPE

    def reach(self) -> Array:
        """The greatest width that the forecasts which were judged can speak for."""
        return self.rules.reach * self._mean(candidates.width(self.probed), self._weight.max(axis=2), TINY)

    def log_stretch(self, doubt: Array) -> Array:
        """That at which the intervals would have missed as often as they should, less the prior's pull."""
        least, most = self.rules.stretch_range
        tried = np.arange(least, most + _STRETCH_STEP / 2, _STRETCH_STEP)
        weight, median, (low, high) = self._weight, self.probed[..., MEDIAN], self.bounds.edges
        excess = np.zeros((*median.shape, len(tried)))
        for end, sign, far_edge in ((LOWER, -1, high), (UPPER, 1, low)):
            distance = np.maximum(sign * (self.observation - median) * (self.observation != far_edge), 0)
            needed = np.log(distance + TINY) - np.log(np.abs(self.probed[..., end] - median) + TINY)
            missed = np.clip((needed[..., None] - tried) / (2 * _STRETCH_STEP) + 0.5, 0, 1)
            excess += weight[..., end, None] * (missed - MISS_RATE)
        balance = self.schedule.sums(excess, self.rules) - self.rules.width_prior * doubt[..., None] * tried
        before_zero = np.clip(balance[..., :-1] / -np.diff(balance, axis=2), 0, 1)  # It falls at every step.
        return np.asarray(least + _STRETCH_STEP * before_zero.sum(axis=2))

    def _mean(self, values: Array, weight: Array, prior: Array | float) -> Array:
        sums = self.schedule.sums(np.stack([weight * values, weight], axis=2), self.rules)
        return np.asarray(sums[..., 0] / (sums[..., 1] + prior))

    @property
    def _weight(self) -> Array:
        """How much each probed quantile's outcome counts."""
        return candidates.clearance(self.probed, self.bounds)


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
