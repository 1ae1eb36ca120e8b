import numpy as np
import pytest

from forecast_recal.core.features import screening

GAP = screening.OBSERVATION_GAP


def absurd(values, vouched=0.0):
    codes = screening.codes(values, np.full(2, np.nan))
    return codes | screening.beyond_gap(
        np.where(codes, np.nan, values), np.arange(values.shape[-1]), GAP, vouched
    )


@pytest.mark.parametrize(
    "wrong",
    [
        [2000],
        [-999, 32767],
        [9999, -9999],
        [400, 1e30],
        [-99.9],
        [32767] * 300,
        [150, 800, 2000],
        [300, 1800, 10_000, 60_000],
        list(range(280, 316)),
        [3000, 4000, 5000],
    ],
    ids=str,
)
def test_absurd_values_are_found_on_either_side_and_behind_each_other(wrong):
    values = np.concatenate([wrong, np.random.default_rng(0).normal(10, 8, 200), [np.nan] * 50])
    assert np.flatnonzero(absurd(values)).tolist() == list(range(len(wrong)))


@pytest.mark.parametrize("law", ["lognormal", "exponential", "rain", "counts"])
def test_a_long_tail_is_not_absurd(law):
    rng, shape = np.random.default_rng(0), (2, 500, 365)
    values, forecast = {
        "lognormal": rng.lognormal(0, 1, shape),
        "exponential": rng.exponential(size=shape),
        "rain": np.maximum(rng.normal(-0.5, 1, shape), 0) ** 2,
        "counts": rng.poisson(0.1, shape) * 1.0,
    }[law]
    assert not absurd(values, forecast.max(axis=1, keepdims=True)).any()


def test_a_flood_that_was_forecast_counts():
    flow = np.append(np.random.default_rng(0).normal(10, 1, 100), 200)
    assert absurd(flow)[-1]
    assert not absurd(flow, vouched=40).any()


def test_promotions_and_lumpy_sales_count():
    rng = np.random.default_rng(0)
    on_offer = rng.random((40, 200)) < 0.1
    assert not absurd(np.where(on_offer, rng.normal(100, 15, (40, 200)), rng.normal(10, 2, (40, 200)))).any()
    assert not absurd(on_offer[:, :60] * rng.integers(10, 31, (40, 60)) * 1.0, vouched=0.2).any()


def test_the_first_rain_in_a_desert_counts():
    assert not absurd(np.array([0.0] * 100 + [0.1, 30])).any()


def stuck(observation, forecast):
    return np.flatnonzero(screening.stuck(observation[None], forecast[None]).stuck).tolist()


def test_a_gauge_stuck_on_zero_is_told_from_a_dry_season_by_the_forecast():
    forecast, rain = np.maximum(np.random.default_rng(0).normal(size=(2, 500)), 0)
    rain[[199, 300]], rain[200:300] = 1, 0
    assert stuck(rain, forecast) == list(range(200, 300))
    forecast[200:300] *= 0.3
    assert stuck(rain, forecast) == []


def test_values_that_always_hold_for_a_month_are_not_stuck():
    rng = np.random.default_rng(0)
    assert stuck(rng.normal(size=12).repeat(30), rng.normal(size=360)) == []
