"""A table's cells under their titles, and those of a Parquet file or a DataFrame."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from forecast_recal import limits
from forecast_recal.errors import InputError, Phrase
from forecast_recal.io.read_options import ReadOptions
from forecast_recal.io.tables.columns import Column, column

PERIOD_TITLES = ("period_start", "period_end")
UNTITLED_FORM = "__index_level_{}__"  # the title of a column that has none, as pyarrow writes it
TOO_LARGE = "Split the table, or convert it to NetCDF or Zarr."


@dataclass(frozen=True)
class Table:
    """A file's cells, and how to read them.

    The frame's index holds the line numbers, for messages. If it has several files, their names too.
    """

    frame: Any
    path: Path
    options: ReadOptions
    separator: str | None = None  # None unless it was a text file
    parsed_decimal: str | None = None  # the mark with which some of that file's columns became floats
    notes: tuple[str, ...] = ()  # that file's title rows and comments
    partitions: tuple[str, ...] = ()  # the titles of the columns that come from the names of its folders

    @cached_property
    def columns(self) -> list[Column]:
        return [column(title, self.options.dims) for title in self.frame]

    @property
    def has_decimal_point(self) -> bool:
        """Whether the separator shows it: spreadsheets that write a decimal comma use neither."""
        return self.separator in (",", " ")

    @property
    def likely_decimal(self) -> str | None:
        """The mark for numbers that the `decimal` option is not about. Semicolons leave it open."""
        return None if self.separator == ";" else "."

    def refuse_any(self, title: str, wrong: Any, *problem: Phrase, codes: Any = slice(None)) -> None:
        """Raise for the first cell of a column that `wrong` marks, if there is one.

        It marks the rows, or else the distinct cells, to which the rows' `codes` point.
        """
        if not np.any(wrong):
            return
        row, cell = next(iter(self.frame[title][np.asarray(wrong, bool)[codes]].items()))
        path, line = row if isinstance(row, tuple) else (self.path, row)
        place = f"{'line' if self.separator else 'row'} {line}, column {title!r}"
        raise InputError(f"{path}, {place}: {str(cell)[:60]!r} ", *problem)

    def show_rows(self, first: int, second: int) -> str:
        """Where the rows at two positions are."""
        ours, theirs = self.frame.index[[first, second]]
        if isinstance(ours, tuple):
            return f"{ours[0]}, line {ours[1]}, and {theirs[0]}, line {theirs[1]}"
        return f"{self.path}, lines {ours} and {theirs}"


def read_parquet(path: Path, options: ReadOptions) -> Table:
    """A Parquet file's columns, with a named index among them."""
    try:
        shape = parquet.read_metadata(path)
        refuse_large(shape.num_rows * shape.num_columns, path)
        frame = pd.read_parquet(path)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from error
    return from_frame(frame, options, path)


def refuse_large(cells: int, path: Path) -> None:
    limits.refuse_above(cells, limits.TABLE_CELLS, f"cells in {path}", TOO_LARGE)


def is_foreign_frame(given: Any) -> bool:
    """Whether it is a table that can become a pandas DataFrame, as those of polars and pyarrow can."""
    return hasattr(given, "to_pandas") and hasattr(given, "schema")


def from_frame(given: Any, options: ReadOptions, path: Path = Path("the DataFrame")) -> Table:
    """The columns of a DataFrame or Series, with its index among them unless that only numbers the rows."""
    if is_foreign_frame(given):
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
    for title, cells in frame.items():
        if cells.dtype.kind == "O" and any(map(pd.api.types.is_list_like, cells.dropna().iloc[:1])):
            raise InputError(
                f"In {path}, the cells of {title!r} hold lists. Give each value a column, such as member_1, "
                "or drop the column."
            )
    frame.attrs = given.attrs
    return Table(frame.set_axis(range(1, len(frame) + 1)), path, options)
