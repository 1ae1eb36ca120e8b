"""A table's issue times, leads and periods."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.errors import Argument, InputError
from forecast_recal.io.tables import cells
from forecast_recal.io.tables.cells import Coded
from forecast_recal.io.tables.columns import ISSUE_TITLE, TIME_ROLES, Column
from forecast_recal.io.tables.pivot import Pivot
from forecast_recal.io.tables.sorted_columns import SortedColumns
from forecast_recal.io.tables.table import Table
from forecast_recal.io.tables.written_dates import TimeColumn, dates, zone_of
from forecast_recal.labelled.time import cell_bounds, durations, schedules, times

_CLOCK_CHANGE = np.timedelta64(1, "h")
_DAY = np.timedelta64(1, "D")


def add_times(pivot: Pivot, sorted_columns: SortedColumns) -> None:
    """Add the issue time, the lead, and the valid times unless those two imply them."""
    table, roles = pivot.table, sorted_columns.roles
    dated = [roles[role] for role in ("time", "valid") if role in roles]
    read = {each: _dates(table, each, sorted_columns.keys) for each in (*dated, *sorted_columns.ends)}
    coded = [Coded(codes, own.utc) for codes, own in read.values()]
    if "lead" in roles:
        coded.append(cells.codes_of(table.frame[roles["lead"].title]))
    # Rows that agree in all their times are worked out once, as the first of them.
    stand_ins, rows = cells.combinations(coded, len(table.frame))
    distinct = Pivot(replace(table, frame=table.frame.iloc[rows]))
    found = {each: own.at(codes[rows]) for each, (codes, own) in read.items()}
    _add_distinct_times(distinct, sorted_columns, found)
    pivot.adopt(distinct, stand_ins)


def _add_distinct_times(
    pivot: Pivot, sorted_columns: SortedColumns, found: Mapping[Column, TimeColumn]
) -> None:
    table, roles, names = pivot.table, sorted_columns.roles, sorted_columns.names
    issue = found[roles["time"]] if "time" in roles else None
    valid = found[roles["valid"]] if "valid" in roles else None
    if issue is not None and valid is not None and issue.utc.dtype != valid.utc.dtype:
        raise InputError(f"{table.path}: one time column holds dates and the other plain numbers.")
    lead = None
    if "lead" in roles:
        lead = _stated_leads(table, roles["lead"], names["lead"])
        if valid is not None and lead.dtype.kind == "m" and valid.utc.dtype.kind == "M":
            issue = issue or TimeColumn(valid.utc - lead.values, valid.clock - lead.values)
            lead = _checked_leads(table, roles["valid"], issue, lead, valid)
        elif issue and valid and valid.utc.dtype.kind == "M" and lead.attrs.get("units") == "months":
            lead = _in_calendar_steps(lead.values, "months", issue, valid)
        elif issue and valid and lead.attrs.get("units") == times.BUSINESS_DAYS:
            lead = _in_calendar_steps(lead.values, times.BUSINESS_DAYS, issue, valid)
    elif issue is not None and valid is not None:
        lead = _leads_between(issue, valid, are_steps=roles["time"].name == ISSUE_TITLE)
    if issue is None and lead is not None:
        raise InputError(f"{table.path} has leads but no issue time. Add one, or give the leads' units.")
    if (first := issue or valid) is None:
        return
    pivot.add(names["time"], Coded.of(first.utc))
    if lead is not None:
        pivot.add(names["lead"], Coded.of(lead.values), lead.attrs)
        is_implied = lead.dtype.kind == "m" or "lead" not in roles
        if valid is not None and (not is_implied or lead.attrs.items() >= times.STATED_VALID.items()):
            pivot.describe("valid_time", valid.utc, [names["time"], names["lead"]])
    if ends := [found[each].utc for each in sorted_columns.ends]:
        _add_periods(pivot, names, ends, first.utc)


def _dates(table: Table, each: Column, keys: Sequence[Column]) -> tuple[NDArray[np.intp], TimeColumn]:
    """A title such as "time (CET)" needs the option ``timezone``."""
    local = bool(re.search(r"\b[a-z]{1,3}t\b|local|(utc|gmt) ?[+-]", each.units or "", re.IGNORECASE))
    moves_along = TIME_ROLES if each.role is None else ()
    others = [key for key in keys if key is not each and key.role not in moves_along]
    if each.role in ("valid", "clock") and any(key.role == "time" for key in others):
        others = [key for key in others if key.role != "lead"]  # It counts the rows of one run.
    titles = [key.title for key in others]
    return dates(table, each.title, zone_of(table, each), local=local, keys=titles)


def _stated_leads(table: Table, column: Column, name: str) -> xr.Variable:
    """As timedeltas, if the cells, the title or the option give them a fixed length. Otherwise as numbers."""
    title, written = column.title, table.frame[column.title]
    units = column.units or table.options.lead_units
    if written.dtype.kind == "m":
        values = written.to_numpy("m8[ns]")
    elif cells.is_numeric(written):
        values = cells.as_integers_if_whole(table.numbers_in(title))
    else:
        codes, texts = cells.distinct_text(written, cells.single_spaced)
        months, seconds = np.array([_months_and_seconds(text) for text in texts])[codes].T
        if np.nansum(months) and not np.any(seconds):
            values, units = months.astype(int), "months"
        else:
            values = times.to_timedeltas(np.where(months == 0, seconds, np.nan))
    table.refuse_any(title, pd.isna(values), "is not a lead, such as 24 or 24h.")
    if values.dtype.kind == "m" or not units:
        return xr.Variable("row", values)
    lead = xr.DataArray(values, dims="row", name=name, attrs={"units": units})
    if times.lead_numbers(lead)[1] == times.BUSINESS_DAYS:
        lead.attrs["units"] = times.BUSINESS_DAYS
    return times.as_durations(lead)


def _months_and_seconds(cell: str) -> tuple[float, float]:
    try:
        span = durations.parse(re.sub(r"^\d+:\d\d$", r"\g<0>:00", cell), "lead")
    except InputError:
        return np.nan, np.nan
    return span.months, span.seconds


def _checked_leads(
    table: Table, column: Column, issue: TimeColumn, lead: xr.Variable, valid: TimeColumn
) -> xr.Variable:
    """Leads that count on the local clock may be off by a clock change, on a few days."""
    gap = np.abs(issue.utc + lead.values - valid.utc)
    is_daily = len(np.unique(lead.values % _DAY)) == 1
    is_on_clock = np.all(issue.clock + lead.values == valid.clock)
    is_local = is_on_clock or (is_daily and _has_clock_change(valid.utc, issue.utc))
    is_wrong = gap.astype(bool) & ~(is_local & (gap == _CLOCK_CHANGE))
    table.refuse_any(column.title, is_wrong, "is not the issue time plus the lead. Keep one of the two.")
    return xr.Variable("row", lead.values, times.STATED_VALID if gap.any() else {})


def _has_clock_change(*sides: NDArray[Any]) -> bool:
    """Whether daily times in UTC come at two hours of the day, as those of a local clock do."""
    return any(len(np.unique(_time_of_day(each))) == 2 for each in sides)


def _time_of_day(stamps: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(stamps - stamps.astype("M8[D]"))


def _leads_between(issue: TimeColumn, valid: TimeColumn, *, are_steps: bool) -> xr.Variable:
    """The differences: in months for monthly data, and in local days or business days for daily data."""
    elapsed = valid.utc - issue.utc
    if issue.utc.dtype.kind != "M":
        return xr.Variable("row", elapsed)
    if not _is_one_clock(issue, valid):
        issue, valid = TimeColumn(issue.utc, issue.utc), TimeColumn(valid.utc, valid.utc)
    if len(np.unique(_time_of_day(valid.clock))) > 1:
        return xr.Variable("row", elapsed)
    on_clock = valid.clock - issue.clock
    local = times.STATED_VALID if (on_clock != elapsed).any() else {}
    if on_clock.any() and (months := _months_between(issue.clock, valid.clock)) is not None:
        return _in_calendar_steps(months, "months", issue, valid)
    if (days := schedules.business_leads(issue.clock, valid.clock, are_steps=are_steps)) is not None:
        return _in_calendar_steps(days, times.BUSINESS_DAYS, issue, valid)
    return xr.Variable("row", on_clock, local)


def _is_one_clock(issue: TimeColumn, valid: TimeColumn) -> bool:
    """Whether the two columns' offsets differ only by a clock change."""
    ours, theirs = issue.clock - issue.utc, valid.clock - valid.utc
    may_be_one = (ours == theirs).any() or (ours.any() and theirs.any())
    return bool(may_be_one and (np.abs(ours - theirs) <= _CLOCK_CHANGE).all())


def _in_calendar_steps(counts: NDArray[Any], units: str, issue: TimeColumn, valid: TimeColumn) -> xr.Variable:
    start = times.to_numbers(xr.Variable("row", issue.utc))[0]
    reached = times.after_lead(start, xr.Variable("row", counts), units, times.STANDARD)
    is_implied = np.array_equal(times.to_dates(reached.values, times.STANDARD), valid.utc)
    return xr.Variable("row", counts, {"units": units, **({} if is_implied else times.STATED_VALID)})


def _months_between(issue: NDArray[Any], valid: NDArray[Any]) -> NDArray[Any] | None:
    """None unless each side keeps to one day of the month, such as its last day or last business day."""
    first, second = pd.DatetimeIndex(issue), pd.DatetimeIndex(valid)
    if not all(side.day.nunique() == 1 or schedules.month_anchor(side.values) for side in (first, second)):
        return None
    months = (valid.astype("M8[M]") - issue.astype("M8[M]")).astype(int)
    # With several runs, a lead of several lengths shows it. One run must keep its day of the month.
    is_anchored = schedules.month_anchor(np.append(issue, valid)) is not None
    is_same_day = is_anchored or (issue - issue.astype("M8[M]") == valid - valid.astype("M8[M]")).all()
    is_several = len(np.unique(valid - issue)) > len(np.unique(months))
    return months if is_same_day or is_several else None


def _add_periods(
    pivot: Pivot, names: Mapping[str, str], ends: list[NDArray[Any]], issue: NDArray[Any]
) -> None:
    """As the bounds of the lead, or of the time if there is none."""
    time, lead = names["time"], names["lead"]
    has_lead = lead in pivot.codes
    parent, choices = (lead, [[lead], [time, lead]]) if has_lead else (time, [[time]])
    stem = f"{parent}_bnds"
    for k, values in enumerate(ends):
        name, own = f"{stem}_{k}", values - issue if has_lead else values
        if not any(pivot.describe(name, own, dims) for dims in choices):
            problem = f"{pivot.table.path} has several periods for one time."
            raise InputError(f"{problem} Keep one kind, with ", Argument.named("where"), ".")
        pivot.coords[name].attrs[cell_bounds.VERTEX_OF] = stem
    pivot.coords[parent].attrs["bounds"] = stem
