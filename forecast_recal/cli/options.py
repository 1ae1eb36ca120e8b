"""Options that several commands take: lists of numbers, thresholds, and where the work runs."""

import inspect
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from typing import Any, cast

import click

from forecast_recal.errors import InputError
from forecast_recal.io import paths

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
