"""The commands that score forecasts."""

from contextlib import ExitStack
from html import escape
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import click
import xarray as xr

import forecast_recal as fr
from forecast_recal.atomic import atomic_path
from forecast_recal.cli.inputs import Inputs, check_output, input_options
from forecast_recal.cli.job import job_options, say
from forecast_recal.cli.messages import printable
from forecast_recal.cli.notes import note_unmatched, note_unshared
from forecast_recal.cli.options import command_line, compute_options, threshold_options
from forecast_recal.cli.preparing import preparation_options, preparer
from forecast_recal.cli.variables import read_each, unshared_labels
from forecast_recal.errors import InputError, note
from forecast_recal.execution import progress
from forecast_recal.labelled.prepare.preparation import Preparation
from forecast_recal.labelled.roles import Dims, dimension_of, ensemble, group_dims, resolve
from forecast_recal.labelled.variables import pick, stack_variables

_FORECASTS = click.argument("forecasts", nargs=-1, required=True, metavar="FORECAST...")
_REFERENCE = click.option(
    "--reference", metavar="NAME", help="The forecast that skill is measured against. [default: the first]"
)
_OVER = click.option(
    "--over", metavar="DIM", multiple=True, help="Add the energy score of vectors along this. Repeatable."
)
_NAMED_WEIGHTS = ("area", "equal")
_WEIGHTS = click.option(
    "--weights",
    metavar="area|equal|FILE",
    help="What each site or case counts for. [default: area on a grid]",
)


class _Compared(NamedTuple):
    """One variable's forecasts, named after their files; its observations; and the name of the reference."""

    named: dict[str, xr.DataArray]
    observed: xr.DataArray
    reference: str | None


def _open(
    paths: tuple[str, ...], observation: str, reference: str | None, preparation: Preparation, inputs: Inputs
) -> dict[str, _Compared]:
    """By variable. It notes whatever finds no partner in the observations or in another forecast."""
    if len(set(paths)) < len(paths):
        raise click.UsageError("A forecast is given twice.")
    names = {path: _name_of(Path(path)) for path in paths}
    if len(set(names.values())) < len(paths):
        names = {path: path for path in paths}

    def read(own: Inputs) -> _Compared:
        observed = own.observation(observation)
        prepare = preparer(preparation, observed, own.dims)
        named = {name: own.forecast(path, prepare) for path, name in names.items()}
        return _Compared(named, observed, reference and names.get(reference, reference))

    variables = read_each(read, inputs, paths[0])
    for named, observed, _ in variables.values():
        first, *others = named
        note_unmatched(named[first], observed, inputs.dims)
        for name in others:
            note_unshared(named[first], named[name], name, inputs.dims)
    return variables


def _name_of(path: Path) -> str:
    """That of a file, or of the folder if the pattern takes all its files."""
    return path.resolve().parent.name if path.stem == "*" else path.stem


def _weights(given: str | None, inputs: Inputs) -> Any:
    if given in (None, *_NAMED_WEIGHTS):
        return given
    return pick(inputs.covariates((str(given),)), "weight", "weights' file", alone=True)


def show(evaluation: xr.Dataset, lead: str | None) -> None:
    """Print an evaluation, and its mean CRPS over all rows."""
    from forecast_recal.report import tables

    for table in filter(None, [tables.rows(evaluation, lead), tables.event_rows(evaluation)]):
        say(tables.aligned([list(map(printable, row)) for row in table]) + "\n")
    say("\n".join(map(printable, tables.totals(evaluation))))


@click.command()
@_FORECASTS
@click.argument("observation")
@click.option("-o", "--output", metavar="FILE", help="Also write the scores: .csv, .json, .nc or .parquet.")
@_REFERENCE
@_OVER
@click.option(
    "--by",
    metavar="DIM",
    multiple=True,
    help="Keep this dimension apart, as lead is; or the season, month, hour or year. Repeatable.",
)
@_WEIGHTS
@threshold_options("Add the Brier scores of a value above these, such as 0.1,1,10.")
@click.option(
    "--interval",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.8,
    show_default=True,
    help="The central interval whose coverage and width are given.",
)
@preparation_options
@input_options
@compute_options
@job_options
def score(
    forecasts: tuple[str, ...],
    observation: str,
    output: str | None,
    reference: str | None,
    over: tuple[str, ...],
    by: tuple[str, ...],
    weights: str | None,
    thresholds: list[float] | None,
    preparation: Preparation,
    inputs: Inputs,
    **options: Any,
) -> None:
    """Score forecasts by lead time, on the cases that they share."""
    check_output(output, *forecasts, observation, None if weights in _NAMED_WEIGHTS else weights)
    variables = _open(forecasts, observation, reference, preparation, inputs)
    options |= {"weights": _weights(weights, inputs), "threshold": thresholds, "over": over or None}
    results, leads = {}, {}
    for name, compared in variables.items():
        results[name], leads[name] = _evaluate(compared, by, inputs.dims, options)
    are_several = len(results) > 1
    if output is not None:
        whole = _stacked(results) if are_several else next(iter(results.values()))
        fr.write(whole, output, dims=inputs.dims, history=command_line())
    for name, result in results.items():
        if are_several:
            say(f"\n{printable(name)}")
        show(result, leads[name])
        if "comment" in result.attrs:
            note(result.attrs["comment"])


def _stacked(results: dict[str, xr.Dataset]) -> xr.Dataset:
    """Along ``variable``, without the labels that only some have, such as a height."""
    unshared = unshared_labels(results.values())
    return stack_variables({name: own.drop_vars(unshared, errors="ignore") for name, own in results.items()})


def _evaluate(
    compared: _Compared, by: tuple[str, ...], dims: Dims, options: dict[str, Any]
) -> tuple[xr.Dataset, str | None]:
    """One variable's scores, and the name of their lead."""
    from forecast_recal.verification.calendar_groups import PARTS

    named, observed, reference = compared
    first, roles, _ = ensemble(next(iter(named.values())), dims)
    wanted = [part for each in by for part in each.split(",")]
    parts = [name for name in wanted if name in PARTS and name not in group_dims(first, roles)]
    apart = resolve(first, roles, [name for name in wanted if name not in parts], "--by")
    kept = (dimension_of(first, roles.lead), *apart)
    pool = [dim for dim in group_dims(first, roles) if dim not in kept]
    result = fr.evaluate(named, observed, by=parts, reference=reference, pool=pool, dims=dims, **options)
    result = progress.compute(result, "Scoring")
    if not result["count"].any():
        raise InputError("No case has every forecast and an observation, so there is nothing to score.")
    return result, roles.lead if roles.lead in result.coords else None


@click.command()
@_FORECASTS
@click.argument("observation")
@click.option(
    "-o", "--output", default="report.html", show_default=True, metavar="FILE", help="The page to write."
)
@_REFERENCE
@_OVER
@_WEIGHTS
@click.option(
    "--by",
    type=click.Choice(["season", "month", "hour", "year"]),
    multiple=True,
    help="Draw the scores by this part of the valid time. Repeatable. [default: season]",
)
@threshold_options("The events to judge. [default: frost or heat, amounts of rain, or the upper quartile]")
@click.option("--title", help="The page's heading.")
@preparation_options
@input_options
@compute_options
@job_options
def report(
    forecasts: tuple[str, ...],
    observation: str,
    output: str,
    reference: str | None,
    over: tuple[str, ...],
    weights: str | None,
    by: tuple[str, ...],
    thresholds: list[float] | None,
    preparation: Preparation,
    inputs: Inputs,
    **options: Any,
) -> None:
    """Write an HTML page that compares forecasts. Give the raw one first."""
    check_output(output, *forecasts, observation, None if weights in _NAMED_WEIGHTS else weights, data=False)
    variables = _open(forecasts, observation, reference, preparation, inputs)
    options |= {"weights": _weights(weights, inputs), "by": by or "season", "over": over or None}
    options["threshold"] = thresholds

    def write(compared: _Compared, path: str | Path) -> str:
        named, observed, reference = compared
        return fr.write_report(named, observed, path, reference=reference, dims=inputs.dims, **options)

    if len(variables) == 1:
        say(write(next(iter(variables.values())), output))
        return
    pages = _pages(Path(output), list(variables))
    answers = {}
    with ExitStack() as pending:  # No page appears until all are written.
        index = pending.enter_context(atomic_path(output))
        for name, page in pages.items():
            check_output(str(page), *forecasts, observation, data=False)
            answers[name] = write(variables[name], pending.enter_context(atomic_path(page)))
        index.write_text(_index(pages, answers), encoding="utf-8")
    say("\n\n".join(f"{name}, in {page}\n{answers[name]}" for name, page in pages.items()))


def _pages(output: Path, names: list[str]) -> dict[str, Path]:
    """Where each variable's page goes."""
    return {name: output.with_stem(f"{output.stem}_{quote(name, safe='')}") for name in names}


def _index(pages: dict[str, Path], answers: dict[str, str]) -> str:
    """A page that links to each variable's, and gives its verdicts."""
    links = []
    for name, page in pages.items():
        verdicts = " ".join(answer.partition("\n")[0] for answer in answers[name].split("\n\n"))
        links.append(f'<li><a href="{quote(page.name)}">{escape(name)}</a>. {escape(verdicts)}</li>')
    head = (
        '<!DOCTYPE html>\n<meta charset="utf-8">\n<meta name="viewport" content="width=device-width">\n'
        "<title>Forecast verification</title>"
    )
    return "\n".join([head, "<h1>Forecast verification</h1>", "<ul>", *links, "</ul>\n"])
