import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr

START, DAY = pd.Timestamp("2020-05-01"), pd.Timedelta(days=1)
LOCAL = fr.Anchored(shared=False)


@pytest.mark.parametrize(
    ("options", "delay"),
    [
        ({"adaptive": True}, 0),
        ({"adaptive": True, "method": "emos"}, 2),
        ({"adaptive": True, "pool": "station", "window": "60D", "method": LOCAL}, 2),
        ({"coupling": "history"}, 2),
        ({"coupling": "history", "method": LOCAL}, 0),
    ],
    ids=str,
)
def test_a_forecast_depends_on_what_was_known_and_on_nothing_else(weather, options, delay):
    forecast, observation = weather[0].sel(time=slice(START + 45 * DAY)), weather[1]

    def replay(changed):
        altered = observation.where(~changed, 50 - 3 * observation)
        return fr.backtest(
            forecast, altered, start=START, refit_every="30D", observation_delay=f"{delay}D", **options
        )

    known = observation.time + delay * DAY
    expected = replay(known < known[0])
    at_a_refit, between_refits = START + 30 * DAY, START + 41 * DAY
    for issue in (at_a_refit, between_refits):
        until = {"time": slice(issue)}
        xr.testing.assert_identical(replay(known > issue).sel(until), expected.sel(until))
        if options.get("adaptive") or issue == at_a_refit:
            assert not replay(known == issue).sel(until).equals(expected.sel(until))


def test_an_observation_at_lead_zero_is_unknown_to_its_own_issue(weather):
    forecast, observation = weather[0][:, :1].assign_coords(lead_time=[0 * DAY]), weather[1]
    model = fr.fit(forecast[:150], observation, adaptive=True)
    altered = observation.where(observation.time != forecast.time[170].values, 30)
    expected, found = (
        model.predict(forecast[170:172], history=(forecast, each)) for each in (observation, altered)
    )
    xr.testing.assert_identical(found[0], expected[0])
    assert not found[1].equals(expected[1])


@pytest.mark.parametrize(
    ("window", "members", "options"),
    [
        (None, 11, {}),
        ("50D", 11, {"method": "emos"}),
        (None, 1, {"adaptive": True}),
        ("50D", 3, {"adaptive": True, "pool": "station", "bounds": (8, None), "method": LOCAL}),
        (None, 1, {"method": "ckme"}),
    ],
    ids=str,
)
def test_each_period_has_the_members_of_a_fit_on_its_past_in_their_order(weather, window, members, options):
    forecast, observation = weather[0][..., :members], weather[1].clip(options.get("bounds", [None])[0], 99)
    forecast = forecast.drop_isel(time=np.arange(1, 130, 2))  # Runs were rarer at first.
    observation[90:105] = np.nan
    now = START + 40 * DAY
    result = fr.backtest(forecast, observation, start=now, refit_every="40D", window=window, **options)
    past = forecast.sel(time=slice(window and now - 50 * DAY, now - DAY))
    model = fr.fit(past, observation.sel(time=slice(None, now)), **options)
    assert result.time[0] == now
    expected = model.predict(forecast.sel(time=slice(now, None)), history=(forecast, observation))
    np.testing.assert_allclose(result, expected, atol=1e-9)


def test_early_periods_with_too_little_history_are_flagged(weather, flagged):
    result = fr.backtest(*weather, start="2020-01-05", refit_every="100D")
    assert (flagged(result, "simpler_forecast") == ~result.recalibrated).all()
    assert result.recalibrated.all(["lead_time", "station"]).values.tolist() == [False] * 100 + [True] * 96


def test_adaptive_follows_a_drifting_bias_and_needs_fresh_history(weather, flagged):
    forecast, observation = weather
    forecast = forecast + xr.DataArray(2 * np.sin(np.arange(200) / 7), dims="time")
    adaptive, static = (fr.fit(forecast[:140], observation, adaptive=flag) for flag in (True, False))
    test = forecast[143:]
    followed = fr.crps(adaptive.predict(test, history=(forecast, observation)), observation).mean()
    assert followed < 0.85 * fr.crps(static.predict(test), observation).mean()
    with pytest.raises(fr.InputError, match="history="):
        adaptive.predict(test)
    found = adaptive.predict(test, history=(forecast[:140], observation))
    last_known = forecast.time[139] + forecast.lead_time
    assert (flagged(found, "stale_history") == (test.time > last_known + 7 * DAY)).all()


def test_leads_that_are_plain_steps_are_refused(weather):
    forecast, observation = (
        each.assign_coords(lead_time=[1, 2, 3]) for each in (weather[0], fr.pair(*weather))
    )
    with pytest.raises(fr.InputError, match="durations"):
        fr.fit(forecast, observation, adaptive=True)
    with pytest.raises(fr.InputError, match="durations"):
        fr.backtest(forecast, observation, start=START, refit_every="30D")


def test_only_a_dead_station_has_a_stale_history(weather, assert_flags):
    forecast, observation = weather
    model = fr.fit(forecast, observation, adaptive=True)
    observation[100:, 1] = np.nan
    found = model.predict(forecast[-1], history=(forecast, observation))
    assert_flags(found, stale_history=found.station == "S02")
