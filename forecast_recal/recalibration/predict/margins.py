"""Step 5: the distribution of each case by itself, for one block of groups, on plain arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np
import xarray as xr

from forecast_recal.core import tracking
from forecast_recal.core.arrays import Array
from forecast_recal.core.calibration import Calibration
from forecast_recal.core.cases import Cases
from forecast_recal.core.features.training_record import ConstantGroup, ReportingThreshold, TrainingRange
from forecast_recal.core.methods.forecaster import StepForecaster
from forecast_recal.core.methods.of_spec import method_of, without_local_fit
from forecast_recal.core.numerics import filling, samples
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.quality import Quality
from forecast_recal.core.results import Forecaster, Issued
from forecast_recal.core.screening.far import stray_members
from forecast_recal.core.similar import covariate_effects
from forecast_recal.core.similar.similar_errors import SIMILAR_PREFIX
from forecast_recal.core.spec import ModelSpec
from forecast_recal.execution.mapping import Arrays
from forecast_recal.labelled.covariates import given_columns
from forecast_recal.recalibration.forecast import make_cases
from forecast_recal.recalibration.variable_model import FITTED, RECALIBRATED, SHORT, shared_slots

LEVEL = "_level"  # the dimension of a case's quantiles

# Of the atoms and their weights, as in `core.atoms`, and of anything further that is given for each case
Summary = Callable[[Array, Array, Array], Array]
Values = TypeVar("Values", Array, xr.Variable)


class _Served(NamedTuple):
    """Some of a block's groups, which one forecaster serves."""

    groups: Array  # a mask
    forecaster: Forecaster
    cases: Cases
    threshold: ReportingThreshold


class _Block(NamedTuple):
    """A block's cases, split by what serves their group."""

    present: Array  # (group, case)
    fitted: Array  # (group,): those that are recalibrated
    served: list[_Served]
    raw: Array  # the other groups' members, within the bounds and ascending
    quality: Array  # (group, case)
    is_constant: Array  # (group, case): where `raw` is the one value that a group has observed

    def accept(self, served: _Served, issued: Issued) -> Array:
        """The values as the gauge would read them. Any that the guard replaced are flagged."""
        self.quality[served.groups] |= Quality.SIMPLER_FORECAST.where(
            issued.is_replaced & served.cases.present
        )
        return served.threshold.read(issued.values)


@dataclass(frozen=True)
class BlockPredictor:
    """The functions that `map_blocks` applies. A case without members gives NaN."""

    spec: ModelSpec
    member_places: Array  # where each of the training's members stands among the forecast's; −1 if nowhere
    member_sources: Array
    is_filled: bool  # whether the members were filled in from quantiles

    def quantiles(self, levels: Array, inputs: Arrays, model: Arrays) -> Arrays:
        """Each case's quantiles at ascending levels."""
        block = self._block(inputs, model)
        values = np.empty((*block.present.shape, len(levels)))
        if self.is_filled:  # Between its members, as the forecast was between its quantiles.
            raw = filling.fill(block.raw, samples.midpoint_levels(block.raw.shape[2]), levels)
            values[~block.fitted] = self.spec.model_bounds.clip(raw)
        else:
            values[~block.fitted] = samples.member_quantiles(block.raw, levels)
        for served in block.served:
            values[served.groups] = block.accept(served, served.forecaster.quantiles(served.cases, levels))
        values[~block.present] = np.nan
        return {"values": values, "is_constant": block.is_constant & block.present, "quality": block.quality}

    def summarise(self, summary: Summary, shape: tuple[int, ...], inputs: Arrays, model: Arrays) -> Arrays:
        """A summary of each case's distribution, of this `shape`. It sees the values in the user's units."""
        block = self._block(inputs, model)
        values = np.empty((*block.present.shape, *shape))

        def put(groups: Array, atoms: Array, weights: Array) -> None:
            capacity = inputs["capacity"][groups][..., None] if self.spec.has_capacity else None
            arrays = in_units(atoms, capacity, self.spec), weights, np.atleast_3d(inputs["given"][groups])
            values[groups] = summarised(summary, *arrays).reshape(*atoms.shape[:2], *shape)

        if not block.fitted.all():
            weights = np.where(block.present[~block.fitted, :, None], ~np.isnan(block.raw), 1.0)
            put(~block.fitted, np.fmax.accumulate(block.raw, axis=2), weights / weights.sum(2, keepdims=True))
        for served in block.served:
            issued, weights = served.forecaster.distribution(served.cases)
            put(served.groups, block.accept(served, issued), weights)
        values[~block.present] = np.nan
        return {"values": values, "quality": block.quality}

    def candidates(self, levels: Array, inputs: Arrays, model: Arrays) -> Array:
        """What a tracking model chooses among, ``(candidate, group, case, level)``; NaN if unfitted."""
        block = self._block(inputs, model)
        stacked = np.full((tracking.COUNT, *block.present.shape, len(levels)), np.nan)
        for served in block.served:
            assert isinstance(served.forecaster, StepForecaster)
            stacked[:, served.groups] = served.forecaster.candidates(served.cases, levels)
        stacked[:, ~block.present] = np.nan
        return stacked

    def _block(self, inputs: Arrays, model: Arrays) -> _Block:
        given, bounds = make_cases(inputs, self.member_sources), self.spec.model_bounds
        fitted, training_range = np.isin(model["status"], RECALIBRATED), _training_range(model)
        is_stray = stray_members(given.members, record_of(model, self.spec)[:, None], self.spec.given_bounds)
        cases = replace(given, members=np.where(is_stray, np.nan, given.members)) if is_stray.any() else given
        quality = training_range.quality(cases, bounds, counts_members=not self.is_filled)
        members = cases.members
        if not cases.present.all():
            members = np.where(cases.present[..., None], members, 0)
        covariates = np.where(training_range.absurd_covariates(cases.covariates), np.nan, cases.covariates)
        cases = replace(cases, members=members, covariates=covariates, member_places=self.member_places)
        if effects := covariate_effects.from_model(model):
            cases = effects.moved(cases, self.spec)
            quality |= Quality.BEYOND_TRAINING.where(effects.is_beyond(covariates))
        raw = np.sort(bounds.clip(given.members[~fitted]), axis=2)
        constant = ConstantGroup(model["steady_value"][~fitted], model["steady_fence"][~fitted])
        is_constant = np.zeros(cases.present.shape, bool)
        is_constant[~fitted] = constant.holds(given.members[~fitted])
        raw = np.where(is_constant[~fitted][..., None], constant.steady_value[:, None, None], raw)
        is_given = given_columns(self.spec.covariates)
        lacks_covariate = (np.isnan(covariates) & is_given).any(axis=2)
        is_unusual = training_range.unusual_covariates(covariates) & is_given
        quality |= Quality.BEYOND_TRAINING.where(np.asarray(is_unusual.any(axis=2)))
        quality |= Quality.MISSING_INPUT.where(lacks_covariate | is_stray.any(axis=2) | ~cases.present)
        quality |= Quality.SIMPLER_FORECAST.where(~fitted[:, None] & ~is_constant & cases.present)
        quality |= inputs.get("quality", 0)
        return _Block(cases.present, fitted, self._served(cases, model), raw, quality, is_constant)

    def _served(self, cases: Cases, model: Arrays) -> list[_Served]:
        spec, served = self.spec, []
        shared = shared_slots(spec)
        makers = {FITTED: method_of(spec).forecaster, SHORT: partial(without_local_fit, spec)}
        for status, make in makers.items():
            if (chosen := model["status"] == status).any():
                groups = slice(None) if chosen.all() else chosen
                arrays = {name: each if name in shared else each[groups] for name, each in model.items()}
                threshold = ReportingThreshold.from_arrays(arrays)
                if calibration := Calibration.of_model(arrays):
                    threshold = threshold.or_else(calibration.threshold)
                served.append(_Served(chosen, make(arrays), cases.select(groups), threshold))
        return served


def summarised(summary: Summary, *arrays: Array) -> Array:
    """For the arguments of a `Summary` as ``(group, case, ...)``. Weights that all share have one axis."""
    by_case = (
        each[None] if each.ndim == 1 else each.reshape(prod(each.shape[:2]), prod(each.shape[2:]))
        for each in arrays
    )
    return summary(*by_case)


def in_units(values: Values, capacity: Values | None, spec: ModelSpec) -> Values:
    """From shares of the capacity, and as whole numbers, where the model was fitted so."""
    bounds = Bounds.of(*spec.bounds)
    upper: Any = bounds.upper
    if capacity is not None:
        values, upper = values * capacity, capacity
    if spec.integer:
        nearest = (values + 0.5) // 1
        values = np.minimum(np.maximum(nearest, np.ceil(bounds.lower)), np.floor(upper))
    return values


def record_of(model: Arrays, spec: ModelSpec) -> Array:
    """``(group, 2)``: the range by which new values are screened. NaN leaves them all in."""
    return np.where(spec.screen, _training_range(model).record_range, np.nan)


def _training_range(model: Arrays) -> TrainingRange:
    """A short group has seen too little to say what is unusual, so it goes by all groups together."""
    arrays, is_short = dict(model), model["status"] == SHORT
    for name in TrainingRange.slots() if is_short.any() else ():
        arrays[name] = model[name].copy()
        arrays[name][is_short] = np.nan if name == "covariate_fence" else model[SIMILAR_PREFIX + name][0]
    return TrainingRange.from_arrays(arrays)
