"""Which of a table's columns become dimensions: the times, the members or levels, and the series."""

import re
from collections.abc import Sequence

import numpy as np

from forecast_recal import limits
from forecast_recal.errors import Argument, InputError
from forecast_recal.io.tables import cells, columns
from forecast_recal.io.tables.cells import Coded, are_dates
from forecast_recal.io.tables.columns import HORIZON_NUMBER, Column
from forecast_recal.io.tables.leads import add_times
from forecast_recal.io.tables.level_columns import levels_in
from forecast_recal.io.tables.pivot import Pivot
from forecast_recal.io.tables.sorted_columns import SortedColumns
from forecast_recal.io.tables.table import Table
from forecast_recal.labelled import labels

_ROW_NUMBERS = ("id", "row_id", "record_id")
_MAY_DESCRIBE = ("year", "product")  # the rows of one series, or the source of a table
# A word in the title of partitions that cut a record into stretches
_STRETCH = re.compile(
    r"(year|yr|y+|quarter|month|m+|week|day|d+|date|dt|hour|hh)+|period|batch|run|split|fold|part(ition)?"
)
_LEAST_SPLIT = 1.5  # A column tells series apart if it multiplies the places by this,
_FULL_SPLIT = 0.75  # and one of numbers if also by this share of its different values.


def find_dimensions(
    sorted_columns: SortedColumns, chosen: Sequence[Column], *, with_members: bool, numbers_may_split: bool
) -> Pivot:
    """Those of the values in the `chosen` columns."""
    table, names = sorted_columns.table, sorted_columns.names
    pivot = Pivot(table)
    add_times(pivot, sorted_columns)
    if HORIZON_NUMBER in table.frame and names["lead"] in pivot.sizes:
        pivot.describe(HORIZON_NUMBER, table.labels(HORIZON_NUMBER).by_row(), [names["lead"]])
    if sorted_columns.along is not None and with_members:
        pivot.add(names["member"], _members_or_levels(pivot, sorted_columns.along))
    labelling = [each for each in sorted_columns.labelling if each not in chosen]
    spare = [each for each in sorted_columns.measured if each not in chosen and numbers_may_split]
    series = _add_series(pivot, labelling, spare)
    _refuse_dates_as_series(sorted_columns, series)
    limits.refuse_sparse(pivot.sizes, len(table.frame), f"The table {table.path}")
    return pivot


def _members_or_levels(pivot: Pivot, along: Column) -> Coded:
    """Each row's member, or its level as a number."""
    table = pivot.table
    ids = table.labels(along.title)
    if along.role is not None:
        pivot.refuse_twins(along.title, ids)
        return ids
    if ids.found.dtype.kind in "iuf":
        return ids
    if cells.is_numeric(table.frame[along.title]):
        has_comma = any("," in each for each in ids.found)  # A level has no thousands.
        mark = table.options.decimal or ("," if has_comma else ".")
        return Coded.of(table.with_options(decimal=mark).numbers_in(along.title))
    if not (levels := levels_in(ids.found.tolist())):
        shown = labels.show_labels(np.sort(ids.found))
        raise InputError(f"{table.path} has the levels {shown}. Write them all as fractions, such as 0.1.")
    whole = 100 if along.name.startswith("percentile") else 1
    return Coded.merged(ids.codes, whole * np.array(levels))


def _add_series(pivot: Pivot, candidates: Sequence[Column], measured: Sequence[Column]) -> list[Column]:
    """Make dimensions of the columns that tell series apart, and coordinates of those that describe them.

    A column whose title does not say so must show it, by splitting the rows into series that run side by
    side. Otherwise a remark or a flag could hide duplicate rows. `measured` columns are the last resort.
    It returns those that became dimensions.
    """
    series: list[Column] = []
    rows, places = len(pivot.table.frame), pivot.places()
    for each in [*sorted(candidates, key=lambda each: not columns.is_series(each)), *measured]:
        named = _is_meant_for_series(pivot.table, each)
        if each in measured and places == rows:
            break
        column = _series_labels(pivot.table, each, needed=named and places < rows)
        if column is None:
            continue
        count = len(column.found)
        is_constant = count == 1 and not named
        if is_constant and labels.is_place(each.name):  # that of a single station
            pivot.describe(each.name, column.by_row(), [dim.name for dim in series[:1]])
        if is_constant or any(pivot.describe(each.name, column.by_row(), [dim.name]) for dim in series):
            continue
        if named:
            numbers_rows = count == rows and each.name in _ROW_NUMBERS
            wanted = not numbers_rows or max(pivot.sizes.values(), default=1) == 1
        else:
            least = max(_LEAST_SPLIT, _FULL_SPLIT * count) if each in measured else _LEAST_SPLIT
            wanted = places < rows and pivot.places(column) >= least * places
        if wanted:
            pivot.refuse_twins(each.title, column)
            pivot.add(each.name, column)
            series.append(each)
            places = pivot.places()
    return series


def _is_meant_for_series(table: Table, each: Column) -> bool:
    """By its title, or as it comes from the names of several folders that are no stretches of time."""
    is_titled = columns.is_series(each) and each.name not in _MAY_DESCRIBE
    if each.title not in table.partitions:
        return is_titled
    if any(map(_STRETCH.fullmatch, each.name.split("_"))):
        return False
    found = cells.distinct_text(table.frame[each.title]).found
    return is_titled or (len(found) > 1 and not are_dates(found))


def _refuse_dates_as_series(sorted_columns: SortedColumns, series: Sequence[Column]) -> None:
    """Beside a single time, a second column of dates is the issue time or the valid time."""
    table, roles = sorted_columns.table, sorted_columns.roles
    known = [roles[role] for role in ("time", "valid", "lead") if role in roles]
    for each in series if len(known) == 1 else ():
        if not columns.is_series(each) and are_dates(table.labels(each.title).found):
            raise InputError(
                f"In {table.path}, {each.title!r} holds dates, beside {known[0].title!r}. "
                "Name the issue time with ",
                Argument.entry("dims", "time", "NAME"),
                ", and the time that a row is for with ",
                Argument.entry("dims", "valid", "NAME"),
                ". If the dates are names of series, end their title in _id.",
            )


def _series_labels(table: Table, each: Column, *, needed: bool) -> Coded | None:
    """A column's labels; None if some are empty and the rows can do without them."""
    column = table.frame[each.title]
    if not needed and ("" in cells.distinct_text(column).found if cells.is_text(column) else column.hasnans):
        return None
    if labels.is_place(each.name) and cells.is_numeric(column):
        mark = None if table.separator == ";" else "."  # The option is about the values alone.
        return Coded.of(table.with_options(decimal=mark).numbers_in(each.title))
    return table.labels(each.title)
