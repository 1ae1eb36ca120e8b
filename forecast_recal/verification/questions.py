"""The measurements behind a verdict, each over all leads and series, and each with its range.

The cases of one issue time share their weather or their market, so they are always taken together.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import FLOAT32_ERROR, Array
from forecast_recal.core.numerics.folds import time_blocks
from forecast_recal.core.numerics.sampling import Stated
from forecast_recal.core.verification import serial
from forecast_recal.core.verification.summaries import normalised
from forecast_recal.execution import progress
from forecast_recal.execution.mapping import Labelled, Output
from forecast_recal.labelled.checks import check_choice
from forecast_recal.verification.case_scores import crps_of, shared_crps
from forecast_recal.verification.events import Event, probability_bounds, probability_of
from forecast_recal.verification.grouping import CONFIDENCE, Grouping, per_case
from forecast_recal.verification.histograms import marked_levels, nominal_coverage, shares_under
from forecast_recal.verification.paired_forecast import Paired

HIGH_CONFIDENCE = 0.99  # for chances and events. They take several tests, and rare events skew each.
INTERVAL, _TAIL = 0.8, 0.01  # the central interval and the tails that are checked
_EXTREME = 0.05  # of a series' observations pass the level of its highest values.
_FEWEST_CASES = 10  # of a series, unless most have fewer. With one or two, its score is chance.
_MANY_SERIES, _FEW_TIMES = 20, 3  # The mean of so many is near enough normal for a test on so few times.
_ABOUT_RIGHT = 0.1  # An expected amount this near to the observed one errs on neither side.
_CLASSES = 3  # of a chance: low, middling and high
# Of √(p (1 − p)). A chance p that is off by this adds 2% to its Brier score: 6 points at 80%, 1.5 at 99%.
_NOTABLE = 0.15


class Change(NamedTuple):
    """A mean score against another's. The range is of the `relative` change, and NaN without a test."""

    own: float
    base: float
    relative: float
    lower: float
    upper: float
    confidence: float


class Promise(NamedTuple):
    """A chance that a forecast stated, and the share of cases in which it came true, with its range.

    Stated quantiles only say that a chance lies between the `least` and the `most`.
    """

    least: float
    most: float
    observed: float
    lower: float
    upper: float

    @property
    def stated(self) -> float:
        """The chance that is nearest to what came."""
        return min(max(self.observed, self.least), self.most)

    @property
    def tolerance(self) -> float:
        """A smaller fault does not matter, however many cases show it."""
        return _NOTABLE * float(np.sqrt(max(self.stated * (1 - self.stated), _TAIL * (1 - _TAIL))))

    @property
    def fault(self) -> float:
        """In tolerances."""
        return abs(self.observed - self.stated) / self.tolerance

    @property
    def is_broken(self) -> bool:
        """Whether the fault matters, and is beyond chance."""
        return self.fault > 1 and (self.lower > self.most or self.upper < self.least)

    @property
    def is_kept(self) -> bool:
        """Whether a fault that matters is ruled out."""
        return self.least - self.tolerance <= self.lower and self.upper <= self.most + self.tolerance


class Occasions(NamedTuple):
    """How a forecast does for the cases that pass a threshold."""

    events: int
    times: int  # the issue times with an event
    side: int  # 1 if it expected too many events or too large an excess, −1 if too little, and else 0
    is_side_clear: bool
    against_reference: Change
    against_base_rate: Change | None = None
    chance: Promise | None = None  # the mean one of a named event


class TimeSums(NamedTuple):
    """Of some per-case values, at each issue time."""

    totals: Array
    weights: Array
    counts: Array

    @property
    def mean(self) -> float:
        return float(self.totals.sum() / self.weights.sum()) if self.weights.any() else np.nan


@dataclass(frozen=True)
class Record:
    """Forecasts on their common cases. Errors are divided by any `sizes` of their series."""

    found: Mapping[str, Paired]
    reference: str
    sizes: xr.Variable | None = None

    def __post_init__(self) -> None:
        check_choice(self.reference, tuple(self.found), "reference")

    @property
    def first(self) -> Paired:
        return next(iter(self.found.values()))

    @property
    def series(self) -> int:
        return prod(self.first.observation.sizes[dim] for dim in self.first.series_dims)

    @cached_property
    def crps(self) -> dict[str, xr.DataArray]:
        """Of each case, in the forecast's units."""
        return shared_crps(self.found)

    def scaled(self, values: xr.DataArray) -> xr.DataArray:
        """In units of their series' size, if the record has `sizes`."""
        return values if self.sizes is None else values / self.sizes

    def sums(self, *values: xr.DataArray, apart: Sequence[str] = ()) -> list[TimeSums]:
        """Of the scored cases, as ``(time, *apart)`` for the distinct issue times. Lazy data is read once."""
        issue, parts = self._grouping.issue(), []
        for own in values:
            weight = own.variable.notnull() * self._weight.variable
            pooled = [dim for dim in weight.dims if dim not in (*issue.dims, *apart)]
            for part in (own.variable.fillna(0) * weight, weight, weight > 0):
                parts.append(part.sum(pooled).transpose(*issue.dims, *apart))
        distinct, position = np.unique(issue.values.ravel(), return_inverse=True)

        def by_time(part: xr.Variable) -> Array:
            totals = np.zeros((len(distinct), *part.shape[issue.ndim :]))
            np.add.at(totals, position, part.values.reshape(-1, *totals.shape[1:]))
            return totals

        computed = progress.compute(xr.Dataset(dict(enumerate(parts))), "Testing")
        sums = [by_time(part) for part in computed.variables.values()]
        return list(map(TimeSums, sums[::3], sums[1::3], sums[2::3]))

    @cached_property
    def _grouping(self) -> Grouping:
        return Grouping.of(self.first, self.first.groups, self.crps[self.reference])

    @property
    def _by_series(self) -> Grouping:
        within = [str(dim) for dim in self._weight.dims if dim not in self.first.series_dims]
        return Grouping.of(self.first, within, self._weight)

    @cached_property
    def _weight(self) -> xr.DataArray:
        """Of each case, and zero where it is not scored."""
        return self._grouping.weight_of(self.crps[self.reference])

    @cached_property
    def cases(self) -> Array:
        """How many are scored at each issue time."""
        return self.sums(self._weight)[0].counts

    @property
    def times(self) -> int:
        """The issue times that are scored."""
        return int(np.count_nonzero(self.cases))

    @property
    def _fewest_times(self) -> int:
        return _FEW_TIMES if self.series >= _MANY_SERIES else serial.FEWEST_TIMES

    def overall(self, name: str, *, in_units: bool = False) -> Change:
        """The mean CRPS against the reference's."""
        scores = [self.crps[name], self.crps[self.reference]]
        own, base = self.sums(*(scores if in_units else map(self.scaled, scores)))
        return self._change(own, base, CONFIDENCE)

    @cached_property
    def by_series(self) -> xr.Dataset:
        """Each series' `count` of cases, and its mean `crps` by `forecast`; NaN if it has too few."""
        grouping = self._by_series
        means = xr.Variable.concat([grouping.mean(own).variable for own in self.crps.values()], "forecast")
        count = (self._weight > 0).sum(grouping.cases)
        result = progress.compute(xr.Dataset({"crps": means, "count": count}), "Scoring by series")
        fewest = min(_FEWEST_CASES, float(result["count"].where(result["count"] > 0).median()))
        judged = result["crps"].where(result["count"] >= fewest)
        return xr.Dataset({"crps": judged, "count": result["count"]}, {"forecast": list(self.crps)})

    def gains(self, name: str) -> xr.DataArray:
        """How much lower each series' mean CRPS is than the reference's. Rounding counts as nothing."""
        own, base = (self.by_series["crps"].sel(forecast=each, drop=True) for each in (name, self.reference))
        usual = np.maximum(base, FLOAT32_ERROR * np.nanmean(base))  # Against zero, 1e-40 is no change either.
        return (base - own).where(~(abs(base - own) <= FLOAT32_ERROR * usual), 0.0)

    def better_series(self, name: str) -> tuple[float, float]:
        """How many of the series that changed would be better on other dates, as a range."""
        has_changed = np.abs(self.gains(name).transpose(*self.first.series_dims).values) > 0
        (losses,) = self.sums(self.crps[name] - self.crps[self.reference], apart=self.first.series_dims)
        totals, weights = losses.totals[:, has_changed], losses.weights[:, has_changed]
        return serial.negative_means(totals, weights, CONFIDENCE)

    def intervals(self, name: str) -> tuple[Promise, Promise, Promise]:
        """How often the outcome lay in the central interval, in the lower tail and in the upper one.

        Ties count in part. Stated quantiles do not say how large that part is, so the ranges allow for that.
        """
        pairs = self.found[name]
        central, (low, high) = nominal_coverage(pairs, INTERVAL), marked_levels(pairs, _TAIL)
        levels = [low, (1 - central) / 2, (1 + central) / 2, high]
        under = least = most = shares_under(pairs, levels)
        if isinstance(pairs.sampling, Stated):
            most, least = (shares_under(pairs, levels, side) for side in (0, 1))
        inside = under[2] - under[1], least[2] - most[1], most[2] - least[1]
        lower = under[0], least[0], most[0]
        upper = 1 - under[3], 1 - most[3], 1 - least[3]
        sums = self.sums(*inside, *lower, *upper)
        return (
            self._promise((central, central), *sums[:3]),
            self._promise((low, low), *sums[3:6]),
            self._promise((1 - high, 1 - high), *sums[6:]),
        )

    def chances_above_zero(self, name: str) -> list[Promise]:
        """How often there was more than zero where that had a low, a middling and a high chance.

        A class that is too rare for a test is left out, unless all are.
        """
        pairs = self.found[name]
        chance, happened = probability_of(pairs, Event(0.0))
        least, most = probability_bounds(pairs, Event(0.0))
        sorted_by = chance
        if pairs.sampling.is_random:  # By themselves, a few draws overstate both low and high chances.
            members = pairs.members.count(pairs.member)
            sorted_by = (members * chance + happened) / (members + 1)
        classes = (sorted_by * _CLASSES).clip(max=_CLASSES - 1) // 1
        values = least, most, happened
        sums = self.sums(*(own.where(classes == k) for k in range(_CLASSES) for own in values))
        promises = [
            self._promise((low.mean, high.mean), came, came, came)
            for low, high, came in zip(sums[::3], sums[1::3], sums[2::3], strict=True)
            if came.counts.any()
        ]
        return [each for each in promises if not np.isnan(each.lower)] or promises

    def at_event(self, name: str, event: Event) -> Occasions:
        """By the Brier score. The base rate is the forecast that always gives the observed share."""
        chance, happened = probability_of(self.found[name], event)
        other = probability_of(self.found[self.reference], event)[0]
        errors = (chance - happened) ** 2, (other - happened) ** 2
        own, base, least, most, came, hits = self.sums(
            *errors, *probability_bounds(self.found[name], event), happened, happened.where(happened > 0)
        )
        rate = came.mean
        constant = came._replace(totals=rate**2 * came.weights + (1 - 2 * rate) * came.totals)
        failures = int((came.counts > hits.counts).sum())
        scores = self._change(own, base), self._change(own, constant)
        promise = self._promise((least.mean, most.mean), came, came, came)
        amount = self._change(least if rate < least.mean else most, came)
        amount = amount._replace(relative=_relative(promise.stated - rate, rate))
        return self._occasions(hits, failures, amount, *scores)._replace(chance=promise)

    def at_extremes(self, name: str, *, lowest: bool = False) -> Occasions:
        """By the CRPS of the excess over a level that the series seldom passes at other times.

        A level from the cases' own observations would favour a forecast that is too narrow. All cases are
        scored, since scoring only those of high values would reward false alarms.
        """
        sign = -1 if lowest else 1
        grouping = self._by_series
        observed = sign * self.first.observation.where(self._weight > 0)
        inputs: dict[str, Labelled] = {"observed": observed, "issue": grouping.issue()}
        level = grouping.map(_high_levels, inputs, {"level": Output(per_case=True)})["level"].variable
        whole = (self.found[each].filled() for each in (name, self.reference))
        own, base = (each.transformed(lambda data: (sign * data - level).clip(0)) for each in whole)
        (mean,) = per_case(_mean, own)
        came = own.observation
        amounts = map(self.scaled, (crps_of(own), crps_of(base), mean, came, came.where(came > 0)))
        own_score, base_score, expected, excess, hits = self.sums(*amounts)
        amount, score = self._change(expected, excess), self._change(own_score, base_score)
        return self._occasions(hits, self.times, amount, score)

    def _change(self, own: TimeSums, base: TimeSums, confidence: float = HIGH_CONFIDENCE) -> Change:
        differences = own.totals - base.totals
        differences[np.abs(differences) <= FLOAT32_ERROR * base.totals] = 0
        test = serial.mean_test(differences, own.weights, confidence, self._fewest_times)
        relative, lower, upper = (_relative(each, base.mean) for each in (test.mean, test.lower, test.upper))
        return Change(own.mean, base.mean, relative, lower, upper, confidence)

    def _promise(
        self, stated: tuple[float, float], share: TimeSums, least: TimeSums, most: TimeSums
    ) -> Promise:
        def ends(own: TimeSums) -> tuple[float, float]:
            test = serial.mean_test(own.totals, own.weights, HIGH_CONFIDENCE, self._fewest_times)
            return serial.share_range(test, int((own.counts > 0).sum()), own.counts.sum(), HIGH_CONFIDENCE)

        return Promise(*stated, share.mean, ends(least)[0], ends(most)[1])

    def _occasions(
        self, hits: TimeSums, failures: int, amount: Change, score: Change, base_rate: Change | None = None
    ) -> Occasions:
        """If the event came or failed at few times, no score is tested: a forecast of certainty would win."""
        times = int(np.count_nonzero(hits.counts))

        def tested(change: Change) -> Change:
            is_few = min(times, failures) < self._fewest_times
            return change._replace(lower=np.nan, upper=np.nan) if is_few else change

        side = int(np.sign(amount.relative)) if abs(amount.relative) >= _ABOUT_RIGHT else 0
        is_clear = tested(amount).lower > 0 or tested(amount).upper < 0
        scores = tested(score), base_rate and tested(base_rate)
        return Occasions(int(hits.counts.sum()), times, side, is_clear, *scores)


def _relative(difference: float, base: float) -> float:
    """Anything is infinitely more than zero."""
    if base > 0:
        return difference / base
    return difference * np.inf if difference else 0.0


def _high_levels(arrays: dict[str, Array]) -> dict[str, Array]:
    """For each consecutive part of a series' issue times, the high level of the other parts."""
    known = np.flatnonzero(~np.isnan(arrays["observed"]))
    observed, issue = arrays["observed"][known], arrays["issue"][known]
    levels = np.full(len(arrays["observed"]), np.nan)
    if len(np.unique(issue)) > 1:
        parts = time_blocks(issue[None])[0]
        for part in np.unique(parts):
            levels[known[parts == part]] = np.quantile(observed[parts != part], 1 - _EXTREME)
    return {"level": levels}


def _mean(members: Array, weights: Array, _: Array) -> list[Array]:
    values, weights = normalised(members, weights)
    return [(values * weights).sum(axis=1)]
