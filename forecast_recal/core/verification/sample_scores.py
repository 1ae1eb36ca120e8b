"""The scores of weighted samples that a model does not need. NaN marks a missing member.

The CRPS of directions is from Grimit, Gneiting, Berrocal and Johnson (2006), doi:10.1256/qj.05.235, and the
variogram score from Scheuerer and Hamill (2015), doi:10.1175/MWR-D-14-00269.1. The log score's bandwidth is
from Silverman (1986), Density Estimation for Statistics and Data Analysis.
"""

import numpy as np
from scipy.special import logsumexp

from forecast_recal.core.arrays import Array
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics.threads import map_rows
from forecast_recal.core.verification.summaries import normalised


def circular_crps(
    members: Array, observation: Array, weights: Array | None = None, *, full_turn: float, fair: bool = False
) -> Array:
    """``members, weights: (..., member)``, ``observation: (...)``; the leading axes broadcast."""
    half_turn = full_turn / 2

    def score(x: Array, y: Array, w: Array) -> Array:
        errors = x - y[:, None]
        errors -= full_turn * np.round(errors / full_turn)
        order = np.argsort(errors, axis=-1)
        return _circular_crps(
            np.take_along_axis(errors, order, -1), np.take_along_axis(w, order, -1), half_turn, fair
        )

    weights = np.ones(members.shape[-1]) if weights is None else weights
    return map_rows(score, members, observation, weights, core=(1, 0, 1), overwrites=False)


@compiled
def _circular_crps(errors: Array, weights: Array, half_turn: float, fair: bool) -> Array:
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


def silverman(members: Array, weights: Array) -> Array:
    """The bandwidth s (3m / 4)^(−1/5) for ``members, weights: (case, member)``; NaN without spread.

    The effective size is m = 1 / Σw², and s² is the variance divided by 1 − Σw².
    """
    x, w = normalised(members, weights)
    x = x - np.take_along_axis(x, w.argmax(1)[:, None], 1)  # Equal members then have exactly no spread.
    variance = (w * (x - (w * x).sum(1, keepdims=True)) ** 2).sum(1)
    squares = np.where(variance > 0, (w * w).sum(1), np.nan)
    with np.errstate(divide="ignore"):
        return np.asarray(np.sqrt(variance / (1 - squares)) * (4 * squares / 3) ** 0.2)


def log_score(
    members: Array, observation: Array, weights: Array | None = None, *, bandwidth: float | None = None
) -> Array:
    """``members, weights: (..., member)``, ``observation: (...)``; the leading axes broadcast."""

    def score(members: Array, y: Array, weights: Array) -> Array:
        width = silverman(members, weights) if bandwidth is None else np.full(len(y), bandwidth)
        x, w = normalised(members, weights)
        with np.errstate(divide="ignore"):
            terms = np.log(w) - 0.5 * ((x - y[:, None]) / width[:, None]) ** 2
        return np.asarray(np.log(width * np.sqrt(2 * np.pi)) - logsumexp(terms, axis=1))

    weights = np.ones(members.shape[-1]) if weights is None else weights
    return map_rows(score, members, observation, weights, core=(1, 0, 1))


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
