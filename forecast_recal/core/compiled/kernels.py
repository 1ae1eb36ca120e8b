"""Compiling kernels with Numba, and keeping the machine code for later runs."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,  # No kernel is called from C, and the wrapper takes time to compile.
}


def compiled(function: Kernel) -> Kernel:
    """Compile with Numba. Sums may be reordered, which lets loops vectorise; NaN keeps its meaning."""
    return cast(Kernel, _cached(numba.njit(**_OPTIONS)(function)))


def in_place(function: Kernel) -> Kernel:
    """Likewise, for a kernel that is given every array that it writes, and returns none.

    It needs no reference counts or allocators, and so compiles in half the time.
    """
    return cast(Kernel, _cached(numba.njit(**_OPTIONS, _nrt=False)(function)))


def inner(function: Kernel) -> Kernel:
    """Likewise, for a part of such kernels, which is cached with them. From Python it runs uncompiled."""
    kernel = numba.njit(**_OPTIONS, _nrt=False, no_cpython_wrapper=True, forceinline=True)(function)
    # Numba then takes the function for the kernel, to which its type holds only a weak reference.
    vars(function).update(_numba_type_=numba.typeof(kernel), kernel=kernel)
    return function


def _cached(kernel: Any) -> Any:
    with suppress(RuntimeError):  # Neither the install nor the home folder is writable.
        kernel.enable_caching()
    return kernel
