"""The past errors that order members. A path is those of one date, over all leads and sites."""

from math import ceil

import numpy as np
from scipy.special import ndtri

from forecast_recal.core.arrays import Array

MOST_DATES = 400  # whose errors a model keeps. Each adds to its file.

_AMPLE_PATHS = 200  # A record with fewer dates borrows paths from other sites.
_HOPS = (0.382, 0.618, 0.146, 0.854)  # to another date, as shares of the record. They follow no period.


def copy_count(dates: int, sites: int) -> int:
    """How many sites' paths each site gets, its own included."""
    return min(ceil(_AMPLE_PATHS / dates), sites)


def completed(errors: Array, copies: int) -> Array:
    """``(..., site, path)`` as normal scores, from the standardised ``errors: (..., site, date)``.

    A site takes what it lacks from another, and then further paths from others, which follow its own. All
    sites look equally far along the axis, so a borrowed path keeps its date, and the shape of its field.
    """
    sites = errors.shape[-2]
    for power in range((sites - 1).bit_length()):
        errors = np.where(np.isnan(errors), np.roll(errors, 2**power, axis=-2), errors)
    borrowed = [np.roll(errors, copy * sites // copies, axis=-2) for copy in range(copies)]
    return _normal_scores(np.concatenate(borrowed, axis=-1))


def _normal_scores(values: Array) -> Array:
    """Normal quantiles in the order of the values, along the last axis. NaN stays."""
    ranks = np.argsort(np.argsort(values, kind="stable"))
    count = np.maximum(np.sum(~np.isnan(values), axis=-1, keepdims=True), 1)
    return np.where(np.isnan(values), np.nan, ndtri((ranks + 0.5) / count))


def paths_for(count: int, dates: int) -> int:
    """Among how many paths `count` members choose. They borrow only if the own `dates` are too few."""
    return dates * ceil(count / dates)


def draw(errors: Array, series: Array, time_keys: Array, count: int) -> Array:
    """`count` of the ``errors: (series, path)`` for each case.

    The paths depend on the issue time alone, so every lead, site and variable of a run takes the same ones.
    """
    paths = errors.shape[1]
    start = (time_keys % np.uint64(paths)).astype(np.int64)
    chosen = (start[:, None] + np.arange(count) * paths // count) % paths
    drawn = errors[series[:, None], chosen]
    for hop in _HOPS:  # Series that lack the same date take the same other one.
        case, member = np.nonzero(np.isnan(drawn))
        if not case.size:
            break
        other = (chosen[case, member] + int(hop * paths)) % paths
        drawn[case, member] = errors[series[case], other]
    return np.asarray(drawn, float)
