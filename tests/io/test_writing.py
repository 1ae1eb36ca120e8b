import csv
import errno
import json
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from xarray.testing import assert_equal

import forecast_recal as fr
from forecast_recal import simulate
from forecast_recal.atomic import atomic_path

READABLE = [".nc", ".zarr", ".csv", ".tsv", ".csv.gz", ".parquet"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


@pytest.fixture(scope="module")
def small():
    return simulate.temperature(times=40, leads=2, stations=2, members=11)


@pytest.mark.parametrize("suffix", READABLE)
@pytest.mark.parametrize("lazy", [False, True])
def test_a_forecast_comes_back_as_it_was_written(small, tmp_path, suffix, lazy):
    forecast = small[0].where(small[0] < 8)
    fr.write(forecast.chunk(time=(7, 20, 13)) if lazy else forecast, tmp_path / f"out{suffix}")
    found = fr.open_forecast(tmp_path / f"out{suffix}")
    assert_equal(found, forecast)
    assert (found.name, found.attrs["units"]) == ("t2m", "degC")


LAYOUTS = {
    "one lead": lambda data: data.isel(lead_time=1),
    "one issue": lambda data: data.isel(time=3),
    "minutes": lambda data: data.assign_coords(lead_time=pd.to_timedelta([15, 30], "min")),
    "months": lambda data: data.assign_coords(lead_time=("lead_time", [1, 2], {"units": "months"})),
    "time zone": lambda data: data.assign_coords(time=data.indexes["time"].tz_localize("Asia/Tokyo")),
    "other names": lambda data: data.rename(time="S", lead_time="L"),
    "numbered sites": lambda data: data.rename(station="x").assign_coords(x=[10, 20]),
    "named members": lambda data: data.assign_coords(member=list("abcdefghijk")),
}


@pytest.mark.parametrize("suffix", [".nc", ".csv", ".parquet"])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_layout_scores_the_same_after_writing(small, tmp_path, layout, suffix):
    forecast = layout(small[0])
    observation = forecast.isel(member=0, drop=True) + 1
    fr.write(forecast, tmp_path / f"out{suffix}")
    found = fr.crps(fr.open_forecast(tmp_path / f"out{suffix}"), observation)
    np.testing.assert_allclose(found.squeeze(), fr.crps(forecast, observation), equal_nan=False)


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_a_cftime_calendar_is_kept(small, tmp_path, suffix):
    forecast = small[0].assign_coords(time=xr.date_range("2020-02-01", periods=40, calendar="360_day"))
    fr.write(forecast, tmp_path / f"out{suffix}")
    assert_equal(fr.open_forecast(tmp_path / f"out{suffix}"), forecast)


def test_netcdf_follows_cf(small, tmp_path):
    forecast = small[0].assign_coords(lat=("station", [48.4, 54.3], {"units": "degrees_north"}))
    fr.write(forecast.assign_attrs(history="made up"), tmp_path / "out.nc", history="tested")
    found = xr.load_dataset(tmp_path / "out.nc", decode_timedelta=True)
    assert_equal(found.t2m, forecast)
    assert found.attrs["Conventions"].startswith("CF-")
    earlier, ours = found.attrs["history"].splitlines()
    assert (earlier, ours.split(" ", 1)[1]) == ("made up", f"forecast-recal {fr.__version__}: tested")
    assert (found.t2m.attrs["units"], found.lat.attrs["units"]) == ("degC", "degrees_north")
    names = [found[name].attrs["standard_name"] for name in ("time", "lead_time", "member")]
    assert names == ["forecast_reference_time", "forecast_period", "realization"]


def test_scores_carry_their_own_name_and_units(small, tmp_path):
    forecast = small[0].assign_attrs(standard_name="air_temperature")
    scores = [fr.crps(forecast, small[1]), fr.brier_score(forecast, small[1], threshold=0)]
    fr.write(
        xr.merge(scores, compat="override", combine_attrs="override").drop_attrs(deep=False),
        tmp_path / "s.nc",
    )
    found = xr.load_dataset(tmp_path / "s.nc", decode_timedelta=True)
    assert {name: data.attrs["units"] for name, data in found.items()} == {"crps": "degC", "brier_score": "1"}
    assert "standard_name" not in found.crps.attrs


def test_categories_are_written_as_text_and_a_slash_in_a_name_is_refused(tmp_path):
    days = xr.Dataset({"kind": ("day", pd.Categorical(["work", "rest"]))})
    fr.write(days, tmp_path / "out.nc")
    assert xr.load_dataset(tmp_path / "out.nc").kind.values.tolist() == ["work", "rest"]
    with pytest.raises(fr.InputError, match="no slash"):
        fr.write(days.rename(kind="a/b"), tmp_path / "out.nc")


def test_json_has_null_for_a_missing_value(tmp_path):
    fr.write(xr.DataArray([0.5, np.nan], {"station": ["a", "b"]}, name="crps"), tmp_path / "out.json")
    rows = json.loads((tmp_path / "out.json").read_text())
    assert rows == [{"station": "a", "crps": 0.5}, {"station": "b", "crps": None}]


def test_names_are_never_formulas_in_csv_and_come_back_whole(small, tmp_path):
    names = sorted(["=1+1", "@SUM(A1)", "+a", "-b", "'=c", 'a,"b"', "-5"])
    observation = small[1].isel(station=[0] * 7).assign_coords(station=names).rename("=load")
    fr.write(observation, tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="") as file:
        header, *rows = csv.reader(file)
    assert header[2].startswith("'=load")
    assert {row[1] for row in rows if row[1][0] in "=+-@"} == {"-5"}
    assert_equal(fr.open_observation(tmp_path / "out.csv"), observation)


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".csv"])
def test_a_result_does_not_replace_its_forecast(small, tmp_path, suffix):
    path = tmp_path / f"forecast{suffix}"
    fr.write(small[0], path)
    forecast = fr.open_forecast(path)
    calibrated = fr.fit(forecast, small[1], method="emos").predict(forecast)
    for result in (forecast, forecast + 1, calibrated, fr.crps(forecast, small[1])):
        with pytest.raises(fr.InputError, match="would overwrite the input"):
            fr.write(result, path)
    assert_equal(fr.open_forecast(path), small[0])


def test_a_damaged_store_is_not_replaced(small, tmp_path):
    fr.write(small[1], path := tmp_path / "out.zarr")
    (path / "t2m" / "zarr.json").write_text("{")
    with pytest.raises(fr.InputError, match="damaged"):
        fr.write(small[1], path)


def test_a_score_does_not_replace_its_observations(small, tmp_path):
    fr.write(small[1], path := tmp_path / "observation.csv")
    with pytest.raises(fr.InputError, match="would overwrite the input"):
        fr.write(fr.crps(small[0], fr.open_observation(path)), path)


@posix
def test_an_input_is_known_through_xarray_and_through_a_link(small, tmp_path):
    small[0].to_netcdf(tmp_path / "forecast.nc")
    (tmp_path / "link.nc").symlink_to(tmp_path / "forecast.nc")
    score = fr.crps(xr.load_dataarray(tmp_path / "forecast.nc", decode_timedelta=True), small[1])
    with pytest.raises(fr.InputError, match="would overwrite the input"):
        fr.write(score, tmp_path / "link.nc")


@pytest.mark.parametrize(
    ("name", "message"),
    [("out.grib", "must end in"), ("missing/out.nc", "does not exist"), ("folder.zarr", "is a folder")],
)
def test_a_path_that_cannot_be_written_is_refused(small, tmp_path, name, message):
    (tmp_path / "folder.zarr").mkdir()
    with pytest.raises(fr.InputError, match=message):
        fr.write(small[0], tmp_path / name)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".csv", ".parquet", ".json"])
def test_an_interrupted_write_leaves_the_old_file(small, tmp_path, suffix):
    def interrupt(block):
        raise KeyboardInterrupt

    fr.write(small[1], tmp_path / f"out{suffix}")
    before, lazy = contents(tmp_path), small[0].chunk()
    with pytest.raises(KeyboardInterrupt):
        fr.write(
            lazy.copy(data=lazy.data.map_blocks(interrupt, meta=lazy.data._meta)), tmp_path / f"out{suffix}"
        )
    assert contents(tmp_path) == before
    fr.write(small[1] + 1, tmp_path / f"out{suffix}")
    assert os.listdir(tmp_path) == [f"out{suffix}"]
    assert contents(tmp_path) != before


def test_a_disk_that_fills_on_flushing_names_the_output(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(os, "fsync", full)
    with (
        pytest.raises(OSError, match=r"Could not write .*out\.csv"),
        atomic_path(tmp_path / "out.csv") as path,
    ):
        path.write_text("a")
    assert not os.listdir(tmp_path)


def run(script, folder):
    """Without writing bytecode, which a limit on the size of files would cut short."""
    return subprocess.run([sys.executable, "-B", "-c", script], cwd=folder, capture_output=True, text=True)


@posix
def test_a_full_disk_leaves_nothing(small, tmp_path):
    fr.fit(*small).save(tmp_path / "model.nc")
    script = """
import resource, forecast_recal as fr, forecast_recal.simulate
forecast, model = fr.simulate.temperature(times=100)[0], fr.load("model.nc")
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
for name in ("out.nc", "out.zarr", "out.csv", "out.parquet", "copy.nc"):
    try:
        model.save(name) if name == "copy.nc" else fr.write(forecast, name)
    except OSError as error:
        print(name in str(error))
"""
    done = run(script, tmp_path)
    assert (done.returncode, done.stdout.split()) == (0, ["True"] * 5), done.stderr
    assert os.listdir(tmp_path) == ["model.nc"]


@posix
def test_a_killed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "out.csv").write_text("old")
    script = """
import os, signal
from forecast_recal.atomic import atomic_path
with atomic_path("out.csv") as path:
    path.write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""
    assert run(script, tmp_path).returncode == -signal.SIGKILL
    assert {path.name: path.read_text() for path in tmp_path.glob("[!.]*")} == {"out.csv": "old"}
