"""Counts, shares of a capacity, and groups that never vary."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import forecast_recal as fr

DAYS = pd.date_range("2020", periods=1500)
TODAY = {"lead_time": pd.Timedelta(0)}


@pytest.fixture(scope="module")
def sales():
    """A point forecast of intermittent sales."""
    rng = np.random.default_rng(0)
    rate = xr.DataArray(rng.gamma(2, 0.25, len(DAYS)), {"time": DAYS})
    return rate.expand_dims("member", axis=-1).assign_coords(TODAY), rate.copy(data=rng.poisson(rate))


@pytest.mark.parametrize("options", [{}, {"method": "emos"}, {"method": "ckme"}, {"adaptive": True}], ids=str)
def test_counts_are_whole_and_have_their_probabilities(sales, options):
    forecast, sold = sales
    model, context = fr.fit(forecast[:800], sold, integer=True, **options), {"history": sales}
    distribution = model.distribution(forecast[800:], **context)
    issued = [model.predict(forecast[800:], quantiles=levels, **context) for levels in (None, [0.3, 0.97])]
    for values in (*issued, distribution.atoms):
        assert (values % 1 == 0).all()
        assert values.min() == 0
    for count in (0, 1, 2):
        truth = stats.poisson.cdf(count, forecast[800:]).mean()
        assert distribution.cdf(count).mean() == pytest.approx(
            truth, abs=0.04
        )  # Training has an error of 0.02.


def test_fractional_observations_are_no_counts(sales):
    with pytest.raises(fr.InputError, match="not whole"):
        fr.fit(sales[0], sales[1] + 0.3, integer=True)


@pytest.fixture(scope="module")
def farms():
    """The shares of their capacity that two wind farms are forecast to give, and gave."""
    rng, coords = np.random.default_rng(0), {"time": DAYS[:600], "farm": ["small", "large"]}
    wind = xr.DataArray(rng.uniform(-0.1, 1.2, (600, 2)), coords)
    members = wind.expand_dims(member=10, axis=-1) + rng.normal(0.05, 0.05, (600, 2, 10))
    return members.clip(0, 1).assign_coords(TODAY), (wind + rng.normal(0, 0.1, wind.shape)).clip(0, 1)


def test_a_capacity_by_site_is_kept_and_never_passed(farms, tmp_path):
    capacity = xr.DataArray([500.0, 148.0], {"farm": ["large", "small"]})
    forecast, output = (each * capacity for each in farms)
    fr.fit(forecast[:400], output, capacity=capacity, pool="farm").save(tmp_path / "model.nc")
    found = fr.load(tmp_path / "model.nc").predict(forecast[400:])
    assert found.max(["time", "member"]).values.tolist() == [148, 500]
    of_shares = fr.fit(farms[0][:400], farms[1], bounds=(0, 1), pool="farm").predict(farms[0][400:])
    np.testing.assert_allclose(found, of_shares * capacity, atol=1e-3)


@pytest.mark.parametrize("adaptive", [False, True])
def test_a_growing_capacity_is_passed_again(farms, adaptive):
    capacity = xr.DataArray(np.linspace(100, 900, 600), {"time": DAYS[:600]})
    forecast, output = (each * capacity for each in farms)
    model, past = fr.fit(forecast[:400], output, capacity=capacity, adaptive=adaptive), (forecast, output)
    found = model.predict(forecast[400:], capacity=capacity, history=past)
    of_shares = fr.fit(farms[0][:400], farms[1], bounds=(0, 1), adaptive=adaptive)
    np.testing.assert_allclose(found, of_shares.predict(farms[0][400:], history=farms) * capacity, atol=0.01)
    with pytest.raises(fr.InputError, match="varies in time"):
        model.predict(forecast[400:], history=past)
    with pytest.raises(fr.InputError, match="capacity is missing"):
        model.predict(forecast[400:], capacity=capacity[:500], history=past)


def test_an_output_above_the_capacity_is_refused(farms):
    with pytest.raises(fr.InputError, match="outside 0 and the capacity: 200"):
        fr.fit(farms[0] * 200, farms[1] * 200, capacity=148)


def test_a_group_that_never_varies_issues_its_value_until_a_storm_comes(farms, flagged):
    is_desert = farms[0].farm == "small"
    forecast, observation = farms[0] * xr.where(is_desert, 0.01, 1), farms[1].where(~is_desert, 0)
    model = fr.fit(forecast[:400], observation, bounds=(0, 1))
    new = forecast[400:].copy()
    new[-1, 0] = np.linspace(0.5, 0.9, 10)
    found = model.predict(new).sel(farm="small")
    assert (found[:-1] == 0).all()
    np.testing.assert_allclose(found[-1], new[-1, 0])
    assert not found.quality[:-1].any()
    assert flagged(found[-1], "simpler_forecast")
    assert (model.distribution(new).cdf(0).sel(farm="small")[:-1] == 1).all()


def test_a_night_that_was_always_forecast_as_zero_allows_a_trace(farms):
    is_day = xr.DataArray([0, 1], {"lead_time": pd.to_timedelta([0, 12], "h")})
    forecast, output = (each.drop_vars("lead_time", errors="ignore") * is_day for each in farms)
    model = fr.fit(forecast, output, capacity=1, method="emos")
    assert (model.predict(forecast[:3] + 0.001).isel(lead_time=0) == 0).all()


def test_the_least_amount_of_a_gauge_has_its_own_probability():
    forecast, observation = fr.simulate.rain(times=4000)
    distribution = fr.fit(forecast[:2000], observation, bounds=(0, None)).distribution(forecast[2000:])
    observed = observation.values[2000:]
    on_least = distribution.exceedance(0.1, inclusive=True) - distribution.exceedance(0.1)
    assert on_least.mean() == pytest.approx(np.mean(observed == 0.1), rel=0.25)
