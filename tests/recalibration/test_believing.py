"""Values that look odd but are real, and inputs that a model cannot use. All data is simulated."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal import simulate

LOCAL = fr.Anchored(shared=False)
TRAINED, CHANGE = 200, 220


def daily(values):
    coords = {"time": pd.date_range("2020-01-01", periods=len(values)), "lead_time": pd.Timedelta("1D")}
    return xr.DataArray(values, coords, ["time", "member"][: values.ndim]).rename("sales")


def sales():
    """A forecast of about 50 a day, and what was sold, by the day of the forecast."""
    rng = np.random.default_rng(0)
    level = rng.normal(50, 3, 340)
    forecast, sold = daily(level[:, None] + rng.normal(0, 1, (340, 10))), daily(rng.normal(level, 2))
    return forecast.expand_dims("lead_time", 1), sold.expand_dims("lead_time", 1).copy()


@pytest.mark.parametrize(
    ("options", "level"),
    [({}, 0), ({"bounds": (0, None)}, 0), ({"capacity": 80.0}, 80), ({}, 350), ({"bounds": (0, None)}, 350)],
    ids=str,
)
@pytest.mark.usefixtures("notes")  # Its first days may be left out.
def test_a_level_that_lasts_is_followed_and_flagged_at_first(options, level, flagged):
    forecast, sold = sales()
    model = fr.fit(forecast[:TRAINED], sold, adaptive=True, method=LOCAL, **options)
    sold[CHANGE:] = sold[CHANGE:] + 300 if level == 350 else level
    found = model.predict(forecast[CHANGE + 22 :], history=(forecast, sold))
    assert flagged(found[8:11], "beyond_training").all()
    assert not flagged(found, "stale_history").any()
    assert not found.quality[-5:].any()
    remaining = abs(found.median("member") - level) / abs(50 - level)
    assert remaining.max() < 0.35  # It never goes back to the old level.
    assert remaining[-10:].mean() < 0.1


def test_a_code_that_lasts_is_not_followed(notes):
    forecast, sold = sales()
    model = fr.fit(forecast[:TRAINED], sold, adaptive=True, method=LOCAL)
    sold[CHANGE : CHANGE + 5] = -1234
    found = model.predict(forecast[CHANGE:], history=(forecast, sold))
    assert re.search("Left out of the history.*-1234", notes())
    assert abs(found.median("member") - 50).max() < 15


def test_without_screening_every_finite_value_is_used(tmp_path, notes):
    forecast, sold = sales()
    sold[10], sold[50:90], forecast[20, 0, 0] = 5000, 47.0, 9999
    assert fr.fit(forecast, sold, method=LOCAL).summary().cases == 340 - 41
    assert "Left out" in notes()
    fr.fit(forecast, sold, method=LOCAL, adaptive=True, screen=False).save(tmp_path / "model.nc")
    model = fr.load(tmp_path / "model.nc")
    assert model.summary().cases == 340

    def predict(last_value):
        return model.predict(
            forecast[-1], history=(forecast, sold.where(sold.time != sold.time[-2], last_value))
        )

    assert predict(-99_999).mean() != predict(np.nan).mean()
    assert not notes()


def test_without_screening_a_forecast_that_looks_like_a_code_is_a_forecast(assert_flags):
    forecast, sold = sales()
    model = fr.fit(forecast, sold, method=LOCAL, screen=False)
    found, twin = (model.predict(xr.full_like(forecast[-1], value)) for value in (999, 998))
    assert_flags(found, beyond_training=True)
    xr.testing.assert_allclose(found, twin + 1, atol=0.01)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("replay", ["backtest", "cross_validate"])
def test_a_replay_gives_the_notes_and_refusals_of_fit(replay, lazy, notes):
    forecast, observation = simulate.temperature(times=450, leads=4, stations=2)
    observation[40, 0] = -999
    turns = {"start": "2021-01-01", "refit_every": "100D"} if replay == "backtest" else {}

    def replayed(runs, truth):
        getattr(fr, replay)(runs.chunk(station=1) if lazy else runs, truth, method="emos", **turns).compute()

    fr.fit(forecast, observation, method="emos")
    expected = notes()
    assert "-999" in expected
    replayed(forecast, observation)
    assert notes() == expected
    with pytest.raises(fr.InputError, match="running total"):
        replayed(abs(forecast).cumsum("lead_time"), observation.clip(min=5))


def test_inputs_that_the_model_cannot_use_are_named(weather, fitted, notes):
    forecast, observation = weather
    fitted().predict(forecast, history=weather)
    assert re.search("history is not used.*adaptive=True", notes())
    fitted().distribution(forecast, covariates=observation.rename("cloud"))
    assert re.search(r"covariates \['cloud'\] are not used", notes())


@pytest.mark.parametrize("chunks", [None, {"time": 1}, {"station": 1}], ids=str)
def test_one_run_of_nan_among_others_is_flagged(weather, fitted, chunks, assert_flags):
    forecast = weather[0][:6]
    forecast[3] = np.nan
    found = fitted().predict(forecast if chunks is None else forecast.chunk(chunks)).compute()
    assert_flags(found, missing_input=found.time == found.time[3])


def score(forecast, observation, **options):
    """The CRPS after a training that used every case."""
    forecast, observation = daily(forecast), daily(observation)
    covariates = options.get("covariates")
    model = fr.fit(forecast[:300], observation, **options)
    assert model.summary().cases == 300
    return fr.crps(model.predict(forecast[300:], covariates=covariates), observation).mean().item()


def demand(rng):
    level = rng.normal(100, 5, 600)
    return level[:, None] + rng.normal(0, 3, (600, 10)), rng.normal(level, 5)


def as_covariate(values):
    return daily(values * 1.0).expand_dims("lead_time", 1).rename("offer")


@pytest.mark.parametrize("jitter", [0, 0.5])
def test_prices_that_end_in_99_are_prices(jitter):
    rng = np.random.default_rng(0)
    (forecast, sold), on_offer = demand(rng), rng.random(600) < 0.2
    usual = rng.normal(0, jitter, 600)
    found, twin = (
        score(
            forecast, sold + 40 * on_offer, covariates=as_covariate(np.where(on_offer, 49.99, price + usual))
        )
        for price in (99.99, 98.99)
    )
    assert found == pytest.approx(twin, rel=0.01)
    assert found < 1.1 * score(forecast, sold)


@pytest.mark.parametrize("declared", [True, False])
def test_prices_at_a_cap_that_members_foresaw_count(declared):
    def with_cap(cap):
        rng = np.random.default_rng(0)
        (forecast, price), is_tight = demand(rng), rng.random(600) < 0.04
        forecast[is_tight[:, None] & (rng.random(forecast.shape) < 0.7)] = cap
        price[is_tight & (rng.random(600) < 0.7)] = cap
        return score(forecast, price, bounds=(None, cap if declared else None))

    assert with_cap(999) == pytest.approx(with_cap(998), rel=0.01)


def test_a_count_forecast_of_99_is_a_forecast(assert_flags):
    rng = np.random.default_rng(0)
    rate = rng.uniform(5, 20, 100)
    model = fr.fit(daily(rate.round()[:, None]), daily(rng.poisson(rate)), integer=True)
    medians = model.predict(daily(np.array([[98.0], [99], [100]])), quantiles=0.5)
    assert_flags(medians, beyond_training=True)
    assert medians[0] <= medians[1] <= medians[2]


@pytest.mark.parametrize("bounds", [(None, None), (0, None)])
@pytest.mark.parametrize("factor", [10, 100])
def test_flagged_promotions_are_learnt(factor, bounds):
    rng = np.random.default_rng(0)
    (forecast, sold), is_flagged = demand(rng), np.arange(600) % 25 == 7
    sold[is_flagged] *= factor
    found = score(forecast, sold, covariates=as_covariate(is_flagged), bounds=bounds)
    forecast[is_flagged] *= factor
    assert found < 2 * score(forecast, sold, bounds=bounds)  # That forecast knew the factor.
    assert found < 0.045 * factor * 100 / 8


@pytest.mark.parametrize("orders", [[60, 150, 90], [120, 120, 120]])
def test_bulk_orders_in_intermittent_demand_count(orders):
    rng = np.random.default_rng(0)
    forecast, sold = rng.uniform(0.4, 0.6, (600, 1)), (rng.random(600) < 0.25) * rng.geometric(0.7, 600)
    twin = score(forecast, sold, integer=True)
    sold[[40, 130, 222]] = orders
    assert score(forecast, sold, integer=True) < 1.1 * twin


def test_the_zeros_of_car_parts_count(real):
    data = real("series/carparts").isel(time=slice(20), lead_time=[0])
    forecast = (
        data.forecast.sel(quantile=[0.5], method="nearest").drop_vars("quantile").rename(quantile="member")
    )
    summary = fr.fit(forecast, data.observation, integer=True, pool="station", method="emos").summary()
    assert summary.cases == 20 * data.sizes["station"]


@pytest.mark.parametrize("options", [{}, {"capacity": 4000.0}], ids=str)
def test_a_note_is_in_the_users_units_and_says_how_to_keep_the_value(options, notes):
    forecast, sold = sales()
    sold[30] = 3000
    model = fr.fit(forecast, sold, adaptive=True, method=LOCAL, **options)
    assert re.search(r"training.*\(3000, .*screen=False", notes())
    model.predict(forecast[-1], history=(forecast, sold))
    assert re.search(r"history.*\(3000, .*screen=False", notes())


def test_a_code_in_every_twelfth_observation_is_left_out_of_training_and_history(notes):
    forecast, sold = sales()
    faulty, blank = (sold.where(sold.time.dt.dayofyear % 12 > 0, value) for value in (-999, np.nan))

    def predict(observation):
        model = fr.fit(forecast[:TRAINED], observation, adaptive=True, method=LOCAL)
        return model.predict(forecast[TRAINED:], history=(forecast, observation))

    found = predict(faulty)
    assert re.findall("Left out of the (training|history).*-999", notes()) == ["training", "history"]
    xr.testing.assert_allclose(found, predict(blank))
