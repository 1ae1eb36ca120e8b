"""What a sample says about each case: probabilities, moments, intervals. NaN marks a missing member."""

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics import filling, samples
from forecast_recal.core.numerics.sampling import Kind, Sampling, Stated
from forecast_recal.core.numerics.threads import map_rows

FINE_MEMBERS = 100  # that stand for a smooth distribution. Their CRPS is within 0.1% of its.


def normalised(members: Array, weights: Array) -> tuple[Array, Array]:
    """``(case, member)`` values without NaN, and weights that sum to one; NaN weights without a member."""
    missing = np.isnan(members)
    weights = np.where(missing, 0.0, weights)
    total = weights.sum(1, keepdims=True)
    return np.where(missing, 0.0, members), weights / np.where(total > 0, total, np.nan)


def exceeds(values: Array, threshold: Array, inclusive: bool = False) -> Array:
    """Whether values are above a threshold, or also on it. So is its value in float32: 0.1 means 0.1."""
    with np.errstate(over="ignore"):
        is_on = (values == threshold) | (values == threshold.astype(np.float32))
    return np.asarray(np.where(is_on, inclusive, values > threshold))


def exceedance(members: Array, threshold: Array, weights: Array | None = None, *, inclusive: bool) -> Array:
    """The probability that X `exceeds` ``threshold: (...)``, for ``members, weights: (..., member)``."""

    def probability(members: Array, threshold: Array, weights: Array) -> Array:
        x, w = normalised(members, weights)
        total = np.minimum((w * exceeds(x, threshold[:, None], inclusive)).sum(1), 1.0)
        return np.where(np.isnan(threshold), np.nan, total)

    weights = np.ones(members.shape[-1]) if weights is None else weights
    return map_rows(probability, members, threshold, weights, core=(1, 0, 1))


def mean_change(values: Array) -> Array:
    """The mean absolute change from each known value to the next, for ``values: (..., time)``."""
    positions = np.where(np.isnan(values), 0, np.arange(values.shape[-1]))
    last_known = np.take_along_axis(values, np.maximum.accumulate(positions, axis=-1), axis=-1)
    changes = np.abs(values[..., 1:].astype(float) - last_known[..., :-1])
    return np.asarray(np.nansum(changes, axis=-1) / np.maximum((~np.isnan(changes)).sum(axis=-1), 1))


def moments(members: Array, weights: Array, sampling: Kind) -> tuple[Array, Array]:
    """The mean of ``members: (case, member)``, and the squared error that it has if they are calibrated.

    For m random draws, that is (m + 1) / (m − 1) times their mean squared deviation.
    """
    if isinstance(sampling, Stated):
        members = quantiles_of(sampling, samples.midpoint_levels(FINE_MEMBERS), members, weights)
        weights = np.ones_like(members)
    mean, variance, count = _moments(members, weights)
    if sampling.is_random:
        variance *= (count + 1) / np.maximum(count - 1, 1)
    return mean, variance


@compiled
def _moments(members: Array, weights: Array) -> Array:
    result = np.empty((3, len(members)))
    for case in range(len(members)):
        x, w = members[case], weights[case]
        total = first = second = count = 0.0
        for i in range(len(x)):
            total += 0.0 if np.isnan(x[i]) else w[i]
            first += 0.0 if np.isnan(x[i]) else w[i] * x[i]
            count += 0.0 if np.isnan(x[i]) or w[i] == 0 else 1.0
        for i in range(len(x)):
            second += 0.0 if np.isnan(x[i]) else w[i] * (x[i] - first / total) ** 2
        result[0, case], result[1, case], result[2, case] = first / total, second / total, count
    return result


def quantiles_of(sampling: Kind, levels: Array, members: Array, weights: Array) -> Array:
    """``(case, level)``: the quantiles that values of this kind stand for, at ascending levels."""
    if isinstance(sampling, Stated):
        return filling.fill(members, np.array(sampling.levels), levels)
    if sampling.is_exact:
        return samples.quantiles(members, weights, levels[None])
    return interpolated_quantiles(members, levels, sampling)


def interpolated_quantiles(members: Array, levels: Array, sampling: Sampling) -> Array:
    """``(case, level)``, with each member at the level that its `sampling` gives it."""
    ordered = np.sort(members, axis=1)
    count = (~np.isnan(ordered)).sum(1, keepdims=True)
    position = np.clip(sampling.rank(levels, count) - 1, 0, np.maximum(count - 1, 0))
    below, above = (np.take_along_axis(ordered, f(position).astype(np.intp), 1) for f in (np.floor, np.ceil))
    return np.asarray(below + (above - below) * (position % 1))
