"""Predicting one block of groups, on plain arrays."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from forecast_recal.core import coupling
from forecast_recal.core.cases import Cases
from forecast_recal.core.features.constant_groups import ConstantGroup
from forecast_recal.core.features.reporting_threshold import ReportingThreshold
from forecast_recal.core.features.training_range import TrainingRange, Unusual
from forecast_recal.core.ladder.prediction import Ladder
from forecast_recal.core.methods.on_ladder import without_local_fit
from forecast_recal.core.numerics import filling, samples
from forecast_recal.core.numerics.arrays import Array
from forecast_recal.core.numerics.threads import batches, run
from forecast_recal.core.protocol import Forecaster, Issued
from forecast_recal.core.screening.members import stray_members
from forecast_recal.core.similar.model import PREFIX
from forecast_recal.core.tracking import candidates
from forecast_recal.errors import WarnOnce
from forecast_recal.execution.blocks import Arrays
from forecast_recal.recalibration.forecast import make_cases
from forecast_recal.recalibration.predict.unusual import describe_oddities
from forecast_recal.recalibration.spec import ModelSpec
from forecast_recal.recalibration.variable_model import FITTED, RECALIBRATED, SHORT, shared_slots

_COUPLED_VALUES = 2**16  # at a time, so that they stay in cache


class Ordering(Enum):
    """What puts the issued members in order."""

    ENSEMBLE = auto()
    ENSEMBLE_UNLESS_SORTED = auto()  # Sorted quantiles say nothing of trajectories.
    HISTORY = auto()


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
    unusual: Array  # (group, case)
    is_steady: Array  # (group, case): where `raw` is the one value that a group has observed

    def accept(self, served: _Served, issued: Issued) -> Array:
        """The values as the gauge would read them. Any that the guard replaced are noted as odd."""
        self.unusual[served.groups] += np.int8(Unusual.REPLACED) * (issued.is_replaced & served.cases.present)
        return served.threshold.read(issued.values)


@dataclass(frozen=True)
class Predictor:
    """The functions that `map_blocks` applies. A case without members gives NaN."""

    spec: ModelSpec
    member_places: Array  # where each of the training's members stands among the forecast's; −1 if nowhere
    member_sources: Array
    once: WarnOnce | None  # for lazy work, which has no one else to tell of odd cases
    is_filled: bool  # whether the members were filled in from quantiles

    def quantiles(self, levels: Array, inputs: Arrays, model: Arrays) -> Arrays:
        """Each case's quantiles at ascending levels."""
        block = self._block(inputs, model)
        values = self._quantiles(block, levels)
        values[~block.present] = np.nan
        return {"quantiles": values, "oddities": self._told(block)}

    def _quantiles(self, block: _Block, levels: Array) -> Array:
        values = np.empty((*block.present.shape, len(levels)))
        if self.is_filled:  # Between its members, as the forecast was between its quantiles.
            raw = filling.fill(block.raw, samples.midpoint_levels(block.raw.shape[2]), levels)
            values[~block.fitted] = self.spec.setup.bounds.clip(raw)
        else:
            values[~block.fitted] = samples.member_quantiles(block.raw, levels)
        for served in block.served:
            values[served.groups] = block.accept(served, served.forecaster.quantiles(served.cases, levels))
        return values

    def members(self, count: int, ordering: Ordering, inputs: Arrays, model: Arrays) -> Arrays:
        """`count` quantiles of each case, in the order of its raw members or of past errors."""
        block, raw = self._block(inputs, model), inputs["members"]
        members = self._quantiles(block, samples.midpoint_levels(count))
        passed_through = ~block.fitted & (count == raw.shape[2]) & (not self.is_filled)
        groups, cases = np.nonzero(block.present & ~passed_through[:, None])

        def couple(part: slice) -> None:
            own = groups[part], cases[part]
            template = coupling.ensemble_template(raw[own], count)
            by_history: Any = np.full(len(template), ordering is Ordering.HISTORY)
            if ordering is Ordering.ENSEMBLE_UNLESS_SORTED:
                steps = np.diff(raw[own], axis=1)
                by_history = ~(steps < 0).any(axis=1) | ~(steps > 0).any(axis=1)
            if by_history.any():
                series, time_keys = inputs["series"][own], inputs["time_key"][own]
                past = coupling.history_template(model["template"], own[0], series, time_keys, count)
                is_known = ~np.isnan(past).all(axis=1)
                template = np.where((by_history & (is_known | self.is_filled))[:, None], past, template)
            members[own] = coupling.couple(members[own], template, inputs["key"][own])

        run(couple, batches(len(groups), _COUPLED_VALUES // count))
        members[~block.present] = np.nan
        if passed_through.any():
            bounds, steady = self.spec.setup.bounds, block.is_steady[passed_through][..., None]
            as_given = np.clip(raw[passed_through], bounds.lower, bounds.upper)
            members[passed_through] = np.where(steady, members[passed_through], as_given)
        return {"members": members, "oddities": self._told(block)}

    def atoms(self, size: int, inputs: Arrays, model: Arrays) -> Arrays:
        """Each case's distribution, filled up to `size` atoms with some of no weight."""
        block = self._block(inputs, model)
        atoms, weights = np.zeros((2, *block.present.shape, size))

        def put(groups: Array, values: Array, mass: Array) -> None:
            count = values.shape[2]
            atoms[groups, :, :count], atoms[groups, :, count:] = values, values[..., -1:]
            weights[groups, :, :count] = mass

        known = ~np.isnan(block.raw)
        shares = known / np.maximum(known.sum(axis=2, keepdims=True), 1)
        put(~block.fitted, np.fmax.accumulate(block.raw, axis=2), shares)
        for served in block.served:
            issued, mass = served.forecaster.distribution(served.cases)
            put(served.groups, block.accept(served, issued), mass)
        atoms[~block.present] = weights[~block.present] = np.nan
        return {"atoms": atoms, "weights": weights, "oddities": self._told(block)}

    def candidates(self, levels: Array, inputs: Arrays, model: Arrays) -> Array:
        """``(rival, group, case, level)``: what a tracking model chooses among. NaN if it was not fitted."""
        block = self._block(inputs, model)
        stacked = np.full((candidates.COUNT, *block.present.shape, len(levels)), np.nan)
        for served in block.served:
            assert isinstance(served.forecaster, Ladder)
            stacked[:, served.groups] = served.forecaster.candidates(served.cases, levels)
        stacked[:, ~block.present] = np.nan
        return stacked

    def _told(self, block: _Block) -> Array:
        """The block's oddities. Lazy work warns of them here."""
        if self.once is not None and block.unusual.any():
            self.once.warn(*describe_oddities(block.unusual))
        return block.unusual

    def _block(self, inputs: Arrays, model: Arrays) -> _Block:
        given, bounds = make_cases(inputs, self.member_sources), self.spec.setup.bounds
        fitted, training_range = np.isin(model["status"], RECALIBRATED), envelope_of(model)
        is_stray = stray_members(
            given.members, record_of(model, self.spec)[:, None], self.spec.setup.given_bounds
        )
        cases = replace(given, members=np.where(is_stray, np.nan, given.members)) if is_stray.any() else given
        unusual = training_range.unusual(cases, (bounds.lower, bounds.upper)).astype(np.int8)
        unusual += np.int8(Unusual.STRAY_MEMBER) * is_stray.any(axis=2)
        members = cases.members
        if not cases.present.all():
            members = np.where(cases.present[..., None], members, 0)
        covariates = np.where(training_range.absurd_covariates(cases.covariates), np.nan, cases.covariates)
        cases = replace(cases, members=members, covariates=covariates, member_places=self.member_places)
        raw = np.sort(bounds.clip(given.members[~fitted]), axis=2)
        steady = ConstantGroup(model["steady_value"][~fitted], model["steady_fence"][~fitted])
        is_steady = np.zeros(cases.present.shape, bool)
        is_steady[~fitted] = steady.holds(given.members[~fitted])
        raw = np.where(is_steady[~fitted][..., None], steady.steady_value[:, None, None], raw)
        return _Block(cases.present, fitted, self._served(cases, model), raw, unusual, is_steady)

    def _served(self, cases: Cases, model: Arrays) -> list[_Served]:
        spec, served = self.spec, []
        shared = shared_slots(spec)
        for status, make in ((FITTED, spec.method.forecaster), (SHORT, without_local_fit)):
            if (chosen := model["status"] == status).any():
                groups = slice(None) if chosen.all() else chosen
                arrays = {name: each if name in shared else each[groups] for name, each in model.items()}
                forecaster = make(arrays, spec.setup)
                served.append(
                    _Served(chosen, forecaster, cases.select(groups), ReportingThreshold.from_arrays(arrays))
                )
        return served


def record_of(model: Arrays, spec: ModelSpec) -> Array:
    """``(group, 2)``: the range by which new values are screened. NaN leaves them all in."""
    return np.where(spec.screen, envelope_of(model).record_range, np.nan)


def envelope_of(model: Arrays) -> TrainingRange:
    """A short group has seen too little to say what is odd, so it goes by all groups together."""
    arrays, is_short = dict(model), model["status"] == SHORT
    for name in TrainingRange.slots() if is_short.any() else ():
        arrays[name] = model[name].copy()
        arrays[name][is_short] = np.nan if name == "covariate_fence" else model[PREFIX + name][0]
    return TrainingRange.from_arrays(arrays)
