"""The bounds that a fit finds without being told. The data is simulated."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal import simulate

LOCAL = fr.Anchored(shared=False)
TAILS = [0.001, 0.999]


def daily(values, **attrs):
    coords = {"time": pd.date_range("2020-01-01", periods=len(values)), "lead_time": pd.Timedelta(0)}
    return xr.DataArray(values, coords, ["time", "member"][: values.ndim], attrs=attrs)


def record(shape, **attrs):
    """Ten members and an observation, which are alike. `shape` makes them from normal values."""
    rng = np.random.default_rng(0)
    values = shape(rng.normal(0, 0.8, (300, 1)) + rng.normal(0, 0.6, (300, 11)))
    return daily(values[:, 1:], **attrs), daily(values[:, 0], **attrs)


def printed_bounds(model):
    lines = [line.split(maxsplit=1) for line in repr(model).splitlines()]
    return next((line[1] for line in lines if line[0] == "bounds"), None)


SHOWN = {
    "rain": (lambda: simulate.rain(times=300), (0.0, None)),
    "wind by its name": (lambda: record(lambda x: 20 + 2 * x, standard_name="wind_speed"), (0.0, None)),
    "wind by its values": (lambda: record(lambda x: 3 * np.hypot(x + 1, 0.1)), (0.0, None)),
    "demand without zeros": (lambda: record(lambda x: 40 * np.exp(x)), (0.0, None)),
    "humidity": (
        lambda: record(lambda x: 60 + 8 * x, standard_name="relative_humidity", units="%"),
        (0.0, 100.0),
    ),
    "a floor": (lambda: record(lambda x: np.maximum(x + 50, 49.5)), (49.5, None)),
    "a cap": (lambda: record(lambda x: np.minimum(x, 0.5)), (None, 0.5)),
}


@pytest.mark.parametrize("kind", SHOWN)
def test_a_found_bound_is_printed_and_saved_and_acts_as_a_stated_one(kind, tmp_path):
    make, bounds = SHOWN[kind]
    forecast, observation = make()
    fr.fit(forecast, observation, method=LOCAL).save(tmp_path / "model.nc")
    model, stated = fr.load(tmp_path / "model.nc"), fr.fit(forecast, observation, method=LOCAL, bounds=bounds)
    assert printed_bounds(model) == f"{bounds}, found from the data"
    assert printed_bounds(stated) == f"{bounds}"
    found = model.predict(forecast, quantiles=TAILS)
    np.testing.assert_array_equal(found, found.clip(*bounds))
    np.testing.assert_allclose(found, stated.predict(forecast, quantiles=TAILS))


@pytest.mark.parametrize("kind", ["rain", "wind by its values", "demand without zeros"])
def test_none_and_none_means_no_bound(kind):
    forecast, observation = SHOWN[kind][0]()
    model = fr.fit(forecast, observation, method=LOCAL, bounds=(None, None))
    assert printed_bounds(model) is None
    assert model.predict(forecast, quantiles=TAILS).min() < 0


@pytest.mark.parametrize(
    ("mean", "attrs"), [(18, {}), (6, {"units": "degC"}), (6, {"standard_name": "air_temperature"})], ids=str
)
def test_a_model_of_a_summer_still_forecasts_frost(mean, attrs):
    forecast, observation = record(lambda x: abs(mean + 3 * x), **attrs)
    model = fr.fit(forecast, observation, method=LOCAL)
    winter = forecast[-1].copy(data=np.linspace(-12, -8, 10))
    assert printed_bounds(model) is None
    assert model.predict(winter, quantiles=[0.5]) < -5


def test_one_really_negative_price_rules_out_a_bound():
    forecast, price = SHOWN["demand without zeros"][0]()
    price[100] = -60
    assert printed_bounds(fr.fit(forecast, price, method=LOCAL)) is None


def test_a_code_hides_no_bound(notes):
    forecast, observation = simulate.rain(times=300)
    observation[100] = -999
    assert fr.fit(forecast, observation, method=LOCAL).predict(forecast, quantiles=TAILS).min() == 0
    assert "-999" in notes()


@pytest.mark.parametrize("chunks", [None, {"shop": 1}], ids=str)
@pytest.mark.parametrize(("other_lowest", "expected"), [(49.5, "(49.5, None)"), (49.2, "None")])
def test_a_pile_is_a_bound_only_if_no_series_passes_it(other_lowest, expected, chunks):
    forecast, observation = (each.expand_dims(shop=["a", "b"]).copy() for each in SHOWN["a floor"][0]())
    observation[1, 7] = other_lowest
    model = fr.fit(forecast.chunk(chunks) if chunks else forecast, observation, method="emos")
    assert str(printed_bounds(model)).startswith(expected)


def test_each_variable_finds_its_own_bounds():
    sides = zip(record(lambda x: np.maximum(x, 0)), record(lambda x: x), strict=True)
    forecast, observation = (xr.Dataset({"rain": rain, "anomaly": anomaly}) for rain, anomaly in sides)
    found = fr.fit(forecast, observation, method="emos").predict(forecast, quantiles=TAILS)
    assert found.rain.min() == 0
    assert found.anomaly.min() < -2


def test_a_backtest_finds_the_bound_too():
    forecast, observation = simulate.rain(times=200)
    options = {"start": forecast.time.values[150], "refit_every": "30D", "method": "emos"}
    found, stated = (
        fr.backtest(forecast, observation, bounds=each, **options) for each in ("auto", (0, None))
    )
    xr.testing.assert_equal(found, stated)
    assert found.min() == 0


@pytest.mark.parametrize("chunks", [None, {"gauge": 1}, {"time": 100}], ids=str)
def test_chunks_do_not_decide_whether_an_observation_is_outside_the_bounds(chunks):
    size = xr.DataArray([30, 0.2], {"gauge": ["coast", "desert"]})
    forecast, observation = (size * each for each in record(np.exp))

    def fit(lowest):
        observation[1, 40] = lowest
        sides = (each.chunk(chunks) if chunks else each for each in (forecast, observation))
        return fr.fit(*sides, bounds=(0, None), method="emos")

    assert (fit(-0.3).summary().cases == 300).all()  # far for the desert, but not for the whole record
    with pytest.raises(fr.InputError, match="outside the bounds"):
        fit(-30)
