"""Fitting the rungs that a block of groups has for itself, and scoring them on held-out cases."""

import numpy as np
from scipy.special import logit

from forecast_recal.core import stages, trust, validation
from forecast_recal.core.anchor import fitting as anchor_fitting
from forecast_recal.core.anchor.families import Plan
from forecast_recal.core.anchor.fitting import CrossValidation
from forecast_recal.core.arrays import Array, take_rows
from forecast_recal.core.calibration import CalibrationSample
from forecast_recal.core.cases import Cases
from forecast_recal.core.features import raw
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.local.model import RegressionFit
from forecast_recal.core.local.sizes import Sizes
from forecast_recal.core.network import training_sample
from forecast_recal.core.numerics import masked, scores
from forecast_recal.core.numerics.folds import effective_cases
from forecast_recal.core.results import Fit, HeldOut
from forecast_recal.core.similar import fitting as similar_fitting
from forecast_recal.core.similar.model import SimilarErrors
from forecast_recal.core.similar.own_errors import TrainingErrors
from forecast_recal.core.spec import ModelSpec


class _SecondRung:
    """What the errors of similar cases say of some groups' training cases."""

    def __init__(self, fits: list[SimilarErrors], cases: Cases, latent: Ensembles, spec: ModelSpec) -> None:
        self._fits, self._errors = fits, TrainingErrors(cases, latent, spec)
        self.own, self.expected = self._errors.measure([each.formulas for each in fits])

    def quantiles(self, own_distance: Array | float) -> Array:
        """The ladder up to this rung, held out, for the `scored_rows`."""
        errors, left_out_by = self._errors, self._errors.folds.left_out_by
        scored = self.expected, errors.cases, errors.ensembles
        if validation.is_long(errors.cases):
            rows = validation.scored_rows(errors.cases)
            scored = self.expected.take(rows), errors.cases.take(rows), errors.ensembles.take(rows)
            left_out_by = take_rows(left_out_by, rows)
        return similar_fitting.held_out(self._fits, *scored, left_out_by, own_distance, errors.spec)


def fit_short(spec: ModelSpec, cases: Cases, similar: list[SimilarErrors]) -> Fit:
    """For groups that have too few cases for a local fit. `similar` holds that rung's fit for each fold."""
    latent = Ensembles.latent(cases, spec)
    second = _SecondRung(similar, cases, latent, spec)
    observed, expected = spec.model_bounds.to_latent(cases.observation), second.expected
    held_out, groups = HeldOut.of(observed, expected.location, expected.full_size), len(observed)
    rows = validation.scored_rows(cases)
    scored, issued, arrays = cases.take(rows), second.quantiles(0.0), second.own.to_arrays()
    if stages.CALIBRATION in spec.stages:
        beside = (take_rows(each, rows) for each in (held_out.location, held_out.scale, latent.spread))
        arrays |= CalibrationSample.of(issued, *beside, cases=scored, spec=spec).to_arrays()
    return Fit(
        arrays,
        held_out,
        *_mean_scores(issued, scored, spec),
        effective_cases(held_out.residual, cases.issue, cases.present),
        converged=np.ones(groups, bool),
        covariate_worth=np.zeros((groups, len(spec.covariates))),
    )


def fit(cases: Cases, spec: ModelSpec, similar: list[SimilarErrors], plan: Plan) -> Fit:
    """With a local fit of this `plan`. `similar` is empty for a model without that rung."""
    latent = ensembles = Ensembles.latent(cases, spec)
    second = _SecondRung(similar, cases, latent, spec) if similar else None
    sizes = Sizes.of(cases, latent, second.expected if second else None, spec)
    if spec.series > 1 and second is not None:
        ensembles = sizes.apply(latent, cases.series, second.expected.size)

    fitted = anchor_fitting.fit(cases, ensembles, spec, plan)
    held_out = HeldOut(*fitted.held_out.on_latent_scale(ensembles), fitted.residual)
    trial, arrays = fitted.trial, second.own.to_arrays() if second else {}

    scored, ensembles = trial.features.cases, trial.features.ensembles
    rung = ensembles.to_latent(trial.held_out.at(logit(validation.LEVELS)))
    distance = _held_out_distance(trial)
    if second is None:
        below = raw.with_scale(ensembles, trial.held_out.scale, validation.LEVELS, spec)
    else:
        below = second.quantiles(distance)
    share = np.ones(len(rung))
    if plan.is_validated:
        share = validation.share(below, rung, trial.weight, scored, spec)
    case_share = trust.faded(share, distance)
    issued = trust.toward(below, rung, case_share)

    arrays |= RegressionFit(fitted.anchor, sizes, share).to_arrays()
    if spec.shared_terms:
        arrays |= training_sample.draw(fitted, ensembles.from_latent(issued), case_share).to_arrays()
    if stages.CALIBRATION in spec.stages:
        location, scale = trial.held_out.on_latent_scale(ensembles)
        if second is not None:
            size = take_rows(second.expected.full_size, validation.scored_rows(cases))
            scale += (1 - case_share) * (raw.SCALE_PER_SIZE * size - scale)
        beside = location, scale, ensembles.spread * ensembles.size
        arrays |= CalibrationSample.of(issued, *beside, cases=scored, spec=spec).to_arrays()
    return Fit(
        arrays,
        held_out,
        *_mean_scores(issued, scored, spec),
        fitted.effective_cases,
        fitted.converged,
        fitted.covariate_worth * share[:, None],
    )


def _held_out_distance(trial: CrossValidation) -> Array:
    """How far each case lies beyond the levels that its fold has seen."""
    level, deviation = trial.features.ensembles.mean, trial.features.reference.level_spread
    by_fold = [trust.beyond(level, masked.extremes(level, rows), deviation) for rows in trial.folds.train]
    return trial.folds.held_out(np.array(by_fold))


def _mean_scores(issued: Array, cases: Cases, spec: ModelSpec) -> tuple[Array, Array]:
    """Each group's CRPS: raw, and of the held-out quantiles that are `issued`."""
    raw_scores, own = (
        scores.crps(cases.members, cases.observation),
        validation.crps(issued, cases.observation, spec),
    )
    return masked.mean(raw_scores, cases.present), masked.mean(own, cases.present)
