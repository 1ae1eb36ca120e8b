import sys

import numpy as np
import pytest
import xarray as xr
from xarray.testing import assert_allclose, assert_equal

import forecast_recal as fr
from forecast_recal import simulate
from forecast_recal.io import joining


@pytest.fixture(scope="module")
def small():
    return simulate.temperature(times=6, leads=2, stations=3, members=4)


@pytest.mark.parametrize("kind", ["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF4_CLASSIC", "NETCDF4"])
def test_netcdf_of_every_kind_opens_unless_it_is_cut_short(small, tmp_path, kind):
    path = tmp_path / "forecast.nc"
    small[0].to_netcdf(path, format=kind, unlimited_dims=["time"])
    assert_equal(fr.open_forecast(path), small[0])
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(fr.InputError, match=r"forecast\.nc.*Is it complete"):
        fr.open_forecast(path)


@pytest.mark.filterwarnings("ignore:.*Zarr (V3|format 3) specification")
@pytest.mark.parametrize("version", [2, 3])
def test_zarr_opens_under_any_name(small, tmp_path, version):
    small[0].to_zarr(tmp_path / "store", zarr_format=version, consolidated=False)
    assert_equal(fr.open_forecast(tmp_path / "store"), small[0])


@pytest.mark.parametrize("suffix", [".nc", ".grib", ".parquet", ".zarr", ".csv", ".xlsx"])
@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>"])
def test_a_foreign_file_is_named(tmp_path, suffix, content):
    (tmp_path / f"download{suffix}").write_bytes(content)
    with pytest.raises(fr.InputError, match=f"download{suffix}"):
        fr.open_forecast(tmp_path / f"download{suffix}")


def test_the_forecast_has_members_and_the_observation_has_none(small, tmp_path):
    both = xr.Dataset({"a": small[0], "b": fr.pair(*small)})
    both.to_netcdf(tmp_path / "both.nc")
    assert (fr.open_forecast(tmp_path).name, fr.open_observation(tmp_path).name) == ("a", "b")
    both.assign(c=both.a).to_netcdf(tmp_path / "both.nc")
    with pytest.raises(fr.InputError, match=r"several variables.*\['a', 'c'\]"):
        fr.open_forecast(tmp_path)
    with pytest.raises(fr.InputError, match="no variable 'd'"):
        fr.open_forecast(tmp_path, "d")
    assert fr.open_forecast(tmp_path, "c").name == "c"


def test_a_point_forecast_gets_one_member(small, tmp_path):
    small[0].mean("member").to_netcdf(tmp_path / "point.nc")
    expected = abs(small[0].mean("member") - fr.pair(*small))
    assert_allclose(fr.crps(fr.open_forecast(tmp_path / "point.nc"), small[1]), expected)


def test_sunshine_in_hours_stays_a_number(small, tmp_path):
    small[0].assign_attrs(units="hours").to_netcdf(tmp_path / "sun.nc")
    assert_equal(fr.open_forecast(tmp_path / "sun.nc"), small[0])


def split(data, dims, folder):
    for number, index in enumerate(list(np.ndindex(*(data.sizes[dim] for dim in dims)))[::-1]):
        data.isel(dict(zip(dims, index, strict=True))).to_netcdf(folder / f"part{number}.nc")


@pytest.mark.parametrize("dims", [["time"], ["member"], ["station"], ["time", "lead_time"]], ids=str)
@pytest.mark.parametrize("lazy", [False, True])
def test_many_files_join_by_their_labels(small, tmp_path, monkeypatch, dims, lazy):
    if lazy:
        monkeypatch.setattr(joining, "LOAD_BYTES", 0)
        monkeypatch.setattr(joining, "BLOCK_BYTES", 400)
    split(small[0], dims, tmp_path)
    found = fr.open_forecast(tmp_path / "part*.nc")
    assert (found.chunks is not None) == lazy
    assert_equal(found.transpose(*small[0].dims), small[0])


def test_files_may_differ_in_order_packing_and_extent(small, tmp_path):
    forecast = small[0].round(2)
    packing = {"t2m": {"dtype": "int16", "scale_factor": 0.01, "_FillValue": -999}}
    forecast.isel(time=[0, 1]).to_netcdf(tmp_path / "a.nc", encoding=packing)
    forecast.isel(time=slice(2, None), station=[2, 0]).T.to_netcdf(tmp_path / "b.nc")
    expected = forecast.where((forecast.station != "S02") | (forecast.time <= forecast.time[1]))
    assert_allclose(fr.open_forecast(tmp_path), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.isel(time=[1, 2]), r"a\.nc and .*b\.nc both hold 't2m' for time=2020-01-02"),
        (lambda data: data.isel(time=[2]).assign_attrs(units="K"), r"'degC'.*b\.nc in 'K'"),
        (lambda data: data.isel(time=[2]).assign_coords(wmo_id=("station", [1, 3, 4])), "'wmo_id' is"),
    ],
)
def test_files_that_contradict_each_other_are_refused(small, tmp_path, change, message):
    forecast = small[0].assign_coords(wmo_id=("station", [1, 2, 3]))
    forecast.isel(time=[0, 1]).to_netcdf(tmp_path / "a.nc")
    change(forecast).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(fr.InputError, match=message):
        fr.open_forecast(tmp_path)


def test_nothing_to_open(tmp_path):
    with pytest.raises(fr.InputError, match="No such file"):
        fr.open_forecast(tmp_path / "*.nc")
    with pytest.raises(fr.InputError, match="holds no NetCDF"):
        fr.open_forecast(tmp_path)


@pytest.mark.parametrize(("module", "extra"), [("cfgrib", "grib"), ("zarr", "zarr")], ids=str)
def test_a_missing_extra_gives_the_command_that_installs_it(tmp_path, monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / f"forecast.{extra}").touch()
    with pytest.raises(fr.InputError, match=rf"forecast-recal\[{extra}\].*pip install {module}"):
        fr.open_forecast(tmp_path / f"forecast.{extra}")
