"""The options that several commands share, and the kind of command whose help lists them under headings."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import fields
from typing import Any, get_args

import click

from forecast_recal.cli.inputs import Inputs
from forecast_recal.errors import InputError, WarningCode
from forecast_recal.io import paths
from forecast_recal.io.read_options import Where
from forecast_recal.io.tables.layouts import LAYOUTS
from forecast_recal.labelled.roles import NAMES


class Command(click.Command):
    """A command that reads files. Its own `sections` of options come before those that all such have.

    The options that `Inputs` holds come to it as the one argument ``inputs``.
    """

    def __init__(self, *, sections: Mapping[str, Sequence[click.Option]], **settings: Any) -> None:
        super().__init__(**settings)
        self.sections = {**sections, **_FOR_ALL}
        self.params += [each for own in self.sections.values() for each in own]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, own in {**self.sections, "Help": [self.get_help_option(ctx)]}.items():
            with formatter.section(heading):
                formatter.write_dl([record for each in own if each and (record := each.get_help_record(ctx))])

    def invoke(self, ctx: click.Context) -> Any:
        given = {each.name: ctx.params.pop(each.name, None) for each in fields(Inputs)}
        ctx.params["inputs"] = Inputs(**{name: value for name, value in given.items() if value is not None})
        workers, scheduler = ctx.params.pop("workers"), given["scheduler"]
        if workers is not None and scheduler is not None:
            raise click.UsageError(
                "Give --workers or --scheduler, not both: a cluster has its own workers.", ctx
            )
        with _threads(workers) if scheduler is None else _cluster(scheduler):
            return super().invoke(ctx)


@contextmanager
def _threads(workers: int | None) -> Iterator[None]:
    if workers is None:
        yield
        return
    import dask

    from forecast_recal.core.numerics.threads import threads

    with dask.config.set(num_workers=workers), threads(workers):
        yield


def _cluster(address: str) -> AbstractContextManager[Any]:
    paths.require("distributed", "--scheduler")
    import distributed

    try:
        return distributed.Client(address)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a dask scheduler at {address!r}: {error}") from error


def option(names: str, metavar: str | None, text: str, **settings: Any) -> click.Option:
    """`names` are its flags, and any other name in Python. With no `metavar` or type, it is a switch."""
    text = f"{text} Repeatable." if settings.get("multiple") else text
    is_switch = metavar is None and "type" not in settings
    return click.Option(names.split(), metavar=metavar, help=text, is_flag=is_switch or None, **settings)


def output_option(text: str, **settings: Any) -> click.Option:
    return option("-o --output", "FILE", text, **settings)


def threshold_options(text: str) -> list[click.Option]:
    return [
        option("--thresholds", "VALUES", text, callback=_numbers(click.FLOAT)),
        option("--below", None, "The event is a value at or under a threshold."),
        option("--inclusive", None, "A value on a threshold counts as above it."),
    ]


def split_commas(given: Sequence[str]) -> list[str]:
    """The values of a repeatable option, each of which may hold several."""
    return [part for each in given for part in each.split(",")]


def _numbers(kind: Any) -> Callable[..., list[float] | None]:
    """The callback of an option that takes some numbers of a `kind`, separated by commas."""

    def parse(context: click.Context, option: click.Parameter, given: str | None) -> list[float] | None:
        if given is None:
            return None
        return sorted({kind.convert(part, option, context) for part in given.split(",")})

    return parse


def _parse_dims(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str] | None:
    pairs = [part.partition("=") for part in split_commas(given)]
    if not all(role in NAMES and name for role, _, name in pairs):
        raise click.BadParameter("It takes member=NAME, time=NAME, lead=NAME or valid=NAME.")
    return {role: name for role, _, name in pairs} or None


def _parse_where(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Where:
    where: dict[str, list[str]] = {}
    for key, sign, value in (each.partition("=") for each in given):
        if not (key and sign):
            raise click.BadParameter("It takes KEY=VALUE.")
        where.setdefault(key, []).append(value)
    return where or None


def _parse_capacity(_: click.Context, __: click.Parameter, given: str | None) -> str | float | None:
    return float(given) if given and re.fullmatch(r"\d+(\.\d*)?", given) else given


def _check_codes(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> None:
    for code in split_commas(given):
        click.Choice(get_args(WarningCode)).convert(code.strip(), option, context)


def _where_option(flag: str, text: str) -> click.Option:
    return option(flag, "KEY=VALUE", text, multiple=True, callback=_parse_where)


SINCE = option("--since", "DATE", "Keep the issue times from this one on.")
COVARIATES = option("--covariates", "FILE", "Further predictors, known at issue time.", multiple=True)
CAPACITY = option(
    "--capacity",
    "FILE",
    "The most that is possible, by site or time; or one number.",
    callback=_parse_capacity,
)
FORECAST_OUTPUT = output_option("The forecast to write: .nc, .zarr, .csv, .parquet or .json.", required=True)
ISSUING = [
    option(
        "--quantiles",
        "LEVELS",
        "Write these, such as 0.1,0.5,0.9.",
        callback=_numbers(click.FloatRange(0, 1)),
    ),
    option(
        "--members",
        "N",
        "[default: as the input, or 50 if it has under 10 members]",
        type=click.IntRange(min=1),
    ),
    option(
        "--coupling",
        None,
        "What orders the members into trajectories: the raw ensemble, past errors, or as the fit chose.",
        type=click.Choice(["auto", "ensemble", "history"]),
        default="auto",
        show_default=True,
    ),
    option(
        "--layout",
        None,
        "That of a table. It gets the input's columns, if that had the same.",
        type=click.Choice(LAYOUTS),
    ),
]
PREPARING = {
    "Bringing a forecast to the observations' sites, units and periods": [
        option("--at-sites", None, "Interpolate a grid to the observations' places."),
        option("--nearest", None, "Likewise, but take the nearest grid point."),
        option("--convert-units", None, "Convert the forecast to the observations' units."),
        option("--deaccumulate", None, "Turn running totals into those since the previous lead."),
        option("--reset-every", "DURATION", "Likewise, for totals that restart at this interval."),
    ]
}
# `job.running` reads these before click does, so that the status also tells of a mistyped flag.
JOB = [
    option("--strict", None, "After a warning, fail and give no output.", expose_value=False),
    option(
        "--accept",
        "CODES",
        "Warnings that do not stop --strict, such as stale_run,incomplete_run.",
        multiple=True,
        expose_value=False,
        callback=_check_codes,
    ),
    option(
        "--status",
        "FILE",
        "Write the outcome as JSON, with its warnings, notes and flags.",
        expose_value=False,
    ),
]
_FOR_ALL = {
    "Choosing from the files": [
        option("--forecast-var forecast_vars", "NAME", "The forecast's variable or column.", multiple=True),
        option(
            "--observation-var observation_vars",
            "NAME",
            "The observation's, in the same order.",
            multiple=True,
        ),
        _where_option("--where", "Keep these rows or GRIB messages of the forecast."),
        _where_option("--observation-where", "Likewise for the observations."),
        _where_option("--covariates-where", "Likewise for the covariates."),
    ],
    "What a file leaves unsaid": [
        option(
            "--dims",
            "ROLE=NAME",
            "The dimension or column for member, time (of issue), lead or valid (time).",
            multiple=True,
            callback=_parse_dims,
        ),
        option("--lead-units", "UNIT", "The unit of leads that are plain numbers."),
        option("--observation-shift", "DURATION", "Add this to the observations' times."),
        option(
            "--na-values missing_codes",
            "CODES",
            "Numbers that mean a missing value in any input, such as -999,9999.9.",
            callback=_numbers(click.FLOAT),
        ),
    ],
    "Reading tables": [
        option("--date-format", "FORMAT", "How dates are written, such as '%d/%m/%Y %H:%M'."),
        option("--decimal", None, "The decimal mark.", type=click.Choice([".", ","])),
        option("--table-timezone timezone", "ZONE", "The zone of the times. [default: UTC]"),
        option("--encoding", "NAME", "Such as cp1252 or utf-16. [default: UTF-8]"),
        option("--observation-encoding", "NAME", "That of the observations, if it differs."),
        option("--issue-time", "DATE", "That of a forecast with valid times only."),
        option("--fill", "VALUE", "The observation where there is no row: 0, or nan.", type=float),
    ],
    "Running the job": [
        *JOB,
        option("--workers", "N", "Threads. [default: all cores]", type=click.IntRange(min=1)),
        option("--scheduler", "ADDRESS", "Run on the dask cluster with this scheduler."),
    ],
}
