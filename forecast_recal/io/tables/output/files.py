"""Tables as CSV, JSON and Parquet files."""

import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import xarray as xr
from pyarrow import parquet

from forecast_recal.io.tables.formulas import escape
from forecast_recal.io.tables.output.layouts import Layout, frames, text_attrs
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
