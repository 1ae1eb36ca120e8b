"""The command that recalibrates the past."""

from typing import Any

import click

import forecast_recal as fr
from forecast_recal.cli.inputs import Inputs, check_output, input_options, preparation_options
from forecast_recal.cli.job import job_options
from forecast_recal.cli.model_inputs import write_forecast
from forecast_recal.cli.options import (
    COUPLING,
    FORECAST_OUTPUT,
    LAYOUT,
    MEMBERS,
    QUANTILES,
    compute_options,
    files_among,
    together,
)
from forecast_recal.cli.training import FIT_OPTIONS, read_training
from forecast_recal.labelled.prepare.preparation import Preparation


@click.command()
@click.argument("forecast")
@click.argument("observation")
@FORECAST_OUTPUT
@click.option("--start", required=True, metavar="DATE", help="The first issue time to recalibrate.")
@click.option(
    "--refit-every", required=True, metavar="DURATION", help="The time between fits, such as 30D or 6MS."
)
@click.option("--window", metavar="DURATION", help="Train on this much of the past. [default: all]")
@MEMBERS
@QUANTILES
@COUPLING
@LAYOUT
@together(FIT_OPTIONS)
@preparation_options
@input_options
@compute_options
@job_options
def backtest(
    forecast: str,
    observation: str,
    output: str,
    layout: Any,
    preparation: Preparation,
    inputs: Inputs,
    **options: Any,
) -> None:
    """Recalibrate the past, using only what was known at each issue time."""
    further = [*options["covariates"], *files_among(options["capacity"])]
    check_output(output, forecast, observation, *further, layout=layout)
    past, observed, keywords = read_training(forecast, observation, preparation, inputs, options)
    result = fr.backtest(past, observed, **keywords)
    write_forecast(result, output, layout, inputs.dims)
