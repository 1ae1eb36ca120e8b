"""Finding a forecast's leads and sites in a model or in a history."""

from collections.abc import Container, Iterable, Mapping

import numpy as np
import xarray as xr

from forecast_recal.errors import InputError
from forecast_recal.labelled import labels
from forecast_recal.labelled.pairing import alignment
from forecast_recal.labelled.roles import as_dimension
from forecast_recal.recalibration.forecast import CheckedForecast


def positions(
    frame: CheckedForecast, other: xr.DataArray, dim: str, is_lead: bool, owner: str
) -> xr.Variable | None:
    """Where the forecast's entries stand along `dim` of `other`: −1 if nowhere, None if unlabelled."""
    data = frame.data
    if is_lead and frame.roles.lead is not None:
        return alignment.leads(data[frame.roles.lead], other[dim], owner)
    if dim in data.dims:
        return xr.Variable(dim, labels.locate(data, dim, other, owner))
    if dim in data.coords and data[dim].ndim <= 1:
        found = labels.match(dim, other[dim], np.atleast_1d(data[dim].values), owner)
        return xr.Variable(data[dim].dims, found.reshape(data[dim].shape))
    return None


def match_groups(
    frame: CheckedForecast,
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
        where = positions(frame, other, dim, dim == lead, owner)
        if where is None and other.sizes[dim] > 1:
            raise InputError(
                f"The {owner} has {dim} {labels.show_labels(other[dim].values)}, and the forecast does "
                f"not say which it is for. Give it a {dim!r} coordinate."
            )
        if where is not None and dim not in may_be_new and (unseen := where.values < 0).any():
            name = frame.roles.lead if dim == lead else dim
            raise InputError(
                f"The {owner} has not seen {name} "
                f"{labels.show_labels(labels.plain(frame.data[name])[unseen])}; "
                f"it has {labels.show_labels(labels.plain(other[dim]))}. {advice}"
            )
        if dim in skeleton.dims:
            found[dim] = xr.Variable((), 0) if where is None else where
    return found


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
