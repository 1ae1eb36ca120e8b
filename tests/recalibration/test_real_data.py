import numpy as np
import pytest
import xarray as xr

import forecast_recal as fr


def split(data):
    cut = int(0.7 * data.sizes["time"])
    train, test = data.isel(time=slice(cut)), data.isel(time=slice(cut, None))
    return train.forecast, train.observation.where(train.time + train.lead_time <= test.time[0]), test


def test_ckme_improves_ecmwf_temperature(real, flagged):
    forecast, observation, test = split(real("magdeburg_t2m"))
    calibrated = fr.fit(forecast, observation, method="ckme").predict(test.forecast, members=100)
    assert (flagged(calibrated, "missing_input") == test.forecast.isnull().any("member")).all()
    assert (fr.evaluate({"raw": test.forecast, "ckme": calibrated}, test.observation).skill[1].mean()) > 0.11


def test_rain_keeps_its_share_of_dry_days(real):
    forecast, observation, test = split(real("frankfurt_rain"))
    members = fr.fit(forecast, observation, bounds=(0, None)).predict(test.forecast)
    assert members.min() == 0
    assert (members == 0).mean() == pytest.approx((test.observation == 0).mean().item(), abs=0.05)


def test_pooled_stations_beat_emos_with_a_bias_for_each(real):
    data = real("pnw_t2m_stations")
    model = fr.fit(data.forecast.isel(time=slice(36)), data.observation, pool="station")
    assert fr.crps(model.predict(data.forecast.isel(time=slice(38, None))), data.observation).mean() <= 1.57


def test_textbook_emos_reaches_the_published_score(real):
    data = real("innsbruck_rain3d").isel(lead_time=0)
    data = data.isel(time=data.forecast.std("member") > 0)
    valid = data.time + data.lead_time
    train, test = (
        data.isel(time=part) for part in (valid < np.datetime64("2004-12"), valid >= np.datetime64("2005"))
    )
    assert (train.sizes["time"], test.sizes["time"]) == (1775, 3153)
    model = fr.fit(train.forecast, train.observation, method=fr.EMOS(calendar=False), bounds=(0, None))
    score = fr.crps(model.predict(test.forecast, members=100) ** 0.5, test.observation**0.5)
    assert score.mean() == pytest.approx(0.875, abs=0.005)


@pytest.mark.parametrize(
    ("name", "shared"),
    [("epex_price_de", True), ("nyiso_load_lagged", False)],  # The network meets the load in the next test.
)
def test_trajectories_beat_the_raw_ensemble_and_shuffled_margins(real, name, shared):
    forecast, observation, test = split(real(name).isel(lead_time=slice(24)))
    members = fr.fit(forecast, observation, method=fr.Anchored(shared=shared)).predict(test.forecast)
    shuffled = members.copy(
        data=np.random.default_rng(0).permuted(members, axis=members.get_axis_num("member"))
    )
    forecasts = {"ours": members, "raw": test.forecast, "shuffled": shuffled}
    ours, *others = fr.evaluate(forecasts, test.observation, over="lead").energy_score.values
    assert ours < min(others)


def test_a_point_forecast_of_demand_covers_the_daily_total(real):
    forecast, observation, test = split(real("nyiso_load_lagged").isel(member=[0], lead_time=slice(24)))
    members = fr.fit(forecast, observation).predict(test.forecast)
    days = (
        xr.Dataset({"members": members, "truth": test.observation})
        .sum("lead_time", skipna=False)
        .dropna("time")
    )
    low, high = days.members.quantile([0.1, 0.9], "member")
    assert 0.72 <= ((low <= days.truth) & (days.truth <= high)).mean() <= 0.88


@pytest.mark.parametrize("pool", ["station", ("station", "lead")])
@pytest.mark.parametrize("times", [1, 2, 3])
def test_one_day_of_pooled_wind_does_no_harm_at_new_stations(real, pool, times):
    data = real("meps_wind")
    train, test = (
        data.isel(time=slice(times), station=slice(0, None, 2)),
        data.isel(time=[3], station=slice(1, None, 2)),
    )
    members = fr.fit(train.forecast, train.observation, bounds=(0, None), pool=pool).predict(test.forecast)
    assert fr.crps(members, test.observation).mean() < 0.95 * fr.crps(test.forecast, test.observation).mean()
    assert members.max() < 2 * test.forecast.max()
