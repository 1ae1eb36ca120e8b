"""What is learnt from a bounded sample of all groups.

The errors of similar cases come before the groups' own fits. The network and the calibration follow them.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import prod

import numpy as np
import xarray as xr

from forecast_recal.core import calibration, stages
from forecast_recal.core.arrays import Array
from forecast_recal.core.calibration import CalibrationSample
from forecast_recal.core.cases import for_training, training_order
from forecast_recal.core.network import network_fit, network_model, training
from forecast_recal.core.network.network_fit import AMPLE_RUNS
from forecast_recal.core.network.training import NetworkSample
from forecast_recal.core.numerics.folds import FOLDS
from forecast_recal.core.screening.training_cases import screen
from forecast_recal.core.similar import covariate_effects, similar_errors
from forecast_recal.core.similar.similar_errors import SIMILAR_PREFIX
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import Slot
from forecast_recal.core.validation import AMPLE_CASES, MOST_SAMPLED
from forecast_recal.execution import progress
from forecast_recal.execution.mapping import Arrays, Output, map_blocks
from forecast_recal.labelled.roles import case_dims
from forecast_recal.limits import MIN_CASES
from forecast_recal.recalibration import neighbours
from forecast_recal.recalibration.fit.subsets import spread_over
from forecast_recal.recalibration.fit.training_data import TrainingData
from forecast_recal.recalibration.forecast import make_cases
from forecast_recal.recalibration.variable_model import calibration_slots, network_slots, similar_slots

FOLD = SIMILAR_PREFIX + "fold"  # Its last entry is the fit of all cases.

# Of a series. More series are then worth more than more runs, and covariates are left to the later steps.


def fit_similar_errors(training: TrainingData) -> xr.Dataset:
    """The arrays of `similar_slots`, along `FOLD`. They are NaN if the sample has too few cases."""
    forecast, spec, inputs = training.forecast, training.spec, training.inputs
    if stages.SIMILAR_ERRORS not in spec.stages:
        return xr.Dataset()
    series_dims = sorted(spec.sizes)
    runs = min(spec.cases // spec.series, AMPLE_RUNS)
    rows = spread_over(forecast, series_dims, AMPLE_CASES / runs)
    rows |= spread_over(forecast, training.run_dims, AMPLE_CASES / prod(map(len, rows.values())))
    rows = {dim: np.sort(each) for dim, each in rows.items()}
    sample = {name: each.isel(rows, missing_dims="ignore") for name, each in inputs.items()}
    shape = [len(rows[dim]) for dim in series_dims]
    sample["series"] = xr.Variable(series_dims, np.arange(prod(shape)).reshape(shape))
    as_one_group = replace(spec, groups=(), group_sizes=(), pool=tuple(series_dims), pool_sizes=tuple(shape))
    axes = similar_errors.similar_sizes(as_one_group) | covariate_effects.sizes(spec)
    sizes = {SIMILAR_PREFIX + axis: size for axis, size in axes.items()} | {FOLD: FOLDS + 1}
    slots = {name: Slot((FOLD, *slot.axes), slot.dtype) for name, slot in similar_slots(spec).items()}
    learns_effects = stages.COVARIATE_EFFECTS in spec.stages and spec.cases < AMPLE_RUNS * spec.series
    arrays = map_blocks(
        partial(_fit_similar, as_one_group, learns_effects),
        sample | neighbours.unknown(spec),
        {name: Output.of(slot, sizes) for name, slot in slots.items()},
        groups=(),
        cases=case_dims(forecast.data, forecast.roles, series_dims),
        block_cases=1,
    )
    return xr.Dataset(arrays)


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


def fit_across_groups(state: Mapping[str, xr.Variable], training: TrainingData) -> dict[str, xr.Variable]:
    """The arrays of a model, with those of the two steps in place of the samples. Lazy ones stay lazy."""
    spec = training.spec
    if not spec.shared_terms:
        return dict(state)
    score = state["crps_recalibrated"]
    sizes = {calibration.PREFIX + axis: size for axis, size in calibration.SIZES.items()}
    sizes |= spec.axes | network_model.network_sizes(spec)
    slots = network_slots(spec) | calibration_slots(spec)
    outputs = {name: Output.of(slot, sizes) for name, slot in slots.items()}
    rows = _sites_of_a_vast_grid(training)
    sample = {name: state[name].isel(rows) for name in sample_slots(spec)}
    shape = score.isel(rows).shape
    outputs["loss_ratio"] = Output(dict(zip(spec.groups, shape, strict=True)))
    fitted = map_blocks(
        partial(_fit_shared, spec, shape), sample, outputs, groups=(), cases=spec.groups, block_cases=1
    )
    ratio = fitted.pop("loss_ratio")
    fitted["crps_recalibrated"] = score * (ratio.mean() if rows else ratio)
    return {name: values for name, values in state.items() if name not in sample} | fitted


def _sites_of_a_vast_grid(training: TrainingData) -> dict[str, Array]:
    """Some of them, since each group gives at least one case. Nothing for a smaller model."""
    spec = training.spec
    dims, share = [dim for dim in spec.site_dims if dim in spec.groups], 2 * MOST_SAMPLED / spec.group_count
    rows = spread_over(
        training.forecast, dims if share < 1 else [], share * prod(map(spec.sizes.__getitem__, dims))
    )
    return {dim: np.sort(each) for dim, each in rows.items()}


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
