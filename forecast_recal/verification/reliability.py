"""How often an event happens, given its forecast probability."""

import numpy as np
import xarray as xr
from scipy.special import ndtri

from forecast_recal.labelled.checks import check_count
from forecast_recal.verification.events import Event, probability_of
from forecast_recal.verification.grouping import Grouping
from forecast_recal.verification.inputs import Paired

_Z = ndtri(0.975)
_MOST_BINS = 100  # Each takes a copy of all cases.
_ROUNDING = 1e-9  # A probability on an edge belongs to the bin above, however it was rounded.


def reliability_of(pairs: Paired, event: Event, bins: int) -> xr.Dataset:
    """By `bin`: the `count` of cases, mean `probability`, and observed `frequency` from `lower` to `upper`.

    That is Wilson's 95% interval (1927, doi:10.1080/01621459.1927.10502953). The sites and leads of one issue
    time share their weather, so together they count as one case.
    """
    probability, happened = probability_of(pairs, event)
    bins = check_count(bins, "bins", _MOST_BINS)
    index = (probability * bins + _ROUNDING).clip(max=bins - 1) // 1
    inside = (index == xr.DataArray(np.arange(bins), dims="bin")) & happened.notnull()
    grouping = Grouping.of(probability, pairs.roles, list(map(str, probability.dims)), pairs.case_weights)
    times = grouping.issue().dims if pairs.roles.time else probability.dims
    by_time = (inside * grouping.weights).sum([dim for dim in probability.dims if dim not in times])
    squares = (by_time**2).sum(times)
    cases = by_time.sum(times) ** 2 / squares.where(squares > 0)  # Kish's effective number

    frequency = grouping.mean(happened.where(inside))
    shrinkage = _Z**2 / cases
    centre = (frequency + shrinkage / 2) / (1 + shrinkage)
    margin = (shrinkage * frequency * (1 - frequency) + shrinkage**2 / 4) ** 0.5 / (1 + shrinkage)
    curve = {
        "count": (inside & (grouping.weights > 0)).sum(probability.dims),
        "probability": grouping.mean(probability.where(inside)),
        "frequency": frequency,
        "lower": centre - margin,
        "upper": centre + margin,
    }
    return xr.Dataset(curve)
