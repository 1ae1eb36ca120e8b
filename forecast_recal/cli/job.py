"""One run of a command as a scheduler sees it: its warnings, ``--strict`` and ``--status``."""

import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from forecast_recal.atomic import approved_by, atomic_path, check_target, refuse_inputs
from forecast_recal.cli.messages import one_line, plain_messages, printable
from forecast_recal.cli.sources import paths_in
from forecast_recal.errors import InputError, RecalWarning
from forecast_recal.io import paths


@dataclass
class Job:
    """Gathers the warnings of a command, from any thread.

    Attributes:
        strict: Whether a `RecalWarning` stops the command.
        codes: The code of each message that was shown. Other libraries' warnings have none.
        on_cluster: Fetches the warnings that a cluster's workers have given so far.
    """

    strict: bool = False
    codes: dict[str, str | None] = field(default_factory=dict)
    on_cluster: Callable[[], Iterable[RecalWarning]] = list

    def show(self, message: Warning | str, *_: Any, **__: Any) -> None:
        """Print a warning, unless it has come before."""
        line = one_line(message)
        if line not in self.codes:
            self.codes[line] = message.code if isinstance(message, RecalWarning) else None
            click.echo(f"Warning: {line}", err=True)

    def listed(self) -> list[dict[str, str]]:
        """The package's own warnings so far."""
        for warning in self.on_cluster():
            self.show(warning)
        shown = self.codes.copy()
        return [{"code": code, "message": message} for message, code in shown.items() if code is not None]

    def approve(self) -> None:
        """Raise if a result must not be given out."""
        codes = dict.fromkeys(warning["code"] for warning in self.listed())
        if self.strict and codes:
            raise click.ClickException(f"--strict allows no output after a warning: {', '.join(codes)}.")


def current_job() -> Job:
    """That of the running command."""
    return click.get_current_context().ensure_object(Job)


def say(text: str) -> None:
    """Print a result, if ``--strict`` allows it."""
    current_job().approve()
    click.echo("\n".join(map(printable, text.split("\n"))))


def job_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add ``--strict`` and ``--status``, which `running` reads."""
    strict = click.option(
        "--strict", is_flag=True, expose_value=False, help="After a warning, fail and give no output."
    )
    status = click.option(
        "--status", metavar="FILE", expose_value=False, help="Write the outcome and the warnings as JSON."
    )
    return strict(status(command))


@contextmanager
def running(command: click.Command, arguments: list[str]) -> Iterator[Job]:
    """Run a command under its ``--strict`` and ``--status``. The status tells of a mistyped flag too."""
    lenient = click.Context(command, resilient_parsing=True, ignore_unknown_options=True)
    given, unexpected, _ = command.make_parser(lenient).parse_args(list(arguments))
    job = Job(strict=given.pop("strict", None) is True)
    status = given.pop("status", None)
    if not isinstance(status, str) or {"-h", "--help"} & set(arguments):
        status = None
    else:
        with plain_messages():
            _check_status(status, _words([*given.values(), unexpected]))
            check_target(status).unlink(missing_ok=True)  # A killed job must not leave an earlier success.

    with _reporting(job, status), plain_messages(), warnings.catch_warnings(), approved_by(job.approve):
        warnings.simplefilter("always", RecalWarning)
        warnings.showwarning = job.show
        yield job
        job.approve()


def _words(value: Any) -> list[str]:
    if isinstance(value, list | tuple):
        return [word for part in value for word in _words(part)]
    return [value] if isinstance(value, str) else []


def _check_status(status: str, others: list[str]) -> None:
    """Refuse a file that any of the other arguments stands for."""
    target = check_target(status)
    for path in (path for word in others for path in paths_in(word)):
        refuse_inputs(status, _files(path))
        if os.path.realpath(os.path.expanduser(path)) == str(target):
            raise InputError(f"The status and the output are both {status}. Choose another name.")
    if claimed := paths.format_by_suffix(target):
        raise InputError(f"The status is JSON, not {claimed}. End its name in .json.")


def _files(path: str) -> list[Path]:
    try:
        return paths.expand(path)
    except (InputError, OSError, RuntimeError, ValueError):  # Many arguments are no files.
        return []


@contextmanager
def _reporting(job: Job, status: str | None) -> Iterator[None]:
    """Write the status when the block ends, however it does."""
    exit_status, error = 0, None
    try:
        yield
    except BaseException as raised:
        exit_status, error = _describe(raised)
        raise
    finally:
        if status is not None:
            outcome = {"exit_status": exit_status, "error": error, "warnings": job.listed()}
            with plain_messages(), atomic_path(status) as scratch:
                scratch.write_text(json.dumps(outcome, indent=2) + "\n", encoding="utf-8")


def _describe(error: BaseException) -> tuple[int, str]:
    """The exit status that an error leads to, and its message."""
    if isinstance(error, click.ClickException):
        return error.exit_code, error.format_message()
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return error.code, "The command was terminated."
    if isinstance(error, KeyboardInterrupt):
        return 1, "The command was interrupted."
    return 1, f"{type(error).__name__}: {one_line(error)}"
