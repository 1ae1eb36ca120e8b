"""What the commands say of their inputs before the work begins."""

import warnings
from contextlib import suppress

import click
import xarray as xr

from forecast_recal.cases import pairing, scales
from forecast_recal.cases.roles import Dims, find_roles
from forecast_recal.cases.time_matching import Rules
from forecast_recal.cli.messages import printable
from forecast_recal.errors import InputError


def note_unmatched(forecast: xr.DataArray, observation: xr.DataArray, dims: Dims) -> None:
    """Say how many sites and times find no partner."""
    _note(forecast, observation, dims, Rules(is_truth=True))


def note_unshared(first: xr.DataArray, other: xr.DataArray, name: str, dims: Dims) -> None:
    """Likewise between two forecasts, which are scored only on the cases that they share."""
    member = find_roles(other, dims).member
    _note(first, other.isel({member: 0}, missing_dims="ignore"), dims, Rules(f"forecast {name!r}"))


def _note(forecast: xr.DataArray, other: xr.DataArray, dims: Dims, rules: Rules) -> None:
    with warnings.catch_warnings(action="ignore"), suppress(InputError):  # The work itself raises them.
        for line in pairing.describe_unmatched(forecast, other, dims, rules):
            click.echo(f"Note: {printable(line)}", err=True)


def check_lazy_scales(forecast: xr.DataArray, observation: xr.DataArray, dims: Dims) -> None:
    """The functions leave lazy data unread, and so cannot see that it is on another scale."""
    if (forecast.chunks or observation.chunks) and scales.is_unchecked(forecast, observation):
        with warnings.catch_warnings(action="ignore"):
            paired = pairing.observed(forecast, find_roles(forecast, dims), observation, dims)
        scales.warn_if_apart(forecast, paired)
