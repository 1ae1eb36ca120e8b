"""How far to move a forecast toward a richer one. This one rule gives every weight in a model.

Held-out cases show which weight would have been best. That estimate is shrunk toward zero by its standard
error, so a gain that could be chance moves the forecast little.
"""

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.folds import TimeOrder

TRIED = (0.0, 0.5, 1.0)  # the weights whose losses `best_weight` needs

LEAST_GAIN = 1e-3  # A smaller share of the loss is no reason to search on.
_PRIOR_VARIANCE = 0.5  # of the best weight, about zero
# Folds lie inside the training period, so they flatter a fit, and most of all on a short record. The
# variance of an estimated weight is doubled where the record is worth this many independent times.
_SHORT_RECORD = 220.0
_GRADES = 20  # Weights are rounded to 5%. So a hopeless step is left out, and a sure one counts in full.


def best_weight(losses: Array, case_weight: Array, time_order: TimeOrder) -> Array:
    """``(group,)``, from the held-out ``losses: (weight, group, case)`` at the weights that were `TRIED`.

    The gain of a weight w is taken as the parabola g(w) = a·w − c·w²/2, whose best weight is a / c. If the
    gain at w = 1 has the standard error e, that of the best weight is about e / c.
    """
    gains = time_order.sums((losses[0] - losses[1:]).transpose(1, 0, 2), case_weight, case_weight)
    half, whole = gains.total.T
    slope = np.maximum(np.maximum(4 * half - whole, whole), 1e-150)  # A gain that speeds up counts as steady.
    curvature = np.maximum(8 * half - 4 * whole, 0)
    independent_cases = (case_weight > 0).sum(axis=1) / gains.inflation[:, 1]
    independent_times = np.minimum(independent_cases, time_order.step.max(axis=1) + 1)
    variance = gains.variance[:, 1] * (1 + _SHORT_RECORD / independent_times)
    # Where the gain still rises at w = 1, the loss bends further on, and the parabola misses that.
    doubt = variance / _PRIOR_VARIANCE / np.maximum(curvature, slope)
    shrunk = slope / np.maximum(curvature + doubt, slope)
    return np.asarray(np.round(shrunk * _GRADES) / _GRADES * (half > 0))


def beyond(values: Array, extremes: Array, deviation: Array) -> Array:
    """How many standard deviations ``values: (group, case)`` lie outside ``extremes: (group, 2)``."""
    outside = np.maximum(extremes[:, :1] - values, values - extremes[:, 1:])
    return np.asarray(np.maximum(outside, 0) / deviation[:, None])


def faded(weight: Array, distance: Array) -> Array:
    """``(group, case)``: each group's `best_weight`, for cases at a `distance` `beyond` the training's range.

    The odds of the weight are halved one standard deviation out. A sure gain therefore reaches further.
    """
    weight = weight[:, None]
    return np.asarray(weight / (1 + (1 - weight) * distance**2))


def between(below: Array, step: Array, weight: Array | float) -> Array:
    """The values that go a `weight` of the way from `below` to those of a `step`."""
    moved: Array = below - step
    moved *= 1 - weight
    moved += step
    return moved


def toward(below: Array, step: Array, weight: Array | float) -> Array:
    """Likewise for quantiles, ``(..., level)``, with a `weight` for each case.

    On averaging quantiles and not probabilities, see Lichtendahl et al. (2013), doi:10.1287/mnsc.1120.1667.
    """
    return between(below, step, np.asarray(weight)[..., None])
