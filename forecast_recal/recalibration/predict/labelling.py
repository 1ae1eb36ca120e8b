"""Step 7: giving the values the user's units, and the labels and attributes of the forecast."""

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.execution.lazy import may_be_any
from forecast_recal.labelled.missing import RANGE_ATTRS
from forecast_recal.labelled.pairing.pairs import case_coords
from forecast_recal.labelled.quantiles import LEVEL_ATTRS, UNORDERED, at_levels
from forecast_recal.labelled.roles import QUANTILE
from forecast_recal.recalibration.capacity import as_shares
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.predict.margins import LEVEL, in_units
from forecast_recal.recalibration.predict.run_inputs import Prepared, Request

# Attributes that describe the raw values or their packing, and would be wrong for the new ones.
_STALE_ATTRS = (*RANGE_ATTRS, "actual_range", "ensemble_sampling", *UNORDERED)
_FLAG_ATTRS = {"long_name": "whether the forecast was recalibrated, and not passed through raw"}


def label(
    values: xr.Variable, prepared: Prepared, recalibrated: xr.Variable, request: Request
) -> xr.DataArray:
    """From the `values` along `LEVEL`: members, or quantiles at the levels of the request or the forecast."""
    forecast, levels = prepared.forecast, request.levels(prepared.forecast)
    if request.is_for_members(forecast):
        return _as_members(
            on_cases(in_units(values, prepared.capacity, prepared.model.spec), forecast), forecast
        )

    ascending, places = np.unique(levels.ravel(), return_inverse=True)
    if forecast.stated is not None and may_be_any(~recalibrated):
        is_constant = values.max(LEVEL, skipna=False) == values.min(LEVEL, skipna=False)
        values = values.where(recalibrated | is_constant, _as_stated(forecast.stated, prepared, ascending))
    result = on_cases(in_units(values, prepared.capacity, prepared.model.spec), forecast).isel(
        {LEVEL: places}
    )
    if forecast.stated is not None and request.quantiles is None:
        result = _with_coords_of(result, forecast.stated, forecast.level_dim)
        return result.transpose(*forecast.stated.dims)
    result = result.rename({LEVEL: QUANTILE}).assign_coords(
        {QUANTILE: (QUANTILE, levels.ravel(), LEVEL_ATTRS)}
    )
    return result if levels.ndim else result.isel({QUANTILE: 0})


def flag(recalibrated: xr.Variable) -> xr.Variable:
    """The coordinate ``recalibrated``."""
    return xr.Variable(recalibrated.dims, recalibrated.data, _FLAG_ATTRS)


def _as_members(result: xr.DataArray, forecast: CheckedForecast) -> xr.DataArray:
    """They keep the labels of the raw members, if they are as many."""
    data, member, count = forecast.data, forecast.member, result.sizes[LEVEL]
    if count == data.sizes[member] and forecast.stated is None:
        result = _with_coords_of(result, data, member)
    else:
        result = result.rename({LEVEL: member}).assign_coords(
            {member: (member, np.arange(count), data[member].attrs)}
        )
    return result.transpose(*data.dims).assign_attrs(ensemble_sampling="quantiles")


def _with_coords_of(result: xr.DataArray, given: xr.DataArray, dim: str) -> xr.DataArray:
    """With the dimension `dim` of the given forecast in place of `LEVEL`."""
    coords = {name: each.variable for name, each in given.coords.items() if dim in each.dims}
    return result.rename({LEVEL: dim}).assign_coords(coords)


def _as_stated(stated: xr.DataArray, prepared: Prepared, levels: Array) -> xr.Variable:
    """A quantile forecast that passes through keeps exactly its values, within the bounds."""
    if prepared.capacity is not None:
        stated = as_shares(stated, prepared.capacity)
    bounds = Bounds.of(*prepared.model.spec.bounds)
    values = at_levels(stated, prepared.forecast.level_dim, levels)
    return xr.Variable([*values.dims[:-1], LEVEL], values.clip(bounds.lower, bounds.upper).data)


def on_cases(values: xr.Variable, forecast: CheckedForecast) -> xr.DataArray:
    """In the order of the forecast's cases, with the values' own dimension last."""
    data = forecast.data
    values = values.transpose(*(dim for dim in data.dims if dim != forecast.member), ...)
    attrs = {key: value for key, value in data.attrs.items() if key not in _STALE_ATTRS}
    result = xr.DataArray(values, case_coords(data, forecast.roles), name=data.name, attrs=attrs)
    return result.drop_vars("recalibrated", errors="ignore")
