import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal.labelled.prepare.preparation import Preparation
from forecast_recal.labelled.prepare.repeating import covariates_at_sites


def field(latitude, longitude):
    return np.sin(np.radians(latitude)) + np.cos(np.radians(latitude)) * np.sin(np.radians(longitude + 30))


def grid_of(latitudes, longitudes):
    coords = {"latitude": np.asarray(latitudes, float), "longitude": np.asarray(longitudes, float)}
    return xr.DataArray(field(coords["latitude"][:, None], coords["longitude"]), coords, attrs={"units": "K"})


def sites_at(latitudes, longitudes):
    places = {"latitude": ("station", latitudes), "longitude": ("station", longitudes)}
    return xr.Dataset(coords={"station": [f"s{k}" for k in range(len(latitudes))], **places})


@pytest.mark.parametrize("method", ["linear", "nearest"])
def test_inside_a_grid_it_is_xarrays_interpolation(method):
    rng, grid = np.random.default_rng(0), grid_of([60, 57, 55, 50, 49], [0, 2, 3, 7])
    sites = sites_at(rng.uniform(49, 60, 50), rng.uniform(0, 7, 50))
    found = fr.at_sites(grid.T, sites, method=method)
    np.testing.assert_allclose(
        found, grid.interp(latitude=sites.latitude, longitude=sites.longitude, method=method)
    )
    assert found.attrs["units"] == "K"
    assert found.latitude.equals(sites.latitude)


@pytest.mark.parametrize(
    "longitudes",
    [
        np.arange(0, 360),
        np.arange(-180, 180),
        np.arange(0, 361),
        np.arange(179.5, -180, -1),
        np.r_[350:360, 0:11],
    ],
)
def test_either_convention_and_its_seam_give_the_field(longitudes):
    is_global = len(longitudes) > 300
    east = [-0.4, 359.7, 0.2, 5.0, *([179.8, -179.9, 180.0] if is_global else [])]
    north = [50.3, -20.0, 0.5, 89.9 if is_global else 10, *([10.0] * 3 * is_global)]
    found = fr.at_sites(grid_of(np.arange(89.5, -90, -1), longitudes), sites_at(north, east))
    np.testing.assert_allclose(found, field(np.array(north), np.array(east)), atol=6e-3)


def curvilinear():
    row, column = np.meshgrid(np.arange(20.0), np.arange(30.0), indexing="ij")
    places = {"lat": (("y", "x"), 45 + row / 2 + column / 10), "lon": (("y", "x"), (355 + column / 2) % 360)}
    return xr.DataArray(np.arange(600.0).reshape(20, 30), places, ("y", "x"))


def reduced():
    rows = [(north, int(60 * np.cos(np.radians(north))) + 4) for north in np.arange(87, -90, -6)]
    north = np.concatenate([np.full(count, each) for each, count in rows])
    east = np.concatenate([np.arange(count) * 360 / count for _, count in rows])
    places = {"latitude": ("values", north), "longitude": ("values", east)}
    return xr.DataArray(np.arange(len(north), dtype=float), places, "values")


@pytest.mark.parametrize(
    ("grid", "north", "east"), [(curvilinear(), (48, 54), (-4, 9)), (reduced(), (-90, 90), (-180, 180))]
)
def test_other_grids_give_the_nearest_point_on_the_sphere(grid, north, east):
    rng = np.random.default_rng(0)
    sites = sites_at(rng.uniform(*north, 300), rng.uniform(*east, 300))
    a, b = (np.radians(each.values.reshape(-1, 1)) for each in grid.coords.values())
    c, d = np.radians(sites.latitude.values), np.radians(sites.longitude.values)
    closeness = np.sin(a) * np.sin(c) + np.cos(a) * np.cos(c) * np.cos(b - d)
    np.testing.assert_array_equal(fr.at_sites(grid, sites), closeness.argmax(axis=0))


@pytest.mark.parametrize("method", ["linear", "nearest"])
@pytest.mark.parametrize("grid", [grid_of(range(45, 56), np.r_[355:360, 0:10]), curvilinear()])
def test_a_site_outside_is_nan_with_a_note(grid, method, caplog):
    sites = sites_at([50, 50, 30, np.nan, 50], [1, 12, 1, 1, 181])
    assert fr.at_sites(grid, sites, method=method).notnull().values.tolist() == [True] + [False] * 4
    assert "4 of 5 sites" in caplog.text
    assert "station='s1'" in caplog.text
    with pytest.raises(fr.InputError, match="4 of 4 sites"):
        fr.at_sites(grid, sites.drop_isel(station=0), method=method)


def test_a_missing_neighbour_does_not_spoil_a_site_on_a_grid_point():
    grid = grid_of([1, 2], [1, 2])
    assert fr.at_sites(grid.where(grid == grid[0, 0]), sites_at([1], [1])).item() == grid[0, 0]


def test_it_is_lazy_and_takes_datasets_and_tables_of_sites():
    grid = grid_of(range(10), range(10)).expand_dims(time=4)
    sites = pd.DataFrame({"lat": [1.5, 8.2], "lon": [4.5, 0.1]}, pd.Index(["a", "b"], name="station"))
    with dask.config.set(scheduler=pytest.fail):
        lazy = fr.at_sites(
            xr.Dataset({"t": grid.chunk(time=2, latitude=2), "run": ("time", range(4))}), sites
        )
    xr.testing.assert_allclose(lazy.t.compute(), fr.at_sites(grid, sites))
    assert set(lazy) == {"t", "run"}


def test_a_real_grib_file(data_dir):
    grid = fr.open_forecast(data_dir / "producers" / "grib" / "wgust_ens.grib")
    point = grid.isel(latitude=7, longitude=3)
    found = fr.at_sites(grid, sites_at([point.latitude.item()], [point.longitude.item()]))
    np.testing.assert_allclose(found.squeeze(), point)


def test_sites_without_places_are_refused(weather):
    with pytest.raises(fr.InputError, match="sites have no latitude"):
        fr.at_sites(grid_of([1, 2], [1, 2]), weather[1])


def test_places_in_radians():
    north, east = np.meshgrid(np.arange(0.0, 80, 2), np.arange(0.0, 20, 2))
    coords = {
        name: ("cell", np.radians(own.ravel()), {"standard_name": kind, "units": "radian"})
        for name, kind, own in (("clat", "latitude", north), ("clon", "longitude", east))
    }
    sites = xr.Dataset({"latitude": ("station", [50.1, 1.3]), "longitude": ("station", [10.0, 0.2])})
    assert fr.at_sites(xr.DataArray(north.ravel(), coords, "cell"), sites).values.tolist() == [50, 2]


def test_two_curvilinear_grids_of_one_shape_are_paired_only_where_their_points_agree():
    north, east = np.meshgrid(np.arange(40.0, 50), np.arange(10.0), indexing="ij")

    def field(shift):
        coords = {"latitude": (("y", "x"), north + shift), "longitude": (("y", "x"), east)}
        return xr.DataArray(north + shift, coords, ("y", "x"))

    forecast, observation = field(0).expand_dims(member=2), field(2)
    np.testing.assert_array_equal(fr.crps(forecast, observation), np.where(north < 42, np.nan, 0))
    with pytest.raises(fr.InputError, match=r"different grids.*at_sites"):
        fr.crps(forecast, field(0.25))
    moved = fr.at_sites(forecast, field(0.25))
    assert (fr.crps(moved, field(0.25))[:9] == 0.25).all()


@pytest.mark.parametrize(
    "stored",
    [
        lambda grid: grid[::-1],
        lambda grid: grid.T[::-1],
        lambda grid: grid.roll(x=7, roll_coords=True),
        lambda grid: grid.assign_coords(lon=(grid.lon + 180) % 360 - 180)[:, ::-1],
    ],
    ids=["north to south", "transposed", "rolled", "other longitudes"],
)
def test_a_curvilinear_grid_in_another_order_is_scored_by_its_coordinates(stored):
    observation = curvilinear()
    forecast = (1.01 * observation).expand_dims(member=2)
    np.testing.assert_allclose(fr.crps(forecast, stored(observation)), 0.01 * observation)


def test_a_direction_is_never_interpolated():
    speed = xr.DataArray([[350.0, 10.0], [350.0, 10.0]], {"latitude": [50, 51], "longitude": [0, 1]})
    grid = xr.Dataset({"speed": speed, "wdir": speed.assign_attrs(standard_name="wind_from_direction")})
    sites = xr.Dataset(coords={"latitude": ("station", [50.25]), "longitude": ("station", [0.25])})
    with pytest.raises(fr.InputError, match=r"'wdir' is a direction.*nearest"):
        fr.at_sites(grid, sites)
    assert fr.at_sites(grid, sites, method="nearest").wdir.item() == 350
    covariates = covariates_at_sites(Preparation(at_sites="linear"), grid, sites)
    assert (covariates.speed.item(), covariates.wdir.item()) == (265, 350)


@pytest.mark.parametrize("lazy", [False, True])
def test_only_the_points_with_values_count(lazy):
    grid = xr.DataArray(np.float32([[1, 2], [3, np.nan]]), {"latitude": [0, 1], "longitude": [0, 1]})
    grid = xr.concat([grid, grid * np.nan], "time")
    found = fr.at_sites(grid.chunk(1) if lazy else grid, sites_at([0.1, 1], [0.1, 1]))
    expected = np.average([1, 2, 3], weights=[0.81, 0.09, 0.09])
    np.testing.assert_allclose(found, [[expected, np.nan], [np.nan, np.nan]], rtol=1e-6)
    assert found.dtype == np.float32


def test_a_curvilinear_grid_gives_the_nearest_point_with_a_value():
    grid = curvilinear()
    north, east = grid.lat[5, 15].item(), grid.lon[5, 15].item()
    masked, sites = grid.where(grid != grid[5, 15].item()), sites_at([north, north], [east + 0.1, east])
    np.testing.assert_array_equal(fr.at_sites(masked, sites), [grid[5, 16], np.nan])
    assert fr.at_sites(masked, sites, method="nearest").isnull().all()


@pytest.mark.parametrize(
    "marks",
    [
        [{"standard_name": "grid_latitude"}, {"standard_name": "grid_longitude"}],
        [{"standard_name": "projection_y_coordinate"}, {"standard_name": "projection_x_coordinate"}],
        [{"long_name": "latitude in rotated pole grid"}, {"long_name": "rotated longitude"}],
        [{"units": "km"}, {"units": "km"}],
    ],
)
def test_the_axes_of_a_rotated_or_projected_grid_are_no_latitudes(marks):
    grid = grid_of([0, 1], [0, 1])
    grid.latitude.attrs, grid.longitude.attrs = marks
    with pytest.raises(fr.InputError, match="rotated or projected"):
        fr.at_sites(grid, sites_at([0.5], [0.5]))
    north, east = np.meshgrid([50.0, 51], [10.0, 11], indexing="ij")
    true = {"a": (grid.dims, north, {"units": "degree_N"}), "b": (grid.dims, east, {"units": "degree_E"})}
    assert fr.at_sites(grid.assign_coords(true), sites_at([51], [10])).item() == grid[1, 0]


def test_an_empty_list_of_sites_is_refused():
    grid = xr.DataArray(np.zeros((2, 2)), {"latitude": [51, 50], "longitude": [0, 1]})
    with pytest.raises(fr.InputError, match="no sites"):
        fr.at_sites(grid, xr.Dataset(coords={"latitude": ("site", []), "longitude": ("site", [])}))
