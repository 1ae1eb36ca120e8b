"""The commands that score forecasts."""

from pathlib import Path
from typing import Any

import click
import xarray as xr

import forecast_recal as fr
from forecast_recal.cases import progress
from forecast_recal.cases.roles import dimension_of, ensemble, group_dims, resolve
from forecast_recal.cli.messages import printable
from forecast_recal.cli.notes import check_lazy_scales, note_unmatched, note_unshared
from forecast_recal.cli.shared import Inputs, check_output, command_line, compute_options, input_options
from forecast_recal.errors import InputError

_FORECASTS = click.argument("forecasts", nargs=-1, required=True, metavar="FORECAST...")
_REFERENCE = click.option(
    "--reference", metavar="NAME", help="The forecast that skill is measured against. [default: the first]"
)
_OVER = click.option(
    "--over", metavar="DIM", multiple=True, help="Add the energy score of vectors along this. Repeatable."
)


def _open(
    paths: tuple[str, ...], reference: str | None, inputs: Inputs
) -> tuple[dict[str, xr.DataArray], str | None]:
    """The forecasts, named after their files, and the name of the reference, which may be given as a path."""
    if len(set(paths)) < len(paths):
        raise click.UsageError("A forecast is given twice.")
    names = {path: Path(path).stem for path in paths}
    if len(set(names.values())) < len(paths):
        names = {path: path for path in paths}
    return {name: inputs.forecast(path) for path, name in names.items()}, reference and names.get(
        reference, reference
    )


def _observed(named: dict[str, xr.DataArray], path: str, inputs: Inputs) -> xr.DataArray:
    """The observations, after a note on whatever finds no partner there or in another forecast."""
    observation = inputs.observation(path)
    first, *others = named
    note_unmatched(named[first], observation, inputs.dims)
    check_lazy_scales(named[first], observation, inputs.dims)
    for name in others:
        note_unshared(named[first], named[name], name, inputs.dims)
    return observation


def show(evaluation: xr.Dataset, lead: str | None) -> None:
    """Print an evaluation, and its mean CRPS over all rows."""
    from forecast_recal.report import tables

    click.echo(tables.aligned([list(map(printable, row)) for row in tables.rows(evaluation, lead)]))
    click.echo("\n".join(["", *map(printable, tables.totals(evaluation))]))


@click.command()
@_FORECASTS
@click.argument("observation")
@click.option("-o", "--output", metavar="FILE", help="Also write the scores: .csv, .json, .nc or .parquet.")
@_REFERENCE
@_OVER
@click.option("--by", metavar="DIM", multiple=True, help="Keep this dimension apart, as lead is. Repeatable.")
@click.option(
    "--interval",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.8,
    show_default=True,
    help="The central interval whose coverage and width are given.",
)
@input_options
@compute_options
def score(
    forecasts: tuple[str, ...],
    observation: str,
    output: str | None,
    reference: str | None,
    over: tuple[str, ...],
    by: tuple[str, ...],
    interval: float,
    inputs: Inputs,
) -> None:
    """Score forecasts by lead time, on the cases that they share."""
    check_output(output, *forecasts, observation)
    named, reference = _open(forecasts, reference, inputs)
    first, roles, _ = ensemble(next(iter(named.values())), inputs.dims)
    kept = (dimension_of(first, roles.lead), *resolve(first, roles, by, "--by"))
    result = fr.evaluate(
        named,
        _observed(named, observation, inputs),
        reference=reference,
        over=over or None,
        pool=[dim for dim in group_dims(first, roles) if dim not in kept],
        interval=interval,
        dims=inputs.dims,
    )
    result = progress.compute(result, "Scoring")
    if not result["count"].any():
        raise InputError("No case has every forecast and an observation, so there is nothing to score.")
    if output is not None:
        fr.write(result, output, dims=inputs.dims, history=command_line())
    show(result, roles.lead if roles.lead in result.coords else None)


@click.command()
@_FORECASTS
@click.argument("observation")
@click.option(
    "-o", "--output", default="report.html", show_default=True, metavar="FILE", help="The page to write."
)
@_REFERENCE
@_OVER
@click.option(
    "--threshold", type=float, help="The event of the reliability diagram. [default: upper quartile]"
)
@click.option("--title", help="The page's heading.")
@input_options
@compute_options
def report(
    forecasts: tuple[str, ...],
    observation: str,
    output: str,
    reference: str | None,
    over: tuple[str, ...],
    inputs: Inputs,
    **options: Any,
) -> None:
    """Write an HTML page that compares forecasts. Give the raw one first."""
    check_output(output, *forecasts, observation, data=False)
    named, reference = _open(forecasts, reference, inputs)
    observed = _observed(named, observation, inputs)
    answer = fr.write_report(
        named, observed, output, reference=reference, over=over or None, dims=inputs.dims, **options
    )
    click.echo("\n".join(map(printable, answer.split("\n"))))
