"""Scores, spreads and intervals of temperatures are differences (CF section 3.1.2)."""

import numpy as np
import pytest
import xarray as xr

import forecast_recal as fr


def results(forecast, observation, threshold):
    warmer = forecast.copy(data=forecast.values + forecast.std().item() / 4)
    return [
        fr.evaluate({"raw": forecast, "warmer": warmer}, observation, threshold=threshold),
        fr.compare(forecast, warmer, observation),
        *(
            each.to_dataset()
            for each in (
                fr.crps(forecast, observation),
                fr.energy_score(forecast, observation, over="lead"),
                fr.weighted_interval_score(forecast, observation, levels=[0.25, 0.5, 0.75]),
                fr.threshold_weighted_crps(forecast, observation, lower=threshold),
                fr.energy_distance(forecast, warmer),
            )
        ),
    ]


def test_converting_scores_equals_scoring_converted_values():
    pair = fr.simulate.temperature(times=20, leads=2, stations=1, members=5)
    fahrenheit = [each.copy(data=each.values * 1.8 + 32).assign_attrs(units="degF") for each in pair]
    for given, expected in zip(results(*pair, 10), results(*fahrenheit, 50), strict=True):
        converted = fr.convert_units(given, "degF")
        for name in expected:
            np.testing.assert_allclose(converted[name], expected[name], rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("units", ["K", "C", "°F", "degrees Celsius", "deg_C", "0.1 K", "mm", "kt", "KB"])
def test_only_temperatures_are_marked_in_any_spelling(units):
    forecast = xr.DataArray([1.0, 2.0], dims="member", attrs={"units": units})
    marked = fr.crps(forecast, 1.0).attrs.get("units_metadata")
    assert marked == (None if units in ("mm", "kt", "KB") else "temperature: difference")


def test_a_models_spread_and_scores_get_no_offset_and_its_mean_does():
    pair = fr.simulate.temperature(times=60, leads=1, stations=1, members=5)
    forecast, observation = (each.assign_attrs(units_metadata="temperature: on_scale") for each in pair)
    model = fr.fit(forecast, observation, method="emos")
    distribution = model.distribution(forecast)
    offsets = [(distribution.std(), 0), (model.summary()["crps_raw"], 0), (distribution.mean(), 273.15)]
    for values, offset in offsets:
        np.testing.assert_allclose(fr.convert_units(values, "K"), values + offset, rtol=1e-6)
