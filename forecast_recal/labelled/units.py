"""Units as CF and forecasters write them, read by Pint."""

import re
from functools import cache, partial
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
# Words of UDUNITS, which CF follows, that Pint lacks or tells apart. Any letter case will do, except
# within (?-i:...), where another case is another unit: nT is a nanotesla.
_ALIASES = {
    r"(deg(ree)?s?[_ ]*|°)c|(deg(ree)?s?[_ ]+)?celsius(es)?|℃": "degC",
    r"(deg(ree)?s?[_ ]*|°)f|(deg(ree)?s?[_ ]+)?fahrenheits?|℉": "degF",
    r"(deg(ree)?s?[_ ]*|°)k|(deg(ree)?s?[_ ]+)?kelvins?": "kelvin",
    r"(deg(ree)?s?[_ ]*|°)r|(deg(ree)?s?[_ ]+)?rankines?": "degR",
    r"degrees?[_ ]*(n|e|t|north|east|true)|(arc|angular)_degrees?|°": "degree",
    r"degrees?[_ ]*(w|west)": "degree_west",
    "['\N{PRIME}]": "arc_minute",
    '["\N{DOUBLE PRIME}]': "arc_second",
    r"rotations?": "circle",
    r"rotations?_per_second|(?-i:[rc]ps)": "revolutions_per_second",
    r"(international_)?(feet|foot)": "foot",
    r"international_(inch|yard|mile|knot)(e?s)?": r"\1",
    r"knot_international": "knot",
    r"nmiles?": "nautical_mile",
    r"us_(survey|statute)_miles?": "survey_mile",
    r"us_survey_(foot|feet)": "survey_foot",
    r"(us_)?liquid_pints?": "pint",
    r"liquid_ounces?|oz": "US_fluid_ounce",
    r"uk_liquid_ounces?": "UK_fluid_ounce",
    r"(?-i:Tbl)|tblsp": "tablespoon",
    r"tropical_years?": "year",
    r"(metric_ton|tonne)s?": "tonne",
    r"atomic_?mass_?units?": "unified_atomic_mass_unit",
    r"(kilogram|gram|ounce|pound|ton)s?_force": r"force_\1",
    r"(mm|cm|in)[_ ]?hg|(millimeter|inch)(e?s)?_hg(_0c|_32f)?": r"\1\2_Hg",
    r"inches_((H2O|Hg)_\d+F)": r"inch_\1",
    r"torr": "mmHg",
    r"mercur(y|ies)_(0C|32F)|conventional_mercur(y|ies)|(?-i:Hg)": "mercury_0C",
    r"mercuries_60F": "mercury_60F",
    r"conventional_waters?|H2O": "water",
    r"waters?_(4C|39F)": "water_4C",
    r"(perm|water)s_(23C|60F)": r"\1_\2",
    r"cmH2O": "cm_H2O",
    r"feet_water|(foot|feet|ft)_?H2O": "foot_water",
    r"it_btus?|btus": "Btu",
    r"it_calories?": "calorie",
    r"us_therms?": "therm",
    r"tons_TNT": "ton_TNT",
    r"shaft_horsepowers?": "horsepower",
    r"tons_of_refrigeration": "refrigeration_ton",
    r"voltamperes?": "volt_ampere",
    r"c12_faradays?": "faraday",
    "(?-i:\N{OHM SIGN})": "ohm",
    r"(?-i:sb)": "stilb",
    r"(?-i:ph)": "phot",
    r"(?-i:nt)": "nit",
    r"apostilbs?": "blondel",
    r"einsteins?": "mole",
    r"nucleons?|nuc": "molecule",
    r"dynamics?|(?-i:gp)": "geopotential",
    r"potential_vorticity_units?": "PVU",
    r"pp([mbtq])v?": r"pp\1",
    r"%": "percent",
    r"per": "/",
}
_LETTER = r"[^\W\d¹²³]"
_DEFINITIONS = (
    "ppb = 1e-9",
    "ppt = 1e-12",
    "ppq = 1e-15",
    "dobson = 446.2 * micromole / meter ** 2 = DU",
    "PVU = 1e-6 * kelvin * meter ** 2 / kilogram / second",
    "degree_west = -degree",
)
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
_LONGEST_SYMBOL = 3  # letters. Longer words are names, as are these:
_SHORT_NAMES = ("day", "bar", "sec", "ton", "erg", "are")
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
    text = re.sub(r"\w{5,}", lambda word: word[0].lower().removesuffix("s"), _without_aliases(units))
    return text.replace(" ", "").replace("€", "EUR")


@cache
def _without_aliases(units: str) -> str:
    """With one name for each unit, which is Pint's if that has the unit."""
    text = _SPELLINGS.get(units.strip().lower(), units.strip())
    for alias, name in _ALIASES.items():
        as_word = f"(?<!{_LETTER})(?:{alias})(?!{_LETTER})"
        text = re.sub(as_word, partial(_renamed, name), text, flags=re.IGNORECASE)
    return text


def _renamed(name: str, found: re.Match[str]) -> str:
    """The name, in which any parts that it takes from the alias are in lower case."""
    return re.sub(r"\\(\d)", lambda group: (found[int(group[1])] or "").lower(), name)


def _parse(units: str) -> tuple[float, Any] | None:
    """As a number and a unit, such as 0.1 and degC."""
    from pint.util import ParserHelper

    text = _without_aliases(units)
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
    lower = word.lower()
    is_name = len(word) > _LONGEST_SYMBOL or lower in _SHORT_NAMES
    return lower if is_name and not _registry().parse_unit_name(word) else word


@cache
def _registry() -> Any:
    import pint  # It takes half a second, and most calls compare equal text.

    registry: Any = pint.UnitRegistry(on_redefinition="ignore")
    for definition in _DEFINITIONS:
        registry.define(definition)
    return registry
