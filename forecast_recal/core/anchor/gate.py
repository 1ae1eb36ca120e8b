"""How far to trust a richer fit: as far as it helps on cases that were held out."""

import numpy as np

from forecast_recal.core.compute import Array
from forecast_recal.core.folds import Clock

SHARES = (0.0, 0.5, 1.0)  # of the way from the plain fit to the richer one


def share(losses: Array, weight: Array, clock: Clock, evidence: tuple[float, float]) -> Array:
    """Each group's share, from the out-of-fold ``losses: (share, group, case)`` at `SHARES`.

    `evidence` holds the gains, in standard errors, at which the richer fit starts to count, and counts fully.
    """
    gains = clock.sums((losses[0] - losses[1:]).transpose(1, 0, 2), weight, weight)
    half, whole = gains.total.T
    slope, bend = 4 * half - whole, 4 * half - 2 * whole  # of the parabola through them
    best = np.clip(slope / np.maximum(2 * bend, 1e-300 + 1e-9 * np.abs(slope)), 0, 1)
    return np.asarray(best * np.interp(gains.z[:, 0], evidence, [0, 1]))
