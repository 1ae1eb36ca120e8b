"""The tables of forecast hubs and of Nixtla's libraries, brought into the form of any other."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from forecast_recal.errors import Argument, InputError
from forecast_recal.io.tables import cells, columns
from forecast_recal.io.tables.dates import dates
from forecast_recal.io.tables.level_columns import interval_families
from forecast_recal.io.tables.table import Table
from forecast_recal.labelled.labels import TARGET, show_labels

HUBVERSE, NIXTLA = "hubverse", "nixtla"
OUTPUT_TYPE, OUTPUT_ID, HORIZON = "output_type", "output_type_id", "horizon"
HORIZON_NUMBER = "horizon_number"  # the coordinate that keeps a hub's own count of its leads
ISSUE_TITLE = "cutoff"

_ARCHIVE_TIMES = 30  # A named model with so many times and no cutoff may be a record to fit on, and no run.
_SPREAD_TYPES = ("quantile", "sample")
_POINT_TYPES = ("median", "mean")


@dataclass(frozen=True)
class Dialect:
    """A forecast's table, and what was taken out of it."""

    table: Table
    layout: str | None = None  # None unless it is a hub's or Nixtla's
    target: str | None = None
    has_own_samples: bool = False


def of_forecast(table: Table, variable: str | None) -> Dialect:
    """With an issue time, if it is given or a live forecast implies it."""
    every, issue = table.columns, table.options.issue_time
    if {OUTPUT_TYPE, OUTPUT_ID} <= set(table.frame):
        return _hubverse(table, any(each.role == "valid" for each in every))
    has_intervals = bool(interval_families(every))
    is_nixtla = has_intervals or {"unique_id", "ds"} <= set(table.frame)
    has_issue = any(each.role in ("time", "lead") for each in every)
    if issue is not None and has_issue:
        raise InputError(f"{table.path} has issue times or leads of its own. Leave out the issue time.")
    if issue is not None:
        table = _with_issue(table, _given_issue(issue))
    elif has_intervals and not has_issue and _is_live(table.frame, variable):
        table = _with_issue(table, _step_before(table))
    return Dialect(table, NIXTLA if is_nixtla else None)


def _is_live(frame: Any, variable: str | None) -> bool:
    if "ds" not in frame or "y" in frame:
        return False
    return variable is None or frame["ds"].nunique() < _ARCHIVE_TIMES


def _hubverse(table: Table, has_valid: bool) -> Dialect:
    """Rows of one target and one output type. Probabilities of categories are no forecast of this kind."""
    frame = table.frame
    types = cells.text(frame[OUTPUT_TYPE])
    usable = [kind for kind in _SPREAD_TYPES if kind in types]
    usable = usable or [kind for kind in _POINT_TYPES if kind in types]
    if not usable:
        raise InputError(
            f"{table.path} has only {show_labels(np.unique(types))} rows, and no quantiles or samples."
        )
    frame = frame[np.isin(types, usable)]
    targets = np.unique(cells.distinct_text(frame[TARGET])[1]).tolist() if TARGET in frame else [None]
    for key, found in ((TARGET, targets), (OUTPUT_TYPE, usable)):
        if len(found) > 1:
            raise InputError(
                f"{table.path} has rows with the {key}s {show_labels(found)}. Choose with ",
                Argument.entry("where", key, found[0]),
                ".",
            )
    frame = frame.drop(columns=[OUTPUT_TYPE, TARGET], errors="ignore")
    if usable[0] in _POINT_TYPES:
        frame = frame.drop(columns=OUTPUT_ID)
    else:
        frame = frame.rename(columns={OUTPUT_ID: usable[0]})
    if HORIZON in frame:
        frame = frame.assign(**{HORIZON_NUMBER: frame[HORIZON]})
        if has_valid:  # With both dates, the leads are durations, whatever the hub counts in.
            frame = frame.drop(columns=HORIZON)
    has_own_samples = False
    if "sample" in frame:
        numbers = _sample_numbers(frame)
        has_own_samples = bool(numbers.max() < frame["sample"].nunique())
        if has_own_samples:
            frame = frame.assign(sample=numbers.astype(str) if table.separator else numbers)
    if "reference_date" in frame:  # Some hubs also say on which day a forecast was made.
        frame = frame.drop(columns="forecast_date", errors="ignore")
    return Dialect(replace(table, frame=frame), HUBVERSE, targets[0], has_own_samples)


def _sample_numbers(frame: Any) -> Any:
    """Hubs may number their samples on through the locations. Here each location's count from one."""
    along = [title for title in frame if columns.column(title, None).role in ("lead", "valid")]
    series = [title for title in frame if title not in (*along, HORIZON_NUMBER, "sample", "value")]
    by_series = frame.astype({"sample": object}).groupby(series, dropna=False, observed=True)
    return by_series["sample"].transform(lambda own: pd.factorize(own)[0] + 1)


def _given_issue(given: Any) -> Any:
    try:
        return given if isinstance(given, int) else pd.Timestamp(given)
    except (ValueError, TypeError):
        raise InputError(f"issue_time is {given!r}. It must be a date such as 2020-01-31T12:00.") from None


def _with_issue(table: Table, issue: Any) -> Table:
    return replace(table, frame=table.frame.assign(**{ISSUE_TITLE: issue}))


def _step_before(table: Table) -> Any:
    """Each series' cutoff as cross-validation gives it: one step before its first time."""
    keys = [title for title in ("unique_id",) if title in table.frame]
    codes, found = dates(table, "ds", table.options.timezone, local=False, keys=keys)
    utc, clock = found.at(codes)
    series = table.frame[keys[0]].to_numpy() if keys else np.zeros(len(utc))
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
    issue = first - _step(pd.DatetimeIndex(distinct))
    if table.options.timezone is not None:
        return issue.to_numpy()
    return pd.DatetimeIndex(issue - (clock - utc)[np.argmin(clock)], tz="UTC").array


def _step(stamps: Any) -> Any:
    """Between ascending times: in months if they are all first or all last days."""
    months = int(np.diff(stamps.year * 12 + stamps.month).min())
    if months and stamps.is_month_end.all():
        return pd.offsets.MonthEnd(months)
    return pd.DateOffset(months=months) if months and stamps.is_month_start.all() else np.diff(stamps).min()
