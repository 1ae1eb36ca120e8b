"""The coordinate that holds each case's flags. The data is simulated."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal import simulate

EXPECTED = [[1, 0], [0, 8], [9, 0]]  # by lead and station


@pytest.fixture
def odd_run(weather):
    """Far from the training, short of a member, and both."""
    run = weather[0][-1].copy()
    run[[0, 2], 0] += 40
    run[1, 1, 3] = run[2, 0, 3] = np.nan
    return run


def test_the_flags_have_their_documented_values(weather, fitted):
    quality = fitted().predict(weather[0][-1]).quality
    assert dict(zip(quality.flag_meanings.split(), quality.flag_masks, strict=True)) == {
        "beyond_training": 1,
        "new_site": 2,
        "stale_history": 4,
        "missing_input": 8,
        "simpler_forecast": 16,
    }


@pytest.mark.parametrize("lazy", [False, True])
def test_every_kind_of_result_has_the_sum_of_the_flags(odd_run, fitted, lazy):
    model, run = fitted(), odd_run.chunk(station=1) if lazy else odd_run
    for result in (model.predict(run), model.predict(run, quantiles=[0.5]), model.distribution(run).mean()):
        assert result.quality.values.tolist() == EXPECTED


@pytest.mark.parametrize("name", ["result.nc", "result.zarr"])
def test_a_file_keeps_the_flags(odd_run, fitted, name, tmp_path):
    result = fitted().predict(odd_run)
    fr.write(result, tmp_path / name)
    quality = fr.open_forecast(tmp_path / name).quality
    assert quality.squeeze().values.tolist() == EXPECTED
    assert quality.flag_meanings == result.quality.flag_meanings


def test_the_variables_of_a_dataset_share_their_flags(weather, odd_run):
    model = fr.fit(*(xr.Dataset({"a": each, "b": each}) for each in weather), method="emos")
    run = xr.Dataset(
        {"a": odd_run.fillna(odd_run.mean("member")), "b": weather[0][-1].where(odd_run.notnull())}
    )
    assert model.predict(run).quality.values.tolist() == EXPECTED


def test_a_backtest_has_the_flags(weather, odd_run):
    forecast, observation = weather
    forecast[-1] = odd_run
    found = fr.backtest(
        forecast, observation, start=forecast.time.values[-10], refit_every="5D", method="emos"
    )
    assert found.quality[-1].values.tolist() == EXPECTED
    assert not found.quality[:-1].any()


def test_a_lead_that_only_the_longest_day_has_is_new(assert_flags):
    forecast, observation = simulate.temperature(times=200, leads=3, stations=1)
    forecast[np.arange(200) != 100, 2] = np.nan
    run = simulate.temperature(times=200, leads=3, stations=1)[0][150]
    found = fr.fit(forecast, observation, pool="lead", method="emos").predict(run)
    assert_flags(found, new_site=run.lead_time == pd.Timedelta("3D"))


def test_a_new_category_counts_as_missing(weather, assert_flags):
    forecast, observation = weather[0][:, :1, :1], weather[1]
    sky = observation.time.copy(data=np.resize(["clear", "foggy"], observation.time.size)).drop_attrs()
    model = fr.fit(forecast, observation, covariates=sky.rename("sky"), method="emos")
    later = sky.where(sky.time != sky.time[51], "dusty").rename("sky")
    found = model.predict(forecast, covariates=later)
    assert_flags(found, missing_input=found.time + found.lead_time == sky.time[51])


def test_a_missing_quantile_is_flagged(weather, assert_flags):
    forecast = weather[0].quantile([0.1, 0.3, 0.5, 0.7, 0.9], "member").transpose(..., "quantile")
    model, run = fr.fit(forecast, weather[1], method="emos"), forecast[-1].copy()
    run[1, 0, 1] = np.nan
    found = model.predict(run)
    assert found.notnull().all()
    assert_flags(found, missing_input=run.isnull().any("quantile"))
