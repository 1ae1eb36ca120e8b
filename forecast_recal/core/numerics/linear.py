"""Small matrices, of which each group has one of its own size."""

from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled import compiled


class ChosenEntries(NamedTuple):
    """Each group's chosen entries, moved to the front of its row. What follows them is padding."""

    places: Array  # (group, entry)
    sizes: Array  # (group,)
    shape: tuple[int, ...]  # before packing

    @classmethod
    def of(cls, chosen: Array) -> "ChosenEntries":
        """From a mask, whose axes after the first count as one."""
        rows = chosen.reshape(len(chosen), -1)
        sizes = rows.sum(axis=1)
        places = np.argsort(~rows, axis=1, kind="stable")[:, : sizes.max()]
        return cls(np.ascontiguousarray(places), sizes, chosen.shape)

    def pack(self, values: Array) -> Array:
        rows = values.reshape(len(values), -1)
        return np.asarray(rows[np.arange(len(rows))[:, None], self.places])

    def unpack(self, packed: Array, fill: float) -> Array:
        """With `fill` for the entries that were not chosen."""
        rows = np.full(self.shape, fill, float).reshape(len(packed), -1)
        is_chosen = np.arange(packed.shape[1]) < self.sizes[:, None]
        rows[np.arange(len(rows))[:, None], self.places] = np.where(is_chosen, packed, fill)
        return rows.reshape(self.shape)


def ridge_inverses(matrices: Array, ridge: Array, sizes: Array) -> Array:
    """``(group, entry, entry)``: the inverses of positive semi-definite matrices plus ``diag(ridge)``.

    Only the first `sizes` entries of each count, and the rest of the result is zero. On small matrices,
    the sweep operator (Goodnight 1979, doi:10.1080/00031305.1979.10482685) is much faster than LAPACK.
    """
    inverses = np.zeros(matrices.shape)
    _sweep(floats(matrices), floats(ridge), sizes, inverses, np.empty(matrices.shape[1]))
    return inverses


@compiled
def _sweep(matrices: Array, ridge: Array, sizes: Array, out: Array, column: Array) -> None:
    """It works on the lower triangle, and ends at minus the inverse."""
    for g in range(len(matrices)):
        size = sizes[g]
        for i in range(size):
            for j in range(i + 1):
                out[g, i, j] = matrices[g, i, j]
            out[g, i, i] += ridge[g, i]
        for k in range(size):
            scale = 1 / out[g, k, k]
            for i in range(size):
                column[i] = out[g, max(i, k), min(i, k)]
            for i in range(size):
                factor = scale * column[i]
                for j in range(i + 1):
                    out[g, i, j] -= factor * column[j]
            for i in range(size):
                out[g, max(i, k), min(i, k)] = scale * column[i]
            out[g, k, k] = -scale
        for i in range(size):
            for j in range(i + 1):
                out[g, i, j] = out[g, j, i] = -out[g, i, j]


def times(vectors: Array, matrices: Array) -> Array:
    """Each group's vector times its matrix. Rows are added in turn, so padding changes no bit."""
    return np.asarray(np.sum(vectors[..., None] * matrices, axis=1))
