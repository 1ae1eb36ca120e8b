"""Finding a forecast's times and leads in an observation or a covariate."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.core.arrays import Array
from forecast_recal.errors import InputError
from forecast_recal.labelled import labels
from forecast_recal.labelled.pairing import alignment
from forecast_recal.labelled.pairing.alignment import Match
from forecast_recal.labelled.pairing.period_matching import TimedData, check_periods, match_periods
from forecast_recal.labelled.roles import Roles, as_dimension, dimension_of
from forecast_recal.labelled.time import durations, periods, schedules, times
from forecast_recal.labelled.time.times import DAY, HOUR

_SERIES = "_run_and_step"  # the one dimension of a truth that came by run and step
_REPEATED_TIMES = (
    "If they are those of different stations, give the stations a dimension of their own, as "
    "open_observation does with a CF ragged array. Otherwise keep one of each."
)


@dataclass(frozen=True)
class MatchRules:
    """What is being matched with the forecast, and how."""

    owner: str = "observation"
    # A truth's periods matter, and its runs do not. From a later run, a covariate would leak the future.
    is_truth: bool = False
    by_day: bool = False  # whether data that is stamped at midnight only holds for the whole day
    timezone: str | None = None  # of those days


def match_times(
    forecast: xr.DataArray, roles: Roles, data: xr.DataArray, own: Roles, rules: MatchRules
) -> Match:
    """Along the dimensions of `data` that hold its times and leads."""
    if roles.time is None or not (own.time or own.valid):
        found = Match(data)
        if roles.lead is not None and own.lead is not None:
            found = _match_leads(forecast[roles.lead], data, own.lead, rules.owner)
        if rules.is_truth:
            summaries = periods.outline(forecast, roles), periods.outline(data, own)
            periods.refuse_unlike(*summaries, "forecast", rules.owner)
        return found
    if roles.year and not own.year and not times.has_calendar_years(forecast, roles):
        raise InputError(
            f"The forecast's hindcast years are a count, {labels.show_labels(forecast[roles.year].values)}. "
            f"Label them with calendar years, or give the {rules.owner} the same 'year' dimension."
        )
    line = times.timeline(forecast, roles, hindcast=own.year is None)
    ours = TimedData.of(forecast, roles, line, with_period=rules.is_truth)
    has_lead = own.lead is not None and bool(times.lead_numbers(data[own.lead])[0].values.any())
    # Leads that merely vary along the issue times make no runs.
    time_dim = dimension_of(data, own.time)
    if has_lead and own.time and (time_dim is None or time_dim != dimension_of(data, own.lead)):
        found, theirs = _match_runs(ours, data, own, rules)
    else:
        found, theirs = _match_valid_times(ours, _by_valid_time(ours, data, own, has_lead, rules), rules)
    if not rules.is_truth:
        return found
    found = check_periods(ours, theirs, found)
    if found.end is not None and roles.year and own.year and line.valid is not None:
        in_own_years = _valid(times.timeline(forecast, roles), roles, rules)
        return replace(found, end=found.end - line.valid + in_own_years)
    return found


def _match_leads(wanted: xr.DataArray, data: xr.DataArray, name: str, owner: str) -> Match:
    data = as_dimension(data, name)
    found = alignment.leads(wanted, data[name], owner, units_may_lack=True)
    if found.size and (found < 0).all():
        labels.nothing_shared("lead", wanted.values, data[name].values, owner)
    return Match(data, {name: found})


def _match_runs(
    ours: TimedData, data: xr.DataArray, own: Roles, rules: MatchRules
) -> tuple[Match, TimedData]:
    """On issue time and lead; or on valid time, for a truth that `_is_a_series`."""
    assert own.time is not None
    assert own.lead is not None
    issue, calendar = times.to_numbers(data[own.time])
    runs = alignment.issue_times(ours.line.issue, ours.line.calendar, data[own.time], rules.owner)
    is_dated = calendar is not None and ours.line.valid is not None and not np.isnan(issue.values).any()
    if rules.is_truth and is_dated and own.year is None:
        theirs = TimedData.of(data, own, times.timeline(data, own), with_period=True)
        if _is_a_series(ours, theirs, has_common_run=bool((runs >= 0).any())):
            return _match_valid_times(ours, _as_series(theirs), rules)

    found = Match(data)
    if ours.roles.lead is not None:
        alignment.refuse_lagged_starts(ours.data, ours.roles, own.lead, rules.owner)
        found = _match_leads(_lead_like(ours, data[own.lead]), data, own.lead, rules.owner)
    data = as_dimension(found.data, own.time)
    if runs.size and (runs < 0).all():
        hint = (
            f" The {rules.owner} has leads, so it is matched on issue time and lead. To match it on valid "
            "time, lay it out by that, with one value for each."
        )
        wanted = times.convert(ours.line.issue.values, ours.line.calendar, calendar)
        _nothing_shared("issue time", wanted, issue.values, calendar, rules.owner, hint)
    found = Match(data, {**found.indexers, own.time: runs})
    if not (rules.is_truth and is_dated):
        return found, TimedData(data, own, times.Timeline(issue, None, calendar, False), None)
    return found, TimedData.of(data, own, times.timeline(data, own, hindcast=False), with_period=True)


def _lead_like(ours: TimedData, lead: xr.DataArray) -> xr.DataArray:
    """The forecast's lead. A run within one week does not show whether it counts days or business days."""
    own = ours.data[ours.roles.lead]
    unit, wanted = (times.lead_numbers(each)[1] for each in (own, lead))
    if {unit, wanted} != {"seconds", times.BUSINESS_DAYS}:
        return own
    converted = times.with_leads_in(ours.data, ours.roles, wanted)
    return own if converted is None else converted[ours.roles.lead]


def _is_a_series(ours: TimedData, theirs: TimedData, *, has_common_run: bool) -> bool:
    """Whether to take a truth by run and step as one series in valid time.

    One run or one step of the forecast's own is not: it may be a selection of totals since the start.
    """
    issue, valid = theirs.line.issue, theirs.line.valid
    if valid is None or ours.line.valid is None:
        return False
    keys = valid.values if theirs.period is None else theirs.period_keys(valid.sizes)
    if len(np.unique(keys)) < keys.size:
        return False
    if not has_common_run:
        return True
    wanted = ours.line.valid.copy(data=ours.in_calendar_of(theirs, ours.line.valid))
    run = ours.line.issue.copy(data=ours.in_calendar_of(theirs, ours.line.issue))
    in_own_run = np.isin((wanted + 1j * run).values, (valid + 1j * issue).values).sum()
    in_any_run = np.isin(wanted.values, valid.values).sum()
    return 1 < issue.size < valid.size and bool(in_any_run > in_own_run)


def _as_series(theirs: TimedData) -> TimedData:
    """With the runs and steps along one dimension."""
    assert theirs.line.valid is not None
    dims, data = theirs.line.valid.sizes, theirs.data

    def flat(values: xr.Variable) -> xr.Variable:
        return xr.Variable(_SERIES, values.set_dims(dims).values.ravel())

    coords = {name: c.variable for name, c in data.coords.items() if not set(c.dims) & set(dims)}
    values = data.variable.stack({_SERIES: list(dims)}) if dims else data.expand_dims(_SERIES).variable
    valid = flat(theirs.line.valid)
    period = theirs.period and periods.Period(flat(theirs.period.start), flat(theirs.period.end))
    line = replace(theirs.line, issue=valid, valid=valid)
    series = xr.DataArray(values, coords, attrs=data.attrs)
    series.encoding = data.encoding
    return TimedData(series, theirs.roles, line, period)


def _by_valid_time(
    ours: TimedData, data: xr.DataArray, own: Roles, has_lead: bool, rules: MatchRules
) -> TimedData:
    """Data without runs of its own, with its valid times as a dimension."""
    roles = ours.roles
    if has_lead:
        axis = own.valid or own.time
    elif roles.lead in ours.data.dims and roles.lead not in ours.data.coords and roles.valid is None:
        raise InputError(
            f"The leads have no labels, so the valid times needed to match the {rules.owner} are unknown. "
            f"Label {roles.lead!r} with assign_coords."
        )
    else:
        axis = own.valid if own.valid and data[own.valid].ndim <= 1 else own.time or own.valid
        if own.lead in data.dims and data.sizes[own.lead] == 1:
            data = data.isel({own.lead: 0})
            axis = own.time or axis
    assert axis is not None
    data = as_dimension(data, axis)
    valid, calendar = times.to_numbers(data[axis])
    line = times.Timeline(valid, valid, calendar, False)
    return TimedData.of(data, replace(own, lead=None, valid=axis), line, with_period=rules.is_truth)


def _match_valid_times(ours: TimedData, theirs: TimedData, rules: MatchRules) -> tuple[Match, TimedData]:
    """By period, by the month of a period's middle, or else by time stamp."""
    valid, calendar = _valid(ours.line, ours.roles, rules), theirs.line.calendar
    axis, wanted = theirs.line.issue.dims[0], ours.in_calendar_of(theirs, valid)
    found = match_periods(ours, theirs)
    if found is None and ours.is_monthly and theirs.period and calendar and not theirs.is_restamped:
        found = _by_month((theirs.period.start + theirs.period.end).values / 2, wanted, calendar)
    if found is None or (found < 0).all():
        found = _match_stamps(ours, theirs, wanted, rules)
    if found.size and (found < 0).all():
        hint = ours.example("forecast") + theirs.example(rules.owner)
        if ours.period is None or theirs.period is None:
            shift = durations.applied_shift(theirs.data) if rules.is_truth else None
            hint += _offset_hint(theirs.line.issue.values, wanted, calendar, shift)
        _nothing_shared("valid time", wanted, theirs.line.issue.values, calendar, rules.owner, hint)
    return Match(theirs.data, {axis: xr.Variable(valid.dims, found)}), theirs


def _match_stamps(ours: TimedData, theirs: TimedData, wanted: Array, rules: MatchRules) -> NDArray[np.intp]:
    """Exactly, and then by month or by the day on a local clock."""
    available, calendar = theirs.line.issue.values, theirs.line.calendar
    shown = labels.plain(theirs.data[theirs.line.issue.dims[0]])
    labels.refuse_duplicates(available, f"times in the {rules.owner}", shown, advice=_REPEATED_TIMES)
    if rules.by_day and calendar:
        for days in (available, times.local(available, calendar, rules.timezone)):
            if not np.nansum(days % DAY):
                available = days
                wanted = times.local(wanted, calendar, rules.timezone) // DAY * DAY
                break
    found = alignment.instants(available, wanted, calendar, rules.owner)
    if (found >= 0).all() or calendar is None or ours.roles.lead is None:
        return found
    loose = _by_month(available, wanted, calendar) if ours.is_monthly else _by_local_day(available, wanted)
    return found if loose is None else np.where(found < 0, loose, found)


def _by_month(stamps: Array, wanted: Array, calendar: str) -> NDArray[np.intp] | None:
    """Positions by calendar month, on whatever day the stamps are; None unless each month has one at most."""
    months, wanted_months = times.month_numbers(stamps, calendar), times.month_numbers(wanted, calendar)
    known = months[~np.isnan(months)]
    if not known.size or len(np.unique(known)) < len(known):
        return None
    nearest = _nearest(stamps, wanted)
    if np.any((abs(stamps[nearest] - wanted) < DAY) & (months[nearest] != wanted_months)):
        return None  # The turn of a month on two clocks, which could mean either month.
    return labels.positions(months, wanted_months)


def _by_local_day(stamps: Array, wanted: Array) -> NDArray[np.intp] | None:
    """Positions to within an hour; None unless the stamps are daily on a clock that changes."""
    known = np.sort(stamps[~np.isnan(stamps)])
    hours = np.unique(known % DAY)
    if len(hours) != 2 or np.ptp(hours) not in (HOUR, DAY - HOUR) or np.diff(known).min() < DAY - HOUR:
        return None
    nearest = _nearest(stamps, wanted)
    is_near = (abs(stamps[nearest] - wanted) <= HOUR) & np.isin(wanted % DAY, hours)
    return np.where(is_near, nearest, -1)


def _nearest(stamps: Array, wanted: Array) -> NDArray[np.intp]:
    """The position of the stamp that is nearest to each, or of the earlier of two."""
    order = np.argsort(stamps)[: np.count_nonzero(~np.isnan(stamps))]
    halfway = (stamps[order[:-1]] + stamps[order[1:]]) / 2
    return np.asarray(order[np.searchsorted(halfway, wanted)])


def _offset_hint(stamps: Array, wanted: Array, calendar: str | None, shift: float | None) -> str:
    """Say how far apart two interleaved sets of times are, and what each shift would pair.

    The stamps have been moved by `shift` seconds already. It is None where that option cannot move them.
    """
    if calendar is None or np.isnan(stamps).all():
        return ""
    inside = wanted[(wanted > np.nanmin(stamps) - DAY) & (wanted < np.nanmax(stamps) + DAY)]
    if not inside.size:
        return ""
    gaps = (inside - stamps[_nearest(stamps, inside)]).round(3)
    offsets, counts = np.unique(gaps, return_counts=True)
    offset, step = offsets[counts.argmax()], schedules.usual_step(stamps)
    hint = f" They are offset by {times.show_duration(abs(offset))}."
    if shift is None:
        return f"{hint} If both mean the same times, give them the same labels."
    example, advised = inside[gaps == offset][0], _as_option(shift + offset)
    hint += (
        f" If the observation of {times.show(example - offset - shift, calendar)} is what the forecast for "
        f'{times.show(example, calendar)} means, move it with pair(shift="{advised}") or '
        f"--observation-shift {advised}."
    )
    if np.isnan(step):
        return hint
    other = shift + offset - np.sign(offset) * step
    hint += f" If that of {times.show(example - other, calendar)} is, shift by {_as_option(other)}."
    is_paired = np.isin((inside - offset).round(3), stamps.round(3))
    if (~is_paired & (abs(gaps) < step / 4)).any():
        hint += " Some have another offset, and a shift leaves them out. To keep all, use .dt.round instead."
    return hint


def _as_option(seconds: float) -> str:
    """In the longest unit that gives it exactly."""
    count = round(seconds * 1000)
    sizes = {"h": 3_600_000, "min": 60_000, "s": 1000, "ms": 1}
    unit = next(unit for unit, size in sizes.items() if count % size == 0)
    return f"{count // sizes[unit]}{unit}"


def _valid(line: times.Timeline, roles: Roles, rules: MatchRules) -> xr.Variable:
    if line.valid is None:
        raise InputError(
            f"The leads are plain steps, so the valid times needed to match the {rules.owner} are unknown. "
            f'Give them units, as in forecast[{roles.lead!r}].attrs["units"] = "hours", '
            "or with --lead-units."
        )
    return line.valid


def _nothing_shared(what: str, ours: Any, theirs: Any, calendar: str | None, owner: str, hint: str) -> None:
    ours, theirs = (times.to_dates(np.unique(side[~np.isnan(side)]), calendar) for side in (ours, theirs))
    labels.nothing_shared(what, ours, theirs, owner, hint)
