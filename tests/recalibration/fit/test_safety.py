"""No record, however short or faulty, gives a forecast that no one could issue."""

import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter

import forecast_recal as fr
from forecast_recal import simulate
from forecast_recal.core.regression import estimation, logistic

METHODS = ["anchored", "emos"]
LOCAL = fr.Anchored(shared=False)
TIMES = 2000


def mean_crps(forecast, observation):
    return fr.crps(forecast, observation).mean().item()


def persistent(rng, persistence, shape):
    return lfilter([np.sqrt(1 - persistence**2)], [1, -persistence], rng.normal(size=shape), axis=0)


def labelled(values, *dims):
    coords = {"time": pd.date_range("2020-01-01", periods=len(values)), "lead_time": pd.Timedelta("1D")}
    return xr.DataArray(values, coords, ["time", *dims])


def odd_record(seed):
    """A simulated forecast, its clean observation, a short and faulty copy of that, and options for `fit`."""
    rng = np.random.default_rng(seed)
    signal = persistent(rng, rng.choice([0, 0.7, 0.97]), TIMES)
    width = 0.4 * np.exp(rng.choice([0, 0.3, 0.6]) * persistent(rng, 0.8, TIMES))
    noise = rng.standard_t(5, TIMES) if rng.random() < 0.3 else persistent(rng, rng.choice([0, 0.9]), TIMES)
    spread = rng.choice([1e-6, 0.01, 0.3, 1, 2]) * width[:, None]
    members = (
        signal[:, None] + rng.normal(0, 0.5) + spread * rng.normal(size=(TIMES, rng.choice([1, 3, 11, 51])))
    )
    kinds = {
        "temperature": lambda x: 280 + 5 * x,
        "rain": lambda x: np.maximum(x - 0.2, 0) ** 2,
        "flow": lambda x: np.exp(0.7 * x),
        "counts": lambda x: np.maximum(2 * x + 1, 0).round(),
    }
    kind = rng.choice(list(kinds))
    members, truth = kinds[kind](members), kinds[kind](signal + width * noise)
    members[:, 1:][rng.random(members[:, 1:].shape) < rng.choice([0, 0.3])] = np.nan

    known, count = truth.copy(), rng.integers(34, 80)
    known[count:] = np.nan
    for case in rng.choice(count, rng.choice([0, 1, 2])):
        known[case] = rng.choice([32767, truth[case] + 100 * truth.std()])
    options = {"bounds": (None if kind == "temperature" or rng.random() < 0.2 else 0, None)}
    options |= {"method": rng.choice(METHODS).item(), "adaptive": bool(rng.random() < 0.3)}
    if rng.random() < 0.4:
        useless = {f"x{k}": labelled(persistent(rng, 0.9, TIMES) ** rng.choice([1, 3])) for k in range(8)}
        options["covariates"] = xr.Dataset(useless)
    arrays = labelled(members, "member"), labelled(truth), labelled(known)
    return *(each.assign_attrs(units="1") for each in arrays), options  # A bias may be tenfold.


def wildness(seed):
    """How far a member lies outside the whole record, in widths of that record."""
    forecast, truth, known, options = odd_record(seed)
    model = fr.fit(forecast[:80], known[:80], **options)
    history = forecast, known.fillna(truth)
    members = model.predict(
        forecast[80:200], members=50, covariates=options.get("covariates"), history=history
    )
    assert model.summary().converged
    assert np.isfinite(members).all()
    low, high = min(forecast.min(), truth.min()), max(forecast.max(), truth.max())
    if model.summary().cases == known.count():  # Large values that it believed are part of the record.
        high = max(high, known.max())
    return float(max(members.max() - high, low - members.min()) / (high - low))


@pytest.mark.parametrize("seed", range(36))
@pytest.mark.usefixtures("notes")
def test_a_short_odd_record_gives_no_wild_forecast(seed):
    assert wildness(seed) < 1


@pytest.mark.parametrize("method", METHODS)
def test_a_dry_ensemble_after_a_month_of_training_stays_nearly_dry(real, method):
    data = real("frankfurt_rain").isel(lead_time=0)
    model = fr.fit(data.forecast[743:775], data.observation, bounds=(0, None), method=method)
    assert model.distribution(data.forecast.sel(time="2009-04-02")).quantile(0.9).max() < 2


@pytest.mark.parametrize("method", METHODS)
def test_unpooled_stations_with_five_weeks_stay_on_earth(real, method):
    data = real("pnw_t2m_stations")
    test = data.forecast.isel(time=slice(36, None))
    members = fr.fit(data.forecast.isel(time=slice(36)), data.observation, method=method).predict(test)
    assert abs(members - test.mean("member")).max() < 30
    assert mean_crps(members, data.observation) < 0.85 * mean_crps(test, data.observation)


@pytest.fixture(scope="module")
def without_one_observation(new_weather):
    """Gives the members of a method that was fitted with one observation missing."""
    forecast, observation = new_weather()
    observation[50, 1] = np.nan
    return cache(lambda method: fr.fit(forecast, observation, method=method).predict(forecast))


@pytest.mark.parametrize(
    ("value", "method"), [(2000, "anchored"), (32767, "emos"), (-999, "emos"), (1e20, "anchored")]
)
def test_an_absurd_observation_counts_as_missing_and_is_named(
    weather, without_one_observation, method, value, notes
):
    forecast, observation = weather
    observation[50, 1] = value
    model = fr.fit(forecast, observation, method=method)
    assert len(re.findall(r"far from.*station='S02', valid at 2020-02-20", notes())) == 1
    xr.testing.assert_equal(model.predict(forecast), without_one_observation(method))


def test_an_absurd_observation_is_named_in_a_pooled_model_and_a_backtest(weather, notes):
    forecast, observation = weather
    observation[50, 1] = 2000
    named = r"3 cases \(2000, .*station='S02'.*valid at 2020-02-20"
    fr.fit(forecast, observation, pool=["station", "lead"], method=LOCAL)
    assert re.search(named, notes())
    fr.backtest(forecast, observation, start="2020-06-01", refit_every="20D", pool="station", method=LOCAL)
    assert len(re.findall(named, notes())) == 1


@pytest.mark.parametrize("method", METHODS)
def test_a_wrong_observation_that_is_not_absurd_has_bounded_influence(weather, fitted, method):
    forecast, observation = weather
    faulty = observation.copy()
    faulty[50] += 40
    found = fr.fit(forecast[:100], faulty, method=method).predict(forecast)
    clean = fitted(100, method).predict(forecast)
    assert mean_crps(found, observation) < 1.02 * mean_crps(clean, observation)


@pytest.mark.parametrize(
    ("name", "bounds"),
    [("epex_price_de", None), ("frankfurt_rain", (0, None)), ("folsom_inflow_2013_2019", (0, None))],
)
def test_real_floods_and_price_spikes_count(real, name, bounds):
    data = real(name).isel(lead_time=slice(None, None, 6))
    summary = fr.fit(data.forecast, data.observation, bounds=bounds, method="emos").summary()
    usable = data.observation.notnull() & data.forecast.notnull().any("member")
    np.testing.assert_array_equal(summary.cases, usable.sum("time"))


def test_a_stuck_sensor_is_named_and_left_out(weather, notes):
    forecast, observation = weather
    blank = observation.copy()
    observation[60:100, 0], blank[60:100, 0] = 7.25, np.nan
    model = fr.fit(forecast, observation, method=LOCAL)
    assert re.search(r"stuck.*120 cases \(7.25, .*'S01', valid at 2020-03-01", notes())
    xr.testing.assert_equal(model.predict(forecast), fr.fit(forecast, blank, method=LOCAL).predict(forecast))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("rows", "value", "fault"), [(190, 2000, "far from"), (slice(160, None), 7.25, "stuck")]
)
def test_a_fault_in_the_history_counts_as_missing_and_is_named(
    weather, fitted, rows, value, fault, lazy, notes
):
    forecast, observation = weather
    model, blank = fitted(150, adaptive=True), observation.copy()
    observation[rows, 1], blank[rows, 1] = value, np.nan
    past = forecast.chunk(station=1, lead_time=1) if lazy else forecast
    found = model.predict(forecast[-1], history=(past, observation)).compute()
    named = f"Left out of the history.*{fault}.*station='S02', valid at 2020-0"
    assert lazy or len(re.findall(named, notes())) == 1
    xr.testing.assert_allclose(found, model.predict(forecast[-1], history=(forecast, blank)))


def test_an_absurd_covariate_counts_as_missing_and_is_named(notes, assert_flags):
    forecast, observation, covariates = simulate.demand(times=400)
    forecast, covariates = forecast.isel(lead_time=[8]), covariates[["temperature"]]
    when = (forecast.time[100] + forecast.lead_time[0]).values
    faulty, blank = (covariates.where(covariates.time != when, value) for value in (1e6, np.nan))
    model = fr.fit(forecast, observation, covariates=faulty)
    assert re.search(r"covariate 'temperature' is far from.*1e\+06.*2024-04-10", notes())
    found = model.predict(forecast, covariates=faulty)
    assert_flags(found, missing_input=found.time == found.time[100])
    expected = fr.fit(forecast, observation, covariates=blank).predict(forecast, covariates=blank)
    xr.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("method", METHODS)
def test_covariates_that_add_nothing_cost_nothing_and_hide_no_other(method):
    forecast, observation = simulate.temperature(times=400, leads=1, stations=12)
    rng = np.random.default_rng(0)
    noise = {f"x{k}": observation.copy(data=persistent(rng, 0.9, observation.shape)) for k in range(12)}
    useless = xr.Dataset(noise).drop_attrs()

    def score(truth, **covariates):
        model = fr.fit(forecast[:100], truth, method=method, **covariates)
        return mean_crps(model.predict(forecast[102:], **covariates), truth)

    assert score(observation, covariates=useless) < 1.01 * score(observation)
    affected = observation + 2 * useless.x3
    assert score(affected, covariates=useless) < 0.75 * score(affected)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("share", [1e-2, 1e-6])
def test_an_archive_with_far_less_spread_than_today_is_safe_and_flagged(method, share, assert_flags):
    forecast, observation = simulate.temperature(times=700, leads=1, stations=3)
    archive = forecast.mean("member") + share * (forecast - forecast.mean("member"))
    model, test = fr.fit(archive[:500], observation, method=method), forecast[502:]
    found = model.predict(test)
    assert_flags(found, beyond_training=True)
    assert mean_crps(found, observation) < 1.15 * mean_crps(test, observation)


def shops(times, means):
    rng = np.random.default_rng(0)
    level = means * np.exp(0.15 * persistent(rng, 0.7, (times, len(means))))
    members = 1.1 * level[..., None] * np.exp(0.05 * rng.normal(size=(*level.shape, 10)))
    sold = (level * np.exp(0.12 * rng.normal(size=level.shape))).round()
    names = {"shop": [f"shop {k}" for k in range(len(means))]}
    return labelled(members, "shop", "member").assign_coords(names), labelled(sold, "shop").assign_coords(
        names
    )


@pytest.mark.parametrize(
    "options", [{}, {"method": "emos"}, {"adaptive": True}, {"bounds": (0, None)}], ids=str
)
@pytest.mark.parametrize("times", [8, 120])
def test_series_of_very_different_size_can_be_pooled(options, times):
    forecast, sold = shops(320, np.geomspace(7, 900_000, 15))
    train = forecast[:times].drop_sel(shop="shop 3")
    model = fr.fit(train, sold, pool="shop", **options)
    found = model.predict(forecast[120:], members=50, history=(forecast, sold))
    relative = found / sold.mean("time")
    assert 0.2 < relative.min() < relative.max() < (2.5 if times > 30 else 3.5)
    skill = fr.crps(found, sold).mean("time") / fr.crps(forecast[120:], sold).mean("time")
    assert (skill < (0.9 if times > 30 else 0.95)).all()


def test_little_evidence_keeps_the_raw_forecast_and_the_model_says_so():
    rng = np.random.default_rng(0)
    signal = rng.normal(0, 5, (TIMES, 6, 1))
    forecast = labelled(signal + rng.normal(size=(TIMES, 6, 30)), "station", "member")
    observation = labelled(signal[..., 0] + persistent(rng, 0.95, (TIMES, 6)), "station")
    model = fr.fit(forecast[:32], observation)
    summary = model.summary()
    assert summary.effective_cases.median() < 12
    assert summary.weight_raw.mean() > 0.4
    assert set(summary.held_reason.values[summary.held]) == {"too little evidence"}
    assert "keep close to the raw forecast, as a gain could be chance" in repr(model)
    assert mean_crps(model.predict(forecast[40:]), observation) < 1.15 * mean_crps(forecast[40:], observation)


def test_a_clear_gain_is_taken_and_nothing_is_held(fitted):
    model = fitted()
    assert not model.summary().held.any()
    assert "close to the raw" not in repr(model)


def test_a_fit_that_does_not_converge_says_so(weather, monkeypatch):
    monkeypatch.setattr(estimation, "_TOLERANCE", 0.0)
    monkeypatch.setattr(logistic.minimise, "__defaults__", (3,))
    assert not fr.fit(*weather, method=LOCAL).summary().converged.any()


UNLIKE = {
    "a far level": ("beyond_training", lambda run: run + 40),
    "a wide spread": ("beyond_training", lambda run: run + 30 * (run - run.mean("member"))),
    "a narrow spread": ("beyond_training", lambda run: run - 0.999 * (run - run.mean("member"))),
    "few members": ("missing_input", lambda run: run.where(run.member < 2)),
}


@pytest.fixture(scope="module", params=["anchored", "ckme"])
def in_service(request, new_weather, tmp_path_factory):
    """A model that was saved and loaded, and the next runs, before summer passes its training."""
    forecast, observation = new_weather()
    path = tmp_path_factory.mktemp("saved") / "model.nc"
    fr.fit(forecast[:150], observation, method=request.param).save(path)
    return fr.load(path), forecast[150:170]


@pytest.mark.parametrize("lazy", [False, True])
def test_a_run_like_the_training_gets_no_flag(in_service, lazy, assert_flags):
    model, runs = in_service
    assert_flags(model.predict(runs.chunk(time=10) if lazy else runs).compute())


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("cause", UNLIKE)
def test_only_the_cases_unlike_the_training_are_flagged(in_service, cause, lazy, assert_flags):
    (model, runs), (flag, changed) = in_service, UNLIKE[cause]
    is_odd = (runs.time == runs.time[12]) & (runs.station == "S02")
    runs = runs.where(~is_odd, changed(runs))
    found = model.predict(runs.chunk(time=10) if lazy else runs).compute()
    assert found.notnull().all()
    assert_flags(found, **{flag: is_odd})
