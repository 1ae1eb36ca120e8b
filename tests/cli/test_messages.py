import io
import os
import shlex
import signal
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import forecast_recal as fr
from forecast_recal import simulate
from forecast_recal.cli import main


def run(line):
    return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    forecast, observation = simulate.temperature(times=50, leads=1, stations=2, members=10)
    hostile = {"station": ["\x1b[2J", "b\nc"]}
    for name, data in {
        "f.nc": forecast,
        "f.zarr": forecast,
        "東京.nc": forecast,
        "o.nc": observation,
        "kelvin.nc": observation.assign_attrs(units="K"),
        "noon.nc": observation.assign_coords(time=observation.time + np.timedelta64(12, "h")),
        "hostile.nc": observation.assign_coords(hostile),
        "named.nc": forecast.rename("t\x9b[2J").assign_attrs(units="\x1b[2J"),
        "plain.nc": observation.drop_attrs(),
    }.items():
        fr.write(data, folder / name)
    fr.fit(forecast, observation).save(folder / "m.nc")
    (folder / "cut.nc").write_bytes((folder / "m.nc").read_bytes()[:3000])
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    """No test changes the folder, so none needs a copy."""
    monkeypatch.chdir(folder)


FIT, APPLY, BACKTEST = "fit f.nc o.nc -o x.nc", "apply m.nc f.nc -o x.nc", "backtest f.nc o.nc -o x.nc"
MISTAKES = {
    "fitt": "No such command",
    "--verbose": "No such option",
    "fit f.nc": "Missing argument",
    "fit f.nc o.nc": "--output",
    "fit none.nc o.nc -o x.nc": "No such file: none.nc",
    "fit cut.nc o.nc -o x.nc": "Cannot read cut.nc",
    "fit o.nc f.nc -o x.nc": "swapped",
    "fit f.nc kelvin.nc -o x.nc": "'degC' and the observation in 'K'",
    "fit f.nc noon.nc -o x.nc": "offset by 12 hours",
    "fit f.nc hostile.nc -o x.nc": r"['\x1b[2J', 'b\nc']",
    "fit f.nc o.nc -o o.nc": "would overwrite the input",
    "fit f.nc o.nc -o ./f.nc": "would overwrite the input",
    "fit f.zarr o.nc -o f.zarr/x.nc": "would overwrite the input",
    "fit f.nc o.nc -o none/x.nc": "does not exist",
    "fit f.nc o.nc -o x.csv": "A model file is NetCDF",
    f"{FIT} --method best": "'best' is not one of",
    f"{FIT} --pool site": "'site', which is not among",
    f"{FIT} --until 01/02/2020": "must be a date such as",
    f"{FIT} --until 2020-01-10": "18 cases in all",
    f"{FIT} --until 2020-01-10 --method emos": "as in --pool station",
    f"{FIT} --lower 5 --upper 1": "lower < upper",
    f"{FIT} --lower nan": "lower < upper",
    f"{FIT} --lower 100": "outside the bounds",
    f"{FIT} --timezone Mars": "'Mars'",
    f"{FIT} --observation-delay 3": "--observation-delay is '3'",
    f"{FIT} --observation-shift 3": "must be a duration",
    f"{FIT} --observation-shift 999999999d": "must be a duration",
    f"{FIT} --forecast-var rain": "no variable 'rain'",
    f"{FIT} --dims run": "member=NAME",
    f"{FIT} --dims member=run": "'run'",
    f"{FIT} --dims member=time": "time",
    f"{FIT} --dims time=station": "neither dates nor numbers",
    f"{FIT} --dims lead=station": "neither durations nor numbers",
    f"{FIT} --dims time=time,lead=time": "two roles",
    f"{FIT} --workers 0": "--workers",
    "apply f.nc m.nc -o x.nc": "not a forecast_recal model",
    "apply cut.nc f.nc -o x.nc": "truncated",
    "apply m.nc f.nc -o m.nc": "would overwrite the input",
    "apply m.nc f.nc -o x.xlsx": "must end in",
    f"{APPLY} --since 2030-01-01": "the last is of 2020-02-19",
    f"{APPLY} --members 1000000": "10,000",
    f"{APPLY} --quantiles 10,90": "--quantiles",
    f"{APPLY} --quantiles nan": "level",
    f"{APPLY} --quantiles 0.5 --members 3": "leave out --members",
    f"{BACKTEST} --start 2030-01-01 --refit-every 7D": "inside the issue times",
    f"{BACKTEST} --start 2020-02-10 --refit-every 7": "--refit-every is '7'",
}


@pytest.mark.parametrize(("line", "message"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_is_one_line_on_standard_error_and_changes_no_file(folder, line, message):
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    result = run(line)
    assert (result.exit_code in (1, 2), result.stdout) == (True, "")
    (shown,) = result.stderr.splitlines()
    assert message in shown
    assert shown.isprintable()
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before


def test_a_note_is_one_line_that_names_the_flag(tmp_path):
    (path := tmp_path / "f.csv").write_text("time,station,m1,m2,hres\n2020-01-02,S01,1,2,3\n")
    result = run(f"score {shlex.quote(str(path))} o.nc --strict")
    assert result.exit_code == 0
    (shown,) = (line for line in result.stderr.splitlines() if "hres" in line)
    assert shown.startswith("Note: ")
    assert "--forecast-var" in shown


@pytest.mark.parametrize("line", ["fit named.nc plain.nc -o {}/m.nc", "score named.nc plain.nc"])
def test_names_cannot_steer_the_terminal(tmp_path, line):
    result = run(line.format(shlex.quote(str(tmp_path))))
    assert r"\x1b[2J" in result.stdout
    assert all(shown.isprintable() for shown in result.stdout.split("\n"))


@pytest.mark.parametrize(
    ("encoding", "line"), [("cp437", "report f.nc o.nc -o {}/r.html"), ("cp1252", "score 東京.nc o.nc")]
)
def test_standard_output_may_have_any_encoding(tmp_path, monkeypatch, encoding, line):
    pipe = io.TextIOWrapper(io.BytesIO(), encoding)
    monkeypatch.setattr(sys, "stdout", pipe)
    main(shlex.split(line.format(shlex.quote(str(tmp_path)))), standalone_mode=False)
    assert pipe.buffer.getvalue()


def test_levels_have_a_limit_as_members_have():
    model, forecast = fr.load("m.nc"), fr.open_forecast("f.nc")
    with pytest.raises(fr.InputError, match="3,000,000 quantile levels; the limit is 10,000"):
        model.predict(forecast, quantiles=np.linspace(0, 1, 3_000_000))


def test_a_missing_extra_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "zarr", None)
    assert "pip install zarr" in run("apply m.nc f.nc -o x.zarr").stderr


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 1), (signal.SIGTERM, 143)])
def test_a_stopped_command_leaves_no_file(folder, monkeypatch, number, status):
    before = set(os.listdir(folder))
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(number))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    try:
        assert run(APPLY).exit_code == status
    finally:
        signal.signal(signal.SIGINT, previous)
    assert set(os.listdir(folder)) == before
