import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal import simulate

FIRST_DAY = 200
UPDATE = "update model.nc today.nc latest.csv --state state.nc"
APPLY = "apply model.nc today.nc --state state.nc --strict --status status.json -o calibrated.nc"


@pytest.fixture(scope="module")
def record():
    forecast, observation = simulate.temperature(times=FIRST_DAY + 8, leads=2, stations=2, members=10)
    return forecast, observation + 3 * (observation.time >= forecast.time[FIRST_DAY])


@pytest.fixture(scope="module")
def started(run, record, tmp_path_factory):
    folder = tmp_path_factory.mktemp("started")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        start(run, *record)
    return folder


@pytest.fixture(autouse=True)
def inside(started, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(started, tmp_path / "job"))


def start(run, forecast, observation, fit_flags="", flags=""):
    fr.write(forecast, "all_runs.nc")
    fr.write(observation, "all_observed.nc")
    fr.write(forecast.isel(time=slice(FIRST_DAY)), "archive.nc")
    fr.write(observation.isel(time=slice(FIRST_DAY)), "observed.nc")
    run(f"fit archive.nc observed.nc --adaptive -o model.nc {fit_flags} {flags}")
    Path("state.nc").unlink(missing_ok=True)
    run(f"update model.nc archive.nc observed.nc --state state.nc {flags}")


def deliver(forecast, observation, day):
    """The day's run, and the observations of the last three days."""
    fr.write(forecast.isel(time=day), "today.nc")
    fr.write(observation.isel(time=slice(day - 2, day + 1)), "latest.csv")


def assert_like_the_whole_history(run, flags=""):
    run(f"apply model.nc today.nc --history all_runs.nc all_observed.nc -o expected.nc {flags}")
    found, expected = (
        xr.load_dataset(f"{name}.nc", decode_timedelta=True) for name in ("calibrated", "expected")
    )
    assert list(found) == list(expected)
    for name, members in expected.items():
        assert (abs(found[name] - members) < 0.01 * members.std("member")).all()


def test_each_day_gives_what_the_whole_history_gives(run, record):
    for day in range(FIRST_DAY, FIRST_DAY + 6):
        deliver(*record, day)
        run(UPDATE)
        run(APPLY)
        assert json.loads(Path("status.json").read_text("utf-8"))["warnings"] == []
        assert_like_the_whole_history(run)


def test_the_job_takes_several_variables(run, record):
    both = [xr.Dataset({"low": data - 2, "high": data}) for data in record]
    start(run, *both, fit_flags="--method emos")
    for day in range(FIRST_DAY, FIRST_DAY + 3):
        deliver(*both, day)
        run(UPDATE)
        run(APPLY)
    assert_like_the_whole_history(run)


def test_the_model_may_be_a_store(run, record):
    run("fit archive.nc observed.nc --adaptive -o model.zarr")
    run("update model.zarr archive.nc observed.nc --state own.nc")
    deliver(*record, FIRST_DAY)
    run("update model.zarr today.nc latest.csv --state own.nc")
    run("apply model.zarr today.nc --state own.nc --strict -o calibrated.nc")
    assert Path("model.zarr").is_dir()
    assert_like_the_whole_history(run)


def test_old_covariates_and_capacities_are_not_needed(run, record):
    forecast, observation = (data.copy(data=data.values + 40) for data in record)
    days = observation.time
    weekend = xr.Dataset({"weekend": (days.dt.weekday > 4).astype(int)})
    capacity = xr.DataArray(np.linspace(90, 110, days.size), {"time": days}, name="capacity")
    fr.write(weekend, "days.nc")
    fr.write(capacity, "capacities.nc")
    whole, recent = "--covariates days.nc --capacity capacities.nc", "--covariates day.nc --capacity most.nc"
    start(run, forecast, observation, flags=whole)
    for day in range(FIRST_DAY, FIRST_DAY + 3):
        deliver(forecast, observation, day)
        fr.write(weekend.isel(time=slice(day, day + 3)), "day.nc")
        fr.write(capacity.isel(time=slice(day, day + 3)), "most.nc")
        run(f"{UPDATE} {recent}")
        run(f"{APPLY} {recent}")
    assert_like_the_whole_history(run, whole)


def test_a_day_may_be_missed_or_repeated(run, record):
    results = []
    deliver(*record, FIRST_DAY + 2)
    for _ in range(2):
        run(UPDATE)
        run(APPLY)
        results.append(fr.open_forecast("calibrated.nc"))
    xr.testing.assert_equal(*results)


def keep_only_the_header():
    table = Path("latest.csv")
    header, *_ = table.read_text("utf-8").splitlines(keepends=True)
    table.write_text(header, "utf-8")


@pytest.mark.parametrize("several", [False, True], ids=["one variable", "two variables"])
def test_a_run_is_kept_on_a_day_without_observations(run, record, several):
    if several:
        record = [xr.Dataset({"low": data - 2, "high": data}) for data in record]
        start(run, *record, fit_flags="--method emos")
    deliver(*record, FIRST_DAY)
    keep_only_the_header()
    (note,) = run(f"{UPDATE} --strict").stderr.splitlines()
    assert note.startswith("Note: latest.csv has a header but no rows.")
    run(APPLY)
    deliver(*record, FIRST_DAY + 1)  # It verifies the run of the day before.
    run(UPDATE)
    run(APPLY)
    assert_like_the_whole_history(run)


@pytest.mark.parametrize(
    "line",
    [
        "fit archive.nc latest.csv -o out.nc",
        "score today.nc latest.csv",
        "apply model.nc today.nc --history archive.nc latest.csv -o out.nc",
        "update model.nc latest.csv observed.nc --state state.nc",
        "update model.nc today.nc '*.csv' --state state.nc",
    ],
)
def test_a_table_without_rows_is_refused_elsewhere(run, record, line):
    deliver(*record, FIRST_DAY)
    shutil.copy("latest.csv", "earlier.csv")
    keep_only_the_header()
    assert "latest.csv has a header but no rows" in run(line, 1).stderr


def test_a_run_that_is_too_warm_fails(run, record):
    forecast, observation = record
    deliver(forecast.copy(data=forecast.values + 273), observation, FIRST_DAY)
    run(UPDATE)
    assert "unusual_forecast" in run(APPLY, 1).stderr
    assert not Path("calibrated.nc").exists()


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("update static.nc today.nc latest.csv --state new.nc", 1, "--adaptive"),
        ("update other.nc today.nc latest.csv --state state.nc", 1, "another model"),
        ("update model.nc today.nc latest.csv --state cut.nc", 1, "update"),
        ("update model.nc today.nc latest.csv --state archive.nc", 1, "state"),
        ("update model.nc today.nc latest.csv --state model.nc", 1, "would overwrite"),
        ("update model.nc today.nc latest.csv --state new.csv", 2, "is NetCDF"),
        ("apply model.nc today.nc --state state.nc -o state.nc", 1, "would overwrite"),
        ("apply model.nc today.nc --state none.nc -o out.nc", 1, "No such file"),
        (
            "apply model.nc today.nc --state state.nc --history archive.nc observed.nc -o out.nc",
            2,
            "not both",
        ),
    ],
)
def test_a_mistake_changes_no_file(run, record, line, status, message):
    deliver(*record, FIRST_DAY)
    fr.fit(*record, method="emos").save("static.nc")
    fr.fit(*record, method="emos", adaptive=True).save("other.nc")
    Path("cut.nc").write_bytes(Path("state.nc").read_bytes()[:3000])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in run(line, status).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
