"""The times, leads and levels of a table, and the line that a refusal of one names."""

import numpy as np
import pandas as pd
import pytest
from xarray.testing import assert_equal

import forecast_recal as fr


@pytest.fixture
def read(tmp_path):
    def open_lines(*lines, **options):
        (path := tmp_path / "table.csv").write_text("\n".join(lines), "utf-8")
        return fr.open_forecast(path, **options)

    return open_lines


def with_members(*rows):
    """Each row twice, so that the lines differ from the places among the distinct times."""
    return [f"{row},{member},1.5" for row in rows for member in (1, 2)]


REFUSALS = {
    "valid time": (
        "issue_time,lead_hours,valid_time",
        ["2024-01-01,24,2024-01-02", "2024-01-02,24,2024-01-04"],
        "line 4.*not the issue time plus the lead",
    ),
    "lead": ("issue_time,lead", ["2024-01-01,6h", "2024-01-01,soon"], "line 4.*'soon' is not a lead"),
    "date": ("issue_time", ["2024-01-01", "2024-02-30"], "line 4.*'2024-02-30' is not a date"),
    "year": ("issue_time", ["2024-01-01", "2262-01-01"], "line 4.*not a date"),
    "dates and numbers": ("issue_time,valid_time", ["2024-01-01,5"], "dates and the other plain numbers"),
    "no issue time": ("valid_time,lead", ["2024-01-01,5"], "leads but no issue time"),
    "two issue times": ("issued,cutoff", ["2024-01-01,2024-01-01"], "could both hold the time"),
    "one title twice": ("time,Site,site", ["2024-01-01,a,a"], "columns with one name"),
    "two periods": (
        "time,period_start,period_end",
        ["2024-01-03,2024-01-01,2024-01-03", "2024-01-03,2024-01-02,2024-01-03"],
        "several periods for one time",
    ),
}


@pytest.mark.parametrize(("titles", "rows", "message"), REFUSALS.values(), ids=REFUSALS)
def test_unusable_times_are_refused(read, titles, rows, message):
    with pytest.raises(fr.InputError, match=message):
        read(f"{titles},member,load", *with_members(*rows))


def test_an_unknown_time_zone_is_refused(read):
    with pytest.raises(fr.InputError, match="'Berlin' is not a time zone"):
        read("time,load", "2024-01-01,1", timezone="Berlin")


def test_an_open_quote_above_the_header_takes_no_rows(read):
    found = read('"Load', "time,load", '2024-01-01,"1"', "2024-01-02,2", "2024-01-03,3")
    assert found.values.ravel().tolist() == [1, 2, 3]


def test_years_are_times_and_their_differences_leads(read):
    found = read("issue_time,valid_time,member,load", *with_members("2021,2023", "2020,2022"))
    assert (found.issue_time.values.tolist(), found.lead_time.values.tolist()) == ([2020, 2021], [2])


def test_two_spellings_of_a_time_are_one_time(read):
    found = read("time,member,load", "2024-01-01,1,5", "2024-01-01 00:00,2,6")
    assert found.values.tolist() == [[5, 6]]


@pytest.mark.parametrize("levels", [("0,9", "0,1"), ("90%", "10%"), ("q90", "q10")])
def test_the_levels_of_a_long_table_may_be_text(read, levels):
    found = read("time;quantile;load", f"2024-01-01;{levels[0]};7", f"2024-01-01;{levels[1]};3")
    assert (found["quantile"].values.tolist(), found.values.tolist()) == ([0.1, 0.9], [[3, 7]])


def test_words_are_no_levels(read):
    with pytest.raises(fr.InputError, match=r"levels \['high', 'low'\]"):
        read("time,quantile,load", "2024-01-01,low,3", "2024-01-01,high,7")


def test_a_given_issue_time_makes_leads_unless_the_table_has_its_own(read):
    found = read("valid_time,load", "2024-01-02,1", "2024-01-03,2", issue_time="2024-01-01")
    assert found.lead_time.dt.days.values.tolist() == [1, 2]
    with pytest.raises(fr.InputError, match="of its own"):
        read("issue_time,load", "2024-01-02,1", issue_time="2024-01-01")


def test_categories_that_no_row_has_are_no_series():
    table = pd.DataFrame({"time": "2024-01-01", "site": ["c", "a"], "load": [1.0, 2.0]})
    typed = table.astype({"site": pd.CategoricalDtype(["a", "b", "c"])})
    assert_equal(fr.open_observation(typed), fr.open_observation(table))
    typed.loc[1, "site"] = np.nan
    with pytest.raises(fr.InputError, match=r"row 2.*needs a label"):
        fr.open_observation(typed)


def test_a_duplicate_is_found_in_a_table_that_fills_few_of_its_places(read):
    rows = [f"2024-01-{day:02},site {day},{day}" for day in range(1, 21)]
    assert read("time,site,load", *rows).sum(["site", "member"]).values.tolist() == list(range(1, 21))
    with pytest.raises(fr.InputError, match="lines 6 and 22: duplicate"):
        read("time,site,load", *rows, rows[4])


@pytest.mark.parametrize("month", ["2024-0{}-01", "2024-0{}", "13/0{}/2024", "1 Mar 202{}"])
@pytest.mark.parametrize(("titles", "dims"), [("Created,Month", {"time": "Created"}), ("Created,ds", None)])
def test_a_second_column_of_dates_is_never_taken_for_sites(read, month, titles, dims):
    rows = [f"{month.format(run)},{month.format(run + lead)},{run}.5" for run in (1, 2, 3) for lead in (1, 2)]
    with pytest.raises(fr.InputError, match=r"holds dates.*\"valid\": "):
        read(f"{titles},forecast", *rows, dims=dims)


def test_the_valid_time_can_be_named(read):
    rows = [f"2024-01-0{run},2024-01-0{run + lead},{run}.{lead}" for run in (1, 2, 3) for lead in (1, 2)]
    dims = {"time": "Plan date", "valid": "Delivery day"}
    found = read("Plan date,Delivery day,forecast", *rows, dims=dims)
    assert_equal(found.rename({"Plan date": "time"}), read("time,valid_time,forecast", *rows))
    observed = read("Delivery day,actual", "2024-01-03,7", dims=dims).squeeze("member", drop=True)
    assert fr.pair(found, observed, dims=dims).sum() == 14


def test_dates_may_name_series_if_their_title_says_so(read):
    rows = [f"2024-01-0{day},2023-0{month},1.5" for day in (1, 2, 3) for month in (1, 2)]
    assert read("time,cohort_id,forecast", *rows).sizes["cohort_id"] == 2
