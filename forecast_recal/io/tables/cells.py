"""Numbers, durations and labels from a table's cells. What could be read two ways is refused."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast_recal.errors import Argument, InputError
from forecast_recal.io.tables.codes import Coded
from forecast_recal.io.tables.table import FORMULA, Table
from forecast_recal.labelled.time import durations, times

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "--", "–", "—")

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


def _factorized(column: Any) -> tuple[NDArray[np.intp], list[str]]:
    codes, cells = codes_of(column)
    known = np.where(pd.isna(cells), "", np.asarray(cells, object))
    return codes, list(map(str, known))


def distinct(column: Any) -> tuple[NDArray[np.intp], Any]:
    """Each distinct cell once, with single spaces between its words, and where each row's stands."""
    codes, cells = _factorized(column)
    return codes, pd.Series([" ".join(cell.split()) for cell in cells], dtype=object)


def _number_text(column: Any) -> tuple[NDArray[np.intp], list[str]]:
    codes, cells = _factorized(column)
    simple = [" ".join(cell.split()).lower().replace("−", "-") for cell in cells]
    return codes, ["" if cell in MISSING else cell for cell in simple]


def _parsed(cells: Sequence[str], decimal: str) -> NDArray[np.float64]:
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
    codes, cells = _number_text(column.iloc[sampled_rows(len(column))])
    bare = [_UNITS.sub("", cell) for cell in cells] if units else cells
    fits = ~np.all([np.isnan(_parsed(bare, mark)) for mark in _MARKS], axis=0)
    is_given = np.array(cells) != ""
    return bool(2 * fits[codes].sum() >= is_given[codes].sum())


def numbers(table: Table, titles: Sequence[str], decimal: str | None) -> dict[str, NDArray[np.float64]]:
    """Columns as float64. They share one decimal mark: `decimal`, or the only one that fits them all."""
    written = [title for title in titles if _is_text(table.frame[title])]
    found = {title: _typed_numbers(table, title) for title in titles if title not in written}
    if written and decimal is None and any(map(_has_fractions, found.values())):
        decimal = table.decimal
    found |= _written_numbers(table, written, [decimal] if decimal else _MARKS)
    return {title: found[title] for title in titles}


def _has_fractions(values: NDArray[np.float64]) -> bool:
    return bool((values % 1 > 0).any())


def _typed_numbers(table: Table, title: str) -> NDArray[np.float64]:
    values: NDArray[np.float64] = table.frame[title].to_numpy(float, na_value=np.nan)
    if table.separator and np.isinf(values).any():
        table.refuse(title, np.isinf(values), "is not a finite number. Leave a missing value empty.")
    return values


def _written_numbers(
    table: Table, titles: Sequence[str], marks: Sequence[str]
) -> dict[str, NDArray[np.float64]]:
    """Columns of text, read with the one of the decimal `marks` that they all allow."""
    texts = {title: _number_text(table.frame[title]) for title in titles}
    readings = {}
    for title, (codes, cells) in texts.items():
        is_given = np.array(cells) != ""
        readings[title] = {mark: _parsed(cells, mark) for mark in marks}
        is_wrong = {mark: np.isnan(readings[title][mark]) & is_given for mark in marks}
        best = min(marks, key=lambda mark: is_wrong[mark].sum())
        if is_wrong[best].any():
            problem = f"is not a finite number with the decimal mark {best!r}. Leave a missing value empty."
            table.refuse(title, is_wrong[best][codes], problem)
        marks = [mark for mark in marks if not is_wrong[mark].any()]
    found = {}
    for title, (codes, cells) in texts.items():
        if len(marks) > 1:
            _refuse_two_readings(table, title, codes, cells)
        found[title] = readings[title][marks[0]][codes]
    return found


def _refuse_two_readings(table: Table, title: str, codes: NDArray[np.intp], cells: Sequence[str]) -> None:
    doubtful = set("," if table.has_decimal_point else _MARKS)
    is_unclear = np.array([not doubtful.isdisjoint(cell) for cell in cells])
    if is_unclear.any():
        problem = (
            "has a decimal or a thousands mark. Give the decimal one with ",
            Argument.named("decimal"),
            ".",
        )
        table.refuse(title, is_unclear[codes], *problem)


def distinct_text(column: Any) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Like `distinct`, but only trimmed, and without apostrophes that keep a spreadsheet from running it."""
    codes, cells = _factorized(column)
    return codes, np.array([unicodedata.normalize("NFC", unescape(cell.strip())) for cell in cells], object)


def text(column: Any) -> NDArray[Any]:
    """Each row's `distinct_text`."""
    codes, cells = distinct_text(column)
    return np.asarray(cells[codes])


def is_empty(column: Any) -> NDArray[np.bool_]:
    """Which rows have nothing in a column."""
    if not _is_text(column):
        return np.asarray(column.isna())
    codes, cells = distinct_text(column)
    return np.asarray((cells == "")[codes])


def has_cells(column: Any) -> bool:
    """Whether a column is anything but empty text."""
    return not _is_text(column) or bool(column.ne("").any())


def unescape(cell: str) -> str:
    """The inverse of `table_writing.as_text`."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def labels(table: Table, title: str) -> Coded:
    """Identifiers: numbers if each is written as a plain number, so that 007 stays text."""
    column = table.frame[title]
    codes, found = distinct_text(column)
    if (found == "").any():
        table.refuse(title, (found == "")[codes], "is empty, but every row needs a label here. Fill it in.")
    if not _is_text(column):
        found = codes_of(column)[1].to_numpy()
        is_whole = table.separator and not (found % 1).any()
        return Coded.merged(codes, found.astype(int) if is_whole else found)
    for pattern, kind in _LABEL_KINDS:
        if table.separator and all(map(pattern.fullmatch, found)):
            converted = np.array([kind(cell) for cell in found])
            if len(set(converted)) == len(set(found)):
                return Coded.merged(codes, converted)
    return Coded.merged(codes, found)


def leads(table: Table, title: str, decimal: str | None) -> tuple[NDArray[Any], str | None]:
    """Leads as numbers, or as timedeltas where the cells carry units. With them "months", if they say so."""
    column, units = table.frame[title], None
    values: NDArray[Any]
    if column.dtype.kind == "m":
        values = column.to_numpy("m8[ns]")
    elif is_numeric(column):
        values = numbers(table, [title], decimal)[title]
        values = values if (values % 1).any() else values.astype(int)
    else:
        codes, cells = distinct(column)
        spans_found = np.array([_months_and_seconds(cell) for cell in cells])
        months, seconds = spans_found[codes].T
        if np.nansum(months) and not np.any(seconds):
            values, units = months.astype(int), "months"
        else:
            values = times.to_timedeltas(np.where(months == 0, seconds, np.nan))
    if pd.isna(values).any():
        table.refuse(title, pd.isna(values), "is not a lead, such as 24 or 24h.")
    return values, units


def _months_and_seconds(cell: str) -> tuple[float, float]:
    try:
        span = durations.parse(re.sub(r"^\d+:\d\d$", r"\g<0>:00", cell), "lead")
    except InputError:
        return np.nan, np.nan
    return span.months, span.seconds
