"""The options of the readers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from forecast_recal.cases.roles import Dims
from forecast_recal.cases.validation import check_choice
from forecast_recal.errors import InputError

Where = Mapping[str, Any] | None


@dataclass(frozen=True)
class Spelling:
    """What a file may leave unsaid about how it is written, and which part of it is wanted."""

    dims: Dims = None
    lead_units: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    timezone: str | None = None
    encoding: str | None = None
    where: Where = None
    issue_time: Any = None

    def __post_init__(self) -> None:
        check_choice(self.decimal, (None, ".", ","), "decimal")
        if not isinstance(self.where, Mapping | None):
            raise InputError(f'where is {self.where!r}. It must map keys to values, as in {{"level": 500}}.')


def is_among(value: Any, wanted: Any) -> bool:
    """Whether `where` asks for a value. It is compared as text, in which 500 and 500.0 are the same."""
    several = wanted if isinstance(wanted, list | tuple | set | range) else [wanted]
    return str(value).removesuffix(".0") in {str(each).removesuffix(".0") for each in several}
