"""Values that are far from all the rest of their series, and members that are far from their ensemble too.

Distances are in widths: the rest span a range, and a value lies outside it by so many times its width.
"""

from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.bounds import Bounds

OBSERVATION_GAP = 4.0
INPUT_GAP = 12.0  # Forecasts and covariates may rightly hold what never happened.
REPEATED = 0.25  # a factor on the gap, for a value that comes more often than any other
AMOUNT = 16.0  # and above a range that starts at zero, as those of rain and lumpy demand do,
_LONE_AMOUNT = 2.0  # unless it is one value beyond many

AMPLE_VALUES = 10  # different ones. Fewer show too little of the range.
_FEWEST_REPEATS = 3
_WORTH_A_LOOK = 0.25  # A series whose largest gap is a smaller share of its range has no far values.
_NINES = np.array([99.9, 999, 999.9, 9999, 9999.9, 99999, 999999], np.float32)
_MEMBER_GAP = REPEATED * INPUT_GAP  # The other members speak against a far one too.


class _CutSeries(NamedTuple):
    """One series in order of time, cut at a gap."""

    values: Array
    is_far: Array
    nearest: float  # of the far values
    rest: Array  # the different values inside the gap
    low: float  # with `high`, the range of those and of what is known to be possible
    high: float

    def needed_width(self) -> float:
        """The width of the rest, times the factors for how likely the far values are to be real."""
        low, high, cases = self.low, self.high, np.count_nonzero(self.values[~self.is_far])
        if self.nearest > 0 and not cases:
            return np.inf
        if len(self.rest) < AMPLE_VALUES:
            low, high = of_few(np.array([low, high]), np.array(cases))
        width = high - low
        if low == 0 < self.nearest:
            is_lone = self.is_far.sum() == 1 and cases >= AMPLE_VALUES
            width *= _LONE_AMOUNT if is_lone else AMOUNT
        return float(width * (REPEATED if self._is_repeated() else self._occasions()))

    def _is_repeated(self) -> bool:
        """Whether one far value comes again and again, among values that seldom repeat. A code does that."""
        others = self.values[~self.is_far & (self.values != 0)]
        most_often = np.unique(others, return_counts=True)[1].max(initial=0)
        count = np.sum(self.values == self.nearest)
        is_common = count >= _FEWEST_REPEATS and count > most_often
        return bool(is_common and self.nearest != 0 and len(self.rest) >= AMPLE_VALUES)

    def _occasions(self) -> int:
        """Far values bear each other out, if they differ and come at separate times, or last to the end."""
        far = self.values[self.is_far]
        if self.nearest == 0:  # a closed shop, or an empty shelf
            return len(far)
        different = len(np.unique(far))
        episodes = int(np.sum(np.diff(self.is_far, prepend=False) & self.is_far))
        return different if self.is_far[-1] else min(different, episodes)


def far_values(values: Array, possible: Array, gap: float) -> Array:
    """Which of ``values: (series, time)`` are far. Those within ``possible: (series, 2)`` never are."""
    ordered = np.sort(np.hstack([values, possible]), axis=1)
    largest_gap = np.fmax.reduce(np.diff(ordered, axis=1), axis=1)
    width = np.fmax.reduce(ordered, axis=1) - ordered[:, 0]
    is_far = np.zeros(values.shape, bool)
    for series in np.flatnonzero((largest_gap > _WORTH_A_LOOK * width) & ~np.isnan(possible[:, 0])):
        rows = np.flatnonzero(~np.isnan(values[series]))
        low, high = possible[series]
        while (found := _beyond_first_gap(values[series, rows], low, high, gap)).any():
            is_far[series, rows[found]] = True
            rows = rows[~found]
    return is_far


def middle(values: Array) -> Array:
    """``(series, 2)``: the median of each series' different values, as a range. So a code counts once."""
    ordered = np.sort(values, axis=1)
    ordered[:, 1:][ordered[:, 1:] == ordered[:, :-1]] = np.nan
    ordered.sort(axis=1)
    count = np.sum(~np.isnan(ordered), axis=1, keepdims=True)
    lower, upper = (np.take_along_axis(ordered, place, axis=1) for place in ((count - 1) // 2, count // 2))
    return np.repeat(np.where(np.abs(upper) < np.abs(lower), upper, lower), 2, axis=1)


def of_few(span: Array, cases: Array) -> Array:
    """What to take for the range ``span: (..., 2)`` of a few values: from zero, and wider for few `cases`."""
    from_zero = np.clip(span, [-np.inf, 0], [0, np.inf])
    return np.asarray(from_zero * AMPLE_VALUES / np.clip(cases, 1, AMPLE_VALUES)[..., None])


def is_all_nines(values: Array) -> Array:
    """Which are written as most codes for a missing value are. A count may well be 99."""
    return np.asarray(np.isin(np.abs(values).astype(np.float32), _NINES) | (values == -99))


def is_outside(values: Array, record: Array, gap: float) -> Array:
    """Which of ``values: (..., value)`` lie `gap` widths outside the range ``record: (..., 2)``."""
    low, high = record[..., :1], record[..., 1:]
    below = np.where(high > low, gap * (high - low), np.inf)
    above = np.where((low >= 0) & (low < high - low), AMOUNT * below, below)  # It starts near zero.
    return np.asarray((values < low - below) | (values > high + above))


def _beyond_first_gap(values: Array, low: float, high: float, gap: float) -> Array:
    """The range takes in the values one by one, nearest first, until one is too far outside it."""
    different = np.unique(values)
    different = different[np.argsort(np.maximum(low - different, different - high))]
    lows = np.minimum.accumulate(np.append(low, different))[:-1]
    highs = np.maximum.accumulate(np.append(high, different))[:-1]
    outside = np.maximum(lows - different, different - highs)
    is_minority = np.arange(len(different), 0, -1) <= max(len(different) / 2, 1)
    for place in np.flatnonzero(is_minority & (outside > REPEATED * gap * (highs - lows))):
        nearest = different[place]
        is_far = values >= nearest if nearest > highs[place] else values <= nearest
        split = _CutSeries(values, is_far, nearest, different[:place], lows[place], highs[place])
        if outside[place] > gap * split.needed_width():
            return np.asarray(is_far)
    return np.zeros(len(values), bool)


def stray_members(members: Array, record: Array, bounds: Bounds) -> Array:
    """Which of ``members: (..., member)`` stray from the range ``record: (..., 2)`` and from their fellows.

    An ensemble that is far as a whole is an unusual forecast, and keeps its members, unless they are a code.
    """
    record = np.clip(record, bounds.lower, bounds.upper)
    is_stray = is_outside(members, record, _MEMBER_GAP)
    suspect = is_stray.any(axis=-1)
    own = members[suspect]
    known = np.broadcast_to(record, (*members.shape[:-1], 2))[suspect]
    on_bound = (own == bounds.lower) | (own == bounds.upper)

    outside, before = is_stray[suspect] & ~on_bound, np.ones(own.shape, bool)
    while (outside != before).any():  # Each member that is accepted widens the range for the others.
        accepted = np.hstack([known, np.where(outside, np.nan, own)])
        widened = np.stack([np.fmin.reduce(accepted, axis=1), np.fmax.reduce(accepted, axis=1)], axis=1)
        outside, before = is_outside(own, widened, _MEMBER_GAP), outside
    has_fellows = (~outside & ~np.isnan(own)).any(axis=1, keepdims=True)
    is_code = (is_all_nines(own) | np.isnan(own)).all(axis=1, keepdims=True)
    is_stray[suspect] = outside & (has_fellows | is_code)
    return is_stray
