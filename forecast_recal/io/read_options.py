"""The options of the readers: what a file leaves unsaid, and which part of it is wanted."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.errors import Argument, InputError
from forecast_recal.labelled.checks import check_choice
from forecast_recal.labelled.roles import Dims

Where = Mapping[str, Any] | None
Codes = float | Iterable[float] | None

TIMEZONE = Argument.named("timezone", "--table-timezone")
SHOWN_CHARACTERS = 60  # of a file's own text, in a message


@dataclass(frozen=True)
class ReadOptions:
    """As `open_forecast` and `open_observation` describe them. `missing_codes` holds ``na_values``."""

    dims: Dims = None
    lead_units: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    timezone: str | None = None
    encoding: str | None = None
    where: Where = None
    missing_codes: Sequence[float] = ()
    issue_time: Any = None
    fill: float | None = None

    def __post_init__(self) -> None:
        check_choice(self.decimal, (None, ".", ","), "decimal")
        if self.fill is not None and not (isinstance(self.fill, Real) and not math.isinf(self.fill)):
            raise InputError(f"fill is {self.fill!r}. It must be a number, such as 0, or NaN.")
        if not isinstance(self.where, Mapping | None):
            raise InputError(f'where is {self.where!r}. It must map keys to values, as in {{"level": 500}}.')


def is_among(value: Any, wanted: Any) -> bool:
    """Whether `where` asks for a value. It is compared as text, in which 500 and 500.0 are the same."""
    several = wanted if isinstance(wanted, list | tuple | set | range) else [wanted]
    return str(value).removesuffix(".0") in {str(each).removesuffix(".0") for each in several}


def ask_for_choice(problem: str, where: Mapping[str, Any]) -> InputError:
    """The error for a file that holds several things, one of which this `where` would choose."""
    return InputError(f"{problem} Choose with ", Argument.entries("where", where), ".")


def ask_for_zone(path: Path, mention: str) -> InputError:
    """The error for a file that names a zone in a way that cannot be used."""
    return InputError(
        f"{path} mentions {mention[:SHOWN_CHARACTERS]!r}, which does not settle the zone of its times. Give "
        "that, such as 'Europe/Berlin', 'UTC+1' or 'UTC', with ",
        TIMEZONE,
        ". Times in several zones need their offsets.",
    )


def check_codes(given: Codes) -> list[float]:
    """The option ``na_values`` as a list. It may be one number, or several."""
    if given is None:
        return []
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    try:
        return [float(each) for each in several]
    except (TypeError, ValueError):
        raise InputError(f"na_values is {given!r}. It must be numbers, such as [-999, 9999.9].") from None


def without_codes(data: xr.DataArray, codes: Sequence[float]) -> xr.DataArray:
    """With NaN in their place. Lazy data stays lazy, and text is left as it is."""
    if data.dtype.kind not in "fiu":
        return data
    for code in codes:
        tolerance = float(np.finfo(np.float32).eps) * abs(code)  # −99.9 may be stored in single precision.
        is_code = data == code if np.isinf(code) else abs(data.astype(float) - code) <= tolerance
        data = data.where(~is_code)
    return data
