"""Times from a table's cells. What could be read two ways is refused."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast_recal.errors import Argument, InputError
from forecast_recal.io.tables.cells import MISSING, distinct_text, single_spaced
from forecast_recal.io.tables.codes import Coded
from forecast_recal.io.tables.sorted_columns import sort_columns
from forecast_recal.io.tables.stated_zones import TIMEZONE, refuse_unread_zone
from forecast_recal.io.tables.table import Table
from forecast_recal.labelled.time import zones

_DATE_FORMAT = Argument.named("date_format")
_FIRST_YEAR, _LAST_YEAR = 1678, 2261  # the whole years that a count of nanoseconds reaches
_SMALL_COUNT = re.compile(r"-?\d{1,4}(\.0)?")
_COUNT = re.compile(r"-?\d{1,7}(\.0)?")
_YEAR_AND_MORE = re.compile(r"(19|20)\d{4,}(\.0)?")  # as in 202401
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[ T][\d:.]+)?")
_YEAR_LAST = r"^(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4})\b,?"
_ZONE = r"\d:?\d\d(?:\.\d+)? ?(?:[AP]M )?(?:Z|[+-]\d(?:\d|\d?:?\d\d)?)$"
_OFFSET = r"([+-])(\d\d??):?(\d\d)?$"
_NAME_AFTER_OFFSET = r"(:\d\d ?[+-]\d\d:?\d\d) ?(?:\[.*\]|\(.*\)|[A-Z]{3,5})$"  # as in +02:00[Europe/Berlin]
_MONTHS = "JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC"
_DATE_WORD = re.compile(
    rf"({_MONTHS}|MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|[AP]M|H|ST|ND|RD|TH|AT|OF|T|Z|UTC|GMT"
)
_ANY_DATE = re.compile(
    rf"(19|20)\d\d([-/.][01]?\d\b|Q[1-4])|{_YEAR_LAST}|.*\b({_MONTHS})[A-Z]*\b.*\b\d{{4}}\b", re.IGNORECASE
)


class Dates(NamedTuple):
    """A column of times, as datetime64; or as numbers, where they are years or a count."""

    utc: NDArray[Any]
    clock: NDArray[Any]  # as the local clock showed them

    def at(self, places: NDArray[np.intp]) -> "Dates":
        return Dates(self.utc[places], self.clock[places])


def are_dates(labels: Iterable[Any]) -> bool:
    """Whether all of a column's labels look like dates."""
    return all(_ANY_DATE.match(str(each)) for each in labels)


def dates(
    table: Table, title: str, timezone: str | None, *, local: bool, keys: Sequence[str]
) -> tuple[NDArray[np.intp], Dates]:
    """Where each row's time stands among a column's times, and those.

    `local` times are known not to be in UTC, so they need an offset or a `timezone`.
    The other columns `keys` tell apart the series whose rows follow one another in time.
    """
    codes, texts = distinct_text(table.frame[title], single_spaced)
    cells = pd.Series(texts, dtype=object)
    date_format = None if table.frame[title].dtype.kind == "M" else table.options.date_format
    refuse_any = partial(table.refuse_any, title, codes=codes)
    refuse_any(cells == "", "is empty, but every row needs a time. Fill it in, or remove the row.")
    if date_format is not None:
        zoned = np.full(len(cells), "%z" in date_format.lower())
    elif _are_counts(texts, table):
        numbers = cells.to_numpy(float).astype(int)
        return codes, Dates(numbers, numbers)
    elif all(map(_PLAIN_ISO.fullmatch, cells.values)):
        zoned = np.zeros(len(cells), bool)
    else:
        cells = _as_iso(cells, refuse_any)
        zoned = cells.str.contains(rf"[ T].*{_ZONE}").to_numpy(bool)
    if timezone is None and (local or zoned.any()):
        reason = "its title names one" if local else "other rows have one"
        refuse_any(~zoned, f"has no time zone, though {reason}. Give it with ", TIMEZONE, ".")

    result = np.full(len(cells), np.datetime64("NaT", "ns"))
    result[zoned] = _parsed(cells[zoned], date_format, has_zone=True)
    result[~zoned] = _parsed(cells[~zoned], date_format, has_zone=False)
    names_zone = np.isnat(result)
    names_zone[names_zone] = [zones.named_in(text) is not None for text in texts[names_zone]]
    problem = "names its zone in a way that is not read. Write the offset, as in 2020-01-31 12:00+01:00."
    refuse_any(names_zone & (date_format is None), problem)
    problem = "is not a date. Write it as 2020-01-31 12:00, or give its form with "
    refuse_any(np.isnat(result), problem, _DATE_FORMAT, ".")
    if timezone is None:
        if not zoned.any():
            refuse_unread_zone(table)
        clock = result.copy()
        clock[zoned] += _offsets(cells[zoned])
        return codes, Dates(result, clock)
    zone = zones.parse(timezone)
    utc = result[codes]  # by row, since their order places the hour that comes twice
    is_clock = ~zoned[codes]
    utc[is_clock] = zones.from_clock(utc[is_clock], zone, table.frame.loc[is_clock, list(keys)])
    problem = f"falls in a clock change in {timezone}. Add its offset, such as +01:00."
    table.refuse_any(title, np.isnat(utc), problem)
    codes, utc = Coded.of(utc)
    on_clock = pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone).tz_localize(None)
    return codes, Dates(utc, on_clock.to_numpy("M8[ns]"))


def _are_counts(cells: NDArray[Any], table: Table) -> bool:
    """Large numbers may be a spreadsheet's dates, unless small ones lead up to them, or ds counts steps."""
    if not all(map(_COUNT.fullmatch, cells)) or all(map(_YEAR_AND_MORE.fullmatch, cells)):
        return False
    return any(map(_SMALL_COUNT.fullmatch, cells)) or any(each.name == "ds" for each in table.columns)


def without_skipped_hour(table: Table) -> Table:
    """Without the empty rows that some tables keep for the hour that the clocks skip in spring."""
    if table.options.timezone is None:
        return table
    is_kept, zone = np.ones(len(table.frame), bool), zones.parse(table.options.timezone)
    for each in (each for each in table.columns if each.role in ("valid", "clock")):
        codes, found = dates(table, each.title, "UTC", local=False, keys=())
        if found.utc.dtype.kind == "M":
            is_summer = np.ones(len(found.utc), bool)
            on_clock = pd.DatetimeIndex(found.utc).tz_localize(zone, ambiguous=is_summer, nonexistent="NaT")
            is_kept &= on_clock.notna()[codes]
    if not is_kept.all():
        measured = [each.title for each in sort_columns(table, needs_time=False).measured]
        skipped = table.frame.loc[~is_kept, measured]
        is_kept[~is_kept] = ~skipped.map(lambda cell: str(cell).strip().lower() in MISSING).all(axis=1)
    return replace(table, frame=table.frame[is_kept])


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


def _as_iso(cells: Any, refuse_any: Callable[..., None]) -> Any:
    """Respell the dates that have one reading as ISO 8601."""
    cells = cells.map(zones.with_iso_offset).str.upper()
    cells = cells.str.replace(_NAME_AFTER_OFFSET, r"\1", regex=True)
    cells = cells.str.replace(r" ?(UTC|GMT)$", "Z", regex=True)
    cells = cells.str.replace(r"^(\d{4})[./](\d\d?)[./](\d\d?)\b", r"\1-\2-\3", regex=True)
    # pandas writes quarters as 2024Q1, and weeks as 2024-01-01/2024-01-07. Each counts from its start.
    cells = cells.str.replace(r"^(\d{4})Q([1-4])$", lambda m: f"{m[1]}-{3 * int(m[2]) - 2:02}", regex=True)
    cells = cells.str.replace(r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$", r"\1", regex=True)
    compact = r"^((?:19|20)\d\d)(\d\d)(\d\d)(\d\d)(\d\d)?(\d\d)?$"
    cells = cells.str.replace(compact, lambda m: "{}-{}-{} {}:{}:{}".format(*m.groups("00")), regex=True)
    parts = cells.str.extract(_YEAR_LAST).astype(float)
    day_first, month_first = (parts[0] > 12).any(), (parts[1] > 12).any()
    if day_first == month_first:
        refuse_any(
            parts[0].notna() & (parts[0] != parts[1]),
            "could have the day or the month first. Say which with ",
            _DATE_FORMAT,
            ", such as '%d/%m/%Y %H:%M'.",
        )
    cells = cells.str.replace(_YEAR_LAST, r"\3-\2-\1" if day_first else r"\3-\1-\2", regex=True)
    return cells.map(_from_words)


def _from_words(cell: str) -> str:
    """A date with a month's name or a 12-hour clock; other text is left for the ISO parser to refuse."""
    named = re.search(rf"\b({_MONTHS})", cell)
    twelve = re.match(r"\d{4}-\d\d?-\d\d? .*[AP]M ?(Z|[+-][\d:]+)?$", cell)
    # pandas would pass over another word, such as the zone CEST.
    complete = re.search(r"\b\d{4}\b", cell) and all(
        map(_DATE_WORD.fullmatch, re.findall("Z[+-]|[A-Z]+", cell))
    )
    if (named or twelve) and complete:
        try:
            return str(pd.Timestamp(cell).isoformat())
        except ValueError:
            return cell
    return cell if re.match(r"\d{4}-\d\d?(-|$)|\d{8}($|[T ])", cell) else ""
