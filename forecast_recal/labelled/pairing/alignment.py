"""Where a forecast's leads and issue times stand among those of anything else, and the values there.

Observations, covariates, models, histories and other forecasts are all aligned here. A position of −1 means
that there is no partner.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.errors import InputError
from forecast_recal.labelled import geography, labels
from forecast_recal.labelled.roles import Roles
from forecast_recal.labelled.time import times

Indexers = dict[Hashable, xr.Variable]  # for each dimension of an array, positions on the cases


@dataclass(frozen=True)
class Match:
    """Where a forecast's cases stand in `data`."""

    data: xr.DataArray
    indexers: Indexers = field(default_factory=dict)
    refused: xr.Variable | None = None  # the cases whose partner covers another period
    end: xr.Variable | None = None  # of each case's period, in the forecast's calendar
    timed: tuple[Hashable, ...] = ()  # the dimensions of `data` that hold times or leads
    states_periods: bool = False  # whether both sides do, so that they are known to agree

    def values(self) -> xr.Variable:
        """The data on the cases, as float64."""
        values = take(self.data.variable, self.indexers)
        return values if self.refused is None else values.where(~self.refused)


def as_slice(positions: NDArray[np.intp]) -> NDArray[np.intp] | slice:
    """A run of positions as a slice, which copies nothing and lets dask read only what is wanted."""
    is_run = (np.diff(positions) == 1).all()
    return slice(int(positions[0]), int(positions[-1]) + 1) if is_run else positions


def take(values: xr.Variable, indexers: Indexers) -> xr.Variable:
    """Index one axis at a time, which dask does cheaply, and put NaN where a position is −1."""
    whole = {
        dim: xr.Variable(dim, np.arange(size)) for dim, size in values.sizes.items() if dim not in indexers
    }
    indexers = whole | indexers
    dims = [dim for name in values.dims for dim in indexers[name].dims]
    if len(set(dims)) < len(dims):
        raise InputError(
            f"Cannot match {values.dims} to the forecast: give each of issue time and lead its own dimension."
        )
    data = values.data
    for axis, name in enumerate(values.dims):
        flat = indexers[name].values.ravel()
        if not np.array_equal(flat, np.arange(data.shape[axis])):
            data = data[(slice(None),) * axis + (np.maximum(flat, 0),)]
    result = xr.Variable(dims, data.reshape([size for name in values.dims for size in indexers[name].shape]))
    result = result.astype(np.float64, copy=False)
    for indexer in indexers.values():
        if (indexer.values < 0).any():
            result = result.where(indexer >= 0)
    return result


def leads(
    wanted: xr.DataArray, available: xr.DataArray, owner: str, *, units_may_lack: bool = False
) -> xr.Variable:
    """However each side writes them. With `units_may_lack`, plain numbers match numbers in any unit."""
    ours, theirs, _ = _comparable(wanted, available, owner, units_may_lack=units_may_lack)
    labels.refuse_duplicates(theirs.values, f"leads in the {owner}", available.values)
    return xr.Variable(wanted.dims, labels.positions(theirs.values.ravel(), ours.values))


def _comparable(
    wanted: xr.DataArray, available: xr.DataArray, owner: str, *, units_may_lack: bool
) -> tuple[xr.Variable, xr.Variable, str | None]:
    """Both leads as numbers, with the unit that they share. Without one, they are the bare labels."""
    (ours, unit), (theirs, own_unit) = times.lead_numbers(wanted), times.lead_numbers(available)
    are_numbers = "m" not in (wanted.dtype.kind, available.dtype.kind)
    if unit != own_unit and not (units_may_lack and are_numbers and "steps" in (unit, own_unit)):
        raise InputError(
            f"The forecast's leads count in {unit}, and those of the {owner} in {own_unit}. "
            "Give both the same units."
        )
    if _count_differently(wanted.name, available.name):
        _check_beside_forecast_month(available if times.counts_months_from_one(wanted.name) else wanted)
    return (ours, theirs, unit) if unit == own_unit else (wanted.variable, available.variable, None)


def _count_differently(lead: Hashable, other_lead: Hashable) -> bool:
    """Whether just one of two leads is a ``forecastMonth``."""
    return len({times.counts_months_from_one(name) for name in (lead, other_lead) if name is not None}) > 1


def _check_beside_forecast_month(lead: xr.DataArray) -> None:
    """Object if the first entry of another lead suggests that it counts otherwise than it is taken to."""
    numbers, unit = times.lead_numbers(lead)
    first = numbers.values.min(initial=np.inf)
    if unit == "steps" and first == 0:
        raise InputError(
            f"A forecastMonth counts from 1, and {lead.name!r} has a 0 and no units. If that is the month of "
            'the start, give it the units "months".'
        )
    if unit == "months" and first == 1 and numbers.size > 1:  # One lead may be a selection.
        raise InputError(
            f"{lead.name!r} begins at 1 month, beside a forecastMonth, so it may count from 0 or from 1. If "
            "its 1 is the month of the start, rename it to forecastMonth. If not, add 1 to it first."
        )


def refuse_lagged_starts(forecast: xr.DataArray, roles: Roles, other_lead: Hashable, owner: str) -> None:
    """After a lagged start, forecastMonth 1 is the next month, and a lead of 0 months is still this one."""
    if not _count_differently(roles.lead, other_lead) or roles.time is None:
        return
    issue, calendar = times.to_numbers(forecast[roles.time])
    if calendar is None:
        return
    is_lagged = (times.first_forecast_month(issue, calendar) > issue).values
    if is_lagged.any():
        raise InputError(
            f"The forecast has {roles.lead!r} and the {owner} {other_lead!r}. They count from different "
            f"months in a run that starts within one, such as that of "
            f"{times.show(issue.values[is_lagged][0], calendar)}. Give both the same kind of lead."
        )


def with_leads_like(data: xr.DataArray, name: str, like: xr.DataArray, owner: str) -> xr.DataArray:
    """With its lead `name` counted as the lead `like` is, so that it may take that one's name."""
    lead = data[name]
    if labels.is_text(lead) or labels.is_text(like):
        return data
    _, months, unit = _comparable(like, lead, owner, units_may_lack=True)
    if unit != "months" or _scale(lead) == _scale(like):
        return data
    at_zero, per_label = _scale(like)
    numbers = (months.values - at_zero) / per_label
    if not (numbers % 1).any():
        numbers = numbers.astype(int)
    attrs = {key: value for key, value in lead.attrs.items() if key != "units"}
    if "units" in like.attrs:
        attrs["units"] = like.attrs["units"]
    return data.assign_coords({name: (lead.dims, numbers, attrs)})


def _scale(lead: xr.DataArray) -> tuple[float, float]:
    """The months that the label 0 of a lead stands for, and those from one whole label to the next."""
    months, _ = times.lead_numbers(xr.DataArray([0, 1], name=lead.name, attrs=lead.attrs))
    zero, one = months.values
    return zero, one - zero


def issue_times(
    wanted: xr.Variable, calendar: str | None, available: xr.DataArray, owner: str
) -> xr.Variable:
    """The `wanted` ones are numbers in a `calendar`, as `times.to_numbers` gives them."""
    theirs, own_calendar = times.to_numbers(available)
    labels.refuse_duplicates(theirs.values, f"times in the {owner}", labels.plain(available))
    ours = times.convert(wanted.values, calendar, own_calendar)
    return xr.Variable(wanted.dims, instants(theirs.values.ravel(), ours, own_calendar, owner))


def instants(
    available: NDArray[np.float64], wanted: NDArray[np.float64], calendar: str | None, owner: str
) -> NDArray[np.intp]:
    """Among times that are numbers in one calendar."""
    if calendar is None and (available % 1).any():  # Fractions of years are rounded in different ways.
        return labels.match("time", available, np.ravel(wanted), owner).reshape(np.shape(wanted))
    return labels.positions(available, np.asarray(wanted))


def of_role(role: str, wanted: xr.DataArray, available: xr.DataArray, owner: str) -> xr.Variable:
    """`issue_times` for the role "time", and otherwise `leads`."""
    if role == "time":
        return issue_times(*times.to_numbers(wanted), available, owner)
    return leads(wanted, available, owner)


def along(
    dim: Hashable, forecast: xr.DataArray, roles: Roles, other: xr.DataArray, owner: str
) -> NDArray[np.intp]:
    """On a dimension that both have under one name, whatever it holds."""
    is_labelled = dim in forecast.coords and dim in other.coords
    is_text = labels.is_text(forecast[dim]) and labels.is_text(other[dim])
    if dim not in (roles.time, roles.lead) or not is_labelled or is_text:
        return geography.locate(forecast, dim, other, owner)
    if dim == roles.time:
        return np.asarray(of_role("time", forecast[dim], other[dim], owner).values)
    return np.asarray(leads(forecast[dim], other[dim], owner, units_may_lack=True).values)
