"""Replaying the past: each forecast recalibrated only with what was known when it was issued."""

from functools import partial
from typing import Any, Literal

import numpy as np
import xarray as xr

from forecast_recal.errors import InputError
from forecast_recal.labelled.quantiles import Levels
from forecast_recal.labelled.roles import dimension_of
from forecast_recal.labelled.time import durations, times
from forecast_recal.labelled.variables import Data, packed_like
from forecast_recal.recalibration.fit.prepare import TrainingData
from forecast_recal.recalibration.predict.check import Request
from forecast_recal.recalibration.replay.splits import Split, replay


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
    to its own issue. If its table had the column ``as_of``, each fit and each history takes the version that
    had been published by then. The coordinate ``recalibrated`` is False where too little was known and the
    raw forecast was passed through.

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

    Returns:
        The recalibrated forecast, as `Model.predict` lays it out, with the coordinate ``recalibrated``.

    Examples:
        >>> from forecast_recal import simulate
        >>> forecast, observation = simulate.temperature(times=120, leads=1, stations=1)
        >>> backtest(forecast, observation, start="2020-04-01", refit_every="15D").sizes["time"]
        29
    """
    every = durations.positive(refit_every, "refit_every")
    length = None if window is None else durations.positive(window, "window")
    splits = partial(_splits, start, every, length)
    request = Request(members, quantiles, coupling)
    return packed_like(forecast, replay(forecast, observation, splits, request, fit_options, "backtesting"))


def _splits(
    start: times.Date, every: durations.Span, length: durations.Span | None, training: TrainingData
) -> list[Split]:
    """One for each refit, with the training data as it stood then."""
    forecast, calendar = training.forecast, training.forecast.line.calendar
    forecast.require_durations("backtest")
    time = dimension_of(forecast.data, forecast.roles.time)
    if time is None or forecast.roles.year is not None:
        raise InputError(
            "backtest needs one dimension of issue times, with no hindcast 'year' beside it. "
            "For hindcasts, use cross_validate."
        )
    issue, first = forecast.line.issue.values, times.instant(start, calendar, "start")
    if not issue.min() < first <= issue.max():
        span = " to ".join(times.show(end, calendar) for end in (issue.min(), issue.max()))
        raise InputError(f"start is {start!r}. It must lie inside the issue times, {span}, after the first.")

    period, splits = every.count(first, issue, calendar), []
    for number in np.unique(period[period >= 0]):
        rows = np.flatnonzero(period == number)
        now = issue[rows].min()
        since = -np.inf if length is None else float((-length).after(xr.Variable((), now), calendar))
        past = np.flatnonzero((issue < now) & (issue >= since))
        if not past.size:  # A fit needs a case, although its observation is hidden.
            past = np.array([issue.argmin()])
        splits.append(Split(time, rows, past, partial(_is_known, since, now), now))
    return splits


def _is_known(since: float, now: float, inputs: dict[str, Any]) -> Any:
    return (inputs["known"] <= now) & (inputs["issue"] >= since)
