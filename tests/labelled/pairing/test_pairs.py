import numpy as np
import pandas as pd
import pytest
import xarray as xr
from xarray.testing import assert_allclose

import forecast_recal as fr
from forecast_recal import simulate


@pytest.fixture(scope="module")
def small():
    return simulate.temperature(times=50, leads=2, stations=2, members=10)


def results(forecast, observation, **options):
    """The plain values that pairing, scoring and recalibrating give."""
    issued = fr.fit(forecast, observation, method="emos", **options).predict(forecast, **options)
    assert all(issued[dim].variable.equals(forecast[dim].variable) for dim in forecast.dims[:-1])
    return [
        fr.pair(forecast, observation, **options).values,
        fr.crps(forecast, observation, **options).values,
        np.sort(issued.values),
    ]


@pytest.fixture(scope="module")
def expected(small):
    return results(*small)


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-8, equal_nan=False)


def test_each_case_gets_the_observation_of_its_valid_time(small):
    forecast, observation = small
    expected = observation.sel(time=forecast.time + forecast.lead_time)
    np.testing.assert_array_equal(fr.pair(forecast, observation), expected)


def test_a_case_without_an_observation_is_nan_and_stays(small):
    paired = fr.pair(small[0], small[1].drop_sel(time="2020-01-03").sel(station=["S02"]))
    assert paired.shape == (50, 2, 2)
    assert paired.count("time").values.tolist() == [[0, 49], [0, 49]]


@pytest.mark.parametrize(
    "names",
    [
        ("time", "step", "number"),
        ("forecast_reference_time", "forecast_period", "realization"),
        ("init", "lead", "member"),
        ("init_time", "prediction_timedelta", "number"),
        ("cutoff", "horizon", "sample"),
        ("Reference_Date", "Horizon", "Ensemble_Member"),
    ],
)
def test_every_producers_names_are_known(small, expected, names):
    forecast = small[0].rename(dict(zip(("time", "lead_time", "member"), names, strict=True)))
    assert_same(results(forecast, small[1]), expected)


def test_dims_names_what_detection_cannot(small, expected):
    forecast = small[0].rename(member="run", time="start", lead_time="ahead")
    with pytest.raises(fr.InputError, match="No member dimension"):
        fr.crps(forecast, small[1])
    dims = {"member": "run", "time": "start", "lead": "ahead"}
    assert_same(results(forecast, small[1], dims=dims), expected)


@pytest.mark.parametrize(
    ("values", "units"),
    [([24, 48], "hours"), ([1.0, 2.0], "days"), (np.int32([86400, 172800]), "s"), (np.uint8([24, 48]), "h")],
)
def test_leads_with_units_are_durations(small, expected, values, units):
    forecast = small[0].assign_coords(lead_time=("lead_time", values, {"units": units}))
    assert_same(results(forecast, small[1]), expected)


def test_plain_steps_need_observations_by_step(small, expected):
    forecast = small[0].assign_coords(lead_time=[1, 2])
    with pytest.raises(fr.InputError, match="plain steps"):
        fr.pair(forecast, small[1])
    observation = fr.pair(*small).assign_coords(lead_time=[1, 2]).isel(lead_time=[1, 0])
    assert_same(results(forecast, observation)[:2], expected[:2])
    model = fr.fit(forecast, observation)
    assert fr.crps(model.predict(forecast), observation).mean() < fr.crps(*small).mean()


@pytest.mark.parametrize("calendar", [None, "standard", "noleap", "360_day"])
def test_leads_in_months_follow_the_calendar(small, expected, calendar):
    options = {"calendar": calendar, "use_cftime": True} if calendar else {}
    months = xr.date_range("2001-01-01", periods=52, freq="MS", **options)
    forecast = small[0].assign_coords(time=months[:50], lead_time=("lead_time", [1, 2], {"units": "months"}))
    observation = small[1].assign_coords(time=months)
    found = results(forecast, observation)
    assert_same(found[:2], expected[:2])
    assert np.isfinite(found[2]).all()


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day", "julian"])
def test_cftime_calendars_count_their_own_days(small, expected, calendar):
    days = xr.date_range("2020-02-01", periods=52, calendar=calendar, use_cftime=True)
    forecast, observation = small[0].assign_coords(time=days[:50]), small[1].assign_coords(time=days)
    assert_same(results(forecast, observation)[:2], expected[:2])


def test_two_calendars_are_matched_by_date(small):
    days = xr.date_range("2020-02-27", periods=2, calendar="noleap", use_cftime=True)
    forecast = small[0].isel(time=[0, 1], lead_time=0, station=0).assign_coords(time=days)
    observation = xr.DataArray([28.0, 29.0, 1.0], {"time": pd.date_range("2020-02-28", periods=3)})
    assert fr.pair(forecast, observation).values.tolist() == [28, 1]


@pytest.mark.parametrize(
    "zones", [("UTC", None), ("Europe/Berlin", "America/New_York"), (None, "Asia/Kolkata")]
)
def test_time_zones_are_matched_as_instants(small, expected, zones):
    forecast, observation = (
        data.assign_coords(time=data.indexes["time"].tz_localize("UTC").tz_convert(zone))
        for data, zone in zip(small, zones, strict=True)
    )
    assert_same(results(forecast, observation), expected)


def test_times_decoded_from_fractions_of_a_day_match(small):
    noise = pd.to_timedelta(np.resize([-3, 0, 3], 52), "us")
    observation = small[1].assign_coords(time=small[1].indexes["time"] + noise)
    assert_allclose(fr.pair(small[0], observation), fr.pair(*small))


def test_fractions_of_years_match(small):
    years = 2000 + np.arange(52) / 12
    forecast = small[0].assign_coords(time=years[:50], lead_time=("lead_time", [1, 2], {"units": "months"}))
    observation = small[1].assign_coords(time=years.astype(np.float32))
    np.testing.assert_array_equal(fr.pair(forecast, observation), fr.pair(*small))


def test_an_offset_is_stated_and_a_shift_removes_it(small):
    observation = small[1].assign_coords(time=small[1].time + np.timedelta64(6, "h"))
    with pytest.raises(fr.InputError, match=r'6 hours.*pair\(shift="-6h"\) or --observation-shift -6h'):
        fr.pair(small[0], observation)
    assert_allclose(fr.pair(small[0], observation, shift="-6h"), fr.pair(*small))


def test_an_analysis_with_a_lead_of_zero_is_matched_on_valid_time(small):
    analysis = small[1].assign_coords(step=np.timedelta64(0, "h"))
    assert_allclose(fr.pair(small[0], analysis), fr.pair(*small))


def test_unlabelled_times_and_leads_are_not_guessed(small):
    forecast, observation = small
    with pytest.raises(fr.InputError, match="50 entries in the forecast and 52"):
        fr.crps(forecast.isel(lead_time=0, drop=True).drop_vars("time"), observation.drop_vars("time"))
    numbered = forecast.assign_coords(time=range(50)), observation.assign_coords(time=range(52))
    with pytest.raises(fr.InputError, match="leads have no labels"):
        fr.crps(numbered[0].drop_vars("lead_time"), numbered[1])


def test_one_site_does_not_stand_for_all(small):
    forecast, observation = small
    assert fr.pair(forecast, observation.sel(station="S02")).sel(station="S01").isnull().all()
    with pytest.raises(fr.InputError, match="has the dimension 'site'"):
        fr.pair(forecast, observation.sel(station=["S02"]).rename(station="site"))
    with pytest.raises(fr.InputError, match=r"'S01'.*'S02'"):
        fr.pair(forecast.sel(station="S01"), observation.sel(station="S02"))


def test_sites_are_matched_by_an_id_that_only_one_side_is_indexed_by(small):
    observation = (
        small[1].rename(station="index").assign_coords(index=[0, 1], station=("index", ["S01", "S02"]))
    )
    assert_allclose(fr.pair(small[0], observation.isel(index=[1, 0])), fr.pair(*small))


def test_swapped_arguments_are_noticed(small):
    with pytest.raises(fr.InputError, match="swapped"):
        fr.pair(small[1], small[0])


def test_grids_match_across_conventions_and_rounding():
    lat = np.arange(40, 60, 0.1)
    observation = xr.DataArray(np.arange(400.0).reshape(200, 2), {"lat": lat, "lon": [-10.0, 10.0]})
    forecast = observation.assign_coords(lat=np.arange(40, 60, 0.1, np.float32), lon=[350, 10])
    np.testing.assert_array_equal(fr.pair(forecast.expand_dims(member=2), observation), observation)


def test_long_station_numbers_match_exactly_and_as_text():
    forecast = xr.DataArray(np.zeros((2, 1)), {"station": [100000001.0, 100000002.0]}, ["station", "member"])
    paired = fr.pair(forecast, xr.DataArray([5.0], {"station": [100000002]}))
    np.testing.assert_array_equal(paired, [np.nan, 5])
    paired = fr.pair(forecast.assign_coords(station=[7, 8]), xr.DataArray([5.0], {"station": [b"8"]}))
    np.testing.assert_array_equal(paired, [np.nan, 5])


@pytest.fixture
def hindcast():
    """Simulated reforecasts laid out as EUPPBench's: 20 counted years beside 4 nominal issue times."""
    forecast, observation = simulate.temperature(times=80, leads=2, stations=2, members=11)
    both = xr.Dataset({"forecast": forecast, "observation": fr.pair(forecast, observation)})
    both = both.drop_vars("time").coarsen(time=4).construct(time=("year", "time"))
    both = both.rename(lead_time="step", member="number", station="station_id").expand_dims(surface=[0.0])
    both = both.assign_coords(year=range(1, 21), time=pd.date_range("2017-01-02", periods=4, freq="7D"))
    both = both.assign_coords(valid_time=both.time + both.step)
    return both.transpose("station_id", "time", "number", "year", "step", "surface")


def test_hindcast_years_are_training_cases(hindcast):
    forecast, observation = hindcast.forecast, hindcast.observation.isel(surface=0, drop=True)
    assert_allclose(fr.pair(forecast, observation.sortby("year", ascending=False)), hindcast.observation)
    model = fr.fit(forecast, observation)
    assert "year" not in model.summary().dims
    assert (model.summary().cases == 80).all()
    calibrated = model.predict(forecast)
    assert calibrated.dims == forecast.dims
    assert fr.crps(calibrated, observation).mean() < fr.crps(forecast, observation).mean()
    assert model.predict(forecast.isel(year=0, drop=True)).notnull().all()


def test_hindcast_years_find_a_plain_record_only_if_they_are_real_years(hindcast):
    days = pd.date_range("1997-01-01", "2017-12-31")
    record = xr.DataArray(days.strftime("%Y%m%d").astype(int), {"time": days})
    with pytest.raises(fr.InputError, match="hindcast years are a count"):
        fr.pair(hindcast.forecast, record)
    paired = fr.pair(hindcast.forecast.assign_coords(year=range(1997, 2017)), record)
    assert (paired.sel(year=2003, time="2017-01-09", step="2D") == 20030111).all()
