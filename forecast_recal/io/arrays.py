"""Opening one NetCDF, Zarr or GRIB file, without reading its values."""

import warnings
from pathlib import Path

import xarray as xr

from forecast_recal.cases.labels import is_identifier, is_place
from forecast_recal.errors import InputError
from forecast_recal.io.sources import require

_DESCRIBED_BY = ("bounds", "climatology", "grid_mapping", "ancillary_variables")


def open_arrays(path: Path, kind: str) -> list[xr.Dataset]:
    """The file's contents. A GRIB file can hold several sets, as when its control run sits apart."""
    # Durations stay numbers, or sunshine in hours would stop being a value to recalibrate.
    options = {"decode_timedelta": False, "cache": False}
    module = {"GRIB": "cfgrib", "Zarr": "zarr"}.get(kind)
    library = require(module, f"Reading {kind}") if module else None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", xr.SerializationWarning)
            if library and kind == "GRIB":
                warnings.simplefilter("ignore", FutureWarning)  # From cfgrib's own use of xarray.merge.
                found = library.open_datasets(
                    str(path), backend_kwargs={"indexpath": "", "errors": "raise"}, **options
                )
            elif kind == "Zarr":
                found = [xr.open_dataset(path, engine="zarr", consolidated=False, **options)]  # type: ignore[arg-type]
            else:
                _refuse_cut_classic(path)
                found = [xr.open_dataset(path, engine="netcdf4", **options)]  # type: ignore[arg-type]
    except Exception as error:  # Each library has errors of its own for a damaged file.
        reason = getattr(error, "strerror", None) or str(error).split(". ")[0]
        raise InputError(f"Cannot read {path} as {kind}: {reason}. Is it complete, and {kind}?") from error
    return list(found)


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
        for key in _DESCRIBED_BY
        for name in str(variable.attrs.get(key, "")).split()
    }
    widest = max((data.ndim for data in dataset.values()), default=0)
    coords = [
        name
        for name, data in dataset.items()
        if data.dtype.kind not in ("fiubOSUT" if keep_text else "fiub")
        or (keep_text and is_identifier(data))
        or (data.ndim < widest and (data.ndim == 0 or is_identifier(data) or is_place(name)))
        or data.attrs.get("standard_name") in ("forecast_period", "realization")
    ]
    dataset = dataset.set_coords(coords)
    return dataset.drop_vars(described & set(map(str, dataset.data_vars)))
