import numpy as np
import pytest

from forecast_recal.core.regression import pooling
from forecast_recal.core.regression.logistic import Problem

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
    ((effect, variance),), ((held_out, _),) = effects_of(values)
    prior = 1 / variance[-1]
    for case in (0, 333, 700, 1199):
        apart = (ISSUE_BLOCK[0, case] != ISSUE_BLOCK) & (VALID_BLOCK[0, case] != VALID_BLOCK)
        others = values[apart & (UNIT[0, case] == UNIT)]
        assert held_out[case] == pytest.approx(others.sum() / (len(others) + prior))
    np.testing.assert_allclose(effect[:-1], values.reshape(TIMES, UNITS).sum(0) / (TIMES + prior))


def test_each_group_is_shrunk_as_its_own_variance_between_units_says():
    by_unit, _ = effects_of(np.vstack([noisy(0), noisy(0.5), noisy(2)]))
    between = by_unit[:, 1, -1]
    assert between[0] < 0.02
    np.testing.assert_allclose(np.log2(between[1:]), np.log2([0.25, 4]), atol=1.5)


def test_backfitting_finds_each_units_shift_and_doubts_a_new_one():
    rng = np.random.default_rng(0)
    unit, block = np.tile(np.arange(10), 400)[None], np.repeat(np.arange(5), 800)[None]
    shift = np.linspace(-2, 2, 10)
    target, zeros = rng.logistic(shift[unit]), np.zeros(unit.shape)
    problem = Problem(np.ones((1, 1, 4000)), target, zeros, zeros, zeros + 1)
    factors = [pooling.Units(unit, 10, block, block)]
    _, table = pooling.backfit(problem, np.zeros((1, 2, 1)), np.zeros((1, 2, 1)), factors)
    ((found, log_scale),) = pooling.look_up(table, np.arange(-1, 10)[None, :, None], (10,))
    np.testing.assert_allclose(found[1:] - found[1:].mean(), shift, atol=0.3)
    assert found[0] == 0
    assert log_scale[0] > 0.1
