"""The steps by which a run goes through a model, and the `Quality` flags that it gets on the way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import prod
from operator import or_
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core.methods.of_spec import method_of
from forecast_recal.core.quality import Quality
from forecast_recal.execution.mapping import Output
from forecast_recal.labelled.attributes import RECALIBRATED_BY
from forecast_recal.labelled.quality_flags import flag, with_quality
from forecast_recal.labelled.quantiles import has_gaps
from forecast_recal.labelled.time import times
from forecast_recal.recalibration import capacity
from forecast_recal.recalibration.ordered import uncrossed
from forecast_recal.recalibration.predict import labelling
from forecast_recal.recalibration.predict.history import add_history
from forecast_recal.recalibration.predict.margins import LEVEL, Summary
from forecast_recal.recalibration.predict.matching import MatchedForecast, match, merge
from forecast_recal.recalibration.predict.ordering import order
from forecast_recal.recalibration.predict.run_inputs import Prepared, Request
from forecast_recal.recalibration.variable_model import FITTED, LOW_LEVEL, RECALIBRATED, RUN_SHARE, SHORT

_RARE = 0.05  # of the training's runs. The 25th hour of a day comes in fewer.
_QUALITY = {"quality": Output(per_case=True, dtype=np.int8)}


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
        result = labelling.label(merge(self.matches, values), self.prepared, self.recalibrated, request)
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
        result = labelling.on_cases(merge(self.matches, values), self.prepared.forecast)
        return self.with_provenance(self._with_quality(result, quality))

    def with_provenance(self, result: xr.DataArray) -> xr.DataArray:
        """With the method and the training period, and a flag if some groups were not recalibrated."""
        model = self.prepared.model
        result = result.assign_attrs({RECALIBRATED_BY: model.spec.method.name, **model.period})
        if model.state["status"].isin(RECALIBRATED).all():
            return result
        return result.assign_coords(recalibrated=labelling.flag(self.recalibrated.compute()))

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
