"""Leads, quantities and other labels as people read them."""

import re
from collections.abc import Sequence

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.labelled import labels
from forecast_recal.labelled.attributes import standard_name
from forecast_recal.labelled.time import times
from forecast_recal.verification.events import Event

_UNIT_REWRITES = {  # in turn
    r"(?i)^(1|-|none|unitless|dimensionless|\(?0 ?- ?1\)?)$": "",
    r"(?i)\b(deg(rees?)?[ _]?(c|celsius)|celsius)\b": "°C",
    r"(?i)\b(deg(rees?)?[ _]?(f|fahrenheit)|fahrenheit)\b": "°F",
    r"(?i)^percent$": "%",
    r"^10(\^|\*\*|(?=-\d))": "1e",
    r"(?<=[a-zA-Z])(\^|\*\*)(?=-?\d)": "",
    r"[ .]([a-zA-Z]+)-(\d)\b": r"/\1\2",  # kg m-2 s-1 becomes kg/m2/s1.
    r"^([a-zA-Z]+)-(\d)\b": r"per \1\2",
    r"(?<=[a-zK])(?<!\de)1\b": "",  # but not in a number, such as 1e3
    r"(?<=[a-zK])(?<!\de)2\b": "²",
    r"(?<=[a-zK])(?<!\de)3\b": "³",
    r"^1/": "per ",
}
_SCALE = re.compile(r"^\d*\.?\d+([eE][+-]?\d+)?(?=[ /]|$)")
_SCALE_NAMES = {1e3: "thousand", 1e6: "million", 1e9: "billion"}
_FEW = 3  # days or hours, which still read well in the next smaller unit
_BULK = 0.45  # on each side of a half
_MOST_NAMED = 6  # in a sentence


def lead_scale(lead: xr.DataArray) -> tuple[Array, str]:
    """The leads as numbers in the unit that suits them, and that unit; "" for plain steps."""
    numbers, unit = times.lead_numbers(lead)
    values = np.atleast_1d(numbers.values)
    if unit != "seconds":
        return values, "" if unit == "steps" else unit
    if values.max() > _FEW * times.DAY and not (np.diff(values) % times.DAY).any():
        return values / times.DAY, "days"
    if values.max() < _FEW * times.HOUR and (values % times.HOUR).any():
        return values / times.MINUTE, "min"
    return values / times.HOUR, "h"


def lead_names(lead: xr.DataArray) -> list[str]:
    """Each lead as text, such as "48 h"."""
    values, unit = lead_scale(lead)
    return [f"{value:g} {unit.removesuffix('s') if value == 1 else unit}".strip() for value in values]


def runs(names: list[str], chosen: Array) -> str:
    """The chosen names, with three or more in a row as a range."""
    positions = np.flatnonzero(chosen)
    parts = []
    for run in np.split(positions, np.flatnonzero(np.diff(positions) > 1) + 1):
        parts += [f"{names[run[0]]} to {names[run[-1]]}"] if len(run) > 2 else [names[i] for i in run]
    if len(parts) > _MOST_NAMED:
        parts = [*parts[: _MOST_NAMED - 1], "others"]
    return listed(parts)


def listed(parts: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    last = ", and " if any(" and " in each for each in parts) else " and "
    return last.join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def counted(count: int, noun: str) -> str:
    """Such as "1 case" or "1,200 cases"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def share_text(share: float) -> str:
    """In percent, with a decimal in the tails."""
    return f"{share:.1%}".replace(".0%", "%") if abs(share - 0.5) > _BULK else f"{share:.0%}"


def label_text(value: object) -> str:
    """A site's or a time's label, without quotes."""
    label = labels.plain(value)[()]
    return str(label) if isinstance(label, str) else labels.show_label(label).replace("T", " ")


def dates_text(ascending: Array, calendar: str | None) -> str:
    """From the first of some times to the last, without the hours."""
    return " to ".join(times.show(each, calendar).partition("T")[0] for each in ascending[[0, -1]])


def change_text(change: float) -> str:
    """A relative change, such as "12.0% lower"."""
    return f"{abs(change):,.1%} {'lower' if change < 0 else 'higher'}"


def units_text(units: object) -> str:
    """CF units as they read after a number or in brackets: "m/s", "thousand acre foot", "× 0.1 mm"."""
    text = str(units or "").strip()
    for pattern, replacement in _UNIT_REWRITES.items():
        text = re.sub(pattern, replacement, text)
    return _SCALE.sub(lambda scale: _SCALE_NAMES.get(float(scale[0]), f"× {float(scale[0]):g}"), text)


def amount_text(value: float, units: object, digits: int = 4) -> str:
    """A number and its units. The minus is a true one, since a browser may break the line after a hyphen."""
    rounded = float(f"{abs(value):.{digits}g}")
    sign = "−" if value < 0 else ""
    return f"{sign}{rounded:,.12g} {units_text(units)}".strip().replace(" %", "%")


def with_units(text: str, units: object) -> str:
    """An axis title, such as "CRPS (°C)"."""
    return f"{text} ({units_text(units)})" if units_text(units) else text


def skill_title(reference: str) -> str:
    """That of an axis."""
    return f"CRPS reduction against {reference}"


def quantity(data: xr.DataArray) -> str:
    """What an array holds, by its long name or its name."""
    standard = (standard_name(data) or "").replace("_", " ")
    return str(data.attrs.get("long_name") or standard or data.name or "value")


def event_text(event: Event, units: object) -> str:
    """Such as "over 10 mm"."""
    amount = amount_text(float(np.asarray(event.threshold)), units, digits=6)
    if event.below:
        return f"at or under {amount}"
    return f"at or over {amount}" if event.inclusive else f"over {amount}"
