"""Files that hold one run by its valid times, as Delft-FEWS writes them."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from forecast_recal.errors import InputError
from forecast_recal.labelled.roles import NAMES, STANDARD_NAMES, Dims, as_dimension, find_roles
from forecast_recal.labelled.time import times

ISSUE, LEAD = "issue_time", "lead_time"
# Marks leads that were worked out from a file's valid times, while its pieces are joined.
_DERIVED = {"derived": "from valid times"}


def with_scalar_issue_time(dataset: xr.Dataset, dims: Dims) -> xr.Dataset:
    """Beside a dimension of valid times, one issue time holds for every variable."""
    roles = find_roles(dataset, dims)
    if roles.lead is not None or roles.time not in dataset.dims or roles.valid not in dataset.dims:
        return dataset
    if dataset.sizes[roles.time] == 1:
        return dataset.squeeze(roles.time)
    if not any(roles.time in data.dims for data in dataset.values()):
        raise InputError(
            f"The file has {dataset.sizes[roles.time]} issue times in {roles.time!r}, and no variable says "
            "which it belongs to. Save one file for each run."
        )
    return dataset


def bare_times(data: xr.DataArray, dims: Dims) -> Hashable | None:
    """The name of its times, if it has no others and no leads, and nothing calls them issue times."""
    roles = find_roles(data, dims)
    name = roles.time or roles.valid
    if name is None or roles.lead or (roles.time and roles.valid) or data[name].ndim > 1:
        return None
    is_named = name.lower() in NAMES["time"] and name.lower() not in NAMES["valid"]
    is_marked = data[name].attrs.get("standard_name") == STANDARD_NAMES["time"]
    return None if is_named or is_marked or name == (dims or {}).get("time") else name


def issued_at_origin(data: xr.DataArray, dims: Dims) -> xr.DataArray | None:
    """By lead, as a run that was issued on the date that its `bare_times` count from, if they do."""
    name = bare_times(data, dims)
    if name is None or "units" not in data[name].encoding or not times.are_dates(data[name]):
        return None
    stated = {key: value for key, value in data[name].encoding.items() if key in ("units", "calendar")}
    origin = xr.coders.CFDatetimeCoder().decode(xr.Variable((), 0, stated)).values
    if origin.dtype.kind != data[name].dtype.kind:  # It lies centuries before them.
        return None
    data = as_dimension(data, str(name))
    valid = data[name].assign_attrs(standard_name=STANDARD_NAMES["valid"]).variable
    issue = xr.Variable((), origin, {"standard_name": STANDARD_NAMES["time"]})
    return by_lead(data.assign_coords({name: valid, ISSUE: issue}), ISSUE, str(name))


def by_lead(data: xr.DataArray, issue: str, valid: str) -> xr.DataArray:
    """One run, with leads in place of its dimension of valid times."""
    seconds = times.to_numbers(data[valid])[0] - times.to_numbers(data[issue])[0]
    lead = xr.Variable(valid, times.to_timedeltas(seconds.values), _DERIVED)
    return data.assign_coords({LEAD: lead}).swap_dims({valid: LEAD})


def from_issue_time_on(data: xr.DataArray) -> xr.DataArray:
    """Without the values before the issue time, with which a hydrological model warms up."""
    if LEAD not in data.dims or not data[LEAD].attrs.items() >= _DERIVED.items():
        return data
    leads = data[LEAD].values
    data = data.assign_coords({LEAD: leads})
    is_past = leads < np.timedelta64(0, "s")
    if not is_past.any() or is_past.all():
        return data
    return data.isel({LEAD: ~is_past})
