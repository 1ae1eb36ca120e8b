"""Tables as pandas and polars write them by default."""

import datetime
import itertools

import numpy as np
import pandas as pd
import pytest
from dateutil import tz

import forecast_recal as fr

DAYS = pd.date_range("2024-01-01", periods=3)
LOAD = pd.DataFrame({"load": [1.5, 2.5, 4.0]}, DAYS)


@pytest.fixture
def saved(tmp_path):
    def save(frame, **options):
        frame.to_csv(tmp_path / "table.csv", **options)
        return tmp_path / "table.csv"

    return save


WAYS = {
    "csv": lambda frame, saved: saved(frame),
    "semicolons": lambda frame, saved: saved(frame, sep=";", decimal=","),
    "frame": lambda frame, saved: frame,
    "read again": lambda frame, saved: pd.read_csv(saved(frame)),
    "polars": lambda frame, saved: pytest.importorskip("polars").read_csv(saved(frame)),
    "reset": lambda frame, saved: frame.reset_index(),
    "reset and saved": lambda frame, saved: saved(frame.reset_index()),
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_an_index_of_dates_needs_no_title(way, saved):
    found = fr.open_observation(way(LOAD, saved))
    assert found.to_series().to_dict() == LOAD["load"].to_dict()


@pytest.mark.parametrize("way", ["csv", "frame", "read again"])
@pytest.mark.parametrize("names", [[None, None], ["series_id", None]])
def test_the_other_level_of_an_index_keeps_series_apart(way, names, saved):
    both = pd.concat({7: LOAD[:2], 9: LOAD[2:]}, names=names)
    found = fr.open_observation(WAYS[way](both, saved))
    np.testing.assert_array_equal(found.sel(series_id=[7, 9]).T, [[1.5, 2.5, np.nan], [np.nan, np.nan, 4]])


def test_an_index_is_the_valid_time_beside_a_cutoff_and_nothing_beside_its_copy(saved):
    found = fr.open_forecast(saved(LOAD.assign(cutoff="2023-12-31")))
    assert found.lead_time.dt.days.values.tolist() == [1, 2, 3]
    assert fr.open_observation(LOAD.assign(ds=DAYS)).dims == ("time",)


def test_a_row_without_a_date_is_never_taken_for_the_header(tmp_path):
    (path := tmp_path / "a.csv").write_text("site,when,load\na,2024-01-01,1\na,,2\na,2024-01-03,3\n")
    with pytest.raises(fr.InputError, match="no header with a time column"):
        fr.open_observation(path)


def test_an_index_of_numbers_is_a_time_once_it_has_a_name(saved):
    steps = LOAD.reset_index(drop=True)
    for table in (steps, saved(steps)):
        with pytest.raises(fr.InputError, match="time column"):
            fr.open_observation(table)
    assert fr.open_observation(saved(steps.rename_axis("time"))).time.values.tolist() == [0, 1, 2]


@pytest.mark.parametrize("step", ["W", "M", "Q"])
def test_periods_count_from_their_start(step, saved):
    table = LOAD.set_axis(pd.period_range("2024-01-01", periods=3, freq=step))
    assert fr.open_observation(saved(table)).indexes["time"].tolist() == table.index.start_time.tolist()


@pytest.mark.parametrize("titles", [("store", "item"), ("Store", "Dept"), ("store_nbr", "product")])
def test_numbered_stores_and_items_are_series(titles, saved):
    rows = [(*key, number) for number, key in enumerate(itertools.product(DAYS, (1, 2), (10, 20)))]
    table = pd.DataFrame(rows, columns=["date", *titles, "sales"])
    observation = fr.open_observation(saved(table))
    np.testing.assert_array_equal(observation, np.arange(12).reshape(3, 2, 2))
    assert fr.open_covariates(table)["sales"].equals(observation)
    forecast = fr.open_forecast(table.assign(sales=table.sales + 2))
    np.testing.assert_array_equal(fr.crps(forecast, observation), np.full((3, 2, 2), 2))


def test_the_advice_for_other_numbered_series_works():
    table = pd.DataFrame(itertools.product(DAYS, (1, 2), (10, 20)), columns=["date", "plant", "line"])
    table["forecast"] = np.arange(12.0)
    with pytest.raises(fr.InputError, match="end their titles in _id"):
        fr.open_forecast(table)
    found = fr.open_forecast(table.rename(columns={"plant": "plant_id", "line": "line_id"}))
    assert found.sel(plant_id=2, line_id=10).values.ravel().tolist() == [2, 6, 10]


@pytest.mark.parametrize("cutoff", [0, 9998, 45_000, 1_000_000])
@pytest.mark.parametrize("given", [None, np.int64, str])
def test_ds_may_count_steps(cutoff, given, saved):
    steps = cutoff + np.arange(1, 4)
    live = pd.DataFrame({"unique_id": "a", "ds": steps, "M-lo-80": 1.0, "M-hi-80": 2.0})
    forecast = fr.open_forecast(saved(live), issue_time=given and given(cutoff))
    observation = fr.open_observation(pd.DataFrame({"unique_id": "a", "ds": steps, "y": [4.5, 5, 6]}))
    assert forecast.cutoff.item() == cutoff
    assert fr.pair(forecast, observation).values.ravel().tolist() == [4.5, 5, 6]
    assert fr.to_frame(forecast, layout="nixtla")["ds"].tolist() == steps.tolist()


def test_the_advice_for_a_large_count_works():
    table = pd.DataFrame({"time": [45_000, 45_001], "y": [1.5, 2.5]})
    with pytest.raises(fr.InputError, match="title the valid time ds"):
        fr.open_observation(table)
    assert fr.open_observation(table.rename(columns={"time": "ds"})).time.values.tolist() == [45_000, 45_001]


def test_a_year_and_its_month_are_no_count():
    table = pd.DataFrame({"ds": [202412, 202501], "y": [1.5, 2.5]})
    with pytest.raises(fr.InputError, match="date_format="):
        fr.open_observation(table)
    assert fr.open_observation(table, date_format="%Y%m").time.dt.month.values.tolist() == [12, 1]


@pytest.mark.parametrize(
    "zone", [tz.gettz("Europe/Berlin"), tz.tzutc(), datetime.timezone(datetime.timedelta(hours=-3)), "CET"]
)
def test_times_are_written_back_in_any_kind_of_zone(zone):
    days = pd.date_range("2024-03-29", periods=4, tz="UTC").tz_convert(zone)
    table = pd.DataFrame({"ds": days[1:], "cutoff": days[0], "M-lo-80": 1.0, "M-hi-80": 2.0})
    written = fr.to_frame(fr.open_forecast(table), layout="nixtla")
    assert list(map(str, written["ds"])) == list(map(str, days[1:]))


def test_a_column_of_lists_is_refused():
    with pytest.raises(fr.InputError, match="'samples' hold lists"):
        fr.open_forecast(pd.DataFrame({"time": DAYS, "samples": [[1.0, 2.0]] * 3}))
