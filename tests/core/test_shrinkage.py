import numpy as np
import pytest

from forecast_recal.core.anchor import gate, shrinkage
from forecast_recal.core.anchor.logistic import Solution
from forecast_recal.core.folds import Clock

INFORMATION = 100.0


def shrunk(z, family, evidence, floor=1e-9):
    """For independent coefficients whose unpenalised estimates are `z` standard errors."""
    theta = np.array(z, float).reshape(1, 2, -1) / np.sqrt(INFORMATION)
    solution = Solution(theta, None, None, INFORMATION * np.eye(theta.size)[None])
    ones = np.ones(theta.shape)
    penalty, found = shrinkage.penalties(solution, 0 * ones, np.array(family), evidence * ones, floor * ones)
    return penalty.ravel(), (found / theta).ravel()


@pytest.mark.parametrize("evidence", [1.0, 2.0])
def test_a_family_is_shrunk_by_the_james_stein_factor(evidence):
    _, kept = shrunk([3, 10, 1, 4], [0, 1, 2, 2], evidence)
    np.testing.assert_allclose(kept, 1 - evidence / np.array([9, 100, 8.5, 8.5]), rtol=1e-4)


def test_a_family_without_evidence_is_left_out():
    penalty, _ = shrunk([0.5, 5, 1.2, 0.2], [0, 1, 2, 2], 2.0)
    assert np.isinf(penalty).tolist() == [True, False, True, True]


def test_no_evidence_takes_a_penalty_below_its_floor():
    penalty, kept = shrunk([30, 50], [0, 1], 1.0, floor=25.0)
    np.testing.assert_allclose(penalty, 25)
    np.testing.assert_allclose(kept, INFORMATION / (INFORMATION + 25))


@pytest.mark.parametrize(("effect", "expected"), [(0, 0), (-1, 0), (0.6, 0.6), (3, 1)])
def test_the_gate_opens_as_far_as_the_covariates_help(effect, expected):
    rng = np.random.default_rng(0)
    claimed, noise = rng.normal(size=(2, 1, 3000))
    losses = np.array([(effect * claimed + noise - share * claimed) ** 2 for share in gate.SHARES])
    ones = np.ones(noise.shape)
    assert gate.share(losses, ones, Clock.of(ones.cumsum(axis=1), ones > 0), (1, 2.5)) == pytest.approx(
        expected, abs=0.05
    )
