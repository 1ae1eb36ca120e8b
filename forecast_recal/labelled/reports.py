"""What a table says of its observations beyond their latest values: which have a row, and their versions.

It travels in the encoding of the array and of its coordinates, so it outlives selections and arithmetic.
"""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.core.arrays import FLOAT32_ERROR
from forecast_recal.errors import InputError

KEY = "reports"
# The variables of that Dataset. The first is 1 where there is a row. The others lie along `VERSION` too.
ROWS, VALUES, PUBLISHED = "<rows>", "<values>", "<published>"
VERSION = "_version"


def with_reports(observation: xr.DataArray, reports: xr.Dataset) -> xr.DataArray:
    """It changes the encoding of the `observation`."""
    for each in (observation, *observation.coords.variables.values()):
        each.encoding = each.encoding | {KEY: reports}
    return observation


def carried(observation: Any) -> xr.Dataset | None:
    """As they were read, or None."""
    holders = (observation, *observation.coords.variables.values()) if hasattr(observation, "coords") else ()
    return next((each.encoding[KEY] for each in holders if KEY in each.encoding), None)


def _laid_out(values: xr.DataArray, observation: xr.DataArray) -> xr.Variable:
    """On the observation's present labels. NaN throughout if its dimensions have been renamed."""
    dims = [dim for dim in values.dims if dim != VERSION]
    if not set(dims) <= set(observation.coords):
        return xr.Variable(VERSION, [np.nan]) if VERSION in values.dims else xr.Variable((), np.nan)
    labels = {dim: observation[dim].variable for dim in dims}
    wanted = {dim: np.unique(each.values) for dim, each in labels.items()}
    return values.reindex(wanted).sel(labels).variable


def stated_missing(observation: xr.DataArray) -> xr.DataArray:
    """1 where it says that a value is missing, and else 0. A table says nothing where it has no row."""
    is_missing, reports = observation.variable.isnull(), carried(observation)
    if reports is not None:
        is_missing = is_missing & _laid_out(reports[ROWS], observation).notnull()
    flags = is_missing.transpose(*observation.dims).astype(float).data
    # Pairing needs these attributes. Those about the values, such as a valid range, would not hold.
    attrs = {key: each for key, each in observation.attrs.items() if key in ("cell_methods", "GRIB_stepType")}
    return xr.DataArray(flags, observation.coords, observation.dims, attrs=attrs)


def has_versions(observation: Any) -> bool:
    """Whether its table had any."""
    return PUBLISHED in (carried(observation) or ())


def publication_times(observation: xr.DataArray) -> NDArray[np.float64]:
    """When any of its versions came, in seconds and in order."""
    reports = carried(observation)
    assert reports is not None
    return np.unique(reports[PUBLISHED].fillna(np.inf))


def as_known_at(now: float, observation: xr.DataArray) -> xr.DataArray:
    """The versions that had been published by then. Observations without versions stay as they are."""
    reports = carried(observation)
    if reports is None or PUBLISHED not in reports:
        return observation
    given, has_row = observation.variable, _laid_out(reports[ROWS], observation).notnull()
    latest = _latest(reports, observation, np.inf).where(has_row, reports.attrs["fill"])
    if (given.notnull() & ~(abs(given - latest) <= FLOAT32_ERROR * abs(latest))).any():
        raise InputError(
            "The observations come in versions, and have been changed since they were read, so what was "
            "known at each time is lost. Make the change in their table, and give them as they are opened."
        )
    # A value that the user has set to NaN stays out. One that a later version withdrew was known before.
    values = _latest(reports, observation, now).where(has_row, given).where(given.notnull() | latest.isnull())
    known = reports.assign({PUBLISHED: reports[PUBLISHED].where(reports[PUBLISHED] <= now)})
    return with_reports(observation.copy(data=values.transpose(*given.dims).data), known)


def _latest(reports: xr.Dataset, observation: xr.DataArray, now: float) -> xr.Variable:
    count = (reports[PUBLISHED] <= now).sum(VERSION)
    values = reports[VALUES].isel({VERSION: count - 1}, drop=True).where(count > 0)
    return _laid_out(values, observation)
