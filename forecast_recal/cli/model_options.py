"""Options that several of `fit`, `update`, `apply` and `backtest` take."""

import click

from forecast_recal.cli.options import Command, numbers
from forecast_recal.io.tables.output.layouts import LAYOUTS


def output_option(what: str) -> Command:
    return click.option("-o", "--output", required=True, metavar="FILE", help=what)


def files_among(*given: str | None) -> list[str]:
    """Those of some options that name files. A capacity may be a number."""
    return [each for each in given if each and not each.replace(".", "").isdecimal()]


QUANTILES = click.option(
    "--quantiles",
    metavar="LEVELS",
    callback=numbers(click.FloatRange(0, 1)),
    help="Write these, such as 0.1,0.5,0.9.",
)
LAYOUT = click.option(
    "--layout",
    type=click.Choice(LAYOUTS),
    help="That of a table. It gets the input's columns, if that had the same.",
)
CAPACITY = click.option(
    "--capacity", metavar="FILE", help="The most that is possible, by site or time; or one number."
)
FORECAST_OUTPUT = output_option("The forecast to write: .nc, .zarr, .csv, .parquet or .json.")
COVARIATES = click.option(
    "--covariates", metavar="FILE", multiple=True, help="Further predictors, known at issue time. Repeatable."
)
MEMBERS = click.option(
    "--members",
    type=click.IntRange(min=1),
    metavar="N",
    help="[default: as the input, or 50 if it has under 10 members]",
)
COUPLING = click.option(
    "--coupling",
    type=click.Choice(["auto", "ensemble", "history"]),
    default="auto",
    show_default=True,
    help="What orders the members into trajectories: the raw ensemble, past errors, or as the fit chose.",
)
