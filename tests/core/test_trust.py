import numpy as np
import pytest
from properscoring import crps_gaussian
from scipy import optimize
from scipy.signal import lfilter

from forecast_recal.core import trust
from forecast_recal.core.numerics.folds import TimeOrder


def share_of_shift(observation, shift):
    """How far a standard normal forecast should move by `shift`, for ``observation: (group, case)``."""
    losses = np.array([crps_gaussian(observation, tried * shift, 1) for tried in trust.TRIED])
    days = np.broadcast_to(np.arange(observation.shape[1]), observation.shape)
    present = np.ones(observation.shape, bool)
    return trust.best_weight(losses, 1.0 * present, TimeOrder.of(days, present))


@pytest.mark.parametrize("worth", [0.3, 0.7, 1.0])
def test_with_much_data_the_share_minimises_the_crps(worth):
    shift, noise = np.random.default_rng(0).normal(size=(2, 1, 20_000))
    observation = worth * shift + noise
    best = optimize.minimize_scalar(lambda s: crps_gaussian(observation, s * shift, 1).mean(), bounds=(0, 1))
    assert share_of_shift(observation, shift).item() == pytest.approx(best.x, abs=0.06)


def test_a_change_that_does_harm_or_nothing_gets_no_share():
    observation = np.random.default_rng(0).normal(size=(1, 40))
    assert share_of_shift(observation, 1e6).item() == 0
    assert share_of_shift(observation, 0.0).item() == 0


def test_a_gain_by_chance_moves_the_forecast_little():
    shift, observation = np.random.default_rng(0).normal(size=(2, 500, 60))
    assert share_of_shift(observation, 0.3 * shift).mean() < 0.05


def test_the_same_gain_counts_for_less_where_errors_are_few_or_persist():
    noise = np.random.default_rng(0).normal(size=(200, 400))
    persistent = lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], noise)
    ample, few, lasting = (
        share_of_shift(0.4 + each, 0.4).mean() for each in (noise, noise[:, :40], persistent)
    )
    assert ample > 0.85
    assert max(few, lasting) < 0.5


def test_the_share_does_not_depend_on_the_units_of_the_loss():
    losses = np.random.default_rng(0).gamma(9, size=(3, 20, 100)) * np.array([1, 0.85, 0.8])[:, None, None]
    weight = np.ones((20, 100))
    time_order = TimeOrder.of(np.cumsum(weight, axis=1), weight > 0)
    expected = trust.best_weight(losses, weight, time_order)
    assert 0 < expected.mean() < 1
    for factor in (1e-12, 1e12):
        np.testing.assert_array_equal(trust.best_weight(factor * losses, weight, time_order), expected)


def test_a_share_is_whole_inside_the_trainings_range_and_fades_beyond_it():
    values = np.array([[0.0, 10, 14, 100, -90]])
    distance = trust.beyond(values, np.array([[0.0, 10]]), np.array([2.0]))
    np.testing.assert_array_equal(distance, [[0, 0, 2, 45, 45]])
    ((low, high, near, *far),) = trust.faded(np.array([0.8]), distance)
    assert low == high == 0.8
    assert max(far) < 0.01 < near < 0.5
