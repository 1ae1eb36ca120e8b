"""Fitting the anchor on all cases, and again without each block of time."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from forecast_recal.core import trust, validation
from forecast_recal.core.arrays import Array, take_rows
from forecast_recal.core.cases import YEARS, Cases
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.features.reference import Features, Outcomes, prepare
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.folds import Folds, TimeOrder, blocked_folds
from forecast_recal.core.numerics.samples import midpoint_levels
from forecast_recal.core.numerics.threads import run
from forecast_recal.core.regression import estimation, pooling
from forecast_recal.core.regression.design import LOCATION, Candidate, Design, Plan
from forecast_recal.core.regression.estimation import Estimate, Estimator
from forecast_recal.core.regression.regression_model import Logistic, Regression
from forecast_recal.core.spec import ModelSpec

_LEVELS = midpoint_levels(8)  # at which the covariates are judged


@dataclass(frozen=True)
class CrossValidation:
    """The anchor's cross-validation, from which the later stages learn."""

    features: Features
    outcomes: Outcomes
    weight: Array  # (group, case)
    folds: Folds
    by_fold: list[Logistic]  # of all cases: from each fold's fit, and last from the whole one

    @cached_property
    def held_out(self) -> Logistic:
        """Each case's distribution, from the fold that left it out."""
        return Logistic(*(self.folds.held_out(np.array(each)) for each in zip(*self.by_fold, strict=True)))

    def take(self, rows: Array) -> "CrossValidation":
        """Each group's own ``rows: (group, row)``."""
        train = np.array([take_rows(each, rows) for each in self.folds.train])
        return CrossValidation(
            self.features.take(rows),
            self.outcomes.take(rows),
            take_rows(self.weight, rows),
            Folds(take_rows(self.folds.left_out_by, rows), train),
            [each.take(rows) for each in self.by_fold],
        )


class RegressionFit(NamedTuple):
    """A fitted anchor, and what was learnt on the way."""

    anchor: Regression
    held_out: Logistic
    residual: Array  # (group, case): its standardised errors
    trial: CrossValidation  # on a sample of the cases
    covariate_worth: Array  # (group, covariate): the share by which the out-of-fold CRPS rises without it
    effective_cases: Array  # (group,)
    converged: Array  # (group,)


def fit(cases: Cases, ensembles: Ensembles, spec: ModelSpec, plan: Plan) -> RegressionFit:
    """Fit the anchor of a plan. The folds share the units of the terms, and no choice."""
    features, outcomes = prepare(cases, ensembles, spec)
    design = Design.of(plan, features, (outcomes.value - ensembles.mean) / features.unit)
    folds = blocked_folds(cases.issue, cases.valid, cases.present)
    weight = _recency(cases, plan.memory_years)
    folded = _Validation(features, outcomes, design, folds, weight)
    estimates = folded.estimates()
    trial, whole = folded.trial(estimates), estimates[-1]

    coefficient = whole.theta[:, LOCATION]
    anchor = Regression(
        features.reference,
        estimation.bounded(whole, design, cases.present),
        term_centre=design.centre,
        term_spread=design.spread,
        missing_variance=coefficient**2 * (design.candidate > 0),
        unit_effect=whole.unit_effect,
    )
    sample = trial.take(validation.scored_rows(cases)) if validation.is_long(cases) else trial
    return RegressionFit(
        anchor,
        trial.held_out,
        trial.held_out.residuals(outcomes),
        sample,
        folded.worth(estimates, _owners(plan)),
        whole.effective_cases,
        whole.converged,
    )


@dataclass(frozen=True)
class _Validation:
    """Estimates for each fold, and last for all cases."""

    features: Features
    outcomes: Outcomes
    design: Design
    folds: Folds
    weight: Array

    @property
    def trained(self) -> list[Array]:
        return [*self.folds.train, self.features.cases.present]

    def estimates(self) -> list[Estimate]:
        """The covariates count as far as they help on held-out cases."""
        features, cases = self.features, self.features.cases
        error = (self.outcomes.value - features.ensembles.mean) / features.unit
        time_order = TimeOrder.of(cases.issue, cases.present)
        factors = pooling.factors_of(cases, features.spec.factors)
        estimator = Estimator(self.design, error, self.outcomes.censored, time_order, factors)

        start = estimator.start(self.weight)

        def by_fold(allowed: Array) -> list[Estimate]:
            def estimate(rows: Array) -> Estimate:
                weight, own = self.weight * rows, allowed
                if factors and not allowed.all():
                    sites = cases.units[..., 0], features.spec.factors[0]
                    own = allowed | pooling.useful_traits(self.design, error, weight, *sites)[:, None]
                return estimator.estimate(weight, own, start)

            return run(estimate, self.trained)

        is_covariate = self.design.is_a(Candidate.COVARIATE)
        plain = by_fold(~is_covariate)
        if not (self.design.usable & is_covariate).any():
            return plain
        informed = by_fold(np.ones_like(is_covariate))

        def mixed(shares: list[Array]) -> list[Estimate]:
            return list(map(Estimate.toward, plain, informed, shares))

        losses = np.array([self._losses(mixed([np.full(len(error), s)] * len(plain))) for s in trust.TRIED])
        shares = [trust.best_weight(losses, self.weight * rows, time_order) for rows in self.trained]
        return mixed(shares)

    def trial(self, estimates: list[Estimate]) -> CrossValidation:
        def predict(fold: int) -> Logistic:
            regression = estimation.bounded(estimates[fold], self.design, self.trained[fold])
            return regression.distribution(self.design.values, estimates[fold].offsets, self.features)

        by_fold = run(predict, range(len(estimates)))
        return CrossValidation(self.features, self.outcomes, self.weight, self.folds, by_fold)

    def worth(self, estimates: list[Estimate], owners: Array) -> Array:
        """With the terms of each covariate in turn at their average. `owners` gives each term's covariate."""
        worth = np.zeros((len(self.weight), len(self.features.spec.covariates)))
        used = np.unique(owners[estimates[-1].theta.any(axis=(0, 1)) & (owners >= 0)])
        if not used.size:
            return worth
        loss = masked.mean(self._losses(estimates), self.weight) + 1e-300
        for covariate in used:
            without = [each._replace(theta=each.theta * (owners != covariate)) for each in estimates]
            counts = estimates[-1].theta[..., owners == covariate].any(axis=(1, 2))
            worth[:, covariate] = counts * (masked.mean(self._losses(without), self.weight) / loss - 1)
        return worth

    def _losses(self, estimates: list[Estimate]) -> Array:
        """Each case's out-of-fold CRPS."""
        features = self.features
        quantiles = self.trial(estimates).held_out.at(logit(_LEVELS))
        return validation.crps(
            features.ensembles.to_latent(quantiles), features.cases.observation, features.spec
        )


def _owners(plan: Plan) -> Array:
    """The covariate that each term comes from, or −1."""
    owners = [family.source if family.candidate is Candidate.COVARIATE else -1 for family in plan.families]
    return np.repeat(owners, [len(family.terms) for family in plan.families])


def _recency(cases: Cases, memory_years: float) -> Array:
    """Weights that favour recent cases, since forecasting systems change. They sum to the effective size."""
    years = np.nan_to_num(cases.calendar[..., YEARS])
    first, last = masked.extremes(years, cases.present).T[..., None]
    weight = cases.present * np.exp((years - last) / np.maximum(last - first, memory_years))
    return masked.as_counts(weight)
