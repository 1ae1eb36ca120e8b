"""A forecast, its weights and its observations, checked and aligned for verification."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.sampling import Kind, Sampling, Stated
from forecast_recal.core.verification.summaries import FINE_MEMBERS
from forecast_recal.errors import InputError
from forecast_recal.execution.lazy import may_be_any
from forecast_recal.labelled import checks, labels, quantiles
from forecast_recal.labelled.attributes import difference_units
from forecast_recal.labelled.checks import as_array, check_choice, check_forecast, check_values, refuse
from forecast_recal.labelled.pairing import scales
from forecast_recal.labelled.pairing.pairs import observed_with_match
from forecast_recal.labelled.roles import Dims, Roles, dimension_of, group_dims
from forecast_recal.labelled.time import times
from forecast_recal.labelled.variables import pick
from forecast_recal.recalibration.distribution import ATOM, Distribution

Forecast = xr.DataArray | Distribution
Weights = xr.DataArray | Sequence[float] | Array | None
SamplingName = Literal["random", "quantiles"] | None
_Labelled = TypeVar("_Labelled", xr.DataArray, xr.Dataset)


@dataclass(frozen=True)
class Paired:
    """Aligned arrays. The members may be a `Distribution`'s atoms, or a forecast's stated quantiles."""

    members: xr.DataArray
    observation: xr.DataArray  # every dimension of the members but `member`
    weights: xr.DataArray | None  # not normalised; None if equal
    roles: Roles
    member: str
    sampling: Kind
    case_weights: xr.Variable = field(default_factory=lambda: xr.Variable((), 1.0))  # along some dimensions
    full_turn: float | None = None  # 360 or 2π, for directions
    unshared: int = 0  # cases that were dropped, since another forecast lacks their labels
    timezone: str | None = None  # in which the user gave the times. They are held in UTC.

    @property
    def units(self) -> str | None:
        """Those of the forecast, or else of the observation."""
        units = self.members.attrs.get("units") or self.observation.attrs.get("units")
        return str(units) if units else None

    @property
    def groups(self) -> tuple[str, ...]:
        """The dimensions of the leads and the sites."""
        return group_dims(self.members, self.roles)

    @property
    def lead_dim(self) -> str | None:
        return dimension_of(self.members, self.roles.lead)

    @property
    def series_dims(self) -> tuple[str, ...]:
        """The `groups` but the lead's."""
        return tuple(dim for dim in self.groups if dim != self.lead_dim)

    @property
    def timeline(self) -> times.Timeline:
        return times.timeline(self.members, self.roles)

    def transformed(self, change: Callable[[xr.DataArray], xr.DataArray]) -> "Paired":
        """With one `change` made to the members and to the observation."""
        return replace(self, members=change(self.members), observation=change(self.observation))

    def select(self, index: Mapping[Any, Any]) -> "Paired":
        """The cases at some positions."""
        weights = None if self.weights is None else self.weights.isel(index)
        by_case = self.case_weights.isel(index, missing_dims="ignore")
        return replace(self.transformed(lambda data: data.isel(index)), weights=weights, case_weights=by_case)

    def filled(self) -> "Paired":
        """The same forecast, with any stated quantiles filled in as equally likely members."""
        if not isinstance(self.sampling, Stated):
            return self
        levels = np.array(self.sampling.levels)
        members = quantiles.filled(self.members, self.member, levels, FINE_MEMBERS, self.member)
        return replace(self, members=members, sampling=Sampling.QUANTILES)


def paired(
    forecast: Forecast,
    observation: xr.DataArray,
    *,
    member_weights: Weights = None,
    sampling: SamplingName = None,
    dims: Dims = None,
    takes_directions: bool = False,
) -> Paired:
    """Check a forecast and pair it with its observations. Directions are refused, by default."""
    check_choice(sampling, (None, "random", "quantiles"), "sampling")
    if isinstance(forecast, Distribution):
        if member_weights is not None:
            raise InputError("A Distribution has weights of its own. Leave out member_weights.")
        members, roles, member = check_forecast(forecast.atoms, {**forecast._dims, "member": ATOM})
        truth, match = observed_with_match(members, roles, observation, {**forecast._dims, **(dims or {})})
        members = scales.checked(members, roles, truth, match)
        return Paired(members, truth, forecast.weights, roles, member, Sampling.ATOMS)
    members, roles, member = check_forecast(forecast, dims, takes_directions=takes_directions)
    kind: Kind = Sampling.of(members.attrs, sampling)
    if roles.has_levels:
        if member_weights is not None:
            raise InputError("Quantiles have the weights that their levels give. Leave out member_weights.")
        members, levels = quantiles.in_order(members, member, is_scored=True)
        kind = Stated(tuple(levels.tolist()))
    weights = None if member_weights is None else _weights(member_weights, members, member)
    takes_directions &= not roles.has_levels
    truth, match = observed_with_match(members, roles, observation, dims, takes_directions=takes_directions)
    if (full_turn := checks.full_turn(members, truth)) is None:
        members = scales.checked(members, roles, truth, match)
    return Paired(members, truth, weights, roles, member, kind, full_turn=full_turn)


def _weights(given: Weights, members: xr.DataArray, member: str) -> xr.DataArray:
    if isinstance(given, xr.Dataset):
        given = own_variable(given, members, "member_weights")
    if not isinstance(given, xr.DataArray):
        values = as_array(given)
        if values.shape != (members.sizes[member],):
            raise InputError(
                f"member_weights has the shape {values.shape}, but there are {members.sizes[member]} members."
            )
        given = xr.DataArray(values, {member: members[member].values})
    if member not in given.dims or not set(given.dims) <= set(members.dims):
        raise InputError(
            f"member_weights has {given.dims}. It needs {member!r}, and no more than {members.dims}."
        )
    weights = check_values(given, "member_weights")
    weights = refuse(weights, _unusable, "member_weights has a negative or missing value", "Use 0 or more.")
    if not may_be_any(weights > 0):
        raise InputError("member_weights are all zero. At least one must be positive.")
    for dim in weights.dims:
        found = labels.locate(members, dim, weights, "member_weights")
        if (found < 0).any():
            raise InputError(
                f"member_weights lacks {dim} {labels.show_labels(members[dim].values[found < 0])}."
            )
        weights = weights.isel({dim: found})
    return xr.DataArray(weights.variable)


def own_variable(given: xr.Dataset, members: xr.DataArray, option: str) -> xr.DataArray:
    """Of an option that is a Dataset, the variable that has the forecast's name."""
    chosen: xr.DataArray = pick(given, members.name, option, alone=members.name is None)
    return chosen


def _unusable(weights: Array) -> Array:
    return ~(weights >= 0)


def describe(score: xr.DataArray, name: str, long_name: str, units: str | None) -> xr.DataArray:
    """Give a result its own name and units."""
    score.attrs = {"long_name": long_name, **difference_units(units)}
    return score.rename(name)


def noting_filling(score: _Labelled, pairs: Paired) -> _Labelled:
    """With a comment, if it takes a whole distribution where the forecast states only some quantiles."""
    if not isinstance(pairs.sampling, Stated):
        return score
    levels = quantiles.show_levels(pairs.sampling.levels)
    return score.assign_attrs(comment=f"The forecast states {levels}. Other values are {quantiles.FILLED}.")
