"""Tables from files and DataFrames.

One table may lie in several files: the parts of a partitioned folder, or the versions of observations.
"""

import os
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from forecast_recal.errors import InputError
from forecast_recal.io.paths import PARTITION, format_of
from forecast_recal.io.read_options import ReadOptions
from forecast_recal.io.tables import cells, columns
from forecast_recal.io.tables.columns import RESET, UNTITLED, UNTITLED_FORM
from forecast_recal.io.tables.csv_files import read_csv
from forecast_recal.io.tables.observed_rows import AS_OF
from forecast_recal.io.tables.table import Table, refuse_large
from forecast_recal.io.tables.written_dates import with_stated_zone
from forecast_recal.labelled.labels import show_labels

_Partitions = dict[str, str | int]  # the columns that a file's folders stand for, and their values

_PART = re.compile(r"part[-.]\d")  # as Spark, dask and pyarrow begin the names of their files
_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,17}")  # 06 stays text.
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def open_tables(
    given: Any, files: Sequence[Path | Table], side: str, options: ReadOptions
) -> Iterator[Table]:
    """Those in the `files` that the `given` paths stand for. Each is read when it is asked for."""
    partitions = _partitions(given, [file for file in files if isinstance(file, Path)])
    return _whole_tables((_with_titled_index(_read(file, side, options)) for file in files), partitions, side)


def _read(file: Path | Table, side: str, options: ReadOptions) -> Table:
    if isinstance(file, Table):
        return file
    if format_of(file) == "CSV":
        return read_csv(file, side, options)
    try:
        shape = parquet.read_metadata(file)
        refuse_large(shape.num_rows * shape.num_columns, file)
        frame = pd.read_parquet(file)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {file} as Parquet: {error}") from error
    return from_frame(frame, options, file)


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
    return Table(frame.set_axis(range(1, len(frame) + 1)), path, options)


def _with_titled_index(table: Table) -> Table:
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


def _partitions(given: Any, files: Sequence[Path]) -> dict[Path, _Partitions]:
    """By file, what folders such as station=Ulm say of it. Those above all that was `given` do not count."""
    several = given if isinstance(given, list | tuple) else [given]
    named = [Path(each).expanduser() for each in several if isinstance(each, str | os.PathLike)]
    parts = {path: Path(os.path.abspath(path)).parts for path in (*named, *files)}
    is_shared = [len(set(names)) == 1 for names in zip(*parts.values(), strict=False)]
    depth = [*is_shared, False].index(False)
    found = {}
    for file in files:
        folders = filter(None, map(PARTITION.fullmatch, parts[file][depth:-1]))
        found[file] = {unquote(each[1]): unquote(each[2]).replace(_NULL_PARTITION, "") for each in folders}
    texts = {key for own in found.values() for key, cell in own.items() if not _WHOLE_NUMBER.fullmatch(cell)}
    return {
        file: {key: cell if key in texts else int(cell) for key, cell in own.items()}
        for file, own in found.items()
    }


def _whole_tables(
    tables: Iterable[Table], partitions: Mapping[Path, _Partitions], side: str
) -> Iterator[Table]:
    """Those that belong together as one table, and the others as they are."""
    groups: dict[Hashable, list[Table]] = {}
    empty_parts, cell_count = [], 0
    for table in tables:
        is_part = bool(partitions.get(table.path) or _PART.match(table.path.name))
        if table.frame.empty and is_part:
            empty_parts.append(table)
            continue
        if is_part:
            table = _with_partitions(table, partitions[table.path])
        has_versions = side == "observation" and AS_OF in table.titles
        if table.frame.empty or not (is_part or has_versions):
            yield table
            continue
        cell_count += table.frame.size
        refuse_large(cell_count, table.path)
        table = with_stated_zone(table)
        titles = None if has_versions else frozenset(table.frame)
        units = [each.get("units") for each in table.frame.attrs.values() if isinstance(each, dict)]
        groups.setdefault((titles, table.options.timezone, str(units)), []).append(table)
    yield from map(_stacked, groups.values()) if groups else empty_parts


def _with_partitions(table: Table, given: _Partitions) -> Table:
    """With a column for each, unless it has that already."""
    has_times = bool(table.having(*columns.TIME_ROLES))
    added = {}
    for title, cell in given.items():
        column = columns.column(title, table.options.dims)
        if column.name not in table.titles:
            # A folder's date may be that of the rows' times, of their issue, or of their arrival.
            added[f"{title}_folder" if column.role == "clock" and has_times else title] = cell
    return replace(table, frame=table.frame.assign(**added), partitions=(*given, *added))


def _stacked(tables: Sequence[Table]) -> Table:
    """Their rows, in the columns that all have. Later versions may have gained one."""
    first, *others = tables
    if not others:
        return first
    titles = [{columns.simplify(title): title for title in table.frame} for table in tables]
    shared = [name for name in titles[0] if all(name in own for own in titles)]
    may_be_renamed = len(shared) < min(map(len, titles))
    for table in tables:
        extra = [each for each in table.columns if columns.simplify(each.title) not in shared]
        needed = [each.title for each in extra if may_be_renamed or each.role or columns.is_series(each)]
        if needed:
            raise InputError(
                f"{table.path} has the columns {show_labels(needed)}, which other versions lack. Give all "
                "the files the same titles."
            )
    stacked = {titles[0][name]: _stacked_column(tables, [own[name] for own in titles]) for name in shared}
    frame = pd.DataFrame(stacked)
    frame.attrs = first.frame.attrs
    return replace(
        first,
        frame=frame,
        path=Path(f"{first.path} with the other files"),
        separator=next((table.separator for table in tables if table.separator), None),
        notes=tuple(line for table in tables for line in table.notes),
    )


def _stacked_column(tables: Sequence[Table], titles: Sequence[str]) -> pd.Series:
    """Where the files write numbers in different ways, each is read by itself."""
    titled = list(zip(tables, titles, strict=True))
    own = [table.frame[title] for table, title in titled]
    ways = {(table.separator, table.frame[title].dtype.kind) for table, title in titled}
    column = columns.column(titles[0], tables[0].options.dims)
    is_measured = column.role is None and not columns.is_series(column) and column.name != AS_OF
    if len(ways) > 1 and is_measured and all(map(cells.is_numeric, own)):
        own = [pd.Series(table.numbers_in(title), table.frame.index) for table, title in titled]
    return pd.concat(own, keys=[str(table.path) for table in tables])
