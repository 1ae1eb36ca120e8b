"""Errors and warnings as one or two lines on standard error."""

import re
import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from forecast_recal.errors import InputError, RecalWarning

_FLAGS = {
    r'dims=\{"(\w+)": "?([^"}]*)"?\}': r"--dims \1=\2",
    r"\b\w+= or (--[a-z])": r"\1",
    r"\bpool='(\w+)'": r"--pool \1",
    r"\bbounds=\(([^,()]+), None\)": r"--lower \1",
    r"\bbounds=\(None, ([^,()]+)\)": r"--upper \1",
    r"\bbounds=\(([^,()]+), ([^,()]+)\)": r"--lower \1 --upper \2",
    r"\bcombine\(\{'([^']*)': forecast\}\)": r"\1=FILE",
    r"\breset_every=\"(\w+)\"": r"--reset-every \1",
    r"\bwith covariates=": "with --covariates",
    r"\bhistory=\([^()]*\)": "--history FORECAST OBSERVATION",
    r"^(observation)_(delay) is|^(refit)_(every) is": r"--\1\3-\2\4 is",
}


def printable(text: object) -> str:
    """Text with its control characters spelled out, so that a label cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def _line(message: object) -> str:
    """A message on one line, with flags in place of Python's keywords."""
    text = str(message)
    for keyword, flag in _FLAGS.items():
        text = re.sub(keyword, flag, text)
    return printable(" ".join(text.split("\n")))


def _show(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {_line(message)}", err=True)


def _terminate(number: int, _: Any) -> None:
    raise SystemExit(128 + number)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Shorten a user's mistakes and the warnings, and let a terminated command remove its scratch files."""
    with warnings.catch_warnings(), ExitStack() as restore:
        warnings.simplefilter("default", RecalWarning)
        warnings.showwarning = _show
        if threading.current_thread() is threading.main_thread():
            restore.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, _terminate))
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
