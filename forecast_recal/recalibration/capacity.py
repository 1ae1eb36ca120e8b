"""Fitting a variable as a share of its capacity, such as that of a wind farm."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.errors import Argument, InputError
from forecast_recal.labelled import labels
from forecast_recal.labelled.checks import check_units, check_values, is_negative, refuse
from forecast_recal.labelled.pairing.pairs import lay_out
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.variable_model import VariableModel

CAPACITY = "capacity"  # the model's array, where it keeps one

Capacity = xr.DataArray | xr.Dataset | float | None


def on_cases(given: Any, forecast: CheckedForecast, timezone: str | None) -> xr.Variable:
    """Paired as a covariate is, with only the dimensions along which it varies. NaN where it is not known."""
    if isinstance(given, int | float | np.number):
        given = xr.DataArray(float(given))
    data = check_values(given, CAPACITY).compute()
    data = refuse(data, is_negative, "The capacity is negative", "Correct it.")
    check_units(forecast.data.attrs.get("units"), data.attrs.get("units"), other=CAPACITY)
    return lay_out(
        forecast.data, forecast.roles, data, forecast.dims, owner=CAPACITY, by_day=True, timezone=timezone
    )


def describe_gaps(capacity: xr.Variable, forecast: CheckedForecast) -> str:
    """A sentence on where the capacity is not known; empty if it always is."""
    lacking = capacity.isnull()
    if not lacking.any():
        return ""
    place = labels.show_place(forecast.data, labels.first_place(xr.DataArray(lacking)))
    share = f"{float(lacking.mean()):.1%} of the cases"
    advice = ""
    if forecast.roles.time in lacking.dims:
        advice = " If it holds until its next date, fill it forward to each day."
    return f"The capacity is missing for {share}, first at {place or 'all'}.{advice}"


def for_model(given: Any, model: VariableModel) -> Any:
    """The capacity that a prediction goes by; None if the model was fitted without."""
    if not model.spec.has_capacity:
        if given is not None:
            raise InputError(
                "The model was fitted without a capacity. Leave it out, or fit with ",
                Argument.named("capacity"),
                ".",
            )
        return None
    if given is None and CAPACITY not in model.state:
        raise InputError(
            "The model's capacity varies in time. Pass it again, with ", Argument.named("capacity"), "."
        )
    return model.state[CAPACITY].reset_coords(drop=True) if given is None else given


def or_one(capacity: xr.Variable | None) -> xr.Variable:
    """What a modelled value of one stands for in the user's units."""
    return xr.Variable((), 1.0) if capacity is None else capacity


def as_shares(data: xr.DataArray, capacity: xr.Variable) -> xr.DataArray:
    """Zero where the capacity is."""
    shares = data.variable.astype(float) / capacity.where(capacity != 0, np.inf)
    return data.copy(deep=False, data=shares.transpose(*data.dims).data)


def forecast_as_shares(forecast: CheckedForecast, capacity: xr.Variable) -> CheckedForecast:
    return replace(forecast, data=as_shares(forecast.data, capacity))
