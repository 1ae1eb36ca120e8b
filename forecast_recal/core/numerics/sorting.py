"""Sorting many short columns side by side, by a network of comparisons that does not depend on the values.

A network that sorts values also sorts blocks of them, if each comparison merges two sorted blocks (Baudet and
Stevenson 1978, IEEE Trans. Comput. C-27). That happens in registers, and so halves the writes to memory.
"""

from functools import lru_cache

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.compiled import lanes
from forecast_recal.core.compiled.kernels import inner
from forecast_recal.core.compiled.lanes import Lanes

BLOCK = 4  # rows


@lru_cache(maxsize=4)
def network(size: int) -> Array:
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


def room(size: int) -> Array:
    """A table for columns of so many values. Infinities fill up its last block, and stay there."""
    values = lanes.table(size + -size % BLOCK, lanes.WIDTH)
    values[:] = np.inf
    return values


@inner
def sort_columns(values: Array, merges: Array) -> None:
    """Sort the columns of a `room`, which hold no NaN. `merges` is the `network` for its number of blocks."""
    for start in range(0, len(values), BLOCK):
        a, b, c, d = _load(values, start)
        a, b = _in_order(a, b)
        c, d = _in_order(c, d)
        a, c = _in_order(a, c)
        b, d = _in_order(b, d)
        b, c = _in_order(b, c)
        _store(values, start, a, b, c, d)
    for k in range(len(merges)):
        _merge(values, BLOCK * merges[k, 0], BLOCK * merges[k, 1])


@inner
def _merge(values: Array, lower: int, upper: int) -> None:
    """Of two sorted blocks, the `lower` gets the lesser values, and both stay sorted."""
    a, b, c, d = _load(values, lower)
    e, f, g, h = _load(values, upper)
    a, e = _in_order(a, e)
    b, f = _in_order(b, f)
    c, g = _in_order(c, g)
    d, h = _in_order(d, h)
    c, e = _in_order(c, e)
    d, f = _in_order(d, f)
    b, c = _in_order(b, c)
    d, e = _in_order(d, e)
    f, g = _in_order(f, g)
    _store(values, lower, a, b, c, d)
    _store(values, upper, e, f, g, h)


@inner
def _in_order(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    return lanes.minimum(a, b), lanes.maximum(a, b)


@inner
def _load(values: Array, row: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    return (
        lanes.load(values, (row, 0)),
        lanes.load(values, (row + 1, 0)),
        lanes.load(values, (row + 2, 0)),
        lanes.load(values, (row + 3, 0)),
    )


@inner
def _store(values: Array, row: int, a: Lanes, b: Lanes, c: Lanes, d: Lanes) -> None:
    lanes.store(values, (row, 0), a)
    lanes.store(values, (row + 1, 0), b)
    lanes.store(values, (row + 2, 0), c)
    lanes.store(values, (row + 3, 0), d)
