"""Files that are replaced, shared or moved away from while the package uses them."""

import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import dask
import numpy as np
import pytest
import xarray as xr
import zarr

import forecast_recal as fr
from forecast_recal.cli import main
from forecast_recal.io import joining
from forecast_recal.recalibration.storage import model_file


@pytest.fixture(scope="module")
def small():
    return fr.simulate.temperature(times=60, leads=2, stations=2, members=11)


ADDITIONS = {
    "archive": lambda root: zarr.create_group(root / "archive"),
    "notes.txt": lambda root: (root / "notes.txt").write_text("kept"),
    "mask": lambda root: zarr.create_array(root / "mask", shape=(2,), dtype="i4"),
}


@pytest.mark.parametrize("name", ADDITIONS)
def test_a_store_that_holds_something_else_is_not_replaced(small, tmp_path, name):
    fr.write(small[0], root := tmp_path / "out.zarr")
    ADDITIONS[name](root)
    with pytest.raises(fr.InputError, match=f"also holds.*{name}"):
        fr.write(small[0] + 1, root)
    assert (root / name).exists()


@pytest.mark.parametrize("version", [2, 3])
def test_a_store_of_other_variables_is_kept_and_an_earlier_result_is_not(small, tmp_path, version):
    theirs = xr.Dataset({"rain": ("x", [1.0, 2.0])})
    theirs.to_zarr(tmp_path / "theirs.zarr", zarr_format=version, consolidated=False)
    with pytest.raises(fr.InputError, match=r"also holds.*rain"):
        fr.write(small[1], tmp_path / "theirs.zarr")
    fr.write(theirs * 2, tmp_path / "theirs.zarr")
    fr.write(small[0], tmp_path / "theirs.zarr")
    xr.testing.assert_equal(fr.open_forecast(tmp_path / "theirs.zarr"), small[0])


@pytest.mark.parametrize("used_before", [False, True])
def test_a_large_model_whose_file_was_replaced_says_so(small, tmp_path, monkeypatch, used_before):
    monkeypatch.setattr(model_file, "_LAZY_BYTES", 0)
    forecast, observation = small
    fr.fit(forecast, observation, method="emos").save(path := tmp_path / "model.nc")
    model = fr.load(path)
    if used_before:
        model.predict(forecast)
    refit = fr.fit(forecast[:, :, ::-1], observation + 20, method="emos")
    refit.save(path)
    with pytest.raises(fr.InputError, match=r"replaced or removed.*Load it again"):
        model.predict(forecast).compute()
    del model
    xr.testing.assert_allclose(fr.load(path).predict(forecast), refit.predict(forecast))


def test_a_lazy_grib_file_survives_a_change_of_folder(data_dir, tmp_path, monkeypatch):
    shutil.copy(data_dir / "producers" / "grib" / "forecast_monthly_ukmo.grib", tmp_path / "run.grib")
    monkeypatch.chdir(tmp_path)
    expected = fr.open_forecast("run.grib")
    monkeypatch.setattr(joining, "LOAD_BYTES", 0)
    lazy = fr.open_forecast("run.grib")
    assert lazy.chunks is not None
    monkeypatch.chdir(tmp_path.parent)
    np.testing.assert_array_equal(lazy, expected)


def test_overlapping_writes_leave_dask_as_it_was(small, tmp_path):
    started, finished = [Event(), Event()], [Event(), Event()]

    def write(turn):
        def pause(block):  # The first to start is the first to finish.
            started[turn].set()
            (finished[0] if turn else started[1]).wait(1)
            return block

        lazy = small[1].chunk()
        started[0].wait(5 * turn)
        fr.write(lazy.copy(data=lazy.data.map_blocks(pause, meta=lazy.data._meta)), tmp_path / f"{turn}.zarr")
        finished[turn].set()

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(write, range(2)))
    assert dask.config.get("pool", None) is None
    xr.testing.assert_equal(small[1].chunk().compute(), fr.open_observation(tmp_path / "1.zarr"))


def test_a_name_that_netcdf_forbids_is_named(small, tmp_path):
    with pytest.raises(fr.InputError, match=r"%RH.*Rename it"):
        fr.write(small[1].rename("%RH"), tmp_path / "out.nc")
    assert not list(tmp_path.iterdir())


def test_click_is_told_to_leave_patterns_whole_on_windows(monkeypatch):
    monkeypatch.setattr("click.Group.main", lambda self, **options: options)
    assert main()["windows_expand_args"] is False


def test_an_array_that_the_user_added_to_our_store_is_not_lost(small, tmp_path):
    fr.write(small[1], store := tmp_path / "out.zarr")
    with warnings.catch_warnings(action="ignore"):
        opened = xr.load_dataset(store)
        opened.assign(mine=("other", [1.0]))[["mine"]].to_zarr(store, mode="a")
    with pytest.raises(fr.InputError, match="'mine'"):
        fr.write(small[1], store)
