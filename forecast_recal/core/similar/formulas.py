"""Fitting the formulas that all groups share, on a sample of their cases that is laid out as one group."""

from dataclasses import replace
from itertools import product

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics import masked
from forecast_recal.core.similar.expected import (
    LARGEST_ERROR,
    CommonBias,
    CommonSize,
    Credibility,
    Formulas,
    OwnErrors,
)
from forecast_recal.core.similar.own_errors import TrainingErrors, deviation
from forecast_recal.core.similar.slopes import Slopes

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


def fit(sample: TrainingErrors) -> list[Formulas]:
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
