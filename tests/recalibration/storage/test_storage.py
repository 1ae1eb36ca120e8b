import json
import runpy
import subprocess
import sys
from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal.core import stages

HERE = Path(__file__).parent
FORMAT_1 = HERE / "format_1"
RELEASE_0_4 = HERE / "release_0_4"
FREEZE = runpy.run_path(str(HERE / "freeze.py"))
STAGES = runpy.run_path(str(HERE / "freeze_stages.py"))
CALIBRATED = runpy.run_path(str(HERE / "freeze_calibrated.py"))
STATE = runpy.run_path(str(HERE / "freeze_state.py"))


@pytest.fixture
def saved(fitted, tmp_path):
    fitted().save(tmp_path / "model.nc")
    return tmp_path / "model.nc"


@pytest.fixture(params=["as released", "saved again"])
def reopen(request, tmp_path):
    def load(path):
        if request.param == "saved again":
            fr.load(path).save(tmp_path / "again.nc")
            path = tmp_path / "again.nc"
        return fr.load(path)

    return load


def groups_of(path):
    return {key: each.load() for key, each in xr.open_groups(path, decode_timedelta=True).items()}


@pytest.mark.parametrize("name", ["anchored", "pooled_adaptive", "bounded_variables"])
def test_a_daily_model_of_format_1_still_predicts_the_same(name, reopen):
    data = groups_of(FORMAT_1 / "cases.nc")
    forecast, model = data["/forecast"], reopen(FORMAT_1 / f"{name}.nc")
    context = {"history": (forecast, data["/observation"]), "covariates": data["/covariates"]}
    for coupling in ("ensemble", "history"):
        found = model.predict(forecast.isel(time=slice(-3, None)), members=8, coupling=coupling, **context)
        xr.testing.assert_allclose(found.drop_vars("quality"), data[f"/{name}_{coupling}"], atol=1e-7)
    assert model.summary().fitted.all()


@pytest.mark.parametrize("folder", ["format_1", "format_2"])
@pytest.mark.parametrize("name", FREEZE["MODELS"])
def test_a_released_model_with_every_term_still_predicts_the_same(folder, name, reopen):
    data = groups_of(HERE / folder / "subdaily_cases.nc")
    found = FREEZE["predictions"](reopen(HERE / folder / f"{name}.nc"), data["/inputs"])
    xr.testing.assert_allclose(found, data[f"/{name}"], rtol=0, atol=1e-7)


def test_a_released_model_with_a_network_and_deputies_still_predicts_the_same(reopen):
    data, model = groups_of(HERE / "format_2" / "shared_cases.nc"), reopen(HERE / "format_2" / "shared.nc")
    assert (model.summary().shared_weight > 0.5).all()
    found = FREEZE["shared_predictions"](model, data["/inputs"])
    xr.testing.assert_allclose(found, data["/members"].forecast, rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["counts", "shares"])
def test_a_released_model_of_quantiles_still_predicts_the_same(name, reopen):
    data, model = groups_of(HERE / "format_2" / "amount_cases.nc"), reopen(HERE / "format_2" / f"{name}.nc")
    found = FREEZE["amount_predictions"](model, data["/inputs"].forecast).reset_coords(drop=True)
    xr.testing.assert_allclose(found, data[f"/{name}"], rtol=0, atol=1e-7)


@pytest.mark.parametrize("name", STAGES["RECORDS"])
def test_each_stage_and_backup_fit_of_a_released_model_still_predicts_the_same(name, reopen):
    data, model = groups_of(HERE / "format_2" / f"{name}_cases.nc"), reopen(HERE / "format_2" / f"{name}.nc")
    found = STAGES["predictions"](model, data["/inputs"])
    xr.testing.assert_allclose(found, data["/predictions"], rtol=1e-9, atol=1e-5)


@pytest.mark.parametrize("name", ["format_1/subdaily_anchored", "format_2/subdaily_anchored"])
def test_a_model_from_before_states_takes_one(name):
    recent = groups_of(HERE / name.replace("anchored", "cases.nc"))["/inputs"]
    model, covariates = fr.load(HERE / f"{name}.nc"), recent[["wind", "sky"]]
    state = model.update(recent.forecast, recent.observation, covariates=covariates)
    found, expected = (
        model.predict(recent.forecast.isel(time=-1), history=history, covariates=covariates)
        for history in (state, (recent.forecast, recent.observation))
    )
    assert (abs(found - expected) <= 0.01 * expected.std("member")).all()


@pytest.mark.parametrize("folder", [HERE / "format_3", RELEASE_0_4], ids=lambda path: path.name)
def test_a_released_model_and_its_state_still_predict_the_same(folder, reopen):
    data, model = groups_of(folder / "adaptive_cases.nc"), reopen(folder / "adaptive.nc")
    assert (model.summary().shared_weight > 0.5).all()
    state = fr.load_state(folder / "adaptive_state.nc")
    found = STATE["predictions"](model, data["/inputs"].forecast[[-2]], state)
    xr.testing.assert_allclose(found, data["/predictions"], rtol=0, atol=1e-5)


@pytest.mark.parametrize("folder", [HERE / "format_3", RELEASE_0_4], ids=lambda path: path.name)
def test_a_released_state_can_be_updated(folder, tmp_path):
    data, model = groups_of(folder / "adaptive_cases.nc"), fr.load(folder / "adaptive.nc")
    runs, observation = STATE["known_at"](data["/inputs"], -1)
    today, latest = runs[[-1]], observation[-4:]
    state = model.update(today, latest, state=fr.load_state(folder / "adaptive_state.nc"))
    state.save(tmp_path / "state.nc")
    found = STATE["predictions"](model, today, fr.load_state(tmp_path / "state.nc"))
    xr.testing.assert_allclose(found, data["/after_update"], rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", CALIBRATED["RECORDS"])
def test_a_released_model_with_the_calibration_still_predicts_the_same(name, reopen):
    data, model = groups_of(RELEASE_0_4 / f"{name}_cases.nc"), reopen(RELEASE_0_4 / f"{name}.nc")
    state = fr.load_state(path) if (path := RELEASE_0_4 / f"{name}_state.nc").exists() else None
    found = CALIBRATED["predictions"](model, data["/inputs"], state)
    xr.testing.assert_allclose(found, data["/predictions"], rtol=1e-9, atol=1e-5)


def test_every_stage_of_today_is_in_a_frozen_model():
    frozen = set()
    for path in [*RELEASE_0_4.glob("*.nc"), HERE / "format_2" / "subdaily_ckme.nc"]:
        if not path.stem.endswith(("_cases", "_state")):
            frozen |= fr.load(path)._models[0].spec.stages.items()
    assert frozen >= stages.NEWEST.items()


@pytest.mark.parametrize(
    "options", [{}, {"method": "ckme"}, {"method": "emos", "pool": ("lead", "station")}], ids=str
)
def test_a_loaded_model_is_the_same_to_the_last_bit(weather, fitted, options, tmp_path):
    model = fitted(**options)
    model.save(tmp_path / "model.nc")
    loaded = fr.load(tmp_path / "model.nc")
    xr.testing.assert_identical(
        loaded.predict(weather[0], coupling="history"), model.predict(weather[0], coupling="history")
    )
    xr.testing.assert_identical(loaded.summary(), model.summary())
    assert repr(loaded) == repr(model)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.999])
def test_a_truncated_file_is_refused(saved, share):
    saved.write_bytes(saved.read_bytes()[: int(share * saved.stat().st_size)])
    with pytest.raises(fr.InputError, match="truncated"):
        fr.load(saved)


def test_a_damaged_array_is_refused(saved):
    with netCDF4.Dataset(saved) as file:
        values = np.asarray(file["variable_0/coefficient"][0, 0, 0, :2]).tobytes()
    saved.write_bytes(saved.read_bytes().replace(values, values[::-1]))
    with pytest.raises(fr.InputError, match="damaged"):
        fr.load(saved)


def test_a_foreign_or_newer_file_is_named_as_such(saved, weather, tmp_path):
    weather[0].to_netcdf(tmp_path / "forecast.nc")
    with pytest.raises(fr.InputError, match="is not a forecast_recal model"):
        fr.load(tmp_path / "forecast.nc")
    with netCDF4.Dataset(saved, "a") as file:
        file.format_version = 4
    with pytest.raises(fr.InputError, match=r"format 4.*Upgrade"):
        fr.load(saved)


@pytest.mark.parametrize("newer", [{"local_fit": 4}, {"not_yet_invented": 1}], ids=str)
def test_a_stage_that_is_newer_than_the_package_is_named(saved, newer):
    with netCDF4.Dataset(saved, "a") as file:
        assert file.package_version == fr.__version__
        spec = json.loads(file["variable_0"].recipe)
        file["variable_0"].recipe = json.dumps(spec | {"stages": spec["stages"] | newer})
    with pytest.raises(fr.InputError, match=f"stage '{next(iter(newer))}'.*Upgrade"):
        fr.load(saved)


def test_a_model_does_not_overwrite_its_training_data(weather, tmp_path):
    fr.write(weather[1], tmp_path / "observed.nc")
    before = (tmp_path / "observed.nc").read_bytes()
    observation = fr.open_observation(tmp_path / "observed.nc")
    with pytest.raises(fr.InputError, match="overwrite"):
        fr.fit(weather[0], observation, method="emos").save(tmp_path / "observed.nc")
    assert (tmp_path / "observed.nc").read_bytes() == before


def test_a_failed_save_keeps_the_old_model(saved, monkeypatch):
    model, before, write = fr.load(saved), saved.read_bytes(), xr.Dataset.dump_to_store

    def interrupted(self, file, **options):
        write(self, file, **options)
        if self.data_vars:
            raise KeyboardInterrupt

    monkeypatch.setattr(xr.Dataset, "dump_to_store", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.save(saved)
    assert (saved.read_bytes(), [*saved.parent.iterdir()]) == (before, [saved])


THREADS = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
import xarray as xr
import forecast_recal as fr
from forecast_recal.recalibration.storage import model_file

model_file._LAZY_BYTES = 0  # The arrays are then read from the file, beside the other threads' work.
os.chdir(sys.argv[1])
runs = xr.open_dataset("runs.nc", cache=False, decode_timedelta=True).t2m

def job(number):
    model, state = fr.load("model.nc"), fr.load_state("state.nc")
    model.save(f"model{number}.nc")
    state.save(f"state{number}.nc")
    fr.write(model.predict(runs[-1].compute(), history=state), f"issued{number}.nc")
    return float(fr.open_forecast("issued0.nc").mean()), float(fr.open_forecast(f"issued{number}.nc").mean())

alone = job(0)
assert list(ThreadPoolExecutor(4).map(job, range(1, 5))) == [alone] * 4
"""


def test_models_states_and_results_are_read_and_written_from_several_threads(weather, fitted, tmp_path):
    """The stations' names matter: text is what makes HDF5 crash when a file is open twice."""
    model = fitted(method="emos", adaptive=True)
    model.save(tmp_path / "model.nc")
    model.update(*weather).save(tmp_path / "state.nc")
    weather[0].rename("t2m").to_netcdf(tmp_path / "runs.nc")
    subprocess.run([sys.executable, "-c", THREADS, tmp_path], check=True, timeout=300)
