"""Selecting cases by date."""

import numpy as np
import xarray as xr

from forecast_recal.errors import Argument, InputError
from forecast_recal.labelled import reports
from forecast_recal.labelled.pairing.alignment import as_slice
from forecast_recal.labelled.pairing.pairs import observed_with_match
from forecast_recal.labelled.roles import Dims, find_roles
from forecast_recal.labelled.time import durations, times


def issued_since(forecast: xr.DataArray, since: times.Date, dims: Dims = None) -> xr.DataArray:
    """The forecasts issued at or after `since`."""
    line = times.timeline(forecast, find_roles(forecast, dims))
    kept = line.issue >= times.instant(since, line.calendar, "since")
    if not kept.values.any():
        last = times.show(line.issue.values.max(initial=-np.inf), line.calendar) if kept.size else "none"
        raise InputError(
            f"No forecast was issued since {since}: the last is of {last}. Give an earlier date."
        )
    return _keep(forecast, kept)


def known_by(
    forecast: xr.DataArray,
    observation: xr.DataArray,
    until: times.Date,
    delay: times.Duration | None = None,
    dims: Dims = None,
) -> tuple[xr.DataArray, xr.DataArray]:
    """The forecast and its observations, cut to the cases that were known by `until`."""
    roles = find_roles(forecast, dims)
    line = times.timeline(forecast, roles)
    if line.valid is None:
        raise InputError(
            "The leads are plain steps, so it is unknown which observations were known by a date. "
            "Give them units, with ",
            Argument.named("lead_units"),
            ".",
        )
    now = times.instant(until, line.calendar, "until")
    observation = reports.as_known_at(now, observation)
    paired, found = observed_with_match(forecast, roles, observation, dims)
    known = durations.known_times(line, found.end, durations.delay(delay))
    kept = known <= now
    if not kept.values.any():
        first = times.show(np.nanmin(known.values), line.calendar)
        raise InputError(f"No observation was known by {until}: the first is of {first}. Give a later date.")
    issued = kept.any([dim for dim in kept.dims if dim not in line.issue.dims])
    if issued.ndim == kept.ndim:  # With one lead, the issue times that remain are all verified.
        return _keep(forecast, issued), observation
    paired = paired.where(kept).assign_attrs(observation.attrs)
    return _keep(forecast, issued), _keep(paired, issued)


def _keep(data: xr.DataArray, kept: xr.Variable) -> xr.DataArray:
    """Drop the labels with no case to keep, and blank the other unwanted cases."""
    index = {}
    for dim in kept.dims:
        others = [other for other in kept.dims if other != dim]
        index[dim] = as_slice(np.flatnonzero(kept.any(others).values))
    data, kept = data.isel(index), kept.isel(index)
    return data if kept.values.all() else data.where(kept)
