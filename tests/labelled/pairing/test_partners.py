"""Which observation a case gets, and what is said when it gets none or a doubtful one."""

import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import forecast_recal as fr
from forecast_recal.cli import main

HOUR = pd.Timedelta("1h")
DAYS = pd.date_range("2024-01-01", periods=6)


def daily(stamp, start=0, method="mean", members=False):
    """A Dataset that holds each day's number. Its periods `start`, and are stamped, at these hours."""
    first = DAYS + start * HOUR
    values = xr.DataArray(np.arange(6.0), dims="time", attrs={"cell_methods": f"area: mean time: {method}"})
    dataset = xr.Dataset(
        {
            "y": values.expand_dims(member=2) if members else values,
            "b": (("time", "nv"), np.c_[first, first + 24 * HOUR]),
        },
        {"time": ("time", DAYS + stamp * HOUR, {"bounds": "b"})},
    )
    return dataset


@pytest.mark.parametrize("ours", [0, 12, 24])
@pytest.mark.parametrize("theirs", [0, 12, 24])
def test_periods_decide_and_a_shift_that_aligns_their_stamps_does_no_harm(ours, theirs):
    forecast, observation = daily(ours, members=True), daily(theirs)
    assert fr.pair(forecast, observation).y.values.tolist() == list(range(6))
    assert fr.pair(forecast, observation, shift=f"{ours - theirs}h").y.values.tolist() == list(range(6))


def test_days_that_start_at_other_hours_are_refused():
    with pytest.raises(fr.InputError, match=r"from 2024-01-01T00:00.*from 2024-01-01T06:00"):
        fr.pair(daily(12, members=True), daily(12, start=6))
    with pytest.raises(fr.InputError, match=r"from 2024-01-06T00:00.*from 2024-01-06T06:00") as refusal:
        fr.pair(daily(0, members=True), daily(6, start=6))
    assert "shift" not in str(refusal.value)


def test_one_gauge_reading_over_two_days_is_left_out(caplog):
    observation = daily(24, method="sum")
    observation["b"][3, 0] = observation["b"][2, 0]
    paired = fr.pair(daily(24, method="sum", members=True), observation.drop_isel(time=2))
    np.testing.assert_array_equal(paired.y, [0, 1, np.nan, np.nan, 4, 5])
    assert re.search(r"sum over 1 day.*sum over 2 days.*1 of 6", caplog.text)


def test_a_model_and_a_comparison_refuse_another_period(weather):
    forecast, observation = weather
    leads = forecast.lead_time.values

    def over(starts):
        dataset = forecast.assign_attrs(cell_methods="time: sum").to_dataset(name="y")
        dataset = dataset.assign(b=(("lead_time", "nv"), np.c_[starts, leads]))
        return dataset.assign_coords(lead_time=dataset.lead_time.assign_attrs(bounds="b"))

    by_day, since_start = over(leads - np.timedelta64(1, "D")), over(0 * leads)
    model = fr.fit(by_day, observation, method="emos")
    named = "sum over 1 day.*sum over 2 days"
    with pytest.raises(fr.InputError, match=named):
        model.predict(since_start)
    with pytest.raises(fr.InputError, match=named):
        fr.combine({"a": by_day, "b": since_start})
    with pytest.raises(fr.InputError, match="where the forecast 'b' has the sum over 2 days"):
        fr.evaluate({"a": by_day, "b": since_start}, fr.pair(forecast, observation))


def by_run(hours, steps):
    """A truth that holds the hours since the first day."""
    runs, steps = DAYS[0] + pd.to_timedelta(hours, "h"), pd.to_timedelta(steps, "h")
    truth = xr.DataArray(np.zeros((len(runs), len(steps))), {"time": runs, "step": steps})
    return truth.copy(data=(truth.time + truth.step - DAYS[0].to_numpy()) / HOUR.to_numpy())


@pytest.mark.parametrize("hour", [0, 6])
@pytest.mark.parametrize("lazy", [False, True])
def test_a_truth_by_run_and_step_pairs_on_valid_time(hour, lazy):
    truth = by_run(range(6, 100, 12), range(1, 13)).expand_dims(station=["a", "b"])
    forecast = by_run([hour, hour + 24], [9, 12, 30]).expand_dims(station=["b"], member=2)
    paired = fr.pair(forecast, truth.chunk(time=3) if lazy else truth)
    np.testing.assert_array_equal(paired, forecast.isel(member=0))


def test_runs_that_overlap_are_refused_without_advice_to_shift():
    with pytest.raises(fr.InputError, match="one value for each") as refusal:
        fr.pair(by_run([0, 24], [12]).expand_dims(member=2), by_run([6, 18], range(1, 19)))
    assert "shift" not in str(refusal.value)


def test_a_covariate_is_never_taken_from_another_run():
    forecast = by_run([0, 24], [12]).expand_dims(member=2)
    with pytest.raises(fr.InputError, match="No issue time in common"):
        fr.fit(forecast, forecast[0], covariates=by_run([6, 18, 30], range(1, 13)).rename("cloud"))


def test_advice_to_shift_says_what_each_direction_pairs():
    forecast = xr.DataArray(np.zeros((6, 1)), {"time": DAYS, "member": [0]})
    noons = xr.DataArray(np.arange(6.0), {"time": DAYS + 12 * HOUR})
    with pytest.raises(
        fr.InputError, match=r'of 2024-01-01T12:00 is .* 2024-01-02T00:00 .*"12h".*01-02T12:00.* -12h'
    ):
        fr.pair(forecast, noons)


def test_times_that_are_stamped_a_little_off_count_as_not_observed(weather):
    forecast, observation = weather
    early = observation.assign_coords(
        time=observation.time - (np.arange(observation.time.size) > 99) * np.timedelta64(10, "m")
    )
    np.testing.assert_array_equal(fr.crps(forecast, early), fr.crps(forecast, observation[:100]))


@pytest.mark.parametrize("padded", [["ULM  ", "BONN "], [b"ULM  ", b"BONN\0"], [" ULM", "BONN"]])
def test_padding_is_no_part_of_an_identifier(weather, padded):
    forecast, observation = (each.assign_coords(station=["ULM", "BONN"]) for each in weather)
    expected = fr.crps(forecast, observation)
    np.testing.assert_array_equal(fr.crps(forecast.assign_coords(station=padded), observation), expected)
    np.testing.assert_array_equal(fr.crps(forecast, observation.assign_coords(station=padded)), expected)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["Köln", "a"], ["KOLN", "a"]),
        (["01001", "10384"], [1001, 10384]),
        (["St. Gallen", "a"], ["st_gallen", "a"]),
    ],
)
def test_another_spelling_is_refused_with_an_example(weather, ours, theirs):
    forecast, observation = weather
    with pytest.raises(fr.InputError, match=f"as in '{ours[0]}' and '{theirs[0]}'"):
        fr.crps(forecast.assign_coords(station=ours), observation.assign_coords(station=theirs))


@pytest.mark.parametrize("command", ["score", "fit --method emos -o m.nc"])
def test_commands_count_what_finds_no_partner(weather, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    fr.write(weather[0].isel(lead_time=[0]).assign_coords(station=["a", "b"]), "a.nc")
    fr.write(weather[1][:191].assign_coords(station=["a", "c"]), "b.nc")
    lacking = int((~(weather[0].time + weather[0].lead_time[0]).isin(weather[1].time[:191])).sum())
    said = CliRunner().invoke(main, [*command.split(), "a.nc", "b.nc"]).stderr
    assert f"{lacking} of the forecast's 200 entries of time" in said
    assert "1 of the forecast's 2 entries of station are not in the observation, first station='b'" in said
    assert "not in the forecast, first station='c'" in said


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("mb", "hPa"),
        ("millibar", "hpa"),
        ("kt", "knots"),
        ("gpm", "m"),
        ("m s**-1", "m/s"),
        ("deg C", "Celsius"),
        ("m s**-1", "meters per second"),
        ("m.s-1", "m/s"),
        ("W/m²", "W m-2"),
        ("kg/(m2 s)", "kg m-2 s-1"),
        ("m3 s-1", "m^3/s"),
        ("1e+06 W", "Megawatts"),
        ("MW h", "MWh"),
        ("%", "0.01"),
        ("degrees_Kelvin", "K"),
        ("µg/m3", "ug m-3"),
        ("ppbv", "1e-9"),
        ("€/MWh", "EUR / MWh"),
    ],
)
def test_equal_units_pass(weather, ours, theirs):
    forecast, observation = weather
    assert fr.crps(forecast.assign_attrs(units=ours), observation.assign_attrs(units=theirs)).notnull().any()


def test_percentiles_get_no_advice_to_take_sites_as_members():
    forecast = xr.DataArray(np.zeros((3, 2)), {"percentile": [10, 50, 90], "spot_index": [0, 1]})
    assert fr.crps(forecast, forecast[0]).dims == ("spot_index",)
    with pytest.raises(fr.InputError, match='"member": "NAME"'):
        fr.crps(forecast.isel(percentile=0, drop=True), forecast[0])


def advised_shifts(forecast, observation, **options):
    with pytest.raises(fr.InputError, match="offset") as refusal:
        fr.pair(forecast, observation, **options)
    assert "round" not in str(refusal.value)
    return re.findall(r'(?:shift="|shift by )([^". ]+)', str(refusal.value))


@pytest.mark.parametrize("early", ["7min", "-10min", "1h 1s", "1ms", "11h 59min 59.25s"])
@pytest.mark.parametrize("tried", [None, "20min", np.timedelta64(-5, "s")], ids=str)
def test_each_advised_shift_pairs_exactly_also_after_a_wrong_one(early, tried):
    forecast = xr.DataArray(np.zeros((6, 1)), {"time": DAYS, "member": [0]})
    station = xr.DataArray(np.arange(6.0), {"time": DAYS - pd.Timedelta(early)})
    paired = [
        fr.pair(forecast, station, shift=each) for each in advised_shifts(forecast, station, shift=tried)
    ]
    assert [0, 1, 2, 3, 4, 5] in [each.values.tolist() for each in paired]
    assert abs(paired[0] - paired[1]).values[1:-1].tolist() == [1] * 4


def test_rounding_is_advised_where_a_shift_would_pair_only_some_of_the_times():
    forecast = xr.DataArray(np.zeros((6, 1)), {"time": DAYS, "member": [0]})
    station = xr.DataArray(np.arange(6.0), {"time": DAYS - pd.to_timedelta([7, 7, 9, 7, 4, 7], "min")})
    with pytest.raises(fr.InputError, match=r"dt\.round"):
        fr.pair(forecast, station)
    rounded = station.assign_coords(time=station.time.dt.round("h"))
    assert fr.pair(forecast, rounded).values.tolist() == [0, 1, 2, 3, 4, 5]
