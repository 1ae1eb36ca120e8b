"""Bringing a forecast that the user gave into the form in which a model was fitted."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from forecast_recal.core.numerics.arrays import Array
from forecast_recal.errors import Argument, InputError, WarnOnce, warn
from forecast_recal.labelled.attributes import is_recalibrated
from forecast_recal.labelled.checks import inspect
from forecast_recal.labelled.prepare import steps
from forecast_recal.labelled.roles import Dims
from forecast_recal.labelled.time import periods, times
from forecast_recal.recalibration import capacity as capacities
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.predict.history import History
from forecast_recal.recalibration.predict.routing import Relay
from forecast_recal.recalibration.variable_model import VariableModel


def prepared(part: VariableModel, forecast: Any, dims: Dims) -> Any:
    """After the steps that the training forecasts had undergone, as far as it still needs them."""
    return steps.repeat(part.spec.preparation, forecast, part.state, part.spec.units, dims)


def apply(
    part: VariableModel, forecast: Any, covariates: Any, history: Any, capacity: Any, dims: Any
) -> Relay:
    """Match a forecast that the user gave with a model."""
    frame = CheckedForecast.of(prepared(part, forecast, dims), dims)
    if history is not None:
        history = prepared(part, history[0], dims), history[1]
    covariates = steps.covariates_at_sites(part.spec.preparation, covariates, part.state)
    frame = _as_trained(frame, part)
    frame = _of_trained_periods(frame, part)
    if is_recalibrated(frame.data) and not part.spec.second_pass:
        warn(
            "The forecast is recalibrated already, and the model was fitted on raw ones. Give it the raw one."
        )
    frame = _watched_for_empty_runs(frame)
    capacity, most = capacities.for_model(capacity, part), None
    if capacity is not None:
        most = capacities.on_cases(capacity, frame, part.spec.timezone)
        if gaps := capacities.describe_gaps(most, frame):
            raise InputError(
                f"{gaps} Give it for each site and valid time, with ", Argument.named("capacity"), "."
            )
        frame = capacities.frame_as_shares(frame, most)
    past = History.given(history, frame, part.spec, capacity) if part.spec.adaptive else None
    if past and past.past.roles.year in frame.data.coords and frame.roles.year is None:  # One hindcast year.
        frame = replace(
            frame, line=times.timeline(frame.data, replace(frame.roles, year=past.past.roles.year))
        )
    return replace(Relay.of(part, frame, covariates, past, watchful=True), capacity=most)


def _watched_for_empty_runs(frame: CheckedForecast) -> CheckedForecast:
    """The same, with a warning of runs that are all NaN: now, or for lazy data when it is computed."""
    data, issue = frame.data, frame.line.issue
    runs = issue.set_dims({dim: data.sizes[dim] if dim in issue.dims else 1 for dim in data.dims})
    watch = partial(_warn_of_empty_runs, WarnOnce(), runs.values, data.shape, frame.line.calendar)
    return replace(frame, data=inspect(data, watch))


def _warn_of_empty_runs(
    once: WarnOnce,
    issue: Array,
    shape: tuple[int, ...],
    calendar: str | None,
    block: Array,
    place: tuple[slice, ...],
) -> None:
    """A chunk that never has a value, such as one over land, is no news."""
    within = tuple(axis for axis, size in enumerate(issue.shape) if size == 1)
    is_whole = all(block.shape[axis] == shape[axis] for axis in within)
    is_empty = np.isnan(np.fmax.reduce(block, axis=within, keepdims=True)) if block.size else np.False_
    if is_empty.any() and (is_whole or is_empty.size == 1 or not is_empty.all()):
        first = times.show(np.broadcast_to(issue, shape)[place].min(where=is_empty, initial=np.inf), calendar)
        extent = f"in {is_empty.sum():,} of {issue.size:,} runs" if block.shape == shape else "in some runs"
        places = "" if is_whole else ", at some leads or sites"
        once.warn(
            f"The forecast is all NaN {extent}{places}, first in that of {first}. The result is NaN there."
        )


def _of_trained_periods(frame: CheckedForecast, part: VariableModel) -> CheckedForecast:
    """After a step that a run lacks, its totals give an amount over two periods. That counts as missing."""
    trained, given = part.spec.periods, periods.outline(frame.data, frame.roles)
    unlike = periods.unlike_leads(trained, given)
    if not (unlike and part.spec.preparation.deaccumulate):
        periods.warn_if_unlike(trained, given, "training", "forecast")
        return frame
    leads = times.lead_numbers(frame.data[frame.roles.lead])[0]
    first, (ours, theirs) = next(iter(unlike.items()))
    warn(
        f"At the lead of {times.show_duration(first)}, the forecast's amount covers "
        f"{times.show_duration(theirs)} and the training's {times.show_duration(ours)}, so the result is "
        "NaN there. Give the run the same steps as the training."
    )
    values = frame.data.variable.where(leads.copy(data=~np.isin(leads, list(unlike))))
    return replace(frame, data=frame.data.copy(deep=False, data=values.data))


def _as_trained(frame: CheckedForecast, part: VariableModel) -> CheckedForecast:
    """With its leads counted as the model's were."""
    spec, lead = part.spec, frame.roles.lead
    if lead is None:
        return frame
    if spec.ignores_forecast_month:
        as_any_lead = replace(frame.roles, lead=spec.lead and "_lead")
        line = times.timeline(frame.data.rename({lead: "_lead"}), as_any_lead)
        return replace(frame, roles=replace(frame.roles, lead=spec.lead and lead), line=line)
    if spec.lead in part.state.coords:
        ours, theirs = (times.lead_numbers(each)[1] for each in (frame.data[lead], part.state[spec.lead]))
        if {ours, theirs} == {"months", "seconds"}:  # One run's table does not show which it means.
            converted = times.with_leads_in(frame.data, frame.roles, theirs)
            return frame if converted is None else replace(frame, data=converted)
    return frame
