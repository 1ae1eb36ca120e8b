"""A table's columns, sorted by what they are for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from forecast_recal.errors import Argument, InputError
from forecast_recal.io.tables import cells, columns
from forecast_recal.io.tables.columns import HORIZON_NUMBER, PERIOD_TITLES, Column
from forecast_recal.io.tables.level_columns import levels_in, surround_the_median
from forecast_recal.io.tables.table import Table
from forecast_recal.labelled import labels
from forecast_recal.labelled.roles import QUANTILE, QUANTILE_DIMS

_LEVEL_TITLES = ("level", "levels", "q", "tau", "prob", "probability")


@dataclass(frozen=True)
class SortedColumns:
    """What the titles and a look at the cells say."""

    table: Table
    roles: Mapping[str, Column]
    names: Mapping[str, str]  # of the roles' dimensions
    along: Column | None  # the members or the levels of a long table
    ends: Sequence[Column]  # of each row's period
    free: Sequence[Column]  # the other columns
    numeric: Sequence[Column]  # those of them that hold numbers
    measured: Sequence[Column]  # and of those, the ones that do not name a series or a place

    @property
    def labelling(self) -> list[Column]:
        """The free columns that may name a series."""
        return [each for each in self.free if each not in self.measured]

    @property
    def keys(self) -> list[Column]:
        """The columns that may tell rows apart."""
        along = [] if self.along is None else [self.along]
        return list(dict.fromkeys([*self.roles.values(), *self.labelling, *along]))


def sort_columns(table: Table, *, needs_time: bool) -> SortedColumns:
    frame, dims, every = table.frame, table.options.dims, table.columns
    roles = columns.find_role_columns(every, dims, table.path)
    ends = [each for name in PERIOD_TITLES for each in every if each.name == name]
    if ends and ends[-1].name == PERIOD_TITLES[1] and not roles.keys() & {"time", "valid"}:
        roles["valid"] = ends[-1]
    if needs_time and not roles.keys() & {"time", "valid"}:
        titles = labels.show_labels(frame.columns, 8)
        raise InputError(
            f"{table.path} has no time column among {titles}. Name it with ",
            Argument.entry("dims", "time", "NAME"),
            ". An index of plain numbers needs a name first.",
        )
    names = columns.dimension_names(roles, dims)
    along = roles.get("member") or next((each for each in every if each.name in QUANTILE_DIMS), None)
    if along is not None and along.role is None:
        names["member"] = along.name
    elif along is None and needs_time and (along := _levels_by_another_name(every, table)):
        names["member"] = QUANTILE
    free = [each for each in every if each.role is None and each not in (*ends, along)]
    free = [each for each in free if each.title != HORIZON_NUMBER]
    numeric = [each for each in free if cells.is_numeric(frame[each.title], units=True)]
    measured = [each for each in numeric if _is_measured(each, table)]
    measured = [each for each in measured if each.title not in table.partitions] or measured
    measured = [each for each in measured if _has_cells(frame[each.title])] or measured
    ends = ends if len(ends) == len(PERIOD_TITLES) else []
    return SortedColumns(table, roles, names, along, ends, free, numeric, measured)


def _is_measured(each: Column, table: Table) -> bool:
    """For a column of numbers. Those of shops or items have no fractions, and a shop's takings may."""
    if each.name in columns.RETAIL:
        sample = table.frame[each.title].iloc[cells.sampled_rows(len(table.frame))]
        return any(re.search(r"[.,]\d*[1-9]", str(cell)) for cell in sample)
    return not columns.is_series(each) and not labels.is_place(each.name)


def _levels_by_another_name(every: Sequence[Column], table: Table) -> Column | None:
    """A column whose title might mean quantile levels, and whose few values can hardly be anything else."""
    for each in every:
        if each.name in _LEVEL_TITLES:
            found = table.frame[each.title].astype(str).unique()
            levels = levels_in(found.tolist()) if 2 * len(found) <= len(table.frame) else None
            if levels and surround_the_median(np.array(levels)) and max(levels) < 1:
                return each
    return None


def _has_cells(column: Any) -> bool:
    """Whether it is anything but empty text."""
    return not cells.is_text(column) or bool(column.ne("").any())
