"""The time zones that a NetCDF file or a Zarr store names in ways that CF does not know."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal.errors import Argument, InputError
from forecast_recal.labelled.attributes import ZONE
from forecast_recal.labelled.time import zones


def in_utc(dataset: xr.Dataset, path: Path, timezone: str | None) -> xr.Dataset:
    """With its times moved from the zone that it names, or from the `timezone` that the user gives for that.

    CF gives a zone only as an offset that ends the units of a time, such as +02:00, and xarray applies that.
    """
    holders = (dataset, *dataset.data_vars.values())
    mentioned = [zones.named_by(*entry) for each in holders for entry in each.attrs.items()]
    timed = {name: each.variable for name, each in dataset.coords.items() if " since " in _units(each)}
    for name, times in timed.items():
        units = _units(times)
        if re.search(zones.OFFSET, units) and zones.named_in(units):
            raise InputError(
                f"In {path}, {name!r} has the units {units!r}, whose offset libraries read in opposite ways. "
                f"Write them as {zones.with_iso_offset(units)!r} if the clock is that far from UTC."
            )
        if re.search(r"\d[+-]\d\d:\d\d$", units):
            return dataset
        mentioned += [zones.named_in(units), *(zones.named_by(*entry) for entry in times.attrs.items())]
    if not timed or not any(mentioned):
        return dataset
    zone = timezone or zones.the_one(mentioned)
    moved = {name: _from_clock(times, zone) for name, times in timed.items()}
    if any(each is None for each in moved.values()):
        raise InputError(
            f"{path} mentions {next(filter(None, mentioned))[:60]!r}, which does not settle its times. Give "
            "their zone, such as 'UTC+1' or 'UTC', with ",
            Argument.named("timezone", "--table-timezone"),
            ".",
        )
    dataset = dataset.assign_coords(moved)
    for name in moved:
        dataset[name].encoding[ZONE] = zone
    dataset.attrs = _without_zones(dataset.attrs)  # A result carries them on, and is in UTC.
    for variable in dataset.variables.values():
        variable.attrs = _without_zones(variable.attrs)
    return dataset


def _units(times: xr.DataArray | xr.Variable) -> str:
    return str(times.encoding.get("units", ""))


def _from_clock(times: xr.Variable, zone: str | None) -> xr.Variable | None:
    """None where that cannot be done, as for a time that the clocks skip."""
    if zone is None or times.dtype.kind != "M":
        return times if zone == "UTC" else None
    clock = times.values.ravel()
    utc = zones.from_clock(clock, zones.parse(zone), pd.DataFrame()).reshape(times.shape)
    is_placed = np.isnat(utc).sum() == np.isnat(clock).sum()
    return xr.Variable(times.dims, utc, times.attrs) if is_placed else None


def _without_zones(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in attrs.items() if not zones.is_key(key)}
