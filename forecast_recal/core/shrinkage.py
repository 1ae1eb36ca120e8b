"""How far to shrink the anchor's terms, learnt from the data."""

import numpy as np
from scipy.special import ndtri

from forecast_recal.core.compute import Array, compiled
from forecast_recal.core.linear import ridge_inverse
from forecast_recal.core.logistic import Derivatives, Problem

_STRONGEST = 1e9
_MOST_MEMBER_TERMS = 8
_MEMBER_TEST_LEVEL = 0.01  # the chance that any of a set of exchangeable members gets a term


@compiled
def period_sums(period: Array, factor: Array, columns: Array) -> Array:
    """Sum ``factor · columns`` within each period, as ``(period, column)``."""
    sums = np.zeros((period.max() + 1, columns.shape[1]))
    for case in range(len(columns)):
        for j in range(columns.shape[1]):
            sums[period[case], j] += factor[case] * columns[case, j]
    return sums


def penalties(
    theta: Array, hessian: Array, scores: Array, owner: Array, evidence: Array, least: Array
) -> Array:
    """A ridge penalty for each coefficient, shared within each block of terms (empirical Bayes).

    `theta` and `hessian` come from a fit with the penalty `least`. ``scores: (period, coefficient)`` are
    its gradients summed over short periods; their scatter shows how much serial correlation inflates the
    variance. A block survives if its Wald statistic per degree of freedom exceeds its `evidence`.
    """
    scatter = np.bincount(owner, (scores**2).sum(axis=0)) * len(scores) / max(len(scores) - 1, 1)
    inflation = np.maximum(scatter / np.bincount(owner, np.diag(hessian) + least), 1.0)
    pull = hessian @ theta + least * theta
    return _iterate(hessian, pull, owner, evidence * inflation, least, least * inflation[owner])


@compiled
def _iterate(hessian: Array, pull: Array, owner: Array, evidence: Array, start: Array, floor: Array) -> Array:
    """MacKay's update: each block's penalty becomes its degrees of freedom over its squared size."""
    size = len(pull)
    penalty = start.copy()
    for _ in range(12):
        inverse = ridge_inverse(hessian, penalty)
        freedom, squares = np.zeros(len(evidence)), np.zeros(len(evidence))
        for i in range(size):
            coefficient = 0.0
            for j in range(size):
                coefficient += inverse[i, j] * pull[j]
            freedom[owner[i]] += 1 - penalty[i] * inverse[i, i]
            squares[owner[i]] += coefficient**2
        for i in range(size):
            wanted = evidence[owner[i]] * freedom[owner[i]] / (squares[owner[i]] + 1e-300)
            penalty[i] = min(max(wanted, floor[i]), _STRONGEST)
    return penalty


def standout_members(anomalies: Array, problem: Problem, parts: Derivatives, period: Array) -> Array:
    """The members whose departure from the mean predicts the error beyond doubt, by a score test each."""
    weighted = problem.x.T * parts.location_location
    gram = weighted @ problem.x + 1e-3 * np.eye(len(weighted))
    unexplained = anomalies - problem.x @ np.linalg.solve(gram, weighted @ anomalies)
    scores = period_sums(period, parts.location, unexplained)
    variance = np.maximum(len(scores) * scores.var(axis=0), parts.location**2 @ unexplained**2) + 1e-9
    z = np.abs(scores.sum(axis=0)) / np.sqrt(variance)
    standing = np.flatnonzero(z > -ndtri(_MEMBER_TEST_LEVEL / 2 / len(z)))
    return np.sort(standing[np.argsort(-z[standing].round(6), kind="stable")[:_MOST_MEMBER_TERMS]])
