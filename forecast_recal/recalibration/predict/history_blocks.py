"""What a block of series learns from its history, on plain arrays.

A past case counts by its ensemble mean and its candidates. A state has kept them. Of a pair, they are worked
out here: the candidates only for the cases that some new forecast looks at.
"""

from math import prod

import numpy as np

from forecast_recal.core.arrays import Array, take_rows
from forecast_recal.core.features import recent
from forecast_recal.core.features.latest import Verified
from forecast_recal.core.numerics.samples import mean_and_spread
from forecast_recal.core.quality import Quality
from forecast_recal.core.screening import findings
from forecast_recal.core.screening.findings import Fault
from forecast_recal.core.screening.history import (
    ErrorLimits,
    Judged,
    Past,
    Verdict,
    beyond_bounds,
    judge,
    tolerance,
    unseen,
)
from forecast_recal.core.screening.members import stray_members
from forecast_recal.core.spec import ModelSpec, TrackingRules
from forecast_recal.core.tracking import candidates, tracker
from forecast_recal.core.tracking.candidates import Adjustment
from forecast_recal.core.tracking.tracker import Schedule, TrainingSummary
from forecast_recal.execution.blocks import Arrays
from forecast_recal.recalibration.predict.margin_blocks import BlockPredictor, record_of

PAST = "past_"  # before the name of each input that has the past cases as its first own axes
CANDIDATE_VALUES = candidates.COUNT * len(tracker.LEVELS)  # that a state keeps of a case

_STALE_AFTER = 7  # issue intervals without a new verified error
_NEW_FOR = 30  # issue intervals, for which a new level may as well be a fault


def follow_block(
    predictor: BlockPredictor,
    past_axes: int,
    rules: TrackingRules | None,
    new: Arrays,
    series: Arrays,
) -> Arrays:
    """The outputs of `add_history`.

    Args:
        predictor: For the past forecasts.
        past_axes: How many axes hold the past cases.
        rules: Those for an adjustment, if one is wanted.
        new: The issue times of the new forecasts.
        series: Each series' past, and its model.
    """
    spec, issue = predictor.spec, new["issue"]
    given = _past_arrays(series, past_axes)
    model = {name: values for name, values in series.items() if not name.startswith(PAST)}
    limits = ErrorLimits.from_arrays(model)
    past, judged, found = _screen(given, limits, record_of(model, spec), spec)
    features = recent.recent_errors(past, judged, limits, issue, spec)
    is_stale = ~(features[..., recent.AGE] <= _STALE_AFTER) & model["had_errors"][:, None]
    quality = Quality.STALE_HISTORY.where(is_stale)
    quality |= Quality.BEYOND_TRAINING.where(_follows_new_level(judged, issue, spec.step))
    results = {"recent": features, "findings": found, "quality": quality}
    if rules is None:
        return results

    is_covered = given["is_covered"] > 0
    counts_from = np.where(judged.verdict == Verdict.STUCK, np.inf, judged.counts_from)
    schedule = Schedule.of(np.where(is_covered, counts_from, np.inf), issue, rules, judged.counts_until)
    quality |= Quality.MISSING_INPUT.where(_is_uncovered(counts_from, is_covered, issue, rules)[:, None])
    if not schedule.rows.size:
        return results | {"adjustment": np.zeros((*issue.shape, len(Adjustment._fields)))}

    wanted = {name: take_rows(values, schedule.rows) for name, values in given.items()}
    mean = take_rows(past.mean, schedule.rows)
    if "candidates" not in wanted:
        wanted["recent"] = recent.recent_errors(past, judged, limits, wanted["issue"], spec)
        wanted |= reissue(predictor, wanted | {"mean": mean}, model)
    stacked = wanted["candidates"] + mean[..., None]
    reissued = np.moveaxis(stacked.reshape(*mean.shape, candidates.COUNT, -1), 2, 0)
    training = TrainingSummary(np.fmax(model["cases"] / model["effective_cases"], 1.0), model["readiness"])
    observation = take_rows(past.observation, schedule.rows)
    adjustment = tracker.follow(reissued, observation, schedule, training, spec.model_bounds, rules)
    return results | {"adjustment": np.stack(adjustment, axis=2)}


def verify_block(spec: ModelSpec, past_axes: int, _: Arrays, series: Arrays) -> Arrays:
    """Each series' `Verified` cases. The arguments are those of `follow_block`."""
    limits = ErrorLimits.from_arrays(series)
    past, judged, _found = _screen(_past_arrays(series, past_axes), limits, record_of(series, spec), spec)
    return {"verified": np.stack(Verified.of(past, judged, limits, spec), axis=2)}


def _follows_new_level(judged: Judged, issue: Array, step: float) -> Array:
    """``(series, issue)``: whether the errors had moved to a new level shortly before."""
    found = np.zeros(issue.shape, bool)
    for series, case in np.argwhere(judged.verdict == Verdict.NEW_LEVEL):
        since = issue[series] - judged.counts_from[series, case]
        found[series] |= (since >= 0) & (since <= _NEW_FOR * step)
    return found


def reissue(predictor: BlockPredictor, cases: Arrays, model: Arrays) -> Arrays:
    """``(series, case, value)``. Less the ensemble mean, so that single precision can hold them."""
    stacked = predictor.candidates(tracker.LEVELS, cases, model) - cases["mean"][..., None]
    return {"candidates": np.moveaxis(stacked, 0, 2).reshape(*cases["mean"].shape, -1)}


def _past_arrays(series: Arrays, past_axes: int) -> Arrays:
    """As ``(series, case, ...)``. Those that hold for all times are repeated, as views."""
    shape = series[PAST + "observation"].shape
    arrays = {}
    for name, values in series.items():
        if name.startswith(PAST):
            own = values.shape[1 + past_axes :]
            repeated = np.broadcast_to(values, shape + own)
            arrays[name.removeprefix(PAST)] = repeated.reshape(shape[0], prod(shape[1:]), *own)
    return arrays


def latent_mean(members: Array, record: Array, spec: ModelSpec) -> tuple[Array, Array]:
    """The mean of ``members: (series, case, member)`` without the stray ones; and which those are."""
    is_stray = stray_members(members, record[:, None], spec.given_bounds)
    latent = spec.model_bounds.to_latent(members)
    latent[is_stray] = np.nan
    return mean_and_spread(latent.reshape(-1, members.shape[2]))[0].reshape(members.shape[:2]), is_stray


def _screen(given: Arrays, limits: ErrorLimits, record: Array, spec: ModelSpec) -> tuple[Past, Judged, Array]:
    """The past without its faults, what becomes of each case, and the findings."""
    observation = given["observation"]
    if "members" in given:
        members = given["members"]
        mean, is_stray = latent_mean(members, record, spec)
    else:  # A state has only their mean.
        mean = given["mean"]
        members, is_stray = mean[..., None], np.zeros((*mean.shape, 1), bool)

    is_beyond = beyond_bounds(observation, record, spec)
    latent = spec.model_bounds.to_latent(np.where(is_beyond, np.nan, observation))
    past = Past(mean, latent, given["issue"], given["known"])
    factor = tolerance(observation, spec.model_bounds.from_latent(mean), record, spec)
    judged = judge(past, limits, spec, unseen(observation, record), factor)
    faults = {
        Fault.MEMBER: (is_stray & ~np.isnan(observation)[..., None], members),
        Fault.OBSERVATION: (is_beyond | (judged.verdict == Verdict.FAR), observation),
        Fault.STUCK: (judged.verdict == Verdict.STUCK, observation),
    }
    is_news = given["is_news"][..., None]
    news = {fault: (np.atleast_3d(where) & is_news, values) for fault, (where, values) in faults.items()}
    return past, judged, findings.summarise(news, given["valid"], given["series"], given["capacity"])


def _is_uncovered(known: Array, is_covered: Array, issue: Array, rules: TrackingRules) -> Array:
    """Whether the covariates lack most of what the last forecast's intervals would have rested on."""
    if not (np.isfinite(known) & ~is_covered).any():
        return np.zeros(len(known), bool)
    schedule = Schedule.of(known, issue.max(axis=1, keepdims=True), rules)
    votes = np.where(take_rows(is_covered, schedule.rows), -1.0, 1.0)
    return np.asarray(schedule.sums(votes[..., None], rules)[:, 0, 0] > 0)
