from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from xarray.testing import assert_allclose

import forecast_recal as fr
from forecast_recal import simulate
from forecast_recal.cli import main
from forecast_recal.cli.several_variables import joined
from forecast_recal.labelled.roles import find_roles
from forecast_recal.labelled.time import cell_bounds, periods

HOUR = np.timedelta64(1, "h")
ORDER = ["dew_point", "temperature"]


def load(path):
    return xr.load_dataset(path, decode_timedelta=True)


@pytest.fixture(scope="module")
def both():
    pair = simulate.temperature(times=70, leads=2, stations=2, members=10)
    below = [data.copy(data=np.minimum(data.values, 0.8 * data.values + 1)) for data in pair]
    return [
        xr.Dataset({"dew_point": low, "temperature": high}) for low, high in zip(below, pair, strict=True)
    ]


@pytest.fixture(scope="module")
def folder(both, tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for suffix in ("nc", "csv"):
        fr.write(both[0], folder / f"f.{suffix}")
        fr.write(both[1], folder / f"o.{suffix}")
    fr.write(both[1].rename(dew_point="td", temperature="t"), folder / "named.nc")
    fr.write(both[1].temperature, folder / "one.nc")
    return folder


@pytest.fixture(scope="module")
def in_order(both):
    return fr.fit(*both, method="emos", ordered=ORDER).predict(both[0])


@pytest.mark.parametrize(
    "inputs",
    [
        "f.nc o.nc",
        "f.csv o.csv",
        "f.nc o.csv --forecast-var dew_point,temperature",
        "f.csv o.nc --forecast-var dew_point --forecast-var temperature",
        "f.nc named.nc --forecast-var dew_point,temperature --observation-var td,t",
    ],
)
def test_ordered_variables_are_fitted_and_applied_as_in_python(run, in_order, inputs):
    run(f"fit {inputs} --ordered dew_point,temperature --method emos -o model.nc")
    run("apply model.nc f.nc -o out.nc")
    assert_allclose(load("out.nc"), in_order)


@pytest.mark.parametrize("suffix", ["nc", "csv"])
def test_apply_takes_the_variable_of_the_model_from_each_file(run, both, suffix):
    run("fit f.nc o.nc --forecast-var temperature --adaptive --method emos -o model.nc")
    run(f"apply model.nc f.{suffix} --history f.{suffix} o.{suffix} --since 2020-03-01 -o out.nc")
    forecast, observation = (data.temperature for data in both)
    late = forecast.sel(time=slice("2020-03-01", None))
    expected = fr.load("model.nc").predict(late, history=(forecast, observation))
    np.testing.assert_allclose(load("out.nc").temperature.transpose(*expected.dims), expected)


def test_apply_takes_some_of_the_variables(run, both):
    run("fit f.nc o.nc --method emos --until 2020-03-01 -o model.nc")
    run("apply model.nc f.nc --forecast-var dew_point -o out.nc")
    assert_allclose(load("out.nc"), fr.load("model.nc").predict(both[0][["dew_point"]]))


def test_variables_in_files_of_their_own_may_differ_in_height(run, both):
    Path("runs").mkdir()
    for height, name in enumerate(ORDER):
        fr.write(both[0][name].assign_coords({"height": height, f"{name}_level": 2}), f"runs/{name}.nc")
    run("score runs o.nc -o scores.nc")
    run("fit runs o.nc --method emos -o model.nc")
    run("apply model.nc runs -o out.nc")
    assert_allclose(load("out.nc"), fr.fit(*both, method="emos").predict(both[0]))


@pytest.mark.parametrize("names", ["rain,temperature", "temperature,rain"])
def test_each_variable_keeps_its_own_period(both, names):
    temperature = both[0].temperature
    lead = temperature.lead_time.variable
    rain = cell_bounds.with_vertices(temperature.rename("rain"), "lead_time", [lead - 6 * HOUR, lead])
    own = {"rain": rain.assign_attrs(cell_methods="time: sum"), "temperature": temperature}
    whole = joined({name: own[name] for name in names.split(",")}, None)

    def lengths(data):
        return periods.outline(data, find_roles(data, None)).lengths

    assert lengths(whole.rain) == lengths(rain) != ()
    assert lengths(whole.temperature) == ()


def test_backtest_takes_all_variables(run, both):
    run("backtest f.nc o.nc --adaptive --method emos --start 2020-03-01 --refit-every 30D -o out.nc")
    assert_allclose(
        load("out.nc"),
        fr.backtest(*both, adaptive=True, method="emos", start="2020-03-01", refit_every="30D"),
    )


def test_score_takes_all_variables(run, both):
    lines = run("score f.nc o.nc -o scores.nc").stdout.splitlines()
    for name in ORDER:
        assert name in lines
        expected = fr.crps(both[0][name], both[1][name]).mean(["time", "station"])
        np.testing.assert_allclose(load("scores.nc").crps.sel(variable=name).squeeze(), expected)


def test_report_has_a_page_for_each_variable_or_none(run, both):
    warm = both[0].assign(temperature=(both[0].temperature + 273).drop_attrs(deep=False))
    fr.write(warm, "warm.nc")
    assert "different scales" in run("report warm.nc o.nc", 1).stderr
    assert not list(Path().glob("*.html"))
    run("report f.nc o.nc --strict")
    for name in ORDER:
        assert f'href="report_{name}.html">{name}</a>. “f” has a mean error' in Path("report.html").read_text(
            "utf-8"
        )
        assert Path(f"report_{name}.html").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("score f.nc one.nc", "Choose among them with --forecast-var"),
        ("score f.csv one.nc", "Name one with --forecast-var"),
        ("score f.nc o.nc --observation-var temperature", "Name one with --forecast-var"),
        ("score f.nc o.nc --forecast-var dew_point,temperature --observation-var t", "for each"),
        ("score f.nc o.nc --forecast-var dew_point,dew_point", "twice"),
    ],
)
def test_an_unclear_choice_is_refused(line, message):
    result = CliRunner().invoke(main, line, catch_exceptions=False)
    assert result.exit_code in (1, 2)
    assert message in result.stderr


def test_a_bound_may_be_for_one_variable_alone(run, both):
    run("fit f.nc o.nc --lower -60 --lower dew_point=-50 --upper temperature=70 --method emos -o model.nc")
    bounds = {"dew_point": (-50, None), "temperature": (-60, 70)}
    assert_allclose(
        fr.load("model.nc").predict(both[0]), fr.fit(*both, method="emos", bounds=bounds).predict(both[0])
    )
    assert "['dew']" in run("fit f.nc o.nc --lower dew=0 -o model.nc", 1).stderr
