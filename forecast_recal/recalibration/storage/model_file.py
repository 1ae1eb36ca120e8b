"""The model file: NetCDF-4 or Zarr, with one group of arrays for each variable. See docs/model-format.md."""

import json
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

from forecast_recal.atomic import atomic_path, check_target, is_zarr_store, refuse_inputs
from forecast_recal.core import stages
from forecast_recal.core.arrays import Array
from forecast_recal.core.features.terms import FORMULAS
from forecast_recal.core.spec import ModelSpec
from forecast_recal.errors import InputError
from forecast_recal.execution.chunking import block_sizes
from forecast_recal.execution.file_access import NetCDFGroup, write_netcdf, write_zarr
from forecast_recal.recalibration.storage.earlier import in_todays_form
from forecast_recal.recalibration.variable_model import VariableModel, group_slots, shared_slots

FORMAT = "forecast_recal model"
VERSION = 3
FILE_COUNT = "file_count"  # an attribute of a store
_LAZY_BYTES = 64 * 2**20  # Larger models stay on disk until they are used.
_CHUNK_BYTES = 2**20  # A task reads only the chunks of its own groups.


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


def write(models: Sequence[VariableModel], path: str | os.PathLike[str]) -> None:
    """Write the model of each variable, whole or not at all."""
    with atomic_path(path) as scratch:
        write_netcdf(xr.Dataset(attrs=root_attrs(models)), scratch)
        for group, spec, state in file_groups(models):
            # Checksums catch a damaged file. Storage chunks follow the groups, for slicing.
            encoding = {
                name: {"fletcher32": True, "chunksizes": _storage_chunks(array, spec.groups)}
                for name, array in state.items()
                if array.ndim and array.size
            }
            write_netcdf(state, scratch, group, encoding)


def root_attrs(models: Sequence[VariableModel]) -> dict[str, Any]:
    """The attributes of the root."""
    version = metadata.version("forecast-recal")
    return {
        "format": FORMAT,
        "format_version": VERSION,
        "variable_count": len(models),
        "package_version": version,
    }


def file_groups(models: Sequence[VariableModel]) -> Iterator[tuple[str, ModelSpec, xr.Dataset]]:
    """The name, the spec and the contents of each group below it."""
    for number, model in enumerate(models):
        name = f"variable_{number}"
        fits = {name: model} | {f"{name}_deputy_{k}": each for k, each in enumerate(model.backups)}
        for group, fit in fits.items():
            attrs = {"recipe": json.dumps(fit.spec.to_plain()), "deputy_count": len(fit.backups)}
            yield group, fit.spec, fit.state.drop_encoding().assign_attrs(attrs)


def count_files(store: Path) -> int:
    """Zarr reads a chunk that is lost as NaN, so a store says how many files its groups have."""
    return sum(len(files) for group in store.glob("variable_*") for _, _, files in os.walk(group))


def is_model_store(path: Path) -> bool:
    return is_zarr_store(path) and _read_header(path).get("format") == FORMAT


def _group(path: Path, name: str | None = None) -> AbstractContextManager[Any]:
    """A context that gives what ``xarray.open_dataset`` takes."""
    if path.is_dir():
        return nullcontext(xr.backends.ZarrStore.open_group(path, group=name, consolidated=False))
    return NetCDFGroup(path, name)


def _read_header(path: Path) -> dict[Hashable, Any]:
    with _group(path) as root:
        return dict(xr.open_dataset(root, decode_cf=False).attrs)


def _storage_chunks(array: xr.DataArray, groups: tuple[str, ...]) -> list[int]:
    whole = [dim for dim in array.dims if dim not in groups]
    sizes = block_sizes(array.sizes, whole, _CHUNK_BYTES // array.dtype.itemsize, {})
    return [max(size, 1) for size in sizes.values()]


def read(path: str | os.PathLike[str]) -> list[VariableModel]:
    """Read the model of each variable, and check that it has the arrays that its method needs."""
    path = Path(path).expanduser()
    if not (path.is_file() or is_zarr_store(path)):
        raise InputError(f"There is no model file {path}.")
    stamp = FileStamp.of(path)
    try:
        stated = _read_header(path)
        if str(stated.get("format")) != FORMAT:
            raise InputError(
                f"{path} is not a forecast_recal model. Give a file written by fit or Model.save."
            )
        version = stated["format_version"]
        if version > VERSION:
            raise InputError(
                f"{path} has model format {version}, which is newer than this version's "
                f"format {VERSION}. Upgrade forecast_recal."
            )
        if path.is_dir() and count_files(path) < stated[FILE_COUNT]:
            raise ValueError("some of its files are missing")
        models = [_read_model(stamp, f"variable_{k}", version) for k in range(stated["variable_count"])]
        stamp.check()
        return models
    except InputError:
        raise
    except (OSError, RuntimeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a whole forecast_recal model: "
            f"it is truncated, damaged or of another kind ({error})."
        ) from error


def _read_model(stamp: FileStamp, group: str, version: int) -> VariableModel:
    path, coder = stamp.path, xr.coders.CFTimedeltaCoder(decode_via_units=False)
    source = _group(path, group)
    with source as opened:
        stored = xr.open_dataset(opened, decode_timedelta=coder, cache=False)
        plain = json.loads(stored.attrs.pop("recipe"))
        deputy_count = stored.attrs.pop("deputy_count") if version > 1 else 0
        is_large = stored.nbytes >= _LAZY_BYTES
        _check_stages(plain.get("stages", {}), path)
        spec, state = in_todays_form(version, plain, stored)
        _check(spec, state)
        small = [name for name in state.variables if not is_large or _is_always_loaded(name, state, spec)]
        for each in small:
            state.variables[each].load()
    left = [name for name in state if name not in small]
    state = state.assign({name: stamp.guard(state.variables[name], source) for name in left})
    backups = tuple(_read_model(stamp, f"{group}_deputy_{number}", version) for number in range(deputy_count))
    return VariableModel(spec, state, len(small) < len(state.variables), backups)


def _check_stages(versions: dict[str, int], path: Path) -> None:
    for name, version in versions.items():
        if version > stages.NEWEST.get(name, 0):
            raise InputError(
                f"{path} has version {version} of the stage {name!r}, which is newer than this package. "
                "Upgrade forecast_recal."
            )


def _is_always_loaded(name: Hashable, state: xr.Dataset, spec: ModelSpec) -> bool:
    """Labels, arrays of one value or range a group, and those that all groups share."""
    is_one_a_group = set(state.variables[name].dims) <= {*spec.groups, "range_end"}
    return name in state.coords or is_one_a_group or name in shared_slots(spec)


def _check(spec: ModelSpec, state: xr.Dataset) -> None:
    expected = {name: (*spec.groups, *slot.axes) for name, slot in group_slots(spec).items()}
    expected |= {name: slot.axes for name, slot in shared_slots(spec).items()}
    for name, dims in expected.items():
        if state[name].dims != dims:
            raise ValueError(f"{name} has the dimensions {state[name].dims}")
    for axis, size in spec.axes.items():
        if state.sizes.get(axis, size) != size:
            raise ValueError(f"{axis} has {state.sizes[axis]} entries, not {size}")
    if unknown := {term.name for term in (*spec.terms, *spec.shared_terms)} - FORMULAS.keys():
        raise ValueError(f"it has the unknown terms {sorted(unknown)}")


@dataclass(frozen=True)
class NewStore:
    """A store that is being written, in a scratch folder."""

    path: Path

    def set_aside(self, arrays: Mapping[str, xr.Variable]) -> dict[str, xr.Variable]:
        """Compute lazy arrays onto the disk, so that later steps can read them without fitting again."""
        folder = Path(mkdtemp(dir=self.path.parent))
        _write(xr.Dataset(arrays), folder, None, "fitting")
        stored = xr.open_zarr(folder, consolidated=False, decode_cf=False)
        return {name: xr.Variable(stored[name].dims, stored[name].data) for name in arrays}

    def write(self, models: Sequence[VariableModel]) -> None:
        """In the layout of a model file."""
        _write(xr.Dataset(), self.path, None, "writing")
        for group, _, state in file_groups(models):
            _write(state, self.path, group, "writing")
        header = root_attrs(models) | {FILE_COUNT: count_files(self.path)}
        _write(xr.Dataset(attrs=header), self.path, None, "writing")


@contextmanager
def new_store(path: str | os.PathLike[str], inputs: Sequence[str]) -> Iterator[NewStore]:
    """It appears at `path` whole, or not at all. It replaces only another model."""
    if Path(path).suffix != ".zarr":
        raise InputError(
            f"The store is {str(path)!r}. End its name in .zarr, or use Model.save for one file."
        )
    if find_spec("zarr") is None:
        raise InputError("A store needs Zarr. Install it with: python -m pip install zarr")
    refuse_inputs(path, inputs)
    target = check_target(path)
    if target.exists() and not is_model_store(target):
        raise InputError(
            f"{path} exists, and is not the store of a model. Choose another name, or remove it."
        )
    with atomic_path(path) as scratch:
        yield NewStore(scratch)


def _write(dataset: xr.Dataset, path: Path, group: str | None, caption: str) -> None:
    write_zarr(dataset.drop_encoding(), path, caption, group=group, mode="a", consolidated=False)
