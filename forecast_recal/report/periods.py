"""Cutting a record into periods that each hold enough cases to be scored."""

from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array

FEWEST_PERIODS = 3  # Fewer show no change through time.
FEWEST_TIMES = 30  # in a period. The cases of one issue time share its weather, however many they are.
FEWEST_CASES = 90  # in a period. An 80% coverage then has a standard error of about 4 points, at best.
_MOST_PERIODS = 24  # roughly. A longer record gets steadier points, and not more of them.


class Periods(NamedTuple):
    """Runs of consecutive issue times. Each array is ``(period,)`` and holds positions among those times."""

    first: Array
    middle: Array
    last: Array
    stretch: Array  # how many long gaps lie before the period's middle

    def sums(self, values: Array) -> Array:
        """The total of ``values: (time,)`` in each period."""
        return np.asarray(np.add.reduceat(values, self.first))


def cut(issue: Array, counts: Array) -> Periods | None:
    """Periods of about equal size, or None if the record is too short for `FEWEST_PERIODS`.

    ``issue: (time,)`` ascends, and ``counts: (time,)`` holds the cases of each, at least one. A gap is long
    if a whole period would fit into it. A period spans one only where it would otherwise be too small.
    """
    if len(issue) < FEWEST_PERIODS * FEWEST_TIMES:
        return None
    fewest = max(FEWEST_TIMES, int(np.ceil(FEWEST_CASES / counts.mean())))
    length = max(fewest, len(issue) // _MOST_PERIODS)
    steps = np.diff(issue)
    after_gap = 1 + np.flatnonzero(steps > length * np.median(steps))

    first: list[int] = []
    start = 0
    enough_follows = after_gap <= len(issue) - fewest
    for stop in [*after_gap[enough_follows], len(issue)]:
        if stop - start >= fewest:
            parts = max(1, (stop - start) // length)
            first.extend(start + np.arange(parts) * (stop - start) // parts)
            start = stop
    if len(first) < FEWEST_PERIODS:
        return None
    starts = np.array(first)
    lasts = np.append(starts[1:], len(issue)) - 1
    middles = (starts + lasts) // 2
    return Periods(starts, middles, lasts, np.searchsorted(after_gap, middles, side="right"))
