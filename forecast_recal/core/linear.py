"""Linear algebra on small matrices, for kernels that must not take the GIL back."""

import numpy as np

from forecast_recal.core.compute import Array, compiled


@compiled
def ridge_inverse(matrix: Array, ridge: Array) -> Array:
    """The inverse of a positive semi-definite matrix plus ``diag(ridge)``, by Gauss–Jordan elimination."""
    size = len(matrix)
    inverse, row = np.empty((size, size)), np.empty(size)
    for i in range(size):
        for j in range(size):
            inverse[i, j] = matrix[i, j]
        inverse[i, i] += ridge[i]
    for k in range(size):
        scale, inverse[k, k] = 1 / inverse[k, k], 1.0
        for j in range(size):
            row[j] = inverse[k, j] = inverse[k, j] * scale
        for i in range(size):
            if i != k:
                factor, inverse[i, k] = inverse[i, k], 0.0
                for j in range(size):
                    inverse[i, j] -= factor * row[j]
    return inverse
