"""Finding values that cannot be real: those absurdly far from all the rest, and a stuck sensor's.

A value is judged by its distance from its series' median. It is absurd beyond a gap: when it is many times as
far out as anything before it, observed or forecast. Floods and price spikes have lesser ones below them, or
an ensemble that saw them coming, and so they count.
"""

from typing import NamedTuple

import numpy as np

from forecast_recal.core import masked
from forecast_recal.core.compute import Array

# How many times as far out as the rest a value must lie.
OBSERVATION_GAP = 8.0
COVARIATE_GAP = 25.0  # Nothing vouches for a covariate, and many have long tails.
MEMBER_GAP = 100.0  # An ensemble may rightly hold what never happened.
CODE_GAP = 3.0  # for a value that is spelled like a code for "missing"

FEWEST_CASES = 20  # A shorter series is judged with the rest of its group.
_FEWEST_VARIED = 10  # cases off the median: fewer say nothing of how far a series may go
_MOST_ABSURD = 0.45  # the share of a series that may be absurd

STUCK_RUN = 20  # equal observations in a row, at least,
_STUCK_FACTOR = 15.0  # and this many times as long as such runs usually are,
_STUCK_CHANGE = 0.5  # while the forecast changes by this share of what it usually does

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


class Reach(NamedTuple):
    """How far the ordinary values of each series go, ``(..., 1)``."""

    centre: Array
    distance: Array

    def is_beyond(self, values: Array) -> Array:
        return np.asarray(np.abs(values - self.centre) > self.distance)


def ordinary_reach(values: Array, gap: float, vouched: Array | None = None) -> Reach:
    """The reach of ``values: (..., case)`` up to their first absurd gap.

    `vouched` gives, for each case, a distance that is known to be possible. Several distinct values beyond
    a gap look more like a tail, so they need a wider one.
    """
    centre = masked.median(values)[..., None]
    distance = np.abs(values - centre)
    vouched = np.zeros(values.shape) if vouched is None else np.nan_to_num(vouched)
    order = np.argsort(distance, axis=-1)
    ordered = np.take_along_axis(distance, order, axis=-1)
    inner, outer = ordered[..., :-1], ordered[..., 1:]

    known = np.sum(~np.isnan(values), axis=-1, keepdims=True)
    is_few = np.arange(1, values.shape[-1]) >= (1 - _MOST_ABSURD) * known
    distinct_beyond = np.cumsum((outer > inner)[..., ::-1], axis=-1)[..., ::-1]
    varied = np.sum((distance > 0) | (vouched > 0), axis=-1, keepdims=True) > _FEWEST_VARIED
    possible = np.maximum(inner, vouched.max(axis=-1, keepdims=True))
    is_gap = is_few & (outer > CODE_GAP * possible)
    is_code = np.zeros(is_gap.shape, bool)
    is_code[is_gap] = spelled_like_a_code(np.take_along_axis(values, order, axis=-1)[..., 1:][is_gap])
    is_gap &= is_code | (varied & (possible > 0) & (outer > gap * np.sqrt(distinct_beyond) * possible))

    furthest = np.fmax.reduce(distance, axis=-1, keepdims=True)
    return Reach(
        centre, np.minimum(furthest, np.min(inner, axis=-1, keepdims=True, where=is_gap, initial=np.inf))
    )


class Runs(NamedTuple):
    """What `stuck` finds."""

    stuck: Array  # (series, time)
    limit: Array  # (series,): the length from which a later run should count as stuck


def stuck(observation: Array, forecast: Array) -> Runs:
    """Long runs of one value in ``observation: (series, time)``, in order of time and with NaN last.

    A dry season or a night is no fault, since the `forecast` rests then too, or since it happens often.
    """
    known = ~np.isnan(observation)
    starts = np.diff(observation, axis=1, prepend=np.nan) != 0
    run = np.cumsum(starts).reshape(starts.shape) - 1
    length = np.bincount(run.ravel())[run]
    runs = np.sum(starts & known, axis=1)
    found = np.zeros(observation.shape, bool)
    change = np.abs(np.diff(forecast, axis=1, prepend=forecast[:, :1]))
    for series, start in np.argwhere(starts & (length >= STUCK_RUN)):
        inside = run[series] == run[series, start]
        outside = known[series] & ~inside
        if outside.sum() < _FEWEST_VARIED:
            continue
        alike = outside & (observation[series] == observation[series, start])
        usual = max(outside.sum() / (runs[series] - 1), alike.sum() / max(np.sum(alike & starts[series]), 1))
        moving = change[series, inside].mean() > _STUCK_CHANGE * change[series, outside].mean()
        found[series, inside] = moving and inside.sum() > _STUCK_FACTOR * usual
    sound = known & ~found
    usual = sound.sum(axis=1) / np.maximum(np.sum(starts & sound, axis=1), 1)
    longest = np.max(length, axis=1, where=sound, initial=0)
    return Runs(found, np.maximum(np.maximum(_STUCK_FACTOR * usual, 2 * longest), STUCK_RUN))
