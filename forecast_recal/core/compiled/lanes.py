"""Eight numbers at a time, for kernels.

Numba vectorises only long and simple loops. Ours are often short, or call exp and log. So kernels may hold
`Lanes`, which add, multiply and compare like NumPy arrays of `WIDTH` numbers, and live in vector registers.
LLVM maps them onto whatever registers the processor has.

The body of each function here says what it means, in NumPy. Its decorator says how it is compiled.
"""

import numpy as np
from numba import types

from forecast_recal.core.arrays import Array
from forecast_recal.core.compiled import lane_code
from forecast_recal.core.compiled.lane_code import EXP_LIMIT, NUMBERS, compiled_as

WIDTH = lane_code.WIDTH
Lanes = Array
Index = int | tuple[int, ...]


class _Value(np.ndarray):
    """Compiled lanes are values, so ``+=`` must not change another name for them."""

    __iadd__, __isub__ = np.ndarray.__add__, np.ndarray.__sub__  # type: ignore[assignment]


def padded(length: int) -> int:
    """The next length that is whole lanes. A part that was just stored is slow to load again."""
    return length + -length % WIDTH


def table(rows: int, columns: int) -> Array:
    """Zeros for a kernel to work in, with whole lanes in a row, and each of those in one line of cache."""
    columns = padded(columns)
    spare = np.zeros(rows * columns + WIDTH)
    start = -(spare.ctypes.data // spare.itemsize) % WIDTH
    return spare[start : start + rows * columns].reshape(rows, columns)


def _run(array: Array, index: Index) -> Array:
    *outer, start = np.atleast_1d(index)
    return array[(*outer, slice(start, start + WIDTH))]


@compiled_as(NUMBERS, lane_code.load)
def load(array: Array, index: Index) -> Lanes:
    """The entries from `index` on, along the last axis of a contiguous array. Past its end they are zero."""
    run = _run(array, index)
    return np.pad(run, (0, WIDTH - len(run)))


@compiled_as(NUMBERS, lane_code.load_down)
def load_down(table: Array, index: tuple[int, int]) -> Lanes:
    """The entries from `index` on, down a column. Past its end they repeat the last."""
    row, column = index
    return np.asarray(table[np.minimum(row + np.arange(WIDTH), len(table) - 1), column])


@compiled_as(types.none, lane_code.prefetch)
def prefetch(array: Array, index: Index) -> None:
    """A hint to bring an entry into cache. The index runs on into later rows, and may pass the last."""


@compiled_as(types.none, lane_code.store)
def store(array: Array, index: Index, values: Lanes) -> None:
    """Write where `load` reads. Nothing is written past the end of the last axis."""
    run = _run(array, index)
    run[:] = values[: len(run)]


@compiled_as(NUMBERS, lane_code.full)
def full(value: float) -> Lanes:
    """One number in every lane."""
    return np.full(WIDTH, value, float).view(_Value)


@compiled_as(NUMBERS, lane_code.positions)
def positions() -> Lanes:
    """Each lane's number, from zero."""
    return np.arange(float(WIDTH))


@compiled_as(NUMBERS, lane_code.where)
def where(mask: Lanes, a: Lanes | float, b: Lanes | float) -> Lanes:
    """`a` where the `mask` holds, and else `b`."""
    return np.where(mask, a, b)


@compiled_as(NUMBERS, lane_code.minimum)
def minimum(a: Lanes, b: Lanes | float) -> Lanes:
    """The lesser in each lane; `a` if either is NaN."""
    return np.where(b < a, b, a)


@compiled_as(NUMBERS, lane_code.maximum)
def maximum(a: Lanes, b: Lanes | float) -> Lanes:
    """The greater in each lane; `a` if either is NaN."""
    return np.where(b > a, b, a)


@compiled_as(NUMBERS, lane_code.absolute)
def absolute(values: Lanes) -> Lanes:
    """Each lane without its sign."""
    return np.asarray(np.abs(values))


@compiled_as(types.float64, lane_code.total)
def total(values: Lanes) -> float:
    """The sum of the lanes."""
    return float(values.sum())


@compiled_as(types.float64, lane_code.least)
def least(values: Lanes) -> float:
    """The least of the lanes."""
    return float(np.fmin.reduce(values))


@compiled_as(types.boolean, lane_code.any_of)
def any_of(mask: Lanes) -> bool:
    """Whether a comparison holds in some lane."""
    return bool(mask.any())


@compiled_as(NUMBERS, lane_code.exp)
def exp(values: Lanes) -> Lanes:
    """The exponential, held within the range of normal numbers."""
    return np.asarray(np.exp(np.clip(values, -EXP_LIMIT, EXP_LIMIT)))


@compiled_as(NUMBERS, lane_code.log)
def log(values: Lanes) -> Lanes:
    """The logarithm, of positive and finite numbers only."""
    return np.asarray(np.log(values))
