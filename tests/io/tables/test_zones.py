"""A zone that a file states is used, or named in a message."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr

UTC = np.datetime64("2023-07-18T21:00")


@pytest.fixture
def read(tmp_path):
    def time_of(text, **options):
        (tmp_path / "a.csv").write_text(text)
        return fr.open_observation(tmp_path / "a.csv", "y", **options).time.values[0]

    return time_of


@pytest.mark.parametrize(
    "cell",
    [
        "18 Jul 2023 23:00 GMT+2",
        "18 Jul 2023 23:00 UTC+02:00",
        "18 Jul 2023 16:00 GMT-5",
        "19 Jul 2023 02:30 GMT+5:30",
        "19 Jul 2023 02:30 gmt +530",
        "Tue Jul 18 2023 23:00:00 GMT+0200",
        "Tue Jul 18 2023 23:00:00 GMT+0200 (Central European Summer Time)",
        "Tue Jul 18 23:00:00 GMT+02:00 2023",
        "Tue Jul 18 21:00:00 UTC 2023",
        "Tue, 18 Jul 2023 23:00:00 +0200",
        "Tue, 18 Jul 2023 21:00:00 GMT",
        "July 18th, 2023 at 11:00 PM GMT+2",
        "7/18/2023, 11:00:00 PM GMT+2",
        "2023-07-18 23:00 UTC+2",
        "18.07.2023 23:00 GMT+2",
        "2023-07-18 23:00+2:00",
        "2023-07-18 23:00:00 +0200 CEST",
        "2023-07-18T23:00:00+02:00[Europe/Berlin]",
    ],
)
def test_an_offset_in_a_cell_has_its_sign(read, cell):
    assert read(f'time,y\n"{cell}",1.5\n') == UTC


def test_a_short_offset_is_not_shifted_again_by_the_option(read):
    assert read("time,y\n2023-07-18 23:00 +2,1.5\n", timezone="Europe/Berlin") == UTC


@pytest.mark.parametrize(
    "cell", ["18 Jul 2023 23:00 CEST", "Tue Jul 18 23:00:00 CEST 2023", "2023-07-18 23:00 Europe/Berlin"]
)
def test_a_name_in_a_cell_is_refused(read, cell):
    with pytest.raises(fr.InputError, match="names its zone"):
        read(f"time,y\n{cell},1.5\n")


@pytest.mark.parametrize("zone", ["UTC+2", "GMT+02:00", "+02:00", "Europe/Berlin"])
def test_a_zone_in_the_title_or_the_option_is_used(read, zone):
    assert read(f"time ({zone}),y\n2023-07-18 23:00,1.5\n") == UTC
    assert read("time,y\n2023-07-18 23:00,1.5\n", timezone=zone) == UTC


@pytest.mark.parametrize(
    ("text", "zone"),
    [
        ("# All times in CEST\ntime,y\n{},1.5\n", "CEST"),
        ("time,y\n{},1.5\n# local time\n", "local time"),
        ("# utc_offset: 2\ntime,y\n{},1.5\n", "utc_offset 2"),
        ("latitude,utc_offset_seconds,timezone\n52.5,7200,Europe/Berlin\n\ntime,y\n{},1.5\n", "Berlin"),
        ("time,tz_cd,y\n{},CEST,1.5\n", "CEST"),
        ("time,clock,y\n{},Europe/Berlin,1.5\n", "Berlin"),
        ("time,UTC offset,y\n{},+02:00,1.5\n", "02:00"),
    ],
)
def test_a_zone_elsewhere_is_named_until_the_option_settles_it(read, text, zone):
    text = text.format("2023-07-18 23:00")
    with pytest.warns(fr.RecalWarning, match=f"{zone}.*timezone="):
        read(text)
    assert read(text, timezone="Europe/Berlin") == UTC


def test_utc_needs_no_word(read):
    assert read("# timezone: GMT\n# COST TEST, UTC+0\ntime,tz,y\n2023-07-18 21:00,UTC,1.5\n") == UTC


def test_a_given_issue_time_has_its_sign():
    table = pd.DataFrame({"valid_time": ["2023-07-19 21:00"], "forecast": [1.0]})
    assert fr.open_forecast(table, issue_time="18 Jul 2023 23:00 GMT+2").cutoff.values[0] == UTC


@pytest.mark.filterwarnings("ignore:Parsed string:FutureWarning")  # pandas 2 names the zone too.
def test_the_zone_of_a_netcdf_file_is_used_or_named(tmp_path):
    def time_of(zone, **attrs):
        time = ("time", [0], {"units": f"hours since 2023-07-18 23:00:00 {zone}".strip()})
        xr.Dataset({"y": ("time", [1.5])}, {"time": time}, attrs).to_netcdf(tmp_path / "a.nc")
        return fr.open_observation(tmp_path / "a.nc").time.values[0]

    assert time_of("+02:00", time_zone="CEST") == UTC
    with pytest.raises(fr.InputError, match=r"23:00:00 \+02:00"):
        time_of("GMT+2")
    with pytest.warns(fr.RecalWarning, match="CEST"):
        time_of("CEST")
    with pytest.warns(fr.RecalWarning, match="CEST"):
        time_of("", time_zone="CEST")


def test_times_are_written_on_the_clock_that_was_given():
    table = pd.DataFrame({"time": ["2023-07-18 23:00"], "m1": 1.0, "m2": 2.0})
    written = fr.to_frame(fr.open_forecast(table, timezone="GMT+2"), layout="wide")
    assert str(written.time[0]) == "2023-07-18 23:00:00+02:00"
