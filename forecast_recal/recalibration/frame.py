"""A forecast as the arrays that a method takes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.cases import labels, times
from forecast_recal.cases.covariates import covariate_matrix
from forecast_recal.cases.roles import Dims, Roles, dimension_of
from forecast_recal.cases.validation import check_forecast
from forecast_recal.core.compute import Array
from forecast_recal.core.features.cases import Cases
from forecast_recal.errors import InputError
from forecast_recal.recalibration.recipe import Recipe

_BLOCK_VALUES = 2**20
_OTHER_VALUES = 100  # that a case needs, beside its members


@dataclass(frozen=True)
class Frame:
    """A checked forecast, with its members as a dimension."""

    data: xr.DataArray
    roles: Roles
    member: str
    line: times.Timeline
    dims: Dims

    @classmethod
    def of(cls, forecast: Any, dims: Dims) -> "Frame":
        data, roles, member = check_forecast(forecast, dims)
        line = times.timeline(data, roles)
        if roles.lead is not None and roles.lead not in data.dims and data[roles.lead].ndim:
            lead = data[roles.lead]
            if lead.ndim == 1 and lead.dims[0] != dimension_of(data, roles.time):
                pass  # The leads label a dimension of another name, such as the valid time.
            elif len(np.unique(lead)) == 1:
                data = data.assign_coords({roles.lead: lead.variable[(0,) * lead.ndim]})
            else:
                raise InputError(
                    f"The lead {roles.lead!r} varies along {lead.dims}. Give it a dimension of its own."
                )
        if roles.lead is None and roles.valid in data.dims and dimension_of(data, roles.time) != roles.valid:
            raise InputError(
                f"The forecast is laid out by {roles.time!r} and the valid time {roles.valid!r}. "
                "Lay it out by issue time and lead."
            )
        return cls(data, roles, member, line, dims)

    @property
    def lead_dim(self) -> str | None:
        return dimension_of(self.data, self.roles.lead)

    @property
    def standard_name(self) -> str | None:
        """CF's name for the variable, if it has one. cfgrib writes "unknown" for none."""
        name = str(self.data.attrs.get("standard_name", "")).strip()
        return None if name in ("", "unknown") else name

    @property
    def member_labels(self) -> tuple[str, ...]:
        return tuple(map(str, labels.plain(self.data[self.member]).tolist()))

    def with_lead_as_dimension(self) -> "Frame":
        """The same, with the lead coordinate as the index of its dimension."""
        if self.lead_dim in (None, self.roles.lead):
            return self
        data = self.data.swap_dims({self.lead_dim: self.roles.lead})
        return replace(self, data=data, line=times.timeline(data, self.roles))

    def require_durations(self, what: str) -> None:
        """Raise unless it can be told which observations were known at each issue time."""
        counted_years = self.roles.year is not None and not times.has_calendar_years(self.data, self.roles)
        if not self.line.has_durations or counted_years:
            raise InputError(
                f"{what} needs issue times that are dates and leads that are durations, to tell which "
                'observations were known. Give the leads as timedeltas, or with units such as "hours".'
            )

    def inputs(
        self, recipe: Recipe, covariates: Any, positions: Mapping[str, xr.Variable]
    ) -> dict[str, xr.DataArray | xr.Variable]:
        """The per-case inputs of `make_cases`. `positions` places them along the pooled dimensions."""
        valid = self.line.issue if self.line.valid is None else self.line.valid
        factors = [unit_codes(dims, positions, recipe) for dims in recipe.factors]
        return {
            "members": self.data,
            "issue": self.line.issue,
            "valid": valid,
            "calendar": self._calendar(valid, recipe.timezone),
            "covariates": covariate_matrix(
                self.data, self.roles, covariates, recipe.covariates, self.dims, recipe.timezone
            ),
            "series": unit_codes(recipe.pool, positions, recipe),
            "units": _stack(factors, "_factor") if factors else xr.Variable("_factor", np.empty(0, int)),
        }

    def _calendar(self, valid: xr.Variable, timezone: str | None) -> xr.Variable:
        if self.line.calendar is None:
            return xr.Variable("_calendar", np.full(4, np.nan))
        clock = valid.copy(data=times.local(valid.values, self.line.calendar, timezone))
        weekday = (clock // times.DAY + 3) % 7 if self.line.calendar == times.STANDARD else clock * np.nan
        years = valid / times.year_length(self.line.calendar)
        return _stack([years, weekday, self.line.issue / 3600 % 24, clock / 3600 % 24], "_calendar")


def _stack(columns: list[xr.Variable], dim: str) -> xr.Variable:
    sizes = {name: size for column in columns for name, size in column.sizes.items()}
    return xr.Variable(
        [*sizes, dim], np.stack([column.set_dims(sizes).values for column in columns], axis=-1)
    )


def unit_codes(dims: tuple[str, ...], positions: Mapping[str, xr.Variable], recipe: Recipe) -> xr.Variable:
    """Number the combinations of some pooled dimensions; −1 where the model has not seen an entry."""
    code = xr.Variable((), 0)
    for dim in dims:
        size = recipe.pool_sizes[recipe.pool.index(dim)]
        code = (code * size + positions[dim]).where((code >= 0) & (positions[dim] >= 0), -1)
    return code


def make_cases(arrays: Mapping[str, Array]) -> Cases:
    """A block's cases, from the arrays that `map_blocks` hands over. Those with a member are present."""
    shape = arrays["issue"].shape
    return Cases(
        present=np.asarray(~np.isnan(arrays["members"]).all(axis=2)),
        members=arrays["members"],
        issue=arrays["issue"],
        valid=arrays["valid"],
        calendar=arrays["calendar"],
        covariates=arrays["covariates"],
        series=arrays["series"],
        units=arrays["units"],
        recent=arrays.get("recent", np.empty((*shape, 0))),
        observation=arrays.get("observation", np.full(shape, np.nan)),
    )


def block_cases(members: int) -> int:
    """How many cases to work on at once: enough to outweigh Python's share, and few enough for the cache."""
    return _BLOCK_VALUES // (members + _OTHER_VALUES)
