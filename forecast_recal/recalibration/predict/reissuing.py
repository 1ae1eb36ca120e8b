"""Issuing runs for a state: each as the model would have, with the errors that were known to it."""

from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.tracking import tracker
from forecast_recal.execution.blocks import Arrays, Output
from forecast_recal.labelled.covariates.columns import COVARIATE
from forecast_recal.recalibration.predict.history import add_recent_errors
from forecast_recal.recalibration.predict.history_blocks import CANDIDATE_VALUES, latent_mean
from forecast_recal.recalibration.predict.margin_blocks import BlockPredictor, record_of
from forecast_recal.recalibration.predict.matching import MatchedForecast
from forecast_recal.recalibration.predict.prepare import History
from forecast_recal.recalibration.recent_runs import RUN, RecentRuns
from forecast_recal.recalibration.variable_model import VariableModel

_CANDIDATE_OUTPUTS = {
    "values": Output({"_candidate_value": CANDIDATE_VALUES}, per_case=True, dtype=np.float32)
}


def is_covered(timed: xr.Variable) -> xr.Variable:
    """Which cases have some of the covariates that vary in time, and precede none that the last run has."""
    is_there = timed.notnull()
    is_too_early = (is_there.cumsum(RUN) == 0) & is_there.isel({RUN: -1})
    has_any = is_there.any(COVARIATE) | (timed.sizes[COVARIATE] == 0)
    covered: xr.Variable = (has_any & ~is_too_early.any(COVARIATE)).astype(np.float32)
    return covered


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
    put("mean", matched.map(partial(_mean, predictor), members, matched.screening_arrays, outputs)["mean"])
    put("is_covered", chosen["is_covered"].variable)
    matched = add_recent_errors(matched, History.of_state(fit, runs)._replace(is_news=is_news))
    if fit.spec.tracking is not None:
        inputs = matched.inputs | {"mean": past["mean"].variable[place]}
        results = matched.map(partial(_candidates, predictor), inputs, matched.arrays, _CANDIDATE_OUTPUTS)
        put("candidates", results["values"])
    return past


def _mean(predictor: BlockPredictor, cases: Arrays, model: Arrays) -> Arrays:
    return {"mean": latent_mean(cases["members"], record_of(model, predictor.spec), predictor.spec)[0]}


def _candidates(predictor: BlockPredictor, cases: Arrays, model: Arrays) -> Arrays:
    """Less the ensemble mean, so that single precision is enough."""
    results = predictor.candidates(tracker.LEVELS, cases, model)
    stacked = results["values"] - cases["mean"][..., None]
    return results | {"values": np.moveaxis(stacked, 0, 2).reshape(*cases["mean"].shape, -1)}
