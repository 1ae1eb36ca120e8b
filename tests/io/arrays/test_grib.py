"""GRIB files, simulated from the samples of ecCodes."""

import json
import re

import eccodes
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import forecast_recal as fr
from forecast_recal.cli import main

HOUR = np.timedelta64(1, "h")
GRID = {
    "Ni": 2,
    "Nj": 2,
    "latitudeOfFirstGridPointInDegrees": 51,
    "latitudeOfLastGridPointInDegrees": 50,
    "longitudeOfFirstGridPointInDegrees": 8,
    "longitudeOfLastGridPointInDegrees": 9,
    "iDirectionIncrementInDegrees": 1,
    "jDirectionIncrementInDegrees": 1,
}


def message(value, step, number=1, name="2t", kind=None, date=20240101, time=0, **keys):
    """One field. A `step` such as "0-6" is a range, of the `kind` accum unless another is given."""
    handle = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2")
    is_range = "-" in str(step)
    template = (8 if is_range else 0) if number is None else (11 if is_range else 1)
    settings = {**GRID, "productDefinitionTemplateNumber": template, "dataDate": date, "dataTime": time}
    settings |= {"shortName": name} | ({"stepType": kind or "accum"} if is_range else {})
    settings |= {"stepRange": str(step)} | ({} if number is None else {"number": number}) | keys
    for key, each in settings.items():
        eccodes.codes_set(handle, key, each)
    eccodes.codes_set_values(handle, np.full(4, float(value)))
    encoded = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return encoded


def save(path, *messages):
    path.write_bytes(b"".join(messages))
    return path


def rain(path, *ranges):
    """A perfect forecast of one unit an hour."""
    fields = [message(b - a, f"{a}-{b}", number, "tp") for a, b in ranges for number in (1, 2)]
    return fr.open_forecast(save(path, *fields))


def threshold(path, hours, method="sum", stamp=1):
    ends = pd.date_range("2024-01-01", periods=8, freq=f"{hours}h")
    bounds = np.stack([ends - hours * HOUR, ends], axis=1)
    totals = ("time", np.full(8, float(hours)), {"cell_methods": f"time: {method}"})
    time = ("time", bounds[:, stamp], {"bounds": "time_bnds"})
    dataset = xr.Dataset({"rain": totals, "time_bnds": (("time", "nv"), bounds)}, {"time": time})
    dataset.to_netcdf(path, encoding={"time": {"units": "hours since 2024-01-01"}})
    return fr.open_observation(path)


@pytest.mark.parametrize(
    ("ranges", "hours", "named"),
    [
        (
            [(0, 3), (0, 6), (6, 9), (6, 12)],
            3,
            "6 hours, from 2024-01-01T00:00.*3 hours, from 2024-01-01T03:00",
        ),
        ([(0, 6), (0, 12), (0, 18)], 6, "sum over 12 hours.*sum over 6 hours"),
    ],
)
def test_sums_over_other_periods_are_refused_with_both(tmp_path, ranges, hours, named):
    forecast, observation = rain(tmp_path / "a.grib2", *ranges), threshold(tmp_path / "b.nc", hours)
    for call in (fr.crps, fr.fit, fr.evaluate):
        with pytest.raises(fr.InputError, match=named):
            call(forecast, observation)
    assert (fr.crps(forecast.isel(step=0), observation) == 0).all()


@pytest.mark.parametrize("stamp", [0, 1])
def test_equal_periods_pair_wherever_they_are_stamped(tmp_path, stamp):
    forecast = rain(tmp_path / "a.grib2", (0, 0), (0, 6), (6, 12))
    observation = threshold(tmp_path / "b.nc", 6, stamp=stamp)
    paired = fr.pair(forecast, observation.copy(data=np.arange(8.0)))
    np.testing.assert_array_equal(paired[:, 0, 0], [np.nan, 1, 2])


def test_a_maximum_against_a_mean_is_refused(tmp_path):
    forecast = fr.open_forecast(save(tmp_path / "a.grib2", message(1, "0-6", kind="max")))
    with pytest.raises(fr.InputError, match=r"maximum over 6 hours.*mean over 6 hours"):
        fr.crps(forecast, threshold(tmp_path / "b.nc", 6, "mean"))
    assert (fr.crps(forecast, threshold(tmp_path / "b.nc", 6, "maximum")) == 5).all()


def test_totals_since_the_start_against_a_finer_series_of_no_stated_period_are_refused(tmp_path):
    plain = threshold(tmp_path / "b.nc", 6).drop_attrs().reset_coords(drop=True)
    totals = rain(tmp_path / "a.grib2", (0, 6), (0, 12))
    with pytest.raises(fr.InputError, match=r"sum over 12 hours.*every 6 hours.*deaccumulate"):
        fr.crps(totals, plain)
    assert (fr.crps(fr.deaccumulate(totals), plain) == 0).all()


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".csv", ".parquet"])
def test_the_period_survives_writing(tmp_path, suffix):
    fr.write(rain(tmp_path / "a.grib2", (0, 6), (0, 12)), path := tmp_path / f"out{suffix}")
    with pytest.raises(fr.InputError, match=r"over 12 hours.*over 6 hours"):
        fr.crps(fr.open_forecast(path), threshold(tmp_path / "b.nc", 6))
    if suffix == ".nc":
        stored = xr.load_dataset(path, decode_cf=False)
        assert stored.step.attrs["units"] == "hours"
        assert stored[stored.step.attrs["bounds"]].values.tolist() == [[0, 6], [0, 12]]
        assert stored.tp.attrs["cell_methods"] == "step: sum"


def test_a_truth_by_run_and_step_pairs_on_valid_time(tmp_path):
    fields = [
        message(hour + step, f"{step - 1}-{step}", None, "tp", time=100 * hour)
        for hour in (6, 18)
        for step in range(1, 13)
    ]
    truth = fr.open_observation(save(tmp_path / "truth.grib2", *fields))
    forecast = rain(tmp_path / "a.grib2", (2, 3), (8, 9), (23, 24))
    np.testing.assert_array_equal(fr.pair(forecast, truth)[:, 0, 0], [np.nan, 9, 24])


def test_gefs_names_and_a_control_without_a_number(tmp_path, caplog):
    for name, number in (("gec00", None), ("gep01", 1), ("gep02", 2)):
        for step in (6, 12):
            field = message(step + (number or 0), f"{step - 6}-{step}", number, "tp")
            save(tmp_path / f"{name}.t00z.pgrb2a.0p50.f{step:03}", field)
    (tmp_path / "gep01.t00z.pgrb2a.0p50.f006.idx").write_text("1:0:d=2024010100")
    for paths in (tmp_path, tmp_path / "ge*"):
        forecast = fr.open_forecast(paths).isel(latitude=0, longitude=0).transpose("step", "number")
        assert forecast.values.tolist() == [[6, 7, 8], [12, 13, 14]]
        assert (forecast.step_bnds_0 / HOUR).values.tolist() == [0, 6]
    assert not caplog.messages


def test_a_control_without_a_number_in_the_same_file(tmp_path):
    path = save(tmp_path / "a.grib2", message(5, 6, None), message(6, 6, 1), message(7, 6, 2))
    assert fr.open_forecast(path).isel(latitude=0, longitude=0).values.tolist() == [5, 6, 7]


def test_a_mean_of_the_members_is_no_control(tmp_path):
    save(tmp_path / "geavg.f006", message(5, 6, None, productDefinitionTemplateNumber=2))
    save(tmp_path / "gep01.f006", message(6, 6, 1))
    with pytest.raises(fr.InputError, match=r"geavg.*mean or spread"):
        fr.open_forecast(tmp_path)


@pytest.mark.parametrize(
    ("key", "first", "second"),
    [("generatingProcessIdentifier", 1, 2), ("centre", "ecmf", "edzw"), ("stepRange", "0-12", "6-12")],
)
def test_two_messages_for_one_field_are_told_apart_by_where(tmp_path, key, first, second):
    fields = [message(value, "0-12", name="tp", **{key: own}) for value, own in ((1, first), (2, second))]
    path = save(tmp_path / "a.grib2", *fields)
    if key == "centre":
        path = save(path, *(message(value, 6, centre=own) for value, own in ((1, first), (2, second))))
    with pytest.raises(fr.InputError, match=f'two messages.*where={{"{key}": "?{first}'):
        fr.open_forecast(path)
    assert (fr.open_forecast(path, where={key: second}) == 2).all()


def test_a_repeated_message_counts_once_unless_its_values_differ(tmp_path):
    assert (fr.open_forecast(save(tmp_path / "a.grib2", message(1, 6), message(1, 6))) == 1).all()
    with pytest.raises(fr.InputError, match="different values"):
        fr.open_forecast(save(tmp_path / "a.grib2", message(1, 6), message(2, 6)))


def test_one_name_on_two_level_types(tmp_path):
    aloft = message(250, 6, name="t", typeOfLevel="isobaricInhPa", level=500)
    path = save(tmp_path / "a.grib2", aloft, message(280, 6, name="t"), message(3, 6, name="10u"))
    with pytest.raises(fr.InputError, match=r"level types.*where="):
        fr.open_forecast(path, "t")
    assert (fr.open_forecast(path, "u10") == 3).all()
    assert (fr.open_forecast(path, where={"typeOfLevel": "isobaricInhPa", "level": 500}) == 250).all()
    with pytest.raises(fr.InputError, match="Nothing in"):
        fr.open_forecast(path, where={"typeOfLevel": "tropopause"})
    (tmp_path / "b.csv").write_text("time,t\n2024-01-01 06:00,279\n")
    arguments = [str(path), str(tmp_path / "b.csv"), "--where", "typeOfLevel=surface", "--forecast-var", "t"]
    assert CliRunner().invoke(main, ["score", *arguments, "-o", str(tmp_path / "c.csv")]).exit_code == 0
    assert pd.read_csv(tmp_path / "c.csv").filter(like="crps").iloc[0, 0] == 1


@pytest.mark.parametrize("order", ["step", "member", "run"])
def test_a_file_cut_between_messages_lacks_a_member_and_gets_a_note(tmp_path, caplog, order):
    fields = {
        "step": [message(1, step, number) for step in (6, 12) for number in (1, 2, 3)],
        "member": [message(1, step, number) for number in (1, 2, 3) for step in (6, 12)],
        "run": [message(1, 6, number, time=time) for time in (0, 1200) for number in (1, 2, 3)],
    }[order]
    assert fr.open_forecast(save(tmp_path / "whole.grib2", *fields)).notnull().all()
    assert not caplog.messages
    cut = fr.open_forecast(save(tmp_path / "cut.grib2", *fields[:-1]))
    assert cut.isnull().sum("number").isel(latitude=0, longitude=0).values.tolist() == [0, 1]
    assert "2 of 3 members" in caplog.text


def test_a_lagged_monthly_ensemble_pairs_with_its_own_months(data_dir, tmp_path):
    path = data_dir / "producers" / "grib" / "forecast_monthly_ukmo.grib"
    forecast = fr.open_forecast(path)
    options = {"indexpath": "", "time_dims": ("indexing_time", "forecastMonth")}
    np.testing.assert_array_equal(forecast, xr.load_dataarray(path, engine="cfgrib", backend_kwargs=options))
    assert forecast.notnull().all()
    months = xr.DataArray(np.arange(1.0, 7), {"time": pd.date_range("2016-01", periods=6, freq="MS")})
    months = months.assign_attrs(units="K")
    for suffix in (".nc", ".csv"):
        fr.write(forecast, tmp_path / f"again{suffix}")
        paired = fr.pair(fr.open_forecast(tmp_path / f"again{suffix}"), months).isel(latitude=0, longitude=0)
        assert paired.transpose("time", ...).values.tolist() == [[1, 2, 3], [2, 3, 4]]


def test_a_forecast_that_the_user_has_differenced_is_refused_until_its_old_bounds_are_dropped(tmp_path):
    by_step = rain(tmp_path / "a.grib2", (0, 6), (0, 12), (0, 18)).diff("step")
    observation = threshold(tmp_path / "b.nc", 6)
    with pytest.raises(fr.InputError, match=r"drop_vars\(\['step_bnds_0', 'step_bnds_1'\]\)"):
        fr.crps(by_step, observation)
    assert (fr.crps(by_step.drop_vars(["step_bnds_0", "step_bnds_1"]), observation) == 0).all()


def test_a_forecast_without_its_step_range_is_refused_beside_sums(tmp_path):
    observation = threshold(tmp_path / "b.nc", 6)
    rain(path := tmp_path / "a.grib2", (0, 6), (0, 12))
    with pytest.raises(fr.InputError, match="open_forecast"):
        fr.crps(xr.load_dataarray(path, engine="cfgrib", indexpath="", decode_timedelta=True), observation)
    with pytest.raises(fr.InputError, match=r"at an instant.*sum over 6 hours"):
        fr.crps(fr.open_forecast(save(path, message(1, 6))), observation)


def test_members_over_different_periods_are_refused(tmp_path):
    paths = [
        save(tmp_path / f"{k}.grib2", message(1, step, k, "tp")) for k, step in enumerate(["0-6", "3-6"])
    ]
    with pytest.raises(fr.InputError, match=r"'number'.*3 hours.*6 hours"):
        fr.crps(fr.open_forecast(paths), threshold(tmp_path / "b.nc", 6))


HOURS, DAYS, MONTHS, YEARS = 1, 2, 3, 4  # GRIB's codes


def by_calendar(value, start, length=None, units=(MONTHS, MONTHS), **keys):
    steps = {"indicatorOfUnitOfTimeRange": units[0], "forecastTime": start}
    if length is not None:
        steps |= {"indicatorOfUnitForTimeRange": units[1], "lengthOfTimeRange": length}
    return message(value, 0 if length is None else "0-6", **keys, **steps)


def valid_days(forecast):
    days = pd.date_range("2023", "2027")
    found = fr.pair(forecast, xr.DataArray(np.arange(len(days)), {"time": days}))
    return days[found[..., 0, 0].values.astype(int).ravel()].strftime("%Y-%m-%d").tolist()


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        (MONTHS, ["2023-02-01", "2023-03-01", "2024-03-01", "2024-04-01"]),
        (YEARS, ["2024-01-01", "2025-01-01", "2025-02-01", "2026-02-01"]),
    ],
)
@pytest.mark.parametrize("together", [True, False])
def test_steps_in_months_and_years_follow_the_calendar(tmp_path, unit, expected, together):
    fields = [
        by_calendar(1, step, units=[unit], date=date) for date in (20230101, 20240201) for step in (1, 2)
    ]
    for k, each in enumerate([b"".join(fields)] if together else fields):
        save(tmp_path / f"{k}.grib2", each)
    assert valid_days(fr.open_forecast(tmp_path)) == expected


def test_steps_in_months_beside_others_keep_their_days(tmp_path):
    path = save(tmp_path / "a.grib2", message(1, 24), by_calendar(1, 1), by_calendar(1, 3))
    assert valid_days(fr.open_forecast(path)) == ["2024-01-02", "2024-02-01", "2024-04-01"]


def test_steps_in_months_of_the_first_edition(tmp_path):
    handle = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib1")
    for key, each in {"dataDate": 20230101, "dataTime": 0, "unitOfTimeRange": MONTHS, "P1": 2}.items():
        eccodes.codes_set(handle, key, each)
    path = save(tmp_path / "a.grib", eccodes.codes_get_message(handle))
    eccodes.codes_release(handle)
    assert valid_days(fr.open_forecast(path)) == ["2023-03-01"]


@pytest.mark.parametrize(("unit", "starts"), [(MONTHS, [0, 1, 2]), (DAYS, [0, 31, 60])])
@pytest.mark.parametrize("has_bounds", [True, False])
def test_monthly_means_pair_with_their_own_months(tmp_path, unit, starts, has_bounds):
    fields = [by_calendar(k, start, 1, (unit, MONTHS), kind="avg") for k, start in enumerate(starts)]
    forecast = fr.open_forecast(save(tmp_path / "a.grib2", *fields))
    edges = pd.date_range("2024-01", periods=7, freq="MS")
    months = xr.Dataset({"t": ("time", np.arange(6.0), {"units": "K"})}, {"time": edges[:-1]})
    if has_bounds:
        months["bounds"] = (("time", "nv"), np.stack([edges[:-1], edges[1:]], axis=1))
        months = months.assign_coords(time=("time", edges[1:], {"bounds": "bounds"}))
    assert (fr.crps(forecast, months) == 0).all()
    fr.write(forecast, tmp_path / "a.nc")
    assert (fr.crps(fr.open_forecast(tmp_path / "a.nc"), months) == 0).all()


def test_totals_over_months_are_deaccumulated(tmp_path):
    fields = [by_calendar(total, 0, k + 1, name="tp") for k, total in enumerate([1, 3, 7])]
    amounts = fr.deaccumulate(fr.open_forecast(save(tmp_path / "a.grib2", *fields)))
    months = xr.DataArray([1.0, 2, 4], {"time": pd.date_range("2024-01", periods=3, freq="MS")})
    assert fr.crps(amounts, months)[:, 0, 0].values.tolist() == [0, 0, 0]


def product(value, template, **keys):
    return message(value, 6, None, productDefinitionTemplateNumber=template, **keys)


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    ("template", "keys"),
    [(3, {}), (5, {}), (6, {"percentileValue": 90}), (7, {}), (86, {"totalNumberOfQuantiles": 4})],
)
def test_other_products_never_join_the_members(tmp_path, together, template, keys):
    fields = [product(35, template, **keys), message(280, 6, 1), message(281, 6, 2)]
    for k, each in enumerate([b"".join(fields)] if together else fields):
        save(tmp_path / f"{k}.grib2", each)
    assert fr.open_forecast(tmp_path, "t2m").isel(latitude=0, longitude=0).values.tolist() == [280, 281]


def test_a_probability_is_in_percent(tmp_path):
    found = fr.open_forecast(save(tmp_path / "a.grib2", product(35, 5)))
    assert (found.name, found.units, found.max()) == ("t2m_probability", "%", 35)
    with pytest.raises(fr.InputError, match="'%'"):
        fr.crps(found, xr.DataArray(280.0, attrs={"units": "K"}))
    limits = [product(35, 5, scaleFactorOfLowerLimit=0, scaledValueOfLowerLimit=k) for k in (273, 283)]
    with pytest.raises(fr.InputError, match=r'where=\{"lowerLimit": 273'):
        fr.open_forecast(save(tmp_path / "a.grib2", *limits))


@pytest.mark.parametrize("together", [True, False])
def test_percentiles_are_a_quantile_forecast(tmp_path, together):
    fields = [message(5, 6, None), *(product(270 + k / 10, 6, percentileValue=k) for k in (90, 10, 50))]
    for k, each in enumerate([b"".join(fields)] if together else fields):
        save(tmp_path / f"{k}.grib2", each)
    forecast = fr.open_forecast(tmp_path).isel(latitude=0, longitude=0)
    np.testing.assert_allclose(fr.quantile_score(forecast, 275.0), [0.4, 0, 0.4])


def save_apart(folder, fields, together):
    for k, each in enumerate([b"".join(fields)] if together else fields):
        save(folder / f"{k}.grib2", each)


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize("steps", [(6, 6, 6), (6, 12, 18)])
def test_parameters_without_names_are_refused_until_one_is_chosen(tmp_path, together, steps):
    codes = [(0, 250), (0, 251), (1, 250)]
    fields = [
        message(value, step, parameterCategory=category, parameterNumber=number)
        for value, (step, (category, number)) in enumerate(zip(steps, codes, strict=True), 1)
    ]
    (folder := tmp_path / "run").mkdir()
    save_apart(folder, [*fields, message(280, 6)], together)
    assert (fr.open_forecast(folder, "t2m") == 280).all()
    with pytest.raises(fr.InputError, match="no name") as refusal:
        fr.open_forecast(folder, "unknown")
    where = json.loads(re.search(r"where=(\{.*\})", str(refusal.value))[1])
    assert np.unique(fr.open_forecast(folder, "unknown", where=where)).tolist() == [1]
    (tmp_path / "b.csv").write_text("time,y\n2024-01-01 06:00,5\n")
    flags = re.search(r"--where.*\d", refusal.value.with_flags())[0].split()
    arguments = [str(folder), str(tmp_path / "b.csv"), *flags, "-o", str(tmp_path / "c.csv")]
    assert CliRunner().invoke(main, ["score", *arguments]).exit_code == 0
    assert pd.read_csv(tmp_path / "c.csv").filter(like="crps").iloc[0, 0] == 4


def test_parameters_of_the_first_edition_without_names_are_told_apart(tmp_path):
    def field(code, step):
        handle = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib1")
        for key, each in {"table2Version": 99, "indicatorOfParameter": code, "step": step}.items():
            eccodes.codes_set(handle, key, each)
        encoded = eccodes.codes_get_message(handle)
        eccodes.codes_release(handle)
        return encoded

    path = save(tmp_path / "a.grib", field(3, 6), field(3, 12), field(4, 18))
    with pytest.raises(fr.InputError, match=r'where=\{"indicatorOfParameter": 3\}'):
        fr.open_forecast(path)
    assert (fr.open_forecast(path, where={"indicatorOfParameter": 3}).step / HOUR).values.tolist() == [6, 12]


CONTROL, NEGATIVE, POSITIVE = 1, 2, 3  # WMO's code table 4.6


@pytest.mark.parametrize("together", [True, False])
@pytest.mark.parametrize(
    "members",
    [
        {0: (CONTROL, 0), -1: (NEGATIVE, 1), 1: (POSITIVE, 1), -2: (NEGATIVE, 2), 2: (POSITIVE, 2)},
        {-1: (NEGATIVE, 0), 0: (POSITIVE, 0), -2: (NEGATIVE, 1), 1: (POSITIVE, 1)},
        {0: (CONTROL, 0), 1: (NEGATIVE, 1), 2: (POSITIVE, 2), 3: (NEGATIVE, 3)},
    ],
)
def test_perturbations_that_share_a_number_are_told_apart_by_its_sign(tmp_path, caplog, together, members):
    fields = [
        message(step * label, step, number, typeOfEnsembleForecast=kind)
        for step in (0, 6)  # At the start, all members hold the same values.
        for label, (kind, number) in members.items()
    ]
    save_apart(tmp_path, fields, together)
    forecast = fr.open_forecast(tmp_path).isel(latitude=0, longitude=0).transpose("step", "number")
    assert forecast.number.values.tolist() == sorted(members)
    np.testing.assert_array_equal(forecast, np.outer([0, 6], sorted(members)))
    assert not caplog.messages


def test_the_advice_on_two_controls_keeps_the_other_members(tmp_path):
    members = [(CONTROL, 0), (0, 0), (NEGATIVE, 1), (POSITIVE, 1)]
    fields = [message(k, 6, number, typeOfEnsembleForecast=kind) for k, (kind, number) in enumerate(members)]
    path = save(tmp_path / "a.grib2", *fields)
    with pytest.raises(fr.InputError, match="two messages") as refusal:
        fr.open_forecast(path)
    where = json.loads(re.search(r"where=(\{.*\})", str(refusal.value))[1])
    assert np.unique(fr.open_forecast(path, where=where)).tolist() == [0, 2, 3]
    assert refusal.value.with_flags().count("--where typeOfEnsembleForecast=") == 3


def test_the_keys_of_a_grid_are_written_only_with_that_grid(tmp_path):
    grid = fr.open_forecast(save(tmp_path / "a.grib2", message(1, 6)))
    site = xr.Dataset({"latitude": ("site", [50.5]), "longitude": ("site", [8.5])})
    for data, is_whole in ((grid, True), (grid.isel(latitude=[0]), False), (fr.at_sites(grid, site), False)):
        fr.write(data, tmp_path / "a.nc")
        attrs = xr.load_dataset(tmp_path / "a.nc", decode_cf=False).t2m.attrs
        assert ("GRIB_Ny" in attrs) == ("GRIB_latitudeOfLastGridPointInDegrees" in attrs) == is_whole
        assert attrs["GRIB_shortName"] == "2t"


def test_periods_that_differ_between_runs_are_written_without_naming_absent_bounds(tmp_path):
    save(tmp_path / "a.grib2", message(6, "0-6", name="tp"))
    save(tmp_path / "b.grib2", message(3, "3-6", name="tp", date=20240102))
    forecast = fr.open_forecast(tmp_path / "*.grib2")
    for name in ("once.nc", "twice.nc"):
        fr.write(forecast, tmp_path / name)
        assert "bounds" not in xr.load_dataset(tmp_path / name, decode_cf=False).step.attrs
        forecast = fr.open_forecast(tmp_path / name)
        with pytest.raises(fr.InputError, match=r"over 3 hours.*over 6 hours"):
            fr.crps(forecast.isel(time=1), threshold(tmp_path / "b.nc", 6))
