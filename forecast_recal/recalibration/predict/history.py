"""Step 4, for an adaptive model: adding each series' recent errors to the inputs of its cases."""

from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core import stages
from forecast_recal.core.features import recent
from forecast_recal.core.screening import findings
from forecast_recal.core.screening.history import ErrorLimits
from forecast_recal.core.spec import TrackingRules
from forecast_recal.core.tracking.candidates import Adjustment
from forecast_recal.errors import InputError
from forecast_recal.execution.blocks import Output
from forecast_recal.execution.groups import map_blocks
from forecast_recal.execution.lazy import unless_lazy
from forecast_recal.labelled.covariates.columns import COVARIATE, CovariateColumns, timed_columns
from forecast_recal.labelled.pairing import alignment
from forecast_recal.labelled.roles import as_dimension, case_dims, group_dims
from forecast_recal.labelled.time import times
from forecast_recal.recalibration import capacity, faults, local_clock, neighbours
from forecast_recal.recalibration.forecast import CheckedForecast, block_cases, place_codes
from forecast_recal.recalibration.latest_errors import PERSISTENCE, VERIFIED_SIZES, SiteErrors
from forecast_recal.recalibration.predict.history_blocks import PAST, follow_block, verify_block
from forecast_recal.recalibration.predict.matching import MatchedForecast
from forecast_recal.recalibration.predict.new_sites import BORROWED, site_coordinates
from forecast_recal.recalibration.predict.positions import (
    Positions,
    match_groups,
    positions,
    select,
    select_or,
)
from forecast_recal.recalibration.predict.prepare import History, Prepared
from forecast_recal.recalibration.variable_model import is_served

_ANY_LEAD, _PAST_RUN = "_any_lead", "_any_past_run"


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
