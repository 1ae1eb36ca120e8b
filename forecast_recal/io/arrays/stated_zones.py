"""The time zones that a NetCDF file or a Zarr store names in ways that CF does not know."""

import re
from pathlib import Path

import xarray as xr

from forecast_recal.errors import InputError, warn
from forecast_recal.labelled.time import zones


def check_array_zone(dataset: xr.Dataset, path: Path) -> None:
    """CF gives a zone only as an offset that ends the units of a time, such as +02:00."""
    found = [zones.named_by(key, value) for key, value in dataset.attrs.items()]
    for name, times in dataset.coords.items():
        units = str(times.encoding.get("units", ""))
        if " since " not in units:
            continue
        if re.search(zones.OFFSET, units) and zones.named_in(units):
            raise InputError(
                f"In {path}, {name!r} has the units {units!r}, whose offset libraries read in opposite ways. "
                f"Write them as {zones.with_iso_offset(units)!r} if the clock is that far from UTC."
            )
        if re.search(r":\d\d[\d.]* ?[+-]0*[1-9]", units):
            return
        found += [zones.named_in(units), *(zones.named_by(key, value) for key, value in times.attrs.items())]
    if zone := next(filter(None, found), None):
        warn(
            "unused_timezone",
            f"{path} mentions {zone[:60]!r}, but its times are taken as UTC. If they are not, end their "
            "units with the offset, such as +01:00.",
        )
