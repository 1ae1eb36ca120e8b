"""Measuring each series' own errors in training, and fitting the formulas that all groups share."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from forecast_recal.core import trust
from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import LEAD, Cases
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.folds import FOLDS, blocked_folds, time_steps
from forecast_recal.core.numerics.sphere import on_sphere
from forecast_recal.core.similar.expected import (
    LARGEST_ERROR,
    POSITION_AXES,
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

_LEAD_STEP = 4.0  # in a position. So the next lead is further off than any place on the unit sphere.
_BIAS_REACH = 4.0  # times a series' mean absolute error: a larger one pulls on its bias no harder
_HUBER = 1.5  # in sizes: likewise for the common bias
_TURNS = 3  # between the bias and the size, each of which needs the other
_SIZE_STEPS = 15
_LEAST_ERROR = 0.01  # in sizes, that each case counts for. It keeps the size of exact forecasts above zero.
# The choices for a `Credibility`, the most cautious first. One spike can rule a series' mean absolute
# error, so the common size always counts for some cases.
_BIAS_CASES = 2.0 ** np.arange(10, -5, -1)
_SIZE_CASES = 2.0 ** np.arange(8, 3, -1)
_EARLIER_WORTH = (0.0, 1 / 16, 1 / 4, 1.0, 4.0)


class TrainingErrors:
    """The errors of some training cases, on the latent scale.

    What is known of each series is a table, ``(fold, group, series)``: without each block of time, and last
    from all cases. Lists of formulas are in the same order.
    """

    def __init__(self, cases: Cases, ensembles: Ensembles, spec: ModelSpec) -> None:
        self.cases, self.ensembles, self.spec = cases, ensembles, spec
        self.error = spec.model_bounds.to_latent(cases.observation) - ensembles.mean
        self.bias_inputs = bias_inputs(cases, ensembles.mean, spec)
        self.folds = blocked_folds(cases.issue, cases.valid, cases.present)
        groups = len(cases.series)
        self._entry = cases.series + spec.series * np.arange(groups)[:, None]  # in a fold's flat table
        block = self._own_block()
        self._held_out_entry = self._entry + block * groups * spec.series
        self._apart = np.array([*(self._apart_from(block == fold) for fold in range(FOLDS)), cases.present])
        self._counts = self._totals(1.0)

    def measure(self, formulas: list[Formulas]) -> tuple[OwnErrors, Expected]:
        """Each series' errors in all cases, and what the fold that left a case out expects of it."""
        whole, lines, positions = formulas[-1], [each.bias for each in formulas], self.positions()
        own, residual = self.with_biases(lines)
        own, by_slope = self.with_slopes(
            own, lines, np.array([each.slopes.at(positions) for each in formulas])
        )
        residual, credibility = residual - by_slope, whole.credibility
        parts = whole.size.parts(self.ensembles, self.spec)
        common = np.array([each.size.of(parts) for each in formulas])
        own = self.with_sizes(own, self.deviation(residual, own, credibility), common)
        known = self.of_cases(own)
        location = self.ensembles.mean + (self.error - residual) + credibility.bias(known)
        size = credibility.size(known, self.folds.held_out(common))
        as_if_new = self.error - whole.bias.of(self.bias_inputs, is_new=True)
        own = replace(own, own_mean_error=self._mean_errors(as_if_new))
        of_all_cases = OwnErrors(*(table[-1] for table in own.to_arrays().values()))
        return of_all_cases, Expected(location, size, credibility.doubt(known))

    def held_out(self, table: Array) -> Array:
        """``(group, case)``: what the table says of each case's series without its block."""
        return np.asarray(np.take(table, self._held_out_entry))

    def of_cases(self, own: OwnErrors) -> OwnErrors:
        """All its tables, `held_out`."""
        return OwnErrors(*map(self.held_out, own.to_arrays().values()))

    def with_biases(self, lines: list[CommonBias]) -> tuple[OwnErrors, Array]:
        """Each series' bias, and each case's error beyond its fold's common bias. The rest stays zero.

        One of the `lines` alone serves all folds.
        """

        def beyond(is_new: Array | bool) -> Array:
            return np.array([self.error - each.of(self.bias_inputs, is_new) for each in lines])

        residuals, is_new = beyond(False), self.held_out(self._counts) == 0
        zeros = np.zeros((len(OwnErrors.slots()) - 2, *self._counts.shape))
        own = OwnErrors(self._counts, self._mean_errors(residuals), *zeros)
        residuals = beyond(is_new) if is_new.any() else residuals
        return own, self.folds.held_out(residuals) if len(lines) > 1 else residuals[0]

    def with_slopes(self, own: OwnErrors, lines: list[CommonBias], slopes: Array) -> tuple[OwnErrors, Array]:
        """With each series' level and slope too; and what they add to each case's held-out bias."""
        of_lines = np.array([line.bias_slope[:, :1] for line in lines])
        # A higher forecast never means a lower outcome.
        beyond_line = (np.maximum(slopes, -1) - of_lines) * (self._counts > 0)
        own = replace(own, own_level=self._means(self.ensembles.mean), own_slope=beyond_line)
        level = self.folds.held_out(np.array([line.held_level(self.ensembles.mean) for line in lines]))
        return own, self.held_out(beyond_line) * (level - self.held_out(own.own_level))

    def with_sizes(self, own: OwnErrors, deviation: Array, common: Array) -> OwnErrors:
        """With the sizes too, from each case's held-out `deviation` and each fold's `common` size of it."""
        of_series = common[-1], *np.moveaxis(self.cases.earlier_changes, 2, 0)
        usual, earlier_cases, change = (self._means(each)[[-1] * len(common)] for each in of_series)
        total = self._totals(np.minimum(deviation, LARGEST_ERROR * common))
        return replace(
            own,
            own_size=total / (self._totals(common) + 1e-300),
            own_common_size=usual,
            earlier_cases=earlier_cases,
            earlier_size=change / (usual + 1e-300),
        )

    def deviation(self, residual: Array, own: OwnErrors, credibility: Credibility) -> Array:
        """The size of each case's held-out error, less the part that is due to its series' unknown bias."""
        bias, doubt = self.held_out(credibility.bias(own)), self.held_out(credibility.doubt(own))
        return np.asarray(np.abs(residual - bias) / np.sqrt(1 + doubt))

    def positions(self) -> Array:
        """``(group, series, axis)``: each series' place and lead. Sites without a place are at the centre."""
        cases, spec = self.cases, self.spec
        last_case = np.zeros(self._counts.shape[1:], np.intp)
        np.put(last_case, self._entry, np.arange(self._entry.size))
        found = np.zeros((*last_case.shape, POSITION_AXES))
        found[..., -1] = _LEAD_STEP * cases.place[..., LEAD].take(last_case)
        if spec.position_columns:
            columns = (spec.coordinate_columns[each] for each in spec.position_columns)
            north, east = (cases.covariates[..., column].take(last_case) for column in columns)
            found[..., :-1] = np.nan_to_num(on_sphere(north, east))
        return found

    def fit_slopes(self, size: Array) -> list[Slopes]:
        """From each case's departure from its series' means, of the forecast and of the error. One group."""
        departure, error = (
            (each - self._by_case(self._means(each))) / size for each in (self.ensembles.mean, self.error)
        )
        damped = departure * _BIAS_REACH / np.maximum(np.abs(error), _BIAS_REACH)
        places, place = np.unique(self.positions()[0], axis=0, return_inverse=True)
        label = place.ravel()[self.cases.series]
        sums = (
            masked.totals_by(damped * each, label, self._apart, len(places)) for each in (error, departure)
        )
        return [Slopes(places[None], *of_fold) for of_fold in zip(*sums, strict=True)]

    def _own_block(self) -> Array:
        """Each case's block among the times of its own series, so that a short one too is spread over all."""
        cases, steps = self.cases, time_steps(self.cases.issue)
        has_case = np.zeros((len(steps) * self.spec.series, steps.max() + 1), bool)
        has_case[self._entry[cases.present], steps[cases.present]] = True
        times = np.maximum(has_case.sum(axis=1, keepdims=True), 1)
        earlier_times = np.minimum(np.cumsum(has_case, axis=1) - has_case, times - 1)
        return np.asarray((earlier_times * np.minimum(times, FOLDS) // times)[self._entry, steps])

    def _apart_from(self, block: Array) -> Array:
        """The cases that tell a fold of a series: those whose time ahead does not overlap its block's.

        Overlapping forecasts of one series share their error, and would make it look like a lasting bias.
        """
        cases, is_held_out = self.cases, block & self.cases.present
        first, last = np.full((len(block) * self.spec.series, 2), [np.inf, -np.inf]).T.copy()
        np.minimum.at(first, self._entry[is_held_out], cases.issue[is_held_out])
        np.maximum.at(last, self._entry[is_held_out], cases.issue[is_held_out])
        is_later = cases.issue >= last[self._entry] + (cases.valid - cases.issue)
        return np.asarray(cases.present & ~block & ((cases.valid <= first[self._entry]) | is_later))

    def _mean_errors(self, error: Array) -> Array:
        """Each series' mean, on which a far error has a bounded pull."""
        reach = self._by_case(_BIAS_REACH * self._means(np.abs(error)))
        return self._means(np.maximum(np.minimum(error, reach), -reach))

    def _by_case(self, table: Array) -> Array:
        """``(fold, group, case)``."""
        return np.take(table.reshape(len(table), -1), self._entry, axis=1)

    def _means(self, values: Array) -> Array:
        return np.asarray(self._totals(values) / np.maximum(self._counts, 1))

    def _totals(self, values: Array | float) -> Array:
        return masked.totals_by(values, self.cases.series, self._apart, self.spec.series)


def fit_formulas(sample: TrainingErrors) -> list[Formulas]:
    """For each fold, and last for all cases. The sample is laid out as one group, and all are present."""
    error, present = sample.error, sample.cases.present
    trained = [*sample.folds.train, present]
    residual = error - masked.median(error)[:, None]
    size, parts = _first_size(sample, np.abs(residual))
    for _ in range(_TURNS):
        (size,) = _fit_sizes(size, sample, np.abs(residual), [present])
        usual = size.of(parts)
        (line,) = _fit_biases(sample, residual, usual, present, [np.inf])
        residual = error - line.of(sample.bias_inputs)

    credibility = _choose_for_bias(sample, residual, usual)
    lines = [_fit_biases(sample, residual, usual, rows, [*credibility.bias_cases])[0] for rows in trained]
    own, residual = sample.with_biases(lines)
    slopes, residual = _choose_slopes(sample, own, lines, residual, credibility, usual)
    deviations = sample.deviation(residual, own, credibility)
    (size,) = _fit_sizes(size, sample, deviations, [present])
    sizes = _fit_sizes(size, sample, deviations, trained)
    common = np.array([each.of(parts) for each in sizes])
    known = sample.of_cases(sample.with_sizes(own, deviations, common))
    credibility = _choose_for_size(credibility, deviations, sample.folds.held_out(common), known)
    return [
        Formulas(line, size, credibility, each) for line, size, each in zip(lines, sizes, slopes, strict=True)
    ]


def rough_size(sample: TrainingErrors) -> Array:
    """``(1, case)``: the common size of the errors about their median."""
    deviations = np.abs(sample.error - masked.median(sample.error)[:, None])
    size, parts = _first_size(sample, deviations)
    return _fit_sizes(size, sample, deviations, [sample.cases.present])[0].of(parts)


def _fit_biases(
    sample: TrainingErrors, residual: Array, size: Array, rows: Array, bias_cases: Sequence[float]
) -> list[CommonBias]:
    """For each of the `bias_cases`: a step of Huber's reweighted least squares, from this `residual`.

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
    offset, series = weight @ error, sample.cases.series[rows]
    columns = np.array([*(centred / spread).T, error - offset])
    counts, mass = np.bincount(series), np.bincount(series, weight)
    means = np.array([np.bincount(series, weight * each) for each in columns]) / (mass + 1e-300)
    within = columns - means[:, series]
    products_within = weight * within @ within.T
    # The coordinates are only as sure as the sites are many. They are shrunk as if each had cost one.
    coordinates = inputs.shape[1] - 1
    ridge = np.diag(np.r_[1e-9, np.full(coordinates, coordinates / sample.spec.site_count)])

    def slope_with(cases: float) -> Array:
        between = mass / (1 + counts / cases)  # what each series' mean counts for
        products = products_within + between * means @ means.T
        slope = np.linalg.solve(products[:-1, :-1] + ridge * between.sum(), products[:-1, -1]) / spread
        slope[0] = max(slope[0], -1.0)  # A higher forecast never means a lower outcome.
        return np.asarray(slope[None])

    held, new_slope = np.stack([centred.min(axis=0), centred.max(axis=0)], axis=1), slope_with(np.inf)
    return [
        CommonBias(centre[None], held[None], slope_with(each), new_slope, offset[None]) for each in bias_cases
    ]


def _first_size(sample: TrainingErrors, deviations: Array) -> tuple[CommonSize, Array]:
    """One in which each part explains an equal share of the mean deviation; and those parts."""
    ensembles = sample.ensembles
    size = CommonSize(np.empty(0), ensembles.mean.min(axis=1), np.nan_to_num(ensembles.spread).max(axis=1))
    parts = size.parts(ensembles, sample.spec)
    usual, each = parts.mean(axis=(1, 2)), (deviations.mean() + _least_size(sample, deviations)) / len(parts)
    return replace(size, size_coefficient=np.divide(each, usual, out=0 * usual, where=usual > 0)[None]), parts


def _fit_sizes(
    start: CommonSize, sample: TrainingErrors, deviations: Array, trained: list[Array]
) -> list[CommonSize]:
    """The likelihood of exponential deviations, by multiplicative steps that keep every part positive."""
    all_parts, least = start.parts(sample.ensembles, sample.spec)[:, 0], _least_size(sample, deviations)
    sizes = []
    for rows in trained:
        parts, observed = all_parts.compress(rows[0], axis=1), deviations[rows]
        coefficient = start.size_coefficient[0].copy()
        for _ in range(_SIZE_STEPS):
            precision = 1 / (coefficient @ parts)
            relative = np.minimum(observed * precision, LARGEST_ERROR) + _LEAST_ERROR
            coefficient *= (parts @ (relative * precision)) / (parts @ precision + 1e-300)
            coefficient[0] = max(coefficient[0], least)
        sizes.append(replace(start, size_coefficient=coefficient[None]))
    return sizes


def _least_size(sample: TrainingErrors, deviations: Array) -> float:
    """Far below the usual error, or for a perfect forecast far below the variation of the forecasts."""
    usual = np.nan_to_num(masked.median(deviations, deviations > 0))
    return float(max(1e-3 * usual.item(), 1e-6 * sample.ensembles.mean.std(), 1e-100))


def _choose_for_bias(sample: TrainingErrors, residual: Array, size: Array) -> Credibility:
    """That with the least held-out absolute error. It does not yet use a series' own size."""

    def loss(credibility: Credibility, own: OwnErrors, beyond_line: Array) -> float:
        return float(np.abs((beyond_line - sample.held_out(credibility.bias(own))) / size).mean())

    unused = {"size_cases": _SIZE_CASES[:1], "earlier_worth": np.zeros(1), "earlier_factor": np.zeros(1)}
    choices = [
        Credibility(bias_cases=cases, bias_new_cases=cases, **unused) for cases in _BIAS_CASES[:, None]
    ]
    *lines, of_all_cases = _fit_biases(sample, residual, size, sample.cases.present, [*_BIAS_CASES, np.inf])
    for_known = [loss(each, *sample.with_biases([line])) for each, line in zip(choices, lines, strict=True)]
    as_if_new = sample.with_biases([of_all_cases])
    for_new = choices[_first_best([loss(each, *as_if_new) for each in choices])]
    return replace(choices[_first_best(for_known)], bias_new_cases=for_new.bias_cases)


def _choose_slopes(
    sample: TrainingErrors,
    own: OwnErrors,
    lines: list[CommonBias],
    residual: Array,
    credibility: Credibility,
    size: Array,
) -> tuple[list[Slopes], Array]:
    """The slopes, as far as they lower the held-out absolute error; and the `residual` beyond them."""
    whole, positions = sample.fit_slopes(size), sample.positions()
    by_series = np.array([each.at(positions) for each in whole])
    residuals = [residual - sample.with_slopes(own, lines, weight * by_series)[1] for weight in trust.TRIED]
    own_bias = sample.held_out(credibility.bias(own))
    best = _first_best([np.abs((each - own_bias) / size).mean() for each in residuals])
    return [
        replace(each, slope_products=trust.TRIED[best] * each.slope_products) for each in whole
    ], residuals[best]


def _choose_for_size(start: Credibility, deviations: Array, common: Array, own: OwnErrors) -> Credibility:
    """That under which the held-out `deviations` are likeliest."""
    factor = 1 / (masked.mean(own.earlier_size, own.earlier_cases > 0) + 1e-100)
    choices = [
        replace(start, size_cases=np.array([cases]), earlier_worth=np.array([worth]), earlier_factor=factor)
        for cases, worth in product(_SIZE_CASES, _EARLIER_WORTH if own.earlier_cases.any() else [0.0])
    ]
    sizes = (each.size(own, common) for each in choices)
    losses = [np.mean(np.log(size / common) + np.minimum(deviations / size, LARGEST_ERROR)) for size in sizes]
    return choices[_first_best(losses)]


def _first_best(losses: list[float]) -> int:
    """Rounding settles ties alike in any units."""
    return int(np.argmin(np.round(losses, 6)))
