import json
import os
import shlex
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import distributed
import pytest
from click.testing import CliRunner
from forecast_recal.cli.cluster import connected

import forecast_recal as fr
from forecast_recal.cli import main
from forecast_recal.cli.job import Job
from forecast_recal.errors import warn


def run(line):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


def status():
    return json.loads(Path("status.json").read_text("utf-8"))


def codes():
    return [warning["code"] for warning in status()["warnings"]]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def model(small):
    return fr.fit(*small, method="emos")


@pytest.fixture(autouse=True)
def files(small_files, small, model):
    forecast = small[0]
    fr.write(forecast.copy(data=forecast.values + 273).drop_attrs(deep=False), "warm.nc")
    model.save("m.nc")


@pytest.fixture(scope="module")
def cluster():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, **options) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize("name", main.list_commands(None))
def test_every_command_has_the_flags_and_its_help_writes_no_status(name):
    shown = run(f"{name} --status status.json --help").stdout
    assert "--strict" in shown
    assert "--status FILE" in shown
    assert not Path("status.json").exists()


def test_a_good_run_passes():
    assert run("apply m.nc f.nc -o out.nc --strict --status status.json").exit_code == 0
    assert status() == {"exit_status": 0, "error": None, "warnings": []}
    assert Path("out.nc").exists()


def test_without_strict_a_warning_is_listed_and_the_output_written():
    result = run("apply m.nc warm.nc -o out.nc --status status.json")
    assert (result.exit_code, status()["exit_status"], codes()) == (0, 0, ["unusual_forecast"])
    assert result.stderr == f"Warning: {status()['warnings'][0]['message']}\n"
    assert Path("out.nc").exists()


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("apply m.nc {} -o out.nc", "unusual_forecast"),
        ("apply m.nc {} -o out.zarr", "unusual_forecast"),
        ("apply m.nc {} -o out.csv --thresholds 5", "unusual_forecast"),
        ("fit {} o.nc -o out.nc --method emos", "other_scale"),
        ("fit {} o.nc -o out.zarr --method emos", "other_scale"),
        ("backtest {} o.nc -o out.nc --method emos --start 2020-02-20 --refit-every 30D", "other_scale"),
        ("score {} o.nc", "other_scale"),
        ("score {} o.nc -o out.json", "other_scale"),
        ("report {} o.nc", "other_scale"),
    ],
)
def test_strict_gives_no_output_for_a_run_that_is_273_k_too_warm(line, code):
    assert run(f"{line.format('f.nc')} --strict").exit_code == 0
    before = contents()
    result = run(f"{line.format('warm.nc')} --strict --status status.json")
    assert (result.exit_code, status()["exit_status"], result.stdout) == (1, 1, "")
    assert code in codes()
    os.remove("status.json")
    assert contents() == before


@pytest.mark.parametrize("output", ["out.nc", "out.zarr", "out.csv"])
def test_a_warning_counts_if_a_thread_gives_it_during_the_writing(monkeypatch, output):
    open_forecast = fr.open_forecast
    monkeypatch.setattr(
        "forecast_recal.io.reading.open_forecast", lambda *a, **k: open_forecast(*a, **k).chunk(station=1)
    )
    assert run(f"apply m.nc warm.nc -o {output} --strict --status status.json --workers 2").exit_code == 1
    assert codes() == ["unusual_forecast"]
    assert not Path(output).exists()


def test_the_warnings_of_a_cluster_count_for_their_own_job_each_time(cluster):
    flags = f"-o out.nc --strict --status status.json --scheduler {cluster}"
    for _ in range(2):
        assert run(f"apply m.nc warm.nc {flags}").exit_code == 1
        assert codes() == ["unusual_forecast"]
        assert not Path("out.nc").exists()
    assert run(f"apply m.nc f.nc {flags}").exit_code == 0
    assert codes() == []


def test_a_store_is_fitted_and_applied_on_a_cluster(cluster):
    fit = f"o.nc --method emos -o m.zarr --strict --scheduler {cluster}"
    assert run(f"fit warm.nc {fit}").exit_code == 1
    assert not Path("m.zarr").exists()
    assert run(f"fit f.nc {fit}").exit_code == 0
    assert run(f"apply m.zarr f.nc -o out.nc --strict --scheduler {cluster}").exit_code == 0


def test_the_warnings_of_another_client_do_not_count(cluster):
    job = Job()
    with distributed.Client(cluster, set_as_default=False) as other, ThreadPoolExecutor(1) as pool:
        is_connected = Event()
        theirs = pool.submit(lambda: is_connected.wait(60) and other.submit(warn, "empty_run", "x").result())
        with connected(cluster, job):
            is_connected.set()
            theirs.result()
            # Dask gives one span to all tasks of one name, so this one needs a name of its own.
            distributed.get_client().submit(warn, "new_sites", "y", key="ours").result()
    assert job.listed() == [{"code": "new_sites", "message": "y"}]


@pytest.mark.parametrize(
    ("line", "exit_status", "cause"),
    [
        ("apply m.nc none.nc -o out.nc", 1, "No such file"),
        ("apply m.nc f.nc -o out.nc --members 0", 2, "--members"),
        ("apply m.nc f.nc -o out.nc --unknown", 2, "No such option"),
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
def test_a_status_that_would_replace_another_file_is_refused_before_any_work(small, model, line):
    model.save("model")
    fr.write(small[0], "f.zarr")
    before = contents()
    result = run(line)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert contents() == before
