"""Results as files, written whole or not at all."""

import gzip
import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr
from pyarrow import parquet

from forecast_recal.atomic import atomic_path, check_target, input_files, refuse_inputs
from forecast_recal.errors import InputError, note
from forecast_recal.execution.chunking import storage_chunks
from forecast_recal.execution.file_access import write_netcdf, write_zarr
from forecast_recal.io.arrays.conventions import WRITTEN, as_cf, as_dataset
from forecast_recal.io.paths import ARRAYS, PathLike, format_by_suffix, require
from forecast_recal.io.tables.cells import escape
from forecast_recal.io.tables.layouts import LAYOUTS, Layout, frames, text_attrs
from forecast_recal.labelled import reports
from forecast_recal.labelled.checks import check_choice
from forecast_recal.labelled.labels import show_labels
from forecast_recal.labelled.roles import Dims

_STORED_BYTES = 4 * 2**20  # in a chunk of a NetCDF file
_ZARR_METADATA = ("zarr.json", ".zgroup", ".zattrs", ".zmetadata")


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
    if kind == "NetCDF":
        _write_netcdf(as_cf(dataset, dims, history), path)
    elif kind == "Zarr":
        _write_zarr(as_cf(dataset, dims, history), path)
    else:
        rows = frames(dataset, dims, layout, kind)
        with atomic_path(path) as scratch:
            if kind == "Parquet":
                _write_parquet(rows, scratch, text_attrs(dataset))
            elif kind == "CSV":
                _write_csv(rows, scratch)
            else:
                _write_json(rows, scratch)


def check_output(path: PathLike, layout: Layout = None) -> str:
    """Return the format that `write` would use, if it can write to `path`."""
    kind = "JSON" if Path(path).suffix.lower() == ".json" else format_by_suffix(Path(path))
    if kind is None or kind == "GRIB":
        raise InputError(f"Cannot write {path}. Its name must end in .nc, .zarr, .csv, .parquet or .json.")
    if kind == "Zarr":
        require("zarr", "Writing Zarr")
    check_choice(layout, (None, *LAYOUTS), "layout")
    if layout is not None and kind in ARRAYS:
        raise InputError(f"A layout is for a table, and {path} is {kind}. End its name in .csv or .parquet.")
    check_target(path)
    return kind


def _write_netcdf(dataset: xr.Dataset, path: PathLike) -> None:
    for variable in dataset.variables.values():
        if chunks := storage_chunks(variable, _STORED_BYTES):
            variable.encoding["chunksizes"] = chunks
    with atomic_path(path) as scratch:
        write_netcdf(dataset, scratch)


def _write_zarr(dataset: xr.Dataset, path: PathLike) -> None:
    """A store is replaced whole. It may hold only arrays that get new values, or that `write` put there."""
    names, root = list(map(str, dataset.variables)), check_target(path)
    if root.is_dir() and (foreign := _foreign_contents(root, names)):
        raise InputError(
            f"Cannot write {root}: the store also holds {show_labels(foreign)}, which would be lost. "
            "Choose another name, or remove it first."
        )
    with atomic_path(path) as scratch:
        write_zarr(dataset.assign_attrs({WRITTEN: "\n".join(names)}), scratch, "Writing")


def _foreign_contents(root: Path, names: list[str]) -> list[str]:
    import zarr

    try:
        group = zarr.open_group(root, mode="r", use_consolidated=False)
        replaced = {*names, *str(group.attrs.get(WRITTEN, "")).splitlines()}
        arrays = [name for name in replaced if isinstance(group.get(name), zarr.Array)]
    except (ValueError, TypeError) as error:
        raise InputError(f"Cannot tell what {root} holds, as it is damaged. Remove it first.") from error
    return sorted({entry.name for entry in root.iterdir()}.difference(arrays, _ZARR_METADATA))


def _write_csv(rows: Iterator[pd.DataFrame], path: Path) -> None:
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        for number, frame in enumerate(rows):
            for name in frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
                frame[name] = frame[name].map({cell: escape(cell) for cell in frame[name].unique()})
            header = [escape(name) for name in frame] if number == 0 else False
            frame.to_csv(file, sep=separator, index=False, header=header, lineterminator="\n")


def _write_json(rows: Iterator[pd.DataFrame], path: Path) -> None:
    """A list of rows, with null for a missing value."""
    with path.open("w", encoding="utf-8") as file:
        separator = "\n"
        file.write("[")
        for frame in rows:
            known = frame.notna() & ~frame.isin([np.inf, -np.inf])
            for row in frame.astype(object).where(known, None).to_dict("records"):
                file.write(separator + json.dumps(row, ensure_ascii=False, default=str))
                separator = ",\n"
        file.write("\n]\n")


def _write_parquet(rows: Iterator[pd.DataFrame], path: Path, attrs: dict[str, Any]) -> None:
    """Typed columns, with the variables' attributes where pandas keeps a frame's."""
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in rows)
    first = next(tables)
    # pandas 3 gives large strings, which readers take for another type than the files beside them have.
    fields = [own.with_type(pa.string()) if own.type == pa.large_string() else own for own in first.schema]
    schema = pa.schema(fields).with_metadata({**first.schema.metadata, "PANDAS_ATTRS": json.dumps(attrs)})
    with parquet.ParquetWriter(path, schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table.cast(schema))
