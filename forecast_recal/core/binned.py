"""CKME with the target cut into bins, so that its cost and size do not grow with the training cases.

The kernel weights are only ever summed within bins, and those sums are linear in the kernel features.
Within a bin, values follow the training distribution of the target.
"""

import numpy as np
from scipy.special import expit

from forecast_recal.core.compute import Array, compiled
from forecast_recal.core.embedding import project_rows
from forecast_recal.core.terms import X

BINS = 24
KNOTS = expit(np.linspace(-7.5, 7.5, 151))  # The levels at which a training distribution is kept.


def bin_edges() -> Array:
    if X.get("cheb", 1):
        return (1 - np.cos(np.linspace(0, np.pi, X.get("bins", BINS) + 1))) / 2
    return np.linspace(0, 1, X.get("bins", BINS) + 1)


def marginal(values: Array, weight: Array) -> tuple[Array, Array]:
    """Return the weighted quantiles at `KNOTS`, and ``(case, bin)``: each case's share in each bin."""
    order = np.argsort(values, kind="stable")
    ordered, ends = values[order], np.append(0, np.cumsum(weight[order])) / weight.sum()
    start, stop = (ends[np.searchsorted(ordered, values, side)][:, None] for side in ("left", "right"))
    below = np.clip((bin_edges() - start) / (stop - start), 0, 1)
    return np.interp(KNOTS, (ends[1:] + ends[:-1]) / 2, ordered), np.diff(below, axis=1)


def quantiles(mass: Array, knots: Array, levels: Array) -> Array:
    """``(case, level)`` from unprojected ``mass: (case, bin)`` and the training quantiles `knots`."""
    mass = np.ascontiguousarray(mass)
    if X.get("iso"):
        cdf = np.cumsum(mass, axis=1)
        cdf = np.clip(
            (np.maximum.accumulate(cdf, axis=1) + np.minimum.accumulate(cdf[:, ::-1], axis=1)[:, ::-1]) / 2,
            0,
            1,
        )
        mass = np.diff(cdf, axis=1, prepend=0)
    else:
        mass = project_rows(mass)
    return np.interp(_invert(mass, bin_edges(), levels), KNOTS, knots)


@compiled
def _invert(mass: Array, edges: Array, levels: Array) -> Array:
    """The level of the training distribution at which each case's distribution reaches each level."""
    out = np.empty((len(mass), len(levels)))
    for case in range(len(mass)):
        b, below = 0, 0.0
        for k in range(len(levels)):
            while b < mass.shape[1] - 1 and below + mass[case, b] < levels[k]:
                below += mass[case, b]
                b += 1
            share = min((levels[k] - below) / (mass[case, b] + 1e-300), 1.0)
            out[case, k] = edges[b] + share * (edges[b + 1] - edges[b])
    return out
