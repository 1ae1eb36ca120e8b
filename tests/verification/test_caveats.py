"""A score says what it rests on."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import forecast_recal as fr

DAYS = pd.date_range("2020", periods=200)
TRUTH = xr.DataArray(np.random.default_rng(0).normal(size=200), {"time": DAYS})


def quantiles(*levels):
    return xr.DataArray(stats.norm.ppf(levels), {"quantile": list(levels)}).expand_dims(time=DAYS).copy()


def test_scores_of_the_whole_distribution_say_that_it_was_filled_in():
    forecast = quantiles(0.1, 0.5, 0.9)
    for result in (
        fr.crps(forecast, TRUTH),
        fr.log_score(forecast, TRUTH),
        fr.brier_score(forecast, TRUTH, threshold=2),
        fr.threshold_weighted_crps(forecast, TRUTH, lower=2),
        fr.energy_distance(forecast, forecast),
        fr.evaluate(forecast, TRUTH),
    ):
        assert "filled in" in result.comment
    assert "comment" not in fr.weighted_interval_score(forecast, TRUTH).attrs
    assert "comment" not in fr.evaluate(forecast.rename(quantile="member"), TRUTH).attrs


@pytest.mark.parametrize("step", [1, -1])
def test_forecasts_are_compared_at_the_levels_that_both_state(step):
    few, many = quantiles(0.1, 0.5, 0.9), quantiles(0.01, 0.1, 0.3, 0.5, 0.9, 0.99)
    many[:, -1] = 50
    a, b = (few, many)[::step]
    expected = fr.weighted_interval_score(few, TRUTH).mean().item()
    np.testing.assert_allclose(fr.evaluate({"a": a, "b": b}, TRUTH).weighted_interval_score, expected)
    result = fr.compare(a, b, TRUTH)
    assert result.difference == 0
    assert "score takes 3 quantiles" in result.comment


def test_a_score_at_a_level_that_was_not_forecast_says_that_it_was_filled_in():
    three, quartiles = quantiles(0.1, 0.5, 0.9), quantiles(0.25, 0.75)
    for score in (fr.quantile_score, fr.weighted_interval_score):
        assert "filled in" in score(three, TRUTH, levels=[0.01, 0.5, 0.99]).comment
        assert "comment" not in score(three, TRUTH, levels=[0.1, 0.9]).attrs
    assert "filled in" in fr.compare(three, quartiles, TRUTH).comment


@pytest.mark.parametrize("lazy", [False, True])
def test_a_missing_quantile_gets_a_note_and_a_missing_case_no_score(lazy, caplog):
    forecast = quantiles(0.1, 0.5, 0.9)
    forecast[0] = np.nan
    assert fr.weighted_interval_score(forecast, TRUTH)[0].isnull()
    assert not caplog.messages
    forecast[1, 2] = np.nan
    found = fr.weighted_interval_score(forecast.chunk(quantile=1) if lazy else forecast, TRUTH).compute()
    assert found[1:].notnull().all()
    assert "lack some of their quantiles" in caplog.text


def test_missing_members_and_cases_are_counted():
    whole = quantiles(0.1, 0.5, 0.9).rename(quantile="member")
    holed = whole[5:].copy()
    holed[:10], holed[10:17, 0] = np.nan, np.nan
    comment = fr.evaluate({"whole": whole, "holed": holed}, TRUTH).comment
    assert "5 cases of" in comment
    assert "missing in 10 of the 195" in comment
    assert "some members in 7 of the 195" in comment


def test_lazy_data_gives_the_same_caveats_when_it_is_computed(caplog):
    holed = quantiles(0.1, 0.5, 0.9).rename(quantile="member")
    holed[:10], holed[10:17, 0] = np.nan, np.nan
    for call in (lambda f: fr.evaluate({"a": f, "b": f}, TRUTH), lambda f: fr.compare(f, f, TRUTH)):
        caplog.clear()
        lazy = call(holed.chunk(time=50))
        assert not caplog.messages
        lazy.compute()
        assert caplog.messages == [call(holed).comment]
    assert caplog.text.count("Each of 'a' and 'b' lacks some members in 7") == 1


def test_each_variable_takes_its_own_threshold():
    members = quantiles(0.1, 0.5, 0.9).rename(quantile="member")
    forecast, truth = xr.Dataset({"a": members, "b": members}), xr.Dataset({"a": TRUTH, "b": TRUTH})
    limits = xr.Dataset({"b": 1.0, "a": 0.0})
    for score, option in ((fr.brier_score, "threshold"), (fr.threshold_weighted_crps, "lower")):
        found = score(forecast, truth, **{option: limits})
        for name, limit in limits.items():
            np.testing.assert_array_equal(found[name], score(members, TRUTH, **{option: limit.item()}))
    assert fr.evaluate(forecast, truth, threshold=limits).event_frequency.values.ravel().tolist() == [
        pytest.approx((limit < TRUTH).mean()) for limit in (0, 1)
    ]
    with pytest.raises(fr.InputError, match="threshold has no variable 'b'"):
        fr.brier_score(forecast, truth, threshold=limits[["a"]])


def test_options_that_hold_no_numbers_are_refused(tmp_path):
    forecast, limits = quantiles(0.1, 0.5, 0.9), xr.Dataset({"a": 0.0, "b": 1.0})
    with pytest.raises(fr.InputError, match="threshold is"):
        fr.brier_score(forecast, TRUTH, threshold=[1, [2, 3]])
    with pytest.raises(fr.InputError, match="levels must"):
        fr.quantile_score(forecast, TRUTH, levels=limits)
    with pytest.raises(fr.InputError, match="threshold must"):
        fr.write_report(forecast, TRUTH, tmp_path / "a.html", threshold=limits)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_a_difference_on_a_threshold_is_not_over_it(kind):
    never, amount = xr.DataArray([0.0], dims="member"), xr.DataArray(kind(0.4) - kind(0.1))
    assert fr.brier_score(never, amount, threshold=0.3) == 0
    assert fr.brier_score(never, amount, threshold=0.3, inclusive=True) == 1
