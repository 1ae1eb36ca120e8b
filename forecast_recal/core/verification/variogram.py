"""The variogram score of weighted samples. NaN marks a missing value.

Scheuerer and Hamill (2015), doi:10.1175/MWR-D-14-00269.1.
"""

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics.threads import map_rows


def variogram_score(
    members: Array, observation: Array, weights: Array | None = None, *, order: float = 0.5
) -> Array:
    """``members: (..., member, component)``, ``observation: (..., component)``, ``weights: (..., member)``.

    A member with a missing component is left out.
    """

    def score(x: Array, y: Array, w: Array) -> Array:
        w[np.isnan(x).any(2)] = 0.0
        return np.where(np.isnan(y).any(1) | ~w.any(1), np.nan, _variogram(x, y, w, float(order)))

    weights = np.ones(members.shape[-2]) if weights is None else weights
    return map_rows(score, members, observation, weights, core=(2, 1, 1))


@compiled
def _variogram(members: Array, observation: Array, weights: Array, order: float) -> Array:
    cases, count, components = members.shape
    scores = np.zeros(cases)
    expected = np.empty(components)
    for case in range(cases):
        total = weights[case].sum()
        for i in range(components):
            expected[:i] = 0.0
            for member in range(count):
                weight, x = weights[case, member] / total, members[case, member]
                if weight > 0 and order == 0.5:  # A square root vectorises, and a power does not.
                    for j in range(i):
                        expected[j] += weight * np.sqrt(abs(x[i] - x[j]))
                elif weight > 0:
                    for j in range(i):
                        expected[j] += weight * abs(x[i] - x[j]) ** order
            for j in range(i):
                gap = abs(observation[case, i] - observation[case, j]) ** order - expected[j]
                scores[case] += 2.0 * gap * gap
    return scores
