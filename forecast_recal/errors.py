"""The package's one error and one warning."""

import inspect
import math
import warnings
from numbers import Real
from pathlib import Path


class InputError(ValueError):
    """The input cannot be used as it is. The message says why, and what to do."""


class RecalWarning(UserWarning):
    """The result stands, but may not be what was meant."""


def warn(message: str) -> None:
    """Issue a `RecalWarning` that points at the first caller outside the package."""
    package = str(Path(__file__).parent)
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, RecalWarning, stacklevel=level)


class Alarm:
    """Warns the first time that it rings. Lazy work meets a problem in many blocks, long after the call."""

    def __init__(self) -> None:
        self._first: dict[str, object] = {}

    def ring(self, message: str) -> None:
        ticket = object()
        if self._first.setdefault("ticket", ticket) is ticket:  # One atomic step, and it pickles.
            warn(message)


def check_positive(value: object, option: str) -> None:
    """Raise unless `value` is a finite number above zero."""
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise InputError(f"{option} is {value!r}. It must be a positive number.")
