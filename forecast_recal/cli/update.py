"""The command that keeps the state of an adaptive model."""

from pathlib import Path
from typing import Any

import click
import numpy as np
import xarray as xr
from filelock import FileLock

import forecast_recal as fr
from forecast_recal.atomic import check_target
from forecast_recal.cli.inputs import Inputs, check_output, input_options
from forecast_recal.cli.job import job_options, say
from forecast_recal.cli.model_inputs import context_keywords, read_prepared
from forecast_recal.cli.options import CAPACITY, COVARIATES, compute_options, files_among
from forecast_recal.cli.several_variables import joined_pairs, read_for
from forecast_recal.errors import note
from forecast_recal.io.paths import format_by_suffix
from forecast_recal.io.tables.to_arrays import NoRows

_PATIENCE = 3600  # seconds


def _read_latest(model: "fr.Model", forecast: str, observation: str, inputs: Inputs) -> tuple[Any, Any]:
    """The runs and their observations, which are NaN if their table has only its header."""

    def read(own: Inputs) -> tuple[xr.DataArray, xr.DataArray]:
        runs = read_prepared(model, forecast, own)
        try:
            return runs, own.observation(observation)
        except NoRows as error:
            note(f"{error} The forecast is added to the state without new observations.")
            return runs, xr.DataArray(np.nan)

    return joined_pairs(read_for(model, read, inputs, forecast), inputs.dims)


def _locked(state: Path) -> FileLock:
    """Another update of the same state waits for this one, so that it starts from its result."""
    return FileLock(state.with_name(f".{state.name}.lock"), timeout=_PATIENCE)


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
    If none has arrived, their table may have only its header.
    """
    check_output(state, model, forecast, observation, *covariates, *files_among(capacity), data=False)
    if (claimed := format_by_suffix(Path(state))) not in (None, "NetCDF"):
        raise click.UsageError(f"A state file is NetCDF, not {claimed}. End its name in .nc.")
    from forecast_recal.recalibration.daily_job import warn_of_newest_run

    fitted = fr.load(model)
    runs, observed = _read_latest(fitted, forecast, observation, inputs)
    context = context_keywords(inputs, covariates, capacity)
    with _locked(check_target(state)):
        earlier = fr.load_state(state) if Path(state).expanduser().exists() else None
        updated = fitted.update(runs, observed, state=earlier, **context)
        warn_of_newest_run(fitted, runs, earlier and updated, inputs.dims)  # An archive may well be old.
        updated.save(state)
    say(repr(updated))
