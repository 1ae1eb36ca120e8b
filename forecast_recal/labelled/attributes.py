"""Attributes that several parts of the package read or write."""

import json
import re
from collections.abc import Hashable, Mapping
from typing import Any

import xarray as xr

from forecast_recal.labelled.time import zones
from forecast_recal.labelled.units import has_temperature

RECALIBRATED_BY = "recalibration_method"
FORM = "table_form"  # the global attribute that says what a forecast's table looked like
FILE_ATTRS = "file_attrs"  # the key of the encoding under which arrays carry their files' global attributes
ZONE = "given_timezone"  # the key of the encoding under which times carry the zone that they were given in
DIFFERENCE = "temperature: difference"  # CF's units_metadata, for values to which no offset applies
# Global attributes of a set of GRIB messages: of a parameter without a name, and of members.
CODES, NEGATIVE = "GRIB_parameter_codes", "GRIB_negatively_perturbed"
# The global attributes of CF, ACDD and CMIP that hold for one file, and not for what is made from it.
_OF_ONE_FILE = re.compile(
    r"(time_coverage|geospatial)_.*|date_(created|issued|modified|metadata_modified)|creation_(date|time)"
    r"|id|uuid|tracking_id|featureType|cdm_.*|DODS.*|_.*"
)


def inherited(attrs: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """Those of an input's global attributes that a result keeps."""
    return {key: value for key, value in attrs.items() if not _OF_ONE_FILE.fullmatch(str(key))}


def is_recalibrated(data: xr.DataArray) -> bool:
    """Whether a model issued it."""
    return RECALIBRATED_BY in data.attrs


def stated_units(data: xr.DataArray) -> str:
    """Empty if it has none. cfgrib writes "unknown" for that."""
    units = str(data.attrs.get("units") or "").strip()
    return "" if units == "unknown" else units


def difference_units(units: str | None) -> dict[str, str]:
    """The attributes that give the units of a score, a spread or any other difference of values."""
    if not units:
        return {}
    return {"units": units, "units_metadata": DIFFERENCE} if has_temperature(str(units)) else {"units": units}


def standard_name(data: xr.DataArray) -> str | None:
    """CF's name for the variable, if it has one. cfgrib writes "unknown" for none."""
    name = str(data.attrs.get("standard_name", "")).strip()
    return None if name in ("", "unknown") else name


def given_zone(data: xr.DataArray) -> str | None:
    """The zone in which the times were given, in a file or in their own type."""
    for each in data.coords.variables.values():
        if zone := each.encoding.get(ZONE) or zones.name_of(each.dtype):
            return str(zone)
    return table_form(data).get("timezone")


def table_form(data: xr.DataArray) -> dict[str, Any]:
    """The fields of the `Form` of the table that a forecast was read from; none if it was not."""
    encodings = (each.encoding for each in data.coords.variables.values())
    carried: dict[str, str] = next((each[FILE_ATTRS] for each in encodings if FILE_ATTRS in each), {})
    return dict(json.loads(carried.get(FORM, "{}")))
