"""Errors and warnings as one or two lines on standard error."""

import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import click

from forecast_recal.errors import InputError, Message, RecalWarning


def printable(text: object) -> str:
    """Text with its control characters spelled out, so that a label cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def _line(message: object) -> str:
    """A message on one line, with flags in place of Python's keywords."""
    text = message.with_flags() if isinstance(message, Message) else str(message)
    return printable(" ".join(text.split("\n")))


def _show_once(shown: set[str], message: Warning | str, *_: Any, **__: Any) -> None:
    if (line := _line(message)) not in shown:
        shown.add(line)
        click.echo(f"Warning: {line}", err=True)


def _terminate(number: int, _: Any) -> None:
    raise SystemExit(128 + number)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Shorten a user's mistakes and the warnings, and let a terminated command remove its scratch files."""
    with warnings.catch_warnings(), ExitStack() as restore:
        warnings.simplefilter("default", RecalWarning)
        warnings.showwarning = partial(_show_once, set())
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, _terminate)
            restore.callback(signal.signal, signal.SIGTERM, previous)
        try:
            yield
        except (click.exceptions.NoArgsIsHelpError, BrokenPipeError):
            raise
        except click.UsageError as error:
            hint = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
            raise click.UsageError(_line(error.format_message()) + hint) from None
        except (InputError, OSError) as error:
            raise click.ClickException(_line(error)) from None
        except MemoryError:
            raise click.ClickException("Out of memory. Try fewer --workers, or part of the data.") from None
