"""Scaled scores, events below a threshold, and the clock of `by`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr


def test_scores_are_divided_by_the_mean_change_of_the_whole_record(weather):
    forecast, observation = weather[0][100:], weather[1].copy()
    observation[5:9, 0] = np.nan
    size = observation.to_pandas().apply(lambda own: own.dropna().diff().abs().mean()).to_xarray()
    shuffled = observation[np.random.default_rng(0).permutation(len(observation)), ::-1]
    plain, scaled = (fr.evaluate(forecast, shuffled, threshold=5, scaled=each) for each in (False, True))
    for name in ("crps", "bias", "rmse", "width"):
        np.testing.assert_allclose(scaled[name], plain[name] / size)
    xr.testing.assert_allclose(scaled[["coverage", "brier_score"]], plain[["coverage", "brier_score"]])
    assert scaled.crps.units == "1"
    difference = (fr.crps(forecast + 1, observation) - fr.crps(forecast, observation)) / size
    found = fr.compare(forecast + 1, forecast, observation, scaled=True, pool=["station", "lead"])
    assert found.difference.item() == pytest.approx(difference.mean().item())


def test_the_layout_of_the_observations_does_not_change_their_size(weather):
    forecast, observation = weather
    layouts = observation[1:], observation[1:].rename(time="valid_time"), fr.pair(forecast, observation)
    first, *others = (fr.evaluate(forecast, each, scaled=True).crps for each in layouts)
    for each in others:
        np.testing.assert_allclose(each, first, rtol=0.01)


def test_a_series_that_never_changes_is_left_out(weather):
    forecast, observation = weather
    observation[:, 0] = 10
    result = fr.evaluate(forecast, observation, scaled=True)
    assert (result["count"] > 0).all("lead_time").values.tolist() == [[False, True]]
    assert "never change" in result.comment


def test_what_cannot_be_scaled_is_refused(weather):
    with pytest.raises(fr.InputError, match="no units"):
        fr.compare(weather[0], *weather, score="brier", threshold=5, scaled=True)
    with pytest.raises(fr.InputError, match="several times"):
        fr.evaluate(weather[0][:1, :1], weather[1][1:2], scaled=True)


def test_a_value_on_the_threshold_counts_as_below():
    forecast = xr.DataArray([[-1.0, 0, 1, 2]] * 4, dims=["time", "member"])
    result = fr.evaluate(forecast, xr.DataArray([0.0, 1, 1, 1], dims="time"), threshold=0, below=True)
    assert (result.event_frequency.item(), result.brier_score.item()) == (0.25, 0.25)


@pytest.mark.parametrize("source", ["index", "option", "attribute"])
def test_hours_are_those_of_the_zone_that_was_given(source, tmp_path):
    local = pd.date_range("2023-07-01", periods=48, freq="h", tz="Europe/Berlin")
    forecast = xr.DataArray(np.zeros((48, 1)), {"time": local.tz_convert(None)}, ["time", "member"])
    observation = xr.DataArray(1.0 * (local.hour == 18), {"time": local}, name="load")
    on_clock = observation.assign_coords(time=local.tz_localize(None))
    if source == "option":
        observation = fr.open_observation(on_clock.to_dataframe(), timezone="Europe/Berlin")
    elif source == "attribute":
        on_clock.assign_attrs(timezone="Europe/Berlin").to_netcdf(tmp_path / "load.nc")
        observation = fr.open_observation(tmp_path / "load.nc")
    assert fr.evaluate(forecast, observation, by="hour").crps.idxmax("hour").item() == 18
