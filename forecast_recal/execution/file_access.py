"""Reading and writing NetCDF and Zarr from any thread.

netCDF-C is not thread-safe. xarray locks it only while values are read or written, and not while a file is
opened or laid out. So the package holds xarray's lock for those steps too. HDF5 may also crash if a file
with text is open twice, and closed in the same order. So a thread keeps its turn while it has a file open.
"""

import asyncio
import warnings
from functools import partial
from pathlib import Path
from threading import RLock
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends.locks import HDF5_LOCK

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
        return "_LOCK"  # Each process has its own.


_LOCK = _Lock()


class NetCDFGroup:
    """A group of a file, which is open only inside ``with``. Its lazy values must be read there too."""

    def __init__(self, path: Path, group: str | None = None, mode: Any = "r") -> None:
        self._opening = partial(xr.backends.NetCDF4DataStore.open, path, mode, group=group, lock=_LOCK)
        self._store: Any = None

    def __enter__(self) -> Any:
        """The store, for ``xarray.open_dataset``."""
        with _LOCK:
            self._store = self._opening() if self._store is None else self._store
            _LOCK.acquire()
        return self._store

    def __exit__(self, *_: object) -> None:
        try:
            self._store.close()
        finally:
            _LOCK.release()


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
    from zarr.core.sync import sync

    lazy = {name: each for name, each in dataset.variables.items() if each.chunks is not None}
    dataset = dataset.assign({name: _in_equal_chunks(each) for name, each in lazy.items()})
    with WRITING, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*Zarr (V3|format 3) specification")
        try:
            store(dataset, partial(dataset.to_zarr, path, **options), caption)
        except BaseException:
            sync(_other_writes())
            raise


def _in_equal_chunks(variable: xr.Variable) -> xr.Variable:
    """As Zarr needs them. An empty array is put in memory, or xarray would compute its whole graph apart."""
    if not variable.size:
        return variable.copy(data=np.empty(variable.shape, variable.dtype))
    return variable.chunk({dim: max(own) for dim, own in variable.chunksizes.items()})


async def _other_writes() -> None:
    """Wait for those that Zarr has begun. After a failure, they would bring a removed folder back."""
    while running := asyncio.all_tasks() - {asyncio.current_task()}:
        await asyncio.wait(running)
