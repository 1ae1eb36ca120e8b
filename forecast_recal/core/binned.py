"""CKME with the target cut into bins, so that its cost and size do not grow with the training cases.

The kernel weights are only ever summed within bins, and those sums are linear in the kernel features.
Within a bin, values follow the training distribution of the target.
"""

import numpy as np
from scipy.special import expit

from forecast_recal.core.compute import Array, compiled, floats
from forecast_recal.core.embedding import project_rows

BINS = 24
EDGES = (1 - np.cos(np.linspace(0, np.pi, BINS + 1))) / 2  # as levels; closer in the tails
KNOTS = expit(np.linspace(-7.5, 7.5, 151))  # the levels at which a training distribution is kept


def embed(
    features: Array, gram: Array, values: Array, weight: Array, ridge: float
) -> tuple[Array, Array, Array]:
    """Regress the bin of each case's value on its ``features: (case, feature)``, whose mean is zero.

    `gram` is the features' weighted Gram matrix. Returns the quantiles of the values at `KNOTS`, the
    ``(feature, bin)`` coefficients, and the bins' probabilities where the features are zero.
    """
    order = np.argsort(values)
    ends = np.cumsum(weight[order])
    knots = np.interp(KNOTS * ends[-1], ends - weight[order] / 2, values[order])
    sums = _bin_sums(features, values, weight, order, EDGES * ends[-1])
    return knots, np.linalg.solve(gram + ridge * np.eye(len(gram)), sums.T), np.diff(EDGES)


@compiled
def _bin_sums(features: Array, values: Array, weight: Array, order: Array, edges: Array) -> Array:
    """Weighted sums of features by bin. A run of equal values is shared among the bins that it spans."""
    sums, run = np.zeros((len(edges) - 1, features.shape[1])), np.zeros(features.shape[1])
    b, start, stop = 0, 0.0, 0.0
    for position in range(len(order)):
        case = order[position]
        stop += weight[case]
        for j in range(len(run)):
            run[j] += weight[case] * features[case, j]
        if position + 1 < len(order) and values[order[position + 1]] == values[case]:
            continue
        while True:
            share = (min(stop, edges[b + 1]) - max(start, edges[b])) / (stop - start)
            for j in range(len(run)):
                sums[b, j] += share * run[j]
            if stop <= edges[b + 1] or b == len(sums) - 1:
                break
            b += 1
        for j in range(len(run)):
            run[j] = 0.0
        start = stop
    return sums


def quantiles(mass: Array, knots: Array, levels: Array) -> Array:
    """``(case, level)`` from unprojected ``mass: (case, bin)`` and the training quantiles `knots`."""
    return _quantiles(project_rows(floats(mass)), EDGES, KNOTS, floats(knots), levels)


@compiled
def _quantiles(mass: Array, edges: Array, knot_levels: Array, knots: Array, levels: Array) -> Array:
    out, slopes = np.empty((len(mass), len(levels))), np.empty(len(knots) - 1)
    for i in range(len(slopes)):
        slopes[i] = (knots[i + 1] - knots[i]) / (knot_levels[i + 1] - knot_levels[i])
    for case in range(len(mass)):
        b, below, knot = 0, 0.0, 0
        for k in range(len(levels)):
            while b < mass.shape[1] - 1 and below + mass[case, b] < levels[k]:
                below += mass[case, b]
                b += 1
            share = min((levels[k] - below) / (mass[case, b] + 1e-300), 1.0)
            level = min(max(edges[b] + share * (edges[b + 1] - edges[b]), knot_levels[0]), knot_levels[-1])
            while knot_levels[knot + 1] < level:
                knot += 1
            out[case, k] = knots[knot] + slopes[knot] * (level - knot_levels[knot])
    return out
