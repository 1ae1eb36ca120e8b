import numpy as np
import properscoring
import pytest

from forecast_recal.core.numerics import scores


@pytest.mark.parametrize("size", range(1, 14))
def test_a_network_sorts_every_sequence_of_zeros_and_ones_and_so_all_others(size):
    values = np.arange(2**size) >> np.arange(size)[:, None] & 1
    for i, j in scores._sorting_network(size):
        values[[i, j]] = np.sort(values[[i, j]], axis=0)
    assert (np.diff(values, axis=0) >= 0).all()


@pytest.mark.parametrize("size", range(1, 18))
def test_the_blocks_sort_every_sequence_of_zeros_and_ones(size):
    members = np.arange(2**size)[:, None] >> np.arange(size) & 1
    share = members.mean(axis=1)
    np.testing.assert_allclose(scores.crps(members, np.zeros(len(members))), share**2, atol=1e-15)


@pytest.mark.parametrize("size", [1, 2, 31, 32, 33, 51, 1025])
def test_crps_equals_properscoring_in_whole_and_part_tables(size):
    rng = np.random.default_rng(size)
    cases = 67
    members, observation = rng.normal(size=(cases, size)).round(2), rng.normal(size=cases)
    members[:, 1:][rng.random((cases, size - 1)) < 0.2] = np.nan
    observation[5] = np.nan
    given = members.copy()
    found = scores.crps(members, observation)
    np.testing.assert_allclose(found, properscoring.crps_ensemble(observation, given), atol=1e-12)
    np.testing.assert_array_equal(members, given)
