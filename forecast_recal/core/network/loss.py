"""The loss of the network: the pinball loss in the variable's own units, rounded off."""

import math
from typing import NamedTuple

import numpy as np

from forecast_recal.core import validation
from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.samples import midpoint_levels

LEVELS = midpoint_levels(len(validation.LEVELS) // 2)  # Each lies between two of those.

_ROUNDING = 0.1  # in units of the case
_LARGEST_ERROR = 25.0  # Likewise. A larger one says that the unit was wrong.


class Outcome(NamedTuple):
    """What a case's standardised quantiles mean, and what happened. Kernels take the four as a row."""

    median: Array  # of the local forecast, on the latent scale
    width: Array
    unit: Array  # about its standard deviation, in the variable's own units
    observation: Array


def of(standard: Array, outcomes: Array, bounds: Bounds) -> tuple[Array, Array]:
    """Each case's loss, and its slope in each of the quantiles ``standard: (case, level)``."""
    return _of(floats(standard), LEVELS, floats(outcomes), float(bounds.lower), float(bounds.upper))


@compiled
def _of(standard: Array, levels: Array, outcomes: Array, lower: float, upper: float) -> tuple[Array, Array]:
    losses, slopes = np.empty(len(standard)), np.empty(standard.shape)
    for i in range(len(standard)):
        median, width, per_unit, observed = outcomes[i, 0], outcomes[i, 1], 1 / outcomes[i, 2], outcomes[i, 3]
        total = 0.0
        for k in range(len(levels)):
            issued, issued_slope = _from_latent(median + width * standard[i, k], lower, upper)
            excess = min(max((issued - observed) * per_unit, -_LARGEST_ERROR), _LARGEST_ERROR)
            held = min(max(excess, -_ROUNDING), _ROUNDING)
            total += excess * (0.5 - levels[k]) + held * (excess - held / 2) * (0.5 / _ROUNDING)
            by_excess = (0.5 - levels[k]) + held * (0.5 / _ROUNDING)
            slopes[i, k] = by_excess * issued_slope * width * per_unit
        losses[i] = total
    return losses, slopes


@compiled
def _from_latent(latent: float, lower: float, upper: float) -> tuple[float, float]:
    """`Bounds.from_latent` of one number, and its derivative."""
    if lower > -math.inf and upper < math.inf:
        angle = 2 * min(max(latent, 0.0), math.pi / 2)
        return lower + (upper - lower) * (1 - math.cos(angle)) / 2, (upper - lower) * math.sin(angle)
    if lower > -math.inf:
        root = max(latent, 0.0)
        return lower + root * root, 2 * root
    if upper < math.inf:
        root = max(-latent, 0.0)
        return upper - root * root, 2 * root
    return latent, 1.0
