"""The command that fits a model."""

from pathlib import Path
from typing import Any

import click

import forecast_recal as fr
from forecast_recal.cli.inputs import Inputs, check_output, input_options, preparation_options
from forecast_recal.cli.job import job_options, say
from forecast_recal.cli.options import compute_options, files_among, output_option, together
from forecast_recal.cli.training import FIT_OPTIONS, read_training
from forecast_recal.io.paths import format_by_suffix
from forecast_recal.labelled.prepare.preparation import Preparation


@click.command()
@click.argument("forecast")
@click.argument("observation")
@output_option("The model to write: .nc, or .zarr for one that is too large for memory.")
@together(FIT_OPTIONS)
@click.option("--until", metavar="DATE", help="Keep the observations known by this time.")
@preparation_options
@input_options
@compute_options
@job_options
def fit(
    forecast: str,
    observation: str,
    output: str,
    until: str | None,
    preparation: Preparation,
    inputs: Inputs,
    **options: Any,
) -> None:
    """Fit a model to past forecasts and their observations.

    FORECAST may name several sources, as in ecmwf=a.nc,icon=b.nc.
    """
    check_output(
        output, forecast, observation, *options["covariates"], *files_among(options["capacity"]), data=False
    )
    if (claimed := format_by_suffix(Path(output))) not in (None, "NetCDF", "Zarr"):
        raise click.UsageError(
            f"A model file is NetCDF or Zarr, not {claimed}. End its name in .nc or .zarr."
        )
    past, observed, keywords = read_training(forecast, observation, preparation, inputs, options, until)
    if claimed == "Zarr":
        model = fr.fit(past, observed, store=output, **keywords)
    else:
        model = fr.fit(past, observed, **keywords)
        model.save(output)
    say(repr(model))
