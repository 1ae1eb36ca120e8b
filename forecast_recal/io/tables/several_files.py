"""Tables that lie in several files: the parts of a partitioned folder, and versions of observations."""

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from forecast_recal.errors import InputError
from forecast_recal.io.paths import Partitions
from forecast_recal.io.tables import cells, columns
from forecast_recal.io.tables.observed_rows import AS_OF
from forecast_recal.io.tables.table import Table, refuse_large
from forecast_recal.io.tables.written_dates import with_stated_zone
from forecast_recal.labelled.labels import show_labels

_PART = re.compile(r"part[-.]\d")  # as Spark, dask and pyarrow begin the names of their files


def whole_tables(
    tables: Iterable[Table], partitions: Mapping[Path, Partitions], side: str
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


def _with_partitions(table: Table, given: Partitions) -> Table:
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
