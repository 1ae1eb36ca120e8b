"""The commands that use a saved model: `apply`, and `update`, which keeps the state of an adaptive one."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import xarray as xr
from filelock import FileLock

import forecast_recal as fr
from forecast_recal.atomic import check_target
from forecast_recal.cli.inputs import Inputs
from forecast_recal.cli.job import say
from forecast_recal.cli.options import (
    CAPACITY,
    COVARIATES,
    FORECAST_OUTPUT,
    ISSUING,
    SINCE,
    Command,
    option,
    threshold_options,
)
from forecast_recal.cli.outputs import refuse_overwrite, write_forecast
from forecast_recal.cli.several_variables import joined, joined_pairs, read_for
from forecast_recal.errors import note
from forecast_recal.io import writing
from forecast_recal.io.paths import format_by_suffix
from forecast_recal.io.tables.layouts import level_titles
from forecast_recal.io.tables.to_arrays import NoRows
from forecast_recal.labelled.quantiles import levels_of
from forecast_recal.labelled.time import durations

_PATIENCE = 3600  # seconds that an update waits for another of the same state

_CHANCES = "Write the probabilities of a value above these, such as 0.1,1,10, beside any --quantiles."
_OF_APPLY = {
    "Main options": [FORECAST_OUTPUT, SINCE, COVARIATES, CAPACITY],
    "What is written": [*threshold_options(_CHANCES), *ISSUING],
    "A daily job": [
        option("--state", "FILE", "The state from update, which an adaptive model needs."),
        option("--history", "FORECAST OBSERVATION", "The recent past, in place of a state.", nargs=2),
        option("--max-age", "DURATION", "Warn of a run that is older by the clock, such as 30h."),
    ],
}
_STATE = option("--state", "FILE", "The state to update. It is created if absent.", required=True)


@click.command(cls=Command, sections=_OF_APPLY)
@click.argument("model")
@click.argument("forecast")
def apply(
    model: str,
    forecast: str,
    output: str,
    members: int | None,
    quantiles: list[float] | None,
    thresholds: list[float] | None,
    inclusive: bool,
    below: bool,
    coupling: Any,
    layout: Any,
    history: tuple[str, str] | None,
    state: str | None,
    max_age: str | None,
    inputs: Inputs,
) -> None:
    """Recalibrate a forecast with a saved model.

    If the model combines sources, name those that have arrived, as in ecmwf=a.nc. It repeats any
    --at-sites, --convert-units and --deaccumulate of its fit.
    """
    if thresholds is not None and (members or coupling != "auto"):
        raise click.UsageError("--thresholds writes no members, so leave out --members and --coupling.")
    if thresholds is not None and layout not in (None, "wide" if quantiles else None):
        raise click.UsageError(f"The layout {layout} has no place for probabilities. Leave out --layout.")
    if (inclusive or below) and thresholds is None:
        raise click.UsageError(f"{'--below' if below else '--inclusive'} needs --thresholds.")
    if quantiles is not None and (members is not None or coupling != "auto"):
        raise click.UsageError("--quantiles writes no members, so leave out --members and --coupling.")
    if history is not None and state is not None:
        raise click.UsageError("Give --state or --history, not both.")
    refuse_overwrite(output, inputs, model, forecast, state, *history or ())
    writing.check_output(output, layout)
    from forecast_recal.recalibration.daily_job import warn_of_newest_run

    oldest = None if max_age is None else durations.fixed(max_age, "max_age")
    fitted = fr.load(model)
    context = inputs.context()
    if state is not None:
        context["history"] = fr.load_state(state)
    if history is not None:
        earlier = replace(inputs, since=None, issue_time=None)
        context["history"] = _read_past(fitted, *history, earlier)
    runs = read_for(fitted, partial(_read_prepared, fitted, forecast), inputs, forecast)
    raw = joined(runs, inputs.dims)
    if thresholds is None or quantiles is not None:
        result = fitted.predict(raw, members=members, quantiles=quantiles, coupling=coupling, **context)
    if thresholds is not None:
        distribution = fitted.distribution(raw, **context)
        chances = (
            distribution.cdf(thresholds)
            if below
            else distribution.exceedance(thresholds, inclusive=inclusive)
        )
        if below and isinstance(chances, xr.DataArray):
            chances = chances.rename("non_exceedance_probability")
        result = chances if quantiles is None else _together(result, chances, output, below)
        layout = None
    warn_of_newest_run(fitted, raw, context["history"] if state else None, inputs.dims, oldest)
    write_forecast(result, output, layout, inputs.dims)


def _together(quantiles: Any, chances: Any, output: str, below: bool) -> xr.Dataset:
    """Both in one Dataset. A table keeps one row for each case, so each level and threshold gets a column."""
    kind = "non_exceedance_probability" if below else "exceedance_probability"
    if isinstance(quantiles, xr.Dataset):
        result = quantiles.assign({f"{name}_{kind}": own.variable for name, own in chances.items()})
    else:
        result = quantiles.to_dataset(name=quantiles.name or "forecast").assign({kind: chances.variable})
    result = result.assign_coords(threshold=chances["threshold"].variable)
    if writing.check_output(output) in ("NetCDF", "Zarr"):
        return result
    columns: dict[str, xr.Variable] = {}
    along = next(dim for dim in quantiles.dims if dim not in chances.dims)
    for name, own in result.items():
        if along in own.dims:
            dim, titles = along, level_titles(name, levels_of(own, along).tolist())
        else:
            dim, titles = "threshold", [f"{name}_at_{each:.10g}" for each in own["threshold"].values]
        columns |= {title: own.variable.isel({dim: k}) for k, title in enumerate(titles)}
    return result.drop_dims([along, "threshold"]).assign(columns)


@click.command(cls=Command, sections={"Main options": [_STATE, SINCE, COVARIATES, CAPACITY]})
@click.argument("model")
@click.argument("forecast")
@click.argument("observation")
def update(model: str, forecast: str, observation: str, state: str, inputs: Inputs) -> None:
    """Add runs and observations to the state of an adaptive model.

    The first update takes any archive. Later ones need only the new run and the latest observations.
    If none has arrived, their table may have only its header.
    """
    refuse_overwrite(state, inputs, model, forecast, observation)
    if (claimed := format_by_suffix(Path(state))) not in (None, "NetCDF"):
        raise click.UsageError(f"A state file is NetCDF, not {claimed}. End its name in .nc.")
    from forecast_recal.recalibration.daily_job import warn_of_newest_run

    fitted = fr.load(model)
    runs, observed = _read_past(fitted, forecast, observation, inputs, may_be_empty=True)
    context = inputs.context()
    target = check_target(state)
    # Another update of the same state waits for this one, so that it starts from its result.
    with FileLock(target.with_name(f".{target.name}.lock"), timeout=_PATIENCE):
        earlier = fr.load_state(state) if target.exists() else None
        updated = fitted.update(runs, observed, state=earlier, **context)
        warn_of_newest_run(fitted, runs, earlier and updated, inputs.dims)  # An archive may well be old.
        updated.save(state)
    say(repr(updated))


def _read_past(
    model: "fr.Model", forecast: str, observation: str, inputs: Inputs, *, may_be_empty: bool = False
) -> tuple[Any, Any]:
    """Runs of the model's variables, and their observations. Those of an empty table are NaN."""

    def read(own: Inputs) -> tuple[xr.DataArray, xr.DataArray]:
        runs = _read_prepared(model, forecast, own)
        try:
            return runs, own.observation(observation)
        except NoRows as error:
            if not may_be_empty:
                raise
            note(f"{error} The forecast is added to the state without new observations.")
            return runs, xr.DataArray(np.nan)

    return joined_pairs(read_for(model, read, inputs, forecast), inputs.dims)


def _read_prepared(model: "fr.Model", path: str, own: Inputs) -> xr.DataArray:
    """One variable's forecast, after the steps that those of the training had."""

    def prepare(raw: xr.DataArray) -> xr.DataArray:
        if len(model.variables) > 1 and own.forecast_vars[0] in model.variables:
            raw = raw.rename(own.forecast_vars[0])  # A table's reader simplifies names.
        return model.prepare(raw, dims=own.dims)

    return own.forecast(path, prepare)
