"""A forecast as the arrays that a method takes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import Cases
from forecast_recal.core.numerics.sampling import Sampling
from forecast_recal.core.spec import ModelSpec
from forecast_recal.errors import Argument, InputError
from forecast_recal.labelled import labels
from forecast_recal.labelled.checks import check_forecast
from forecast_recal.labelled.covariates import CovariateColumns
from forecast_recal.labelled.prepare.combining import SOURCE_MEMBER, sources_along
from forecast_recal.labelled.quantiles import UNORDERED, check_ensemble
from forecast_recal.labelled.roles import Dims, Roles, dimension_of, find_roles
from forecast_recal.labelled.time import schedules, times

_EPOCH_WEEKDAY = 3  # 1970 began on a Thursday, and Monday is 0.
_BLOCK_VALUES = 3 * 2**20  # See `block_cases`.
_OTHER_VALUES = 100  # that a case needs, beside its members


@dataclass(frozen=True)
class CheckedForecast:
    """A checked forecast, with its members as a dimension."""

    data: xr.DataArray
    roles: Roles
    member: str
    line: times.Timeline
    dims: Dims
    stated: xr.DataArray | None = None  # a quantile forecast as it was given, of which `data` is the filling

    @classmethod
    def of(cls, forecast: Any, dims: Dims) -> "CheckedForecast":
        data, roles, member = check_forecast(forecast, dims)
        stated = data if roles.has_levels else None
        if stated is not None:
            data, roles, member = check_ensemble(stated, dims)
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
        return cls(data, roles, member, line, dims, stated)

    @property
    def lead_dim(self) -> str | None:
        return dimension_of(self.data, self.roles.lead)

    @property
    def level_dim(self) -> str:
        """That of a quantile forecast, as it was given."""
        assert self.stated is not None
        return str(find_roles(self.stated, self.dims).member)

    @property
    def has_no_order(self) -> bool:
        """Whether its members were filled in from quantiles, and so are no trajectories."""
        return self.data.attrs.items() >= UNORDERED.items()

    @property
    def may_be_sorted(self) -> bool:
        """Whether its members are quantiles, which may or may not have been ordered into trajectories."""
        return self.has_no_order or not Sampling.of(self.data.attrs).is_random

    @property
    def member_labels(self) -> tuple[str, ...]:
        """Those of a combined forecast are their sources' own, whichever others they were combined with."""
        sources = sources_along(self.data, self.member)
        if sources is None or SOURCE_MEMBER not in self.data.coords:
            return tuple(map(str, labels.plain(self.data[self.member]).tolist()))
        own = labels.plain(self.data[SOURCE_MEMBER])
        return tuple(f"{source}/{label}" for source, label in zip(sources, own, strict=True))

    @property
    def sources(self) -> tuple[str, ...]:
        """Where the members come from, if the forecast was combined."""
        names = sources_along(self.data, self.member)
        return () if names is None else tuple(sorted(set(names.tolist())))

    @property
    def run_hours(self) -> tuple[int, ...]:
        """The whole hours, in UTC, at which its runs are issued."""
        hours = np.unique(self.line.issue.values // times.HOUR % 24)
        return tuple(map(int, hours)) if self.line.calendar else ()

    @property
    def step(self) -> float:
        """The usual time between issues."""
        step = schedules.usual_step(self.line.issue.values)
        return times.DAY if np.isnan(step) else step

    def check_sources(self, trained: tuple[str, ...], owner: str) -> set[str]:
        """Its sources, which must be among those that a model was `trained` on, if any."""
        if trained and not self.sources:
            raise InputError(
                f"The model combines the sources {list(trained)}, and the {owner} does not say which it is "
                "from. Name it, as in ",
                Argument(f"combine({{{trained[0]!r}: forecast}})", f"{trained[0]}=FILE"),
                ".",
            )
        if trained and (new := [name for name in self.sources if name not in trained]):
            raise InputError(
                f"The model has not seen the sources {new} of the {owner}; it has {list(trained)}."
            )
        return set(self.sources)

    def source_numbers(self, sources: tuple[str, ...]) -> Array:
        """Where each member's source stands among `sources`; −1 if nowhere."""
        names = sources_along(self.data, self.member)
        if names is None:
            return np.full(self.data.sizes[self.member], -1)
        return labels.positions(np.array(sources, str), names)

    def has_sources(self, sources: tuple[str, ...]) -> xr.Variable:
        """The cases that have a member of each."""
        numbers, found = self.source_numbers(sources), xr.Variable((), True)
        for number in range(len(sources)):
            own = self.data.variable.isel({self.member: np.flatnonzero(numbers == number)})
            found = found & own.notnull().any(self.member)
        return found

    def of_sources(self, sources: tuple[str, ...]) -> "CheckedForecast":
        """With NaN for other members, and in the cases that lack one of the `sources`."""
        if not sources:
            return self
        is_own = xr.Variable(self.member, self.source_numbers(sources) >= 0)
        values = self.data.variable.where(self.has_sources(sources) & is_own).transpose(*self.data.dims)
        return replace(self, data=self.data.copy(deep=False, data=values.data))

    def select(self, rows: Mapping[str, Array]) -> "CheckedForecast":
        """Some positions along some dimensions."""
        data = self.data.isel(rows)
        stated = None if self.stated is None else self.stated.isel(rows, missing_dims="ignore")
        return replace(self, data=data, stated=stated, line=times.timeline(data, self.roles))

    def with_lead_as_dimension(self) -> "CheckedForecast":
        """The same, with the lead coordinate as the index of its dimension."""
        if self.lead_dim in (None, self.roles.lead):
            return self
        data = self.data.swap_dims({self.lead_dim: self.roles.lead})
        return replace(self, data=data, line=times.timeline(data, self.roles))

    def require_durations(self, what: str) -> None:
        """Raise unless it can be told which observations were known at each issue time."""
        if self.roles.year is not None and not times.has_calendar_years(self.data, self.roles):
            raise InputError(
                f"{what} must tell which observations were known. Label the hindcasts with calendar years."
            )
        if not self.line.has_durations:
            raise InputError(
                f"{what} needs issue times that are dates and leads that are durations, to tell which "
                'observations were known. Give the leads as timedeltas, or with units such as "hours".'
            )

    def inputs(
        self, spec: ModelSpec, covariates: Any, remembered: Mapping[str, xr.Variable] | None
    ) -> dict[str, xr.DataArray | xr.Variable]:
        """The per-case inputs of `make_cases`, apart from `place_codes`. See `CovariateColumns.matrix`.

        In training, nothing is `remembered`.
        """
        is_training = remembered is None
        columns = CovariateColumns(self.data, self.roles, self.dims, spec.timezone, spec.sources, is_training)
        return {
            "members": self.data,
            "issue": self.line.issue,
            "valid": self.line.valid_or_issue,
            "calendar": self.calendar(spec.timezone),
            "covariates": columns.matrix(covariates, spec.covariates, remembered or {}),
        }

    def calendar(self, timezone: str | None) -> xr.Variable:
        """See `Cases.calendar`."""
        valid = self.line.valid_or_issue
        if self.line.calendar is None:
            return xr.Variable("_calendar", np.full(4, np.nan))
        local = valid.copy(data=times.local(valid.values, self.line.calendar, timezone))
        weekday = local * np.nan
        if self.line.calendar == times.STANDARD:
            weekday = (local // times.DAY + _EPOCH_WEEKDAY) % 7
        years = valid / times.year_length(self.line.calendar)
        issue_hour, valid_hour = self.line.issue / times.HOUR % 24, local / times.HOUR % 24
        return _stack([years, weekday, issue_hour, valid_hour], "_calendar")


def _stack(columns: list[xr.Variable], dim: str) -> xr.Variable:
    sizes = {name: size for column in columns for name, size in column.sizes.items()}
    return xr.Variable(
        [*sizes, dim], np.stack([column.set_dims(sizes).values for column in columns], axis=-1)
    )


def place_codes(
    positions: Mapping[str, xr.Variable], spec: ModelSpec, trained: xr.DataArray | xr.Dataset
) -> dict[str, xr.Variable]:
    """The inputs that say where cases belong, from their `positions` along the dimensions of `trained`."""
    factors = [_unit_codes(dims, positions, spec) for dims in spec.factor_dims]
    ranks = {dim: _ranks(trained[dim], where) for dim, where in positions.items()}
    lead = tuple(dim for dim in spec.sizes if dim == spec.lead)
    return {
        "series": _unit_codes(spec.pool, positions, spec),
        "units": _stack(factors, "_factor") if factors else xr.Variable("_factor", np.empty(0, int)),
        "place": _stack([_unit_codes(dims, ranks, spec) for dims in (spec.site_dims, lead)], "_place"),
    }


def _ranks(coordinate: xr.DataArray, where: xr.Variable) -> xr.Variable:
    """Positions among the sorted labels, so that the order of the training's sites does not matter."""
    ranks = np.argsort(labels.sorting_order(coordinate))
    return xr.Variable(where.dims, np.append(ranks, -1)[where.values])


def _unit_codes(dims: tuple[str, ...], positions: Mapping[str, xr.Variable], spec: ModelSpec) -> xr.Variable:
    """Number the combinations of some dimensions; −1 where the model has not seen an entry."""
    code = xr.Variable((), 0)
    for dim in dims:
        is_seen = (code >= 0) & (positions[dim] >= 0)
        code = (code * spec.sizes[dim] + positions[dim]).where(is_seen, -1)
    return code


def make_cases(arrays: Mapping[str, Array], member_sources: Array | None) -> Cases:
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
        place=arrays["place"],
        neighbours=np.take_along_axis(arrays["run"], arrays["nearby"], axis=2),
        recent=arrays.get("recent", np.empty((*shape, 0))),
        latest=arrays.get("latest", np.empty((*shape, 0))),
        adjustment=arrays.get("adjustment", np.empty((*shape, 0))),
        observation=arrays.get("observation", np.full(shape, np.nan)),
        earlier_changes=arrays.get("earlier_changes", np.empty((*shape, 0))),
        borrowed_bias=arrays.get("borrowed_bias", np.zeros((*shape, 2))),
        effect=np.zeros(shape),
        member_sources=member_sources,
    )


def block_cases(members: int) -> int:
    """How many cases to work on at once: enough to outweigh Python's share, and few enough for the cache."""
    return _BLOCK_VALUES // (members + _OTHER_VALUES)
