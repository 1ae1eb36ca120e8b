"""Values that pile up on the least or the greatest of them, as dry days do on zero."""

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.bounds import Bounds

_FEWEST = 10  # values on one end,
_LEAST_SHARE = 0.05  # and their share of all, from which it looks like a limit


def at_ends(
    values: Array, weight: Array, *, fewest: float = _FEWEST, least_share: float = _LEAST_SHARE
) -> Array:
    """``(..., 2)``: the two ends along the last axis, where they are point masses, and else infinite.

    Values with no `weight` do not count.
    """
    counted = np.where(weight > 0, values, np.nan)
    ends = []
    for extreme, unbounded in ((np.fmin, -np.inf), (np.fmax, np.inf)):
        end = extreme.reduce(counted, axis=-1)
        on_end = counted == end[..., None]
        share = np.sum(weight * on_end, axis=-1) / np.sum(weight, axis=-1)
        is_mass = (on_end.sum(axis=-1) >= fewest) & (share >= least_share)
        ends.append(np.where(is_mass, end, unbounded))
    return np.stack(ends, axis=-1)


def as_bounds(values: Array, **thresholds: float) -> Bounds:
    """`at_ends` of all the values that are not NaN."""
    flat = values.ravel()
    return Bounds(*at_ends(flat, ~np.isnan(flat), **thresholds).tolist())
