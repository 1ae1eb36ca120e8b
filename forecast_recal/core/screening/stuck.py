"""Long runs of one value, as from a stuck sensor."""

from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array

_SHORTEST_RUN = 20  # equal observations in a row,
_TIMES_USUAL = 15.0  # which are this many times as long as such runs usually are,
_FORECAST_CHANGE = 0.5  # while the forecast changes by this share of what it usually does
_AMPLE_OTHERS = 10  # cases, to show what is usual


class Runs(NamedTuple):
    """What `stuck_runs` finds."""

    is_stuck: Array  # (series, time)
    limit: Array  # (series,): the length from which a later run counts as stuck


def stuck_runs(observation: Array, forecast: Array, on_bound: Array) -> Runs:
    """All are ``(series, time)``, in order of time and with NaN last. A run on a bound is never stuck."""
    known = ~np.isnan(observation)
    starts = np.diff(observation, axis=1, prepend=np.nan) != 0
    run = np.cumsum(starts).reshape(starts.shape) - 1
    length = np.bincount(run.ravel())[run]
    is_stuck = np.zeros(observation.shape, bool)
    for series, start in np.argwhere(starts & (length >= _SHORTEST_RUN) & ~on_bound):
        rows = known[series]
        inside = run[series] == run[series, start]
        if _is_stuck(observation[series, rows], forecast[series, rows], inside[rows], starts[series, rows]):
            is_stuck[series, inside] = True
    sound = known & ~is_stuck
    usual = sound.sum(axis=1) / np.maximum(np.sum(starts & sound, axis=1), 1)
    longest = np.max(length, axis=1, where=sound, initial=0)
    return Runs(is_stuck, np.maximum(np.maximum(_TIMES_USUAL * usual, 2 * longest), _SHORTEST_RUN))


def _is_stuck(observation: Array, forecast: Array, inside: Array, starts: Array) -> bool:
    """A tariff or a gate setting is no fault: it often holds, or the forecast rests then too."""
    outside = ~inside
    if outside.sum() < _AMPLE_OTHERS:
        return bool(forecast.std() > 0)
    alike = outside & (observation == observation[inside][0])
    usual_run = max(outside.sum() / starts[outside].sum(), alike.sum() / max(starts[alike].sum(), 1))
    change = np.abs(np.diff(forecast, prepend=forecast[0]))
    is_long = inside.sum() > _TIMES_USUAL * usual_run
    return bool(is_long and change[inside].mean() > _FORECAST_CHANGE * change[outside].mean())
