"""Replaying the past: each forecast recalibrated only with what was known when it was issued."""

import inspect
from dataclasses import replace
from math import prod
from typing import Any, Literal, TypeVar

import numpy as np
import xarray as xr

from forecast_recal.cases import progress, spans, times
from forecast_recal.cases.quantiles import Levels
from forecast_recal.cases.roles import dimension_of
from forecast_recal.cases.variables import Data, merge_variables
from forecast_recal.core.compute import Array
from forecast_recal.errors import Alarm, InputError
from forecast_recal.recalibration import deputies
from forecast_recal.recalibration.capacity import frame_as_shares
from forecast_recal.recalibration.fitting import by_name, fit
from forecast_recal.recalibration.frame import Frame
from forecast_recal.recalibration.history import History
from forecast_recal.recalibration.part import Part
from forecast_recal.recalibration.problems import DIAGNOSTICS, report_problems
from forecast_recal.recalibration.relay import Relay
from forecast_recal.recalibration.training import Training

Labelled = TypeVar("Labelled", bound=xr.DataArray | xr.Variable)


def backtest(
    forecast: Data,
    observation: xr.DataArray | xr.Dataset,
    *,
    start: times.Date,
    refit_every: times.Duration,
    window: times.Duration | None = None,
    members: int | None = None,
    quantiles: Levels | None = None,
    coupling: Literal["auto", "ensemble", "history"] = "auto",
    **fit_options: Any,
) -> Data:
    """The recalibrated forecasts from `start` on, each made only from what was known at its issue time.

    An observation is known ``observation_delay`` after its valid time or the end of its period, and never
    to its own issue. The coordinate ``recalibrated`` is False where too little was known and the raw
    forecast was passed through.

    Args:
        forecast: The whole record, training period included.
        observation: Paired with it as in `pair`.
        start: The first issue time to recalibrate.
        refit_every: How often the model is fitted again, such as ``"30D"`` or ``"6 months"``.
        window: Train only on the issue times this far back. By default, on all.
        members: As in `Model.predict`.
        quantiles: As in `Model.predict`.
        coupling: As in `Model.predict`.
        **fit_options: Passed to `fit`.

    Examples:
        >>> from forecast_recal import simulate
        >>> forecast, observation = simulate.temperature(times=120, leads=1, stations=1)
        >>> backtest(forecast, observation, start="2020-04-01", refit_every="15D").sizes["time"]
        29
    """
    inspect.signature(fit).bind(forecast, observation, **fit_options)  # Names an unknown option.
    every = spans.positive(refit_every, "refit_every")
    length = None if window is None else spans.positive(window, "window")
    mapped = {
        name: fit_options.pop(name)
        for name in ("method", "bounds", "integer", "capacity")
        if name in fit_options
    }
    results, fits = {}, []
    for data, truth, own in by_name(forecast, observation, fit_options.get("dims"), **mapped):
        training: Training = Training.of(data, truth, **fit_options, **own)
        frame = Frame.of(data, training.frame.dims)
        frame.require_durations("backtest")
        time = dimension_of(data, frame.roles.time)
        if time is None or frame.roles.year is not None:
            raise InputError(
                "backtest needs one dimension of issue times, with no hindcast 'year' beside it."
            )
        issue, first = frame.line.issue.values, times.instant(start, frame.line.calendar, "start")
        if not issue.min() < first <= issue.max():
            span = " to ".join(times.show(end, frame.line.calendar) for end in (issue.min(), issue.max()))
            raise InputError(
                f"start is {start!r}. It must lie inside the issue times, {span}, after the first."
            )

        turn = every.count(first, issue, frame.line.calendar)
        periods = [np.flatnonzero(turn == k) for k in np.unique(turn[turn >= 0])]
        pieces, flags, checks = [], [], []
        alarm = Alarm() if any(each.chunks is not None for each in training.inputs.values()) else None
        history = _history_of(training) if training.recipe.adaptive else None
        for_late_sources = deputies.for_late_sources(training, fit_options.get("covariates"))
        with progress.bar(len(periods), "backtesting", "fit") as shown:
            for rows in periods:
                now, runs, most = issue[rows].min(), _runs(frame, time, rows), training.capacity
                if most is not None:
                    most = _rows(most, time, rows)
                    runs = frame_as_shares(runs, most)
                part = _known_at(training, time, now, length).fit(lazily=True, alarm=alarm)
                is_whole = runs.has_sources(training.recipe.sources)
                if is_whole.chunks is not None or not is_whole.all():
                    others = (
                        _known_at(each, time, now, length).fit(lazily=True) for each in for_late_sources
                    )
                    part = replace(part, deputies=tuple(others))
                relay = Relay.of(part, runs, fit_options.get("covariates"), history, watchful=False)
                pieces.append(replace(relay, capacity=most).predict(members, coupling, quantiles))
                flags.append(relay.recalibrated.set_dims({time: len(rows), **relay.recalibrated.sizes}))
                checks.append(part.state[[*DIAGNOSTICS, *training.recipe.pool]])
                shown.update()
        result = xr.concat(pieces, time, coords="minimal", compat="override", join="override")
        result = result.assign_coords(recalibrated=xr.Variable.concat(flags, time))
        if (np.diff(order := np.concatenate(periods)) < 0).any():
            result = result.isel({time: np.argsort(order)})
        results[data.name] = result.assign_attrs(recalibration_method=training.recipe.method.name)
        if result.chunks is None:
            fits.append(
                Part(training.recipe, xr.concat(checks, "_refit", coords="minimal", compat="override"))
            )
    report_problems(fits, "the coordinate 'recalibrated'")
    if isinstance(forecast, xr.DataArray):
        return results[forecast.name]
    return merge_variables(results).assign_attrs(forecast.attrs)


def _rows(data: Labelled, time: str, rows: Array) -> Labelled:
    selected: Labelled = data.isel({time: rows}, missing_dims="ignore")  # type: ignore[assignment]
    return selected


def _runs(frame: Frame, time: str, rows: Array) -> Frame:
    stated = None if frame.stated is None else _rows(frame.stated, time, rows)
    return replace(frame.select({time: rows}), stated=stated)


def _history_of(training: Training) -> History:
    observation, known = training.inputs["observation"], training.inputs["known"]
    assert isinstance(observation, xr.DataArray)
    assert isinstance(known, xr.Variable)
    return History.of(training.frame, observation, known, training.recipe)


def _known_at(training: Training, time: str, now: float, length: spans.Span | None) -> Training:
    """The training data as it stood at `now`."""
    frame, issue = training.frame, training.frame.line.issue.values
    since = -np.inf if length is None else float((-length).after(xr.Variable((), now), frame.line.calendar))
    rows = np.flatnonzero((issue < now) & (issue >= since))
    rows = (
        rows if rows.size else np.array([issue.argmin()])
    )  # Nothing: one case, whose observation is hidden.
    inputs = {name: _rows(data, time, rows) for name, data in training.inputs.items()}
    known = (inputs["known"] <= now) & (inputs["issue"] >= since)
    inputs["observation"] = inputs["observation"].where(known)
    past, count = frame.select({time: rows}), len(rows) * prod(training.recipe.pool_sizes)
    return Training(past, replace(training.recipe, cases=count, step=past.step), inputs)
