import numpy as np
import pytest
from scipy import stats

from forecast_recal.core.verification import serial


@pytest.mark.parametrize("hits", [0, 3, 20])
def test_the_binomial_range_is_scipys(hits):
    expected = stats.binomtest(hits, 20).proportion_ci(0.99)
    assert serial.binomial_range(hits / 20, 20, 0.99) == pytest.approx(tuple(expected))


def test_a_share_of_cases_that_come_together_is_as_unsure_as_that_of_one_series():
    hits = (np.random.default_rng(0).random(200) < 0.1).astype(float)
    one, copies = (
        serial.share_range(serial.mean_test(k * hits, np.full(200, k), 0.95), 200, 200 * k, 0.95)
        for k in (1, 50)
    )
    assert copies == pytest.approx(one, abs=0.015)


def test_series_that_move_together_give_no_majority_by_chance():
    rng, clear = np.random.default_rng(0), 0
    for _ in range(40):
        differences = rng.normal(size=(60, 1)) + 0.3 * rng.normal(size=(60, 50))
        lower, upper = serial.negative_means(differences, np.ones((60, 50)), 0.95)
        clear += not lower <= 25 <= upper
    assert clear <= 4
    assert serial.negative_means(differences - 1, np.ones((60, 50)), 0.95)[0] > 45
