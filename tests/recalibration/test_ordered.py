"""`ordered=`, on simulated totals and on simulated variables that never cross."""

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import forecast_recal as fr
from forecast_recal import simulate
from forecast_recal.cli import main

PAIR = ["dew_point", "temperature"]


@pytest.fixture(scope="module")
def totals():
    forecast, observation = simulate.temperature(times=200, leads=5, stations=1)
    amounts = [(each - 8).clip(min=0) for each in (forecast, fr.pair(forecast, observation))]
    return [each.cumsum("lead_time").assign_coords(lead_time=forecast.lead_time) for each in amounts]


@pytest.fixture(scope="module")
def humid():
    rng = np.random.default_rng(0)
    forecast, observation = simulate.temperature(times=200, leads=2, stations=2)
    return [
        xr.Dataset(
            {"temperature": each, "dew_point": each.copy(data=each.values - rng.gamma(1, 0.6, each.shape))}
        )
        for each in (forecast, observation)
    ]


@pytest.mark.parametrize("method", ["anchored", "ckme"])
def test_a_total_never_falls_and_is_hardly_worse(totals, method):
    forecast, observation = totals
    free, model = (
        fr.fit(forecast[:140], observation, bounds=(0, None), method=method, ordered=each)
        for each in (None, "lead")
    )
    new = forecast[140:]
    assert (free.predict(new).diff("lead_time") < 0).any()
    for result in (
        model.predict(new),
        model.predict(new, quantiles=[0.9, 0.1]),
        model.distribution(new).atoms,
    ):
        assert (result.diff("lead_time") >= 0).all()
    assert (model.predict(new, quantiles=[0.1, 0.5, 0.9]).diff("quantile") >= 0).all()
    assert (
        fr.crps(model.predict(new), observation).mean()
        < 1.01 * fr.crps(free.predict(new), observation).mean()
    )


def test_a_total_is_sorted_by_its_leads_in_any_layout_and_keeps_its_gaps(totals):
    forecast, observation = totals
    model = fr.fit(forecast, observation, bounds=(0, None), method="emos", ordered="lead")
    new = forecast[-20:].copy()
    new[:, 2] = np.nan
    whole, shuffled = model.predict(new), {"lead_time": [3, 0, 4, 2, 1]}
    assert (whole.isnull() == new.isnull()).all()
    xr.testing.assert_allclose(model.predict(new.isel(shuffled)), whole.isel(shuffled))
    xr.testing.assert_allclose(model.predict(new.chunk(lead_time=2, time=7)).compute(), whole)


def test_variables_never_cross_also_after_saving_and_in_a_backtest(humid, tmp_path):
    forecast, observation = humid
    free = fr.fit(forecast, observation, method="emos").predict(forecast)
    assert (free.dew_point > free.temperature).any()
    fr.fit(forecast, observation, method="emos", ordered=PAIR).save(tmp_path / "model.nc")
    model = fr.load(tmp_path / "model.nc")
    options = {"start": forecast.time.values[150], "refit_every": "30D", "method": "emos", "ordered": PAIR}
    results = [
        model.predict(forecast),
        model.predict(forecast, quantiles=[0.01, 0.5, 0.99]),
        model.distribution(forecast).quantile([0.01, 0.5, 0.99]),
        fr.backtest(forecast.chunk(station=1), observation, **options),
    ]
    for result in results:
        assert (result.dew_point <= result.temperature).all()
    ratio = fr.crps(results[0], observation).mean() / fr.crps(free, observation).mean()
    assert (ratio.to_dataarray() < 1.01).all()
    exact = model.predict(forecast, members=10, coupling="history").to_dataarray().transpose(..., "member")
    levels = model.predict(forecast, quantiles=(np.arange(10) + 0.5) / 10).to_dataarray()
    np.testing.assert_array_equal(np.sort(exact), levels)
    assert "dew_point ≤ temperature" in repr(model)


def test_sorting_keeps_each_variable_within_its_own_bounds(humid):
    forecast, observation = humid
    floor = float(observation.dew_point.median())
    observation = observation.clip(min=floor)
    model = fr.fit(forecast, observation, method="emos", ordered=PAIR, bounds={"dew_point": (floor, None)})
    members = model.predict(forecast)
    assert members.dew_point.min() >= floor
    assert (members.dew_point <= members.temperature).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ordered": PAIR[::-1]}, "lowest variable first"),
        ({"ordered": ["dew_point", "t"]}, "has the variables"),
        ({"ordered": "dew_point"}, "two or more"),
        ({"ordered": True}, "must be 'lead'"),
        ({"ordered": "lead"}, "no total since the start"),
    ],
)
def test_an_order_that_the_data_does_not_have_is_refused(humid, options, message):
    with pytest.raises(fr.InputError, match=message):
        fr.fit(*humid, **options)


def test_variables_in_different_units_have_no_order(humid):
    forecast, observation = (
        each.assign(temperature=each.temperature.assign_attrs(units="K")) for each in humid
    )
    with pytest.raises(fr.InputError, match="'K'"):
        fr.fit(forecast, observation, ordered=PAIR)


def test_the_command_takes_the_option(totals, tmp_path):
    paths = [str(tmp_path / name) for name in ("forecast.nc", "observation.nc", "model.nc")]
    for data, path in zip(totals, paths, strict=False):
        data.to_netcdf(path)
    result = CliRunner().invoke(
        main, ["fit", *paths[:2], "-o", paths[2], "--lower", "0", "--ordered", "lead"]
    )
    assert result.exit_code == 0, result.output
    assert (fr.load(paths[2]).predict(totals[0]).diff("lead_time") >= 0).all()
