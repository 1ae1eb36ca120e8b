"""Threads.

Kernels are serial and release the GIL. `run` spreads work over threads at the outermost level that
has more than one piece of it; every level inside stays serial, with BLAS held to one thread.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from forecast_recal.core.arrays import Array, floats

Item = TypeVar("Item")
Result = TypeVar("Result")

BATCH_VALUES = 2**18  # that are worked on at a time, so that they stay in cache
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_MOST_THREADS = int(os.environ.get("NUMBA_NUM_THREADS", "").strip() or _CORES)
_threads: ContextVar[int] = ContextVar("threads", default=_MOST_THREADS)
_turns = threading.Semaphore(_MOST_THREADS)


class _SerialBlas:
    """Holds BLAS to one thread while any thread is inside. The setting is process-wide, hence the count."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._restore = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._restore.enter_context(_controller().limit(limits=1, user_api="blas"))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._restore.close()


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)

    return ThreadpoolController()


_serial_blas = _SerialBlas()


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Let `run` use at most `count` threads inside the block."""
    token = _threads.set(count)
    try:
        yield
    finally:
        _threads.reset(token)


@contextmanager
def as_task() -> Iterator[None]:
    """For a task of dask's, which runs beside others. It is serial, and waits for an allowed thread."""
    with _turns, threads(1):
        yield


def thread_count() -> int:
    """How many threads `run` may use here."""
    return _threads.get()


def run(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Return ``[function(item) for item in items]``, on all cores unless a caller already uses them."""
    count = min(_threads.get(), len(items))
    with _serial_blas:
        if count <= 1:
            return [function(item) for item in items]
        with ThreadPoolExecutor(count, initializer=_threads.set, initargs=(1,)) as pool:
            return list(pool.map(function, items))


def batches(count: int, size: int) -> list[slice]:
    """Cut ``range(count)`` into slices of at most `size`."""
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def _spread(array: Array, shape: tuple[int, ...]) -> Array:
    """Broadcast only where needed, since that makes an array read-only, and `floats` then copies it."""
    return array if array.shape == shape else np.broadcast_to(array, shape)


def map_rows(
    function: Callable[..., Array],
    *arrays: Array,
    core: Sequence[int],
    size: int = BATCH_VALUES,
    overwrites: bool = True,
) -> Array:
    """Apply a function of flat float64 batches, which gives one number per row, to arrays that broadcast.

    `core` counts each array's trailing axes that belong to a row. A batch holds about `size` values, so
    that conversion, sorting and scoring all happen in cache. Batches are copies if the function
    `overwrites` them.
    """
    tails = [array.shape[array.ndim - axes :] for array, axes in zip(arrays, core, strict=True)]
    shape = np.broadcast_shapes(*(a.shape[: a.ndim - axes] for a, axes in zip(arrays, core, strict=True)))
    views = [_spread(array, (*shape, *tail))[None] for array, tail in zip(arrays, tails, strict=True)]
    result = np.empty((1, *shape))
    rows = max(1, size // max(1, *(int(np.prod(tail)) for tail in tails)))

    # Slice one axis and keep those after it whole: a transposed input is then never copied in full.
    axis = next(i for i in range(result.ndim) if np.prod(result.shape[i + 1 :]) <= rows)
    step = rows // max(1, int(np.prod(result.shape[axis + 1 :])))
    parts = batches(result.shape[axis], step) if result.size else []

    def work(index: tuple[Any, ...]) -> None:
        out = result[index]
        pieces = (floats(view[index].astype(np.float64, order="C", copy=overwrites)) for view in views)
        flat = (piece.reshape(out.size, *tail) for piece, tail in zip(pieces, tails, strict=True))
        out[...] = function(*flat).reshape(out.shape)

    run(work, [(*outer, part) for outer in np.ndindex(result.shape[:axis]) for part in parts])
    return result.reshape(shape)
