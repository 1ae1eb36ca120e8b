"""A table's columns, sorted by what they are for, and the array that its rows span."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from forecast_recal import limits
from forecast_recal.errors import Argument, InputError
from forecast_recal.io.options import ReadOptions
from forecast_recal.io.tables import cells, columns
from forecast_recal.io.tables.codes import Coded
from forecast_recal.io.tables.columns import Column
from forecast_recal.io.tables.dialects import HORIZON_NUMBER
from forecast_recal.io.tables.level_columns import levels_in, surround_the_median
from forecast_recal.io.tables.pivot import Pivot, add_series
from forecast_recal.io.tables.table import PERIOD_TITLES, Table
from forecast_recal.io.tables.times import add_times
from forecast_recal.labelled import labels
from forecast_recal.labelled.roles import QUANTILE, QUANTILE_DIMS

_LEVEL_TITLES = ("level", "levels", "q", "tau", "prob", "probability")


@dataclass(frozen=True)
class SortedColumns:
    """What the titles and a look at the cells say."""

    table: Table
    options: ReadOptions
    roles: Mapping[str, Column]
    names: Mapping[str, str]  # of the roles' dimensions
    along: Column | None  # the members or the levels of a long table
    ends: Sequence[Column]  # of each row's period
    free: Sequence[Column]  # the other columns
    numeric: Sequence[Column]  # those of them that hold numbers
    measured: Sequence[Column]  # and of those, the ones that do not name a series or a place

    @classmethod
    def of(cls, table: Table, options: ReadOptions, *, needs_time: bool) -> "SortedColumns":
        frame, dims = table.frame, options.dims
        every = [columns.column(title, dims) for title in frame if not title.startswith("Unnamed: ")]
        roles = columns.find_role_columns(every, dims, table.path)
        ends = [each for name in PERIOD_TITLES for each in every if each.name == name]
        if ends and ends[-1].name == PERIOD_TITLES[1] and not roles.keys() & {"time", "valid"}:
            roles["valid"] = ends[-1]
        if needs_time and not roles.keys() & {"time", "valid"}:
            titles = labels.show_labels(frame.columns, 8)
            raise InputError(
                f"{table.path} has no time column among {titles}. Name it with ",
                Argument.entry("dims", "time", "NAME"),
                ".",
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
        measured = [
            each for each in numeric if not columns.is_series(each) and not labels.is_place(each.name)
        ]
        measured = [each for each in measured if cells.has_cells(frame[each.title])] or measured
        ends = ends if len(ends) == len(PERIOD_TITLES) else []
        return cls(table, options, roles, names, along, ends, free, numeric, measured)

    def pivot(self, chosen: Sequence[Column], *, with_members: bool, numbers_may_split: bool) -> Pivot:
        """The dimensions of the values in the `chosen` columns."""
        pivot, labelling = Pivot(self.table), [each for each in self.free if each not in self.measured]
        keys = [*self.roles.values(), *labelling, *filter(None, [self.along])]
        add_times(pivot, self.roles, self.names, self.options, list(dict.fromkeys(keys)), self.ends)
        if HORIZON_NUMBER in self.table.frame and self.names["lead"] in pivot.sizes:
            horizons = cells.labels(self.table, HORIZON_NUMBER)
            pivot.describe(HORIZON_NUMBER, horizons.by_row(), [self.names["lead"]])
        if self.along is not None and with_members:
            pivot.add(self.names["member"], self._ids(self.along, pivot))
        spare = [each for each in self.measured if each not in chosen and numbers_may_split]
        add_series(pivot, [each for each in labelling if each not in chosen], spare)
        limits.refuse_sparse(pivot.sizes, len(self.table.frame), f"The table {self.table.path}")
        return pivot

    def _ids(self, along: Column, pivot: Pivot) -> Coded:
        """Each row's member, or its level as a number."""
        ids = cells.labels(self.table, along.title)
        if along.role is not None:
            pivot.refuse_twins(along.title, ids)
        if along.role is not None or ids.found.dtype.kind in "iuf":
            return ids
        if cells.is_numeric(self.table.frame[along.title]):
            mark = self.options.decimal or self._mark(ids.found)
            return Coded.of(cells.numbers(self.table, [along.title], mark)[along.title])
        if (levels := levels_in(ids.found.tolist())) is None:
            shown = labels.show_labels(np.sort(ids.found))
            raise InputError(f"{self.table.path} has the levels {shown}. Write them as 0.1.")
        whole = 100 if along.name.startswith("percentile") else 1
        return Coded.merged(ids.codes, whole * np.array(levels))

    @staticmethod
    def _mark(levels: np.ndarray) -> str:
        """A level has no thousands, so any comma is its decimal mark."""
        return "," if any("," in each for each in levels) else "."


def _levels_by_another_name(every: Sequence[Column], table: Table) -> Column | None:
    """A column whose title might mean quantile levels, and whose few values can hardly be anything else."""
    for each in every:
        if each.name in _LEVEL_TITLES:
            found = table.frame[each.title].astype(str).unique()
            levels = levels_in(found.tolist()) if 2 * len(found) <= len(table.frame) else None
            if levels and surround_the_median(np.array(levels)) and max(levels) < 1:
                return each
    return None
