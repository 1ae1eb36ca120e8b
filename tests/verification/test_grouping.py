"""Means with weights, by the calendar, and at thresholds."""

import numpy as np
import pandas as pd
import properscoring
import pytest
import xarray as xr

import forecast_recal as fr

SPACE = ["latitude", "longitude"]


@pytest.fixture(scope="module")
def globe():
    rng = np.random.default_rng(0)
    coords = {
        "time": pd.date_range("2020", periods=20),
        "latitude": np.arange(80, -81, -20),
        "longitude": [0, 90],
    }
    observation = xr.DataArray(rng.normal(size=(20, 9, 2)), coords) * (
        1 + abs(coords["latitude"][:, None]) / 30
    )
    return xr.zeros_like(observation).expand_dims(member=5, axis=-1) + rng.normal(
        size=(20, 9, 2, 5)
    ), observation


def test_area_weights_are_the_cosine_of_latitude(globe):
    forecast, observation = globe
    cosine = np.cos(np.radians(forecast.latitude))
    expected = fr.crps(forecast, observation).weighted(cosine).mean().item()
    for weights in ("area", cosine[::-1]):
        found = fr.evaluate(forecast, observation, pool=SPACE, weights=weights).squeeze()
        assert (found.crps, found["count"]) == (pytest.approx(expected), 360)
        assert found.bias == pytest.approx(
            (forecast.mean("member") - observation).weighted(cosine).mean().item()
        )
    assert fr.compare(
        forecast, forecast + 1, observation, pool=SPACE, weights="area"
    ).score_a == pytest.approx(expected)


def test_a_grid_with_two_dimensional_places_has_the_same_areas(globe):
    flat = fr.evaluate(*globe, pool=SPACE, weights="area").crps
    places = dict(zip(SPACE, xr.broadcast(globe[0].latitude, globe[0].longitude / 10), strict=True))
    coords = {name[:3]: (("y", "x"), each.values) for name, each in places.items()}
    bent = [each.drop_vars(SPACE).rename(latitude="y", longitude="x").assign_coords(coords) for each in globe]
    np.testing.assert_allclose(fr.evaluate(*bent, pool=["y", "x"], weights="area").crps, flat, rtol=0.01)


def test_a_mean_over_latitudes_is_by_area_unless_equal_weights_are_asked_for(globe):
    scores = fr.crps(*globe).transpose("latitude", ...).values.mean(axis=(1, 2))
    by_area = np.average(scores, weights=np.cos(np.radians(globe[0].latitude.values)))
    for options, expected in (({}, by_area), ({"weights": "equal"}, scores.mean())):
        assert fr.evaluate(*globe, pool=SPACE, **options).crps.item() == pytest.approx(expected)
        assert fr.compare(globe[0], *globe, pool=SPACE, **options).score_a == pytest.approx(expected)
    np.testing.assert_allclose(fr.evaluate(*globe, pool="longitude").crps.squeeze(), scores)


def test_stations_count_equally_wherever_they_lie(weather):
    places = {"latitude": ("station", [0.0, 80]), "longitude": ("station", [10.0, 20])}
    found = fr.evaluate(*(each.assign_coords(places) for each in weather), pool=["lead", "station"])
    assert found.crps.item() == pytest.approx(fr.crps(*weather).mean())


def test_a_site_without_a_weight_is_left_out_with_a_note(weather, caplog):
    weights = xr.DataArray([1, np.nan], [weather[0].station])
    found = fr.evaluate(*weather, pool=["lead", "station"], weights=weights)
    assert found.crps.item() == pytest.approx(fr.crps(*weather).isel(station=0).mean())
    assert "50.0% of the cases have no weight" in caplog.text


@pytest.mark.parametrize("histogram", [fr.rank_histogram, fr.pit_histogram])
def test_a_weight_of_two_is_a_site_taken_twice(weather, histogram):
    by_site = histogram(*weather)
    found = histogram(*weather, pool="station", weights=xr.DataArray([2, 1], [weather[0].station]))
    np.testing.assert_allclose(found, (2 * by_site[:, 0] + by_site[:, 1]) * 2 / 3)


@pytest.mark.parametrize("weights", ["area", "cosine", xr.DataArray([1, -1], dims="station")], ids=type)
def test_weights_that_cannot_be_used_are_refused(weather, weights):
    with pytest.raises(fr.InputError, match="eight"):
        fr.evaluate(*weather, pool="station", weights=weights)


@pytest.mark.parametrize("part", ["season", "month", "hour", "year"])
def test_by_groups_on_the_valid_time(part):
    forecast, observation = fr.simulate.temperature(times=400, leads=2, stations=1)
    forecast = forecast.assign_coords(lead_time=pd.to_timedelta([24, 60], "h"))
    observation = observation.resample(time="12h").ffill()
    scores = fr.crps(forecast, observation).squeeze("station")
    labels = getattr((scores.time + scores.lead_time).dt, part).rename(part)
    found = fr.evaluate(forecast, observation, by=part, pool=["lead", "station"]).isel(forecast=0)
    np.testing.assert_allclose(found.crps, scores.groupby(labels).mean().sel({part: found[part]}))
    assert found["count"].sum() == scores.count()


def test_two_parts_leave_their_empty_combinations_empty():
    found = fr.evaluate(
        *fr.simulate.temperature(times=400, leads=1, stations=1), by=["year", "season"]
    ).squeeze()
    assert found.season.values.tolist() == ["DJF", "MAM", "JJA", "SON"]
    assert found["count"].sel(year=2021).values.tolist() == [35, 0, 0, 0]
    assert found.crps.sel(year=2021, season="JJA").isnull()


@pytest.mark.parametrize(("inclusive", "frequency"), [(False, 0.5), (True, 1.0)])
def test_a_value_on_the_threshold_counts_only_if_inclusive(inclusive, frequency):
    forecast = xr.DataArray(np.float32([[0, 0.1], [0.1, 0.1]]), dims=["time", "member"])
    forecast[0, 1], observation = 3, xr.DataArray(np.float32([0.1, 2]), dims="time")
    expected = np.mean((np.array([0.5, inclusive]) - [inclusive, 1]) ** 2)
    assert fr.brier_score(forecast, observation, threshold=0.1, inclusive=inclusive).mean() == expected
    found = fr.evaluate(forecast, observation, threshold=[0.1], inclusive=inclusive).squeeze()
    assert (found.event_frequency, found.brier_score) == (frequency, expected)


@pytest.mark.parametrize(("lower", "upper"), [(12, np.inf), (-np.inf, 5), (5, 12), (-np.inf, np.inf)])
def test_the_threshold_weighted_crps_is_properscorings_crps_of_the_clipped_values(weather, lower, upper):
    forecast, observed = weather[0], fr.pair(*weather)
    expected = properscoring.crps_ensemble(*(each.values.clip(lower, upper) for each in (observed, forecast)))
    np.testing.assert_allclose(
        fr.threshold_weighted_crps(*weather, lower=lower, upper=upper), expected, atol=1e-10
    )


def land_only(error):
    is_land = (error.latitude > 0) & (error.longitude < 240) | (error.longitude < 40)
    return error.where(is_land).stack(point=SPACE).dropna("point").reset_index("point")


@pytest.mark.parametrize("subset", [land_only, lambda error: error.isel(latitude=abs(error.latitude) >= 30)])
def test_points_that_were_left_out_give_no_area_to_their_neighbours(subset):
    coords = {"time": [0], "latitude": np.arange(-88.0, 89, 2), "longitude": np.arange(0.0, 360, 10)}
    error = xr.DataArray(np.zeros((1, 89, 36)), coords)
    error = subset(error + 2 + np.sin(np.radians(error.latitude)) + abs(error.latitude) / 30)
    found = fr.evaluate(error.expand_dims(member=2), 0 * error, pool=error.dims[1:], weights="area")
    assert found.crps.item() == pytest.approx(error.weighted(np.cos(np.radians(error.latitude))).mean())
