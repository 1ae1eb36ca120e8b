"""Observations that come in several versions, each with the date on which it was published."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from forecast_recal import limits
from forecast_recal.errors import InputError
from forecast_recal.io.tables import cells
from forecast_recal.io.tables.columns import Column
from forecast_recal.io.tables.dates import dates
from forecast_recal.io.tables.pivot import Pivot
from forecast_recal.io.tables.sorted_columns import sort_columns
from forecast_recal.io.tables.table import Table
from forecast_recal.labelled.reports import PUBLISHED, VALUES, VERSION
from forecast_recal.labelled.time import times

AS_OF = "as_of"


def latest_rows(table: Table) -> tuple[Table, Any]:
    """The latest version of each row, without the column ``as_of``. Any other table stays as it is.

    With it comes a frame, or None, that says of each given row when it was published, and of which of those
    latest rows it is a version.
    """
    title = next((each.title for each in table.columns if each.name == AS_OF), None)
    if title is None:
        return table, None
    codes, found = dates(table, title, table.options.timezone, local=False, keys=())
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
    if column.role not in ("time", "valid", "clock"):
        return cells.text(table.frame[column.title])
    codes, found = dates(table, column.title, "UTC", local=False, keys=())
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
