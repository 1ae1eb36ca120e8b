"""Coverage and score in each period, which show when a model has gone stale."""

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.verification import serial
from forecast_recal.labelled.time import times
from forecast_recal.report.text import dates_text
from forecast_recal.verification.histograms import coverage_of, nominal_coverage
from forecast_recal.verification.questions import Record

FEWEST_PERIODS = 3  # Fewer show no change through time.
FEWEST_TIMES = 30  # in a period. The cases of one issue time share its weather, however many they are.
FEWEST_CASES = 90  # in a period. An 80% coverage then has a standard error of about 4 points, at best.
_MOST_PERIODS = 24  # roughly. A longer record gets steadier points, and not more of them.
_WELL_BELOW = 0.1  # With many cases a few points are beyond chance, and yet no reason to act.
_CONFIDENCE = 0.98  # The upper end is below the truth once in 100 times: reports are made again and again.


class ByPeriod:
    """Totals over all leads and sites, at the issue times that are verified, and the periods that they fill.

    It is empty if there are too few for `FEWEST_PERIODS`.
    """

    def __init__(self, record: Record, interval: float) -> None:
        self.record, self.interval = record, interval
        possible = {name: nominal_coverage(own, interval) for name, own in record.found.items()}
        # The probability of each forecast's interval is less with few members. One member has none.
        self.nominal = {name: share for name, share in possible.items() if share > 0}
        covered = (coverage_of(record.found[name], share) for name, share in self.nominal.items())
        sums = record.sums(*map(record.scaled, record.crps.values()), *covered)
        verified, line = sums[0].counts > 0, record.first.timeline
        totals = [own.totals[verified] for own in sums]
        self._crps = dict(zip(record.found, totals, strict=False))
        self._covered = dict(zip(self.nominal, totals[len(record.found) :], strict=True))
        self._weights = sums[0].weights[verified]
        issue = np.unique(line.issue.values)[verified]
        self._starts, self._after_gap = cut_periods(issue, sums[0].counts[verified])
        self._clock, self.calendar = times.local(issue, line.calendar, record.first.timezone), line.calendar

    def __len__(self) -> int:
        return len(self._starts)

    def middles(self) -> tuple[Array, Array]:
        """The issue time in the middle of each period, and how many long gaps lie before that."""
        ends = np.append(self._starts[1:], len(self._clock))
        middles = (self._starts + ends - 1) // 2
        return self._clock[middles], np.searchsorted(self._after_gap, middles, side="right")

    def means(self, score: str) -> dict[str, Array]:
        """Each period's "crps", its "coverage" or its "skill" against the reference, by forecast."""
        totals = self._covered if score == "coverage" else self._crps
        weights = np.add.reduceat(self._weights, self._starts)
        means = {name: np.add.reduceat(own, self._starts) / weights for name, own in totals.items()}
        if score != "skill":
            return means
        base = means.pop(self.record.reference)
        return {name: 1 - own / np.where(base > 0, base, np.nan) for name, own in means.items()}

    def staleness(self, name: str) -> str:
        """A sentence, if a forecast's coverage in the latest period is clearly too low.

        Errors that persist for as long as a period, such as a month's bias, can pass for a stale model.
        """
        start, nominal = self._starts[-1], self.nominal[name]
        test = serial.mean_test(self._covered[name][start:], self._weights[start:], _CONFIDENCE)
        if test.mean >= nominal - _WELL_BELOW or test.upper >= nominal:
            return ""
        span = dates_text(self._clock[start:], self.calendar)
        return f"In the latest period, {span}, its {nominal:.0%} interval held only {test.mean:.0%}."


def cut_periods(issue: Array, counts: Array) -> tuple[Array, Array]:
    """Where periods of about equal size start, and which times follow a long gap, as positions in `issue`.

    ``issue: (time,)`` ascends, and ``counts: (time,)`` holds the cases of each, at least one. A gap is long
    if a whole period would fit into it. A period spans one only where it would otherwise be too small.
    """
    if len(issue) < FEWEST_PERIODS * FEWEST_TIMES:
        return np.empty(0), np.empty(0)
    fewest = max(FEWEST_TIMES, int(np.ceil(FEWEST_CASES / counts.mean())))
    length = max(fewest, len(issue) // _MOST_PERIODS)
    steps = np.diff(issue)
    after_gap = 1 + np.flatnonzero(steps > length * np.median(steps))

    starts: list[int] = []
    start = 0
    enough_follows = after_gap <= len(issue) - fewest
    for stop in [*after_gap[enough_follows], len(issue)]:
        if stop - start >= fewest:
            parts = max(1, (stop - start) // length)
            starts.extend(start + np.arange(parts) * (stop - start) // parts)
            start = stop
    return np.array(starts if len(starts) >= FEWEST_PERIODS else []), after_gap
