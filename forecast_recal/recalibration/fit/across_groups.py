"""Step 5: fitting the network and then the calibration, once every group has its local fit."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import ceil

import xarray as xr

from forecast_recal.core import calibration, stages
from forecast_recal.core.arrays import Array
from forecast_recal.core.calibration import CalibrationSample
from forecast_recal.core.network import fitting, model, training
from forecast_recal.core.network.training_sample import NetworkSample
from forecast_recal.core.numerics.samples import evenly
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import Slot
from forecast_recal.core.validation import MOST_SAMPLED
from forecast_recal.execution import progress
from forecast_recal.execution.blocks import Arrays, Output
from forecast_recal.execution.groups import map_blocks
from forecast_recal.recalibration.variable_model import calibration_slots, network_slots


def sample_slots(spec: ModelSpec) -> dict[str, Slot]:
    """The held-out forecasts that each group gives, for a model that learns across groups."""
    return NetworkSample.slots() | (CalibrationSample.slots() if stages.CALIBRATION in spec.stages else {})


def fit_across_groups(state: Mapping[str, xr.Variable], spec: ModelSpec) -> dict[str, xr.Variable]:
    """The arrays of a model, with those of the two steps in place of the samples. Lazy ones stay lazy."""
    if not spec.shared_terms:
        return dict(state)
    score = state["crps_recalibrated"]
    sizes = {calibration.PREFIX + axis: size for axis, size in calibration.SIZES.items()}
    sizes |= spec.axes | model.sizes(spec)
    slots = network_slots(spec) | calibration_slots(spec)
    outputs = {name: Output.of(slot, sizes) for name, slot in slots.items()}
    rows = _sampled_groups(spec)
    sample = {name: state[name].isel(rows) for name in sample_slots(spec)}
    shape = score.isel(rows).shape
    outputs["loss_ratio"] = Output(dict(zip(spec.groups, shape, strict=True)))
    fitted = map_blocks(
        partial(_fit, spec, shape), sample, outputs, groups=(), cases=spec.groups, block_cases=1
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


def _fit(spec: ModelSpec, groups: tuple[int, ...], arrays: Arrays, _: Arrays) -> Arrays:
    by_group = {name: values[0] for name, values in arrays.items()}
    sample = NetworkSample.from_arrays(by_group)
    rounds = len(training.rounds(min(sample.sample_weight.size, MOST_SAMPLED)))
    with progress.bar(rounds, "learning across groups", "round") as shown:
        state, loss_ratio, worth, corrected = fitting.fit(sample, spec, shown.update)
    results = {name: each[None] for name, each in (state.to_arrays() | {"shared_worth": worth}).items()}
    if stages.CALIBRATION in spec.stages:
        held_out = CalibrationSample.from_arrays(by_group)
        held_out = replace(held_out, held_out_quantiles=corrected(held_out.held_out_quantiles))
        calibrated = calibration.fit(held_out, spec)
        results |= calibrated.arrays
        loss_ratio = loss_ratio * calibrated.loss_ratio
    return results | {"loss_ratio": loss_ratio.reshape(1, *groups)}
