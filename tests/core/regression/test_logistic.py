"""The compiled solver against SciPy, on a loss written in plain NumPy."""

import numpy as np
import pytest
from scipy import optimize, stats

from forecast_recal.core.regression import logistic
from forecast_recal.core.regression.logistic import TYPICAL_LOG_SCALE, Problem

GROUPS, TERMS, CASES = 3, 3, logistic._RUN + 77  # more cases than one run of the kernel


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(GROUPS, TERMS, CASES))
    terms[:, 0] = 1
    noise = rng.standard_t(2, (GROUPS, CASES))
    target = np.clip(0.5 + terms[:, 1] + np.exp(-0.5 + 0.3 * terms[:, 2]) * noise, 0, 12)
    weight = rng.random((GROUPS, CASES)) * (rng.random((GROUPS, CASES)) < 0.8)
    return Problem(
        terms, target, 1.0 * (target == 12) - (target == 0), rng.normal(0, 0.1, target.shape), weight
    )


def case_losses(problem, group, location, log_scale):
    side = problem.censored[group]
    cases = problem.weight[group].sum()
    bend, prior_share = max(0.7 * np.sqrt(cases), 7), max(2 / cases, 0.01)
    u = (problem.target[group] - location) / np.exp(log_scale)
    law = stats.logistic
    loss = -np.select([side < 0, side > 0], [law.logcdf(u), law.logsf(u)], law.logpdf(u))
    loss = np.where(loss > bend, bend * (1 + np.log(loss / bend)), loss)
    prior = prior_share * (log_scale + np.exp(TYPICAL_LOG_SCALE - log_scale))
    return problem.weight[group] * (loss + (side == 0) * log_scale + prior)


def test_newton_finds_scipys_minimum_in_each_group_with_its_own_terms(problem):
    penalty = np.tile([[0, 3, 1.0], [0, 2, 5]], (GROUPS, 1, 1))
    penalty[1, 0, 2] = penalty[2, 1, 1:] = np.inf
    found = logistic.minimise(problem, penalty, np.zeros(penalty.shape), 1e-10)
    assert found.converged.all()
    for group, own in enumerate(penalty):
        used = np.isfinite(own)

        def loss(values, group=group, own=own, used=used):
            theta = np.zeros(own.shape)
            theta[used] = values
            location, log_scale = theta @ problem.terms[group]
            losses = case_losses(problem, group, location, log_scale + problem.log_scale[group])
            return own[used] @ values**2 / 2 + losses.sum()

        np.testing.assert_allclose(
            found.theta[group, used], optimize.minimize(loss, 0 * own[used]).x, atol=1e-4
        )
        assert not found.theta[group, ~used].any()


def test_the_gradients_are_those_of_the_loss(problem):
    problem = problem._replace(censored=np.where(problem.target > 3, 1.0, problem.censored))
    theta, step = np.random.default_rng(1).normal(0, 0.3, (GROUPS, 2, TERMS)), 1e-6
    parts = logistic.derivatives(problem, theta)
    point = theta[0] @ problem.terms[0] + [[0], [1]] * problem.log_scale[0]
    for found, move in zip(parts.slopes[0], ([[step], [0]], [[0], [step]]), strict=True):
        change = case_losses(problem, 0, *(point + move)) - case_losses(problem, 0, *(point - move))
        np.testing.assert_allclose(found, change / (2 * step), atol=1e-6)


def test_the_hessian_is_the_sum_of_the_cases_curvatures(problem):
    found = logistic.minimise(problem, np.ones((GROUPS, 2, TERMS)), np.zeros((GROUPS, 2, TERMS)), 0.1)
    terms, curvatures = problem.terms[1], found.curvatures[1]
    expected = np.block([[(terms * curvatures[j + k]) @ terms.T for k in (0, 1)] for j in (0, 1)])
    np.testing.assert_allclose(found.hessian[1], expected)


def test_one_case_has_bounded_influence_however_far_out_it_lies(problem):
    def fitted(value):
        target = problem.target.copy()
        target[:, 0] = value
        changed = problem._replace(target=target, censored=0 * target, weight=np.ones(target.shape))
        return logistic.minimise(
            changed, np.ones((GROUPS, 2, TERMS)), np.zeros((GROUPS, 2, TERMS)), 1e-8
        ).theta

    np.testing.assert_allclose(fitted(1e12), fitted(1e4), atol=0.002)
    np.testing.assert_allclose(fitted(1e12), fitted(1.0), atol=0.2)


def test_a_solver_that_runs_out_of_steps_says_so(problem):
    start = np.zeros((GROUPS, 2, TERMS))
    assert not logistic.minimise(problem, start + 1, start, 1e-10, steps=2).converged.any()


@pytest.mark.parametrize("size", [1, 8, 33])
def test_the_inverse_is_lapacks_and_ignores_the_padding(size):
    rng = np.random.default_rng(size)
    terms, ridge = rng.normal(size=(size, 20)), 10 ** rng.uniform(-2, 9, size)
    matrix = np.full((40, 40), np.nan)
    matrix[:size, :size] = terms @ terms.T
    expected = np.linalg.inv(terms @ terms.T + np.diag(ridge))
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    np.testing.assert_allclose(logistic._inverse(matrix, ridge) / scale, expected / scale, atol=1e-10)
