"""The fitted step: a forecast's expected error, plus the errors that similar cases had beyond theirs.

It is fitted on a sample of all groups, once for each fold and once on all cases.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from forecast_recal.core import stages, trust, validation
from forecast_recal.core.arrays import Array, take_rows
from forecast_recal.core.cases import Cases
from forecast_recal.core.features import terms
from forecast_recal.core.features.ensembles import (
    SCALE_PER_SIZE,
    Ensembles,
    raw_quantiles,
)
from forecast_recal.core.features.training_record import TrainingRange
from forecast_recal.core.kernel import embedding
from forecast_recal.core.kernel.embedding import Embedding, Grid, Kernel, Points
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.samples import member_quantiles, midpoint_levels
from forecast_recal.core.numerics.threads import run
from forecast_recal.core.similar import formulas
from forecast_recal.core.similar.expected import LARGEST_ERROR, POSITION_AXES, Expected, Formulas
from forecast_recal.core.similar.formulas import TrainingErrors
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored

SIMILAR_PREFIX = "similar_"  # of the names of its arrays and their axes, in a model
_CONTEXT_WEIGHT = np.array([[0.5, 1.0, 1.0]])  # of the log lead, the log size, and the doubt about the bias

_USUAL_CONTEXT = (0.1, 0.9)  # the quantiles of the landmarks' context to which a case's is held
_MEMBERS = 8  # Larger ensembles enter the kernel as this many quantiles.

_RIDGE = 30.0  # nλ
_LONE_CASES = 2  # So few cases, at either end of the errors, may lie only
_LONE_REACH = 2.0  # this many times as far from the median as the rest.


@dataclass(frozen=True)
class SimilarErrors(StageArrays):
    """One for a whole model. Its arrays have one row in place of the groups."""

    formulas: Formulas
    kernel: Kernel
    embedding: Embedding
    training_range: TrainingRange  # of the sample, for the groups that have none of their own
    level_range: Array = stored("range_end")  # of the latent ensemble means
    level_spread: Array = stored()
    share: Array = stored()  # its weight; NaN if all groups together had too few cases

    def quantiles(self, points: Points, expected: Expected, levels: Array, spec: ModelSpec) -> Array:
        """``(group, case, level)``, on the latent scale."""
        # Far from the landmarks, all errors would weigh alike, also those of much smaller forecasts.
        low, high = self._usual_context
        points = points._replace(context=np.clip(points.context, low, high))
        similarity = self.kernel.at(points, spec.bandwidth)
        grid = self.embedding.grid(spec.constants.knot_reach)
        errors = self.embedding.quantiles(similarity, grid, levels).reshape(*expected.size.shape, -1)
        return np.asarray(expected.location[..., None] + expected.full_size[..., None] * errors)

    def weight_of(self, ensembles: Ensembles, own_distance: Array | float, spec: ModelSpec) -> Array:
        """``(group, case)``: the weight, which fades beyond the levels of the training.

        Other groups' levels say nothing beyond those that a series with its own fit has seen.
        `own_distance` is how far each case lies beyond them, or zero where there is no such fit.
        """
        distance = trust.beyond(ensembles.mean, self.level_range, self.level_spread)
        if spec.series == 1:
            distance = np.maximum(distance, own_distance)
        return trust.faded(self.share, distance)

    @cached_property
    def _usual_context(self) -> Array:
        context = self.kernel.landmark_context[0]
        return np.quantile(context[~np.isnan(context[:, 0])], _USUAL_CONTEXT, axis=0)


def from_model(arrays: Mapping[str, Array]) -> list[SimilarErrors]:
    """One for each row of a model's arrays; none if it lacks the step, or had too few cases for it."""
    rows = np.flatnonzero(~np.isnan(arrays.get(SIMILAR_PREFIX + "share", np.empty(0))))
    return [SimilarErrors.from_row(arrays, SIMILAR_PREFIX, row) for row in rows.tolist()]


def kernel_points(formulas: Formulas, expected: Expected, cases: Cases, ensembles: Ensembles) -> Points:
    """The cases of all groups in one row. Each ensemble is in sizes of its error, on a logarithmic scale."""
    levels = midpoint_levels(min(ensembles.members.shape[2], _MEMBERS))
    above_lowest = member_quantiles(ensembles.ordered, levels) - formulas.size.lowest_level
    members = np.arcsinh(above_lowest / expected.full_size[..., None])
    doubt = expected.doubt / (1 + expected.doubt)
    context = np.stack([terms.log_leads(cases), np.log(expected.size), doubt], axis=2) * _CONTEXT_WEIGHT
    return Points(members.reshape(1, -1, len(levels)), context.reshape(1, -1, context.shape[2]))


def similar_sizes(spec: ModelSpec) -> dict[str, int]:
    """The lengths of the axes of `SimilarErrors`, for the spec of its sample."""
    return {
        "bias_input": 1 + len(spec.coordinate_columns),
        "size_part": 3 + (stages.COVARIATE_EFFECTS in spec.stages),
        "slope_place": spec.series if spec.position_columns else spec.lead_count,
        "slope_axis": POSITION_AXES,
        "covariate_column": 0,
        "range_end": 2,
        **embedding.kernel_sizes(embedding.MOST_LANDMARKS, _CONTEXT_WEIGHT.shape[1]),
        **embedding.EMBEDDING_SIZES,
    }


def fit(cases: Cases, spec: ModelSpec) -> list[SimilarErrors]:
    """For each fold, and last for all. The `cases` are one group, in which every series is pooled."""
    ensembles = Ensembles.latent(cases, spec)
    sample = TrainingErrors(cases, ensembles, spec)
    by_fold = formulas.fit_formulas(sample)
    _, expected = sample.measure(by_fold)
    errors = (ensembles.mean + sample.error - expected.location) / expected.full_size
    errors = np.clip(errors, -LARGEST_ERROR, LARGEST_ERROR)

    points = kernel_points(by_fold[-1], expected, cases, ensembles)
    kernel = embedding.choose_landmarks(points, cases.present, _CONTEXT_WEIGHT)
    whitener = kernel.whitener(spec.bandwidth)
    whitened = kernel.at(points, spec.bandwidth) @ whitener
    grid = Grid.of(embedding.BINS, embedding.KNOTS, spec.constants.knot_reach)
    training_range = TrainingRange.of(replace(cases, covariates=cases.covariates[..., :0]), spec.model_bounds)
    trained = [*sample.folds.train, cases.present]

    def learn(fold: int) -> SimilarErrors:
        rows = trained[fold]
        # An error that is many times a small size is no guide to the tail of a large one.
        weight = masked.as_counts(rows * expected.full_size**2)
        targets = _without_lone_tails(errors, rows)[:, None]
        embedded = embedding.embed(whitened, targets, weight, spec.ridge * _RIDGE, grid)
        level_spread = masked.deviation(ensembles.mean, rows) + by_fold[fold].size.size_coefficient[:, 0]
        level_range = masked.extremes(ensembles.mean, rows)
        parts = by_fold[fold], kernel, embedded.in_kernel_values(whitener), training_range
        return SimilarErrors(*parts, level_range, level_spread, share=np.ones(1))

    fits = run(learn, range(len(trained)))
    below = raw_quantiles(ensembles, SCALE_PER_SIZE * expected.full_size, validation.LEVELS, spec)
    step = held_out(fits, sample, expected, own_distance=0.0)
    weight = validation.step_weight(below, step, 1.0 * cases.present, cases, spec)
    return [replace(each, share=weight) for each in fits]


def held_out(
    fits: list[SimilarErrors], errors: TrainingErrors, expected: Expected, own_distance: Array | float
) -> Array:
    """The quantiles after this step, for the `validation.scored_rows`, from the fold that left each out."""
    spec, rows = errors.spec, validation.scored_rows(errors.cases)
    cases, ensembles, expected = errors.cases.take(rows), errors.ensembles.take(rows), expected.take(rows)
    quantiles = raw_quantiles(ensembles, SCALE_PER_SIZE * expected.full_size, validation.LEVELS, spec)
    if not fits[-1].share:
        return quantiles
    points = kernel_points(fits[-1].formulas, expected, cases, ensembles)
    flat = quantiles.reshape(expected.size.size, -1)
    left_out_by = take_rows(errors.folds.left_out_by, rows)
    for fold in np.unique(left_out_by):
        own = np.flatnonzero(left_out_by == fold)
        own_points = Points(*(each.take(own, axis=1) for each in points))
        own_expected = Expected(*(each.take(own[None]) for each in expected))
        step = fits[fold].quantiles(own_points, own_expected, validation.LEVELS, spec)[0]
        weight = fits[fold].weight_of(ensembles, own_distance, spec)
        flat[own] = trust.toward(flat[own], step, weight.take(own))
    return quantiles


def _without_lone_tails(errors: Array, rows: Array) -> Array:
    """The `errors`, held in: one or two of the `rows` do not make a tail."""
    lone = min(_LONE_CASES / max(rows.sum() - 1, 1), 0.5)
    low, median, high = masked.quantiles(errors, rows, np.array([lone, 0.5, 1 - lone]))[0]
    return np.clip(errors, median + _LONE_REACH * (low - median), median + _LONE_REACH * (high - median))
