"""How far to trust the covariates: as far as they help on cases that were held out."""

import numpy as np

from forecast_recal.core.compute import Array
from forecast_recal.core.folds import Clock

SHARES = (0.0, 0.5, 1.0)  # of the way from the fit without covariates to the fit with them
_DOUBTED, _TRUSTED = 1.0, 2.5  # the gain, in standard errors, at which they start to count, and count fully


def share(losses: Array, weight: Array, clock: Clock) -> Array:
    """Each group's share, from the out-of-fold ``losses: (share, group, case)`` at `SHARES`."""
    gains = clock.sums((losses[0] - losses[1:]).transpose(1, 0, 2), weight, weight)
    half, whole = gains.total.T
    slope, bend = 4 * half - whole, 4 * half - 2 * whole  # of the parabola through them
    best = np.clip(slope / np.maximum(2 * bend, 1e-300 + 1e-9 * np.abs(slope)), 0, 1)
    trust = np.clip((gains.z[:, 0] - _DOUBTED) / (_TRUSTED - _DOUBTED), 0, 1)
    return np.asarray(best * trust)
