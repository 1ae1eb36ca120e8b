"""JOINED

The regular steps that some times keep to.

Matching time stamps that are not quite equal, and explaining those that cannot be matched.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast_recal.labelled import labels
from forecast_recal.labelled.time import times
from forecast_recal.labelled.time.times import DAY, HOUR

_HOUR, _DAY = np.timedelta64(1, "h"), np.timedelta64(1, "D")
_MONTHLY = (pd.offsets.MonthEnd, pd.offsets.MonthBegin, pd.offsets.BMonthEnd, pd.offsets.BMonthBegin)
_HOLIDAYS_IN_A_ROW, _HOLIDAY_SHARE = 2, 0.1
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


def business_leads(issue: NDArray[Any], valid: NDArray[Any], *, are_steps: bool) -> NDArray[Any] | None:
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
    if _lacks_only(holidays, open_days):  # This also serves a week from Sunday to Thursday.
        counts.append(np.searchsorted(open_days, last) - np.searchsorted(open_days, first))
    if not counts:
        return None
    best = min(counts, key=lambda own: (len(np.unique(own)), own.max()))
    is_simpler = len(np.unique(best)) < len(np.unique(days))
    skips_weekend = np.is_busday(last).all() and (counts[0] < days).any()
    is_unbroken = best.max() == len(np.unique(best))
    return best if is_simpler or (are_steps and skips_weekend and is_unbroken) else None


def _lacks_only(holidays: float, days: NDArray[Any]) -> bool:
    """Whether some ascending days are as many as the weekdays among them, but for so many `holidays`."""
    absent = np.busday_count(days[0], days[-1] + _DAY) - len(days)
    return bool((np.diff(days) == _DAY).any() and absent <= holidays)


def step_of(stamps: NDArray[Any]) -> Any:
    """From one of several ascending times to the next, as a pandas offset or a duration."""
    shortest = np.diff(stamps).min()
    anchor = month_anchor(stamps)
    months = int(np.diff(stamps.astype("M8[M]").astype(int)).min())
    if anchor and months:
        return anchor(months)
    days = stamps.astype("M8[D]")
    if np.is_busday(days).all():
        is_daily = np.busday_count(days[:-1], days[1:]).min() == 1 and shortest >= _DAY
        skips_weekend = np.busday_count(days[0], days[-1]) < (days[-1] - days[0]) / _DAY
        if is_daily and skips_weekend:
            return pd.offsets.BDay()
    return shortest


Numbers = NDArray[Any]  # times, as in `times.to_numbers`


def usual_step(stamps: Numbers) -> float:
    """The median time between neighbours; NaN for a single one."""
    steps = np.diff(np.unique(stamps[~np.isnan(stamps)]))
    return float(np.median(steps)) if steps.size else np.nan


def _neighbours(stamps: Numbers, wanted: Numbers) -> NDArray[np.intp]:
    """``(2, wanted)``: the positions of the stamps before and after each, or of the first or last."""
    order = np.argsort(stamps)[: np.count_nonzero(~np.isnan(stamps))]
    after = np.searchsorted(stamps[order], wanted)
    return np.asarray(order[np.clip([after - 1, after], 0, len(order) - 1)])


def _nearest(stamps: Numbers, wanted: Numbers) -> NDArray[np.intp]:
    before, after = _neighbours(stamps, wanted)
    return np.asarray(np.where(abs(stamps[before] - wanted) <= abs(stamps[after] - wanted), before, after))


def by_month(stamps: Numbers, wanted: Numbers, calendar: str) -> NDArray[np.intp] | None:
    """Positions by calendar month, on whatever day the stamps are; None unless each month has one at most."""
    months, wanted_months = times.month_numbers(stamps, calendar), times.month_numbers(wanted, calendar)
    known = months[~np.isnan(months)]
    if not known.size or len(np.unique(known)) < len(known):
        return None
    nearest = _nearest(stamps, wanted)
    if np.any((abs(stamps[nearest] - wanted) < DAY) & (months[nearest] != wanted_months)):
        return None  # The turn of a month on two clocks, which could mean either month.
    return labels.positions(months, wanted_months)


def by_local_day(stamps: Numbers, wanted: Numbers) -> NDArray[np.intp] | None:
    """Positions to within an hour; None unless the stamps are daily on a clock that changes."""
    known = np.sort(stamps[~np.isnan(stamps)])
    hours = np.unique(known % DAY)
    if len(hours) != 2 or np.ptp(hours) not in (HOUR, DAY - HOUR) or np.diff(known).min() < DAY - HOUR:
        return None
    nearest = _nearest(stamps, wanted)
    is_near = (abs(stamps[nearest] - wanted) <= HOUR) & np.isin(wanted % DAY, hours)
    return np.where(is_near, nearest, -1)


def offset_hint(stamps: Numbers, wanted: Numbers, calendar: str | None, shift: float | None) -> str:
    """Say how far apart two interleaved sets of times are, and what each shift would pair.

    The stamps have been moved by `shift` seconds already. It is None where that option cannot move them.
    """
    if calendar is None or np.isnan(stamps).all():
        return ""
    inside = wanted[(wanted > np.nanmin(stamps) - DAY) & (wanted < np.nanmax(stamps) + DAY)]
    if not inside.size:
        return ""
    gaps = (inside - stamps[_nearest(stamps, inside)]).round(3)
    offsets, counts = np.unique(gaps, return_counts=True)
    offset, step = offsets[counts.argmax()], usual_step(stamps)
    hint = f" They are offset by {times.show_duration(abs(offset))}."
    if shift is None:
        return f"{hint} If both mean the same times, give them the same labels."
    example, advised = inside[gaps == offset][0], _as_option(shift + offset)
    hint += (
        f" If the observation of {times.show(example - offset - shift, calendar)} is what the forecast for "
        f'{times.show(example, calendar)} means, move it with pair(shift="{advised}") or '
        f"--observation-shift {advised}."
    )
    if np.isnan(step):
        return hint
    other = shift + offset - np.sign(offset) * step
    hint += f" If that of {times.show(example - other, calendar)} is, shift by {_as_option(other)}."
    is_paired = np.isin((inside - offset).round(3), stamps.round(3))
    if (~is_paired & (abs(gaps) < step / 4)).any():
        hint += " Some have another offset, and a shift leaves them out. To keep all, use .dt.round instead."
    return hint


def _as_option(seconds: float) -> str:
    """In the longest unit that gives it exactly."""
    count = round(seconds * 1000)
    sizes = {"h": 3_600_000, "min": 60_000, "s": 1000, "ms": 1}
    unit = next(unit for unit, size in sizes.items() if count % size == 0)
    return f"{count // sizes[unit]}{unit}"
