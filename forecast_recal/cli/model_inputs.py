"""What the commands that use a model share: reading its inputs, and writing its forecast."""

from pathlib import Path
from typing import Any

import xarray as xr

import forecast_recal as fr
from forecast_recal.cli.inputs import Inputs
from forecast_recal.cli.job import current_job
from forecast_recal.cli.options import command_line
from forecast_recal.errors import note
from forecast_recal.execution import progress
from forecast_recal.io import writing
from forecast_recal.io.arrays.netcdf_zarr import open_arrays
from forecast_recal.io.tables.layouts import refuse_large
from forecast_recal.labelled.labels import show_labels
from forecast_recal.labelled.quality_flags import QUALITY, count_flags
from forecast_recal.labelled.roles import Dims, dimension_of, find_roles, group_dims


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


def write_forecast(result: Any, output: str, layout: Any, dims: Dims) -> None:
    """Write it, and tell of its flags. Those are read back from the file, and not computed twice."""
    kind = writing.check_output(output, layout)
    is_table = kind not in ("NetCDF", "Zarr")
    if is_table:
        refuse_large(result)
        result = progress.compute(result, "Computing")
    fr.write(result, output, layout=layout, dims=dims, history=command_line())
    quality = result[QUALITY]
    if not is_table:
        with open_arrays(Path(output).expanduser(), kind) as written:
            quality = quality.reset_coords(drop=True).copy(data=written[QUALITY].values)
    roles = find_roles(result, dims)
    lead = dimension_of(result, roles.lead)
    current_job().quality = count_flags(
        quality, [dim for dim in group_dims(result[QUALITY], roles) if dim != lead]
    )
    for name, found in current_job().quality.items():
        places = f", at {show_labels(found['sites'])}" if found["sites"] else ""
        note(f"{found['cases']:,} of {quality.size:,} cases have the flag {name}{places}.")
