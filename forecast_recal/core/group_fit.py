"""A group's own fit: its regression, with the weight that it earns over steps 1 and 2 on held-out cases."""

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
    """What puts pooled series on one scale: a shop that sells seven beside one that sells 900,000.

    They share their terms. So each is centred on its latent level, and divided by the size of its errors.
    """

    series_centre: Array = stored("pooled_unit")
    series_size: Array = stored("pooled_unit")  # NaN for one that had no cases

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

    def apply(self, latent: Ensembles, series: Array, expected: Expected | None) -> Ensembles:
        """The ensembles on their series' scales, if they are pooled."""
        if self.series_size.shape[1] == 1 or expected is None:
            return latent
        return latent.sized(*self.of_cases(latent, series, expected.size))

    def of_cases(self, latent: Ensembles, series: Array, new_size: Array) -> tuple[Array, Array]:
        """Each case's centre and size. A new series is centred on each case's own mean."""
        size = take_rows(self.series_size, series)
        is_known = (series >= 0) & ~np.isnan(size)
        centre = np.where(is_known, take_rows(self.series_centre, series), latent.mean)
        return centre, np.where(is_known, size, new_size)


class LocalForecast(NamedTuple):
    """For each case, on the model's scale."""

    features: Features
    logistic: Logistic
    quantiles: Array  # (group, case, level)
    weight: Array  # (group, case)
    distance: Array  # (group, case): beyond the levels of the training


@dataclass(frozen=True)
class LocalFit(StageArrays):
    """The regression, with its logistic shape and its weight."""

    regression: Regression
    sizes: Sizes
    local_share: Array = stored()

    def forecast(
        self, cases: Cases, latent: Ensembles, expected: Expected | None, levels: Array, spec: ModelSpec
    ) -> LocalForecast:
        """`expected` comes from step 2, if the model has it."""
        ensembles, reference = self.sizes.apply(latent, cases.series, expected), self.regression.reference
        features = Features(cases, ensembles, reference, spec)
        logistic = self.regression.predict(features)
        distance = trust.beyond(ensembles.mean, reference.level_range, reference.level_spread)
        shape = self.residuals(features, logistic, levels)
        borrowed = cases.borrowed_bias[..., 0] / ensembles.size  # for a new pooled site
        logistic = logistic._replace(location=logistic.location + borrowed)
        weight = trust.faded(self.local_share, distance)
        return LocalForecast(features, logistic, logistic.at(shape), weight, distance)

    def held_level(self, cases: Cases, latent: Ensembles, spec: ModelSpec) -> Array:
        """The ensemble means, within those that the group has seen. Other groups say nothing beyond them."""
        centre, size = latent.centre, latent.size
        if spec.series > 1:
            centre, size = self.sizes.of_cases(latent, cases.series, size)
        lowest, highest = self.regression.reference.level_range.T[..., None]
        return np.asarray(np.clip(latent.mean, centre + size * lowest, centre + size * highest))

    def residuals(self, features: Features, logistic: Logistic, levels: Array) -> Array:
        """The quantiles of the standardised error."""
        return np.asarray(logit(levels))


def fit(cases: Cases, spec: ModelSpec, similar: list[SimilarErrors], plan: Plan) -> Fit:
    """With a regression of this `plan`. `similar` holds step 2's fit for each fold, if the model has it."""
    latent, expected, arrays = Ensembles.latent(cases, spec), None, {}
    if similar:
        errors = TrainingErrors(cases, latent, spec)
        own, expected = errors.measure([each.formulas for each in similar])
        arrays = own.to_arrays()
    sizes = Sizes.of(cases, latent, expected, spec)
    fitted = regression_fit.fit(cases, sizes.apply(latent, cases.series, expected), spec, plan)
    residual = fitted.held_out.residuals(fitted.features)
    held_out = HeldOut(*fitted.held_out.on_latent_scale(fitted.features.ensembles), residual)

    rows = validation.scored_rows(cases)
    fitted = fitted.take(rows)
    scored, ensembles = fitted.features.cases, fitted.features.ensembles
    location, scale = fitted.held_out.on_latent_scale(ensembles)
    step = ensembles.to_latent(fitted.held_out.at(logit(validation.LEVELS)))
    if expected is None:
        below, scale_below = raw_quantiles(ensembles, scale, validation.LEVELS, spec), scale
    else:
        below = similar_errors.held_out(similar, errors, expected, fitted.distance)
        scale_below = SCALE_PER_SIZE * take_rows(expected.full_size, rows)
    weight = np.ones(len(step))
    if plan.is_validated:
        weight = validation.step_weight(below, step, fitted.case_weight, scored, spec)
    faded = trust.faded(weight, fitted.distance)
    issued = trust.toward(below, step, faded)

    arrays |= LocalFit(fitted.regression, sizes, weight).to_arrays()
    if spec.shared_terms:
        arrays |= training.draw_sample(fitted, ensembles.from_latent(issued), faded).to_arrays()
    if stages.CALIBRATION in spec.stages:
        beside = location, trust.between(scale_below, scale, faded), take_rows(latent.spread, rows)
        arrays |= CalibrationSample.of(issued, *beside, cases=scored, spec=spec).to_arrays()
    mean_scores, worth = _mean_scores(issued, scored, spec), fitted.covariate_worth * weight[:, None]
    return Fit(arrays, held_out, *mean_scores, fitted.effective_cases, fitted.converged, worth)


def fit_short(spec: ModelSpec, cases: Cases, similar: list[SimilarErrors]) -> Fit:
    """For groups that have too few cases for a regression, and so end at step 2."""
    latent, rows, groups = Ensembles.latent(cases, spec), validation.scored_rows(cases), len(cases.present)
    errors = TrainingErrors(cases, latent, spec)
    own, expected = errors.measure([each.formulas for each in similar])
    held_out = HeldOut.of(
        spec.model_bounds.to_latent(cases.observation), expected.location, expected.full_size
    )
    scored, issued = cases.take(rows), similar_errors.held_out(similar, errors, expected, 0.0)
    arrays = own.to_arrays()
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


def _mean_scores(issued: Array, cases: Cases, spec: ModelSpec) -> tuple[Array, Array]:
    """Each group's CRPS: raw, and of the held-out quantiles that are `issued`."""
    raw = masked.mean(scores.crps(cases.members, cases.observation), cases.present)
    return raw, masked.mean(validation.crps(issued, cases.observation, spec), cases.present)
