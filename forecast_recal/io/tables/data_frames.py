"""Tables from DataFrames and Parquet files, and the columns that a DataFrame's index becomes in any file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from forecast_recal.errors import InputError
from forecast_recal.io.read_options import ReadOptions
from forecast_recal.io.tables import cells
from forecast_recal.io.tables.columns import RESET, UNTITLED, UNTITLED_FORM
from forecast_recal.io.tables.table import Table, refuse_large


def read_parquet(path: Path, options: ReadOptions) -> Table:
    """A Parquet file's columns, with a named index among them."""
    try:
        shape = parquet.read_metadata(path)
        refuse_large(shape.num_rows * shape.num_columns, path)
        frame = pd.read_parquet(path)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from error
    return from_frame(frame, options, path)


def is_frame(given: Any) -> bool:
    """Whether it is a table of pandas, or can become one, as those of polars and pyarrow can."""
    is_foreign = hasattr(given, "to_pandas") and hasattr(given, "schema")
    return is_foreign or isinstance(given, pd.DataFrame | pd.Series)


def from_frame(given: Any, options: ReadOptions, path: Path = Path("the DataFrame")) -> Table:
    """The columns of a DataFrame or Series, with its index among them unless that only numbers the rows."""
    if not isinstance(given, pd.DataFrame | pd.Series):
        given = given.to_pandas()
    frame = pd.DataFrame(given)
    if frame.columns.nlevels > 1:
        raise InputError(
            f"The columns of {path} have several levels, such as {frame.columns[0]}. Give them one. Of "
            f"sktime's predict_quantiles, pass one variable, as in frame[{frame.columns[0][0]!r}], and its "
            "cutoff as issue_time=."
        )
    refuse_large(frame.size, path)
    if not any(frame.index.names) and frame.index.dtype.kind not in "iu":
        frame = frame.rename_axis(list(map(UNTITLED_FORM.format, range(frame.index.nlevels))))
    is_kept = any(frame.index.names) and not set(frame.index.names) <= set(frame.columns)
    frame = frame.reset_index(drop=not is_kept).rename(columns=str)
    for title, kind in frame.dtypes.items():
        if isinstance(kind, pd.PeriodDtype):
            frame[title] = frame[title].dt.to_timestamp()
    for title, column in frame.items():
        if column.dtype.kind == "O" and any(map(pd.api.types.is_list_like, column.dropna().iloc[:1])):
            raise InputError(
                f"In {path}, the cells of {title!r} hold lists. Give each value a column, such as member_1, "
                "or drop the column."
            )
    frame.attrs = given.attrs
    return with_titled_index(Table(frame.set_axis(range(1, len(frame) + 1)), path, options))


def with_titled_index(table: Table) -> Table:
    """Untitled dates are the column time, and untitled labels beside them name the series.

    Other untitled columns, such as the rows' numbers, are left out.
    """
    frame = table.frame
    unknown = [each.title for each in table.columns if each.role is None]
    untitled = list(filter(UNTITLED.fullmatch, unknown))
    candidates = [*untitled, *filter(RESET.fullmatch, unknown)]
    times = [title for title in candidates if _adds_times(table, title)]
    titles = {}
    if len(times) == 1:
        repeating = [title for title in untitled if 1 < frame[title].nunique() < len(frame)]
        for number, title in enumerate(title for title in repeating if title not in times):
            titles[title] = f"series_{number}_id" if number else "series_id"
        titles[times[0]] = "time"
    unused = [title for title in untitled if title not in (*titles, *times)]
    return replace(table, frame=frame.drop(columns=unused).rename(columns=titles)) if candidates else table


def _adds_times(table: Table, title: str) -> bool:
    """Whether a column holds dates that the titled ones lack."""
    frame, roles = table.frame, {each.role: each.title for each in table.columns}
    if "clock" in roles or {"time", "valid"} <= roles.keys() or cells.is_numeric(frame[title]):
        return False
    if frame[title].dtype.kind != "M" and not cells.are_dates(cells.text(frame[title].iloc[:1])):
        return False
    others = [cells.text(frame[roles[role]]) for role in ("time", "valid") if role in roles]
    return not any(np.array_equal(cells.text(frame[title]), each) for each in others)
