"""The type of the core's arrays, and two ways to copy them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def floats(values: Array) -> Array:
    """The values as a contiguous, writable float64 array: the one type that kernels are compiled for."""
    converted = np.asarray(values, np.float64, order="C")
    return converted if converted.flags.writeable else converted.copy()


def take_rows(values: Array, rows: Array) -> Array:
    """From ``values: (group, case, ...)``, each group's own ``rows: (group, row)``."""
    groups, cases = values.shape[:2]
    wrapped = rows - rows // cases * cases  # NumPy vectorises this, and not the remainder.
    flat = wrapped + cases * np.arange(len(rows))[:, None]
    return np.asarray(np.take(values.reshape(groups * cases, *values.shape[2:]), flat, axis=0))
