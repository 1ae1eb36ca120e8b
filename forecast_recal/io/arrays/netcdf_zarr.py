"""Opening one NetCDF file or Zarr store, without reading its values."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import xarray as xr

from forecast_recal.errors import InputError
from forecast_recal.io.arrays.time_units import as_dates
from forecast_recal.io.paths import require
from forecast_recal.labelled import geography
from forecast_recal.labelled.labels import is_identifier, is_place
from forecast_recal.labelled.time import cell_bounds

_POINTERS = ("bounds", "climatology", "grid_mapping", "ancillary_variables")  # They name other variables.


@contextmanager
def readable(path: Path, kind: str) -> Iterator[None]:
    """Report whatever goes wrong as a fault of the file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each library has errors of its own for a damaged file.
        reason = getattr(error, "strerror", None) or str(error).split(". ")[0]
        raise InputError(f"Cannot read {path} as {kind}: {reason}. Is it complete, and {kind}?") from error


def open_arrays(path: Path, kind: str) -> xr.Dataset:
    """The file's contents, with their bounds as coordinates."""
    # Durations stay numbers, or sunshine in hours would stop being a value to recalibrate.
    options: dict[str, Any] = {"decode_timedelta": False, "decode_times": False, "cache": False}
    with readable(path, kind), warnings.catch_warnings():
        warnings.simplefilter("ignore", xr.SerializationWarning)
        if kind == "Zarr":
            require("zarr", "Reading Zarr")
            opened = xr.open_dataset(path, engine="zarr", consolidated=False, **options)
        else:
            _refuse_cut_classic(path)
            opened = xr.open_dataset(path, engine="netcdf4", **options)
        dataset: xr.Dataset = cell_bounds.self_contained(opened)
        dates = {name: as_dates(each) for name, each in dataset.variables.items()}
        dataset = dataset.assign_coords({name: each for name, each in dates.items() if each is not None})
    dataset.set_close(opened.close)
    return dataset


def _refuse_cut_classic(path: Path) -> None:
    """The NetCDF library makes up values past the end of a NetCDF 3 file. SciPy's reader notices."""
    with path.open("rb") as file:
        if file.read(4) not in (b"CDF\x01", b"CDF\x02"):
            return
        from scipy.io import netcdf_file

        file.seek(0)
        with warnings.catch_warnings(action="ignore"):
            try:
                netcdf_file(file, mmap=True).close()
                return
            except (ValueError, TypeError, IndexError):
                pass  # Raised below, so that the half-built reader is freed while warnings are off.
    raise OSError("it ends before its values do")


def set_aside_metadata(dataset: xr.Dataset, *, keep_text: bool) -> xr.Dataset:
    """Leave as data variables only what could be a forecast, an observation or a covariate."""
    described = {
        name
        for variable in dataset.variables.values()
        for key in _POINTERS
        for name in str(variable.attrs.get(key, "")).split()
    }
    widest = max((data.ndim for data in dataset.values()), default=0)
    places = geography.find(dataset) or ()
    coords = [
        name
        for name, data in dataset.items()
        if data.dtype.kind not in ("fiubOSUT" if keep_text else "fiub")
        or (keep_text and is_identifier(data))
        or (
            data.ndim < widest and (data.ndim == 0 or is_identifier(data) or is_place(name) or name in places)
        )
        or data.attrs.get("standard_name") in ("forecast_period", "realization")
    ]
    dataset = dataset.set_coords(coords)
    return dataset.drop_vars(described & set(map(str, dataset.data_vars)))
