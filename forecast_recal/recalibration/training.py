"""One variable's training data, checked and paired, and the map of the fit over its groups."""

from collections.abc import Container, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal import limits
from forecast_recal.cases import cell_bounds, covered, progress, scales, spans, times
from forecast_recal.cases.attributes import is_recalibrated
from forecast_recal.cases.blocks import Arrays, Output
from forecast_recal.cases.covariates import encode, site_coordinates
from forecast_recal.cases.deferred import Check
from forecast_recal.cases.groups import Labelled, map_blocks, map_groups
from forecast_recal.cases.indexers import Match
from forecast_recal.cases.labels import plain
from forecast_recal.cases.pairing import case_coords, observed_with_match
from forecast_recal.cases.preparation import Preparation
from forecast_recal.cases.roles import Dims, case_dims, check_dims, group_dims, resolve
from forecast_recal.cases.validation import check_choice, refuse
from forecast_recal.core import stages
from forecast_recal.core.compute import Array
from forecast_recal.core.samples import evenly
from forecast_recal.core.sampling import Sampling
from forecast_recal.core.shared import lessons, model
from forecast_recal.core.shared.lessons import Lessons
from forecast_recal.core.similar.model import PREFIX
from forecast_recal.core.tracking.rules import Rules
from forecast_recal.errors import InputError, warn
from forecast_recal.recalibration import capacity as capacities
from forecast_recal.recalibration import earlier, neighbours, options, similar
from forecast_recal.recalibration.block_fitting import HINTS, fit_block
from forecast_recal.recalibration.frame import Frame, block_cases, place_codes
from forecast_recal.recalibration.methods import resolve_method
from forecast_recal.recalibration.part import Part, layout
from forecast_recal.recalibration.recipe import Recipe
from forecast_recal.recalibration.sharing import add_shared_stage

_TEMPLATE_DATES = 400  # whose errors a model keeps for history coupling. Each adds to its file.
_NEGLIGIBLE = 0.25  # of the greatest raw CRPS among a site's leads


@dataclass(frozen=True)
class Training:
    """One variable's checked and paired training data."""

    frame: Frame  # with every source
    recipe: Recipe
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
    ) -> "Training":
        frame = Frame.of(forecast, dims).with_lead_as_dimension()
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
        delay, groups = spans.delay(observation_delay), group_dims(data, roles, pooled)
        leads = times.lead_numbers(data[roles.lead])[0].values.tolist() if frame.lead_dim else []
        recipe = Recipe(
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
            tracking=Rules() if adaptive else None,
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
            periods=covered.outline(data, roles),
            sources=frame.sources if 1 < len(frame.sources) <= limits.SOURCES else (),
        )
        options.check_capabilities(recipe)
        if recipe.method.shared_terms(recipe.setup):
            placing = site_coordinates(data, covariates, recipe.site_dims)
            further = {name: entry for name, entry in placing.items() if name not in recipe.covariates}
            recipe = replace(recipe, covariates=recipe.covariates | further)
        truth, observed = observed_with_match(data, roles, observation, dims)
        if recipe.integer:
            advice = "Leave out integer=True."
            truth = refuse(truth, options.is_fractional, "The observation is not whole", advice)
        most = None
        if capacity is not None:
            most = capacities.on_cases(capacity, frame, recipe.timezone)
            if gaps := capacities.describe_gaps(most, frame):
                warn(f"{gaps} Cases without one are left out.")
            frame, truth = capacities.frame_as_shares(frame, most), _as_checked_shares(truth, most, recipe)
        elif recipe.bounds != (None, None):
            problem = f"The observation lies outside the bounds {recipe.bounds}"
            truth = refuse(
                truth, partial(options.outside, recipe), problem, "Check the bounds, or set it to NaN."
            )
        if adaptive:
            frame.require_durations("adaptive=True")
        inputs = frame.inputs(recipe, covariates, {})
        inputs |= {"observation": truth, "known": spans.known_times(frame.line, observed.end, delay)}
        inputs["unit"] = capacities.unit(most)
        return cls(frame, recipe, inputs, observed, most).arranged(recipe.with_terms(), {})

    def scale_check(self) -> Check:
        """Warns where the forecast and the observation seem to measure different things."""
        forecast, paired = self.frame.data, xr.DataArray(self.inputs["observation"])
        is_lazy = paired.chunks is not None or forecast.chunks is not None  # Pairing has checked other data.
        warn_of_scales = partial(scales.warn_of_scales, self.frame.lead_dim, is_paired_lazily=is_lazy)
        return Check(warn_of_scales, [scales.sample(forecast, paired)])

    def arranged(self, recipe: Recipe, inputs: Mapping[str, Labelled]) -> "Training":
        """For this `recipe`: with these `inputs`, and those that follow from its sources and dimensions."""
        positions = {dim: xr.Variable(dim, np.arange(size)) for dim, size in recipe.sizes.items()}
        placed = place_codes(positions, recipe, self.frame.data)
        own: dict[str, Labelled] = {"members": self.frame.of_sources(recipe.sources).data}
        own |= self.earlier_changes(recipe, {})
        return replace(self, recipe=recipe, inputs={**self.inputs, **inputs, **placed, **own})

    def earlier_changes(self, recipe: Recipe, runs: Mapping[str, Array]) -> dict[str, xr.Variable]:
        """That input, from before these `runs`. It compares sites, so one alone has no use for it."""
        if stages.SIMILAR_ERRORS not in recipe.stages or recipe.setup.sites == 1 or recipe.has_capacity:
            return {"earlier_changes": earlier.UNKNOWN}
        return {"earlier_changes": earlier.changes(self.observed, recipe.setup.bounds, runs)}

    def fit(self, *, lazily: bool = False) -> Part:
        """Fit every group. Lazy data gives lazy arrays; with `lazily`, nothing at all is read from it yet."""
        data, recipe, setup = self.frame.data, self.recipe, self.recipe.setup
        dates, slots = self._template_dates(), layout(recipe)
        sizes = {**setup.axes, **recipe.method.sizes(setup), "template_date": len(dates)}
        by_fold = {}
        if stages.SIMILAR_ERRORS in recipe.stages:
            by_fold = similar.fit_by_fold(self.frame, recipe, self.inputs)
        common = xr.Dataset({"dates": dates, **by_fold})
        if not lazily:
            common = progress.compute(common, "learning from all groups")
        nearby = neighbours.unknown(recipe)
        if recipe.shared_terms:
            record = common[PREFIX + "record_range"].variable[-1]
            record = xr.Variable("range_end", record.data)
            nearby = neighbours.of(self.frame.of_sources(recipe.sources), recipe, record, lazily=lazily)
            slots |= Lessons.layout()
            sizes |= lessons.sizes(setup) | model.sizes(setup)
        state = map_blocks(
            partial(fit_block, recipe, self.frame.source_numbers(recipe.sources)),
            self.inputs | nearby,
            {name: Output.of(slot, sizes) for name, slot in slots.items()} | HINTS,
            groups=recipe.groups,
            cases=case_dims(data, self.frame.roles, recipe.pool),
            block_cases=block_cases(len(recipe.members) + len(recipe.terms)),
            per_group={str(name): each for name, each in common.items()},
            label="fitting",
        )
        if recipe.shared_terms:
            state = add_shared_stage(state, recipe)
        state |= {name: common[name].variable.isel({similar.FOLD: -1}) for name in by_fold}
        if recipe.lead in recipe.groups:
            state["steady_fence"] = _with_room(state["steady_fence"], state["crps_raw"], recipe.lead)
        kept = {*recipe.groups, *recipe.pool}
        coords = self._kept_coords(kept, state)
        if self.capacity is not None and set(self.capacity.dims) <= kept:
            state[capacities.CAPACITY] = self.capacity
        return Part(recipe, xr.Dataset(state, coords))

    def _kept_coords(self, dims: set[str], arrays: Container[Hashable]) -> dict[Hashable, xr.Variable]:
        """The labels of the sites and leads, along `dims`, unless the model's `arrays` have their names."""
        data, roles = self.frame.data, self.frame.roles
        coords = {}
        for name, coordinate in case_coords(data, roles).items():
            is_of_times = name in (roles.time, roles.valid) or cell_bounds.is_vertex(coordinate)
            if set(coordinate.dims) <= dims and not is_of_times and name not in arrays:
                coords[name] = xr.Variable(coordinate.dims, plain(coordinate), coordinate.attrs)
        for dim in self.recipe.pool:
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


def _as_checked_shares(truth: xr.DataArray, capacity: xr.Variable, recipe: Recipe) -> xr.DataArray:
    """The observations as shares of the capacity. They are refused if any lies well outside 0 to 1."""
    shares = capacities.as_shares(truth, capacity)
    is_outside = xr.apply_ufunc(
        partial(options.outside, recipe), shares, dask="parallelized", output_dtypes=[bool]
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
