"""Taking the steps of a `Preparation`, where a forecast still needs them."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from forecast_recal.errors import InputError
from forecast_recal.labelled import geography
from forecast_recal.labelled.checks import check_values
from forecast_recal.labelled.prepare import accumulation
from forecast_recal.labelled.prepare.conversion import convert_units
from forecast_recal.labelled.prepare.preparation import Preparation
from forecast_recal.labelled.prepare.sites import at_sites, to_sites
from forecast_recal.labelled.roles import Dims, find_roles
from forecast_recal.labelled.time import periods, single_runs


def repeat(steps: Preparation, forecast: Any, sites: Any, units: str | None, dims: Dims) -> Any:
    """Bring a forecast to the `sites` and the `units`, and make amounts of its totals, as `steps` says."""
    if not isinstance(forecast, xr.DataArray):
        return forecast
    if steps.issued_at_origin and (run := single_runs.issued_at_origin(forecast, dims)) is not None:
        forecast = single_runs.from_issue_time_on(run)
    if steps.at_sites and not _is_at(forecast, sites):
        forecast = at_sites(forecast, sites, method=steps.at_sites)  # type: ignore[arg-type]
    if steps.convert_units:
        if units is None:
            raise InputError(
                "The observation has no units to convert to. In a table, write them as 'rain (mm)'."
            )
        forecast = convert_units(forecast, units)
    if steps.deaccumulate and not _is_amounts(forecast, dims):
        forecast = accumulation.amounts(steps.reset_every, dims, check_values(forecast, "forecast"))
    return forecast


def covariates_at_sites(steps: Preparation, covariates: Any, sites: Any) -> Any:
    """Those that lie on a grid, where the forecast did. A direction is that of the nearest point."""
    if steps.at_sites is None:
        return covariates
    is_labelled = isinstance(covariates, xr.DataArray | xr.Dataset)
    if is_labelled and geography.is_grid(covariates) and not _is_at(covariates, sites):
        return to_sites(covariates, sites, steps.at_sites, for_directions="nearest")
    if isinstance(covariates, Mapping) and not is_labelled:
        return {name: covariates_at_sites(steps, each, sites) for name, each in covariates.items()}
    return covariates


def _is_at(data: xr.DataArray | xr.Dataset, sites: Any) -> bool:
    """Whether it is laid out by the sites already, or is for just one place."""
    own, wanted = geography.spans(data), geography.spans(sites)
    if own and set(own) == set(wanted) and geography.is_grid(data):  # Two grids may share their names.
        return geography.are_among(data, sites)
    return not own or set(own) == set(wanted)


def _is_amounts(forecast: xr.DataArray, dims: Dims) -> bool:
    """Whether it is deaccumulated already. Quantiles that state their periods can be nothing else."""
    roles = find_roles(forecast, dims)
    return Preparation.of(forecast).deaccumulate or (roles.has_levels and periods.has_bounds(forecast, roles))
