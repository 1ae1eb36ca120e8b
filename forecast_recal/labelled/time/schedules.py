"""The regular steps that some times keep to."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_HOUR, _DAY = np.timedelta64(1, "h"), np.timedelta64(1, "D")
_MONTHLY = (pd.offsets.MonthEnd, pd.offsets.MonthBegin, pd.offsets.BMonthEnd, pd.offsets.BMonthBegin)
_MOST_STEPS_PER_TIME = 1000  # Beyond that, the times are those of events.


def month_anchor(stamps: NDArray[Any]) -> Any:
    """The kind of pandas offset, if all are a month's first or last day, or business day. Otherwise None."""
    distinct = pd.DatetimeIndex(np.unique(stamps))
    return next((kind for kind in _MONTHLY if all(map(kind().is_on_offset, distinct))), None)


def regular(stamps: NDArray[Any], most: int) -> NDArray[Any] | None:
    """Every step from the first of some ascending times to the last. They are dates or whole numbers.

    The step is the longest that reaches them all. None if they have no such step, or more than `most`.
    """
    if len(stamps) < 2:
        return stamps
    if stamps.dtype.kind != "M":
        return _evenly(stamps, most)
    # Daily times on a local clock move by an hour in UTC.
    drift = (stamps - stamps[0] + 12 * _HOUR) % _DAY - 12 * _HOUR
    is_daily = np.abs(drift).max() <= _HOUR and np.diff(stamps).min() >= _DAY - _HOUR
    if not is_daily:
        return _evenly(stamps, most) if _has_shortest_step(stamps) else None
    clock = stamps - drift
    steps = _monthly(clock)
    if steps is None:
        steps = _evenly(clock, most)
    if steps is None:
        return None
    latest = np.searchsorted(clock, steps, side="right") - 1
    return np.asarray(steps + drift[latest])


def _has_shortest_step(stamps: NDArray[Any]) -> bool:
    """Whether each time lies a whole number of the shortest step from the one before."""
    steps = np.diff(stamps)
    return not (steps % steps.min()).any()


def _evenly(stamps: NDArray[Any], most: int) -> NDArray[Any] | None:
    numbers = stamps.astype(np.int64)
    step = np.gcd.reduce(np.diff(numbers))
    count = (numbers[-1] - numbers[0]) // step + 1
    if count > min(most, _MOST_STEPS_PER_TIME * len(stamps)):
        return None
    return np.asarray((numbers[0] + step * np.arange(count)).astype(stamps.dtype))


def _monthly(stamps: NDArray[Any]) -> NDArray[Any] | None:
    """None unless the times keep to one day of the month."""
    dates = pd.DatetimeIndex(stamps)
    anchor = month_anchor(stamps)
    if anchor is None and dates.day.nunique() > 1:
        return None
    months = stamps.astype("M8[M]").astype(np.int64)
    counts = range(0, months[-1] - months[0] + 1, np.gcd.reduce(np.diff(months)))
    offsets = [anchor(count) if anchor else pd.DateOffset(months=count) for count in counts]
    return np.array([dates[0] + offset for offset in offsets], stamps.dtype)
