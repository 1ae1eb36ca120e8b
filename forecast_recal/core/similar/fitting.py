"""Fitting the rung on a sample of all groups, and applying each fold's fit to the cases it left out."""

from dataclasses import replace

import numpy as np

from forecast_recal.core import trust, validation
from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import Cases
from forecast_recal.core.features import raw
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.features.training_range import TrainingRange
from forecast_recal.core.kernel import binned, landmarks
from forecast_recal.core.kernel.binned import Grid
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.threads import run
from forecast_recal.core.similar import formulas, model
from forecast_recal.core.similar.expected import LARGEST_ERROR, Expected
from forecast_recal.core.similar.model import SimilarErrors
from forecast_recal.core.similar.own_errors import TrainingErrors
from forecast_recal.core.spec import ModelSpec

_RIDGE = 30.0  # nλ


def fit(cases: Cases, spec: ModelSpec) -> list[SimilarErrors]:
    """For each fold, and last for all. The `cases` are one group, in which every series is pooled."""
    ensembles = Ensembles.latent(cases, spec)
    sample = TrainingErrors(cases, ensembles, spec)
    by_fold = formulas.fit(sample)
    _, expected = sample.measure(by_fold)
    errors = (ensembles.mean + sample.error - expected.location) / expected.full_size
    errors = np.clip(errors, -LARGEST_ERROR, LARGEST_ERROR)

    points = model.points(by_fold[-1], expected, cases, ensembles)
    kernel = landmarks.choose(points, cases.present, model.CONTEXT_WEIGHT)
    whitener = kernel.whitener(spec.bandwidth)
    whitened = kernel.at(points, spec.bandwidth) @ whitener
    grid = Grid.of(binned.BINS, binned.KNOTS, spec.constants.knot_reach)
    training_range = TrainingRange.of(replace(cases, covariates=cases.covariates[..., :0]), spec.model_bounds)
    trained = [*sample.folds.train, cases.present]

    def learn(fold: int) -> SimilarErrors:
        rows = trained[fold]
        # An error that is many times a small size is no guide to the tail of a large one.
        weight = masked.as_counts(rows * expected.full_size**2)
        targets = binned.without_lone_tails(errors[:, None], rows[:, None])
        ridge = spec.ridge * _RIDGE
        embedding = binned.embed(whitened, targets, weight, ridge, grid)
        embedding = embedding.in_kernel_values(whitener)
        level_spread = masked.deviation(ensembles.mean, rows) + by_fold[fold].size.size_coefficient[:, 0]
        level_range = masked.extremes(ensembles.mean, rows)
        stages = by_fold[fold], kernel, embedding, training_range
        return SimilarErrors(*stages, level_range, level_spread, share=np.ones(1))

    fits = run(learn, range(len(trained)))
    below = raw.with_size(ensembles, expected.full_size, validation.LEVELS, spec)
    rung = _held_out_quantiles(fits, expected, cases, ensembles, sample.folds.left_out_by, spec)
    share = validation.share(below, rung, 1.0 * cases.present, cases, spec)
    return [replace(each, share=share) for each in fits]


def held_out(
    fits: list[SimilarErrors],
    expected: Expected,
    cases: Cases,
    ensembles: Ensembles,
    left_out_by: Array,
    own_distance: Array | float,
    spec: ModelSpec,
) -> Array:
    """``(group, case, level)``: the ladder up to this rung, from the fold that left each case out."""
    below = raw.with_size(ensembles, expected.full_size, validation.LEVELS, spec)
    if not fits[-1].share:
        return below
    rung = _held_out_quantiles(fits, expected, cases, ensembles, left_out_by, spec)
    share = np.choose(left_out_by, [each.share_of(ensembles, own_distance, spec) for each in fits])
    return trust.toward(below, rung, share)


def _held_out_quantiles(
    fits: list[SimilarErrors],
    expected: Expected,
    cases: Cases,
    ensembles: Ensembles,
    left_out_by: Array,
    spec: ModelSpec,
) -> Array:
    """Those of the rung alone."""
    points = model.points(fits[-1].formulas, expected, cases, ensembles)
    quantiles = np.empty((*left_out_by.shape, len(validation.LEVELS)))
    for fold in np.unique(left_out_by):
        rows = left_out_by == fold
        own_points = landmarks.Points(*(each[:, rows.ravel()] for each in points))
        own_expected = Expected(*(each[rows][None] for each in expected))
        quantiles[rows] = fits[fold].quantiles(own_points, own_expected, validation.LEVELS, spec)[0]
    return quantiles
