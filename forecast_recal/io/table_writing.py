"""Labelled arrays as tables: one row per case, one column per member."""

import gzip
import json
import re
from collections.abc import Hashable, Iterator
from math import prod
from pathlib import Path
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal import limits
from forecast_recal.cases import cell_bounds, covered, labels, times
from forecast_recal.cases.progress import compute
from forecast_recal.cases.roles import NAMES, Dims, Roles, find_roles
from forecast_recal.io.sources import require

FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")  # What a spreadsheet would run, after any earlier escapes.
PERIOD_TITLES = ("period_start", "period_end")
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")
_ROWS = 50_000


def as_text(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    risky = isinstance(cell, str) and FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if risky else cell


def write_csv(dataset: xr.Dataset, path: Path, dims: Dims) -> None:
    """Write UTF-8 text with ISO 8601 times, and units in the header."""
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        for number, frame in enumerate(_frames(dataset, dims, units=True, iso=True)):
            for name in frame.select_dtypes(exclude=["number", "bool"]):
                frame[name] = frame[name].map({cell: as_text(cell) for cell in frame[name].unique()})
            header = [as_text(name) for name in frame] if number == 0 else False
            frame.to_csv(file, sep=separator, index=False, header=header, lineterminator="\n")


def write_json(dataset: xr.Dataset, path: Path, dims: Dims) -> None:
    """Write a list of rows, with null for a missing value."""
    with path.open("w", encoding="utf-8") as file:
        separator = "\n"
        file.write("[")
        for frame in _frames(dataset, dims, units=False, iso=True):
            known = frame.notna() & ~frame.isin([np.inf, -np.inf])
            for row in frame.astype(object).where(known, None).to_dict("records"):
                file.write(separator + json.dumps(row, ensure_ascii=False, default=str))
                separator = ",\n"
        file.write("\n]\n")


def write_parquet(dataset: xr.Dataset, path: Path, dims: Dims) -> None:
    """Write typed columns, with the variables' attributes where pandas keeps a frame's."""
    pyarrow = require("pyarrow", "Writing Parquet")
    from pyarrow import parquet

    attrs = {
        str(name): {key: value for key, value in data.attrs.items() if isinstance(value, str)}
        for name, data in dataset.items()
    }
    tables = (
        pyarrow.Table.from_pandas(frame, preserve_index=False)
        for frame in _frames(dataset, dims, units=False, iso=False)
    )
    first = next(tables)
    schema = first.schema.with_metadata({**first.schema.metadata, "PANDAS_ATTRS": json.dumps(attrs)})
    with parquet.ParquetWriter(path, schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _frames(dataset: xr.Dataset, dims: Dims, *, units: bool, iso: bool) -> Iterator[pd.DataFrame]:
    """The table, a few rows at a time."""
    total = sum(data.size for data in dataset.values())
    limits.refuse_above(total, limits.TABLE_CELLS, "values to write as a table", "Write NetCDF or Zarr.")
    dataset = compute(dataset, "Computing")
    roles = find_roles(dataset, dims)
    member = roles.member if roles.member in dataset.dims else None
    sizes = {dim: size for dim, size in dataset.sizes.items() if dim != member}

    # A table has no standard names, so a role that was found by one needs a title that says it.
    titles: dict[Hashable, str] = {
        name: title
        for role, name, title in (
            ("time", roles.time, "issue_time" if roles.lead else "time"),
            ("lead", roles.lead, "lead_time"),
        )
        if name and name.lower() not in NAMES[role] and role not in (dims or {}) and title not in dataset
    }
    columns: dict[str, xr.Variable] = {}
    first = [name for name in (roles.time, roles.lead) if name and not dataset[name].ndim]
    for name in dict.fromkeys([*first, *sizes, *dataset.coords]):
        coordinate = dataset[name]
        wanted = coordinate.ndim or name in (roles.time, roles.lead) or labels.is_identifier(coordinate)
        if wanted and member not in coordinate.dims and not cell_bounds.is_vertex(coordinate):
            title, values = _label_column(coordinate.rename(titles.get(name, name)), name == roles.lead, iso)
            columns[title] = xr.Variable(coordinate.dims, values)
    columns |= _period_columns(dataset, roles, iso)
    for name, data in dataset.items():
        unit = f" [{data.attrs['units']}]" if units and data.attrs.get("units") else ""
        if member in data.dims:
            for position, label in enumerate(_member_labels(dataset[member].values)):
                columns[f"{name}_member_{label}{unit}"] = data.variable.isel({member: position})
        else:
            columns[f"{name}{unit}"] = xr.Variable(data.dims, _label_column(data, False, iso)[1])

    rows = prod(sizes.values())
    for start in range(0, max(rows, 1), _ROWS):
        numbers = np.arange(start, min(start + _ROWS, rows))
        index = (
            dict(zip(sizes, np.unravel_index(numbers, tuple(sizes.values())), strict=True)) if sizes else {}
        )
        yield pd.DataFrame(
            {
                title: np.broadcast_to(column.values[tuple(index[dim] for dim in column.dims)], numbers.shape)
                for title, column in columns.items()
            }
        )


def _period_columns(dataset: xr.Dataset, roles: Roles, iso: bool) -> dict[str, xr.Variable]:
    """When each row's period starts and ends, if its times have bounds."""
    if roles.time is None or not covered.has_bounds(dataset, roles) or not dataset.data_vars:
        return {}
    data = max(dataset.values(), key=lambda each: each.ndim)
    line = times.timeline(data, roles)
    if (period := covered.period(data, roles, line)) is None:
        return {}
    columns = {}
    for title, each in zip(PERIOD_TITLES, (period.start, period.end), strict=True):
        dates = xr.DataArray(times.to_dates(each.values, line.calendar))
        columns[title] = xr.Variable(each.dims, _label_column(dates, False, iso)[1])
    return columns


def _member_labels(values: np.ndarray) -> list[str]:
    return [
        f"{label:g}" if isinstance(label, float) else str(label) for label in labels.plain(values).tolist()
    ]


def _label_column(data: xr.DataArray, is_lead: bool, iso: bool) -> tuple[str, np.ndarray]:
    """A column's title and values. A lead is a number, with its unit in the title."""
    title, values = str(data.name), labels.plain(data.values)
    if is_lead and values.dtype.kind in "iufm" and not times.counts_months_from_one(title):
        numbers, unit = times.lead_numbers(data)
        values = numbers.values
        if unit == "seconds":
            unit = "minutes" if (values % 3600).any() else "hours"
            values = values / (60 if unit == "minutes" else 3600)
        whole = not (values % 1).any()
        return title if unit == "steps" else f"{title}_{unit}", values.astype(int) if whole else values
    if values.dtype.kind == "M" and iso:
        return title, np.where(np.isnat(values), "", np.datetime_as_string(values, unit="s"))
    if values.dtype.kind == "m" and iso:
        return f"{title}_hours", values / np.timedelta64(1, "h")
    if values.size and isinstance(values.flat[0], cftime.datetime):
        return title, np.vectorize(cftime.datetime.isoformat, otypes=[object])(values)
    return title, values
