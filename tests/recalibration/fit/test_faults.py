"""Faults that are large, many or pooled are named, and what is merely uneven is kept."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal import simulate


def mean_crps(forecast, observation):
    return fr.crps(forecast, observation).mean().item()


def by_shop(values):
    coords = {"time": pd.date_range("2020-01-01", periods=len(values)), "lead_time": pd.Timedelta("1D")}
    coords["shop"] = [f"shop {k}" for k in range(values.shape[1])]
    return xr.DataArray(values, coords, ["time", "shop", "member"][: values.ndim])


@pytest.mark.parametrize("value", [-40, -999, -273.15])
def test_a_dead_station_is_named_and_does_not_harm_its_pool(value, notes):
    forecast, observation = simulate.temperature(times=200, leads=1, stations=8)
    faulty, sound = observation.copy(), {"station": slice(1, None)}
    faulty[:, 0] = value
    model = fr.fit(forecast[:120], faulty, pool="station")
    assert re.search(f"Left out.*{value}.*station='S01'", notes())
    expected = fr.fit(forecast[:120][sound], observation, pool="station").predict(forecast[122:][sound])
    found = model.predict(forecast[122:][sound])
    assert mean_crps(found, observation) < 1.01 * mean_crps(expected, observation)


@pytest.mark.parametrize("value", [-999, -40])
def test_a_fault_that_fills_most_of_a_record_is_left_out(weather, value, notes):
    forecast, observation = weather
    blank = observation.copy()
    observation[:130, 0], blank[:130, 0] = value, np.nan
    model = fr.fit(forecast, observation)
    assert re.search(f"Left out.*{value}.*station='S01'", notes())
    xr.testing.assert_equal(model.predict(forecast), fr.fit(forecast, blank).predict(forecast))


def test_lumpy_demand_is_no_fault():
    rng = np.random.default_rng(0)
    sold = by_shop((rng.random((200, 20)) < 0.15) * rng.integers(10, 31, (200, 20)) * 1.0)
    forecast = by_shop(rng.normal(3, 0.1, (200, 20, 1)))
    model = fr.fit(forecast, sold, bounds=(0, None))
    assert (model.summary().cases == 200).all()
    assert model.distribution(forecast).exceedance(5).mean() == pytest.approx(0.15, abs=0.03)


def test_a_code_in_a_short_and_small_pooled_series_is_named(notes):
    rng = np.random.default_rng(0)
    level = np.geomspace(7, 900_000, 10) * np.exp(rng.normal(0, 0.1, (12, 10)))
    forecast, sold = (by_shop(level[..., None] * rng.lognormal(0, 0.1, (12, 10, n))) for n in (5, 1))
    sold = sold.isel(member=0)
    sold[4, 0] = 9999
    model = fr.fit(forecast, sold, pool="shop")
    assert re.search("far from.*9999, shop='shop 0'", notes())
    assert 0 < model.predict(forecast)[:, 0].min() < model.predict(forecast)[:, 0].max() < 20


@pytest.mark.parametrize("known", [0, 1, 2])
def test_a_small_series_with_few_cases_or_none_gets_a_small_interval(known):
    rng = np.random.default_rng(0)
    level = np.append(7, np.geomspace(500, 900_000, 9)) * np.exp(rng.normal(0, 0.1, (100, 10)))
    forecast, sold = (by_shop(level[..., None] * rng.lognormal(0, 0.1, (100, 10, n))) for n in (5, 1))
    sold = sold.isel(member=0)
    sold[known:, 0] = np.nan
    members = fr.fit(forecast, sold, pool="shop").predict(forecast)[:, 0]
    assert -10 < members.min() < members.max() < 25


def test_a_lazy_backtest_names_a_fault_when_it_is_computed(weather, notes):
    forecast, observation = weather
    observation[50, 1] = 2000
    lazy = fr.backtest(forecast.chunk(station=1), observation, start="2020-06-01", refit_every="30D")
    assert not notes()
    lazy.compute()
    assert len(re.findall("far from.*2000.*station='S02', valid at 2020-02-20", notes())) == 1


@pytest.mark.parametrize("code", [-999, -99])
def test_a_lone_code_in_the_history_counts_as_missing(weather, fitted, code, notes):
    forecast, observation = weather
    model, blank = fitted(150, adaptive=True), observation.copy()
    observation[197, 1], blank[197, 1] = code, np.nan
    found = model.predict(forecast[-1], history=(forecast, observation))
    assert re.search(f"Left out of the history.*{code}, ", notes())
    xr.testing.assert_allclose(found, model.predict(forecast[-1], history=(forecast, blank)))


def test_a_code_among_new_members_counts_as_missing(weather, fitted, assert_flags):
    forecast = weather[0]
    model, faulty, blank = fitted(), forecast[-1].copy(), forecast[-1].copy()
    assert model.summary().shared_weight.all()
    faulty[0, 0, 3], blank[0, 0, 3] = -999, np.nan
    found = model.predict(faulty)
    assert_flags(found, missing_input=blank.isnull().any("member"))
    np.testing.assert_allclose(np.sort(found), np.sort(model.predict(blank)))


def test_fahrenheit_that_claims_to_be_celsius_is_flagged_once_every_season_has_been_seen(assert_flags):
    forecast, observation = simulate.temperature(times=400, leads=1, stations=1)
    found = fr.fit(forecast, observation).predict(forecast[200].copy(data=1.8 * forecast[200].values + 32))
    assert_flags(found, beyond_training=True)
