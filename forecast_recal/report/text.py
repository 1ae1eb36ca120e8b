"""Leads, quantities and other labels as people read them."""

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.labelled import labels
from forecast_recal.labelled.time import times
from forecast_recal.verification.events import Event

_UNITS = {"degC": "°C", "degF": "°F", "m s-1": "m/s", "1": ""}
_FEW = 3  # days or hours, which still read well in the next smaller unit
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
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def label_text(value: object) -> str:
    """A site's or a time's label, without quotes."""
    label = labels.plain(value)[()]
    return str(label) if isinstance(label, str) else labels.show_label(label).replace("T", " ")


def signed(number: float, spec: str) -> str:
    """For a sentence, with a true minus sign. A browser may break the line after a hyphen."""
    text = format(number, spec)
    return text.replace("-", "−", 1) if text.startswith("-") else text


def units_text(units: object) -> str:
    """CF units as they are printed."""
    return _UNITS.get(str(units), str(units)) if units else ""


def with_units(text: str, units: object) -> str:
    """An axis title, such as "CRPS (°C)"."""
    return f"{text} ({units_text(units)})" if units_text(units) else text


def skill_title(reference: str) -> str:
    """That of an axis."""
    return f"CRPS reduction against {reference}"


def quantity(data: xr.DataArray) -> str:
    """What an array holds, by its long name or its name."""
    return str(data.attrs.get("long_name") or data.name or "value")


def event_text(event: Event, units: object) -> str:
    """Such as "over 10 mm"."""
    amount = f"{float(np.asarray(event.threshold)):g} {units_text(units)}".strip()
    return f"at least {amount}" if event.inclusive else f"over {amount}"
