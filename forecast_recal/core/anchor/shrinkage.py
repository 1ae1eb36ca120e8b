"""How far to shrink the anchor's terms, learnt from the data.

Empirical Bayes by MacKay's fixed point (1992, doi:10.1162/neco.1992.4.3.415), on the quadratic form of the
loss. A family survives if its Wald statistic per degree of freedom exceeds the evidence that it needs.
"""

import numpy as np

from forecast_recal.core.anchor.logistic import Solution
from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.linear import Packing, ridge_inverses, times

_ROUNDS = 12
_STRONGEST = 1e3  # times its curvature: a coefficient with a larger penalty is left out
_CEILING = 1e3 * _STRONGEST  # It keeps the penalties finite meanwhile.


def penalties(solution: Solution, penalty: Array, family: Array, evidence: Array) -> tuple[Array, Array]:
    """New penalties, shared within each `family`, and the coefficients that they give.

    `solution` was found with `penalty`, and no new one is smaller. Arrays are ``(group, side, term)``, but
    `family` has no groups.
    """
    packing, hessian = Packing.of(np.isfinite(penalty)), solution.hessian
    theta, evidence = packing.pack(solution.theta), np.nan_to_num(packing.pack(evidence))
    found = least = np.nan_to_num(packing.pack(penalty), posinf=0.0)
    curvature = np.diagonal(hessian, axis1=1, axis2=2)
    is_used = np.arange(theta.shape[1]) < packing.sizes[:, None]
    families = family.ravel()[packing.places]
    same_family = 1.0 * ((families[:, :, None] == families[:, None]) & is_used[:, :, None])
    pull = times(theta, hessian) + found * theta  # Each solution is this times an inverse.
    for _ in range(_ROUNDS):
        inverse = ridge_inverses(hessian, found, packing.sizes)
        freedom = times(1 - found * np.diagonal(inverse, axis1=1, axis2=2), same_family)
        wanted = evidence * freedom / (times(times(pull, inverse) ** 2, same_family) + 1e-300)
        found = np.maximum(np.minimum(wanted, _CEILING * curvature), least)
    theta = times(pull, ridge_inverses(hessian, found, packing.sizes))
    found[~(found < _STRONGEST * curvature)] = np.inf
    return packing.unpack(found, np.inf), packing.unpack(theta, 0.0)
