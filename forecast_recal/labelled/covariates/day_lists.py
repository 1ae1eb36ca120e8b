"""Lists of days, such as holidays, as a flag on a forecast's cases."""

import datetime
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal.errors import InputError
from forecast_recal.execution.lazy import unless_lazy
from forecast_recal.labelled.roles import Roles
from forecast_recal.labelled.time import times

_SPARSE = 0.25  # A table that holds at most this share of the valid days in its span may be a list.
_MONTHS_DIFFER = 3 * times.DAY  # in length, so steps that differ by no more are regular
_ENDED = 366 * times.DAY  # after its last date


def parse(dates: Any) -> xr.DataArray | None:
    """A collection of dates, or of their ISO text, as an array; None for anything else."""
    if isinstance(dates, Collection) and not isinstance(dates, str | pd.DataFrame):
        items = list(dates.values if isinstance(dates, xr.DataArray) else dates)
        if all(isinstance(item, str | datetime.date | np.datetime64) for item in items):
            with suppress(ValueError):
                return xr.DataArray(pd.to_datetime(items, format="ISO8601").tz_localize(None).to_numpy())
    return None


def is_list(data: xr.DataArray, line: times.Timeline | None) -> bool:
    """Whether a covariate is dates alone, or names or flags a few of a forecast's days and omits the rest."""
    days = unless_lazy(_days, data)
    if days is None or _is_bare(data):
        return days is not None
    if not may_be_list(data) or line is None or line.valid is None:
        return False
    listed = np.unique(times.to_numbers(days)[0].values)
    wanted = np.unique(line.valid.values // times.DAY * times.DAY)
    wanted = wanted[(wanted >= listed[0]) & (wanted <= listed[-1])]
    return bool(wanted.size and np.isin(wanted, listed).mean() <= _SPARSE)


def has_whole_days(data: xr.DataArray) -> bool:
    """Whether it holds days, or names or flags some."""
    return _days(data) is not None


def may_be_list(data: xr.DataArray) -> bool:
    """Whether it names or flags each of its days, and those come at uneven steps."""
    days = _days(data)
    if days is None or days.size < data.size:
        return False
    listed = np.unique(times.to_numbers(days)[0].values)
    return bool(listed.size > 2 and np.ptp(np.diff(listed)) > _MONTHS_DIFFER)


def flag(
    data: xr.DataArray, forecast: xr.DataArray, roles: Roles, timezone: str | None, owner: str
) -> xr.Variable:
    """Whether each case verifies on one of the days; NaN long after the last, where the list has run out."""
    line, days = times.timeline(forecast, roles), _days(data)
    if days is None:
        raise InputError(f"The {owner} was a list of whole days in training. Give it as one.")
    if line.valid is None or line.calendar is None:
        raise InputError(f"The {owner} lists dates, and the forecast's valid times are not dates.")
    listed, calendar = times.to_numbers(days)
    clock = times.convert(times.local(line.valid.values, line.calendar, timezone), line.calendar, calendar)
    last = np.nanmax(listed.values) if listed.size else np.inf
    is_listed = np.isin(clock // times.DAY * times.DAY, listed.values)
    return line.valid.copy(data=np.where(clock > last + _ENDED, np.nan, is_listed))


def _is_bare(data: xr.DataArray) -> bool:
    return data.dims[0] == data.name or data.dims[0] not in data.coords


def _days(data: xr.DataArray) -> xr.DataArray | None:
    """The whole days that it holds, or at which it has a name or a one."""
    if data.ndim != 1:
        return None
    days = data if _is_bare(data) else data[data.dims[0]]
    if not _holds_dates(days):
        return None
    if not _is_bare(data):
        values = pd.Series(np.asarray(data))
        is_measured = data.dtype.kind in "fiu" and not values.dropna().isin([0, 1]).all()
        if is_measured or data.dtype.kind in "mM":
            return None
        is_marked = values.notna() & values.astype(bool)
        days = days[is_marked.to_numpy()]
    time_of_day = times.to_numbers(days)[0].values % times.DAY
    return None if np.nansum(time_of_day) else days


def _holds_dates(data: xr.DataArray) -> bool:
    if data.dtype.kind == "O":
        return all(isinstance(day, datetime.date) for day in data.values)
    return bool(data.dtype.kind == "M")
