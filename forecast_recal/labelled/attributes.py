"""Attributes that several parts of the package read or write."""

import xarray as xr

RECALIBRATED_BY = "recalibration_method"
FORM = "table_form"  # the global attribute that says what a forecast's table looked like
FILE_ATTRS = "file_attrs"  # the key of the encoding under which arrays carry their files' global attributes
DIFFERENCE = "temperature: difference"  # CF's units_metadata, for values to which no offset applies


def is_recalibrated(data: xr.DataArray) -> bool:
    """Whether a model issued it."""
    return RECALIBRATED_BY in data.attrs


def stated_units(data: xr.DataArray) -> str:
    """Empty if it has none. cfgrib writes "unknown" for that."""
    units = str(data.attrs.get("units") or "").strip()
    return "" if units == "unknown" else units
