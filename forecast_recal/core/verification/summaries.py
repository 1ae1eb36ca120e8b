"""What a sample says about each case: chances, moments, quantiles, and where the observation stands in it.

NaN marks a missing member. An observation that ties with members, or falls between two of them, is only known
to lie in a range of levels. Spreading each case evenly over its range gives flat histograms for a calibrated
forecast, without random numbers (Czado et al. 2009, doi:10.1111/j.1541-0420.2009.01191.x).
"""

import numpy as np

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics import filling, samples
from forecast_recal.core.numerics.sampling import Kind, Stated
from forecast_recal.core.numerics.threads import map_rows

FINE_MEMBERS = 100  # that stand for a smooth distribution. Their CRPS is within 0.1% of its.
CLIMATE_WINDOW = 15.5 / 365  # of a year, on either side. It takes in no other month's mean.


def normalised(members: Array, weights: Array) -> tuple[Array, Array]:
    """``(case, member)`` values without NaN, and weights that sum to one; NaN weights without a member."""
    missing = np.isnan(members)
    weights = np.where(missing, 0.0, weights)
    total = weights.sum(1, keepdims=True)
    return np.where(missing, 0.0, members), weights / np.where(total > 0, total, np.nan)


def exceedance(is_over: np.ufunc, members: Array, threshold: Array, weights: Array | None = None) -> Array:
    """The probability that X `is_over` ``threshold: (...)``, for ``members, weights: (..., member)``."""

    def probability(members: Array, threshold: Array, weights: Array) -> Array:
        x, w = normalised(members, weights)
        total = np.minimum((w * is_over(x, threshold[:, None])).sum(1), 1.0)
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
    x, w = normalised(members, weights)
    mean = np.vecdot(w, x)
    variance = np.vecdot(w, (x - mean[:, None]) ** 2)
    if sampling.is_random:
        count = np.count_nonzero(w, axis=1)
        variance *= (count + 1) / np.maximum(count - 1, 1)
    return mean, variance


def quantiles_of(sampling: Kind, levels: Array, members: Array, weights: Array) -> Array:
    """``(case, level)``: the quantiles that values of this kind stand for, at ascending levels."""
    if isinstance(sampling, Stated):
        return filling.fill(members, np.array(sampling.levels), levels)
    if sampling.is_exact:
        return samples.quantiles(members, weights, levels[None])
    ordered = np.sort(members, axis=1)  # Each member stands at the level that its sampling gives it.
    count = (~np.isnan(ordered)).sum(1, keepdims=True)
    position = np.clip(sampling.rank(levels, count) - 1, 0, np.maximum(count - 1, 0))
    below, above = (np.take_along_axis(ordered, f(position).astype(np.intp), 1) for f in (np.floor, np.ceil))
    return np.asarray(below + (above - below) * (position % 1))


def member_levels(
    members: Array, observation: Array, sampling: Kind, side: int | None = None
) -> tuple[Array, Array]:
    """The lowest and highest level of ``observation: (case,)`` among ``members: (case, member)``.

    A tie covers the levels of the quantiles that it equals, and an unknown part of the gap on each side. That
    is taken as half, and as all of an outer gap. With a `side`, it lies as low (0) or as high (1) as it can.
    """
    below, up_to = (members < observation[:, None]).sum(1), (members <= observation[:, None]).sum(1)
    count = (~np.isnan(members)).sum(1)
    count = np.where((count > 0) & ~np.isnan(observation), count, np.nan)
    if sampling.is_random:
        return below / (count + 1), (up_to + 1) / (count + 1)
    is_tied = up_to > below
    lowest = np.where(below == 0, 0, sampling.level(below + 0.5 * is_tied, count))
    highest = np.where(up_to == count, 1, sampling.level(up_to + 1 - 0.5 * is_tied, count))
    if side is not None:
        lowest = np.where(is_tied, sampling.level(below + side, count), lowest)
        highest = np.where(is_tied, sampling.level(up_to + side, count), highest)
    return lowest + 0 * count, highest + 0 * count  # NaN where the count is


def atom_levels(atoms: Array, weights: Array, observation: Array) -> tuple[Array, Array]:
    """P(Y < y) and P(Y ≤ y), for ``atoms, weights: (case, atom)``."""
    x, w = normalised(atoms, weights)
    w[np.isnan(observation)] = np.nan
    return (w * (x < observation[:, None])).sum(1), (w * (x <= observation[:, None])).sum(1)


def bin_shares(lowest: Array, highest: Array, edges: Array) -> Array:
    """The share of each case's range in each bin, ``(case, bin)``; zero for a case whose range is NaN.

    ``edges: (bin + 1,)`` or ``(case, bin + 1)`` run from 0 to 1.
    """
    start = np.minimum(lowest, 1 - 2e-12)[:, None]
    width = np.maximum(highest[:, None] - start, 1e-12)
    return np.asarray(np.nan_to_num(np.diff(np.clip((edges - start) / width, 0, 1), axis=1)))


def climate_quantiles(
    values: Array, years: Array, hours: Array, wanted_years: Array, wanted_hours: Array, count: int
) -> Array:
    """``(wanted, count)``: quantiles of the ``values: (observation,)`` of the same season in other years.

    They are NaN where there are none. Times are in years with a fraction.
    An observation counts for the wanted times that have its hour.
    """
    is_known = ~np.isnan(values + years)
    # On this scale each hour has a stretch of its own, with a copy of the year on either side.
    phase = (years % 1 + 3 * hours)[is_known]
    phases = np.concatenate([phase - 1, phase, phase + 1])
    order = np.argsort(phases)
    centre = wanted_years % 1 + 3 * wanted_hours
    first, last = (
        np.searchsorted(phases[order], centre + side) for side in (-CLIMATE_WINDOW, CLIMATE_WINDOW)
    )
    ordered, their_years = (floats(np.tile(each[is_known], 3)[order]) for each in (values, years))
    return _climate_quantiles(
        ordered, their_years, floats(wanted_years), first, last, samples.midpoint_levels(count)
    )


@compiled
def _climate_quantiles(
    values: Array, years: Array, wanted: Array, first: Array, last: Array, levels: Array
) -> Array:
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
