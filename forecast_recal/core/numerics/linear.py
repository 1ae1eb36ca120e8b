"""Linear algebra on small matrices, for kernels that must not take the GIL back."""

from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.compiled import lanes
from forecast_recal.core.compiled.kernels import inner
from forecast_recal.core.compiled.lanes import WIDTH, Lanes

_RUN = 1024  # cases whose terms stay in cache
_TILE = 4  # The sums for so many rows and columns stay in registers.

Four = tuple[Lanes, Lanes, Lanes, Lanes]


class Packing(NamedTuple):
    """Each group's chosen entries, moved to the front of its row. What follows them is padding."""

    places: Array  # (group, entry)
    sizes: Array  # (group,)
    length: int  # of a row before packing

    @classmethod
    def of(cls, chosen: Array) -> "Packing":
        """From a mask, whose axes after the first count as one."""
        chosen = chosen.reshape(len(chosen), -1)
        sizes = chosen.sum(axis=1)
        places = np.argsort(~chosen, axis=1, kind="stable")[:, : sizes.max()]
        return cls(np.ascontiguousarray(places), sizes, chosen.shape[1])

    def pack(self, values: Array) -> Array:
        rows = values.reshape(len(values), -1)
        return np.asarray(rows[np.arange(len(rows))[:, None], self.places])

    def unpack(self, packed: Array, fill: float) -> Array:
        """With `fill` for the entries that were not chosen."""
        rows = np.full((len(packed), self.length), fill, float)
        is_chosen = np.arange(packed.shape[1]) < self.sizes[:, None]
        rows[np.arange(len(rows))[:, None], self.places] = np.where(is_chosen, packed, fill)
        return rows


def room_for_inverse(size: int) -> Array:
    """An `out` for `ridge_inverse`, for matrices of up to this size."""
    return lanes.table(size + 1, size)


@inner
def ridge_inverse(matrix: Array, ridge: Array, out: Array) -> None:
    """Invert the corner of a positive semi-definite matrix plus ``diag(ridge)``, from its lower triangle.

    By the sweep operator (Goodnight 1979, doi:10.1080/00031305.1979.10482685), which ends at minus that.
    """
    size, column = len(ridge), out[len(out) - 1]
    for i in range(size):
        for j in range(0, i + 1, WIDTH):
            lanes.store(out, (i, j), lanes.load(matrix, (i, j)))
        out[i, i] += ridge[i]
    for k in range(size):
        scale = 1 / out[k, k]
        for j in range(0, k, WIDTH):
            lanes.store(column, j, lanes.load(out, (k, j)))
        for i in range(k, size):
            column[np.uint64(i)] = out[np.uint64(i), k]
        for j in range(0, size, WIDTH):
            row = scale * lanes.load(column, j)
            is_pivot = lanes.positions() == k - j
            for i in range(j, size):
                factor = column[np.uint64(i)]
                swept = lanes.load(out, (i, j)) - factor * row
                lanes.store(out, (i, j), lanes.where(is_pivot, factor * scale, swept))
            lanes.store(out, (k, j), lanes.where(is_pivot, -scale, row))
    for i in range(size):
        for j in range(i + 1):
            out[i, j] = out[j, i] = -out[i, j]


@inner
def vector_times(vector: Array, matrix: Array, out: Array) -> None:
    """``vector @ matrix``, with as many rows and columns of it as the lengths of the others ask for."""
    for j in range(0, len(out), WIDTH):
        total = lanes.full(0.0)
        for i in range(len(vector)):
            total += vector[i] * lanes.load(matrix, (i, j))
        lanes.store(out, j, total)


@inner
def combination(terms: Array, rows: Array, coefficient: Array, case: int) -> Lanes:
    """``coefficient @ terms[rows]``, in the lanes from `case` on."""
    total = lanes.full(0.0)
    for j in range(len(rows)):
        total += coefficient[j] * lanes.load(terms, (rows[j], case))
    return total


@inner
def products(
    terms: Array, rows: Array, columns: Array, weight: Array, out: Array, top: int, left: int
) -> None:
    """Write ``(terms[rows] * weight) @ terms[columns].T`` into `out`, from the place `top`, `left` on.

    ``terms: (term, case)``, and weights have any sign. What is above the diagonal of `out` may be skipped.
    """
    cases = len(weight)
    for start in range(0, cases, _RUN):
        for j in range(0, len(rows), _TILE):
            for k in range(0, min(len(columns), top + j + _TILE - left), _TILE):
                ours, theirs = _four_from(rows, j), _four_from(columns, k)
                zero = lanes.full(0.0)
                a = b = c = d = (zero, zero, zero, zero)
                for i in range(start, min(start + _RUN, cases), WIDTH):
                    own = lanes.load(weight, i)
                    if not lanes.any_of(lanes.absolute(own) > 0):
                        continue
                    first, second = _load_four(terms, ours, i), _load_four(terms, theirs, i)
                    a = add_times(a, own * first[0], second)
                    b = add_times(b, own * first[1], second)
                    c = add_times(c, own * first[2], second)
                    d = add_times(d, own * first[3], second)
                tile = (a, b, c, d)
                for row in range(min(_TILE, len(rows) - j)):
                    for column in range(min(_TILE, len(columns) - k)):
                        place = top + j + row, left + k + column
                        out[place] = lanes.total(tile[row][column]) + (out[place] if start else 0.0)


@inner
def _four_from(rows: Array, first: int) -> tuple[int, int, int, int]:
    """Past the last row, they repeat it."""
    last = len(rows) - 1
    return rows[first], rows[min(first + 1, last)], rows[min(first + 2, last)], rows[min(first + 3, last)]


@inner
def _load_four(terms: Array, rows: tuple[int, int, int, int], case: int) -> Four:
    return (
        lanes.load(terms, (rows[0], case)),
        lanes.load(terms, (rows[1], case)),
        lanes.load(terms, (rows[2], case)),
        lanes.load(terms, (rows[3], case)),
    )


@inner
def add_times(sums: Four, factor: Lanes, values: Four) -> Four:
    """``sums + factor * values``, for each of the four."""
    return (
        sums[0] + factor * values[0],
        sums[1] + factor * values[1],
        sums[2] + factor * values[2],
        sums[3] + factor * values[3],
    )
