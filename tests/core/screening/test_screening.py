import numpy as np
import pytest

from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.screening import far
from forecast_recal.core.screening.far import stray_members
from forecast_recal.core.screening.training_cases import _stuck_runs


def is_far(values, forecast_up_to=None):
    rows = np.atleast_2d(values)
    possible = far.middle(rows)
    if forecast_up_to is not None:
        possible[:, 1:] = np.maximum(possible[:, 1:], forecast_up_to)
    return far.far_values(rows, possible, far.OBSERVATION_GAP).reshape(values.shape)


@pytest.mark.parametrize(
    "wrong",
    [
        [2000],
        [-999, 32767],
        [9999, -9999],
        [400, 1e30],
        [-99.9] * 3,
        [-77] * 16,
        [32767] * 300,
        [250, 800, 2000],
        [300, 1800, 10_000, 60_000],
        list(range(280, 316)),
        [3000, 4000, 5000],
    ],
    ids=str,
)
def test_far_values_are_found_on_either_side_and_behind_each_other(wrong):
    values = np.concatenate([wrong, np.random.default_rng(0).normal(10, 8, 200), [np.nan] * 50])
    assert np.flatnonzero(is_far(values)).tolist() == list(range(len(wrong)))


@pytest.mark.parametrize("law", ["lognormal", "exponential", "rain", "counts"])
def test_a_long_tail_is_not_far(law):
    rng, shape = np.random.default_rng(0), (2, 500, 365)
    values, forecast = {
        "lognormal": rng.lognormal(0, 1, shape),
        "exponential": rng.exponential(size=shape),
        "rain": np.maximum(rng.normal(-0.5, 1, shape), 0) ** 2,
        "counts": rng.poisson(0.1, shape) * 1.0,
    }[law]
    assert not is_far(values, forecast.max(axis=1, keepdims=True)).any()


def test_a_flood_that_was_forecast_counts():
    flow = np.append(np.random.default_rng(0).normal(10, 1, 100), 200)
    assert is_far(flow)[-1]
    assert not is_far(flow, forecast_up_to=60).any()


def test_promotions_and_lumpy_sales_count():
    rng = np.random.default_rng(0)
    on_offer = rng.random((40, 200)) < 0.1
    assert not is_far(np.where(on_offer, rng.normal(100, 15, (40, 200)), rng.normal(10, 2, (40, 200)))).any()
    assert not is_far(on_offer[:, :60] * rng.integers(10, 31, (40, 60)) * 1.0, forecast_up_to=0.2).any()


def test_the_first_rain_in_a_desert_counts():
    assert not is_far(np.array([0.0] * 100 + [0.1, 30])).any()


@pytest.mark.parametrize(("centre", "spread"), [(10, 8), (280, 8), (500, 100), (0, 0)])
@pytest.mark.parametrize("code", [-999, -998.3])
def test_a_code_in_every_twelfth_value_is_far_however_it_is_spelled(centre, spread, code):
    values = np.random.default_rng(0).normal(centre, spread, 365)
    values[::12] = code
    np.testing.assert_array_equal(is_far(values), values == code)


def test_a_level_that_lasts_to_the_end_counts_and_one_that_passes_does_not():
    values = np.random.default_rng(0).normal(50, 3, 200)
    assert not is_far(values + 300 * (np.arange(200) >= 180)).any()
    assert is_far(values + 300 * (np.arange(200) // 20 == 3)).sum() == 20


def test_days_on_which_a_shop_is_closed_count():
    sales = np.random.default_rng(0).normal(500, 10, 200)
    sales[::7] = 0
    assert not is_far(sales).any()


@pytest.mark.parametrize(
    ("members", "record", "strays"),
    [
        ([11, 12, -999, 5000], (0.5, 20), [2, 3]),
        ([999, 999, 998], (0.5, 20), []),
        ([10, 60, 200, 700], (0.5, 20), []),
        ([0, 1, 99], (0, 5), []),
        ([0, 1, 9999], (0, 5), [2]),
        ([10, 11, 2000], (0.5, 20), []),
    ],
    ids=["codes", "all far", "a storm", "a bulk order", "too far for one", "on the bound"],
)
def test_a_member_strays_only_from_both_the_record_and_its_fellows(members, record, strays):
    found = stray_members(np.array([members], float), np.array(record, float), Bounds(upper=2000))
    assert np.flatnonzero(found).tolist() == strays


def stuck(observation, forecast, bound=np.nan):
    is_stuck, _ = _stuck_runs(observation[None], forecast[None], observation[None] == bound)
    return np.flatnonzero(is_stuck).tolist()


def test_a_long_run_is_stuck_unless_it_is_on_a_bound():
    forecast, values = np.random.default_rng(0).normal(size=(2, 500))
    values[200:300] = 0
    assert stuck(values, forecast) == list(range(200, 300))
    assert stuck(values, forecast, bound=0) == []


def test_values_that_always_hold_for_a_month_are_not_stuck():
    rng = np.random.default_rng(0)
    assert stuck(rng.normal(size=12).repeat(30), rng.normal(size=360)) == []
