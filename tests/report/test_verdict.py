"""The four questions, without the pictures of a page."""

import re

import numpy as np
import pandas as pd
import properscoring
import pytest
import xarray as xr
from scipy import stats
from scipy.signal import lfilter

import forecast_recal as fr
from forecast_recal.report.findings import Findings
from forecast_recal.report.verdict import Verdict
from forecast_recal.verification.common_cases import on_common_cases
from forecast_recal.verification.events import Event
from forecast_recal.verification.questions import Record
from forecast_recal.verification.scaling import unlike_sizes

NORMAL = stats.norm.ppf((np.arange(50) + 0.5) / 50)


def labelled(values):
    data = xr.DataArray(values, dims=["time", "series", "member"][: values.ndim])
    return data.assign_coords(time=pd.date_range("2020", periods=len(values)))


def calibrated(times, series=1, seed=0):
    """A forecast that holds the quantiles of its observation."""
    signal, error = np.random.default_rng(seed).normal(size=(2, times, series))
    return labelled(2 * signal[..., None] + NORMAL), labelled(2 * signal + error)


def record(raw, new, observation, sampling="quantiles"):
    found = on_common_cases({"raw": raw, "new": new}, observation, sampling=sampling)
    return Record(found, "raw", unlike_sizes(observation, found["raw"], None))


def verdict(raw, new, observation, **options):
    return Verdict.of(Findings(record(raw, new, observation), **options), "new")


def words(found):
    return [each.word for each in found.answers]


def test_a_calibrated_and_better_forecast_gets_four_times_yes_with_the_range_of_compare():
    new, observation = calibrated(400, 10)
    found = verdict(new + 1, new, observation, threshold=2)
    assert (found.headline, words(found), found.advice) == ("Better: use “new”.", ["Yes"] * 5, "")
    test = fr.compare(new, new + 1, observation, pool="series")
    assert (
        f"95% range: {-test.upper / test.score_b:.1%} to {-test.lower / test.score_b:.1%} lower"
        in found.text()
    )


def test_one_large_series_does_not_outvote_the_small_ones():
    new, observation = calibrated(60, 20)
    is_large = xr.DataArray(np.arange(20) == 0, dims="series")
    size = 1 + 999 * is_large
    found = verdict((new + 2 * is_large) * size, (new + 2 * ~is_large) * size, observation * size)
    assert found.headline == "Worse: do not use “new”."
    assert "scaled error" in found.text()
    assert "Of 20 series: 1 better, 19 worse" in found.text()


def test_series_that_never_change_count_in_a_scaled_verdict():
    new, observation = calibrated(40, 10)
    size = xr.DataArray([0, 0, 0, 1, 1, 1, 1, 1, 1, 100], dims="series")
    given = (new + 2) * size, new * size + 500 * (size == 0), observation * size
    found = verdict(*(each.assign_attrs(units="kg") for each in given))
    assert found.headline == "Worse: do not use “new”."
    assert "scaled error" in found.text()


@pytest.mark.parametrize("largest", [1, 100])
def test_a_series_that_hardly_changes_neither_starts_the_scaling_nor_rules_it(largest):
    size = xr.DataArray([0, 1, 1, largest], dims="series")
    new, observation = (each * size for each in calibrated(60, 4))
    observation[30, 0] = 0.01
    found = record(new + 2 * size + 0.02 * (size == 0), new + 0.03 * (size == 0), observation)
    assert (found.sizes is not None) == (largest > 1)
    assert found.overall("new").upper < 0


def test_a_scaled_gain_with_a_large_unscaled_loss_is_mixed():
    new, observation = calibrated(60, 20)
    is_large = xr.DataArray(np.arange(20) == 0, dims="series")
    size = 1 + 999 * is_large
    found = verdict((new + 2 * ~is_large) * size, (new + 2 * is_large) * size, observation * size)
    assert found.headline.startswith("Mixed: “new” is better overall, but has a much higher unscaled error")


def test_a_large_gain_in_few_series_is_mixed():
    new, observation = calibrated(200, 20)
    is_odd = xr.DataArray(np.arange(20) < 2, dims="series")
    found = verdict(new + 9 * is_odd, new + 0.3 * ~is_odd, observation)
    assert found.headline == "Mixed: “new” is better overall, but is worse for most series."


def test_the_counts_add_up_and_keep_series_whose_reference_is_perfect():
    new, observation = calibrated(30, 20)
    raw = new + 3
    raw[:, :7] = new[:, :7] = observation[:, :7] = 0
    new[:, :5], new[:, 5] = 1, 1e-40
    new[:, 7] = raw[:, 7]
    observation[:, 8], observation[2:, 9] = np.nan, np.nan
    text = verdict(raw, new, observation).text()
    counts = re.search(
        r"Of (\d+) series: (\d+) better, (\d+) worse, (\d+) unchanged and (\d+) not judged", text
    )
    assert list(map(int, counts.groups())) == [20, 10, 5, 3, 2]


@pytest.mark.parametrize(("times", "headline"), [(1, "Worse on these dates"), (3, "Worse")])
def test_many_series_show_a_large_loss_on_few_dates(times, headline):
    raw, observation = calibrated(times, 250)
    found = verdict(raw, raw + 3, observation)
    assert (found.headline, found.advice) == (f"{headline}: do not use “new”.", "")


def test_a_tail_that_is_too_short_is_told_in_words():
    new, observation = calibrated(1000)
    short = new.clip(max=new[..., 44])
    found = verdict(new + 1, short, observation)
    assert re.fullmatch("Mixed: .* misstates its (interval and )?upper tail.", found.headline)
    assert f"passed its 99% quantile in {(observation > new[..., 44]).mean():.0%} (" in found.text()


def test_a_chance_of_rain_that_does_not_come_true_is_told_in_words():
    new, observation = calibrated(300, 5)
    wet, observation = (new + 1).clip(0), observation.clip(0)
    chance = (wet > 0).mean("member")
    stated, came = (each.where(chance >= 2 / 3).mean() for each in (chance, observation > 0))
    found = verdict(2 * wet, wet, observation)
    assert "chance of zero" in found.headline
    assert f"Its {stated:.0%} chances of more than zero came true in {came:.0%} (" in found.text()


def test_a_few_random_members_and_the_deciles_of_counts_break_no_promise():
    rng = np.random.default_rng(0)
    draws = labelled(rng.normal(size=(300, 30, 6)).clip(0))
    rate = np.full((300, 30, 1), 0.12)
    levels = np.arange(1, 10) / 10
    deciles = (
        labelled(stats.poisson.ppf(levels, rate)).rename(member="quantile").assign_coords(quantile=levels)
    )
    for forecast, observation in [
        (draws[..., 1:], draws[..., 0]),
        (deciles, labelled(rng.poisson(rate[..., 0]))),
    ]:
        found = record(forecast, forecast, observation, None)
        assert not any(each.is_broken for each in [*found.intervals("new"), *found.chances_above_zero("new")])


def counts(stated_rate, rate, levels):
    quantiles = labelled(stats.poisson.ppf(levels, stated_rate[..., None])).rename(member="quantile")
    forecast = quantiles.assign_coords(quantile=levels)
    return record(forecast, forecast, labelled(np.random.default_rng(0).poisson(rate)), None)


def test_quantiles_are_held_to_the_levels_around_zero_and_ties_leave_a_useful_range():
    levels = [0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99]
    rate = np.full((100, 20), 0.45)
    (overstated,) = counts(2 * rate, rate, levels).chances_above_zero("new")
    assert (overstated.least, overstated.most, overstated.is_broken) == (0.5, 0.75, True)
    inside = counts(rate, rate, levels).intervals("new")[0]
    assert 0.6 < inside.lower < 0.8 < inside.upper < 0.95


@pytest.mark.parametrize("below", [False, True])
def test_exact_quantiles_of_counts_err_on_neither_side(below):
    rate = np.random.default_rng(1).uniform(0.1, 3, (100, 6))
    found = counts(rate, rate, [0.1, 0.25, 0.5, 0.75, 0.9]).at_event("new", Event(0.0, below=below))
    zero = np.exp(-rate).mean()
    assert found.chance.least < (zero if below else 1 - zero) < found.chance.most
    assert found.side == 0


def test_an_event_that_never_came_is_held_against_a_forecast_that_was_sure_of_it():
    new, observation = calibrated(60)
    assert (
        verdict(new, new + 100, observation, threshold=50).answers[3].fault
        == "warns too often of values over 50"
    )
    assert words(verdict(new + 100, new, observation, threshold=50))[3] == "Not known"


def test_an_event_that_is_forecast_worse_than_by_its_base_rate_is_named_with_its_side():
    new, observation = calibrated(1500)
    centre = new.mean("member")
    warm = new + 6 * (centre < -2)
    found = verdict(new + 4, warm, observation, threshold=-3, below=True)
    assert found.kind == "mixed"
    frost = found.answers[3]
    assert frost.fault == "is worse than the base rate for values at or under −3"
    assert f"came in {(observation <= -3).sum().item()} cases" in frost.evidence
    assert "warns too seldom" in frost.evidence
    assert found.answers[-1].question == "Is it better for the lowest values?"


def test_an_event_that_hardly_came_is_not_judged():
    new, observation = calibrated(300)
    never = new.clip(max=5)
    assert words(verdict(never, new, observation, threshold=6.5))[3] == "Not known"


def test_capped_floods_are_worse_for_the_highest_values():
    new, observation = (np.exp(each / 3) for each in calibrated(1500))
    raw = new.where(new > 2, new / 3)
    capped = new.clip(max=0.55 * observation.quantile(0.99).item())
    found = verdict(raw, capped, observation)
    assert found.kind == "mixed"
    assert "is worse for the highest values" in found.headline
    assert "forecasts them too low" in found.answers[-1].evidence

    y = observation.values[:, 0]
    level = np.repeat([np.quantile(np.delete(y.reshape(5, -1), k, 0), 0.95) for k in range(5)], 300)
    scores = [
        properscoring.crps_ensemble(
            np.maximum(y, level), np.maximum(each.values[:, 0], level[:, None])
        ).mean()
        for each in (capped, raw)
    ]
    assert f"came in {(y > level).sum()} cases" in found.text()
    assert f"for them is {scores[0] / scores[1] - 1:.1%} higher" in found.text()


def test_a_lead_that_got_worse_is_named():
    new, observation = calibrated(300, 3)
    new, observation = (
        each.rename(series="lead").assign_coords(lead=pd.to_timedelta([1, 2, 3], "h"))
        for each in (new, observation)
    )
    found = verdict(
        new + xr.DataArray([2, 2, 0], dims="lead"), new + xr.DataArray([0, 0, 0.5], dims="lead"), observation
    )
    assert "clearly worse at 1 of 3 leads (3 h)" in found.text()
    assert "Keep “raw” at those leads." in found.advice


def test_errors_that_persist_and_are_shared_seldom_bring_a_no():
    rng, noes = np.random.default_rng(0), 0
    new = labelled(np.tile(NORMAL, (100, 10, 1)))
    for _ in range(12):
        noise = 0.8 * rng.normal(size=(150, 1)) + 0.6 * rng.normal(size=(150, 10))
        observation = labelled(lfilter([0.6], [1, -0.8], noise, axis=0)[50:])
        noes += "No" in words(verdict(0.6 * new + 0.3, new, observation, threshold=1))
    assert noes <= 2


def test_lazy_data_gets_the_same_verdict():
    new, observation = (each.clip(0) for each in calibrated(40, 4))
    given = new + 1, new, observation
    assert verdict(*(each.chunk(series=2) for each in given), threshold=1) == verdict(*given, threshold=1)
