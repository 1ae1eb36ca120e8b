import numpy as np
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal import simulate

METHODS = ["anchored", "ckme", "emos", fr.EMOS(calendar=False), fr.Anchored(kernel=False)]
LOCAL = fr.Anchored(shared=False)


def mean_crps(forecast, observation):
    return fr.crps(forecast, observation).mean().item()


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_every_method_improves_and_leaves_its_input_alone(method):
    forecast, observation = simulate.temperature(times=1000, leads=2, stations=2)
    copies = forecast.copy(), observation.copy()
    calibrated = fr.fit(forecast[:730], observation, method=method).predict(forecast[735:])
    assert mean_crps(calibrated, observation) < 0.85 * mean_crps(forecast[735:], observation)
    xr.testing.assert_identical(forecast, copies[0])
    xr.testing.assert_identical(observation, copies[1])


@pytest.mark.parametrize("method", METHODS[:3])
@pytest.mark.parametrize(("factor", "offset"), [(1, 273.15), (1e9, 0), (1e-9, 0)])
def test_results_follow_a_change_of_units(weather, fitted, method, factor, offset):
    forecast, observation = (data * factor + offset for data in weather)
    expected = fitted(method=method).predict(weather[0])
    found = fr.fit(forecast, observation, method=method).predict(forecast)
    np.testing.assert_allclose((found - offset) / factor, expected, atol=1e-4)


@pytest.mark.parametrize("adaptive", [False, True])
def test_bounded_results_follow_a_change_of_units(adaptive):
    def recalibrated(factor):
        pair = [data * factor for data in simulate.rain(times=700)]
        return fr.fit(*pair, bounds=(0, None), adaptive=adaptive).predict(pair[0], history=pair) / factor

    np.testing.assert_allclose(recalibrated(1e-3), recalibrated(1), atol=1e-4)


def test_the_order_of_cases_and_members_does_not_matter(weather, fitted):
    forecast, observation = weather
    shuffled = forecast.isel(time=np.random.default_rng(0).permutation(200), member=slice(None, None, -1))
    found = fr.fit(shuffled.transpose(), observation).predict(forecast)
    xr.testing.assert_allclose(found, fitted().predict(forecast), atol=1e-5)


@pytest.mark.parametrize("method", METHODS[:3])
@pytest.mark.parametrize("bounds", [(0, None), (None, 100), (0, 100)])
def test_output_keeps_its_bounds_and_the_probability_on_them(method, bounds):
    rng = np.random.default_rng(0)
    signal = rng.normal(50, 45, (1500, 1))
    forecast = xr.DataArray(
        (signal + 10 + rng.normal(0, 8, (1500, 12))).clip(*bounds), dims=["time", "member"]
    )
    observation = xr.DataArray((signal[:, 0] + rng.normal(0, 20, 1500)).clip(*bounds), dims="time")
    members = fr.fit(forecast - 1e-6, observation, bounds=bounds, method=method).predict(
        forecast, members=100
    )
    xr.testing.assert_equal(members.clip(*bounds), members)
    for bound in set(bounds) - {None}:
        assert (members == bound).mean() == pytest.approx((observation == bound).mean().item(), abs=0.05)


def test_observations_well_outside_the_bounds_are_refused(weather):
    with pytest.raises(fr.InputError, match="outside the bounds"):
        fr.fit(*weather, bounds=(10, None))


@pytest.mark.parametrize("method", ["anchored", "emos"])
def test_a_record_forecast_gives_a_record(weather, fitted, method):
    forecast, observation = weather
    extreme = forecast[-1] - forecast[-1].mean("member") + forecast.max() + 15
    median = fitted(method=method).distribution(extreme).quantile(0.5)
    assert (median > observation.max() + 10).all()


def test_a_calibrated_forecast_is_left_nearly_alone():
    rng = np.random.default_rng(0)
    values = rng.normal(0, 5, (2500, 1)) + rng.lognormal(0, 0.4, (2500, 1)) * rng.normal(size=(2500, 51))
    forecast = xr.DataArray(values[:, 1:], {"time": np.arange(2500)}, ["time", "member"])
    observation = xr.DataArray(values[:, 0], {"time": np.arange(2500)})
    calibrated = fr.fit(forecast[:500], observation).predict(forecast[500:])
    assert mean_crps(calibrated, observation) < 1.005 * mean_crps(forecast[500:], observation)


def test_a_better_member_counts_for_more_and_may_go_missing(weather):
    forecast, observation = weather
    noise = np.random.default_rng(0).normal(3, 0.3, forecast.shape[:-1])
    forecast[..., 0] = fr.pair(forecast, observation) + noise
    model, test = fr.fit(forecast[:150], observation), forecast[155:]
    plain = fr.fit(forecast[:150], observation, method=fr.Anchored(member_terms=False, shared=False))
    assert mean_crps(model.predict(test), observation) < 0.6 * mean_crps(plain.predict(test), observation)
    absent, blank = (model.distribution(each) for each in (test[..., 1:], test.where(test.member > 0)))
    xr.testing.assert_allclose(absent.mean(), blank.mean(), atol=0.05)
    assert absent.std().mean() > 2 * model.distribution(test).std().mean()


@pytest.mark.parametrize("bias", [-273.15, -20, 5, 1e6])
def test_a_large_bias_does_no_harm(weather, fitted, bias):
    forecast, observation = weather
    found = mean_crps(fr.fit(forecast + bias, observation).predict(forecast + bias), observation)
    assert found < 1.01 * mean_crps(fitted().predict(forecast), observation)


@pytest.mark.parametrize("factor", [1e-3, 10])
def test_a_forecast_on_the_wrong_scale_is_still_used(factor):
    forecast, observation = simulate.rain()
    found, expected = (
        mean_crps(fr.fit(each, observation, bounds=(0, None)).predict(each), observation)
        for each in (forecast * factor, forecast)
    )
    assert found < 1.05 * expected


def test_covariates_of_both_kinds_are_used_and_then_required():
    forecast, observation, covariates = simulate.demand()
    forecast = forecast.isel(lead_time=[8, 18])
    covariates["holiday"] = covariates.holiday.astype(str)
    model, test = fr.fit(forecast[:500], observation, covariates=covariates), forecast[502:]
    informed, plain = (
        model.predict(test, covariates=covariates),
        fr.fit(forecast[:500], observation).predict(test),
    )
    assert mean_crps(informed, observation) < 0.85 * mean_crps(plain, observation)
    holiday = fr.pair(test, (covariates.holiday == "True").astype(float)) == 1
    assert (informed.mean("member") - plain.mean("member")).where(holiday).mean() < -300
    with pytest.raises(fr.InputError, match="needs the covariates"):
        model.predict(test)


def test_weekdays_count_in_the_given_time_zone():
    forecast, observation, _ = simulate.demand(times=300)
    forecast = forecast.isel(lead_time=slice(0, None, 3))
    sunday = observation.indexes["time"].tz_localize("UTC").tz_convert("Asia/Tokyo").day_of_week == 6
    observation = observation - 600 * sunday
    local, utc = (
        mean_crps(
            fr.fit(forecast, observation, pool="lead", timezone=zone, method="emos").predict(forecast),
            observation,
        )
        for zone in ("Asia/Tokyo", None)
    )
    assert local < 0.8 * utc


def test_pooling_learns_each_bias_and_serves_a_new_station():
    forecast, observation = simulate.temperature(times=45, leads=1, stations=40)
    forecast = forecast + xr.DataArray(np.linspace(-3, 3, 40), dims="station")
    with pytest.raises(fr.InputError, match="pool='station'"):
        fr.fit(forecast[:20], observation, method=LOCAL)
    model = fr.fit(forecast[:20].drop_sel(station="S01"), observation, pool="station")
    distribution = model.distribution(forecast[22:])
    bias = (distribution.mean() - fr.pair(forecast[22:], observation)).mean(["time", "lead_time"])
    assert abs(bias[1:]).mean() < 0.45
    assert distribution.std().sel(station="S01").mean() > 1.5 * distribution.std()[..., 1:].mean()


def test_an_independent_group_with_too_few_cases_passes_through_with_a_flag(weather, notes, assert_flags):
    forecast, observation = weather
    observation[20:, 0] = np.nan
    model = fr.fit(forecast, observation, method=LOCAL)
    assert notes().count("3 of 6 groups") == 1
    calibrated, summary = model.predict(forecast), model.summary()
    assert_flags(calibrated, simpler_forecast=calibrated.station == "S01")
    assert "too few cases, under 30" in summary.reason.sel(station="S01").values
    np.testing.assert_array_equal(calibrated.sel(station="S01"), forecast.sel(station="S01"))
    assert calibrated.recalibrated.all("lead_time").values.tolist() == [False, True]
    assert "3 of 6 from their own past errors" in repr(model)


@pytest.mark.parametrize("method", METHODS[:4], ids=str)
@pytest.mark.parametrize("kind", ["perfect", "constant forecast", "one wet day", "outlier"])
def test_degenerate_records_give_finite_forecasts(method, kind):
    forecast, observation = simulate.rain(times=60)
    if kind == "perfect":
        forecast = 0 * forecast + fr.pair(forecast, observation)
    elif kind == "constant forecast":
        forecast = 0 * forecast
    elif kind == "one wet day":
        observation = observation.copy(data=np.eye(60)[7])
    else:
        observation[7] = 5 * observation.max()
    calibrated = fr.fit(forecast, observation, method=method, bounds=(0, None)).predict(forecast)
    assert np.isfinite(calibrated).all()
    assert fr.crps(calibrated, observation).median() < 1.5


def test_a_dataset_takes_options_by_variable(weather):
    rain, rain_observed = simulate.rain(times=200)
    forecast = xr.Dataset({"rain": rain, "t2m": weather[0][:, 0, 0, :].reindex(member=rain.member)})
    observation = xr.Dataset({"rain": rain_observed, "t2m": weather[1][1:201, 0]})
    model = fr.fit(forecast, observation, bounds={"rain": (0, None)}, method={"t2m": "emos"})
    alone = fr.fit(rain, rain_observed, bounds=(0, None)).distribution(rain).mean()
    np.testing.assert_allclose(model.distribution(forecast.rain).mean(), alone)
    assert model.predict(forecast).t2m.attrs["recalibration_method"] == "emos"


@pytest.mark.parametrize("code", [-999, 9999.9, 1e20])
@pytest.mark.parametrize("side", [0, 1])
def test_a_code_for_missing_values_is_pointed_out(weather, code, side, notes):
    weather[side][17] = code
    fr.fit(*weather, method=LOCAL)
    assert f"({code:g}, " in notes()


@pytest.mark.parametrize(
    "options",
    [{"bounds": 0}, {"bounds": (1, 0)}, {"adaptive": "no"}, {"dims": "member"}, {"method": "best"}],
    ids=str,
)
def test_a_wrong_option_is_named(weather, options):
    with pytest.raises(fr.InputError, match=f"{next(iter(options))} is "):
        fr.fit(*weather, **options)
