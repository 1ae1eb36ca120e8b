"""CKME on the anchor's standardised residuals, which gives the local fit its shape."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logit

from forecast_recal.core import validation
from forecast_recal.core.anchor.families import covers_seasons
from forecast_recal.core.anchor.fitting import AnchorFit
from forecast_recal.core.anchor.model import Logistic
from forecast_recal.core.arrays import Array, take_rows
from forecast_recal.core.features.reference import Features
from forecast_recal.core.kernel import binned, landmarks
from forecast_recal.core.kernel.binned import Embedding, Grid, Moments
from forecast_recal.core.kernel.landmarks import Kernel, Points
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.threads import run
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays

_RIDGE = 8.0  # nλ
_LOGISTIC_CASES = 10.0  # The anchor's own shape counts for as much as this many independent residuals.


@dataclass(frozen=True)
class Shape(StageArrays):
    """The kernel, and the embedding of the residuals."""

    kernel: Kernel
    embedding: Embedding

    def embedded(self, features: Features, anchor: Logistic, levels: Array) -> Array:
        """``(group, target, case, level)``. The first target is the standardised residual."""
        spec = features.spec
        points = Points.of(features, anchor.location, self.kernel.context_weight)
        grid = self.embedding.grid(spec.constants.knot_reach)
        return self.embedding.quantiles(self.kernel.at(points, spec.bandwidth), grid, levels)


def sizes(spec: ModelSpec) -> dict[str, int]:
    """The lengths of the axes of a `Shape`."""
    context = landmarks.SEASON_COLUMNS + len(spec.columns)
    return landmarks.sizes(int(landmarks.landmark_count(spec.cases)), context) | binned.SIZES


def fit(fitted: AnchorFit) -> tuple[Shape, Array]:
    """The shape, and for the cases of the anchor's trial the held-out quantiles of their residuals.

    Each fold embeds the residuals of its own anchor. The folds share the landmarks, which hold no outcome.
    """
    trial = fitted.trial
    features, held_out, present = trial.features, trial.held_out, trial.features.cases.present
    spec = features.spec
    context_weight = landmarks.context_weights(covers_seasons(features.cases), fitted.covariate_share)
    points = Points.of(features, held_out.location, context_weight)
    kernel = landmarks.choose(points, present, context_weight)
    whitener = kernel.whitener(spec.bandwidth)
    whitened = kernel.at(points, spec.bandwidth) @ whitener
    grid = Grid.of(binned.BINS, binned.KNOTS, spec.constants.knot_reach)
    worth = fitted.effective_cases / present.sum(axis=1)
    # An error that is many times a small scale is no guide to the tail of a large one.
    scale = held_out.scale * features.ensembles.size
    relative_scale = np.minimum(scale / masked.mean(scale, present)[:, None], 1)
    weight = masked.as_counts(trial.weight * present * relative_scale**2)
    moments, ridge = Moments.of(whitened, weight), spec.ridge * _RIDGE
    quantiles = np.zeros((*present.shape, len(validation.LEVELS)))

    def learn(fold: int, rows: Array, own: Moments) -> Embedding:
        targets = trial.by_fold[fold].residuals(trial.outcomes)
        targets = binned.without_lone_tails(targets[:, None], rows[:, None])
        embedding = binned.embed(whitened, own, targets, weight * rows, ridge, grid)
        return _toward_logistic(embedding, grid, worth * rows.sum(axis=1))

    def predict_fold(fold: int) -> None:
        train, is_test = trial.folds.train[fold], (trial.folds.left_out_by == fold) & present
        is_left_out, counts = present & ~train, is_test.sum(axis=1)
        # The cases that the fold does not learn from, and first among them those that it predicts
        rest = np.lexsort((~is_left_out, ~is_test), axis=1)[:, : (is_left_out | is_test).sum(axis=1).max()]
        inputs = take_rows(whitened, rest)
        left_out = Moments.of(inputs, take_rows(weight * is_left_out, rest))
        embedding = learn(fold, train, moments.less(left_out))
        found = embedding.quantiles(inputs[:, : counts.max()], grid, validation.LEVELS)
        for group, count in enumerate(counts):
            quantiles[group, rest[group, :count]] = found[group, 0, :count]

    run(predict_fold, range(len(trial.folds.train)))
    return Shape(kernel, learn(-1, present, moments).in_kernel_values(whitener)), quantiles


def _toward_logistic(embedding: Embedding, grid: Grid, effective_cases: Array) -> Embedding:
    """A short record has seen no tails, and little of a shape."""
    share = (_LOGISTIC_CASES / (_LOGISTIC_CASES + effective_cases))[:, None, None]
    quantile = embedding.target_quantile
    return replace(embedding, target_quantile=quantile + share * (logit(grid.knots) - quantile))
