"""The steps by which a run goes through a model, and the labels, units and flags that its result gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import prod
from operator import or_
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.methods.of_spec import method_of
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.quality import Quality
from forecast_recal.execution.lazy import may_be_any
from forecast_recal.execution.mapping import Output
from forecast_recal.labelled.attributes import RECALIBRATED_BY
from forecast_recal.labelled.missing import RANGE_ATTRS
from forecast_recal.labelled.pairing.pairs import case_coords
from forecast_recal.labelled.quality_flags import flag, with_quality
from forecast_recal.labelled.quantiles import LEVEL_ATTRS, UNORDERED, at_levels, has_gaps
from forecast_recal.labelled.roles import QUANTILE
from forecast_recal.labelled.time import times
from forecast_recal.recalibration import capacity
from forecast_recal.recalibration.capacity import as_shares
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.ordered import uncrossed
from forecast_recal.recalibration.predict.history import add_history
from forecast_recal.recalibration.predict.margins import LEVEL, Summary, in_units
from forecast_recal.recalibration.predict.matching import MatchedForecast, match, merge
from forecast_recal.recalibration.predict.ordering import order
from forecast_recal.recalibration.predict.run_inputs import Prepared, Request
from forecast_recal.recalibration.variable_model import FITTED, LOW_LEVEL, RECALIBRATED, RUN_SHARE, SHORT

_RARE = 0.05  # of the training's runs. The 25th hour of a day comes in fewer.
_QUALITY = {"quality": Output(per_case=True, dtype=np.int8)}

# Attributes that describe the raw values or their packing, and would be wrong for the new ones.
_STALE_ATTRS = (*RANGE_ATTRS, "actual_range", "ensemble_sampling", *UNORDERED)
_FLAG_ATTRS = {"long_name": "whether the forecast was recalibrated, and not passed through raw"}


def predict(runs: Mapping[Any, "MatchedRun"], request: Request) -> dict[Any, xr.DataArray]:
    """Each variable's members or quantiles, in any order that the model states."""
    results = {name: run.with_provenance(run.issue(request)) for name, run in runs.items()}
    specs = [run.prepared.model.spec for run in runs.values()]
    return uncrossed(results, specs, [run.prepared.forecast for run in runs.values()])


@dataclass(frozen=True)
class MatchedRun:
    """One variable's forecast beside its model, with any history added."""

    prepared: Prepared
    matches: list[MatchedForecast]  # several only if some cases need a backup fit, or another clock
    recalibrated: xr.Variable  # which of its groups are

    @classmethod
    def of(cls, prepared: Prepared) -> "MatchedRun":
        matches, recalibrated = match(prepared)
        return cls(prepared, [add_history(matched, prepared) for matched in matches], recalibrated)

    @property
    def atom_count(self) -> int:
        """The most atoms that the distribution of a case has. One that passes raw has its members."""
        forecast = self.prepared.forecast
        return max(method_of(self.prepared.model.spec).atom_count, forecast.data.sizes[forecast.member])

    def issue(self, request: Request) -> xr.DataArray:
        """The members or the quantiles."""
        levels = np.unique(request.levels(self.prepared.forecast))
        outputs = {
            "values": Output({LEVEL: len(levels)}, per_case=True),
            "is_constant": Output(per_case=True, dtype=np.bool_),
        }
        values, quality = [], []
        for matched in self.matches:
            function = partial(matched.predictor(matched.forecast).quantiles, levels)
            found = matched.map(function, matched.inputs, matched.arrays, outputs | _QUALITY, len(levels))
            values.append(order(matched, found["values"], found["is_constant"], request))
            quality.append(found["quality"])
        result = _labelled(merge(self.matches, values), self.prepared, self.recalibrated, request)
        return self._with_quality(result, quality)

    def summarise(self, summary: Summary, given: xr.Variable, sizes: Mapping[str, int]) -> xr.DataArray:
        """A summary of each case's atoms, with dimensions of these `sizes`. Few atoms exist at a time."""
        further = {"given": given, "capacity": capacity.or_one(self.prepared.capacity)}
        outputs = {"values": Output(sizes, per_case=True)} | _QUALITY
        width = self.atom_count + prod(sizes.values())
        values, quality = [], []
        for matched in self.matches:
            function = partial(matched.predictor(matched.forecast).summarise, summary, (*sizes.values(),))
            found = matched.map(function, matched.inputs | further, matched.arrays, outputs, width)
            values.append(found["values"])
            quality.append(found["quality"])
        result = _on_cases(merge(self.matches, values), self.prepared.forecast)
        return self.with_provenance(self._with_quality(result, quality))

    def with_provenance(self, result: xr.DataArray) -> xr.DataArray:
        """With the method and the training period, and a flag if some groups were not recalibrated."""
        model = self.prepared.model
        result = result.assign_attrs({RECALIBRATED_BY: model.spec.method.name, **model.period})
        if model.state["status"].isin(RECALIBRATED).all():
            return result
        return result.assign_coords(recalibrated=recalibrated_flag(self.recalibrated.compute()))

    def _with_quality(self, result: xr.DataArray, of_values: Sequence[xr.Variable]) -> xr.DataArray:
        of_labels = [_flags_of_labels(matched, self.prepared) for matched in self.matches]
        flagged: xr.DataArray = with_quality(result, [merge(self.matches, [*map(or_, of_values, of_labels)])])
        return flagged


def _flags_of_labels(matched: MatchedForecast, prepared: Prepared) -> xr.Variable:
    """The flags that follow from a forecast's labels, along some of its dimensions."""
    model, forecast = matched.model, prepared.forecast
    is_new = reduce(
        or_, (where < 0 for where in matched.sites.found.values()), matched.of_groups("cases", 0) == 0
    )
    if RUN_SHARE in model.state:
        is_new = is_new | (matched.sites.of_series(RUN_SHARE) < _RARE)
        is_new = is_new | matched.sites.of_series(LOW_LEVEL).isnull()  # It was never observed.
    lacks_own_fit = (matched.status == SHORT) & (model.state.variables["status"] == FITTED).any()
    is_missing = xr.Variable((), model.spec.sources != prepared.model.spec.sources)
    if forecast.stated is not None:
        is_missing = is_missing | has_gaps(forecast.stated, forecast.level_dim)
    flags: xr.Variable = (
        flag(Quality.NEW_SITE, is_new | model.spec.for_new_places)
        | flag(Quality.SIMPLER_FORECAST, lacks_own_fit)
        | flag(Quality.MISSING_INPUT, is_missing)
        | flag(Quality.BEYOND_TRAINING, _is_at_new_hour(forecast.line.issue, model.spec.run_hours))
        | flag(Quality.BEYOND_TRAINING, _is_at_new_local_hour(matched))
    )
    return flags


def _is_at_new_local_hour(matched: MatchedForecast) -> xr.Variable:
    """After a change of the clock, the cases for which the model lacks the lead an hour away."""
    lead = matched.forecast.roles.lead
    if not matched.clock_change or lead is None:
        return xr.Variable((), bool(matched.clock_change))
    leads = times.lead_numbers(matched.forecast.data[lead])[0]
    return leads.copy(data=~np.isin(leads.values + matched.clock_change, matched.model.spec.leads))


def _is_at_new_hour(issue: xr.Variable, trained: tuple[int, ...]) -> xr.Variable:
    """A run that keeps to the local clock moves by an hour when that changes."""
    usual = [(hour + change) % 24 for hour in trained for change in (-1, 0, 1)]
    return issue.copy(data=~np.isin(issue.values // times.HOUR % 24, usual) & bool(trained))


def _labelled(
    values: xr.Variable, prepared: Prepared, recalibrated: xr.Variable, request: Request
) -> xr.DataArray:
    """From the `values` along `LEVEL`: members, or quantiles at the levels of the request or the forecast."""
    forecast, levels = prepared.forecast, request.levels(prepared.forecast)
    if request.is_for_members(forecast):
        return _as_members(
            _on_cases(in_units(values, prepared.capacity, prepared.model.spec), forecast), forecast
        )

    ascending, places = np.unique(levels.ravel(), return_inverse=True)
    if forecast.stated is not None and may_be_any(~recalibrated):
        is_constant = values.max(LEVEL, skipna=False) == values.min(LEVEL, skipna=False)
        values = values.where(recalibrated | is_constant, _as_stated(forecast.stated, prepared, ascending))
    result = _on_cases(in_units(values, prepared.capacity, prepared.model.spec), forecast).isel(
        {LEVEL: places}
    )
    if forecast.stated is not None and request.quantiles is None:
        result = _with_coords_of(result, forecast.stated, forecast.level_dim)
        return result.transpose(*forecast.stated.dims)
    result = result.rename({LEVEL: QUANTILE}).assign_coords(
        {QUANTILE: (QUANTILE, levels.ravel(), LEVEL_ATTRS)}
    )
    return result if levels.ndim else result.isel({QUANTILE: 0})


def recalibrated_flag(recalibrated: xr.Variable) -> xr.Variable:
    """The coordinate ``recalibrated``."""
    return xr.Variable(recalibrated.dims, recalibrated.data, _FLAG_ATTRS)


def _as_members(result: xr.DataArray, forecast: CheckedForecast) -> xr.DataArray:
    """They keep the labels of the raw members, if they are as many."""
    data, member, count = forecast.data, forecast.member, result.sizes[LEVEL]
    if count == data.sizes[member] and forecast.stated is None:
        result = _with_coords_of(result, data, member)
    else:
        result = result.rename({LEVEL: member}).assign_coords(
            {member: (member, np.arange(count), data[member].attrs)}
        )
    return result.transpose(*data.dims).assign_attrs(ensemble_sampling="quantiles")


def _with_coords_of(result: xr.DataArray, given: xr.DataArray, dim: str) -> xr.DataArray:
    """With the dimension `dim` of the given forecast in place of `LEVEL`."""
    coords = {name: each.variable for name, each in given.coords.items() if dim in each.dims}
    return result.rename({LEVEL: dim}).assign_coords(coords)


def _as_stated(stated: xr.DataArray, prepared: Prepared, levels: Array) -> xr.Variable:
    """A quantile forecast that passes through keeps exactly its values, within the bounds."""
    if prepared.capacity is not None:
        stated = as_shares(stated, prepared.capacity)
    bounds = Bounds.of(*prepared.model.spec.bounds)
    values = at_levels(stated, prepared.forecast.level_dim, levels)
    return xr.Variable([*values.dims[:-1], LEVEL], values.clip(bounds.lower, bounds.upper).data)


def _on_cases(values: xr.Variable, forecast: CheckedForecast) -> xr.DataArray:
    """In the order of the forecast's cases, with the values' own dimension last."""
    data = forecast.data
    values = values.transpose(*(dim for dim in data.dims if dim != forecast.member), ...)
    attrs = {key: value for key, value in data.attrs.items() if key not in _STALE_ATTRS}
    result = xr.DataArray(values, case_coords(data, forecast.roles), name=data.name, attrs=attrs)
    return result.drop_vars("recalibrated", errors="ignore")
