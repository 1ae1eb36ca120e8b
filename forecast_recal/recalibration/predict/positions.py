"""Finding a forecast's leads and sites in a model or in a history."""

from collections.abc import Container, Iterable, Mapping

import numpy as np
import xarray as xr

from forecast_recal.errors import InputError
from forecast_recal.labelled import geography, labels
from forecast_recal.labelled.pairing import alignment
from forecast_recal.labelled.roles import as_dimension, group_dims
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.variable_model import VariableModel

# For each dimension of a model or a history, where the forecast's entries stand along it; −1 if nowhere.
Positions = dict[str, xr.Variable]
_ADVICE = "Select the ones it has, or refit with them, or with that dimension pooled."


def find_groups(model: VariableModel, forecast: CheckedForecast, *, leaves_new: bool) -> Positions:
    """Among the model's groups. `leaves_new` allows new ones, which another fit will serve."""
    spec, skeleton = model.spec, model.series
    if (spec.calendar is None) != (forecast.line.calendar is None):
        raise InputError("One of the model and the forecast has dates, and the other plain numbers as times.")
    labels.check_scalars(forecast.data, skeleton, "model")
    may_be_new = [dim for dim in spec.groups if leaves_new or spec.sizes[dim] > 1]
    elsewhere = spec.site_dims if is_elsewhere(model, forecast) else ()
    dims = [dim for dim in matched_dims(model, forecast) if dim not in elsewhere]
    found = match_groups(forecast, skeleton, dims, spec.lead, "model", _ADVICE, may_be_new)
    along = [
        each for dim in spec.site_dims if dim in forecast.data.coords for each in forecast.data[dim].dims
    ]
    if len(set(along)) < len(along):
        raise InputError(
            f"The model is for a grid of {' and '.join(spec.site_dims)}, and the forecast is a list of "
            "places. Predict on the grid, and then take the result to them with at_sites."
        )
    return found | {dim: xr.Variable((), -1) for dim in elsewhere if dim in spec.groups}


def refuse_all_new(model: VariableModel, forecast: CheckedForecast, found: Positions) -> None:
    """A forecast may be for new stations alone, if the model serves those, but not for a grid elsewhere."""
    spec, data = model.spec, forecast.data
    for dim, where in found.items():
        is_of_grid = dim != spec.lead and geography.is_grid(model.state) and geography.is_grid(data)
        can_serve = (
            dim in spec.pool
            or model.serves_new_places
            or any(each.spec.for_new_places for each in model.backups)
        )
        if where.size and (where < 0).all() and (is_of_grid or not can_serve):
            advice = (
                "Take it to the model's grid with at_sites, or fit on this one." if is_of_grid else _ADVICE
            )
            known = labels.show_labels(labels.plain(model.state[dim]))
            raise InputError(f"The model has not seen any {dim} of the forecast; it has {known}. {advice}")


def is_elsewhere(model: VariableModel, forecast: CheckedForecast) -> bool:
    """Whether it is for places that only their coordinates tell, such as a grid for a model of stations."""
    data, spec = forecast.data, model.spec
    has_own_sites = any(dim in data.dims or dim in data.coords for dim in spec.site_dims)
    is_able = spec.learns_from_nearby and model.serves_new_places
    return is_able and not has_own_sites and geography.find(data) is not None


def find_entries(model: VariableModel, forecast: CheckedForecast, dims: Iterable[str]) -> Positions:
    """Along some of the model's dimensions, where any entry may be new."""
    found = {}
    for dim in dims:
        where = positions(forecast, model.series, dim, dim == model.spec.lead, "model")
        found[dim] = xr.Variable((), -1) if where is None else where
    return found


def matched_dims(model: VariableModel, forecast: CheckedForecast) -> list[str]:
    """The group dimensions, and the one lead or site that a model was fitted on: it serves that one only."""
    spec, skeleton = model.spec, model.state["status"]
    selected = [name for name in skeleton.coords if name == spec.lead or name in forecast.data.dims]
    return list(dict.fromkeys([*spec.groups, *(str(name) for name in selected if not skeleton[name].ndim)]))


def refuse_other_places(model: VariableModel, forecast: CheckedForecast, matched: set[str]) -> None:
    """A further dimension may hold scenarios, but not leads or sites."""
    data, known = forecast.data, matched | set(matched_dims(model, forecast))
    if is_elsewhere(model, forecast):
        known |= set(map(str, geography.spans(data)))
    for dim in group_dims(data, forecast.roles):
        unknown_lead = dim == forecast.lead_dim and model.spec.lead is None
        is_site = labels.is_identifier(data[dim]) or dim in ("lat", "lon", "latitude", "longitude")
        if dim not in known and data.sizes[dim] > 1 and (unknown_lead or is_site):
            raise InputError(
                f"The model has not seen {dim} {labels.show_labels(data[dim].values)}. {_ADVICE}"
            )


def positions(
    forecast: CheckedForecast, other: xr.DataArray, dim: str, is_lead: bool, owner: str
) -> xr.Variable | None:
    """Where the forecast's entries stand along `dim` of `other`: −1 if nowhere, None if unlabelled."""
    data = forecast.data
    if is_lead and forecast.roles.lead is not None:
        return alignment.leads(data[forecast.roles.lead], other[dim], owner)
    if dim in data.dims:
        return xr.Variable(dim, geography.locate(data, dim, other, owner))
    if dim in data.coords and data[dim].ndim <= 1:
        found = labels.match(dim, other[dim], np.atleast_1d(data[dim].values), owner)
        return xr.Variable(data[dim].dims, found.reshape(data[dim].shape))
    return None


def match_groups(
    forecast: CheckedForecast,
    skeleton: xr.DataArray,
    dims: Iterable[str],
    lead: str | None,
    owner: str,
    advice: str,
    may_be_new: Container[str] = (),
) -> dict[str, xr.Variable]:
    """Positions along each of `dims` of the skeleton, whose lead is `lead`. An unseen entry is an error.

    Along the dimensions that `may_be_new`, it gets −1.
    """
    found = {}
    for dim in dims:
        other = as_dimension(skeleton, dim)
        where = positions(forecast, other, dim, dim == lead, owner)
        if where is None and other.sizes[dim] > 1:
            raise InputError(
                f"The {owner} has {dim} {labels.show_labels(other[dim].values)}, and the forecast does "
                f"not say which it is for. Give it a {dim!r} coordinate."
            )
        if where is not None and dim not in may_be_new and (unseen := where.values < 0).any():
            name = forecast.roles.lead if dim == lead else dim
            raise InputError(
                f"The {owner} has not seen {name} "
                f"{labels.show_labels(labels.plain(forecast.data[name])[unseen])}; "
                f"it has {labels.show_labels(labels.plain(other[dim]))}. {advice}"
            )
        if dim in skeleton.dims:
            found[dim] = xr.Variable((), 0) if where is None else where
    return found


def select_or(data: xr.Variable, found: Positions, if_new: float) -> xr.Variable:
    """`select`, with the value `if_new` for an entry that was not found."""
    values = select(data, found)
    for where in found.values():
        if (where.values < 0).any():
            values = values.where(where >= 0, if_new)
    return values


def select(data: xr.Variable, found: Mapping[str, xr.Variable]) -> xr.Variable:
    """Take the matched entries, under the forecast's dimension names."""
    found = {dim: where for dim, where in found.items() if dim in data.dims}
    moved = {
        dim: where.values
        for dim, where in found.items()
        if not np.array_equal(where.values, np.arange(data.sizes[dim]))
    }
    for dim, where in moved.items():
        data = data.isel({dim: where if where.ndim else int(where)})
    data = data.to_base_variable()  # A shallow copy, which leaves a large model's values on disk.
    data.dims = tuple(found[d].dims[0] if d in found else d for d in map(str, data.dims))
    return data
