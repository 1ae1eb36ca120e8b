"""The errors that were known when a forecast was issued: each series' recent ones, and a site's newest.

The newest is from whichever lead verified last. It is taken to fade exponentially, at the rate at which
errors did from one reading to the next in training. So a reading that is older than usual counts for less,
and leaves some doubt about the newest.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array, floats, take_rows
from forecast_recal.core.cases import Cases, by_case, by_series
from forecast_recal.core.compiled import compiled
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.numerics import masked
from forecast_recal.core.screening.past_cases import ErrorLimits, Judged, Past, Ruling, judge
from forecast_recal.core.spec import ModelSpec

AGE = -1  # the last feature

_DEVIATION = np.sqrt(np.pi / 2)  # of normal errors, over their mean size
_CORRELATIONS = (1e-300, 0.999)  # that give errors a finite life


class Recent(NamedTuple):
    """The features that `recent_errors` gives, as ``(group, half-life, case)``, on the latent scale."""

    error: Array  # mean error
    level: Array  # mean ensemble mean of the same cases
    size: Array  # mean absolute error, about the slowest mean error
    age: Array  # (group, 1, case): issue intervals since the latest error became known

    @classmethod
    def of(cls, features: Array) -> "Recent":
        """Name the parts of ``features: (group, case, feature)``."""
        columns = features.transpose(0, 2, 1)
        error, level, size = np.split(columns[:, :-1], 3, axis=1)
        return cls(error, level, size, columns[:, -1:])


def feature_count(spec: ModelSpec) -> int:
    """How many numbers `recent_errors` gives for a case."""
    return 3 * len(spec.constants.half_lives) + 1


def with_recent_errors(
    cases: Cases, known: Array, stuck_run: Array, spec: ModelSpec
) -> tuple[Cases, ErrorLimits]:
    """Screened training cases with the errors that were known to each, and the limits for a later history.

    `known` is the time from which each case's observation is.
    """
    past, judged, limits = training_past(cases, known, stuck_run, spec)
    features = recent_errors(past, judged, limits.of_trained_series(), past.issue, spec)
    return replace(cases, recent=by_case(features, spec.series)), limits


def training_past(
    cases: Cases, known: Array, stuck_run: Array, spec: ModelSpec
) -> tuple[Past, Judged, ErrorLimits]:
    """The same cases as a history, judged by their own limits. A history knows of no `effect`."""
    mean = Ensembles.latent(cases, spec).mean - cases.effect
    columns = mean, spec.model_bounds.to_latent(cases.observation), cases.issue, known
    past = Past(*(by_series(each, spec.series) for each in columns))
    limits = ErrorLimits.of(past, stuck_run, spec)
    return past, judge(past, limits.of_trained_series(), spec), limits


def recent_errors(past: Past, judged: Judged, limits: ErrorLimits, issue: Array, spec: ModelSpec) -> Array:
    """``(series, time, feature)``: weighted means of the errors that were known at ``issue: (series, time)``.

    They are NaN before any error is known.
    """
    order = np.argsort(judged.counts_from, axis=1, kind="stable")
    is_stuck, is_new_level = (judged.verdict == each for each in (Ruling.STUCK, Ruling.NEW_LEVEL))
    error = past.observation - past.mean
    columns = judged.counts_from, judged.counts_until, is_stuck, is_new_level, error, past.mean
    ordered = np.stack([take_rows(each, order) for each in columns], axis=1)
    usual = np.stack([limits.usual_error, limits.usual_error_size], axis=1)
    constants = spec.constants
    decays = 0.5 ** (1 / np.array(constants.half_lives))
    features = _smooth(floats(ordered), floats(usual), floats(issue), decays, constants.error_limit)
    features[..., AGE] = (issue - features[..., AGE]) / spec.step
    return features


@compiled
def _smooth(columns: Array, usual: Array, issue: Array, decays: Array, error_limit: float) -> Array:
    """Row r of `table` holds the means after r errors, and the time at which the last became known."""
    series, _, cases = columns.shape
    count = len(decays)
    width = 3 * count + 1
    out = np.empty((series, issue.shape[1], width))
    table, mass = np.zeros((cases + 1, width)), np.zeros((cases + 1, count))
    source = np.zeros(cases + 1, np.int64)  # the row that stands for each: an earlier one, once stuck
    for s in range(series):
        known, until, is_stuck, is_new_level, errors, levels = columns[s]
        run_start = 0  # of the run that will turn out to be stuck
        for r in range(np.sum(known < np.inf)):
            if until[r] == np.inf:
                run_start = r + 1
            elif r and is_stuck[r - 1] and not is_stuck[r]:
                run_start = r
            if is_stuck[r]:
                source[r + 1] = source[run_start]
                continue
            last, source[r + 1] = source[r], r + 1
            slow = table[last, count - 1]
            centre = slow if last else usual[s, 0]
            reach = error_limit * max(table[last, 3 * count - 1], usual[s, 1])
            error = min(max(errors[r], centre - reach), centre + reach)
            for k in range(count):
                mass[r + 1, k] = decays[k] * mass[last, k] + 1
                for part in range(3):
                    value = error if part == 0 else levels[r] if part == 1 else abs(error - slow)
                    before = table[last, part * count + k]
                    table[r + 1, part * count + k] = before + (value - before) / mass[r + 1, k]
            if is_new_level[r]:
                table[r + 1, :count], mass[r + 1] = errors[r], 1.0
            table[r + 1, width - 1] = known[r]
        rows = source[np.searchsorted(known, issue[s], side="right")]
        for t, row in enumerate(rows):
            for j in range(width):
                out[s, t, j] = table[row, j] if row else np.nan
    return out


class Verified(NamedTuple):
    """Past cases, ``(series, case)``. For a site, they are those of all its leads, the longest first."""

    error: Array  # beyond its series' slowest mean error, in usual sizes. So all leads' are comparable.
    known: Array
    counts_from: Array  # see `Judged`
    counts_until: Array

    @classmethod
    def of(cls, past: Past, judged: Judged, limits: ErrorLimits, spec: ModelSpec) -> "Verified":
        """`limits` has one entry for each series."""
        slow = Recent.of(recent_errors(past, judged, limits, judged.counts_from, spec)).error[:, -1]
        error = (past.observation - past.mean - slow) / limits.usual_error_size[:, None]
        limit = spec.constants.error_limit
        return cls(np.clip(error, -limit, limit), past.known, judged.counts_from, judged.counts_until)

    def newest(self, times: Array) -> tuple[Array, Array]:
        """The error that was newest at ``times: (site, time)``, and when it became known; else NaN."""
        order = np.argsort(self.counts_from, axis=1, kind="stable")
        ordered = take_rows(self.counts_from, order)
        count = np.array([np.searchsorted(*each, side="right") for each in zip(ordered, times, strict=True)])
        rows = take_rows(order, count - 1)
        counts = (count > 0) & (times < take_rows(self.counts_until, rows))
        error, known = (np.where(counts, take_rows(each, rows), np.nan) for each in (self.error, self.known))
        return error, known


class Persistence(NamedTuple):
    """What a training shows of each site's newest errors, ``(site,)``, in seconds."""

    usual_age: Array  # when a run is issued
    life: Array  # in which an error fades by e

    @classmethod
    def of(cls, verified: Verified, issue: Array) -> "Persistence":
        """From each run's newest error, and the one that would have stood in for it."""
        error, known = verified.newest(issue)
        error_before, known_before = verified.newest(np.nextafter(known, -np.inf))
        has_both = ~np.isnan(error + error_before)
        squares = masked.mean(error**2 + error_before**2, has_both) / 2
        correlation = masked.mean(error * error_before, has_both) / (squares + 1e-300)
        life = masked.median(known - known_before) / -np.log(np.clip(correlation, *_CORRELATIONS))
        return cls(masked.median(issue - known), life)


class Latest(NamedTuple):
    """What is known to each case of its site's error at the usual age, ``(group, case)``."""

    error: Array  # the expected one
    doubt: Array  # its standard deviation: zero, unless the reading is late
    life: Array

    @classmethod
    def at(cls, issue: Array, verified: Verified, persistence: Persistence) -> "Latest":
        """For the runs of ``issue: (site, time)``."""
        error, known = verified.newest(issue)
        usual_age, life = (each[:, None] for each in persistence)
        overdue = np.maximum(issue - known - usual_age, 0)
        kept = np.where(np.isnan(error), 0.0, np.exp(-overdue / life))
        doubt = _DEVIATION * np.sqrt(1 - kept**2)
        return cls(*np.broadcast_arrays(np.nan_to_num(error) * kept, doubt, life))

    @classmethod
    def of(cls, columns: Array) -> "Latest":
        """Name the parts of ``columns: (group, case, item)``."""
        return cls(*np.moveaxis(columns, 2, 0))

    def after(self, lead: Array) -> "Latest":
        """What is left of it at each case's lead. So pooled leads can share one coefficient."""
        kept = np.nan_to_num(np.exp(-np.abs(lead) / self.life))
        return Latest(np.nan_to_num(self.error) * kept, np.nan_to_num(self.doubt) * kept, self.life)
