"""The CRPS and the energy score of weighted samples. NaN marks a missing member.

Both are from Gneiting and Raftery (2007), doi:10.1198/016214506000001437, and their fair forms from
Ferro (2014), doi:10.1002/qj.2270.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload

from forecast_recal.core.arrays import Array
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics.threads import BATCH_VALUES, map_rows

_NEAR_TWINS = 1e-6  # a squared distance, over the squared norm

_CASES = 32  # the columns of the table that is sorted in registers, whose rows are members
_BLOCK = 4  # rows
_LINE, _FETCHED = 64, 256  # bytes: in a line of cache, and that one merge fetches ahead
_LANES = 4  # columns in a register
_MERGE = [(0, 4), (1, 5), (2, 6), (3, 7), (2, 4), (3, 5), (1, 2), (3, 4), (5, 6)]  # of two sorted blocks


def crps(members: Array, observation: Array, weights: Array | None = None, *, fair: bool = False) -> Array:
    """``members, weights: (..., member)``, ``observation: (...)``; the leading axes broadcast."""

    def weighted(x: Array, y: Array, w: Array) -> Array:
        order = np.argsort(x, axis=-1)
        return crps_of_ascending(np.take_along_axis(x, order, -1), y, np.take_along_axis(w, order, -1), fair)

    if weights is None:
        equal = partial(_crps_of_equal_members, fair=fair)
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
    size = BATCH_VALUES * components // max(count, components, 1)  # A case has count² products.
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


def _crps_of_equal_members(members: Array, observation: Array, fair: bool) -> Array:
    """For contiguous float64 ``members: (case, member)``. It sorts many cases side by side in registers.

    That is twice as fast as NumPy's sort, and so worth the package's only explicit vector instructions.
    A network of comparisons that sorts values also sorts blocks of them, if each comparison merges two sorted
    blocks (Baudet and Stevenson 1978, IEEE Trans. Comput. C-27).
    """
    rows = members.shape[1] + -members.shape[1] % (2 * _BLOCK)
    spare = np.full((rows + 1) * _CASES, np.inf)  # The rows that no member fills stay last.
    start = -(spare.ctypes.data // spare.itemsize) % _CASES  # No register then spans two lines of cache.
    table = spare[start : start + rows * _CASES].reshape(-1, _BLOCK, _CASES)
    return _scores(members, observation, float(fair), _sorting_network(len(table)), table)


@lru_cache(maxsize=4)
def _sorting_network(size: int) -> Array:
    """``(comparison, 2)``: the places to put in order, one pair after another, to sort so many values.

    Batcher's merge exchange. The letters are those of Knuth, The Art of Computer Programming, 5.2.2 M.
    """
    pairs = [np.empty((0, 2), np.int64)]
    half = 2 ** max(size - 1, 0).bit_length() // 2
    p = half
    while p:
        q, r, d = half, 0, p
        while d:
            i = np.flatnonzero(np.arange(size - d) & p == r)
            pairs.append(np.stack([i, i + d], axis=1))
            q, r, d = q // 2, p, q - p
        p //= 2
    return np.concatenate(pairs)


def _sorter(pairs: list[Any]) -> Callable[[Array, int, int, int], None]:
    """A function that sorts the columns of two blocks. Compiled, it compares only these `pairs` of rows.

    Meanwhile it brings the memory at the address `soon` into cache. That is only a hint, so any will do.
    """

    def sort(table: Array, lower: int, upper: int, soon: int) -> None:
        table[[lower, upper]] = np.sort(np.concatenate(table[[lower, upper]]), axis=0).reshape(2, _BLOCK, -1)

    def instructions(context: Any, builder: Any, _: Any, addresses: Any) -> Any:
        *blocks, soon = addresses
        for offset in range(0, _FETCHED, _LINE):
            hint = [builder.inttoptr(builder.add(soon, soon.type(offset)), ir.IntType(8).as_pointer())]
            hint += map(ir.IntType(32), (0, 2, 1))  # for reading, into the second cache, not code
            kind = ir.FunctionType(ir.VoidType(), [each.type for each in hint])
            builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind), hint)
        pointer = ir.VectorType(ir.DoubleType(), _LANES).as_pointer()
        for column in range(0, _CASES, _LANES):
            offsets = [soon.type(8 * (row * _CASES + column)) for row in range(_BLOCK)]
            places = [
                builder.inttoptr(builder.add(block, own), pointer) for block in blocks for own in offsets
            ]
            rows = [builder.load(place, align=8) for place in places]
            for i, j in pairs:
                lesser = builder.select(builder.fcmp_ordered("<", rows[j], rows[i]), rows[j], rows[i])
                greater = builder.select(builder.fcmp_ordered(">", rows[j], rows[i]), rows[j], rows[i])
                rows[i], rows[j] = lesser, greater
            for row, place in zip(rows, places, strict=True):
                builder.store(row, place, align=8)
        return context.get_dummy_value()

    in_registers = intrinsic(lambda _, lower, upper, soon: (numba.void(*[numba.intp] * 3), instructions))

    def when_compiled(table: Array, lower: int, upper: int, soon: int) -> None:
        start, length = np.intp(table.ctypes.data), table.strides[0]
        in_registers(start + lower * length, start + upper * length, soon)

    overload(sort, strict=False, inline="always")(lambda table, lower, upper, soon: when_compiled)
    return sort


_sort_two, _merge_two = _sorter(_sorting_network(2 * _BLOCK).tolist()), _sorter(_MERGE)


@compiled
def _scores(members: Array, observation: Array, fair: float, merges: Array, table: Array) -> Array:
    cases, size = members.shape
    scores, gaps = np.empty(cases), table.reshape(-1, _CASES)
    count, error, total, moment = np.empty(_CASES), np.empty(_CASES), np.empty(_CASES), np.empty(_CASES)
    for start in range(0, cases, _CASES):
        own, observed = members[start : start + _CASES], observation[start : start + _CASES]
        for case in range(len(own)):
            count[case] = error[case] = total[case] = moment[case] = 0
            for i in range(size):
                gap = own[case, i] - observed[case]
                gaps[i, case] = gap if gap < np.inf else np.inf  # Missing members sort last.
        following = own.ctypes.data + own.nbytes  # where the next cases lie
        for block in range(0, len(table), 2):
            _sort_two(table, block, block + 1, following)
        for k in range(len(merges)):
            _merge_two(table, merges[k, 0], merges[k, 1], following + k * _FETCHED)
        for i in range(size):
            for case in range(len(own)):
                is_known = gaps[i, case] < np.inf
                gap = gaps[i, case] if is_known else 0.0
                count[case] += 1.0 if is_known else 0.0
                error[case] += abs(gap)
                total[case] += gap
                moment[case] += gap * (2 * i + 1)
        for case in range(len(own)):
            pairs = moment[case] - count[case] * total[case]  # the sum of the distances between members
            others = count[case] - fair
            scores[start + case] = (error[case] - pairs / others) / count[case] if others > 0 else np.nan
    return scores
