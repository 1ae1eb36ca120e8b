"""Each year of a hindcast, recalibrated by a model of the other years."""

from functools import partial
from typing import Any, Literal

import numpy as np
import xarray as xr

from forecast_recal import limits
from forecast_recal.errors import InputError
from forecast_recal.labelled.quantiles import Levels
from forecast_recal.labelled.roles import dimension_of
from forecast_recal.labelled.time import times
from forecast_recal.labelled.variables import Data, packed_like
from forecast_recal.recalibration.fit.prepare import TrainingData
from forecast_recal.recalibration.predict.check import Request
from forecast_recal.recalibration.replay.splits import Split, replay


def cross_validate(
    forecast: Data,
    observation: xr.DataArray | xr.Dataset,
    *,
    members: int | None = None,
    quantiles: Levels | None = None,
    coupling: Literal["auto", "ensemble", "history"] = "auto",
    **fit_options: Any,
) -> Data:
    """Each year of issue times, predicted by a model of the other years. It suits a short hindcast.

    The years are those of the dates, the times themselves if they are plain numbers, or the entries of a
    hindcast dimension ``year``. A model does not see the observations of any time that its year's forecasts
    span, at any lead. It does see later years, so under a trend `backtest` is the harder test.

    Args:
        forecast: The whole record.
        observation: Paired with it as in `pair`.
        members: As in `Model.predict`.
        quantiles: As in `Model.predict`.
        coupling: As in `Model.predict`.
        **fit_options: Passed to `fit`.

    Returns:
        The recalibrated forecast, as `Model.predict` lays it out, with the coordinate ``recalibrated``.

    Examples:
        >>> from forecast_recal import simulate
        >>> forecast, observation = simulate.temperature(times=500, leads=1, stations=1)
        >>> cross_validate(forecast, observation, method="emos").sizes["time"]
        500
    """
    request = Request(members, quantiles, coupling)
    results = replay(forecast, observation, _splits, request, fit_options, "cross-validating")
    return packed_like(forecast, results)


def _splits(training: TrainingData) -> list[Split]:
    forecast, valid = training.forecast, training.paired["valid"]
    dim = forecast.roles.year or dimension_of(forecast.data, forecast.roles.time)
    years = forecast.data[dim].values if forecast.roles.year else _years(forecast.line)
    distinct = np.unique(years)
    if dim is None or len(distinct) < 2:
        raise InputError("cross_validate needs issue times in at least two years. Use backtest within one.")
    limits.refuse_above(len(distinct), limits.YEARS, "years", "Times that are plain numbers count as years.")
    splits = []
    for year in distinct:
        rows = np.flatnonzero(years == year)
        spanned = valid.isel({dim: rows}).values
        is_usable = partial(_is_outside, spanned.min(), spanned.max())
        splits.append(Split(dim, rows, np.flatnonzero(years != year), is_usable))
    return splits


def _years(line: times.Timeline) -> np.ndarray:
    issue = line.issue.values
    return np.floor(issue if line.calendar is None else times.month_numbers(issue, line.calendar) / 12)


def _is_outside(first: float, last: float, inputs: dict[str, Any]) -> Any:
    return (inputs["valid"] < first) | (inputs["valid"] > last)
