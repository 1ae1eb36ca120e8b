"""Keeping values in a stated order: along the lead, or from one variable to the next.

Quantiles are sorted (Chernozhukov et al. 2010, doi:10.3982/ECTA7880). Members then trade values within each
case, so they still hold those quantiles.
"""

import heapq

import numpy as np

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled import compiled


def uncrossed(values: Array) -> Array:
    """``values: (run, position, member)``, with every member ascending along the positions. NaN stays."""
    is_complete = ~np.isnan(values).any(axis=2, keepdims=True)
    complete = np.where(is_complete, values, np.nan)
    quantiles, ranks = _ascending(np.sort(complete)), np.argsort(np.argsort(complete, kind="stable"))
    dealt = _deal(floats(quantiles), np.ascontiguousarray(ranks))
    return _ascending(np.where(is_complete, dealt, values))  # for cases that lack some members


def within(values: Array, lower: Array, upper: Array) -> Array:
    """Ascending ``values: (run, position, member)``, held to each position's bounds. They still ascend."""
    lowest, highest = np.maximum.accumulate(lower), np.minimum.accumulate(upper[::-1])[::-1]
    return np.asarray(np.clip(values, lowest[:, None], highest[:, None]))


def _ascending(values: Array) -> Array:
    """Sorted along the positions, around any NaN."""
    arranged = values.swapaxes(1, 2).copy()
    ascending = np.sort(arranged)
    arranged[~np.isnan(arranged)] = ascending[~np.isnan(ascending)]
    return arranged.swapaxes(1, 2)


@compiled
def _deal(quantiles: Array, ranks: Array) -> Array:
    """Each quantile, lowest first, goes to the member of lowest rank whose last value does not exceed it."""
    runs, positions, count = quantiles.shape
    members = np.full(quantiles.shape, np.nan)
    for run in range(runs):
        last, dealt = np.full(count, -np.inf), np.arange(count)
        for position in range(positions):
            if np.isnan(quantiles[run, position, 0]):
                continue
            by_last, admitted = dealt.copy(), 1  # They were dealt their last values in ascending order.
            waiting = [(ranks[run, position, by_last[0]], by_last[0])]
            for k, value in enumerate(quantiles[run, position]):
                while admitted < count and last[by_last[admitted]] <= value:
                    member = by_last[admitted]
                    heapq.heappush(waiting, (ranks[run, position, member], member))
                    admitted += 1
                dealt[k] = heapq.heappop(waiting)[1]
                members[run, position, dealt[k]] = value
            last = members[run, position]
    return members
