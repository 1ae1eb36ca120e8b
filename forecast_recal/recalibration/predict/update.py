"""`Model.update`: adding runs and observations to what each fit of an adaptive model keeps of the past.

Each run is issued as the model would have issued it, with the errors that were known to it.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from math import ceil
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.threads import run
from forecast_recal.errors import Argument, InputError, NothingShared, note
from forecast_recal.execution import progress
from forecast_recal.execution.mapping import Arrays, Output
from forecast_recal.labelled import reports
from forecast_recal.labelled.attributes import standard_name, stated_units
from forecast_recal.labelled.checks import check_standard_names, check_values
from forecast_recal.labelled.covariates import COVARIATE, CovariateColumns, timed_columns
from forecast_recal.labelled.pairing.alignment import as_slice, take
from forecast_recal.labelled.pairing.pairs import observed_with_match
from forecast_recal.labelled.prepare.combining import SOURCE, sources_along
from forecast_recal.labelled.roles import case_dims
from forecast_recal.labelled.time import durations, periods, times
from forecast_recal.labelled.variables import pick
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.predict import impossible_runs
from forecast_recal.recalibration.predict.history import (
    CANDIDATE_VALUES,
    follow,
    is_covered,
    latent_mean,
    reissue,
)
from forecast_recal.recalibration.predict.margins import BlockPredictor, record_of
from forecast_recal.recalibration.predict.matching import MatchedForecast, merge
from forecast_recal.recalibration.predict.new_sites import site_coordinates
from forecast_recal.recalibration.predict.positions import find_entries, find_groups
from forecast_recal.recalibration.predict.run_inputs import History, Prepared, RunInputs, check, prepare_runs
from forecast_recal.recalibration.state import MEMBER, RUN, FitName, RecentRuns
from forecast_recal.recalibration.variable_model import VariableModel

_VERIFIED = 300  # runs that are kept. Older ones would change a forecast by under 1% of its spread.
_WAITING = 100  # A run without any observation is kept until so many have followed it.
_LATEST = 30  # runs whose members are kept
_FROM_ARCHIVE = 1_000  # runs that are looked at

_CANDIDATES = Output({"_candidate_value": CANDIDATE_VALUES}, per_case=True, dtype=np.float32)


def update(
    models: Sequence[VariableModel], inputs: RunInputs, observation: Any, kept: Mapping[FitName, RecentRuns]
) -> dict[FitName, RecentRuns]:
    """What is `kept`, after the forecast and the observation."""
    if not models[0].spec.adaptive:
        raise InputError(
            "The model is not adaptive, so it has no use for a state. Predict without one, or fit with ",
            Argument("adaptive=True", "--adaptive"),
            ".",
        )
    variables, kept = check(models, inputs), dict(kept)
    for name, (model, own) in variables.items():
        prepared = prepare_runs(model, own)
        prepared.forecast.require_durations("An adaptive model")
        prepared.forecast.check_sources(model.spec.sources, "forecast")
        observed = pick(observation, name, "observation", alone=len(variables) == 1)
        for fit in (each for each in (model, *model.backups) if each.spec.adaptive):
            key = FitName.of(fit)
            kept[key] = _update_fit(fit, prepared, observed, kept.get(key))
    return kept


def _update_fit(
    fit: VariableModel, prepared: Prepared, observation: Any, old: RecentRuns | None
) -> RecentRuns:
    new = _new_runs(fit, prepared)
    past = _overlaid(old.past if old else None, new.past, new.past["valid"].notnull())
    past, changed = _with_observations(fit, past, observation, prepared.forecast.dims)
    rows = _rows_to_keep(fit, past)
    past, changed = past.isel({RUN: rows}), changed.isel({RUN: rows})

    given = progress.compute(new.latest.sel({RUN: np.intersect1d(new.latest[RUN], past[RUN])}), "reading")
    has_same_members = old is not None and old.latest[MEMBER].equals(given[MEMBER])
    latest = _overlaid(
        old.latest if old and has_same_members else None, given, given["members"].notnull().any(MEMBER)
    )
    latest = latest.sel({RUN: np.intersect1d(latest[RUN], past[RUN])})

    # A run is issued again if it would have known an observation that has now come, or changed.
    first_change = past["known"].variable.where(changed, np.inf).values.min(initial=np.inf)
    is_due = np.isin(latest[RUN], given[RUN]) | (latest[RUN].values >= first_change)
    runs = RecentRuns(past, latest)
    past = reissued(fit, runs, np.flatnonzero(is_due), changed if fit is prepared.model else None)
    return RecentRuns(past, latest.isel({RUN: slice(-_LATEST, None)}).copy(deep=True))


def _new_runs(fit: VariableModel, prepared: Prepared) -> RecentRuns:
    """The forecast's last runs on the model's leads and sites. Its members may still be lazy."""
    spec, forecast = fit.spec, prepared.forecast.of_sources(fit.spec.sources)
    issue, on_model = arrangement(fit, forecast)
    columns = CovariateColumns(forecast.data, forecast.roles, forecast.dims, spec.timezone, spec.sources)
    covariates = columns.matrix(prepared.covariates, spec.covariates, site_coordinates(fit, forecast))
    is_timed = timed_columns(prepared.covariates, spec.covariates, forecast.dims)

    members = on_model(forecast.data.variable, spec.sizes).astype(np.float32)
    latest = xr.Dataset({"members": ([*members.dims[:-1], MEMBER], members.data)})
    latest["covariates"] = on_model(covariates, spec.sizes)
    timed = latest["covariates"].variable.isel({COVARIATE: is_timed})
    latest["is_covered"] = is_covered(timed, xr.Variable(RUN, issue), timed.isel({RUN: -1}).notnull())
    latest.coords.update({RUN: issue, MEMBER: list(forecast.member_labels)})
    if (sources := sources_along(forecast.data, forecast.member)) is not None:
        latest.coords[SOURCE] = MEMBER, sources

    leads = {dim: size for dim, size in spec.sizes.items() if dim == spec.lead}
    stamps = {"valid": forecast.line.valid_or_issue}
    if (period := periods.period(forecast.data, forecast.roles, forecast.line)) is not None:
        stamps |= {"period_start": period.start, "period_end": period.end}
    in_calendar = partial(times.convert, source=forecast.line.calendar, target=spec.calendar)
    past = xr.Dataset(coords={RUN: issue})
    for name, each in stamps.items():
        past[name] = on_model(each.copy(data=in_calendar(each.values)), leads)
    if prepared.capacity is not None:
        past["capacity"] = on_model(prepared.capacity, spec.sizes)
    return RecentRuns(past, latest)


def arrangement(fit: VariableModel, forecast: CheckedForecast) -> tuple[Array, Any]:
    """The issue times, and a function that lays an array of the cases out along those and some sizes."""
    spec, data = fit.spec, forecast.data
    run_dims = {dim: data.sizes[dim] for dim in case_dims(data, forecast.roles)}
    found = find_groups(fit, forecast, leaves_new=True) | find_entries(fit, forecast, spec.pool)
    known = {*run_dims, forecast.member, *(dim for where in found.values() for dim in where.dims)}
    if spare := [dim for dim, size in data.sizes.items() if dim not in known and size > 1]:
        raise InputError(
            f"A state holds the model's own leads and sites, and {spare[0]!r} is neither. Select one."
        )
    flat = times.convert(
        forecast.line.issue.set_dims(run_dims).values.ravel(), forecast.line.calendar, spec.calendar
    )
    issue, rows = np.unique(flat, return_index=True)
    issue, rows = (each[~np.isnan(issue)][-_FROM_ARCHIVE:] for each in (issue, rows))
    if not len(issue):
        raise InputError("The forecast has no run. Give at least one.")

    def on_model(values: xr.Variable, sizes: Mapping[str, int]) -> xr.Variable:
        own = {dim: size for dim, size in values.sizes.items() if dim in (forecast.member, COVARIATE)}
        along = {dim: found[dim].dims[0] if found[dim].ndim else f"_one_{dim}" for dim in sizes}
        values = values.to_base_variable().squeeze([dim for dim in values.dims if dim not in (*known, *own)])
        values = values.set_dims(run_dims | {along[dim]: found[dim].size for dim in sizes} | own)
        values = xr.Variable(
            [RUN, *sizes, *own], values.data.reshape(len(flat), *values.shape[len(run_dims) :])
        )
        places = {
            dim: xr.Variable(dim, _inverse(found[dim].values.ravel(), size)) for dim, size in sizes.items()
        }
        return take(values, dict([(RUN, xr.Variable(RUN, rows)), *places.items()]))

    return issue, on_model


def _inverse(positions: Array, size: int) -> Array:
    """Where each of the model's `size` entries stands in the forecast; −1 if nowhere."""
    inverse = np.full(size, -1)
    inverse[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
    return inverse


def _overlaid(old: xr.Dataset | None, new: xr.Dataset, is_given: xr.DataArray) -> xr.Dataset:
    """The runs of both. Where one is in both, the cases that are given now replace the old ones."""
    if old is None:
        return new
    runs = np.union1d(old[RUN], new[RUN])
    places = np.searchsorted(old[RUN].values, np.setdiff1d(runs, old[RUN].values))
    # Always a copy, so that the old state stays as it is.
    longer = run(lambda each: (each.dims, np.insert(each.values, places, np.nan, axis=0)), [*old.values()])
    merged = xr.Dataset(dict(zip(old, longer, strict=True)), dict(old.coords.variables) | {RUN: runs})
    rows = {RUN: np.searchsorted(runs, new[RUN].values)}
    for name, values in new.items():
        if name not in merged:
            merged[name] = values.reindex({RUN: runs}).copy()
        merged[name].variable[rows] = values.variable.where(is_given.variable, merged[name].variable[rows])
    return merged


def _with_observations(
    fit: VariableModel, past: xr.Dataset, observation: Any, dims: Any
) -> tuple[xr.Dataset, xr.Variable]:
    """With those that are given, and with when each is known; and which cases that changes."""
    spec, cases = fit.spec, RecentRuns(past, xr.Dataset()).cases(fit)
    missing = cases.data.variable.isel({MEMBER: 0})
    try:
        paired, match = observed_with_match(cases.data, cases.roles, observation, dims)
        given, end = paired.variable.compute(), match.end
        is_sent = given.notnull() | _is_sent_as_missing(cases, observation, dims)
    except NothingShared as error:
        if not error.what.endswith("time"):
            raise
        given, end, is_sent = missing, None, missing.notnull()  # None of the runs has verified yet.
    if "capacity" in past:
        given = given / past["capacity"].variable.where(past["capacity"].variable != 0, np.inf)

    before = past["observation"].variable if "observation" in past else missing
    changed = is_sent & (given != before) & (given.notnull() | before.notnull())
    if withdrawn := int((changed & given.isnull()).sum()):
        note(f"Observations were sent again as missing, and are withdrawn from {withdrawn:,} cases.")
    if isinstance(observation, xr.DataArray):
        check_standard_names(spec.standard_name, standard_name(observation), "model", "observation")
        if not (spec.units and stated_units(observation)):
            impossible_runs.refuse_other_observations(fit, given.where(changed))
    known = durations.known_times(cases.line, end, durations.Span(spec.delay_months, spec.delay))
    known = known.set_dims(past["valid"].sizes)
    if "known" in past:
        is_new = changed.any([dim for dim in changed.dims if dim not in known.dims])
        known = known.where(is_new | past["known"].variable.isnull(), past["known"].variable)
    return past.assign(observation=given.where(changed, before), known=known), changed


def _is_sent_as_missing(cases: CheckedForecast, observation: Any, dims: Any) -> xr.Variable:
    """A bare NaN, which has no times, says that nothing came."""
    if not isinstance(observation, xr.DataArray) or not observation.coords:
        return xr.Variable((), False)
    missing = reports.stated_missing(check_values(observation, "observation"))
    return observed_with_match(cases.data, cases.roles, missing, dims)[0].variable.compute() == 1


def _rows_to_keep(fit: VariableModel, past: xr.Dataset) -> Array | slice:
    """The longest lead verifies last, so it needs as many runs more as it reaches ahead."""
    issue, observation = past[RUN].values, past["observation"].values
    ahead = ceil(float((past["known"] - past[RUN]).max()) / fit.spec.step)
    is_verified = ~np.isnan(observation.reshape(len(issue), -1)).all(axis=1)
    verified = np.flatnonzero(is_verified)[-(_VERIFIED + ahead) :]
    waiting = np.arange(len(issue))[-(_WAITING + ahead) :]
    return as_slice(np.union1d(verified, waiting))


def reissued(fit: VariableModel, runs: RecentRuns, rows: Array, is_news: xr.Variable | None) -> xr.Dataset:
    """The past, with what follows from those `rows` of the latest runs. See `History.is_news`."""
    chosen, past = runs.latest.isel({RUN: rows}), runs.past
    forecast = runs.latest_forecast(fit, rows)
    matched = MatchedForecast.on_own_groups(fit, forecast, chosen["covariates"].variable)
    predictor = matched.predictor(forecast)
    is_given = chosen["members"].variable.notnull().any(forecast.member)
    place = {RUN: np.searchsorted(past[RUN].values, chosen[RUN].values)}

    def put(name: str, values: xr.Variable) -> None:
        if name not in past:
            sizes = dict(values.transpose(RUN, ...).sizes) | {RUN: past.sizes[RUN]}
            past[name] = list(sizes), np.full([*sizes.values()], np.nan, values.dtype)
        past[name].variable[place] = values.where(is_given, past[name].variable[place])

    members, outputs = {"members": forecast.data}, {"mean": Output(per_case=True)}
    put("mean", matched.map(partial(_mean, predictor), members, matched.screening_arrays, outputs, 1)["mean"])
    put("is_covered", chosen["is_covered"].variable)
    history, matches, candidates = History.of_state(fit, runs), matched.by_clock(), []
    for each in matches:
        own = history._replace(is_news=is_news if each is matches[-1] else None)
        inputs = follow(each, own, None, rules=None).inputs | {"mean": past["mean"].variable[place]}
        if fit.spec.tracking is not None:
            results = each.map(
                partial(reissue, predictor),
                inputs,
                each.arrays,
                {"candidates": _CANDIDATES},
                CANDIDATE_VALUES,
            )
            candidates.append(results["candidates"])
    if candidates:
        put("candidates", merge(matches, candidates))
    return past


def _mean(predictor: BlockPredictor, cases: Arrays, model: Arrays) -> Arrays:
    return {"mean": latent_mean(cases["members"], record_of(model, predictor.spec), predictor.spec)[0]}
