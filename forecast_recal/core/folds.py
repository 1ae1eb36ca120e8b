"""Cross-validation folds that respect time, and how much a persistent record is worth.

On blocked folds, see Roberts et al. (2017), doi:10.1111/ecog.02881.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forecast_recal.core import masked
from forecast_recal.core.compute import Array, compiled, floats

FOLDS = 5
_MOST_PERSISTENT = 0.95  # A higher correlation from one time to the next cannot be told from a trend.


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

    block: Array  # (group, case)
    train: Array  # (fold, group, case)

    def held_out(self, by_fold: Array) -> Array:
        """From ``(fold, group, case)``, each case's value in the fold that left it out."""
        return np.asarray(np.take_along_axis(by_fold, self.block[None], axis=0)[0])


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


class Sums(NamedTuple):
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
class Clock:
    """The order of the cases in time."""

    step: Array  # (group, case)

    @classmethod
    def of(cls, issue: Array, present: Array) -> "Clock":
        """Cases that are all of one single time count as one after another."""
        steps = time_steps(issue)
        one_time = steps.max(axis=1, keepdims=True) == 0
        return cls(np.where(one_time, np.cumsum(present, axis=1) - 1, steps))

    def sums(self, values: Array, factor: Array, weight: Array, wanted: Array | None = None) -> Sums:
        """Sum ``values: (group, row, case)`` times ``factor: (group, case)``, for the rows that are `wanted`.

        `weight` says how much of each sum a case is expected to hold. The variance is the greatest of three:
        that of independent cases, that of an AR(1) process fitted to the sums at each time, and the scatter
        between about √n periods (batch means). A short record can hide its persistence from either of the
        last two.
        """
        wanted = np.ones(values.shape[:2], bool) if wanted is None else np.ascontiguousarray(wanted)
        return Sums(*_sums(floats(values), floats(factor), floats(weight), self.step, wanted))


@compiled
def _sums(values: Array, factor: Array, weight: Array, step: Array, wanted: Array) -> Array:
    groups, rows, cases = values.shape
    out = np.zeros((3, groups, rows))
    share, by_time = np.empty(cases), np.empty(cases)
    for g in range(groups):
        times, mass = 0, 0.0
        for i in range(cases):
            times, mass, share[i] = max(times, step[g, i] + 1), mass + weight[g, i], 0.0
        for i in range(cases):
            share[step[g, i]] += weight[g, i] / mass
        periods = min(max(FOLDS, int(times**0.5 + 0.5)), times)
        for row in range(rows):
            if not wanted[g, row]:
                continue
            total = independent = 0.0
            for i in range(cases):
                value = values[g, row, i] * factor[g, i]
                total, independent, by_time[i] = total + value, independent + value * value, 0.0
            for i in range(cases):
                by_time[np.uint64(step[g, i])] += values[g, row, i] * factor[g, i]
            squares = lagged = scatter = concentration = 0.0
            for t in range(times):
                by_time[t] -= total * share[t]
                squares += by_time[t] ** 2
            for t in range(times - 1):
                lagged += by_time[t] * by_time[t + 1]
            for period in range(periods):
                own = own_share = 0.0
                for t in range(period * times // periods, (period + 1) * times // periods):
                    own, own_share = own + by_time[t], own_share + share[t]
                scatter, concentration = scatter + own**2, concentration + own_share**2
            correlation = lagged / (squares + 1e-300)
            correlation += (1 + 3 * correlation) / times  # Kendall's correction for the mean's removal
            correlation = min(max(correlation, 0.0), _MOST_PERSISTENT)
            autoregressive = squares * (1 + correlation) / (1 - correlation)
            between_periods = scatter / max(1 - concentration, 0.5)
            out[0, g, row], out[2, g, row] = total, independent
            out[1, g, row] = max(independent, autoregressive, between_periods)
    return out
