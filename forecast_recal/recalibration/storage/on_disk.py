"""A large model's arrays, which are read by path long after its labels were."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from forecast_recal.core.arrays import Array
from forecast_recal.errors import InputError


@dataclass(frozen=True)
class FileStamp:
    """A file as it was at one time."""

    path: Path
    size: int
    modified: int

    @classmethod
    def of(cls, path: Path) -> "FileStamp":
        status = path.stat()
        return cls(path.absolute(), status.st_size, status.st_mtime_ns)

    def check(self) -> None:
        """Raise if the file is now another."""
        if not self.path.exists() or FileStamp.of(self.path) != self:
            raise InputError(
                f"The model file {self.path} was replaced or removed while it was in use. Load it again."
            )

    def guard(self, variable: xr.Variable, source: AbstractContextManager[Any]) -> xr.Variable:
        """The same lazy variable, which can be read only while the file is this one."""
        values = indexing.LazilyIndexedArray(_Guarded(variable, self, source))
        return xr.Variable(variable.dims, values, variable.attrs)


class _Guarded(BackendArray):
    def __init__(self, variable: xr.Variable, stamp: FileStamp, source: AbstractContextManager[Any]) -> None:
        self.variable, self.stamp, self.source = variable, stamp, source
        self.shape, self.dtype = variable.shape, variable.dtype

    def __getitem__(self, key: Any) -> Any:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: Any) -> Array:
        try:
            with self.source:
                return self.variable[key].values
        finally:  # Afterwards, since the file may change while it is read.
            self.stamp.check()
