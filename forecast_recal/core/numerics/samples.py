"""Quantiles and summaries of samples. NaN marks a missing member."""

import math

import numpy as np

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled import compiled

GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly over (0, 1), and follow no period.
USUAL_MEMBERS = 50  # in an ensemble that is made where no number is given
LEVEL_ROUNDING = 1e-12  # A level this close to a step of a distribution is on it.


def midpoint_levels(count: int) -> Array:
    """The levels (i − ½) / count, whose quantiles are the best `count` members under the CRPS."""
    return (np.arange(count) + 0.5) / count


def quantiles(atoms: Array, weights: Array, levels: Array) -> Array:
    """The smallest atom at which the CDF reaches each level.

    ``atoms, weights: (case, atom)`` with atoms ascending, and ``levels: (case, level)``, ascending. Any of
    the three may have one row, which then serves every case. Weights need not sum to one.
    """
    return _quantiles(floats(atoms), floats(weights), floats(levels))


@compiled
def _quantiles(atoms: Array, weights: Array, levels: Array) -> Array:
    cases = max(len(atoms), len(weights), len(levels)) if len(atoms) and len(weights) else 0
    out = np.empty((cases, levels.shape[1]))
    for case in range(cases):
        x, w, q = atoms[case % len(atoms)], weights[case % len(weights)], levels[case % len(levels)]
        total = 0.0
        for i in range(len(x)):
            total += 0.0 if np.isnan(x[i]) else w[i]
        i, reached, value = 0, 0.0, np.nan
        for k in range(len(q)):
            while i < len(x) and (reached == 0 or reached < (q[k] - LEVEL_ROUNDING) * total):
                if w[i] > 0 and not np.isnan(x[i]):
                    reached += w[i]
                    value = x[i]
                i += 1
            out[case, k] = value
    return out


def member_quantiles(ordered: Array, levels: Array) -> Array:
    """`quantiles` of equally weighted members, ``ordered: (..., member)``, as ``(..., level)``."""
    found = _member_quantiles(floats(ordered.reshape(-1, ordered.shape[-1])), floats(levels))
    return found.reshape(*ordered.shape[:-1], len(levels))


@compiled
def _member_quantiles(ordered: Array, levels: Array) -> Array:
    out = np.empty((len(ordered), len(levels)))
    for case in range(len(ordered)):
        count = ordered.shape[1]
        while count and np.isnan(ordered[case, count - 1]):
            count -= 1
        for k in range(len(levels)):
            out[case, k] = ordered[case, max(math.ceil((levels[k] - LEVEL_ROUNDING) * count) - 1, 0)]
    return out


def evenly(count: int, most: int) -> Array:
    """At most `most` positions spread over ``range(count)``, jittered so as to follow no period."""
    if count <= most:
        return np.arange(count)
    edges = np.arange(most + 1) * count // most
    jitter = np.arange(most) * GOLDEN % 1.0
    positions: Array = edges[:-1] + (jitter * np.diff(edges)).astype(np.int64)
    return positions


def summaries(members: Array) -> Array:
    """``(3, ...)``: the mean, standard deviation and number of ``members: (..., member)``."""
    rows = floats(members).reshape(math.prod(members.shape[:-1]), members.shape[-1])
    return _summaries(rows).reshape(3, *members.shape[:-1])


def mean_and_spread(members: Array) -> tuple[Array, Array]:
    """The first two of those; NaN without any member."""
    mean, spread, _ = summaries(members)
    return mean, spread


@compiled
def _summaries(members: Array) -> Array:
    out = np.empty((3, len(members)))
    for case in range(len(members)):
        count = total = squares = 0.0
        for i in range(members.shape[1]):
            is_known = not np.isnan(members[case, i])
            count += 1.0 if is_known else 0.0
            total += members[case, i] if is_known else 0.0
        centre = total / count
        for i in range(members.shape[1]):
            gap = members[case, i] - centre
            squares += 0.0 if np.isnan(gap) else gap * gap
        out[0, case], out[1, case], out[2, case] = centre, np.sqrt(squares / count), count
    return out


def uniforms(keys: Array, count: int) -> Array:
    """`count` numbers in (0, 1) for each uint64 key, which depend on that key alone (SplitMix64)."""
    state = keys[..., None] + np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    result: Array = ((scramble(state) >> np.uint64(12)) + 0.5) / 2.0**52
    return result


def scramble(keys: Array) -> Array:
    """Mix the bits of uint64 keys."""
    with np.errstate(over="ignore"):
        keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: Array = keys ^ (keys >> np.uint64(31))
    return mixed
