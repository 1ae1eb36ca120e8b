"""Gaussian kernel densities of weighted samples, and the log score. NaN marks a missing member.

The bandwidth is from Silverman (1986), Density Estimation for Statistics and Data Analysis.
"""

import numpy as np
from scipy.special import logsumexp

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.threads import map_rows
from forecast_recal.core.verification.summaries import normalised


def silverman(members: Array, weights: Array) -> Array:
    """The bandwidth s (3m / 4)^(−1/5) for ``members, weights: (case, member)``; NaN without spread.

    The effective size is m = 1 / Σw², and s² is the variance divided by 1 − Σw².
    """
    x, w = normalised(members, weights)
    x = x - np.take_along_axis(x, w.argmax(1)[:, None], 1)  # Equal members then have exactly no spread.
    variance = (w * (x - (w * x).sum(1, keepdims=True)) ** 2).sum(1)
    squares = np.where(variance > 0, (w * w).sum(1), np.nan)
    with np.errstate(divide="ignore"):
        return np.asarray(np.sqrt(variance / (1 - squares)) * (4 * squares / 3) ** 0.2)


def log_score(
    members: Array, observation: Array, weights: Array | None = None, *, bandwidth: float | None = None
) -> Array:
    """``members, weights: (..., member)``, ``observation: (...)``; the leading axes broadcast."""

    def score(members: Array, y: Array, weights: Array) -> Array:
        width = silverman(members, weights) if bandwidth is None else np.full(len(y), bandwidth)
        x, w = normalised(members, weights)
        with np.errstate(divide="ignore"):
            terms = np.log(w) - 0.5 * ((x - y[:, None]) / width[:, None]) ** 2
        return np.asarray(np.log(width * np.sqrt(2 * np.pi)) - logsumexp(terms, axis=1))

    weights = np.ones(members.shape[-1]) if weights is None else weights
    return map_rows(score, members, observation, weights, core=(1, 0, 1))
