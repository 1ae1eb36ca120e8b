"""Issuing runs for a state: each as the model would have, with the errors that were known to it."""

from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.execution.blocks import Arrays, Output
from forecast_recal.recalibration.predict.history import follow
from forecast_recal.recalibration.predict.history_blocks import CANDIDATE_VALUES, latent_mean, reissue
from forecast_recal.recalibration.predict.margin_blocks import BlockPredictor, record_of
from forecast_recal.recalibration.predict.matching import MatchedForecast
from forecast_recal.recalibration.predict.prepare import History
from forecast_recal.recalibration.predict.routing import merge
from forecast_recal.recalibration.recent_runs import RUN, RecentRuns
from forecast_recal.recalibration.variable_model import VariableModel

_CANDIDATES = Output({"_candidate_value": CANDIDATE_VALUES}, per_case=True, dtype=np.float32)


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
    history, matches, candidates = History.of_state(fit, runs), matched.by_clock(), []
    for each in matches:
        own = history._replace(is_news=is_news if each is matches[-1] else None)
        inputs = follow(each, own, None, rules=None).inputs | {"mean": past["mean"].variable[place]}
        if fit.spec.tracking is not None:
            results = each.map(partial(reissue, predictor), inputs, each.arrays, {"candidates": _CANDIDATES})
            candidates.append(results["candidates"])
    if candidates:
        put("candidates", merge(matches, candidates))
    return past


def _mean(predictor: BlockPredictor, cases: Arrays, model: Arrays) -> Arrays:
    return {"mean": latent_mean(cases["members"], record_of(model, predictor.spec), predictor.spec)[0]}
