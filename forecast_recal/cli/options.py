"""JOINED

Arguments that name several sources, as in ``ecmwf=a.nc,icon=b.nc``.

Options that several commands take: lists of numbers, thresholds, and where the work runs.

Options that several of `fit`, `update`, `apply` and `backtest` take.
"""

import glob
import inspect
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from typing import Any, cast

import click

from forecast_recal.errors import InputError
from forecast_recal.io import paths
from forecast_recal.io.tables.layouts import LAYOUTS

_SOURCE = re.compile(r",(\w[\w.-]*)=")


def _split(argument: str) -> tuple[list[str], list[str]]:
    """The names and the paths; none if the argument is itself a path or pattern."""
    if not _SOURCE.match(f",{argument}") or os.path.exists(argument) or glob.glob(argument):
        return [], []
    parts = _SOURCE.split(f",{argument}")
    return parts[1::2], parts[2::2]


def named_sources(argument: str) -> dict[str, str]:
    """The path of each source, by its name."""
    names, paths = _split(argument)
    if len(set(names)) < len(names):
        raise click.UsageError(f"{argument!r} names a source twice.")
    return dict(zip(names, paths, strict=True))


def paths_in(argument: str) -> list[str]:
    """Those of the sources, or else the argument itself."""
    return _split(argument)[1] or [argument]


Command = Callable[..., Any]


def numbers(kind: Any) -> Callable[..., list[float] | None]:
    """The callback of an option that takes some numbers of a `kind`, separated by commas."""

    def parse(context: click.Context, option: click.Parameter, given: str | None) -> list[float] | None:
        if given is None:
            return None
        return sorted({kind.convert(part, option, context) for part in given.split(",")})

    return parse


def together(options: Sequence[Command]) -> Command:
    """One decorator that adds several options, in the order of the help."""

    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


def gathered(options: Sequence[Command], name: str, build: Callable[..., Any]) -> Command:
    """Likewise, but the options go to `build`, and the command gets its result as the argument `name`."""

    def add(command: Command) -> Command:
        @together(options)
        @wraps(command)
        def wrapper(**given: Any) -> Any:
            own = {key: given.pop(key) for key in inspect.signature(build).parameters if key in given}
            return command(**given, **{name: build(**own)})

        return cast(Command, wrapper)

    return add


def threshold_options(purpose: str) -> Command:
    """Add ``--thresholds``, ``--inclusive`` and ``--below``."""
    thresholds = click.option("--thresholds", metavar="VALUES", callback=numbers(click.FLOAT), help=purpose)
    inclusive = click.option("--inclusive", is_flag=True, help="A value on a threshold counts as above it.")
    below = click.option("--below", is_flag=True, help="The event is a value at or under a threshold.")
    return together([thresholds, inclusive, below])


def compute_options(command: Command) -> Command:
    """Add ``--workers`` and ``--scheduler``, and run the command under them."""

    @click.option("--workers", type=click.IntRange(min=1), metavar="N", help="Threads. [default: all cores]")
    @click.option("--scheduler", metavar="ADDRESS", help="Run on the dask cluster with this scheduler.")
    @wraps(command)
    def wrapper(workers: int | None, scheduler: str | None, **options: Any) -> Any:
        if workers is not None and scheduler is not None:
            raise click.UsageError("Give --workers or --scheduler, not both: a cluster has its own workers.")
        with _cluster(scheduler) if scheduler is not None else _local(workers):
            return command(**options)

    return wrapper


@contextmanager
def _local(workers: int | None) -> Iterator[None]:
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


def command_line() -> str:
    """The running command as it was typed, for the attribute ``history``."""
    return shlex.join(click.get_current_context().meta.get("arguments", ()))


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
