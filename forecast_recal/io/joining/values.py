"""An array that is spread over files, read at once if it is small and block by block if it is not."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.errors import InputError
from forecast_recal.execution.chunking import block_sizes
from forecast_recal.labelled.missing import Validity

LOAD_BYTES = 128 * 2**20
BLOCK_BYTES = 32 * 2**20
_ALL_LEADS_BYTES = 256 * 2**20  # Prediction holds the blocks of all leads of some sites together.
_NEVER_WRITTEN = 9.969209968386869e36  # NetCDF's default fill value. Copies of a file keep it, as a number.


@dataclass(frozen=True)
class FileValues:
    """One file's values, and where they go along the dimensions in which the files differ."""

    variable: xr.Variable
    places: Mapping[Hashable, NDArray[np.intp]]
    path: Path


class JoinedArray:
    """Slices like an array. A slice is one dask task however many files it crosses, so none is rechunked."""

    def __init__(self, files: Sequence[FileValues], sizes: Mapping[Hashable, int]) -> None:
        self.files, self.sizes = files, dict(sizes)
        self.shape, self.ndim = tuple(sizes.values()), len(sizes)
        kinds = {file.variable.dtype for file in files}
        self.numeric = all(kind.kind in "fiub" for kind in kinds)
        self.dtype = np.result_type(np.float32, *kinds) if self.numeric else np.dtype(object)

    def array(self, whole: Collection[Hashable], lead: Hashable | None) -> Any:
        """The values: in memory, or as a dask array whose blocks keep the dimensions `whole` together."""
        if prod(self.shape) * self.dtype.itemsize <= LOAD_BYTES:
            return self[(slice(None),) * self.ndim]
        import dask.array

        first = self.files[0]
        stored = {dim: len(place) for dim, place in first.places.items()}
        stored |= first.variable.encoding.get("preferred_chunks", {})
        chunks = block_sizes(self.sizes, [*whole, lead], _ALL_LEADS_BYTES // self.dtype.itemsize, stored)
        chunks = block_sizes(chunks, whole, BLOCK_BYTES // self.dtype.itemsize, stored)
        meta = np.empty((0,) * self.ndim, self.dtype)
        return dask.array.from_array(self, tuple(chunks.values()), name=False, fancy=False, meta=meta)

    def __getitem__(self, key: tuple[int | slice, ...]) -> NDArray[Any]:
        wanted = {
            dim: np.arange(size)[part] for (dim, size), part in zip(self.sizes.items(), key, strict=True)
        }
        result = np.full(
            [entries.size for entries in wanted.values()], np.nan if self.numeric else "", self.dtype
        )
        for file in self.files:
            taken, target = {}, []
            for dim, entries in wanted.items():
                own = into = np.arange(entries.size)
                if dim in file.places:
                    _, own, into = np.intersect1d(file.places[dim], entries, True, return_indices=True)
                if dim in file.variable.dims:
                    taken[dim] = _as_slice(own if dim in file.places else entries.ravel())
                target.append(into)
            if all(into.size for into in target):
                runs = tuple(map(_as_slice, target))
                index = runs if all(isinstance(run, slice) for run in runs) else np.ix_(*target)
                result[index] = self._read(file, taken)
        result[result == _NEVER_WRITTEN] = np.nan
        return result.reshape([size for entries in wanted.values() for size in entries.shape])

    def _read(self, file: FileValues, taken: Mapping[Hashable, Any]) -> NDArray[Any]:
        try:
            values = np.asarray(file.variable.isel(taken).compute().set_dims(list(self.sizes)).values)
        except (OSError, RuntimeError) as error:
            raise InputError(f"Cannot read the values in {file.path}: {error}. Is it complete?") from error
        return Validity.of(file.variable).apply(values)


def _as_slice(positions: NDArray[np.intp]) -> slice | NDArray[np.intp]:
    if positions.size and (np.diff(positions) == 1).all():
        return slice(int(positions[0]), int(positions[-1]) + 1)
    return positions
