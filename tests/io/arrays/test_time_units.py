"""The dates that times count from."""

import re

import pytest
import xarray as xr

import forecast_recal as fr

# The time 1 in each, in UTC, as UDUNITS 2.2 converts it.
BY_UDUNITS = {
    "hours since 2021-03-04 5": "2021-03-04T06:00:00",
    "hours since 2021-3-4T05Z": "2021-03-04T06:00:00",
    "hours since 2021-03-04  05:30": "2021-03-04T06:30:00",
    "hours since 2021-03-04 0530": "2021-03-04T06:30:00",
    "hours since 20210304T053015": "2021-03-04T06:30:15",
    "hours since 2021-03": "2021-03-01T01:00:00",
    "hours since 2021": "2021-01-01T01:00:00",
    "seconds since 2021-03-04 21:10:05 0:00": "2021-03-04T21:10:06",
    "hours since 2021-03-04 05:00:00 2": "2021-03-04T04:00:00",
    "hours since 2021-03-04 05:00:00 530": "2021-03-04T00:30:00",
    "hours since 2021-03-04 05:00 -3:30": "2021-03-04T09:30:00",
    "hours since 2021-03-04 5 -11": "2021-03-04T17:00:00",
    "hours since 2021-03-04 5:0:2.5+0100": "2021-03-04T05:00:02.500000",
    "Hours Since 2021-03-04 05:00 UTC": "2021-03-04T06:00:00",
    "hr after 2021-03-04": "2021-03-04T01:00:00",
    "d @ 2021-03-04": "2021-03-05T00:00:00",
    "weeks from 2021-03-04": "2021-03-11T00:00:00",
    "3 hours since 2021-03-04": "2021-03-04T03:00:00",
}
# UDUNITS does not know these, and each has only one reading.
BY_HABIT = {
    "hours since 2021-03-04_05:00:00": "2021-03-04T06:00:00",
    "hours since 2021/03/04 05:00 (UTC)": "2021-03-04T06:00:00",
    "hours since 2021030405": "2021-03-04T06:00:00",
    "hours since 04-MAR-2021 05:00": "2021-03-04T06:00:00",
    "hours since March 4, 2021": "2021-03-04T01:00:00",
    "hours since 01-01-2021": "2021-01-01T01:00:00",
}


def saved(tmp_path, units, calendar="standard"):
    attrs = {"units": units, "calendar": calendar, "bounds": "bounds"}
    variables = {"y": ("time", [0.5]), "bounds": (("time", "nv"), [[0, 1]])}
    xr.Dataset(variables, {"time": ("time", [1], attrs)}).to_netcdf(tmp_path / "a.nc")
    return tmp_path / "a.nc"


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_times_and_their_bounds_count_from_the_date_that_is_stated(tmp_path, calendar):
    for units, expected in (BY_UDUNITS | BY_HABIT).items():
        opened = fr.open_observation(saved(tmp_path, units, calendar))
        assert opened.indexes["time"][0].isoformat() == expected, units
        assert opened.bounds_1.values[0] == opened.time.values[0], units


@pytest.mark.parametrize(
    "date",
    ["03-04-2021", "03/04/2021", "2021-03-04 530", "2021-03-04 +01:00", "2021-03-04 5:00 PM", "2021-02-30"],
)
def test_an_unclear_date_is_refused_with_units_that_work(tmp_path, date):
    with pytest.raises(fr.InputError, match="no clear dates") as refusal:
        fr.open_observation(saved(tmp_path, f"hours since {date}"))
    advised = re.search("as in '(.*?)'", str(refusal.value))[1]
    assert str(fr.open_observation(saved(tmp_path, advised)).indexes["time"][0]) == "2020-01-31 06:00:00"


def test_other_units_with_the_same_words_are_no_times(tmp_path):
    for units in ("degrees from north", "days after planting", "K @ 273.15"):
        xr.Dataset({"y": ("x", [1.5], {"units": units})}).to_netcdf(tmp_path / "a.nc")
        assert fr.open_observation(tmp_path / "a.nc").item() == 1.5


def test_an_offset_without_a_sign_is_not_applied_again_for_a_named_zone(tmp_path):
    time = ("time", [0], {"units": "hours since 2021-03-04 05:00:00 1:00"})
    xr.Dataset({"y": ("time", [0.5])}, {"time": time}, {"timezone": "UTC+1"}).to_netcdf(tmp_path / "a.nc")
    assert str(fr.open_observation(tmp_path / "a.nc").indexes["time"][0]) == "2021-03-04 04:00:00"
