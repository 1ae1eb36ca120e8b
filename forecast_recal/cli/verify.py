"""The commands that score forecasts."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote

import click
import xarray as xr

import forecast_recal as fr
from forecast_recal.atomic import atomic_path
from forecast_recal.cli.inputs import (
    Inputs,
    check_output,
    input_options,
    note_unmatched,
    note_unshared,
    preparation_options,
    preparer,
)
from forecast_recal.cli.job import job_options, printable, say
from forecast_recal.cli.options import command_line, compute_options, threshold_options
from forecast_recal.cli.several_variables import read_each, unshared_labels
from forecast_recal.errors import InputError, note
from forecast_recal.execution import progress
from forecast_recal.labelled.prepare.preparation import Preparation
from forecast_recal.labelled.roles import Dims, dimension_of, ensemble, group_dims, resolve
from forecast_recal.labelled.variables import pick, stack_variables

if TYPE_CHECKING:
    from forecast_recal.verification.events import Event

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

_SCALED = "Divide each series' scores by the mean absolute change of its observations."


class _Compared(NamedTuple):
    """One variable's forecasts, named after files or models; its observations; and the reference's name."""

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

    models = {path: _chosen_models(path, inputs, is_alone=len(paths) == 1) for path in paths}

    def read(own: Inputs) -> _Compared:
        observed = own.observation(observation)
        prepare = preparer(preparation, observed, own.dims)
        named = {}
        for path, name in names.items():
            if not models[path]:
                named[name] = own.forecast(path, prepare)
            for model in models[path]:
                forecast = replace(own, forecast_vars=(model,)).forecast(path, prepare)
                named[model if len(paths) == 1 else f"{name}: {model}"] = forecast
        return _Compared(named, observed, reference and names.get(reference, reference))

    if any(models.values()):
        variables = {"": read(replace(inputs, forecast_vars=()))}
    else:
        variables = read_each(read, inputs, paths[0])
    for named, observed, _ in variables.values():
        first, *others = named
        note_unmatched(named[first], observed, inputs.dims)
        for name in others:
            note_unshared(named[first], named[name], name, inputs.dims)
    return variables


def _chosen_models(path: str, inputs: Inputs, *, is_alone: bool) -> list[str]:
    """Those of a table of several that are compared: all, unless some are named.

    It is empty if the file is one forecast, as it is where the same model is taken from several files.
    """
    named = inputs.forecast_vars
    if len(inputs.observation_vars) > 1 or (len(named) == 1 and not is_alone):
        return []
    models = inputs.models(path)
    if len(models) < 2:
        return []
    return list(dict.fromkeys(named)) or models


def _name_of(path: Path) -> str:
    """That of a file, or of the folder if the pattern takes all its files."""
    return path.resolve().parent.name if path.stem == "*" else path.stem


def _weights(given: str | None, inputs: Inputs) -> Any:
    if given in (None, *_NAMED_WEIGHTS):
        return given
    return pick(inputs.covariates((str(given),)), "weight", "weights' file", alone=True)


def show(
    evaluation: xr.Dataset, lead: str | None, events: Sequence["Event"] = (), *, scaled: bool = False
) -> None:
    """Print an evaluation, and its means over all rows. The `events` are those at its thresholds."""
    from forecast_recal.report import tables
    from forecast_recal.report.text import event_text, with_units
    from forecast_recal.verification.evaluation import INTERVAL_SCORE, overall

    units = "scaled" if scaled else evaluation["crps"].attrs.get("units")
    if "coverage" in evaluation:  # A forecast of single values states no interval.
        groups = [dim for dim in evaluation["width"].dims if dim != "forecast"]
        has_interval = (evaluation["width"] > 0).any(groups)
        evaluation = evaluation.assign(coverage=evaluation["coverage"].where(has_interval))
    shown = [tables.rows(evaluation, lead)]
    if events:
        words = [event_text(each, evaluation["threshold"].attrs.get("units")) for each in events]
        shown.append(tables.event_rows(evaluation, words))
    if evaluation.sizes["forecast"] > 1:
        shown.append(tables.ranking(evaluation, units))
    for table in shown:
        say(tables.aligned([list(map(printable, row)) for row in table]) + "\n")
    means = {"Mean CRPS": "crps", "Mean weighted interval score": INTERVAL_SCORE}
    lines = [
        tables.by_forecast(with_units(title, units), overall(evaluation, name))
        for title, name in means.items()
        if name in evaluation
    ]
    if evaluation.sizes["forecast"] == 1 and INTERVAL_SCORE in evaluation and "coverage" in evaluation:
        covered = overall(evaluation, "coverage").item()
        lines.append(f"In the {evaluation.attrs['interval']:.0%} interval: {covered:.1%}")
    lines.append(tables.energy_line(evaluation, units))
    say("\n".join(printable(line) for line in lines if line))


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
@click.option("--scaled", is_flag=True, help=_SCALED)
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
    """Score forecasts by lead time, on the cases that they share, and rank them."""
    from forecast_recal.verification.events import Event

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
        events = [Event(each, options["inclusive"], options["below"]) for each in thresholds or ()]
        show(result, leads[name], events, scaled=options["scaled"])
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
    from forecast_recal.verification.caveats import caveats
    from forecast_recal.verification.common_cases import on_common_cases
    from forecast_recal.verification.evaluation import PARTS

    named, observed, reference = compared
    first, roles, _ = ensemble(next(iter(named.values())), dims)
    wanted = [part for each in by for part in each.split(",")]
    parts = [name for name in wanted if name in PARTS and name not in group_dims(first, roles)]
    apart = resolve(first, roles, [name for name in wanted if name not in parts], "--by")
    kept = (dimension_of(first, roles.lead), *apart)
    pool = [dim for dim in group_dims(first, roles) if dim not in kept]
    result = fr.evaluate(named, observed, by=parts, reference=reference, pool=pool, dims=dims, **options)
    if progress.is_lazy(result):  # Its comment lacks the counts of missing values.
        found = on_common_cases(named, observed, dims=dims, takes_directions=True)
        sentences = caveats(found, scaled=options["scaled"])
        result = progress.compute(result, "Scoring").assign_attrs(
            {"comment": " ".join(sentences)} if sentences else {}
        )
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
@click.option("--scaled", is_flag=True, help=f"{_SCALED} [default: where they differ much in size]")
@threshold_options("The events for the verdict to judge: a value above these, such as 0.1,1,10.")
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
    options |= {"threshold": thresholds, "scaled": options["scaled"] or None}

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
