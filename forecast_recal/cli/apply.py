"""The command that recalibrates a forecast with a saved model."""

from dataclasses import replace
from functools import partial
from typing import Any

import click
import xarray as xr

import forecast_recal as fr
from forecast_recal.cli.inputs import Inputs, check_output, input_options
from forecast_recal.cli.job import job_options
from forecast_recal.cli.model_inputs import context_keywords, read_prepared, write_forecast
from forecast_recal.cli.options import (
    CAPACITY,
    COUPLING,
    COVARIATES,
    FORECAST_OUTPUT,
    LAYOUT,
    MEMBERS,
    QUANTILES,
    compute_options,
    files_among,
    threshold_options,
)
from forecast_recal.cli.several_variables import joined, joined_pairs, read_for
from forecast_recal.io import writing
from forecast_recal.io.tables.layouts import level_titles
from forecast_recal.labelled.quantiles import levels_of
from forecast_recal.labelled.time import durations


def _read_history(model: "fr.Model", forecast: str, observation: str, inputs: Inputs) -> tuple[Any, Any]:
    """Past runs of the model's variables, and their observations."""

    def read(own: Inputs) -> tuple[xr.DataArray, xr.DataArray]:
        return read_prepared(model, forecast, own), own.observation(observation)

    return joined_pairs(read_for(model, read, inputs, forecast), inputs.dims)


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


@click.command()
@click.argument("model")
@click.argument("forecast")
@FORECAST_OUTPUT
@MEMBERS
@QUANTILES
@threshold_options(
    "Write the probabilities of a value above these, such as 0.1,1,10, beside any --quantiles."
)
@COUPLING
@LAYOUT
@COVARIATES
@CAPACITY
@click.option(
    "--history",
    nargs=2,
    metavar="FORECAST OBSERVATION",
    help="The recent past, which an adaptive model needs.",
)
@click.option("--state", metavar="FILE", help="A state from update, in place of --history.")
@click.option("--max-age", metavar="DURATION", help="Warn of a run that is older by the clock, such as 30h.")
@input_options
@compute_options
@job_options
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
    covariates: tuple[str, ...],
    capacity: str | None,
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
    past = history or ([state] if state else [])
    check_output(output, model, forecast, *covariates, *past, *files_among(capacity), layout=layout)
    from forecast_recal.recalibration.daily_job import warn_of_newest_run

    oldest = None if max_age is None else durations.fixed(max_age, "max_age")
    fitted = fr.load(model)
    context = context_keywords(inputs, covariates, capacity)
    if state is not None:
        context["history"] = fr.load_state(state)
    if history is not None:
        earlier = replace(inputs, since=None, issue_time=None)
        context["history"] = _read_history(fitted, *history, earlier)
    runs = read_for(fitted, partial(read_prepared, fitted, forecast), inputs, forecast)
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
