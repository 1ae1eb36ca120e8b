"""Lengths of time that users give: fixed durations, or calendar months."""

import datetime
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.errors import Argument, InputError
from forecast_recal.labelled import reports
from forecast_recal.labelled.roles import Dims, find_roles
from forecast_recal.labelled.time import cell_bounds, times

SHIFTED_BY = "shifted_by"  # the attribute of a time coordinate that the user had moved

# The months in pandas's frequencies. Its `Timedelta` would take "MS" for milliseconds.
_FREQUENCIES = {"MS": 1, "ME": 1, "Q": 3, "QS": 3, "QE": 3, "YS": 12, "YE": 12, "AS": 12}


@dataclass(frozen=True)
class Span:
    """Whole calendar months, and then seconds."""

    months: int = 0
    seconds: float = 0.0

    def __neg__(self) -> "Span":
        return Span(-self.months, -self.seconds)

    def after(self, start: xr.Variable, calendar: str | None) -> xr.Variable:
        """The times this long after `start`."""
        if self.months and calendar is not None:
            start = times.add_months(start, self.months, calendar)
        return start + self.seconds

    def count(self, start: float, ends: NDArray[Any], calendar: str | None) -> NDArray[Any]:
        """How many whole spans lie between `start` and each end; negative for an end before it."""
        if not self.months or calendar is None:
            return np.asarray((ends - start) // self.seconds)
        most = (ends.max() - start) // (times.SHORTEST_MONTH * self.months)
        steps = xr.Variable("step", np.arange(most + 1))
        edges = times.add_months(xr.Variable((), start), steps * self.months, calendar) + steps * self.seconds
        return np.asarray(np.searchsorted(edges.values, ends, side="right") - 1)


def parse(value: times.Duration, option: str) -> Span:
    """Such as "12h", "2MS", "6 months", "P1Y", a timedelta or a pandas offset."""
    try:
        span = _span(value)
    except (ValueError, TypeError, NotImplementedError):  # Some offsets have no code.
        span = Span(seconds=np.nan)
    if np.isnan(span.seconds):
        raise InputError(
            Argument.subject(option),
            f' is {value!r}. It must be a duration with a unit, such as "12h", "30D" or "2 months".',
        )
    return span


def _span(value: Any) -> Span:
    if isinstance(value, str):
        return _span_of_text(value)
    if type(value) is pd.DateOffset:
        if value.kwds and value.kwds.keys() <= {"months", "years"}:
            return Span(value.n * int(value.kwds.get("months", 0) + 12 * value.kwds.get("years", 0)))
        return _span(value.n * datetime.timedelta(**value.kwds))
    if isinstance(value, pd.offsets.BaseOffset):
        months = _FREQUENCIES.get(value.rule_code.partition("-")[0])  # as in QS-JAN
        return Span(value.n * months) if months else _span_of_text(f"{value.n}{value.rule_code}")
    if isinstance(value, np.timedelta64) and np.datetime_data(value.dtype)[0] in ("M", "Y"):
        return _span_of_text(str(value))  # "2 months"
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return Span(seconds=pd.Timedelta(value).total_seconds())
    raise TypeError


def _span_of_text(text: str) -> Span:
    """Months are read here, and all else by pandas."""
    if iso := re.fullmatch(r"P(?=\d)(?:(\d+)Y)?(?:(\d+)M)?", text):
        return Span(12 * int(iso[1] or 0) + int(iso[2] or 0))
    if words := re.fullmatch(r"([+-]?)(\d*) ?([A-Za-z]+)", text.strip()):
        sign, count, unit = words.groups()
        if months := _FREQUENCIES.get(unit) or times.months_in(unit):
            return Span(months * int(sign + (count or "1")))
    may_be_months = re.search(r"\d ?M[Ss]?(?![A-Za-z])", text.partition("T")[0])
    has_unit = re.search("[A-Za-z:]", text)
    if may_be_months or not has_unit:
        raise ValueError
    text = re.sub(r"(?<=[\d ])[dwH]\b", lambda unit: unit[0].swapcase(), text)  # pandas deprecates these.
    return Span(seconds=pd.Timedelta(text).total_seconds())


def positive(value: times.Duration, option: str) -> Span:
    """As `parse`, for a span that must be above zero."""
    span = parse(value, option)
    if span.months <= 0 and span.seconds <= 0:
        raise InputError(Argument.subject(option), f" is {value!r}. It must be a positive duration.")
    return span


def delay(value: times.Duration | None) -> Span:
    """The option ``observation_delay``."""
    span = Span() if value is None else parse(value, "observation_delay")
    if span.months < 0 or span.seconds < 0:
        raise InputError(Argument.subject("observation_delay"), f" is {value!r}. It cannot be negative.")
    return span


def known_times(line: times.Timeline, end: xr.Variable | None, wait: Span) -> xr.Variable:
    """When each observation is known: a `wait` after its valid time, or the later `end` of its period."""
    valid = line.valid_or_issue
    over = valid if end is None else times.later_of(valid, end)
    return wait.after(over, line.calendar)


def shifted(data: xr.DataArray, shift: times.Duration | float, dims: Dims = None) -> xr.DataArray:
    """The data with `shift` added to its issue and valid times, and to their bounds."""
    roles = find_roles(data, dims)
    if not (names := [name for name in (roles.time, roles.valid) if name is not None]):
        raise InputError(f"A shift needs times, and there are none among {data.dims}.")
    reported = reports.carried(data)
    for name in [*names, *(vertex for each in names for vertex in cell_bounds.vertices(data, each))]:
        numbers, calendar = times.to_numbers(data[name])
        if calendar is None:
            moved = numbers + times.instant(shift, None, "shift")
        else:
            moved = parse(shift, "shift").after(numbers, calendar)
        attrs = data[name].attrs | {SHIFTED_BY: str(shift)}
        data = data.assign_coords({name: (numbers.dims, times.to_dates(moved.values, calendar), attrs)})
    if reported is None or not reported.dims:
        return data
    return reports.with_reports(data, reported.map(shifted, keep_attrs=True, args=(shift, dims)))


def applied_shift(data: xr.DataArray) -> float | None:
    """The seconds by which its times were `shifted`; None if that was by months, or by a plain number."""
    noted = [each.attrs[SHIFTED_BY] for each in data.coords.variables.values() if SHIFTED_BY in each.attrs]
    try:
        span = _span(noted[0]) if noted else Span()
    except ValueError:
        return None
    return None if span.months else span.seconds


def fixed(given: times.Duration, option: str) -> float:
    """A positive duration that is no calendar step, in seconds."""
    span = positive(given, option)
    if span.months:
        raise InputError(
            Argument.subject(option), f' is {given!r}. It must have a fixed length, such as "6h".'
        )
    return span.seconds
