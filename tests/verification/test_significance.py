"""The tests of calibration, and of a difference between two forecasts."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter
from scipy.stats import false_discovery_control, norm

import forecast_recal as fr


def labelled(values, first="run"):
    time = {"time": pd.date_range("2000-01-01", periods=values.shape[1])}
    return xr.DataArray(values, time, [first, "time", "member"][: values.ndim])


def simulated(runs, members, sampling, memory=0.0, spread=1.0):
    rng = np.random.default_rng(members)
    signal, error = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(2, runs, 300)))
    shape = norm.ppf((np.arange(members) + 0.5) / members)
    if sampling == "random":
        shape = rng.normal(size=(runs, 300, members))
    return labelled(signal[..., None] + spread * shape), labelled(signal + error)


@pytest.mark.parametrize(("sampling", "memory"), [("random", 0.0), ("random", 0.7), ("quantiles", 0.7)])
def test_five_calibrated_members_are_seldom_rejected(sampling, memory):
    p_value = fr.calibration_test(*simulated(100, 5, sampling, memory), sampling=sampling).p_value
    assert (p_value < 0.05).mean() <= 0.12  # 5%, plus three standard errors of 100 runs
    assert 0.35 < p_value.mean() < 0.65


@pytest.mark.parametrize("sampling", ["random", "quantiles"])
def test_too_little_spread_is_caught(sampling):
    result = fr.calibration_test(*simulated(20, 5, sampling, spread=0.6), sampling=sampling)
    assert (result.p_value < 0.05).mean() >= 0.8


def test_cancelling_errors_are_caught_although_the_ranks_are_flat():
    rng = np.random.default_rng(0)
    centre = rng.choice([-3.0, 3.0], (1, 1500))
    observation = labelled(centre - 0.2 * centre + 0.8 * rng.normal(size=centre.shape))
    forecast = labelled(centre[..., None] + rng.normal(size=(1, 1500, 9)))
    assert np.abs(fr.rank_histogram(forecast, observation) / 150 - 1).max() < 0.2
    assert fr.calibration_test(forecast, observation).p_value < 0.001


def test_pooling_copies_of_one_site_adds_no_evidence():
    forecast, observation = (
        data[0].drop_vars("run", errors="ignore") for data in simulated(1, 11, "quantiles")
    )
    alone = fr.calibration_test(forecast, observation, sampling="quantiles")
    copies = fr.calibration_test(forecast.expand_dims(site=8), observation, sampling="quantiles", pool="site")
    assert copies["count"] == 2400
    assert copies.p_value == pytest.approx(alone.p_value.item(), abs=0.1)


def test_the_result_does_not_depend_on_units_or_order():
    forecast, observation = simulated(2, 5, "random")
    expected = fr.calibration_test(forecast, observation)
    found = fr.calibration_test(1000 * forecast[:, ::-1] + 273, 1000 * observation + 273)
    xr.testing.assert_allclose(found, expected, atol=2e-4)


def test_one_member_cannot_be_tested():
    with pytest.raises(fr.InputError, match="one member"):
        fr.calibration_test(*simulated(1, 1, "random"))


def point_forecast(values):
    time = {"time": pd.date_range("2000-01-01", periods=values.shape[1])}
    return xr.DataArray(values[..., None], time, ["run", "time", "member"])


def test_the_level_holds_on_autocorrelated_scores():
    a, b = map(
        point_forecast, 10 + lfilter([1], [1, -0.7], np.random.default_rng(0).normal(size=(2, 600, 300)))
    )
    result = fr.compare(a, b, 0 * a[..., 0])
    assert 0.02 < (result.p_value < 0.05).mean() < 0.08
    assert (((result.lower > 0) | (result.upper < 0)) == (result.p_value < 0.05)).all()
    np.testing.assert_allclose(result.p_adjusted, false_discovery_control(result.p_value))


def test_a_gain_that_varies_with_the_season_is_still_clear():
    season = np.cos(np.arange(365) * 2 * np.pi / 365)
    a = point_forecast(5 + 0.4 + 0.35 * season + np.random.default_rng(0).normal(0, 0.3, (1, 365)))
    assert fr.compare(a, 0 * a + 5, 0 * a[..., 0]).p_value < 0.001


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_the_p_value_does_not_depend_on_the_units(weather, factor):
    a, observation = weather
    expected = fr.compare(a, a - 0.02, observation).p_value
    xr.testing.assert_allclose(
        fr.compare(a * factor, (a - 0.02) * factor, observation * factor).p_value, expected
    )


def test_the_difference_is_a_minus_b_on_the_common_cases(weather):
    a, observation = weather
    b = (a[50:] - 1).rename(time="init", lead_time="step").where(lambda b: b.init != b.init[0])
    result = fr.compare(a, b, observation, pool="station")
    expected = (fr.crps(a, observation) - fr.crps(a - 1, observation))[51:].mean(["time", "station"])
    np.testing.assert_allclose(result.difference, expected)
    assert (result["count"] == 298).all()


def test_a_forecast_does_not_differ_from_itself(weather):
    result = fr.compare(weather[0], *weather, score="energy", over="station")
    assert (result.p_value == 1).all()


def test_a_steady_difference_of_rounding_is_no_evidence():
    a = point_forecast(np.random.default_rng(0).uniform(1, 2, (1, 300)))
    b, observation = a * (1 + 1e-14), 0 * a[..., 0]
    assert (fr.crps(b, observation) > fr.crps(a, observation)).all()
    assert fr.compare(a, b, observation).p_value == 1
