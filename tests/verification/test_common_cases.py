"""Teams that date their forecasts for one week on different days."""

import numpy as np
import pandas as pd
import pytest

import forecast_recal as fr

MONDAYS = pd.date_range("2021-01-04", periods=8, freq="7D")
TRUTH = pd.DataFrame({"date": pd.date_range("2021-01-01", periods=99), "value": 0.5})


def team(days_early=0, ends=(5, 12), weeks=range(8)):
    """Its error is the number of the week."""
    dates = MONDAYS - pd.to_timedelta(np.resize(days_early, 8), "D")
    rows = [(dates[k], MONDAYS[k] + pd.Timedelta(days=end), k + 0.5) for k in weeks for end in ends]
    return pd.DataFrame(rows, columns=["forecast_date", "target_end_date", "value"])


def scores(*tables, change=lambda forecast: forecast):
    forecasts = {str(number): change(fr.open_forecast(table)) for number, table in enumerate(tables)}
    return fr.evaluate(forecasts, fr.open_observation(TRUTH), pool="lead")


@pytest.mark.parametrize("days_early", [[0, 1], [1], [0, 0, 0, 5], [0, -1]])
@pytest.mark.parametrize("change", [lambda data: data, lambda data: data.chunk()], ids=["loaded", "lazy"])
def test_one_week_under_two_dates_is_refused(days_early, change):
    with pytest.raises(fr.InputError, match="same week"):
        scores(team(), team(), team(days_early), change=change)


def test_teams_of_one_table_are_refused_too():
    both = fr.open_forecast(pd.concat([team().assign(model="a"), team([0, 1]).assign(model="b")]))
    with pytest.raises(fr.InputError, match="same week"):
        fr.compare(both.sel(model="a", drop=True), both.sel(model="b", drop=True), fr.open_observation(TRUTH))


def test_with_the_dates_of_the_rounds_every_week_counts():
    uneven = team([0, 1])
    uneven["forecast_date"] = uneven["forecast_date"].map(pd.offsets.Week(weekday=0).rollforward)
    found = scores(team(), uneven)
    assert (found["count"].values.tolist(), found["crps"].values.tolist()) == ([16, 16], [3.5, 3.5])


def test_teams_may_miss_different_weeks():
    found = scores(team(weeks=[0, 1, 3, 4]), team(weeks=[0, 1, 2, 4]))
    np.testing.assert_allclose(found["crps"], 5 / 3)


def test_runs_for_single_days_are_other_forecasts_on_another_date():
    found = scores(team(ends=(5, 6)), team([0, 1], ends=(5, 6)))
    assert found["crps"].values.tolist() == [3, 3]
