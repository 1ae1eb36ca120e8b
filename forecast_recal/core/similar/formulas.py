"""JOINED

Measuring each series' own errors in training: from all its cases, and without each block of time.

Fitting the formulas that all groups share, on a sample of their cases that is laid out as one group.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from forecast_recal.core.arrays import Array, take_rows, take_rows_of_each
from forecast_recal.core.cases import Cases
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.folds import FOLDS, Folds, blocked_folds, time_steps
from forecast_recal.core.similar import expected
from forecast_recal.core.similar.expected import (
    LARGEST_ERROR,
    CommonBias,
    CommonSize,
    Credibility,
    Expected,
    Formulas,
    OwnErrors,
    Slopes,
    bias_inputs,
)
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
        return expected.slope_positions(self.cases, self.spec)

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


_TURNS = 3  # between the bias and the size, each of which needs the other
_SIZE_STEPS = 15
_LEAST_ERROR = 0.01  # in sizes, that each case counts for. It keeps the size of exact forecasts above zero.
_HUBER = 1.5  # in sizes: a larger error pulls on the bias no harder
# The choices for a `Credibility`, the most cautious first. One spike can rule a series' mean absolute
# error, so the common size always counts for some cases.
_BIAS_CASES = 2.0 ** np.arange(10, -5, -1)
_SIZE_CASES = 2.0 ** np.arange(8, 3, -1)
_SLOPE_SHARES = (0.0, 0.5, 1.0)
_EARLIER_WORTH = (0.0, 1 / 16, 1 / 4, 1.0, 4.0)


def fit_formulas(sample: TrainingErrors) -> list[Formulas]:
    """For each fold, and last for all cases."""
    error, present = sample.error, sample.cases.present
    trained = [*sample.folds.train, present]
    residual = error - masked.median(error, present)[:, None]
    size = _first_size(sample, np.abs(residual))
    for _ in range(_TURNS):
        size = _fit_size(size, sample, np.abs(residual), present)
        usual = size.of(sample.ensembles, sample.spec)
        line = _fit_bias(sample, residual, usual, present, np.inf)
        residual = error - line.of(sample.bias_inputs)
    credibility = _choose_for_bias(sample, residual, usual)
    biases = [_fit_bias(sample, residual, usual, rows, credibility.bias_cases.item()) for rows in trained]

    by_fold, _ = sample.with_biases(biases)
    slopes, residual = _with_slopes(sample, biases, credibility, usual)
    deviations = deviation(residual, sample.held_out(by_fold), credibility)
    size = _fit_size(size, sample, deviations, present)
    sizes = [_fit_size(size, sample, deviations, rows) for rows in trained]

    common = np.array([each.of(sample.ensembles, sample.spec) for each in sizes])
    own = sample.held_out(sample.with_sizes(by_fold, deviations, common))
    credibility = _choose_for_size(credibility, deviations, sample.folds.held_out(common), own, present)
    return [
        Formulas(bias, size, credibility, each)
        for bias, size, each in zip(biases, sizes, slopes, strict=True)
    ]


def rough_size(sample: TrainingErrors) -> Array:
    """``(group, case)``: the common size of the errors about their median."""
    present = sample.cases.present
    deviations = np.abs(sample.error - masked.median(sample.error, present)[:, None])
    size = _fit_size(_first_size(sample, deviations), sample, deviations, present)
    return size.of(sample.ensembles, sample.spec)


def _with_slopes(
    sample: TrainingErrors, biases: list[CommonBias], credibility: Credibility, size: Array
) -> tuple[list[Slopes], Array]:
    """The slopes, as far as they lower the held-out absolute error; and the errors beyond them."""
    by_fold, beyond_line = sample.with_biases(biases)
    own_bias, whole = credibility.bias(sample.held_out(by_fold)), sample.fit_slopes(size)
    by_series = np.array([each.at(sample.positions) for each in whole])
    parts = (sample.with_slopes(by_fold, biases, list(share * by_series))[1] for share in _SLOPE_SHARES)
    residuals = [beyond_line - each for each in parts]
    losses = [np.abs((each - own_bias) / size)[sample.cases.present].mean() for each in residuals]
    best = _first_best(losses)
    return [each.times(_SLOPE_SHARES[best]) for each in whole], residuals[best]


def _fit_bias(
    sample: TrainingErrors, residual: Array, size: Array, rows: Array, bias_cases: float
) -> CommonBias:
    """One step of Huber's reweighted least squares, from a line that left this `residual`.

    As far as each series gets its own bias, the slopes come from the changes within it. Otherwise a series
    that is forecast too high would be mistaken for a high forecast. This is the random-effects estimator.
    A new series has no bias of its own to make up the difference, so it gets the slopes of all cases.
    """
    inputs, error = sample.bias_inputs[rows], sample.error[rows]
    weight = (1 / size / np.maximum(size, np.abs(residual) / _HUBER))[rows]
    weight /= weight.sum()
    centre = masked.mean(inputs.T, weight * ~np.isnan(inputs.T))
    centred = np.nan_to_num(inputs - centre)
    spread = np.sqrt(weight @ centred**2)
    spread[spread <= 1e-9 * np.abs(centre)] = np.inf  # It never varies.
    standard = centred / spread

    offset, series = weight @ error, sample.cases.series[rows]
    columns, counts = np.array([*standard.T, error - offset]), np.bincount(series)
    totals = np.array([np.bincount(series, weight * each)[series] for each in columns])
    series_means = totals / np.bincount(series, weight)[series]

    def slope_with(bias_cases: float) -> Array:
        between = np.sqrt(1 / (1 + counts / bias_cases))[series]  # kept of a series' mean
        *terms, target = columns - (1 - between) * series_means
        weighted = weight * np.array(terms)
        # The coordinates are only as sure as the sites are many. They are shrunk as if each had cost one.
        coordinates = inputs.shape[1] - 1
        ridge = np.r_[1e-9, np.full(coordinates, coordinates / sample.spec.site_count)] * (
            weight @ between**2
        )
        slope = np.linalg.solve(weighted @ np.transpose(terms) + np.diag(ridge), weighted @ target) / spread
        slope[0] = max(slope[0], -1.0)  # A higher forecast never means a lower outcome.
        return np.asarray(slope[None])

    held = np.stack([centred.min(axis=0), centred.max(axis=0)], axis=1)
    return CommonBias(
        centre[None], held[None], slope_with(bias_cases), slope_with(np.inf), np.array([offset])
    )


def _first_size(sample: TrainingErrors, deviations: Array) -> CommonSize:
    """Each part explains an equal share of the mean deviation."""
    ensembles, present = sample.ensembles, sample.cases.present
    lowest = masked.extremes(ensembles.mean, present)[:, 0]
    widest = masked.extremes(np.nan_to_num(ensembles.spread), present)[:, 1]
    size = CommonSize(np.empty(0), lowest, widest)
    parts = size.parts(ensembles, sample.spec)[present].mean(axis=0)
    each = (deviations[present].mean() + _least_size(sample, deviations)) / len(parts)
    return replace(size, size_coefficient=np.divide(each, parts, out=0 * parts, where=parts > 0)[None])


def _fit_size(start: CommonSize, sample: TrainingErrors, deviations: Array, rows: Array) -> CommonSize:
    """The likelihood of exponential deviations, by multiplicative steps that keep every part positive."""
    parts, observed = start.parts(sample.ensembles, sample.spec)[rows], deviations[rows]
    coefficient, least = start.size_coefficient[0].copy(), _least_size(sample, deviations)
    for _ in range(_SIZE_STEPS):
        precision = 1 / (parts @ coefficient)
        relative = np.minimum(observed * precision, LARGEST_ERROR) + _LEAST_ERROR
        coefficient *= ((relative * precision) @ parts) / (precision @ parts + 1e-300)
        coefficient[0] = max(coefficient[0], least)
    return replace(start, size_coefficient=coefficient[None])


def _least_size(sample: TrainingErrors, deviations: Array) -> float:
    """Far below the usual error, or for a perfect forecast far below the variation of the forecasts."""
    present = sample.cases.present
    usual = np.nan_to_num(masked.median(deviations, present & (deviations > 0)))
    variation = masked.deviation(sample.ensembles.mean, present)
    return float(max(1e-3 * usual.item(), 1e-6 * variation.item(), 1e-100))


def _choose_for_bias(sample: TrainingErrors, residual: Array, size: Array) -> Credibility:
    """That with the least held-out absolute error. It does not yet use a series' own size."""
    present = sample.cases.present

    def held_out(bias_cases: float) -> tuple[Array, OwnErrors]:
        line = _fit_bias(sample, residual, size, present, bias_cases)
        by_fold, beyond_line = sample.with_biases([line])
        return beyond_line, sample.held_out(by_fold)

    def loss(credibility: Credibility, beyond_line: Array, own: OwnErrors) -> float:
        return float(np.abs((beyond_line - credibility.bias(own)) / size)[present].mean())

    choices = [
        Credibility(*np.array([[cases], [cases], [_SIZE_CASES[0]], [0], [0]])) for cases in _BIAS_CASES
    ]
    of_all_cases = held_out(np.inf)
    for_known = _first_best([loss(each, *held_out(each.bias_cases.item())) for each in choices])
    for_new = _first_best([loss(each, *of_all_cases) for each in choices])
    return replace(choices[for_known], bias_new_cases=choices[for_new].bias_cases)


def _choose_for_size(
    start: Credibility, deviations: Array, common: Array, own: OwnErrors, present: Array
) -> Credibility:
    """That under which the held-out `deviations` are likeliest."""
    factor = 1 / (masked.mean(own.earlier_size, present & (own.earlier_cases > 0)) + 1e-100)
    choices = [
        replace(start, size_cases=np.array([cases]), earlier_worth=np.array([worth]), earlier_factor=factor)
        for cases, worth in product(_SIZE_CASES, _EARLIER_WORTH)
    ]
    sizes = (each.size(own, common)[present] for each in choices)
    losses = [
        np.mean(np.log(size / common[present]) + np.minimum(deviations[present] / size, LARGEST_ERROR))
        for size in sizes
    ]
    return choices[_first_best(losses)]


def _first_best(losses: list[float]) -> int:
    """Rounding settles ties alike in any units."""
    return int(np.argmin(np.round(losses, 6)))
