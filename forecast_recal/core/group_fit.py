"""JOINED

Putting pooled series on one scale: a shop that sells seven beside one that sells 900,000.

A group's series share their terms. So each is centred on its level, and divided by the size of its errors.

A group's own fit, and the forecast that it gives.

Fitting the rungs that a block of groups has for itself, and scoring them on held-out cases.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from forecast_recal.core import stages, trust, validation
from forecast_recal.core.arrays import Array, take_rows
from forecast_recal.core.calibration import CalibrationSample
from forecast_recal.core.cases import Cases
from forecast_recal.core.features.ensembles import SCALE_PER_SIZE, Ensembles, raw_quantiles
from forecast_recal.core.features.reference import Features
from forecast_recal.core.network import training
from forecast_recal.core.numerics import masked, scores
from forecast_recal.core.numerics.folds import effective_cases
from forecast_recal.core.regression import regression_fit
from forecast_recal.core.regression.design import Plan
from forecast_recal.core.regression.regression_fit import CrossValidation
from forecast_recal.core.regression.regression_model import Logistic, Regression
from forecast_recal.core.results import Fit, HeldOut
from forecast_recal.core.similar import similar_errors
from forecast_recal.core.similar.expected import Expected
from forecast_recal.core.similar.formulas import TrainingErrors
from forecast_recal.core.similar.similar_errors import SimilarErrors
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored


@dataclass(frozen=True)
class Sizes(StageArrays):
    """Each series' centre and size on the latent scale. The size is NaN for one that had no cases."""

    series_centre: Array = stored("pooled_unit")
    series_size: Array = stored("pooled_unit")

    @classmethod
    def of(cls, cases: Cases, latent: Ensembles, expected: Expected | None, spec: ModelSpec) -> "Sizes":
        """The means over each series' training cases."""
        count = masked.totals_by(1.0, cases.series, cases.present, spec.series)
        size = np.ones_like(latent.mean) if expected is None else expected.size
        centre, size = (
            masked.totals_by(each, cases.series, cases.present, spec.series) / np.maximum(count, 1)
            for each in (latent.mean, size)
        )
        return cls(centre, np.where(count > 0, size, np.nan))

    def apply(self, latent: Ensembles, series: Array, new_size: Array) -> Ensembles:
        """The ensembles on their series' scales. A new series is centred on each case's own mean."""
        return latent.sized(*self.of_cases(latent, series, new_size))

    def of_cases(self, latent: Ensembles, series: Array, new_size: Array) -> tuple[Array, Array]:
        """Each case's centre and size."""
        size = take_rows(self.series_size, series)
        is_known = (series >= 0) & ~np.isnan(size)
        centre = np.where(is_known, take_rows(self.series_centre, series), latent.mean)
        return centre, np.where(is_known, size, new_size)


class LocalForecast(NamedTuple):
    """For each case, on the model's scale."""

    features: Features
    anchor: Logistic
    quantiles: Array  # (group, case, level)
    share: Array  # (group, case)
    distance: Array  # (group, case): beyond the levels of the training


@dataclass(frozen=True)
class LocalFit(StageArrays):
    """The anchor, with its logistic shape."""

    anchor: Regression
    sizes: Sizes
    local_share: Array = stored()

    def forecast(
        self, cases: Cases, latent: Ensembles, expected: Expected | None, levels: Array, spec: ModelSpec
    ) -> LocalForecast:
        """`expected` comes from the rung below, if the model has it."""
        ensembles = latent
        if spec.series > 1 and expected is not None:
            ensembles = self.sizes.apply(latent, cases.series, expected.size)
        reference = self.anchor.reference
        features = Features(cases, ensembles, reference, spec)
        anchor = self.anchor.predict(features)
        distance = trust.beyond(ensembles.mean, reference.level_range, reference.level_spread)
        shape = self.residuals(features, anchor, levels)
        borrowed = cases.borrowed_bias[..., 0] / ensembles.size  # for a new pooled site
        anchor = anchor._replace(location=anchor.location + borrowed)
        return LocalForecast(
            features, anchor, anchor.at(shape), trust.faded(self.local_share, distance), distance
        )

    def held_level(self, cases: Cases, latent: Ensembles, spec: ModelSpec) -> Array:
        """The ensemble means, within those that the group has seen. Other groups say nothing beyond them."""
        centre, size = latent.centre, latent.size
        if spec.series > 1:
            centre, size = self.sizes.of_cases(latent, cases.series, size)
        lowest, highest = self.anchor.reference.level_range.T[..., None]
        return np.asarray(np.clip(latent.mean, centre + size * lowest, centre + size * highest))

    def residuals(self, features: Features, anchor: Logistic, levels: Array) -> Array:
        """The quantiles of the standardised error."""
        return np.asarray(logit(levels))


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
        return similar_errors.held_out(self._fits, *scored, left_out_by, own_distance, errors.spec)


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

    fitted = regression_fit.fit(cases, ensembles, spec, plan)
    held_out = HeldOut(*fitted.held_out.on_latent_scale(ensembles), fitted.residual)
    trial, arrays = fitted.trial, second.own.to_arrays() if second else {}

    scored, ensembles = trial.features.cases, trial.features.ensembles
    rung = ensembles.to_latent(trial.held_out.at(logit(validation.LEVELS)))
    distance = _held_out_distance(trial)
    if second is None:
        below = raw_quantiles(ensembles, trial.held_out.scale, validation.LEVELS, spec)
    else:
        below = second.quantiles(distance)
    share = np.ones(len(rung))
    if plan.is_validated:
        share = validation.step_weight(below, rung, trial.weight, scored, spec)
    case_share = trust.faded(share, distance)
    issued = trust.toward(below, rung, case_share)

    arrays |= LocalFit(fitted.anchor, sizes, share).to_arrays()
    if spec.shared_terms:
        arrays |= training.draw_sample(fitted, ensembles.from_latent(issued), case_share).to_arrays()
    if stages.CALIBRATION in spec.stages:
        location, scale = trial.held_out.on_latent_scale(ensembles)
        if second is not None:
            size = take_rows(second.expected.full_size, validation.scored_rows(cases))
            scale += (1 - case_share) * (SCALE_PER_SIZE * size - scale)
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
