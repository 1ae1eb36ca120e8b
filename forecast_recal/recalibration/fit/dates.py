"""The training dates whose errors order members, and the runs on which that order is tried."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from operator import or_
from typing import NamedTuple

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.samples import evenly
from forecast_recal.core.ordering.past_errors import MOST_DATES
from forecast_recal.execution.mapping import Arrays, Output, map_groups
from forecast_recal.labelled.roles import case_dims
from forecast_recal.recalibration.fit.training_data import TrainingData

DATE, TRIAL_RUN = "template_date", "_trial_run"
TRIAL_CASES = 10_000

_LEAST_TRIAL_RUNS = 30  # With many series, it is the sites that are thinned further.


class TemplateDates(NamedTuple):
    """Positions among a training's flattened issue times."""

    template: xr.Variable  # along `DATE`
    trial: Array
    issue: Array  # those times themselves


def choose_dates(training: TrainingData, together: Sequence[TrainingData]) -> TemplateDates:
    """All variables that are fitted `together` get the same dates, so their members belong together."""
    dims, data = _run_dims(training), training.forecast.data
    issue = training.forecast.line.issue.set_dims({dim: data.sizes[dim] for dim in dims})
    observed = (each.paired["observation"] for each in together if _run_dims(each) == dims)
    seen = reduce(or_, (each.notnull().any(set(each.dims) - set(dims)) for each in observed))
    output = Output({DATE: min(issue.size, MOST_DATES)}, dtype=np.int64)
    template = map_groups(_spread, {"issue": issue, "seen": seen}, {DATE: output}, groups=(), cases=dims)

    runs = np.clip(TRIAL_CASES // prod(training.spec.sizes.values()), _LEAST_TRIAL_RUNS, MOST_DATES)
    flat = issue.values.ravel()
    return TemplateDates(template[DATE], np.argsort(flat)[evenly(len(flat), runs)], flat)


def _run_dims(training: TrainingData) -> tuple[str, ...]:
    return case_dims(training.forecast.data, training.forecast.roles)


def _spread(arrays: Arrays) -> Arrays:
    """Evenly over those with an observation. If these are too few, some come twice."""
    order = np.argsort(arrays["issue"])
    usable = order[arrays["seen"][order]] if arrays["seen"].any() else order
    count = min(len(order), MOST_DATES)
    places = evenly(len(usable), count) if len(usable) >= count else np.arange(count) * len(usable) // count
    return {DATE: usable[places]}
