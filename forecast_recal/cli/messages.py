"""Errors and warnings as one or two lines on standard error."""

import io
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from forecast_recal.errors import InputError, Message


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
