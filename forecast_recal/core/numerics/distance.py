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
    """Ensembles ready for a sweep."""

    values: Array  # (value,): all members, ascending; infinite where missing
    owner: Array  # (value,): the ensemble that each belongs to
    weight: Array  # (ensemble,): 1 / members; NaN without any
    mean: Array  # (ensemble,)
    half_spread: Array  # (ensemble,): E|M − M′| / 2


def _prepare(members: Array, centre: float) -> _Swept:
    """For ``members: (case, member)``."""
    ordered = np.sort(floats(members) - centre, axis=1)
    values = np.fmin(ordered, np.inf).ravel()  # NumPy's vectorised argsort needs input without NaN.
    order = np.argsort(values)
    return _Swept(values[order], order // max(ordered.shape[1], 1), *_moments(ordered))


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
    swept = run(lambda block: _prepare(members[block], centre), blocks)

    def work(pair: tuple[int, int]) -> None:
        i, j = pair
        tile = _sweep(swept[i], swept[j])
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
    columns = [(block, _prepare(others[block], centre)) for block in batches(len(others), _BLOCK)]

    def work(rows: slice) -> None:
        swept = _prepare(members[rows], centre)
        for block, other in columns:
            result[rows, block] = _sweep(swept, other)

    run(work, batches(len(members), 2 * _BLOCK))
    return result


@compiled
def _sweep(ours: _Swept, others: _Swept) -> Array:
    """E|x − N| is piecewise linear in x: carry its slope and intercept for every other ensemble."""
    count, passed = len(others.mean), 0
    out, slope, intercept = np.zeros((len(ours.mean), count)), np.full(count, -1.0), others.mean.copy()
    for k in range(len(ours.values)):
        value, row = ours.values[k], np.uint64(ours.owner[k])
        if value == np.inf:
            break
        while passed < len(others.values) and others.values[passed] < value:
            j = others.owner[passed]
            slope[j] += 2.0 * others.weight[j]
            intercept[j] -= 2.0 * others.weight[j] * others.values[passed]
            passed += 1
        for j in range(count):
            out[row, j] += value * slope[j] + intercept[j]
    for i in range(len(out)):
        for j in range(count):
            own = ours.half_spread[i] + others.half_spread[j]
            distance = out[i, j] * ours.weight[i] - own
            rounding = _ROUNDING * (abs(ours.mean[i]) + abs(others.mean[j]) + own)
            out[i, j] = 0.0 if distance < rounding else distance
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
    """``(group, case, landmark)``, from ``(group, case, member)`` to a few ``(group, landmark, member)``.

    Both ascend, and lie near zero. The landmarks are so few that each step of their sweep can be kept. So a
    member is looked up there, and the cases need no sorting.
    """
    (groups, count, size), own = landmarks.shape, members.shape[2]
    values = np.fmin(floats(landmarks), np.inf).reshape(groups, -1)
    order = np.argsort(values, axis=1)
    _, mean, half_spread = _moments(floats(landmarks).reshape(-1, size)).reshape(3, groups, count)
    of_cases = _moments(floats(members).reshape(-1, own))[2].reshape(members.shape[:2])
    return _look_up(floats(members), of_cases, take_rows(values, order), order // size, mean - half_spread)


@compiled
def _look_up(members: Array, half_spread: Array, values: Array, owner: Array, start: Array) -> Array:
    """Row r of `lines` holds each landmark's slope and intercept beyond r of the ascending `values`."""
    (groups, cases, size), count, knots = members.shape, start.shape[1], values.shape[1]
    out, lines, passed = (
        np.empty((groups, cases, count)),
        np.empty((knots + 1, 2, count)),
        np.empty(size, np.intp),
    )
    for g in range(groups):
        for j in range(count):
            lines[0, 0, j], lines[0, 1, j] = -1.0 / size, start[g, j] / size
        for r in range(knots):
            for j in range(count):
                jump = 2.0 * count / (knots * size) if j == owner[g, r] else 0.0
                lines[r + 1, 0, j] = lines[r, 0, j] + jump
                lines[r + 1, 1, j] = lines[r, 1, j] - (jump * values[g, r] if jump else 0.0)
        for case in range(cases):
            _count_below(values[g], members[g, case], passed)
            row = out[g, case]
            for j in range(count):
                row[j] = -half_spread[g, case]
            for i in range(size):
                value, slope, intercept = members[g, case, i], lines[passed[i], 0], lines[passed[i], 1]
                for j in range(count):
                    row[j] += value * slope[j] + intercept[j]
    return out


@compiled
def _count_below(values: Array, members: Array, out: Array) -> None:
    """As `numpy.searchsorted`, but for all members side by side and without a branch."""
    out[:] = 0
    left = len(values) + 1
    while left > 1:
        half = left // 2
        for i in range(len(members)):
            out[i] += half * (values[np.uint64(out[i] + half - 1)] < members[i])
        left -= half


def median_distance(distances: Array) -> float:
    """The median of the positive distances, since many ensembles may be identical; 1 if there is none."""
    positive = distances[distances > 0]
    return float(np.median(positive)) if positive.size else 1.0
