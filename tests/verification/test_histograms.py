import numpy as np
import xarray as xr

import forecast_recal as fr


def draws(dry):
    values = np.random.default_rng(0).normal(size=(20_000, 6))
    values = np.maximum(values, 0) if dry else values
    return xr.DataArray(values[:, 1:], dims=["time", "member"]), xr.DataArray(values[:, 0], dims="time")


def test_ranks_without_ties_are_plain_counts():
    forecast, observation = draws(dry=False)
    expected = np.bincount((forecast < observation).sum("member"))
    np.testing.assert_allclose(fr.rank_histogram(forecast, observation), expected)


def test_dry_days_look_flat():
    for counts in (fr.rank_histogram(*draws(dry=True)), fr.pit_histogram(*draws(dry=True))):
        np.testing.assert_allclose(counts / 20_000, counts.expected, rtol=0.05)


def test_quantiles_expect_half_as_many_in_the_outer_ranks():
    observation = xr.DataArray((np.arange(800) + 0.5) / 800, dims="time")
    forecast = xr.DataArray(np.tile([0.125, 0.375, 0.625, 0.875], (800, 1)), dims=["time", "member"])
    counts = fr.rank_histogram(forecast, observation, sampling="quantiles")
    np.testing.assert_allclose([counts, 800 * counts.expected], [[100, 200, 200, 200, 100]] * 2)
