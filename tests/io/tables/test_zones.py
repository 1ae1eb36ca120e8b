"""A zone that a file states is used, and one that it leaves unclear is refused."""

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
        ("# Exported by the office in America/Chicago\ntime,y\n{},1.5\n", "Chicago"),
        ("time,tz_cd,y\n{},CEST,1.5\n", "CEST"),
        ("time,clock,y\n{},Europe/Berlin,1.5\n", "Berlin"),
        ("# timezone: Europe/Berlin\n# tz: Asia/Tokyo\ntime,y\n{},1.5\n", "Berlin"),
    ],
)
def test_an_unclear_zone_is_refused_until_the_option_settles_it(read, text, zone):
    text = text.format("2023-07-18 23:00")
    with pytest.raises(fr.InputError, match=f"{zone}.*timezone="):
        read(text)
    assert read(text, timezone="Europe/Berlin") == UTC


@pytest.mark.parametrize(
    "text",
    [
        "# timezone: Europe/Berlin\ntime,y\n{},1.5\n",
        "# All times in Europe/Berlin\ntime,y\n{},1.5\n",
        "# utc_offset: 2\ntime,y\n{},1.5\n",
        "time,tz,y\n{},Europe/Berlin,1.5\n",
        "time,UTC offset,y\n{},+02:00,1.5\n",
    ],
)
def test_a_zone_that_a_table_names_is_used_unless_the_option_gives_another(read, text):
    assert read(text.format("2023-07-18 23:00")) == UTC
    assert read(text.format("2023-07-18 21:00"), timezone="UTC") == UTC


def test_a_place_with_both_a_zone_and_a_fixed_offset_does_not_settle_its_times(read):
    text = "latitude,utc_offset_seconds,timezone\n52.5,7200,Europe/Berlin\n\ntime,y\n2023-07-18 23:00,1.5\n"
    with pytest.raises(fr.InputError, match="timezone="):
        read(text)
    assert read(text, timezone="UTC+2") == UTC


def test_an_empty_row_for_the_hour_that_the_clocks_skip_is_left_out():
    table = pd.DataFrame(
        {"time": pd.date_range("2024-03-31 01:00", periods=3, freq="h"), "y": [1.5, None, 2.5]}
    )
    found = fr.open_observation(table, timezone="Europe/Berlin")
    assert (found.time.dt.hour.values.tolist(), found.values.tolist()) == ([0, 1], [1.5, 2.5])
    with pytest.raises(fr.InputError, match="clock change"):
        fr.open_observation(table.fillna(2), timezone="Europe/Berlin")


def test_utc_needs_no_word(read):
    assert read("# timezone: GMT\n# COST TEST, UTC+0\ntime,tz,y\n2023-07-18 21:00,UTC,1.5\n") == UTC


def test_a_given_issue_time_has_its_sign():
    table = pd.DataFrame({"valid_time": ["2023-07-19 21:00"], "forecast": [1.0]})
    assert fr.open_forecast(table, issue_time="18 Jul 2023 23:00 GMT+2").cutoff.values[0] == UTC


@pytest.fixture
def read_netcdf(tmp_path):
    def time_of(zone, attrs, **options):
        time = ("time", [0], {"units": f"hours since 2023-07-18 23:00:00 {zone}".strip()})
        xr.Dataset({"y": ("time", [1.5])}, {"time": time}, attrs).to_netcdf(tmp_path / "a.nc")
        return fr.open_observation(tmp_path / "a.nc", **options).time.values[0]

    return time_of


@pytest.mark.parametrize(
    ("zone", "attrs"),
    [("+02:00", {"time_zone": "CEST"}), ("", {"timezone": "Europe/Berlin"}), ("", {"utc_offset": 2})],
)
def test_a_zone_that_a_netcdf_file_names_is_used(read_netcdf, zone, attrs):
    assert read_netcdf(zone, attrs) == UTC


def test_a_netcdf_file_that_is_written_again_is_not_shifted_twice(read_netcdf, tmp_path):
    read_netcdf("", {"timezone": "Europe/Berlin"})
    fr.write(fr.open_observation(tmp_path / "a.nc"), tmp_path / "b.nc")
    assert fr.open_observation(tmp_path / "b.nc").time.values[0] == UTC


@pytest.mark.filterwarnings("ignore:Parsed string:FutureWarning")  # pandas 2 names the zone too.
@pytest.mark.parametrize(("zone", "attrs"), [("CEST", {}), ("", {"time_zone": "CEST"})])
def test_an_unclear_zone_of_a_netcdf_file_is_refused_until_the_option_settles_it(read_netcdf, zone, attrs):
    with pytest.raises(fr.InputError, match=r"CEST.*timezone="):
        read_netcdf(zone, attrs)
    assert read_netcdf(zone, attrs, timezone="UTC+2") == UTC


@pytest.mark.filterwarnings("ignore:Parsed string:FutureWarning")
def test_an_offset_that_libraries_read_in_opposite_ways_is_refused(read_netcdf):
    with pytest.raises(fr.InputError, match=r"23:00:00 \+02:00"):
        read_netcdf("GMT+2", {})


def test_times_are_written_on_the_clock_that_was_given():
    table = pd.DataFrame({"time": ["2023-07-18 23:00"], "m1": 1.0, "m2": 2.0})
    written = fr.to_frame(fr.open_forecast(table, timezone="GMT+2"), layout="wide")
    assert str(written.time[0]) == "2023-07-18 23:00:00+02:00"


HOLIDAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta([3, 8, 19, 23, 34, 47, 52, 66, 71, 85], "D")


def holiday_load():
    """Runs for 23:00 UTC, which is the next day two hours east. They miss that a holiday takes 20 off."""
    rng, issued = np.random.default_rng(0), pd.date_range("2024-01-01", periods=88)
    is_holiday = (issued + pd.Timedelta("1D")).isin(HOLIDAYS)
    coords = {"time": issued, "lead_time": [pd.Timedelta("23h")], "member": range(5)}
    observation = xr.DataArray(rng.normal(100 - 20 * is_holiday), {"time": issued + pd.Timedelta("23h")})
    return xr.DataArray(rng.normal(100, 1, (88, 1, 5)), coords), observation, is_holiday


@pytest.mark.parametrize(("zone", "names"), [("UTC+2", {}), ("Africa/Johannesburg", {"holiday": "feast"})])
def test_a_list_of_holidays_stays_one_of_days_on_the_clock_of_the_fit(zone, names):
    forecast, observation, is_holiday = holiday_load()
    holidays = fr.open_covariates(pd.DataFrame({"date": HOLIDAYS, **names}), timezone=zone)
    model = fr.fit(forecast, observation, covariates=holidays, timezone=zone)
    median = model.predict(forecast, covariates=holidays, quantiles=[0.5])
    np.testing.assert_allclose(median.squeeze(), 100 - 20 * is_holiday, atol=4)


def test_a_covariate_of_every_day_is_moved_by_its_zone():
    table = pd.DataFrame({"time": pd.date_range("2024-01-02", periods=4), "price": [1.5, 2.5, 2.0, 3.0]})
    assert fr.open_covariates(table, timezone="UTC+2").time.values[0] == np.datetime64("2024-01-01T22:00")


def market(day, step="h", days=1):
    """The same rows on every day. Each value is its hour on the clock."""
    clock = pd.date_range(day, pd.Timestamp(day) + pd.Timedelta(days=days), freq=step, inclusive="left")
    return pd.DataFrame({"time": clock, "price": clock.hour + clock.minute / 60})


def hours_on_clock(times, zone):
    local = pd.DatetimeIndex(times, tz="UTC").tz_convert(zone)
    return (local.hour + local.minute / 60).tolist()


@pytest.mark.parametrize("step", ["h", "15min"])
@pytest.mark.parametrize(
    ("zone", "day", "hours"),
    [
        ("Europe/Berlin", "2024-03-31", 23),
        ("Europe/Berlin", "2024-10-27", 24),
        ("America/New_York", "2024-03-10", 23),
        ("America/New_York", "2024-11-03", 24),
    ],
)
def test_a_day_of_24_rows_keeps_each_value_at_its_hour(zone, day, hours, step, caplog):
    table = market(day, step)
    found = fr.open_observation(pd.concat([table.assign(site=name) for name in "ab"]), timezone=zone)
    assert found.sizes["time"] == hours * len(table) / 24
    assert found.sel(site="b").values.tolist() == hours_on_clock(found.time.values, zone)
    assert "the clocks" in caplog.text


@pytest.mark.parametrize("day", ["2024-03-30", "2024-10-26"])
@pytest.mark.parametrize("has_leads", [False, True])
def test_runs_of_24_rows_meet_their_own_hours(day, has_leads):
    prices = market(day, days=3)
    runs = prices.assign(issue_time=prices.time.dt.normalize() - pd.Timedelta("12h"))
    runs = runs.assign(lead_hours=prices.price + 12) if has_leads else runs
    forecast = fr.open_forecast(runs, timezone="Europe/Berlin")
    errors = fr.crps(forecast, fr.open_observation(prices, timezone="Europe/Berlin"))
    assert (errors.count(), errors.max()) == (71 if "-03-" in day else 72, 0)


@pytest.mark.parametrize("title", ["time", "time_utc"])
def test_times_that_state_utc_lose_no_row_to_the_option(title):
    table = market("2024-03-31")
    table[title] = table.pop("time").dt.tz_localize("UTC" if title == "time" else None)
    assert fr.open_observation(table, timezone="Europe/Berlin").values.tolist() == list(range(24))


def test_a_skipped_hour_that_stands_for_the_next_is_not_dropped():
    with pytest.raises(fr.InputError, match="clock change"):
        fr.open_observation(market("2024-03-31", days=2).drop(index=3), timezone="Europe/Berlin")


def test_hourly_runs_through_both_of_the_double_hours_are_not_merged():
    clock = pd.date_range("2024-10-26", periods=60, freq="h", tz="Europe/Berlin").tz_localize(None)
    table = pd.DataFrame({"issue_time": clock[:-1], "valid_time": clock[1:], "price": 1.5})
    with pytest.raises(fr.InputError, match="clock change"):
        fr.open_forecast(table, timezone="Europe/Berlin")


def test_a_day_may_end_at_24_00(read):
    assert read("time,y\n2023-07-18 24:00+03:00,1.5\n") == UTC
