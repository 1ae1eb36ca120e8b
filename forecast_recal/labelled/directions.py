"""Directions, which lie on a circle: how they are recognised, and how calls that need a line refuse them."""

import math
import re
from collections.abc import Hashable

import xarray as xr

from forecast_recal.errors import InputError, Phrase
from forecast_recal.labelled import units
from forecast_recal.labelled.attributes import stated_units

# What follows "_of_" is not the quantity itself, as in upward_derivative_of_wind_from_direction. Nor is a
# name with a modifier, such as "wind_from_direction standard_error".
_DIRECTION = re.compile(r"direction_of_\w+|((?!\w*_of_\w*direction)\w+_)?(from|to|slope)_direction(_\w+)?")
_SENSE = re.compile(r"(?:^|_)(from|to)_direction")


def is_direction(standard_name: object) -> bool:
    """Whether CF gives this name to a direction."""
    return _DIRECTION.fullmatch(str(standard_name).strip()) is not None


def holds_directions(data: xr.DataArray) -> bool:
    """Whether its standard name says so."""
    return is_direction(data.attrs.get("standard_name"))


def refuse_directions(data: xr.DataArray, what: str, *advice: Phrase) -> None:
    """Raise if it holds directions. `what` is its part in the call, such as "forecast"."""
    refuse_standard_name(data.attrs.get("standard_name"), data.name, what, *advice)


def refuse_standard_name(standard_name: object, variable: Hashable, what: str, *advice: Phrase) -> None:
    """Raise if it is that of a direction."""
    if is_direction(standard_name):
        subject = f"The {what}" if variable is None else f"The {what}'s variable {variable!r}"
        raise InputError(
            f"{subject} is a direction ({standard_name}), and this would treat 359° and 1° as far apart. ",
            *(advice or ["Only the CRPS of members works on a circle. "]),
            "Leave the variable out, or calibrate the u and v components instead, as "
            "examples/wind_direction.py does.",
        )


def full_turn(*arrays: xr.DataArray) -> float | None:
    """For arrays of one quantity, 360 or 2π if any of them holds directions. Without units, it is 360."""
    names = [str(data.attrs["standard_name"]) for data in arrays if holds_directions(data)]
    if not names:
        return None
    if len({sense for name in names for sense in _SENSE.findall(name)}) > 1:
        raise InputError(
            f"{' and '.join(dict.fromkeys(names))} point opposite ways. Add half a turn to one of them, and "
            "correct its 'standard_name' attribute."
        )
    stated = next(filter(None, map(stated_units, arrays)), "degree")
    if stated.lower() in ("rad", "radian", "radians"):  # To Pint, any plain number is in radians.
        return math.tau
    if stated == "degree" or units.are_same(stated, "degree"):
        return 360.0
    raise InputError(
        f"{names[0]} is in {stated!r}, and a direction must be in degrees or radians. Convert it, or correct "
        "its 'units' or 'standard_name' attribute."
    )
