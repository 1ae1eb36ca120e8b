"""Each pooled site's and lead's own shift and scale, shrunk by how little data it has."""

from typing import NamedTuple

import numpy as np

from forecast_recal.core import logistic
from forecast_recal.core.compute import Array
from forecast_recal.core.logistic import Problem

_SCALE_INFORMATION = (3 + np.pi**2) / 9  # Fisher information on the log scale, per case
_SWEEPS = 4


class Effects(NamedTuple):
    """Shrunken effects of pooled units. The last entry of each array over units is for a new one."""

    effect: Array  # (unit + 1,)
    variance: Array  # (unit + 1,)
    held_out: Array  # (case,): the effect of the case's unit, from the other blocks of time
    held_out_variance: Array  # (case,)


def unit_effects(unit: Array, count: int, block: Array, weight: Array, weighted_value: Array) -> Effects:
    """Weighted means by unit, shrunk to zero as far as predicts other blocks of time best."""
    cell, blocks = unit * (block.max() + 1) + block, block.max() + 1
    mass, total = (
        np.bincount(cell, w, count * blocks).reshape(count, blocks) for w in (weight, weighted_value)
    )
    other_mass, other_total = mass.sum(1, keepdims=True) - mass, total.sum(1, keepdims=True) - total

    def loss(prior: float) -> float:
        effect = other_total / (other_mass + prior)
        return float(np.sum(effect * (mass * effect / 2 - total)))

    prior = min(max(weight.mean(), 1e-12) * 2.0 ** np.arange(20, -6, -1), key=loss)
    variance = 1 / (np.append(mass.sum(1), 0) + prior)
    held_out = 1 / (other_mass + prior)
    return Effects(
        np.append(total.sum(1), 0) * variance,
        variance,
        (other_total * held_out).flat[cell],
        held_out.flat[cell],
    )


def backfit(
    problem: Problem, theta: Array, penalty: Array, units: Array, counts: tuple[int, ...], block: Array
) -> tuple[Problem, Array, Array]:
    """Return the problem less the units' effects, its coefficients, and the table that `look_up` reads.

    The shared coefficients see a unit's effect only as estimated from other blocks of time, so the scale
    includes its error. That error is larger where a unit has few cases, and largest for a new one.
    """
    if not counts:
        return problem, theta, np.empty((3, 0))
    error = problem.target
    shifts, log_scales, variances = np.zeros((3, len(counts), len(units)))
    tables = [np.empty(0)] * len(counts)
    for _ in range(_SWEEPS):
        for k, count in enumerate(counts):
            parts = logistic.derivatives(problem, theta)
            residual = problem.target - problem.x @ theta[: problem.x.shape[1]]
            exact = (problem.censored == 0) & (np.abs(residual) > 1e-9)
            weight = np.divide(-parts.location, residual, out=parts.location_location.copy(), where=exact)
            shift = unit_effects(units[:, k], count, block, weight, weight * shifts[k] - parts.location)
            precision = parts.location_location.mean() * 3 / problem.weight.mean() / logistic.VARIANCE
            weight = np.where(problem.censored == 0, _SCALE_INFORMATION * problem.weight, parts.scale_scale)
            pull = weight * log_scales[k] - np.maximum(parts.scale, -6)  # One wild value moves it little.
            scale = unit_effects(units[:, k], count, block, weight, pull)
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
