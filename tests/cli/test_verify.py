import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import forecast_recal as fr
from forecast_recal.cli import main


@pytest.fixture
def run(weather, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    forecast, observation = weather
    for name, data in {"raw": forecast, "cooler": forecast - 1, "observed": observation}.items():
        fr.write(data, f"{name}.nc")
    return lambda line: CliRunner().invoke(main, line, catch_exceptions=False)


def test_score_prints_and_writes_the_crps_by_lead(run, weather):
    expected = fr.crps(*weather).mean(["time", "station"]).values
    for suffix in ("csv", "json", "nc"):
        result = run(f"score raw.nc cooler.nc observed.nc --over lead -o scores.{suffix}")
        assert result.stdout.splitlines()[1].split()[:5] == ["24", "h", "raw", "400", f"{expected[0]:.4f}"]
    assert "Mean energy score over lead_time (°C): raw" in result.stdout
    np.testing.assert_allclose(
        xr.load_dataset("scores.nc", decode_timedelta=True).crps.sel(forecast="raw"), expected
    )
    np.testing.assert_allclose(pd.read_csv("scores.csv")["crps [degC]"][:3], expected)
    with open("scores.json") as file:
        np.testing.assert_allclose([row["crps"] for row in json.load(file)[:3]], expected)


def test_score_keeps_dimensions_apart_and_takes_a_reference(run):
    lines = run("score raw.nc cooler.nc observed.nc --by station --reference cooler.nc").stdout.splitlines()
    assert lines[0].split()[:3] == ["lead", "station", "forecast"]
    assert lines[2].split()[2:4] + lines[2].split()[6:7] == ["S01", "cooler", "0.0%"]


def test_score_warns_inside_the_training_period(run):
    run("fit raw.nc observed.nc --until 2020-05-01 -o model.nc")
    run("apply model.nc raw.nc -o new.nc")
    assert "training period" in run("score new.nc observed.nc").stderr
    assert run("score new.nc observed.nc --since 2020-05-01").stderr == ""


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("score raw.nc observed.nc --by site", "'site'"),
        ("score raw.nc observed.nc --reference best", "'best'"),
        ("score raw.nc observed.nc -o raw.nc", "overwrite"),
        ("report raw.nc observed.nc -o observed.nc", "overwrite"),
    ],
)
def test_mistakes_are_one_line(run, line, cause):
    result = run(line)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert cause in result.stderr


def test_the_demo_does_the_whole_job(run, tmp_path):
    result = run("demo -o out")
    assert "“recalibrated” is better than “raw”" in result.stdout
    assert {path.suffix for path in (tmp_path / "out").iterdir()} == {".nc", ".png", ".html"}
    assert (
        "is better than"
        in run("report out/demo_forecast.nc out/demo_calibrated.nc out/demo_observation.nc").stdout
    )
