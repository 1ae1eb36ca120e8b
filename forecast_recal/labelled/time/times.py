"""Issue and valid times as numbers, whatever their calendar, time zone and kind of lead.

A date becomes seconds since 1970 in its own calendar, in UTC; a date without a zone is taken as UTC.
Times that are plain numbers, such as years, stay as they are and have no calendar.
"""

import datetime
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import cftime
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.core.arrays import Array
from forecast_recal.errors import InputError
from forecast_recal.labelled.roles import Roles, no_issue_time
from forecast_recal.labelled.time import zones

Duration: TypeAlias = str | datetime.timedelta | np.timedelta64 | pd.offsets.BaseOffset
Date: TypeAlias = str | datetime.date | np.datetime64 | cftime.datetime

MINUTE = 60.0
HOUR = 60 * MINUTE
DAY = 24 * HOUR
WEEK = 7 * DAY
SHORTEST_MONTH = 28 * DAY
STANDARD = "proleptic_gregorian"
# Marks leads that do not quite give the valid times, as across a clock change. Their coordinate then does.
STATED_VALID = {"valid_times": "stated"}
EPOCH = "seconds since 1970-01-01"
# The units of time, in lower case and the singular: those of a fixed length, and those of the calendar.
_SECONDS = {
    **dict.fromkeys(["s", "sec", "second"], 1.0),
    **dict.fromkeys(["min", "minute"], MINUTE),
    **dict.fromkeys(["h", "hr", "hour"], HOUR),
    **dict.fromkeys(["d", "day"], DAY),
    **{"pentad": 5 * DAY, "week": 7 * DAY, "millisecond": 1e-3, "microsecond": 1e-6, "nanosecond": 1e-9},
}
_MONTHS = {"mo": 1, "mon": 1, "month": 1, "quarter": 3, "season": 3, "y": 12, "yr": 12, "year": 12}
BUSINESS_DAYS = "business_days"  # Monday to Friday. Across a holiday, the valid times are stated.
_BUSINESS_DAYS = ("business_day", "business day", "working_day", "working day")
_STEPS = ("", "1", "step")
_FIRST_YEAR = 1000  # Smaller labels of hindcasts are a count.


@dataclass(frozen=True)
class Timeline:
    """When each case was issued and when it verifies."""

    issue: xr.Variable
    valid: xr.Variable | None  # None where leads are plain steps from dates
    calendar: str | None  # None where times are plain numbers
    has_durations: bool  # whether the time from issue to verification is known

    @property
    def valid_or_issue(self) -> xr.Variable:
        """The issue times stand in for valid times that are not known."""
        return self.issue if self.valid is None else self.valid


def later_of(times: xr.Variable, others: xr.Variable) -> xr.Variable:
    """Case by case. Where the `others` are missing, the `times` count."""
    excess = (others - times).clip(0).fillna(0)
    later: xr.Variable = times + excess
    return later


def counts_from_a_date(times: xr.DataArray | xr.Variable) -> bool:
    """Whether they are still the numbers that a file holds."""
    return times.dtype.kind in "iuf" and " since " in str(times.attrs.get("units", "")).lower()


def are_dates(times: xr.DataArray) -> bool:
    """Whether they are NumPy's or cftime's."""
    return times.dtype.kind == "M" or any(isinstance(each, cftime.datetime) for each in times.values.flat[:1])


def to_numbers(times: xr.DataArray | xr.Variable) -> tuple[xr.Variable, str | None]:
    """Return the times as float64, with NaN for a missing one, and their calendar."""
    values = np.asarray(times.data).ravel()
    calendar: str | None = STANDARD
    if values.dtype.kind in "iuf":
        if counts_from_a_date(times):
            raise InputError(
                f"Times in {times.attrs['units']!r} are not decoded. Use open_forecast or open_observation."
            )
        numbers, calendar = values.astype(float), None
    elif values.size and isinstance(values[0], cftime.datetime):
        calendar = values[0].calendar
        numbers = np.asarray(cftime.date2num(values, EPOCH, calendar), float).round(3)
        if calendar in ("standard", "gregorian"):
            calendar = STANDARD
    else:
        try:
            dates = values
            if values.dtype.kind != "M":
                dates = pd.to_datetime(values, utc=True, format="ISO8601").tz_localize(None).to_numpy()
        except (ValueError, TypeError):
            raise InputError(
                f"Times such as {values[0]!r} are neither dates nor numbers. Convert them."
            ) from None
        # Times that were stored as fractions of a day come back a few microseconds off.
        numbers = dates.astype("M8[us]", copy=False).view(np.int64) / 1e3
        np.rint(numbers, out=numbers)
        numbers /= 1e3
        numbers[np.isnat(dates)] = np.nan
    return xr.Variable(times.dims, numbers.reshape(times.shape)), calendar


def to_dates(numbers: Array, calendar: str | None) -> Array:
    """The inverse of `to_numbers`, in UTC."""
    numbers = np.asarray(numbers, float)
    if calendar is None:
        return numbers
    if calendar == STANDARD:
        return np.asarray(np.round(numbers * 1000).astype("m8[ms]") + np.datetime64(0, "ms"))
    dates = np.asarray(cftime.num2date(np.nan_to_num(numbers), EPOCH, calendar))
    return np.where(np.isnan(numbers), np.array(None), dates)


def to_timedeltas(seconds: Array) -> NDArray[np.timedelta64]:
    """Seconds as timedeltas, to the millisecond."""
    return np.asarray(np.round(np.asarray(seconds) * 1000).astype("m8[ms]").astype("m8[ns]"))


def show(number: float, calendar: str | None) -> str:
    """One time as text."""
    if calendar is None or np.isnan(number):
        return f"{number:.12g}"
    return str(cftime.num2date(round(number), EPOCH, calendar).isoformat()).removesuffix(":00")


def convert(numbers: Array, source: str | None, target: str | None) -> Array:
    """The same dates in another calendar; NaN where it lacks one."""
    if source == target:
        return numbers
    if source is None or target is None:
        raise InputError("One side's times are dates and the other's are plain numbers. Convert one of them.")

    def one(number: float) -> float:
        try:
            fields = cftime.num2date(number, EPOCH, source).timetuple()[:6] if np.isfinite(number) else ()
            return float(cftime.date2num(cftime.datetime(*fields, calendar=target), EPOCH, target))
        except (ValueError, TypeError):
            return np.nan

    unique, inverse = np.unique(numbers, return_inverse=True)
    return np.array([one(number) for number in unique])[inverse].reshape(np.shape(numbers))


def instant(value: Date | float, calendar: str | None, option: str) -> float:
    """A date that the user gave, on the scale of `to_numbers`."""
    try:
        if calendar is None:
            return float(value)  # type: ignore[arg-type]
        if isinstance(value, int | float):
            value = str(value)
        number, own = to_numbers(xr.Variable("time", np.array([value], dtype=object)))
        result = float(convert(number.values, own, calendar)[0])
    except (ValueError, TypeError):
        result = np.nan
    if np.isnan(result):
        right = "a date such as 2020-01-31 or 2020-01-31T12:00" if calendar else "a number, as the times are"
        raise InputError(f"{option} is {value!r}. It must be {right}.")
    return result


def show_duration(seconds: float) -> str:
    """A duration as text, such as "12 hours"."""
    units = [("day", DAY), ("hour", HOUR), ("minute", MINUTE), ("second", 1.0)]
    name, size = next((unit for unit in units if seconds % unit[1] == 0), units[-1])
    return f"{seconds / size:.10g} {name}{'' if abs(seconds) == size else 's'}"


def counts_months_from_one(name: Hashable) -> bool:
    """Whether a lead is the ``forecastMonth`` of seasonal forecasts, whose month 1 is that of the start."""
    return str(name).lower() == "forecastmonth"


def months_in(unit: str) -> int | None:
    """How many months a unit such as "Years" has; None unless it is one of the calendar."""
    return _MONTHS.get(unit.strip().lower().removesuffix("s"))


def seconds_in(unit: str) -> float | None:
    """How many seconds a unit such as "hrs" has; None unless it is a usual one of a fixed length."""
    return _SECONDS.get(unit.lower(), _SECONDS.get(unit.lower().removesuffix("s")))


def lead_numbers(lead: xr.DataArray) -> tuple[xr.Variable, str]:
    """Return the leads as float64, and their unit: "seconds", "months", "business_days" or "steps"."""
    values = np.asarray(lead.values)
    if values.dtype.kind == "O" and values.size and isinstance(values.flat[0], datetime.timedelta):
        values = values.astype("m8[us]")
    if values.dtype.kind == "m":
        return xr.Variable(lead.dims, np.round(values / np.timedelta64(1, "s"), 3)), "seconds"
    if values.dtype.kind not in "iuf":
        raise InputError(f"Leads such as {values.flat[0]!r} are neither durations nor numbers. Convert them.")
    unit = str(lead.attrs.get("units", "")).strip().lower()
    numbers = xr.Variable(lead.dims, values.astype(str).astype(float))  # float32 0.1 means 0.1
    if counts_months_from_one(lead.name):
        return numbers - 1, "months"
    if seconds := seconds_in(unit):
        return (numbers * seconds).round(0 if seconds > 1 else 3), "seconds"
    if months := months_in(unit):
        return numbers * months, "months"
    if unit.removesuffix("s") in _BUSINESS_DAYS:
        return numbers, BUSINESS_DAYS
    if unit.removesuffix("s") not in _STEPS:
        raise InputError(
            f"The lead {lead.name!r} has the units {lead.attrs['units']!r}. "
            "Use seconds, minutes, hours, days, business days, weeks, months or years."
        )
    return numbers, "steps"


def as_durations(lead: xr.DataArray) -> xr.Variable:
    """The leads as timedeltas, if they have a fixed length. Others stay as they are."""
    numbers, unit = lead_numbers(lead)
    if unit != "seconds":
        return lead.variable.to_base_variable()
    attrs = {key: value for key, value in lead.attrs.items() if key not in ("units", "dtype")}
    return xr.Variable(lead.dims, to_timedeltas(numbers.values), attrs)


def add_months(
    times: xr.Variable, months: xr.Variable | float, calendar: str, *, keep_ends: bool = True
) -> xr.Variable:
    """Move dates by calendar months. The day stays, or with `keep_ends` a month's last day stays the last."""

    @cache
    def one(number: float, count: float) -> float:
        if np.isnan(number + count):
            return np.nan
        date = cftime.num2date(number, EPOCH, calendar)
        year, month = divmod(date.year * 12 + date.month - 1 + int(count // 1), 12)
        first = date.replace(year=year, month=month + 1, day=1)
        is_end = keep_ends and date.day == date.daysinmonth
        day = first.daysinmonth if is_end else min(date.day, first.daysinmonth)
        days = day - 1 + count % 1 * first.daysinmonth
        return float(cftime.date2num(first, EPOCH, calendar) + days * DAY)

    moved: xr.Variable = xr.apply_ufunc(np.vectorize(one, otypes=[float]), times, months)
    return moved


def month_numbers(numbers: Array, calendar: str) -> NDArray[np.float64]:
    """Which month each time lies in, counted from year 0."""
    dates = cftime.num2date(np.nan_to_num(np.ravel(numbers)), EPOCH, calendar)
    months = np.reshape([date.year * 12 + date.month - 1 for date in dates], np.shape(numbers))
    return np.where(np.isnan(numbers), np.nan, months)


def decode_months(time: xr.Variable) -> xr.Variable:
    """Times in "months since" or "years since" a date, as calendar steps."""
    unit, _, origin = str(time.attrs["units"]).partition(" since ")
    size = _MONTHS[unit.removesuffix("s")]
    first = cftime.num2date(0, f"days since {origin}", time.attrs.get("calendar", "standard"))
    start, calendar = to_numbers(xr.Variable((), np.array(first)))
    moved = add_months(start, xr.Variable(time.dims, time.values.astype(float) * size), str(calendar))
    attrs = {key: value for key, value in time.attrs.items() if key not in ("units", "calendar")}
    return xr.Variable(time.dims, to_dates(moved.values, calendar), attrs)


def lead_origin(issue: xr.Variable, roles: Roles, calendar: str) -> xr.Variable:
    """Where leads count from."""
    return first_forecast_month(issue, calendar) if counts_months_from_one(roles.lead) else issue


def first_forecast_month(issue: xr.Variable, calendar: str) -> xr.Variable:
    """When ``forecastMonth`` 1 begins. It is a whole month: a lagged start waits for the next."""
    months = issue.copy(data=month_numbers(issue.values - DAY, calendar) + 1)
    epoch = xr.Variable((), 0.0)
    return add_months(epoch, months - month_numbers(epoch.values, calendar), calendar)


def has_stated_valid(data: xr.DataArray, roles: Roles) -> bool:
    """See `STATED_VALID`."""
    return None not in (roles.lead, roles.valid) and data[roles.lead].attrs.items() >= STATED_VALID.items()


def _days(numbers: Array) -> NDArray[np.datetime64]:
    return np.asarray(numbers // DAY).astype(np.int64).astype("M8[D]")


def _add_business_days(issue: Array, counts: Array) -> Array:
    """From a Saturday or a Sunday, the first is Monday."""
    reached = np.busday_offset(_days(issue), np.asarray(counts).astype(int), roll="backward")
    return np.where(counts == 0, issue, reached.astype(np.int64) * DAY + issue % DAY)


def after_lead(issue: xr.Variable, lead: xr.Variable, unit: str, calendar: str) -> xr.Variable:
    """The times that leads in "seconds", "months" or "business_days" reach."""
    if unit == BUSINESS_DAYS:
        if calendar != STANDARD or (lead.values % 1).any():
            raise InputError("Leads in business days must be whole, and need the standard calendar.")
        reached: xr.Variable = xr.apply_ufunc(_add_business_days, issue, lead)
        return reached
    return issue + lead if unit == "seconds" else add_months(issue, lead, calendar)


def has_calendar_years(data: xr.DataArray, roles: Roles) -> bool:
    """Whether a hindcast dimension is labelled with real years, and not with a count."""
    years = data[roles.year].values
    return bool(years.dtype.kind in "iuf" and (years >= _FIRST_YEAR).all())


def _in_hindcast_years(issue: xr.Variable, data: xr.DataArray, roles: Roles, calendar: str) -> xr.Variable:
    if has_calendar_years(data, roles):
        own = month_numbers(issue.values, calendar) // 12
        years = data[roles.year].variable.to_base_variable() - issue.copy(data=own)
    else:  # A count: the last one is the year before the nominal date.
        rank = data[roles.year].values.argsort().argsort()
        years = xr.Variable("year", rank - len(rank))
    return add_months(issue, 12 * years, calendar, keep_ends=False)


def timeline(data: xr.DataArray, roles: Roles, *, hindcast: bool = True) -> Timeline:
    """The times of the cases. With `hindcast`, each hindcast year moves them into that year."""
    if roles.time is None:
        raise no_issue_time(data)
    issue, calendar = to_numbers(data[roles.time])
    if np.isnan(issue.values).any():
        raise InputError(f"The issue time {roles.time!r} has missing values. Drop those forecasts.")
    moved = hindcast and roles.year is not None and calendar is not None
    if moved:
        issue = _in_hindcast_years(issue, data, roles, str(calendar))

    lead, unit = lead_numbers(data[roles.lead]) if roles.lead else (None, "")
    if lead is not None and np.isnan(lead.values).any():
        raise InputError(f"The lead {roles.lead!r} has missing values. Drop those forecasts.")
    if lead is not None and calendar is not None and unit != "steps":
        valid = after_lead(lead_origin(issue, roles, calendar), lead, unit, calendar)
        if has_stated_valid(data, roles):
            valid = valid + (to_numbers(data[roles.valid])[0] - valid).fillna(0)
        return Timeline(issue, valid, calendar, True)
    if roles.valid is not None and not moved:
        valid, own_calendar = to_numbers(data[roles.valid])
        if own_calendar == calendar:
            return Timeline(issue, valid, calendar, calendar is not None)
    if lead is None or not lead.values.any():
        return Timeline(issue, issue, calendar, False)
    if calendar is None and unit != "seconds":  # Plain numbers beside leads in months are years.
        return Timeline(issue, issue + (lead / 12 if unit == "months" else lead), None, False)
    return Timeline(issue, None, calendar, False)


def with_leads_in(data: xr.DataArray, roles: Roles, unit: str) -> xr.DataArray | None:
    """With leads in another unit of `lead_numbers` that reach the same times; None if there are none such."""
    line = timeline(data, roles)
    if line.valid is None or line.calendar is None or roles.lead not in data.coords or unit == "steps":
        return None
    if unit == BUSINESS_DAYS:
        counts = _business_days(line.issue, line.valid, data[roles.lead])
        return (
            None if counts is None or line.calendar != STANDARD else with_business_leads(data, roles, counts)
        )
    if line.issue.size != 1:
        return None
    dims = data[roles.lead].dims
    issue, valid = line.issue.squeeze(), xr.Variable(dims, line.valid.values.reshape(data[roles.lead].shape))
    if unit == "seconds":
        return data.assign_coords({roles.lead: (dims, to_timedeltas((valid - issue).values))})
    months = month_numbers(valid.values, line.calendar) - month_numbers(issue.values, line.calendar)
    lead = xr.Variable(dims, months.astype(int), {"units": "months"})
    reached = (add_months(issue, lead, line.calendar, keep_ends=ends) for ends in (True, False))
    return data.assign_coords({roles.lead: lead}) if any((each == valid).all() for each in reached) else None


def _business_days(issue: xr.Variable, valid: xr.Variable, lead: xr.DataArray) -> Array | None:
    """Of each lead. None unless all valid times are on weekdays, and each lead has one count in all runs."""
    valid = valid.transpose(..., *lead.dims)
    first, last = _days(issue.set_dims(valid.sizes).values + DAY), _days(valid.values + DAY)
    counts = np.busday_count(first, last).reshape(-1, lead.size)
    is_one_to_one = (counts == counts[0]).all() and len(set(counts[0])) == lead.size
    are_weekdays = np.is_busday(_days(valid.values)).all()
    return counts[0].reshape(lead.shape) if is_one_to_one and are_weekdays else None


def with_business_leads(data: xr.DataArray, roles: Roles, counts: Array) -> xr.DataArray:
    """With these `counts` as its leads. The valid times stay, and are stated if the counts miss them."""
    line = timeline(data, roles)
    assert line.valid is not None
    lead = xr.Variable(data[roles.lead].dims, counts, {"units": BUSINESS_DAYS})
    if (after_lead(line.issue, lead, BUSINESS_DAYS, STANDARD) == line.valid).all():
        return data.assign_coords({roles.lead: lead})
    lead.attrs |= STATED_VALID
    valid = (line.valid.dims, to_dates(line.valid.values, STANDARD))
    return data.assign_coords({roles.lead: lead, roles.valid or "valid_time": valid})


def local(numbers: Array, calendar: str | None, timezone: str | None) -> Array:
    """The times as the clock in `timezone` shows them."""
    if timezone is None or calendar != STANDARD:
        return numbers
    dates = pd.DatetimeIndex(to_dates(numbers, calendar).ravel(), tz="UTC")
    clock = dates.tz_convert(zones.parse(timezone)).tz_localize(None).to_numpy().reshape(np.shape(numbers))
    return np.asarray((clock - np.datetime64(0, "ms")) / np.timedelta64(1, "s"))


def year_length(calendar: str) -> float:
    """The mean year of a calendar, in seconds."""
    days = {"360_day": 360, "noleap": 365, "365_day": 365, "all_leap": 366, "366_day": 366}
    return days.get(calendar, 365.2425) * DAY
