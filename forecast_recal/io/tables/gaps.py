"""The steps for which a table of observations has no row, such as days without sales."""

from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal import limits
from forecast_recal.errors import Argument, InputError
from forecast_recal.labelled.roles import Dims, find_roles
from forecast_recal.labelled.time import periods, schedules

FILL = Argument.subject("fill")

# Fewer gaps are more likely lost readings than zeros, and would change little if they were.
_LEAST_GAPS, _LEAST_SHARE = 5, 0.02
_SMALL_COUNT = 5  # Counts that never come so low are far from zero, as a load in whole megawatts is.
_RARE_ZEROS = 0.01  # of those small counts. A sale and its return may leave a zero.


def filled(data: xr.DataArray, rows: xr.DataArray, fill: float, dims: Dims, path: Path) -> xr.DataArray:
    """With `fill` at each step without a row, from a series' first row on. An empty cell stays missing."""
    time = _time_dim(data, dims)
    if time is None:
        raise InputError(FILL, f" needs one time for each row, and {path} has leads or periods.")
    steps = _steps(data, time)
    if steps is None:
        raise InputError(
            FILL,
            f" needs regular times, and those of {path} are not. Add its rows up by day, or by the "
            "forecast's step.",
        )
    has_row = rows.reindex({time: steps}).notnull()
    has_begun = has_row.cumsum(time) > 0
    return data.reindex({time: steps}).where(has_row | ~has_begun, fill)


def refuse_absent_zeros(data: xr.DataArray, rows: xr.DataArray, dims: Dims, path: Path) -> None:
    """Raise for small counts that have gaps and hardly a zero. They may come in packs."""
    time = _time_dim(data, dims)
    values = data.values[data.notnull().values]
    unit = 0 if (values % 1).any() else np.gcd.reduce(values.astype(np.int64))
    small = np.sum((values > 0) & (values <= _SMALL_COUNT * unit))
    lacks_zeros = np.sum(values == 0) < _RARE_ZEROS * small
    if time is None or not lacks_zeros or (steps := _steps(data, time)) is None:
        return
    if steps.dtype.kind == "M":  # A day of the week that never has a row is no gap.
        weekdays = pd.DatetimeIndex(steps).day_of_week
        steps = steps[weekdays.isin(data.indexes[time].day_of_week)]
    has_row = rows.reindex({time: steps}).notnull()
    if has_row.size > steps.size:  # Nor is a step that none of several series has, such as one out of season.
        has_row = has_row.isel({time: has_row.any([dim for dim in has_row.dims if dim != time]).values})
    expected = int((has_row.cumsum(time) > 0).sum())
    gaps = expected - int(has_row.sum())
    if gaps >= max(_LEAST_GAPS, _LEAST_SHARE * expected):
        raise InputError(
            f"The counts in {path} are seldom 0, and {gaps:,} of {expected:,} steps have no row. If no "
            "row means 0, say so with ",
            Argument("fill=0", "--fill 0"),
            ". If it means not observed, give ",
            Argument('fill=float("nan")', "--fill nan"),
            ".",
        )


def _time_dim(data: xr.DataArray, dims: Dims) -> str | None:
    """None unless each value has just one time."""
    roles = find_roles(data, dims)
    return None if roles.lead is not None or periods.has_bounds(data, roles) else roles.time


def _steps(data: xr.DataArray, time: str) -> Any:
    series = prod(size for dim, size in data.sizes.items() if dim != time)
    return schedules.regular(np.sort(data[time].values), most=limits.TABLE_CELLS // series)
