"""Checks that every public call makes on its input: its values, what they measure, and its options."""

import math
import re
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from forecast_recal import limits
from forecast_recal.core.numerics.threads import BATCH_VALUES, batches, run
from forecast_recal.errors import InputError, Phrase
from forecast_recal.execution.lazy import inspect
from forecast_recal.labelled import missing, units
from forecast_recal.labelled.attributes import stated_units
from forecast_recal.labelled.labels import plain, refuse_duplicates, show_place
from forecast_recal.labelled.quality_flags import without_quality
from forecast_recal.labelled.roles import Dims, Roles, ensemble

Test = Callable[[NDArray[Any]], NDArray[np.bool_]]
# The parts of a standard name that say only how a quantity is measured, or that its aliases differ by.
_MEASURE = re.compile(r"lwe_|thickness_of_|_amount|_flux$|_rate$|mean_(?=sea_level)|_in_air")
# What follows "_of_" is not the quantity itself, as in upward_derivative_of_wind_from_direction. Nor is a
# name with a modifier, such as "wind_from_direction standard_error".
_DIRECTION = re.compile(r"direction_of_\w+|((?!\w*_of_\w*direction)\w+_)?(from|to|slope)_direction(_\w+)?")
_SENSE = re.compile(r"(?<![a-z])(from|to)_(?=direction)")


def refuse(data: xr.DataArray, test: Test, problem: str, *advice: Phrase) -> xr.DataArray:
    """Return the data, but raise where `test` finds a value: at once, or on computing if it is lazy."""
    labels = {dim: data.coords.variables.get(dim, range(size)) for dim, size in data.sizes.items()}
    return inspect(data, partial(_refuse_block, labels, test, problem, advice))


def _refuse_block(
    labels: dict[Any, Any],
    test: Test,
    problem: str,
    advice: tuple[Phrase, ...],
    block: NDArray[Any],
    corner: list[int],
) -> None:
    if (wrong := test(block)).any():
        first = np.unravel_index(np.argmax(wrong), block.shape)
        place = show_place(labels, dict(zip(labels, np.add(corner, first), strict=True)))
        raise InputError(f"{problem}: {block[first]:g}{' at ' if place else ''}{place}. ", *advice)


def is_negative(values: NDArray[Any]) -> NDArray[np.bool_]:
    """A test for `refuse`."""
    return values < 0


def check_values(data: Any, what: str) -> xr.DataArray:
    """Return the data if it is a DataArray of numbers that are finite or NaN."""
    if not isinstance(data, xr.DataArray):
        raise InputError(f"The {what} is a {type(data).__name__}. It must be an xarray DataArray or Dataset.")
    if data.dtype.kind not in "fiub":
        raise InputError(f"The {what} holds values of type {data.dtype}. It must hold numbers.")
    if packed := [name for name in ("scale_factor", "add_offset") if name in data.attrs]:
        raise InputError(f"The {what} is still packed: it has {packed[0]!r}. Use xarray.decode_cf first.")
    checked = missing.masked(data, what)
    if checked.dtype.kind != "f":
        return checked
    return refuse(checked, _infinite, f"The {what} has an infinite value", "Use NaN for a missing one.")


def _infinite(values: NDArray[Any]) -> NDArray[np.bool_]:
    """Where values are infinite. Few arrays have any, so they are first scanned on all cores, in cache."""
    flat = values.ravel("K")
    found = run(lambda part: np.isinf(flat[part]).any(), batches(flat.size, BATCH_VALUES))
    return np.isinf(values) if any(found) else np.zeros((), bool)


def check_forecast(
    forecast: Any, dims: Dims = None, *, takes_directions: bool = False
) -> tuple[xr.DataArray, Roles, str]:
    """Return the checked forecast with its members as a dimension, its roles, and that dimension's name.

    Directions are refused unless the caller takes them. Their quantiles always are: a circle has no order.
    """
    if not isinstance(forecast, xr.DataArray):
        check_values(forecast, "forecast")
    forecast, roles, member = ensemble(forecast, dims)
    if roles.has_levels or not takes_directions:
        refuse_directions(forecast, "forecast")
    limits.refuse_above(forecast.sizes[member], limits.MEMBERS, "members", "Use a sample of them.")
    if not forecast.sizes[member]:
        raise InputError(f"The forecast has no members: {member!r} is empty.")
    check_distinct(forecast, roles)
    return check_values(without_quality(forecast), "forecast"), roles, member


def check_distinct(forecast: xr.DataArray, roles: Roles) -> None:
    """Raise if an issue time or a lead comes twice along its dimension."""
    for name, what in ((roles.time, "issue times"), (roles.lead, "leads")):
        if name is not None and name in forecast.dims:
            refuse_duplicates(plain(forecast[name]), f"{what} in the forecast")


def check_units(ours: Any, theirs: Any, what: str = "forecast", other: str = "observation") -> None:
    """Raise if both units are given and are not spellings of one unit."""
    first, second = (str(each or "").strip() for each in (ours, theirs))
    if first == second or {first, second} & {"", "unknown"} or units.are_same(first, second):
        return
    advice = "Convert one of them"
    if units.conversion(first, second) is not None:
        flag = " or --convert-units" if (what, other) == ("forecast", "observation") else ""
        advice += f" with convert_units{flag}"
    raise InputError(
        f"The {what} is in {first!r} and the {other} in {second!r}. {advice}, "
        "or correct its 'units' attribute."
    )


def check_standard_names(ours: str | None, theirs: str | None, what: str, other: str) -> None:
    """Raise if both are given and name different quantities."""
    if ours is None or theirs is None:
        return
    if _quantity(ours) != _quantity(theirs):
        raise InputError(
            f"The {what} has the standard_name {ours!r}, and the {other} {theirs!r}. Choose the same "
            "variable on both sides. If one stands for the other, give them the same standard_name."
        )


def _quantity(standard_name: str) -> str:
    """A gauge's rainfall is precipitation. `full_turn` refuses opposite directions, with better advice."""
    return _SENSE.sub("", _MEASURE.sub("", standard_name)).replace("rainfall", "precipitation")


def holds_directions(data: xr.DataArray) -> bool:
    """Whether CF's name for it is that of a direction. Those lie on a circle, and most calls need a line."""
    return bool(_DIRECTION.fullmatch(str(data.attrs.get("standard_name")).strip()))


def refuse_directions(data: xr.DataArray, what: str, *advice: Phrase) -> None:
    """Raise if it holds directions. `what` is its part in the call, such as "forecast"."""
    refuse_standard_name(data.attrs.get("standard_name"), data.name, what, *advice)


def refuse_standard_name(standard_name: object, variable: Hashable, what: str, *advice: Phrase) -> None:
    """Raise if it is that of a direction."""
    if _DIRECTION.fullmatch(str(standard_name).strip()):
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


def as_array(given: Any) -> NDArray[Any]:
    """An option as an array. What cannot be one, such as a Dataset, gives one that holds no numbers."""
    try:
        return np.asarray(given)
    except (TypeError, ValueError):
        return np.array(None)


def check_choice(value: Any, choices: tuple[Any, ...], option: str) -> None:
    """Raise unless `value` is one of `choices`."""
    if not isinstance(value, Hashable) or value not in choices:
        raise InputError(f"{option} is {value!r}. It must be one of {', '.join(map(repr, choices))}.")


def check_count(value: Any, option: str, most: int = limits.MEMBERS) -> int:
    """Return `value` if it is a whole number from 1 to `most`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 1 <= value <= most:
        raise InputError(f"{option} is {value!r}. It must be a whole number from 1 to {most:,}.")
    return int(value)
