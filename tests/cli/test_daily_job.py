import json
import shutil
import subprocess
import sys
from pathlib import Path
from threading import Timer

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
def folder(run, record, tmp_path_factory):
    folder = tmp_path_factory.mktemp("started")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        start(run, *record)
        fr.fit(*record, method="emos").save("static.nc")
        run("fit archive.nc observed.nc --adaptive --method emos -o other.nc")
    return folder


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


def codes():
    return [warning["code"] for warning in json.loads(Path("status.json").read_text("utf-8"))["warnings"]]


def contents():
    """Of all files but the locks of states."""
    return {path: path.read_bytes() for path in Path().iterdir() if not path.match(".*.lock")}


def assert_like_the_whole_history(run, flags="", model="model.nc"):
    run(f"apply {model} today.nc --history all_runs.nc all_observed.nc -o expected.nc {flags}")
    found, expected = (
        xr.load_dataset(f"{name}.nc", decode_timedelta=True) for name in ("calibrated", "expected")
    )
    assert list(found) == list(expected)
    for name, members in expected.items():
        assert (abs(found[name] - members) < 0.01 * members.std("member")).all()


def test_day_after_day_gives_what_the_whole_history_gives(run, record):
    for day in range(FIRST_DAY, FIRST_DAY + 4):
        deliver(*record, day)
        run(UPDATE)
        run(APPLY)
        assert codes() == []
    assert_like_the_whole_history(run)


def test_the_model_may_be_a_store(run, record):
    run("fit archive.nc observed.nc --adaptive --method emos -o model.zarr")
    run("update model.zarr archive.nc observed.nc --state own.nc")
    deliver(*record, FIRST_DAY)
    run("update model.zarr today.nc latest.csv --state own.nc")
    run("apply model.zarr today.nc --state own.nc --strict -o calibrated.nc")
    assert Path("model.zarr").is_dir()
    assert_like_the_whole_history(run, model="other.nc")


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
    ],
)
def test_a_table_without_rows_is_refused_elsewhere(run, record, line):
    deliver(*record, FIRST_DAY)
    keep_only_the_header()
    assert "latest.csv has a header but no rows" in run(line, 1).stderr


def test_a_table_without_rows_among_several_takes_nothing_from_the_others(run, record):
    deliver(*record, FIRST_DAY)
    shutil.copy("latest.csv", "other.csv")
    keep_only_the_header()
    run("update model.nc today.nc '*.csv' --state state.nc --strict")
    run(APPLY)
    assert_like_the_whole_history(run)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda run: (run + 273.15).drop_attrs(deep=False), "other units"),
        (lambda run: run.assign_attrs(units="K"), "'K'"),
        (lambda run: xr.full_like(run, 9999), "9999 throughout"),
        (lambda run: xr.full_like(run, np.nan), "all NaN"),
    ],
    ids=["kelvin", "stated kelvin", "code", "empty"],
)
def test_a_wrong_run_is_refused_and_the_state_and_the_last_output_stay(run, record, spoil, message):
    fr.write(record[0][FIRST_DAY - 1], "calibrated.nc")
    deliver(spoil(record[0]), record[1], FIRST_DAY)
    before = contents()
    for line in (UPDATE, "apply model.nc today.nc --state state.nc -o calibrated.nc"):
        assert message in run(line, 1).stderr
    assert contents() == before


def assert_both_commands_warn(run, code, message):
    """They stop under --strict, and go on if the code is accepted."""
    state = Path("state.nc").read_bytes()
    update = f"{UPDATE} --strict --status status.json"
    assert message in run(update, 1).stderr
    assert (codes(), Path("state.nc").read_bytes()) == ([code], state)
    run(f"{update} --accept {code}")
    assert message in run(APPLY, 1).stderr
    assert (codes(), Path("calibrated.nc").exists()) == ([code], False)
    run(f"{APPLY} --accept {code}")
    assert (codes(), Path("calibrated.nc").exists()) == ([code], True)


def test_a_run_that_comes_after_the_next_one_is_stale_and_is_taken(run, record):
    deliver(*record, FIRST_DAY + 1)
    run(UPDATE)
    fr.write(record[0][FIRST_DAY], "today.nc")
    assert_both_commands_warn(run, "stale_run", "older than that of 2020-07-20")
    assert f"{FIRST_DAY + 2} runs" in repr(fr.load_state("state.nc"))


def test_the_run_of_yesterday_is_stale_beside_the_observations_of_today(run, record):
    deliver(*record, FIRST_DAY)
    fr.write(record[0][FIRST_DAY - 1], "today.nc")
    assert_both_commands_warn(run, "stale_run", "older than the state's observations")


def test_a_run_that_repeats_the_values_of_an_earlier_one_is_stale(run, record):
    deliver(*record, FIRST_DAY)
    fr.write(record[0][FIRST_DAY].copy(data=record[0].values[FIRST_DAY - 1]), "today.nc")
    assert_both_commands_warn(run, "stale_run", "repeats the values")


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        (lambda runs: runs[:, :1], "lead_time"),
        (lambda runs: runs.sel(station=["S01"]), "S02"),
        (lambda runs: runs.where(runs.station == "S01"), "S02"),
    ],
    ids=["lead", "site", "site of NaN"],
)
def test_a_run_that_lacks_a_usual_lead_or_site_is_incomplete_and_the_rest_is_right(run, record, cut, message):
    deliver(cut(record[0]), record[1], FIRST_DAY)
    assert_both_commands_warn(run, "incomplete_run", message)
    whole = fr.load("model.nc").predict(record[0][FIRST_DAY], history=record)
    found, expected = (
        each.sel(station="S01").isel(lead_time=0) for each in (fr.open_forecast("calibrated.nc"), whole)
    )
    np.testing.assert_allclose(np.sort(found), np.sort(expected), atol=0.05)


def test_a_flood_is_issued_under_strict_on_each_of_its_days(run, record):
    forecast, observation = (np.exp(data / 20).assign_attrs(units="m3 s-1") for data in record)
    rise = xr.ones_like(observation.time, float)
    rise[FIRST_DAY + 1 : FIRST_DAY + 6] = [3, 8, 20, 15, 9]
    forecast = forecast.copy(data=(forecast * fr.pair(forecast, rise)).values)
    observation = observation.copy(data=(observation * rise).values)
    start(run, forecast, observation, fit_flags="--method emos")
    for day in range(FIRST_DAY, FIRST_DAY + 4):
        deliver(forecast, observation, day)
        run(f"{UPDATE} --strict")
        run(APPLY)
        issued = fr.open_forecast("calibrated.nc")
        assert (issued.quality & 1).all()  # beyond_training
        np.testing.assert_allclose(issued.median("member"), fr.pair(issued, observation), rtol=0.5)


# A command that says when it has read the state, and then waits for a line of input.
PAUSING = """
import forecast_recal as fr
from forecast_recal.cli import main

def pausing(path, load=fr.load_state):
    state = load(path)
    input("read\\n")
    return state

fr.load_state = pausing
main()
"""


def test_two_updates_at_once_lose_no_run(run, record):
    deliver(*record, FIRST_DAY)
    fr.write(record[0][FIRST_DAY + 1], "next.nc")
    command = [sys.executable, "-c", PAUSING, *UPDATE.split()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as first:
        assert first.stdout.readline() == "read\n"
        resume = Timer(1, first.communicate, ["\n"])
        resume.start()
        run(UPDATE.replace("today.nc", "next.nc"))
        resume.join()
    assert first.returncode == 0
    assert f"{FIRST_DAY + 2} runs" in repr(fr.load_state("state.nc"))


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
    Path("cut.nc").write_bytes(Path("state.nc").read_bytes()[:3000])
    before = contents()
    assert message in run(line, status).stderr
    assert contents() == before
