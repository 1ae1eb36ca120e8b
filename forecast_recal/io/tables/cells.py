"""JOINED

Rows as codes of their distinct values, so that the work on a value is done once.

Numbers, text and labels from a table's cells. What could be read two ways is refused.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.errors import Argument
from forecast_recal.io.tables.formulas import unescape
from forecast_recal.io.tables.table import Table

_USUAL_LABELS = 1024  # Without a hint, pandas makes a hash table too large for the processor's cache.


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


def combinations(columns: Sequence[NDArray[Any]]) -> Coded:
    """The distinct combinations of some columns' values. Each is given as the first row that has it."""
    starts_run = np.zeros(len(columns[0]), bool)  # Most tables are in order, so rows are like the one before.
    starts_run[0] = True
    for column in columns:
        starts_run[1:] |= column[1:] != column[:-1]
    starts = np.flatnonzero(starts_run)

    codes = Coded.of(columns[0][starts]).codes
    for column in columns[1:]:
        own = Coded.of(column[starts])
        codes = Coded.of(codes * len(own.found) + own.codes).codes
    highest = np.maximum.accumulate(codes)
    first_runs = np.searchsorted(highest, np.arange(highest[-1] + 1))
    run_lengths = np.diff(starts, append=len(starts_run))
    return Coded(np.repeat(codes, run_lengths), starts[first_runs])


MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "--", "–", "—")

_Values = TypeVar("_Values", NDArray[Any], xr.Variable)

_SAMPLED_ROWS = 1000
_MARKS = (".", ",")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}([., '’])[0-9]{3}(?:\1[0-9]{3})*(?![0-9])")
_UNITS = re.compile(r"^[€$£] ?|( ?[%€$£]| \S{1,8})$")
_LABEL_KINDS = (
    (re.compile(r"0|-?[1-9]\d{0,17}"), int),
    (re.compile(r"-?(0|[1-9]\d{0,5})(\.\d+)?"), float),
    (re.compile(r"(0|-?[1-9]\d{0,17})(\.0)?"), lambda cell: int(cell.removesuffix(".0"))),  # once a float
)


def _is_text(column: Any) -> bool:
    return bool(column.dtype.kind not in "fiubmM")


def codes_of(column: Any) -> tuple[NDArray[np.intp], Any]:
    """Where each row's cell stands among the distinct ones, and those. The missing cells count as one."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        codes, found = pd.factorize(column, use_na_sentinel=False)
        return codes, found
    codes = column.array.codes.astype(np.intp)  # -1 for a missing cell
    found = np.append(column.array.categories.to_numpy(object), np.array([None]))
    is_used = np.zeros(len(found), bool)
    is_used[codes] = True
    if is_used[-1] or not is_used[:-1].all():
        renumbered = np.cumsum(is_used) - 1
        codes = renumbered[codes]
    return codes, found[is_used]


def single_spaced(cell: str) -> str:
    return " ".join(cell.split())


def _as_label(cell: str) -> str:
    return unicodedata.normalize("NFC", unescape(cell.strip()))


def _as_number(cell: str) -> str:
    simple = single_spaced(cell).lower().replace("−", "-")
    return "" if simple in MISSING else simple


def distinct_text(
    column: Any, tidy: Callable[[str], str] = _as_label
) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Like `codes_of`, with each distinct cell as `tidy` text. A missing one is empty."""
    codes, cells = codes_of(column)
    known = np.where(pd.isna(cells), "", np.asarray(cells, object))
    return codes, np.array([tidy(str(cell)) for cell in known], object)


def _parsed(cells: Iterable[str], decimal: str) -> NDArray[np.float64]:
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
    if not _is_text(column):
        return bool(column.dtype.kind in "fiub")
    codes, cells = distinct_text(column.iloc[sampled_rows(len(column))], _as_number)
    bare = [_UNITS.sub("", cell) for cell in cells] if units else cells
    fits = ~np.all([np.isnan(_parsed(bare, mark)) for mark in _MARKS], axis=0)
    return bool(2 * fits[codes].sum() >= (cells != "")[codes].sum())


def numbers(table: Table, titles: Sequence[str], decimal: str | None) -> dict[str, NDArray[np.float64]]:
    """Columns as float64. They share one decimal mark: `decimal`, or the only one that fits them all."""
    written = [title for title in titles if _is_text(table.frame[title])]
    found = {title: _typed_numbers(table, title) for title in titles if title not in written}
    if written and decimal is None and any(map(has_fractions, found.values())):
        decimal = table.parsed_decimal
    found |= _written_numbers(table, written, [decimal] if decimal else _MARKS)
    return {title: found[title] for title in titles}


def has_fractions(values: Any) -> bool:
    return bool((values % 1 > 0).any())


def as_integers_if_whole(values: _Values) -> _Values:
    is_whole = values.dtype.kind == "f" and bool((values % 1 == 0).all())
    return values.astype(int) if is_whole else values


def _typed_numbers(table: Table, title: str) -> NDArray[np.float64]:
    values: NDArray[np.float64] = table.frame[title].to_numpy(float, na_value=np.nan)
    if table.separator:
        table.refuse_any(title, np.isinf(values), "is not a finite number. Leave a missing value empty.")
    return values


def _written_numbers(
    table: Table, titles: Sequence[str], marks: Sequence[str]
) -> dict[str, NDArray[np.float64]]:
    """Columns of text, read with the one of the decimal `marks` that they all allow."""
    texts = {title: distinct_text(table.frame[title], _as_number) for title in titles}
    readings = {}
    for title, (codes, cells) in texts.items():
        readings[title] = {mark: _parsed(cells, mark) for mark in marks}
        is_wrong = {mark: np.isnan(readings[title][mark]) & (cells != "") for mark in marks}
        best = min(marks, key=lambda mark: is_wrong[mark].sum())
        problem = f"is not a finite number with the decimal mark {best!r}. Leave a missing value empty."
        table.refuse_any(title, is_wrong[best], problem, codes=codes)
        marks = [mark for mark in marks if not is_wrong[mark].any()]
    if len(marks) > 1:
        doubtful = set("," if table.has_decimal_point else _MARKS)
        problem = "has a decimal or a thousands mark. Give the decimal one with "
        for title, (codes, cells) in texts.items():
            is_unclear = [not doubtful.isdisjoint(cell) for cell in cells]
            table.refuse_any(title, is_unclear, problem, Argument.named("decimal"), ".", codes=codes)
    return {title: readings[title][marks[0]][codes] for title, (codes, _) in texts.items()}


def text(column: Any) -> NDArray[Any]:
    """Each row's `distinct_text`."""
    codes, cells = distinct_text(column)
    return np.asarray(cells[codes])


def has_empty_cell(column: Any) -> bool:
    return bool("" in distinct_text(column)[1] if _is_text(column) else column.isna().any())


def has_cells(column: Any) -> bool:
    """Whether a column is anything but empty text."""
    return not _is_text(column) or bool(column.ne("").any())


def labels(table: Table, title: str) -> Coded:
    """Identifiers: numbers if each is written as a plain number, so that 007 stays text."""
    column = table.frame[title]
    codes, found = distinct_text(column)
    problem = "is empty, but every row needs a label here. Fill it in."
    table.refuse_any(title, found == "", problem, codes=codes)
    if not _is_text(column):
        found = codes_of(column)[1].to_numpy()
        return Coded.merged(codes, as_integers_if_whole(found) if table.separator else found)
    for pattern, kind in _LABEL_KINDS:
        if table.separator and all(map(pattern.fullmatch, found)):
            converted = np.array([kind(cell) for cell in found])
            if len(set(converted)) == len(set(found)):
                return Coded.merged(codes, converted)
    return Coded.merged(codes, found)
