"""How far to shrink the anchor's terms, learnt from the data.

Empirical Bayes by MacKay's fixed point (1992, doi:10.1162/neco.1992.4.3.415), on the quadratic form of the
loss. A family survives if its Wald statistic per degree of freedom exceeds the evidence that it needs.
"""

import numpy as np

from forecast_recal.core.anchor.logistic import Solution
from forecast_recal.core.compute import Array, compiled, floats
from forecast_recal.core.linear import ridge_inverse

_ROUNDS = 12
_STRONGEST = 1e3  # times its curvature: a coefficient with a larger penalty is left out
_CEILING = 1e3 * _STRONGEST  # It keeps the penalties finite meanwhile.


def penalties(
    solution: Solution, penalty: Array, family: Array, evidence: Array, floor: Array
) -> tuple[Array, Array]:
    """New penalties, shared within each `family` and at least `floor`, and the coefficients that they give.

    `solution` was found with `penalty`. Arrays are ``(group, side, term)``, but `family` has no groups.
    """
    shape = penalty.shape
    rows = [floats(each.reshape(len(each), -1)) for each in (solution.theta, penalty, evidence, floor)]
    found, theta = _iterate(solution.hessian, family.ravel(), *rows)
    return found.reshape(shape), theta.reshape(shape)


@compiled
def _iterate(
    hessian: Array, family: Array, theta: Array, start: Array, evidence: Array, floor: Array
) -> tuple[Array, Array]:
    """Each family's penalty becomes its degrees of freedom over its squared size."""
    found, shrunk = np.empty(theta.shape), np.zeros(theta.shape)
    used, freedom, squares = np.empty(len(family), np.int64), np.empty(len(family)), np.empty(len(family))
    for g in range(len(theta)):
        size = 0
        for j in range(len(family)):
            found[g, j] = np.inf
            if start[g, j] < np.inf:
                used[size] = j
                size += 1
        matrix, pull, penalty = np.empty((size, size)), np.empty(size), np.empty(size)
        for i in range(size):
            penalty[i] = start[g, used[i]]
            pull[i] = penalty[i] * theta[g, used[i]]
            for j in range(size):
                matrix[i, j] = hessian[g, i, j]
                pull[i] += matrix[i, j] * theta[g, used[j]]
        for turn in range(_ROUNDS + 1):
            inverse = ridge_inverse(matrix, penalty)
            for i in range(size):
                freedom[family[used[i]]] = squares[family[used[i]]] = 0.0
            for i in range(size):
                coefficient = 0.0
                for j in range(size):
                    coefficient += inverse[i, j] * pull[j]
                shrunk[g, used[i]] = coefficient
                freedom[family[used[i]]] += 1 - penalty[i] * inverse[i, i]
                squares[family[used[i]]] += coefficient**2
            for i in range(size if turn < _ROUNDS else 0):
                own = family[used[i]]
                wanted = evidence[g, used[i]] * freedom[own] / (squares[own] + 1e-300)
                penalty[i] = max(min(wanted, _CEILING * matrix[i, i]), floor[g, used[i]])
        for i in range(size):
            if penalty[i] < _STRONGEST * matrix[i, i]:
                found[g, used[i]] = penalty[i]
    return found, shrunk
