"""Step 2: pairing a forecast with its observations and covariates, case by case."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core import stages
from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.errors import warn
from forecast_recal.execution.chunking import map_along
from forecast_recal.execution.groups import Labelled
from forecast_recal.execution.lazy import Check
from forecast_recal.labelled.checks import refuse
from forecast_recal.labelled.pairing import scales
from forecast_recal.labelled.pairing.indexers import Match, take
from forecast_recal.labelled.pairing.pairs import observed_with_match
from forecast_recal.labelled.time import durations, times
from forecast_recal.recalibration import capacity as capacities
from forecast_recal.recalibration.fit.check import Options
from forecast_recal.recalibration.forecast import CheckedForecast, place_codes
from forecast_recal.recalibration.spec import ModelSpec

_ROUNDING = 1e-3  # by which a count may miss a whole number, as after packing
_SLACK_SHARE, _LEAST_SLACK, _FLOAT32_ERROR = 0.01, 1e-4, 1e-6  # by which a value may pass a bound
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

    @cached_property
    def inputs(self) -> dict[str, Labelled]:
        """All the inputs of `make_cases`, apart from the neighbouring leads."""
        spec, data = self.spec, self.forecast.of_sources(self.spec.sources).data
        positions = {dim: xr.Variable(dim, np.arange(size)) for dim, size in spec.sizes.items()}
        own: dict[str, Labelled] = {"members": data, "earlier_changes": self._earlier_changes()}
        return self.paired | own | place_codes(positions, spec, data)

    def scale_check(self) -> Check:
        """Warns where the forecast and the observation seem to measure different things."""
        sample = scales.sample(self.forecast.data, xr.DataArray(self.paired["observation"]))
        return Check(partial(scales.warn_of_scales, self.forecast.lead_dim), [sample])

    def for_late_sources(self, covariates: Any) -> list["TrainingData"]:
        """The data of the backup fits: for all sources but one, and for each alone."""
        sources, backups = self.spec.sources, []
        for size in sorted({len(sources) - 1, 1}, reverse=True) if len(sources) > 1 else ():
            for subset in combinations(sources, size):
                spec = replace(self.spec, sources=subset).with_terms()
                paired = self.paired | self.forecast.inputs(spec, covariates, {})
                backups.append(replace(self, spec=spec, paired=paired))
        return backups

    def _earlier_changes(self) -> xr.Variable:
        """How much each site's observations changed from one to the next, before its first forecast.

        A few forecasts say little of the size of a series' errors, and this says more. It compares sites, so
        one alone has no use for it.
        """
        spec, observed, unknown = self.spec, self.observed, xr.Variable(_EARLIER_ITEM, np.zeros(2))
        if stages.SIMILAR_ERRORS not in spec.stages or spec.setup.sites == 1 or spec.has_capacity:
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
        return map_along(partial(_changes, spec.setup.bounds), values, "_earlier", {_EARLIER_ITEM: 2})


def prepare(forecast: CheckedForecast, spec: ModelSpec, observation: Any, options: Options) -> TrainingData:
    """Observations that the options rule out are refused."""
    truth, observed = observed_with_match(forecast.data, forecast.roles, observation, options.dims)
    if spec.integer:
        truth = refuse(truth, _is_fractional, "The observation is not whole", "Leave out integer=True.")
    capacity = None
    if spec.has_capacity:
        capacity = capacities.on_cases(options.capacity, forecast, spec.timezone)
        if gaps := capacities.describe_gaps(capacity, forecast):
            warn("missing_capacity", f"{gaps} Cases without one are left out.")
        forecast = capacities.forecast_as_shares(forecast, capacity)
        truth = _as_checked_shares(truth, capacity, spec)
    elif spec.bounds != (None, None):
        problem = f"The observation lies outside the bounds {spec.bounds}"
        truth = refuse(truth, partial(_is_outside, spec), problem, "Check the bounds, or set it to NaN.")
    if spec.adaptive:
        forecast.require_durations("adaptive=True")
    known = durations.known_times(forecast.line, observed.end, durations.Span(spec.delay_months, spec.delay))
    paired = forecast.inputs(spec, options.covariates, {})
    paired |= {"observation": truth, "known": known, "capacity": capacities.or_one(capacity)}
    return TrainingData(forecast, spec, paired, observed, capacity, runs={})


def _as_checked_shares(truth: xr.DataArray, capacity: xr.Variable, spec: ModelSpec) -> xr.DataArray:
    """The observations as shares of the capacity. They are refused if any lies well outside 0 to 1."""
    shares = capacities.as_shares(truth, capacity)
    is_outside = xr.apply_ufunc(partial(_is_outside, spec), shares, dask="parallelized", output_dtypes=[bool])
    problem, advice = (
        "The observation lies outside 0 and the capacity",
        "Check the capacity, or set it to NaN.",
    )
    outside = refuse(truth.where(is_outside), np.isfinite, problem, advice)
    return shares.where(outside.isnull())


def _is_fractional(values: Array) -> Array:
    return np.asarray(np.abs(values - np.round(values)) > _ROUNDING)


def _is_outside(spec: ModelSpec, values: Array) -> Array:
    """Violations too large to be rounding: over 1% of the values' range."""
    bounds = Bounds.of(*spec.bounds)
    inside = bounds.clip(values)
    span = np.nanmax(inside, initial=-np.inf) - np.nanmin(inside, initial=np.inf)
    slack = np.maximum(max(_SLACK_SHARE * span, _LEAST_SLACK), _FLOAT32_ERROR * np.abs(inside))
    return np.asarray(np.abs(values - inside) > slack)


def _changes(bounds: Bounds, values: Array) -> Array:
    steps = np.abs(np.diff(bounds.to_latent(values), axis=-1))
    is_known = np.isfinite(steps)
    return np.stack([is_known.sum(axis=-1), masked.winsorised_mean(steps, is_known)], axis=-1)
