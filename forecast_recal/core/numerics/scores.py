"""The CRPS and the energy score of weighted samples. NaN marks a missing member.

Both are from Gneiting and Raftery (2007), doi:10.1198/016214506000001437, and their fair forms from
Ferro (2014), doi:10.1002/qj.2270.
"""

from functools import partial

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics import vector_crps
from forecast_recal.core.numerics.threads import map_rows

_BATCH_PRODUCTS = 2**17  # of pairs of members, that stay in cache
_NEAR_TWINS = 1e-6  # a squared distance, over the squared norm


def crps(members: Array, observation: Array, weights: Array | None = None, *, fair: bool = False) -> Array:
    """``members, weights: (..., member)``, ``observation: (...)``; the leading axes broadcast."""

    def weighted(x: Array, y: Array, w: Array) -> Array:
        order = np.argsort(x, axis=-1)
        return crps_of_ascending(np.take_along_axis(x, order, -1), y, np.take_along_axis(w, order, -1), fair)

    if weights is None:
        equal = partial(vector_crps.of_equal_members, fair=fair)
        return map_rows(equal, members, observation, core=(1, 0), overwrites=False)
    return map_rows(weighted, members, observation, weights, core=(1, 0, 1))


@compiled
def crps_of_ascending(ordered: Array, observation: Array, weights: Array, fair: bool) -> Array:
    """For ``ordered, weights: (case, member)``. One row of `ordered` may serve every case."""
    scores = np.empty(len(weights))
    for case in range(len(weights)):
        members = ordered[case % len(ordered)]
        total = error = pairs = mass = moment = 0.0
        for i in range(len(members)):
            if np.isnan(members[i]):
                break
            gap, weight = members[i] - observation[case], weights[case, i]
            error += weight * abs(gap)
            pairs += weight * (gap * total - moment)
            mass += weight * total
            moment += weight * gap
            total += weight
        divisor = 2.0 * mass if fair else total * total
        scores[case] = error / total - pairs / divisor if divisor > 0 else np.nan
    return scores


def energy_score(
    members: Array, observation: Array, weights: Array | None = None, *, fair: bool = False
) -> Array:
    """``members: (..., member, component)``, ``observation: (..., component)``, ``weights: (..., member)``.

    A member with a missing component is left out.
    """

    def score(x: Array, y: Array, w: Array) -> Array:
        errors = _centre(x, y, w)
        return _energy(x, x @ x.transpose(0, 2, 1), errors, w, fair)

    count, components = members.shape[-2:]
    weights = np.ones(count) if weights is None else weights
    size = (
        _BATCH_PRODUCTS * components // max(count, components, 1)
    )  # The products hold count² values a case.
    return map_rows(score, members, observation, weights, core=(2, 1, 1), size=size)


@compiled
def _centre(members: Array, observation: Array, weights: Array) -> Array:
    """Return each member's distance to the observation.

    In place: subtracts one complete member from all, and zeroes the weights of incomplete ones.
    """
    cases, count, components = members.shape
    errors = np.zeros((cases, count))
    origin = np.empty(components)
    for case in range(cases):
        found = False
        for i in range(count):
            total = 0.0
            for k in range(components):
                total += (members[case, i, k] - observation[case, k]) ** 2
            if np.isnan(total):
                weights[case, i] = 0.0
                continue
            errors[case, i] = np.sqrt(total)
            if not found:
                found = True
                for k in range(components):
                    origin[k] = members[case, i, k]
            for k in range(components):
                members[case, i, k] -= origin[k]
    return errors


@compiled
def _energy(members: Array, products: Array, errors: Array, weights: Array, fair: bool) -> Array:
    cases, count, components = members.shape
    scores = np.empty(cases)
    norms, squares = np.empty(count), np.empty(count)
    for case in range(cases):
        total = error = pairs = mass = 0.0
        for i in range(count):
            weight = weights[case, i]
            norms[i] = products[case, i, i]
            if weight == 0:
                continue
            close = 0
            for j in range(i):
                squares[j] = norms[i] + norms[j] - 2.0 * products[case, i, j]
                close += squares[j] < _NEAR_TWINS * norms[i]
            if close:  # The products of near twins cancel: take those distances directly.
                for j in range(i):
                    if squares[j] < _NEAR_TWINS * norms[i]:
                        squares[j] = 0.0
                        for k in range(components):
                            squares[j] += (members[case, i, k] - members[case, j, k]) ** 2
            row = 0.0
            for j in range(i):
                row += weights[case, j] * np.sqrt(squares[j] if weights[case, j] > 0 else 0.0)
            pairs += weight * row
            error += weight * errors[case, i]
            mass += weight * total
            total += weight
        divisor = 2.0 * mass if fair else total * total
        scores[case] = error / total - pairs / divisor if divisor > 0 else np.nan
    return scores
