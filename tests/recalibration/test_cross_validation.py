import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal import simulate


def test_each_year_is_predicted_by_a_fit_on_the_others():
    forecast, observation = simulate.temperature(times=900, leads=2, stations=1)
    found = fr.cross_validate(forecast, observation, method="emos")
    hidden = observation.where(
        (observation.time < np.datetime64("2021-01-02")) | (observation.time > np.datetime64("2022-01-02"))
    )
    model = fr.fit(forecast[forecast.time.dt.year != 2021], hidden, method="emos")
    np.testing.assert_allclose(found.sel(time="2021"), model.predict(forecast.sel(time="2021")))
    assert fr.evaluate({"raw": forecast, "new": found}, observation).skill[1].min() > 0.2  # and no warning


def test_a_year_does_not_see_what_it_is_scored_on():
    rng, years = np.random.default_rng(0), np.arange(1975, 1995)
    observation = xr.DataArray(rng.normal(size=23), {"time": np.arange(1975, 1998)})
    forecast = xr.DataArray(
        rng.normal(3, 1, (20, 3, 10)), {"init": years, "lead": [1, 2, 3], "member": range(10)}
    )
    changed = observation + observation.time.isin([1981, 1982, 1983])
    found, other = (
        fr.cross_validate(forecast, each, pool="lead", method="emos") for each in (observation, changed)
    )
    xr.testing.assert_equal(found.sel(init=1980), other.sel(init=1980))
    assert not found.sel(init=1990).equals(other.sel(init=1990))


def test_a_hindcast_dimension_holds_the_years():
    rng, coords = np.random.default_rng(0), {"year": [1, 2, 3], "time": pd.date_range("2020", periods=40)}
    observation = xr.DataArray(rng.normal(size=(3, 40)), coords)
    forecast = observation.expand_dims(member=10, axis=-1) + rng.normal(5, 1, (3, 40, 10))
    found = fr.cross_validate(forecast, observation)
    assert found.dims == forecast.dims
    assert fr.crps(found, observation).mean() < 0.5


def test_one_year_is_refused(weather):
    with pytest.raises(fr.InputError, match="two years"):
        fr.cross_validate(*weather)
