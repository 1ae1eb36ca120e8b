"""Step 5: fitting the network, once every group has its local fit."""

from collections.abc import Mapping
from functools import partial
from math import ceil

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.network import fitting, model, training
from forecast_recal.core.network.training_sample import MOST_SAMPLED, NetworkSample
from forecast_recal.core.numerics.samples import evenly
from forecast_recal.core.spec import ModelSpec
from forecast_recal.execution import progress
from forecast_recal.execution.blocks import Arrays, Output
from forecast_recal.execution.groups import map_blocks
from forecast_recal.recalibration.variable_model import network_slots


def fit_network(state: Mapping[str, xr.Variable], spec: ModelSpec) -> dict[str, xr.Variable]:
    """The arrays of a model, with the network in place of the `NetworkSample`. Lazy ones stay lazy."""
    if not spec.shared_terms:
        return dict(state)
    score = state["crps_recalibrated"]
    sizes = spec.axes | model.sizes(spec)
    outputs = {name: Output.of(slot, sizes) for name, slot in network_slots(spec).items()}
    rows = _sampled_groups(spec)
    sample = {name: state[name].isel(rows) for name in NetworkSample.slots()}
    shape = score.isel(rows).shape
    outputs["loss_ratio"] = Output(dict(zip(spec.groups, shape, strict=True)))
    fitted = map_blocks(
        partial(_fit, spec, shape), sample, outputs, groups=(), cases=spec.groups, block_cases=1
    )
    ratio = fitted.pop("loss_ratio")
    fitted["crps_recalibrated"] = score * (ratio.mean() if rows else ratio)
    return {name: values for name, values in state.items() if name not in NetworkSample.slots()} | fitted


def _sampled_groups(spec: ModelSpec) -> dict[str, Array]:
    """Positions along the sites of a vast grid, each of whose groups gives one case. Else nothing."""
    dims = [dim for dim in spec.site_dims if dim in spec.groups]
    if spec.group_count <= 2 * MOST_SAMPLED or not dims:
        return {}
    share = (2 * MOST_SAMPLED / spec.group_count) ** (1 / len(dims))
    return {dim: evenly(spec.sizes[dim], ceil(share * spec.sizes[dim])) for dim in dims}


def _fit(spec: ModelSpec, groups: tuple[int, ...], arrays: Arrays, _: Arrays) -> Arrays:
    sample = NetworkSample.from_arrays({name: values[0] for name, values in arrays.items()})
    rounds = len(training.rounds(min(sample.sample_weight.size, MOST_SAMPLED)))
    with progress.bar(rounds, "learning across groups", "round") as shown:
        state, loss_ratio, worth = fitting.fit(sample, spec, shown.update)
    results = state.to_arrays() | {"loss_ratio": loss_ratio.reshape(groups), "shared_worth": worth}
    return {name: np.asarray(values)[None] for name, values in results.items()}
