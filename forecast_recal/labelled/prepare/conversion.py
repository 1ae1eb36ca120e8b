"""Values in other units."""

from functools import partial

import xarray as xr

from forecast_recal.errors import InputError
from forecast_recal.labelled import units
from forecast_recal.labelled.attributes import DIFFERENCE, stated_units
from forecast_recal.labelled.missing import RANGE_ATTRS
from forecast_recal.labelled.prepare import preparation
from forecast_recal.labelled.variables import Data

_OF_OLD_UNITS = (*RANGE_ATTRS, "actual_range", "GRIB_units")


def convert_units(data: Data, units: str) -> Data:
    """Convert data to other units.

    Liquid water also converts between mass per area and depth, so 1 kg m-2 is 1 mm. A model that is fitted
    on the result converts new forecasts itself.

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
    return bool(stated_units(data)) and units.conversion(stated_units(data), new) is not None


def _converted(new: str, data: xr.DataArray) -> xr.DataArray:
    old = stated_units(data)
    if not old:
        raise InputError(f"The data has no units to convert to {new!r}. Give it the attribute 'units'.")
    if old == new or units.are_same(old, new):
        return preparation.noted(data.assign_attrs(units=new), data, convert_units=True)
    if (found := units.conversion(old, new)) is None:
        is_rate = units.conversion(f"({old})/s", new) or units.conversion(old, f"({new})/s")
        advice = (
            " One is an amount and the other a rate. Label a total over a period as an amount, such as mm."
        )
        raise InputError(
            f"Cannot convert {old!r} to {new!r}: they are not known units of one quantity.",
            advice if is_rate else "",
        )
    offset = 0.0 if data.attrs.get("units_metadata") == DIFFERENCE else found.offset
    stale = list(_OF_OLD_UNITS)
    if found.is_of_water:  # A standard name has its dimension.
        stale.append("standard_name")
    result = data.copy(deep=False, data=data.data * found.factor + offset)
    result.attrs = {key: value for key, value in data.attrs.items() if key not in stale} | {"units": new}
    return preparation.noted(result, data, convert_units=True)
