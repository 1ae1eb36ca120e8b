"""Following a local clock across its changes.

If runs keep to UTC, each lead falls on another local hour after a change. So a case belongs to the lead
that usually has its local hour: in training, in prediction and in a history.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.folds import FOLDS
from forecast_recal.core.regression.design import SEASONAL_YEARS
from forecast_recal.core.spec import ModelSpec
from forecast_recal.labelled import labels
from forecast_recal.labelled.time import times
from forecast_recal.recalibration.forecast import CheckedForecast


def usual_hours(forecast: CheckedForecast, timezone: str | None) -> tuple[int, ...]:
    """A training's `_run_hours`, on the clock that it mostly has. None if its leads are whole days.

    A record that is long enough to learn the seasons learns each clock too, if several folds have it.
    """
    line = forecast.line
    if timezone is None or not ((line.valid_or_issue - line.issue) % times.DAY > 0).any():
        return ()
    offset, hours = _offsets(forecast, timezone), _run_hours(forecast, timezone)
    offsets, counts = np.unique(offset.values[offset.notnull()], return_counts=True)
    years = float(line.issue.max() - line.issue.min()) / times.year_length(times.STANDARD)
    usual = offsets[counts * FOLDS > counts.sum()] if years >= SEASONAL_YEARS else offsets[counts.argmax()]
    found = np.unique(hours.where(offset.copy(data=np.isin(offset, usual))))
    return tuple(map(int, found[~np.isnan(found)]))


def changes(forecast: CheckedForecast, spec: ModelSpec) -> xr.Variable:
    """By how many seconds each case's local time is later than its lead's was in training."""
    if not spec.clock_hours:
        return xr.Variable((), 0.0)
    hours = _run_hours(forecast, spec.timezone)
    steps = (0, 1, -1)
    is_usual = [np.isin((hours.values - step) % 24, spec.clock_hours) for step in steps]
    return hours.copy(data=np.select(is_usual, steps) * times.HOUR)


def serving_leads(spec: ModelSpec, where: xr.Variable, change: float) -> xr.Variable:
    """The positions of the leads that serve those at `where`. One that has no such lead serves itself."""
    leads = np.array(spec.leads)
    moved = labels.positions(leads, leads + change)
    return where.copy(data=np.append(np.where(moved < 0, np.arange(len(leads)), moved), -1)[where.values])


def past_leads(
    spec: ModelSpec, forecast: CheckedForecast, change: float, past: CheckedForecast
) -> Iterator[tuple[xr.Variable, xr.Variable]]:
    """For each clock of the `past`: its cases, and its leads that go with the forecast's; −1 for none."""
    past_changes = changes(past, spec)
    if past.roles.lead is None or spec.lead_count == 1 or (past_changes == change).all():
        return
    own = times.lead_numbers(forecast.data[forecast.roles.lead])[0]
    given = times.lead_numbers(past.data[past.roles.lead])[0].values.ravel()

    def served_by(change: float) -> Array:
        return np.where(np.isin(own.values + change, spec.leads), own.values + change, own.values)

    for then in np.unique(past_changes.values):
        same_hour = own.values + change - then
        keeps_own = ~np.isin(same_hour, spec.leads) & (served_by(then) == served_by(change))
        where = labels.positions(given, np.where(keeps_own, own.values, same_hour).ravel())
        yield past_changes == then, own.copy(data=where.reshape(own.shape))


def on_usual_clock(
    arrays: Mapping[str, xr.Variable], forecast: CheckedForecast, spec: ModelSpec
) -> dict[str, xr.Variable]:
    """A training's arrays, with each case at the lead that serves it. They include the "observation"."""
    moved, lead = dict(arrays), forecast.lead_dim
    for cases, leads in past_leads(spec, forecast, 0.0, forecast):
        for name in (name for name, values in arrays.items() if lead in values.dims):
            values = arrays[name].isel({lead: leads.values}).where(cases & (leads >= 0), moved[name])
            moved[name] = values.transpose(*arrays[name].dims, ...)
        moved["observation"] = moved["observation"].where(~cases | (leads >= 0))
    return moved


def _run_hours(forecast: CheckedForecast, timezone: str | None) -> xr.Variable:
    """The hour of issue, on the clock of each case's valid time."""
    hours: xr.Variable = (forecast.line.issue + _offsets(forecast, timezone)) // times.HOUR % 24
    return hours


def _offsets(forecast: CheckedForecast, timezone: str | None) -> xr.Variable:
    """From UTC, at each case's valid time."""
    valid = forecast.line.valid_or_issue
    return valid.copy(
        data=np.round(times.local(valid.values, forecast.line.calendar, timezone) - valid.values)
    )
