import numpy as np
import pytest
from scipy.signal import lfilter

from forecast_recal.core.numerics.folds import TimeOrder, blocked_folds


def test_no_fold_trains_on_a_case_that_verifies_inside_its_block():
    issue = np.repeat(np.arange(100.0), 2)[None]
    block, train = blocked_folds(issue, issue + 3, np.ones(issue.shape, bool))
    assert block[0].tolist() == np.repeat(np.arange(5), 40).tolist()
    assert np.unique(issue[~train[2]]).tolist() == list(range(37, 60))


def test_a_shorter_group_has_folds_of_its_own():
    issue = np.minimum(np.arange(100.0), [[99], [49]])
    present = np.arange(100) < [[100], [50]]
    block, train = blocked_folds(issue, issue, present)
    assert np.bincount(block[1, :50]).tolist() == [10] * 5
    assert train[:, 1].sum(axis=1).tolist() == [40] * 5


def inflation(series, issue):
    ones = np.ones(series.shape)
    time_order = TimeOrder.of(np.broadcast_to(issue, series.shape), ones > 0)
    return np.median(time_order.sums(series[:, None], ones, ones).inflation)


@pytest.mark.parametrize("persistence", [0, 0.5, 0.8])
def test_persistence_inflates_a_variance_as_theory_says(persistence):
    series = lfilter([1], [1, -persistence], np.random.default_rng(0).normal(size=(50, 2000)))
    assert inflation(series, np.arange(2000)) == pytest.approx(
        (1 + persistence) / (1 - persistence), rel=0.12
    )


def test_copies_at_one_time_count_as_one_case():
    series = np.repeat(np.random.default_rng(0).normal(size=(50, 500)), 4, axis=1)
    assert inflation(series, np.arange(2000) // 4) == pytest.approx(4, rel=0.15)


def test_sums_equal_their_formulas_with_shared_times_and_cases_without_weight():
    rng = np.random.default_rng(0)
    issue = np.sort(rng.integers(0, 150, (1, 403))).astype(float)
    weight = rng.random((1, 403)) * (rng.random(403) > 0.2)
    values = rng.normal(size=(1, 3, 403)) + np.sin(issue / np.array([[1e9], [2], [30]]))
    found = TimeOrder.of(issue, np.ones((1, 403), bool)).sums(values, weight, weight)
    step = np.unique(issue[0], return_inverse=True)[1]
    share = np.bincount(step, weight[0]) / weight.sum()
    periods = round(len(share) ** 0.5)
    starts = np.arange(periods) * len(share) // periods
    for row, own in enumerate(values[0] * weight):
        anomaly = np.bincount(step, own) - own.sum() * share
        correlation = anomaly[1:] @ anomaly[:-1] / (anomaly @ anomaly)
        correlation = np.clip(correlation + (1 + 3 * correlation) / len(share), 0, 0.95)
        autoregressive = anomaly @ anomaly * (1 + correlation) / (1 - correlation)
        between = np.sum(np.add.reduceat(anomaly, starts) ** 2) / (
            1 - np.sum(np.add.reduceat(share, starts) ** 2)
        )
        expected = own.sum(), max(own @ own, autoregressive, between), own @ own
        np.testing.assert_allclose([each[0, row] for each in found], expected)
