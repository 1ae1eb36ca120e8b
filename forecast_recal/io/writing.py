"""Results as files, written whole or not at all."""

from pathlib import Path

import xarray as xr

from forecast_recal.atomic import atomic_path, check_target, input_files, refuse_inputs
from forecast_recal.errors import InputError, note
from forecast_recal.execution.chunking import storage_chunks
from forecast_recal.execution.netcdf import write_netcdf
from forecast_recal.execution.zarr_writes import write_zarr
from forecast_recal.io.arrays.conventions import WRITTEN, as_cf, as_dataset
from forecast_recal.io.arrays.zarr_stores import refuse_foreign_contents
from forecast_recal.io.paths import PathLike, format_by_suffix, require
from forecast_recal.io.tables.output.files import write_csv, write_json, write_parquet
from forecast_recal.io.tables.output.layouts import Layout, check_layout
from forecast_recal.labelled import reports
from forecast_recal.labelled.roles import Dims

_STORED_BYTES = 4 * 2**20  # in a chunk of a NetCDF file
_TABLE_WRITERS = {"CSV": write_csv, "Parquet": write_parquet, "JSON": write_json}


def write(
    data: xr.DataArray | xr.Dataset,
    path: PathLike,
    *,
    layout: Layout = None,
    dims: Dims = None,
    history: str | None = None,
) -> None:
    """Write a result, whole or not at all, in the format that the suffix of `path` names.

    NetCDF and Zarr follow CF and hold the values unpacked, whatever the input's packing. A table has one
    row per case and one column per member, and `open_forecast` reads it again. Lazy data is computed and
    written block by block. Tables give times in UTC. In CSV, text that a spreadsheet would run as a formula
    gets a leading apostrophe, which reading removes.

    Args:
        data: A forecast, scores or any other labelled result.
        path: Ends in ``.nc``, ``.zarr``, ``.csv``, ``.parquet`` or ``.json``. An existing file is replaced,
            unless `data`, or the forecast that it was made from, was read from it, or it is a Zarr store
            that holds something else too.
        layout: For a table, as in `to_frame`.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.
        history: What made the data, for the line that is added to the attribute ``history``.

    Examples:
        >>> import tempfile
        >>> scores = xr.DataArray([0.5, 0.75], {"station": ["Ulm", "Kiel"]}, name="crps")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     write(scores, Path(folder, "scores.csv"))
        ...     print(Path(folder, "scores.csv").read_text())
        station,crps
        Ulm,0.5
        Kiel,0.75
        <BLANKLINE>
    """
    if not isinstance(data, xr.DataArray | xr.Dataset):
        raise InputError(
            f"Cannot write a {type(data).__name__}, only a DataArray or a Dataset. "
            "A Model has .save(path), and a Distribution has .quantile(levels) and .sample(size)."
        )
    kind = check_output(path, layout)
    refuse_inputs(path, input_files(data))
    if reports.has_versions(data):
        note("Only the latest version of each observation is written. A backtest needs the table with as_of.")
    dataset = as_dataset(data, dims)
    if kind in ("NetCDF", "Zarr"):
        dataset = as_cf(dataset, dims, history)
    if kind == "Zarr":
        refuse_foreign_contents(check_target(path), dataset)
    with atomic_path(path) as scratch:
        if kind == "NetCDF":
            _write_netcdf(dataset, scratch)
        elif kind == "Zarr":
            _write_zarr(dataset, scratch)
        else:
            _TABLE_WRITERS[kind](dataset, scratch, dims, layout)


def check_output(path: PathLike, layout: Layout = None) -> str:
    """Return the format that `write` would use, if it can write to `path`."""
    kind = "JSON" if Path(path).suffix.lower() == ".json" else format_by_suffix(Path(path))
    if kind is None or kind == "GRIB":
        raise InputError(f"Cannot write {path}. Its name must end in .nc, .zarr, .csv, .parquet or .json.")
    if kind == "Zarr":
        require("zarr", "Writing Zarr")
    check_layout(layout)
    if layout is not None and kind in ("NetCDF", "Zarr"):
        raise InputError(f"A layout is for a table, and {path} is {kind}. End its name in .csv or .parquet.")
    check_target(path)
    return kind


def _write_netcdf(dataset: xr.Dataset, scratch: Path) -> None:
    for variable in dataset.variables.values():
        if chunks := storage_chunks(variable, _STORED_BYTES):
            variable.encoding["chunksizes"] = chunks
    write_netcdf(dataset, scratch)


def _write_zarr(dataset: xr.Dataset, scratch: Path) -> None:
    dataset.attrs[WRITTEN] = "\n".join(map(str, dataset.variables))
    write_zarr(dataset, scratch, "Writing")
