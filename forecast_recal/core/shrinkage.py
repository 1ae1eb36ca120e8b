"""How far to shrink the anchor's terms and the pooled units' own effects, learnt from the data."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from forecast_recal.core.compute import Array

WEAK = 0.3  # The least penalty on a standardised coefficient.
_STRONGEST = 1e9


def block_sums(block: Array, factor: Array, columns: Array) -> Array:
    """Sum ``factor · columns`` within each block, as ``(block, column)``."""
    return np.asarray(csr_array((factor, (block, np.arange(len(block))))) @ columns)


def penalties(theta: Array, hessian: Array, scores: Array, owner: Array, evidence: Array, weak: Array) -> Array:
    """A ridge penalty for each coefficient, shared within each block of terms (empirical Bayes).

    `theta` and `hessian` come from a fit with the `WEAK` penalty. ``scores: (period, coefficient)`` are
    its gradients summed over short periods; their scatter shows how much serial correlation inflates the
    variance. A block survives if its Wald statistic per degree of freedom exceeds its `evidence`.
    """
    scatter = np.bincount(owner, (scores**2).sum(axis=0)) * len(scores) / max(len(scores) - 1, 1)
    from forecast_recal.core.terms import X
    if X.get("long"):
        coarse = np.add.reduceat(scores, np.arange(X["long"]) * len(scores) // X["long"])
        scatter = np.maximum(scatter, np.bincount(owner, (coarse**2).sum(axis=0)) * X["long"] / (X["long"] - 1))
    inflation = np.maximum(scatter / np.bincount(owner, np.diag(hessian) + weak), 1.0)
    pull = hessian @ theta + weak * theta
    penalty = weak
    for _ in range(12):
        covariance = np.linalg.inv(hessian + np.diag(penalty))
        freedom = np.bincount(owner, 1 - penalty * np.diag(covariance))
        size = np.bincount(owner, (covariance @ pull) ** 2)
        penalty = np.clip((evidence * inflation * freedom / (size + 1e-300))[owner], weak * inflation[owner], _STRONGEST)
    return penalty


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
