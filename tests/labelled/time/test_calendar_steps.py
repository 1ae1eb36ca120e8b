"""Months, and days on a local clock."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal.labelled.time import durations

BERLIN = "Europe/Berlin"


def numbered(stamps):
    return xr.DataArray(np.arange(len(stamps), dtype=float), {"time": stamps})


def monthly(count=90, leads=(1,), seed=0):
    """A forecast whose errors persist, and its observation."""
    rng, months = np.random.default_rng(seed), pd.date_range("2010-01", periods=count + 6, freq="MS")
    coords = {"time": months[:count], "lead": ("lead", list(leads), {"units": "months"})}
    forecast = xr.DataArray(rng.normal(size=(count, len(leads), 5)), coords, ("time", "lead", "member"))
    return forecast, xr.DataArray(rng.normal(size=len(months)).cumsum(), {"time": months})


@pytest.mark.parametrize(
    "given",
    [
        "2MS",
        "2ME",
        "2 months",
        "P2M",
        pd.DateOffset(months=2),
        pd.offsets.MonthBegin(2),
        np.timedelta64(2, "M"),
    ],
)
def test_months_are_months(given):
    assert durations.parse(given, "it") == durations.Span(months=2)


@pytest.mark.parametrize(
    ("given", "months", "seconds"),
    [
        ("1YS", 12, 0),
        ("QS", 3, 0),
        ("2ms", 0, 0.002),
        ("PT2M", 0, 120),
        ("2min", 0, 120),
        (pd.offsets.Day(), 0, 86400),
    ],
)
def test_other_spans(given, months, seconds):
    assert durations.parse(given, "it") == durations.Span(months, seconds)


@pytest.mark.parametrize("given", ["2M", "1.5MS", "1D 2MS", "P1M2D", 2])
def test_what_could_be_months_or_not_is_refused(given):
    with pytest.raises(fr.InputError, match="2 months"):
        durations.parse(given, "it")


def assert_last_known(month, forecast, observation, **options):
    """The observation of that month changes the forecast of January 2017, and no later one does."""
    model = fr.fit(forecast[:70], observation, method="emos", adaptive=True, **options)
    run, month = forecast.sel(time="2017-01-01"), np.datetime64(month)
    usual, later, own = (
        model.predict(run, history=(forecast, observation + 2 * is_changed))
        for is_changed in (False, observation.time > month, observation.time == month)
    )
    assert later.equals(usual)
    assert not own.equals(usual)


def test_a_delay_in_months_hides_those_months():
    assert_last_known("2017-01", *monthly())
    assert_last_known("2016-11", *monthly(), observation_delay="2MS")


def test_a_month_is_not_known_until_it_has_ended():
    forecast, observation = monthly()
    seasonal = forecast.rename(lead="forecastMonth").assign_coords(forecastMonth=[2])
    assert_last_known("2016-12", seasonal, observation)
    starts = observation.indexes["time"]
    stated = observation.to_dataset(name="y").assign(b=(("time", "nv"), np.c_[starts, starts.shift(1)]))
    stated.time.attrs["bounds"] = "b"
    model = fr.fit(forecast[:70], stated, method="emos", adaptive=True)
    changed = stated.assign(y=stated.y + 2 * (stated.time == starts[84]))
    results = [model.predict(forecast[84], history=(forecast, each)) for each in (stated, changed)]
    xr.testing.assert_equal(*results)


def test_a_backtest_refits_by_calendar_months():
    forecast, observation = monthly(seed=1)
    options = {"method": "emos", "observation_delay": "2MS"}
    replayed = fr.backtest(
        forecast, observation, start="2016-01-01", refit_every="6MS", window="5YS", **options
    )
    past = forecast.sel(time=slice("2011-07", "2016-06"))
    model = fr.fit(past, observation.sel(time=slice(None, "2016-05")), **options)
    half = slice("2016-07", "2016-12")
    np.testing.assert_allclose(replayed.sel(time=half), model.predict(forecast.sel(time=half)))


@pytest.mark.parametrize("stamp", ["MS", "ME", "15th"])
@pytest.mark.parametrize("issue", ["MS", "ME", "15th"])
def test_a_monthly_table_has_one_lead_and_pairs_by_month(tmp_path, issue, stamp):
    def months(kind):
        firsts = pd.date_range("2023-12", periods=8, freq=kind.replace("15th", "MS"))
        return firsts + pd.Timedelta(days=14 * (kind == "15th"))

    pd.DataFrame({"cutoff": months(issue)[:-1], "ds": months(issue)[1:], "yhat": 1.0}).to_csv(
        tmp_path / "a.csv"
    )
    forecast = fr.open_forecast(tmp_path / "a.csv")
    assert forecast.lead_time.values.tolist() == [1]
    assert fr.pair(forecast, numbered(months(stamp))).values.ravel().tolist() == list(range(1, 8))


def one_file_each(folder, issues, valids):
    for k, (issue, valid) in enumerate(zip(issues, valids, strict=True)):
        (folder / f"{k}.csv").write_text(f"cutoff,ds,yhat\n{issue},{valid},1\n")
    return folder


@pytest.mark.parametrize(
    ("first", "step", "lead"),
    [("2023-01-30", pd.Timedelta("1D"), pd.Timedelta("28D")), ("2023-01-15", *[pd.DateOffset(months=1)] * 2)],
)
def test_a_folder_of_runs_shows_whether_its_lead_is_a_month(tmp_path, first, step, lead):
    issues = pd.date_range(first, periods=4, freq=step)
    forecast = fr.open_forecast(one_file_each(tmp_path, issues, issues + lead))
    days = numbered(pd.date_range("2023", periods=200))
    assert fr.pair(forecast, days).values.tolist() == days.sel(time=issues + lead).values[:, None].tolist()


def test_a_folder_of_runs_across_a_clock_change(tmp_path):
    days = pd.date_range("2024-03-29", periods=5, tz=BERLIN)
    forecast = fr.open_forecast(one_file_each(tmp_path, days[:-1], days[1:]))
    hours = numbered(pd.date_range(days[0], days[-1], freq="h"))
    assert fr.pair(forecast, hours).values.tolist() == [[24], [48], [71], [95]]


def test_a_monthly_tables_stated_days_are_its_valid_times(tmp_path):
    firsts = pd.date_range("2024", periods=4, freq="MS")
    pd.DataFrame({"cutoff": firsts, "ds": firsts + pd.offsets.MonthEnd(), "yhat": 1}).to_csv(
        tmp_path / "a.csv"
    )
    days = numbered(pd.date_range("2024", periods=200))
    assert fr.pair(fr.open_forecast(tmp_path / "a.csv"), days).values.tolist() == [[30], [59], [90], [120]]


def test_a_month_that_is_stamped_at_its_end_is_still_that_month():
    firsts = pd.date_range("2010", periods=5, freq="MS")
    truth = (
        numbered(firsts[1:]).to_dataset(name="y").assign(b=(("time", "nv"), np.c_[firsts[:-1], firsts[1:]]))
    )
    truth.time.attrs["bounds"] = "b"
    assert fr.pair(monthly(2, (0, 1))[0], truth).values.tolist() == [[0, 1], [1, 2]]


def test_a_lagged_start_has_the_next_month_as_its_first():
    coords = {"time": pd.to_datetime(["2015-12-17", "2016-01-01"]), "forecastMonth": [1], "number": [0]}
    months = numbered(pd.date_range("2015-12", periods=3, freq="MS"))
    assert fr.pair(xr.DataArray(np.zeros((2, 1, 1)), coords), months).values.tolist() == [[1], [1]]


@pytest.mark.parametrize("start", ["forecast_reference_time", "indexing_time"])
def test_forecast_month_one_is_the_start_month(tmp_path, start):
    coords = {start: pd.to_datetime(["2020-01-01", "2020-02-01"]), "forecastMonth": [1, 2], "number": [0, 1]}
    forecast = xr.DataArray(np.zeros((2, 2, 2)), coords, name="t2m")
    forecast.to_netcdf(tmp_path / "a.nc")
    truth = numbered(pd.date_range("2020-01", periods=4, freq="MS"))
    for each in (forecast, fr.open_forecast(tmp_path / "a.nc")):
        assert fr.pair(each, truth).values.tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize("calendar", ["360", "360_day", "standard"])
def test_months_since_a_date_open_and_pair(tmp_path, calendar):
    since = {"units": "months since 1960-01-01", "calendar": calendar}
    coords = {
        "S": ("S", np.float32([720, 721]), since | {"standard_name": "forecast_reference_time"}),
        "L": ("L", np.float32([0.5, 1.5]), {"units": "months", "standard_name": "forecast_period"}),
        "M": ("M", [1, 2], {"standard_name": "realization"}),
    }
    unused = ("other", [1.0], {"units": "fortnights since the flood"})
    xr.Dataset({"sst": (("S", "L", "M"), np.zeros((2, 2, 2))), "age": unused}, coords).to_netcdf(
        tmp_path / "a.nc"
    )
    middles = ("T", [720.5, 721.5, 722.5], since | {"standard_name": "time"})
    xr.Dataset({"sst": ("T", [0.0, 1, 2])}, {"T": middles}).to_netcdf(tmp_path / "b.nc")
    forecast = fr.open_forecast(tmp_path / "a.nc")
    assert forecast.S.dt.strftime("%Y-%m-%d").values.tolist() == ["2020-01-01", "2020-02-01"]
    for truth in (
        fr.open_observation(tmp_path / "b.nc"),
        numbered(pd.date_range("2020-01", periods=3, freq="MS")),
    ):
        assert fr.pair(forecast, truth).values.tolist() == [[0, 1], [1, 2]]


@pytest.mark.parametrize("has_offsets", [False, True])
@pytest.mark.parametrize(("step", "first"), [("D", "2024-03-28"), ("D", "2024-10-24"), ("MS", "2024-01-01")])
def test_steps_on_a_local_clock_are_one_lead_each(tmp_path, step, first, has_offsets):
    days = pd.date_range(first, periods=8, freq=step, tz=BERLIN)
    written = days if has_offsets else days.tz_localize(None)
    rows = [(written[k], written[k + lead], 1.0) for k in range(6) for lead in (1, 2)]
    pd.DataFrame(rows, columns=["cutoff", "ds", "yhat"]).to_csv(tmp_path / "a.csv", index=False)
    forecast = fr.open_forecast(tmp_path / "a.csv", timezone=None if has_offsets else BERLIN)
    hours = numbered(pd.date_range(days[0], days[-1], freq="h"))
    expected = hours.sel(time=days).values[[[k + 1, k + 2] for k in range(6)]]
    np.testing.assert_array_equal(fr.pair(forecast, hours), expected)
    for suffix in (".csv", ".nc"):
        fr.write(forecast, tmp_path / f"again{suffix}")
        np.testing.assert_array_equal(fr.pair(fr.open_forecast(tmp_path / f"again{suffix}"), hours), expected)


def test_leads_of_whole_days_find_a_daily_series_across_a_clock_change():
    days = pd.date_range("2024-03-28", periods=8, freq="D", tz=BERLIN)
    forecast = xr.DataArray(
        np.zeros((6, 1, 1)), {"time": days[:6], "lead": pd.to_timedelta(["2D"]), "member": [0]}
    )
    assert fr.pair(forecast, numbered(days)).values.ravel().tolist() == [2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("step", ["h", "15min"])
@pytest.mark.parametrize("order", ["by time", "by zone", "newest first"])
def test_the_hour_that_comes_twice_is_placed_by_its_order(tmp_path, step, order):
    instants = pd.date_range("2024-10-26 20:00", "2024-10-27 06:00", freq=step, tz="UTC")
    clock = instants.tz_convert(BERLIN).tz_localize(None)
    frame = pd.DataFrame(
        [(each, zone, k) for k, each in enumerate(clock) for zone in "ab"], columns=["time", "zone", "load"]
    )
    frame = {
        "by time": frame,
        "by zone": frame.sort_values("zone", kind="stable"),
        "newest first": frame[::-1],
    }[order]
    frame.to_csv(tmp_path / "a.csv", index=False)
    load = fr.open_observation(tmp_path / "a.csv", timezone=BERLIN)
    np.testing.assert_array_equal(load.time, instants.tz_localize(None))
    assert load.sel(zone="b").values.tolist() == list(range(len(clock)))


def test_runs_that_end_in_the_double_hour(tmp_path):
    runs = pd.date_range("2024-10-26 20:00", periods=3, freq="h", tz="UTC")
    rows = [(run, run + pd.Timedelta(hours=lead), lead) for run in runs for lead in range(1, 5)]
    frame = pd.DataFrame(rows, columns=["cutoff", "ds", "yhat"])
    for title in ("cutoff", "ds"):
        frame[title] = frame[title].dt.tz_convert(BERLIN).dt.tz_localize(None)
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert fr.open_forecast(tmp_path / "a.csv", timezone=BERLIN)[..., 0].values.tolist() == [[1, 2, 3, 4]] * 3


@pytest.mark.parametrize(
    "hours", [["01:00", "02:00", "03:00"], ["02:00", "02:00", "02:30", "02:30"], ["02:00"]]
)
def test_a_double_hour_that_the_order_does_not_place_is_refused(tmp_path, hours):
    (tmp_path / "a.csv").write_text("time,load\n" + "".join(f"2024-10-27 {hour},1\n" for hour in hours))
    with pytest.raises(fr.InputError, match="clock change"):
        fr.open_observation(tmp_path / "a.csv", timezone=BERLIN)


STARTS = pd.date_range("2020-01", periods=2, freq="MS")


def by_lead(name, leads, units=None, starts=STARTS):
    """Runs that hold 0 at their first lead, 1 at their second, and so on."""
    lead = xr.Variable(name, leads, {"units": units} if units else {})
    values = np.tile(np.arange(float(len(leads))), (len(starts), 1))
    return xr.DataArray(values, {"time": starts, name: lead})


def seasonal(starts=STARTS):
    return by_lead("forecastMonth", [1, 2, 3], starts=starts).expand_dims(member=1)


@pytest.mark.parametrize("truth", [by_lead("lead", [0, 1, 2], "months"), by_lead("lead", [1, 2, 3])])
def test_forecast_month_one_is_the_lead_of_no_months_or_the_plain_label_one(truth):
    assert fr.pair(seasonal(), truth).values.tolist() == [[0, 1, 2]] * 2


def test_a_lead_that_may_count_otherwise_than_a_forecast_month_is_refused_until_it_is_renamed():
    with pytest.raises(fr.InputError, match="'lead' has a 0 and no units"):
        fr.pair(seasonal(), by_lead("lead", [0, 1, 2]))
    truth = by_lead("lead", [1, 2, 3], "months")
    with pytest.raises(fr.InputError, match="from 0 or from 1"):
        fr.pair(seasonal(), truth)
    renamed = truth.rename(lead="forecastMonth")
    np.testing.assert_array_equal(fr.pair(seasonal(), renamed)[0], [0, 1, 2])
    later = renamed.assign_coords(forecastMonth=renamed.forecastMonth + 1)
    np.testing.assert_array_equal(fr.pair(seasonal(), later)[0], [np.nan, 0, 1])


@pytest.mark.parametrize(
    "call",
    [
        lambda a, b: fr.pair(a, b[0]),
        lambda a, b: fr.combine({"a": a, "b": b}),
        lambda a, b: fr.compare(a, b, xr.DataArray(0.0)),
        fr.energy_distance,
    ],
)
def test_after_a_lagged_start_a_forecast_month_is_no_lead_in_months(call):
    lagged = STARTS + pd.Timedelta("16D")
    other = by_lead("lead", [0, 1, 2], "months", lagged).expand_dims(member=1)
    with pytest.raises(fr.InputError, match=r"different months.*2020-01-17"):
        call(seasonal(lagged), other)


@pytest.mark.parametrize("is_swapped", [False, True])
@pytest.mark.parametrize(
    "first",
    [by_lead("forecastMonth", [1, 13, 25]), by_lead("lead", [0, 1, 2], "years")],
    ids=["month", "year"],
)
def test_ensembles_are_combined_and_compared_by_month_however_they_count(first, is_swapped):
    both = [each.expand_dims(member=1) for each in (first, by_lead("lead", [0, 12, 24], "months"))]
    a, b = both[::-1] if is_swapped else both
    combined = fr.combine({"a": a, "b": b})
    assert combined.isel(time=0).values.tolist() == [[0, 1, 2]] * 2
    assert combined[a.dims[-1]].variable.identical(a[a.dims[-1]].variable)
    assert fr.energy_distance(a, b).values.tolist() == [[0, 0, 0]] * 2


def test_one_selected_lead_in_months_counts_from_zero():
    second = by_lead("lead", [0, 1, 2], "months").isel(lead=1)
    np.testing.assert_array_equal(fr.pair(seasonal(), second)[0], [np.nan, 1, np.nan])
