"""Cross-validation folds that respect time, and how much a persistent record is worth.

On blocked folds, see Roberts et al. (2017), doi:10.1111/ecog.02881.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics import masked

FOLDS = 5
_MOST_PERSISTENT = 0.95  # A higher correlation from one time to the next cannot be told from a trend.
_LEAST_FREEDOM = 0.5  # Removing the mean is taken to leave at least this share of the periods' scatter.


def time_steps(times: Array) -> Array:
    """Number ``times: (group, case)`` from zero in each group, equal ones alike."""
    order = np.argsort(times, axis=1, kind="stable")
    ordered = np.take_along_axis(times, order, axis=1)
    advances = np.diff(ordered, axis=1, prepend=ordered[:, :1]) != 0
    steps = np.empty(times.shape, np.int64)
    np.put_along_axis(steps, order, np.cumsum(advances, axis=1), axis=1)
    return steps


def time_blocks(times: Array) -> Array:
    """Number each case by its block of consecutive times. Cases of one single time are dealt out in turn."""
    steps = time_steps(times)
    count = steps.max(axis=1, keepdims=True) + 1
    in_turn = np.arange(times.shape[1]) % FOLDS
    return np.where(count > 1, steps * np.minimum(count, FOLDS) // count, in_turn)


class Folds(NamedTuple):
    """Which fold predicts each case, and which cases each fold learns from."""

    left_out_by: Array  # (group, case): the number of that fold
    train: Array  # (fold, group, case)

    def held_out(self, by_fold: Array) -> Array:
        """From ``(fold, group, case)``, each case's value in the fold that left it out."""
        return np.asarray(np.take_along_axis(by_fold, self.left_out_by[None], axis=0)[0])


def blocked_folds(issue: Array, valid: Array, present: Array) -> Folds:
    """Folds by issue time. Cases that verify inside a block are left out too, unless they are most."""
    block = time_blocks(issue)
    test = (block == np.arange(FOLDS)[:, None, None]) & present
    others = present & ~test
    starts = masked.extremes(issue, test)[..., :1]
    ends = masked.extremes(valid, test)[..., 1:]
    apart = others & ((valid < starts) | (valid > ends))
    enough = 2 * apart.sum(axis=2, keepdims=True) >= others.sum(axis=2, keepdims=True)
    return Folds(block, np.where(enough, apart, others))


class UncertainSums(NamedTuple):
    """Sums over the cases of each group, and how uncertain they are."""

    total: Array
    variance: Array  # allowing for persistence
    independent: Array  # what the variance would be without it

    @property
    def inflation(self) -> Array:
        """How many cases are worth one independent one."""
        return np.asarray(np.maximum(self.variance / (self.independent + 1e-300), 1.0))

    @property
    def z(self) -> Array:
        """The total, in standard errors."""
        return np.asarray(self.total / np.sqrt(self.variance + 1e-300))


@dataclass(frozen=True)
class TimeOrder:
    """The order of the cases in time."""

    step: Array  # (group, case)

    @classmethod
    def of(cls, issue: Array, present: Array) -> "TimeOrder":
        """Cases that are all of one single time count as one after another."""
        steps = time_steps(issue)
        one_time = steps.max(axis=1, keepdims=True) == 0
        return cls(np.where(one_time, np.cumsum(present, axis=1) - 1, steps))

    def sums(self, values: Array, factor: Array, weight: Array, wanted: Array | None = None) -> UncertainSums:
        """Sum ``values: (group, row, case)`` times ``factor: (group, case)``, for the rows that are `wanted`.

        `weight` says how much of each sum a case is expected to hold. The variance is the greatest of three:
        that of independent cases, that of an AR(1) process fitted to the sums at each time, and the scatter
        between about √n periods (batch means). A short record can hide its persistence from either of the
        last two.
        """
        wanted = np.ones(values.shape[:2], bool) if wanted is None else np.ascontiguousarray(wanted)
        values, factor, weight = map(floats, (values, factor, weight))
        return UncertainSums(*_sums(values, factor, weight, wanted, self.step, self._period_edges))

    @cached_property
    def _period_edges(self) -> Array:
        """``(group, edge)``: where about √n periods start. The last edges are the number of times."""
        times = self.step.max(axis=1, keepdims=True) + 1
        periods = np.minimum(np.maximum(FOLDS, (np.sqrt(times) + 0.5).astype(int)), times)
        return np.asarray(np.minimum(np.arange(periods.max() + 1), periods) * times // periods)


def effective_cases(errors: Array, issue: Array, present: Array) -> Array:
    """How many independent cases each group's ``errors: (group, case)`` are worth."""
    centred = errors - masked.mean(errors, present)[:, None]
    sums = TimeOrder.of(issue, present).sums(centred[:, None], present, present)
    return np.asarray(present.sum(axis=1) / sums.inflation[:, 0])


@compiled
def _sums(values: Array, factor: Array, weight: Array, wanted: Array, step: Array, edges: Array) -> Array:
    groups, rows, cases = values.shape
    out = np.zeros((3, groups, rows))
    for g in range(groups):
        times = edges[g, -1]
        by_case, by_time, share = np.empty(cases), np.empty(times), np.zeros(times)
        mass = 0.0
        for i in range(cases):
            mass += weight[g, i]
        _add_by_time(weight[g], step[g], share)
        freedom = max(1 - _scatter(share, edges[g]) / (mass * mass), _LEAST_FREEDOM)
        for row in range(rows):
            if not wanted[g, row]:
                continue
            total = independent = 0.0
            for i in range(cases):
                value = by_case[i] = values[g, row, i] * factor[g, i]
                total += value
                independent += value * value
            for t in range(times):  # What each time holds, beyond its share of the total
                by_time[t] = -total / mass * share[t]
            _add_by_time(by_case, step[g], by_time)
            between_periods = _scatter(by_time, edges[g]) / freedom
            out[0, g, row], out[2, g, row] = total, independent
            out[1, g, row] = max(independent, _autoregressive_variance(by_time), between_periods)
    return out


@compiled
def _add_by_time(by_case: Array, step: Array, by_time: Array) -> None:
    for i in range(len(step)):
        by_time[np.uint64(step[i])] += by_case[i]


@compiled
def _scatter(by_time: Array, edges: Array) -> float:
    """The sum of the squares of the periods' totals."""
    squares = 0.0
    for period in range(len(edges) - 1):
        total = 0.0
        for t in range(np.uint64(edges[period]), np.uint64(edges[period + 1])):
            total += by_time[t]
        squares += total * total
    return squares


@compiled
def _autoregressive_variance(anomalies: Array) -> float:
    """The variance of the sum of an AR(1) process like these."""
    squares = lagged = 0.0
    for t in range(len(anomalies)):
        squares += anomalies[t] * anomalies[t]
    for t in range(len(anomalies) - 1):
        lagged += anomalies[t] * anomalies[t + 1]
    correlation = lagged / (squares + 1e-300)
    correlation += (1 + 3 * correlation) / len(anomalies)  # Kendall's correction for the mean's removal
    correlation = min(max(correlation, 0.0), _MOST_PERSISTENT)
    return squares * (1 + correlation) / (1 - correlation)
