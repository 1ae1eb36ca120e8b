"""Completing the past errors that order members, and choosing the coupling on held-out runs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from math import ceil
from operator import add

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import SITE
from forecast_recal.core.ordering import coupling, past_errors
from forecast_recal.core.ordering.past_errors import Dependence
from forecast_recal.core.spec import ModelSpec
from forecast_recal.execution.chunking import map_along
from forecast_recal.execution.mapping import Arrays, Output, map_blocks, map_groups
from forecast_recal.labelled.pairing.alignment import as_slice
from forecast_recal.recalibration.fit.each_group import FOR_TRIAL
from forecast_recal.recalibration.fit.subsets import (
    DATE,
    TRIAL_RUN,
    TemplateDates,
    by_label,
    spread_over,
    trial_series,
)
from forecast_recal.recalibration.fit.training_data import TrainingData
from forecast_recal.recalibration.variable_model import COUPLING, VariableModel, pooled, unpooled

_LOSS, _CANDIDATE, _PATH = "coupling_loss", "_candidate", "_path"
_BLOCK_SERIES = 1_500  # enough for a row of a global grid at 0.25°


def try_couplings(
    arrays: dict[str, xr.Variable], training: TrainingData, dates: TemplateDates
) -> dict[str, xr.Variable]:
    """The arrays of a model, with the completed template, and with losses in place of those `FOR_TRIAL`."""
    spec, forecast = training.spec, training.forecast
    template = _as_paths(_completed(unpooled(arrays["template"], spec), training), training)

    shape = [forecast.data.sizes[dim] for dim in training.run_dims]
    positions = np.unravel_index(dates.trial, shape) if shape else ()
    runs = {dim: xr.Variable(TRIAL_RUN, each) for dim, each in zip(training.run_dims, positions, strict=True)}
    sample = trial_series(training, len(dates.trial))

    def of_sample(values: xr.Variable) -> xr.Variable:
        """``(*sites, lead, ...)``."""
        values = values.isel(sample).isel(runs, missing_dims="ignore")
        return values.transpose(*sample, TRIAL_RUN, ..., missing_dims="ignore")

    inputs = {name: of_sample(unpooled(arrays[name], spec)) for name in FOR_TRIAL}
    inputs |= {"raw": of_sample(training.inputs["members"].variable), "paths": of_sample(template)}  # type: ignore[union-attr]
    inputs["dates"] = dates.template
    function = partial(_losses, spec, forecast.may_be_sorted, dates.trial, dates.issue)
    outputs = {_LOSS: Output({_CANDIDATE: len(coupling.CANDIDATES)})}
    losses = map_groups(function, {}, outputs, groups=(), cases=(), per_group=inputs)
    kept = {name: values for name, values in arrays.items() if name not in FOR_TRIAL}
    return kept | losses | {"template": pooled(template, spec)}


def with_best_coupling(models: Sequence[VariableModel]) -> list[VariableModel]:
    """All variables get the same one, so that their members belong together."""
    losses = reduce(add, (model.state[_LOSS].variable for model in models))
    best = map_along(
        coupling.best_coupling, losses, _CANDIDATE, {"coupling_item": len(coupling.Coupling._fields)}
    )
    return [replace(each, state=each.state.drop_vars(_LOSS).assign({COUPLING: best})) for each in models]


def _completed(errors: xr.Variable, training: TrainingData) -> xr.Variable:
    """Sites borrow within a bounded part of their longest dimension, in the order of its labels."""
    spec = training.spec
    along = sorted(spec.site_dims, key=spec.sizes.__getitem__)[-1:]
    if not along:
        return errors
    order = by_label(training.forecast, along[0])
    completed = [
        map_blocks(
            _complete_block,
            {"errors": errors.isel({along[0]: as_slice(part)})},
            {"errors": Output({DATE: errors.sizes[DATE]}, per_case=True, dtype=np.float32)},
            groups=[dim for dim in spec.sizes if dim not in along],
            cases=along,
            block_cases=_BLOCK_SERIES,
        )["errors"]
        for part in np.array_split(order, ceil(len(order) / _BLOCK_SERIES))
    ]
    return xr.Variable.concat(completed, along[0]).isel({along[0]: as_slice(np.argsort(order))})  # type: ignore[no-any-return]


def _complete_block(arrays: Arrays, _: Arrays) -> Arrays:
    return {"errors": past_errors.completed(arrays["errors"])}


def _as_paths(errors: xr.Variable, training: TrainingData) -> xr.Variable:
    """Normal scores: of the dates' own errors, and of drawn ones if those are too few."""
    spec, dates = training.spec, errors.sizes[DATE]
    paths = past_errors.paths_for(past_errors.AMPLE_PATHS, dates)
    if paths == dates:
        scores = map_along(past_errors.normal_scores, errors, DATE, {DATE: dates})
        return scores.astype(np.float32)
    lead = str(spec.lead)
    order = np.argsort(spec.leads) if lead in errors.dims else None
    ordered = errors.set_dims([lead, *errors.dims]) if order is None else errors.isel({lead: as_slice(order)})
    ordered = ordered.transpose(*spec.site_dims, lead, DATE)
    place = xr.as_variable(training.inputs["place"]).isel({lead: 0}, missing_dims="ignore")
    drawn = map_blocks(
        partial(_draw_block, paths - dates),
        {"errors": ordered, "place": place},
        {"paths": Output({lead: spec.lead_count, _PATH: paths}, dtype=np.float32)},
        groups=spec.site_dims,
        cases=(),
        block_cases=_BLOCK_SERIES // spec.lead_count,
        per_group=_dependence(ordered, training),
    )["paths"]
    drawn = xr.Variable([*drawn.dims[:-1], DATE], drawn.data)
    return drawn.isel({lead: 0 if order is None else as_slice(np.argsort(order))})


def _dependence(errors: xr.Variable, training: TrainingData) -> dict[str, xr.Variable]:
    """From a bounded, even sample of the sites."""
    spec = training.spec
    sizes = dict.fromkeys(("path_lead", "mixed_lead"), spec.lead_count)
    outputs = {name: Output.of(slot, sizes) for name, slot in Dependence.slots().items()}
    sample = {"errors": errors.isel(spread_over(training.forecast, spec.site_dims, _BLOCK_SERIES))}
    return map_groups(_measure, sample, outputs, groups=(), cases=spec.site_dims)


def _measure(arrays: Arrays) -> Arrays:
    return Dependence.of(arrays["errors"].astype(float)).to_arrays()


def _draw_block(count: int, sites: Arrays, shared: Arrays) -> Arrays:
    dependence = Dependence.from_arrays({name: values[0] for name, values in shared.items()})
    paths = dependence.paths(sites["errors"][:, 0], sites["place"][:, 0, SITE], count)
    return {"paths": past_errors.normal_scores(paths)}


def _losses(spec: ModelSpec, may_be_sorted: bool, runs: Array, issue: Array, arrays: Arrays) -> Arrays:
    paths = arrays["paths"].reshape(-1, spec.lead_count, arrays["paths"].shape[-1])
    shape = *paths.shape[:2], len(runs)
    held_out = np.array([np.moveaxis(arrays[name].reshape(shape), 2, 0) for name in FOR_TRIAL])
    raw = np.moveaxis(arrays["raw"].reshape(*shape, -1), 2, 0)
    raw = coupling.with_order(spec.model_bounds.to_latent(raw), may_be_sorted=may_be_sorted)
    time_apart = np.abs(issue[runs, None] - issue[arrays["dates"]])
    return {_LOSS: coupling.trial_losses(held_out, raw, paths, time_apart, spec.model_bounds)}
