"""Recalibrating a record in turns, each by a model that was fitted on other cases."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xarray as xr

from forecast_recal.core.numerics.arrays import Array
from forecast_recal.execution import progress
from forecast_recal.execution.lazy import Check
from forecast_recal.labelled.attributes import RECALIBRATED_BY
from forecast_recal.labelled.quantiles import Levels
from forecast_recal.labelled.roles import case_dims
from forecast_recal.labelled.variables import Data, packed_like
from forecast_recal.recalibration import capacity as capacities
from forecast_recal.recalibration.capacity import frame_as_shares
from forecast_recal.recalibration.fit.data import TrainingData, for_late_sources
from forecast_recal.recalibration.fit.problems import DIAGNOSTICS, report_problems
from forecast_recal.recalibration.fit.steps import by_name, fit
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.predict.history import History
from forecast_recal.recalibration.predict.routing import Relay
from forecast_recal.recalibration.spec import ModelSpec
from forecast_recal.recalibration.variable_model import VariableModel

Labelled = TypeVar("Labelled", bound=xr.DataArray | xr.Variable)
Request = tuple[int | None, str, Levels | None]  # the members, coupling and quantiles of `Model.predict`

_BY_VARIABLE = ("method", "bounds", "integer", "capacity")  # the options of `fit` that may be mappings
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
    turns_of: Callable[[TrainingData], list[Split]],
    request: Request,
    fit_options: dict[str, Any],
    label: str,
) -> Data:
    """The forecasts of all turns, in the order of the record. `label` is the caption of the progress bar."""
    inspect.signature(fit).bind(forecast, observation, **fit_options)  # Names an unknown option.
    mapped = {name: value for name, value in fit_options.items() if name in _BY_VARIABLE}
    common = {name: value for name, value in fit_options.items() if name not in _BY_VARIABLE}
    results, specs, diagnostics = {}, [], []
    variables = by_name(forecast, observation, common.get("dims"), **mapped)
    for data, truth, own in variables:
        training: TrainingData = TrainingData.of(data, truth, **common, **own)
        player, turns = _Player.of(data, training, common.get("covariates")), turns_of(training)
        pieces, by_turn = [], []
        with progress.bar(len(turns), label, "fit") as shown:
            for turn in turns:
                piece, part = player.play(turn, request)
                pieces.append(piece)
                by_turn.append(part.state[[*DIAGNOSTICS, *training.spec.pool]])
                shown.update()
        specs.append(training.spec)
        diagnostics.append(xr.concat(by_turn, "_refit", **_JOINING))
        # Only the last turn waits for the checks, so the others can be written as they are computed.
        pieces[-1] = training.scale_check().along_with(pieces[-1])
        if len(specs) == len(variables):
            pieces[-1] = Check(partial(_report, specs), diagnostics).along_with(pieces[-1])
        results[data.name] = _joined(pieces, turns).assign_attrs({RECALIBRATED_BY: training.spec.method.name})
    return packed_like(forecast, results)


def _report(specs: list[ModelSpec], *diagnostics: xr.Dataset) -> None:
    report_problems(list(map(VariableModel, specs, diagnostics)), "the coordinate 'recalibrated'")


class _Player(NamedTuple):
    """What all turns of one variable share."""

    frame: CheckedForecast  # as it was given
    training: TrainingData
    for_late_sources: list[TrainingData]
    covariates: Any
    history: History | None

    @classmethod
    def of(cls, data: xr.DataArray, training: TrainingData, covariates: Any) -> "_Player":
        return cls(
            CheckedForecast.of(data, training.frame.dims),
            training,
            for_late_sources(training, covariates),
            covariates,
            _history_of(training) if training.spec.adaptive else None,
        )

    def play(self, turn: Split, request: Request) -> tuple[xr.DataArray, VariableModel]:
        """The turn's forecasts, and the fit that made them."""
        stated, most = self.frame.stated, self.training.capacity
        runs = self.frame.select({turn.dim: turn.rows})
        if stated is not None:
            runs = replace(runs, stated=_rows(stated, turn.dim, turn.rows))
        if most is not None:
            most = _rows(most, turn.dim, turn.rows)
            runs = frame_as_shares(runs, most)
        part = _part_of(self.training, turn).fit(lazily=True)
        is_whole = runs.has_sources(self.training.spec.sources)
        if is_whole.chunks is not None or not is_whole.all():
            others = (_part_of(each, turn).fit(lazily=True) for each in self.for_late_sources)
            part = replace(part, backups=tuple(others))
        relay = Relay.of(part, runs, self.covariates, self.history, watchful=False)
        flag = relay.recalibrated.set_dims({turn.dim: len(turn.rows), **relay.recalibrated.sizes})
        return replace(relay, capacity=most).predict(*request).assign_coords(recalibrated=flag), part


def _joined(pieces: list[xr.DataArray], turns: list[Split]) -> xr.DataArray:
    result = xr.concat(pieces, turns[0].dim, join="override", **_JOINING)
    order = np.concatenate([turn.rows for turn in turns])
    return result.isel({turns[0].dim: np.argsort(order)}) if (np.diff(order) < 0).any() else result


def _rows(data: Labelled, dim: str, rows: Array) -> Labelled:
    selected: Labelled = data.isel({dim: rows}, missing_dims="ignore")  # type: ignore[assignment]
    return selected


def _history_of(training: TrainingData) -> History:
    observation, known = training.inputs["observation"], training.inputs["known"]
    assert isinstance(observation, xr.DataArray)
    assert isinstance(known, xr.Variable)
    return History.of(training.frame, observation, known, training.spec, capacities.unit(training.capacity))


def _part_of(training: TrainingData, turn: Split) -> TrainingData:
    """What the turn may learn from."""
    inputs = {name: _rows(data, turn.dim, turn.trained_rows) for name, data in training.inputs.items()}
    inputs["observation"] = inputs["observation"].where(turn.is_usable(inputs))
    frame = training.frame.select({turn.dim: turn.trained_rows})
    count = prod(frame.data.sizes[dim] for dim in case_dims(frame.data, frame.roles, training.spec.pool))
    spec = replace(training.spec, cases=count, step=frame.step)
    inputs |= training.earlier_changes(spec, {turn.dim: np.union1d(turn.trained_rows, turn.rows)})
    return TrainingData(frame, spec, inputs, training.observed)
