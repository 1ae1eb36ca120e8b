"""Runs keep to UTC, and miss a load that starts at 07:00 on the local clock. The record is simulated."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr

ZONE, STEP = "Europe/Berlin", 100
WINTER, SPRING = slice("2023-11-01", "2024-03-25"), slice("2024-03-28", "2024-04-10")


def world(starts=None, hours=range(15, 21)):
    """The forecast, the load, and the true median of each case."""
    starts = pd.date_range("2023-06-01 12:00", "2024-04-10 12:00") if starts is None else starts
    rng, leads = np.random.default_rng(0), pd.to_timedelta(list(hours), "h")
    guess = xr.DataArray(rng.normal(1000, 50, (len(starts), len(leads))), {"time": starts, "step": leads})
    valid = pd.DatetimeIndex((guess.time + guess.step).values.ravel())
    centre = guess + STEP * (valid.tz_localize("UTC").tz_convert(ZONE).hour.values.reshape(guess.shape) >= 7)
    load = xr.DataArray(centre.values.ravel() + rng.normal(0, 5, centre.size), {"time": valid})
    return guess.expand_dims(member=[0], axis=-1), load, centre


def worst_bias(issued, centre):
    error = (issued.median("member") - centre).sel(time=slice("2024-03-31", None))
    return abs(error.mean("time")).max()


@pytest.mark.parametrize("options", [{"method": "emos"}, {"method": "emos", "pool": "lead"}], ids=str)
@pytest.mark.parametrize("first", ["2023-11-01", "2023-09-01"])
def test_the_step_stays_at_seven_and_an_hour_that_no_lead_had_is_flagged(options, first, flagged):
    forecast, load, centre = world()
    model = fr.fit(forecast.sel(time=slice(first, WINTER.stop)), load, timezone=ZONE, **options)
    issued = model.predict(forecast.sel(time=SPRING))
    assert worst_bias(issued, centre) < 0.1 * STEP
    is_new = (issued.time >= np.datetime64("2024-03-30")) & (issued.step == issued.step[-1])
    np.testing.assert_array_equal(flagged(issued, "beyond_training"), is_new)


def test_a_summers_training_serves_the_winter():
    forecast, load, centre = world()
    model = fr.fit(forecast.sel(time=slice("2023-10-20")), load, timezone=ZONE, method="emos")
    error = model.predict(forecast.sel(time="2023-11")).median("member") - centre
    assert abs(error.mean("time")).max() < 0.1 * STEP


def test_runs_that_keep_to_the_local_clock_keep_their_leads(flagged):
    local = pd.date_range("2023-11-01 13:00", "2024-04-10 13:00", tz=ZONE)
    forecast, load, centre = world(local.tz_convert(None))
    model = fr.fit(forecast.sel(time=WINTER), load, timezone=ZONE, method="emos")
    issued = model.predict(forecast.sel(time="2024-04"))
    assert worst_bias(issued, centre) < 0.1 * STEP
    assert not flagged(issued, "beyond_training").any()


def test_an_adaptive_model_follows_the_same_local_hour_in_a_replay_and_in_a_daily_job():
    forecast, load, centre = world()
    forecast = forecast.sel(time=slice(WINTER.start, None))
    model = fr.fit(forecast.sel(time=WINTER), load, timezone=ZONE, method="emos", adaptive=True)
    replay = model.predict(forecast.sel(time=SPRING), history=(forecast, load))
    assert worst_bias(replay, centre) < 0.1 * STEP
    one_lead = model.predict(forecast[-1, 2], history=(forecast[:, 2], load))
    assert abs(one_lead.median() - centre[-1, 2]) < 0.1 * STEP
    state = model.update(forecast, load, state=model.update(forecast[:-5], load))
    xr.testing.assert_allclose(model.predict(forecast[-1], history=state), replay[-1], atol=1e-3)
