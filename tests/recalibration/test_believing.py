"""Values that look odd but are real, and inputs that a model cannot use. All data is simulated."""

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
@pytest.mark.filterwarnings("error:The history is stale")
def test_a_level_that_lasts_is_followed_and_named(options, level):
    forecast, sold = sales()
    model = fr.fit(forecast[:TRAINED], sold, adaptive=True, method=LOCAL, **options)
    sold[CHANGE:] = sold[CHANGE:] + 300 if level == 350 else level
    with pytest.warns(fr.RecalWarning, match="The forecast follows it"):
        found = model.predict(forecast[CHANGE + 19 :], history=(forecast, sold))
    remaining = abs(found.median("member") - level) / abs(50 - level)
    assert remaining.max() < 0.75  # It never goes back to the old level.
    assert remaining[-10:].mean() < 0.1


def test_a_code_that_lasts_is_not_followed():
    forecast, sold = sales()
    model = fr.fit(forecast[:TRAINED], sold, adaptive=True, method=LOCAL)
    sold[CHANGE : CHANGE + 5] = -1234
    with pytest.warns(fr.RecalWarning, match="Left out of the history.*-1234"):
        found = model.predict(forecast[CHANGE:], history=(forecast, sold))
    assert abs(found.median("member") - 50).max() < 15


def test_without_screening_every_finite_value_is_used(tmp_path):
    forecast, sold = sales()
    sold[10], sold[50:90], forecast[20, 0, 0] = 5000, 47.0, 9999
    with pytest.warns(fr.RecalWarning, match="Left out"):
        assert fr.fit(forecast, sold, method=LOCAL).summary().cases == 340 - 41
    fr.fit(forecast, sold, method=LOCAL, adaptive=True, screen=False).save(tmp_path / "model.nc")
    model = fr.load(tmp_path / "model.nc")
    assert model.summary().cases == 340

    def predict(last_value):
        return model.predict(
            forecast[-1], history=(forecast, sold.where(sold.time != sold.time[-2], last_value))
        )

    assert predict(-99_999).mean() != predict(np.nan).mean()


def test_without_screening_a_forecast_that_looks_like_a_code_is_a_forecast():
    forecast, sold = sales()
    model = fr.fit(forecast, sold, method=LOCAL, screen=False)
    with pytest.warns(fr.RecalWarning, match="level is far outside"):
        found, twin = (model.predict(xr.full_like(forecast[-1], value)) for value in (999, 998))
    xr.testing.assert_allclose(found, twin + 1, atol=0.01)


@pytest.mark.parametrize("replay", ["backtest", "cross_validate"])
def test_a_replay_notices_accumulated_totals_as_fit_does(replay):
    forecast, observation = (abs(each) for each in simulate.temperature(times=400, leads=4, stations=1))
    totals = forecast.cumsum("lead_time")
    turns = {"start": "2021-01-01", "refit_every": "100D"} if replay == "backtest" else {}
    with pytest.warns(fr.RecalWarning, match="never falls from one lead to the next"):
        getattr(fr, replay)(totals, observation, method="emos", **turns)


def test_inputs_that_the_model_cannot_use_are_named(weather, fitted):
    forecast, observation = weather
    with pytest.warns(fr.RecalWarning, match="history is not used.*adaptive=True"):
        fitted().predict(forecast, history=weather)
    with pytest.warns(fr.RecalWarning, match=r"covariates \['cloud'\] are not used"):
        fitted().distribution(forecast, covariates=observation.rename("cloud"))


def test_a_run_that_is_all_nan_is_named(weather, fitted):
    forecast = weather[0]
    forecast[3] = np.nan
    with pytest.warns(fr.RecalWarning, match="all NaN in 1 of 200 runs, first in that of 2020-01-04"):
        fitted().predict(forecast)
