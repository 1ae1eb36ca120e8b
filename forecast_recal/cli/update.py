"""The command that keeps the state of an adaptive model."""

from pathlib import Path

import click

import forecast_recal as fr
from forecast_recal.cli.inputs import Inputs, check_output, input_options
from forecast_recal.cli.job import job_options, say
from forecast_recal.cli.model_inputs import context_keywords, read_past
from forecast_recal.cli.model_options import CAPACITY, COVARIATES, files_among
from forecast_recal.cli.options import compute_options
from forecast_recal.io.paths import format_by_suffix


@click.command()
@click.argument("model")
@click.argument("forecast")
@click.argument("observation")
@click.option("--state", required=True, metavar="FILE", help="The state to update. It is created if absent.")
@COVARIATES
@CAPACITY
@input_options
@compute_options
@job_options
def update(
    model: str,
    forecast: str,
    observation: str,
    state: str,
    covariates: tuple[str, ...],
    capacity: str | None,
    inputs: Inputs,
) -> None:
    """Add runs and observations to the state of an adaptive model.

    The first update takes any archive. Later ones need only the new run and the latest observations.
    """
    check_output(state, model, forecast, observation, *covariates, *files_among(capacity), data=False)
    if (claimed := format_by_suffix(Path(state))) not in (None, "NetCDF"):
        raise click.UsageError(f"A state file is NetCDF, not {claimed}. End its name in .nc.")
    fitted = fr.load(model)
    earlier = fr.load_state(state) if Path(state).expanduser().exists() else None
    runs, observed = read_past(fitted, forecast, observation, inputs)
    updated = fitted.update(runs, observed, state=earlier, **context_keywords(inputs, covariates, capacity))
    updated.save(state)
    say(repr(updated))
