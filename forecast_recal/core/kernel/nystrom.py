"""Low-rank kernel features, and the projections that turn kernel weights into probabilities.

The features are those of Williams and Seeger (2001, NIPS 13), and the projection that of Michelot (1986),
doi:10.1007/BF00938486.
"""

import numpy as np
from scipy.linalg import lapack

from forecast_recal.core.arrays import Array
from forecast_recal.core.compiled import compiled


def pivots(kernel: Array, tolerance: float) -> Array:
    """The cases that pivoted Cholesky picks before the rest of the diagonal falls to `tolerance`."""
    _, order, rank, _ = lapack.dpstrf(kernel, tol=tolerance, lower=1)
    return np.asarray(order[: max(rank, 1)] - 1)


def whitener(kernel: Array, jitter: float) -> Array:
    """W such that ``k(·, landmarks) @ W`` are Nyström features, from the kernel among the landmarks."""
    factor = np.linalg.cholesky(kernel + jitter * np.eye(len(kernel)))
    return np.asarray(lapack.dtrtri(factor, lower=1)[0].T)


@compiled
def project_rows(weights: Array) -> Array:
    """Project each row onto the probability simplex, in place (Michelot's fixed-point iteration)."""
    for case in range(len(weights)):
        row = weights[case]
        threshold, before = -np.inf, -1.0
        while True:
            total = count = 0.0
            for i in range(len(row)):
                total += row[i] if row[i] > threshold else 0.0
                count += 1.0 if row[i] > threshold else 0.0
            if count == before or count == 0:
                break
            threshold, before = max(threshold, (total - 1.0) / count), count
        for i in range(len(row)):
            row[i] = max(row[i] - threshold, 0.0)
    return weights
