"""Summaries along the last axis, of the entries that count."""

import numpy as np

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled import compiled

_LARGE = 0.8  # the quantile that counts as large
_MOST_LARGE = 5.0


def mean(values: Array, weight: Array) -> Array:
    """The weighted mean. A value without weight may be NaN; without any weight, the mean is zero."""
    total = np.sum(np.where(weight > 0, values * weight, 0.0), axis=-1)
    mass = np.sum(weight, axis=-1)
    return np.asarray(total / np.where(mass > 0, mass, 1))


def as_counts(weight: Array) -> Array:
    """The weights, scaled to sum to the number of equal ones that they are worth (Kish's effective size)."""
    relative = weight / (weight.max(axis=-1, keepdims=True) + 1e-300)
    squares = np.sum(relative**2, axis=-1, keepdims=True) + 1e-300
    return np.asarray(relative * relative.sum(axis=-1, keepdims=True) / squares)


def deviation(values: Array, weight: Array) -> Array:
    """The weighted standard deviation."""
    centred = values - mean(values, weight)[..., None]
    return np.asarray(np.sqrt(mean(centred**2, weight)))


def extremes(values: Array, counts: Array) -> Array:
    """The least and the greatest value that `counts`, along a new last axis; NaN without any."""
    kept = np.where(counts, values, np.nan)
    return np.stack([each.reduce(kept, axis=-1, initial=np.nan) for each in (np.fmin, np.fmax)], axis=-1)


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


def winsorised_mean(sizes: Array, counts: Array) -> Array:
    """The mean of sizes, of which none counts for more than a few times a large one. Zeros set no limit."""
    large = quantiles(sizes, counts & (sizes > 0), np.array([_LARGE]))
    return mean(np.fmin(sizes, _MOST_LARGE * large), counts)


def totals_by(values: Array | float, label: Array, counts: Array, labels: int) -> Array:
    """``(..., group, label)``: the sums of the values that count, by their ``label: (group, case)``.

    `counts` may have further leading axes, and then the `values` may too.
    """
    cases = label.shape[1]
    rows = floats(np.full(cases, values) if np.isscalar(values) else np.asarray(values)).reshape(-1, cases)
    totals = np.zeros((*counts.shape[:-1], labels))
    given = np.require(label, np.intp, ["C", "W"]), np.require(counts, bool, ["C", "W"]).reshape(-1, cases)
    _add_by_label(rows, *given, totals.reshape(-1, labels))
    return totals


@compiled
def _add_by_label(values: Array, label: Array, counts: Array, totals: Array) -> None:
    for row in range(len(counts)):
        own, own_label = values[row % len(values)], label[row % len(label)]
        for case in range(len(own)):
            if counts[row, case]:
                totals[row, own_label[case]] += own[case]


def ratio_by(first: Array, second: Array, label: Array, labels: int) -> Array:
    """``(label,)``: the total of one ``(case,)`` over that of another; one where that is zero."""
    above, below = (np.bincount(label, each, labels) for each in (first, second))
    return np.asarray(np.divide(above, below, out=np.ones(labels), where=below > 0))


def medians_by(values: Array, label: Array, counts: Array, labels: int) -> Array:
    """``(group, label)``: the medians of the values that count; zero without any."""
    order = np.lexsort((values, label, ~counts), axis=1)
    ordered = np.take_along_axis(values, order, axis=1)
    number = totals_by(1.0, label, counts, labels).astype(np.intp)
    start = np.cumsum(number, axis=1) - number
    middles = [np.clip(start + offset, 0, values.shape[1] - 1) for offset in ((number - 1) // 2, number // 2)]
    low, high = (np.take_along_axis(ordered, each, axis=1) for each in middles)
    return np.where(number > 0, (low + high) / 2, 0.0)
