"""Running totals as amounts from one lead to the next."""

from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.errors import Argument, InputError
from forecast_recal.labelled import units
from forecast_recal.labelled.checks import check_distinct, holds_directions, refuse, refuse_directions
from forecast_recal.labelled.prepare import preparation
from forecast_recal.labelled.roles import Dims, Roles, as_dimension, dimension_of, find_roles
from forecast_recal.labelled.time import cell_bounds, durations, periods, times
from forecast_recal.labelled.variables import Data

# Packing lets a total of water fall a little: by this share, or by this many millimetres.
_NOISE, _WATER_NOISE = 0.01, 0.15
_STATE_UNITS = ("K", "Pa", "m s-1", "W m-2")  # What these measure does not add up over time.


def deaccumulate(forecast: Data, *, reset_every: times.Duration | None = None, dims: Dims = None) -> Data:
    """Totals since the start, or since the last reset, as totals since the previous lead.

    The leads' bounds say where a total starts; `open_forecast` reads them from GRIB and CF files. Without
    any, totals start at lead zero, and a total of water that falls is an error. A model that is fitted on
    the result takes this step itself. If a lead is missing, the next total covers a longer period than the
    model was fitted on, so the model issues NaN there, and flags it.

    Args:
        forecast: Members, or a point forecast. In a Dataset, all variables with leads but those whose
            ``cell_methods`` name another statistic than a sum, or whose units are a state's, such as K.
        reset_every: For totals without bounds that start again, such as ``"6h"``.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        The amount in each period, with the periods as the leads' bounds. A lead of zero covers no time, and
        is dropped. Lazy data stays lazy.

    Examples:
        >>> import pandas as pd
        >>> totals = xr.DataArray([0.0, 2.0, 2.0, 7.0], {"step": pd.to_timedelta([0, 6, 12, 18], "h")})
        >>> deaccumulate(totals).values.tolist()
        [2.0, 0.0, 5.0]
    """
    reset = None if reset_every is None else durations.fixed(reset_every, "reset_every")
    return preparation.each_variable(partial(amounts, reset, dims), forecast, partial(_is_total, dims))


def _is_total(dims: Dims, data: xr.DataArray) -> bool:
    roles = find_roles(data, dims)
    own_units = str(data.attrs.get("units") or "1")
    is_state = holds_directions(data) or any(units.conversion(own_units, each) for each in _STATE_UNITS)
    kind = periods.statistic(data, roles)
    return roles.lead is not None and (kind == periods.SUM or (kind is None and not is_state))


def amounts(reset: float | None, dims: Dims, data: xr.DataArray) -> xr.DataArray:
    """`deaccumulate` of one variable, with the time between resets in seconds."""
    refuse_directions(data, "forecast")
    roles = _checked_roles(data, dims)
    assert roles.lead is not None
    totals = data if data[roles.lead].ndim else as_dimension(data, roles.lead)
    dim = str(dimension_of(totals, roles.lead))
    totals = totals.sortby(roles.lead)
    numbers, unit = times.lead_numbers(totals[roles.lead])
    if reset is not None and unit != "seconds":
        raise InputError('reset_every needs leads that are durations. Give them units, such as "hours".')
    ends = numbers.values
    stated = _stated_starts(totals, roles, dim, ends) if unit == "seconds" else None
    if unit == "months" and (vertices := cell_bounds.vertices(totals, roles.lead)):
        stated, ends = (times.lead_numbers(totals[name])[0].values for name in vertices)
    starts = stated if stated is not None else _assumed_starts(ends, reset)

    # Each total loses that of the previous lead, if that started at the same time.
    kept = np.flatnonzero(ends > starts)
    if not kept.size:
        raise InputError("The forecast has only totals over no time, as at lead zero. Give it later leads.")
    before = np.roll(kept, 1)
    goes_on = (starts[kept] == starts[before]) & (before < kept)
    if stated is None and not data[roles.lead].ndim:
        raise InputError("deaccumulate needs the run's other leads too, or bounds that say what one covers.")
    earlier = totals.variable.isel({dim: before}).where(xr.Variable(dim, goes_on), 0)
    if stated is None and ends[0] == 0:  # A total may have begun before the run.
        is_first = xr.Variable(dim, kept == kept[0])
        earlier = earlier.where(~is_first, totals.variable.isel({dim: 0}).fillna(0))
    result = _differences(totals.isel({dim: kept}), earlier, may_reset=stated is None)
    if unit == "seconds" or stated is not None:
        new_starts = np.where(goes_on, ends[before], starts[kept])
        result = _with_periods(result, roles, dim, new_starts, ends[kept])
    if periods.statistic(data, roles) is None:
        result.attrs["cell_methods"] = f"{data.attrs.get('cell_methods', '')} {roles.lead}: sum".strip()
    result = result if data[roles.lead].ndim else result.isel({dim: 0})
    return preparation.noted(result, data, deaccumulate=True, reset_every=reset)


def _checked_roles(data: xr.DataArray, dims: Dims) -> Roles:
    roles = find_roles(data, dims)
    if roles.lead not in data.coords or data[roles.lead].ndim > 1:
        raise InputError(
            f"No leads to deaccumulate along, among {data.dims}. Name them with ",
            Argument.entry("dims", "lead", "NAME"),
            ".",
        )
    if roles.has_levels:
        raise InputError("The difference of two quantiles is no quantile. Deaccumulate the members instead.")
    if (kind := periods.statistic(data, roles)) not in (None, periods.SUM):
        held = periods.show_length(kind, None)
        raise InputError(f"The forecast holds {held}, and no total to deaccumulate.")
    check_distinct(data, roles)
    return roles


def _assumed_starts(ends: Array, reset: float | None) -> Array:
    if reset is None:
        return np.zeros(len(ends))
    return np.asarray(np.maximum(np.ceil(ends / reset) - 1, 0) * reset)


def _stated_starts(totals: xr.DataArray, roles: Roles, dim: str, ends: Array) -> Array | None:
    """The lead at which each total starts, in seconds, if bounds say so."""
    if vertices := cell_bounds.vertices(totals, roles.lead):
        first, second = (times.lead_numbers(totals[name])[0] for name in vertices)
        length = abs(second - first)
    elif period := periods.stated_period(totals, roles):
        length = period.length
    else:
        return None
    length = length.set_dims({**length.sizes, dim: len(ends)})
    runs = [each for each in length.dims if each != dim]
    if (length.max(runs) != length.min(runs)).any():
        raise InputError("The periods of the totals differ between runs. Deaccumulate each kind by itself.")
    return np.asarray(ends - length.max(runs).values)


def _differences(totals: xr.DataArray, earlier: xr.Variable, *, may_reset: bool) -> xr.DataArray:
    as_water = units.conversion("mm", str(totals.attrs.get("units") or "1"))
    least_noise = _WATER_NOISE * as_water.factor if as_water else 0.0
    subtract = partial(_subtract, least_noise)
    values = xr.apply_ufunc(subtract, totals.variable, earlier, dask="parallelized", keep_attrs=False)
    result = totals.copy(deep=False, data=values.transpose(*totals.dims).data)
    if not (may_reset and as_water) or _is_signed(totals):
        return result
    example = Argument('reset_every="6h"', "--reset-every 6h")
    advice = "Is it deaccumulated already? If it starts again, say how often, as in ", example, "."
    return refuse(result, partial(np.greater, 0), "A total falls from one lead to the next", *advice)


def _is_signed(totals: xr.DataArray) -> bool:
    """Whether it is a flux of water that can go both ways."""
    names = (totals.name, totals.attrs.get("standard_name"), totals.attrs.get("long_name"))
    return any("evapo" in str(name).lower() for name in names)


def _subtract(least_noise: float, totals: Array, earlier: Array) -> Array:
    """An amount of water that is only a little below zero is zero."""
    amounts = totals.astype(np.result_type(totals, np.float32)) - earlier
    if least_noise:
        is_noise = amounts >= -np.maximum(least_noise, _NOISE * earlier)
        amounts[is_noise & (amounts < 0) & (totals >= -least_noise)] = 0
    return np.asarray(amounts)


def _with_periods(data: xr.DataArray, roles: Roles, dim: str, starts: Array, ends: Array) -> xr.DataArray:
    """As the bounds of the lead, in place of any others."""
    for name in filter(None, (roles.valid, roles.time, roles.lead)):
        data = data.drop_vars(cell_bounds.vertices(data, name))
    lead = data[roles.lead]
    data = data.assign_coords({roles.lead: times.as_durations(lead)})
    if times.lead_numbers(lead)[1] == "months":
        vertices = [xr.Variable(dim, each, {"units": "months"}) for each in (starts, ends)]
    else:
        vertices = [xr.Variable(dim, times.to_timedeltas(each)) for each in (starts, ends)]
    bounded: xr.DataArray = cell_bounds.with_vertices(data, roles.lead, vertices)
    return bounded
