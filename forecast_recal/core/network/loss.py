"""The loss of the network: the pinball loss in the variable's own units, rounded off."""

from typing import NamedTuple

import numpy as np

from forecast_recal.core import validation
from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.samples import midpoint_levels

LEVELS = midpoint_levels(len(validation.LEVELS) // 2)  # Each lies between two of those.

_ROUNDING = 0.1  # in units of the case
_LARGEST_ERROR = 25.0  # Likewise. A larger one says that the unit was wrong.


class Outcome(NamedTuple):
    """What a case's standardised quantiles mean, and what happened."""

    median: Array  # of the local forecast, on the latent scale
    width: Array
    unit: Array  # about its standard deviation, in the variable's own units
    observation: Array

    @classmethod
    def of(cls, stacked: Array) -> "Outcome":
        """From ``(..., item)``, with an axis for the levels."""
        return cls(*np.moveaxis(stacked, -1, 0)[..., None])


def value(standard: Array, outcome: Outcome, bounds: Bounds) -> Array:
    """Each case's loss, for ``standard: (..., level)``."""
    excess = _excess(outcome.median + outcome.width * standard, outcome, bounds)
    excess = np.clip(excess, -_LARGEST_ERROR, _LARGEST_ERROR)
    held = np.clip(excess, -_ROUNDING, _ROUNDING)
    return np.asarray(excess @ (0.5 - LEVELS) + np.sum(held * (excess - held / 2), axis=-1) / (2 * _ROUNDING))


def slope(standard: Array, outcome: Outcome, bounds: Bounds) -> Array:
    """Its derivative in each of the quantiles."""
    latent = outcome.median + outcome.width * standard
    by_excess = np.clip(_excess(latent, outcome, bounds) / (2 * _ROUNDING), -0.5, 0.5) + (0.5 - LEVELS)
    return np.asarray(by_excess * bounds.slope(latent) * (bounds.slope_factor * outcome.width / outcome.unit))


def _excess(latent: Array, outcome: Outcome, bounds: Bounds) -> Array:
    return np.asarray((bounds.from_latent(latent) - outcome.observation) / outcome.unit)
