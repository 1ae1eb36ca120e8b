from types import SimpleNamespace

import numpy as np
import pytest
from properscoring import crps_ensemble
from scipy import optimize, stats

from forecast_recal.core.anchor.fitting import Trial
from forecast_recal.core.anchor.model import Logistic
from forecast_recal.core.bounds import Bounds
from forecast_recal.core.features.cases import Setup
from forecast_recal.core.features.reference import prepare
from forecast_recal.core.folds import blocked_folds
from forecast_recal.core.shape import blend

NORMAL = stats.norm.ppf(blend.LEVELS)
EVEN = np.array([0.5, 0.5])


@pytest.fixture
def blended(make_cases):
    def fit(locations, observation, effective_cases=1e9, prior=EVEN):
        cases = make_cases(np.zeros((*observation.shape, 1)), observation)
        features, outcomes = prepare(cases, Setup(observation.shape[1], 1, Bounds()))
        folds, ones = blocked_folds(cases.issue, cases.valid, cases.present), np.ones(observation.shape)
        trial = Trial(features, outcomes, ones, folds, [Logistic(0 * ones, 0.55 * ones, 0 * ones)] * 6)
        found = blend.fit(locations[..., None] + NORMAL, trial, prior, np.full(len(ones), effective_cases))
        return SimpleNamespace(weights=found.weights, crps=blend.mean_crps(found.held_out, trial))

    return fit


def test_with_much_data_the_weights_minimise_the_crps(blended):
    first, second, noise = np.random.default_rng(0).normal(size=(3, 1, 6000))
    observation = 0.8 * first + 0.2 * second + noise

    def crps(weight):
        return crps_ensemble(observation, (weight * first + (1 - weight) * second)[..., None] + NORMAL).mean()

    best, found = (
        optimize.minimize_scalar(crps, bounds=(0, 1)),
        blended(np.array([first, second]), observation),
    )
    np.testing.assert_allclose(found.weights[0], [best.x, 1 - best.x], atol=0.02)
    assert found.crps == pytest.approx(best.fun, rel=0.002)


def test_a_component_that_is_far_off_gets_no_weight_whatever_its_prior(blended):
    observation = np.random.default_rng(0).normal(size=(1, 40))
    found = blended(np.array([1e6 + 0 * observation, 0 * observation]), observation, effective_cases=2)
    assert found.weights[0, 0] < 1e-6


def test_the_less_evidence_the_more_weight_on_the_raw_ensemble(blended):
    first, second, observation = np.random.default_rng(0).normal(0, [[[0.2]], [[0.2]], [[1]]], (3, 1, 40))
    few, many = (blended(np.array([first, second]), observation, count).weights[0, 0] for count in (3, 3000))
    assert many == pytest.approx(0.5, abs=0.1)
    assert few > 0.8


def test_the_reported_score_is_not_flattered_by_the_choice_of_weights(blended):
    rng = np.random.default_rng(0)
    locations, observation = rng.normal(size=(4, 300, 40)), rng.normal(size=(300, 40))
    found = blended(locations, observation, prior=np.full(4, 0.25))
    chosen = np.einsum("gc,cgn->gn", found.weights, locations)[..., None] + NORMAL
    on_its_own_cases = crps_ensemble(observation, chosen).mean()
    on_new_cases = np.mean([crps_ensemble(rng.normal(size=(300, 40)), chosen).mean() for _ in range(30)])
    with_fixed_weights = crps_ensemble(observation, locations.mean(axis=0)[..., None] + NORMAL).mean()
    assert on_its_own_cases < with_fixed_weights < found.crps.mean()
    assert found.crps.mean() == pytest.approx(on_new_cases, rel=0.02)
