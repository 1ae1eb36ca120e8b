import numpy as np
import pytest

from forecast_recal.core.regression.logistic import Solution, learnt_penalties

INFORMATION = 100.0


def shrunk(z, family, evidence, floor=1e-9):
    """For independent coefficients whose unpenalised estimates are `z` standard errors."""
    unpenalised = np.array(z, float).reshape(1, 2, -1) / np.sqrt(INFORMATION)
    theta, ones = unpenalised * INFORMATION / (INFORMATION + floor), np.ones(unpenalised.shape)
    solution = Solution(theta, None, None, None, INFORMATION * np.eye(theta.size)[None])
    penalty, found = learnt_penalties(solution, floor * ones, np.array(family), evidence * ones)
    return penalty.ravel(), (found / unpenalised).ravel()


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
