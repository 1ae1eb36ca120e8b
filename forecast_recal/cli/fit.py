"""The commands that fit: `fit`, and `backtest`, which does so again and again."""

from pathlib import Path
from typing import Any

import click
import xarray as xr

import forecast_recal as fr
from forecast_recal.cli.inputs import Inputs
from forecast_recal.cli.job import say
from forecast_recal.cli.options import (
    CAPACITY,
    COVARIATES,
    FORECAST_OUTPUT,
    ISSUING,
    PREPARING,
    SINCE,
    Command,
    option,
    output_option,
    split_commas,
)
from forecast_recal.cli.outputs import refuse_overwrite, write_forecast
from forecast_recal.cli.several_variables import joined_pairs, read_each
from forecast_recal.io import paths, writing
from forecast_recal.labelled.pairing.selection import known_by
from forecast_recal.labelled.pairing.time_matching import MatchRules
from forecast_recal.labelled.prepare.repeating import covariates_at_sites
from forecast_recal.labelled.roles import names


def _bound_option(flag: str, text: str) -> click.Option:
    """It gives the bounds by the name of the variable, where "" stands for all."""

    def parse(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, float]:
        parts = (each.rpartition("=") for each in given)
        return {name: click.FLOAT(value, option, context) for name, _, value in parts}

    text = f"{text} With NAME, for that variable alone."
    return option(flag, "[NAME=]VALUE", text, multiple=True, callback=parse)


_FITTING = {
    "The variable": [
        _bound_option(
            "--lower",
            "The lowest possible value, such as 0 for rain, or -inf for none. By default, bounds are found.",
        ),
        _bound_option("--upper", "The highest possible value."),
        option("--integer", None, "The variable is a count: issue whole numbers, from 0."),
        CAPACITY,
        option(
            "--ordered",
            "lead|NAMES",
            "lead, for a total that never falls. Or variables that never cross, lowest first.",
        ),
    ],
    "The model": [
        COVARIATES,
        option("--pool", "DIM", "Fit one model across this dimension.", multiple=True),
        option("--adaptive", None, "Follow the bias and width of the most recent errors."),
        option("--observation-delay", "DURATION", "How long an observation takes to be known."),
        option("--timezone local_zone", "ZONE", "Where weekdays and whole days are counted. [default: UTC]"),
        option(
            "--method",
            None,
            "",
            type=click.Choice(["anchored", "ckme", "emos"]),
            default="anchored",
            show_default=True,
        ),
        option(
            "--shared/--no-shared",
            None,
            "Let anchored learn across leads, sites and covariates.",
            default=True,
            show_default=True,
        ),
        option(
            "--screen/--no-screen",
            None,
            "Leave out values that look like faults, now and in later runs.",
            default=True,
            show_default=True,
        ),
    ],
    **PREPARING,
}
_OF_FIT = [
    output_option("The model to write: .nc, or .zarr for one that is too large for memory.", required=True),
    SINCE,
    option("--until", "DATE", "Keep the observations known by this time."),
]
_OF_BACKTEST = [
    FORECAST_OUTPUT,
    option("--start", "DATE", "The first issue time to recalibrate.", required=True),
    option("--refit-every", "DURATION", "The time between fits, such as 30D or 6MS.", required=True),
    option("--window", "DURATION", "Train on this much of the past. [default: all]"),
    SINCE,
]


@click.command(cls=Command, sections={"Main options": _OF_FIT, **_FITTING})
@click.argument("forecast")
@click.argument("observation")
def fit(forecast: str, observation: str, output: str, inputs: Inputs, **options: Any) -> None:
    """Fit a model to past forecasts and their observations.

    FORECAST may name several sources, as in ecmwf=a.nc,icon=b.nc.
    """
    refuse_overwrite(output, inputs, forecast, observation)
    if (kind := paths.format_by_suffix(Path(output))) not in (None, *paths.ARRAYS):
        raise click.UsageError(f"A model file is NetCDF or Zarr, not {kind}. End its name in .nc or .zarr.")
    past, observed, keywords = _read_training(forecast, observation, inputs, **options)
    model = fr.fit(past, observed, store=output if kind == "Zarr" else None, **keywords)
    if kind != "Zarr":
        model.save(output)
    say(repr(model))


@click.command(cls=Command, sections={"Main options": _OF_BACKTEST, "What is written": ISSUING, **_FITTING})
@click.argument("forecast")
@click.argument("observation")
def backtest(
    forecast: str, observation: str, output: str, layout: Any, inputs: Inputs, **options: Any
) -> None:
    """Recalibrate the past, using only what was known at each issue time."""
    refuse_overwrite(output, inputs, forecast, observation)
    writing.check_output(output, layout)
    past, observed, keywords = _read_training(forecast, observation, inputs, **options)
    write_forecast(fr.backtest(past, observed, **keywords), output, layout, inputs.dims)


def _read_training(
    forecast: str, observation: str, inputs: Inputs, until: str | None = None, **options: Any
) -> tuple[Any, Any, dict[str, Any]]:
    """The forecast and the observations of each variable, and the keywords that the `options` stand for."""

    def read(own: Inputs) -> tuple[xr.DataArray, xr.DataArray]:
        observed = own.observation(observation)
        return own.forecast(forecast, own.preparer(observed)), observed

    ordered = options["ordered"].split(",") if "," in (options["ordered"] or "") else []
    pairs = read_each(read, inputs, forecast, ordered)
    for name, (past, observed) in pairs.items():
        inputs.note_unmatched(past, observed, MatchRules(is_truth=True))
        if until is not None:
            pairs[name] = known_by(past, observed, until, options["observation_delay"], inputs.dims)
    past, observed = joined_pairs(pairs, inputs.dims)

    keywords = options | inputs.context()
    variables = [name or each.name for name, (each, _) in pairs.items()]
    keywords["bounds"] = _bounds(keywords.pop("lower"), keywords.pop("upper"), variables)
    keywords["covariates"] = covariates_at_sites(inputs.preparation, keywords["covariates"], observed)
    keywords["ordered"] = ordered or options["ordered"]
    keywords["pool"] = names(split_commas(options["pool"]))
    keywords["timezone"] = keywords.pop("local_zone")
    anchored = fr.Anchored(shared=keywords.pop("shared"))
    keywords["method"] = anchored if options["method"] == "anchored" else options["method"]
    return past, observed, keywords


def _bounds(lower: dict[str, float], upper: dict[str, float], variables: list[Any]) -> dict[Any, Any]:
    """For the variables that have any. A name that is none of them stays in, so that the fit refuses it."""
    every = [*variables, *filter(None, lower | upper)]
    given = {name: tuple(each.get(name, each.get("")) for each in (lower, upper)) for name in every}
    return {name: ends for name, ends in given.items() if ends != (None, None)}
