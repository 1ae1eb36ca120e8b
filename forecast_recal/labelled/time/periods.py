"""The period that a value covers, and the statistic that it is of that period (CF sections 7.1 and 7.3)."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from forecast_recal.errors import InputError
from forecast_recal.labelled import labels
from forecast_recal.labelled.roles import NAMES, Roles
from forecast_recal.labelled.time import cell_bounds, times

SUM, POINT = "sum", "point"
GRIB_STATISTICS = {"accum": SUM, "avg": "mean", "max": "maximum", "min": "minimum"}  # by stepType
DEACCUMULATE = "For totals since the previous lead, use deaccumulate or --deaccumulate."
MAKE_ALIKE = "Convert one of them. If both are the same, give them the same time bounds and cell_methods."
STATE_PERIODS = (
    "If both cover the same periods, state those on both sides: as CF bounds of the time, or as the columns "
    "period_start and period_end."
)

_TIME_NAMES = (*NAMES["time"], *NAMES["lead"], *NAMES["valid"])
_SAME_LENGTH = 0.11  # February is this much shorter than March. A day with a clock change differs by less.


@dataclass(frozen=True)
class Period:
    """When each value's period starts and ends, as in `times.to_numbers`."""

    start: xr.Variable
    end: xr.Variable

    @property
    def length(self) -> xr.Variable:
        return self.end - self.start

    def show(self, kind: str | None, case: Mapping[Hashable, int], calendar: str | None) -> str:
        """Such as "the sum over 6 hours, from 2024-01-01T00:00 to 2024-01-01T06:00"."""
        start, end = (float(each.isel(case, missing_dims="ignore")) for each in (self.start, self.end))
        ends = f"from {times.show(start, calendar)} to {times.show(end, calendar)}"
        return f"{show_length(kind, end - start)}, {ends}"


@dataclass(frozen=True)
class PeriodSummary:
    """What a forecast says of its periods, in brief."""

    statistic: str | None = None
    lengths: tuple[tuple[float, float], ...] = ()  # for each lead, as in `times.lead_numbers`, the seconds


def statistic(data: xr.DataArray, roles: Roles) -> str | None:
    """Such as "sum" or "maximum", if the data names one over time. Of several in turn, the first."""
    own = [name.lower() for name in (roles.time, roles.lead, roles.valid) if name]
    methods = re.sub(r"\(.*?\)", "", str(data.attrs.get("cell_methods", ""))).lower()
    for names, method in re.findall(r"((?:\w+: *)+)(\w+)", methods):
        if set(re.findall(r"\w+", names)) & {*own, *_TIME_NAMES}:
            return str(method)
    return GRIB_STATISTICS.get(data.attrs.get("GRIB_stepType", ""))


def has_bounds(data: xr.DataArray | xr.Dataset, roles: Roles) -> bool:
    """Whether its times or leads have any."""
    return any(cell_bounds.vertices(data, name) for name in (roles.time, roles.lead, roles.valid))


def period(data: xr.DataArray, roles: Roles, line: times.Timeline) -> Period | None:
    """From the bounds of the lead or the valid time; None if there are none, or the values are instants."""
    if line.calendar is None or line.valid is None or statistic(data, roles) == POINT:
        return None
    ends = _by_lead(data, roles, line.issue, line.calendar) or _by_valid_time(data, roles, line.valid)
    if len(ends) != 2:
        return None
    if spare := [dim for each in ends for dim in each.dims if dim not in line.valid.dims]:
        lengths = labels.show_labels(map(times.show_duration, np.unique(abs(ends[1] - ends[0]).values)))
        raise InputError(f"The periods differ along {spare[0]!r}, with the lengths {lengths}. Keep one kind.")
    is_reversed = ends[0] > ends[1]
    return Period(ends[0].where(~is_reversed, ends[1]), ends[1].where(~is_reversed, ends[0]))


def stated_period(data: xr.DataArray, roles: Roles) -> Period | None:
    """As `period`, for data that may lack bounds or issue times."""
    is_stated = roles.time is not None and has_bounds(data, roles)
    return period(data, roles, times.timeline(data, roles)) if is_stated else None


def _by_lead(data: xr.DataArray, roles: Roles, issue: xr.Variable, calendar: str) -> list[xr.Variable]:
    if roles.lead is None:
        return []
    if times.counts_months_from_one(roles.lead):
        lead, unit = times.lead_numbers(data[roles.lead])
        leads = [(lead, unit), (lead + 1, unit)]
    else:
        leads = [times.lead_numbers(data[name]) for name in cell_bounds.vertices(data, roles.lead)]
    origin = times.lead_origin(issue, roles, calendar)
    return [times.after_lead(origin, lead, unit, calendar) for lead, unit in leads if unit != "steps"]


def _by_valid_time(data: xr.DataArray, roles: Roles, valid: xr.Variable) -> list[xr.Variable]:
    """Relative to the coordinate, since a hindcast's valid times lie in other years."""
    has_lead = roles.lead is not None and times.lead_numbers(data[roles.lead])[0].values.any()
    name = roles.valid or (None if has_lead else roles.time)
    if name is None or not cell_bounds.vertices(data, name):
        return []
    stamp = times.to_numbers(data[name])[0]
    return [valid + (times.to_numbers(data[each])[0] - stamp) for each in cell_bounds.vertices(data, name)]


def show_length(kind: str | None, seconds: float | None) -> str:
    """Such as "the sum over 6 hours"."""
    if kind == POINT:
        return "the value at an instant"
    length = "a period" if seconds is None else times.show_duration(float(seconds))
    return f"the {kind or 'value'} over {length}"


def outline(data: xr.DataArray, roles: Roles) -> PeriodSummary:
    """The statistic, and the usual length of the period at each lead."""
    kind = statistic(data, roles)
    own = stated_period(data, roles) if data.size else None
    if own is None:
        return PeriodSummary(kind)
    lead = times.lead_numbers(data[roles.lead])[0] if roles.lead else xr.Variable((), 0.0)
    length = own.length.set_dims(own.length.sizes | lead.sizes)
    usual = length.median([dim for dim in length.dims if dim not in lead.dims]).transpose(*lead.dims)
    lengths = zip(lead.values.ravel().tolist(), usual.values.ravel().tolist(), strict=True)
    return PeriodSummary(kind, tuple(lengths))


def unlike_leads(ours: PeriodSummary, theirs: PeriodSummary) -> dict[float, tuple[float, float]]:
    """The leads at which two forecasts cover periods of different length, with those lengths."""
    own = dict(theirs.lengths)
    return {
        lead: (length, own[lead])
        for lead, length in ours.lengths
        if lead in own and not np.isclose(length, own[lead], rtol=_SAME_LENGTH)
    }


def refuse_unlike(ours: PeriodSummary, theirs: PeriodSummary, what: str, other: str) -> None:
    """Raise if two forecasts are different statistics, or cover periods of different length at one lead."""
    lengths: list[tuple[float | None, float | None]] = list(unlike_leads(ours, theirs).values())
    if not lengths and None not in (ours.statistic, theirs.statistic) and ours.statistic != theirs.statistic:
        lengths = [(None, None)]
    if lengths:
        raise InputError(
            f"The {what} has {show_length(ours.statistic, lengths[0][0])} where the {other} has "
            f"{show_length(theirs.statistic, lengths[0][1])}. {MAKE_ALIKE}"
        )
