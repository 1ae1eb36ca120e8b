"""CF's time series in which each station has times of its own."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr

DAY = np.timedelta64(1, "D")
DAYS = pd.date_range("2024-01-01", periods=4)
NAMES = ["Ulm", "Kiel", "Jena"]
ROWS = pd.DataFrame(
    [(0, 0, 1), (0, 2, 3), (0, 1, 2), (1, 1, 12), (1, 3, 14), (2, 0, 21)], columns=["number", "day", "value"]
)
EXPECTED = ROWS.pivot(index="day", columns="number", values="value").set_axis(NAMES, axis=1)
FORECAST = xr.DataArray(np.zeros((4, 3, 1)), {"time": DAYS, "station": sorted(NAMES), "member": [0]})
FORMS = ["contiguous", "indexed", "padded", "listed"]


def series(form, rows=ROWS):
    """As in CF's appendix H.2, with room for samples and a station that are yet to come."""
    sample = "obs"
    stations = {"name": ("station", [*NAMES, ""]), "lat": ("station", [48.4, 54.3, 50.9, np.nan])}
    if form == "contiguous":
        links = {"size": ("station", [*np.bincount(rows.number), np.nan], {"sample_dimension": "obs"})}
        rows = rows.reindex([*rows.index, -1])
    elif form == "indexed":
        rows = rows.reindex([*rows.index, -1]).sample(frac=1, random_state=0)
        links = {"index": ("obs", rows.number, {"instance_dimension": "station"})}
    elif form == "padded":
        sample, links = ("station", "obs"), {}
        table = rows.assign(obs=rows.groupby("number").cumcount()).pivot(index="number", columns="obs")
        rows = table.reindex(range(4))
    else:
        links = {}
        stations = {key: ("obs", np.array(values)[rows.number]) for key, (_, values) in stations.items()}
    days = rows["day"].to_numpy(float)
    variables = {
        "time": (sample, days, {"units": "days since 2024-01-01", "standard_name": "time", "bounds": "ends"}),
        "ends": ((*np.atleast_1d(sample).tolist(), "nv"), np.stack([days - 1, days], axis=-1)),
        "rain": (sample, rows["value"].to_numpy(float), {"coordinates": "time lat name", "valid_max": 50.0}),
    }
    dataset = xr.Dataset(stations | links | variables, attrs={"featureType": "timeSeries"})
    dataset["name"].attrs["cf_role"] = "timeseries_id"
    return dataset


@pytest.mark.parametrize("form", FORMS)
def test_each_value_keeps_its_station_and_time(tmp_path, form):
    series(form).to_netcdf(path := tmp_path / "a.nc")
    opened = fr.open_observation(path)
    assert opened.lat.values.tolist() == [48.4, 54.3, 50.9]
    np.testing.assert_array_equal(opened.ends_0, DAYS - DAY)
    fr.write(opened, tmp_path / "b.nc")
    for each in (opened, xr.load_dataset(path), fr.open_observation(tmp_path / "b.nc")):
        np.testing.assert_array_equal(fr.pair(FORECAST, each), EXPECTED[sorted(NAMES)])


def test_files_with_other_stations_and_times_are_joined(tmp_path):
    series("indexed", ROWS[ROWS.day < 2]).to_netcdf(tmp_path / "a.nc")
    series("indexed", ROWS[ROWS.day >= 2]).to_netcdf(tmp_path / "b.nc")
    np.testing.assert_array_equal(fr.pair(FORECAST, fr.open_observation(tmp_path)), EXPECTED[sorted(NAMES)])


def test_packed_values_outside_their_range_are_missing(tmp_path):
    dataset = series("contiguous")
    dataset.rain.attrs["valid_max"] = np.int16(130)
    packing = {"dtype": "i2", "scale_factor": 0.1, "_FillValue": -1}
    dataset.assign(wind=dataset.rain * 2).to_netcdf(tmp_path / "a.nc", encoding={"rain": packing})
    paired = fr.pair(FORECAST, fr.open_observation(tmp_path / "a.nc", "rain"))
    np.testing.assert_array_equal(paired, EXPECTED[EXPECTED < 13][sorted(NAMES)])


@pytest.mark.parametrize(
    ("dataset", "cause"),
    [
        (series("indexed", ROWS.replace({"day": {3: 1}})), "'Kiel' has the time 2024-01-02T00:00 twice"),
        (series("indexed", ROWS.replace({"number": {2: 4}})), "past its end"),
        (series("contiguous").isel(obs=slice(3)), "past its end"),
        (series("contiguous").assign_attrs(featureType="trajectory"), "ragged.*trajectory"),
    ],
    ids=["repeat", "index", "counts", "trajectory"],
)
def test_what_cannot_be_laid_out_is_refused(tmp_path, dataset, cause):
    dataset.to_netcdf(tmp_path / "a.nc")
    with pytest.raises(fr.InputError, match=cause):
        fr.open_observation(tmp_path / "a.nc")


def test_an_array_that_has_lost_its_stations_gets_no_advice_to_drop_them():
    with pytest.raises(fr.InputError, match="open_observation") as refusal:
        fr.pair(FORECAST, xr.decode_cf(series("contiguous")).rain)
    assert "drop" not in str(refusal.value)


@pytest.mark.parametrize("form", FORMS)
def test_stations_without_a_common_time_stay_apart(tmp_path, form):
    series(form, ROWS.iloc[[1, 4, 5]]).to_netcdf(tmp_path / "a.nc")
    opened = fr.open_observation(tmp_path / "a.nc")
    assert opened.lat.dims == ("station",)
    np.testing.assert_array_equal(fr.pair(FORECAST, opened).sel(station="Kiel"), [np.nan] * 3 + [14])
