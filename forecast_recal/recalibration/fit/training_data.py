"""Pairing a forecast with its observations and covariates, case by case, and checking the observations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core import stages
from forecast_recal.core.arrays import Array
from forecast_recal.core.methods.of_spec import with_terms
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.validation import AMPLE_CASES
from forecast_recal.errors import InputError, note
from forecast_recal.execution.chunking import map_along
from forecast_recal.execution.lazy import Check
from forecast_recal.execution.mapping import Labelled
from forecast_recal.labelled import labels
from forecast_recal.labelled.checks import refuse
from forecast_recal.labelled.pairing import scales
from forecast_recal.labelled.pairing.alignment import Match, take
from forecast_recal.labelled.pairing.pairs import observed_with_match
from forecast_recal.labelled.roles import case_dims
from forecast_recal.labelled.time import durations, times
from forecast_recal.recalibration import capacity as capacities
from forecast_recal.recalibration import local_clock
from forecast_recal.recalibration.fit.fit_options import Options, finds_bounds
from forecast_recal.recalibration.forecast import CheckedForecast, place_codes

_ROUNDING = 1e-3  # by which a count may miss a whole number, as after packing
SLACK_SHARE, _LEAST_SLACK, _FLOAT32_ERROR = 0.01, 1e-4, 1e-6  # by which a value may pass a bound
_EARLIER_OBSERVATIONS = 100  # at most, that show the size of a series
_EARLIER_ITEM = "_earlier_item"


@dataclass(frozen=True)
class TrainingData:
    """One variable's checked and paired data. With a `capacity`, its values are shares of that."""

    forecast: CheckedForecast  # with every source
    spec: ModelSpec
    paired: dict[str, Labelled]  # the inputs of `make_cases` that come from the user's data
    observed: Match  # where the cases stand in the observation
    capacity: xr.Variable | None  # on the cases
    runs: Mapping[str, Array]  # positions of the only runs that a replay has in view; else empty
    finds_bounds: bool  # whether those of the `spec` are still to be found

    @cached_property
    def inputs(self) -> dict[str, Labelled]:
        """All the inputs of `make_cases`, apart from the neighbouring leads."""
        spec, data = self.spec, self.forecast.of_sources(self.spec.sources).data
        positions = {dim: xr.Variable(dim, np.arange(size)) for dim, size in spec.sizes.items()}
        own: dict[str, Labelled] = {"members": data, "earlier_changes": self._earlier_changes()}
        return self.paired | own | place_codes(positions, spec, data)

    @cached_property
    def sample(self) -> xr.Dataset:
        """See `scales.sample`. It may be lazy."""
        return scales.sample(self.forecast.data, xr.DataArray(self.paired["observation"]), AMPLE_CASES)

    @property
    def run_dims(self) -> tuple[str, ...]:
        """The dimensions along which a series' cases lie."""
        return case_dims(self.forecast.data, self.forecast.roles)

    def checks(self) -> list[Check]:
        """They refuse observations that pass the bounds, or that measure something else than the forecast."""
        found = [scales.check(self.forecast.data, self.forecast.roles, self.observed, self.sample)]
        return found if self.spec.bounds == (None, None) else [self._bounds_check(), *found]

    def _bounds_check(self) -> Check:
        """It rests on the range of all observations, so their chunks have no say."""
        values, bounds = xr.as_variable(self.paired["observation"]), self.spec.given_bounds
        inside = values.clip(bounds.lower, bounds.upper)
        excess = (abs(values - inside) - _FLOAT32_ERROR * abs(inside)).fillna(0)
        span = inside.fillna(-np.inf).max() - inside.fillna(np.inf).min()
        given = values * xr.as_variable(self.paired["capacity"])
        worst = {
            "excess": excess.max() - (SLACK_SHARE * span).clip(_LEAST_SLACK),
            "value": given.where(excess == excess.max()).fillna(-np.inf).max(),
            "place": xr.Variable((), excess.data.argmax()),
        }
        names = {dim: labels.plain(self.forecast.data[dim]) for dim in values.dims}
        return Check(partial(_refuse_outside, self.spec, names), [xr.Dataset(worst)])

    def for_late_sources(self, covariates: Any) -> list["TrainingData"]:
        """The data of the backup fits: for all sources but one, and for each alone."""
        sources, backups = self.spec.sources, []
        for size in sorted({len(sources) - 1, 1}, reverse=True) if len(sources) > 1 else ():
            for subset in combinations(sources, size):
                spec = with_terms(replace(self.spec, sources=subset))
                paired = self.paired | self.forecast.inputs(spec, covariates, None)
                backups.append(replace(self, spec=spec, paired=paired))
        return backups

    def on_usual_clock(self) -> "TrainingData":
        """See `local_clock`. The forecast keeps its labels, so only a fit's steps can use the result."""
        if not local_clock.changes(self.forecast, self.spec).any():
            return self
        given = {name: xr.as_variable(each) for name, each in self.paired.items()}
        moved = local_clock.on_usual_clock(given, self.forecast, self.spec)
        data = self.forecast.data.copy(deep=False, data=moved["members"].data)
        return replace(self, forecast=replace(self.forecast, data=data), paired=dict(moved))

    def _earlier_changes(self) -> xr.Variable:
        """How much each site's observations changed from one to the next, before its first forecast.

        A few forecasts say little of the size of a series' errors, and this says more. It compares sites, so
        one alone has no use for it.
        """
        spec, observed, unknown = self.spec, self.observed, xr.Variable(_EARLIER_ITEM, np.zeros(2))
        if stages.SIMILAR_ERRORS not in spec.stages or spec.site_count == 1 or spec.has_capacity:
            return unknown
        if len(observed.timed) != 1 or (time := observed.timed[0]) not in observed.data.coords:
            return unknown
        stamps = times.to_numbers(observed.data[time])[0].values
        paired = observed.indexers[time].isel(self.runs, missing_dims="ignore").values
        first = stamps[paired[paired >= 0]].min(initial=np.inf)
        earlier = np.argsort(stamps)[: np.sum(stamps < first)][-_EARLIER_OBSERVATIONS:]
        if len(earlier) < 2 or np.isinf(first):
            return unknown
        values = take(observed.data.variable, observed.indexers | {time: xr.Variable("_earlier", earlier)})
        return map_along(partial(_changes, spec.model_bounds), values, "_earlier", {_EARLIER_ITEM: 2})


def prepare(forecast: CheckedForecast, spec: ModelSpec, observation: Any, options: Options) -> TrainingData:
    """Its `checks` are still to be made."""
    capacity = None
    if spec.has_capacity:
        capacity = capacities.on_cases(options["capacity"], forecast, spec.timezone)
        if gaps := capacities.describe_gaps(capacity, forecast):
            note(f"{gaps} Cases without one are left out.")
    truth, observed = paired_truth(forecast, spec, observation, capacity)
    if capacity is not None:
        forecast = capacities.forecast_as_shares(forecast, capacity)
    if spec.adaptive:
        forecast.require_durations("adaptive=True")
    known = durations.known_times(forecast.line, observed.end, durations.Span(spec.delay_months, spec.delay))
    paired = forecast.inputs(spec, options["covariates"], None)
    paired |= {"observation": truth, "known": known, "capacity": capacities.or_one(capacity)}
    return TrainingData(forecast, spec, paired, observed, capacity, {}, finds_bounds(options))


def paired_truth(
    forecast: CheckedForecast, spec: ModelSpec, observation: Any, capacity: xr.Variable | None
) -> tuple[xr.DataArray, Match]:
    """The observation of each case, as the model takes it; and where the cases stand in the given one."""
    truth, observed = observed_with_match(forecast.data, forecast.roles, observation, forecast.dims)
    if spec.integer:
        truth = refuse(truth, _is_fractional, "The observation is not whole", "Leave out integer=True.")
    return truth if capacity is None else capacities.as_shares(truth, capacity), observed


def _is_fractional(values: Array) -> Array:
    return np.asarray(np.abs(values - np.round(values)) > _ROUNDING)


def _refuse_outside(spec: ModelSpec, names: dict[Any, Array], worst: xr.Dataset) -> None:
    """An observation that passes a bound by more than rounding does."""
    if worst["excess"] > 0:
        index = np.unravel_index(int(worst["place"]), [len(each) for each in names.values()])
        place = labels.show_place(names, dict(zip(names, map(int, index), strict=True)))
        option = "capacity" if spec.has_capacity else "bounds"
        limits = "0 and the capacity" if spec.has_capacity else f"the bounds {spec.bounds}"
        raise InputError(
            f"The observation lies outside {limits}: {float(worst['value']):g} at {place}. Check the "
            f"{option}, or set it to NaN."
        )


def _changes(bounds: Bounds, values: Array) -> Array:
    steps = np.abs(np.diff(bounds.to_latent(values), axis=-1))
    is_known = np.isfinite(steps)
    return np.stack([is_known.sum(axis=-1), masked.winsorised_mean(steps, is_known)], axis=-1)
