"""What a block of series learns from its history, on plain arrays."""

from dataclasses import dataclass

import numpy as np

from forecast_recal.cases import times
from forecast_recal.cases.blocks import Arrays
from forecast_recal.core.compute import Array, floats
from forecast_recal.core.features import recent
from forecast_recal.core.features.cases import take_rows
from forecast_recal.core.features.envelope import Envelope
from forecast_recal.core.features.recent import Habits, Past
from forecast_recal.core.features.screening import spelled_like_a_code
from forecast_recal.core.samples import mean_and_spread
from forecast_recal.core.tracking import tracker
from forecast_recal.core.tracking.rivals import Adjustment
from forecast_recal.core.tracking.rules import Rules
from forecast_recal.core.tracking.tracker import Experience, Schedule
from forecast_recal.errors import Alarm
from forecast_recal.recalibration import faults
from forecast_recal.recalibration.block_prediction import Predictor, envelope_of

PAST = "past_"  # before the name of each input that has the past cases as its first own axis
FAULTS = (
    "an error is absurd beside the training's",
    "the observation is stuck on one value",
    "a member is spelled like a code",
    "The history has moved to a new level, or rests on a bound against the forecast",
)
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
    alarm: Alarm | None  # for lazy work

    def __call__(self, inputs: Arrays, series: Arrays) -> Arrays:
        recipe, issue = self.predictor.recipe, inputs["issue"]
        given = self._past_arrays(series)
        habits = Habits.from_arrays(series)
        member_codes = np.full(given["mean"].shape, np.nan)
        if recipe.tracking is not None and recipe.screen:
            given["mean"], member_codes = self._without_codes(given, envelope_of(series))
        past, is_code = self._past(given, habits)
        features, fate, revoked = recent.recent_errors(past, habits, issue, recipe.step, recipe.setup)
        fate[is_code] = recent.ABSURD
        absurd, stuck, followed = (
            np.where(fate == each, given["observation"], np.nan)
            for each in (recent.ABSURD, recent.STUCK, recent.FOLLOWED)
        )
        findings = _findings([absurd, stuck, member_codes, followed], given["valid"])
        if self.alarm is not None:
            self._ring_if_faulty(self.alarm, findings)
            self._ring_if_stale(self.alarm, features, issue, series["had_errors"])
        results = {"recent": features, "findings": findings}
        if recipe.tracking is None:
            return results

        counts = np.isin(fate, (recent.COUNTED, recent.FOLLOWED)) & ~np.isnan(past.observation - past.mean)
        is_covered = self._has_covariates(given, series["has_covariate"])
        counted_from = np.where(counts, past.usable, np.inf)
        is_uncovered = _is_uncovered(counted_from, is_covered, issue, recipe.tracking)
        if self.alarm is not None and is_uncovered.any():
            self.alarm.ring(UNCOVERED)
        known = np.where(counts & is_covered, past.usable, np.inf)
        schedule = Schedule.of(known, issue, recipe.tracking, revoked)
        adjustment = self._track(schedule, given, past, series, recipe.tracking)
        return results | {"adjustment": adjustment, "is_uncovered": is_uncovered}

    def _ring_if_faulty(self, alarm: Alarm, findings: Array) -> None:
        if not np.isnan(findings).all():
            examples = [_first_found(each, self.calendar) for each in findings.swapaxes(0, 1)]
            alarm.ring(describe_faults(examples))

    def _ring_if_stale(self, alarm: Alarm, features: Array, issue: Array, had_errors: Array) -> None:
        if not issue.size:
            return
        ages = features[had_errors, issue[0].argmax(), recent.AGE]
        issued = times.show(issue.max(), self.calendar)
        if stale := describe_staleness(ages, issued, self.predictor.recipe.step, is_whole=False):
            alarm.ring(stale)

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

    def _without_codes(self, given: Arrays, envelope: Envelope) -> tuple[Array, Array]:
        """The ensembles' means without the members that are codes, and each case's code or else NaN."""
        is_code = envelope.codes(given["members"])
        rows = is_code.any(axis=2) & ~np.isnan(given["mean"])
        mean, codes = given["mean"].copy(), np.full(rows.shape, np.nan)
        members, is_code = floats(given["members"][rows]), is_code[rows]
        latent = self.predictor.recipe.setup.bounds.to_latent(np.where(is_code, np.nan, members))
        mean[rows], _ = mean_and_spread(latent)
        codes[rows] = np.where(is_code, members, -np.inf).max(axis=1, initial=-np.inf)
        return mean, codes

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

    def _past(self, given: Arrays, habits: Habits) -> tuple[Past, Array]:
        """Without the observations that are codes for a missing one, and where those are."""
        recipe, observation = self.predictor.recipe, given["observation"]
        bounds, constants = recipe.setup.bounds, recipe.constants
        latent = bounds.to_latent(observation)
        # A code need not be absurd. Beyond a bound, it would count as a value on it.
        is_code = (observation < bounds.lower) | (observation > bounds.upper)
        surprise = np.abs(latent - given["mean"] - habits.usual_error[:, None])
        is_surprise = surprise > constants.error_limit * habits.usual_error_size[:, None]
        is_code |= is_surprise & (latent * (latent - given["mean"]) > 0)  # A price can fall to 99.99.
        is_code[is_code] = spelled_like_a_code(observation[is_code]) & recipe.screen
        latent[is_code] = np.nan
        return Past(given["mean"], latent, given["issue"], given["known"]), is_code

    def _track(self, schedule: Schedule, given: Arrays, past: Past, model: Arrays, rules: Rules) -> Array:
        """``(series, time, item)``: each new forecast's `Adjustment`."""
        if not schedule.rows.size:
            return np.zeros((*schedule.known.shape, len(Adjustment._fields)))
        recipe = self.predictor.recipe
        inputs = {name: take_rows(values, schedule.rows) for name, values in given.items()}
        habits = Habits.from_arrays(model)
        digest = recent.recent_errors(past, habits, inputs["issue"], recipe.step, recipe.setup)
        inputs["recent"] = digest.features
        state = {name: values for name, values in model.items() if not name.startswith(PAST)}
        replayed = self.predictor.rivals(tracker.LEVELS, inputs, state)
        inflation = np.fmax(model["cases"] / model["effective_cases"], 1.0)
        training = Experience(inflation, model["readiness"])
        observation = take_rows(past.observation, schedule.rows)
        adjustment = tracker.follow(replayed, observation, schedule, training, recipe.setup.bounds, rules)
        return np.stack(adjustment, axis=2)


def _is_uncovered(known: Array, is_covered: Array, issue: Array, rules: Rules) -> Array:
    """Whether the covariates lack most of what the last forecast's intervals would have rested on."""
    schedule = Schedule.of(known, issue.max(axis=1, keepdims=True), rules)
    votes = np.where(take_rows(is_covered, schedule.rows), -1.0, 1.0)
    return np.asarray(schedule.sums(votes[..., None], rules)[:, 0, 0] > 0)


def _findings(faulty: list[Array], valid: Array) -> Array:
    """``(series, fault, 2)``: the value and the valid time of the first of each kind. Sound cases are NaN."""
    findings = np.full((len(valid), len(FAULTS), 2), np.nan)
    for k, values in enumerate(faulty):
        if (has_any := ~np.isnan(values).all(axis=1)).any():
            first = np.argmin(np.where(np.isnan(values), np.inf, valid), axis=1)[:, None]
            findings[has_any, k] = np.hstack([take_rows(values, first), take_rows(valid, first)])[has_any]
    return findings


def _first_found(findings: Array, calendar: str | None) -> str:
    found = findings[~np.isnan(findings[:, 1])]
    return faults.example(found[0, 0], found[0, 1], "", calendar) if len(found) else ""


def describe_faults(examples: list[str]) -> str:
    """The warning, from a `faults.example` of each of the `FAULTS`; empty for one that was not found."""
    *found, followed = (each and f"{phrase} ({each})" for phrase, each in zip(FAULTS, examples, strict=True))
    sentences = []
    if left_out := "; ".join(each for each in found if each):
        sentences.append(
            f"Left out of the history: {left_out}. If that marks a missing value, set it to NaN."
        )
    if followed:
        sentences.append(f"{followed}. The forecast follows it. If it is a fault, set it to NaN.")
    return " ".join(sentences)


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
