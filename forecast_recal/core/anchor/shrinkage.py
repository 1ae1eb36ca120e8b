"""How far to shrink the anchor's terms, learnt from the data.

Empirical Bayes by MacKay's fixed point (1992, doi:10.1162/neco.1992.4.3.415), on the quadratic form of the
loss. A family survives if its Wald statistic per degree of freedom exceeds the evidence that it needs.
"""

import numpy as np

from forecast_recal.core.anchor.logistic import Solution
from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled.kernels import in_place
from forecast_recal.core.numerics.linear import Packing, ridge_inverse, room_for_inverse, vector_times

_ROUNDS = 12
_STRONGEST = 1e3  # times its curvature: a coefficient with a larger penalty is left out
_CEILING = 1e3 * _STRONGEST  # It keeps the penalties finite meanwhile.


def penalties(solution: Solution, penalty: Array, family: Array, evidence: Array) -> tuple[Array, Array]:
    """New penalties, shared within each `family`, and the coefficients that they give.

    `solution` was found with `penalty`, and no new one is smaller. Arrays are ``(group, side, term)``, but
    `family` has no groups.
    """
    packing, hessian = Packing.of(np.isfinite(penalty)), floats(solution.hessian)
    theta = packing.pack(solution.theta)
    found = np.nan_to_num(packing.pack(penalty), posinf=0.0)
    curvature = np.diagonal(hessian, axis1=1, axis2=2)
    rules = np.stack([packing.pack(evidence), found, _CEILING * curvature], axis=1)
    families = family.ravel()[packing.places]
    room = np.zeros((2, family.max() + 1)), np.zeros(theta.shape[1]), room_for_inverse(theta.shape[1])
    _iterate(hessian, packing.sizes, families, rules, found, theta, *room)
    found[~(found < _STRONGEST * curvature)] = np.inf
    return packing.unpack(found, np.inf).reshape(penalty.shape), packing.unpack(theta, 0.0).reshape(
        penalty.shape
    )


@in_place
def _iterate(
    hessian: Array,
    sizes: Array,
    family: Array,
    rules: Array,
    penalties: Array,
    thetas: Array,
    sums: Array,
    pulls: Array,
    inverse: Array,
) -> None:
    """Each family's penalty becomes its degrees of freedom over its squared size."""
    freedom, squares = sums[0], sums[1]
    for g in range(len(sizes)):
        size = sizes[g]
        own, penalty, theta = family[g], penalties[g, :size], thetas[g, :size]
        pull = pulls[:size]  # Each solution is this times an inverse.
        vector_times(theta, hessian[g], pull)
        for i in range(size):
            pull[i] += penalty[i] * theta[i]
        for turn in range(_ROUNDS + 1):
            ridge_inverse(hessian[g], penalty, inverse)
            vector_times(pull, inverse, theta)
            if turn == _ROUNDS:
                break
            for i in range(size):
                freedom[own[i]] = squares[own[i]] = 0.0
            for i in range(size):
                freedom[own[i]] += 1 - penalty[i] * inverse[i, i]
                squares[own[i]] += theta[i] * theta[i]
            for i in range(size):
                evidence, floor, ceiling = rules[g, 0, i], rules[g, 1, i], rules[g, 2, i]
                wanted = evidence * freedom[own[i]] / (squares[own[i]] + 1e-300)
                penalty[i] = max(min(wanted, ceiling), floor)
