"""NetCDF files from any thread.

netCDF-C is not thread-safe. xarray locks it only while values are read or written, and not while a file is
opened or laid out. So the package holds xarray's lock for those steps too.
"""

from contextlib import closing
from functools import partial
from pathlib import Path
from threading import RLock
from typing import Any

import xarray as xr
from xarray.backends.locks import HDF5_LOCK

from forecast_recal.execution.progress import is_lazy, store


class _Lock:
    """xarray's lock, which the thread that holds it may take again."""

    def __init__(self) -> None:
        self._turn, self._depth = RLock(), 0

    def acquire(self, blocking: bool = True) -> bool:
        if not self._turn.acquire(blocking):
            return False
        if not (self._depth or HDF5_LOCK.acquire(blocking)):
            self._turn.release()
            return False
        self._depth += 1
        return True

    def release(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            HDF5_LOCK.release()
        self._turn.release()

    __enter__, __exit__ = acquire, release

    def __reduce__(self) -> str:
        return "LOCK"  # Each process has its own.


LOCK = _Lock()


def open_netcdf(path: Path, **options: Any) -> xr.Dataset:
    """Lazily. The `options` are those of ``xarray.open_dataset``."""
    with LOCK:
        return xr.open_dataset(path, engine="netcdf4", lock=LOCK, **options)


def write_netcdf(dataset: xr.Dataset, path: Path, group: str | None = None, encoding: Any = None) -> None:
    """The root makes a new file, and a `group` is added to it."""
    mode: Any = "a" if group else "w"
    if is_lazy(dataset):  # Its tasks need the lock.
        write = partial(dataset.to_netcdf, path, mode, engine="netcdf4", group=group, encoding=encoding)
        store(dataset, write, "Writing")
        return
    loaded = dataset.compute()  # Before the lock, which reading another file needs too.
    with LOCK, closing(xr.backends.NetCDF4DataStore.open(path, mode, group=group, lock=LOCK)) as file:
        loaded.dump_to_store(file, encoding=encoding, unlimited_dims=dataset.encoding.get("unlimited_dims"))
