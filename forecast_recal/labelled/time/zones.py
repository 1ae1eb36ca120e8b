"""Time zones as files and users write them, and the times on their clocks."""

import datetime
import re
import zoneinfo
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forecast_recal.errors import InputError

# Here GMT+2 is ahead of UTC, as in JavaScript and in speech. pandas and xarray take it for behind.
OFFSET = r"(?:UTC|GMT) ?(?P<sign>[+−-]) ?(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?(?![\d.])"
_REGION = r"\b[A-Z][A-Za-z]+(?:/[A-Z][\w+-]*)+"
_NAME = (
    r"(?-i:\b(?:[CEW]ES?T|MES?Z|(?:[ECMPAHN]|A[ECWK]|NZ)[SD]T|[BIJKL]ST|MSK|SAST|HKT|SGT|BRT|[ECP]PT)\b)"
    r"|\b(?:local|eastern|central|mountain|pacific|european|standard|daylight|summer) time\b"
)
_KEY = re.compile(r"(^|[\W_])(time[\W_]?zone|tz|tzid|(utc|gmt)[\W_]?offset)($|[\W_])", re.IGNORECASE)
_UTC = re.compile(r"(etc/)?(utc|gmt)?z?[ +-]*[0:.]*|nan|none", re.IGNORECASE)  # or nothing at all
_AROUND = np.timedelta64(2, "h")  # The rows this near a clock change show the order and the step.


@cache
def _regions() -> set[str]:
    return {name for name in zoneinfo.available_timezones() if "/" in name}


def exact(text: str) -> datetime.tzinfo | None:
    """The zone that is written as "Europe/Berlin", "UTC+2" or "+02:00"; None for any other text."""
    if re.fullmatch(_REGION, text) and text in _regions():
        return zoneinfo.ZoneInfo(text)
    prefixed = f"UTC{text}" if text.startswith(("+", "-")) else text
    parts = re.fullmatch(OFFSET, prefixed, re.IGNORECASE)
    if parts is None or int(parts["hours"]) > 14:
        return None
    size = datetime.timedelta(hours=int(parts["hours"]), minutes=int(parts["minutes"] or 0))
    return datetime.timezone(size if parts["sign"] == "+" else -size)


def parse(name: str) -> datetime.tzinfo:
    """The option ``timezone``."""
    try:
        return exact(name) or zoneinfo.ZoneInfo("UTC" if name == "utc" else name)
    except (KeyError, ValueError, OSError, TypeError):
        raise InputError(f"{name!r} is not a time zone. Give one such as 'Europe/Berlin'.") from None


def name_of(dtype: object) -> str | None:
    """That of the zone of pandas' dates, as `parse` takes it. Some zones have none."""
    if not isinstance(dtype, pd.DatetimeTZDtype):
        return None
    name = str(getattr(dtype.tz, "key", dtype.tz))
    return name if exact(name) else None


def with_iso_offset(date: str) -> str:
    """A date whose GMT+2 is written as +02:00, at its end."""
    parts = re.search(rf"{OFFSET}(?: ?\([^()]*\))?", date, re.IGNORECASE)  # JavaScript adds the zone's name.
    if parts is None:
        return date
    rest = f"{date[: parts.start()].strip()} {date[parts.end() :].strip()}".strip()
    midnight = "" if ":" in rest else " 00:00"
    return (
        f"{rest}{midnight} {parts['sign'].replace('−', '-')}{parts['hours']:0>2}:{parts['minutes'] or '00'}"
    )


def named_in(text: str) -> str | None:
    """The first zone other than UTC that some words name."""
    regions = [each for each in re.findall(_REGION, text) if each in _regions()]
    others = [each[0] for each in re.finditer(f"{OFFSET}|{_NAME}", text.replace("_", " "), re.IGNORECASE)]
    return next((each for each in (*regions, *others) if not _UTC.fullmatch(each)), None)


def is_key(key: object) -> bool:
    """Whether a title or an attribute's name is one for a zone."""
    return bool(_KEY.search(str(key)))


def named_by(key: object, value: object) -> str | None:
    """The zone other than UTC in an entry such as ``utc_offset: 2``, as `exact` takes it where possible."""
    text = str(value).strip()
    if not is_key(key) or _UTC.fullmatch(text):
        return None
    if re.fullmatch(r"[+-]?\d\d?(\.0)?", text):
        text = f"UTC{int(float(text)):+}"
    return text if exact(text) else named_in(text) or f"{key} {text}"


def the_one(mentioned: Iterable[str | None]) -> str | None:
    """The zone among those that a file mentions, if just one is exact."""
    found = {each for each in mentioned if each and exact(each)}
    return found.pop() if len(found) == 1 else None


def from_clock(clock: NDArray[Any], zone: datetime.tzinfo, series: Any) -> NDArray[Any]:
    """In UTC. NaT for a time that the clocks skip, or that the order of its rows does not place.

    The frame `series` has the columns that tell the rows' series apart.
    """
    early, late = (
        pd.DatetimeIndex(clock)
        .tz_localize(zone, ambiguous=np.full(len(clock), is_summer), nonexistent="NaT")
        .tz_convert(None)
        .to_numpy("M8[ns]")
        for is_summer in (True, False)
    )
    early, late = np.minimum(early, late), np.maximum(early, late)
    is_double = early < late
    result = np.where(is_double, np.datetime64("NaT", "ns"), early)
    for week in np.unique(early[is_double].astype("M8[W]")):
        changing = early[is_double & (early.astype("M8[W]") == week)]
        rows = np.flatnonzero((late >= changing.min() - _AROUND) & (early <= changing.max() + _AROUND))
        keys = [np.zeros(len(rows)), *(series[title].to_numpy()[rows] for title in series)]
        for places in pd.Series(rows).groupby(keys, sort=False, dropna=False).indices.values():
            own = rows[places]
            if is_double[own].any() and (found := _in_order(early[own], late[own])) is not None:
                result[own] = found
    return result


def _in_order(early: NDArray[Any], late: NDArray[Any]) -> NDArray[Any] | None:
    """The one reading of a series' rows in which time runs forward, or else backward."""
    forward = _readings(early, late)
    backward = [each[::-1] for each in _readings(early[::-1], late[::-1])]
    readings = forward or backward
    if len(readings) > 1 and len(early) > 1:  # The rows begin or end in the hour, or skip part of it.
        steps = [np.unique(np.abs(np.diff(each))) for each in readings]
        least = min(own.min() for own in steps)
        readings = [each for each, own in zip(readings, steps, strict=True) if own.max() == least]
    return readings[0] if len(readings) == 1 else None


def _readings(early: NDArray[Any], late: NDArray[Any]) -> list[NDArray[Any]]:
    """Those that ascend, with the clocks going back before one of the rows."""
    each = np.unique([np.concatenate([early[:k], late[k:]]) for k in range(len(early) + 1)], axis=0)
    return [own for own in each if (own[1:] > own[:-1]).all()]
