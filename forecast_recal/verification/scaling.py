"""Scores that do not depend on the size of a series.

After Hyndman and Koehler (2006), doi:10.1016/j.ijforecast.2006.03.001.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from forecast_recal.core.verification.summaries import mean_change
from forecast_recal.errors import InputError
from forecast_recal.execution.mapping import map_cases
from forecast_recal.labelled.checks import check_values
from forecast_recal.labelled.pairing.alignment import take
from forecast_recal.labelled.pairing.pairs import match_sites
from forecast_recal.labelled.roles import Dims, dimension_of, find_roles
from forecast_recal.labelled.time import times
from forecast_recal.labelled.variables import pick
from forecast_recal.verification.paired_forecast import Paired

_TIME = "_time"
_UNLIKE = 10  # A size is unlike the median if it is so many times larger, or smaller.
SCALED = (
    "Each series' scores are divided by the mean absolute change of its observations. "
    "One whose observations never change is left out of them."
)
FLOORED = (
    "Each series' scores are divided by its size, the mean absolute change of its observations. "
    "No size is taken as less than a tenth of the median."
)


def sizes_of(observation: xr.DataArray | xr.Dataset, pairs: Paired, dims: Dims) -> xr.Variable:
    """Each series' mean absolute change from one observation to the next, over the whole record."""
    if (sizes := _mean_changes(observation, pairs, dims)) is None:
        raise InputError("Scaled scores need observations at several times, whose changes they divide by.")
    return sizes


def _mean_changes(observation: xr.DataArray | xr.Dataset, pairs: Paired, dims: Dims) -> xr.Variable | None:
    """None for observations of one time.

    Where several runs share a valid time, the latest one counts. The size is NaN without any change.
    """
    record = check_values(pick(observation, pairs.members.name, "observation", alone=True), "observation")
    roles = find_roles(record, dims)
    roles = replace(roles, time=roles.time or roles.valid)
    if roles.time is None:
        return None
    if roles.time in record.dims:
        record = record.isel({roles.time: record[roles.time].notnull().values})
    line = times.timeline(record, roles)
    valid = line.valid_or_issue
    timed = [dim for dim in record.dims if dim in (*valid.dims, dimension_of(record, roles.lead))]
    sizes = {dim: record.sizes[dim] for dim in timed}
    when, issue = (each.set_dims(sizes).values.ravel() for each in (valid, line.issue))
    latest_first = np.argsort(-issue, kind="stable")
    chosen = latest_first[np.unique(when[latest_first], return_index=True)[1]]
    if len(chosen) < 2:
        return None
    series = xr.DataArray(record.variable.stack({_TIME: timed}).isel({_TIME: chosen}))
    labels = {name: each.variable for name, each in record.coords.items() if not set(each.dims) & set(timed)}
    changes = map_cases(mean_change, series, core=[(_TIME,)]).assign_coords(labels)
    changes, by_site = match_sites(pairs.members, pairs.roles, changes, (), "observation")
    return take(changes.where(changes > 0).variable, by_site)


def floored(sizes: xr.Variable) -> xr.Variable:
    """For a verdict. A series that never changes is kept, and one that hardly does cannot rule the mean."""
    sizes = sizes.compute()
    return sizes.copy(data=np.fmax(sizes.values, _median(sizes) / _UNLIKE))


def unlike_sizes(observation: xr.DataArray, pairs: Paired, dims: Dims) -> xr.Variable | None:
    """The `floored` sizes, if the largest series would rule a mean."""
    if (sizes := _mean_changes(observation, pairs, dims)) is None:
        return None
    sizes = sizes.compute()
    return floored(sizes) if (sizes > _UNLIKE * _median(sizes)).any() else None


def _median(sizes: xr.Variable) -> float:
    """Of the series that change. It is the lower of two, so that a pair can differ."""
    known = sizes.values[~np.isnan(sizes.values)]
    return float(np.quantile(known, 0.5, method="lower")) if known.size else np.nan


def divided(found: Mapping[str, Paired], sizes: xr.Variable | None, units: str = "1") -> dict[str, Paired]:
    """The forecasts and the observations in units of their series' size; as they are without `sizes`."""
    if sizes is None:
        return dict(found)

    def one(data: xr.DataArray) -> xr.DataArray:
        return data.copy(data=(data.variable / sizes).data).assign_attrs(units=units)

    return {name: pairs.transformed(one) for name, pairs in found.items()}
