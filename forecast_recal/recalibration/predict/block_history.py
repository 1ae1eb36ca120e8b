"""What a block of series learns from its history, on plain arrays."""

from dataclasses import dataclass

import numpy as np

from forecast_recal.core.features import recent
from forecast_recal.core.numerics.arrays import Array, floats, take_rows
from forecast_recal.core.numerics.samples import mean_and_spread
from forecast_recal.core.screening import findings
from forecast_recal.core.screening.findings import Fault, Finding
from forecast_recal.core.screening.history import (
    ErrorLimits,
    Judged,
    Past,
    Verdict,
    beyond_bounds,
    judge,
    unseen,
)
from forecast_recal.core.screening.members import stray_members
from forecast_recal.core.setup import TrackingRules
from forecast_recal.core.tracking import tracker
from forecast_recal.core.tracking.candidates import Adjustment
from forecast_recal.core.tracking.tracker import Schedule, TrainingSummary
from forecast_recal.errors import Phrase, WarnOnce
from forecast_recal.execution.blocks import Arrays
from forecast_recal.labelled.time import times
from forecast_recal.recalibration import faults
from forecast_recal.recalibration.predict.block_margins import Predictor, record_of

PAST = "past_"  # before the name of each input that has the past cases as its first own axis
STALE_AFTER = 7  # issue intervals without a new verified error
UNCOVERED = (
    "The covariates lack most of the recent history, so the model cannot check its own past forecasts, "
    "and its intervals may not follow them. Pass covariates that cover the history too."
)


@dataclass(frozen=True)
class Historian:
    """The function that `map_blocks` applies to the new issue times, and to each series' past and model."""

    predictor: Predictor  # for the past forecasts
    past_axes: int  # that hold the past cases
    timed_columns: Array  # which of the covariates' columns vary in time
    calendar: str | None
    once: WarnOnce | None  # for lazy work

    def __call__(self, inputs: Arrays, series: Arrays) -> Arrays:
        spec, issue = self.predictor.spec, inputs["issue"]
        given, limits = self._past_arrays(series), ErrorLimits.from_arrays(series)
        past, judged, found = self._screen(given, limits, record_of(series, spec))
        features = recent.recent_errors(past, judged, limits, issue, spec.step, spec.setup)
        if self.once is not None:
            self._ring_if_faulty(self.once, found)
            self._ring_if_stale(self.once, features, issue, series["had_errors"])
        results = {"recent": features, "findings": found}
        if spec.tracking is None:
            return results

        is_covered = self._has_covariates(given, series["has_covariate"])
        counted_from = np.where(judged.verdict == Verdict.STUCK, np.inf, judged.counts_from)
        is_uncovered = _is_uncovered(counted_from, is_covered, issue, spec.tracking)
        if self.once is not None and is_uncovered.any():
            self.once.warn(UNCOVERED)
        known = np.where(is_covered, counted_from, np.inf)
        schedule = Schedule.of(known, issue, spec.tracking, judged.counts_until)
        adjustment = self._track(schedule, given, past, judged, series, spec.tracking)
        return results | {"adjustment": adjustment, "is_uncovered": is_uncovered}

    def _screen(self, given: Arrays, limits: ErrorLimits, record: Array) -> tuple[Past, Judged, Array]:
        """The past without its faults, what becomes of each case, and the findings."""
        setup, observation, mean = self.predictor.spec.setup, given["observation"], given["mean"].copy()
        found = {}
        if "members" in given:
            is_stray = stray_members(given["members"], record[:, None], setup.given_bounds)
            rows = is_stray.any(axis=2) & ~np.isnan(mean)
            members = np.where(is_stray[rows], np.nan, floats(given["members"][rows]))
            mean[rows], _ = mean_and_spread(setup.bounds.to_latent(members))
            found[Fault.MEMBER] = is_stray & rows[..., None], given["members"]

        is_beyond = beyond_bounds(observation, record, setup)
        latent = setup.bounds.to_latent(np.where(is_beyond, np.nan, observation))
        past = Past(mean, latent, given["issue"], given["known"])
        judged = judge(past, limits, setup, unseen(observation, record))
        found[Fault.OBSERVATION] = is_beyond | (judged.verdict == Verdict.FAR), observation
        found[Fault.STUCK] = judged.verdict == Verdict.STUCK, observation
        found[Fault.NEW_LEVEL] = judged.verdict == Verdict.NEW_LEVEL, observation
        return past, judged, findings.summarise(found, given["valid"], given["series"], given["unit"])

    def _ring_if_faulty(self, once: WarnOnce, found: Array) -> None:
        examples = {}
        for series, fault in np.argwhere(found[..., 0])[::-1]:
            first = Finding(*found[series, fault])
            examples[Fault(fault)] = faults.example(first.value, first.valid, "", self.calendar)
        if examples:
            once.warn(*describe_faults(examples))

    def _ring_if_stale(self, once: WarnOnce, features: Array, issue: Array, had_errors: Array) -> None:
        if not issue.size:
            return
        ages = features[had_errors, issue[0].argmax(), recent.AGE]
        issued = times.show(issue.max(), self.calendar)
        if stale := describe_staleness(ages, issued, self.predictor.spec.step, is_whole=False):
            once.warn(stale)

    def _has_covariates(self, given: Arrays, is_given_now: Array) -> Array:
        """The past cases that can be replayed fairly.

        They have some covariate that varies in time, and precede none of those that the new forecasts have.
        """
        is_there = ~np.isnan(given["covariates"][..., self.timed_columns])
        issue = given["issue"][..., None]
        first = np.where(is_there, issue, np.inf).min(axis=1, keepdims=True, initial=np.inf)
        is_too_early = ((issue < first) & is_given_now[:, None, self.timed_columns]).any(axis=2)
        needs_none = is_there.shape[2] == 0
        return np.asarray((is_there.any(axis=2) | needs_none) & ~is_too_early)

    def _past_arrays(self, series: Arrays) -> Arrays:
        """As ``(series, case, ...)``. Those that hold for all times are repeated, as views."""
        shape = series[PAST + "mean"].shape
        flat = (shape[0], int(np.prod(shape[1:])))
        arrays = {}
        for name, values in series.items():
            if name.startswith(PAST):
                own = values.shape[1 + self.past_axes :]
                arrays[name.removeprefix(PAST)] = np.broadcast_to(values, shape + own).reshape(flat + own)
        return arrays

    def _track(
        self,
        schedule: Schedule,
        given: Arrays,
        past: Past,
        judged: Judged,
        model: Arrays,
        rules: TrackingRules,
    ) -> Array:
        """``(series, time, item)``: each new forecast's `Adjustment`."""
        if not schedule.rows.size:
            return np.zeros((*schedule.known.shape, len(Adjustment._fields)))
        spec = self.predictor.spec
        inputs = {name: take_rows(values, schedule.rows) for name, values in given.items()}
        limits = ErrorLimits.from_arrays(model)
        inputs["recent"] = recent.recent_errors(past, judged, limits, inputs["issue"], spec.step, spec.setup)
        state = {name: values for name, values in model.items() if not name.startswith(PAST)}
        replayed = self.predictor.candidates(tracker.LEVELS, inputs, state)
        inflation = np.fmax(model["cases"] / model["effective_cases"], 1.0)
        training = TrainingSummary(inflation, model["readiness"])
        observation = take_rows(past.observation, schedule.rows)
        adjustment = tracker.follow(replayed, observation, schedule, training, spec.setup.bounds, rules)
        return np.stack(adjustment, axis=2)


def _is_uncovered(known: Array, is_covered: Array, issue: Array, rules: TrackingRules) -> Array:
    """Whether the covariates lack most of what the last forecast's intervals would have rested on."""
    schedule = Schedule.of(known, issue.max(axis=1, keepdims=True), rules)
    votes = np.where(take_rows(is_covered, schedule.rows), -1.0, 1.0)
    return np.asarray(schedule.sums(votes[..., None], rules)[:, 0, 0] > 0)


def describe_faults(examples: dict[Fault, str]) -> tuple[Phrase, ...]:
    """The warning, from a `faults.example` of each kind that was found."""
    left_out = [
        f"{phrase} ({examples[fault]})" for fault, phrase in faults.FAULTS.items() if fault in examples
    ]
    phrases = faults.left_out(left_out, "history") if left_out else ()
    if Fault.NEW_LEVEL not in examples:
        return phrases
    return (
        *phrases,
        f"{' ' if phrases else ''}The history has moved to a new level, or rests on a bound against "
        f"the forecast ({examples[Fault.NEW_LEVEL]}). The forecast follows it. "
        "If it is a fault, set it to NaN.",
    )


def describe_staleness(ages: Array, issued: str, step: float, *, is_whole: bool) -> str:
    """The warning, if any, from the age of each series' last known error. `is_whole`: of all series."""
    is_stale = ~(ages <= STALE_AFTER)
    if not is_stale.any():
        return ""
    share = "" if is_stale.all() else f" for {is_stale.sum()} of {is_stale.size} leads and sites"
    if np.isnan(ages).any():
        cause = f"it has no error that was known to the forecast of {issued}"
    else:
        oldest = times.show_duration(round(ages.max() * step))
        cause = f"at {issued}, the last known error was up to {oldest} old"
    return f"The history is stale{share if is_whole else ' for some leads or sites'}: {cause}. Update it."
