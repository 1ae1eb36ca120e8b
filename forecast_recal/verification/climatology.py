"""The forecast that knows only the season and the hour."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core.numerics.samples import USUAL_MEMBERS
from forecast_recal.core.verification import summaries
from forecast_recal.errors import InputError
from forecast_recal.execution.mapping import Arrays, Output, map_groups
from forecast_recal.labelled.checks import check_units, check_values, refuse_directions
from forecast_recal.labelled.pairing import alignment
from forecast_recal.labelled.pairing.alignment import take
from forecast_recal.labelled.pairing.pairs import case_coords, match_sites
from forecast_recal.labelled.quantiles import UNORDERED
from forecast_recal.labelled.roles import Dims, Roles, dimension_of, find_roles
from forecast_recal.labelled.time import schedules, times
from forecast_recal.labelled.variables import (
    by_variable,
)

_PAST, _WHEN = "_past", "_when"
_DAILY, _MONTHLY = 23 * times.HOUR, times.SHORTEST_MONTH  # the shortest such steps
_KEPT_ATTRS = ("units", "units_metadata", "standard_name", "long_name", "cell_methods")


def climatology(
    observation: xr.DataArray | xr.Dataset, like: xr.DataArray | xr.Dataset, *, dims: Dims = None
) -> xr.DataArray | xr.Dataset:
    """A reference ensemble, from the observations of the same season and hour in other years.

    It takes the site's observations within 15 days of the valid date, or in the same month for monthly
    ones, and leaves out the half year on either side. Observations by lead count only for their own lead.
    Later years count too, so a trend flatters it.

    Args:
        observation: The whole record. It need not reach the forecast's times.
        like: The forecast whose cases are wanted.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        An ensemble of 50 quantiles on the cases of `like`. It is NaN where there are no such observations.

    Examples:
        >>> from forecast_recal import simulate
        >>> forecast, observation = simulate.temperature(times=800, leads=2, stations=1)
        >>> dict(climatology(observation, forecast[-10:]).sizes)
        {'time': 10, 'lead_time': 2, 'station': 1, 'member': 50}
    """
    result: xr.DataArray | xr.Dataset = _of_variable(like, observation, dims)
    return result


@by_variable
def _of_variable(like: xr.DataArray | xr.Dataset, observation: Any, dims: Dims) -> xr.DataArray:
    forecast, observation = check_values(like, "forecast"), check_values(observation, "observation")
    refuse_directions(forecast, "forecast")
    refuse_directions(observation, "observation")
    check_units(forecast.attrs.get("units"), observation.attrs.get("units"))
    roles = find_roles(forecast, dims)
    line = times.timeline(forecast, roles)
    if line.valid is None:
        raise InputError("A climatology needs valid times. Give the leads their units.")
    values, valid, lead = _record(observation, forecast, roles, line.calendar, dims)
    if lead:
        wanted, place = line.valid, {}
    else:  # Many cases share a valid time.
        distinct, position = np.unique(line.valid.values, return_inverse=True)
        wanted = xr.Variable(_WHEN, distinct)
        place = {_WHEN: line.valid.copy(data=position.reshape(line.valid.shape))}

    step = schedules.usual_step(valid.values)
    past_years, wanted_years = (_years(each, line.calendar, step) for each in (valid, wanted))
    past_hours, wanted_hours = (_hours(each, line.calendar, step) for each in (valid, wanted))
    years = np.append(past_years, wanted_years)
    if np.nanmax(years) - np.nanmin(years) < 1 - summaries.CLIMATE_WINDOW:
        raise InputError("A climatology needs observations from other years, and there is less than one.")
    member = "member" if roles.has_levels or roles.member is None else roles.member
    members = map_groups(
        _members,
        {"wanted_years": wanted_years, "wanted_hours": wanted_hours},
        {"members": Output({member: USUAL_MEMBERS}, per_case=True)},
        per_group={"values": values, "years": past_years, "hours": past_hours},
        groups=[str(dim) for dim in values.dims if dim != _PAST],
        cases=[str(dim) for dim in wanted.dims if dim not in lead],
    )["members"].isel(place)
    sizes = {dim: size for dim, size in forecast.sizes.items() if dim != roles.member} | {
        member: USUAL_MEMBERS
    }
    attrs = {key: value for key, value in (observation.attrs | forecast.attrs).items() if key in _KEPT_ATTRS}
    attrs |= {"ensemble_sampling": "quantiles", **UNORDERED}
    result = xr.DataArray(
        members.set_dims(sizes), case_coords(forecast, roles), name=forecast.name, attrs=attrs
    )
    return result.assign_coords(
        {member: (member, np.arange(USUAL_MEMBERS), {"standard_name": "realization"})}
    )


def _record(
    data: xr.DataArray, forecast: xr.DataArray, roles: Roles, calendar: str | None, dims: Dims
) -> tuple[xr.Variable, xr.Variable, tuple[str, ...]]:
    """The observations along `_PAST` and the forecast's own dimensions, and their times in its calendar.

    Then comes the dimension of the forecast's leads, if each lead has its own record.
    """
    own = find_roles(data, dims)
    if own.time in data.dims:
        data = data.isel({own.time: data[own.time].notnull().values})
    line = times.timeline(data, own)
    if line.valid is None:
        raise InputError("A climatology needs the observations' valid times. Give their leads units.")
    valid = line.valid.copy(data=times.convert(line.valid.values, line.calendar, calendar))
    has_repeats = len(np.unique(valid.values)) < valid.size
    by_lead: dict[Hashable, xr.Variable] = {}
    dim = dimension_of(data, own.lead)
    if dim and roles.lead and (has_repeats or _is_run_alike(line, times.timeline(forecast, roles))):
        by_lead[dim] = alignment.leads(
            forecast[roles.lead], data[own.lead], "observation", units_may_lack=True
        )
    timed = [dim for dim in valid.dims if dim not in by_lead]
    data, by_site = match_sites(forecast, roles, data, valid.dims, "observation")
    values = take(data.variable.stack({_PAST: timed}), {**by_site, **by_lead})
    lead = tuple(str(dim) for where in by_lead.values() for dim in where.dims)
    return values, take(valid.stack({_PAST: timed}), by_lead), lead


def _is_run_alike(line: times.Timeline, ours: times.Timeline) -> bool:
    """Whether observations by run and step have the forecast's hours of issue and its leads.

    Others, such as a reanalysis, are one series in valid time.
    """
    assert ours.valid is not None
    assert line.valid is not None
    has_hours = np.isin(ours.issue.values % times.DAY, line.issue.values % times.DAY).all()
    has_leads = np.isin((ours.valid - ours.issue).values, (line.valid - line.issue).values).all()
    return bool(has_hours and has_leads)


def _years(valid: xr.Variable, calendar: str | None, step: float) -> xr.Variable:
    """Times in years. They are counted in whole months if the observations' `step` is that long."""
    if calendar is None:
        return valid
    if step >= _MONTHLY:
        return valid.copy(data=times.month_numbers(valid.values, calendar) / 12)
    return valid / times.year_length(calendar)


def _hours(valid: xr.Variable, calendar: str | None, step: float) -> xr.Variable:
    """The hour of the day, or zero if the observations' `step` is a day or more."""
    has_hours = calendar is not None and step < _DAILY
    return valid // times.HOUR % 24 * has_hours


def _members(arrays: Arrays) -> Arrays:
    return {"members": summaries.climate_quantiles(**arrays, count=USUAL_MEMBERS)}
