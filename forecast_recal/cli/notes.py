"""What the commands say of their inputs before the work begins."""

from contextlib import suppress

import xarray as xr

from forecast_recal.errors import InputError, note
from forecast_recal.labelled.pairing import pairs
from forecast_recal.labelled.pairing.time_matching import MatchRules
from forecast_recal.labelled.roles import Dims, find_roles


def note_unmatched(forecast: xr.DataArray, observation: xr.DataArray, dims: Dims) -> None:
    """Say how many sites and times find no partner."""
    _note(forecast, observation, dims, MatchRules(is_truth=True))


def note_unshared(first: xr.DataArray, other: xr.DataArray, name: str, dims: Dims) -> None:
    """Likewise between two forecasts, which are scored only on the cases that they share."""
    member = find_roles(other, dims).member
    _note(first, other.isel({member: 0}, missing_dims="ignore"), dims, MatchRules(f"forecast {name!r}"))


def _note(forecast: xr.DataArray, other: xr.DataArray, dims: Dims, rules: MatchRules) -> None:
    with suppress(InputError):  # The work itself raises it.
        for line in pairs.describe_unmatched(forecast, other, dims, rules):
            note(line)
