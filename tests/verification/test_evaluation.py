import numpy as np
import pytest
import xarray as xr

import forecast_recal as fr


def test_the_summaries_are_means_over_the_common_cases(weather):
    forecast, observation = weather
    other = (forecast - 1).where(forecast.time > forecast.time[19])
    result = fr.evaluate({"raw": forecast, "cooler": other}, observation, over="station", pool="station")
    raw, cooler = (fr.crps(each[20:], observation).mean(["time", "station"]) for each in (forecast, other))
    error = forecast[20:].mean("member") - fr.pair(forecast[20:], observation)
    assert (result["count"] == 360).all()
    np.testing.assert_allclose(result.crps, [raw, cooler])
    np.testing.assert_allclose(result.skill.sel(forecast="cooler"), 1 - cooler / raw)
    np.testing.assert_allclose(result.bias[0], error.mean(["time", "station"]))
    np.testing.assert_allclose(result.rmse[0] ** 2, (error**2).mean(["time", "station"]))
    energy = fr.energy_score(forecast[20:], observation, over="station").mean("time")
    np.testing.assert_allclose(result.energy_score[0], energy)


def test_a_small_calibrated_ensemble_has_nominal_spread_and_coverage():
    values = np.random.default_rng(0).normal(size=(20_000, 10))
    result = fr.evaluate(
        xr.DataArray(values[:, 1:], dims=["time", "member"]), xr.DataArray(values[:, 0], dims="time")
    )
    assert result.spread_error_ratio.item() == pytest.approx(1, abs=0.02)
    assert result.coverage.item() == pytest.approx(0.8, abs=0.01)


def test_scoring_inside_the_training_period_warns(weather):
    forecast, observation = weather
    model = fr.fit(forecast[:150], observation)
    with pytest.warns(fr.RecalWarning, match="10 of the 60 issue times"):
        fr.evaluate(model.predict(forecast[140:]), observation)
    assert fr.evaluate(model.predict(forecast[150:]), observation)["count"].max() == 50
