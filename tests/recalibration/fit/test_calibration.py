"""The CKME step: probabilities that can be taken at their word. All data is simulated."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import forecast_recal as fr

LEVELS = np.array([0.1, 0.5, 0.9])


def labelled(values, last="member"):
    coords = {"time": pd.date_range("2020-01-01", periods=len(values)), "lead_time": pd.Timedelta("1D")}
    array = xr.DataArray(values, coords, ["time", "site", last][: values.ndim])
    return array.assign_coords(quantile=LEVELS) if "quantile" in array.dims else array


@pytest.mark.parametrize(("runs", "sites"), [(6, 150), (1500, 1)])
@pytest.mark.parametrize("width", [1 / 3, 3])
def test_quantiles_of_the_wrong_width_are_mended(runs, sites, width):
    rng = np.random.default_rng(0)
    signal = rng.normal(0, 5, (runs + 20, sites))
    forecast = labelled(signal[..., None] + width * stats.norm.ppf(LEVELS), "quantile")
    model = fr.fit(forecast[:runs], labelled(rng.normal(signal)))
    levels = [0.01, 0.1, 0.9, 0.99]
    issued = model.predict(forecast[runs:], quantiles=levels) - labelled(signal)
    true_levels = stats.norm.cdf(issued).mean(axis=(0, 1))
    np.testing.assert_allclose(true_levels[1:3], levels[1:3], atol=0.03)
    np.testing.assert_allclose(true_levels[::3], levels[::3], atol=0.009)


def test_small_and_large_series_each_get_their_own_width():
    rng, usual = np.random.default_rng(0), np.geomspace(5, 50_000, 200)
    sold = labelled(usual * rng.normal(1, 0.1, (9, 200)))
    plan = labelled(np.tile(usual[:, None], (9, 1, 1)))
    low, high = fr.fit(plan[:8], sold, bounds=(0, None)).predict(plan[8:], quantiles=[0.1, 0.9])[0].values.T
    coverage = stats.norm.cdf(high / usual, 1, 0.1) - stats.norm.cdf(low / usual, 1, 0.1)
    np.testing.assert_allclose(coverage.reshape(2, -1).mean(axis=1), 0.8, atol=0.1)


def test_heavy_tails_get_their_probability_and_nothing_is_impossible():
    rng, errors = np.random.default_rng(0), stats.t(3)
    signal = rng.normal(0, 5, (80, 100))
    forecast = labelled(rng.normal(signal[..., None], 0.5, (80, 100, 10)))
    model = fr.fit(forecast, labelled(signal + errors.rvs(signal.shape, rng)))
    issued = model.predict(forecast[:5], quantiles=[0.005, 0.995]) - labelled(signal)
    np.testing.assert_allclose(errors.sf(abs(issued)).mean(axis=(0, 1)), 0.005, rtol=0.35)
    assert (model.distribution(forecast[:5]).exceedance(labelled(signal + 12)[:5]) > 0).all()


@pytest.mark.parametrize(("runs", "sites"), [(20, 100), (1500, 1)])
def test_the_chance_of_each_bound_is_its_frequency(runs, sites):
    rng = np.random.default_rng(0)
    signal = rng.normal(0.5, 0.4, (runs, sites))
    forecast = labelled(rng.normal(signal[..., None] + 0.1, 0.1, (runs, sites, 10))).clip(0, 1)
    observation = labelled(rng.normal(signal, 0.25)).clip(0, 1)
    issued = fr.fit(forecast, observation, bounds=(0, 1)).distribution(forecast)
    chances = issued.cdf(0).mean(), issued.exceedance(1, inclusive=True).mean()
    np.testing.assert_allclose(chances, [(observation == 0).mean(), (observation == 1).mean()], atol=0.015)


def test_gauges_with_few_wet_days_share_their_least_reading():
    rng = np.random.default_rng(0)
    signal = rng.normal(0, 1, (25, 60))
    forecast = labelled(rng.normal(signal[..., None] + 0.7, 0.4, (25, 60, 10))).clip(0) ** 2
    rain = (labelled(rng.normal(signal)).clip(0) ** 2).round(1)
    issued = fr.fit(forecast, rain.where(rain.site > 0), bounds=(0, None)).distribution(forecast)
    xr.testing.assert_allclose(issued.exceedance(0), issued.exceedance(0.0999).drop_attrs(), atol=1e-9)
    assert issued.exceedance(0).mean() == pytest.approx((rain > 0).mean().item(), abs=0.035)


@pytest.mark.parametrize("decimals", [0, 8])
def test_a_shop_that_closes_has_no_least_reading(decimals):
    rng, level = np.random.default_rng(0), np.full((29, 40), 100.0)
    level[::7, :5], level[-1] = 0, 25
    sold = labelled((level * rng.uniform(0.9, 1.1, level.shape)).round(decimals))
    forecast = labelled(level[..., None] * rng.uniform(0.9, 1.1, (29, 40, 10)))
    median = fr.fit(forecast[:-1], sold[:-1], bounds=(0, None)).predict(forecast[-1:], quantiles=[0.5])
    np.testing.assert_allclose(median, 25, rtol=0.3)


def test_a_sure_bias_of_each_site_is_removed_although_the_sites_share_their_errors():
    rng = np.random.default_rng(0)
    signal, bias = rng.normal(0, 1, (15, 200)), rng.normal(2, 1.5, 200)
    noise = 0.7 * rng.normal(size=(15, 1)) + 0.7 * rng.normal(size=signal.shape)
    forecast, observation = (
        labelled(rng.normal((signal + bias)[..., None], 1, (15, 200, 9))),
        labelled(signal + noise),
    )
    left = (fr.fit(forecast, observation).predict(forecast).mean("member") - observation).mean("time")
    assert abs(left).mean() < 0.25


@pytest.mark.parametrize("pool", [(), "site"])
@pytest.mark.parametrize("seed", [1, 3])
def test_an_item_takes_off_as_its_forecast_foresees(seed, pool):
    rng, rate = np.random.default_rng(seed), np.full((200, 6), 30.0)
    rate[:170, 0] = 0.02
    sold = labelled(rng.poisson(rate).astype(float))
    forecast = labelled(rng.poisson(rate[..., None], (200, 6, 20)).astype(float))
    issued = fr.fit(forecast[:170], sold[:170], integer=True, pool=pool).predict(forecast[170:])[:, 0]
    assert issued.mean() == pytest.approx(30, rel=0.1)
    assert issued.std() == pytest.approx(np.sqrt(30), rel=0.35)


def test_the_summary_counts_what_the_step_gains():
    rng = np.random.default_rng(0)
    signal = rng.normal(0, 5, (4, 300))
    forecast = labelled(signal[..., None] + 0.1 * stats.norm.ppf(LEVELS), "quantile")
    observation = labelled(rng.normal(signal))
    stated = fr.fit(forecast, observation).summary().crps_recalibrated.mean()
    assert stated == pytest.approx(1 / np.sqrt(np.pi), rel=0.08)  # the CRPS of the true distribution
