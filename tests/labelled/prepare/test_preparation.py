"""Units, running totals, and a model's memory of the steps from a grid."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal import simulate

SIX_HOURS = pd.to_timedelta([6, 12, 18, 24], "h")


@pytest.mark.parametrize(
    ("old", "new", "value", "expected"),
    [
        ("K", "°C", 293.15, 20),
        ("degF", "degC", 212, 100),
        ("0.1 degC", "K", 150, 288.15),
        ("m", "mm", 0.0125, 12.5),
        ("kg m**-2", "mm", 3, 3),
        ("m", "kg/m2", 0.002, 2),
        ("kg m-2 s-1", "mm/day", 1e-5, 0.864),
        ("kt", "m s-1", 10, 18520 / 3600),
        ("Pa", "mb", 101325, 1013.25),
        ("(0 - 1)", "%", 0.25, 25),
        ("mm Hg", "millimeters_Hg_0C", 760, 760),
        ("pounds_force", "N", 1, 4.4482216),
        ("nT", "T", 1, 1e-9),
    ],
)
def test_conversions(old, new, value, expected):
    given = xr.DataArray([float(value)], attrs={"units": old, "long_name": "x"})
    found = fr.convert_units(given, new)
    assert (found.item(), found.units, found.long_name) == (pytest.approx(expected), new, "x")
    assert (given.item(), given.units) == (value, old)


@pytest.mark.parametrize(
    ("old", "new"),
    [("K", "m"), ("kg m-2", "mm/h"), ("", "K"), ("EUR", "USD"), ("dB", "1"), ("9**9**9**9", "1")],
)
def test_what_cannot_be_converted_is_refused(old, new):
    with pytest.raises(fr.InputError, match="convert"):
        fr.convert_units(xr.DataArray(1.0, attrs={"units": old}), new)


def test_a_difference_of_temperatures_gets_no_offset():
    anomaly = xr.DataArray(2.0, attrs={"units": "K", "units_metadata": "temperature: difference"})
    assert fr.convert_units(anomaly, "degC") == 2


def rain(values, leads=SIX_HOURS):
    return xr.DataArray(np.array(values, float), {"step": leads}, name="tp", attrs={"units": "mm"})


def test_totals_follow_their_bounds_and_a_second_call_changes_nothing():
    ends = pd.to_timedelta([3, 6, 9, 12], "h")
    bounds = np.stack([pd.to_timedelta([0, 0, 6, 6], "h"), ends], axis=1)
    given = rain([1, 3, 4, 9], ends).to_dataset().assign(step_bnds=(("step", "nv"), bounds))
    given.step.attrs["bounds"] = "step_bnds"
    found = fr.deaccumulate(given).tp
    assert found.values.tolist() == [1, 2, 4, 5]
    assert (found.step_bnds_1 - found.step_bnds_0 == pd.Timedelta("3h")).all()
    xr.testing.assert_equal(fr.deaccumulate(found), found)


def test_a_total_that_falls_is_refused_unless_its_resets_are_given():
    with pytest.raises(fr.InputError, match="reset_every"):
        fr.deaccumulate(rain([1, 3, 2, 7]))
    assert fr.deaccumulate(rain([1, 3, 2, 7]), reset_every="12h").values.tolist() == [1, 2, 2, 5]


def test_packing_noise_gives_no_negative_rain_and_a_flux_keeps_its_sign():
    assert fr.deaccumulate(rain([1, 0.99, 3, 3])[::-1]).values == pytest.approx([1, 0, 2.01, 0])
    assert fr.deaccumulate(rain([5, 3, -1, 0]).assign_attrs(units="J m-2")).values.tolist() == [5, -2, -4, 1]


def test_what_is_no_total_is_refused():
    with pytest.raises(fr.InputError, match="maximum"):
        fr.deaccumulate(rain([1, 2, 3, 4]).assign_attrs(cell_methods="time: maximum"))
    with pytest.raises(fr.InputError, match="quantile"):
        fr.deaccumulate(rain([1, 2, 3, 4]).expand_dims(quantile=[0.5]))
    with pytest.raises(fr.InputError, match="other leads"):
        fr.deaccumulate(rain([1, 2, 3, 4])[2])


@pytest.fixture(scope="module")
def service():
    grid, gauges = simulate.rain_grid(times=80, stations=3)
    return grid, gauges, fr.deaccumulate(fr.convert_units(fr.at_sites(grid, gauges), "mm"))


def test_each_mismatch_names_its_remedy(service):
    grid, gauges, _ = service
    with pytest.raises(fr.InputError, match="convert_units or --convert-units"):
        fr.crps(grid, gauges)
    with pytest.raises(fr.InputError, match="at_sites or --at-sites"):
        fr.crps(fr.convert_units(grid, "mm"), gauges[:, :1])
    with pytest.raises(fr.InputError, match="deaccumulate or --deaccumulate"):
        fr.evaluate(fr.at_sites(fr.convert_units(grid, "mm"), gauges), gauges)


@pytest.mark.parametrize("adaptive", [False, True])
def test_a_saved_model_repeats_the_steps_and_only_once(service, adaptive, tmp_path):
    grid, gauges, ready = service
    fr.fit(ready[:70], gauges, bounds=(0, None), method="emos", adaptive=adaptive).save(tmp_path / "model.nc")
    model = fr.load(tmp_path / "model.nc")
    xr.testing.assert_allclose(model.prepare(grid), ready)
    without_periods = ready.drop_vars(["step_bnds_0", "step_bnds_1"]).assign_coords(step=ready.step.values)
    np.testing.assert_array_equal(model.prepare(without_periods), ready)
    expected = model.predict(ready[-1], history=(ready, gauges))
    xr.testing.assert_allclose(model.predict(grid[-1], history=(grid, gauges)), expected)
    fr.write(ready[-1], tmp_path / "ready.csv")
    from_table = model.predict(fr.open_forecast(tmp_path / "ready.csv"), history=(ready, gauges))
    np.testing.assert_allclose(np.sort(from_table, None), np.sort(expected, None), atol=1e-4)


def test_a_model_converts_nothing_unasked(weather, fitted):
    with pytest.raises(fr.InputError, match="convert_units"):
        fitted(method="emos").predict(fr.convert_units(weather[0], "K"))


def test_a_table_of_one_station_keeps_its_place():
    table = pd.DataFrame(
        {
            "time": pd.date_range("2024", periods=3),
            "station": "a",
            "lat": 50.0,
            "lon": 1.0,
            "elevation": 80,
            "rain": 1.0,
        }
    )
    grid = simulate.rain_grid(times=1)[0]
    found = fr.at_sites(grid, fr.open_observation(table))
    np.testing.assert_allclose(found.squeeze(), grid.sel(latitude=50, longitude=1).squeeze())


def test_a_total_that_began_before_the_run_loses_its_start():
    totals = xr.DataArray([50.0, 51, 53], {"step": pd.to_timedelta([0, 6, 12], "h")})
    assert fr.deaccumulate(totals).values.tolist() == [1, 2]


def test_a_temperature_beside_the_rain_is_no_total():
    rain = xr.DataArray([1.0, 2, 4, 4], {"step": SIX_HOURS}, attrs={"units": "mm"})
    found = fr.deaccumulate(xr.Dataset({"tp": rain, "t2m": (rain + 280).assign_attrs(units="K")}))
    assert (found.tp.values.tolist(), found.t2m.values.tolist()) == ([1, 1, 2, 0], [281, 282, 284, 284])


def test_a_period_in_the_units_is_a_divisor():
    rate = xr.DataArray(2.0, attrs={"units": "mm/h"})
    assert fr.convert_units(rate, "mm/6h") == pytest.approx(12)
    with pytest.raises(fr.InputError, match="an amount and the other a rate"):
        fr.convert_units(rate.assign_attrs(units="m"), "mm/6h")


def test_the_amount_after_a_missing_step_is_not_issued():
    grid, gauges = simulate.rain_grid(times=80, stations=3)
    prepared = fr.deaccumulate(fr.convert_units(fr.at_sites(grid, gauges), "mm"))
    model = fr.fit(prepared, gauges, method="emos", bounds=(0, None))
    found = model.predict(grid[-1].drop_isel(step=2))
    assert found.sel(step="18h").isnull().all()
    assert (found.quality.sel(step="18h") == 8).all()  # missing_input
    xr.testing.assert_allclose(found.sel(step="6h"), model.predict(grid[-1]).sel(step="6h"))


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        ("t", {"standard_name": "air_temperature_anomaly"}),
        ("t", {"standard_name": "dew_point_depression"}),
        ("t", {"standard_name": "air_temperature standard_error"}),
        ("t", {"standard_name": "difference_between_sea_surface_temperature_and_air_temperature"}),
        ("t", {"standard_name": "air_temperature", "cell_methods": "time: range"}),
        ("t", {"cell_methods": "realization: standard_deviation"}),
        ("t", {"long_name": "2 metre temperature anomaly"}),
        ("sst_anom", {}),
    ],
)
def test_a_difference_is_known_by_its_names(name, attrs):
    celsius = fr.convert_units(xr.DataArray([1.5], name=name, attrs={"units": "K", **attrs}), "degC")
    assert (celsius.item(), celsius.units_metadata) == (1.5, "temperature: difference")
    assert fr.convert_units(celsius, "degF").item() == pytest.approx(2.7)


@pytest.mark.parametrize("long_name", ["Bias-corrected temperature", "Medium-range temperature"])
def test_a_temperature_keeps_its_offset(long_name):
    given = xr.DataArray([0.0, 10.0], attrs={"units": "degC", "long_name": long_name})
    np.testing.assert_allclose(fr.convert_units(given, "K"), [273.15, 283.15])


@pytest.mark.parametrize(("name", "value"), [("t2m", 1.5), ("anomaly_corrected", 280.0)])
def test_kelvin_that_belie_their_name_are_refused_until_it_is_stated(name, value):
    given = xr.DataArray([value, np.nan], name=name, attrs={"units": "K"})
    for each in (given, given.chunk()):
        with pytest.raises(fr.InputError, match="units_metadata"):
            fr.convert_units(each, "degC").compute()
    stated = given.assign_attrs(units_metadata="temperature: on_scale")
    assert fr.convert_units(stated, "degC")[0] == pytest.approx(value - 273.15)


@pytest.mark.parametrize(
    "attrs",
    [
        {"standard_name": "surface_snow_thickness"},
        {"standard_name": "thickness_of_snowfall_amount"},
        {"standard_name": "sea_ice_thickness"},
        {"standard_name": "cloud_base_altitude"},
        {"long_name": "Snow depth"},
    ],
)
def test_only_a_depth_of_liquid_water_is_a_mass(attrs):
    depth = xr.DataArray([1.5], attrs={"units": "m", **attrs})
    with pytest.raises(fr.InputError, match="density"):
        fr.convert_units(depth, "kg m-2")
    assert fr.convert_units(depth, "cm") == 150
    both = fr.convert_units(
        xr.Dataset({"depth": depth, "tp": depth.drop_attrs().assign_attrs(units="m")}), "kg m-2"
    )
    assert (both.depth.item(), both.tp.item()) == (1.5, 1500)


@pytest.mark.parametrize(
    ("attrs", "new", "expected"),
    [
        ({"units": "m", "standard_name": "lwe_thickness_of_surface_snow_amount"}, "kg m-2", 1500),
        ({"units": "m of water equivalent", "long_name": "Snow depth"}, "kg m-2", 1500),
        ({"units": "kg m-2", "standard_name": "surface_snow_amount"}, "mm", 1.5),
    ],
)
def test_the_water_in_snow_converts(attrs, new, expected):
    assert fr.convert_units(xr.DataArray(1.5, attrs=attrs), new) == expected
