"""Recent verified errors, as inputs of an adaptive model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.cases import labels, times
from forecast_recal.cases.groups import Arrays, Output, map_blocks
from forecast_recal.cases.pairing import observed
from forecast_recal.cases.roles import case_dims, group_dims
from forecast_recal.cases.validation import check_units
from forecast_recal.core.features import recent
from forecast_recal.core.features.cases import take_rows
from forecast_recal.core.features.recent import Habits, Past
from forecast_recal.core.features.screening import spelled_like_a_code
from forecast_recal.errors import Alarm, InputError, warn
from forecast_recal.recalibration.frame import Frame
from forecast_recal.recalibration.matching import match_groups, positions, select
from forecast_recal.recalibration.recipe import Recipe

STALE_AFTER = 7  # issue intervals without a new verified error

_BLOCK_CASES = 2**16  # past and new ones together
_FAULTS = {
    recent.ABSURD: "an error is absurd beside the training's",
    recent.STUCK: "the observation is stuck on one value",
}
_FINDINGS = Output({"_fault": len(_FAULTS), "_item": 2})  # the first one's observation and valid time


@dataclass(frozen=True)
class History:
    """Past forecasts and their observations."""

    past: Frame
    observation: xr.DataArray
    mean: xr.Variable  # of each past ensemble, on the latent scale
    recipe: Recipe

    @classmethod
    def of(cls, past: Frame, observation: xr.DataArray, recipe: Recipe) -> "History":
        return cls(
            past, observation, past.of_sources(recipe.sources).latent_mean(recipe.setup.bounds), recipe
        )

    @classmethod
    def given(cls, history: Any, frame: Frame, recipe: Recipe) -> "History":
        """From the ``(forecast, observation)`` pair that a user gave with the forecast `frame`."""
        if history is None:
            raise InputError(
                "The model is adaptive, so it needs recent errors. "
                "Pass history=(past_forecast, past_observation)."
            )
        try:
            past = Frame.of(history[0], frame.dims).with_lead_as_dimension()
        except InputError as error:
            raise InputError(f"history must be (forecast, observation). In its first part: {error}") from None
        for each in (frame, past):
            each.require_durations("An adaptive model")
        check_units(recipe.units, past.data.attrs.get("units"), "model", "history")
        past.check_sources(recipe.sources, "history")
        observation = observed(past.data, past.roles, history[1], frame.dims)
        if "recalibration_method" in past.data.attrs and not recipe.second_pass:
            warn("The history holds recalibrated forecasts. An adaptive model needs the raw ones.")
        return cls.of(past, observation, recipe)

    def for_model(self, recipe: Recipe) -> "History":
        """As a fit of some of the sources sees it."""
        return (
            self if recipe.sources == self.recipe.sources else History.of(self.past, self.observation, recipe)
        )

    def recent_errors(
        self, frame: Frame, habits: Mapping[str, xr.Variable], *, watchful: bool
    ) -> xr.Variable:
        """For each case of `frame`, what its own series' known errors sum up to.

        `habits` holds each series' `Habits`. If `watchful`, faults and a stale history get a warning.
        """
        calendar = self.past.line.calendar
        past_dims = {dim: f"_past_{dim}" for dim in case_dims(self.past.data, self.past.roles)}
        per_series = self._by_series(frame, past_dims) | dict(habits)
        series = {str(dim): None for data in per_series.values() for dim in data.dims}
        issue = frame.line.issue.copy(
            data=times.convert(frame.line.issue.values, frame.line.calendar, calendar)
        )
        is_lazy = any(data.chunks is not None for data in per_series.values())
        past_cases = np.prod([self.past.data.sizes[dim] for dim in past_dims])
        features = Output({"_recent": recent.feature_count(self.recipe.setup)}, per_case=True)
        results = map_blocks(
            partial(_summarise, self.recipe, calendar, Alarm() if watchful and is_lazy else None),
            {"issue": issue},
            {"recent": features, "findings": _FINDINGS},
            groups=[dim for dim in series if dim not in past_dims.values()],
            cases=case_dims(frame.data, frame.roles),
            block_cases=int(_BLOCK_CASES * issue.size // (issue.size + past_cases + 1)),
            per_group=per_series,
        )
        if watchful:
            if not is_lazy:
                _warn_of_faults(results["findings"], frame, calendar)
            self._warn_if_stale(frame, results["recent"])
        return results["recent"]

    def _by_series(self, frame: Frame, past_dims: Mapping[str, str]) -> dict[str, xr.Variable]:
        """The past cases of each of the forecast's series, along `past_dims`."""
        past, found = self.past, self._match(frame)
        sizes = {dim: past.data.sizes[dim] for dim in past_dims}

        def arrange(data: xr.Variable) -> xr.Variable:
            others = {dim: size for dim, size in data.sizes.items() if dim not in sizes}
            data = data.to_base_variable().set_dims({**others, **sizes})
            return select(xr.Variable([past_dims.get(str(dim), dim) for dim in data.dims], data.data), found)

        assert past.line.valid is not None
        arrays = {
            "mean": arrange(self.mean),
            "observation": arrange(self.observation.variable),
            "past_issue": arrange(past.line.issue),
            "valid": arrange(past.line.valid),
        }
        for where in found.values():
            if (where.values < 0).any():
                arrays["mean"] = arrays["mean"].where(where >= 0)
        return arrays

    def _match(self, frame: Frame) -> dict[str, xr.Variable]:
        """Where the forecast's leads and sites stand in the history."""
        past, recipe, lead = self.past, self.recipe, self.past.roles.lead
        series = [dim for dim in (*group_dims(past.data, past.roles), lead) if dim is not None]
        series += [
            dim for dim in recipe.groups + recipe.pool if dim in past.data.coords and dim != recipe.lead
        ]
        pooled = {
            dim
            for dim in series
            if (recipe.lead if dim == lead else dim) in recipe.pool and dim in past.data.dims
        }
        advice = "Add it to the history."
        found = match_groups(frame, self.observation, set(series) - pooled, lead, "history", advice)
        for dim in pooled:  # A pooled model serves a new site, which has no errors yet.
            where = positions(frame, self.observation, dim, dim == lead, "history")
            found[dim] = xr.Variable((), -1) if where is None else where
        return found

    def _warn_if_stale(self, frame: Frame, features: xr.Variable) -> None:
        """Look at each series' last known error at the latest issue; for lazy data, at the times alone."""
        assert self.past.line.valid is not None
        latest, step = frame.line.issue.values.max(initial=-np.inf), self.recipe.step
        if features.chunks is None:
            is_latest = (frame.line.issue == latest).set_dims(features[..., 0].sizes)
            ages = features.values[..., recent.AGE][is_latest.values]
        else:
            known = self.past.line.valid.values + self.recipe.delay
            ages = (latest - known[known <= latest].max(initial=-np.inf, keepdims=True)) / step
        ages = ages[np.isfinite(ages)]
        issued = times.show(latest if np.isfinite(latest) else np.nan, frame.line.calendar)
        stale = ages > STALE_AFTER
        if features.size and not ages.size:
            warn(
                f"The history is stale: it has no error that was known to the forecast of {issued}. "
                "Update it."
            )
        elif stale.any():
            share = "" if stale.all() else f" for {stale.sum()} of {stale.size} leads and sites"
            warn(
                f"The history is stale{share}: at {issued}, the last known error was up to "
                f"{times.show_duration(round(ages.max() * step))} old. Update it."
            )


def _summarise(
    recipe: Recipe, calendar: str | None, alarm: Alarm | None, inputs: Arrays, series: Arrays
) -> Arrays:
    setup, count = recipe.setup, len(inputs["issue"])
    mean, observation, past_issue, valid = (
        series[name].reshape(count, -1) for name in ("mean", "observation", "past_issue", "valid")
    )
    habits, latent = Habits.from_arrays(series), setup.bounds.to_latent(observation)
    # A code need not be absurd. Beyond a bound, it would count as a value on it.
    is_code = (observation < setup.bounds.lower) | (observation > setup.bounds.upper)
    surprise = np.abs(latent - mean - habits.usual_error[:, None])
    is_code |= surprise > setup.constants.error_limit * habits.usual_error_size[:, None]
    is_code[is_code] = spelled_like_a_code(observation[is_code])
    latent[is_code] = np.nan
    past = Past(mean, latent, past_issue, valid + recipe.delay)
    features, fate = recent.recent_errors(past, habits, inputs["issue"], recipe.step, setup)
    fate[is_code] = recent.ABSURD

    findings = np.full((count, len(_FAULTS), 2), np.nan)
    for k, fault in enumerate(_FAULTS):
        faulty = (fate == fault).any(axis=1)
        if faulty.any():
            first = np.argmin(np.where(fate == fault, valid, np.inf), axis=1)[:, None]
            findings[faulty, k] = np.hstack([take_rows(observation, first), take_rows(valid, first)])[faulty]
    if alarm is not None and fate.any():
        alarm.ring(_describe(xr.DataArray(findings, dims=["_series", *_FINDINGS.sizes]), calendar))
    return {"recent": features, "findings": findings}


def _warn_of_faults(findings: xr.Variable, frame: Frame, calendar: str | None) -> None:
    if findings.notnull().any():
        coords = {dim: frame.data[dim].variable for dim in findings.dims if dim in frame.data.dims}
        warn(_describe(xr.DataArray(findings, coords), calendar))


def _describe(findings: xr.DataArray, calendar: str | None) -> str:
    texts = []
    for k, phrase in enumerate(_FAULTS.values()):
        own = findings.isel(_fault=k)
        faulty = own.isel(_item=1).notnull()
        if faulty.any():
            index = labels.first_place(faulty)
            value, valid = own.isel(index).values
            place = labels.show_place(
                own, {dim: position for dim, position in index.items() if dim in own.coords}
            )
            example = ", ".join(filter(None, [place, f"valid at {times.show(valid, calendar)}"]))
            texts.append(f"{phrase} ({value:g} observed, {example})")
    return f"Left out of the history: {'; '.join(texts)}. If that marks a missing value, set it to NaN."
