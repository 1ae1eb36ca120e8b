"""What the numbers and the dimensions of a NetCDF file stand for."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr


def save(path, stored, fill=None, **attrs):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", len(stored))
        variable = file.createVariable("value", stored.dtype, "time", fill_value=fill)
        variable[:] = stored
        variable.setncatts(attrs)
    return path


@pytest.mark.parametrize("opened", [fr.open_observation, xr.load_dataarray])
@pytest.mark.parametrize(
    ("stored", "fill", "expected"),
    [
        (np.uint8([0, 255]), None, [0, 255]),
        (np.int8([0, -127]), None, [0, 127]),
        (np.uint8([0, 255]), 255, [0, np.nan]),
        (np.int16([0, -32767]), None, [0, np.nan]),
    ],
)
def test_bytes_have_no_default_fill_value(tmp_path, opened, stored, fill, expected):
    zero = xr.DataArray(np.zeros((2, 1)), dims=["time", "member"])
    np.testing.assert_array_equal(fr.crps(zero, opened(save(tmp_path / "a.nc", stored, fill))), expected)


@pytest.mark.parametrize("opened", [fr.open_observation, xr.load_dataarray])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
@pytest.mark.parametrize(("stored", "shift"), [(np.int16, 0), (np.int16, 32000), (np.int32, 0)])
def test_a_packed_reading_on_a_threshold_is_not_over_it(tmp_path, opened, kind, stored, shift):
    tenths = np.arange(200)
    packing = {"scale_factor": kind(0.1), "add_offset": kind(shift / 10)}
    gauge = opened(save(tmp_path / "a.nc", stored(tenths - shift), **packing))
    never = xr.DataArray(np.full((200, 1), -1.0), dims=["time", "member"])
    for inclusive, relation in ((False, np.greater), (True, np.greater_equal)):
        found = fr.brier_score(never, gauge, threshold=tenths / 10, inclusive=inclusive)
        np.testing.assert_array_equal(found.transpose("time", ...), relation(tenths[:, None], tenths))


def test_values_that_outlive_their_packing_are_kept(tmp_path):
    gauge = xr.load_dataarray(save(tmp_path / "a.nc", np.int16([3, 4]), scale_factor=0.1))
    zero = xr.DataArray(np.zeros((2, 1)), dims=["time", "member"])
    assert fr.crps(zero, gauge.copy(data=[0.301, 0.04])).values.tolist() == [0.301, 0.04]


@pytest.mark.parametrize(
    ("dims", "has_places"),
    [(("nlat", "nlon"), False), (("nlat", "nlon"), True), (("a", "b"), True), (("NY", "NX"), False)],
)
def test_a_point_forecast_on_a_grid_gets_one_member(tmp_path, dims, has_places):
    coords = {"time": pd.date_range("2024", periods=2), "lead": pd.to_timedelta(["1D"])}
    dataset = xr.Dataset({"sst": (("time", "lead", *dims), np.ones((2, 1, 2, 2)))}, coords)
    if has_places:
        dataset["TLAT"] = (dims, [[0.0, 0], [1, 1]], {"units": "degrees_north"})
        dataset["TLONG"] = (dims, [[0.0, 1], [0, 1]], {"units": "degrees_east"})
    dataset.to_netcdf(tmp_path / "a.nc")
    assert fr.open_forecast(tmp_path / "a.nc").dims == ("time", "lead", *dims, "member")
    with pytest.raises(fr.InputError, match='"NAME"'):
        fr.crps(dataset.set_coords(set(dataset) - {"sst"}).sst, 1.0)


@pytest.mark.parametrize("opened", [fr.open_observation, xr.load_dataarray])
@pytest.mark.parametrize("attrs", [{"_Unsigned": "true"}, {"valid_range": np.int16([0, 255])}])
def test_signed_bytes_may_stand_for_unsigned_ones(tmp_path, opened, attrs):
    path = save(tmp_path / "a.nc", np.uint8([0, 129, 255]).view(np.int8), **attrs)
    zero = xr.DataArray(np.zeros((3, 1)), dims=["time", "member"])
    assert fr.crps(zero, opened(path)).values.tolist() == [0, 129, 255]
