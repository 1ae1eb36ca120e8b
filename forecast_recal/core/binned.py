"""CKME with the target cut into bins, so that its cost and size do not grow with the training cases.

The kernel weights are only ever summed within bins, and those sums are linear in the kernel features.
Within a bin, values follow the training distribution of the target.
"""

import numpy as np
from scipy.special import expit

from forecast_recal.core.compute import Array, compiled
from forecast_recal.core.embedding import project_rows
from forecast_recal.core.linear import ridge_inverse

BINS = 24
EDGES = (1 - np.cos(np.linspace(0, np.pi, BINS + 1))) / 2  # as levels; closer in the tails
KNOTS = expit(np.linspace(-7.5, 7.5, 151))  # the levels at which a training distribution is kept
_WIDTHS = np.diff(EDGES)
_FIRST_KNOT = np.searchsorted(KNOTS[1:-1], np.linspace(0, 1, 1025))  # where the search for a level starts


def embed(
    features: Array, targets: Array, order: Array, weight: Array, ridges: Array
) -> tuple[Array, Array, Array]:
    """Regress the bin of each of ``targets: (target, case)`` on ``features: (case, feature)``.

    `order` sorts each target, and a weight of zero leaves a case out. Returns for each target its quantiles
    at `KNOTS`, the ``(feature, bin)`` coefficients and the intercepts. The intercepts are not penalised, so
    a large ridge gives every case the same kernel weight.
    """
    total = weight.sum()
    centre, scaled = weight @ features / total, features * np.sqrt(weight)[:, None]
    gram = scaled.T @ scaled - total * centre[:, None] * centre
    knots, sums, inverses = _summarise(features, targets, order, weight / total, gram, ridges)
    coefficient = total * inverses @ (sums.transpose(0, 2, 1) - centre[:, None] * _WIDTHS)
    return knots, coefficient, _WIDTHS - centre @ coefficient


@compiled
def _summarise(
    features: Array, targets: Array, order: Array, weight: Array, gram: Array, ridges: Array
) -> tuple[Array, Array, Array]:
    """Each target's quantiles, sums of features by bin, and regularised inverse of `gram`."""
    count, size = len(targets), features.shape[1]
    knots, sums = np.empty((count, len(KNOTS))), np.zeros((count, BINS, size))
    inverses, run = np.empty((count, size, size)), np.empty(size)
    for t in range(count):
        for j in range(size):
            run[j] = ridges[t]
        inverse = ridge_inverse(gram, run)
        for i in range(size):
            run[i] = 0.0
            for j in range(size):
                inverses[t, i, j] = inverse[i, j]
        b = knot = 0
        start = stop = level = 0.0
        value = np.nan
        for position in range(len(weight)):
            case = order[t, position]
            if weight[case] > 0:
                last_level, last_value = level, value if stop > 0 else targets[t, case]
                level, value, stop = stop + weight[case] / 2, targets[t, case], stop + weight[case]
                while knot < len(KNOTS) and KNOTS[knot] <= level:
                    share = (KNOTS[knot] - last_level) / (level - last_level)
                    knots[t, knot] = last_value + share * (value - last_value)
                    knot += 1
                for j in range(size):
                    run[j] += weight[case] * features[case, j]
            if stop == start or (position + 1 < len(weight) and targets[t, order[t, position + 1]] == value):
                continue
            while True:  # A run of equal values is shared among the bins that it spans.
                share = (min(stop, EDGES[b + 1]) - max(start, EDGES[b])) / (stop - start)
                for j in range(size):
                    sums[t, b, j] += share * run[j]
                if stop <= EDGES[b + 1] or b == BINS - 1:
                    break
                b += 1
            for j in range(size):
                run[j] = 0.0
            start = stop
        for rest in range(knot, len(KNOTS)):
            knots[t, rest] = value
    return knots, sums, inverses


def quantiles(mass: Array, knots: Array, levels: Array) -> Array:
    """``(target, case, level)`` from ``mass: (target, case, bin)``, which is projected in place."""
    project_rows(mass.reshape(-1, BINS))
    return _quantiles(mass, knots.astype(np.float64), levels)


@compiled
def _quantiles(mass: Array, knots: Array, levels: Array) -> Array:
    out, slopes = np.empty((len(mass), mass.shape[1], len(levels))), np.empty(len(KNOTS) - 1)
    for t in range(len(mass)):
        for i in range(len(slopes)):
            slopes[i] = (knots[t, i + 1] - knots[t, i]) / (KNOTS[i + 1] - KNOTS[i])
        for case in range(mass.shape[1]):
            b, below = 0, 0.0
            for k in range(len(levels)):
                while b < BINS - 1 and below + mass[t, case, b] < levels[k]:
                    below += mass[t, case, b]
                    b += 1
                share = min((levels[k] - below) / (mass[t, case, b] + 1e-300), 1.0)
                level = min(max(EDGES[b] + share * _WIDTHS[b], KNOTS[0]), KNOTS[-1])
                knot = _FIRST_KNOT[int(level * (len(_FIRST_KNOT) - 1))]
                while KNOTS[knot + 1] < level:
                    knot += 1
                out[t, case, k] = knots[t, knot] + slopes[knot] * (level - KNOTS[knot])
    return out
