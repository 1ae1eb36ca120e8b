"""The distributions of a Dataset answer as those of its variables do."""

import inspect

import pytest
import xarray as xr

import forecast_recal as fr

LIMITS = xr.Dataset({"a": 5.0, "b": 12.0})


@pytest.fixture(scope="module")
def both(new_weather):
    forecast, observation = (xr.Dataset({"a": each, "b": 2 * each}) for each in new_weather())
    return fr.fit(forecast, observation, method="emos").distribution(forecast.isel(time=slice(3)))


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("quantile", {"q": [0.1, 0.9]}),
        ("cdf", {"x": [5, 12]}),
        ("exceedance", {"x": LIMITS.a, "inclusive": True}),
        ("mean", {}),
        ("std", {}),
        ("sample", {"size": 4, "seed": 1}),
    ],
)
def test_a_method_with_keywords_gives_the_result_of_each_variable(both, method, options):
    found = getattr(both, method)(**options)
    for name in ("a", "b"):
        expected = getattr(both[name], method)(**options)
        xr.testing.assert_equal(found[name].variable, expected.variable)


@pytest.mark.parametrize("method", ["cdf", "exceedance"])
def test_a_dataset_gives_each_variable_its_threshold_by_keyword_or_position(both, method):
    found = getattr(both, method)(x=LIMITS)
    xr.testing.assert_identical(found, getattr(both, method)(LIMITS))
    for name, limit in LIMITS.items():
        xr.testing.assert_equal(found[name].variable, getattr(both[name], method)(float(limit)).variable)


@pytest.mark.parametrize("method", ["cdf", "exceedance"])
def test_a_dataset_of_thresholds_that_lacks_a_variable_is_refused(both, method):
    with pytest.raises(fr.InputError, match=r"The threshold has no variable 'b', only \['a'\]"):
        getattr(both, method)(x=LIMITS[["a"]])


def test_a_set_has_every_method_of_a_distribution_with_the_same_parameters():
    for name, method in inspect.getmembers(fr.Distribution, inspect.isfunction):
        if not name.startswith("_"):
            own = inspect.signature(getattr(fr.DistributionSet, name))
            assert list(own.parameters) == list(inspect.signature(method).parameters)
