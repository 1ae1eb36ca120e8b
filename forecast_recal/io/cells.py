"""Numbers, dates, durations and labels from a table's cells. What could be read two ways is refused."""

import re
import unicodedata
import zoneinfo
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast_recal.cases import times
from forecast_recal.errors import InputError
from forecast_recal.io.table_files import Table
from forecast_recal.io.table_writing import FORMULA

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "--", "–", "—"]
_GRAMMAR = (
    r"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{} '’][0-9]{{3}})+)(?:[{}][0-9]*)?|[{}][0-9]+)(?:e[+-]?[0-9]+)?"
)
_NUMBER = {".": _GRAMMAR.format(",", ".", "."), ",": _GRAMMAR.format(".", ",", ",")}
_ANY_NUMBER = "|".join(_NUMBER.values())
_QUANTITY = rf"(?:[€$£] ?)?(?:{_ANY_NUMBER})(?: ?[%€$£]| \S{{1,8}})?"
_YEAR_LAST = r"^(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4})\b,?"
_ZONE = r"\d:?\d\d(?:\.\d+)? ?(?:[AP]M )?(?:Z|[+-]\d\d(?::?\d\d)?)$"


def _is_text(column: Any) -> bool:
    return bool(column.dtype.kind not in "fiubmM")


def _distinct(column: Any) -> tuple[NDArray[np.intp], Any]:
    """Each distinct cell once, as trimmed text, and where each row's stands."""
    codes, cells = pd.factorize(column, use_na_sentinel=False)
    known = np.where(pd.isna(cells), "", np.asarray(cells, object))
    return codes, pd.Series([" ".join(str(cell).split()) for cell in known], dtype=object)


def _number_text(column: Any) -> tuple[NDArray[np.intp], Any]:
    codes, cells = _distinct(column)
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
    if decimal == "." or (decimal is None and table.separator == ","):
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
        # Where commas separate the cells, the point is the decimal mark.
        if (unclear := cells.str.contains("," if table.separator == "," else "[.,]").to_numpy(bool)).any():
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


def leads(table: Table, title: str, decimal: str | None) -> NDArray[Any]:
    """Leads as numbers, or as timedeltas where the cells carry units."""
    column = table.frame[title]
    values: NDArray[Any]
    if column.dtype.kind == "m":
        values = column.to_numpy("m8[ns]")
    elif is_numeric(column):
        values = numbers(table, [title], decimal)[title]
        values = values if (values % 1).any() else values.astype(int)
    else:
        codes, cells = _distinct(column)
        values = np.full(len(cells), np.timedelta64("NaT", "ns"))
        for position, cell in enumerate(cells):
            try:
                values[position] = round(
                    1e9 * times.duration(re.sub(r"^\d+:\d\d$", r"\g<0>:00", cell), title)
                )
            except InputError:
                break
        values = values[codes]
    if pd.isna(values).any():
        table.refuse(title, pd.isna(values), "is not a lead, such as 24 or 24h.")
    return values


def dates(
    table: Table, title: str, date_format: str | None, timezone: str | None, *, local: bool = False
) -> NDArray[Any]:
    """Times as datetime64 in UTC; or as numbers, where they are years or a count.

    `local` times are known not to be in UTC, so they need an offset or a `timezone`.
    """
    codes, cells = _distinct(table.frame[title])
    if table.frame[title].dtype.kind == "M":
        date_format = None

    def check(wrong: Any, problem: str) -> None:
        if np.any(wrong):
            table.refuse(title, np.asarray(wrong, bool)[codes], problem)

    check(cells == "", "is empty, but every row needs a time. Fill it in, or remove the row.")
    if date_format is None and cells.str.fullmatch(r"-?\d{1,4}(\.0)?").all():
        return np.asarray(cells.to_numpy(float).astype(int)[codes])
    if date_format is None:
        cells = _as_iso(cells, check)
        zoned = cells.str.contains(rf"[ T].*{_ZONE}").to_numpy(bool)
    else:
        zoned = np.full(len(cells), "%z" in date_format.lower())
    if timezone is None and (local or zoned.any()):
        reason = "its title names one" if local else "other rows have one"
        check(~zoned, f"has no time zone, though {reason}. Give it with timezone= or --table-timezone.")

    result = np.full(len(cells), np.datetime64("NaT", "ns"))
    advice = "Write it as 2020-01-31 12:00, or give its form with date_format= or --date-format."
    for part, aware in ((zoned, True), (~zoned, False)):
        try:
            parsed = pd.DatetimeIndex(
                pd.to_datetime(cells[part], format=date_format or "ISO8601", errors="coerce", utc=aware)
            )
        except (ValueError, re.error) as error:
            raise InputError(f"The date format {date_format!r} cannot be used: {error}") from None
        parsed = parsed.where((parsed.year > 1677) & (parsed.year < 2262))
        result[part] = (parsed.tz_convert(None) if aware else parsed).to_numpy("M8[ns]")
    check(np.isnat(result), f"is not a date. {advice}")
    if timezone is not None:
        clock = pd.DatetimeIndex(result).tz_localize(_zone(timezone), ambiguous="NaT", nonexistent="NaT")
        result = np.where(zoned, result, clock.tz_convert(None).to_numpy("M8[ns]"))
        check(np.isnat(result), f"falls in a clock change in {timezone}. Add its offset, such as +01:00.")
    return result[codes]


def _zone(name: str) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(f"{name!r} is not a time zone. Give one such as 'Europe/Berlin'.") from None


def _as_iso(cells: Any, check: Any) -> Any:
    """Respell the dates that have one reading as ISO 8601."""
    cells = cells.str.upper().str.replace(r" ?(UTC|GMT)$", "Z", regex=True)
    cells = cells.str.replace(r"^(\d{4})[./](\d\d?)[./](\d\d?)\b", r"\1-\2-\3", regex=True)
    compact = r"^((?:19|20)\d\d)(\d\d)(\d\d)(\d\d)(\d\d)?(\d\d)?$"
    cells = cells.str.replace(compact, lambda m: "{}-{}-{} {}:{}:{}".format(*m.groups("00")), regex=True)
    parts = cells.str.extract(_YEAR_LAST).astype(float)
    day_first, month_first = (parts[0] > 12).any(), (parts[1] > 12).any()
    if day_first == month_first:
        check(
            parts[0].notna() & (parts[0] != parts[1]),
            "could have the day or the month first. Say which with date_format= or --date-format, "
            "such as '%d/%m/%Y %H:%M'.",
        )
    cells = cells.str.replace(_YEAR_LAST, r"\3-\2-\1" if day_first else r"\3-\1-\2", regex=True)
    return cells.map(_from_words)


def _from_words(cell: str) -> str:
    """A date with a month's name or a 12-hour clock; other text is left for the ISO parser to refuse."""
    named = re.search(r"\b(JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)", cell)
    twelve = re.match(r"\d{4}-\d\d?-\d\d? .*[AP]M$", cell)
    complete = re.search(r"\b\d{4}\b", cell) and not re.search(r":\d\d ?(?![AP]M$|Z$)[A-Z]+$", cell)
    if (named or twelve) and complete:
        try:
            return str(pd.Timestamp(cell).isoformat())
        except ValueError:
            return cell
    return cell if re.match(r"\d{4}-\d\d?(-|$)|\d{8}($|[T ])", cell) else ""
