"""JOINED

Tables as CSV, JSON and Parquet files.

Results as files, written whole or not at all.

Replacing a Zarr store without loss or litter.
"""

import gzip
import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xarray as xr
from pyarrow import parquet

from forecast_recal.atomic import atomic_path, check_target, input_files, refuse_inputs
from forecast_recal.errors import InputError, note
from forecast_recal.execution.chunking import storage_chunks
from forecast_recal.execution.file_access import write_netcdf, write_zarr
from forecast_recal.io.arrays.conventions import WRITTEN, as_cf, as_dataset
from forecast_recal.io.paths import PathLike, format_by_suffix, require
from forecast_recal.io.tables.formulas import escape
from forecast_recal.io.tables.layouts import Layout, check_layout, frames, text_attrs
from forecast_recal.labelled import reports
from forecast_recal.labelled.labels import show_labels
from forecast_recal.labelled.roles import Dims


def write_csv(dataset: xr.Dataset, path: Path, dims: Dims, layout: Layout) -> None:
    """Write UTF-8 text with ISO 8601 times, and units in the header."""
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        for number, frame in enumerate(frames(dataset, dims, layout, units=True, iso=True)):
            for name in frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz"]):
                frame[name] = frame[name].map({cell: escape(cell) for cell in frame[name].unique()})
            header = [escape(name) for name in frame] if number == 0 else False
            frame.to_csv(file, sep=separator, index=False, header=header, lineterminator="\n")


def write_json(dataset: xr.Dataset, path: Path, dims: Dims, layout: Layout) -> None:
    """Write a list of rows, with null for a missing value."""
    with path.open("w", encoding="utf-8") as file:
        separator = "\n"
        file.write("[")
        for frame in frames(dataset, dims, layout, units=False, iso=True):
            known = frame.notna() & ~frame.isin([np.inf, -np.inf])
            for row in frame.astype(object).where(known, None).to_dict("records"):
                file.write(separator + json.dumps(row, ensure_ascii=False, default=str))
                separator = ",\n"
        file.write("\n]\n")


def write_parquet(dataset: xr.Dataset, path: Path, dims: Dims, layout: Layout) -> None:
    """Write typed columns, with the variables' attributes where pandas keeps a frame's."""
    attrs = text_attrs(dataset)
    tables = (
        pa.Table.from_pandas(frame, preserve_index=False)
        for frame in frames(dataset, dims, layout, units=False, iso=False, typed=True)
    )
    first = next(tables)
    # pandas 3 gives large strings, which readers take for another type than the files beside them have.
    fields = [
        each.with_type(pa.string()) if each.type == pa.large_string() else each for each in first.schema
    ]
    schema = pa.schema(fields).with_metadata({**first.schema.metadata, "PANDAS_ATTRS": json.dumps(attrs)})
    with parquet.ParquetWriter(path, schema) as writer:
        writer.write_table(first.cast(schema))
        for table in tables:
            writer.write_table(table.cast(schema))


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


_ZARR_METADATA = ("zarr.json", ".zgroup", ".zattrs", ".zmetadata")


def refuse_foreign_contents(root: Path, dataset: xr.Dataset) -> None:
    """A store is replaced whole. It may hold only arrays that get new values, or that `write` put there."""
    if not root.is_dir():
        return
    replaced = {*map(str, dataset.variables), *_written_here(root)}
    foreign = [
        entry.name
        for entry in sorted(root.iterdir())
        if entry.name not in _ZARR_METADATA and not (entry.name in replaced and _is_zarr_array(entry))
    ]
    if foreign:
        raise InputError(
            f"Cannot write {root}: the store also holds {show_labels(foreign)}, which would be lost. "
            "Choose another name, or remove it first."
        )


def _zarr_metadata(node: Path) -> dict[str, Any]:
    """That of format 3; none for format 2."""
    file = node / "zarr.json"
    try:
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}
    except ValueError:
        raise InputError(
            f"Cannot tell what {node} holds, as {file.name} is damaged. Remove it first."
        ) from None


def _is_zarr_array(node: Path) -> bool:
    return (node / ".zarray").is_file() or _zarr_metadata(node).get("node_type") == "array"


def _written_here(root: Path) -> list[str]:
    return str(_zarr_metadata(root).get("attributes", {}).get(WRITTEN, "")).splitlines()
