"""What all parts of a report share: the forecasts, their scores, and what kind of data they hold."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.verification import serial
from forecast_recal.errors import InputError
from forecast_recal.execution import progress
from forecast_recal.labelled import geography
from forecast_recal.labelled.checks import as_array, check_choice
from forecast_recal.labelled.time import times
from forecast_recal.report.text import dates_text, lead_names, runs
from forecast_recal.verification.evaluation import FORECAST, evaluation_of
from forecast_recal.verification.events import Event
from forecast_recal.verification.grouping import CONFIDENCE, Grouping
from forecast_recal.verification.histograms import coverage_of, nominal_coverage
from forecast_recal.verification.paired_forecast import Paired
from forecast_recal.verification.questions import INTERVAL, Change, Record
from forecast_recal.verification.scaling import divided
from forecast_recal.verification.significance import difference_of

_SCALED = "scaled"  # stands where the units would
_OFTEN = 0.1  # of the observations. With so many at zero, a variable is taken to be like rain.
_SELDOM = 0.1  # of the cases of the fullest lead. A lead with fewer is an oddity, such as a day's 25th hour.
_SAMPLED_CASES = 1_000_000  # that show what kind of variable it is
FEWEST_PERIODS = 3  # Fewer show no change through time.
PERIOD_TIMES = 30  # at least. The cases of one issue time share its weather, however many they are.
PERIOD_CASES = 90  # at least. An 80% coverage then has a standard error of about 4 points, at best.
_MOST_PERIODS = 24  # roughly. A longer record gets steadier points, and not more of them.
_WELL_BELOW = 0.1  # With many cases a few points are beyond chance, and yet no reason to act.
_STALE_CONFIDENCE = 0.98  # It gives a false alarm once in 100 times, since reports are made again and again.


class ByPeriod:
    """Coverage and score in each period, over all leads and sites. They show when a model has gone stale.

    It is empty if too few issue times are verified for `FEWEST_PERIODS`.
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
        test = serial.mean_test(self._covered[name][start:], self._weights[start:], _STALE_CONFIDENCE)
        if test.mean >= nominal - _WELL_BELOW or test.upper >= nominal:
            return ""
        span = dates_text(self._clock[start:], self.calendar)
        return f"In the latest period, {span}, its {nominal:.0%} interval held only {test.mean:.0%}."


def cut_periods(issue: Array, counts: Array) -> tuple[Array, Array]:
    """Where periods of about equal size start, and which times follow a long gap, as positions in `issue`.

    ``issue: (time,)`` ascends, and ``counts: (time,)`` holds the cases of each, at least one. A gap is long
    if a whole period would fit into it. A period spans one only where it would otherwise be too small.
    """
    if len(issue) < FEWEST_PERIODS * PERIOD_TIMES:
        return np.empty(0), np.empty(0)
    fewest = max(PERIOD_TIMES, int(np.ceil(PERIOD_CASES / counts.mean())))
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


@dataclass(frozen=True)
class Findings:
    """Each is worked out when it is first asked for."""

    record: Record
    over: str | Iterable[str] | None = None
    threshold: float | Sequence[float] | None = None
    inclusive: bool = False
    below: bool = False

    def __post_init__(self) -> None:
        check_choice(self.below, (False, True), "below")
        if self.threshold is not None and as_array(self.threshold).dtype.kind not in "fiu":
            raise InputError("A report's threshold must be a number, or a list of them.")
        if not self.record.times:
            raise InputError("No case has every forecast and an observation, so there is nothing to report.")
        if np.isnan(self.overall[self.reference].own):
            raise InputError("No series' observations change, so their scores cannot be scaled.")

    @property
    def reference(self) -> str:
        return self.record.reference

    @property
    def is_scaled(self) -> bool:
        return self.record.sizes is not None

    @property
    def units(self) -> str | None:
        """Those of the values, and not of scaled scores."""
        return self.record.first.units

    @property
    def score_units(self) -> str | None:
        return _SCALED if self.is_scaled else self.units

    @property
    def error_name(self) -> str:
        return "scaled error (CRPS)" if self.is_scaled else "error (CRPS)"

    @property
    def noun(self) -> str:
        """What the series are called."""
        cases = self.record.first.observation
        return "grid points" if geography.is_grid(cases) else "sites" if geography.spans(cases) else "series"

    @property
    def lead(self) -> xr.DataArray | None:
        first = self.record.first
        return None if first.roles.lead is None else first.members[first.roles.lead]

    @property
    def named_events(self) -> list[Event]:
        thresholds = () if self.threshold is None else np.unique(as_array(self.threshold))
        return [Event(float(each), self.inclusive, self.below) for each in thresholds]

    @cached_property
    def sized(self) -> Mapping[str, Paired]:
        """The forecasts as they are scored."""
        return divided(self.record.found, self.record.sizes, _SCALED)

    @cached_property
    def overall(self) -> dict[str, Change]:
        return {name: self.record.overall(name) for name in self.record.found}

    @property
    def ranked(self) -> list[str]:
        """From the lowest error to the highest."""
        return sorted(self.overall, key=lambda name: self.overall[name].own)

    @cached_property
    def evaluation(self) -> xr.Dataset:
        """By lead. Its coverage counts ties in part. Otherwise every dry day would count as covered."""
        record, pool = self.record, self.record.first.series_dims
        result = evaluation_of(self.sized, reference=self.reference, over=self.over, pool=pool)
        shares = []
        for name, pairs in record.found.items():
            nominal = nominal_coverage(pairs, INTERVAL)
            is_counted = record.crps[name].notnull() & (nominal > 0)
            shares.append(self._by_lead.mean(coverage_of(pairs, nominal).where(is_counted)).variable)
        coverage = xr.Variable.concat(shares, FORECAST).transpose(*result["coverage"].dims)
        result["coverage"] = result["coverage"].copy(data=coverage.data)
        computed: xr.Dataset = progress.compute(result, "Scoring")
        return computed

    @cached_property
    def by_lead(self) -> dict[str, xr.Dataset]:
        """Each other forecast against the reference."""
        crps = {
            name: self.record.scaled(own).assign_attrs(own.attrs) for name, own in self.record.crps.items()
        }
        base = crps.pop(self.reference)
        return {
            name: difference_of(own, base, self._by_lead, CONFIDENCE).compute() for name, own in crps.items()
        }

    @cached_property
    def usual_leads(self) -> dict[str, Array]:
        """Their positions, by their dimension. It is empty if the leads have none of their own."""
        lead, count = self.record.first.lead_dim, self.evaluation["count"].isel({FORECAST: 0})
        return {str(lead): np.flatnonzero(count >= _SELDOM * count.max())} if lead in count.dims else {}

    @cached_property
    def by_period(self) -> ByPeriod:
        return ByPeriod(self.record, INTERVAL)

    @cached_property
    def sample(self) -> xr.DataArray:
        """The observations of the cases, or of an even sample of many."""
        cases = self.record.first.observation
        step = cases.size // _SAMPLED_CASES + 1
        widest = sorted(cases.dims, key=cases.sizes.__getitem__)[-1:]
        return cases.isel(dict.fromkeys(widest, slice(None, None, step))).compute()

    @cached_property
    def observed(self) -> Array:
        """The values that the `sample` has."""
        return np.asarray(self.sample.values[self.sample.notnull()])

    @property
    def is_often_zero(self) -> bool:
        return bool(self.observed.size and self.observed.min() == 0 and np.mean(self.observed == 0) >= _OFTEN)

    def worse_leads(self, name: str) -> str:
        """Those at which it is clearly worse, such as "2 of 5 leads (24 h and 48 h)"; empty if none."""
        result = self.by_lead[name]
        is_worse = ((result["p_adjusted"] < 1 - CONFIDENCE) & (result["difference"] > 0)).values
        if self.lead is None or is_worse.size < 2 or not is_worse.any():
            return ""
        return f"{is_worse.sum()} of {is_worse.size} leads ({runs(lead_names(self.lead), is_worse)})"

    @property
    def _by_lead(self) -> Grouping:
        return Grouping.of(self.record.first, self.record.first.series_dims)
