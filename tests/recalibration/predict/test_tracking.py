"""An adaptive model follows the width and the bias of its errors. All but the last test are simulated."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr

DAYS, TRAINED, CHANGE = 1100, 400, 500
ENOUGH = 365  # runs of history, as the manual says
LOCAL = fr.Anchored(shared=False)


def world(factor=1.0, bias=0.0, lead=1, seed=0):
    """A calibrated forecast, whose errors grow by a `factor` and gain a `bias` from the `CHANGE` on."""
    rng = np.random.default_rng(seed)
    coords = {"time": pd.date_range("2020-01-01", periods=DAYS), "lead_time": pd.to_timedelta([lead], "D")}
    signal = xr.DataArray(rng.normal(0, 3, (DAYS, 1, 2)), coords | {"station": ["a", "b"]})
    changed = xr.DataArray(np.arange(DAYS) >= CHANGE, dims="time")
    error = signal.copy(data=rng.normal(size=signal.shape))
    truth = signal + error * xr.where(changed, factor, 1) + bias * changed
    forecast = signal.expand_dims(member=np.arange(20), axis=-1)
    return forecast + rng.normal(size=forecast.shape), truth


def issued(forecast, truth, since=CHANGE + 100, **options):
    model = fr.fit(forecast[:TRAINED], truth, adaptive=True, **{"method": LOCAL} | options)
    return model.predict(forecast[since:], members=50, history=(forecast, truth))


def coverage(members, truth):
    """Of the 80% interval, with ties broken at random."""
    truth = truth.sel(time=members.time)
    below, tied = (members < truth).sum("member"), (members == truth).sum("member")
    rank = (below + (tied + 1) * np.random.default_rng(0).random(below.shape)) / (members.sizes["member"] + 1)
    return ((rank > 0.108) & (rank < 0.892)).mean().item()  # the levels 0.1 and 0.9, among 51 ranks


def width(members):
    return members.quantile(0.9, "member") - members.quantile(0.1, "member")


@pytest.mark.parametrize("method", [LOCAL, "emos", fr.EMOS(calendar=False)], ids=str)
@pytest.mark.parametrize(("factor", "bias"), [(1, 0), (4, 0), (0.3, 0), (1, 4), (10, -20)])
def test_the_interval_keeps_its_coverage_and_the_score_is_near_the_truths(method, factor, bias):
    forecast, truth = world(factor, bias)
    members = issued(forecast, truth, method=method)
    assert coverage(members, truth) == pytest.approx(0.8, abs=0.05)
    spread = np.hypot(factor, 20**-0.5)  # The ensemble mean has an error of its own.
    assert fr.crps(members, truth).mean() < 1.1 * spread / np.sqrt(np.pi)


@pytest.mark.parametrize(("lead", "delay"), [(45, None), (1, "30D")])
def test_late_errors_do_not_make_the_width_oscillate(lead, delay):
    forecast, truth = world(3, lead=lead)
    members = issued(forecast, truth, since=CHANGE, observation_delay=delay)
    ratio = (width(members) / (2.563 * 3)).mean(["lead_time", "station"]).rolling(time=20).mean()
    assert ratio[:30].max() < 0.5  # Nothing is known of the change yet.
    assert ratio.max() < 1.4
    assert ratio[150:].min() > 0.7


def test_on_a_bound_dry_days_stay_dry_and_wet_ones_widen():
    forecast, truth = (np.maximum(each, 0) ** 2 for each in world(2.5))
    members = issued(forecast, truth, bounds=(0, None))
    static = fr.fit(forecast[:TRAINED], truth, bounds=(0, None), method=LOCAL)
    stale = static.predict(forecast[CHANGE + 100 :], members=50)
    assert members.min() == 0
    assert (members == 0).mean().item() == pytest.approx((truth[CHANGE + 100 :] == 0).mean().item(), abs=0.07)
    assert coverage(stale, truth) < 0.65 < 0.72 < coverage(members, truth) < 0.84
    assert fr.crps(members, truth).mean() < 0.95 * fr.crps(stale, truth).mean()


def test_a_drought_leaves_the_next_storm_as_it_was():
    forecast, truth = (np.maximum(each, 0) ** 2 for each in world())
    forecast[-1] = 25 + np.arange(20)
    usual = issued(forecast, truth, since=-1, bounds=(0, None))
    forecast[CHANGE:-1] = truth[CHANGE:] = 0
    after_drought = issued(forecast, truth, since=-1, bounds=(0, None))
    np.testing.assert_allclose(width(after_drought), width(usual), rtol=0.5)
    np.testing.assert_allclose(after_drought.mean("member"), usual.mean("member"), rtol=0.2)


def test_what_was_learnt_last_winter_holds_at_the_start_of_the_next(assert_flags):
    forecast, truth = world(3)
    is_winter = forecast.time.dt.month.isin([10, 11, 12, 1, 2, 3]).values
    model = fr.fit(forecast[:TRAINED][is_winter[:TRAINED]], truth, adaptive=True, method=LOCAL)
    first = model.predict(forecast.sel(time="2022-10-01"), history=(forecast[is_winter], truth))
    assert_flags(first, stale_history=True)
    np.testing.assert_allclose(width(first), 2.563 * 3, rtol=0.35)


@pytest.mark.parametrize("options", [{}, {"pool": "station", "method": "emos"}], ids=str)
def test_a_run_is_the_same_alone_and_needs_only_so_much_history(options):
    forecast, truth = world(3, 1, lead=5)
    model = fr.fit(forecast[:TRAINED], truth, adaptive=True, **options)
    batch = model.predict(forecast, history=(forecast, truth))
    for run in (20, 520, 700, 1099):
        alone = model.predict(forecast[run], history=(forecast, truth))
        np.testing.assert_allclose(alone, batch[run], atol=1e-9)
        recent = model.predict(forecast[run], history=(forecast[max(run - 5 - ENOUGH, 0) : run], truth))
        assert (abs(recent - alone) / alone.std("member")).max() < 0.01
    draws = model.distribution(forecast[-1], history=(forecast, truth)).quantile((np.arange(20) + 0.5) / 20)
    np.testing.assert_allclose(draws.transpose(..., "quantile"), np.sort(batch[-1]), atol=1e-9)


def test_tracking_sees_only_what_was_known():
    forecast, truth = world(3, lead=3)
    model = fr.fit(forecast[:TRAINED], truth, adaptive=True, observation_delay="2D", method=LOCAL)
    untracked = fr.Model([replace(part, spec=replace(part.spec, tracking=None)) for part in model._models])

    def effect(first_changed):
        later = xr.DataArray(np.arange(DAYS) >= first_changed, dims="time")
        history = forecast.where(~later, -forecast), truth.where(~later, 2 - truth)
        return model.predict(forecast[690:701], history=history), history

    expected, _ = effect(DAYS)
    xr.testing.assert_identical(effect(696)[0], expected)  # The run 695 is the last that 700 knows.
    changed, history = effect(695)
    xr.testing.assert_identical(changed[:-1], expected[:-1])
    assert not changed[-1].equals(expected[-1])
    assert not changed.equals(untracked.predict(forecast[690:701], history=history))


def test_faulty_observations_in_the_history_move_nothing(notes):
    forecast, truth = world()
    model = fr.fit(forecast[:TRAINED], truth, adaptive=True, method=LOCAL)
    is_faulty = xr.DataArray(np.arange(DAYS) % 3 == 0, dims="time")
    found = model.predict(forecast[-1], history=(forecast, truth.where(~is_faulty, -9999)))
    assert "Left out of the history" in notes()
    xr.testing.assert_allclose(
        found, model.predict(forecast[-1], history=(forecast, truth.where(~is_faulty)))
    )


@pytest.mark.parametrize("lazy", [False, True])
def test_covariates_that_lack_the_history_are_flagged_and_lose_none_of_their_worth(lazy, assert_flags):
    forecast, truth = world()
    cloud = truth.copy(data=np.random.default_rng(1).normal(size=truth.shape)).rename("cloud")
    truth = truth + 4 * cloud
    whole = xr.Dataset({"cloud": cloud, "useless": cloud.roll(time=500)})
    model = fr.fit(forecast[:TRAINED], truth, adaptive=True, covariates=whole, method=LOCAL)
    runs = forecast[-5:]
    expected = model.predict(runs, covariates=whole, history=(forecast, truth))
    assert_flags(expected)
    one_short = {"cloud": cloud[-5:], "useless": whole.useless}
    for history, given in ((forecast, one_short), (forecast[:-5], whole.isel(time=slice(-5, None)))):
        past = history.chunk() if lazy else history
        found = model.predict(runs, covariates=given, history=(past, truth)).compute()
        assert_flags(found, missing_input=True)
        assert abs(found - expected).mean() < 0.5


def test_a_huge_jump_leaves_no_lasting_bias(notes):
    forecast, truth = world(1, 30)
    members = issued(forecast, truth, since=CHANGE + 300)
    assert "in 2 cases" in notes()  # The first of the jump looks like a code.
    assert abs((members.mean("member") - truth).mean()) < 0.2
    assert coverage(members, truth) == pytest.approx(0.8, abs=0.06)


@pytest.fixture(scope="module")
def positive():
    """A variable that stays far above its bound, and its model."""
    forecast, truth = (each + 20 for each in world())
    return forecast, truth, fr.fit(forecast[:TRAINED], truth, adaptive=True, bounds=(0, None), method=LOCAL)


def test_a_code_among_the_historys_members_counts_as_missing(positive, notes):
    forecast, truth, model = positive
    is_sound = (forecast.member > 0) | (forecast.time < forecast.time[-6])
    found = model.predict(forecast[-1], history=(forecast.where(is_sound, 9999), truth))
    assert "a member is far" in notes()
    xr.testing.assert_allclose(found, model.predict(forecast[-1], history=(forecast.where(is_sound), truth)))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("last", [0, -100])
def test_a_site_whose_observations_have_stopped_is_stale(positive, last, lazy, assert_flags):
    forecast, truth, model = positive
    truth = truth.where((truth.station == "a") | (truth.time < truth.time[last]))
    found = model.predict(forecast[-1], history=(forecast.chunk() if lazy else forecast, truth)).compute()
    assert_flags(found, stale_history=found.station == "b")


def test_a_history_without_the_sites_is_refused(positive):
    forecast, truth, model = positive
    with pytest.raises(fr.InputError, match="history has no 'station'"):
        model.predict(forecast[-1], history=[each.isel(station=0, drop=True) for each in (forecast, truth)])


def test_one_hindcast_year_is_issued_in_that_year():
    def by_year(data):
        years = [data[start : start + 300].assign_coords(time=data.time[:300]) for start in (0, 300, 600)]
        return xr.concat(years, pd.Index([2017, 2018, 2019], name="year"))

    forecast, truth = map(by_year, world())
    model = fr.fit(forecast, truth, adaptive=True, method="emos")
    batch = model.predict(forecast[:, 100:], history=(forecast, truth))
    alone = model.predict(forecast.sel(year=2018)[100], history=(forecast, truth))
    np.testing.assert_allclose(alone, batch.sel(year=2018)[0], atol=1e-9)


@pytest.mark.usefixtures("notes")  # A few hours at −500 look like a code.
def test_real_prices_through_their_surge(real, flagged):
    record = real("epex_price_de")
    train, test = record.sel(time=slice("2020-12-30")), record.sel(time=slice("2020-12-31", None))
    model = fr.fit(train.forecast, train.observation, adaptive=True)
    members = model.predict(test.forecast, members=50, history=(record.forecast, record.observation))
    is_beyond = flagged(members, "beyond_training")
    assert is_beyond.sel(time="2022-08").mean() > 0.9
    assert is_beyond.sel(time="2021-03").mean() < 0.01
    assert fr.crps(members, test.observation).mean() <= 13.0
    assert 0.77 <= coverage(members, test.observation) <= 0.83
    quarters = members[1:].resample(time="QS")
    assert min(coverage(quarter, test.observation) for _, quarter in quarters) >= 0.72
