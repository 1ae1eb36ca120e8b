"""The type of the core's arrays, and ways to copy them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def floats(values: Array) -> Array:
    """The values as a contiguous, writable float64 array: the one type that kernels are compiled for."""
    converted = np.asarray(values, np.float64, order="C")
    return converted if converted.flags.writeable else converted.copy()


def take_rows(values: Array, rows: Array) -> Array:
    """From ``values: (group, case, ...)``, each group's own ``rows: (group, row)``. They wrap around."""
    return take_rows_of_each([values], rows)[0]


def take_rows_of_each(arrays: Sequence[Array], rows: Array) -> list[Array]:
    """`take_rows`, for arrays that have the same groups and cases."""
    groups, cases = arrays[0].shape[:2]
    if rows.size and (rows.min() < 0 or rows.max() >= cases):
        rows = rows % cases
    flat = rows + cases * np.arange(len(rows))[:, None]
    return [np.take(each.reshape(groups * cases, *each.shape[2:]), flat, axis=0) for each in arrays]
