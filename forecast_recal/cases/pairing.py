"""Laying observations out on a forecast's cases."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.cases import labels, times
from forecast_recal.cases.roles import Dims, Roles, as_dimension, dimension_of, find_roles
from forecast_recal.cases.validation import check_distinct, check_units, check_values
from forecast_recal.cases.variables import by_variable
from forecast_recal.errors import InputError

Indexers = dict[Hashable, xr.Variable]  # For each dimension of the observation, positions on the cases.


@by_variable
def pair(
    forecast: xr.DataArray,
    observation: xr.DataArray,
    *,
    shift: times.Duration | None = None,
    dims: Dims = None,
) -> xr.DataArray:
    """The observation of each forecast case, NaN where there is none.

    An observation with a lead coordinate is matched on issue time and lead. One with no lead, or only a
    lead of zero, is matched on valid time. All other dimensions are matched by label.

    Args:
        forecast: The forecast whose cases are wanted.
        observation: The observations.
        shift: A duration added to the observation's times first, such as ``"12h"``.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Examples:
        >>> import pandas as pd
        >>> days = pd.date_range("2020-01-01", periods=3)
        >>> coords = {"time": days[:2], "lead": pd.to_timedelta(["1D", "2D"])}
        >>> forecast = xr.DataArray(np.zeros((2, 2)), coords).expand_dims(member=3)
        >>> pair(forecast, xr.DataArray([10.0, 11.0, 12.0], {"time": days})).values.tolist()
        [[11.0, 12.0], [12.0, nan]]
    """
    if not isinstance(forecast, xr.DataArray):
        check_values(forecast, "forecast")
    check_distinct(forecast, roles := find_roles(forecast, dims))
    return observed(forecast, roles, observation, dims, shift=shift)


def observed(
    forecast: xr.DataArray, roles: Roles, observation: Any, dims: Dims, *, shift: times.Duration | None = None
) -> xr.DataArray:
    """`pair`, for a forecast whose roles are known. The result has every dimension but the member."""
    if isinstance(observation, int | float | np.number):
        observation = xr.DataArray(observation)
    observation = check_values(observation, "observation")
    check_units(forecast.attrs.get("units"), observation.attrs.get("units"))
    sizes = {dim: size for dim, size in forecast.sizes.items() if dim != roles.member}
    paired = lay_out(forecast, roles, observation, dims, shift=shift).set_dims(sizes)
    return xr.DataArray(paired, case_coords(forecast, roles), name=observation.name, attrs=observation.attrs)


def case_coords(forecast: xr.DataArray, roles: Roles) -> xr.Coordinates:
    """The forecast's coordinates, without those of its members."""
    of_members = [name for name, c in forecast.coords.items() if roles.member in (name, *c.dims)]
    return forecast.coords.to_dataset().drop_vars(of_members).coords


def lay_out(
    forecast: xr.DataArray,
    roles: Roles,
    data: xr.DataArray,
    dims: Dims,
    *,
    owner: str = "observation",
    shift: times.Duration | None = None,
    by_day: bool = False,
    timezone: str | None = None,
) -> xr.Variable:
    """Numeric `data` on the forecast's cases, with only the dimensions along which it varies.

    With `by_day`, data stamped at midnight only holds for the whole valid day in `timezone`.
    """
    labels.check_scalars(forecast, data, owner)
    own = find_roles(data, dims)
    if own.member in data.dims and data.sizes[own.member] > 1:
        raise InputError(
            f"The {owner} has members, along {own.member!r}. Are the forecast and the {owner} swapped?"
        )
    for ours, theirs in ((roles.time, own.time), (roles.lead, own.lead)):
        _refuse_unlabelled(forecast, ours, data, theirs, owner)
    indexers: Indexers = {}
    if roles.time is not None and (own.time or own.valid):
        data, indexers = _match_times(forecast, roles, data, own, owner, shift, by_day, timezone)
    elif shift is not None:
        raise InputError(f"shift needs times in both the forecast and the {owner}.")
    elif roles.lead is not None and own.lead is not None:
        data, indexers = _match_leads(forecast, roles.lead, data, own.lead, owner)

    for dim in forecast.dims:  # One site selected from the observation does not stand for all.
        timed = dim in (roles.member, roles.time, roles.lead, roles.valid)
        if not timed and dim in data.coords and data[dim].ndim == 0:
            data = as_dimension(data, str(dim))
    for name, ids in data.coords.items():  # A table is indexed by the ids that a NetCDF file only carries.
        unmatched = ids.ndim == 1 and ids.dims[0] not in (*forecast.dims, *forecast.coords, *indexers)
        if unmatched and ids.dims[0] in data.dims and name in forecast.coords and labels.is_identifier(ids):
            data = as_dimension(data, str(name))
    for dim in data.dims:
        if dim not in indexers:
            indexers[dim] = _match_dimension(forecast, data, dim, owner)
    return _take(data.variable, indexers)


def _refuse_unlabelled(
    forecast: xr.DataArray, name: str | None, data: xr.DataArray, own_name: str | None, owner: str
) -> None:
    """Times or leads without labels are matched by position, which takes equal lengths."""
    if name in forecast.dims and own_name in data.dims:
        ours, theirs = forecast.sizes[name], data.sizes[own_name]
        if ours != theirs and not (name in forecast.coords and own_name in data.coords):
            raise InputError(
                f"{name!r} has {ours} entries in the forecast and {theirs} in the {owner}, and no labels on "
                "both sides to match them by. Add labels with assign_coords."
            )


def _match_dimension(forecast: xr.DataArray, data: xr.DataArray, dim: Hashable, owner: str) -> xr.Variable:
    if dim in forecast.dims:
        found = labels.locate(forecast, dim, data, owner)
    elif dim in forecast.coords and dim in data.coords and forecast[dim].ndim <= 1:
        found = labels.match(dim, data[dim], np.atleast_1d(forecast[dim].values), owner)
        labels.check_identifiers(forecast, data, dim, found, owner)
    elif data.sizes[dim] == 1 and not _is_one_of_several(forecast, data, dim):
        labels.check_scalars(forecast, data.isel({dim: 0}), owner)
        return xr.Variable((), 0)
    else:
        raise InputError(
            f"The {owner} has the dimension {dim!r}, which the forecast, with {forecast.dims}, lacks. "
            "Rename it, or select one entry."
        )
    if found.size and (found < 0).all():
        labels.nothing_shared(repr(dim), labels.plain(forecast[dim]), labels.plain(data[dim]), owner)
    return xr.Variable(forecast[dim].dims, found.reshape(forecast[dim].shape))


def _is_one_of_several(forecast: xr.DataArray, data: xr.DataArray, dim: Hashable) -> bool:
    """Whether `dim` names one site, while the forecast has several along a dimension of another name."""
    return labels.is_identifier(data[dim]) and any(
        size > 1 and other not in data.dims and labels.is_identifier(forecast[other])
        for other, size in forecast.sizes.items()
    )


def _match_leads(
    forecast: xr.DataArray, name: str, data: xr.DataArray, own_name: str, owner: str
) -> tuple[xr.DataArray, Indexers]:
    data = as_dimension(data, own_name)
    (ours, unit), (theirs, own_unit) = times.lead_numbers(forecast[name]), times.lead_numbers(data[own_name])
    labels.refuse_duplicates(theirs.values, f"leads in the {owner}", data[own_name].values)
    as_numbers = "m" not in (forecast[name].dtype.kind, data[own_name].dtype.kind)
    if unit != own_unit and as_numbers and "steps" in (unit, own_unit):  # Units on one side only.
        ours, theirs, unit = forecast[name].variable, data[own_name].variable, own_unit
    found = labels.positions(theirs.values, ours.values)
    if unit != own_unit or (found.size and (found < 0).all()):
        hint = "" if unit == own_unit else f" One side counts in {unit}, the other in {own_unit}."
        labels.nothing_shared("lead", forecast[name].values, data[own_name].values, owner, hint)
    return data, {own_name: xr.Variable(ours.dims, found)}


def _match_times(
    forecast: xr.DataArray,
    roles: Roles,
    data: xr.DataArray,
    own: Roles,
    owner: str,
    shift: times.Duration | None,
    by_day: bool,
    timezone: str | None,
) -> tuple[xr.DataArray, Indexers]:
    if roles.year and not own.year and not times.has_calendar_years(forecast, roles):
        raise InputError(
            f"The forecast's hindcast years are a count, {labels.show_labels(forecast[roles.year].values)}. "
            f"Label them with calendar years, or give the {owner} the same 'year' dimension."
        )
    line = times.timeline(forecast, roles, hindcast=own.year is None)
    indexers: Indexers = {}
    if own.lead is not None and times.lead_numbers(data[own.lead])[0].values.any():
        what, wanted, axis = "issue time", line.issue, own.time
        if axis is None or dimension_of(data, own.lead) == (dimension_of(data, axis) or ""):
            what, wanted, axis = "valid time", _valid(line, roles, owner), own.valid or axis
        elif roles.lead is not None:
            data, indexers = _match_leads(forecast, roles.lead, data, own.lead, owner)
    else:
        if roles.lead in forecast.dims and roles.lead not in forecast.coords and roles.valid is None:
            raise InputError(
                f"The leads have no labels, so the valid times needed to match the {owner} are unknown. "
                f"Label {roles.lead!r} with assign_coords."
            )
        what, wanted = "valid time", _valid(line, roles, owner)
        axis = own.valid if own.valid and data[own.valid].ndim <= 1 else own.time or own.valid
        if own.lead in data.dims and data.sizes[own.lead] == 1:
            data = data.isel({own.lead: 0})
            axis = own.time or axis
    assert axis is not None
    data = as_dimension(data, axis)

    theirs, calendar = times.to_numbers(data[axis])
    labels.refuse_duplicates(theirs.values, f"times in the {owner}", labels.plain(data[axis]))
    stamps, ours = theirs.values, wanted.values
    if shift is not None and calendar is None and isinstance(shift, int | float):
        stamps = stamps + shift
    elif shift is not None:
        stamps = stamps + times.duration(shift, "shift")
    ours = times.convert(ours, line.calendar, calendar)
    if by_day and calendar and what == "valid time":
        for days in (stamps, times.local(stamps, calendar, timezone)):
            if not np.nansum(days % times.DAY):
                stamps, ours = days, times.local(ours, calendar, timezone) // times.DAY * times.DAY
                break
    found = labels.positions(stamps, np.asarray(ours))
    if calendar is None and (stamps % 1).any():  # Fractions of years are rounded in different ways.
        found = labels.match(axis, stamps, np.ravel(ours), owner).reshape(found.shape)
    if found.size and (found < 0).all():
        shown = (
            times.to_dates(np.unique(side[~np.isnan(side)]), calendar) for side in (np.ravel(ours), stamps)
        )
        labels.nothing_shared(what, next(shown), next(shown), owner, _offset_hint(ours, stamps, calendar))
    return data, {**indexers, axis: xr.Variable(wanted.dims, found)}


def _valid(line: times.Timeline, roles: Roles, owner: str) -> xr.Variable:
    if line.valid is None:
        raise InputError(
            f"The leads are plain steps, so the valid times needed to match the {owner} are unknown. "
            f'Give them units, as in forecast[{roles.lead!r}].attrs["units"] = "hours", '
            "or with --lead-units."
        )
    return line.valid


def _offset_hint(ours: NDArray[Any], theirs: NDArray[Any], calendar: str | None) -> str:
    """Say how far apart two interleaved sets of times are."""
    theirs = np.sort(theirs[~np.isnan(theirs)])
    if calendar is None or not theirs.size:
        return ""
    inside = np.ravel(ours)[np.ravel((ours > theirs[0] - times.DAY) & (ours < theirs[-1] + times.DAY))]
    if not inside.size:
        return ""
    after = np.searchsorted(theirs, inside)
    gaps = inside - theirs[np.clip([after - 1, after], 0, len(theirs) - 1)]
    offsets, counts = np.unique(np.where(abs(gaps[0]) <= abs(gaps[1]), *gaps), return_counts=True)
    offset = offsets[counts.argmax()]
    shift = f"{offset / 3600:g}h"
    return (
        f" They are offset by {times.show_duration(abs(offset))}. If they mean the same periods, move the "
        f'observation with pair(shift="{shift}") or --observation-shift {shift}.'
    )


def _take(values: xr.Variable, indexers: Indexers) -> xr.Variable:
    """Index one axis at a time, which dask does cheaply, and put NaN where a position is −1."""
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
