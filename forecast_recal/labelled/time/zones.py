"""Time zones as files and users write them."""

import datetime
import re
import zoneinfo
from functools import cache

from forecast_recal.errors import InputError

# Here GMT+2 is ahead of UTC, as in JavaScript and in speech. pandas and xarray take it for behind.
OFFSET = r"(?:UTC|GMT) ?(?P<sign>[+-]) ?(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?(?![\d.])"
_REGION = r"\b[A-Z][A-Za-z]+(?:/[A-Z][\w+-]*)+"
_NAME = (
    r"(?-i:\b(?:[CEW]ES?T|MES?Z|(?:[ECMPAHN]|A[ECWK]|NZ)[SD]T|[BIJKL]ST|MSK|SAST|HKT|SGT|BRT|[ECP]PT)\b)"
    r"|\b(?:local|eastern|central|mountain|pacific|european|standard|daylight|summer) time\b"
)
_KEY = re.compile(r"(^|[\W_])(time[\W_]?zone|tz|tzid|(utc|gmt)[\W_]?offset)($|[\W_])", re.IGNORECASE)
_UTC = re.compile(r"(etc/)?(utc|gmt)?z?[ +-]*[0:.]*|nan|none", re.IGNORECASE)  # or nothing at all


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
    return datetime.timezone(-size if parts["sign"] == "-" else size)


def parse(name: str) -> datetime.tzinfo:
    """The option ``timezone`` of the readers."""
    try:
        return exact(name) or zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError, TypeError):
        raise InputError(f"{name!r} is not a time zone. Give one such as 'Europe/Berlin'.") from None


def with_iso_offset(date: str) -> str:
    """A date whose GMT+2 is written as +02:00, at its end."""
    parts = re.search(rf"{OFFSET}(?: ?\([^()]*\))?", date, re.IGNORECASE)  # JavaScript adds the zone's name.
    if parts is None:
        return date
    rest = f"{date[: parts.start()].strip()} {date[parts.end() :].strip()}".strip()
    midnight = "" if ":" in rest else " 00:00"
    return f"{rest}{midnight} {parts['sign']}{parts['hours']:0>2}:{parts['minutes'] or '00'}"


def named_in(text: str) -> str | None:
    """The first zone other than UTC that some words name."""
    regions = [each for each in re.findall(_REGION, text) if each in _regions()]
    others = [each[0] for each in re.finditer(f"{OFFSET}|{_NAME}", text.replace("_", " "), re.IGNORECASE)]
    return next((each for each in (*regions, *others) if not _UTC.fullmatch(each)), None)


def is_key(key: object) -> bool:
    """Whether a title or an attribute's name is one for a zone."""
    return bool(_KEY.search(str(key)))


def named_by(key: object, value: object) -> str | None:
    """The zone other than UTC in an entry such as ``utc_offset: 2``."""
    is_named = is_key(key) and not _UTC.fullmatch(str(value).strip())
    return f"{key} {value}" if is_named else None
