"""Units as CF and forecasters write them, read by Pint with the help of ``units.toml``."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

_LETTER = r"[^\W\d¹²³]"
_WORD = re.compile(rf"(?![eE][+-]?\d){_LETTER}+")  # but not the exponent of a number
_REWRITES = {  # from the grammar of UDUNITS to that of Pint, in turn
    r"/ *(\d+) *(h|hr|hours|d|days|min)$": r"/(\1 \2)",  # as in mm/6h
    r"(?i)\b(deg|degrees?) +(?=[a-z])": r"\1_",
    r"(?<=[^\W\d]|\))[.·](?=[^\W\d]|\()": " ",  # products, as in m.s
    r"(?<=\d)[.·](?![eE][+-]?\d)(?=[^\W\d])": " ",  # as in m2.s
    r"(?<=[^\W\d])-(?=[^\W\d])": " ",  # as in N-m
    rf"(?<={_LETTER}|\))(?<![\d.][eE])(?=[+-]?\d)": "**",  # powers, as in s-1
}
_WHOLE_NUMBER = re.compile(r"(?<![\w.])(?<![eE][+-])\d+(?![\d.eE])")
_TEMPERATURE = re.compile(rf"deg[CFR]|(?i:kelvin)|(?<!{_LETTER})[dcm]?K(?!{_LETTER})")
_LONGEST_SYMBOL = 3  # letters. Longer words are names, as are these:
_SHORT_NAMES = ("day", "deg", "bar", "sec", "ton", "erg", "are")
_WATER_DENSITY = "1000 kg / m ** 3"
_DIGITS = 12  # that are kept of a factor, so that kelvin to Celsius has a factor of exactly one


class Conversion(NamedTuple):
    """``new = factor * old + offset``."""

    factor: float
    offset: float
    is_of_water: bool  # whether it goes between a mass per area and a depth


def are_same(first: str, second: str) -> bool:
    """Whether they are spellings of one unit."""
    if (found := conversion(first, second)) is not None:
        return found == (1, 0, False)
    return _plain_text(first) == _plain_text(second)  # Currencies are no units to Pint.


def has_temperature(units: str) -> bool:
    """Whether a unit of temperature is part of them. Every score asks, so this does without Pint."""
    return bool(_TEMPERATURE.search(_respelled(units)))


@cache
def conversion(old: str, new: str) -> Conversion | None:
    """None if either is no known unit, or they measure different things."""
    source, target = _parse(old), _parse(new)
    if source is None or target is None:
        return None
    (source_size, source_unit), (target_size, target_unit) = source, target
    values = _registry().Quantity(np.array([0.0, source_size, 2 * source_size]), source_unit)
    is_of_water = source_unit.dimensionality != target_unit.dimensionality
    if is_of_water:
        power = int(_is_water(target_unit, "kg / m ** 2")) - int(_is_water(source_unit, "kg / m ** 2"))
        if not power or not (_is_water(source_unit, "m") or _is_water(target_unit, "m")):
            return None
        values = values * _registry().Quantity(_WATER_DENSITY) ** power
    try:
        zero, one, two = values.to(target_unit).magnitude / target_size
    except TypeError:  # Pint's errors of dimension are of this kind.
        return None
    if not np.isclose(two - one, one - zero, atol=0):  # as for decibels
        return None
    return Conversion(_rounded(one - zero), _rounded(round(zero, _DIGITS)), is_of_water)


def _is_water(unit: Any, amount: str) -> bool:
    """Whether it measures such an amount, or its rate."""
    return any(
        unit.dimensionality == _registry().Unit(each).dimensionality for each in (amount, f"{amount} / s")
    )


def _rounded(value: float) -> float:
    return float(f"{value:.{_DIGITS}g}")


def _plain_text(units: str) -> str:
    """Without spaces, and with long words in lower case and the singular."""
    text = re.sub(r"\w{5,}", lambda word: word[0].lower().removesuffix("s"), _respelled(units))
    return text.replace(" ", "").replace("€", "EUR")


@cache
def _respelled(units: str) -> str:
    """With one name for each unit, which is Pint's if that has the unit."""
    text = units.strip()
    for name, spellings in _table()["whole"].items():
        if text.lower() in spellings:
            return str(name)
    for pattern, name in _spellings():
        text = pattern.sub(name, text)
    return text


@cache
def _spellings() -> list[tuple[re.Pattern[str], str]]:
    """A pattern for each spelling, with its unit. The longest come first: "inch Hg 0C" before "Hg"."""
    names: dict[str, str] = {}
    for name, symbols in _table()["symbols"].items():
        names |= {re.escape(symbol): name for symbol in symbols}
    for name, spellings in _table()["names"].items():
        names |= {_name_pattern(spelling): name for spelling in spellings}
    longest_first = sorted(names, key=len, reverse=True)
    return [(re.compile(f"(?<!{_LETTER}){each}(?!{_LETTER})"), names[each]) for each in longest_first]


def _name_pattern(spelling: str) -> str:
    """It matches any letter case, plurals, and words that are joined in any way."""
    words = [re.escape(word) + ("(?:e?s)?" if _is_name(word) else "") for word in spelling.split()]
    return f"(?i:{'[_ ]*'.join(words)})"


def _is_name(word: str) -> bool:
    return len(word) > _LONGEST_SYMBOL or word.lower() in _SHORT_NAMES


def _parse(units: str) -> tuple[float, Any] | None:
    """As a number and a unit, such as 0.1 and degC."""
    from pint.util import ParserHelper

    text = _respelled(units)
    for pattern, replacement in _REWRITES.items():
        text = re.sub(pattern, replacement, text)
    text = _WHOLE_NUMBER.sub(r"\g<0>.0", text)  # A tower of powers then overflows at once.
    try:
        parsed = ParserHelper.from_string(_WORD.sub(lambda word: _in_known_case(word[0]), text))
        unit = _registry().parse_units(" * ".join(f"{name} ** {power}" for name, power in parsed.items()))
        _registry().get_dimensionality(unit)  # It fails for such as dB/s.
    except Exception:  # Pint evaluates the text, and raises errors of many kinds.
        return None
    size = float(np.real(parsed.scale))  # type: ignore[arg-type]
    return (size, unit) if size else None


def _in_known_case(word: str) -> str:
    """Names count in any letter case, and symbols only in their own."""
    return word.lower() if _is_name(word) and not _registry().parse_unit_name(word) else word


@cache
def _registry() -> Any:
    import pint  # It takes half a second, and most calls compare equal text.

    registry: Any = pint.UnitRegistry(on_redefinition="ignore")
    for definition in _table()["definitions"]:
        registry.define(definition)
    return registry


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("units.toml").read_text(encoding="utf-8"))
