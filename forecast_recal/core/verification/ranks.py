"""Where an observation stands in its forecast, as a range of probability levels.

An observation that ties with members, or falls between two of them, is only known to lie in a range of
levels. Spreading each case evenly over its range gives flat histograms for a calibrated forecast, without
random numbers. NaN marks a missing member.

After Czado et al. (2009), doi:10.1111/j.1541-0420.2009.01191.x.
"""

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.sampling import Kind
from forecast_recal.core.verification.summaries import normalised


def rank_edges(count: int, sampling: Kind) -> Array:
    """The ``count + 2`` levels that bound the ranks among `count` random draws or quantiles."""
    return np.asarray(np.clip(sampling.level(np.arange(count + 2), count), 0, 1))


def member_levels(members: Array, observation: Array, sampling: Kind) -> tuple[Array, Array]:
    """The lowest and highest level of ``observation: (case,)`` among ``members: (case, member)``."""
    below, up_to = (members < observation[:, None]).sum(1), (members <= observation[:, None]).sum(1)
    count = (~np.isnan(members)).sum(1)
    count = np.where((count > 0) & ~np.isnan(observation), count, np.nan)
    if sampling.is_random:
        return below / (count + 1), (up_to + 1) / (count + 1)
    # A tie takes half of the gap on each side of it, and all of an outer one.
    is_tied = up_to > below
    lowest = np.where(below == 0, 0, sampling.level(below + 0.5 * is_tied, count))
    highest = np.where(up_to == count, 1, sampling.level(up_to + 1 - 0.5 * is_tied, count))
    return lowest + 0 * count, highest + 0 * count  # NaN where the count is


def extreme_levels(members: Array, observation: Array, sampling: Kind, side: int) -> tuple[Array, Array]:
    """`member_levels`, with each tie as low (`side` 0) or as high (1) as stated quantiles allow.

    A tie covers the levels of the quantiles that it equals, and an unknown part of the gap on each side.
    """
    below, up_to = (members < observation[:, None]).sum(1), (members <= observation[:, None]).sum(1)
    lowest, highest = member_levels(members, observation, sampling)
    start, end = (sampling.level(rank + side, members.shape[1]) for rank in (below, up_to))
    return np.where(up_to > below, start, lowest), np.where(up_to > below, end, highest)


def atom_levels(atoms: Array, weights: Array, observation: Array) -> tuple[Array, Array]:
    """P(Y < y) and P(Y ≤ y), for ``atoms, weights: (case, atom)``."""
    x, w = normalised(atoms, weights)
    w[np.isnan(observation)] = np.nan
    return (w * (x < observation[:, None])).sum(1), (w * (x <= observation[:, None])).sum(1)


def shares(lowest: Array, highest: Array, edges: Array) -> Array:
    """The share of each case's range in each bin, ``(case, bin)``; zero for a case whose range is NaN.

    ``edges: (bin + 1,)`` or ``(case, bin + 1)`` run from 0 to 1.
    """
    start = np.minimum(lowest, 1 - 2e-12)[:, None]
    width = np.maximum(highest[:, None] - start, 1e-12)
    return np.asarray(np.nan_to_num(np.diff(np.clip((edges - start) / width, 0, 1), axis=1)))
