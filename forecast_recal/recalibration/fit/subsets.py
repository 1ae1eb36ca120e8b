"""The bounded subsets of a training's runs and sites that some steps work on. None depends on their order."""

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
from forecast_recal.labelled import labels
from forecast_recal.labelled.time import times
from forecast_recal.recalibration.fit.training_data import TrainingData
from forecast_recal.recalibration.forecast import CheckedForecast

DATE, TRIAL_RUN = "template_date", "_trial_run"
_TRIAL_CASES = 10_000  # on which the couplings are tried

_LEAST_TRIAL_RUNS = 30  # With many series, it is the sites that are thinned further.
_STRETCH = 16  # neighbouring sites, at most, that are tried together


class TemplateDates(NamedTuple):
    """Positions among a training's flattened issue times."""

    template: xr.Variable  # along `DATE`: those whose errors order members
    trial: Array  # the runs on which that order is tried
    issue: Array  # those times themselves


def choose_dates(training: TrainingData, together: Sequence[TrainingData]) -> TemplateDates:
    """All variables that are fitted `together` get the same dates, so their members belong together."""
    dims, data = training.run_dims, training.forecast.data
    issue = training.forecast.line.issue.set_dims({dim: data.sizes[dim] for dim in dims})
    observed = (each.paired["observation"] for each in together if each.run_dims == dims)
    seen = reduce(or_, (each.notnull().any(set(each.dims) - set(dims)) for each in observed))
    output = Output({DATE: min(issue.size, MOST_DATES)}, dtype=np.int64)
    template = map_groups(_spread, {"issue": issue, "seen": seen}, {DATE: output}, groups=(), cases=dims)

    runs = np.clip(_TRIAL_CASES // prod(training.spec.sizes.values()), _LEAST_TRIAL_RUNS, MOST_DATES)
    flat = issue.values.ravel()
    return TemplateDates(template[DATE], np.argsort(flat)[evenly(len(flat), runs)], flat)


def _spread(arrays: Arrays) -> Arrays:
    """Evenly over those with an observation. If these are too few, some come twice."""
    order = np.argsort(arrays["issue"])
    usable = order[arrays["seen"][order]] if arrays["seen"].any() else order
    count = min(len(order), MOST_DATES)
    places = evenly(len(usable), count) if len(usable) >= count else np.arange(count) * len(usable) // count
    return {DATE: usable[places]}


def spread_over(forecast: CheckedForecast, dims: Sequence[str], most: float) -> dict[str, Array]:
    """Even positions along some dimensions, in the order of their labels, for at `most` so many entries."""
    sizes, rows = forecast.data.sizes, {}
    for done, dim in enumerate(sorted(dims, key=sizes.__getitem__)):
        count = max(int(most ** (1 / (len(dims) - done))), 1)  # as many for each dimension that is left
        rows[dim] = by_label(forecast, dim)[evenly(sizes[dim], count)]
        most /= len(rows[dim])
    return rows


def trial_series(training: TrainingData, runs: int) -> dict[str, Array]:
    """Positions along the series' dimensions: a few stretches of neighbouring sites, and last every lead."""
    spec = training.spec
    rows: dict[str, Array] = {}
    room = max(_TRIAL_CASES // (runs * spec.lead_count), 2)
    for dim in sorted(spec.site_dims, key=spec.sizes.__getitem__)[::-1]:
        order = by_label(training.forecast, dim)
        stretch = 1 if rows else min(len(order), room, _STRETCH)
        is_last = len(rows) == len(spec.site_dims) - 1
        count = max(room // stretch if is_last else int((room // stretch) ** 0.5), 1)
        starts = evenly(len(order) // stretch, count) * stretch
        rows[dim] = order[(starts[:, None] + np.arange(stretch)).ravel()]
        room //= len(rows[dim])
    leads = {spec.lead: np.argsort(spec.leads)} if spec.lead and spec.lead in spec.sizes else {}
    return dict(reversed(rows.items())) | leads


def by_label(forecast: CheckedForecast, dim: str) -> Array:
    """The positions along a dimension, in the order of their labels."""
    if forecast.line.issue.dims == (dim,):
        return np.argsort(forecast.line.issue.values, kind="stable")
    if dim == forecast.lead_dim:
        return np.argsort(times.lead_numbers(forecast.data[dim])[0].values, kind="stable")
    return labels.sorting_order(forecast.data[dim])
