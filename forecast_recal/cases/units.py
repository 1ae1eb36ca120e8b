"""Units as CF and forecasters write them, read by Pint."""

import re
from functools import cache
from typing import Any, NamedTuple

import numpy as np

_DIMENSIONLESS = ("unitless", "dimensionless", "none", "-", "(0 - 1)", "0-1")
# Whole units, in lower case. By the book, C is a coulomb, mb a millibarn and kt a kilotonne.
_SPELLINGS = {
    **dict.fromkeys(_DIMENSIONLESS, "1"),
    **dict.fromkeys(["c", "oc", "ºc", "° c", "centigrade", "degrees centigrade", "k @ 273.15"], "degC"),
    **dict.fromkeys(["f", "ºf", "° f"], "degF"),
    **dict.fromkeys(["mb", "mbar", "hpa"], "hPa"),
    **dict.fromkeys(["kt", "kts", "kn"], "knot"),
    **dict.fromkeys(["kmh", "kph"], "km/h"),
    **dict.fromkeys(["gpm", "m of water equivalent"], "m"),
    **dict.fromkeys(["deg", "degree true"], "degree"),
    "mps": "m/s",
}
# Single words that UDUNITS, which CF follows, knows and Pint does not. They are in any letter case.
_WORDS = {
    r"(deg(ree)?s?_?|°)c|(degrees?_)?celsius(es)?|℃": "degC",
    r"(deg(ree)?s?_?|°)f|(degrees?_)?fahrenheits?|℉": "degF",
    r"(deg(ree)?s?_?|°)k|(degrees?_)?kelvins?": "kelvin",
    r"(deg(ree)?s?_?|°)r|(degrees?_)?rankines?": "degR",
    r"degrees?_?(n|e|t|north|east|true)|(arc|angular)_degrees?|°": "degree",
    r"(international_)?(feet|foot)": "foot",
    r"international_(inch|yard|mile|knot)(e?s)?": r"\1",
    r"(knot)_international": r"\1",
    r"(mm|cm|in)_?hg|(millimeter|inch)(e?s)?_hg(_0c|_32f)?": r"\1\2_Hg",
    r"(metric_ton|tonne)s?": "tonne",
    r"pp([mbtq])v?": r"pp\1",
    r"degrees?_?(w|west)": "degree_west",
    r"potential_vorticity_units?": "PVU",
    r"torr": "mmHg",
    r"nmiles?": "nautical_mile",
    r"einsteins?": "mole",
    r"voltamperes?": "volt_ampere",
    r"us_(survey|statute)_miles?": "survey_mile",
    r"us_survey_(foot|feet)": "survey_foot",
    r"%": "percent",
    r"per": "/",
}
# Names of one unit in UDUNITS, which Pint lacks or tells apart. They serve to compare, not to convert.
_SYNONYMS = {
    "year": "tropical_years?",
    "Btu": "IT_Btus?|Btus",
    "calorie": "IT_calories?",
    "therm": "US_therms?",
    "horsepower": "shaft_horsepowers?",
    "ton_TNT": "tons_TNT",
    "refrigeration_ton": "tons_of_refrigeration",
    "pint": "(US_)?liquid_pints?",
    "US_fluid_ounce": "liquid_ounces?|oz",
    "UK_fluid_ounce": "UK_liquid_ounces?",
    "tablespoon": "Tbl|[Tt]blsp",
    "water": "conventional_waters?|H2O|h2o",
    "water_4C": "waters?_(4C|39F)",
    "cm_H2O": "cmH2O",
    "foot_water": "feet_water|(foot|feet|ft)_?(H2O|h2o)",
    "mercury_0C": "mercur(y|ies)_(0C|32F)|conventional_mercur(y|ies)|Hg",
    r"inch_\1": r"inches_((H2O|Hg)_\d+F)",
    r"\1_\2": r"(perm|water)s_(23C|60F)",
    "mercury_60F": "mercuries_60F",
    r"force_\1": "(kilogram|gram|ounce|pound|ton)s?_force",
    "arc_minute": "['\N{PRIME}]",
    "arc_second": '["\N{DOUBLE PRIME}]',
    "circle": "rotations?",
    "rotation_per_second": "rotations_per_second|[rc]ps",
    "unified_atomic_mass_unit": "atomic_?mass_?units?",
    "geopotential": "dynamic|gp",
    "molecule": "nucleons?|nuc",
    "faraday": "C12_faradays?",
    "ohm": "\N{OHM SIGN}",
    "stilb": "sb",
    "phot": "ph",
    "nit": "nt",
    "blondel": "apostilbs?",
}
_DEFINITIONS = (
    "ppb = 1e-9",
    "ppt = 1e-12",
    "ppq = 1e-15",
    "dobson = 446.2 * micromole / meter ** 2 = DU",
    "PVU = 1e-6 * kelvin * meter ** 2 / kilogram / second",
    "degree_west = -degree",
)
_WORD = re.compile(r"(?<![\d.])[eE](?![^\W\d])|(?![eE][+-]?\d)(?:[^\W\d¹²³]|[°℃℉%])+(?:(?<=_)\d+[CFcf])?")
_REWRITES = {  # from the grammar of UDUNITS to that of Pint, in turn
    r"/ *(\d+) *(h|hr|hours|d|days|min)$": r"/(\1 \2)",  # as in mm/6h
    r"(?i)\b(deg|degrees?) +(?=[a-z])": r"\1_",
    r"(?<=[^\W\d]|\))[.·](?=[^\W\d]|\()|(?<=\d)[.·](?![eE][+-]?\d)(?=[^\W\d])|(?<=[^\W\d])-(?=[^\W\d])": " ",
    r"(?<=[^\W\d¹²³]|\))(?<![\d.][eE])(?=[+-]?\d)": "**",
}
_WHOLE_NUMBER = re.compile(r"(?<![\w.])(?<![eE][+-])\d+(?![\d.eE])")
_WATER_DENSITY = "1000 kg / m ** 3"
_DIGITS = 12  # that are kept of a factor, so that kelvin to Celsius has a factor of exactly one


class Conversion(NamedTuple):
    """``new = factor * old + offset``."""

    factor: float
    offset: float
    is_of_water: bool  # whether it goes between a mass per area and a depth


def are_same(first: str, second: str) -> bool:
    """Whether they are spellings of one unit."""
    return _read_alike(first, second) or _read_alike(_without_synonyms(first), _without_synonyms(second))


def _without_synonyms(units: str) -> str:
    for name, others in _SYNONYMS.items():
        units = re.sub(rf"(?<!\w)(?:{others})(?!\w)", name, units)
    return units


def _read_alike(first: str, second: str) -> bool:
    if (found := conversion(first, second)) is not None:
        return found == (1, 0, False)
    return _plain_text(first) == _plain_text(second)  # Currencies are no units to Pint.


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
    text = re.sub(r"\w{5,}", lambda word: word[0].lower().removesuffix("s"), units)
    return text.replace(" ", "").replace("€", "EUR")


def _parse(units: str) -> tuple[float, Any] | None:
    """As a number and a unit, such as 0.1 and degC."""
    from pint.util import ParserHelper

    text = _SPELLINGS.get(units.strip().lower(), units.strip())
    for pattern, replacement in _REWRITES.items():
        text = re.sub(pattern, replacement, text)
    text = _WHOLE_NUMBER.sub(r"\g<0>.0", text)  # A tower of powers then overflows at once.
    try:
        parsed = ParserHelper.from_string(_WORD.sub(lambda word: _known_as(word[0]), text))
        unit = _registry().parse_units(" * ".join(f"{name} ** {power}" for name, power in parsed.items()))
        _registry().get_dimensionality(unit)  # It fails for such as dB/s.
    except Exception:  # Pint evaluates the text, and raises errors of many kinds.
        return None
    size = float(np.real(parsed.scale))  # type: ignore[arg-type]
    return (size, unit) if size else None


def _known_as(word: str) -> str:
    """Names count in any letter case, and symbols only in their own."""
    lower = word.lower()
    for pattern, name in _WORDS.items():
        if found := re.fullmatch(pattern, lower):
            return f" {found.expand(name)}"
    is_name = len(word) > 3 or lower in ("day", "bar", "sec", "ton", "erg", "are")
    return lower if is_name and not _registry().parse_unit_name(word) else word


@cache
def _registry() -> Any:
    import pint  # It takes half a second, and most calls compare equal text.

    registry: Any = pint.UnitRegistry(on_redefinition="ignore")
    for definition in _DEFINITIONS:
        registry.define(definition)
    return registry
