"""The model file: NetCDF-4 or Zarr, with one group of arrays for each variable. See docs/model-format.md."""

import json
import os
from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from importlib import metadata
from pathlib import Path
from typing import Any

import xarray as xr

from forecast_recal.atomic import atomic_path, is_zarr_store
from forecast_recal.core import stages
from forecast_recal.core.features.terms import FORMULAS
from forecast_recal.core.spec import ModelSpec
from forecast_recal.errors import InputError
from forecast_recal.execution.chunking import block_sizes
from forecast_recal.execution.netcdf import NetCDFGroup, write_netcdf
from forecast_recal.recalibration.storage.earlier import in_todays_form
from forecast_recal.recalibration.storage.on_disk import FileStamp
from forecast_recal.recalibration.variable_model import VariableModel, group_slots, shared_slots

FORMAT = "forecast_recal model"
VERSION = 3
FILE_COUNT = "file_count"  # an attribute of a store
_LAZY_BYTES = 64 * 2**20  # Larger models stay on disk until they are used.
_CHUNK_BYTES = 2**20  # A task reads only the chunks of its own groups.


def write(models: Sequence[VariableModel], path: str | os.PathLike[str]) -> None:
    """Write the parts of a model, whole or not at all."""
    with atomic_path(path) as scratch:
        write_netcdf(xr.Dataset(attrs=header(models)), scratch)
        for group, spec, state in groups(models):
            # Checksums catch a damaged file. Storage chunks follow the groups, for slicing.
            encoding = {
                name: {"fletcher32": True, "chunksizes": _storage_chunks(array, spec.groups)}
                for name, array in state.items()
                if array.ndim and array.size
            }
            write_netcdf(state, scratch, group, encoding)


def header(models: Sequence[VariableModel]) -> dict[str, Any]:
    """The attributes of the root."""
    version = metadata.version("forecast-recal")
    return {
        "format": FORMAT,
        "format_version": VERSION,
        "variable_count": len(models),
        "package_version": version,
    }


def groups(models: Sequence[VariableModel]) -> Iterator[tuple[str, ModelSpec, xr.Dataset]]:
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
    """It gives what ``xarray.open_dataset`` takes."""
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
    """Read the parts of a model, and check that each has the arrays that its method needs."""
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
