"""Exact energy distances between ensembles: D(p, q) = ∫(F_p − F_q)² dx. NaN marks a missing member.

The values of a block of ensembles are sorted once and swept in order, so that the work per pair of ensembles
is a run of branch-free multiply-adds and not a merge. All m² pairs of members count, since the fair form can
make a kernel matrix indefinite. D is ``scipy.stats.energy_distance(p, q)**2 / 2``.

See Székely and Rizzo (2013), doi:10.1016/j.jspi.2013.03.018.
"""

from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array, floats, take_rows
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics.threads import batches, map_rows, run

_BLOCK = 384  # ensembles in one sweep, whose sums then stay in cache
_ROUNDING = 1e-13  # Distances below this share of the values' size are rounding error.
_CENTRE_CASES = 64  # that give a value near the middle, which keeps the sums accurate


class _Swept(NamedTuple):
    """Ensembles ready for a sweep. The first axis of each array counts groups, which are swept apart."""

    values: Array  # (group, value): all members, ascending; infinite where missing
    owner: Array  # (group, value): the ensemble that each belongs to
    weight: Array  # (group, ensemble): 1 / members; NaN without any
    mean: Array  # (group, ensemble)
    half_spread: Array  # (group, ensemble): E|M − M′| / 2


def _prepare(members: Array, centre: float = 0.0) -> _Swept:
    """For ``members: (group, case, member)``."""
    ordered = np.sort(floats(members) - centre, axis=2)
    groups, cases, size = ordered.shape
    moments = _moments(ordered.reshape(groups * cases, size)).reshape(3, groups, cases)
    values = np.fmin(ordered, np.inf).reshape(
        groups, -1
    )  # NumPy's vectorised argsort needs input without NaN.
    order = np.argsort(values, axis=1)
    return _Swept(take_rows(values, order), order // max(size, 1), *moments)


def _centre(members: Array) -> float:
    present = members[:: len(members) // _CENTRE_CASES + 1]
    present = present[~np.isnan(present)]
    return float(present.mean(dtype=np.float64)) if present.size else 0.0


@compiled
def _moments(ordered: Array) -> Array:
    moments = np.empty((3, len(ordered)))
    weight, mean, half_spread = moments[0], moments[1], moments[2]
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
    return moments


def pairwise(members: Array) -> Array:
    """Distances between all ensembles of ``members: (case, member)``, as ``(case, case)``."""
    centre, result = _centre(members), np.empty((len(members), len(members)))
    blocks = batches(len(members), _BLOCK)
    swept = run(lambda block: _prepare(members[None, block], centre), blocks)

    def work(pair: tuple[int, int]) -> None:
        i, j = pair
        tile = _sweep(swept[i], swept[j])[0]
        if i == j:  # Exactly symmetric, with exact zeros for the ensembles that have members.
            tile = np.minimum(tile, tile.T)
            np.fill_diagonal(tile, 0 * swept[i].weight[0])
        result[blocks[i], blocks[j]], result[blocks[j], blocks[i]] = tile, tile.T

    run(work, [(i, j) for i in range(len(blocks)) for j in range(i + 1)])
    return result


def cross(members: Array, others: Array) -> Array:
    """Distances from ``members: (case, member)`` to ``others: (other, member)``, as ``(case, other)``."""
    centre = _centre(others)
    result = np.empty((len(members), len(others)))
    columns = [(block, _prepare(others[None, block], centre)) for block in batches(len(others), _BLOCK)]

    def work(rows: slice) -> None:
        swept = _prepare(members[None, rows], centre)
        for block, other in columns:
            result[rows, block] = _sweep(swept, other)[0]

    run(work, batches(len(members), 2 * _BLOCK))
    return result


@compiled
def _sweep(ours: _Swept, others: _Swept) -> Array:
    """E|x − N| is piecewise linear in x: carry its slope and intercept for every other ensemble."""
    groups, count = others.mean.shape
    out = np.zeros((groups, ours.mean.shape[1], count))
    slope, intercept = np.empty(count), np.empty(count)
    for g in range(groups):
        for j in range(count):
            slope[j], intercept[j] = -1.0, others.mean[g, j]
        passed = 0
        for k in range(ours.values.shape[1]):
            value, row = ours.values[g, k], np.uint64(ours.owner[g, k])
            if value == np.inf:
                break
            while passed < others.values.shape[1] and others.values[g, passed] < value:
                j = others.owner[g, passed]
                slope[j] += 2.0 * others.weight[g, j]
                intercept[j] -= 2.0 * others.weight[g, j] * others.values[g, passed]
                passed += 1
            for j in range(count):
                out[g, row, j] += value * slope[j] + intercept[j]
        for i in range(out.shape[1]):
            for j in range(count):
                own = ours.half_spread[g, i] + others.half_spread[g, j]
                distance = out[g, i, j] * ours.weight[g, i] - own
                rounding = _ROUNDING * (abs(ours.mean[g, i]) + abs(others.mean[g, j]) + own)
                out[g, i, j] = 0.0 if distance < rounding else distance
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


def to_landmarks(members: Array, landmarks: Array) -> Array:
    """From ``members: (group, case, member)`` to ``landmarks: (group, landmark, member)``, all near zero.

    Returns ``(group, case, landmark)``.
    """
    return _sweep(_prepare(members), _prepare(landmarks))


def median_distance(distances: Array) -> float:
    """The median of the positive distances, since many ensembles may be identical; 1 if there is none."""
    positive = distances[distances > 0]
    return float(np.median(positive)) if positive.size else 1.0
