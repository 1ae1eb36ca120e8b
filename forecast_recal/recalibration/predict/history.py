"""Step 4, for an adaptive model: adding each series' recent errors to the inputs of its cases.

A past case counts by its ensemble mean and its candidates. A state has kept them. Of a pair, they are worked
out here: the candidates only for the cases that some new forecast looks at.
"""

from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core import stages, tracking
from forecast_recal.core.arrays import Array, take_rows
from forecast_recal.core.features import recent
from forecast_recal.core.features.recent import Verified
from forecast_recal.core.numerics.samples import mean_and_spread
from forecast_recal.core.quality import Quality
from forecast_recal.core.screening import findings
from forecast_recal.core.screening.far import stray_members
from forecast_recal.core.screening.findings import Fault
from forecast_recal.core.screening.past_cases import (
    ErrorLimits,
    Judged,
    Past,
    Ruling,
    beyond_bounds,
    judge,
    tolerance,
    unseen,
)
from forecast_recal.core.spec import ModelSpec, TrackingRules
from forecast_recal.core.tracking import Adjustment, Schedule
from forecast_recal.errors import InputError
from forecast_recal.execution.lazy import unless_lazy
from forecast_recal.execution.mapping import Arrays, Output, map_blocks
from forecast_recal.labelled.covariates import COVARIATE, CovariateColumns, timed_columns
from forecast_recal.labelled.pairing import alignment
from forecast_recal.labelled.roles import as_dimension, case_dims, group_dims
from forecast_recal.labelled.time import times
from forecast_recal.recalibration import capacity, faults, local_clock, neighbours
from forecast_recal.recalibration.forecast import CheckedForecast, block_cases, place_codes
from forecast_recal.recalibration.latest_errors import PERSISTENCE, VERIFIED_SIZES, SiteErrors
from forecast_recal.recalibration.predict.margins import BlockPredictor, record_of
from forecast_recal.recalibration.predict.matching import MatchedForecast
from forecast_recal.recalibration.predict.new_sites import BORROWED, site_coordinates
from forecast_recal.recalibration.predict.positions import (
    Positions,
    match_groups,
    positions,
    select,
    select_or,
)
from forecast_recal.recalibration.predict.run_inputs import History, Prepared
from forecast_recal.recalibration.variable_model import is_served

_ANY_LEAD, _PAST_RUN = "_any_lead", "_any_past_run"

PAST = "past_"  # before the name of each input that has the past cases as its first own axes
CANDIDATE_VALUES = tracking.COUNT * len(tracking.LEVELS)  # that a state keeps of a case
_STALE_AFTER = 7  # issue intervals without a new verified error
_NEW_FOR = 30  # issue intervals, for which a new level may as well be a fault


def add_history(matched: MatchedForecast, prepared: Prepared) -> MatchedForecast:
    """With the inputs "recent" and "quality", and as far as the model uses them "latest" and "adjustment"."""
    if prepared.history_of is None or not matched.model.spec.adaptive:
        return matched
    return follow(
        matched, prepared.history_of(matched.model), prepared.covariates, matched.model.spec.tracking
    )


def follow(
    matched: MatchedForecast, history: History, covariates: Any, rules: TrackingRules | None
) -> MatchedForecast:
    """With the outputs of `follow_block`. The faults that are news are named, unless the data is lazy."""
    forecast, spec, past = matched.forecast, matched.model.spec, history.forecast
    past_dims = case_dims(past.data, past.roles)
    in_history = _find_series(matched, history)
    by_clock = list(local_clock.past_leads(spec, forecast, matched.clock_change, past))
    per_series = _past_by_series(matched, history, in_history, by_clock, covariates, tracks=rules is not None)
    per_series |= _model_by_series(matched, reissues=history.replayed is None)
    outputs = {
        "recent": Output({"_recent": recent.feature_count(spec)}, per_case=True),
        "findings": Output(findings.AXES),
        "quality": Output(per_case=True, dtype=np.int8),
    }
    if rules is not None:
        outputs["adjustment"] = Output({"_adjustment": len(Adjustment._fields)}, per_case=True)

    issue = forecast.line.issue
    issue = issue.copy(data=times.convert(issue.values, forecast.line.calendar, past.line.calendar))
    latest = {}
    if stages.LATEST_ERROR in spec.stages:
        errors, persistence = _site_errors(matched, history, in_history), _persistence(matched)
        latest["latest"] = errors.latest(issue, persistence)
        if rules is not None and history.replayed is None:
            per_series[PAST + "latest"] = errors.latest(per_series[PAST + "issue"], persistence)

    past_cases = prod(past.data.sizes[dim] for dim in past_dims)
    series_dims = {dim for data in per_series.values() for dim in data.dims}
    results = map_blocks(
        partial(follow_block, matched.predictor(past), len(past_dims), rules),
        {"issue": issue},
        outputs,
        groups=[str(dim) for dim in forecast.data.dims if dim in series_dims],
        cases=case_dims(forecast.data, forecast.roles),
        block_cases=block_cases(past.data.sizes[past.member]) * issue.size // (issue.size + past_cases + 1),
        per_group=per_series,
    )
    found = results.pop("findings")
    if history.is_news is not None:
        unless_lazy(partial(_note_faults, matched), found)
    return replace(matched, inputs=matched.inputs | results | latest)


def _site_errors(matched: MatchedForecast, history: History, in_history: Positions) -> SiteErrors:
    """The errors at the forecast's sites, of all the model's leads. So a run need not come whole."""
    model, spec, past = matched.model, matched.model.spec, history.forecast
    lead, every = str(spec.lead), xr.Variable(_ANY_LEAD, np.arange(spec.lead_count))
    codes = place_codes(matched.sites.found | {lead: every}, spec, model.state)
    groups = {dim: every if dim == lead else where for dim, where in matched.groups.items()}
    on_all_leads = replace(matched, groups=groups, codes=codes, inputs={})
    places = np.full(spec.lead_count, -1)
    if (past_lead := past.roles.lead) is not None:
        given = as_dimension(history.observation, past_lead)[past_lead]
        places = alignment.leads(model.state[lead], given, "history").values
    found = in_history | {past_lead or _ANY_LEAD: every.copy(data=places)}

    per_series = _past_by_series(on_all_leads, history, found, [], None, tracks=False)
    per_series |= _model_by_series(on_all_leads, reissues=False)
    past_dims = case_dims(past.data, past.roles)
    runs = prod(past.data.sizes[dim] for dim in past_dims)
    series_dims = {dim for data in per_series.values() for dim in data.dims}
    verified = map_blocks(
        partial(verify_block, spec, len(past_dims)),
        {"nothing": xr.Variable((), 0)},
        {"verified": Output({_PAST_RUN: runs} | VERIFIED_SIZES)},
        groups=[str(dim) for dim in (*matched.forecast.data.dims, _ANY_LEAD) if dim in series_dims],
        cases=(),
        block_cases=block_cases(past.data.sizes[past.member]) // (runs + 1),
        per_group=per_series,
    )["verified"]
    return SiteErrors.of(verified, _ANY_LEAD, spec.leads, [_PAST_RUN])


def _persistence(matched: MatchedForecast) -> xr.Variable:
    """That of each of the forecast's sites. A new one is like the average."""
    spec, table = matched.model.spec, matched.model.state.variables[PERSISTENCE]
    own = select_or(table, {dim: matched.sites.found[dim] for dim in spec.site_dims}, np.nan)
    filled: xr.Variable = own.fillna(table.mean(spec.site_dims))
    return filled


def _note_faults(matched: MatchedForecast, found: xr.Variable) -> None:
    coords = {dim: matched.forecast.data[dim].variable for dim in found.dims if dim not in findings.AXES}
    described = faults.describe_faults(xr.DataArray(found, coords), matched.model.spec, pooled=None)
    faults.note_left_out(described, "history")


def _model_by_series(matched: MatchedForecast, *, reissues: bool) -> dict[str, xr.Variable]:
    """What the model knows of each of the forecast's series."""
    series = matched.codes["series"]
    arrays = matched.arrays if reissues else matched.screening_arrays
    arrays |= {name: _error_limit(matched, name) for name in ErrorLimits.slots()}
    arrays["had_errors"] = is_served(matched.status) & (matched.of_groups("cases", 0) > 0) & (series >= 0)
    if matched.model.spec.tracking is not None:
        arrays |= {name: matched.of_groups(name, 1) for name in ("cases", "effective_cases", "readiness")}
    return arrays


def _error_limit(matched: MatchedForecast, name: str) -> xr.Variable:
    """Each series' entry in one of the `ErrorLimits`. A new series gets the last; a new group none."""
    table, series = matched.of_groups(name, 0 if name == "usual_error" else np.inf), matched.codes["series"]
    if not series.ndim:
        return table.isel(known_series=int(series))
    return table.isel(known_series=series.values.ravel()).unstack(known_series=dict(series.sizes))


def _past_by_series(
    matched: MatchedForecast,
    history: History,
    found: Positions,
    by_clock: list[tuple[xr.Variable, xr.Variable]],
    covariates: Any,
    *,
    tracks: bool,
) -> dict[str, xr.Variable]:
    """The past cases of each of the forecast's series, along dimensions of their own.

    `by_clock` comes from `local_clock.past_leads`.
    """
    past = history.forecast
    arrays = {
        "is_news": xr.Variable((), False) if history.is_news is None else history.is_news,
        "observation": history.observation.variable,
        "issue": past.line.issue,
        "valid": past.line.valid_or_issue,
        "known": history.known,
        "capacity": capacity.or_one(history.capacity),
    }
    arrays |= history.replayed or {"members": past.data.variable}
    if tracks and history.replayed is None:
        arrays |= _inputs_to_reissue(matched, past, covariates)
    past_dims = case_dims(past.data, past.roles)
    renamed = {dim: f"_past_{dim}" for dim in (*past_dims, past.member)}

    def at(data: xr.Variable, where: Positions) -> xr.Variable:
        return select(xr.Variable([renamed.get(str(dim), dim) for dim in data.dims], data.data), where)

    arranged = {name: at(data, found) for name, data in arrays.items()}
    for cases, leads in by_clock:
        moved = found | {str(past.lead_dim): leads}
        is_moved = at(cases, moved)
        for name in (name for name, data in arrays.items() if past.lead_dim in data.dims):
            arranged[name] = at(arrays[name], moved).where(is_moved, arranged[name])
        arranged["observation"] = arranged["observation"].where(~is_moved | (leads >= 0))
    arranged |= matched.codes
    if BORROWED in matched.inputs:
        arranged[BORROWED] = xr.as_variable(matched.inputs[BORROWED]).to_base_variable()
    for where in found.values():
        if (where.values < 0).any():
            arranged["observation"] = arranged["observation"].where(where >= 0)
    if "covariates" in arranged:
        timed = {COVARIATE: timed_columns(covariates, matched.model.spec.covariates, past.dims)}
        now = xr.as_variable(matched.inputs["covariates"])[timed].notnull()
        runs = [dim for dim in case_dims(matched.forecast.data, matched.forecast.roles) if dim in now.dims]
        arranged["is_covered"] = is_covered(arranged["covariates"][timed], arranged["issue"], now.any(runs))
    first = [renamed[dim] for dim in past_dims]
    return {
        PAST + name: data.set_dims([*first, *(dim for dim in data.dims if dim not in first)])
        for name, data in arranged.items()
    }


def is_covered(timed: xr.Variable, issue: xr.Variable, is_given_now: xr.Variable) -> xr.Variable:
    """One for the past cases that can be issued again fairly, from their covariates that vary in time.

    They have some of those, and precede none that the new forecasts have.
    """
    first = issue.where(timed.notnull(), np.inf).min(issue.dims)
    is_too_early = ((issue < first) & is_given_now).any(COVARIATE)
    has_any = timed.notnull().any(COVARIATE) | (timed.sizes[COVARIATE] == 0)
    covered: xr.Variable = (has_any & ~is_too_early).astype(np.float32)
    return covered


def _inputs_to_reissue(
    matched: MatchedForecast, past: CheckedForecast, covariates: Any
) -> dict[str, xr.Variable]:
    """The further inputs from which the model can issue the past forecasts again."""
    model, spec = matched.model, matched.model.spec
    columns = CovariateColumns(past.data, past.roles, past.dims, spec.timezone, spec.sources)
    try:
        matrix = columns.matrix(covariates, spec.covariates, site_coordinates(model, past))
    except InputError:  # They suit the new forecast, so they only lack the history.
        matrix = columns.unknown(spec.covariates)
    return {
        "calendar": past.calendar(spec.timezone),
        "covariates": matrix,
        **neighbours.for_model(model, past),
    }


def _find_series(matched: MatchedForecast, history: History) -> Positions:
    """Where the forecast's leads and sites stand in the history. One that the model has not seen may lack."""
    forecast, past, spec = matched.forecast, history.forecast, matched.model.spec
    lead = past.roles.lead
    dims = {dim for dim in (*group_dims(past.data, past.roles), lead) if dim is not None}
    dims |= {dim for dim in spec.groups + spec.pool if dim in past.data.coords and dim != spec.lead}
    with_new = {*spec.pool, *(dim for dim, where in matched.groups.items() if (where < 0).any())}
    may_lack = {
        dim for dim in dims if (spec.lead if dim == lead else dim) in with_new and dim in past.data.dims
    }
    found = match_groups(
        forecast, history.observation, dims - may_lack, lead, "history", "Add it to the history."
    )
    for dim in may_lack:
        where = positions(forecast, history.observation, dim, dim == lead, "history")
        found[dim] = xr.Variable((), -1) if where is None else where
    return found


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
    counts_from = np.where(judged.verdict == Ruling.STUCK, np.inf, judged.counts_from)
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
    reissued = np.moveaxis(stacked.reshape(*mean.shape, tracking.COUNT, -1), 2, 0)
    inflation = np.fmax(model["cases"] / model["effective_cases"], 1.0)
    observation = take_rows(past.observation, schedule.rows)
    adjustment = tracking.follow(
        reissued, observation, schedule, inflation, model["readiness"], spec.model_bounds, rules
    )
    return results | {"adjustment": np.stack(adjustment, axis=2)}


def verify_block(spec: ModelSpec, past_axes: int, _: Arrays, series: Arrays) -> Arrays:
    """Each series' `Verified` cases. The arguments are those of `follow_block`."""
    limits = ErrorLimits.from_arrays(series)
    past, judged, _found = _screen(_past_arrays(series, past_axes), limits, record_of(series, spec), spec)
    return {"verified": np.stack(Verified.of(past, judged, limits, spec), axis=2)}


def _follows_new_level(judged: Judged, issue: Array, step: float) -> Array:
    """``(series, issue)``: whether the errors had moved to a new level shortly before."""
    found = np.zeros(issue.shape, bool)
    for series, case in np.argwhere(judged.verdict == Ruling.NEW_LEVEL):
        since = issue[series] - judged.counts_from[series, case]
        found[series] |= (since >= 0) & (since <= _NEW_FOR * step)
    return found


def reissue(predictor: BlockPredictor, cases: Arrays, model: Arrays) -> Arrays:
    """``(series, case, value)``. Less the ensemble mean, so that single precision can hold them."""
    stacked = predictor.candidates(tracking.LEVELS, cases, model) - cases["mean"][..., None]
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
        Fault.OBSERVATION: (is_beyond | (judged.verdict == Ruling.FAR), observation),
        Fault.STUCK: (judged.verdict == Ruling.STUCK, observation),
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
