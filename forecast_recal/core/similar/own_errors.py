"""Measuring each series' own errors in training: from all its cases, and without each block of time."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from forecast_recal.core.arrays import Array, take_rows, take_rows_of_each
from forecast_recal.core.cases import Cases
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.folds import FOLDS, Folds, blocked_folds, time_steps
from forecast_recal.core.similar import slopes
from forecast_recal.core.similar.expected import (
    LARGEST_ERROR,
    CommonBias,
    Credibility,
    Expected,
    Formulas,
    OwnErrors,
    bias_inputs,
)
from forecast_recal.core.similar.slopes import Slopes
from forecast_recal.core.spec import ModelSpec

_BIAS_REACH = 4.0  # times a series' mean absolute error: a larger one pulls on its bias no harder


@dataclass(frozen=True)
class TrainingErrors:
    """The errors of some training cases. Lists hold one entry for each fold, and last one for all cases."""

    cases: Cases
    ensembles: Ensembles
    spec: ModelSpec

    @cached_property
    def error(self) -> Array:
        """``(group, case)``: of the ensemble mean, on the latent scale."""
        return np.asarray(self.spec.model_bounds.to_latent(self.cases.observation) - self.ensembles.mean)

    @cached_property
    def bias_inputs(self) -> Array:
        return bias_inputs(self.cases, self.ensembles, self.spec)

    @cached_property
    def folds(self) -> Folds:
        return blocked_folds(self.cases.issue, self.cases.valid, self.cases.present)

    @cached_property
    def _own_block(self) -> Array:
        """Each case's block among the times of its own series, so that a short one too is spread over all."""
        cases, count = self.cases, self.spec.series
        steps = time_steps(cases.issue)
        has_case = np.zeros((len(steps), count, steps.max() + 1), bool)
        groups = np.broadcast_to(np.arange(len(steps))[:, None], steps.shape)
        has_case[groups[cases.present], cases.series[cases.present], steps[cases.present]] = True
        times = np.maximum(has_case.sum(axis=2, keepdims=True), 1)
        earlier_times = np.minimum(np.cumsum(has_case, axis=2) - has_case, times - 1)
        return np.asarray((earlier_times * np.minimum(times, FOLDS) // times)[groups, cases.series, steps])

    @cached_property
    def _apart(self) -> list[Array]:
        """The cases that tell each fold of a series: those whose time ahead does not overlap its block's.

        Overlapping forecasts of one series share their error, and would make it look like a lasting bias.
        """
        cases, apart = self.cases, []
        lead = cases.valid - cases.issue
        for fold in range(FOLDS):
            is_held_out = (self._own_block == fold) & cases.present
            ends = masked.extremes_by(cases.issue, cases.series, is_held_out, self.spec.series)
            first, last = np.moveaxis(take_rows(ends, cases.series), 2, 0)
            is_apart = (cases.valid <= first) | (cases.issue >= last + lead)
            apart.append(cases.present & ~is_held_out & is_apart)
        return [*apart, cases.present]

    @cached_property
    def _counts(self) -> list[Array]:
        """``(group, series)``: of the cases that are `_apart`."""
        return [self._totals(1.0, rows) for rows in self._apart]

    def held_out(self, by_fold: list[OwnErrors]) -> OwnErrors:
        """For each case, what was known of its series without its block."""
        tables = zip(*(each.to_arrays().values() for each in by_fold), strict=True)
        side_by_side = [np.concatenate(each, axis=1) for each in tables]
        return OwnErrors(*take_rows_of_each(side_by_side, self._held_out_rows))

    @cached_property
    def _held_out_rows(self) -> Array:
        """Each case's entry, where the folds' tables of the series stand side by side."""
        return np.asarray(self._own_block * self.spec.series + self.cases.series)

    @cached_property
    def positions(self) -> Array:
        """``(group, series, axis)``."""
        return slopes.positions(self.cases, self.spec)

    def with_biases(self, common: list[CommonBias]) -> tuple[list[OwnErrors], Array]:
        """Each series' bias, and each case's error beyond its fold's `common` bias. The rest stays zero.

        A single `common` bias serves all folds.
        """

        def beyond(is_new: Array | bool) -> Array:
            own = np.array([self.error - each.of(self.bias_inputs, is_new) for each in common])
            return np.broadcast_to(own, (FOLDS + 1, *self.error.shape))

        residuals = beyond(False)
        by_fold = []
        for residual, rows, count in zip(residuals, self._apart, self._counts, strict=True):
            bias = self._mean_error(residual, rows, count)
            by_fold.append(OwnErrors(count, bias, *np.zeros((len(OwnErrors.slots()) - 2, *count.shape))))
        is_new = take_rows(np.concatenate(self._counts, axis=1), self._held_out_rows) == 0
        return by_fold, self.folds.held_out(beyond(is_new) if is_new.any() else residuals)

    def with_slopes(
        self, by_fold: list[OwnErrors], lines: list[CommonBias], slopes: list[Array]
    ) -> tuple[list[OwnErrors], Array]:
        """With each series' level and slope too; and what they add to each case's held-out bias."""
        found = []
        for own, rows, line, each in zip(by_fold, self._apart, lines, slopes, strict=True):
            level = self._totals(self.ensembles.mean, rows) / np.maximum(own.own_cases, 1)
            slope = np.maximum(each, -1)  # A higher forecast never means a lower outcome.
            beyond_line = (slope - line.bias_slope[0, 0]) * (own.own_cases > 0)
            found.append(replace(own, own_level=level, own_slope=beyond_line))
        level = self.folds.held_out(np.array([line.held_level(self.ensembles) for line in lines]))
        return found, self.held_out(found).slope_part(level)

    def fit_slopes(self, size: Array) -> list[Slopes]:
        """From each case's departure from its series' means, of the forecast and of the error."""
        found, series = [], self.cases.series
        for rows in self._apart:
            count = np.maximum(self._totals(1.0, rows), 1)
            departure, error = (
                (each - take_rows(self._totals(each, rows) / count, series)) / size
                for each in (self.ensembles.mean, self.error)
            )
            damping = np.sqrt(_BIAS_REACH / np.maximum(np.abs(error), _BIAS_REACH))
            found.append(Slopes.of(self.positions, series, departure * damping, error * damping, rows))
        return found

    def with_sizes(self, by_fold: list[OwnErrors], deviation: Array, common: Array) -> list[OwnErrors]:
        """With the sizes too, from each case's held-out `deviation` and each fold's `common` size of it."""
        present, earlier = self.cases.present, self.cases.earlier_changes
        count = np.maximum(self._totals(1.0, present), 1)
        earlier_cases, change = (self._totals(earlier[..., k], present) / count for k in range(2))
        usual = self._totals(common[-1], present) / count
        earlier_size = change / (usual + 1e-300)
        measured = []
        for own, size, rows in zip(by_fold, common, self._apart, strict=True):
            total = self._totals(np.minimum(deviation, LARGEST_ERROR * size), rows)
            own_size = total / (self._totals(size, rows) + 1e-300)
            measured.append(
                replace(
                    own,
                    own_size=own_size,
                    own_common_size=usual,
                    earlier_cases=earlier_cases,
                    earlier_size=earlier_size,
                )
            )
        return measured

    def measure(self, formulas: list[Formulas]) -> tuple[OwnErrors, Expected]:
        """Each series' errors in all cases, and what the fold that left a case out expects of it."""
        credibility = formulas[-1].credibility
        lines = [each.bias for each in formulas]
        by_fold, residual = self.with_biases(lines)
        by_fold, slope_part = self.with_slopes(
            by_fold, lines, [each.slopes.at(self.positions) for each in formulas]
        )
        own, residual = self.held_out(by_fold), residual - slope_part
        common = np.array([each.size.of(self.ensembles, self.spec) for each in formulas])
        by_fold = self.with_sizes(by_fold, deviation(residual, own, credibility), common)

        location = self.ensembles.mean + (self.error - residual) + credibility.bias(own)
        size = credibility.size(self.held_out(by_fold), self.folds.held_out(common))
        as_if_new = self.error - formulas[-1].bias.of(self.bias_inputs, is_new=True)
        mean_error = self._mean_error(as_if_new, self.cases.present, by_fold[-1].own_cases)
        return replace(by_fold[-1], own_mean_error=mean_error), Expected(
            location, size, credibility.doubt(own)
        )

    def _mean_error(self, error: Array, rows: Array, count: Array) -> Array:
        """Each series' mean, on which a far error has a bounded pull."""
        mean_size = self._totals(np.abs(error), rows) / np.maximum(count, 1)
        reach = _BIAS_REACH * take_rows(mean_size, self.cases.series)
        return np.asarray(self._totals(np.clip(error, -reach, reach), rows) / np.maximum(count, 1))

    def _totals(self, values: Array | float, rows: Array) -> Array:
        return masked.totals_by(values, self.cases.series, rows, self.spec.series)


def deviation(residual: Array, own: OwnErrors, credibility: Credibility) -> Array:
    """The size of each case's held-out error, less the part that is due to its series' unknown bias."""
    return np.asarray(np.abs(residual - credibility.bias(own)) / np.sqrt(1 + credibility.doubt(own)))
