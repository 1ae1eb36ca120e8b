"""Compiling kernels with Numba, and keeping the machine code for later runs."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.compiler import Compiler

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "fastmath": {"reassoc", "contract"},
    "error_model": "numpy",
    "no_cfunc_wrapper": True,  # No kernel is called from C, and the wrapper takes time to compile.
}


def compiled(function: Kernel) -> Kernel:
    """Compile with Numba. Sums may be reordered, which lets loops vectorise; NaN keeps its meaning."""
    return cast(Kernel, _cached(function))


def in_place(function: Kernel) -> Kernel:
    """Likewise, for a kernel that is given every array that it writes, and returns none.

    It needs no reference counts or allocators, and so compiles in half the time.
    """
    return cast(Kernel, _cached(function, _nrt=False))


def inner(function: Kernel) -> Kernel:
    """Likewise, for a part of such kernels, which is cached with them. From Python it runs uncompiled."""
    if numba.config.DISABLE_JIT:
        return function
    kernel = numba.njit(
        **_OPTIONS, _nrt=False, no_cpython_wrapper=True, forceinline=True, pipeline_class=_PartCompiler
    )(function)
    # Numba then takes the function for the kernel, to which its type holds only a weak reference.
    vars(function).update(_numba_type_=numba.typeof(kernel), kernel=kernel)
    return function


class _PartCompiler(Compiler):  # type: ignore[misc]
    """Leaves a part to be optimised within its kernel. Numba would also do that at each level on the way."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = self.state.targetctx.codegen().create_library(function.__qualname__)
        self.state.library._optimize_final_module = lambda: None
        return super().compile_extra(function)


def _cached(function: Callable[..., Any], **options: Any) -> Any:
    if numba.config.DISABLE_JIT:
        return np.errstate(all="ignore")(function)  # Machine code does not warn either.
    kernel = numba.njit(**_OPTIONS, **options)(function)
    with suppress(RuntimeError):  # Neither the install nor the home folder is writable.
        kernel.enable_caching()
        # Numba would go by the kernel's own file, and miss a change to a part of it in another.
        kernel._cache._cache_file._source_stamp = _source_checksum()
    return kernel


@cache
def _source_checksum() -> str:
    """Of `core`, which holds every kernel and all that they use."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
