import numpy as np
import pytest

from forecast_recal.core.anchor import pooling
from forecast_recal.core.anchor.logistic import Problem
from forecast_recal.core.features import sizes

UNITS, TIMES = 60, 20
UNIT = np.tile(np.arange(UNITS), TIMES)[None]
TIME = np.repeat(np.arange(TIMES), UNITS)[None]
ISSUE_BLOCK, VALID_BLOCK = TIME // 4, np.minimum((TIME + 2) // 4, 4)


def effects_of(values):
    groups = np.zeros((len(values), 1), int)
    units = pooling.Units(UNIT + groups, UNITS, ISSUE_BLOCK + groups, VALID_BLOCK + groups)
    return units.effects(np.ones(values.shape), values)


def noisy(spread, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(0, spread, UNITS)[UNIT] + rng.normal(size=UNIT.shape)


def test_a_held_out_effect_is_the_shrunken_mean_of_the_cases_that_share_no_block():
    values = noisy(0.5)
    found = effects_of(values)
    prior = 1 / found.variance[0, -1]
    for case in (0, 333, 700, 1199):
        apart = (ISSUE_BLOCK[0, case] != ISSUE_BLOCK) & (VALID_BLOCK[0, case] != VALID_BLOCK)
        others = values[apart & (UNIT[0, case] == UNIT)]
        assert found.held_out[0, case] == pytest.approx(others.sum() / (len(others) + prior))
    np.testing.assert_allclose(found.effect[0, :-1], values.reshape(TIMES, UNITS).sum(0) / (TIMES + prior))


def test_each_group_is_shrunk_as_its_own_variance_between_units_says():
    found = effects_of(np.vstack([noisy(0), noisy(0.5), noisy(2)]))
    between = found.variance[:, -1]
    assert between[0] < 0.02
    np.testing.assert_allclose(np.log2(between[1:]), np.log2([0.25, 4]), atol=1.5)


def test_backfitting_finds_each_units_shift_and_scale_and_doubts_a_new_one():
    rng = np.random.default_rng(0)
    unit, block = np.tile(np.arange(10), 400)[None], np.repeat(np.arange(5), 800)[None]
    shift, log_scale = np.linspace(-2, 2, 10), np.tile([-0.5, 0.5], 5)
    target, zeros = rng.logistic(shift[unit], np.exp(log_scale[unit])), np.zeros(unit.shape)
    problem = Problem(np.ones((1, 1, 4000)), target, zeros, zeros, zeros + 1)
    factors = [pooling.Units(unit, 10, block, block)]
    _, table = pooling.backfit(problem, np.zeros((1, 2, 1)), np.zeros((1, 2, 1)), factors)
    found = pooling.look_up(table, np.arange(-1, 10)[None, :, None], (10,))
    for ours, expected in ((found.shift[0, 1:], shift), (found.log_scale[0, 1:], log_scale)):
        np.testing.assert_allclose(ours - ours.mean(), expected, atol=0.3)
    assert found.shift[0, 0] == 0
    assert found.log_scale[0, 0] > 0.1


def measured(level, error_size):
    error = error_size[UNIT] * np.random.default_rng(0).normal(size=UNIT.shape)
    return sizes.measure(level[UNIT], error, UNIT, UNIT >= 0, UNITS)


def test_series_of_like_errors_keep_their_common_scale():
    found = measured(np.linspace(260, 290, UNITS), np.linspace(1, 3, UNITS))
    np.testing.assert_array_equal(
        found.of_cases(np.array([[0, -1]]), np.array([[260.0, 300]]), np.nan), [[[0, 0]], [[1, 1]]]
    )


def test_a_new_series_gets_its_size_from_the_power_law():
    level = np.geomspace(10, 1e6, UNITS)
    found = measured(level, 0.5 * level**0.8)
    centre, size = found.of_cases(np.array([[0, -1]]), np.array([[12.0, 5e3]]), np.nan)
    np.testing.assert_allclose(centre, [[10, 5e3]])
    np.testing.assert_allclose(size, np.sqrt(2 / np.pi) * 0.5 * centre**0.8, rtol=0.2)
