"""Small inputs on which neighbouring libraries have given wrong answers, and the right ones."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from xarray.testing import assert_allclose

import forecast_recal as fr
from forecast_recal import simulate


def recalibrate(forecast, observation):
    """With independent groups, so that one can be compared with and without the others."""
    return fr.fit(forecast, observation, method=fr.Anchored(shared=False)).predict(
        forecast, coupling="ensemble"
    )


SCORES = {
    "crps": fr.crps,
    "energy": partial(fr.energy_score, over="station"),
    "variogram": partial(fr.variogram_score, over="station"),
    "brier": partial(fr.brier_score, threshold=3.0),
    "log": fr.log_score,
}
CALLS = {**SCORES, "pair": fr.pair, "recalibrate": recalibrate}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
BY_STATION = ["crps", "brier", "log", "pair", "recalibrate"]
every_call_by_station = pytest.mark.parametrize("call", [CALLS[name] for name in BY_STATION], ids=BY_STATION)


@pytest.fixture
def small():
    return simulate.temperature(times=60, leads=2, stations=3, members=10)


def members(values, dtype=float):
    return xr.DataArray(np.array(values, dtype), dims="member")


def test_a_missing_member_is_left_out():
    forecast, observation = members([1, 3, np.nan]), xr.DataArray(2.0)
    assert fr.crps(forecast, observation) == pytest.approx(0.5)
    assert fr.crps(forecast, observation, fair=True) == pytest.approx(0)


@pytest.mark.parametrize("score", SCORES.values(), ids=SCORES)
def test_a_member_that_is_always_missing_changes_no_score(small, score):
    forecast, observation = small
    assert_allclose(score(forecast.reindex(member=range(11)), observation), score(forecast, observation))


def test_a_fair_score_of_one_member_is_nan():
    assert fr.crps(members([1]), xr.DataArray(2.0)) == 1
    assert np.isnan(fr.crps(members([1]), xr.DataArray(2.0), fair=True))
    vector = members([1]).expand_dims(site=2)
    assert np.isnan(fr.energy_score(vector, xr.DataArray(2.0), over="site", fair=True))


def test_unsigned_integers_do_not_wrap_around():
    assert fr.crps(members([1, 3], np.uint8), xr.DataArray(np.uint8(2))) == 0.5


@every_call
def test_unsigned_integers_give_the_float_result(small, call):
    whole = [(5 * data + 100).round() for data in small]
    assert_allclose(call(*(data.astype(np.uint8) for data in whole)), call(*whole))


def test_weights_stay_with_their_members():
    score = fr.crps(members([3, 1, 2]), xr.DataArray(1.5), member_weights=[0.7, 0.2, 0.1])
    assert score == pytest.approx(0.83)


@pytest.mark.parametrize("name", ["crps", "energy", "variogram", "brier"])
def test_a_weight_of_two_repeats_the_member(small, name):
    forecast, observation = small
    weighted = SCORES[name](forecast.isel(member=[0, 1]), observation, member_weights=[2, 1])
    repeated = forecast.isel(member=[0, 0, 1]).drop_vars("member")
    assert_allclose(weighted, SCORES[name](repeated, observation))


@pytest.mark.parametrize("score", SCORES.values(), ids=SCORES)
def test_a_negative_weight_is_located(small, score):
    with pytest.raises(fr.InputError, match=r"negative.*-1 at member=2"):
        score(*small, member_weights=[1, 1, -1] + [1] * 7)


@pytest.mark.parametrize("side", ["forecast", "observation"])
@pytest.mark.parametrize("name", [*SCORES, "recalibrate"])
def test_an_infinite_value_is_located(small, name, side):
    small[side == "observation"].loc[{"time": "2020-01-05", "station": "S02"}] = np.inf
    with pytest.raises(fr.InputError, match=rf"{side} has an infinite.*time=2020-01-05.*station='S02'"):
        CALLS[name](*small)


def test_an_infinite_value_in_lazy_data_is_located_on_computing(small):
    forecast, observation = small
    forecast.loc[{"time": "2020-02-05", "station": "S03"}] = -np.inf
    score = fr.crps(forecast.chunk(time=7, station=1), observation)
    with pytest.raises(fr.InputError, match=r"-inf at time=2020-02-05.*station='S03'"):
        score.compute()


@pytest.mark.parametrize("side", [0, 1], ids=["forecast", "observation"])
@every_call
def test_a_duplicate_time_is_named(small, call, side):
    both = list(small)
    both[side] = both[side].isel(time=[*range(60), 4])
    with pytest.raises(fr.InputError, match=r"Duplicate.*2020-01-05"):
        call(*both)


def test_predict_checks_its_forecast_too(small):
    forecast, observation = small
    model = fr.fit(forecast, observation)
    with pytest.raises(fr.InputError, match=r"Duplicate issue times.*2020-01-01"):
        model.predict(forecast.isel(time=[0, 0]))
    with pytest.raises(fr.InputError, match=r"infinite.*member=3"):
        model.predict(forecast.where(forecast.member != 3, np.inf))
    with pytest.raises(fr.InputError, match=r"'degC'.*'K'"):
        model.predict(forecast.assign_attrs(units="K"))


@every_call
def test_float32_pressure_gives_the_float64_result(small, call):
    single = [(101325 + data).astype(np.float32) for data in small]
    expected = call(*(data.astype(np.float64) for data in single))
    assert_allclose(call(*single), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("single", [0, 1], ids=["forecast", "observation"])
@every_call_by_station
def test_a_float32_grid_matches_its_float64_twin(small, call, single):
    grid = np.array([47.1, 47.2, 47.3])
    both = [data.rename(station="lat").assign_coords(lat=grid) for data in small]
    expected = call(*both)
    both[single] = both[single].assign_coords(lat=grid.astype(np.float32))
    np.testing.assert_allclose(call(*both), expected, atol=1e-9, equal_nan=False)


def test_a_model_finds_its_grid_in_float32(small):
    forecast, observation = (
        data.rename(station="lat").assign_coords(lat=[47.1, 47.2, 47.3]) for data in small
    )
    model = fr.fit(forecast, observation)
    single = forecast.assign_coords(lat=forecast.lat.astype(np.float32))
    np.testing.assert_allclose(model.predict(single), model.predict(forecast))


@every_call
def test_the_order_of_stations_and_times_does_not_matter(small, call):
    forecast, observation = small
    rng = np.random.default_rng(0)
    result = call(
        forecast.isel(time=rng.permutation(60), station=[2, 0, 1]),
        observation.isel(time=rng.permutation(62), station=[1, 0, 2]),
    )
    ordered = result.sortby([dim for dim in ("time", "station") if dim in result.dims])
    assert_allclose(ordered, call(forecast, observation))


@every_call_by_station
def test_latitudes_may_descend_on_one_side(small, call):
    forecast, observation = (
        data.rename(station="lat").assign_coords(lat=[47.1, 47.2, 47.3]) for data in small
    )
    assert_allclose(call(forecast, observation.isel(lat=slice(None, None, -1))), call(forecast, observation))


def test_predict_takes_stations_in_another_order(small):
    model, order = fr.fit(*small), {"station": [2, 0], "lead_time": [1, 0]}
    assert_allclose(model.predict(small[0].isel(order)), model.predict(small[0]).isel(order))


@every_call
def test_one_lead_selected_from_a_paired_file_keeps_its_result(small, call):
    both = xr.Dataset({"forecast": small[0], "observation": fr.pair(*small)})
    one = both.isel(lead_time=1)
    expected = call(both.forecast, both.observation).isel(lead_time=1)
    assert_allclose(call(one.forecast, one.observation), expected)


def numbered(data):
    return data.assign_coords(
        station_id=("station", data.station.values), station=range(data.sizes["station"])
    )


@every_call
def test_a_renumbered_index_shows_the_ids_that_disagree(small, call):
    with pytest.raises(fr.InputError, match=r"'station_id' disagrees.*\['S02'\].*\['S03'\]"):
        call(numbered(small[0]), numbered(small[1].drop_sel(station="S02")))


def test_a_renumbered_index_is_noticed_for_one_selected_station(small):
    with pytest.raises(fr.InputError, match=r"'S02'.*'S03'"):
        fr.crps(numbered(small[0]).sel(station=1), numbered(small[1].drop_sel(station="S02")))


def test_predict_notices_a_renumbered_index(small):
    model = fr.fit(*map(numbered, small))
    with pytest.raises(fr.InputError, match=r"'S03'.*'S02'"):
        model.predict(numbered(small[0].drop_sel(station="S02")))
    with pytest.raises(fr.InputError, match=r"'S03'.*'S02'"):
        model.predict(numbered(small[0].drop_sel(station="S02")).sel(station=1))


@every_call
def test_no_station_in_common_shows_both_sides(small, call):
    with pytest.raises(fr.InputError, match=r"No 'station' in common.*'S01'.*'Ulm'"):
        call(small[0], small[1].assign_coords(station=["Ulm", "Kiel", "Bonn"]))


@every_call
def test_no_time_in_common_shows_both_sides(small, call):
    with pytest.raises(fr.InputError, match=r"No valid time in common.*2020-01-02.*1990-01-01"):
        call(small[0], small[1].assign_coords(time=pd.date_range("1990-01-01", periods=62)))


@every_call
def test_different_units_are_both_named(small, call):
    with pytest.raises(fr.InputError, match="forecast is in 'K' and the observation in '°C'"):
        call(small[0].assign_attrs(units="K"), small[1].assign_attrs(units="°C"))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("degC", "°C"),
        ("Celsius", "degrees C"),
        ("C", "degree_Celsius"),
        ("K", "kelvin"),
        ("m s**-1", "m/s"),
        ("hPa", "mbar"),
        ("%", "percent"),
        ("EUR/MWh", "€ / MWh"),
        ("US_therm/day", "thm d-1"),
        ("Btus", "IT_Btu"),
        ("ftH2O", "feet_water"),
        ("mm/yr", "mm/tropical_year"),
        ("pounds_force", "lbf"),
    ],
)
def test_two_spellings_of_a_unit_pass(ours, theirs):
    forecast = members([1, 3]).assign_attrs(units=ours)
    assert fr.crps(forecast, xr.DataArray(2.0, attrs={"units": theirs})) == 0.5


@every_call
def test_an_extra_model_dimension_is_broadcast(small, call):
    forecast, observation = small
    both = xr.concat([forecast, forecast + 1], pd.Index(["a", "b"], name="model"))
    assert_allclose(call(both, observation).sel(model="b", drop=True), call(forecast + 1, observation))


@pytest.mark.parametrize("value", [np.nan, 7.0], ids=["missing", "constant"])
@pytest.mark.parametrize("sides", [(0,), (1,), (0, 1)], ids=["forecast", "observation", "both"])
@every_call_by_station
def test_a_dead_station_leaves_the_others_alone(small, call, sides, value):
    broken = [
        data.where(data.station != "S02", value) if i in sides else data for i, data in enumerate(small)
    ]
    np.testing.assert_array_equal(call(*broken).drop_sel(station="S02"), call(*small).drop_sel(station="S02"))


@pytest.mark.parametrize("value", [np.nan, 7.0], ids=["missing", "constant"])
@pytest.mark.parametrize("sides", [(0,), (1,), (0, 1)], ids=["forecast", "observation", "both"])
def test_a_dead_station_hardly_harms_those_that_learn_across_groups(sides, value):
    whole = simulate.temperature(times=160, leads=2, stations=6, members=10)
    broken = [
        data.where(data.station != "S02", value) if i in sides else data for i, data in enumerate(whole)
    ]
    later = whole[0][82:].drop_sel(station="S02")
    found, expected = (fr.fit(each[0][:80], each[1]).predict(later) for each in (broken, whole))
    assert fr.crps(found, whole[1]).mean() < 1.03 * fr.crps(expected, whole[1]).mean()


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".csv", ".parquet"])
@pytest.mark.parametrize("opener", [fr.open_forecast, xr.load_dataarray])
def test_output_beyond_the_packed_range_of_the_input_is_written_true(small, tmp_path, opener, suffix):
    forecast, observation = small
    packing = {"dtype": "int16", "scale_factor": 0.001, "_FillValue": -32768}
    forecast.assign_attrs(valid_range=np.int16([-32767, 32767])).to_netcdf(
        tmp_path / "packed.nc", encoding={"t2m": packing}
    )
    calibrated = recalibrate(opener(tmp_path / "packed.nc"), observation + 100)
    fr.write(calibrated, tmp_path / f"out{suffix}")
    assert calibrated.min() > 33
    np.testing.assert_allclose(fr.open_forecast(tmp_path / f"out{suffix}"), calibrated)
