"""The commands that score forecasts: `score` and `report`."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click
import xarray as xr

import forecast_recal as fr
from forecast_recal.atomic import atomic_path
from forecast_recal.cli.inputs import Inputs
from forecast_recal.cli.job import printable, say
from forecast_recal.cli.options import (
    PREPARING,
    SINCE,
    Command,
    option,
    output_option,
    split_commas,
    threshold_options,
)
from forecast_recal.cli.outputs import command_line, refuse_overwrite
from forecast_recal.cli.several_variables import read_each, unshared_labels
from forecast_recal.errors import InputError, note
from forecast_recal.execution import progress
from forecast_recal.io import writing
from forecast_recal.labelled.pairing.time_matching import MatchRules
from forecast_recal.labelled.roles import Dims, dimension_of, ensemble, find_roles, group_dims, resolve
from forecast_recal.labelled.variables import stack_variables

if TYPE_CHECKING:
    from forecast_recal.verification.events import Event

_Named = dict[str, xr.DataArray]

_FORECASTS = click.argument("forecasts", nargs=-1, required=True, metavar="FORECAST...")
_REFERENCE = option(
    "--reference", "NAME", "The forecast that skill is measured against. [default: the first]"
)
_OVER = option("--over", "DIM", "Add the energy score of vectors along this.", multiple=True)
_WEIGHTS = option(
    "--weights", "area|equal|FILE", "What each site or case counts for. [default: area on a grid]"
)
_SCALED = "Divide each series' scores by the mean absolute change of its observations."
_OF_SCORE = {
    "Main options": [
        output_option("Also write the scores: .csv, .json, .nc or .parquet."),
        SINCE,
        _REFERENCE,
        option(
            "--by",
            "DIM",
            "Keep this dimension apart, as lead is; or the season, month, hour or year.",
            multiple=True,
        ),
    ],
    "The scores": [
        *threshold_options("Add the Brier scores of a value above these, such as 0.1,1,10."),
        option(
            "--interval",
            None,
            "The central interval whose coverage and width are given.",
            type=click.FloatRange(0, 1, min_open=True, max_open=True),
            default=0.8,
            show_default=True,
        ),
        _OVER,
        _WEIGHTS,
        option("--scaled", None, _SCALED),
    ],
}
_OF_REPORT = {
    "Main options": [
        output_option("The page to write.", default="report.html", show_default=True),
        SINCE,
        _REFERENCE,
        option("--title", "TEXT", "The page's heading."),
        option(
            "--by",
            None,
            "Draw the scores by this part of the valid time.",
            type=click.Choice(["season", "month", "hour", "year"]),
            multiple=True,
            default=["season"],
            show_default=True,
        ),
    ],
    "The scores": [
        *threshold_options("The events for the verdict to judge: a value above these, such as 0.1,1,10."),
        _OVER,
        _WEIGHTS,
        option("--scaled", None, f"{_SCALED} [default: where they differ much in size]"),
    ],
}


@click.command(cls=Command, sections=_OF_SCORE | PREPARING)
@_FORECASTS
@click.argument("observation")
def score(
    forecasts: tuple[str, ...], observation: str, output: str | None, inputs: Inputs, **options: Any
) -> None:
    """Score forecasts by lead time, on the cases that they share, and rank them."""
    from forecast_recal.verification.events import Event

    if output is not None:
        writing.check_output(output)
    variables, keywords = _open(forecasts, observation, output, inputs, **options)
    evaluated = {
        name: _evaluate(named, observed, **keywords) for name, (named, observed) in variables.items()
    }
    results = {name: result for name, (result, _) in evaluated.items()}
    are_several = len(results) > 1
    if output is not None:
        whole = _stacked(results) if are_several else next(iter(results.values()))
        fr.write(whole, output, dims=inputs.dims, history=command_line())
    events = [Event(each, options["inclusive"], options["below"]) for each in options["thresholds"] or ()]
    for name, (result, lead) in evaluated.items():
        if are_several:
            say(f"\n{printable(name)}")
        show(result, lead, events, scaled=options["scaled"])
        if "comment" in result.attrs:
            note(result.attrs["comment"])


def _stacked(results: dict[str, xr.Dataset]) -> xr.Dataset:
    """Along ``variable``, without the labels that only some have, such as a height."""
    unshared = unshared_labels(results.values())
    return stack_variables({name: own.drop_vars(unshared, errors="ignore") for name, own in results.items()})


def _evaluate(
    named: _Named, observed: xr.DataArray, by: tuple[str, ...], dims: Dims, **options: Any
) -> tuple[xr.Dataset, str | None]:
    """One variable's scores, and the name of their lead."""
    from forecast_recal.verification.caveats import caveats
    from forecast_recal.verification.common_cases import on_common_cases
    from forecast_recal.verification.evaluation import PARTS

    first, roles, _ = ensemble(next(iter(named.values())), dims)
    wanted = split_commas(by)
    parts = [name for name in wanted if name in PARTS and name not in group_dims(first, roles)]
    apart = resolve(first, roles, [name for name in wanted if name not in parts], "--by")
    kept = (dimension_of(first, roles.lead), *apart)
    pool = [dim for dim in group_dims(first, roles) if dim not in kept]
    result = fr.evaluate(named, observed, by=parts, pool=pool, dims=dims, **options)
    if progress.is_lazy(result):  # Its comment lacks the counts of missing values.
        found = on_common_cases(named, observed, dims=dims, takes_directions=True)
        sentences = caveats(found, scaled=options["scaled"])
        result = progress.compute(result, "Scoring")
        result.attrs |= {"comment": " ".join(sentences)} if sentences else {}
    if not result["count"].any():
        raise InputError("No case has every forecast and an observation, so there is nothing to score.")
    return result, roles.lead if roles.lead in result.coords else None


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


@click.command(cls=Command, sections=_OF_REPORT | PREPARING)
@_FORECASTS
@click.argument("observation")
def report(forecasts: tuple[str, ...], observation: str, output: str, inputs: Inputs, **options: Any) -> None:
    """Write an HTML page that compares forecasts. Give the raw one first."""
    variables, keywords = _open(forecasts, observation, output, inputs, **options)
    keywords["scaled"] = options["scaled"] or None
    if len(variables) == 1:
        say(fr.write_report(*next(iter(variables.values())), output, **keywords))
        return
    index = Path(output)
    pages = {name: index.with_stem(f"{index.stem}_{quote(name, safe='')}") for name in variables}
    answers = {}
    with ExitStack() as pending:  # No page appears until all are written.
        scratch_index = pending.enter_context(atomic_path(index))
        for name, page in pages.items():
            refuse_overwrite(str(page), inputs, *forecasts, observation)
            scratch = pending.enter_context(atomic_path(page))
            answers[name] = fr.write_report(*variables[name], scratch, **keywords)
        scratch_index.write_text(_index(pages, answers), encoding="utf-8")
    say("\n\n".join(f"{name}, in {page}\n{answers[name]}" for name, page in pages.items()))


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


def _open(
    forecasts: tuple[str, ...], observation: str, output: str | None, inputs: Inputs, **options: Any
) -> tuple[dict[str, tuple[_Named, xr.DataArray]], dict[str, Any]]:
    """By variable, the forecasts and the observations; and the keywords that the `options` stand for."""
    weights_file = None if options["weights"] in ("area", "equal") else options["weights"]
    if output is not None:
        refuse_overwrite(output, inputs, *forecasts, observation, weights_file)
    names = _names(forecasts)
    variables = _read_compared(names, observation, inputs)
    for named, observed in variables.values():
        _note_unmatched(named, observed, inputs)
    options["reference"] = names.get(options["reference"], options["reference"])
    options["weights"] = inputs.weights(weights_file) if weights_file else options["weights"]
    options["threshold"] = options.pop("thresholds")
    return variables, options | {"over": options["over"] or None, "dims": inputs.dims}


def _names(forecasts: tuple[str, ...]) -> dict[str, str]:
    """Those of their files, or of the folder that a pattern takes whole. If two agree, the paths."""
    if len(set(forecasts)) < len(forecasts):
        raise click.UsageError("A forecast is given twice.")
    names = [path.resolve().parent.name if path.stem == "*" else path.stem for path in map(Path, forecasts)]
    return dict(zip(forecasts, names if len(set(names)) == len(names) else forecasts, strict=True))


def _read_compared(
    names: dict[str, str], observation: str, inputs: Inputs
) -> dict[str, tuple[_Named, xr.DataArray]]:
    """A table of several models gives a forecast for each, unless one model is taken from several files."""
    is_one_of_each = len(inputs.forecast_vars) == 1 and len(names) > 1
    are_wanted = len(inputs.observation_vars) <= 1 and not is_one_of_each
    models = {path: inputs.models(path) if are_wanted else {} for path in names}

    def read(own: Inputs) -> tuple[_Named, xr.DataArray]:
        observed = own.observation(observation)
        prepare = own.preparer(observed)
        named = {}
        for path, name in names.items():
            if not models[path]:
                named[name] = own.forecast(path, prepare)
            for model, forecast in models[path].items():
                named[model if len(names) == 1 else f"{name}: {model}"] = own.for_work(prepare(forecast))
        return named, observed

    if any(models.values()):
        return {"": read(replace(inputs, forecast_vars=()))}
    return read_each(read, inputs, next(iter(names)))


def _note_unmatched(named: _Named, observed: xr.DataArray, inputs: Inputs) -> None:
    """Also between the forecasts, which are scored only on the cases that they share."""
    (_, first), *others = named.items()
    inputs.note_unmatched(first, observed, MatchRules(is_truth=True))
    for name, other in others:
        one_member = other.isel({find_roles(other, inputs.dims).member: 0}, missing_dims="ignore")
        inputs.note_unmatched(first, one_member, MatchRules(f"forecast {name!r}"))
