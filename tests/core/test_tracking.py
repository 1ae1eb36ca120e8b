import numpy as np
import pytest
from scipy.stats import norm

from forecast_recal.core import tracking
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.spec import TrackingRules
from forecast_recal.core.tracking import LEVELS, Schedule


def follow(candidates, observation, rules):
    """After the last of some daily cases, with normal rivals of the given means and widths."""
    days = np.arange(len(observation), dtype=float)[None]
    schedule = Schedule.of(days + 1, days[:, -1:] + 1, rules)
    shape = (1, schedule.rows.shape[1], len(LEVELS))
    replayed = np.array([np.broadcast_to(norm(*each).ppf(LEVELS), shape) for each in candidates])
    return tracking.follow(
        replayed,
        observation[schedule.rows],
        schedule,
        np.ones(1),
        np.ones(1),
        Bounds(),
        rules,
    )


def test_window_sums_equal_a_plain_sum():
    values = np.random.default_rng(0).normal(size=(1, 30, 2))
    days, rules = np.arange(30.0), TrackingRules(window=10, taper=2.0)
    revoked = np.where((days >= 20) & (days < 25), 27, np.inf)
    found = Schedule.of(days[None] + 1, np.array([[0.0, 3, 26, 30]]), rules, revoked[None]).sums(
        values, rules
    )
    for sums, issue in zip(found[0], (0, 3, 26, 30), strict=True):
        latest = values[0, (days < issue) & (issue < revoked)][::-1][:10]
        np.testing.assert_allclose(sums, (1 - np.arange(len(latest)) / 10) ** 2 @ latest)


@pytest.mark.parametrize("spread", [0.6, 1.0, 2.5])
def test_the_stretch_is_the_conformal_quantile(spread):
    errors = np.random.default_rng(0).normal(0, spread, 5000)
    found = follow([(0, 1)] * 3, errors, TrackingRules(window=5000, taper=0.0))
    conformal = np.quantile(np.abs(errors), 0.8) / norm.ppf(0.9)
    assert np.exp(found.log_stretch.item()) == pytest.approx(conformal, rel=0.02)


def test_the_shift_is_a_small_bias():
    errors = np.random.default_rng(0).normal(0.6, 2, 20_000)
    found = follow([(0, 2)] * 3, errors, TrackingRules(window=20_000, taper=0.0))
    assert found.shift.item() == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("best", range(3))
def test_the_best_rival_gets_the_weight(best):
    candidates = [(0 if rival == best else 3, 1) for rival in range(3)]
    found = follow(candidates, np.random.default_rng(0).normal(size=400), TrackingRules())
    np.testing.assert_allclose(
        [found.raw_weight.item(), found.recent_weight.item()], np.eye(3)[best, 1:], atol=0.06
    )


def test_only_what_the_window_reaches_is_replayed():
    schedule = Schedule.of(
        np.arange(5000.0)[None] + 10, np.array([[4000.0, 4002.0]]), TrackingRules(window=100)
    )
    assert schedule.rows[0].tolist() == list(range(3891, 3993))
    assert schedule.known.tolist() == [[100, 102]]
