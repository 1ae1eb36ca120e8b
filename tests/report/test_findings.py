"""Coverage and score through time."""

import io

import dask
import numpy as np
import pandas as pd
import properscoring
import pytest
import xarray as xr
from dask.callbacks import Callback
from matplotlib.figure import Figure
from scipy import stats
from scipy.signal import lfilter

import forecast_recal as fr
from forecast_recal.execution import chunking
from forecast_recal.report.findings import ByPeriod, cut_periods
from forecast_recal.verification.common_cases import on_common_cases
from forecast_recal.verification.questions import Record


def calibrated(time, sites=3, members=19, seed=0):
    """A forecast whose observation is one more member."""
    values = np.random.default_rng(seed).normal(size=(len(time), sites, members + 1))
    data = xr.DataArray(values, {"time": time}, ["time", "station", "member"])
    return data[..., 1:], data[..., 0]


def days(count):
    return pd.date_range("2020-01-01", periods=count)


def drawn(forecasts, observation, **options):
    return fr.plot.score_by_time(forecasts, observation, ax=Figure().subplots(), **options)


def curves(ax):
    return np.array([line.get_ydata() for line in ax.lines if line.get_marker() == "o"])


def staleness(forecast, observation):
    return ByPeriod(Record(on_common_cases(forecast, observation), "forecast"), 0.8).staleness("forecast")


def test_each_period_has_the_scores_of_the_cases_that_all_forecasts_share():
    forecast, observation = calibrated(days(120), sites=4)
    narrow = forecast / 2
    narrow[:, 0] = np.nan
    both = {"wide": forecast, "narrow": narrow[::-1]}
    truth = observation.values[:, 1:]
    crps, coverage = [], []
    for members in (forecast.values[:, 1:], narrow.values[:, 1:]):
        crps.append(properscoring.crps_ensemble(truth, members).reshape(4, -1).mean(1))
        ordered = np.sort(members)  # The second of 19 members is at the level 10%.
        coverage.append(((ordered[..., 1] < truth) & (truth < ordered[..., -2])).reshape(4, -1).mean(1))
    np.testing.assert_allclose(curves(drawn(both, observation)), crps)
    np.testing.assert_allclose(curves(drawn(both, observation, score="coverage")), coverage)
    skill = curves(drawn(both, observation, score="skill", reference="narrow"))
    np.testing.assert_allclose(skill, [1 - crps[0] / crps[1]])


def test_a_dry_day_counts_by_the_ranks_that_it_could_take():
    forecast, observation = (data.clip(0.5) for data in calibrated(days(90), sites=100))
    below, up_to = (forecast < observation).sum("member"), (forecast <= observation).sum("member")
    central = sum((below <= rank) & (rank <= up_to) for rank in range(2, 18))
    expected = (central / (up_to - below + 1)).values.reshape(3, -1).mean(1)
    np.testing.assert_allclose(curves(drawn(forecast, observation, score="coverage")), [expected])
    np.testing.assert_allclose(expected, 0.8, atol=0.02)


def test_a_distribution_of_rain_covers_the_interval_that_is_asked_for():
    forecast, observation = fr.simulate.rain(times=900)
    distribution = fr.fit(forecast, observation, bounds=(0, None), method="emos").distribution(forecast)
    coverage = curves(drawn(distribution, observation, score="coverage", interval=0.5))
    assert coverage.mean() == pytest.approx(0.5, abs=0.04)


def test_a_small_ensemble_is_judged_by_its_range_and_one_member_not_at_all():
    forecast, observation = calibrated(days(90), members=4)
    ax = drawn({"four": forecast, "one": forecast[..., :1]}, observation, score="coverage")
    inside = (forecast.min("member") < observation) & (observation < forecast.max("member"))
    np.testing.assert_allclose(curves(ax), [inside.values.reshape(3, -1).mean(1)])
    assert ax.get_legend().get_texts()[0].get_text() == "four: its range, which should hold 60%"
    assert "its 60% interval" in staleness(forecast, observation + 9)


def test_lines_break_between_winters_whether_forecasts_or_observations_are_missing():
    forecast, observation = calibrated(pd.date_range("2020-12-01", "2023-02-28"))
    winter = forecast.time.dt.month.isin([12, 1, 2])
    for pair in ((forecast[winter], observation), (forecast, observation.where(winter))):
        (crps,) = curves(drawn(*pair))
        assert np.isnan(crps).tolist() == [0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize("seed", range(5))
def test_periods_share_out_any_record_and_none_is_small(seed):
    rng = np.random.default_rng(seed)
    steps = rng.choice([1, 3, 500], rng.integers(600, 5000), p=[0.9, 0.09, 0.01])
    starts, _ = cut_periods(np.cumsum(steps), np.full(len(steps), 2))
    sizes = np.diff(starts, append=len(steps))
    assert sizes.sum() == len(steps)
    assert sizes.min() >= 45


@pytest.mark.parametrize(
    ("time", "middle"),
    [
        (np.arange(1900, 1990), 1914),
        (xr.date_range("2000-01-01", periods=90, calendar="360_day", use_cftime=True), 2000 + 14 / 360),
    ],
    ids=["numbers", "cftime"],
)
def test_times_need_not_be_ordinary_dates(time, middle):
    ax = drawn(*calibrated(time))
    ax.figure.savefig(io.BytesIO())
    assert ax.lines[0].get_xdata()[0] == pytest.approx(middle)
    np.testing.assert_allclose(curves(ax), curves(drawn(*calibrated(days(90)))))


def test_lazy_data_gives_the_same_and_is_never_held_whole(monkeypatch):
    forecast, observation = calibrated(days(120), sites=32, members=50)
    monkeypatch.setattr(chunking, "BLOCK_BYTES", 50_000)
    lazy = forecast.chunk(station=1).map_blocks(lambda block: block + 0)
    held = []

    def count(key, result, graph, state, worker):
        made = [value for value in state["cache"].values() if isinstance(value, np.ndarray)]
        held.append(sum(value.nbytes for value in made if not np.shares_memory(value, forecast.values)))

    with dask.config.set(scheduler="sync"), Callback(posttask=count):
        found = curves(drawn(lazy, observation, score="coverage"))
    np.testing.assert_allclose(found, curves(drawn(forecast, observation, score="coverage")))
    assert max(held) < forecast.nbytes / 4


@pytest.mark.usefixtures("no_pictures")
def test_the_report_says_when_a_forecast_has_gone_stale(tmp_path):
    forecast, observation = calibrated(days(240), sites=10)
    observation[210:] *= 1.7
    ordered = np.sort(forecast[210:])
    held = ((ordered[..., 1] < observation[210:]) & (observation[210:] < ordered[..., -2])).mean().item()
    headline, answer, advice = fr.write_report(forecast, observation, tmp_path / "page.html").splitlines()
    assert headline.endswith("but has lately had too narrow an interval.")
    assert f"2020-07-29 to 2020-08-27, its 80% interval held only {held:.0%}" in answer
    assert "recent runs" in advice
    assert "<h2>Through time" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_small_shortfall_is_no_alarm_however_certain():
    forecast, observation = calibrated(days(90), sites=500)
    assert not staleness(forecast, 1.15 * observation)


def test_persistent_errors_of_a_calibrated_forecast_seldom_raise_the_alarm():
    quantiles = stats.norm.ppf((np.arange(20) + 0.5) / 20)
    forecast, observation = calibrated(days(90), members=20)
    forecast = (0 * forecast + quantiles).assign_attrs(ensemble_sampling="quantiles")
    noise = np.random.default_rng(0).normal(size=(100, 150))
    errors = lfilter([0.6], [1, -0.8], noise)[:, -90:]  # The same at all sites, with unit variance.
    assert sum(np.mean(abs(error[-30:]) < 1.28) < 0.7 for error in errors) > 10
    low = [error for error in errors if np.mean(abs(error[-30:]) < 1.28) < 0.8]  # Others raise no alarm.
    assert sum(bool(staleness(forecast, 0 * observation + error[:, None])) for error in low) <= 2


def test_a_short_record_has_no_plot():
    forecast, observation = calibrated(days(200), sites=1)
    for times in (slice(None), 0):
        with pytest.raises(fr.InputError, match="too short"):
            drawn(forecast[times], observation)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"score": "rmse"}, "score is 'rmse'"),
        ({"score": "skill"}, "two forecasts"),
        ({"score": "coverage"}, "one member"),
        ({"reference": "raw"}, "reference is 'raw'"),
        ({"interval": 80}, "interval is 80"),
    ],
)
def test_a_wrong_option_is_named(options, cause):
    with pytest.raises(fr.InputError, match=cause):
        drawn(*calibrated(days(90), members=1), **options)


def test_names_are_never_read_as_mathematics():
    name = r"_$\broken{$"
    forecast, observation = calibrated(days(90), members=4)
    for score in ("coverage", "skill"):
        drawn({name: forecast, 2 * name: forecast}, observation, score=score).figure.savefig(io.BytesIO())
