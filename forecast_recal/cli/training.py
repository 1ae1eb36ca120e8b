"""What `fit` and `backtest` share: the options of a fit, and reading its data."""

from typing import Any

import click
import xarray as xr

import forecast_recal as fr
from forecast_recal.cli.inputs import Inputs, note_unmatched, preparer
from forecast_recal.cli.options import CAPACITY, COVARIATES, Command
from forecast_recal.cli.several_variables import joined_pairs, read_each
from forecast_recal.labelled.pairing.selection import known_by
from forecast_recal.labelled.prepare.preparation import Preparation
from forecast_recal.labelled.prepare.repeating import covariates_at_sites
from forecast_recal.labelled.roles import names


def _bound_option(flag: str, purpose: str) -> Command:
    """It gives the bounds by the name of the variable, where "" stands for all."""

    def parse(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, float]:
        parts = (each.rpartition("=") for each in given)
        return {name: click.FLOAT(value, option, context) for name, _, value in parts}

    advice = f"{purpose} With NAME, for that variable alone. Repeatable."
    return click.option(flag, metavar="[NAME=]VALUE", multiple=True, callback=parse, help=advice)


FIT_OPTIONS = [
    click.option(
        "--method", type=click.Choice(["anchored", "ckme", "emos"]), default="anchored", show_default=True
    ),
    _bound_option(
        "--lower",
        "The lowest possible value, such as 0 for rain, or -inf for none. By default, bounds are found.",
    ),
    _bound_option("--upper", "The highest possible value."),
    click.option("--integer", is_flag=True, help="The variable is a count: issue whole numbers, from 0."),
    CAPACITY,
    click.option(
        "--pool", metavar="DIM", multiple=True, help="Fit one model across this dimension. Repeatable."
    ),
    COVARIATES,
    click.option(
        "--shared/--no-shared",
        default=True,
        show_default=True,
        help="Let anchored learn across leads, sites and covariates.",
    ),
    click.option(
        "--screen/--no-screen",
        default=True,
        show_default=True,
        help="Leave out values that look like faults, now and in later runs.",
    ),
    click.option(
        "--ordered",
        metavar="lead|NAMES",
        help="lead, for a total that never falls. Or variables that never cross, lowest first.",
    ),
    click.option("--adaptive", is_flag=True, help="Follow the bias and width of the most recent errors."),
    click.option(
        "--observation-delay", metavar="DURATION", help="How long an observation takes to be known."
    ),
    click.option(
        "--timezone", metavar="ZONE", help="Where weekdays and whole days are counted. [default: UTC]"
    ),
]


def read_training(
    forecast: str,
    observation: str,
    preparation: Preparation,
    inputs: Inputs,
    options: dict[str, Any],
    until: str | None = None,
) -> tuple[Any, Any, dict[str, Any]]:
    """The forecast and the observations of each variable, and the keywords of `fit` and `backtest`."""

    def read(own: Inputs) -> tuple[xr.DataArray, xr.DataArray]:
        observed = own.observation(observation)
        return own.forecast(forecast, preparer(preparation, observed, own.dims)), observed

    ordered = options["ordered"].split(",") if "," in (options["ordered"] or "") else []
    pairs = read_each(read, inputs, forecast, ordered)
    for name, (past, observed) in pairs.items():
        note_unmatched(past, observed, inputs.dims)
        if until is not None:
            pairs[name] = known_by(past, observed, until, options["observation_delay"], inputs.dims)
    past, observed = joined_pairs(pairs, inputs.dims)
    keywords = _fit_keywords(inputs, preparation, observed, options)
    bounds = _bounds(
        options["lower"], options["upper"], [name or each.name for name, (each, _) in pairs.items()]
    )
    return past, observed, keywords | {"bounds": bounds, "ordered": ordered or options["ordered"]}


def _bounds(lower: dict[str, float], upper: dict[str, float], variables: list[Any]) -> dict[Any, Any]:
    """For the variables that have any. A name that is none of them stays in, so that the fit refuses it."""
    named = [name for name in (*lower, *upper) if name]
    given = {
        name: tuple(each.get(name, each.get("")) for each in (lower, upper)) for name in variables + named
    }
    return {name: ends for name, ends in given.items() if ends != (None, None)}


def _fit_keywords(
    inputs: Inputs, preparation: Preparation, observed: xr.DataArray, options: dict[str, Any]
) -> dict[str, Any]:
    """Those that the flags stand for."""
    keywords = {key: value for key, value in options.items() if key not in ("lower", "upper", "shared")}
    if options["method"] == "anchored":
        keywords["method"] = fr.Anchored(shared=options["shared"])
    return keywords | {
        "pool": names(part for given in options["pool"] for part in given.split(",")),
        "covariates": covariates_at_sites(preparation, inputs.covariates(options["covariates"]), observed),
        "capacity": inputs.capacity(options["capacity"]),
        "dims": inputs.dims,
    }
