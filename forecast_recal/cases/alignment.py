"""Where a forecast's leads and issue times stand among those of anything else; −1 where nowhere.

Observations, covariates, models, histories and other forecasts are all aligned here.
"""

from collections.abc import Hashable

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.cases import labels, times
from forecast_recal.cases.roles import Roles
from forecast_recal.errors import InputError


def leads(
    wanted: xr.DataArray, available: xr.DataArray, owner: str, *, units_may_lack: bool = False
) -> xr.Variable:
    """However each side writes them. With `units_may_lack`, plain numbers match numbers in any unit."""
    ours, unit = times.lead_numbers(wanted)
    theirs, own_unit = times.lead_numbers(available)
    labels.refuse_duplicates(theirs.values, f"leads in the {owner}", available.values)
    if unit != own_unit:
        are_numbers = "m" not in (wanted.dtype.kind, available.dtype.kind)
        if not (units_may_lack and are_numbers and "steps" in (unit, own_unit)):
            raise InputError(
                f"The forecast's leads count in {unit}, and those of the {owner} in {own_unit}. "
                "Give both the same units."
            )
        ours, theirs = wanted.variable, available.variable
    return xr.Variable(wanted.dims, labels.positions(theirs.values.ravel(), ours.values))


def issue_times(
    wanted: xr.Variable, calendar: str | None, available: xr.DataArray, owner: str
) -> xr.Variable:
    """The `wanted` ones are numbers in a `calendar`, as `times.to_numbers` gives them."""
    theirs, own_calendar = times.to_numbers(available)
    labels.refuse_duplicates(theirs.values, f"times in the {owner}", labels.plain(available))
    ours = times.convert(wanted.values, calendar, own_calendar)
    return xr.Variable(wanted.dims, instants(theirs.values.ravel(), ours, own_calendar, owner))


def instants(
    available: NDArray[np.float64], wanted: NDArray[np.float64], calendar: str | None, owner: str
) -> NDArray[np.intp]:
    """Among times that are numbers in one calendar."""
    if calendar is None and (available % 1).any():  # Fractions of years are rounded in different ways.
        return labels.match("time", available, np.ravel(wanted), owner).reshape(np.shape(wanted))
    return labels.positions(available, np.asarray(wanted))


def of_role(role: str, wanted: xr.DataArray, available: xr.DataArray, owner: str) -> xr.Variable:
    """`issue_times` for the role "time", and otherwise `leads`."""
    if role == "time":
        return issue_times(*times.to_numbers(wanted), available, owner)
    return leads(wanted, available, owner)


def along(
    dim: Hashable, forecast: xr.DataArray, roles: Roles, other: xr.DataArray, owner: str
) -> NDArray[np.intp]:
    """On a dimension that both have under one name, whatever it holds."""
    is_labelled = dim in forecast.coords and dim in other.coords
    for role, name in (("time", roles.time), ("lead", roles.lead)):
        if is_labelled and dim == name:
            return np.asarray(of_role(role, forecast[dim], other[dim], owner).values)
    return labels.locate(forecast, dim, other, owner)
