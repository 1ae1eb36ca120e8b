"""The past errors that order members. A path is those of one date, over all leads and sites."""

from math import ceil

import numpy as np
from scipy.special import ndtri

from forecast_recal.core.arrays import Array

MOST_DATES = 400  # whose errors a model keeps. Each adds to its file.
AMPLE_PATHS = 200  # A record with fewer dates gets `drawn_paths` too.

_HOPS = (0.382, 0.618, 0.146, 0.854)  # to another date, as shares of the record. They follow no period.


def completed(errors: Array) -> Array:
    """``errors: (..., site, date)``, in which a site takes what it lacks from another, on the same date."""
    for power in range((errors.shape[-2] - 1).bit_length()):
        errors = np.where(np.isnan(errors), np.roll(errors, 2**power, axis=-2), errors)
    return errors


def normal_scores(values: Array) -> Array:
    """Normal quantiles in the order of the values, along the last axis. NaN stays."""
    ranks = np.argsort(np.argsort(values, kind="stable"))
    count = np.maximum(np.sum(~np.isnan(values), axis=-1, keepdims=True), 1)
    return np.where(np.isnan(values), np.nan, ndtri((ranks + 0.5) / count))


def paths_for(count: int, dates: int) -> int:
    """Among how many paths `count` members choose. They take drawn ones only if the `dates` are too few."""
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
