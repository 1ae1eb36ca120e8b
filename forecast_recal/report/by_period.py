"""Coverage and score in each period, which show when a model has gone stale."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.verification import serial
from forecast_recal.labelled.time import times
from forecast_recal.report import periods
from forecast_recal.verification.common_cases import shared_values
from forecast_recal.verification.grouping import Grouping
from forecast_recal.verification.histograms import coverage_of, nominal_coverage
from forecast_recal.verification.inputs import Paired, units_of
from forecast_recal.verification.scores import crps_of

_WELL_BELOW = 0.1  # With many cases a few points are beyond chance, and yet no reason to act.
_CONFIDENCE = 0.98  # The upper end is below the truth once in 100 times: reports are made again and again.


@dataclass(frozen=True)
class ByPeriod:
    """Totals over all leads and sites. Each array is ``(time,)``, for the issue times that are verified."""

    issue: Array  # ascending, as numbers
    calendar: str | None
    periods: periods.Periods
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
        cut = periods.cut(distinct[verified], totals["count", ""][verified])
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
