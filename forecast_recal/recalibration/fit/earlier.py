"""How much each series changed from one observation to the next, before its first forecast.

A few forecasts say little of the size of a series' errors. Its earlier observations say more.
"""

from collections.abc import Mapping
from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.arrays import Array
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.execution.chunking import map_along
from forecast_recal.labelled.pairing.indexers import Match, take
from forecast_recal.labelled.time import times

_ITEM = "_earlier_item"
_MOST_OBSERVATIONS = 100

UNKNOWN = xr.Variable(_ITEM, np.zeros(2))


def changes(observed: Match, bounds: Bounds, runs: Mapping[str, Array]) -> xr.Variable:
    """For each site, `Cases.earlier_changes`: before all that is paired with these `runs`, or with any."""
    if len(observed.timed) != 1 or observed.timed[0] not in observed.data.coords:
        return UNKNOWN
    (time,) = observed.timed
    stamps = times.to_numbers(observed.data[time])[0].values
    paired = observed.indexers[time].isel(runs, missing_dims="ignore").values
    first = stamps[paired[paired >= 0]].min(initial=np.inf)
    earlier = np.argsort(stamps)[: np.sum(stamps < first)][-_MOST_OBSERVATIONS:]
    if len(earlier) < 2 or np.isinf(first):
        return UNKNOWN
    values = take(observed.data.variable, observed.indexers | {time: xr.Variable("_earlier", earlier)})
    return map_along(partial(_changes, bounds), values, "_earlier", {_ITEM: 2})


def _changes(bounds: Bounds, values: Array) -> Array:
    steps = np.abs(np.diff(bounds.to_latent(values), axis=-1))
    is_known = np.isfinite(steps)
    return np.stack([is_known.sum(axis=-1), masked.winsorised_mean(steps, is_known)], axis=-1)
