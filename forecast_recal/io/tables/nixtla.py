"""The tables of Nixtla's libraries, and the issue time of these and others that have only valid times."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from forecast_recal.errors import Argument, InputError
from forecast_recal.io.tables import cells, columns
from forecast_recal.io.tables.columns import ISSUE_TITLE
from forecast_recal.io.tables.level_columns import interval_families
from forecast_recal.io.tables.table import Table
from forecast_recal.io.tables.written_dates import dates
from forecast_recal.labelled.time import schedules, zones
from forecast_recal.limits import MIN_CASES

_QUANTILE_TITLE = re.compile(r".+[_ ]ql[\d.]+", re.IGNORECASE)  # as neuralforecast writes it


def is_nixtla(table: Table) -> bool:
    """Whether it has the titles that Nixtla's libraries write."""
    return bool(interval_families(table.columns)) or {"unique_id", "ds"} <= table.titles.keys()


def with_issue_time(table: Table, *, is_named: bool) -> Table:
    """With the one that is given, or that live output implies. `is_named` says if the forecast was named."""
    issue = table.options.issue_time
    if table.having("time", "lead"):
        if issue is not None:
            raise InputError(f"{table.path} has issue times or leads of its own. Leave out the issue time.")
        return table
    if issue is None and not (is_nixtla(table) and _is_live(table, is_named)):
        return table
    issue = _step_before(table) if issue is None else _given_issue(issue, table)
    return replace(table, frame=table.frame.assign(**{ISSUE_TITLE: issue}))


def _is_live(table: Table, is_named: bool) -> bool:
    """Whether it is one run, as ``predict`` gives it."""
    frame, every, titles = table.frame, table.columns, table.titles
    if "ds" not in titles or "y" in titles:
        return False
    count = frame[titles["ds"]].nunique()  # With enough to fit on, it may be a record and no run.
    if interval_families(every) or any(map(_QUANTILE_TITLE.fullmatch, frame)):
        return not is_named or count < MIN_CASES
    has_members = table.having("member") or columns.member_families(every)[1]
    if has_members or count == 1:  # Nixtla writes no members, and one time shows no step.
        return False
    if count >= MIN_CASES and not is_named and not any(map(columns.names_forecast, every)):
        raise InputError(
            f"{table.path} has {count:,} times and no cutoff. If it is one run, give ",
            Argument.named("issue_time"),
            ". If it is a record of past forecasts, add the column cutoff.",
        )
    return bool(count < MIN_CASES)


def _given_issue(given: Any, table: Table) -> Any:
    timed = [table.frame[each.title] for each in table.having("valid", "clock")]
    if str(given).removeprefix("-").isdecimal() and all(map(cells.is_numeric, timed)):
        return given  # It is read as the table's own times are.
    if isinstance(given, str):
        given = zones.with_iso_offset(given)
    try:
        if isinstance(given, str) and zones.named_in(given):
            raise ValueError  # pandas would pass over a zone such as CEST.
        return given if isinstance(given, int) else pd.Timestamp(given)
    except (ValueError, TypeError):
        raise InputError(
            f"issue_time is {given!r}. It must be a date such as 2020-01-31T12:00 or 2020-01-31T12:00+01:00."
        ) from None


def _step_before(table: Table) -> Any:
    """Each series' cutoff as cross-validation gives it: one step before its first time."""
    titles = table.titles
    keys = [titles["unique_id"]] if "unique_id" in titles else []
    codes, found = dates(table, titles["ds"], table.options.timezone, keys=keys)
    utc, clock = found.at(codes)
    series = cells.text(table.frame[keys[0]]) if keys else np.zeros(len(utc))
    distinct = np.unique(clock[series == pd.Series(series).mode()[0]])  # Series may end on different days.
    if len(distinct) < 2:
        problem = f"{table.path} has no cutoff, and one time does not show its step."
        raise InputError(f"{problem} Give the issue time with ", Argument.named("issue_time"), ".")
    first = pd.Series(clock).groupby(series).transform("min")
    if clock.dtype.kind != "M":
        return (first - np.diff(distinct).min()).to_numpy()
    issue = first - schedules.step_of(distinct)
    if table.options.timezone is not None:
        return issue.to_numpy()
    return pd.DatetimeIndex(issue - (clock - utc)[np.argmin(clock)], tz="UTC").array
