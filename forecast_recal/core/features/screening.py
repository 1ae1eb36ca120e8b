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
_AMPLY_VARIED = 10  # cases off the median. Fewer say less of how far a series may go,
_LEAST_VARIED = 4  # and fewer than this nothing.
_MOST_ABSURD = 0.45  # the share of a series that may be absurd

STUCK_RUN = 20  # equal observations in a row, at least,
_STUCK_FACTOR = 15.0  # and this many times as long as such runs usually are,
_STUCK_CHANGE = 0.5  # while the forecast changes by this share of what it usually does
_STUCK_LEVEL = 0.75  # and, for a run on the least or greatest value, stays this share as far from it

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
    possible = np.maximum(inner, vouched.max(axis=-1, keepdims=True))
    is_gap = (np.arange(1, values.shape[-1]) >= (1 - _MOST_ABSURD) * known) & (outer > CODE_GAP * possible)
    varied = np.sum((distance > 0) | (vouched > 0), axis=-1)

    reach = np.fmax.reduce(distance, axis=-1, keepdims=True)
    for *place, position in np.argwhere(is_gap)[::-1]:  # Gaps are rare. Take the outermost first.
        series = tuple(place)
        beyond = outer[series][position:]
        distinct = len(np.unique(beyond[beyond <= reach[series]]))
        needed = gap * np.sqrt(distinct) * max(_AMPLY_VARIED / varied[series], 1) * possible[series][position]
        is_code = spelled_like_a_code(values[series][order[series][position + 1]])
        if is_code or (beyond[0] > needed > 0 and varied[series] >= _LEAST_VARIED):
            reach[series] = inner[series][position]
    return Reach(centre, reach)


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
    if outside.sum() < _AMPLY_VARIED:
        return False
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
    return bool(expected_off and inside.sum() < outside.sum())
