"""Recalibrating a record split by split, each by a model that was fitted on other cases."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.execution import progress
from forecast_recal.execution.lazy import Check, may_be_any
from forecast_recal.labelled.attributes import RECALIBRATED_BY
from forecast_recal.labelled.roles import case_dims
from forecast_recal.labelled.variables import Data, packed_like
from forecast_recal.recalibration.capacity import forecast_as_shares
from forecast_recal.recalibration.fit.check import Options, by_variable, check
from forecast_recal.recalibration.fit.prepare import TrainingData, prepare
from forecast_recal.recalibration.fit.problems import DIAGNOSTICS, report_problems
from forecast_recal.recalibration.fit.steps import fit, fit_stages
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.predict import labelling, margins
from forecast_recal.recalibration.predict.check import Request
from forecast_recal.recalibration.predict.history import add_history
from forecast_recal.recalibration.predict.ordering import order
from forecast_recal.recalibration.predict.prepare import History, Prepared
from forecast_recal.recalibration.predict.routing import match, merge
from forecast_recal.recalibration.spec import ModelSpec
from forecast_recal.recalibration.variable_model import VariableModel

_JOINING: dict[str, Any] = {"coords": "minimal", "compat": "override"}


class Split(NamedTuple):
    """One fit, and the runs that it serves."""

    dim: str
    rows: Array  # along it, that are predicted
    trained_rows: Array
    is_usable: Callable[[dict[str, Any]], Any]  # which observations, given the training's inputs


def replay(
    forecast: Data,
    observation: Any,
    splits_of: Callable[[TrainingData], list[Split]],
    request: Request,
    fit_options: dict[str, Any],
    caption: str,
) -> Data:
    """The forecasts of all splits, in the order of the record. `caption` is that of the progress bar."""
    inspect.signature(fit).bind(forecast, observation, **fit_options)  # Names an unknown option.
    variables = by_variable(forecast, observation, Options(**fit_options))
    results, specs, diagnostics = {}, [], []
    for given, observed, options in variables:
        checked, spec = check(given, options)
        training = prepare(checked, spec, observed, options)
        backups, splits = training.for_late_sources(options.covariates), splits_of(training)
        record = CheckedForecast.of(given, options.dims)
        pieces, by_split = [], []
        with progress.bar(len(splits), caption, "fit") as shown:
            for split in splits:
                prepared = _fit_split(split, record, training, backups, options.covariates)
                pieces.append(_issue(prepared, request, split))
                by_split.append(prepared.model.state[[*DIAGNOSTICS, *training.spec.pool]])
                shown.update()
        specs.append(spec)
        diagnostics.append(xr.concat(by_split, "_refit", **_JOINING))
        # Only the last split waits for the checks, so the others can be written as they are computed.
        pieces[-1] = training.scale_check().along_with(pieces[-1])
        if len(specs) == len(variables):
            pieces[-1] = Check(partial(_report, specs), diagnostics).along_with(pieces[-1])
        results[given.name] = _joined(pieces, splits).assign_attrs({RECALIBRATED_BY: spec.method.name})
    return packed_like(forecast, results)


def _fit_split(
    split: Split,
    record: CheckedForecast,
    training: TrainingData,
    backups: list[TrainingData],
    covariates: Any,
) -> Prepared:
    """The split's runs, ready to be issued by a fit of what it may learn from."""
    runs, capacity = record.select({split.dim: split.rows}), training.capacity
    if capacity is not None:
        capacity = capacity.isel({split.dim: split.rows}, missing_dims="ignore")
        runs = forecast_as_shares(runs, capacity)
    model = fit_stages(_known_to(split, training), lazily=True)
    if may_be_any(~runs.has_sources(training.spec.sources)):
        model = replace(
            model, backups=tuple(fit_stages(_known_to(split, each), lazily=True) for each in backups)
        )
    observation, known = (
        xr.DataArray(training.paired["observation"]),
        xr.as_variable(training.paired["known"]),
    )
    history = History(training.forecast, observation, known, training.capacity)
    return Prepared(model, runs, covariates, history, capacity, gives_warnings=False)


def _issue(prepared: Prepared, request: Request, split: Split) -> xr.DataArray:
    """The later steps of `predict`, with a flag on each run."""
    matches, recalibrated = match(prepared)
    values, levels = [], request.levels(prepared.forecast)
    for matched in matches:
        matched = add_history(matched, prepared)
        values.append(order(matched, margins.quantiles(matched, levels), request))
    result = labelling.label(merge(matches, values), prepared, recalibrated, request)
    by_run = recalibrated.set_dims({split.dim: len(split.rows), **recalibrated.sizes})
    return result.assign_coords(recalibrated=labelling.flag(by_run))


def _known_to(split: Split, training: TrainingData) -> TrainingData:
    """What the split may learn from."""
    rows = {split.dim: split.trained_rows}
    paired = {name: data.isel(rows, missing_dims="ignore") for name, data in training.paired.items()}
    paired["observation"] = paired["observation"].where(split.is_usable(paired))
    forecast = training.forecast.select(rows)
    count = prod(
        forecast.data.sizes[dim] for dim in case_dims(forecast.data, forecast.roles, training.spec.pool)
    )
    spec = replace(training.spec, cases=count, step=forecast.step)
    runs = {split.dim: np.union1d(split.trained_rows, split.rows)}
    return TrainingData(forecast, spec, paired, training.observed, None, runs)


def _report(specs: list[ModelSpec], *diagnostics: xr.Dataset) -> None:
    report_problems(list(map(VariableModel, specs, diagnostics)), "the coordinate 'recalibrated'")


def _joined(pieces: list[xr.DataArray], splits: list[Split]) -> xr.DataArray:
    result = xr.concat(pieces, splits[0].dim, join="override", **_JOINING)
    rows = np.concatenate([split.rows for split in splits])
    return result.isel({splits[0].dim: np.argsort(rows)}) if (np.diff(rows) < 0).any() else result
