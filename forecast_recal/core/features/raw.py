"""The first rung: the raw ensemble as a quantile function."""

import numpy as np
from scipy.special import logit

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled import compiled
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.spec import ModelSpec

SCALE_PER_SIZE = 1 / (2 * np.log(2))  # of a logistic distribution, over its mean absolute value


def quantiles(ordered: Array, scale: Array, levels: Array, *, has_tails: bool = False) -> Array:
    """``(group, case, level)``: interpolated between members, with logistic tails of `scale` beyond them.

    Members that are quantiles show their own tails. With `has_tails`, the outermost two set each one's scale.
    """
    rows = floats(ordered.reshape(-1, ordered.shape[2]))
    values = np.empty((len(rows), len(levels)))
    _interpolate(rows, floats(scale.ravel()), floats(levels), logit(levels), has_tails, values)
    return values.reshape(*scale.shape, -1)


def with_scale(ensembles: Ensembles, scale: Array, levels: Array, spec: ModelSpec) -> Array:
    """The `quantiles` of these ensembles."""
    return quantiles(ensembles.ordered, scale, levels, has_tails=not spec.sampling.is_random)


def with_size(ensembles: Ensembles, size: Array, levels: Array, spec: ModelSpec) -> Array:
    """Likewise, with tails for a mean absolute error of this `size`."""
    return with_scale(ensembles, SCALE_PER_SIZE * size, levels, spec)


@compiled
def _interpolate(
    ordered: Array, scale: Array, levels: Array, logits: Array, has_tails: bool, out: Array
) -> None:
    for case in range(len(ordered)):
        x, count = ordered[case], ordered.shape[1]
        while np.isnan(x[count - 1]):
            count -= 1
        reach = np.log(2.0 * count - 1)  # the logit of the last member's level
        lower = upper = scale[case]
        if has_tails and count > 2:
            step = reach - np.log((count - 1.5) / 1.5)
            lower, upper = (x[1] - x[0]) / step, (x[count - 1] - x[count - 2]) / step
        for k in range(len(levels)):
            position = levels[k] * count - 0.5
            if position <= 0:
                out[case, k] = x[0] + lower * (logits[k] + reach)
            elif position >= count - 1:
                out[case, k] = x[count - 1] + upper * (logits[k] - reach)
            else:
                below = int(position)
                out[case, k] = x[below] + (position - below) * (x[below + 1] - x[below])
