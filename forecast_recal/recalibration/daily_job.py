"""The warnings of `apply` and `update` about a forecast's newest run: that it is late, or partial."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.errors import InputError, warn
from forecast_recal.labelled import labels
from forecast_recal.labelled.attributes import table_form
from forecast_recal.labelled.roles import Dims
from forecast_recal.labelled.time import times
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.model import Model
from forecast_recal.recalibration.predict.run_inputs import RunInputs, check, in_trained_form
from forecast_recal.recalibration.predict.update import arrangement
from forecast_recal.recalibration.state import RUN, FitName, RecentRuns, State
from forecast_recal.recalibration.variable_model import RUN_SHARE, VariableModel, unpooled

_NEARLY_ALWAYS = 0.9  # of the training's runs
_FEWEST_DIFFERENT = 3  # values in a run. One with fewer, as on a dry day, may well come again.


def warn_of_newest_run(
    model: Model, forecast: Any, state: State | None, dims: Dims, max_age: float | None = None
) -> None:
    """`max_age` is in seconds."""
    for fit, own in check(model._models, RunInputs(forecast, history=state, dims=dims)).values():
        issued = CheckedForecast.of(own.forecast, own.dims).line.issue
        newest = labels.first_place(xr.DataArray(issued == issued.max()))
        rows = {dim: slice(place, place + 1) for dim, place in newest.items()}  # Only those are read.
        run = in_trained_form(fit, own._replace(forecast=own.forecast.isel(rows)))
        issue, calendar = run.line.issue.values.item(), run.line.calendar
        subject = f"The run of {times.show(issue, calendar)}"
        if max_age is not None:
            if calendar != times.STANDARD:
                raise InputError("--max-age needs issue times that are dates of the usual calendar.")
            if (age := time.time() - issue) > max_age:
                warn("stale_run", f"{subject} is {age / times.HOUR:,.0f} hours old, which is over --max-age.")
        try:
            (issue,), on_model = arrangement(fit, run)
        except InputError:  # It is for other places than the model's, such as a grid for a model of stations.
            continue
        members = on_model(run.data.variable, fit.spec.sizes).isel({RUN: 0}).compute()
        if lacking := " and ".join(_lacking(fit, run, members.notnull().any(run.member))):
            warn(
                "incomplete_run", f"{subject} has no values for {lacking}, unlike nearly all in the training."
            )
        if (past := own.history and own.history.get(FitName.of(fit))) and (
            reason := _staleness(fit, past, issue, members)
        ):
            warn("stale_run", f"{subject} {reason}. Did the download of a newer one fail?")


def _staleness(fit: VariableModel, runs: RecentRuns, issue: float, members: xr.Variable) -> str:
    """Why a state shows that a run is not the latest; empty if it does not."""
    calendar, past = fit.spec.calendar, runs.past
    if (last := past[RUN].values[-1]) > issue:
        return f"is older than that of {times.show(last, calendar)}, which the state has"
    observed = float(past["valid"].where(past["observation"].notnull(), -np.inf).max())
    # Some hours are observed while a run is on its way. A day on the local clock may be an hour short.
    if observed - issue >= max(fit.spec.step, times.DAY) - times.HOUR:
        return f"is older than the state's observations, which reach {times.show(observed, calendar)}"
    values = members.values.astype(np.float32)
    if len(np.unique(values[~np.isnan(values)])) >= _FEWEST_DIFFERENT:
        for time_of_run, earlier in zip(runs.latest[RUN].values, runs.latest["members"].values, strict=True):
            if time_of_run < issue and np.array_equal(earlier, values, equal_nan=True):
                return f"repeats the values of that of {times.show(time_of_run, calendar)}"
    return ""


def _lacking(fit: VariableModel, run: CheckedForecast, is_there: xr.Variable) -> Iterator[str]:
    """The leads, and the sites, that the training's runs nearly always had and that are not there at all."""
    spec = fit.spec
    is_usual = _usual_series(fit)
    leads = [dim for dim in is_there.dims if dim == spec.lead]
    if leads and _loses_an_hour(run, spec.timezone, max(spec.leads)):
        seconds = xr.Variable(leads, np.array(spec.leads))
        is_usual = is_usual & (seconds <= seconds.where(is_usual.any(spec.site_dims), 0).max() - times.HOUR)
    for what, own, others in (("lead", leads, spec.site_dims), ("site", spec.site_dims, leads)):
        is_lacking = is_usual.any(others) & ~is_there.any(others)
        if own and (count := int(is_lacking.sum())):
            first = labels.show_place(fit.state, labels.first_place(xr.DataArray(is_lacking)))
            yield f"{count:,} {what}s, first {first}" if count > 1 else first


def _usual_series(fit: VariableModel) -> xr.Variable:
    """An older model did not count its runs, and goes by its observed cases."""
    counts = fit.state.variables.get(RUN_SHARE, fit.state.variables.get("own_cases"))
    if counts is not None:
        counts = unpooled(counts.compute(), fit.spec)
    else:
        counts = fit.state.variables["cases"] * (not fit.spec.pool)
    found: xr.Variable = (counts > _NEARLY_ALWAYS * counts.max()).set_dims(fit.spec.sizes)
    return found


def _loses_an_hour(run: CheckedForecast, timezone: str | None, longest_lead: float) -> bool:
    """Whether the clocks go forward within it, so that a run to the end of a local day is an hour shorter."""
    ends = run.line.issue.values.item() + np.array([0, longest_lead])
    clock = times.local(ends, run.line.calendar, timezone or table_form(run.data).get("timezone"))
    return bool(np.diff(clock - ends) > 0)
