"""Files that hold one run by its valid times, as Delft-FEWS writes them."""

import numpy as np
import xarray as xr

from forecast_recal.errors import InputError
from forecast_recal.labelled.roles import Dims, find_roles

LEAD = "lead_time"
# Marks leads that were worked out from a file's valid times, while its pieces are joined.
DERIVED = {"derived": "from valid times"}


def with_scalar_issue_time(dataset: xr.Dataset, dims: Dims) -> xr.Dataset:
    """Beside a dimension of valid times, one issue time holds for every variable."""
    roles = find_roles(dataset, dims)
    if roles.lead is not None or roles.time not in dataset.dims or roles.valid not in dataset.dims:
        return dataset
    if dataset.sizes[roles.time] == 1:
        return dataset.squeeze(roles.time)
    if not any(roles.time in data.dims for data in dataset.values()):
        raise InputError(
            f"The file has {dataset.sizes[roles.time]} issue times in {roles.time!r}, and no variable says "
            "which it belongs to. Save one file for each run."
        )
    return dataset


def from_issue_time_on(data: xr.DataArray) -> xr.DataArray:
    """Without the values before the issue time, with which a hydrological model warms up."""
    if LEAD not in data.dims or not data[LEAD].attrs.items() >= DERIVED.items():
        return data
    leads = data[LEAD].values
    data = data.assign_coords({LEAD: leads})
    is_past = leads < np.timedelta64(0, "s")
    if not is_past.any() or is_past.all():
        return data
    return data.isel({LEAD: ~is_past})
