"""Places that lend each other strength, on simulated fields whose truth is known."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal import simulate


@pytest.fixture(scope="module")
def hindcast():
    return simulate.seasonal(years=24)


def test_a_hindcast_keeps_its_anomalies_where_they_have_skill_and_else_issues_climatology(hindcast):
    forecast, observation = hindcast
    issued, raw = (
        each.mean("member") for each in (fr.fit(forecast, observation).predict(forecast), forecast)
    )
    kept = xr.cov(issued, raw, "time") / raw.var("time", ddof=1)
    assert kept.sel(lat=slice(-10, 10)).mean() > 0.6
    assert abs(kept.where(abs(kept.lat) > 45).mean()) < 0.25


def test_a_replay_counts_each_group_once(hindcast):
    forecast, observation = (each.isel(lat=[0, 1], lon=[0, 1, 2]) for each in hindcast)
    with pytest.raises(fr.InputError, match="fitted: 6 with too few"):
        fr.cross_validate(forecast, observation, method="emos")


def test_a_model_of_a_grid_says_how_to_get_a_list_of_places(hindcast):
    forecast, observation = (each.isel(lat=[0, 1], lon=[0, 1, 2]) for each in hindcast)
    places = xr.DataArray([0, 1], dims="station")
    with pytest.raises(fr.InputError, match="at_sites"):
        fr.fit(forecast, observation).predict(forecast.isel(lat=places, lon=places))


def true_bias(latitude, longitude):
    """Hills and hollows, which no straight line follows."""
    return 2 * np.sin(2 * latitude) * np.cos(2 * longitude)


def stations(*, is_smooth=True):
    rng = np.random.default_rng(0)
    coords = {
        "time": pd.date_range("2024-01-01", periods=60),
        "station": [f"s{k:03}" for k in range(150)],
        "latitude": ("station", rng.uniform(45, 49, 150)),
        "longitude": ("station", rng.uniform(-124, -120, 150)),
    }
    truth = xr.DataArray(rng.normal(10, 4, (60, 150)), coords, ["time", "station"])
    bias = true_bias(truth.latitude, truth.longitude) if is_smooth else rng.normal(size=150)
    forecast = (truth - bias).expand_dims(member=5, axis=-1) + rng.normal(size=(60, 150, 5))
    return forecast, truth + rng.normal(size=truth.shape)


def correction(model, forecast):
    return (model.predict(forecast).mean("member") - forecast.mean("member")).mean("time")


@pytest.mark.parametrize("pool", [(), "station"])
@pytest.mark.parametrize("is_in_training", [False, True])
def test_a_site_without_observations_gets_the_bias_of_those_near_it(pool, is_in_training, flagged):
    forecast, observation = stations()
    model = fr.fit(forecast if is_in_training else forecast[:, 30:], observation[:, 30:], pool=pool)
    found, wanted = correction(model, forecast[:, :30]), true_bias(forecast.latitude, forecast.longitude)[:30]
    assert (found - wanted).std() < 0.55 * wanted.std()
    assert (flagged(model.predict(forecast[:1]), "new_site") == (forecast.station < "s030")).all()


def test_biases_without_a_pattern_are_not_lent():
    forecast, observation = stations(is_smooth=False)
    assert correction(fr.fit(forecast[:, 30:], observation), forecast[:, :30]).std() < 0.3


def test_a_site_learns_from_those_at_its_own_height():
    forecast, observation = stations(is_smooth=False)
    height = xr.DataArray(np.resize([0.0, 1000.0, 2000.0], 150), dims="station")
    forecast = (forecast + 4 * (height == 1000)).assign_coords(elevation=height)
    found = correction(fr.fit(forecast[:, 30:], observation), forecast[:, :30])
    assert found[1::3].mean() < found[::3].mean() - 2.5


@pytest.mark.parametrize("pool", [(), "station"])
def test_a_model_of_stations_gives_smooth_members_on_a_grid_with_other_names_and_longitudes(pool):
    forecast, observation = stations()
    model = fr.fit(forecast.mean("member").expand_dims(member=[0]), observation, pool=pool)
    coords = {
        "time": forecast.time.values[-2:],
        "lat": np.linspace(45.2, 48.8, 60),
        "lon": np.linspace(236.2, 239.8, 50),
    }
    grid = xr.DataArray(np.linspace(10, 10.01, 6000).reshape(2, 60, 50), coords).expand_dims(member=[0])
    members = model.predict(grid)
    assert members.dims == grid.dims
    assert xr.corr(members.mean(["member", "time"]), true_bias(grid.lat, grid.lon - 360)) > 0.9
    departure = members - members.mean("member")
    assert departure.diff("lat").std() < 0.6 * departure.std()
    xr.testing.assert_allclose(model.predict(grid.chunk(lat=25, time=1)).compute(), members)
    xr.testing.assert_allclose(model.predict(grid.isel(lat=[3], lon=[4])), members.isel(lat=[3], lon=[4]))


def test_a_lazy_backtest_serves_a_site_without_observations_as_one_in_memory():
    forecast, observation = (each[:, :40] for each in stations())
    forecast = forecast.assign_coords(lead_time=pd.Timedelta(0))
    options = {"start": "2024-02-20", "refit_every": "30D"}
    lazy, eager = (
        fr.backtest(each, observation[:, 1:], **options) for each in (forecast.chunk(station=15), forecast)
    )
    xr.testing.assert_allclose(lazy.compute(), eager)
