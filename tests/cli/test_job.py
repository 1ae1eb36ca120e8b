import json
import os
import shlex
import shutil
import signal
from pathlib import Path

import distributed
import pandas as pd
import pytest
from click.testing import CliRunner

import forecast_recal as fr
from forecast_recal.cli import main


def run(line):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


def status():
    return json.loads(Path("status.json").read_text("utf-8"))


def codes():
    return [warning["code"] for warning in status()["warnings"]]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def folder(folder, small):
    forecast = small[0]
    fr.write(forecast.copy(data=forecast.values + 273).drop_attrs(deep=False), folder / "warm.nc")
    fr.write(forecast[-1, :1], folder / "short.nc")
    fr.write(forecast, folder / "f.zarr")
    fr.fit(*small, method="emos").save(folder / "m.nc")
    shutil.copy(folder / "m.nc", folder / "model")
    return folder


@pytest.fixture(scope="module")
def cluster():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, **options) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize("name", main.list_commands(None))
def test_every_command_has_the_flags_and_its_help_writes_no_status(name):
    shown = run(f"{name} --status status.json -h").stdout
    assert "--strict" in shown
    assert "--status FILE" in shown
    assert not Path("status.json").exists()


def test_a_good_run_passes():
    assert run("apply m.nc f.nc -o out.nc --strict --status status.json").exit_code == 0
    assert status() == {"exit_status": 0, "error": None, "warnings": [], "notes": [], "quality": {}}
    assert Path("out.nc").exists()


def test_without_strict_a_warning_is_listed_and_the_output_written():
    result = run("apply m.nc short.nc -o out.nc --status status.json")
    assert (result.exit_code, status()["exit_status"], codes()) == (0, 0, ["incomplete_run"])
    assert result.stderr == f"Warning: {status()['warnings'][0]['message']}\n"
    assert Path("out.nc").exists()


@pytest.mark.parametrize("output", ["out.nc", "out.zarr", "out.csv"])
def test_strict_gives_no_output_after_a_warning_unless_its_code_is_accepted(output):
    line = f"apply m.nc short.nc -o {output} --strict --status status.json"
    assert "--accept incomplete_run" in run(f"{line} --accept stale_run").stderr
    assert (status()["exit_status"], codes(), Path(output).exists()) == (1, ["incomplete_run"], False)
    assert run(f"{line} --accept stale_run,incomplete_run").stderr.startswith("Warning: ")
    assert (status()["exit_status"], codes(), Path(output).exists()) == (0, ["incomplete_run"], True)


@pytest.mark.parametrize("command", ["score", "score -o out.json", "report"])
def test_strict_gives_no_score_of_the_training_period(command):
    run("apply m.nc f.nc -o new.nc")
    before = contents()
    result = run(f"{command} new.nc o.nc --strict --status status.json")
    assert (result.exit_code, result.stdout, set(codes())) == (1, "", {"in_sample"})
    os.remove("status.json")
    assert contents() == before


@pytest.mark.parametrize(("max_age", "expected"), [("30h", ["stale_run"]), ("2D", [])])
def test_max_age_goes_by_the_clock(small, max_age, expected):
    issued = pd.Timestamp.now("UTC").tz_localize(None).floor("h") - pd.Timedelta("36h")
    fr.write(small[0][-1:].assign_coords(time=[issued]), "late.nc")
    result = run(f"apply m.nc late.nc -o out.nc --max-age {max_age} --strict --status status.json")
    assert (result.exit_code, codes()) == (len(expected), expected)


@pytest.mark.parametrize("output", ["out.nc", "out.zarr", "out.csv"])
def test_a_flag_passes_strict_and_is_counted_in_the_status(small, output):
    today = small[0][-1]
    fr.write(today.where(today.station == "S01", today + 40), "hot.nc")
    result = run(f"apply m.nc hot.nc -o {output} --strict --status status.json")
    assert (result.exit_code, codes()) == (0, [])
    assert status()["quality"] == {"beyond_training": {"cases": 2, "sites": ["S02"]}}
    (note,) = status()["notes"]
    assert "beyond_training" in note
    assert result.stderr == f"Note: {note}\n"
    assert fr.open_forecast(output).sel(station="S02").mean() > 30


@pytest.mark.parametrize(
    "line",
    [
        "apply m.nc {} -o out.nc",
        "apply m.nc {} -o out.zarr",
        "apply m.nc {} -o out.csv --thresholds 5",
        "fit {} o.nc -o out.nc --method emos",
        "fit {} o.nc -o out.zarr --method emos",
        "backtest {} o.nc -o out.nc --method emos --start 2020-02-20 --refit-every 30D",
        "score {} o.nc",
        "score {} o.nc -o out.json",
        "report {} o.nc",
    ],
)
def test_a_run_that_is_273_k_too_warm_is_refused_and_the_last_good_output_stays(small, line):
    if line.endswith("out.zarr --method emos"):  # Only a model's store may be replaced by a model.
        fr.fit(*small, method="emos", store="out.zarr")
    else:
        shutil.copytree("f.zarr", "out.zarr")
    for name in ("out.nc", "out.csv", "out.json", "report.html"):
        Path(name).write_text("the last good output")
    before = contents()
    result = run(f"{line.format('warm.nc')} --status status.json")
    assert (result.exit_code, status()["exit_status"], result.stdout) == (1, 1, "")
    assert "units" in status()["error"]
    os.remove("status.json")
    assert contents() == before


@pytest.mark.parametrize("output", ["out.nc", "out.zarr", "out.csv"])
def test_a_refusal_that_comes_from_a_thread_during_the_writing_leaves_no_file(monkeypatch, output):
    monkeypatch.setattr("forecast_recal.io.joining.LOAD_BYTES", 0)
    monkeypatch.setattr("forecast_recal.io.joining.BLOCK_BYTES", 15_000)
    before = contents()
    result = run(f"apply m.nc warm.nc -o {output} --workers 2")
    assert result.exit_code == 1
    assert "other units" in result.stderr
    assert contents() == before


def test_a_refusal_on_a_cluster_reaches_the_status(cluster):
    assert run(f"apply m.nc warm.nc -o out.nc --status status.json --scheduler {cluster}").exit_code == 1
    assert "other units" in status()["error"]
    assert not Path("out.nc").exists()


def test_a_store_is_fitted_and_applied_on_a_cluster(cluster):
    fit = f"o.nc --method emos -o m.zarr --strict --scheduler {cluster}"
    assert run(f"fit warm.nc {fit}").exit_code == 1
    assert not Path("m.zarr").exists()
    assert run(f"fit f.nc {fit}").exit_code == 0
    assert run(f"apply m.zarr f.nc -o out.nc --strict --scheduler {cluster}").exit_code == 0


@pytest.mark.parametrize(
    ("line", "exit_status", "cause"),
    [
        ("apply m.nc none.nc -o out.nc", 1, "No such file"),
        ("apply m.nc f.nc -o out.nc --members 0", 2, "--members"),
        ("apply m.nc f.nc -o out.nc --unknown", 2, "No such option"),
        ("apply m.nc f.nc -o out.nc --accept late_run", 2, "stale_run"),
        ("apply m.nc", 2, "Missing argument"),
    ],
)
def test_the_status_tells_of_an_error(line, exit_status, cause):
    Path("status.json").write_text("{}")
    assert run(f"{line} --status status.json").exit_code == status()["exit_status"] == exit_status
    assert cause in status()["error"]


def test_the_status_tells_of_a_crash_and_an_old_one_is_gone_by_then(monkeypatch):
    Path("status.json").write_text("{}")
    monkeypatch.setattr(fr, "load", lambda _: 1 / Path("status.json").exists())
    with pytest.raises(ZeroDivisionError):
        run("apply m.nc f.nc -o out.nc --status status.json")
    assert status()["error"].startswith("ZeroDivisionError")


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_the_status_tells_of_a_termination(monkeypatch):
    monkeypatch.setattr(fr, "load", lambda _: signal.raise_signal(signal.SIGTERM))
    assert run("apply m.nc f.nc -o out.nc --status status.json").exit_code == status()["exit_status"] == 143


@pytest.mark.parametrize(
    "line",
    [
        "apply m.nc f.nc -o out.nc --status f.nc",
        "apply m.nc -o out.nc --status f.nc",
        "apply model f.nc -o out.nc --status ./model",
        "apply --unknown model f.nc -o out.nc --status model",
        "apply m.nc a=f.nc,b=model -o out.nc --status model",
        "apply m.nc 'mod*' -o out.nc --status model",
        "apply m.nc f.nc --history f.nc model -o out.nc --status model",
        "apply m.nc f.zarr -o out.nc --status f.zarr/zarr.json",
        "apply m.nc f.nc --output=out.json --status out.json",
        "apply m.nc f.nc -o out.nc --status none/status.json",
    ],
)
def test_a_status_that_would_replace_another_file_is_refused_before_any_work(line):
    before = contents()
    result = run(line)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert contents() == before
