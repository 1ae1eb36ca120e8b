"""Tables whose steps are business days."""

import numpy as np
import pandas as pd
import pytest

import forecast_recal as fr

WEEKDAYS = pd.bdate_range("2024-01-01", periods=60)
CALENDARS = {
    "weekdays": WEEKDAYS,
    "holidays": WEEKDAYS.delete([10, 24, 25, 42]),
    "Sunday to Thursday": WEEKDAYS - pd.Timedelta("1D"),
    "clock change": pd.bdate_range("2024-03-01", periods=60, tz="Europe/Berlin"),
}


def runs(days, leads=(1,), starts=None, titles=("issue_time", "valid_time")):
    """Each forecast is the position of its valid day."""
    starts = range(len(days) - max(leads)) if starts is None else starts
    rows = [(days[k], days[k + lead], k + lead + 0.5) for k in starts for lead in leads]
    return pd.DataFrame(rows, columns=[*titles, "forecast"])


def assert_counted(forecast, days, leads):
    assert forecast.lead_time.values.tolist() == list(leads)
    truth = fr.open_observation(pd.DataFrame({"date": days, "y": np.arange(len(days)) + 0.5}))
    assert (fr.crps(forecast, truth) == 0).all()


@pytest.mark.parametrize("leads", [(1,), (1, 2, 3), (2, 6)])
@pytest.mark.parametrize("days", CALENDARS.values(), ids=CALENDARS)
def test_each_step_is_one_lead(days, leads):
    assert_counted(fr.open_forecast(runs(days, leads)), days, leads)


@pytest.mark.parametrize("name", ["weekdays", "holidays"])
def test_a_table_for_each_run_gives_the_same(name):
    days = CALENDARS[name][:16]
    assert_counted(fr.open_forecast([runs(days, (1, 2), [k]) for k in range(14)]), days, (1, 2))


@pytest.mark.parametrize("suffix", ["csv", "nc"])
@pytest.mark.parametrize("name", ["weekdays", "holidays"])
def test_they_are_written_and_read_again(name, suffix, tmp_path):
    fr.write(fr.open_forecast(runs(CALENDARS[name], (1, 2))), tmp_path / f"a.{suffix}")
    again = fr.open_forecast(tmp_path / f"a.{suffix}")
    assert_counted(again, CALENDARS[name], (1, 2))


def test_windows_that_all_end_on_a_friday_count_from_one():
    table = runs(WEEKDAYS, (1, 2, 3), range(4, 50, 5), ("cutoff", "ds"))
    assert_counted(fr.open_forecast(table), WEEKDAYS, (1, 2, 3))


@pytest.mark.parametrize("freq", ["BME", "BMS"])
def test_business_months_are_months(freq):
    days = pd.date_range("2020", periods=30, freq=freq)
    assert_counted(fr.open_forecast(runs(days, (1, 2))), days, (1, 2))


@pytest.mark.parametrize("freq", ["D", "B", "W-FRI"])
def test_calendar_days_stay_durations(freq):
    issue = pd.date_range("2024", periods=30, freq=freq)
    table = pd.DataFrame({"issue_time": issue, "valid_time": issue + pd.Timedelta("3D"), "forecast": 1.0})
    assert fr.open_forecast(table).lead_time.values == np.timedelta64(3, "D")


@pytest.mark.parametrize(("start", "count"), [(5, 7), (4, 2), (8, 3)])
def test_live_output_was_issued_on_the_business_day_before(start, count):
    live = fr.open_forecast(pd.DataFrame({"unique_id": "a", "ds": WEEKDAYS[start:][:count], "ETS": 1.0}))
    assert live.cutoff.values[0] == WEEKDAYS[start - 1]
    assert live.lead_time.values.tolist() == list(range(1, count + 1))


@pytest.mark.parametrize("start", [0, 3, 4])
def test_one_run_pairs_with_the_observations_of_many(start):
    many = fr.open_observation(runs(WEEKDAYS, (1, 2)), "forecast")
    assert fr.crps(fr.open_forecast(runs(WEEKDAYS, (1, 2), [start])), many).values.tolist() == [[0, 0]]


@pytest.mark.parametrize("start", ["2024-04-01", "2024-04-02", "2024-04-04"])
def test_each_lead_of_a_live_run_gets_its_own_correction(start):
    rng = np.random.default_rng(0)
    truth = pd.DataFrame({"ds": WEEKDAYS, "y": rng.normal(100, 1, len(WEEKDAYS))})
    rows = [
        (WEEKDAYS[k], WEEKDAYS[k + lead], rng.normal(truth.y[k + lead] + 10 * (-1) ** lead * lead))
        for k in range(57)
        for lead in (1, 2, 3)
    ]
    past = pd.DataFrame(rows, columns=["cutoff", "ds", "ETS"]).assign(unique_id="a")
    model = fr.fit(fr.open_forecast(past), fr.open_observation(truth), method="emos")
    live = pd.DataFrame({"unique_id": "a", "ds": pd.bdate_range(start, periods=3), "ETS": [90.0, 120, 70]})
    np.testing.assert_allclose(model.predict(fr.open_forecast(live), quantiles=[0.5]), 100, atol=1)
