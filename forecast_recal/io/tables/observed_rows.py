"""What the rows of a table of observations say beside their values.

A value may come in several versions, each with the date on which it was published. A step may have no row,
as a day without sales has none.
"""

from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from forecast_recal import limits
from forecast_recal.errors import Argument, InputError
from forecast_recal.io.tables import cells
from forecast_recal.io.tables.columns import TIME_ROLES, Column
from forecast_recal.io.tables.pivot import Pivot
from forecast_recal.io.tables.sorted_columns import sort_columns
from forecast_recal.io.tables.table import Table
from forecast_recal.io.tables.written_dates import dates
from forecast_recal.labelled.reports import PUBLISHED, VALUES, VERSION
from forecast_recal.labelled.roles import Dims, find_roles
from forecast_recal.labelled.time import periods, schedules, times

AS_OF = "as_of"
FILL = Argument.subject("fill")

# Fewer gaps are more likely lost readings than zeros, and would change little if they were.
_LEAST_GAPS, _LEAST_SHARE = 5, 0.02
_SMALL_COUNT = 5  # Counts that never come so low are far from zero, as a load in whole megawatts is.
_RARE_ZEROS = 0.01  # of those small counts. A sale and its return may leave a zero.


def latest_rows(table: Table) -> tuple[Table, Any]:
    """The latest version of each row, without the column ``as_of``. Any other table stays as it is.

    With it comes a frame, or None, that says of each given row when it was published, and of which of those
    latest rows it is a version.
    """
    if (title := table.titles.get(AS_OF)) is None:
        return table, None
    codes, found = dates(table, title, table.options.timezone)
    published = pd.Series(times.to_numbers(xr.Variable("row", found.at(codes).utc))[0].values)
    rest = replace(table, frame=table.frame.drop(columns=title))
    measured = sort_columns(rest, needs_time=True).measured
    keys = pd.DataFrame({each.title: _key(rest, each) for each in rest.columns if each not in measured})
    versions = keys.assign(**{AS_OF: published})
    repeats = versions[versions.duplicated(keep=False)]  # A later file may repeat the rows of an earlier one.
    values = {each.title: cells.text(rest.frame[each.title].iloc[repeats.index]) for each in measured}
    if len(repeats.assign(**values).drop_duplicates()) > len(repeats.drop_duplicates()):
        raise InputError(
            f"{table.path} has several rows for one time and one {title!r}, so their versions cannot be told "
            "apart. If columns of numbers name the series, end their titles in _id."
        )
    row = keys.groupby(list(keys), sort=False).ngroup()
    latest = published.groupby(row).idxmax().to_numpy()
    return replace(rest, frame=rest.frame.iloc[latest]), pd.DataFrame({"row": row, PUBLISHED: published})


def _key(table: Table, column: Column) -> NDArray[Any]:
    """What tells its cells apart. Files may spell one time in several ways."""
    if column.role not in TIME_ROLES:
        return cells.text(table.frame[column.title])
    codes, found = dates(table, column.title, "UTC")
    return found.utc[codes]


def spread_versions(versions: Any, pivot: Pivot) -> dict[str, xr.DataArray]:
    """That frame, with the column `VALUES`, as arrays. A version that changes nothing is left out."""
    versions = versions.sort_values(["row", PUBLISHED])
    changes = versions[(versions["row"].diff() != 0) | (versions[VALUES].diff() != 0)]
    numbers = changes.groupby("row").cumcount()
    shape = len(pivot.table.frame), numbers.max() + 1
    limits.refuse_above(shape[0] * shape[1], limits.TABLE_CELLS, "versions of values", "Keep fewer.")
    arrays = {}
    for name in (VALUES, PUBLISHED):
        by_row = np.full(shape, np.nan)
        by_row[changes["row"], numbers] = changes[name]
        spread = pivot.spread(by_row, repeats=True).rename(_columns=VERSION)
        arrays[name] = spread.assign_coords({VERSION: np.arange(shape[1])})
    return arrays


def filled(data: xr.DataArray, rows: xr.DataArray, fill: float, dims: Dims, path: Path) -> xr.DataArray:
    """With `fill` at each step without a row, from a series' first row on. An empty cell stays missing."""
    time = _time_dim(data, dims)
    if time is None:
        raise InputError(FILL, f" needs one time for each row, and {path} has leads or periods.")
    steps = _steps(data, time)
    if steps is None:
        advice = "Add its rows up by day, or by the forecast's step."
        raise InputError(FILL, f" needs regular times, and those of {path} are not. {advice}")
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
