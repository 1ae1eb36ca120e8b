import json
import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import forecast_recal as fr
from forecast_recal.cli import main
from forecast_recal.io.tables import opening


@pytest.fixture(scope="module")
def folder(new_weather, tmp_path_factory):
    folder, (forecast, observation) = tmp_path_factory.mktemp("inputs"), new_weather()
    for name, data in {"raw": forecast, "cooler": forecast - 1, "observed": observation}.items():
        fr.write(data, folder / f"{name}.nc")
    return folder


def run(line):
    return CliRunner().invoke(main, line, catch_exceptions=False)


def test_score_prints_and_writes_the_crps_by_lead(weather):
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


def test_score_keeps_dimensions_apart_and_takes_a_reference():
    lines = run("score raw.nc cooler.nc observed.nc --by station --reference cooler.nc").stdout.splitlines()
    assert lines[0].split()[:3] == ["lead", "station", "forecast"]
    assert lines[2].split()[2:4] + lines[2].split()[6:7] == ["S01", "cooler", "0.0%"]


def test_score_warns_inside_the_training_period():
    run("fit raw.nc observed.nc --until 2020-05-01 --method emos -o model.nc")
    run("apply model.nc raw.nc -o new.nc")
    assert "training period" in run("score new.nc observed.nc").stderr
    assert run("score new.nc observed.nc --since 2020-05-01").stderr == ""


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("score raw.nc observed.nc --by site", "'site'"),
        ("score raw.nc observed.nc --reference best", "'best'"),
        ("score raw.nc observed.nc --below", "--thresholds"),
        ("score raw.nc observed.nc -o raw.nc", "overwrite"),
        ("report raw.nc observed.nc -o observed.nc", "overwrite"),
    ],
)
def test_mistakes_are_one_line(line, cause):
    result = run(line)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert cause in result.stderr


def test_score_takes_frost_and_scales(weather):
    run("score raw.nc observed.nc --thresholds 5 --below --scaled --by station -o scores.nc")
    found, observed = xr.load_dataset("scores.nc", decode_timedelta=True).squeeze(), fr.pair(*weather)
    np.testing.assert_allclose(found.event_frequency, (observed <= 5).mean("time"))
    size = abs(weather[1].diff("time")).mean("time")
    np.testing.assert_allclose(found.crps, fr.crps(*weather).mean("time") / size)


def test_score_says_the_same_of_lazy_data(weather, monkeypatch):
    fr.write(weather[0].where(weather[0].member < 5), "holed.nc")
    eager = run("score holed.nc observed.nc")
    monkeypatch.setattr("forecast_recal.io.joining.LOAD_BYTES", 0)
    monkeypatch.setattr("forecast_recal.io.joining.BLOCK_BYTES", 60_000)
    lazy = run("score holed.nc observed.nc -o lazy.nc")
    assert (lazy.stdout, lazy.stderr) == (eager.stdout, eager.stderr)
    assert "lacks some members" in xr.load_dataset("lazy.nc", decode_timedelta=True).comment


@pytest.fixture
def models():
    """Writes cv.csv: three windows of a cross-validation. The model Point has no intervals."""
    cutoffs = pd.date_range("2024-01-01", periods=3, freq="2D")
    table = pd.MultiIndex.from_product([[f"s{k}" for k in range(30)], cutoffs, [1, 2]]).to_frame(index=False)
    table.columns = ["unique_id", "cutoff", "ds"]
    table["ds"] = table.cutoff + pd.to_timedelta(table.ds, "D")
    table["y"] = 50 + np.random.default_rng(0).normal(size=len(table))
    for name, centre in {"Naive": 51.0, "Far": 54.0, "AutoETS": 50.0}.items():
        table[[name, f"{name}-lo-80", f"{name}-hi-80"]] = centre, centre - 1.28, centre + 1.28
    table.assign(Point=52.0).to_csv("cv.csv", index=False)


def ranked(text):
    return [row.split()[1] for row in text[text.index("rank") :].partition("\n\n")[0].splitlines()[1:]]


@pytest.mark.usefixtures("models")
def test_the_models_of_one_table_are_ranked_unless_some_are_named(tmp_path):
    scores = run("score cv.csv cv.csv").stdout
    assert ranked(scores) == ["AutoETS", "Naive", "Point", "Far"]
    assert re.search(r"3 +Point .* -\n", scores)  # It states no interval.
    assert "rank" not in run("score cv.csv cv.csv --forecast-var Far").stdout
    assert ranked(run("score cv.csv cv.csv --forecast-var Far --forecast-var Point").stdout) == [
        "Point",
        "Far",
    ]
    verdicts = run(
        "report cv.csv cv.csv --forecast-var Naive --forecast-var Far --forecast-var AutoETS"
    ).stdout
    first, last = (each.splitlines()[0] for each in verdicts.split("\n\n"))
    assert "“AutoETS”" in first
    assert last == "Worse: do not use “Far”."
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.findall(r'"rank">\d</td><td data-title="forecast">(\w+)', page) == ["AutoETS", "Naive", "Far"]
    assert 'alt="CRPS reduction of Far against Naive' in page
    assert "<h1>Forecast verification</h1>" in page


@pytest.mark.usefixtures("models")
def test_a_table_of_models_is_read_once_and_each_scores_as_it_does_alone(monkeypatch):
    table, read, read_csv = pd.read_csv("cv.csv"), [], opening.read_csv
    monkeypatch.setattr(opening, "read_csv", lambda *given: read.append(given[1]) or read_csv(*given))
    run("score cv.csv cv.csv -o scores.nc")
    assert read == ["forecast", "observation"]
    found = xr.load_dataset("scores.nc", decode_timedelta=True).crps.mean("lead_time")
    assert found.sel(forecast="Point") == pytest.approx(abs(table.Point - table.y).mean())
    alone = fr.crps(fr.open_forecast(table, "Far"), fr.open_observation(table))
    assert found.sel(forecast="Far") == pytest.approx(alone.mean())


def test_the_demo_does_the_whole_job(tmp_path):
    result = run("demo -o out")
    assert "Is it better overall? Yes." in result.stdout
    assert {path.suffix for path in (tmp_path / "out").iterdir()} == {".nc", ".png", ".html"}
    scores = run("score out/demo_forecast.nc out/demo_calibrated.nc out/demo_observation.nc").stdout
    assert ranked(scores) == ["demo_calibrated", "demo_forecast"]
