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
def test_a_large_additive_bias_without_units_is_fitted_away(weather, fitted, bias):
    forecast, observation = map(unstated, weather)
    found = fr.fit(forecast + bias, observation, method="emos").predict(forecast + bias)
    expected = fitted(method="emos").predict(weather[0])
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


CALLS = {
    "crps": fr.crps,
    "lazy": lambda forecast, gauge: fr.crps(forecast.chunk(time=100), gauge).compute(),
    "evaluate": fr.evaluate,
    "ranks": fr.rank_histogram,
    "fit": lambda forecast, gauge: fr.fit(forecast, gauge, method="emos", bounds=(0, None)),
}


def rain(leads=4):
    rng, stamps = np.random.default_rng(0), pd.date_range("2020", periods=810, freq="6h")
    gauge = xr.DataArray(rng.gamma(0.5, 4, 810) * (rng.random(810) < 0.5), {"time": stamps})
    coords = {"time": stamps[:800:4], "lead": pd.to_timedelta(6 * np.arange(1, leads + 1), "h")}
    noise = xr.DataArray(rng.gamma(4, 0.25, (200, leads, 5)), coords, ["time", "lead", "member"])
    return (fr.pair(noise, gauge) + 0.1) * noise, gauge


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_either_side_is_refused_by_every_call(call):
    forecast, gauge = rain()
    call(forecast, gauge)
    for side, given in (
        ("forecast", (forecast.cumsum("lead"), gauge)),
        ("observation", (forecast, gauge.cumsum())),
    ):
        with pytest.raises(fr.InputError, match=f"The {side} seems to be a running total"):
            call(*given)


def test_few_leads_resets_and_any_order_are_refused():
    forecast, gauge = rain()
    by_month = gauge.groupby("time.month").map(xr.DataArray.cumsum)
    for given in (
        (forecast[:, :2].cumsum("lead"), gauge),
        (forecast.cumsum("lead")[:, ::-1], gauge),
        (forecast[:, 0], gauge.cumsum()),
        (forecast, by_month),
    ):
        with pytest.raises(fr.InputError, match="running total"):
            fr.crps(*given)


def test_the_advice_for_either_side_gives_the_score_of_the_amounts():
    forecast, gauge = rain()
    expected = fr.crps(forecast, gauge)
    with pytest.raises(fr.InputError, match="deaccumulate"):
        fr.crps(forecast.cumsum("lead"), gauge)
    np.testing.assert_allclose(fr.crps(fr.deaccumulate(forecast.cumsum("lead")), gauge), expected, atol=1e-9)
    with pytest.raises(fr.InputError, match=r"\.diff"):
        fr.crps(forecast, gauge.cumsum())
    np.testing.assert_allclose(fr.crps(forecast, gauge.cumsum().diff("time")), expected, atol=1e-9)


def test_what_looks_like_a_total_is_scored_once_both_sides_state_their_periods():
    def with_periods(data, dim):
        ends = data[dim].values
        dataset = xr.Dataset({"y": data, "b": ((dim, "nv"), np.c_[ends - np.timedelta64(6, "h"), ends])})
        return dataset.assign_coords({dim: dataset[dim].assign_attrs(bounds="b")})

    forecast, gauge = rain()
    rising = forecast[..., :1].cumsum("lead")
    with pytest.raises(fr.InputError, match="state those on both sides"):
        fr.crps(rising, gauge)
    found = fr.crps(with_periods(rising, "lead"), with_periods(gauge, "time"))
    np.testing.assert_allclose(found.y, abs(rising[..., 0] - fr.pair(rising, gauge)))


def test_totals_on_both_sides_a_bias_and_a_trend_are_not():
    forecast, gauge = rain()
    fr.crps(forecast.cumsum("lead"), fr.pair(forecast, gauge).cumsum("lead"))
    fr.crps(5 * forecast, gauge)
    fr.crps(forecast * 0 + 100 + xr.DataArray(np.arange(4.0), dims="lead"), gauge + 100)


def test_a_high_forecast_that_creeps_up_along_the_lead_is_no_running_total():
    rng = np.random.default_rng(0)
    coords = {"time": pd.date_range("2020", periods=8), "lead_time": pd.to_timedelta([1, 2, 3], "D")}
    coords |= {"item": np.arange(100)}
    sold = xr.DataArray(rng.poisson(0.3, (8, 3, 100)).astype(float), coords)
    forecast = xr.ones_like(sold) * xr.DataArray([1, 1.01, 1.02], dims="lead_time")
    assert np.isfinite(fr.crps(forecast.expand_dims(member=[0]), sold)).all()


def test_a_forecast_that_rises_all_morning_as_the_sunshine_does_is_no_running_total():
    rng = np.random.default_rng(0)
    coords = {"time": pd.date_range("2020", periods=200), "lead": pd.to_timedelta(range(6, 12), "h")}
    clear_sky = xr.DataArray(np.tile(np.sin(np.linspace(0.2, 1.5, 6)), (200, 1)), coords)
    forecast, observation = 0.6 * clear_sky, clear_sky * rng.uniform(0.2, 1, clear_sky.shape)
    np.testing.assert_allclose(
        fr.crps(forecast.expand_dims(member=1), observation), abs(forecast - observation)
    )
