"""Recent verified errors, as inputs of an adaptive model."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core.features import recent
from forecast_recal.core.screening import findings
from forecast_recal.core.screening.findings import Fault, Finding
from forecast_recal.core.screening.history import ErrorLimits
from forecast_recal.core.tracking.candidates import Adjustment
from forecast_recal.errors import Argument, InputError, WarnOnce, warn
from forecast_recal.execution.blocks import Output
from forecast_recal.execution.groups import map_blocks
from forecast_recal.labelled import labels
from forecast_recal.labelled.attributes import is_recalibrated
from forecast_recal.labelled.checks import check_units
from forecast_recal.labelled.covariates.columns import CovariateColumns, timed_columns
from forecast_recal.labelled.pairing.pairs import observed_with_match
from forecast_recal.labelled.roles import case_dims, group_dims
from forecast_recal.labelled.time import durations, times
from forecast_recal.recalibration import capacity as capacities
from forecast_recal.recalibration import faults
from forecast_recal.recalibration.forecast import CheckedForecast, block_cases
from forecast_recal.recalibration.predict import block_history
from forecast_recal.recalibration.predict.block_history import PAST, Historian
from forecast_recal.recalibration.predict.matching import Placement
from forecast_recal.recalibration.predict.positions import match_groups, positions, select
from forecast_recal.recalibration.spec import ModelSpec
from forecast_recal.recalibration.variable_model import TOO_FEW, is_served

_PAST_MEMBER = "_past_member"
_OF_TRAINING = ("cases", "effective_cases", "readiness")
_TRACKED = {
    "adjustment": Output({"_adjustment": len(Adjustment._fields)}, per_case=True),
    "is_uncovered": Output(dtype=np.bool_),
}


@dataclass(frozen=True)
class History:
    """Past forecasts and their observations."""

    past: CheckedForecast
    observation: xr.DataArray
    known: xr.Variable  # from when each observation was
    mean: xr.Variable  # of each past ensemble, on the latent scale
    spec: ModelSpec
    unit: xr.Variable  # see `capacity.unit`

    @classmethod
    def of(
        cls,
        past: CheckedForecast,
        observation: xr.DataArray,
        known: xr.Variable,
        spec: ModelSpec,
        unit: xr.Variable,
    ) -> "History":
        mean = past.of_sources(spec.sources).latent_mean(spec.setup)
        return cls(past, observation, known, mean, spec, unit)

    @classmethod
    def given(cls, history: Any, frame: CheckedForecast, spec: ModelSpec, capacity: Any) -> "History":
        """From the ``(forecast, observation)`` pair that a user gave with the forecast `frame`."""
        if history is None:
            raise InputError(
                "The model is adaptive, so it needs recent errors. Pass ",
                Argument("history=(past_forecast, past_observation)", "--history FORECAST OBSERVATION"),
                ".",
            )
        try:
            past = CheckedForecast.of(history[0], frame.dims).with_lead_as_dimension()
            past.require_durations("An adaptive model")
        except InputError as error:
            raise InputError(
                "history must be (forecast, observation). In its first part: ", *error.phrases
            ) from None
        frame.require_durations("An adaptive model")
        for dim in spec.site_dims:
            if frame.data.sizes.get(dim, 1) > 1 and dim not in (*past.data.dims, *past.data.coords):
                warn(f"The history has no {dim!r}, so every {dim} follows the same errors.")
        check_units(spec.units, past.data.attrs.get("units"), "model", "history")
        past.check_sources(spec.sources, "history")
        observation, observed = observed_with_match(past.data, past.roles, history[1], frame.dims)
        most = None
        if capacity is not None:
            most = capacities.on_cases(capacity, past, spec.timezone)
            past = capacities.frame_as_shares(past, most)
            observation = capacities.as_shares(observation, most)
        if is_recalibrated(past.data) and not spec.second_pass:
            warn("The history holds recalibrated forecasts. An adaptive model needs the raw ones.")
        known = durations.known_times(past.line, observed.end, durations.Span(spec.delay_months, spec.delay))
        return cls.of(past, observation, known, spec, capacities.unit(most))

    def for_model(self, spec: ModelSpec) -> "History":
        """As a fit of some of the sources sees it."""
        if spec.sources == self.spec.sources:
            return self
        return History.of(self.past, self.observation, self.known, spec, self.unit)

    def inputs(
        self, placement: Placement, covariates: Any, matrix: xr.Variable, *, watchful: bool
    ) -> dict[str, xr.Variable]:
        """For each case of a forecast, its own series' recent errors, and any adjustment by tracking.

        `matrix` holds the forecast's own covariates. If `watchful`, faults, a stale history and covariates
        that lack it get a warning.
        """
        frame, spec, calendar = placement.frame, self.spec, self.past.line.calendar
        past_dims = case_dims(self.past.data, self.past.roles)
        per_series = self._by_series(placement, covariates)
        per_series |= {name: placement.of_series(name) for name in ErrorLimits.slots()}
        is_tracked = is_served(placement.of_groups("status", TOO_FEW)) & (placement.of_groups("cases", 0) > 0)
        per_series["had_errors"] = is_tracked & (placement.codes["series"] >= 0)
        outputs = {"recent": Output({"_recent": recent.feature_count(spec.setup)}, per_case=True)}
        per_series |= placement.state()
        if spec.tracking is not None:
            per_series |= {name: placement.of_groups(name, 1) for name in _OF_TRAINING}
            runs = [dim for dim in case_dims(frame.data, frame.roles) if dim in matrix.dims]
            per_series["has_covariate"] = matrix.notnull().any(runs)
            outputs |= _TRACKED
        is_lazy = any(data.chunks is not None for data in per_series.values())
        once = WarnOnce() if watchful and is_lazy else None
        timed = timed_columns(covariates, spec.covariates, frame.dims)
        issue = times.convert(frame.line.issue.values, frame.line.calendar, calendar)
        past_cases = prod(self.past.data.sizes[dim] for dim in past_dims)
        spanned = {dim for data in per_series.values() for dim in data.dims}
        results = map_blocks(
            Historian(placement.predictor(self.past, None), len(past_dims), timed, calendar, once),
            {"issue": frame.line.issue.copy(data=issue)},
            {**outputs, "findings": Output(findings.AXES)},
            groups=[str(dim) for dim in frame.data.dims if dim in spanned],
            cases=case_dims(frame.data, frame.roles),
            block_cases=block_cases(len(spec.members)) * issue.size // (issue.size + past_cases + 1),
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
        if self.spec.tracking is not None:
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
        past, spec = self.past.of_sources(self.spec.sources), self.spec
        slots = CovariateColumns(past.data, past.roles, past.dims, spec.timezone, spec.sources)
        try:
            matrix = slots.matrix(covariates, spec.covariates, placement.coordinates(past))
        except InputError:  # They suit the new forecast, so they only lack the history.
            matrix = slots.unknown(spec.covariates)
        return {
            "members": past.data.variable,
            "calendar": past.calendar(spec.timezone),
            "covariates": matrix,
            **placement.neighbours(past),
        }

    def _match(self, placement: Placement) -> dict[str, xr.Variable]:
        """Where the forecast's leads and sites stand in the history."""
        frame, past, spec, lead = placement.frame, self.past, self.spec, self.past.roles.lead
        series = [dim for dim in (*group_dims(past.data, past.roles), lead) if dim is not None]
        series += [dim for dim in spec.groups + spec.pool if dim in past.data.coords and dim != spec.lead]
        in_model = {dim: spec.lead if dim == lead else dim for dim in series}
        with_new = {*spec.pool, *(dim for dim, where in placement.found.items() if (where < 0).any())}
        pooled = {dim for dim in series if in_model[dim] in with_new and dim in past.data.dims}
        advice = "Add it to the history."
        found = match_groups(frame, self.observation, set(series) - pooled, lead, "history", advice)
        for dim in pooled:  # A new site has no errors yet.
            where = positions(frame, self.observation, dim, dim == lead, "history")
            found[dim] = xr.Variable((), -1) if where is None else where
        return found

    def _warn_if_stale(self, frame: CheckedForecast, features: xr.Variable, had_errors: xr.Variable) -> None:
        """Look at each series' last known error at the latest issue."""
        if not features.size:
            return
        latest, ages = frame.line.issue.values.max(), features[..., recent.AGE]
        is_judged = ((frame.line.issue == latest) & had_errors).set_dims(ages.sizes)
        issued = times.show(latest, frame.line.calendar)
        judged = ages.values[is_judged.values]
        if stale := block_history.describe_staleness(judged, issued, self.spec.step, is_whole=True):
            warn(stale)


def _warn_of_faults(found: xr.Variable, frame: CheckedForecast, calendar: str | None) -> None:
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
