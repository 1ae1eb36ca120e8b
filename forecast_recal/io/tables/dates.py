"""Times from a table's cells. What could be read two ways is refused."""

import re
import zoneinfo
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast_recal.errors import Argument, InputError, Phrase
from forecast_recal.io.tables.cells import distinct
from forecast_recal.io.tables.clock_changes import from_clock
from forecast_recal.io.tables.codes import Coded
from forecast_recal.io.tables.table import Table

_DATE_FORMAT = Argument.named("date_format")
_FIRST_YEAR, _LAST_YEAR = 1678, 2261  # the whole years that a count of nanoseconds reaches
_COUNT = re.compile(r"-?\d{1,4}(\.0)?")
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[ T][\d:.]+)?")
_YEAR_LAST = r"^(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4})\b,?"
_ZONE = r"\d:?\d\d(?:\.\d+)? ?(?:[AP]M )?(?:Z|[+-]\d\d(?::?\d\d)?)$"
_OFFSET = r"([+-])(\d\d):?(\d\d)?$"


class Dates(NamedTuple):
    """A column of times, as datetime64; or as numbers, where they are years or a count."""

    utc: NDArray[Any]
    clock: NDArray[Any]  # as the local clock showed them

    def at(self, places: NDArray[np.intp]) -> "Dates":
        return Dates(self.utc[places], self.clock[places])


def dates(
    table: Table,
    title: str,
    date_format: str | None,
    timezone: str | None,
    *,
    local: bool,
    keys: Sequence[str],
) -> tuple[NDArray[np.intp], Dates]:
    """Where each row's time stands among a column's times, and those.

    `local` times are known not to be in UTC, so they need an offset or a `timezone`.
    The other columns `keys` tell apart the series whose rows follow one another in time.
    """
    codes, cells = distinct(table.frame[title])
    if table.frame[title].dtype.kind == "M":
        date_format = None

    def check(wrong: Any, *problem: Phrase) -> None:
        if np.any(wrong):
            table.refuse(title, np.asarray(wrong, bool)[codes], *problem)

    check(cells == "", "is empty, but every row needs a time. Fill it in, or remove the row.")
    if date_format is not None:
        zoned = np.full(len(cells), "%z" in date_format.lower())
    elif all(map(_COUNT.fullmatch, cells.values)):
        numbers = cells.to_numpy(float).astype(int)
        return codes, Dates(numbers, numbers)
    elif all(map(_PLAIN_ISO.fullmatch, cells.values)):
        zoned = np.zeros(len(cells), bool)
    else:
        cells = _as_iso(cells, check)
        zoned = cells.str.contains(rf"[ T].*{_ZONE}").to_numpy(bool)
    if timezone is None and (local or zoned.any()):
        reason = "its title names one" if local else "other rows have one"
        check(
            ~zoned,
            f"has no time zone, though {reason}. Give it with ",
            Argument.named("timezone", "--table-timezone"),
            ".",
        )

    result = np.full(len(cells), np.datetime64("NaT", "ns"))
    result[zoned] = _parsed(cells[zoned], date_format, has_zone=True)
    result[~zoned] = _parsed(cells[~zoned], date_format, has_zone=False)
    check(
        np.isnat(result),
        "is not a date. Write it as 2020-01-31 12:00, or give its form with ",
        _DATE_FORMAT,
        ".",
    )
    if timezone is None:
        clock = result.copy()
        clock[zoned] += _offsets(cells[zoned])
        return codes, Dates(result, clock)
    zone = _zone(timezone)
    utc = result[codes]  # by row, since their order places the hour that comes twice
    is_clock = ~zoned[codes]
    utc[is_clock] = from_clock(utc[is_clock], zone, table.frame.loc[is_clock, list(keys)])
    if np.isnat(utc).any():
        problem = f"falls in a clock change in {timezone}. Add its offset, such as +01:00."
        table.refuse(title, np.isnat(utc), problem)
    codes, utc = Coded.of(utc)
    on_clock = pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone).tz_localize(None)
    return codes, Dates(utc, on_clock.to_numpy("M8[ns]"))


def _parsed(cells: Any, date_format: str | None, *, has_zone: bool) -> NDArray[np.datetime64]:
    """In UTC if the cells have a zone. NaT where one is no date."""
    try:
        stamps = pd.to_datetime(cells, format=date_format or "ISO8601", errors="coerce", utc=has_zone)
        parsed = pd.DatetimeIndex(stamps)
    except (ValueError, re.error) as error:
        raise InputError(f"The date format {date_format!r} cannot be used: {error}") from None
    parsed = parsed.where((parsed.year >= _FIRST_YEAR) & (parsed.year <= _LAST_YEAR))
    if has_zone:
        parsed = parsed.tz_convert(None)
    return np.asarray(parsed.to_numpy("M8[ns]"))


def _offsets(cells: Any) -> NDArray[np.timedelta64]:
    sign, hours, minutes = (column for _, column in cells.str.extract(_OFFSET).items())
    size = 60 * hours.astype(float).fillna(0) + minutes.astype(float).fillna(0)
    return np.asarray(np.where(sign == "-", -size, size).astype(int).astype("m8[m]"))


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
            "could have the day or the month first. Say which with ",
            _DATE_FORMAT,
            ", such as '%d/%m/%Y %H:%M'.",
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
