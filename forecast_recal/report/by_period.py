"""Coverage and score in each period, which show when a model has gone stale."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.verification import serial
from forecast_recal.execution import progress
from forecast_recal.labelled.time import times
from forecast_recal.report import periods
from forecast_recal.report.answer import RECALIBRATE, Finding
from forecast_recal.verification.common_cases import shared_values
from forecast_recal.verification.grouping import Grouping
from forecast_recal.verification.histograms import coverage_of
from forecast_recal.verification.inputs import Paired, units_of
from forecast_recal.verification.scores import crps_of

_WELL_BELOW = 0.1  # With many cases a few points are beyond chance, and yet no reason to act.
_CONFIDENCE = 0.98  # The upper end is below the truth once in 100 times: reports are made again and again.
_DIGITS = 9  # Nine members mark exactly 80%, whatever the rounding.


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
        issue = Grouping.of(first.observation, first.roles, ()).issue()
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
        distinct, totals = _by_issue_time(values, issue)
        verified = totals["count", ""] > 0
        cut = periods.cut(distinct[verified], totals["count", ""][verified])
        if cut is None:
            return None
        return cls(
            issue=distinct[verified],
            calendar=times.to_numbers(first.members[first.roles.time])[1],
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

    def latest(self, name: str) -> Finding:
        """A forecast's coverage in the latest period.

        Errors that persist for as long as a period, such as a month's bias, can pass for a stale model.
        """
        start, nominal = self.periods.first[-1], self.nominal[name]
        test = serial.mean_test(self.covered[name][start:], self.weights[start:], _CONFIDENCE)
        span = f"{self._show(self.issue[start])} to {self._show(self.issue[-1])}"
        what = f"{nominal:.0%} intervals"
        if nominal != self.interval:
            what += " (the nearest that its members or levels give)"
        held = f"In the latest period, {span}, its {what} held {test.mean:.0%} of the observations"
        if test.mean >= nominal - _WELL_BELOW:
            return Finding(f"{held}.")
        if test.upper >= nominal:
            return Finding(f"{held}: that is low, but chance could explain it.")
        return Finding(f"{held}: that is well below {nominal:.0%}.", RECALIBRATE)

    def _means(self, totals: Array) -> Array:
        return np.asarray(self.periods.sums(totals) / self.periods.sums(self.weights))

    def _show(self, issue: float) -> str:
        """A time as text, without the hour: a period holds many runs."""
        return times.show(issue, self.calendar).partition("T")[0]


def _by_issue_time(
    values: Mapping[tuple[str, str], xr.DataArray], issue: xr.Variable
) -> tuple[Array, dict[tuple[str, str], Array]]:
    """The distinct issue times, and the totals of per-case values at each. Lazy data is read once."""
    sums = xr.Dataset()
    for key, own in values.items():
        pooled = [dim for dim in own.dims if dim not in issue.dims]
        sums[key] = own.variable.fillna(0).sum(pooled).transpose(*issue.dims)
    sums = progress.compute(sums, "Scoring through time")
    distinct, position = np.unique(issue.values.ravel(), return_inverse=True)
    return distinct, {key: np.bincount(position, sums[key].values.ravel()) for key in values}


def nominal_coverage(pairs: Paired, interval: float) -> float:
    """`interval`, or the range of the members if they are too few to mark it. That of one member is zero.

    Otherwise a miss, however far, would count in part, and a small ensemble would look well calibrated.
    """
    if pairs.sampling.is_exact:
        return interval
    count = pairs.members.sizes[pairs.member]
    lowest, highest = pairs.sampling.level(np.array([1, count]), count)
    return min(interval, round(1 - 2 * float(max(lowest, 1 - highest)), _DIGITS))
