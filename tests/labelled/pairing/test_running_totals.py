"""A running total is refused where it is paired with amounts."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr

CALLS = {
    "crps": fr.crps,
    "lazy": lambda forecast, gauge: fr.crps(forecast.chunk(time=100), gauge).compute(),
    "evaluate": fr.evaluate,
    "ranks": fr.rank_histogram,
    "fit": lambda forecast, gauge: fr.fit(forecast, gauge, method="emos", bounds=(0, None)),
}


def rain(leads=4):
    rng, stamps = np.random.default_rng(0), pd.date_range("2020", periods=810, freq="6h")
    gauge = xr.DataArray(rng.gamma(0.5, 4, 810) * (rng.random(810) < 0.5), {"time": stamps})
    coords = {"time": stamps[:800:4], "lead": pd.to_timedelta(6 * np.arange(1, leads + 1), "h")}
    noise = xr.DataArray(rng.gamma(4, 0.25, (200, leads, 5)), coords, ["time", "lead", "member"])
    return (fr.pair(noise, gauge) + 0.1) * noise, gauge


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_either_side_is_refused_by_every_call(call):
    forecast, gauge = rain()
    call(forecast, gauge)
    for side, given in (
        ("forecast", (forecast.cumsum("lead"), gauge)),
        ("observation", (forecast, gauge.cumsum())),
    ):
        with pytest.raises(fr.InputError, match=f"The {side} seems to be a running total"):
            call(*given)


def test_few_leads_resets_and_any_order_are_refused():
    forecast, gauge = rain()
    by_month = gauge.groupby("time.month").map(xr.DataArray.cumsum)
    for given in (
        (forecast[:, :2].cumsum("lead"), gauge),
        (forecast.cumsum("lead")[:, ::-1], gauge),
        (forecast[:, 0], gauge.cumsum()),
        (forecast, by_month),
    ):
        with pytest.raises(fr.InputError, match="running total"):
            fr.crps(*given)


def test_the_advice_for_either_side_gives_the_score_of_the_amounts():
    forecast, gauge = rain()
    expected = fr.crps(forecast, gauge)
    with pytest.raises(fr.InputError, match="deaccumulate"):
        fr.crps(forecast.cumsum("lead"), gauge)
    np.testing.assert_allclose(fr.crps(fr.deaccumulate(forecast.cumsum("lead")), gauge), expected, atol=1e-9)
    with pytest.raises(fr.InputError, match=r"\.diff"):
        fr.crps(forecast, gauge.cumsum())
    np.testing.assert_allclose(fr.crps(forecast, gauge.cumsum().diff("time")), expected, atol=1e-9)


def test_what_looks_like_a_total_is_scored_once_both_sides_state_their_periods():
    def with_periods(data, dim):
        ends = data[dim].values
        dataset = xr.Dataset({"y": data, "b": ((dim, "nv"), np.c_[ends - np.timedelta64(6, "h"), ends])})
        return dataset.assign_coords({dim: dataset[dim].assign_attrs(bounds="b")})

    forecast, gauge = rain()
    rising = forecast[..., :1].cumsum("lead")
    with pytest.raises(fr.InputError, match="state those on both sides"):
        fr.crps(rising, gauge)
    found = fr.crps(with_periods(rising, "lead"), with_periods(gauge, "time"))
    np.testing.assert_allclose(found.y, abs(rising[..., 0] - fr.pair(rising, gauge)))


def test_totals_on_both_sides_a_bias_and_a_trend_are_not():
    forecast, gauge = rain()
    fr.crps(forecast.cumsum("lead"), fr.pair(forecast, gauge).cumsum("lead"))
    fr.crps(5 * forecast, gauge)
    fr.crps(forecast * 0 + 100 + xr.DataArray(np.arange(4.0), dims="lead"), gauge + 100)


def test_a_high_forecast_that_creeps_up_along_the_lead_is_no_running_total():
    rng = np.random.default_rng(0)
    coords = {"time": pd.date_range("2020", periods=8), "lead_time": pd.to_timedelta([1, 2, 3], "D")}
    coords |= {"item": np.arange(100)}
    sold = xr.DataArray(rng.poisson(0.3, (8, 3, 100)).astype(float), coords)
    forecast = xr.ones_like(sold) * xr.DataArray([1, 1.01, 1.02], dims="lead_time")
    assert np.isfinite(fr.crps(forecast.expand_dims(member=[0]), sold)).all()
