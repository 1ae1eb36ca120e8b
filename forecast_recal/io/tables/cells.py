"""What a column's cells hold: text, numbers or dates. The work on each distinct cell is done once."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

_Values = TypeVar("_Values", NDArray[Any], xr.Variable)

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "--", "–", "—")
DECIMAL_MARKS = (".", ",")
YEAR_LAST = r"^(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4})\b,?"
MONTHS = "JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC"

_USUAL_LABELS = 1024  # Without a hint, pandas makes a hash table too large for the processor's cache.
_SAMPLED_ROWS = 1000
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}([., '’])[0-9]{3}(?:\1[0-9]{3})*(?![0-9])")
_UNITS = re.compile(r"^[€$£] ?|( ?[%€$£]| \S{1,8})$")
_FORMULA = re.compile(r"'*\s*[=+\-@\t\r]")  # after any earlier escapes
_SIGNED_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")
_ANY_DATE = re.compile(
    rf"(19|20)\d\d([-/.][01]?\d\b|Q[1-4])|{YEAR_LAST}|.*\b({MONTHS})[A-Z]*\b.*\b\d{{4}}\b", re.IGNORECASE
)


class Coded(NamedTuple):
    """A column whose rows hold `found[codes]`. Each of `found` is in some row, and no two are equal."""

    codes: NDArray[np.intp]
    found: NDArray[Any]

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Coded":
        """With the distinct values in the order in which they first come."""
        codes, found = pd.factorize(values, use_na_sentinel=False, size_hint=_USUAL_LABELS)
        return cls(codes, np.asarray(found))

    @classmethod
    def merged(cls, codes: NDArray[np.intp], values: NDArray[Any]) -> "Coded":
        """The column `values[codes]`, where some of the values may be equal."""
        own = cls.of(values)
        return cls(codes if len(own.found) == len(values) else own.codes[codes], own.found)

    def by_row(self) -> NDArray[Any]:
        return self.found[self.codes]


def combinations(columns: Sequence[Coded], rows: int) -> Coded:
    """Those of some columns' values, in the order in which they come. Each is given as its first row."""
    starts_run = np.arange(rows) == 0  # Most tables are in order, so rows are like the one before.
    for codes, _ in columns:
        starts_run[1:] |= codes[1:] != codes[:-1]
    starts = np.flatnonzero(starts_run)
    runs = Coded.of(np.zeros(len(starts), np.intp))
    for codes, found in columns:
        runs = Coded.of(runs.codes * len(found) + codes[starts])
    first_runs = np.searchsorted(np.maximum.accumulate(runs.codes), np.arange(len(runs.found)))
    return Coded(np.repeat(runs.codes, np.diff(starts, append=rows)), starts[first_runs])


def is_text(column: Any) -> bool:
    return bool(column.dtype.kind not in "fiubmM")


def codes_of(column: Any) -> Coded:
    """Its distinct cells, as they are. The missing ones count as one."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return Coded(*pd.factorize(column, use_na_sentinel=False))
    codes = column.array.codes.astype(np.intp)  # -1 for a missing cell
    found = np.append(column.array.categories.to_numpy(object), np.nan)
    is_used = np.zeros(len(found), bool)
    is_used[codes] = True
    if is_used[-1] or not is_used[:-1].all():
        codes = (np.cumsum(is_used) - 1)[codes]
    return Coded(codes, found[is_used])


def escape(cell: Any) -> Any:
    """A spreadsheet would run some text as a formula. An apostrophe before it keeps it text."""
    is_risky = isinstance(cell, str) and _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell)
    return f"'{cell}" if is_risky else cell


def unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def single_spaced(cell: str) -> str:
    return " ".join(cell.split())


def _as_label(cell: str) -> str:
    return unicodedata.normalize("NFC", unescape(cell.strip()))


def as_number(cell: str) -> str:
    """Tidied for `parsed`. A missing value becomes empty."""
    simple = single_spaced(cell).lower().replace("−", "-")
    return "" if simple in MISSING else simple


def distinct_text(column: Any, tidy: Callable[[str], str] = _as_label) -> Coded:
    """Its distinct cells, as `tidy` text. A missing one is empty."""
    codes, cells = codes_of(column)
    known = np.where(pd.isna(cells), "", np.asarray(cells, object))
    return Coded.merged(codes, np.array([tidy(str(cell)) for cell in known], object))


def text(column: Any) -> NDArray[Any]:
    """Each row's `distinct_text`."""
    return distinct_text(column).by_row()


def parsed(cells: Iterable[str], decimal: str) -> NDArray[np.float64]:
    """NaN where a cell is not a finite number with this decimal mark."""

    def plain(cell: str) -> str:
        grouped = _THOUSANDS.match(cell)
        if grouped and grouped[1] != decimal:
            cell = grouped[0].replace(grouped[1], "") + cell[grouped.end() :]
        return cell if decimal == "." else cell.replace(".", "?").replace(",", ".")

    values = pd.to_numeric(np.array([plain(cell) for cell in cells], object), errors="coerce").astype(float)
    return np.where(np.isfinite(values), values, np.nan)


def sampled_rows(count: int) -> slice:
    """Enough of so many rows, evenly spaced, to show what a column holds."""
    return slice(None, None, count // _SAMPLED_ROWS + 1)


def is_numeric(column: Any, *, units: bool = False) -> bool:
    """Whether most of a column is numbers, perhaps with `units`, so that any other cell is a mistake."""
    if not is_text(column):
        return bool(column.dtype.kind in "fiub")
    codes, cells = distinct_text(column.iloc[sampled_rows(len(column))], as_number)
    bare = [_UNITS.sub("", cell) for cell in cells] if units else cells
    fits = ~np.all([np.isnan(parsed(bare, mark)) for mark in DECIMAL_MARKS], axis=0)
    return bool(2 * fits[codes].sum() >= (cells != "")[codes].sum())


def has_fractions(values: Any) -> bool:
    return bool((values % 1 > 0).any())


def as_integers_if_whole(values: _Values) -> _Values:
    is_whole = values.dtype.kind == "f" and bool((values % 1 == 0).all())
    return values.astype(int) if is_whole else values


def are_dates(labels: Iterable[Any]) -> bool:
    """Whether all of a column's labels look like dates."""
    return all(_ANY_DATE.match(str(each)) for each in labels)
