"""What an adaptive fit keeps of its recent runs, so that it needs no archive."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.labelled.prepare.combining import SOURCE
from forecast_recal.labelled.roles import Roles
from forecast_recal.labelled.time import cell_bounds, times
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.variable_model import VariableModel

RUN, MEMBER = "_run", "_member"
REPLAYED = ("mean", "candidates", "is_covered")  # the arrays that stand in for the members and covariates

_VALID = "_valid"


@dataclass(frozen=True)
class RecentRuns:
    """Both Datasets lie along `RUN`, whose labels are the issue times as numbers, and the model's series.

    docs/model-format.md lists their arrays.
    """

    past: xr.Dataset
    latest: xr.Dataset  # the last few runs as they were given, to be issued again after a late observation

    def cases(self, model: VariableModel) -> CheckedForecast:
        """A forecast without values that has the past cases, to pair observations and new forecasts with."""
        sizes = {RUN: self.past.sizes[RUN], **model.spec.sizes, MEMBER: 1}
        return _as_forecast(
            model, xr.DataArray(np.broadcast_to(np.nan, [*sizes.values()]), dims=[*sizes]), self.past
        )

    def latest_forecast(self, model: VariableModel, rows: Array) -> CheckedForecast:
        """Some of the latest runs."""
        chosen = self.latest.isel({RUN: rows})
        members = chosen["members"].drop_vars(RUN)
        if SOURCE in members.coords and not model.spec.sources:
            members = members.drop_vars(SOURCE)
        return _as_forecast(model, members, self.past.sel({RUN: chosen[RUN].values}))


def _as_forecast(model: VariableModel, values: xr.DataArray, runs: xr.Dataset) -> CheckedForecast:
    """With the model's labels, and the times and periods of the `runs`."""
    spec = model.spec
    coords = dict(values.coords.variables) | dict(model.state.coords.variables)
    coords[RUN] = xr.Variable(RUN, times.to_dates(runs[RUN].values, spec.calendar))
    statistic = spec.periods.get("statistic")
    stated = {"units": spec.units, "cell_methods": statistic and f"time: {statistic}"}
    attrs = {key: text for key, text in stated.items() if text}

    def as_dates(numbers: xr.Variable) -> xr.Variable:
        return numbers.copy(data=times.to_dates(numbers.values, spec.calendar))

    valid = runs["valid"].variable
    if np.isnan(valid.values).any():  # A lead that a run lacked has no times of its own.
        by_lead = times.timeline(
            xr.DataArray(values.variable, coords), Roles(MEMBER, RUN, spec.lead, None, None)
        )
        valid = valid.where(valid.notnull(), by_lead.valid_or_issue)
    data = xr.DataArray(values.variable, coords | {_VALID: as_dates(valid)}, attrs=attrs)
    if "period_start" in runs:
        offsets = (runs[name].variable - valid for name in ("period_start", "period_end"))
        ends = [valid + each.fillna(each.max(RUN).fillna(0)) for each in offsets]
        data = cell_bounds.with_vertices(data, _VALID, list(map(as_dates, ends)))
    roles = Roles(MEMBER, RUN, spec.lead, _VALID, year=None)
    return CheckedForecast(data, roles, MEMBER, times.timeline(data, roles), dims=None)
