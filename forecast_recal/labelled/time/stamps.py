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
