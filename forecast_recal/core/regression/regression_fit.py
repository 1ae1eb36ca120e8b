"""Fitting the regression on all cases, and again without each block of time."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import logit

from forecast_recal.core import trust, validation
from forecast_recal.core.arrays import Array, Rows, take_rows
from forecast_recal.core.cases import YEARS, Cases
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.features.reference import Features
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.folds import FOLDS, TimeOrder, blocked_folds
from forecast_recal.core.numerics.samples import midpoint_levels
from forecast_recal.core.numerics.threads import run
from forecast_recal.core.regression import pooling
from forecast_recal.core.regression.design import CONSTANT, LOCATION, SCALE, Candidate, Design, Plan
from forecast_recal.core.regression.estimation import Estimate, Estimator
from forecast_recal.core.regression.regression_model import (
    Coefficients,
    Logistic,
    Regression,
    weighted_totals,
)
from forecast_recal.core.spec import ModelSpec

_LEVELS = midpoint_levels(8)  # at which the covariates are judged
_REACH = 0.25  # A covariate counts to this share beyond its range.
_DEPARTURE = 0.08  # of the log scale from the typical, times the root of the effective cases


@dataclass(frozen=True)
class RegressionFit:
    """A fitted regression, and its cross-validation, from which the later steps learn."""

    regression: Regression
    covariate_worth: Array  # (group, covariate): the share by which the out-of-fold CRPS rises without it
    effective_cases: Array  # (group,)
    converged: Array  # (group,)
    features: Features
    case_weight: Array  # (group, case), like the rest
    left_out_by: Array
    distance: Array  # beyond the levels that the fold which left it out has seen
    held_out: Logistic  # from that fold
    by_fold: Logistic  # (group, case, fold): from each

    def take(self, rows: Rows) -> "RegressionFit":
        """Each group's own ``rows: (group, row)``."""
        return replace(
            self,
            features=self.features.take(rows),
            case_weight=take_rows(self.case_weight, rows),
            left_out_by=take_rows(self.left_out_by, rows),
            distance=take_rows(self.distance, rows),
            held_out=self.held_out.take(rows),
            by_fold=self.by_fold.take(rows),
        )


def fit(cases: Cases, ensembles: Ensembles, spec: ModelSpec, plan: Plan) -> RegressionFit:
    """Fit the terms of a plan. The folds share the units of the terms, and make their own choices."""
    folded = _CrossValidation(Features.of_training(cases, ensembles, spec), plan)
    features, design, folds = folded.features, folded.design, folded.folds
    estimates = folded.estimates()
    whole, (held_out, by_fold) = estimates[-1], folded.forecasts(estimates)
    regression = Regression(
        features.reference,
        _with_limits(whole, design, cases.present),
        term_centre=design.centre,
        term_spread=design.spread,
        missing_variance=whole.theta[:, LOCATION] ** 2 * (design.candidate > 0),
        unit_effect=whole.unit_effect,
    )
    level, deviation = ensembles.mean, features.reference.level_spread
    distances = [trust.beyond(level, seen, deviation) for seen in masked.extremes(level, folds.train)]
    return RegressionFit(
        regression,
        folded.worth(estimates),
        whole.effective_cases,
        whole.converged,
        features,
        folded.case_weight,
        folds.left_out_by,
        folds.held_out(np.array(distances)),
        held_out,
        by_fold,
    )


class _CrossValidation:
    """A block's training cases. Lists hold one entry for each fold, and last one for all cases."""

    def __init__(self, features: Features, plan: Plan) -> None:
        cases = features.cases
        self.features, self.folds = features, blocked_folds(cases.issue, cases.valid, cases.present)
        self.case_weight = _recency(cases, plan.memory_years)
        self._trained = [*self.folds.train, cases.present]
        error = (features.observed - features.ensembles.mean) / features.unit
        self.design = Design.of(plan, features, error)
        time_order = TimeOrder.of(cases.issue, cases.present)
        factors = pooling.factors_of(cases, features.spec.factors)
        self._estimator = Estimator(self.design, error, features.censored, time_order, factors)
        self._start = self._estimator.start(self.case_weight)

    def estimates(self) -> list[Estimate]:
        """The covariates count as far as they help on held-out cases."""
        is_covariate = self.design.is_a(Candidate.COVARIATE)
        plain = self._estimates(~is_covariate)
        if not (self.design.usable & is_covariate).any():
            return plain
        informed = self._estimates(np.ones_like(is_covariate))

        def mixed(weights: list[Array]) -> list[Estimate]:
            return list(map(Estimate.toward, plain, informed, weights))

        ones, time_order = np.ones(len(self.case_weight)), self._estimator.time_order
        losses = np.array([self._losses(mixed([tried * ones] * len(plain))) for tried in trust.TRIED])
        return mixed(
            [trust.best_weight(losses, self.case_weight * rows, time_order) for rows in self._trained]
        )

    def forecasts(self, estimates: list[Estimate]) -> tuple[Logistic, Logistic]:
        """Those of the fold that left each case out, and those of every fold along a last axis."""

        def predict(fold: int) -> Logistic:
            coefficients = _with_limits(estimates[fold], self.design, self._trained[fold])
            return coefficients.distribution(self.design.values, estimates[fold].offsets, self.features)

        by_fold = np.stack(run(predict, range(FOLDS)), axis=1)
        return Logistic(*map(self.folds.held_out, by_fold)), Logistic(*np.moveaxis(by_fold, 1, 3))

    def worth(self, estimates: list[Estimate]) -> Array:
        """With the terms of each covariate in turn at their average."""
        worth, whole = np.zeros((len(self.case_weight), len(self.features.spec.covariates))), estimates[-1]
        owners = np.where(self.design.is_a(Candidate.COVARIATE), self.design.source, -1)
        used = np.unique(owners[whole.theta.any(axis=(0, 1)) & (owners >= 0)])
        if not used.size:
            return worth
        loss = masked.mean(self._losses(estimates), self.case_weight) + 1e-300
        for covariate in used:
            without = [each._replace(theta=each.theta * (owners != covariate)) for each in estimates]
            counts = whole.theta[..., owners == covariate].any(axis=(1, 2))
            worth[:, covariate] = counts * (masked.mean(self._losses(without), self.case_weight) / loss - 1)
        return worth

    def _estimates(self, allowed: Array) -> list[Estimate]:
        """With the `allowed` terms, and any useful traits of pooled sites.

        Testing members is slow, and seldom finds any. So the folds test them only where all cases keep one.
        """
        estimator, design, factors = self._estimator, self.design, self.features.spec.factors

        def estimate(own: Array, rows: Array) -> Estimate:
            weight = self.case_weight * rows
            if factors and not allowed.all():
                sites = self.features.cases.units[..., 0], factors[0]
                own = own | pooling.useful_traits(design, estimator.error, weight, *sites)[:, None]
            return estimator.estimate(weight, own, self._start)

        whole = estimate(allowed, self._trained[-1])
        is_member = design.is_a(Candidate.MEMBER)
        in_folds = allowed & (~is_member | whole.theta[..., is_member].any(axis=(1, 2), keepdims=True))
        return [*run(partial(estimate, in_folds), self._trained[:-1]), whole]

    def _losses(self, estimates: list[Estimate]) -> Array:
        """Each case's out-of-fold CRPS."""
        features, (held_out, _) = self.features, self.forecasts(estimates)
        quantiles = features.ensembles.to_latent(held_out.at(logit(_LEVELS)))
        return validation.crps(quantiles, features.cases.observation, features.spec)


def _with_limits(estimate: Estimate, design: Design, trained: Array) -> Coefficients:
    """The estimate, with limits from the cases that it was `trained` on."""
    counts = estimate.theta.any(axis=1) | (estimate.covariate_part != 0)
    groups, terms = np.nonzero(counts)
    term_range = np.zeros((*counts.shape, 2))
    term_range[counts] = masked.extremes(design.values[groups, terms], trained[groups])
    term_range += np.diff(term_range, axis=2) * [-_REACH, _REACH] * design.is_a(Candidate.COVARIATE)[:, None]
    # The factors of the scale multiply. So it leaves what the prior expects only as the evidence allows.
    by_prior = weighted_totals(design.values, design.prior_mean, term_range)[:, SCALE]
    expected = masked.extremes(by_prior, trained) + estimate.theta[:, SCALE, CONSTANT, None]
    total_range = np.full((len(trained), 2, 2), [-np.inf, np.inf])
    total_range[:, SCALE] = expected + np.sqrt(estimate.effective_cases)[:, None] * [-_DEPARTURE, _DEPARTURE]
    return Coefficients(estimate.theta, estimate.covariate_part, term_range, total_range)


def _recency(cases: Cases, memory_years: float) -> Array:
    """Weights that favour recent cases, since forecasting systems change. They sum to the effective size."""
    years = np.nan_to_num(cases.calendar[..., YEARS])
    first, last = masked.extremes(years, cases.present).T[..., None]
    weight = cases.present * np.exp((years - last) / np.maximum(last - first, memory_years))
    return masked.as_counts(weight)
