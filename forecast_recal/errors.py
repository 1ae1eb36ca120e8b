"""The package's one error, its one warning, and its notes. docs/warnings.md says which is for what."""

import inspect
import json
import logging
import math
import shlex
import warnings
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Literal, NamedTuple


class Argument(NamedTuple):
    """An argument that a message names, as Python and as the command line spell it."""

    keyword: str
    flag: str

    @classmethod
    def named(cls, name: str, flag: str | None = None) -> "Argument":
        """As one would type it: ``date_format=`` or ``--date-format``."""
        return cls(f"{name}=", flag or _flag(name))

    @classmethod
    def subject(cls, name: str) -> "Argument":
        """As what a sentence is about: ``refit_every`` or ``--refit-every``."""
        return cls(name, _flag(name))

    @classmethod
    def entry(cls, name: str, key: str, value: object) -> "Argument":
        """With one entry of a mapping: ``dims={"time": "run"}`` or ``--dims time=run``."""
        return cls.entries(name, {key: value})

    @classmethod
    def entries(cls, name: str, mapping: Mapping[str, object]) -> "Argument":
        """With a whole mapping. The flag is repeated for each entry, and for each value in a list."""
        keywords, flags = [], []
        for key, value in mapping.items():
            shown = json.dumps(value, ensure_ascii=False) if isinstance(value, str | list) else str(value)
            keywords.append(f'"{key}": {shown}')
            several = value if isinstance(value, list) else [value]
            flags += [f"{_flag(name)} {shlex.quote(f'{key}={each}')}" for each in several]
        return cls(f"{name}={{{', '.join(keywords)}}}", " ".join(flags))


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


Phrase = str | Argument
# Programs rely on these names, and docs/warnings.md explains each.
WarningCode = Literal["in_sample", "incomplete_run", "stale_run"]
NOTES = logging.getLogger("forecast_recal")


class Message(Exception):
    """Reads as its `phrases` in turn, with arguments as Python spells them."""

    def __init__(self, *phrases: Phrase) -> None:
        super().__init__(
            "".join(each.keyword if isinstance(each, Argument) else str(each) for each in phrases)
        )
        self.phrases = phrases

    def with_flags(self) -> str:
        """The same for a user of the commands."""
        return "".join(each.flag if isinstance(each, Argument) else str(each) for each in self.phrases)


class InputError(Message, ValueError):
    """The input cannot be used as it is. The message says why, and what to do."""


class NothingShared(InputError):
    """Two inputs have no label in common."""

    what = ""  # the kind of label


class RecalWarning(Message, UserWarning):
    """The result is sound, but late, partial or scored on its own training period.

    Attributes:
        code: A short name for the kind of warning, such as ``"in_sample"``. It stays the same in later
            releases, while the message may change.
    """

    def __init__(self, *phrases: Phrase, code: str = "") -> None:
        super().__init__(*phrases)
        self.code = code


def warn(code: WarningCode, *phrases: Phrase) -> None:
    """Issue a `RecalWarning` that points at the first caller outside the package."""
    package = str(Path(__file__).parent)
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(RecalWarning(*phrases, code=code), stacklevel=level)


def note(*phrases: Phrase) -> None:
    """Tell of something that was done, and that leaves the result right. It never stops a job."""
    NOTES.warning(Message(*phrases))


def check_positive(value: object, option: str) -> None:
    """Raise unless `value` is a finite number above zero."""
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise InputError(f"{option} is {value!r}. It must be a positive number.")
