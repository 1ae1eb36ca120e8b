from dataclasses import replace

import numpy as np
import pytest

from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.features.reference import Features
from forecast_recal.core.methods.of_spec import method_of, with_terms
from forecast_recal.core.numerics.folds import TimeOrder, blocked_folds
from forecast_recal.core.regression import estimation, pooling, regression_fit
from forecast_recal.core.regression.design import Design, full_plan
from forecast_recal.core.regression.estimation import Estimator
from forecast_recal.core.settings import Anchored
from forecast_recal.core.spec import ModelSpec, Term

CASES, MEMBERS, COVARIATES, SITES = 300, 10, 6, 3


@pytest.fixture
def block(make_cases):
    """Three groups of three pooled sites. Member 4 and covariate 2 matter in the last two groups."""
    rng = np.random.default_rng(0)
    signal, matters = rng.normal(0, 3, (3, CASES)), np.array([[0], [1], [1]])
    members = signal[..., None] + rng.normal(size=(3, CASES, MEMBERS))
    covariates, site = rng.normal(size=(3, CASES, COVARIATES)), np.tile(np.arange(SITES), (3, CASES // SITES))
    observation = signal + site + matters * (members[..., 4] - signal + covariates[..., 2])
    observation += 0.5 * rng.normal(size=signal.shape)
    cases = make_cases(members, observation, covariates=covariates, series=site, units=site[..., None])
    encoding = {f"x{k}": {"units": None} for k in range(COVARIATES)}
    pooled = {"pool": ("site",), "pool_sizes": (SITES,), "method": Anchored(shared=False)}
    return cases, with_terms(ModelSpec(CASES, tuple(map(str, range(MEMBERS))), covariates=encoding, **pooled))


def test_the_member_and_the_covariate_that_matter_are_found(block):
    cases, spec = block
    regression = regression_fit.fit(
        cases, Ensembles.latent(cases, spec), spec, full_plan(spec, member_terms=True)
    ).regression
    shift = regression.coefficients.coefficient[:, 0] / regression.term_spread
    candidates = [k for k, term in enumerate(spec.terms) if term.name in ("member", "covariate")]
    found = [{spec.terms[k] for k in candidates if abs(own[k]) > 0.2} for own in shift]
    assert found == [set(), *[{Term("member", (4,)), Term("covariate", (2,))}] * 2]


def test_a_fold_chooses_nothing_by_the_cases_that_it_leaves_out(block):
    cases, spec = block
    features = Features.of_training(cases, Ensembles.latent(cases, spec), spec)
    design = Design.of(full_plan(spec, member_terms=True), features, np.zeros_like(features.observed))
    folds, error = (
        blocked_folds(cases.issue, cases.valid, cases.present),
        features.observed - features.ensembles.mean,
    )
    time_order, factors = TimeOrder.of(cases.issue, cases.present), pooling.factors_of(cases, spec.factors)
    weight, everything = 1.0 * folds.train[1], np.ones(len(spec.terms), bool)

    def estimate(error):
        estimator = Estimator(design, error, features.censored, time_order, factors)
        return estimator.estimate(weight, everything, estimator.start(weight))

    misleading = 5 * (cases.covariates[..., 0] + cases.members[..., 0] + cases.series)
    ours, theirs = estimate(error), estimate(error + misleading * (folds.left_out_by == 1))
    np.testing.assert_allclose(ours.theta, theirs.theta, atol=1e-12)
    np.testing.assert_allclose(ours.offsets, theirs.offsets, atol=1e-12)


def test_a_group_is_fitted_and_predicted_alike_alone_and_in_a_block(block):
    cases, spec = block
    counts, method, levels = np.array([[CASES], [200], [45]]), method_of(spec), np.array([0.05, 0.5, 0.9])
    padded = cases.take(np.minimum(np.arange(CASES), counts - 1))

    def predicted(fitted, new):
        arrays = fitted.arrays | {"record_range": np.tile([-100.0, 100], (len(new.present), 1))}
        return method.forecaster(arrays).quantiles(new, levels).values

    together = method.fit(replace(padded, present=np.arange(CASES) < counts), [])
    for group, (count,) in enumerate(counts):
        own = slice(group, group + 1)
        alone = method.fit(cases.select(own, slice(count)), [])
        np.testing.assert_allclose(predicted(alone, cases.select(own)), predicted(together, cases)[own])
        np.testing.assert_allclose(alone.crps_recalibrated, together.crps_recalibrated[own])


def test_what_the_active_terms_leave_is_the_residual_of_least_squares():
    rng = np.random.default_rng(0)
    values, weight = rng.normal(size=(3, 16, 300)), rng.random((3, 300))
    weight[:, 8:20] = 0
    active, tried = np.arange(16) < np.array([[1], [4], [10]]), np.arange(10, 16)
    found = estimation._unexplained(values, tried, active, weight)
    for group in range(3):
        known, new = values[group, active[group]], values[group, tried]
        root = np.sqrt(weight[group])
        coefficient, *_ = np.linalg.lstsq((known * root).T, (new * root).T)
        np.testing.assert_allclose(found[group], new - coefficient.T @ known, atol=1e-4)
