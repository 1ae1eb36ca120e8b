"""The files that a command writes."""

import shlex
from pathlib import Path
from typing import Any

import click

import forecast_recal as fr
from forecast_recal.atomic import check_target, refuse_inputs
from forecast_recal.cli.inputs import Inputs, paths_in
from forecast_recal.cli.job import current_job
from forecast_recal.errors import note
from forecast_recal.execution import progress
from forecast_recal.io import paths, writing
from forecast_recal.io.arrays.netcdf_zarr import open_arrays
from forecast_recal.io.tables.layouts import refuse_large
from forecast_recal.labelled.labels import show_labels
from forecast_recal.labelled.quality_flags import QUALITY, count_flags
from forecast_recal.labelled.roles import Dims, dimension_of, find_roles, group_dims


def refuse_overwrite(output: str, inputs: Inputs, *arguments: str | None) -> None:
    """Before any work, refuse an output that is one of the inputs, or cannot be written."""
    given = [each for each in (*arguments, *inputs.covariates, inputs.capacity) if isinstance(each, str)]
    refuse_inputs(output, paths.expand([path for each in given for path in paths_in(each)]))
    check_target(output)


def command_line() -> str:
    """The running command as it was typed, for the attribute ``history``."""
    return shlex.join(click.get_current_context().meta.get("arguments", ()))


def write_forecast(result: Any, output: str, layout: Any, dims: Dims) -> None:
    """Write it, and tell of its flags. Those are read back from the file, and not computed twice."""
    kind = writing.check_output(output, layout)
    is_table = kind not in paths.ARRAYS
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
    sites = [dim for dim in group_dims(result[QUALITY], roles) if dim != lead]
    current_job().quality = count_flags(quality, sites)
    for name, found in current_job().quality.items():
        places = f", at {show_labels(found['sites'])}" if found["sites"] else ""
        note(f"{found['cases']:,} of {quality.size:,} cases have the flag {name}{places}.")
