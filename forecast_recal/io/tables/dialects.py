"""The tables of forecast hubs and of Nixtla's libraries, brought into the form of any other."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from forecast_recal.errors import Argument, InputError
from forecast_recal.io.tables import cells, columns, hubs
from forecast_recal.io.tables.hubs import HORIZON, HORIZON_NUMBER, OUTPUT_ID, SAMPLE
from forecast_recal.io.tables.level_columns import interval_families
from forecast_recal.io.tables.table import Table
from forecast_recal.io.tables.written_dates import dates
from forecast_recal.labelled.time import schedules, zones

HUBVERSE, NIXTLA = "hubverse", "nixtla"
ISSUE_TITLE = "cutoff"

_ARCHIVE_TIMES = 30  # With so many and no cutoff, a table may be a record to fit on, and no run.
_QUANTILE_TITLE = re.compile(r".+[_ ]ql[\d.]+", re.IGNORECASE)  # as neuralforecast writes it


@dataclass(frozen=True)
class Dialect:
    """A forecast's table, and what was taken out of it."""

    table: Table
    layout: str | None = None  # None unless it is a hub's or Nixtla's
    target: str | None = None
    has_own_samples: bool = False  # whether each series had sample ids of its own
    has_lead_samples: bool = False  # and each lead


def of_forecast(table: Table, variable: str | None) -> Dialect:
    """With an issue time, if it is given or a live forecast implies it."""
    every, issue = table.columns, table.options.issue_time
    if hubs.is_hub(table):
        return _hubverse(table, any(each.role == "valid" for each in every))
    layout = NIXTLA if is_nixtla(table) else None
    has_issue = any(each.role in ("time", "lead") for each in every)
    if issue is not None and has_issue:
        raise InputError(f"{table.path} has issue times or leads of its own. Leave out the issue time.")
    if issue is not None:
        table = _with_issue(table, _given_issue(issue, table))
    elif layout and not has_issue and _is_live(table, variable):
        table = _with_issue(table, _step_before(table))
    return Dialect(table, layout)


def is_nixtla(table: Table) -> bool:
    """Whether it has the titles that Nixtla's libraries write."""
    return bool(interval_families(table.columns)) or {"unique_id", "ds"} <= _titles(table).keys()


def _titles(table: Table) -> dict[str, str]:
    """Each column's title, by its name."""
    return {each.name: each.title for each in table.columns}


def _is_live(table: Table, variable: str | None) -> bool:
    frame, every, titles = table.frame, table.columns, _titles(table)
    if "ds" not in titles or "y" in titles:
        return False
    count = frame[titles["ds"]].nunique()
    if interval_families(every) or any(map(_QUANTILE_TITLE.fullmatch, frame)):
        return variable is None or count < _ARCHIVE_TIMES
    has_members = any(each.role == "member" for each in every) or columns.member_families(every)[1]
    if has_members or count == 1:  # Nixtla writes no members, and one time shows no step.
        return False
    if count >= _ARCHIVE_TIMES and variable is None and not any(map(columns.names_forecast, every)):
        raise InputError(
            f"{table.path} has {count:,} times and no cutoff. If it is one run, give ",
            Argument.named("issue_time"),
            ". If it is a record of past forecasts, add the column cutoff.",
        )
    return bool(count < _ARCHIVE_TIMES)


def _hubverse(table: Table, has_valid: bool) -> Dialect:
    frame, kind, target = hubs.forecast_rows(table)
    if kind in hubs.POINT_TYPES:
        frame = frame.drop(columns=OUTPUT_ID)
    else:
        frame = frame.rename(columns={OUTPUT_ID: kind})
    if HORIZON in frame:
        frame = frame.assign(**{HORIZON_NUMBER: frame[HORIZON]})
        if has_valid:  # With both dates, the leads are durations, whatever the hub counts in.
            frame = frame.drop(columns=HORIZON)
    by_series = by_lead = False
    if kind == SAMPLE:
        numbers, by_series, by_lead = hubs.renumbered_samples(frame)
        if by_series or by_lead:
            frame = frame.assign(sample=numbers.astype(str) if table.separator else numbers)
    if "reference_date" in frame:  # Some hubs also say on which day a forecast was made.
        frame = frame.drop(columns="forecast_date", errors="ignore")
    return Dialect(replace(table, frame=frame), HUBVERSE, target, by_series, by_lead)


def _given_issue(given: Any, table: Table) -> Any:
    timed = [table.frame[each.title] for each in table.columns if each.role in ("valid", "clock")]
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


def _with_issue(table: Table, issue: Any) -> Table:
    return replace(table, frame=table.frame.assign(**{ISSUE_TITLE: issue}))


def _step_before(table: Table) -> Any:
    """Each series' cutoff as cross-validation gives it: one step before its first time."""
    titles = _titles(table)
    keys = [titles["unique_id"]] if "unique_id" in titles else []
    codes, found = dates(table, titles["ds"], table.options.timezone, local=False, keys=keys)
    utc, clock = found.at(codes)
    series = cells.text(table.frame[keys[0]]) if keys else np.zeros(len(utc))
    distinct = np.unique(clock[series == pd.Series(series).mode()[0]])  # Series may end on different days.
    if len(distinct) < 2:
        raise InputError(
            f"{table.path} has no cutoff, and one time does not show its step. Give the issue time with ",
            Argument.named("issue_time"),
            ".",
        )
    first = pd.Series(clock).groupby(series).transform("min")
    if clock.dtype.kind != "M":
        return (first - np.diff(distinct).min()).to_numpy()
    issue = first - schedules.step_of(distinct)
    if table.options.timezone is not None:
        return issue.to_numpy()
    return pd.DatetimeIndex(issue - (clock - utc)[np.argmin(clock)], tz="UTC").array
