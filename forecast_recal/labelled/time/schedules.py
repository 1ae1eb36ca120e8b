"""The regular steps that some times keep to: even ones, months, days on a local clock and business days."""

from typing import Any

import numpy as np
import pandas as pd

from forecast_recal.core.arrays import Array

_HOUR, _DAY = np.timedelta64(1, "h"), np.timedelta64(1, "D")
_MONTHLY = (pd.offsets.MonthEnd, pd.offsets.MonthBegin, pd.offsets.BMonthEnd, pd.offsets.BMonthBegin)
_HOLIDAYS_IN_A_ROW, _HOLIDAY_SHARE = 2, 0.1
_MOST_STEPS_PER_TIME = 1000  # Beyond that, the times are those of events.


def usual_step(stamps: Array) -> float:
    """The median time between neighbours, as in `times.to_numbers`; NaN for a single one."""
    steps = np.diff(np.unique(stamps[~np.isnan(stamps)]))
    return float(np.median(steps)) if steps.size else np.nan


def month_anchor(stamps: Array) -> Any:
    """The kind of pandas offset, if all are a month's first or last day, or business day. Otherwise None."""
    distinct = pd.DatetimeIndex(np.unique(stamps))
    return next((kind for kind in _MONTHLY if all(map(kind().is_on_offset, distinct))), None)


def regular(stamps: Array, most: int) -> Array | None:
    """Every step from the first of some ascending times to the last. They are dates or whole numbers.

    The step is the longest that reaches them all. None if they have no such step, or more than `most`.
    """
    if len(stamps) < 2:
        return stamps
    if stamps.dtype.kind != "M":
        return _evenly(stamps, most)
    # Daily times on a local clock move by an hour in UTC.
    drift = (stamps - stamps[0] + 12 * _HOUR) % _DAY - 12 * _HOUR
    gaps = np.diff(stamps)
    is_daily = np.abs(drift).max() <= _HOUR and gaps.min() >= _DAY - _HOUR
    if not is_daily:  # Each time must lie a whole number of the shortest step from the one before.
        return None if (gaps % gaps.min()).any() else _evenly(stamps, most)
    clock = stamps - drift
    steps = _monthly(clock)
    if steps is None:
        steps = _evenly(clock, most)
    if steps is None:
        return None
    latest = np.searchsorted(clock, steps, side="right") - 1
    return np.asarray(steps + drift[latest])


def _evenly(stamps: Array, most: int) -> Array | None:
    numbers = stamps.astype(np.int64)
    step = np.gcd.reduce(np.diff(numbers))
    count = (numbers[-1] - numbers[0]) // step + 1
    if count > min(most, _MOST_STEPS_PER_TIME * len(stamps)):
        return None
    return np.asarray((numbers[0] + step * np.arange(count)).astype(stamps.dtype))


def _monthly(stamps: Array) -> Array | None:
    """None unless the times keep to one day of the month."""
    dates = pd.DatetimeIndex(stamps)
    kind = month_anchor(stamps)
    if kind is None and dates.day.nunique() > 1:
        return None
    months = stamps.astype("M8[M]").astype(np.int64)
    counts = range(0, months[-1] - months[0] + 1, np.gcd.reduce(np.diff(months)))
    offsets = [kind(count) if kind else pd.DateOffset(months=count) for count in counts]
    return np.array([dates[0] + offset for offset in offsets], stamps.dtype)


def business_leads(issue: Array, valid: Array, *, are_steps: bool) -> Array | None:
    """The leads in business days, if there are then fewer different ones than in days. Otherwise None.

    Leads that `are_steps` of a series, as Nixtla's are, need only skip a weekend.
    """
    first, last = issue.astype("M8[D]"), valid.astype("M8[D]")
    days = (last - first).astype(int)
    open_days = np.union1d(first, last)
    if (days < 0).any() or len(np.unique((open_days - open_days[0]).astype(int) % 7)) == 7:
        return None
    counts = []
    if np.is_busday(last).all():
        counts.append(np.busday_count(first + _DAY, last + _DAY))
    holidays = _HOLIDAY_SHARE * len(open_days) + (_HOLIDAYS_IN_A_ROW if are_steps else 0)
    absent = np.busday_count(open_days[0], open_days[-1] + _DAY) - len(open_days)
    if absent <= holidays and (np.diff(open_days) == _DAY).any():  # Also a week from Sunday to Thursday.
        counts.append(np.searchsorted(open_days, last) - np.searchsorted(open_days, first))
    if not counts:
        return None
    best = min(counts, key=lambda own: (len(np.unique(own)), own.max()))
    is_simpler = len(np.unique(best)) < len(np.unique(days))
    skips_weekend = np.is_busday(last).all() and (counts[0] < days).any()
    is_unbroken = best.max() == len(np.unique(best))
    return best if is_simpler or (are_steps and skips_weekend and is_unbroken) else None


def step_of(stamps: Array) -> Any:
    """From one of several ascending times to the next, as a pandas offset or a duration."""
    shortest = np.diff(stamps).min()
    kind = month_anchor(stamps)
    months = int(np.diff(stamps.astype("M8[M]").astype(int)).min())
    if kind and months:
        return kind(months)
    days = stamps.astype("M8[D]")
    if np.is_busday(days).all():
        is_daily = np.busday_count(days[:-1], days[1:]).min() == 1 and shortest >= _DAY
        skips_weekend = np.busday_count(days[0], days[-1]) < (days[-1] - days[0]) / _DAY
        if is_daily and skips_weekend:
            return pd.offsets.BDay()
    return shortest
