"""Summaries along the last axis, of the entries that count."""

import numpy as np

from forecast_recal.core.compute import Array


def mean(values: Array, weight: Array) -> Array:
    """The weighted mean. A value without weight may be NaN; without any weight, the mean is zero."""
    total = np.sum(np.where(weight > 0, values * weight, 0.0), axis=-1)
    mass = np.sum(weight, axis=-1)
    return np.asarray(total / np.where(mass > 0, mass, 1))


def deviation(values: Array, weight: Array) -> Array:
    """The weighted standard deviation."""
    centred = values - mean(values, weight)[..., None]
    return np.asarray(np.sqrt(mean(centred**2, weight)))


def extremes(values: Array, counts: Array) -> Array:
    """The least and the greatest value that `counts`, along a new last axis; NaN without any."""
    kept = np.where(counts, values, np.nan)
    return np.stack([np.fmin.reduce(kept, axis=-1), np.fmax.reduce(kept, axis=-1)], axis=-1)


def quantiles(values: Array, counts: Array, levels: Array) -> Array:
    """Interpolated quantiles of the values that are not NaN and count, along a new last axis."""
    ordered = np.sort(np.where(counts, values, np.nan), axis=-1)
    last = np.maximum(np.sum(~np.isnan(ordered), axis=-1, keepdims=True) - 1, 0)
    position = levels * last
    below = np.take_along_axis(ordered, np.floor(position).astype(np.intp), axis=-1)
    above = np.take_along_axis(ordered, np.ceil(position).astype(np.intp), axis=-1)
    return np.asarray(below + (above - below) * (position % 1))


def median(values: Array, counts: Array | bool = True) -> Array:
    """The median of the values that are not NaN and count."""
    return quantiles(values, np.asarray(counts), np.array([0.5]))[..., 0]
