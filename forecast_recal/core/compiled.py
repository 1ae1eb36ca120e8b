"""Compiling kernels with Numba, and keeping the machine code for later runs."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}


def compiled(function: Kernel) -> Kernel:
    """Compile with Numba. Sums may be reordered, which lets loops vectorise; NaN keeps its meaning.

    Numba compiles a kernel anew only when its own file changes. So a kernel must take what comes from other
    files of the package as arguments, and call no kernel there.

    No kernel may call argsort. Its cached code can get the same symbol as that of sort in another kernel, and
    a process that loads both then crashes.
    """
    if numba.config.DISABLE_JIT:
        return np.errstate(all="ignore")(function)  # Machine code does not warn either.
    try:
        return cast(Kernel, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # Neither the install nor the home folder is writable.
        return cast(Kernel, numba.njit(**_OPTIONS)(function))
