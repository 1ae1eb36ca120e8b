"""Members as whole trajectories, on simulated data whose dependence is known."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter1d

import forecast_recal as fr

LEVELS = (np.arange(50) + 0.5) / 50


def labelled(values):
    """From ``(time, lead, station[, member])``."""
    times, leads, stations = values.shape[:3]
    coords = {
        "time": pd.date_range("2020-01-01", periods=times, freq="30D"),
        "lead_time": pd.to_timedelta(np.arange(1, leads + 1), "D"),
        "station": [f"s{k:03}" for k in range(stations)],
    }
    return xr.DataArray(values, coords, [*coords, "member"][: values.ndim])


def smooth_errors(rng, shape):
    noise = gaussian_filter1d(rng.normal(size=shape), 6, axis=1, mode="wrap")
    return noise / noise.std()


@pytest.fixture(scope="module")
def smooth():
    """A point forecast whose errors change slowly along the lead."""
    rng = np.random.default_rng(0)
    forecast = 3 * smooth_errors(rng, (400, 30, 1))
    observation = labelled(forecast + smooth_errors(rng, forecast.shape))
    forecast = labelled(forecast[..., None])
    return fr.fit(forecast[:300], observation, method="emos"), forecast[300:], observation[300:]


def test_members_of_a_smooth_variable_are_smoother_than_exact_quantiles_at_little_cost(smooth):
    model, forecast, observation = smooth
    default, exact = model.predict(forecast), model.predict(forecast, coupling="history")

    def jitter(members):
        return float((members - members.mean("member")).diff("lead_time", 2).std())

    assert (model.summary().coupling_smoothing > 0).all()
    assert jitter(default) < 0.7 * jitter(exact)
    assert fr.crps(default, observation).mean() < 1.015 * fr.crps(exact, observation).mean()
    np.testing.assert_array_equal(np.sort(exact), model.predict(forecast, quantiles=LEVELS))


def test_smooth_members_are_the_same_alone_in_chunks_and_after_saving(smooth, tmp_path):
    model, forecast, _ = smooth
    whole = model.predict(forecast)
    model.save(tmp_path / "model.nc")
    xr.testing.assert_allclose(model.predict(forecast.isel(time=7)), whole.isel(time=7))
    xr.testing.assert_allclose(model.predict(forecast.chunk(time=33, lead_time=7)).compute(), whole)
    xr.testing.assert_identical(fr.load(tmp_path / "model.nc").predict(forecast), whole)


@pytest.mark.parametrize("method", ["anchored", "ckme"])
def test_raw_members_that_lack_the_errors_dependence_lose_to_past_errors(method):
    rng = np.random.default_rng(1)
    signal = rng.normal(0, 3, (150, 6, 1))
    forecast = labelled(signal[..., None] + rng.normal(size=(150, 6, 1, 30)))
    model = fr.fit(forecast, labelled(signal + rng.normal(size=(150, 1, 1))), method=method)
    assert (model.summary().coupling_raw_share == 0).all()
    assert "in the order of past errors" in repr(model)


def test_raw_members_that_know_each_runs_dependence_beat_past_errors():
    """In some runs the two leads err together, and in the others oppositely."""
    rng = np.random.default_rng(2)
    sign = np.stack([np.ones(300), rng.choice([-1, 1], 300)], axis=1)[..., None, None]
    paths = rng.normal(0, 3, (300, 2, 1, 1)) + sign * rng.normal(size=(300, 1, 1, 31))
    model = fr.fit(labelled(paths[..., 1:]), labelled(paths[..., 0]), method="emos")
    assert (model.summary().coupling_raw_share == 1).all()


@pytest.mark.parametrize("pool", [(), "station"])
def test_sums_of_short_and_of_new_series_reach_their_service_level(pool):
    rng = np.random.default_rng(3)
    errors = rng.normal(size=(23, 1, 150)) + 0.3 * rng.normal(size=(23, 6, 150))
    forecast = labelled(np.broadcast_to(rng.uniform(20, 40, 150)[:, None], (*errors.shape, 1)))
    observation = forecast.isel(member=0) + errors
    model = fr.fit(forecast[:3, :, :100], observation, pool=pool)
    stock = model.predict(forecast[3:], members=200).sum("lead_time").quantile(0.95, "member")
    is_enough = observation[3:].sum("lead_time") <= stock
    assert 0.92 < is_enough[:, :100].mean() < 0.98
    assert 0.92 < is_enough[:, 100:].mean() < 0.98


@pytest.mark.parametrize("shared", [0, 0.3])
def test_five_runs_give_sums_over_series_their_spread_and_no_clumps(shared):
    """The series of each of 20 shops share a part of their errors, and so do all series."""
    rng, shop = np.random.default_rng(6), np.arange(200) % 20
    common = rng.normal(size=(45, 8, 1)) + rng.normal(size=(45, 8, 20))[..., shop]
    errors = np.sqrt(shared) * common + rng.normal(size=(45, 8, 200))
    forecast = labelled(np.broadcast_to(rng.uniform(20, 40, (200, 1)), (*errors.shape, 1)))
    observation = forecast.isel(member=0) + errors
    members = fr.fit(forecast[:5], observation).predict(forecast[-1], members=200).values

    by_shop = members.reshape(8, 10, 20, -1).sum(axis=1)
    assert by_shop.std(axis=-1).mean() == pytest.approx(np.sqrt(10 + 200 * shared), rel=0.3)
    totals = np.sort(members.sum(axis=1))
    # Five runs leave doubt about what all series share, so the total is wider than the truth's.
    assert 0.9 < totals.std(axis=1).mean() / np.sqrt(200 + 42_000 * shared) < 2
    middle = totals[:, 20:-20]
    assert (np.diff(middle).max(axis=1) < 0.1 * np.ptp(middle, axis=1)).all()


def test_items_that_never_sold_do_not_all_sell_in_the_same_member():
    rng = np.random.default_rng(7)
    forecast = labelled(rng.uniform(0.15, 0.25, (6, 3, 300, 1)))
    sold = forecast.isel(member=0).copy(data=rng.poisson(0.2, (6, 3, 300)))
    totals = fr.fit(forecast[:5], sold, integer=True).predict(forecast[-1], members=200).sum("station")
    assert totals.std("member").mean() < 2 * np.sqrt(300 * 0.2)


def test_the_order_of_the_training_sites_changes_no_member():
    rng = np.random.default_rng(4)
    forecast, observation = labelled(rng.normal(size=(8, 3, 20, 1))), labelled(rng.normal(size=(8, 3, 20)))
    shuffled = forecast.isel(station=rng.permutation(20), lead_time=[2, 0, 1])
    xr.testing.assert_allclose(
        *(fr.fit(each, observation).predict(forecast) for each in (forecast, shuffled))
    )


def test_variables_with_different_gaps_still_take_the_same_dates():
    rng = np.random.default_rng(5)
    signal, error = labelled(rng.normal(0, 3, (500, 2, 1))), labelled(rng.normal(size=(500, 2, 1)))
    forecast = xr.Dataset({"a": signal, "b": 2 * signal}).expand_dims(member=[0])
    observation = xr.Dataset(
        {"a": signal + error, "b": (2 * signal + error).where(signal.time > signal.time[20])}
    )
    members = fr.fit(forecast, observation, method="emos").predict(forecast.isel(time=-1))
    assert xr.corr(members.a, members.b, "member").min() > 0.85
