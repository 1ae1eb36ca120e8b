"""Matching time stamps that are not quite equal, and explaining those that cannot be matched."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from forecast_recal.labelled import labels
from forecast_recal.labelled.time import times
from forecast_recal.labelled.time.times import DAY, HOUR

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


def offset_hint(stamps: Numbers, wanted: Numbers, calendar: str | None) -> str:
    """Say how far apart two interleaved sets of times are, and what each shift would pair."""
    if calendar is None or np.isnan(stamps).all():
        return ""
    inside = wanted[(wanted > np.nanmin(stamps) - DAY) & (wanted < np.nanmax(stamps) + DAY)]
    if not inside.size:
        return ""
    gaps = inside - stamps[_nearest(stamps, inside)]
    offsets, counts = np.unique(gaps, return_counts=True)
    offset, step = offsets[counts.argmax()], usual_step(stamps)
    example = inside[gaps == offset][0]
    hint = (
        f" They are offset by {times.show_duration(abs(offset))}. If the observation of "
        f"{times.show(example - offset, calendar)} is what the forecast for {times.show(example, calendar)} "
        f'means, move it with pair(shift="{offset / HOUR:g}h") or --observation-shift {offset / HOUR:g}h.'
    )
    if np.isnan(step):
        return hint
    other = offset - np.sign(offset) * step
    return f"{hint} If that of {times.show(example - other, calendar)} is, shift by {other / HOUR:g}h."
