"""Values in other units."""

import re
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.errors import InputError
from forecast_recal.labelled import units
from forecast_recal.labelled.attributes import DIFFERENCE, stated_units
from forecast_recal.labelled.checks import refuse
from forecast_recal.labelled.missing import RANGE_ATTRS
from forecast_recal.labelled.prepare import preparation
from forecast_recal.labelled.variables import Data

_OF_OLD_UNITS = (*RANGE_ATTRS, "actual_range", "GRIB_units")
_ON_SCALE = "temperature: on_scale"
_RATE_ADVICE = " One is an amount and the other a rate. Label a total over a period as an amount, such as mm."
_COLDEST = 100.0  # kelvin. The air is warmer than this, and its temperatures differ by less.
# These patterns are looked for in a variable's `_description`.
_DIFFERENCES = (
    r"anom|depression|difference|departure|deviation|spread|error|increment|score|\bchange (in|over)"
    r"|\bbias(?! ?(corr|adj))|(diurnal|temperature|:) range|\b(dtr|dpd|ssta|std|stddev|rmse)\b"
)
_LIQUID = r"equiv|\b(lwe|swe)\b|liquid|rain|precip|runoff|evapo|transpiration|melt|moisture"
_FROZEN = r"snow|hail|graupel|\b(ice|sde|snod|snd)\b"
_OTHER_LENGTHS = r"height|altitude|elevation|visibility|wind|velocity"


def convert_units(data: Data, units: str) -> Data:
    """Convert data to other units.

    Liquid water also converts between mass per area and depth, so 1 kg m-2 is 1 mm. A depth of snow does not.
    A difference of temperatures, such as an anomaly, gets no offset. CF's attribute ``units_metadata`` says
    whether it is one, or else the variable's names do. A model that is fitted on the result converts new
    forecasts itself.

    A difference in °C or °F that nothing marks cannot be noticed, so set its ``units_metadata`` to
    ``"temperature: difference"``. Units have the values of UDUNITS, which CF follows: a ``barrel`` is 42 US
    gallons, and a ``calorie`` 4.1868 J. But ``a`` is a year, and ``gal`` a gallon.

    Args:
        data: Values with the attribute ``units``. In a Dataset, variables that cannot be converted stay as
            they are, but at least one must convert.
        units: The new units as CF writes them, such as ``"degC"``.

    Returns:
        The data in the new units. Lazy data stays lazy.

    Examples:
        >>> convert_units(xr.DataArray([273.15, 293.15], attrs={"units": "K"}), "degC").values.tolist()
        [0.0, 20.0]
    """
    if not isinstance(units, str):
        raise InputError(f'units is {units!r}. It must be text, such as "degC".')
    return preparation.each_variable(partial(_converted, units), data, partial(_is_convertible, units))


def _is_convertible(new: str, data: xr.DataArray) -> bool:
    found = units.conversion(stated_units(data), new) if stated_units(data) else None
    return found is not None and (not found.is_of_water or _may_be_water(data))


def _converted(new: str, data: xr.DataArray) -> xr.DataArray:
    old = stated_units(data)
    if not old:
        raise InputError(f"The data has no units to convert to {new!r}. Give it the attribute 'units'.")
    if old == new or units.are_same(old, new):
        return preparation.noted(data.assign_attrs(units=new), data, convert_units=True)
    if (found := units.conversion(old, new)) is None:
        is_rate = units.conversion(f"({old})/s", new) or units.conversion(old, f"({new})/s")
        problem = f"Cannot convert {old!r} to {new!r}: they are not known units of one quantity."
        raise InputError(problem, _RATE_ADVICE if is_rate else "")
    offset, stale = found.offset, list(_OF_OLD_UNITS)
    if found.is_of_water:
        if not _may_be_water(data):
            raise InputError(
                f"Cannot convert {old!r} to {new!r}: that takes a density, and by its names the data is not "
                "liquid water. Convert it with its own density. If it is a water equivalent, say so in its "
                "'long_name'."
            )
        stale.append("standard_name")  # It has its dimension.
    if offset:
        data = _as_stated_temperature(data)
        offset = 0.0 if _metadata(data) == DIFFERENCE else offset
    result = data.copy(deep=False, data=data.data * found.factor + offset)
    result.attrs = {key: value for key, value in data.attrs.items() if key not in stale} | {"units": new}
    return preparation.noted(result, data, convert_units=True)


def _description(data: xr.DataArray) -> str:
    """All that says what the values are, as words in lower case."""
    stated = (data.attrs.get(key, "") for key in ("standard_name", "long_name", "cell_methods", "units"))
    return re.sub(r"[_-]", " ", " | ".join(map(str, (data.name, *stated)))).lower()


def _may_be_water(data: xr.DataArray) -> bool:
    """Whether it can be a mass of water in any state, or a depth of liquid water."""
    words = _description(data)
    if re.search(_LIQUID, words):
        return True
    if re.search(_FROZEN, words):
        as_mass = (units.conversion(stated_units(data), each) for each in ("kg m-2", "kg m-2 s-1"))
        return any(found and not found.is_of_water for found in as_mass)
    if re.search(_OTHER_LENGTHS, words):
        return False
    return "water" in words or data.attrs.get("standard_name", "unknown") == "unknown"


def _metadata(data: xr.DataArray) -> str:
    return re.sub(r": *", ": ", str(data.attrs.get("units_metadata")).strip()).replace("-", "_")


def _as_stated_temperature(data: xr.DataArray) -> xr.DataArray:
    """Marked as a difference, if its names show one. Values in kelvin must bear the names out."""
    if _metadata(data) in (DIFFERENCE, _ON_SCALE):
        return data
    is_difference = bool(re.search(_DIFFERENCES, _description(data)))
    if units.are_same(stated_units(data), "K"):
        problem = "large for a difference of temperatures" if is_difference else "low for temperatures"
        advice = f"Say which they are: set the attribute 'units_metadata' to {DIFFERENCE!r} or {_ON_SCALE!r}."
        data = refuse(
            data, partial(_belies, is_difference), f"The values in kelvin are too {problem}", advice
        )
    return data.assign_attrs(units_metadata=DIFFERENCE) if is_difference else data


def _belies(is_difference: bool, kelvin: NDArray[Any]) -> NDArray[np.bool_]:
    """The values, if all are of the other kind. A few may be faults, and zeros may stand for missing ones."""
    is_known = np.isfinite(kelvin) & (kelvin != 0)
    is_wrong = is_known & ((kelvin > _COLDEST) == is_difference)
    return np.asarray(is_wrong & np.array_equal(is_wrong, is_known))
