"""What `update` and `apply` share: reading the inputs of a saved model."""

from typing import Any

import xarray as xr

import forecast_recal as fr
from forecast_recal.cli.inputs import Inputs


def read_prepared(model: "fr.Model", path: str, own: Inputs) -> xr.DataArray:
    """One variable's forecast, after the steps that those of the training had."""

    def prepare(raw: xr.DataArray) -> xr.DataArray:
        if len(model.variables) > 1 and own.forecast_vars[0] in model.variables:
            raw = raw.rename(own.forecast_vars[0])  # A table's reader simplifies names.
        return model.prepare(raw, dims=own.dims)

    return own.forecast(path, prepare)


def context_keywords(inputs: Inputs, covariates: tuple[str, ...], capacity: str | None) -> dict[str, Any]:
    """The keywords that `update`, `predict` and `distribution` share."""
    return {
        "covariates": inputs.covariates(covariates),
        "capacity": inputs.capacity(capacity),
        "dims": inputs.dims,
    }
