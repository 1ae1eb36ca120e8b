"""What `update` and `apply` share: reading the inputs of a saved model."""

from typing import Any

import xarray as xr

import forecast_recal as fr
from forecast_recal.cli.inputs import Inputs
from forecast_recal.cli.variables import joined_pairs, read_for


def read_prepared(model: "fr.Model", path: str, own: Inputs) -> xr.DataArray:
    """One variable's forecast, after the steps that those of the training had."""

    def prepare(raw: xr.DataArray) -> xr.DataArray:
        if len(model.variables) > 1 and own.forecast_vars[0] in model.variables:
            raw = raw.rename(own.forecast_vars[0])  # A table's reader simplifies names.
        return model.prepare(raw, dims=own.dims)

    return own.forecast(path, prepare)


def read_past(model: "fr.Model", forecast: str, observation: str, inputs: Inputs) -> tuple[Any, Any]:
    """Past runs of the model's variables, and their observations."""

    def read(own: Inputs) -> tuple[xr.DataArray, xr.DataArray]:
        return read_prepared(model, forecast, own), own.observation(observation)

    return joined_pairs(read_for(model, read, inputs, forecast), inputs.dims)


def context_keywords(inputs: Inputs, covariates: tuple[str, ...], capacity: str | None) -> dict[str, Any]:
    """The keywords that `update`, `predict` and `distribution` share."""
    return {
        "covariates": inputs.covariates(covariates),
        "capacity": inputs.capacity(capacity),
        "dims": inputs.dims,
    }
