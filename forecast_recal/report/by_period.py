"""JOINED

Cutting a record into periods that each hold enough cases to be scored.

Coverage and score in each period, which show when a model has gone stale.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.verification import serial
from forecast_recal.labelled.time import times
from forecast_recal.verification.case_scores import crps_of
from forecast_recal.verification.common_cases import shared_values
from forecast_recal.verification.grouping import Grouping
from forecast_recal.verification.histograms import coverage_of, nominal_coverage
from forecast_recal.verification.paired_forecast import Paired, units_of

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


def cut_periods(issue: Array, counts: Array) -> Periods | None:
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


_WELL_BELOW = 0.1  # With many cases a few points are beyond chance, and yet no reason to act.
_CONFIDENCE = 0.98  # The upper end is below the truth once in 100 times: reports are made again and again.


@dataclass(frozen=True)
class ByPeriod:
    """Totals over all leads and sites. Each array is ``(time,)``, for the issue times that are verified."""

    issue: Array  # ascending, as numbers
    calendar: str | None
    periods: Periods
    weights: Array
    crps: dict[str, Array]
    covered: dict[str, Array]  # for the forecasts that have several members
    nominal: dict[str, float]  # the probability of their intervals: `interval`, or less with few members
    interval: float
    units: str | None

    @classmethod
    def of(cls, found: Mapping[str, Paired], interval: float) -> "ByPeriod | None":
        """On the cases that all forecasts share. None if they are too few to fill the periods."""
        first = next(iter(found.values()))
        crps = shared_values({name: crps_of(own) for name, own in found.items()})
        scored = next(iter(crps.values())).notnull()
        possible = {name: nominal_coverage(own, interval) for name, own in found.items()}
        nominal = {name: share for name, share in possible.items() if share > 0}

        weight = scored * first.case_weights
        values = {("count", ""): weight > 0, ("weight", ""): weight}
        for name in found:
            values["crps", name] = crps[name] * weight
        for name, share in nominal.items():
            values["covered", name] = coverage_of(found[name], share) * weight
        grouping = Grouping.of(first.observation, first.roles, ())
        distinct, totals = grouping.by_issue_time(values, "Scoring through time")
        verified = totals["count", ""] > 0
        cut = cut_periods(distinct[verified], totals["count", ""][verified])
        if cut is None:
            return None
        calendar = times.to_numbers(first.members[first.roles.time])[1]
        return cls(
            issue=times.local(distinct[verified], calendar, first.timezone),
            calendar=calendar,
            periods=cut,
            weights=totals["weight", ""][verified],
            crps={name: totals["crps", name][verified] for name in found},
            covered={name: totals["covered", name][verified] for name in nominal},
            nominal=nominal,
            interval=interval,
            units=units_of(first),
        )

    def coverage(self) -> dict[str, Array]:
        """The share of each period's observations in the central interval, by forecast."""
        return {name: self._means(totals) for name, totals in self.covered.items()}

    def mean_crps(self) -> dict[str, Array]:
        """Each period's mean CRPS, by forecast."""
        return {name: self._means(totals) for name, totals in self.crps.items()}

    def skill(self, reference: str) -> dict[str, Array]:
        """The share of the reference's CRPS that each other forecast removes in each period."""
        means = self.mean_crps()
        base = means.pop(reference)
        base[base == 0] = np.nan
        return {name: 1 - own / base for name, own in means.items()}

    def staleness(self, name: str) -> str:
        """A sentence, if a forecast's coverage in the latest period is clearly too low.

        Errors that persist for as long as a period, such as a month's bias, can pass for a stale model.
        """
        start, nominal = self.periods.first[-1], self.nominal[name]
        test = serial.mean_test(self.covered[name][start:], self.weights[start:], _CONFIDENCE)
        if test.mean >= nominal - _WELL_BELOW or test.upper >= nominal:
            return ""
        span = f"{self._show(self.issue[start])} to {self._show(self.issue[-1])}"
        return f"In the latest period, {span}, its {nominal:.0%} interval held only {test.mean:.0%}."

    def _means(self, totals: Array) -> Array:
        return np.asarray(self.periods.sums(totals) / self.periods.sums(self.weights))

    def _show(self, issue: float) -> str:
        """A time as text, without the hour: a period holds many runs."""
        return times.show(issue, self.calendar).partition("T")[0]
