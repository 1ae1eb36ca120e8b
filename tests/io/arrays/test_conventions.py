"""What CF says of missing values, bounds, grids and attributes."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal import simulate

PACKED = {"scale_factor": 0.01, "add_offset": 273.15}


@pytest.mark.parametrize(
    ("kind", "attrs", "stored"),
    [
        ("f4", {"valid_range": np.float32([0, 50])}, [0, 50, -1, 51]),
        ("f8", {"valid_min": 0.1}, [0.1, 0.09, 7, 8]),
        ("i2", PACKED, [1, 2, 3, -32766]),
        ("i2", PACKED | {"valid_range": np.int16([-5, 5])}, [-5, 5, -6, 6]),
        ("i2", {"scale_factor": np.float32(-0.1), "valid_max": np.int16(7)}, [6, 7, 8, 9]),
        ("i4", {}, [1, 2, 3, 4]),
        ("u2", {"scale_factor": 0.1}, [1, 2, 3, 4]),
        (
            "i1",
            {"_Unsigned": "true", "valid_range": np.int8([1, -56]), "_FillValue": np.int8(-1)},
            [0, 1, -56, -55],
        ),
    ],
)
def test_what_the_netcdf_library_masks_is_missing(tmp_path, kind, attrs, stored):
    with netCDF4.Dataset(path := tmp_path / "a.nc", "w") as file:
        file.createDimension("time", 5)
        file.createVariable("time", "i4", "time")[:] = range(5)
        variable = file.createVariable("y", kind, "time", fill_value=attrs.get("_FillValue"))
        variable.setncatts({key: value for key, value in attrs.items() if key != "_FillValue"})
        variable.set_auto_maskandscale(False)
        variable[:4] = stored
    with netCDF4.Dataset(path) as file:
        expected = file["y"][:].astype(float).filled(np.nan)
    assert np.isnan(expected[-1])
    np.testing.assert_allclose(fr.open_observation(path), expected, rtol=1e-6)
    forecast, opened = (
        xr.DataArray(np.zeros((5, 1)), {"time": range(5), "member": [0]}),
        xr.load_dataarray(path),
    )
    for each in (opened, opened.chunk()):
        np.testing.assert_allclose(fr.pair(forecast, each), expected, rtol=1e-6)


def test_computed_values_outside_their_valid_range_are_refused_and_those_inside_are_kept(weather):
    forecast, observation = weather
    ranged = observation.assign_attrs(valid_max=10)
    with pytest.raises(fr.InputError, match="valid range"):
        fr.pair(forecast, ranged)
    expected = fr.pair(forecast, observation)
    np.testing.assert_array_equal(
        fr.pair(forecast, ranged.where(ranged <= 10)), expected.where(expected <= 10)
    )


@pytest.fixture(scope="module")
def projected(tmp_path_factory):
    """A simulated forecast's file on a projected grid, its observation, and their model."""
    forecast, observation = (
        each.rename(station="x").assign_coords(x=[0.0, 2.0])
        for each in simulate.temperature(times=60, leads=2, stations=2, members=5)
    )
    forecast.x.attrs = {"standard_name": "projection_x_coordinate", "units": "km", "bounds": "x_bnds"}
    forecast = forecast.assign_attrs(
        grid_mapping="crs", standard_name="air_temperature", cell_methods="time: mean"
    )
    further = {
        "x_bnds": (("x", "nv"), [[-1.0, 1], [1, 3]]),
        "crs": ((), 0, {"grid_mapping_name": "transverse_mercator"}),
    }
    dataset = xr.Dataset({"tas": forecast, **further}, attrs={"license": "CC0", "history": "simulated"})
    dataset.to_netcdf(path := tmp_path_factory.mktemp("projected") / "a.nc")
    return path, observation, fr.fit(dataset, observation, method="emos")


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
@pytest.mark.parametrize(
    "opener", [fr.open_forecast, xr.load_dataset, lambda path: xr.load_dataset(path, decode_coords="all")]
)
def test_output_keeps_bounds_grid_mapping_and_global_attributes(projected, tmp_path, opener, suffix):
    path, _, model = projected
    fr.write(model.predict(opener(path)), tmp_path / f"b{suffix}")
    stored = xr.load_dataset(tmp_path / f"b{suffix}")
    assert stored[stored.x.attrs["bounds"]].values.tolist() == [[-1, 1], [1, 3]]
    assert stored[stored.tas.attrs["grid_mapping"]].attrs["grid_mapping_name"] == "transverse_mercator"
    assert set(stored.data_vars) == {"tas", "x_bnds", "crs"}
    assert stored.attrs["license"] == "CC0"
    assert stored.attrs["history"].startswith("simulated\n")


def test_products_say_what_they_are(projected, tmp_path):
    path, observation, model = projected
    forecast = fr.open_forecast(path)
    spread = model.distribution(forecast).std()
    assert spread.attrs["cell_methods"] == "time: mean realization: standard_deviation"
    products = [
        model.distribution(forecast).quantile([0.5]),
        model.distribution(forecast).cdf([0]),
        fr.crps(forecast, observation),
    ]
    for product in products:
        fr.write(product, tmp_path / "b.nc")
        stored = xr.load_dataset(tmp_path / "b.nc")
        assert stored[product.name].attrs["grid_mapping"] == "crs"
        for name in set(stored.variables) - {"x_bnds", "crs"}:
            assert stored[name].attrs.keys() & {"long_name", "standard_name"}
