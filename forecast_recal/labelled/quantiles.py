"""Forecasts that are given as quantiles."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal import limits
from forecast_recal.core.arrays import Array
from forecast_recal.errors import InputError, note
from forecast_recal.execution.chunking import map_along
from forecast_recal.labelled import labels
from forecast_recal.labelled.checks import as_array, check_forecast
from forecast_recal.labelled.roles import QUANTILE, Dims, Roles

LEVEL_ATTRS = {"long_name": "quantile level", "units": "1"}
UNORDERED = {"member_order": "none"}  # marks members that are no trajectories
FILLED = "filled in between and beyond the stated ones"
_FILLED_MEMBERS = (50, 200)  # the fewest and the most. The outermost of 50 stand at the levels 0.01 and 0.99.

Levels = float | Sequence[float] | Array


def check_levels(given: Any, option: str) -> Array:
    """Levels that the user asks for, as an array of no or one dimension."""
    levels = as_array(given)
    is_list = levels.dtype.kind in "fiu" and levels.ndim <= 1 and levels.size > 0
    if not (is_list and ((levels >= 0) & (levels <= 1)).all()):
        raise InputError(f"{option} must be levels from 0 to 1, not {given!r}.")
    limits.refuse_above(levels.size, limits.MEMBERS, "quantile levels", "Ask for fewer.")
    return levels.astype(str).astype(float)  # float32 0.1 means 0.1


def levels_of(forecast: xr.DataArray, dim: str) -> Array:
    """The levels along a quantile forecast's dimension, from 0 to 1."""
    whole = 100 if dim.lower().startswith("percentile") else 1
    try:
        levels = np.round(labels.plain(forecast[dim]).astype(str).astype(float) / whole, 10)
    except ValueError:
        levels = np.array([np.nan])
    is_fraction = whole > 1 and levels.size > 1 and levels.max() < 1 / whole
    if dim not in forecast.coords or is_fraction or not ((levels >= 0) & (levels <= 1)).all():
        found = labels.show_labels(forecast[dim].values) if dim in forecast.coords else "none"
        raise InputError(
            f"The labels of {dim!r} are {found}. They must be levels from 0 to 1 along 'quantile', "
            "or from 0 to 100 along 'percentile'."
        )
    labels.refuse_duplicates(levels, f"levels along {dim!r}")
    return np.asarray(levels)


def in_order(forecast: xr.DataArray, dim: str, *, is_scored: bool = False) -> tuple[xr.DataArray, Array]:
    """The forecast with ascending levels and values, and the levels. Missing quantiles are filled in."""
    levels = levels_of(forecast, dim)
    order = np.argsort(levels)
    ascending = forecast if (np.diff(order) == 1).all() else forecast.isel({dim: order})
    sort = partial(_in_order, levels[order], is_scored)
    values = map_along(sort, ascending.variable, dim, {dim: len(levels)})
    return ascending.copy(deep=False, data=values.transpose(*forecast.dims).data), levels[order]


def _in_order(levels: Array, is_scored: bool, values: Array) -> Array:
    from forecast_recal.core.numerics import filling  # Not at the top: --help does without Numba.

    if is_scored and np.isnan(values[~np.isnan(values).all(axis=-1)]).any():
        note(f"Some cases lack some of their quantiles. Those are {FILLED}, and scored.")
    return filling.in_order(values, levels)


def has_gaps(forecast: xr.DataArray, dim: str) -> xr.Variable:
    """The cases that lack some of their quantiles, but not all."""
    is_missing = forecast.variable.isnull()
    found: xr.Variable = is_missing.any(dim) & ~is_missing.all(dim)
    return found


def show_levels(levels: Sequence[float]) -> str:
    """Such as "3 quantiles, from 0.1 to 0.9"."""
    if len(levels) == 1:
        return f"only the quantile at {levels[0]:g}"
    return f"{len(levels)} quantiles, from {min(levels):g} to {max(levels):g}"


def filled(
    ordered: xr.DataArray, dim: str, stated: Array, count: int, member: str = "member"
) -> xr.DataArray:
    """The result of `in_order`, as `count` equally likely members."""
    from forecast_recal.core.numerics.samples import midpoint_levels

    values = _fill(ordered, dim, stated, midpoint_levels(count), member)
    coords = ordered.coords.to_dataset().drop_dims(dim, errors="ignore").coords
    attrs = {**ordered.attrs, **UNORDERED, "ensemble_sampling": "quantiles"}
    result = xr.DataArray(values, coords, name=ordered.name, attrs=attrs)
    result.encoding = ordered.encoding
    return result.transpose(*(member if each == dim else each for each in ordered.dims))


def at_levels(forecast: xr.DataArray, dim: str, wanted: Array) -> xr.Variable:
    """Its quantiles at other ascending levels, along a last dimension ``quantile``."""
    ordered, stated = in_order(forecast, dim)
    return _fill(ordered, dim, stated, wanted, QUANTILE)


def _fill(ordered: xr.DataArray, dim: str, stated: Array, wanted: Array, new_dim: str) -> xr.Variable:
    from forecast_recal.core.numerics import filling

    fill = partial(filling.fill, stated=stated, wanted=wanted)
    return map_along(fill, ordered.variable, dim, {new_dim: len(wanted)})


def check_ensemble(
    forecast: Any, dims: Dims, *, takes_directions: bool = False
) -> tuple[xr.DataArray, Roles, str]:
    """As `check_forecast`, with a quantile forecast filled in as members."""
    data, roles, member = check_forecast(forecast, dims, takes_directions=takes_directions)
    if not roles.has_levels:
        return data, roles, member
    ordered, levels = in_order(data, member)
    return check_forecast(filled(ordered, member, levels, _member_count(levels)), dims)


def _member_count(levels: Array) -> int:
    """Enough members for the outermost to reach the outermost level. It is odd, so one is the median."""
    fewest, most = _FILLED_MEMBERS
    tail = np.clip(min(levels[0], 1 - levels[-1]), 0.5 / most, 0.5 / fewest)
    count = int(np.round(0.5 / tail))
    return count // 2 * 2 + 1
