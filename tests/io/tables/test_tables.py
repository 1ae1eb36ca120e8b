import gzip
import unicodedata

import numpy as np
import pandas as pd
import pytest
from xarray.testing import assert_equal

import forecast_recal as fr

WIDE = """\
issue_time,lead_hours,series_id,member_1,member_2
2024-01-13 06:00,24,Nord,1510.5,-2.25
2024-01-13 06:00,24,Süd,3,4
2024-01-14 06:00,24,Nord,5,
2024-01-14 06:00,24,Süd,7,8
"""
VALUES = [[[[1510.5, -2.25], [3, 4]]], [[[5, np.nan], [7, 8]]]]


@pytest.fixture
def table(tmp_path):
    def save(text, name="table.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return save


def assert_clean(forecast):
    np.testing.assert_array_equal(forecast, VALUES)
    issue, lead, series, member = (forecast[dim].values for dim in forecast.dims)
    np.testing.assert_array_equal(issue, np.array(["2024-01-13T06", "2024-01-14T06"], "M8[h]"))
    assert lead == np.timedelta64(24, "h")
    assert (series.tolist(), member.tolist()) == (["Nord", "Süd"], [1, 2])


def dated(form):
    return WIDE.replace("2024-01-13 06:00", form.format(13)).replace("2024-01-14 06:00", form.format(14))


SPELLINGS = {
    "clean": WIDE,
    "semicolons and decimal commas": WIDE.replace(",", ";").replace(".", ","),
    "thousands": WIDE.replace("1510.5", '"1,510.5"'),
    "tabs": WIDE.replace(",", "\t"),
    "windows": "\ufeff" + WIDE.replace("\n", "\r\n"),
    "spaces": WIDE.replace(",", " , "),
    "letter case": WIDE.replace("issue_time,lead_hours,series_id", "Issue Time,Lead (h),SERIES ID"),
    "title rows": "Load forecast\nDate,2024-01-31\n\n" + WIDE,
    "empty rows": WIDE.replace("\n", "\n\n,,,,\n"),
    "no last newline": WIDE.rstrip(),
    "header again": WIDE + WIDE.splitlines()[0],
    "missing as NA": WIDE.replace("5,\n", "5,NA\n"),
    "accent as two characters": WIDE.replace("Süd", unicodedata.normalize("NFD", "Süd"), 1),
    "lead with a unit": WIDE.replace("lead_hours", "lead").replace(",24,", ",1 day,"),
    "a remark": WIDE.replace("\n", ",checked\n").replace("member_2,checked", "member_2,remark"),
    "day first": dated("{}.01.2024 06:00"),
    "month first": dated("1/{}/2024 6:00 AM"),
    "month by name": dated("{} Jan 2024 06:00"),
    "compact": dated("202401{}06"),
    "offset": dated("2024-01-{}T07:00:00+01:00"),
    "zone in the title": dated("2024-01-{} 07:00").replace("issue_time", "issue_time (Europe/Berlin)"),
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_give_the_clean_result(table, text):
    assert_clean(fr.open_forecast(table(text)))


MISTAKES = {
    "day or month": (dated("01/02/20{}"), r"line 2.*'01/02/2013'.*day or the month first"),
    "two-digit year": (dated("{}/01/24"), "line 2.*not a date"),
    "serial dates": (dated("453{}"), "line 2.*not a date"),
    "zone on some rows": (WIDE.replace("06:00", "06:00Z", 1), "line 3.*no time zone"),
    "local times": (WIDE.replace("issue_time", "issue_time (CET/CEST)"), "title names one.*timezone="),
    "word": (WIDE.replace(",7,", ",about 7,"), "line 5, column 'member_1': 'about 7'"),
    "infinity": (WIDE.replace(",7,", ",inf,"), "line 5.*not a finite number"),
    "two decimal marks": (WIDE.replace(",7,", ',"7,5",'), "line 5.*decimal mark"),
    "unquoted decimal comma": (WIDE.replace(",7,", ",7,5,"), "line 5 has 6 cells"),
    "cut short": (WIDE[:-5], "line 5 has 3 cells"),
    "open quote": (WIDE.replace(",3,4", ',3,"4'), "line 3.*quote"),
    "total row": (WIDE + "Total,,,1,2\n", "line 6.*'Total'"),
    "duplicate": (WIDE + WIDE.splitlines()[2], "lines 3 and 6: duplicate rows.*'Süd'"),
    "two spellings": (WIDE + "2024-01-15 06:00,24,NORD,1,2", "line 6.*'NORD' is spelled 'Nord'"),
    "no label": (WIDE.replace("Nord", "", 1), "line 2.*needs a label"),
    "no time": (WIDE.replace("issue_time", "when"), "no header with a time column"),
    "header only": (WIDE.splitlines()[0], "no rows"),
    "empty": ("", "is empty"),
    "another encoding": (WIDE.encode("cp1252"), "not UTF-8"),
}


@pytest.mark.parametrize(("text", "message"), MISTAKES.values(), ids=MISTAKES)
def test_mistakes_name_their_cause(table, text, message):
    with pytest.raises(fr.InputError, match=message):
        fr.open_forecast(table(text))


def test_options_settle_what_a_file_leaves_open(table):
    path = table("date;load\n01/02/2024 01:00;1.234\n")
    with pytest.raises(fr.InputError, match="decimal or a thousands mark"):
        fr.open_observation(path)
    load = fr.open_observation(path, decimal=",", date_format="%d/%m/%Y %H:%M", timezone="Europe/Berlin")
    assert (load.item(), load.time.values[0]) == (1234, np.datetime64("2024-02-01T00:00"))


def test_the_hour_that_comes_twice_needs_its_offset(table):
    with pytest.raises(fr.InputError, match="clock change"):
        fr.open_observation(table("time,load\n2024-10-27 02:00,1\n"), timezone="Europe/Berlin")
    load = fr.open_observation(table("time,load\n2024-10-27 02:00+01:00,2\n2024-10-27 02:00+02:00,1\n"))
    assert (load.values.tolist(), load.time.dt.hour.values.tolist()) == ([1, 2], [0, 1])


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("dropped", [["horizon"], ["valid_time"], ["cutoff"], []])
def test_a_long_table_takes_any_two_of_issue_time_lead_and_valid_time(table, tmp_path, dropped, suffix):
    frame = pd.read_csv(table(WIDE), parse_dates=["issue_time"]).rename(columns={"issue_time": "cutoff"})
    frame = frame.melt(["cutoff", "lead_hours", "series_id"], var_name="sample", value_name="load").dropna()
    frame["sample"] = frame["sample"].str[-1].astype(int)
    frame["horizon"] = pd.to_timedelta(frame.pop("lead_hours"), "h")
    frame["valid_time"] = (frame.cutoff + frame.horizon).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    frame = frame.drop(columns=dropped).iloc[::-1]
    getattr(frame, f"to_{suffix[1:]}")(tmp_path / f"long{suffix}")
    assert_clean(fr.open_forecast(tmp_path / f"long{suffix}"))


def test_a_compressed_table(table):
    assert_clean(fr.open_forecast(table(gzip.compress(WIDE.encode()), "table.csv.gz")))
    with pytest.raises(fr.InputError, match="cut short"):
        fr.open_forecast(table(gzip.compress(WIDE.encode())[:-20], "table.csv.gz"))


def test_one_table_may_hold_a_point_forecast_and_its_observations(table):
    path = table("unique_id,ds,cutoff,y,yhat\nA,2024-01-02,2024-01-01,5,7\nA,2024-01-03,2024-01-01,6,3\n")
    assert fr.crps(fr.open_forecast(path), fr.open_observation(path)).values.ravel().tolist() == [2, 3]


def test_monthly_leads_count_months(table):
    rows = "issue_time,valid_time,m1,m2\n2024-01-01,2024-02-01,1,3\n2024-02-01,2024-03-01,2,2\n"
    forecast = fr.open_forecast(table(rows))
    observation = fr.open_observation(table("date,sales\n2024-02-01,2\n2024-03-01,5\n"))
    assert fr.crps(forecast, observation).values.tolist() == [[0.5], [3]]


def test_numbers_as_leads_are_steps_until_they_get_units(table):
    path = table(WIDE.replace("lead_hours", "lead"))
    assert fr.open_forecast(path).lead.values.tolist() == [24]
    assert_clean(fr.open_forecast(path, lead_units="hours"))


def test_a_choice_of_columns_is_left_to_the_user(table):
    path = table("date,load,temperature\n2024-01-01,12 MW,3\n")
    with pytest.raises(fr.InputError, match=r"several columns.*'load', 'temperature'"):
        fr.open_observation(path)
    assert fr.open_observation(path, "Temperature").item() == 3
    assert fr.open_forecast(table("date,a,b,c\n2024-01-01,1,2,3\n"), "a,c").values.tolist() == [[1, 3]]


def test_quantiles_are_not_taken_for_point_forecasts(table):
    path = table("issue_time,quantile,load\n2024-01-01,0.25,1\n2024-01-01,0.75,3\n")
    assert fr.weighted_interval_score(fr.open_forecast(path), 2.0).item() == 0.5
    dims = {"member": "quantile"}
    assert fr.crps(fr.open_forecast(path, dims=dims), 2.0, dims=dims).item() == 0.5


@pytest.mark.parametrize(
    ("title", "first", "second"), [("city", "Ulm", "Kiel"), ("store", 1, 2), ("site", "07", "7")]
)
def test_series_are_found_under_any_title_and_calendar_columns_are_not_series(table, title, first, second):
    days = [("2023-12-31", 2023, "Sun"), ("2024-01-01", 2024, "Mon")]
    rows = [f"{day},{year},{weekday},{name},1" for day, year, weekday in days for name in (first, second)]
    found = fr.open_observation(table("\n".join([f"date,year,weekday,{title},actual", *rows])))
    assert found.dims == ("time", title)
    assert set(found[title].values) == {first, second}


@pytest.mark.parametrize(("title", "cells"), [("remark", "aaab"), ("flag", "0001"), ("id", "1234")])
def test_no_other_column_hides_a_duplicate(table, title, cells):
    rows = [f"2024-01-0{day},{cell},1" for day, cell in zip("1233", cells, strict=True)]
    with pytest.raises(fr.InputError, match="lines 4 and 5: duplicate"):
        fr.open_observation(table("\n".join([f"date,{title},actual", *rows])))


def test_stations_that_report_once_each_stay_apart(table):
    found = fr.open_observation(table("date,station,rain\n2024-01-01,A,1\n2024-01-02,B,2\n"))
    np.testing.assert_array_equal(found, [[1, np.nan], [np.nan, 2]])


def test_names_that_differ_in_a_sign_are_two_series(table):
    found = fr.open_observation(table("date,series,demand\n2024-01-01,A+,1\n2024-01-01,A-,2\n"))
    assert found.series.values.tolist() == ["A+", "A-"]


@pytest.mark.parametrize("station", [7, 10384, 72503014732])
def test_an_identifier_that_was_saved_as_a_float_still_pairs(table, station):
    forecast = fr.open_forecast(table(f"date,station,m1,m2\n2024-01-01,{station},1,1\n"))
    observation = fr.open_observation(table(f"date,station,rain\n2024-01-01,{station}.0,3\n"))
    assert observation.station.item() == station
    assert fr.crps(forecast, observation).item() == 2


def test_tables_join_though_only_one_has_numbers_for_names(table):
    paths = [table(f"date,station,rain\n2024-01-01,{name},{i}\n", f"{i}.csv") for i, name in enumerate("7A")]
    found = fr.open_observation(paths)
    assert (found.station.values.tolist(), found.values.tolist()) == (["7", "A"], [[0, 1]])


def test_a_daily_covariate_beside_an_hourly_one_keeps_its_days(table):
    hourly = table("time,temperature\n2024-01-01 00:00,1\n2024-01-01 01:00,2\n", "hourly.csv")
    daily = table("date,holiday\n2024-01-01,New Year\n2024-01-02,\n", "daily.csv")
    covariates = fr.open_covariates([hourly, daily])
    assert_equal(covariates.temperature, fr.open_observation(hourly))
    assert covariates.holiday.values.tolist() == ["New Year", ""]


SPACED = """\
# variable: temperature, at 2 m
# units: C
date      leadtime location   obs     e0     e1
20240101        24       18 1.500  1.250  2.125
# a remark, with a date
20240102        24       18 2.500 -0.750  3.000
"""


@pytest.mark.parametrize(
    "text", [SPACED, SPACED.replace("date  ", "# date"), SPACED.replace("20240101", "2024-01-01 00:00")]
)
def test_a_table_separated_by_spaces(tmp_path, text):
    (path := tmp_path / "a.txt").write_text(text)
    forecast = fr.open_forecast(path, lead_units="h")
    assert forecast.values.reshape(2, 2).tolist() == [[1.25, 2.125], [-0.75, 3]]
    assert fr.pair(forecast, fr.open_observation(path, lead_units="h")).values.ravel().tolist() == [1.5, 2.5]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_is_named_and_never_guessed(tmp_path, encoding):
    (path := tmp_path / "a.csv").write_text("time\tstation\tT (°C)\n2024-01-01\tKöln\t1,5\n", encoding)
    with pytest.raises(fr.InputError, match="encoding="):
        fr.open_observation(path)
    read = fr.open_observation(path, encoding=encoding)
    assert (read.item(), read.station.item(), read.attrs["units"]) == (1.5, "Köln", "°C")
    with pytest.raises(fr.InputError, match="must be a name"):
        fr.open_observation(path, encoding="ansii")


@pytest.mark.parametrize(("title", "value"), [("hres", 90), ("ecmwf", 11.5), ("member_x", 90)])
def test_an_unused_column_is_named_unless_it_is_the_observation_or_a_summary(tmp_path, caplog, title, value):
    text = f"time,m1,m2,m3,{title},obs,ens_mean\n2024-01-01,10,11,12,{value},11,11\n"
    (path := tmp_path / "a.csv").write_text(text)
    assert fr.open_forecast(path).values.tolist() == [[10, 11, 12]]
    assert f"columns ['{title}']" in caplog.text
    assert fr.open_forecast(path, f"m1,m2,m3,{title}").max() == max(value, 12)


def test_where_chooses_rows(tmp_path):
    (path := tmp_path / "a.csv").write_text("time,target,y\n2024-01-01,cases,1\n2024-01-01,deaths,2\n")
    assert fr.open_observation(path, where={"Target": "deaths"}).item() == 2
    with pytest.raises(fr.InputError, match="Nothing in"):
        fr.open_observation(path, where={"target": "beds"})
    with pytest.raises(fr.InputError, match="column 'kind'"):
        fr.open_observation(path, where={"kind": "deaths"})


@pytest.mark.parametrize(
    "text",
    [
        "date time rain\n2024-01-01 06:00 3.5  # checked, twice\n2024-01-01 12:00 0.5\n",
        "period_start,period_end,rain\n2024-01-01,2024-01-01 06:00,3.5\n"
        "2024-01-01 06:00,2024-01-01 12:00,0.5\n",
    ],
)
def test_other_ways_to_give_a_time(table, text):
    rain = fr.open_observation(table(text))
    assert (rain.values.tolist(), rain.time.dt.hour.values.tolist()) == ([3.5, 0.5], [6, 12])


def many_rows(last):
    """More than are sampled for the columns' types."""
    times = pd.date_range("2020", periods=500, freq="h")
    return "".join(["time,remark,load\n", *(f"{each},,1.5\n" for each in times), f"2021-01-01,{last}\n"])


@pytest.mark.parametrize(
    ("last", "value"), [(',"1,234.5"', 1234.5), (",−2", -2), (",Null", np.nan), ('"two\nlines",3,,', 3)]
)
def test_a_late_cell_may_be_spelled_unlike_the_first(table, last, value):
    np.testing.assert_array_equal(fr.open_observation(table(many_rows(last)), "load")[-2:], [1.5, value])


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (",1.5x", "line 502.*'1.5x'"),
        (",1e999", "line 502.*finite"),
        (',"1,5"', "line 502.*decimal mark"),
        ("3", "line 502 has 2 cells"),
        (",15\0\0", "NUL character.*not UTF-8"),
        ('"two\nlines",1\n\n# note\n2021-01-02,,x', "line 506.*'x'"),
    ],
)
def test_a_late_mistake_names_its_line(table, last, message):
    with pytest.raises(fr.InputError, match=message):
        fr.open_observation(table(many_rows(last)), "load")
