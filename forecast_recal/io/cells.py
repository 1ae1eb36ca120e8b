"""Numbers, durations and labels from a table's cells. What could be read two ways is refused."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast_recal.cases import spans, times
from forecast_recal.errors import InputError
from forecast_recal.io.plain_table import FORMULA
from forecast_recal.io.table_files import Table

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "--", "–", "—"]
_GRAMMAR = (
    r"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{} '’][0-9]{{3}})+)(?:[{}][0-9]*)?|[{}][0-9]+)(?:e[+-]?[0-9]+)?"
)
_NUMBER = {".": _GRAMMAR.format(",", ".", "."), ",": _GRAMMAR.format(".", ",", ",")}
_ANY_NUMBER = "|".join(_NUMBER.values())
_QUANTITY = rf"(?:[€$£] ?)?(?:{_ANY_NUMBER})(?: ?[%€$£]| \S{{1,8}})?"


def _is_text(column: Any) -> bool:
    return bool(column.dtype.kind not in "fiubmM")


def distinct(column: Any) -> tuple[NDArray[np.intp], Any]:
    """Each distinct cell once, as trimmed text, and where each row's stands."""
    codes, cells = pd.factorize(column, use_na_sentinel=False)
    known = np.where(pd.isna(cells), "", np.asarray(cells, object))
    return codes, pd.Series([" ".join(str(cell).split()) for cell in known], dtype=object)


def _number_text(column: Any) -> tuple[NDArray[np.intp], Any]:
    codes, cells = distinct(column)
    cells = cells.str.lower().str.replace("−", "-")
    return codes, cells.mask(cells.isin(_MISSING), "")


def is_numeric(column: Any, *, units: bool = False) -> bool:
    """Whether most of a column is numbers, perhaps with `units`, so that any other cell is a mistake."""
    if not _is_text(column):
        return bool(column.dtype.kind in "fiub")
    codes, cells = _number_text(column.iloc[:: len(column) // 1000 + 1])
    fits = cells.str.fullmatch(_QUANTITY if units else _ANY_NUMBER).to_numpy(bool)
    return bool(2 * fits[codes].sum() >= (cells != "").to_numpy()[codes].sum())


def _plain_numbers(cells: NDArray[Any]) -> NDArray[np.float64]:
    """The quick way, for text as programs write it. Raises ValueError for any other."""
    if re.search(r"[^0-9.eE+-]", "".join(cells)):
        raise ValueError
    return np.where(cells == "", "nan", cells).astype(np.float64)


def numbers(table: Table, titles: Sequence[str], decimal: str | None) -> dict[str, NDArray[np.float64]]:
    """Columns as float64. They share one decimal mark: `decimal`, or the only one that fits them all."""
    if decimal == "." or (decimal is None and table.has_decimal_point):
        with suppress(ValueError, TypeError):
            return {title: _plain_numbers(table.frame[title].to_numpy(object)) for title in titles}
    texts = {title: _number_text(table.frame[title]) for title in titles if _is_text(table.frame[title])}
    marks = [decimal] if decimal else list(_NUMBER)
    for title, (codes, cells) in texts.items():
        fits = {mark: cells.str.fullmatch(f"(?:{_NUMBER[mark]})?").to_numpy(bool) for mark in marks}
        if not (marks := [mark for mark in marks if fits[mark].all()]):
            best = max(fits, key=lambda mark: fits[mark].sum())
            problem = f"is not a finite number with the decimal mark {best!r}. Leave a missing value empty."
            table.refuse(title, ~fits[best][codes], problem)
    for title, (codes, cells) in texts.items() if len(marks) > 1 else ():
        # Where commas or spaces separate the cells, the point is the decimal mark.
        if (unclear := cells.str.contains("," if table.has_decimal_point else "[.,]").to_numpy(bool)).any():
            problem = "has a decimal or a thousands mark. Give the decimal one with decimal= or --decimal."
            table.refuse(title, unclear[codes], problem)
    plain = str.maketrans({**dict.fromkeys(".,'’ "), marks[0]: "."})
    result = {t: table.frame[t].to_numpy(float, na_value=np.nan) for t in titles if t not in texts}
    for title, (codes, cells) in texts.items():
        result[title] = np.array([float(cell.translate(plain) or "nan") for cell in cells])[codes]
    return result


def text(column: Any) -> NDArray[Any]:
    """A column as text, without the apostrophes that keep a spreadsheet from running it."""
    codes, cells = pd.factorize(column, use_na_sentinel=False)
    found = ["" if pd.isna(cell) else unescape(str(cell).strip()) for cell in cells]
    return np.asarray(np.array([unicodedata.normalize("NFC", cell) for cell in found], object)[codes])


def unescape(cell: str) -> str:
    """The inverse of `table_writing.as_text`."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def labels(table: Table, title: str) -> NDArray[Any]:
    """Identifiers: numbers if each is written as a plain number, so that 007 stays text."""
    column = table.frame[title]
    values = text(column) if _is_text(column) else column.to_numpy()
    if (empty := pd.isna(values) | (values == "" if _is_text(column) else False)).any():
        table.refuse(title, empty, "is empty, but every row needs a label here. Fill it in.")
    for pattern, kind in ((r"0|-?[1-9]\d{0,17}", int), (r"-?(0|[1-9]\d{0,5})(\.\d+)?", float)):
        if table.separator and all(re.fullmatch(pattern, cell) for cell in set(values)):
            converted: NDArray[Any] = values.astype(kind)
            if len(set(converted)) == len(set(values)):
                return converted
    return np.asarray(values)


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
        months, seconds = np.array([_months_and_seconds(cell) for cell in cells])[codes].T
        if np.nansum(months) and not np.any(seconds):
            values, units = months.astype(int), "months"
        else:
            values = times.to_timedeltas(np.where(months == 0, seconds, np.nan))
    if pd.isna(values).any():
        table.refuse(title, pd.isna(values), "is not a lead, such as 24 or 24h.")
    return values, units


def _months_and_seconds(cell: str) -> tuple[float, float]:
    try:
        span = spans.parse(re.sub(r"^\d+:\d\d$", r"\g<0>:00", cell), "lead")
    except InputError:
        return np.nan, np.nan
    return span.months, span.seconds
