import numpy as np
import pandas as pd
import pytest

from forecast_recal.core.features import recent
from forecast_recal.core.features.recent import Recent
from forecast_recal.core.screening.past_cases import ErrorLimits, Past, Ruling, judge
from forecast_recal.core.spec import ModelSpec

DAYS = np.arange(120.0)
SPEC = ModelSpec(120, ())
UNJUDGED = ErrorLimits(*np.array([[0.0], [np.inf], [np.inf], [np.inf]]))
JUDGED = ErrorLimits(*np.array([[0.0], [1.0], [100.0], [20.0]]))


@pytest.fixture
def series():
    rng = np.random.default_rng(0)
    mean = rng.normal(10, 3, len(DAYS))
    return mean, mean + rng.normal(0.5, 1, len(DAYS))


def summarise(mean, observation, limits, lead=2, order=slice(None), spec=SPEC):
    past = Past(*(each[None, order] for each in (mean, observation, DAYS, DAYS + lead)))
    judged = judge(past, limits, spec, np.zeros(past.mean.shape, bool))
    return recent.recent_errors(past, judged, limits, DAYS[None], spec), judged.verdict[0]


@pytest.mark.parametrize(("lead", "wait"), [(0, 1), (1, 1), (2.5, 3)])
def test_the_means_are_pandas_means_of_the_errors_that_were_known(series, lead, wait):
    mean, observation = series
    observation[40:50] = np.nan
    order = np.random.default_rng(0).permutation(len(DAYS))
    found = Recent.of(summarise(mean, observation, UNJUDGED, lead, order)[0])
    error, level = pd.Series(observation - mean).dropna(), pd.Series(mean).drop(range(40, 50))
    size = abs(error - error.ewm(halflife=30).mean().shift(fill_value=0))
    for k, half_life in enumerate(SPEC.constants.half_lives):
        for ours, values in zip(found, (error, level, size), strict=False):
            expected = values.ewm(halflife=half_life).mean().reindex(range(120), method="ffill").shift(wait)
            np.testing.assert_allclose(ours[0, k], expected)
    assert found.age[0, 0, 50] == pytest.approx(11 - lead)


def test_one_large_error_counts_for_a_bounded_amount(series):
    mean, observation = series
    results = [summarise(mean, observation + size * (DAYS == 60), JUDGED) for size in (30, 90, 1000, np.nan)]
    np.testing.assert_allclose(results[0][0], results[1][0])
    assert not results[1][1].any()
    assert np.flatnonzero(results[2][1] == Ruling.FAR).tolist() == [60]
    blank = summarise(mean, np.where(DAYS == 60, np.nan, observation), JUDGED)[0]
    np.testing.assert_array_equal(results[2][0], blank)


def test_a_stuck_run_is_taken_back_once_it_is_known_to_be_one(series):
    mean, observation = series
    inside = (DAYS >= 50) & (DAYS < 90)
    stuck = np.where(inside, 7.0, observation)
    found, fate = summarise(mean, stuck, JUDGED)
    known = 50 + 19 + 2  # when the twentieth equal value arrives
    np.testing.assert_array_equal(found[0, :known], summarise(mean, stuck, UNJUDGED)[0][0, :known])
    blank = summarise(mean, np.where(inside, np.nan, observation), JUDGED)[0]
    np.testing.assert_array_equal(found[0, known:], blank[0, known:])
    assert np.flatnonzero(fate == Ruling.STUCK).tolist() == list(range(69, 90))


def test_a_drought_is_not_a_stuck_sensor(series):
    dry = np.where(DAYS > 30, 0.0, series[1])
    bounded = ModelSpec(120, (), bounds=(0, None))
    assert not summarise(np.where(DAYS > 30, 2.0, series[0]), dry, JUDGED, spec=bounded)[1].any()
    against_the_forecast = summarise(series[0], dry, JUDGED, spec=bounded)[1]
    assert set(against_the_forecast) == {Ruling.COUNTS, Ruling.NEW_LEVEL}


def test_a_later_value_below_zero_changes_nothing_before_it(series):
    dry = np.where(DAYS > 30, 0.0, series[1])
    found, expected = (summarise(series[0], each, JUDGED)[0] for each in (np.append(dry[:-1], -1), dry))
    np.testing.assert_array_equal(found, expected)
