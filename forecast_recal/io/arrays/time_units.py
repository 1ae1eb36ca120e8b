"""The times of a NetCDF file or a Zarr store, and any zone that it names in ways that CF does not know.

Units such as "hours since 2020-01-01 6" are read as CF (section 4.4) and UDUNITS read them. pandas and cftime
skip what they do not know in such a date, or take its offset for the time of day. So the date is read here,
and they are given it in full.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal.errors import InputError
from forecast_recal.io.read_options import ask_for_zone
from forecast_recal.labelled import units
from forecast_recal.labelled.attributes import ZONE
from forecast_recal.labelled.roles import Dims, find_roles
from forecast_recal.labelled.time import times, zones

_SINCE = re.compile(r"\s*(.+?)(?:\s+(?:since|after|from|ref)\s|\s*@)\s*(.+?)\s*", re.IGNORECASE)
_DATES = (
    r"(?P<year>[+-]?\d{1,4})-(?P<month>\d\d?)(?:-(?P<day>\d\d?))?(?!\d)",
    r"(?P<year>\d{4})[/.](?P<month>\d\d?)[/.](?P<day>\d\d?)(?!\d)",
    r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)",
    r"(?P<year>\d{4})(?P<month>\d\d)?$",
)
# CF has no dates that end in the year. These are the ones that can be read in one way only.
_YEAR_LAST = re.compile(
    r"((\d\d?[ -]?)?[a-z]{3,}[ ,-]*(\d\d?[ ,-]+)?|(\d\d?)[-/.]\4[-/.])\d{4}", re.IGNORECASE
)
_CLOCKS = (
    r"(?:\s+|[T_])(?P<hour>\d\d?):(?P<minute>\d\d?)(?::(?P<second>\d\d?)(?P<fraction>\.\d*)?)?",
    r"(?:\s+|[T_])?(?P<hour>\d\d)(?P<minute>\d\d)(?:(?P<second>\d\d)(?P<fraction>\.\d*)?)?",
    r"(?:\s+|[T_])?(?P<hour>\d\d?)(?!\d)",
)
_OFFSET = re.compile(r"(?:\s*(?P<sign>[+-])|\s+)(?P<hours>\d\d??)(?::(?P<minutes>\d\d?)|(?P<packed>\d\d))?\b")
_UTC = re.compile(r"\(?(z|zulu|ut|utc|gmt)( ?[+-] ?0[0:]*)?\)?", re.IGNORECASE)
# The units that xarray knows
_USUAL = ("day", "hour", "minute", "second", "millisecond", "microsecond", "nanosecond")


def as_dates(variable: xr.Variable) -> xr.Variable | None:
    """None unless it counts from a date. Times that cannot be decoded stay numbers.

    The units in its encoding end in an offset if they state one, or else in the zone that they name.
    """
    stated = _SINCE.fullmatch(str(variable.attrs.get("units", "")))
    if variable.dtype.kind not in "iuf" or stated is None:
        return None
    with suppress(ValueError, OverflowError, TypeError):
        return _decoded(variable.to_base_variable(), stated[1], *_reference_time(stated[2]))
    return variable if times.counts_from_a_date(variable) else None  # Such as "degrees from north"


def refuse_undecoded(data: xr.DataArray, dims: Dims, path: Path) -> None:
    """Raise if the times that it is laid out by could not be read."""
    undecoded = [name for name, each in data.coords.variables.items() if times.counts_from_a_date(each)]
    for name in undecoded:
        roles, attrs = find_roles(data, dims), data[name].attrs
        if name in (roles.time, roles.valid):
            raise InputError(
                f"In {path}, {name!r} has the units {attrs['units']!r} and the calendar "
                f"{attrs.get('calendar', 'standard')!r}, which give no clear dates. Write its units as in "
                "'hours since 2020-01-31 06:00:00 +01:00', with a date of one of CF's calendars."
            )


def _decoded(counts: xr.Variable, unit: str, origin: str, zone: str) -> xr.Variable:
    is_in_months = times.months_in(unit) is not None
    if is_in_months or unit.lower().removesuffix("s") in _USUAL:
        unit = unit.lower()
    elif (seconds := times.seconds_in(unit) or _seconds_in(unit)) is not None:
        counts = xr.Variable(counts.dims, counts.values.astype(float) * seconds, counts.attrs)
        unit = "seconds"
    counts.attrs = counts.attrs | {"units": f"{unit} since {origin}"}
    if str(counts.attrs.get("calendar")) in ("360", "365"):  # as the IRI Data Library writes them
        counts.attrs["calendar"] = f"{counts.attrs['calendar']}_day"
    if is_in_months:
        return times.decode_months(counts)
    dates: xr.Variable = xr.coders.CFDatetimeCoder().decode(counts).compute()
    dates.encoding["units"] = f"{unit} since {origin} {zone}".strip()
    return dates


def _seconds_in(unit: str) -> float | None:
    """For one such as "3 hours". A common year is left to cftime, which has it only without leap years."""
    found = None if "year" in unit else units.conversion(unit, "s")
    return None if found is None else found.factor


def _reference_time(text: str) -> tuple[str, str]:
    """In full, with any offset; and the zone that it names in its place. Raises ValueError if unclear."""
    if year_last := _YEAR_LAST.match(text):
        text = f"{pd.Timestamp(year_last[0]):%Y-%m-%d}{text[year_last.end() :]}"
    date, rest = _leading(_DATES, text)
    clock, rest = _leading(_CLOCKS, rest)
    if not date:
        raise ValueError(text)
    year = int(date["year"])
    month, day = (int(date.get(key, 1)) for key in ("month", "day"))
    hour, minute, second = (int(clock.get(key, 0)) for key in ("hour", "minute", "second"))
    fraction = clock.get("fraction", "").rstrip("0").removesuffix(".")
    full = f"{'-' * (year < 0)}{abs(year):04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}{fraction}"

    offset = _OFFSET.match(rest)
    zone = rest[offset.end() if offset else 0 :].strip()
    is_utc = bool(_UTC.fullmatch(zone))
    if zone and not is_utc and not zones.named_in(zone):
        raise ValueError(text)
    if offset is None:
        return (f"{full}+00:00", "") if is_utc else (full, zone)
    hours, minutes = int(offset["hours"]), int(offset["minutes"] or offset["packed"] or 0)
    if (hours or minutes) and not clock:  # To CF that is an offset, and to UDUNITS a time of day.
        raise ValueError(text)
    if hours > 23 or minutes > 59:
        raise ValueError(text)
    return f"{full}{offset['sign'] or '+'}{hours:02}:{minutes:02}", ""


def _leading(patterns: tuple[str, ...], text: str) -> tuple[dict[str, str], str]:
    """The fields of the first pattern with which the text begins, and the text that is left."""
    for pattern in patterns:
        if found := re.match(pattern, text, re.IGNORECASE):
            fields = {key: value for key, value in found.groupdict().items() if value}
            return fields, text[found.end() :]
    return {}, text


def in_utc(dataset: xr.Dataset, path: Path, timezone: str | None) -> xr.Dataset:
    """With its times moved from the zone that it names, or from the `timezone` that the user gives for that.

    CF gives a zone only as an offset that ends the units of a time, such as +02:00, and xarray applies that.
    """
    holders = (dataset, *dataset.data_vars.values())
    mentioned = [zones.named_by(*entry) for each in holders for entry in each.attrs.items()]
    timed = {name: each.variable for name, each in dataset.coords.items() if " since " in _units(each)}
    for name, own in timed.items():
        stated = _units(own)
        if re.search(zones.OFFSET, stated) and zones.named_in(stated):
            raise InputError(
                f"In {path}, {name!r} has the units {stated!r}, whose offset libraries read in opposite "
                f"ways. Write them as {zones.with_iso_offset(stated)!r} if the clock is that far from UTC."
            )
        if re.search(r"\d[+-]\d\d:\d\d$", stated):
            return dataset
        mentioned += [zones.named_in(stated), *(zones.named_by(*entry) for entry in own.attrs.items())]
    if not timed or not any(mentioned):
        return dataset
    zone = timezone or zones.the_one(mentioned)
    moved = {name: _from_clock(own, zone) for name, own in timed.items()}
    if any(each is None for each in moved.values()):
        raise ask_for_zone(path, next(filter(None, mentioned)))
    dataset = dataset.assign_coords(moved)
    for name in moved:
        dataset[name].encoding[ZONE] = zone
    dataset.attrs = _without_zones(dataset.attrs)  # A result carries them on, and is in UTC.
    for variable in dataset.variables.values():
        variable.attrs = _without_zones(variable.attrs)
    return dataset


def _units(dates: xr.DataArray | xr.Variable) -> str:
    return str(dates.encoding.get("units", ""))


def _from_clock(dates: xr.Variable, zone: str | None) -> xr.Variable | None:
    """None where that cannot be done, as for a time that the clocks skip."""
    if zone is None or dates.dtype.kind != "M":
        return dates if zone == "UTC" else None
    clock = dates.values.ravel()
    utc = zones.from_clock(clock, zones.parse(zone), pd.DataFrame()).reshape(dates.shape)
    is_placed = np.isnat(utc).sum() == np.isnat(clock).sum()
    return xr.Variable(dates.dims, utc, dates.attrs) if is_placed else None


def _without_zones(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in attrs.items() if not zones.is_key(key)}
