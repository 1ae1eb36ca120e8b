"""The loss of the network: the pinball loss in the variable's own units, rounded off."""

import math
from typing import NamedTuple

import numpy as np

from forecast_recal.core import validation
from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled.kernels import in_place, inner
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.samples import midpoint_levels

LEVELS = midpoint_levels(len(validation.LEVELS) // 2)  # Each lies between two of those.

_ROUNDING = 0.1  # in units of the case
_LARGEST_ERROR = 25.0  # Likewise. A larger one says that the unit was wrong.


Ends = tuple[float, float]  # the bounds, as kernels take them


class Outcome(NamedTuple):
    """What a case's standardised quantiles mean, and what happened. Kernels take the four as a row."""

    median: Array  # of the local forecast, on the latent scale
    width: Array
    unit: Array  # about its standard deviation, in the variable's own units
    observation: Array


class Losses(NamedTuple):
    """One of each for a case."""

    value: Array
    slope: Array  # in a shift of all its quantiles


def of(standard: Array, outcomes: Array, bounds: Bounds) -> Losses:
    """For the quantiles ``standard: (case, level)``, and ``outcomes: (case, item)``."""
    out = np.zeros((len(Losses._fields), len(standard)))
    _of(floats(standard), floats(outcomes), ends_of(bounds), out)
    return Losses(*out)


def ends_of(bounds: Bounds) -> Ends:
    return float(bounds.lower), float(bounds.upper)


@in_place
def _of(standard: Array, outcomes: Array, ends: Ends, out: Array) -> None:
    for i in range(len(standard)):
        value = slope = 0.0
        for k in range(len(LEVELS)):
            own_value, own_slope = of_quantile(standard[i, k], LEVELS[k], outcomes[i], ends)
            value += own_value
            slope += own_slope
        out[0, i], out[1, i] = value, slope


@inner
def of_quantile(standard: float, level: float, outcome: Array, ends: Ends) -> tuple[float, float]:
    """The loss of one standardised quantile, and its derivative in that."""
    median, width, per_unit, observation = outcome[0], outcome[1], 1 / outcome[2], outcome[3]
    issued, issued_slope = _from_latent(median + width * standard, ends)
    excess = _within((issued - observation) * per_unit, _LARGEST_ERROR)
    held = _within(excess, _ROUNDING)
    value = excess * (0.5 - level) + held * (excess - held / 2) * (0.5 / _ROUNDING)
    by_excess = (0.5 - level) + held * (0.5 / _ROUNDING)
    return value, by_excess * issued_slope * width * per_unit


@inner
def _within(value: float, reach: float) -> float:
    return min(max(value, -reach), reach)


@inner
def _from_latent(latent: float, ends: Ends) -> tuple[float, float]:
    """`Bounds.from_latent` of one number, and its derivative."""
    lower, upper = ends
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
