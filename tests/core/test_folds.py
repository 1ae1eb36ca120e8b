import numpy as np
import pytest
from scipy.signal import lfilter

from forecast_recal.core.folds import Clock, blocked_folds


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
    clock = Clock.of(np.broadcast_to(issue, series.shape), ones > 0)
    return np.median(clock.sums(series[:, None], ones, ones).inflation)


@pytest.mark.parametrize("persistence", [0, 0.5, 0.8])
def test_persistence_inflates_a_variance_as_theory_says(persistence):
    series = lfilter([1], [1, -persistence], np.random.default_rng(0).normal(size=(50, 2000)))
    assert inflation(series, np.arange(2000)) == pytest.approx(
        (1 + persistence) / (1 - persistence), rel=0.12
    )


def test_copies_at_one_time_count_as_one_case():
    series = np.repeat(np.random.default_rng(0).normal(size=(50, 500)), 4, axis=1)
    assert inflation(series, np.arange(2000) // 4) == pytest.approx(4, rel=0.15)
