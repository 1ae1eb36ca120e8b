"""Exact energy distances between ensembles: D(p, q) = ∫(F_p − F_q)² dx. NaN marks a missing member.

The values of a block of ensembles are sorted once and swept in order, so that the work per pair of ensembles
is a run of branch-free multiply-adds and not a merge. All m² pairs of members count, since the fair form can
make a kernel matrix indefinite. D is ``scipy.stats.energy_distance(p, q)**2 / 2``.

See Székely and Rizzo (2013), doi:10.1016/j.jspi.2013.03.018.
"""

from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled import lanes
from forecast_recal.core.compiled.kernels import compiled, in_place
from forecast_recal.core.numerics.threads import batches, map_rows, run

_BLOCK = 384  # ensembles in one sweep, whose sums then stay in cache
_ROUNDING = 1e-13  # Distances below this share of the values' size are rounding error.
_CENTRE_CASES = 64  # that give a value near the middle, which keeps the sums accurate


class _Swept(NamedTuple):
    """Ensembles ready for a sweep."""

    values: Array  # (value,): all members, centred and ascending
    owner: Array  # (value,): the ensemble that each belongs to
    weight: Array  # (ensemble,): 1 / members; NaN without any
    mean: Array  # (ensemble,)
    half_spread: Array  # (ensemble,): E|M − M′| / 2


def _prepare(members: Array, centre: float) -> _Swept:
    ordered = np.sort(floats(members) - centre, axis=1)
    weight, mean, half_spread = _moments(ordered)
    present = np.flatnonzero(~np.isnan(ordered))  # NumPy's vectorised argsort needs input without NaN.
    values = ordered.ravel()[present]
    order = np.argsort(values)
    return _Swept(values[order], present[order] // max(ordered.shape[1], 1), weight, mean, half_spread)


def _centre(members: Array) -> float:
    present = members[:: len(members) // _CENTRE_CASES + 1]
    present = present[~np.isnan(present)]
    return float(present.mean(dtype=np.float64)) if present.size else 0.0


@compiled
def _moments(ordered: Array) -> tuple[Array, Array, Array]:
    weight, mean, half_spread = np.empty(len(ordered)), np.empty(len(ordered)), np.empty(len(ordered))
    for case in range(len(ordered)):
        count = ordered.shape[1]
        while count and np.isnan(ordered[case, count - 1]):
            count -= 1
        total = pairs = 0.0
        for i in range(count):
            total += ordered[case, i]
            pairs += ordered[case, i] * (2.0 * i + 1.0 - count)
        weight[case] = 1.0 / count if count else np.nan
        mean[case] = total * weight[case]
        half_spread[case] = pairs * weight[case] ** 2
    return weight, mean, half_spread


def pairwise(members: Array) -> Array:
    """Distances between all ensembles of ``members: (case, member)``, as ``(case, case)``."""
    centre, result = _centre(members), np.empty((len(members), len(members)))
    blocks = batches(len(members), _BLOCK)
    swept = run(lambda block: _prepare(members[block], centre), blocks)

    def work(pair: tuple[int, int]) -> None:
        i, j = pair
        tile = _sweep(*swept[i], *swept[j])
        if i == j:  # Exactly symmetric, with exact zeros for the ensembles that have members.
            tile = np.minimum(tile, tile.T)
            np.fill_diagonal(tile, 0 * swept[i].weight)
        result[blocks[i], blocks[j]], result[blocks[j], blocks[i]] = tile, tile.T

    run(work, [(i, j) for i in range(len(blocks)) for j in range(i + 1)])
    return result


def cross(members: Array, others: Array) -> Array:
    """Distances from ``members: (case, member)`` to ``others: (other, member)``, as ``(case, other)``."""
    centre = _centre(others)
    result = np.empty((len(members), len(others)))
    columns = [(block.start, _prepare(others[block], centre)) for block in batches(len(others), _BLOCK)]

    def work(rows: slice) -> None:
        swept = _prepare(members[rows], centre)
        for start, other in columns:
            result[rows, start : start + len(other.mean)] = _sweep(*swept, *other)

    run(work, batches(len(members), 2 * _BLOCK))
    return result


@compiled
def _sweep(
    values: Array,
    owner: Array,
    weight: Array,
    mean: Array,
    half_spread: Array,
    other_values: Array,
    other_owner: Array,
    other_weight: Array,
    other_mean: Array,
    other_half_spread: Array,
) -> Array:
    """E|x − N| is piecewise linear in x: carry its slope and intercept for every other ensemble."""
    count = len(other_mean)
    out = np.zeros((len(mean), count))
    slope, intercept = np.empty(count), np.empty(count)
    for j in range(count):
        slope[j], intercept[j] = -1.0, other_mean[j]
    passed = 0
    for k in range(len(values)):
        value, row = values[k], np.uint64(owner[k])
        while passed < len(other_values) and other_values[passed] < value:
            j = other_owner[passed]
            slope[j] += 2.0 * other_weight[j]
            intercept[j] -= 2.0 * other_weight[j] * other_values[passed]
            passed += 1
        for j in range(count):
            out[row, j] += value * slope[j] + intercept[j]
    for i in range(len(mean)):
        for j in range(count):
            own = half_spread[i] + other_half_spread[j]
            distance = out[i, j] * weight[i] - own
            out[i, j] = 0.0 if distance < _ROUNDING * (abs(mean[i]) + abs(other_mean[j]) + own) else distance
    return out


def paired(a: Array, b: Array) -> Array:
    """Distances case by case, for ``a, b: (..., member)``; the leading axes broadcast."""
    return map_rows(lambda x, y: _merge(np.sort(x), np.sort(y)), a, b, core=(1, 1))


@compiled
def _merge(a: Array, b: Array) -> Array:
    result = np.empty(len(a))
    for case in range(len(a)):
        size_a, size_b = a.shape[1], b.shape[1]
        while size_a and np.isnan(a[case, size_a - 1]):
            size_a -= 1
        while size_b and np.isnan(b[case, size_b - 1]):
            size_b -= 1
        i = j = 0
        total = previous = 0.0
        while i < size_a or j < size_b:
            gap = i / size_a - j / size_b
            if j == size_b or (i < size_a and a[case, i] <= b[case, j]):
                value = a[case, i]
                i += 1
            else:
                value = b[case, j]
                j += 1
            total += gap * gap * (value - previous)
            previous = value
        result[case] = total if size_a and size_b else np.nan
    return result


def to_landmarks(ordered: Array, landmarks: Array) -> Array:
    """From ``ordered: (group, case, member)`` to ``landmarks: (group, landmark, member)``, both ascending.

    Returns ``(group, case, landmark)``. These ensembles are small and complete, so all pairs are summed, as
    D = 2 E max(X, Y) − E max(X, X′) − E max(Y, Y′).
    """
    out = np.empty((*ordered.shape[:2], landmarks.shape[1]))
    _to_landmarks(
        floats(ordered), floats(landmarks.mT), _mean_greater(ordered), _mean_greater(landmarks), out
    )
    return out


def _mean_greater(ordered: Array) -> Array:
    """E max(X, X′)."""
    count = ordered.shape[-1]
    return floats(ordered @ (2.0 * np.arange(count) + 1) / count**2)


@in_place
def _to_landmarks(
    members: Array, landmarks: Array, within: Array, within_landmark: Array, out: Array
) -> None:
    groups, size, count = landmarks.shape
    cases, own_size = members.shape[1], members.shape[2]
    factor = 2 / (own_size * size)
    for g in range(groups):
        for first in range(0, cases, 4):  # Four cases at a time do not wait for each other's sums.
            four = first, min(first + 1, cases - 1), min(first + 2, cases - 1), min(first + 3, cases - 1)
            for j in range(0, count, lanes.WIDTH):
                a = b = c = d = lanes.full(0.0)
                for k in range(size):
                    other = lanes.load(landmarks, (g, k, j))
                    for i in range(own_size):
                        a += lanes.maximum(other, members[g, four[0], i])
                        b += lanes.maximum(other, members[g, four[1], i])
                        c += lanes.maximum(other, members[g, four[2], i])
                        d += lanes.maximum(other, members[g, four[3], i])
                for place in range(4):
                    case, between = four[place], factor * (a, b, c, d)[place]
                    distance = between - within[g, case] - lanes.load(within_landmark, (g, j))
                    lanes.store(out, (g, case, j), lanes.maximum(distance, 0.0))


def median_distance(distances: Array) -> float:
    """The median of the positive distances, since many ensembles may be identical; 1 if there is none."""
    positive = distances[distances > 0]
    return float(np.median(positive)) if positive.size else 1.0
