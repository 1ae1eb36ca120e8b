"""Keeping values in a stated order, by sorting them (Chernozhukov et al. 2010, doi:10.3982/ECTA7880)."""

import numpy as np

from forecast_recal.core.arrays import Array


def sorted_by(order: Array, values: Array) -> Array:
    """The values, ascending along the positions `order` of their last axis. NaN keeps its place."""
    arranged = values[..., order]
    ascending = np.sort(arranged)
    arranged[~np.isnan(arranged)] = ascending[~np.isnan(ascending)]
    return arranged[..., np.argsort(order)]


def sorted_within(lower: Array, upper: Array, values: Array) -> Array:
    """Likewise from first to last, where each position has its own bounds."""
    lowest, highest = np.maximum.accumulate(lower), np.minimum.accumulate(upper[::-1])[::-1]
    return np.asarray(np.clip(sorted_by(np.arange(len(lower)), values), lowest, highest))
