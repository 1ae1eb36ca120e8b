"""The CRPS of directions. NaN marks a missing member.

Grimit, Gneiting, Berrocal and Johnson (2006), doi:10.1256/qj.05.235.
"""

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics.threads import map_rows


def crps(
    members: Array, observation: Array, weights: Array | None = None, *, full_turn: float, fair: bool = False
) -> Array:
    """``members, weights: (..., member)``, ``observation: (...)``; the leading axes broadcast."""
    half_turn = full_turn / 2

    def score(x: Array, y: Array, w: Array) -> Array:
        errors = x - y[:, None]
        errors -= full_turn * np.round(errors / full_turn)
        order = np.argsort(errors, axis=-1)
        return _crps(np.take_along_axis(errors, order, -1), np.take_along_axis(w, order, -1), half_turn, fair)

    weights = np.ones(members.shape[-1]) if weights is None else weights
    return map_rows(score, members, observation, weights, core=(1, 0, 1), overwrites=False)


@compiled
def _crps(errors: Array, weights: Array, half_turn: float, fair: bool) -> Array:
    """``errors: (case, member)`` ascend, within half a turn of zero.

    Two members that lie half a turn and some excess apart on the line are closer on the circle, by twice that
    excess. Those so far below a member are the first `far` ones, so running sums serve for all pairs.
    """
    scores = np.empty(len(errors))
    for case in range(len(errors)):
        total = error = pairs = mass = moment = far_total = far_moment = 0.0
        far = 0
        for i in range(errors.shape[1]):
            own, weight = errors[case, i], weights[case, i]
            if np.isnan(own):
                break
            while errors[case, far] < own - half_turn:
                far_total += weights[case, far]
                far_moment += weights[case, far] * errors[case, far]
                far += 1
            excess = (own - half_turn) * far_total - far_moment
            pairs += weight * (own * total - moment - 2.0 * excess)
            error += weight * abs(own)
            mass += weight * total
            moment += weight * own
            total += weight
        divisor = 2.0 * mass if fair else total * total
        scores[case] = error / total - pairs / divisor if divisor > 0 else np.nan
    return scores
