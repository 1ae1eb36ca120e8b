"""JOINED

Step 3: fitting the errors of similar cases, on a bounded sample of all groups.

Step 5: fitting the network and then the calibration, once every group has its local fit.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import ceil, prod

import numpy as np
import xarray as xr

from forecast_recal.core import calibration, stages
from forecast_recal.core.arrays import Array
from forecast_recal.core.calibration import CalibrationSample
from forecast_recal.core.cases import for_training, training_order
from forecast_recal.core.network import network_fit, network_model, training
from forecast_recal.core.network.training import NetworkSample
from forecast_recal.core.numerics.folds import FOLDS
from forecast_recal.core.numerics.samples import evenly
from forecast_recal.core.screening.training_cases import screen
from forecast_recal.core.similar import covariate_effects, similar_errors
from forecast_recal.core.similar.similar_errors import SIMILAR_PREFIX
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import Slot
from forecast_recal.core.validation import MOST_SAMPLED
from forecast_recal.execution import progress
from forecast_recal.execution.mapping import Arrays, Output, map_blocks
from forecast_recal.labelled import labels
from forecast_recal.labelled.roles import case_dims
from forecast_recal.labelled.time import times
from forecast_recal.recalibration import neighbours
from forecast_recal.recalibration.fit.training_data import TrainingData
from forecast_recal.recalibration.forecast import CheckedForecast, make_cases
from forecast_recal.recalibration.variable_model import (
    MIN_CASES,
    calibration_slots,
    network_slots,
    similar_slots,
)

FOLD = SIMILAR_PREFIX + "fold"  # Its last entry is the fit of all cases.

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
    axes = similar_errors.similar_sizes(as_one_group) | covariate_effects.sizes(spec)
    sizes = {SIMILAR_PREFIX + axis: size for axis, size in axes.items()} | {FOLD: FOLDS + 1}
    slots = {name: Slot((FOLD, *slot.axes), slot.dtype) for name, slot in similar_slots(spec).items()}
    learns_effects = stages.COVARIATE_EFFECTS in spec.stages and spec.cases < _AMPLE_RUNS * spec.series
    arrays = map_blocks(
        partial(_fit_similar, as_one_group, learns_effects),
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


def _fit_similar(spec: ModelSpec, learns_effects: bool, arrays: Arrays, _: Arrays) -> Arrays:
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
    by_fold = [each.to_arrays() | of_effects for each in similar_errors.fit(cases, spec)]
    return {SIMILAR_PREFIX + name: np.stack([each[name] for each in by_fold], axis=1) for name in by_fold[0]}


def sample_slots(spec: ModelSpec) -> dict[str, Slot]:
    """The held-out forecasts that each group gives, for a model that learns across groups."""
    return NetworkSample.slots() | (CalibrationSample.slots() if stages.CALIBRATION in spec.stages else {})


def fit_across_groups(state: Mapping[str, xr.Variable], spec: ModelSpec) -> dict[str, xr.Variable]:
    """The arrays of a model, with those of the two steps in place of the samples. Lazy ones stay lazy."""
    if not spec.shared_terms:
        return dict(state)
    score = state["crps_recalibrated"]
    sizes = {calibration.PREFIX + axis: size for axis, size in calibration.SIZES.items()}
    sizes |= spec.axes | network_model.network_sizes(spec)
    slots = network_slots(spec) | calibration_slots(spec)
    outputs = {name: Output.of(slot, sizes) for name, slot in slots.items()}
    rows = _sampled_groups(spec)
    sample = {name: state[name].isel(rows) for name in sample_slots(spec)}
    shape = score.isel(rows).shape
    outputs["loss_ratio"] = Output(dict(zip(spec.groups, shape, strict=True)))
    fitted = map_blocks(
        partial(_fit_shared, spec, shape), sample, outputs, groups=(), cases=spec.groups, block_cases=1
    )
    ratio = fitted.pop("loss_ratio")
    fitted["crps_recalibrated"] = score * (ratio.mean() if rows else ratio)
    return {name: values for name, values in state.items() if name not in sample} | fitted


def _sampled_groups(spec: ModelSpec) -> dict[str, Array]:
    """Positions along the sites of a vast grid, each of whose groups gives one case. Else nothing."""
    dims = [dim for dim in spec.site_dims if dim in spec.groups]
    if spec.group_count <= 2 * MOST_SAMPLED or not dims:
        return {}
    share = (2 * MOST_SAMPLED / spec.group_count) ** (1 / len(dims))
    return {dim: evenly(spec.sizes[dim], ceil(share * spec.sizes[dim])) for dim in dims}


def _fit_shared(spec: ModelSpec, groups: tuple[int, ...], arrays: Arrays, _: Arrays) -> Arrays:
    by_group = {name: values[0] for name, values in arrays.items()}
    sample = NetworkSample.from_arrays(by_group)
    rounds = len(training.rounds(min(sample.sample_weight.size, MOST_SAMPLED)))
    with progress.bar(rounds, "learning across groups", "round") as shown:
        state, loss_ratio, worth, corrected = network_fit.fit(sample, spec, shown.update)
    results = {name: each[None] for name, each in (state.to_arrays() | {"shared_worth": worth}).items()}
    if stages.CALIBRATION in spec.stages:
        held_out = CalibrationSample.from_arrays(by_group)
        held_out = replace(held_out, held_out_quantiles=corrected(held_out.held_out_quantiles))
        calibrated = calibration.fit(held_out, spec)
        results |= calibrated.arrays
        loss_ratio = loss_ratio * calibrated.loss_ratio
    return results | {"loss_ratio": loss_ratio.reshape(1, *groups)}
