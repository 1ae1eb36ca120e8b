"""One variable's training data, checked and paired, and the map of the fit over its groups."""

from collections.abc import Container, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal import limits
from forecast_recal.core import stages
from forecast_recal.core.network import model, training_sample
from forecast_recal.core.network.training_sample import NetworkSample
from forecast_recal.core.numerics.arrays import Array
from forecast_recal.core.numerics.samples import evenly
from forecast_recal.core.numerics.sampling import Sampling
from forecast_recal.core.setup import TrackingRules
from forecast_recal.core.similar.model import PREFIX
from forecast_recal.errors import InputError, warn
from forecast_recal.execution import progress
from forecast_recal.execution.blocks import Arrays, Output
from forecast_recal.execution.groups import Labelled, map_blocks, map_groups
from forecast_recal.execution.lazy import Check
from forecast_recal.labelled.attributes import is_recalibrated
from forecast_recal.labelled.checks import check_choice, refuse
from forecast_recal.labelled.covariates.columns import encode, site_coordinates
from forecast_recal.labelled.labels import plain
from forecast_recal.labelled.pairing import scales
from forecast_recal.labelled.pairing.indexers import Match
from forecast_recal.labelled.pairing.pairs import case_coords, observed_with_match
from forecast_recal.labelled.prepare.preparation import Preparation
from forecast_recal.labelled.roles import Dims, case_dims, check_dims, group_dims, resolve
from forecast_recal.labelled.time import cell_bounds, durations, periods, times
from forecast_recal.recalibration import capacity as capacities
from forecast_recal.recalibration import neighbours
from forecast_recal.recalibration.fit import earlier, options, similar_errors
from forecast_recal.recalibration.fit.groups import HINTS, fit_block
from forecast_recal.recalibration.fit.network import add_shared_stage
from forecast_recal.recalibration.forecast import CheckedForecast, block_cases, place_codes
from forecast_recal.recalibration.spec import ModelSpec, resolve_method
from forecast_recal.recalibration.variable_model import VariableModel, group_slots

_TEMPLATE_DATES = 400  # whose errors a model keeps for history coupling. Each adds to its file.
_NEGLIGIBLE = 0.25  # of the greatest raw CRPS among a site's leads


@dataclass(frozen=True)
class TrainingData:
    """One variable's checked and paired training data."""

    frame: CheckedForecast  # with every source
    spec: ModelSpec
    inputs: dict[str, Labelled]
    observed: Match  # where the cases stand in the observation
    capacity: xr.Variable | None = None  # on the cases

    @classmethod
    def of(
        cls,
        forecast: Any,
        observation: Any,
        *,
        method: Any = "anchored",
        bounds: Any = (None, None),
        pool: str | Iterable[str] = (),
        covariates: Any = None,
        adaptive: bool = False,
        observation_delay: times.Duration | None = None,
        timezone: str | None = None,
        integer: bool = False,
        capacity: Any = None,
        screen: bool = True,
        dims: Dims = None,
    ) -> "TrainingData":
        frame = CheckedForecast.of(forecast, dims).with_lead_as_dimension()
        data, roles = frame.data, frame.roles
        if stacked := [dim for dim, index in data.indexes.items() if isinstance(index, pd.MultiIndex)]:
            raise InputError(
                f"{stacked[0]!r} is a stacked dimension. Use .unstack() or .reset_index() first."
            )
        pooled = tuple(dim for dim in resolve(data, roles, pool, "pool") if dim not in case_dims(data, roles))
        count = prod(data.sizes[dim] for dim in case_dims(data, roles, pooled))
        limits.refuse_above(
            count, limits.CASES_PER_GROUP, "cases in one group", "Pool less, or use fewer times."
        )
        if not data.size:
            raise InputError(f"The forecast is empty: its sizes are {dict(data.sizes)}.")
        check_choice(adaptive, (False, True), "adaptive")
        check_choice(integer, (False, True), "integer")
        check_choice(screen, (False, True), "screen")
        delay, groups = durations.delay(observation_delay), group_dims(data, roles, pooled)
        leads = times.lead_numbers(data[roles.lead])[0].values.tolist() if frame.lead_dim else []
        spec = ModelSpec(
            name=None if data.name is None else str(data.name),
            units=str(data.attrs["units"]) if "units" in data.attrs else None,
            standard_name=frame.standard_name,
            sampling=Sampling.of(data.attrs),
            method=resolve_method(method),
            bounds=options.implied_bounds(bounds, integer, capacity is not None),
            integer=bool(integer),
            has_capacity=capacity is not None,
            adaptive=bool(adaptive),
            screen=bool(screen),
            tracking=TrackingRules() if adaptive else None,
            delay=delay.seconds,
            delay_months=delay.months,
            timezone=options.check_timezone(timezone),
            covariates=encode(covariates, dims, frame.line),
            dims=check_dims(dims),
            second_pass=is_recalibrated(data),
            lead=roles.lead,
            groups=groups,
            pool=pooled,
            pool_sizes=tuple(data.sizes[dim] for dim in pooled),
            cases=count,
            members=frame.member_labels,
            calendar=frame.line.calendar,
            step=frame.step,
            group_sizes=tuple(data.sizes[dim] for dim in groups),
            leads=tuple(leads),
            run_hours=frame.run_hours,
            preparation=Preparation.of(data),
            periods=periods.outline(data, roles),
            sources=frame.sources if 1 < len(frame.sources) <= limits.SOURCES else (),
        )
        options.check_capabilities(spec)
        if spec.method.shared_terms(spec.setup):
            placing = site_coordinates(data, covariates, spec.site_dims)
            further = {name: entry for name, entry in placing.items() if name not in spec.covariates}
            spec = replace(spec, covariates=spec.covariates | further)
        truth, observed = observed_with_match(data, roles, observation, dims)
        if spec.integer:
            advice = "Leave out integer=True."
            truth = refuse(truth, options.is_fractional, "The observation is not whole", advice)
        most = None
        if capacity is not None:
            most = capacities.on_cases(capacity, frame, spec.timezone)
            if gaps := capacities.describe_gaps(most, frame):
                warn(f"{gaps} Cases without one are left out.")
            frame, truth = capacities.frame_as_shares(frame, most), _as_checked_shares(truth, most, spec)
        elif spec.bounds != (None, None):
            problem = f"The observation lies outside the bounds {spec.bounds}"
            truth = refuse(
                truth, partial(options.outside, spec), problem, "Check the bounds, or set it to NaN."
            )
        if adaptive:
            frame.require_durations("adaptive=True")
        inputs = frame.inputs(spec, covariates, {})
        inputs |= {"observation": truth, "known": durations.known_times(frame.line, observed.end, delay)}
        inputs["unit"] = capacities.unit(most)
        return cls(frame, spec, inputs, observed, most).arranged(spec.with_terms(), {})

    def scale_check(self) -> Check:
        """Warns where the forecast and the observation seem to measure different things."""
        forecast, paired = self.frame.data, xr.DataArray(self.inputs["observation"])
        is_lazy = paired.chunks is not None or forecast.chunks is not None  # Pairing has checked other data.
        warn_of_scales = partial(scales.warn_of_scales, self.frame.lead_dim, is_paired_lazily=is_lazy)
        return Check(warn_of_scales, [scales.sample(forecast, paired)])

    def arranged(self, spec: ModelSpec, inputs: Mapping[str, Labelled]) -> "TrainingData":
        """For this `spec`: with these `inputs`, and those that follow from its sources and dimensions."""
        positions = {dim: xr.Variable(dim, np.arange(size)) for dim, size in spec.sizes.items()}
        placed = place_codes(positions, spec, self.frame.data)
        own: dict[str, Labelled] = {"members": self.frame.of_sources(spec.sources).data}
        own |= self.earlier_changes(spec, {})
        return replace(self, spec=spec, inputs={**self.inputs, **inputs, **placed, **own})

    def earlier_changes(self, spec: ModelSpec, runs: Mapping[str, Array]) -> dict[str, xr.Variable]:
        """That input, from before these `runs`. It compares sites, so one alone has no use for it."""
        if stages.SIMILAR_ERRORS not in spec.stages or spec.setup.sites == 1 or spec.has_capacity:
            return {"earlier_changes": earlier.UNKNOWN}
        return {"earlier_changes": earlier.changes(self.observed, spec.setup.bounds, runs)}

    def fit(self, *, lazily: bool = False) -> VariableModel:
        """Fit every group. Lazy data gives lazy arrays; with `lazily`, nothing at all is read from it yet."""
        data, spec, setup = self.frame.data, self.spec, self.spec.setup
        dates, slots = self._template_dates(), group_slots(spec)
        sizes = {**setup.axes, **spec.method.sizes(setup), "template_date": len(dates)}
        by_fold = {}
        if stages.SIMILAR_ERRORS in spec.stages:
            by_fold = similar_errors.fit_by_fold(self.frame, spec, self.inputs)
        common = xr.Dataset({"dates": dates, **by_fold})
        if not lazily:
            common = progress.compute(common, "learning from all groups")
        nearby = neighbours.unknown(spec)
        if spec.shared_terms:
            record = common[PREFIX + "record_range"].variable[-1]
            record = xr.Variable("range_end", record.data)
            nearby = neighbours.of(self.frame.of_sources(spec.sources), spec, record, lazily=lazily)
            slots |= NetworkSample.slots()
            sizes |= training_sample.sizes(setup) | model.sizes(setup)
        state = map_blocks(
            partial(fit_block, spec, self.frame.source_numbers(spec.sources)),
            self.inputs | nearby,
            {name: Output.of(slot, sizes) for name, slot in slots.items()} | HINTS,
            groups=spec.groups,
            cases=case_dims(data, self.frame.roles, spec.pool),
            block_cases=block_cases(len(spec.members) + len(spec.terms)),
            per_group={str(name): each for name, each in common.items()},
            label="fitting",
        )
        if spec.shared_terms:
            state = add_shared_stage(state, spec)
        state |= {name: common[name].variable.isel({similar_errors.FOLD: -1}) for name in by_fold}
        if spec.lead in spec.groups:
            state["steady_fence"] = _with_room(state["steady_fence"], state["crps_raw"], spec.lead)
        kept = {*spec.groups, *spec.pool}
        coords = self._kept_coords(kept, state)
        if self.capacity is not None and set(self.capacity.dims) <= kept:
            state[capacities.CAPACITY] = self.capacity
        return VariableModel(spec, xr.Dataset(state, coords))

    def _kept_coords(self, dims: set[str], arrays: Container[Hashable]) -> dict[Hashable, xr.Variable]:
        """The labels of the sites and leads, along `dims`, unless the model's `arrays` have their names."""
        data, roles = self.frame.data, self.frame.roles
        coords = {}
        for name, coordinate in case_coords(data, roles).items():
            is_of_times = name in (roles.time, roles.valid) or cell_bounds.is_vertex(coordinate)
            if set(coordinate.dims) <= dims and not is_of_times and name not in arrays:
                coords[name] = xr.Variable(coordinate.dims, plain(coordinate), coordinate.attrs)
        for dim in self.spec.pool:
            coords.setdefault(dim, xr.Variable(dim, np.arange(data.sizes[dim])))
        return coords

    def _template_dates(self) -> xr.Variable:
        """Positions, among the flattened issue times, of the dates that history coupling draws on."""
        dims = case_dims(self.frame.data, self.frame.roles)
        issue = self.frame.line.issue.set_dims({dim: self.frame.data.sizes[dim] for dim in dims})
        truth = self.inputs["observation"]
        seen = truth.notnull().any([dim for dim in truth.dims if dim not in dims])
        dates = Output({"template_date": min(issue.size, _TEMPLATE_DATES)}, dtype=np.int64)
        inputs = {"issue": issue, "seen": seen}
        return map_groups(_spread_dates, inputs, {"dates": dates}, groups=(), cases=dims)["dates"]


def _as_checked_shares(truth: xr.DataArray, capacity: xr.Variable, spec: ModelSpec) -> xr.DataArray:
    """The observations as shares of the capacity. They are refused if any lies well outside 0 to 1."""
    shares = capacities.as_shares(truth, capacity)
    is_outside = xr.apply_ufunc(
        partial(options.outside, spec), shares, dask="parallelized", output_dtypes=[bool]
    )
    problem, advice = (
        "The observation lies outside 0 and the capacity",
        "Check the capacity, or set it to NaN.",
    )
    outside = refuse(truth.where(is_outside), np.isfinite, problem, advice)
    return shares.where(outside.isnull())


def _with_room(fence: xr.Variable, crps: xr.Variable, lead: str) -> xr.Variable:
    """A night's forecast may always have been zero. One that is small beside the day's errors is like it."""
    room = _NEGLIGIBLE * crps.fillna(0).max(lead)
    widened: xr.Variable = fence + room * xr.Variable("range_end", [-1, 1])
    return widened


def _spread_dates(arrays: Arrays) -> Arrays:
    """Evenly over those with an observation. If these are too few, some come twice."""
    order = np.argsort(arrays["issue"])
    usable = order[arrays["seen"][order]] if arrays["seen"].any() else order
    count = min(len(order), _TEMPLATE_DATES)
    places = evenly(len(usable), count) if len(usable) >= count else np.arange(count) * len(usable) // count
    return {"dates": usable[places]}


def for_late_sources(training: TrainingData, covariates: Any) -> list[TrainingData]:
    """For all sources but one, and for each alone."""
    sources = training.spec.sources
    sizes = sorted({len(sources) - 1, 1}, reverse=True) if len(sources) > 1 else []
    subsets = [subset for size in sizes for subset in combinations(sources, size)]
    specs = [replace(training.spec, sources=subset).with_terms() for subset in subsets]
    frame = training.frame
    return [training.arranged(spec, frame.inputs(spec, covariates, {})) for spec in specs]
