"""Forecasts at stated levels, in the scores and checks."""

import numpy as np
import pandas as pd
import properscoring
import pytest
import scoringrules
import xarray as xr
from scipy import stats

import forecast_recal as fr
from forecast_recal.core.numerics import filling
from forecast_recal.core.numerics.threads import BATCH_VALUES

HUB = np.array([0.01, 0.025, *np.arange(1, 20) / 20, 0.975, 0.99])
THREE = np.array([0.1, 0.5, 0.9])


def perfect(levels, cases=20_000, seed=0):
    """Normal quantiles, their observations, and their means and deviations."""
    rng, time = np.random.default_rng(seed), {"time": pd.date_range("2000", periods=cases, freq="h")}
    mean, deviation = (
        xr.DataArray(rng.normal(50, 5, cases), time),
        xr.DataArray(rng.uniform(1, 3, cases), time),
    )
    forecast = mean + deviation * xr.DataArray(stats.norm.ppf(levels), {"quantile": levels})
    return forecast, mean + deviation * rng.normal(size=cases), mean, deviation


def test_the_scores_are_those_of_scoringrules():
    forecast, observation, *_ = perfect(HUB, 200)
    forecast, values = forecast + 1, forecast.values + 1
    pinball = scoringrules.quantile_score(observation.values[:, None], values, HUB)
    np.testing.assert_allclose(fr.quantile_score(forecast, observation), pinball)
    # Bracher's form: the median's error and each interval's score, with the weights 1/2 and α/2.
    alpha = 2 * HUB[:11]
    intervals = scoringrules.interval_score(observation.values, values[:, :11], values[:, :11:-1], alpha)
    expected = (np.abs(observation - values[:, 11]) / 2 + intervals @ alpha / 2) / 11.5
    np.testing.assert_allclose(fr.weighted_interval_score(forecast, observation), expected)


@pytest.mark.parametrize("levels", [HUB, THREE, np.array([0.05, 0.3, 0.4, 0.9])], ids=len)
def test_a_perfect_forecast_has_its_coverage_and_its_crps(levels):
    forecast, observation, mean, deviation = perfect(levels)
    scores = fr.evaluate(forecast, observation).squeeze()
    assert scores.coverage == pytest.approx(0.8, abs=0.01)
    exact = properscoring.crps_gaussian(observation, mean, deviation).mean()
    assert scores.crps == pytest.approx(exact, rel=0.003)
    assert scores.weighted_interval_score == pytest.approx(
        fr.weighted_interval_score(forecast, observation).mean()
    )
    histogram = fr.pit_histogram(forecast, observation).values.ravel()
    np.testing.assert_allclose(histogram / histogram.mean(), 1, atol=0.1)


@pytest.mark.parametrize("levels", [HUB, THREE], ids=len)
def test_the_calibration_test_holds_its_level_and_finds_a_narrow_forecast(levels):
    forecast, observation, mean, _ = (
        xr.DataArray(each.values.reshape(150, 150, -1), dims=["time", "trial", "quantile"])
        for each in perfect(levels, 22_500)
    )
    forecast, observation = forecast.assign_coords(quantile=levels), observation.squeeze()
    p_value = fr.calibration_test(forecast, observation).p_value
    assert (p_value < 0.05).mean() <= 0.1  # 5%, plus three standard errors of 150 trials
    assert 0.43 < p_value.mean() < 0.57
    narrow = (forecast - mean.values) * 0.5 + mean.values
    assert (fr.calibration_test(narrow[:, :10], observation[:, :10]).p_value < 0.05).all()


def test_the_distance_does_not_depend_on_the_levels():
    (hub, *_), (three, *_) = perfect(HUB, 50), perfect(THREE, 50)
    assert fr.energy_distance(hub, three).max() < 1e-12
    xr.testing.assert_allclose(fr.energy_kernel(hub), fr.energy_kernel(three))


def test_probabilities_follow_the_levels():
    forecast, observation, mean, deviation = perfect(HUB, 300)
    expected = (stats.norm.sf(50, mean, deviation) - (observation > 50)) ** 2
    np.testing.assert_allclose(fr.brier_score(forecast, observation, threshold=50), expected, atol=0.025)


def test_percentiles_in_any_order_are_the_same_forecast():
    forecast, observation, *_ = perfect(HUB, 50)
    other = forecast.assign_coords(quantile=np.float32(100 * HUB)).rename(quantile="percentile")[:, ::-1]
    for score in (fr.crps, fr.weighted_interval_score):
        xr.testing.assert_allclose(score(other, observation), score(forecast, observation))


def test_crossing_quantiles_are_sorted():
    forecast, observation, *_ = perfect(THREE, 50)
    crossed = forecast.copy()
    crossed[7] = crossed.values[7, [1, 0, 2]]
    found = fr.weighted_interval_score(crossed, observation)
    xr.testing.assert_allclose(found, fr.weighted_interval_score(forecast, observation))


def test_levels_that_are_no_probabilities_are_refused():
    forecast, observation, *_ = perfect(THREE, 5)
    with pytest.raises(fr.InputError, match="0 to 100 along 'percentile'"):
        fr.crps(forecast.assign_coords(quantile=[10, 50, 90]), observation)
    with pytest.raises(fr.InputError, match="no levels of its own"):
        fr.quantile_score(forecast.rename(quantile="member"), observation)


def test_quantiles_are_no_trajectories():
    forecast, observation, *_ = perfect(THREE, 5)
    with pytest.raises(fr.InputError, match=r"[Qq]uantiles"):
        fr.energy_score(forecast.expand_dims(site=2), observation, over="site")


def test_a_comparison_of_quantile_forecasts_is_by_their_interval_score():
    forecast, observation, *_ = perfect(HUB, 400)
    better, worse = (
        fr.weighted_interval_score(each, observation).mean() for each in (forecast, forecast + 2)
    )
    found = fr.compare(forecast, forecast + 2, observation)
    assert abs(found.difference) == pytest.approx(worse - better)
    assert found.p_value < 1e-6


def test_filling_keeps_the_stated_values_and_a_bound_at_zero():
    wanted = np.array([0.001, 0.1, 0.3, 0.5, 0.9, 0.999])
    found = filling.fill(np.array([[0.0, 1, 5], [2, 3, np.nan]]), THREE, wanted)
    assert found[0, [0, 1, 3, 4]].tolist() == [0, 0, 1, 5]
    np.testing.assert_allclose(found[0, -1], 1 + 4 * stats.norm.ppf(0.999) / stats.norm.ppf(0.9))
    np.testing.assert_allclose(found[1], 3 + stats.norm.ppf(wanted) / stats.norm.ppf(0.9))


def test_a_few_quantiles_of_small_counts_are_not_called_miscalibrated():
    rng = np.random.default_rng(0)
    rate, time = rng.uniform(0.1, 1.5, (500, 1)), pd.date_range("2000", periods=500)
    forecast = xr.DataArray(stats.poisson.ppf(THREE, rate), {"time": time, "quantile": THREE})
    assert fr.calibration_test(
        forecast, xr.DataArray(rng.poisson(rate[:, 0]), {"time": time})
    ).p_value.isnull()


def test_each_case_keeps_its_score_across_batches():
    values = np.random.default_rng(0).normal(size=(BATCH_VALUES, 4))
    forecast = xr.DataArray(values[:, 1:], dims=["time", "member"])
    found = fr.quantile_score(forecast, xr.DataArray(values[:, 0], dims="time"), levels=0.5)
    np.testing.assert_allclose(found, np.abs(np.median(values[:, 1:], axis=1) - values[:, 0]) / 2, atol=1e-12)
