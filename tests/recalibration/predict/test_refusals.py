"""Runs that cannot be meant are refused, and those that are only unusual are issued. All are simulated."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal import simulate

RUNS, LEADS = 120, 12


def hourly(values):
    """From ``(run, lead, member)``: a forecast, and its first member as the observation."""
    coords = {
        "time": pd.date_range("2020-01-01", periods=len(values)),
        "lead_time": pd.to_timedelta(np.arange(1, LEADS + 1), "h"),
    }
    draws = xr.DataArray(values, coords, [*coords, "member"])
    return draws[..., 1:], draws[..., 0]


def draws(shape):
    rng = np.random.default_rng(0)
    return hourly(shape(rng.normal(0, 0.8, (RUNS, LEADS, 1)) + rng.normal(0, 0.6, (RUNS, LEADS, 11))))


@pytest.fixture(scope="module")
def rain():
    forecast, observation = draws(lambda x: np.maximum(x + 0.3, 0) ** 2)
    return fr.fit(forecast, observation, method="emos"), forecast[-1]


@pytest.fixture(scope="module")
def river():
    """Its flow changes slowly, and no units are stated."""
    rng = np.random.default_rng(0)
    steps = rng.normal(0, 0.03, (RUNS, LEADS, 1)) + rng.normal(0, 0.02, (RUNS, LEADS, 11))
    forecast, observation = hourly(20 * np.exp(rng.normal(0, 0.4, (RUNS, 1, 1)) + steps.cumsum(axis=1)))
    return fr.fit(forecast, observation, method="emos"), forecast[-1], observation.max().item()


IMPOSSIBLE = {
    "NaN": (lambda run: np.nan * run, "all NaN"),
    "9999": (lambda run: 0 * run + 9999, "9999 throughout"),
    "-99": (lambda run: 0 * run - 99, "-99 throughout"),
    "zeros": (lambda run: 0 * run, "0 throughout"),
    "kelvin": (lambda run: run + 273.15, "other units"),
    "thousandths": (lambda run: 1000 * run, "other units"),
}


@pytest.mark.parametrize("chunks", [None, {"station": 1, "lead_time": 1}], ids=str)
@pytest.mark.parametrize("fault", IMPOSSIBLE)
def test_an_impossible_run_is_refused_however_it_is_chunked(weather, fitted, fault, chunks):
    spoil, message = IMPOSSIBLE[fault]
    run = spoil(weather[0][-1]).drop_attrs(deep=False)
    with pytest.raises(fr.InputError, match=message):
        fitted(method="emos").predict(run.chunk(chunks) if chunks else run).compute()


@pytest.mark.parametrize("chunks", [None, {"station": 1}], ids=str)
def test_one_empty_site_is_no_empty_run_even_in_a_chunk_of_its_own(weather, fitted, chunks, assert_flags):
    model, run = fitted(method="emos"), weather[0][-1]
    gappy = run.where(run.station == "S01")
    found = model.predict(gappy.chunk(chunks) if chunks else gappy).compute()
    np.testing.assert_allclose(found[:, 0], model.predict(run)[:, 0])
    assert_flags(found, missing_input=run.station == "S02")


def test_empty_runs_in_a_row_are_refused_unless_the_training_had_gaps(weather, fitted, assert_flags):
    forecast, observation = weather
    empty = np.nan * forecast[-3:]
    with pytest.raises(fr.InputError, match="all NaN"):
        fitted(method="emos").predict(empty)
    with_gaps = fr.fit(forecast.where(forecast.time.dt.month > 1), observation, method="emos")
    assert_flags(with_gaps.predict(empty), missing_input=True)
    with pytest.raises(fr.InputError, match="all NaN"):
        with_gaps.predict(empty[0])


def test_a_run_in_kelvin_is_refused_although_it_says_celsius(weather, fitted):
    run = weather[0][-1]
    with pytest.raises(fr.InputError, match="Correct its units"):
        fitted(method="emos").predict(run.copy(data=run.values + 273.15))


def test_a_flat_or_rising_forecast_is_no_running_total():
    """Small counts come and go, while a smoothed forecast of them is the same at each lead."""
    rng = np.random.default_rng(1)
    rate = rng.gamma(2, 1, (RUNS, 1, 1)) * np.ones((1, LEADS, 11))
    forecast, observation = hourly(rate)
    model = fr.fit(forecast, observation.copy(data=rng.poisson(rate[..., 0])), method="emos")
    for run in (forecast[-1], forecast[-1] * xr.DataArray(np.linspace(1, 2, LEADS), dims="lead_time")):
        assert model.predict(run).notnull().all()


def test_a_run_of_one_code_is_named_among_sound_ones(weather, fitted):
    runs = weather[0][:5]
    runs[2] = 9999
    with pytest.raises(fr.InputError, match=r"2020-01-03.* 9999"):
        fitted(method="emos").distribution(runs)


def test_a_run_on_a_limit_is_issued_once_the_limit_is_stated():
    forecast, observation = draws(lambda x: 500 + 100 * x)
    clear = xr.full_like(forecast[-1], 999)
    with pytest.raises(fr.InputError, match="bounds="):
        fr.fit(forecast, observation, method="emos").predict(clear)
    found = fr.fit(forecast, observation, method="emos", bounds=(0, 999)).predict(clear)
    assert 850 < found.median() <= found.max() <= 999


def test_a_far_run_is_believed_if_it_states_the_units_of_the_training(weather, fitted, assert_flags):
    run = (weather[0][-1] + 2000).assign_attrs(units="degC")
    found = fitted(method="emos").predict(run)
    assert found.min() > 200
    assert_flags(found, beyond_training=True)


def test_running_totals_are_refused_until_they_are_deaccumulated(rain):
    model, run = rain
    totals = run.copy(data=run.values.cumsum(axis=0))
    with pytest.raises(fr.InputError, match=r"running total.*deaccumulate"):
        model.predict(totals)
    np.testing.assert_allclose(
        *(model.predict(each, quantiles=[0.2, 0.8]) for each in (fr.deaccumulate(totals), run)), atol=1e-9
    )


def test_amounts_are_refused_by_a_model_of_running_totals():
    amounts = draws(lambda x: np.maximum(x + 0.3, 0) ** 2)
    forecast, observation = (each.copy(data=each.values.cumsum(axis=1)) for each in amounts)
    model = fr.fit(forecast, observation, method="emos")
    assert not model.predict(forecast[-1]).quality.any()
    with pytest.raises(fr.InputError, match="running totals"):
        model.predict(amounts[0][-1])


def test_a_dry_day_is_issued(rain, assert_flags):
    model, run = rain
    found = model.predict(0 * run)
    assert (found.median("member") == 0).all()
    assert_flags(found)


def test_a_dark_night_is_issued(assert_flags):
    sun = np.array([0, 0, 0, 0, 0, 0, 1, 3, 5, 5, 3, 1])[:, None]
    forecast, observation = draws(lambda x: 100 * sun / (1 + np.exp(-x)))
    found = fr.fit(forecast, observation, method="emos").predict(forecast[-1, :6])
    assert (found == 0).all()
    assert_flags(found)


def test_a_flood_is_issued_with_a_flag(river, assert_flags):
    model, run, record = river
    found = model.predict(run * 10 * record / run.mean().item())
    assert found.median().item() == pytest.approx(10 * record, rel=0.2)
    assert_flags(found, beyond_training=True)


def test_a_river_that_rises_in_every_member_is_no_running_total(river):
    model, run, _ = river
    rising = run * 1.25 ** np.arange(LEADS)[:, None]
    assert (rising.diff("lead_time") > 0).all()
    np.testing.assert_allclose(model.predict(rising).median("member"), rising.median("member"), rtol=0.2)


@pytest.fixture(scope="module")
def tilted():
    """A model of a curvilinear grid on which each point has a bias of its own, and a run."""
    rng, (row, column) = np.random.default_rng(0), np.indices((3, 4))
    coords = {
        "time": pd.date_range("2020-01-01", periods=60),
        "lat": (("y", "x"), 50 + row + 0.2 * column),
        "lon": (("y", "x"), 8 + column - 0.2 * row),
    }
    truth = xr.DataArray(rng.normal(10, 4, (60, 3, 4)), coords, ["time", "y", "x"])
    forecast = (truth + 2 * row - column).expand_dims(member=10, axis=-1) + rng.normal(size=(60, 3, 4, 10))
    return fr.fit(forecast, truth + rng.normal(size=truth.shape), method="emos"), forecast[-1]


@pytest.mark.parametrize(
    "order", [{"y": [2, 1, 0]}, {"x": [2, 3, 0, 1]}, {"y": [2, 0], "x": [3, 1]}], ids=str
)
def test_a_curvilinear_grid_is_matched_by_its_coordinates(tilted, order):
    model, run = tilted
    found, whole = (model.predict(each, quantiles=[0.1, 0.9]) for each in (run.isel(order), run))
    xr.testing.assert_allclose(found, whole.isel(order))


def test_a_curvilinear_grid_elsewhere_is_refused(tilted):
    model, run = tilted
    with pytest.raises(fr.InputError, match="at_sites"):
        model.predict(run.assign_coords(lat=run.lat - 30))


def test_a_regular_grid_elsewhere_is_refused():
    forecast, observation = (each.isel(lat=[0, 1], lon=[0, 1, 2]) for each in simulate.seasonal())
    with pytest.raises(fr.InputError, match="at_sites"):
        fr.fit(forecast, observation).predict(forecast.assign_coords(lat=-forecast.lat))


def test_another_standard_name_is_refused(weather, fitted, tmp_path):
    forecast, observation = weather[0].assign_attrs(standard_name="air_temperature"), weather[1]
    fr.fit(forecast, observation, method="emos").save(tmp_path / "model.nc")
    model = fr.load(tmp_path / "model.nc")
    with pytest.raises(fr.InputError, match="dew_point_temperature"):
        model.predict(forecast.assign_attrs(standard_name="dew_point_temperature"))
    np.testing.assert_allclose(model.predict(forecast), fitted(method="emos").predict(weather[0]))


def test_another_column_of_a_nixtla_table_is_refused(tmp_path):
    rng, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=81)
    sold = rng.normal(100, 10, 80)
    columns = {"y": sold, "Naive": rng.normal(sold + 20, 2), "Theta": rng.normal(sold - 20, 2)}
    path = tmp_path / "windows.csv"
    pd.DataFrame({"unique_id": "a", "ds": days[1:], "cutoff": days[:-1], **columns}).to_csv(path, index=False)
    naive, theta = (fr.open_forecast(path, variable=name) for name in ("Naive", "Theta"))
    observation = fr.open_observation(path)
    model = fr.fit(naive, observation, method="emos")
    with pytest.raises(fr.InputError, match=r"(?i)column 'Naive'.*'Theta'"):
        model.predict(theta)
    assert fr.crps(model.predict(naive), observation).mean() < 2


def test_a_recalibrated_forecast_is_refused_as_a_run_and_as_a_history(weather, fitted):
    forecast, observation = weather
    model = fitted(150, "emos", adaptive=True)
    once = model.predict(forecast, history=weather)
    for run, past in ((once, forecast), (forecast, once)):
        with pytest.raises(fr.InputError, match="recalibrated already"):
            model.predict(run, history=(past, observation))


def test_a_model_of_recalibrated_forecasts_takes_them(weather, fitted):
    forecast, observation = weather
    once = fitted(method="emos").predict(forecast)
    twice = fr.fit(once, observation, method="emos").predict(once)
    assert fr.crps(twice, observation).mean() < 1.03 * fr.crps(once, observation).mean()
