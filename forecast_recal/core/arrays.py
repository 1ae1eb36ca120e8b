"""The type of the core's arrays, and ways to copy them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Rows = Array | slice  # each group's own ``(group, row)``, or the same cases of all

ROUNDING = 1e-9  # A difference below this share of a value is rounding error,
FLOAT32_ERROR = 4e-7  # and below this one if the value has been through a few steps in float32.


def floats(values: Array) -> Array:
    """The values as a contiguous, writable float64 array: the one type that kernels are compiled for."""
    converted = np.asarray(values, np.float64, order="C")
    return converted if converted.flags.writeable else converted.copy()


def take_rows(values: Array, rows: Rows) -> Array:
    """Some `rows` of ``values: (group, case, ...)``. They wrap around."""
    if isinstance(rows, slice):
        return values[:, rows]
    groups, cases = values.shape[:2]
    if rows.size and (rows.min() < 0 or rows.max() >= cases):
        rows = rows % cases
    flat = rows + cases * np.arange(len(rows))[:, None]
    return np.asarray(np.take(values.reshape(groups * cases, *values.shape[2:]), flat, axis=0))
