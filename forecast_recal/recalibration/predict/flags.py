"""The `Quality` flags that follow from a forecast's labels. Those that follow from values come with them."""

from functools import reduce
from operator import or_

import numpy as np
import xarray as xr

from forecast_recal.core.quality import Quality
from forecast_recal.labelled.quality import flag
from forecast_recal.labelled.quantiles import has_gaps
from forecast_recal.labelled.time import times
from forecast_recal.recalibration.predict.matching import MatchedForecast
from forecast_recal.recalibration.predict.run_inputs import Prepared
from forecast_recal.recalibration.variable_model import FITTED, LOW_LEVEL, RUN_SHARE, SHORT

_RARE = 0.05  # of the training's runs. The 25th hour of a day comes in fewer.


def of_labels(matched: MatchedForecast, prepared: Prepared) -> xr.Variable:
    """Along some of the cases' dimensions."""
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
