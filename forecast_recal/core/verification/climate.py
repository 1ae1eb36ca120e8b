"""The distribution of what was observed at the same time of year, in other years."""

import numpy as np

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics.samples import midpoint_levels

WINDOW = 15.5 / 365  # of a year, on either side. It takes in no other month's mean.


def quantiles(
    values: Array, years: Array, hours: Array, wanted_years: Array, wanted_hours: Array, count: int
) -> Array:
    """``(wanted, count)``: equally likely members, from ``values: (observation,)``; NaN where there are none.

    Times are in years with a fraction. An observation counts for the wanted times that have its hour.
    """
    is_known = ~np.isnan(values + years)
    # On this scale each hour has a stretch of its own, with a copy of the year on either side.
    phase = (years % 1 + 3 * hours)[is_known]
    phases = np.concatenate([phase - 1, phase, phase + 1])
    order = np.argsort(phases)
    centre = wanted_years % 1 + 3 * wanted_hours
    first, last = (np.searchsorted(phases[order], centre + side) for side in (-WINDOW, WINDOW))
    ordered, their_years = (floats(np.tile(each[is_known], 3)[order]) for each in (values, years))
    return _quantiles(ordered, their_years, floats(wanted_years), first, last, midpoint_levels(count))


@compiled
def _quantiles(values: Array, years: Array, wanted: Array, first: Array, last: Array, levels: Array) -> Array:
    out, sample = np.full((len(wanted), len(levels)), np.nan), np.empty(len(values))
    for case in range(len(wanted)):
        size = 0
        for i in range(first[case], last[case]):
            if abs(years[i] - wanted[case]) > 0.5:
                sample[size] = values[i]
                size += 1
        if size:
            sample[:size].sort()
            for k in range(len(levels)):
                out[case, k] = sample[int(np.ceil(levels[k] * size)) - 1]
    return out
