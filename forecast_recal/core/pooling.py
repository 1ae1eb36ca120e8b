"""Each pooled site's and lead's own shift and scale, shrunk by how little data it has."""

from typing import NamedTuple

import numpy as np

from forecast_recal.core import logistic
from forecast_recal.core.compute import Array
from forecast_recal.core.folds import FOLDS, time_blocks
from forecast_recal.core.logistic import Problem
from forecast_recal.core.method import Cases

_SCALE_INFORMATION = (3 + np.pi**2) / 9  # Fisher information on the log scale, per case
_SWEEPS = 4


class Effects(NamedTuple):
    """Shrunken effects of pooled units. The last entry of each array over units is for a new one."""

    effect: Array  # (unit + 1,)
    variance: Array  # (unit + 1,)
    held_out: Array  # (case,): the effect of the case's unit, from the other blocks of time
    held_out_variance: Array  # (case,)


class Units:
    """The cases of each pooled unit, in cells by their block of issue times and their block of valid times.

    A case is held out from all that share either block: the same run, or the same observation at another
    lead, would make a unit's effect look far surer than it is.
    """

    def __init__(self, unit: Array, count: int, issue_block: Array, valid_block: Array) -> None:
        cells, self._cell = np.unique((unit * FOLDS + issue_block) * FOLDS + valid_block, return_inverse=True)
        self._count, self._unit = count, cells // FOLDS**2
        self._shared = cells // FOLDS, self._unit * FOLDS + cells % FOLDS

    def _sums(self, values: Array) -> tuple[Array, Array, Array]:
        """Sums by unit; by cell; and for each cell, over those of its unit that share no block with it."""
        own = np.bincount(self._cell, values)
        whole = np.bincount(self._unit, own, self._count + 1)
        return whole, own, whole[self._unit] + own - sum(np.bincount(key, own)[key] for key in self._shared)

    def effects(self, weight: Array, weighted_value: Array) -> Effects:
        """Weighted means by unit, shrunk to zero as far as predicts the held-out cases best."""
        (unit_mass, mass, other_mass), (unit_total, total, other_total) = map(
            self._sums, (weight, weighted_value)
        )

        def loss(prior: float) -> float:
            effect = other_total / (other_mass + prior)
            return float(np.sum(effect * (mass * effect / 2 - total)))

        priors = max(weight.mean(), 1e-12) * 2.0 ** np.arange(20, -6, -1)
        prior = priors[np.argmin(np.round([loss(each) for each in priors], 9))]
        variance, held_out = 1 / (unit_mass + prior), 1 / (other_mass + prior)
        return Effects(
            unit_total * variance, variance, (other_total * held_out)[self._cell], held_out[self._cell]
        )


def backfit(
    problem: Problem, theta: Array, penalty: Array, cases: Cases, counts: tuple[int, ...]
) -> tuple[Problem, Array, Array]:
    """Return the problem less the units' effects, its coefficients, and the table that `look_up` reads.

    The shared coefficients see a unit's effect only as estimated from other blocks of time, so the scale
    includes its error. That error is larger where a unit has few cases, and largest for a new one.
    """
    if not counts:
        return problem, theta, np.empty((3, 0))
    error = problem.target
    shifts, log_scales, variances = np.zeros((3, len(counts), len(cases)))
    tables = [np.empty(0)] * len(counts)
    blocks = time_blocks(cases.issue, FOLDS), time_blocks(cases.valid, FOLDS)
    factors = [Units(cases.units[:, k], count, *blocks) for k, count in enumerate(counts)]
    for _ in range(_SWEEPS):
        for k, units in enumerate(factors):
            parts = logistic.derivatives(problem, theta)
            residual = problem.target - problem.x @ theta[: problem.x.shape[1]]
            exact = (problem.censored == 0) & (np.abs(residual) > 1e-9)
            weight = np.divide(-parts.location, residual, out=parts.location_location.copy(), where=exact)
            shift = units.effects(weight, weight * shifts[k] - parts.location)
            precision = parts.location_location.mean() * 3 / problem.weight.mean() / logistic.VARIANCE
            weight = np.where(problem.censored == 0, _SCALE_INFORMATION * problem.weight, parts.scale_scale)
            pull = weight * log_scales[k] - np.maximum(parts.scale, -6)  # One wild value moves it little.
            scale = units.effects(weight, pull)
            shifts[k], log_scales[k] = shift.held_out, scale.held_out
            variances[k] = precision * shift.held_out_variance
            tables[k] = np.array([shift.effect, scale.effect, precision * shift.variance])
            problem = problem._replace(
                target=error - shifts.sum(axis=0),
                log_scale=log_scales.sum(axis=0) + np.log1p(variances.sum(axis=0)) / 2,
            )
        theta = logistic.minimise(problem, penalty, theta, 0.3)
    return problem, theta, np.hstack(tables)


def look_up(table: Array, units: Array, counts: tuple[int, ...]) -> tuple[Array, Array]:
    """The shift and log scale of ``units: (case, factor)``, in which −1 is a new unit."""
    starts = np.cumsum([0, *(count + 1 for count in counts)])
    slots = np.where(units < 0, starts[1:] - 1, starts[:-1] + units)
    shift, log_scale, variance = table[:, slots].sum(axis=2)
    return shift, log_scale + np.log1p(variance) / 2
