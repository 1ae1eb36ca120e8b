"""Laying observations out on a forecast's cases."""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.errors import InputError
from forecast_recal.labelled import geography, labels, reports
from forecast_recal.labelled.attributes import standard_name
from forecast_recal.labelled.checks import (
    check_distinct,
    check_standard_names,
    check_units,
    check_values,
    refuse_directions,
)
from forecast_recal.labelled.pairing.alignment import Match
from forecast_recal.labelled.pairing.time_matching import MatchRules, match_times
from forecast_recal.labelled.quality_flags import without_quality
from forecast_recal.labelled.roles import Dims, Roles, as_dimension, find_roles
from forecast_recal.labelled.time import durations, times
from forecast_recal.labelled.variables import by_variable


@by_variable
def pair(
    forecast: xr.DataArray,
    observation: xr.DataArray,
    *,
    shift: times.Duration | None = None,
    dims: Dims = None,
) -> xr.DataArray:
    """The observation of each forecast case.

    An observation with no lead, or only a lead of zero, is matched on valid time, and so is one whose runs
    and steps give each valid time once. Others are matched on issue time and lead. Where both sides say
    which period a value covers, the periods are matched. All other dimensions are matched by label.

    A dimension without labels is matched by an identifier that both sides carry, such as ``station_id``. One
    that only the forecast has is broadcast. Latitudes and longitudes match to 0.001°, and longitudes modulo
    360°. A curvilinear grid is matched by those. Two calendars are matched by date. With leads in months, a
    monthly observation is matched by its month, on whatever day it is stamped.

    Args:
        forecast: The forecast whose cases are wanted.
        observation: The observations.
        shift: A duration added to the observation's times first, such as ``"12h"``.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        The observations, with every dimension of the forecast but the members. A case without one is NaN.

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
    if shift is not None and isinstance(observation, xr.DataArray):
        observation = durations.shifted(check_values(observation, "observation"), shift, dims)
    forecast = without_quality(forecast)
    paired, _ = observed_with_match(forecast, roles, observation, dims, takes_directions=True)
    if reports.has_versions(observation):  # A backtest must not take the latest ones for the only ones.
        paired.encoding[reports.KEY] = reports.carried(observation)
    return paired


def observed_with_match(
    forecast: xr.DataArray, roles: Roles, observation: Any, dims: Dims, *, takes_directions: bool = False
) -> tuple[xr.DataArray, Match]:
    """The observation of each case, and where each case stands in the observation."""
    if isinstance(observation, int | float | np.number):
        observation = xr.DataArray(observation)
    observation = check_values(observation, "observation")
    if not takes_directions:
        refuse_directions(observation, "observation")
    check_units(forecast.attrs.get("units"), observation.attrs.get("units"))
    check_standard_names(standard_name(forecast), standard_name(observation), "forecast", "observation")
    labels.check_targets(forecast, observation, "observation")
    found = _match(forecast, roles, observation, dims, MatchRules(is_truth=True))
    sizes = {dim: size for dim, size in forecast.sizes.items() if dim != roles.member}
    values = found.values().set_dims(sizes)
    coords = case_coords(forecast, roles)
    return xr.DataArray(values, coords, name=observation.name, attrs=observation.attrs), found


def describe_unmatched(
    forecast: xr.DataArray, other: xr.DataArray, dims: Dims, rules: MatchRules
) -> list[str]:
    """For each dimension in which some labels find no partner, how many, with an example."""
    roles, notes = find_roles(forecast, dims), []
    found = _match(forecast, roles, other, dims, rules)
    for dim, where in found.indexers.items():
        if (lacking := where < 0).any():
            first = labels.show_place(forecast, labels.first_place(lacking))
            what = " × ".join(map(str, where.dims))
            notes.append(
                f"{int(lacking.sum()):,} of the forecast's {where.size:,} entries of {what} are not in the "
                f"{rules.owner}, first {first}."
            )
        spare = np.setdiff1d(np.arange(found.data.sizes[dim]), where.values)
        if spare.size and dim not in found.timed and where.ndim:
            first = labels.show_place(found.data, {dim: spare[0]})
            notes.append(
                f"{spare.size:,} of {found.data.sizes[dim]:,} entries of {dim} in the {rules.owner} are "
                f"not in the forecast, first {first}."
            )
    return notes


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
    by_day: bool = False,
    timezone: str | None = None,
) -> xr.Variable:
    """Numeric `data` on the forecast's cases, with only the dimensions along which it varies."""
    rules = MatchRules(owner, by_day=by_day, timezone=timezone)
    return _match(forecast, roles, data, dims, rules).values()


def _match(forecast: xr.DataArray, roles: Roles, data: xr.DataArray, dims: Dims, rules: MatchRules) -> Match:
    """Where each of the forecast's cases stands in `data`."""
    owner = rules.owner
    labels.check_scalars(forecast, data, owner)
    own = find_roles(data, dims)
    if own.member in data.dims and data.sizes[own.member] > 1:
        raise InputError(
            f"The {owner} has members, along {own.member!r}. Are the forecast and the {owner} swapped?"
        )
    for ours, theirs in ((roles.time, own.time), (roles.lead, own.lead)):
        is_labelled = ours in forecast.coords and theirs in data.coords
        if ours in forecast.dims and theirs in data.dims and not is_labelled:
            labels.by_position(ours, forecast.sizes[ours], data.sizes[theirs], owner)
    found = match_times(forecast, roles, data, own, rules)
    data, by_site = match_sites(forecast, roles, found.data, tuple(found.indexers), owner)
    return replace(found, data=data, indexers={**found.indexers, **by_site}, timed=tuple(found.indexers))


def match_sites(
    forecast: xr.DataArray, roles: Roles, data: xr.DataArray, timed_dims: Collection[Hashable], owner: str
) -> tuple[xr.DataArray, dict[Hashable, xr.Variable]]:
    """`data`, indexed as the forecast is, and where the forecast's labels stand on its other dimensions."""
    for dim in forecast.dims:  # One site selected from the observation does not stand for all.
        timed = dim in (roles.member, roles.time, roles.lead, roles.valid)
        if not timed and dim in data.coords and data[dim].ndim == 0:
            data = as_dimension(data, str(dim))
    for name, ids in data.coords.items():  # A table is indexed by the ids that a NetCDF file only carries.
        unmatched = ids.ndim == 1 and ids.dims[0] not in (*forecast.dims, *forecast.coords, *timed_dims)
        if unmatched and ids.dims[0] in data.dims and name in forecast.coords and labels.is_identifier(ids):
            data = as_dimension(data, str(name))
    untimed = [dim for dim in data.dims if dim not in timed_dims]
    return data, {dim: _match_dimension(forecast, data, dim, owner) for dim in untimed}


def _match_dimension(forecast: xr.DataArray, data: xr.DataArray, dim: Hashable, owner: str) -> xr.Variable:
    if dim in forecast.dims:
        found = geography.locate(forecast, dim, data, owner)
    elif dim in forecast.coords and dim in data.coords and forecast[dim].ndim <= 1:
        found = labels.match(dim, data[dim], np.atleast_1d(forecast[dim].values), owner)
        labels.check_identifiers(forecast, data, dim, found, owner)
    elif data.sizes[dim] == 1 and not _is_one_of_several(forecast, data, dim):
        labels.check_scalars(forecast, data.isel({dim: 0}), owner)
        return xr.Variable((), 0)
    else:
        advice = "Rename it, or select one entry."
        if geography.is_grid(forecast):
            advice = "Take the grid to those sites with at_sites or --at-sites."
        raise InputError(
            f"The {owner} has the dimension {dim!r}, which the forecast, with {forecast.dims}, lacks. "
            f"{advice}"
        )
    if found.size and (found < 0).all():
        labels.nothing_shared(repr(dim), labels.plain(forecast[dim]), labels.plain(data[dim]), owner)
    return xr.Variable(forecast[dim].dims, found.reshape(forecast[dim].shape))


def _is_one_of_several(forecast: xr.DataArray, data: xr.DataArray, dim: Hashable) -> bool:
    """Whether `dim` names one site, while the forecast has several along a dimension of another name."""
    if geography.is_grid(forecast) and geography.spans(data) == (dim,):
        return True
    return labels.is_identifier(data[dim]) and any(
        size > 1 and other not in data.dims and labels.is_identifier(forecast[other])
        for other, size in forecast.sizes.items()
    )
