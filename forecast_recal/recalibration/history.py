"""Recent verified errors, as inputs of an adaptive model."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.cases import times
from forecast_recal.cases.groups import Output, map_cases, map_groups
from forecast_recal.cases.pairing import observed
from forecast_recal.cases.roles import case_dims, group_dims
from forecast_recal.cases.validation import check_units
from forecast_recal.core import recent
from forecast_recal.core.bounds import Bounds
from forecast_recal.core.compute import Array, map_rows
from forecast_recal.core.samples import mean_and_spread
from forecast_recal.errors import InputError, warn
from forecast_recal.recalibration.frame import Frame
from forecast_recal.recalibration.matching import match_groups, positions, select
from forecast_recal.recalibration.recipe import Recipe

STALE_AFTER = 7  # issue intervals without a new verified error


def from_history(frame: Frame, history: Any, recipe: Recipe) -> xr.Variable:
    """`recent_features` from a ``(forecast, observation)`` pair that the user gave."""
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
    observation = observed(past.data, past.roles, history[1], frame.dims)
    if "recalibration_method" in past.data.attrs and not recipe.second_pass:
        warn("The history holds recalibrated forecasts. An adaptive model needs the raw ones.")
    features = recent_features(frame, past, observation, recipe)
    _warn_if_stale(frame, past, features, recipe)
    return features


def _warn_if_stale(frame: Frame, past: Frame, features: xr.Variable, recipe: Recipe) -> None:
    """Look at each series' last known error at the latest issue time; for lazy data, at the times alone."""
    assert past.line.valid is not None
    latest = frame.line.issue.values.max(initial=-np.inf)
    if features.chunks is None:
        is_latest = (frame.line.issue == latest).set_dims(features[..., 0].sizes)
        ages = features.values[..., recent.AGE][is_latest.values]
    else:
        known = past.line.valid.values + recipe.delay
        ages = (latest - known[known <= latest].max(initial=-np.inf, keepdims=True)) / recipe.step
    ages, issued = (
        ages[np.isfinite(ages)],
        times.show(latest if np.isfinite(latest) else np.nan, frame.line.calendar),
    )
    if features.size and not ages.size:
        warn(f"The history is stale: it has no error that was known to the forecast of {issued}. Update it.")
    elif (stale := ages > STALE_AFTER).any():
        share = "" if stale.all() else f" for {stale.sum()} of {stale.size} leads and sites"
        warn(
            f"The history is stale{share}: at {issued}, the last known error was up to "
            f"{times.show_duration(round(ages.max() * recipe.step))} old. Update it."
        )


def recent_features(frame: Frame, past: Frame, observation: xr.DataArray, recipe: Recipe) -> xr.Variable:
    """For each case of `frame`, what its own series' known errors in `past` sum up to."""
    bounds, lead = recipe.setup.bounds, past.roles.lead
    series = [dim for dim in (*group_dims(past.data, past.roles), lead) if dim is not None]
    series += [dim for dim in recipe.groups + recipe.pool if dim in past.data.coords and dim != recipe.lead]
    pooled = {
        dim
        for dim in series
        if (recipe.lead if dim == lead else dim) in recipe.pool and dim in past.data.dims
    }
    found = match_groups(frame, observation, set(series) - pooled, lead, "history", "Add it to the history.")
    for dim in pooled:  # A pooled model serves a new site, which has no errors yet.
        where = positions(frame, observation, dim, dim == lead, "history")
        found[dim] = xr.Variable((), -1) if where is None else where

    assert past.line.valid is not None
    mean = map_cases(partial(_latent_mean, bounds), past.data, core=[[past.member]]).variable
    past_dims = {dim: f"_past_{dim}" for dim in case_dims(past.data, past.roles)}
    sizes = {dim: past.data.sizes[dim] for dim in past_dims}

    def arrange(data: xr.Variable) -> xr.Variable:
        data = data.to_base_variable().set_dims(
            {**{d: n for d, n in data.sizes.items() if d not in sizes}, **sizes}
        )
        return select(xr.Variable([past_dims.get(str(dim), dim) for dim in data.dims], data.data), found)

    inputs = {"mean": mean, "observation": observation.variable, "past_issue": past.line.issue}
    inputs = {
        name: arrange(data) for name, data in {**inputs, "known": past.line.valid + recipe.delay}.items()
    }
    for where in found.values():
        if (where.values < 0).any():
            inputs["mean"] = inputs["mean"].where(where >= 0)
    issue = frame.line.issue
    issue = issue.copy(data=times.convert(issue.values, frame.line.calendar, past.line.calendar))
    return map_groups(
        partial(_features, bounds, recipe.step),
        {"issue": issue},
        {"recent": Output({"_recent": recent.FEATURES}, per_case=True)},
        groups=[str(dim) for dim in inputs["mean"].dims if dim not in past_dims.values()],
        cases=case_dims(frame.data, frame.roles),
        per_group=inputs,
    )["recent"]


def _latent_mean(bounds: Bounds, members: Array) -> Array:
    return map_rows(lambda rows: mean_and_spread(bounds.to_latent(rows))[0], members, core=[1])


def _features(bounds: Bounds, step: float, arrays: dict[str, Array]) -> dict[str, Array]:
    mean, observation, past_issue, known = (
        arrays[name].ravel() for name in ("mean", "observation", "past_issue", "known")
    )
    latent = bounds.to_latent(observation)
    return {"recent": recent.recent_errors(mean, latent, past_issue, known, arrays["issue"], step)}
