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


def rewritten(dataset, tmp_path, change=lambda data: data, suffix=".nc"):
    dataset.to_netcdf(tmp_path / "in.nc")
    fr.write(change(fr.open_forecast(tmp_path / "in.nc", "q")), tmp_path / f"out{suffix}")
    return xr.load_dataset(tmp_path / f"out{suffix}", decode_cf=False)


def test_no_range_of_the_input_masks_or_misstates_a_written_coordinate(tmp_path):
    def ranged(dim, values, **attrs):
        ends = [min(values), max(values)]
        return dim, values, {"valid_range": ends, "actual_range": ends, "_ChunkSizes": 2, **attrs}

    coords = {
        "time": ranged("time", [438_288, 438_312], units="hours since 1970-01-01"),
        "lead": ranged("lead", [1, 2], units="days"),
        "lat": ranged("lat", [5000, 5100], scale_factor=0.01),
        "member": ranged("member", [1, 2]),
    }
    dataset = xr.Dataset({"q": (list(coords), np.ones((2, 2, 2, 2)))}, coords)
    stored = rewritten(
        dataset, tmp_path, lambda data: data.assign_coords(member=data.member.copy(data=[7, 8]))
    )
    with netCDF4.Dataset(tmp_path / "out.nc") as file:
        assert [np.ma.count_masked(file[name][:]) for name in coords] == [0] * 4
    assert not any(stored[name].attrs.keys() & {"actual_range", "_ChunkSizes"} for name in coords)


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_attributes_name_only_what_is_there_or_declared_external(tmp_path, suffix):
    attrs = {
        "cell_measures": "area: areacella volume: volcello",
        "ancillary_variables": "flag count",
        "geometry": "basins",
        "coordinates": "count",
        "cell_methods": "y: x: mean (interval: 1 km) step: sum (comment: hourly) area: mean where land",
    }
    level = ("level", [0.9], {"formula_terms": "sigma: level ps: ps"})
    others = {name: ("level", [1.0]) for name in ("areacella", "flag", "count", "ps", "basins")}
    dataset = xr.Dataset({"q": (("level", "member"), np.ones((1, 2)), attrs), **others}, {"level": level})
    stored = rewritten(dataset.assign_attrs(external_variables="volcello areacello"), tmp_path, suffix=suffix)
    assert stored.q.attrs["cell_measures"] == "volume: volcello"
    assert stored.attrs["external_variables"] == "volcello"
    assert stored.q.attrs["ancillary_variables"] == "count"
    assert stored.q.attrs["cell_methods"] == "time: sum (comment: hourly) area: mean where land"
    assert "geometry" not in stored.q.attrs
    assert "formula_terms" not in stored.level.attrs
    fr.write(whole := xr.load_dataset(tmp_path / "in.nc", decode_coords=False), tmp_path / "whole.nc")
    again = xr.load_dataset(tmp_path / "whole.nc", decode_cf=False)
    assert again.level.attrs["formula_terms"] == whole.level.attrs["formula_terms"]
    assert again.q.attrs["cell_measures"] == whole.q.attrs["cell_measures"]


def test_a_result_does_not_inherit_the_extent_or_identity_of_a_file(projected, tmp_path):
    path, _, model = projected
    own = {"time_coverage_end": "2001-01-01", "geospatial_lat_min": 5.0, "date_created": "2002-02-02"}
    xr.load_dataset(path).assign_attrs(own).to_netcdf(tmp_path / "a.nc")
    for opener in (fr.open_forecast, xr.load_dataset):
        fr.write(model.predict(opener(tmp_path / "a.nc")), tmp_path / "b.nc")
        assert xr.load_dataset(tmp_path / "b.nc").attrs.keys() & {*own, "license"} == {"license"}
    fr.write(model.predict(xr.load_dataset(path)).assign_attrs(own), tmp_path / "b.nc")
    assert xr.load_dataset(tmp_path / "b.nc").attrs.items() >= own.items()
