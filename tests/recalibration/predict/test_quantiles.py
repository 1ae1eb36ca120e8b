"""Recalibrating forecasts at stated levels."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import forecast_recal as fr

HUB = np.array([0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99])


def normal(levels):
    return xr.DataArray(stats.norm.ppf(levels), {"quantile": levels})


def interval_score(forecast, observation):
    return fr.weighted_interval_score(forecast, observation).mean().item()


@pytest.fixture(scope="module")
def zones():
    """A biased and narrow forecast of four hours in three zones, whose errors are independent."""
    rng = np.random.default_rng(0)
    coords = {
        "time": pd.date_range("2020", periods=900),
        "lead_time": pd.to_timedelta(range(1, 5), "h"),
        "zone": list("abc"),
    }
    mean = xr.DataArray(rng.normal(100, 10, (900, 4, 3)), coords)
    observation, levels = mean + rng.normal(0, 2, mean.shape), normal([0.1, 0.5, 0.9])
    forecast = mean + 3 + levels
    return forecast, observation, mean + 2 * levels, fr.fit(forecast[:400], observation)


def test_three_levels_are_enough_and_come_back(zones):
    forecast, observation, truth, model = zones
    found = model.predict(forecast[400:])
    assert found.dims == forecast.dims
    assert found["quantile"].values.tolist() == [0.1, 0.5, 0.9]
    assert interval_score(found, observation) < 1.02 * interval_score(truth[400:], observation)


def test_any_levels_are_those_of_the_distribution_and_never_cross(zones):
    forecast, *_, model = zones
    found = model.predict(forecast[-5:], quantiles=HUB)
    np.testing.assert_allclose(found, model.distribution(forecast[-5:]).quantile(HUB))
    assert (found.diff("quantile") >= 0).all()


@pytest.mark.parametrize("as_members", [False, True])
def test_trajectories_from_quantiles_give_a_total_its_coverage(zones, as_members):
    forecast, observation, _, model = zones
    new = forecast[400:]
    if as_members:
        levels = normal((np.arange(50) + 0.5) / 50).drop_vars("quantile").rename(quantile="member")
        new = (new.sel(quantile=0.5, drop=True) + levels).assign_attrs(ensemble_sampling="quantiles")
    total = model.predict(new, members=50).sum(["lead_time", "zone"])
    low, high = total.quantile([0.1, 0.9], "member")
    observed = observation[400:].sum(["lead_time", "zone"])
    assert 0.72 < ((low < observed) & (observed < high)).mean() < 0.85


def test_a_backtest_issues_what_a_fit_would(zones):
    forecast, observation, *_ = zones
    own, start = forecast[:130, :1], forecast.time.values[100]
    replayed = fr.backtest(own, observation, start=start, refit_every="60D")
    np.testing.assert_allclose(replayed, fr.fit(own[:100], observation).predict(own[100:]))


def calibrated_hub(seed, weeks=85, sites=30):
    """The true quantiles of a falling epidemic, four weeks ahead, with shocks that the sites share."""
    rng, horizon = np.random.default_rng(seed), np.arange(1, 5)
    steps = weeks + len(horizon)
    shocks = 0.12 * (0.6 * rng.normal(size=(steps, 1)) + 0.8 * rng.normal(size=(steps, sites)))
    level = rng.uniform(5, 8.5, sites) + np.cumsum(shocks - 0.03, axis=0)
    time, lead = pd.date_range("2024", periods=steps, freq="7D"), pd.to_timedelta(7 * horizon, "D")
    level = xr.DataArray(level, {"time": time, "site": np.arange(sites)})
    ahead = xr.DataArray(horizon, {"lead_time": lead})
    return np.exp(level[:weeks] - 0.03 * ahead + 0.12 * np.sqrt(ahead) * normal(HUB)), np.exp(level).round()


@pytest.mark.parametrize(
    ("seed", "weeks", "options"),
    [(0, 50, {}), (1, 50, {}), (2, 50, {"adaptive": True}), (3, 8, {"pool": "site"})],
)
def test_a_calibrated_forecast_with_a_short_record_loses_little(seed, weeks, options):
    forecast, observation = calibrated_hub(seed)
    model = fr.fit(forecast[:weeks], observation[: weeks + 1], bounds=(0, None), **options)
    found = model.predict(forecast[weeks:], history=(forecast, observation))
    allowed = 1.03 if weeks > 30 else 1.1  # A few runs of shared shocks look like a fault of the forecast.
    assert interval_score(found, observation) < allowed * interval_score(forecast[weeks:], observation)


def test_a_few_windows_of_many_series_mend_a_clear_fault():
    rng = np.random.default_rng(0)
    coords = {"time": pd.date_range("2024", periods=20, freq="7D"), "shop": np.arange(200)}
    mean = xr.DataArray(rng.normal(100, 10, (20, 200)), coords)
    observation, levels = mean + rng.normal(0, 2, mean.shape), normal([0.1, 0.5, 0.9])
    forecast = mean + 3 + levels
    found = fr.fit(forecast[:10], observation, pool="shop").predict(forecast[10:])
    assert interval_score(found, observation) < 1.1 * interval_score(mean[10:] + 2 * levels, observation)


def test_one_faulty_site_among_calibrated_ones_is_mended():
    forecast, observation = calibrated_hub(0)
    forecast = forecast[:, :, :1] * xr.where(forecast.site == 0, 2, 1)
    found = fr.fit(forecast[:60], observation, bounds=(0, None)).predict(forecast[60:70])
    assert interval_score(found[:, :1], observation) < 0.4 * interval_score(forecast[60:70, :1], observation)


def test_far_levels_of_a_good_forecast_stay_and_an_unfitted_site_keeps_its_values(assert_flags):
    rng, levels = np.random.default_rng(0), normal([0.005, 0.025, 0.25, 0.5, 0.75, 0.975, 0.995])
    centre = xr.DataArray(
        rng.normal(4, 0.3, (200, 3)), {"time": pd.date_range("2020", periods=200), "site": [0, 1, 2]}
    )
    forecast, observation = np.exp(centre + 0.7 * levels), np.exp(centre + rng.normal(0, 0.7, centre.shape))
    known = observation.where(observation.site > 0)
    local = fr.fit(forecast, known, bounds=(0, None), method=fr.Anchored(shared=False)).predict(forecast)
    assert_flags(local, new_site=local.site == 0, simpler_forecast=local.site == 0)
    np.testing.assert_allclose(local[:, 0], forecast[:, 0])
    shared = fr.fit(forecast, known, bounds=(0, None)).predict(forecast)
    assert_flags(shared, new_site=shared.site == 0, simpler_forecast=shared.site == 0)
    for found in (local, shared):
        kept = found.mean("time") / forecast.mean("time")
        np.testing.assert_allclose(kept[:, 1:], 1, rtol=0.3)
        assert (abs(kept[:, 0] - 0.8) < 0.5).all()  # The short tail of a skewed forecast comes out longer.
