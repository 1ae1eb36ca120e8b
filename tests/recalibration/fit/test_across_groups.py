"""Learning across leads, sites and covariates, on simulated records."""

import datetime
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from properscoring import crps_gaussian

import forecast_recal as fr
from forecast_recal import simulate

LOCAL = fr.Anchored(shared=False)
TRAIN, TEST = slice(700), slice(704, None)


def mean_crps(forecast, observation):
    return fr.crps(forecast, observation).mean().item()


def labelled(values, *dims, every="D"):
    coords = {"time": pd.date_range("2020-01-01", periods=len(values), freq=every)}
    return xr.DataArray(values, coords, ["time", *dims])


def ensemble(rng, signal, **options):
    return labelled(signal[:, None] + rng.normal(0, 0.3, (len(signal), 11)), "member", **options)


@pytest.fixture(scope="module")
def cloudy():
    """Two runs a day, and cloud that warms the night but cools the day."""
    rng = np.random.default_rng(0)
    signal, cloud = rng.normal(10, 5, 2000), rng.random(2000)
    expected = signal + np.tile([5.4, -5.4], 1000) * (cloud - 0.5)
    forecast, observation = ensemble(rng, signal, every="12h"), labelled(rng.normal(expected), every="12h")
    covariates = xr.Dataset(
        {"cloud": observation.copy(data=cloud), "noise": observation.copy(data=rng.random(2000))}
    )
    model = fr.fit(forecast[TRAIN], observation, covariates=covariates)
    return model, forecast, observation, covariates, crps_gaussian(observation, expected, 1)[TEST].mean()


def test_an_interaction_is_learnt(cloudy):
    model, forecast, observation, covariates, best = cloudy
    assert (
        mean_crps(model.predict(forecast[TEST], covariates=covariates, members=50), observation) < 1.1 * best
    )
    assert model.summary().shared_weight > 0.9
    assert model.summary().crps_recalibrated == pytest.approx(best, rel=0.15)


def test_the_worth_of_each_covariate_is_given_and_drawn(cloudy):
    worth = cloudy[0].covariate_worth()
    assert worth.sel(covariate="cloud") > 0.5
    assert abs(worth.sel(covariate="noise")) < 0.02
    ax = fr.plot.covariate_worth(cloudy[0], ax=Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["cloud", "noise"]
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], worth)


def test_without_its_covariate_the_network_gives_way_to_the_local_fit(cloudy, assert_flags):
    model, forecast, observation, covariates, _ = cloudy
    found = model.distribution(forecast[TEST], covariates=covariates.assign(cloud=np.nan * observation))
    assert_flags(found.mean(), missing_input=True)
    low, high = found.quantile([0.1, 0.9]).transpose("quantile", ...)
    assert ((low < observation) & (observation < high)).mean() == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize(("hours", "is_new"), [(1, False), (6, True)])
def test_a_new_run_hour_is_flagged_but_not_a_change_of_the_clocks(cloudy, hours, is_new, assert_flags):
    model, forecast, _, covariates, _ = cloudy
    later = [
        each.assign_coords(time=each.time + pd.Timedelta(hours=hours)).isel(time=[-2])
        for each in (forecast, covariates)
    ]
    assert_flags(model.predict(later[0], covariates=later[1]), beyond_training=is_new)


def test_the_network_is_deterministic_lazy_and_saved_whole(cloudy, tmp_path):
    model, forecast, observation, covariates, _ = cloudy
    expected = model.predict(forecast[TEST], covariates=covariates)
    fr.fit(forecast[TRAIN].chunk(time=300), observation, covariates=covariates).save(tmp_path / "model.nc")
    loaded = fr.load(tmp_path / "model.nc")
    xr.testing.assert_identical(loaded.predict(forecast[TEST], covariates=covariates), expected)
    xr.testing.assert_allclose(
        loaded.predict(forecast[TEST].chunk(time=500), covariates=covariates), expected
    )
    xr.testing.assert_identical(loaded.covariate_worth(), model.covariate_worth())


@pytest.fixture(scope="module")
def mistimed():
    """Weather that comes half a lead later than it is forecast."""
    rng = np.random.default_rng(0)
    signal = rng.normal(10, 3, (500, 5, 2))
    coords = {"lead_time": pd.to_timedelta([3, 6, 9, 12], "h"), "station": ["a", "b"]}
    members = signal[:, 1:, :, None] + rng.normal(0, 0.3, (500, 4, 2, 10))
    forecast = labelled(members, *coords, "member").assign_coords(coords)
    observation = labelled(rng.normal((signal[:, 1:] + signal[:, :-1]) / 2), *coords).assign_coords(coords)
    return fr.fit(forecast[:300], observation), forecast, observation


def test_other_leads_of_the_run_help(mistimed):
    model, forecast, observation = mistimed
    local = fr.fit(forecast[:300], observation, method=LOCAL)
    assert local.summary().shared_weight.max() == 0
    assert mean_crps(model.predict(forecast[300:]), observation) < 0.8 * mean_crps(
        local.predict(forecast[300:]), observation
    )
    alone = forecast[300:, 2]
    assert mean_crps(model.predict(alone), observation) < 1.03 * mean_crps(local.predict(alone), observation)


def test_other_runs_sites_and_chunks_change_nothing(mistimed):
    model, forecast, _ = mistimed
    whole, one = model.predict(forecast), {"time": 400, "station": 1, "lead_time": [3, 1, 0, 2]}
    xr.testing.assert_allclose(model.predict(forecast.isel(one)), whole.isel(one))
    xr.testing.assert_allclose(model.predict(forecast.chunk(lead_time=1, time=250)), whole)
    xr.testing.assert_allclose(model.predict(forecast.chunk(lead_time=1, member=3)), whole)
    swapped = {"station": [1, 0, 1]}
    xr.testing.assert_allclose(model.predict(forecast.chunk(lead_time=1).isel(swapped)), whole.isel(swapped))


def test_the_order_of_the_sites_in_training_changes_nothing(mistimed):
    model, forecast, observation = mistimed
    other = fr.fit(forecast[:300, ::-1, ::-1], observation)
    xr.testing.assert_allclose(other.predict(forecast), model.predict(forecast), atol=1e-3)


def test_with_nothing_to_share_the_network_does_no_harm():
    rng = np.random.default_rng(0)
    signal = rng.normal(10, 5, (730, 10))
    forecast = labelled(signal[..., None] + rng.normal(2, 1, (730, 10, 10)), "station", "member")
    observation = labelled(rng.normal(signal), "station")
    models = [fr.fit(forecast[:500], observation, method=method) for method in ("anchored", LOCAL)]
    default, local = (mean_crps(model.predict(forecast[500:]), observation) for model in models)
    assert default < 1.005 * local


def test_the_spread_of_a_covariate_counts():
    rng = np.random.default_rng(0)
    signal, doubt = rng.normal(10, 5, 1500), rng.lognormal(0, 0.6, 1500)
    forecast, observation = ensemble(rng, signal), labelled(rng.normal(signal, doubt))
    wind = labelled(doubt[:, None] * rng.normal(size=(1500, 20)), "member").rename("wind")
    both, mean = (
        fr.fit(forecast[TRAIN], observation, covariates=each) for each in (wind, wind.mean("member"))
    )
    found = mean_crps(both.predict(forecast[TEST], covariates=wind), observation)
    assert found < 0.97 * mean_crps(mean.predict(forecast[TEST], covariates=wind.mean("member")), observation)
    assert both.covariate_worth().idxmax() == "spread of wind"


HOLIDAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.random.default_rng(0).choice(900, 40, False), "D")


def from_table(folder, **columns):
    pd.DataFrame({"date": HOLIDAYS.sort_values(), **columns}).to_csv(folder / "days.csv", index=False)
    return fr.open_covariates(folder / "days.csv")


LISTS = {
    "an index": lambda _: HOLIDAYS,
    "text": lambda _: list(HOLIDAYS.strftime("%Y-%m-%d")),
    "dates with names": lambda _: {datetime.date(day.year, day.month, day.day): "feast" for day in HOLIDAYS},
    "in a dictionary": lambda _: {"holiday": HOLIDAYS.values},
    "in a Dataset": lambda _: xr.Dataset({"holiday": HOLIDAYS}),
    "a table of dates": from_table,
    "a table of names": lambda folder: from_table(folder, holiday=["Easter", "Labour Day"] * 20),
    "a table of ones": lambda folder: from_table(folder, holiday=1),
}


@pytest.fixture(scope="module")
def tokyo():
    """What is predicted from covariates, what a flag for the holidays gives, and the observation."""
    rng = np.random.default_rng(0)
    forecast = ensemble(rng, rng.normal(100, 5, 900)).expand_dims(lead_time=[pd.Timedelta("20h")])
    is_holiday = (forecast.time + pd.Timedelta("1D")).isin(HOLIDAYS)  # 20:00 UTC is the next day in Tokyo.
    observation = forecast.mean("member") - 10 * is_holiday + rng.normal(size=900)
    flag = is_holiday.expand_dims(lead_time=forecast.lead_time).rename("holiday")

    def predict(covariates):
        model = fr.fit(forecast, observation, covariates=covariates, method="emos", timezone="Asia/Tokyo")
        return model.predict(forecast, covariates=covariates)

    return predict, predict(flag), observation


@pytest.mark.parametrize("form", LISTS)
def test_a_list_of_holidays_is_a_flag_on_the_local_day(tokyo, form, tmp_path):
    predict, with_flag, observation = tokyo
    found = predict(LISTS[form](tmp_path))
    xr.testing.assert_equal(found, with_flag)
    assert mean_crps(found, observation) < 0.65


def test_a_list_of_holidays_counts_as_missing_a_year_after_its_end(assert_flags):
    forecast, observation = simulate.temperature(times=500, leads=1, stations=1)
    days = ["2020-01-06", "2020-02-14", "2020-03-01"]
    model = fr.fit(forecast[:400], observation, covariates=days, method="emos")
    found = model.predict(forecast.sel(time=["2021-02-20", "2021-03-10"]), covariates=days)
    assert_flags(found, missing_input=found.time.dt.month == 3)


@pytest.fixture(scope="module")
def hills():
    forecast, observation = simulate.temperature(times=90, leads=3, stations=30)
    elevation = xr.DataArray(np.random.default_rng(0).uniform(0, 1500, 30), dims="station")
    return forecast.assign_coords(elevation=elevation), observation - 0.0065 * elevation


@pytest.fixture(scope="module")
def fitted_hills(hills):
    """Gives the model of all but the first five stations."""
    forecast, observation = hills
    return cache(lambda **options: fr.fit(forecast[:55, :, 5:], observation, **options))


@pytest.mark.parametrize("options", [{}, {"adaptive": True}, {"pool": "lead"}], ids=str)
def test_a_new_site_is_served_by_its_elevation(hills, fitted_hills, options, tmp_path, flagged):
    forecast, observation = hills
    known, new = {"station": slice(5, None)}, {"station": slice(5)}
    fitted_hills(**options).save(tmp_path / "model.nc")
    model = fr.load(tmp_path / "model.nc")
    history = (forecast[known], observation) if options.get("adaptive") else None
    found = model.predict(forecast[60:], history=history)
    assert (flagged(found, "new_site") == (found.station <= "S05")).all()
    xr.testing.assert_allclose(
        found[known],
        model.predict(forecast[60:][known].drop_vars("elevation"), history=history).assign_coords(
            elevation=found.elevation[known]
        ),
    )
    assert mean_crps(found[new], observation) < 0.4 * mean_crps(forecast[60:][new], observation)
    lazy, one = (
        model.predict(each, history=history) for each in (forecast[60:].chunk(station=8), forecast[60, :, 0])
    )
    xr.testing.assert_allclose(lazy, found)
    xr.testing.assert_allclose(one, found[0, :, 0])


def test_a_new_lead_gets_the_errors_of_similar_cases(hills, flagged):
    forecast, observation = hills[0][:, :, 5:], hills[1]
    found = fr.fit(forecast[:55, ::2], observation).predict(forecast[60:])
    assert (flagged(found, "new_site") == (found.lead_time == pd.Timedelta("48h"))).all()
    assert mean_crps(found[:, 1], observation) < 0.25 * mean_crps(forecast[60:, 1], observation)


def test_a_coordinate_that_is_selected_as_a_covariate_is_used(hills):
    forecast, observation = hills
    covariates, bare = forecast.to_dataset()[["elevation"]], forecast.drop_vars("elevation")
    model = fr.fit(bare[:55, :, 5:], observation, covariates=covariates, pool="station", method="emos")
    assert "covariates 'elevation'" in repr(model)
    found = model.predict(bare[60:, :, :5], covariates=covariates)
    assert mean_crps(found, observation) < 0.4 * mean_crps(bare[60:, :, :5], observation)


def test_categories_at_irregular_times_are_no_list_and_an_empty_dataset_is_no_covariate():
    rng = np.random.default_rng(0)
    forecast = ensemble(rng, rng.normal(size=900))[np.sort(rng.choice(900, 100, replace=False))]
    regime = forecast.time.copy(data=rng.choice(["wet", "dry"], 100)).rename("regime")
    observation = forecast.mean("member") + 5 * (regime == "wet") + rng.normal(size=100)
    assert fr.fit(forecast, observation, covariates=regime).covariate_worth().item() > 0.5
    empty = regime.to_dataset().drop_vars("regime")
    assert not fr.fit(forecast, observation, covariates=empty).covariate_worth().size


def test_a_site_that_a_covariate_lacks_is_flagged(hills, assert_flags):
    forecast, observation = hills
    cloud = observation.drop_attrs().rename("cloud")
    model = fr.fit(forecast[:, 0, :3], observation, covariates=cloud, method="emos")
    found = model.predict(forecast[:, 0, :3], covariates=cloud.drop_sel(station="S02"))
    assert_flags(found, missing_input=found.station == "S02")
