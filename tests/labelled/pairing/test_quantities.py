"""A forecast and observations that measure different things are refused, and a mere bias is not."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr


def unstated(data):
    return data.drop_attrs(deep=False)


@pytest.mark.parametrize(
    ("units", "factor", "offset"), [("K", 1, 273.15), ("degF", 1.8, 32), ("0.1 degC", 10, 0)]
)
def test_another_scale_is_refused_until_it_is_stated_and_converted(weather, units, factor, offset):
    forecast, observation = weather
    other = unstated(factor * forecast + offset)
    stated = other.assign_attrs(units=units)
    for given in ((other, unstated(observation)), (stated, unstated(observation)), (other, observation)):
        with pytest.raises(fr.InputError, match="different scales"):
            fr.crps(*given)
    with pytest.raises(fr.InputError, match="different scales"):
        fr.fit(other.chunk(), observation, method="emos")
    np.testing.assert_allclose(fr.crps(fr.convert_units(stated, "degC"), observation), fr.crps(*weather))


def amounts(days=420):
    """A good forecast of something that is never negative, and its daily observations."""
    rng, time = np.random.default_rng(0), pd.date_range("2020", periods=days)
    observation = xr.DataArray(rng.gamma(2, 3, days), {"time": time})
    return observation * xr.DataArray(rng.gamma(25, 0.04, (days, 5)), dims=["time", "member"]), observation


@pytest.mark.parametrize("factor", [0.001, 25.4])
def test_a_factor_is_refused_without_units_and_fitted_once_both_state_the_same(factor):
    forecast, observation = amounts()
    with pytest.raises(fr.InputError, match="State the units of both"):
        fr.fit(factor * forecast, observation, method="emos")
    scaled, observation = (each.assign_attrs(units="mm") for each in (factor * forecast, observation))
    issued = fr.fit(scaled, observation, method="emos").predict(scaled)
    assert issued.mean().item() == pytest.approx(observation.mean().item(), rel=0.05)


@pytest.mark.parametrize("bias", [-100, 15, 100, 1000])
def test_a_large_additive_bias_without_units_is_fitted_away(weather, bias):
    forecast, observation = map(unstated, weather)
    found, expected = (
        fr.fit(each, observation, method="emos").predict(each) for each in (forecast + bias, forecast)
    )
    assert fr.crps(found, observation).mean() < 1.03 * fr.crps(expected, observation).mean()


@pytest.mark.parametrize(
    "name", ["innsbruck_tmin", "frankfurt_rain", "hefs_rain6h", "monsoon_rain", "subx_rmm1"]
)
def test_a_real_bias_is_not_taken_for_another_scale(real, name):
    data = real(name)
    assert fr.crps(data.forecast.assign_attrs(units="1"), data.observation.drop_attrs()).notnull().any()


def test_weekly_totals_are_refused_against_days_and_scored_against_their_sums():
    forecast, observation = amounts()
    weekly, summed = (each.rolling(time=7).sum()[6::7] for each in (forecast, observation))
    with pytest.raises(fr.InputError, match=r"every 7 days.*every 1 day.*Add up"):
        fr.crps(weekly, observation)
    assert fr.evaluate(weekly, summed).bias.item() == pytest.approx((weekly - summed).mean().item())


def test_a_weekly_run_for_one_day_is_no_weekly_total():
    forecast, observation = amounts()
    np.testing.assert_array_equal(fr.crps(forecast[::7], observation), fr.crps(forecast, observation)[::7])


@pytest.mark.parametrize("call", [fr.pair, fr.crps, fr.fit])
def test_another_standard_name_is_refused(weather, call):
    forecast = weather[0].assign_attrs(standard_name="air_temperature")
    with pytest.raises(fr.InputError, match=r"'air_temperature'.*'dew_point_temperature'"):
        call(forecast, weather[1].assign_attrs(standard_name="dew_point_temperature"))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("precipitation_amount", "precipitation_amount"),
        ("precipitation_amount", "unknown"),
        ("lwe_thickness_of_precipitation_amount", "thickness_of_rainfall_amount"),
        ("air_pressure_at_mean_sea_level", "air_pressure_at_sea_level"),
    ],
)
def test_standard_names_of_one_quantity_are_paired(ours, theirs):
    forecast, observation = amounts()
    paired = fr.pair(
        forecast.assign_attrs(standard_name=ours), observation.assign_attrs(standard_name=theirs)
    )
    np.testing.assert_array_equal(paired, observation)
