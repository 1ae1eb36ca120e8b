"""Finding values that cannot be real: those absurdly far from all the rest, and a stuck sensor's.

A value is judged by its distance from its series' median. It is absurd beyond a gap: when it is many times as
far out as anything before it, observed or forecast. Floods and price spikes have lesser ones below them, or
an ensemble that saw them coming, or come again and again, and so they count.

Arrays are ``(..., case)``, with one series in each row.
"""

from typing import NamedTuple

import numpy as np

from forecast_recal.core import masked
from forecast_recal.core.compute import Array

# How many times as far out as the rest a value must lie.
OBSERVATION_GAP = 8.0
COVARIATE_GAP = 25.0  # Nothing vouches for a covariate, and many have long tails.
MEMBER_GAP = 100.0  # An ensemble may rightly hold what never happened.
_LEAST_GAP = 3.0  # for the first of a few values that end in an absurd one

_AMPLY_VARIED = 10  # cases off the median. Fewer say less of how far a series may go,
_LEAST_VARIED = 3  # and fewer than this nothing.
_FEW_EVENTS = 4  # More, beyond a gap, look like a tail or a second mode, and need a wider one.
_MOST_ABSURD = 0.45  # the share of a series that may be absurd

STUCK_RUN = 20  # equal observations in a row, at least,
_STUCK_FACTOR = 15.0  # and this many times as long as such runs usually are,
_STUCK_CHANGE = 0.5  # while the forecast changes by this share of what it usually does
_STUCK_LEVEL = 0.75  # and, for a run on the least or greatest value, stays this share as far from it
_AMPLY_OUTSIDE = 50  # cases, to show what is usual beside a longer run
_DEAD_DISTANCE = 5.0  # from zero, in standard deviations of the forecast, for a series of zeros to be dead

_NINES = [float("9" * whole + "." + "9" * part) for whole in range(2, 10) for part in range(4)]
_CODES = np.array([*_NINES, 2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1], np.float32)
_HUGE = 1e20  # 1e20, NetCDF's 9.97e36 and their like


def spelled_like_a_code(values: Array) -> Array:
    """Where values are −999, 9999.9, 32767, 1e20 or the like."""
    size = np.minimum(np.abs(values), _HUGE).astype(np.float32)
    return np.asarray(np.isin(size, _CODES) | (size == np.float32(_HUGE)))


def lone_code(values: Array) -> float:
    """The least or greatest value, if it is spelled like a code and lies far from the rest; else NaN."""
    for end in (np.fmin.reduce(values, None), np.fmax.reduce(values, None)) if values.size else ():
        if spelled_like_a_code(np.asarray(end, float)):
            rest = values[(values < end) | (values > end)].astype(float)
            if rest.size and np.abs(rest - end).min() > np.ptp(rest) > 0:
                return float(end)
    return np.nan


def is_far_code(values: Array, ordinary: Array) -> Array:
    """Where values are spelled like a code, and lie far outside the range ``ordinary: (..., 2)``."""
    low, high = ordinary[..., :1], ordinary[..., 1:]
    gap = np.fmax(low - values, values - high)
    found: Array = (gap > high - low) & (gap > np.abs(values) / 2)
    found[found] = spelled_like_a_code(values[found])
    return found


def codes(values: Array, forecast_range: Array) -> Array:
    """The codes in a series, however many. If it holds nothing else, its forecast says what is ordinary."""
    ordinary = masked.extremes(values, ~spelled_like_a_code(values))
    is_forecast = (values >= forecast_range[..., :1]) & (values <= forecast_range[..., 1:])
    return np.asarray(
        is_far_code(values, np.where(np.isnan(ordinary), forecast_range, ordinary)) & ~is_forecast
    )


def beyond_gap(values: Array, times: Array, gap: float, vouched: Array | float = 0.0) -> Array:
    """The values beyond a series' first absurd gap. A distance that is `vouched` for is possible."""
    distance = np.abs(values - masked.median(values)[..., None])
    ordered = np.sort(distance, axis=-1)
    possible = np.fmax(ordered[..., :-1], vouched)
    is_few = np.arange(1, values.shape[-1]) >= (1 - _MOST_ABSURD) * np.sum(
        ~np.isnan(values), -1, keepdims=True
    )
    is_gap = is_few & (ordered[..., 1:] > _LEAST_GAP * possible)

    absurd = np.zeros(values.shape, bool)
    for *place, position in np.argwhere(is_gap)[::-1]:  # Gaps are rare. Take the outermost first.
        series = tuple(place)
        own = np.where(absurd[series], np.nan, distance[series])
        beyond = own > ordered[series][position]
        if _is_absurd(
            own, beyond, np.broadcast_to(times, values.shape)[series], possible[series][position], gap
        ):
            absurd[series] |= beyond
    return absurd


def _is_absurd(distance: Array, beyond: Array, times: Array, possible: float, gap: float) -> bool:
    varied = np.sum((distance > 0) & ~beyond)
    if varied < _LEAST_VARIED:
        return False
    known = ~np.isnan(distance)
    in_time = beyond[known][np.argsort(times[known], kind="stable")]
    episodes = int(np.sum(np.diff(in_time, prepend=False) & in_time))
    events = min(episodes, len(np.unique(distance[beyond])))
    needed = gap * max(_AMPLY_VARIED / varied, 1)
    nearest, furthest = distance[beyond].min() / possible, distance[beyond].max() / possible
    if events <= _FEW_EVENTS:
        return bool(nearest > needed or furthest > needed**2)
    return bool(nearest > needed * np.sqrt(events))


class Runs(NamedTuple):
    """What `stuck` finds."""

    stuck: Array  # (series, time)
    limit: Array  # (series,): the length from which a later run should count as stuck


def stuck(observation: Array, forecast: Array) -> Runs:
    """Long runs of one value in ``observation: (series, time)``, in order of time and with NaN last."""
    known = ~np.isnan(observation)
    starts = np.diff(observation, axis=1, prepend=np.nan) != 0
    run = np.cumsum(starts).reshape(starts.shape) - 1
    length = np.bincount(run.ravel())[run]
    found = np.zeros(observation.shape, bool)
    for series, start in np.argwhere(starts & (length >= STUCK_RUN)):
        rows = known[series]
        inside = run[series] == run[series, start]
        if _is_stuck(observation[series, rows], forecast[series, rows], inside[rows], starts[series, rows]):
            found[series, inside] = True
    sound = known & ~found
    usual = sound.sum(axis=1) / np.maximum(np.sum(starts & sound, axis=1), 1)
    longest = np.max(length, axis=1, where=sound, initial=0)
    return Runs(found, np.maximum(np.maximum(_STUCK_FACTOR * usual, 2 * longest), STUCK_RUN))


def _is_stuck(observation: Array, forecast: Array, inside: Array, starts: Array) -> bool:
    """A dry season or a night is no fault: it happens often, or the forecast rests then too."""
    value, outside = observation[inside][0], ~inside
    if outside.sum() < _AMPLY_VARIED:  # Only a series of zeros, such as a dead product's, may be meant.
        return bool(
            forecast.std() > 0 and (value != 0 or abs(forecast.mean()) > _DEAD_DISTANCE * forecast.std())
        )
    alike = outside & (observation == value)
    usual_run = max(outside.sum() / starts[outside].sum(), alike.sum() / max(starts[alike].sum(), 1))
    change = np.abs(np.diff(forecast, prepend=forecast[0]))
    if (
        inside.sum() <= _STUCK_FACTOR * usual_run
        or change[inside].mean() <= _STUCK_CHANGE * change[outside].mean()
    ):
        return False
    if observation.min() < value < observation.max():
        return True
    expected_off = abs(forecast[inside].mean() - value) > _STUCK_LEVEL * abs(forecast[outside].mean() - value)
    return bool(expected_off and outside.sum() >= min(inside.sum(), _AMPLY_OUTSIDE))
