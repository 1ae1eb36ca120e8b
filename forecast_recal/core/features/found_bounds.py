"""The bounds that observations show: a pile of values on one end, or a zero that is never passed."""

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.features.raw import SCALE_PER_SIZE
from forecast_recal.core.numerics import point_masses

_ALIKE = 30  # cases with forecasts of about one level, which show the size of the errors there
_EXPECTED = 2.0  # observations below zero. If they were possible, none would come once in seven records.
_GROWTH = 3.0  # of the level and the errors, from the lowest third of the forecasts to the highest
_APART = 0.5  # of the other values' range. A pile that lies further from them is a code.


def never_passes_zero(forecast: Array, observation: Array) -> bool:
    """Whether the forecasts, with their errors, expect some observations below zero. None has come.

    Both are ``(case,)``. A summer's temperatures are far from zero beside their errors, and expect none.
    """
    expected = 0.0
    for alike in np.array_split(np.argsort(forecast), max(len(forecast) // _ALIKE, 1)):
        errors = observation[alike] - forecast[alike]
        bias = np.median(errors)
        scale = SCALE_PER_SIZE * np.abs(errors - bias).mean()
        if scale > 0:
            expected += np.sum(1 - np.tanh((forecast[alike] + bias) / scale / 2)) / 2
    return expected > _EXPECTED


def has_relative_errors(forecast: Array, observation: Array) -> bool:
    """Whether the errors grow with the level, as those of a river do. A temperature's do not."""
    if len(forecast) < _ALIKE:
        return False
    low, _, high = np.array_split(np.argsort(forecast), 3)
    sizes = (np.abs(observation - forecast), np.abs(observation))
    return all(each[high].mean() > _GROWTH * each[low].mean() for each in sizes)


def piles_on(end: float, observations: Array) -> bool:
    """Whether the values of some of ``observations: (series, case)`` pile up on the `end` of them all.

    Rounding gives ties too, but those grow toward the middle.
    """
    is_known = ~np.isnan(observations)
    rows = is_known.any(axis=1)
    has_pile = (point_masses.at_ends(observations[rows], is_known[rows]) == end).any(axis=1)
    values, counts = np.unique(observations[rows][has_pile][is_known[rows][has_pile]], return_counts=True)
    if len(values) < 2:
        return False
    pile, beside = np.argsort(np.abs(values - end))[:2]
    is_near = abs(values[beside] - end) <= _APART * np.ptp(np.delete(values, pile))
    return bool(counts[pile] > counts[beside] and is_near)
