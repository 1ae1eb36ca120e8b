"""Observations that have no row where nothing happened, or a row for each version."""

import numpy as np
import pandas as pd
import pytest

import forecast_recal as fr

ROWS = """2024-01-15,2024-01-06,01,12,1.2
2024-01-08,2024-01-06,01,10,1.0
2024-01-08,2024-01-06,US,90,0.9
2024-01-15,2024-01-13,01,7,0.7
2024-01-15,2024-01-13,US,80,0.8
"""


def sales(freq="D", **options):
    counts = np.random.default_rng(0).poisson(0.65, 60)
    counts[[0, -1]] = 1
    return pd.DataFrame({"date": pd.date_range("2024-01-01", periods=60, freq=freq, **options), "y": counts})


@pytest.mark.parametrize("freq", ["15min", "h", "D", "W", "MS", "ME", "QS", "BME", pd.DateOffset(months=1)])
def test_filling_gives_the_table_with_its_zeros(freq):
    whole = sales(freq)
    assert fr.open_observation(whole[whole.y > 0], fill=0).equals(fr.open_observation(whole))


def test_days_on_a_local_clock_are_filled_across_its_change():
    days = pd.date_range("2024-03-28", periods=8, tz="Europe/Berlin")
    whole = pd.DataFrame({"date": days, "y": [1, 0, 0, 2, 3, 0, 0, 1]})
    assert fr.open_observation(whole[whole.y > 0], fill=0).equals(fr.open_observation(whole))


def test_a_series_is_filled_from_its_first_row_and_a_missing_value_stays(tmp_path):
    (tmp_path / "a.csv").write_text("date,item_id,y\n2024-01-01,a,1\n2024-01-02,a,\n2024-01-03,b,-9\n")
    (tmp_path / "b.csv").write_text("date,item_id,y (kg)\n2024-01-05,b,2\n")
    found = fr.open_observation(tmp_path, fill=0, na_values=[-9]).transpose("item_id", "time")
    np.testing.assert_array_equal(found, [[1, np.nan, 0, 0, 0], [np.nan, np.nan, np.nan, 0, 2]])


def test_filling_keeps_the_name_and_the_units():
    found = fr.open_observation(sales().rename(columns={"y": "Sold (kg)"}).iloc[[0, 1, 5]], fill=0)
    assert (found.name, found.attrs["units"]) == ("sold", "kg")


@pytest.mark.parametrize("pack", [1, 6])
def test_small_counts_with_gaps_and_no_zero_are_refused_until_fill_says_what_a_gap_is(pack):
    whole = sales().assign(y=lambda table: pack * table.y)
    sold = whole[whole.y > 0]
    with pytest.raises(fr.InputError, match=r'fill=0.*fill=float\("nan"\)'):
        fr.open_observation(sold)
    np.testing.assert_array_equal(fr.open_observation(sold, fill=0), whole.y)
    np.testing.assert_array_equal(fr.open_observation(sold, fill=float("nan")).dropna("time"), sold.y)


def test_gaps_in_counts_that_are_far_from_zero_are_not_observed():
    load = sales().query("y > 0").assign(y=lambda table: 500 + table.y)
    np.testing.assert_array_equal(fr.open_observation(load), load.y)


@pytest.mark.parametrize("freq", ["B", "MS"])
def test_weekends_and_short_months_are_no_gaps(freq):
    fr.open_observation(sales(freq).assign(y=3))


def test_what_cannot_be_filled_is_refused(weather, tmp_path):
    events = pd.DataFrame({"time": ["2024-01-01 09:13", "2024-01-01 11:00", "2024-01-02 08:41"], "y": 1})
    fr.write(weather[1], tmp_path / "a.nc")
    for given, message in (
        (events, "regular times"),
        (sales().assign(lead_days=1), "has leads"),
        (tmp_path / "a.nc", "for tables"),
    ):
        with pytest.raises(fr.InputError, match=message):
            fr.open_observation(given, fill=0)
    with pytest.raises(fr.InputError, match="must be a number"):
        fr.open_observation(sales(), fill="ffill")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "observed.csv"


@pytest.mark.parametrize("title", ["as_of", "As Of"])
def test_each_value_is_the_latest_version_whatever_the_order_of_the_rows(path, title):
    path.write_text(f"{title},target_end_date,location,observation,weekly_rate\n{ROWS}")
    observed = fr.open_observation(path, "observation")
    assert observed.transpose(..., "location").values.tolist() == [[12, 90], [7, 80]]


def test_an_earlier_version_can_be_selected(path):
    path.write_text(f"as_of,target_end_date,location,observation,weekly_rate\n{ROWS}")
    observed = fr.open_observation(path, "observation", where={"as_of": "2024-01-08"})
    assert observed.values.ravel().tolist() == [10, 90]


def test_versions_that_cannot_be_told_apart_are_refused(path):
    path.write_text("as_of,date,sales\n2024-01-08,2024-01-06,1\n2024-01-08,2024-01-06,2\n")
    with pytest.raises(fr.InputError, match="cannot be told apart"):
        fr.open_observation(path)
