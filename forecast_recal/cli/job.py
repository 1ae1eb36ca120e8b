"""JOINED

Errors and warnings as one or two lines on standard error.

One run of a command as a scheduler sees it: its warnings and notes, ``--strict`` and ``--status``.
"""

import io
import json
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, get_args

import click

from forecast_recal.atomic import approved_by, atomic_path, check_target, refuse_inputs
from forecast_recal.cli.options import paths_in
from forecast_recal.errors import NOTES, InputError, Message, RecalWarning, WarningCode
from forecast_recal.io import paths


def printable(text: object) -> str:
    """Text with its control characters spelled out, so that a label cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def one_line(message: object) -> str:
    """A message on one line, with flags in place of Python's keywords."""
    text = message.with_flags() if isinstance(message, Message) else str(message)
    return printable(" ".join(text.split("\n")))


def tolerate_any_encoding() -> None:
    """Spell out the characters that standard output cannot take, as standard error does."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _terminate(number: int, _: Any) -> None:
    raise SystemExit(128 + number)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Shorten a user's mistakes, and let a terminated command remove its scratch files."""
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, _terminate)
            restore.callback(signal.signal, signal.SIGTERM, previous)
        try:
            yield
        except (click.exceptions.NoArgsIsHelpError, BrokenPipeError):
            raise
        except click.UsageError as error:
            hint = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
            raise click.UsageError(one_line(error.format_message()) + hint) from None
        except (InputError, OSError) as error:
            raise click.ClickException(one_line(error)) from None
        except MemoryError:
            raise click.ClickException("Out of memory. Try fewer --workers, or part of the data.") from None


_CODES = get_args(WarningCode)


class Job(logging.Handler):
    """Prints the warnings and the notes of a command, each once, and keeps them for its status.

    Attributes:
        stopping: The codes of the warnings that stop the command.
        codes: The code of each warning, by its message. Other libraries' warnings have none.
        notes: The messages of the notes.
        quality: The flags of the forecast that the command issued.
    """

    def __init__(self, stopping: Collection[str] = ()) -> None:
        super().__init__()
        self.stopping = stopping
        self.codes: dict[str, str | None] = {}
        self.notes: list[str] = []
        self.quality: dict[str, Any] = {}

    def show(self, message: Warning | str, *_: Any, **__: Any) -> None:
        """Take a warning."""
        line = one_line(message)
        if line not in self.codes:
            self.codes[line] = message.code if isinstance(message, RecalWarning) else None
            click.echo(f"Warning: {line}", err=True)

    def emit(self, record: logging.LogRecord) -> None:
        """Take a note."""
        line = one_line(record.msg)
        if line not in self.notes:
            self.notes.append(line)
            click.echo(f"Note: {line}", err=True)

    def status(self) -> dict[str, Any]:
        """What the status file says beside the outcome."""
        own = [{"code": code, "message": message} for message, code in self.codes.items() if code]
        return {"warnings": own, "notes": self.notes, "quality": self.quality}

    def approve(self) -> None:
        """Raise if a result must not be given out."""
        if codes := ",".join(code for code in self.stopping if code in self.codes.values()):
            raise click.ClickException(
                f"--strict allows no output after a warning. To have it all the same, add --accept {codes}."
            )


def current_job() -> Job:
    """That of the running command."""
    return click.get_current_context().ensure_object(Job)


def say(text: str) -> None:
    """Print a result, if ``--strict`` allows it."""
    current_job().approve()
    click.echo("\n".join(map(printable, text.split("\n"))))


def job_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add ``--strict``, ``--accept`` and ``--status``, which `running` reads."""
    strict = click.option(
        "--strict", is_flag=True, expose_value=False, help="After a warning, fail and give no output."
    )
    accept = click.option(
        "--accept",
        metavar="CODES",
        multiple=True,
        expose_value=False,
        callback=_check_codes,
        help="Warnings that do not stop --strict, such as stale_run,incomplete_run.",
    )
    status = click.option(
        "--status",
        metavar="FILE",
        expose_value=False,
        help="Write the outcome as JSON, with the warnings, notes and quality flags.",
    )
    return strict(accept(status(command)))


def _codes(given: Any) -> list[str]:
    return [code.strip() for word in _words(given) for code in word.split(",")]


def _check_codes(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> None:
    for code in _codes(given):
        click.Choice(_CODES).convert(code, option, context)


@contextmanager
def running(command: click.Command, arguments: list[str]) -> Iterator[Job]:
    """Run a command under its ``--strict`` and ``--status``. The status tells of a mistyped flag too."""
    lenient = click.Context(command, resilient_parsing=True, ignore_unknown_options=True)
    given, unexpected, _ = command.make_parser(lenient).parse_args(list(arguments))
    is_strict, accepted = given.pop("strict", None) is True, _codes(given.pop("accept", None))
    job = Job([code for code in _CODES if is_strict and code not in accepted])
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
    """Give the job the notes, and write the status when the block ends, however it does."""
    exit_status, error = 0, None
    NOTES.addHandler(job)
    try:
        yield
    except BaseException as raised:
        exit_status, error = _describe(raised)
        raise
    finally:
        NOTES.removeHandler(job)
        if status is not None:
            outcome = {"exit_status": exit_status, "error": error, **job.status()}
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
