"""One run of a command as a scheduler sees it: messages of one line, ``--strict`` and ``--status``."""

import json
import logging
import os
import signal
import threading
import warnings
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, get_args

import click

from forecast_recal.atomic import approved_by, atomic_path, check_target, refuse_inputs
from forecast_recal.cli.inputs import paths_in
from forecast_recal.cli.options import split_commas
from forecast_recal.errors import NOTES, InputError, Message, RecalWarning, WarningCode
from forecast_recal.io import paths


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
        line = _one_line(message)
        if line not in self.codes:
            self.codes[line] = message.code if isinstance(message, RecalWarning) else None
            click.echo(f"Warning: {line}", err=True)

    def emit(self, record: logging.LogRecord) -> None:
        """Take a note."""
        line = _one_line(record.msg)
        if line not in self.notes:
            self.notes.append(line)
            click.echo(f"Note: {line}", err=True)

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


@contextmanager
def running(group: click.Context, command: click.Command, arguments: list[str]) -> Iterator[Job]:
    """Run a command under its ``--strict`` and ``--status``. The status tells of a mistyped flag too."""
    lenient = click.Context(command, group, resilient_parsing=True, ignore_unknown_options=True)
    given, unexpected, _ = command.make_parser(lenient).parse_args(list(arguments))
    stopping = get_args(WarningCode) if given.pop("strict", None) is True else ()
    accepted = [code.strip() for code in split_commas(_words(given.pop("accept", None)))]
    job = Job([code for code in stopping if code not in accepted])
    status = given.pop("status", None)
    if not isinstance(status, str) or set(group.help_option_names) & set(arguments):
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
        files = []
        with suppress(InputError, OSError, RuntimeError, ValueError):  # Many arguments are no files.
            files = paths.expand(path)
        refuse_inputs(status, files)
        if os.path.realpath(os.path.expanduser(path)) == str(target):
            raise InputError(f"The status and the output are both {status}. Choose another name.")
    if claimed := paths.format_by_suffix(target):
        raise InputError(f"The status is JSON, not {claimed}. End its name in .json.")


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
            warned = [{"code": code, "message": message} for message, code in job.codes.items() if code]
            outcome: dict[str, Any] = {"exit_status": exit_status, "error": error}
            outcome |= {"warnings": warned, "notes": job.notes, "quality": job.quality}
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
    return 1, f"{type(error).__name__}: {_one_line(error)}"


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
            raise click.UsageError(_one_line(error.format_message()) + hint) from None
        except (InputError, OSError) as error:
            raise click.ClickException(_one_line(error)) from None
        except MemoryError:
            raise click.ClickException("Out of memory. Try fewer --workers, or part of the data.") from None


def _terminate(number: int, _: Any) -> None:
    raise SystemExit(128 + number)


def printable(text: object) -> str:
    """Text with its control characters spelled out, so that a label cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def _one_line(message: object) -> str:
    """A message on one line, with flags in place of Python's keywords."""
    text = message.with_flags() if isinstance(message, Message) else str(message)
    return printable(" ".join(text.split("\n")))
