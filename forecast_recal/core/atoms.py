"""What is worked out from the weighted atoms of each case.

Each function takes ``atoms: (case, atom)``, ascending, and their ``weights``. Those have one row if all cases
share them. A third array holds anything else that it needs of each case. It gives ``(case, value)``.
"""

import numpy as np

from forecast_recal.core.arrays import FLOAT32_ERROR, Array, floats
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics import samples


def exceedance(atoms: Array, weights: Array, thresholds: Array, *, inclusive: bool) -> Array:
    """The chance of a value above ``thresholds: (case, threshold)``, or also on them.

    A value within float32's error of a threshold is on it, as in the scores.
    """
    margin = FLOAT32_ERROR * np.nan_to_num(np.abs(thresholds), posinf=0)
    highest_below = np.nextafter(thresholds - margin, -np.inf) if inclusive else thresholds + margin
    from_each = np.cumsum(weights[:, ::-1], axis=1)[:, ::-1]
    chances = np.pad(from_each / from_each[:, :1], ((0, 0), (0, 1)))
    first_above = _count_up_to(floats(atoms), floats(highest_below))
    return np.where(np.isnan(thresholds), np.nan, np.take_along_axis(chances, first_above, axis=1))


@compiled
def _count_up_to(atoms: Array, limits: Array) -> Array:
    counts = np.empty(limits.shape, np.int64)
    for case, k in np.ndindex(*limits.shape):
        low, high = 0, atoms.shape[1]
        while low < high:
            middle = (low + high) // 2
            if atoms[case, middle] <= limits[case, k]:
                low = middle + 1
            else:
                high = middle
        counts[case, k] = low
    return counts


def quantiles(atoms: Array, weights: Array, _: Array, *, levels: Array) -> Array:
    """At levels in any order."""
    order = np.argsort(levels)
    return samples.quantiles(atoms, weights, levels[None, order])[:, np.argsort(order)]


def mean(atoms: Array, weights: Array, _: Array) -> Array:
    return np.asarray(np.vecdot(atoms, weights)[:, None])


def standard_deviation(atoms: Array, weights: Array, _: Array) -> Array:
    return np.asarray(np.sqrt(mean((atoms - mean(atoms, weights, _)) ** 2, weights, _)))


def sample(atoms: Array, weights: Array, keys: Array, *, size: int, seed: int) -> Array:
    """Random draws, which depend only on the `seed` and on each case's uint64 in ``keys: (case, 1)``."""
    levels = samples.uniforms(samples.scramble(keys[:, 0] + np.uint64((seed + 1) % 2**64)), size)
    order = np.argsort(levels, axis=1)
    values = samples.quantiles(atoms, weights, np.take_along_axis(levels, order, 1))
    return np.take_along_axis(values, np.argsort(order, axis=1), 1)


def padded(atoms: Array, weights: Array, _: Array, *, size: int) -> Array:
    """The atoms and then their weights, each filled up to `size` with some of no weight."""
    count, table = atoms.shape[1], np.zeros((len(atoms), 2, size))
    table[:, 0, :count], table[:, 0, count:] = atoms, atoms[:, -1:]
    table[:, 1, :count] = weights
    return table
