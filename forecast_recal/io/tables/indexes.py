"""The columns that a DataFrame's index becomes if it has no name."""

import re
from dataclasses import replace

import numpy as np

from forecast_recal.io.tables import cells
from forecast_recal.io.tables.table import Table
from forecast_recal.io.tables.written_dates import are_dates

UNTITLED = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")  # by polars, pandas and pyarrow
RESET = re.compile(r"index|level_\d+")  # by `reset_index`. A user may mean something else by these.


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
    if frame[title].dtype.kind != "M" and not are_dates(cells.text(frame[title].iloc[:1])):
        return False
    others = [cells.text(frame[roles[role]]) for role in ("time", "valid") if role in roles]
    return not any(np.array_equal(cells.text(frame[title]), each) for each in others)
