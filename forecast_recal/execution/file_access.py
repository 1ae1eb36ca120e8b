"""JOINED

NetCDF files from any thread.

netCDF-C is not thread-safe. xarray locks it only while values are read or written, and not while a file is
opened or laid out. So the package holds xarray's lock for those steps too. HDF5 may also crash if a file
with text is open twice, and closed in the same order. So a thread keeps its turn while it has a file open.

Writing a Zarr store from memory or from dask.
"""

import asyncio
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import RLock
from typing import Any

import xarray as xr
from xarray.backends.locks import HDF5_LOCK

from forecast_recal.execution.chunking import with_equal_chunks
from forecast_recal.execution.progress import WRITING, is_lazy, store

TURN = RLock()


class _Lock:
    """The `TURN` and xarray's lock. The thread that holds it may take it again."""

    _depth = 0

    def acquire(self, blocking: bool = True) -> bool:
        if not TURN.acquire(blocking):
            return False
        if not (self._depth or HDF5_LOCK.acquire(blocking)):
            TURN.release()
            return False
        self._depth += 1
        return True

    def release(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            HDF5_LOCK.release()
        TURN.release()

    __enter__, __exit__ = acquire, release

    def __reduce__(self) -> str:
        return "LOCK"  # Each process has its own.


LOCK = _Lock()


class NetCDFGroup:
    """A group of a file, which is open only inside ``with``. Its lazy values must be read there too."""

    def __init__(self, path: Path, group: str | None = None, mode: Any = "r") -> None:
        self._opening = partial(xr.backends.NetCDF4DataStore.open, path, mode, group=group, lock=LOCK)
        self._store: Any = None

    def __enter__(self) -> Any:
        """The store, for ``xarray.open_dataset``."""
        with LOCK:
            self._store = self._opening() if self._store is None else self._store
            LOCK.acquire()
        return self._store

    def __exit__(self, *_: object) -> None:
        try:
            self._store.close()
        finally:
            LOCK.release()


def write_netcdf(dataset: xr.Dataset, path: Path, group: str | None = None, encoding: Any = None) -> None:
    """The root makes a new file, and a `group` is added to it."""
    mode: Any = "a" if group else "w"
    if is_lazy(dataset):  # Its tasks need the lock.
        write = partial(dataset.to_netcdf, path, mode, engine="netcdf4", group=group, encoding=encoding)
        store(dataset, write, "Writing")
        return
    loaded = dataset.compute()  # Before the lock, which reading another file needs too.
    with NetCDFGroup(path, group, mode) as file:
        loaded.dump_to_store(file, encoding=encoding, unlimited_dims=dataset.encoding.get("unlimited_dims"))


def write_zarr(dataset: xr.Dataset, path: Path, caption: str, **options: Any) -> None:
    """The `options` are those of ``to_zarr``."""
    dataset = with_equal_chunks(dataset)
    with WRITING, warnings.catch_warnings(), _finished_on_failure():
        warnings.filterwarnings("ignore", message=".*Zarr (V3|format 3) specification")
        store(dataset, partial(dataset.to_zarr, path, **options), caption)


@contextmanager
def _finished_on_failure() -> Iterator[None]:
    """If one write fails, wait for the others that Zarr has begun. They would bring a removed folder back."""
    from zarr.core.sync import sync

    async def others() -> None:
        while running := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(running)

    try:
        yield
    except BaseException:
        sync(others())
        raise
