"""Step 3: fitting the errors of similar cases, on a bounded sample of all groups."""

from dataclasses import replace
from functools import partial
from math import prod

import numpy as np
import xarray as xr

from forecast_recal.core import stages
from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import for_training, training_order
from forecast_recal.core.numerics.folds import FOLDS
from forecast_recal.core.numerics.samples import evenly
from forecast_recal.core.screening.training import screen
from forecast_recal.core.similar import covariate_effects, fitting, model
from forecast_recal.core.similar.model import PREFIX
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import Slot
from forecast_recal.execution.blocks import Arrays, Output
from forecast_recal.execution.groups import map_blocks
from forecast_recal.labelled import labels
from forecast_recal.labelled.roles import case_dims
from forecast_recal.labelled.time import times
from forecast_recal.recalibration import neighbours
from forecast_recal.recalibration.fit.prepare import TrainingData
from forecast_recal.recalibration.forecast import CheckedForecast, make_cases
from forecast_recal.recalibration.variable_model import MIN_CASES, similar_slots

FOLD = PREFIX + "fold"  # Its last entry is the fit of all cases.

_MOST_CASES = 20_000
# Of a series. More series are then worth more than more runs, and covariates are left to the later steps.
_AMPLE_RUNS = 100


def fit_similar_errors(training: TrainingData) -> xr.Dataset:
    """The arrays of `similar_slots`, along `FOLD`. They are NaN if the sample has too few cases."""
    forecast, spec, inputs = training.forecast, training.spec, training.inputs
    if stages.SIMILAR_ERRORS not in spec.stages:
        return xr.Dataset()
    series_dims = sorted(spec.sizes)
    rows = _sample(forecast, spec)
    sample = {name: each.isel(rows, missing_dims="ignore") for name, each in inputs.items()}
    shape = [len(rows[dim]) for dim in series_dims]
    sample["series"] = xr.Variable(series_dims, np.arange(prod(shape)).reshape(shape))
    as_one_group = replace(spec, groups=(), group_sizes=(), pool=tuple(series_dims), pool_sizes=tuple(shape))
    axes = model.sizes(as_one_group) | covariate_effects.sizes(spec)
    sizes = {PREFIX + axis: size for axis, size in axes.items()} | {FOLD: FOLDS + 1}
    slots = {name: Slot((FOLD, *slot.axes), slot.dtype) for name, slot in similar_slots(spec).items()}
    learns_effects = stages.COVARIATE_EFFECTS in spec.stages and spec.cases < _AMPLE_RUNS * spec.series
    arrays = map_blocks(
        partial(_fit, as_one_group, learns_effects),
        sample | neighbours.unknown(spec),
        {name: Output.of(slot, sizes) for name, slot in slots.items()},
        groups=(),
        cases=case_dims(forecast.data, forecast.roles, series_dims),
        block_cases=1,
    )
    return xr.Dataset(arrays)


def _sample(forecast: CheckedForecast, spec: ModelSpec) -> dict[str, Array]:
    """Positions along the dimensions of the series and of the runs, whatever order their labels are in."""
    data, run_dims = forecast.data, case_dims(forecast.data, forecast.roles)
    runs = min(prod(data.sizes[dim] for dim in run_dims), _AMPLE_RUNS)
    rows: dict[str, Array] = {}
    for dims, most in ((sorted(spec.sizes), _MOST_CASES / runs), (run_dims, _MOST_CASES)):
        for done, dim in enumerate(sorted(dims, key=data.sizes.__getitem__)):
            room = most / prod(map(len, rows.values()))
            count = max(int(room ** (1 / (len(dims) - done))), 1)  # as many for each dimension that is left
            rows[dim] = np.sort(_in_order(forecast, dim)[evenly(data.sizes[dim], count)])
    return rows


def _in_order(forecast: CheckedForecast, dim: str) -> Array:
    """The positions along a dimension, by their labels."""
    if forecast.line.issue.dims == (dim,):
        return np.argsort(forecast.line.issue.values, kind="stable")
    if dim == forecast.lead_dim:
        return np.argsort(times.lead_numbers(forecast.data[dim])[0].values, kind="stable")
    return labels.sorting_order(forecast.data[dim])


def _fit(spec: ModelSpec, learns_effects: bool, arrays: Arrays, _: Arrays) -> Arrays:
    given = make_cases(arrays, None)
    if not learns_effects:
        given = replace(given, covariates=given.covariates[..., list(spec.coordinate_columns)])
        spec = replace(spec, covariates={name: spec.covariates[name] for name in spec.coordinates})
    cases = screen(given, spec).cases
    if cases.present.sum() < MIN_CASES:
        return {}
    cases = for_training(cases, training_order(cases)[:, : cases.present.sum()])
    of_effects = {}
    if learns_effects:
        effects = covariate_effects.fit(cases, spec)
        cases, of_effects = effects.moved(cases, spec), effects.to_arrays()
    by_fold = [each.to_arrays() | of_effects for each in fitting.fit(cases, spec)]
    return {PREFIX + name: np.stack([each[name] for each in by_fold], axis=1) for name in by_fold[0]}
