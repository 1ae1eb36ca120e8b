"""Recent verified errors, as inputs of an adaptive model."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.cases import labels, spans, times
from forecast_recal.cases.attributes import is_recalibrated
from forecast_recal.cases.blocks import Output
from forecast_recal.cases.covariates import Layout, timed_columns
from forecast_recal.cases.groups import map_blocks
from forecast_recal.cases.pairing import observed_with_match
from forecast_recal.cases.roles import case_dims, group_dims
from forecast_recal.cases.validation import check_units
from forecast_recal.core.features import recent
from forecast_recal.core.screening import findings
from forecast_recal.core.screening.findings import Fault, Finding
from forecast_recal.core.screening.history import ErrorLimits
from forecast_recal.core.tracking.rivals import Adjustment
from forecast_recal.errors import Alarm, Argument, InputError, warn
from forecast_recal.recalibration import block_history, faults
from forecast_recal.recalibration import capacity as capacities
from forecast_recal.recalibration.block_history import PAST, Historian
from forecast_recal.recalibration.frame import Frame, block_cases
from forecast_recal.recalibration.matching import match_groups, positions, select
from forecast_recal.recalibration.part import TOO_FEW, is_served
from forecast_recal.recalibration.placement import Placement
from forecast_recal.recalibration.recipe import Recipe

_PAST_MEMBER = "_past_member"
_OF_TRAINING = ("cases", "effective_cases", "readiness")
_TRACKED = {
    "adjustment": Output({"_adjustment": len(Adjustment._fields)}, per_case=True),
    "is_uncovered": Output(dtype=np.bool_),
}


@dataclass(frozen=True)
class History:
    """Past forecasts and their observations."""

    past: Frame
    observation: xr.DataArray
    known: xr.Variable  # from when each observation was
    mean: xr.Variable  # of each past ensemble, on the latent scale
    recipe: Recipe
    unit: xr.Variable  # see `capacity.unit`

    @classmethod
    def of(
        cls, past: Frame, observation: xr.DataArray, known: xr.Variable, recipe: Recipe, unit: xr.Variable
    ) -> "History":
        mean = past.of_sources(recipe.sources).latent_mean(recipe.setup)
        return cls(past, observation, known, mean, recipe, unit)

    @classmethod
    def given(cls, history: Any, frame: Frame, recipe: Recipe, capacity: Any) -> "History":
        """From the ``(forecast, observation)`` pair that a user gave with the forecast `frame`."""
        if history is None:
            raise InputError(
                "The model is adaptive, so it needs recent errors. Pass ",
                Argument("history=(past_forecast, past_observation)", "--history FORECAST OBSERVATION"),
                ".",
            )
        try:
            past = Frame.of(history[0], frame.dims).with_lead_as_dimension()
            past.require_durations("An adaptive model")
        except InputError as error:
            raise InputError(
                "history must be (forecast, observation). In its first part: ", *error.phrases
            ) from None
        frame.require_durations("An adaptive model")
        for dim in recipe.site_dims:
            if frame.data.sizes.get(dim, 1) > 1 and dim not in (*past.data.dims, *past.data.coords):
                warn(f"The history has no {dim!r}, so every {dim} follows the same errors.")
        check_units(recipe.units, past.data.attrs.get("units"), "model", "history")
        past.check_sources(recipe.sources, "history")
        observation, observed = observed_with_match(past.data, past.roles, history[1], frame.dims)
        most = None
        if capacity is not None:
            most = capacities.on_cases(capacity, past, recipe.timezone)
            past = capacities.frame_as_shares(past, most)
            observation = capacities.as_shares(observation, most)
        if is_recalibrated(past.data) and not recipe.second_pass:
            warn("The history holds recalibrated forecasts. An adaptive model needs the raw ones.")
        known = spans.known_times(past.line, observed.end, spans.Span(recipe.delay_months, recipe.delay))
        return cls.of(past, observation, known, recipe, capacities.unit(most))

    def for_model(self, recipe: Recipe) -> "History":
        """As a fit of some of the sources sees it."""
        if recipe.sources == self.recipe.sources:
            return self
        return History.of(self.past, self.observation, self.known, recipe, self.unit)

    def inputs(
        self, placement: Placement, covariates: Any, matrix: xr.Variable, *, watchful: bool
    ) -> dict[str, xr.Variable]:
        """For each case of a forecast, its own series' recent errors, and any adjustment by tracking.

        `matrix` holds the forecast's own covariates. If `watchful`, faults, a stale history and covariates
        that lack it get a warning.
        """
        frame, recipe, calendar = placement.frame, self.recipe, self.past.line.calendar
        past_dims = case_dims(self.past.data, self.past.roles)
        per_series = self._by_series(placement, covariates)
        per_series |= {name: placement.of_series(name) for name in ErrorLimits.layout()}
        is_tracked = is_served(placement.of_groups("status", TOO_FEW)) & (placement.of_groups("cases", 0) > 0)
        per_series["had_errors"] = is_tracked & (placement.codes["series"] >= 0)
        outputs = {"recent": Output({"_recent": recent.feature_count(recipe.setup)}, per_case=True)}
        per_series |= placement.state()
        if recipe.tracking is not None:
            per_series |= {name: placement.of_groups(name, 1) for name in _OF_TRAINING}
            runs = [dim for dim in case_dims(frame.data, frame.roles) if dim in matrix.dims]
            per_series["has_covariate"] = matrix.notnull().any(runs)
            outputs |= _TRACKED
        is_lazy = any(data.chunks is not None for data in per_series.values())
        alarm = Alarm() if watchful and is_lazy else None
        timed = timed_columns(covariates, recipe.covariates, frame.dims)
        issue = times.convert(frame.line.issue.values, frame.line.calendar, calendar)
        past_cases = prod(self.past.data.sizes[dim] for dim in past_dims)
        spanned = {dim for data in per_series.values() for dim in data.dims}
        results = map_blocks(
            Historian(placement.predictor(self.past, None), len(past_dims), timed, calendar, alarm),
            {"issue": frame.line.issue.copy(data=issue)},
            {**outputs, "findings": Output(findings.AXES)},
            groups=[str(dim) for dim in frame.data.dims if dim in spanned],
            cases=case_dims(frame.data, frame.roles),
            block_cases=block_cases(len(recipe.members)) * issue.size // (issue.size + past_cases + 1),
            per_group=per_series,
        )
        if watchful and not is_lazy:
            _warn_of_faults(results["findings"], frame, calendar)
            if np.any(results.get("is_uncovered", False)):
                warn(block_history.UNCOVERED)
            self._warn_if_stale(frame, results["recent"], per_series["had_errors"])
        return {name: results[name] for name, output in outputs.items() if output.per_case}

    def _by_series(self, placement: Placement, covariates: Any) -> dict[str, xr.Variable]:
        """What is known of the past cases of each of the forecast's series, along dimensions of their own."""
        past, found = self.past, self._match(placement)
        assert past.line.valid is not None
        arrays = {
            "mean": self.mean,
            "observation": self.observation.variable,
            "issue": past.line.issue,
            "valid": past.line.valid,
            "known": self.known,
            "unit": self.unit,
        }
        if self.recipe.tracking is not None:
            arrays |= self._to_replay(placement, covariates)
        past_dims = case_dims(past.data, past.roles)
        renamed = {dim: f"_past_{dim}" for dim in past_dims} | {past.member: _PAST_MEMBER}

        def arrange(data: xr.Variable, found: Mapping[str, xr.Variable]) -> xr.Variable:
            data = data.to_base_variable()
            data = data.set_dims([*past_dims, *(dim for dim in data.dims if dim not in past_dims)])
            return select(xr.Variable([renamed.get(str(dim), dim) for dim in data.dims], data.data), found)

        arranged = {name: arrange(data, found) for name, data in arrays.items()}
        arranged |= {name: arrange(data, {}) for name, data in placement.codes.items()}
        for where in found.values():
            if (where.values < 0).any():
                arranged["mean"] = arranged["mean"].where(where >= 0)
        return {PAST + name: data for name, data in arranged.items()}

    def _to_replay(self, placement: Placement, covariates: Any) -> dict[str, xr.Variable]:
        """The further inputs from which the model can issue the past forecasts again."""
        past, recipe = self.past.of_sources(self.recipe.sources), self.recipe
        layout = Layout(past.data, past.roles, past.dims, recipe.timezone, recipe.sources)
        try:
            matrix = layout.matrix(covariates, recipe.covariates, placement.coordinates(past))
        except InputError:  # They suit the new forecast, so they only lack the history.
            matrix = layout.unknown(recipe.covariates)
        return {
            "members": past.data.variable,
            "calendar": past.calendar(recipe.timezone),
            "covariates": matrix,
            **placement.neighbours(past),
        }

    def _match(self, placement: Placement) -> dict[str, xr.Variable]:
        """Where the forecast's leads and sites stand in the history."""
        frame, past, recipe, lead = placement.frame, self.past, self.recipe, self.past.roles.lead
        series = [dim for dim in (*group_dims(past.data, past.roles), lead) if dim is not None]
        series += [
            dim for dim in recipe.groups + recipe.pool if dim in past.data.coords and dim != recipe.lead
        ]
        in_model = {dim: recipe.lead if dim == lead else dim for dim in series}
        with_new = {*recipe.pool, *(dim for dim, where in placement.found.items() if (where < 0).any())}
        pooled = {dim for dim in series if in_model[dim] in with_new and dim in past.data.dims}
        advice = "Add it to the history."
        found = match_groups(frame, self.observation, set(series) - pooled, lead, "history", advice)
        for dim in pooled:  # A new site has no errors yet.
            where = positions(frame, self.observation, dim, dim == lead, "history")
            found[dim] = xr.Variable((), -1) if where is None else where
        return found

    def _warn_if_stale(self, frame: Frame, features: xr.Variable, had_errors: xr.Variable) -> None:
        """Look at each series' last known error at the latest issue."""
        if not features.size:
            return
        latest, ages = frame.line.issue.values.max(), features[..., recent.AGE]
        is_judged = ((frame.line.issue == latest) & had_errors).set_dims(ages.sizes)
        issued = times.show(latest, frame.line.calendar)
        judged = ages.values[is_judged.values]
        if stale := block_history.describe_staleness(judged, issued, self.recipe.step, is_whole=True):
            warn(stale)


def _warn_of_faults(found: xr.Variable, frame: Frame, calendar: str | None) -> None:
    coords = {dim: frame.data[dim].variable for dim in found.dims if dim in frame.data.dims}
    examples = {}
    for fault in Fault:
        own = xr.DataArray(found, coords).isel(fault=fault)
        is_faulty = own.isel(finding_item=0) > 0
        if is_faulty.any():
            index = labels.first_place(is_faulty)
            first = Finding(*own.isel(index).values)
            examples[fault] = faults.example(
                first.value, first.valid, labels.show_place(own, index), calendar
            )
    if examples:
        warn(*block_history.describe_faults(examples))
