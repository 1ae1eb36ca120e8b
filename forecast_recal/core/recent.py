"""Summaries of the errors that were known when a forecast was issued."""

import numpy as np

from forecast_recal.core.compute import Array, compiled

HALF_LIVES = (0.5, 5.0, 30.0)  # in cases

# The columns that `recent_errors` returns.
ERROR = slice(0, 3)  # mean error, for each half-life
LEVEL = slice(3, 6)  # mean ensemble mean of the same cases
SIZE = slice(6, 9)  # mean absolute error, about the slowest mean error
AGE = 9  # issue intervals since the latest error became known
FEATURES = 10


def recent_errors(
    mean: Array, observation: Array, past_issue: Array, known: Array, issue: Array, step: float
) -> Array:
    """Exponentially weighted means at each `issue` time, as ``(issue, feature)``; NaN before any is known.

    The first four arguments describe one series' past cases: ensemble mean, observation, issue time, and
    the time at which the observation became known. `step` is the usual time between issues.
    """
    usable = np.flatnonzero(~np.isnan(mean + observation + known))
    # An observation is never known to its own issue, even at a lead of zero.
    known = np.maximum(known, np.nextafter(past_issue, np.inf))
    usable = usable[np.argsort(known[usable], kind="stable")]
    table = np.full((len(usable) + 1, FEATURES), np.nan)
    if len(usable):
        error = observation[usable] - mean[usable]
        table[1:, ERROR] = _smooth(error)
        table[1:, LEVEL] = _smooth(mean[usable])
        table[1:, SIZE] = _smooth(np.abs(error - np.append(0.0, table[1:-1, ERROR][:, -1])))
        table[1:, AGE] = known[usable]
    features: Array = table[np.searchsorted(known[usable], issue, side="right")]
    features[:, AGE] = (issue - features[:, AGE]) / step
    return features


@compiled
def _smooth(values: Array) -> Array:
    means = np.empty((len(values), len(HALF_LIVES)))
    for k in range(len(HALF_LIVES)):
        decay, total, weight = 0.5 ** (1 / HALF_LIVES[k]), 0.0, 0.0
        for i in range(len(values)):
            total, weight = decay * total + values[i], decay * weight + 1
            means[i, k] = total / weight
    return means
