"""Times from a table's cells, and their zone.

What could be read two ways is refused. A zone that the table names is never passed over in silence.
"""

import datetime
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast_recal.errors import Argument, InputError, note
from forecast_recal.io.read_options import TIMEZONE, ask_for_zone
from forecast_recal.io.tables.cells import MISSING, MONTHS, YEAR_LAST, Coded, distinct_text, single_spaced
from forecast_recal.io.tables.columns import TIME_ROLES, Column, simplify
from forecast_recal.io.tables.sorted_columns import sort_columns
from forecast_recal.io.tables.table import Table
from forecast_recal.labelled.labels import show_labels
from forecast_recal.labelled.time import zones

_DATE_FORMAT = Argument.named("date_format")
_HOURS_OF_A_DAY = 24  # Fewer times cannot show that a table has the same rows on every day.
_HOUR = np.timedelta64(1, "h")
_SMALL_COUNT = re.compile(r"-?\d{1,4}(\.0)?")
_COUNT = re.compile(r"-?\d{1,7}(\.0)?")
_YEAR_AND_MORE = re.compile(r"(19|20)\d{4,}(\.0)?")  # as in 202401
_PLAIN_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[ T][\d:.]+)?")
_END_OF_DAY = r"[ T]24:00(?::00)?(?![:.\d])"
_ZONE = r"\d:?\d\d(?:\.\d+)? ?(?:[AP]M )?(?:Z|[+-]\d(?:\d|\d?:?\d\d)?)$"
_OFFSET = r"([+-])(\d\d??):?(\d\d)?$"
_NAME_AFTER_OFFSET = r"(:\d\d ?[+-]\d\d:?\d\d) ?(?:\[.*\]|\(.*\)|[A-Z]{3,5})$"  # as in +02:00[Europe/Berlin]
_DATE_WORD = re.compile(
    rf"({MONTHS}|MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*|[AP]M|H|ST|ND|RD|TH|AT|OF|T|Z|UTC|GMT"
)
_ABOUT_THE_TIMES = re.compile(r"^\W*(all )?(local )?(times?|timestamps?|dates|hours)\b", re.IGNORECASE)
_IN_UTC = re.compile(r"\b(UTC|GMT)\b(?! ?[+−-])")


class TimeColumn(NamedTuple):
    """A column of times, as datetime64; or as numbers, where they are years or a count."""

    utc: NDArray[Any]
    clock: NDArray[Any]  # as the local clock showed them

    def at(self, places: NDArray[np.intp]) -> "TimeColumn":
        return TimeColumn(self.utc[places], self.clock[places])


def dates(
    table: Table, title: str, timezone: str | None, *, local: bool = False, keys: Sequence[str] = ()
) -> tuple[NDArray[np.intp], TimeColumn]:
    """Where each row's time stands among a column's times, and those.

    `local` times are known not to be in UTC, so they need an offset or a `timezone`.
    The other columns `keys` tell apart the series whose rows follow one another in time.
    """
    codes, result, offsets = _as_written(table, title)
    zoned = ~np.isnat(offsets)
    if result.dtype.kind != "M":
        return codes, TimeColumn(result, result)
    if timezone is None and (local or zoned.any()):
        reason = "its title names one" if local else "other rows have one"
        problem = f"has no time zone, though {reason}. Give it with "
        table.refuse_any(title, ~zoned, problem, TIMEZONE, ".", codes=codes)
    if timezone is None:
        if not zoned.any() and (mention := next(filter(None, _mentioned_zones(table)), None)):
            raise ask_for_zone(table.path, mention)
        clock = result.copy()
        clock[zoned] += offsets[zoned]
        return codes, TimeColumn(result, clock)
    zone = zones.parse(timezone)
    utc = result[codes]  # by row, since their order places the hour that comes twice
    is_clock = ~zoned[codes]
    utc[is_clock] = _from_clock(utc[is_clock], zone, table.frame.loc[is_clock, list(keys)], table.path)
    problem = f"falls in a clock change in {timezone}. Add its offset, such as +01:00."
    table.refuse_any(title, np.isnat(utc), problem)
    codes, utc = Coded.of(utc)
    on_clock = pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone).tz_localize(None)
    return codes, TimeColumn(utc, on_clock.to_numpy("M8[ns]"))


def _as_written(table: Table, title: str) -> tuple[NDArray[np.intp], NDArray[Any], NDArray[Any]]:
    """Each row's place among a column's times; those, in UTC if they have offsets; and any offsets."""
    codes, texts = distinct_text(table.frame[title], single_spaced)
    cells = pd.Series(texts, dtype=object)
    date_format = None if table.frame[title].dtype.kind == "M" else table.options.date_format
    refuse_any = partial(table.refuse_any, title, codes=codes)
    refuse_any(cells == "", "is empty, but every row needs a time. Fill it in, or remove the row.")
    offsets = np.full(len(cells), np.timedelta64("NaT", "m"))
    if date_format is not None:
        zoned = np.full(len(cells), "%z" in date_format.lower())
    elif _are_counts(texts, table):
        return codes, cells.to_numpy(float).astype(int), offsets
    elif all(map(_PLAIN_ISO.fullmatch, cells.values)):
        zoned = np.zeros(len(cells), bool)
    else:
        cells = _as_iso(cells, refuse_any)
        zoned = cells.str.contains(rf"[ T].*{_ZONE}").to_numpy(bool)

    result = np.full(len(cells), np.datetime64("NaT", "ns"))
    result[zoned] = _parsed(cells[zoned], date_format, has_zone=True)
    result[~zoned] = _parsed(cells[~zoned], date_format, has_zone=False)
    names_zone = np.isnat(result)
    names_zone[names_zone] = [zones.named_in(text) is not None for text in texts[names_zone]]
    problem = "names its zone in a way that is not read. Write the offset, as in 2020-01-31 12:00+01:00."
    refuse_any(names_zone & (date_format is None), problem)
    problem = "is not a date. Write it as 2020-01-31 12:00, or give its form with "
    may_count = all(map(_COUNT.fullmatch, texts)) and not all(map(_YEAR_AND_MORE.fullmatch, texts))
    ending = ". If it counts steps, title the valid time ds." if may_count else ". Remove any row of totals."
    refuse_any(np.isnat(result), problem, _DATE_FORMAT, ending)
    offsets[zoned] = _offsets(cells[zoned])
    return codes, result, offsets


def _are_counts(cells: NDArray[Any], table: Table) -> bool:
    """Large numbers may be a spreadsheet's dates, unless small ones lead up to them or Nixtla wrote them."""
    if not all(map(_COUNT.fullmatch, cells)) or all(map(_YEAR_AND_MORE.fullmatch, cells)):
        return False
    return "ds" in table.titles or "cutoff" in table.titles or any(map(_SMALL_COUNT.fullmatch, cells))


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
    parts = cells.str.extract(YEAR_LAST).astype(float)
    day_first, month_first = (parts[0] > 12).any(), (parts[1] > 12).any()
    if day_first == month_first:
        refuse_any(
            parts[0].notna() & (parts[0] != parts[1]),
            "could have the day or the month first. Say which with ",
            _DATE_FORMAT,
            ", such as '%d/%m/%Y %H:%M'.",
        )
    cells = cells.str.replace(YEAR_LAST, r"\3-\2-\1" if day_first else r"\3-\1-\2", regex=True)
    return cells.map(_from_words)


def _from_words(cell: str) -> str:
    """A date with a month's name or a 12-hour clock; other text is left for the ISO parser to refuse."""
    named = re.search(rf"\b({MONTHS})", cell)
    twelve = re.match(r"\d{4}-\d\d?-\d\d? .*[AP]M ?(Z|[+-][\d:]+)?$", cell)
    words = re.findall("Z[+-]|[A-Z]+", cell)  # pandas would pass over an unknown one, such as the zone CEST.
    if (named or twelve) and re.search(r"\b\d{4}\b", cell) and all(map(_DATE_WORD.fullmatch, words)):
        with suppress(ValueError):
            return str(pd.Timestamp(cell).isoformat())
        return cell
    return cell if re.match(r"\d{4}-\d\d?(-|$)|\d{8}($|[T ])", cell) else ""


def _parsed(cells: Any, date_format: str | None, *, has_zone: bool) -> NDArray[np.datetime64]:
    """In UTC if the cells have a zone. NaT where one is no date."""
    ends_day = cells.str.contains(_END_OF_DAY).to_numpy(bool)
    cells = cells.mask(ends_day, cells[ends_day].str.replace("24:00", "00:00"))
    try:
        stamps = pd.to_datetime(cells, format=date_format or "ISO8601", errors="coerce", utc=has_zone)
        parsed = pd.DatetimeIndex(stamps)
    except (ValueError, re.error) as error:
        raise InputError(f"The date format {date_format!r} cannot be used: {error}") from None
    # Only whole years that a count of nanoseconds reaches
    parsed = parsed.where((parsed.year > pd.Timestamp.min.year) & (parsed.year < pd.Timestamp.max.year))
    if has_zone:
        parsed = parsed.tz_convert(None)
    return np.asarray(parsed.to_numpy("M8[ns]") + ends_day * np.timedelta64(1, "D"))


def _offsets(cells: Any) -> NDArray[np.timedelta64]:
    sign, hours, minutes = (column for _, column in cells.str.extract(_OFFSET).items())
    size = 60 * hours.astype(float).fillna(0) + minutes.astype(float).fillna(0)
    return np.asarray(np.where(sign == "-", -size, size).astype(int).astype("m8[m]"))


def _from_clock(clock: NDArray[Any], zone: datetime.tzinfo, series: Any, path: Path) -> NDArray[Any]:
    """As `zones.from_clock`, but also for a table with 24 rows on the day that has 25 hours."""
    placed = zones.from_clock(clock, zone, series)
    is_open = np.isnat(placed)
    if is_open.any() and _come_once(np.unique(clock[is_open]), clock):
        placed[is_open] = _in_summer_time(clock[is_open], zone)
        shown = show_labels(np.unique(clock[is_open]))
        note(f"In {path}, the hour that the clocks repeat comes once: {shown}. It counts as the first.")
    return placed


def _in_summer_time(clock: NDArray[Any], zone: datetime.tzinfo) -> NDArray[Any]:
    """In UTC, with a time that comes twice as the first of the two. NaT for one that the clocks skip."""
    is_summer = np.ones(len(clock), bool)
    placed = pd.DatetimeIndex(clock).tz_localize(zone, ambiguous=is_summer, nonexistent="NaT")
    return np.asarray(placed.tz_convert(None).to_numpy("M8[ns]"))


def _come_once(chosen: NDArray[Any], clock: NDArray[Any]) -> bool:
    """Whether some times have no more rows than the hours beside them, as with 24 rows on every day."""
    counts = pd.Series(clock).value_counts()
    before, own, after = (counts.reindex(chosen + k * _HOUR, fill_value=0).to_numpy() for k in (-1, 0, 1))
    return len(counts) >= _HOURS_OF_A_DAY and bool((own <= np.maximum(before, after)).all())


def without_skipped_hour(table: Table) -> Table:
    """Without the rows that some tables keep for the hour that the clocks skip, to have 24 on every day.

    One that has values stays, to be refused, unless the next hour is there too. It may stand for that hour.
    """
    is_skipped, may_go = np.zeros((2, len(table.frame)), bool)
    for each in table.having(*TIME_ROLES):
        if (zone := zone_of(table, each)) is None:
            continue
        codes, clock, offsets = _as_written(table, each.title)
        if clock.dtype.kind == "M":
            own = np.isnat(offsets) & np.isnat(_in_summer_time(clock, zones.parse(zone)))
            is_skipped |= own[codes]
            may_go |= (own & np.isin(clock + _HOUR, clock) & (len(clock) >= _HOURS_OF_A_DAY))[codes]
    if not is_skipped.any():
        return table
    measured = [each.title for each in sort_columns(table, needs_time=False).measured]
    skipped = table.frame.loc[is_skipped, measured]
    is_empty = is_skipped.copy()
    is_empty[is_skipped] = skipped.map(lambda cell: str(cell).strip().lower() in MISSING).all(axis=1)
    if (may_go & ~is_empty).any():
        note(f"In {table.path}, the rows for the hour that the clocks skip are left out, with their values.")
    return replace(table, frame=table.frame[~(is_empty | may_go)])


def zone_of(table: Table, column: Column) -> str | None:
    """A title such as "time (UTC)" or "time (UTC+2)" overrides the option."""
    if simplify(column.title).endswith(("_utc", "_gmt")):
        return "UTC"
    return column.units if zones.exact(column.units or "") else table.options.timezone


def with_stated_zone(table: Table) -> Table:
    """With the zone that it names as its option ``timezone``, unless that is given."""
    return table.with_options(timezone=table.options.timezone or zones.the_one(_mentioned_zones(table)))


def _mentioned_zones(table: Table) -> Iterator[str | None]:
    """Its mentions of zones. One that may be about something else has words added, so is not exact."""
    about_times = filter(_ABOUT_THE_TIMES.search, table.notes)
    if any(_IN_UTC.search(line) and not zones.named_in(line) for line in about_times):
        return
    for line in table.notes:
        entry = re.fullmatch(r"\W*([\w ]+?) *[:=,;\t] *([^,;\t]*)[,;\s]*", line)
        if entry and zones.is_key(entry[1]):
            yield zones.named_by(entry[1], entry[2])
        elif zone := zones.named_in(line):
            is_clear = _ABOUT_THE_TIMES.search(line) and not _IN_UTC.search(line)
            yield zone if is_clear else f"{zone}, in: {line.strip()}"
    for key, value in table.frame.attrs.items():
        yield zones.named_by(key, value)
    for each in table.columns:
        column = table.frame[each.title]
        first = str(column.iloc[0])
        yield zones.named_in(each.title if each.role else each.units or "")  # LST may be a temperature.
        if zones.is_key(each.title):
            cells = column.dropna().unique()
            named = [zones.named_by(each.title, cell) for cell in cells]
            yield from named if len(cells) == 1 else (zone and f"{zone}, among others" for zone in named)
        elif (zones.exact(first) or each.name == "zone") and (zone := zones.named_in(first)):
            yield f"{zone}, in the column {each.title}"
