"""Files as their producers wrote them."""

import numpy as np
import pytest
import xarray as xr

import forecast_recal as fr


@pytest.fixture
def producers(data_dir):
    return data_dir / "producers"


@pytest.mark.parametrize("name", ["ens_50", "z500_ens"])
def test_the_grib_control_run_is_member_zero(producers, name):
    path = producers / "grib" / f"{name}.grib"
    forecast = fr.open_forecast(path)
    assert forecast.number.values.tolist() == list(range(51))
    for kind, numbers in (("cf", 0), ("pf", slice(1, None))):
        options = {"indexpath": "", "filter_by_keys": {"dataType": kind}}
        expected = xr.load_dataarray(path, engine="cfgrib", backend_kwargs=options, decode_timedelta=True)
        np.testing.assert_array_equal(forecast.sel(number=numbers), expected)


@pytest.mark.parametrize("suffix", [".nc", ".csv"])
def test_a_grib_run_is_written_and_scored_again(producers, tmp_path, suffix):
    forecast = fr.open_forecast(producers / "grib" / "wgust_ens.grib").isel(latitude=[0, 1])
    assert (forecast.step / np.timedelta64(1, "h")).values.tolist() == [60, 66, 72]
    analysis = forecast.isel(number=0, drop=True).swap_dims(step="valid_time").drop_vars(["time", "step"])
    fr.write(forecast, tmp_path / f"gusts{suffix}")
    again = fr.crps(fr.open_forecast(tmp_path / f"gusts{suffix}"), analysis)
    assert again.count() == analysis.size
    assert again.mean().item() == pytest.approx(fr.crps(forecast, analysis).mean().item())


def test_a_grib_file_cut_short_is_refused(producers, tmp_path):
    (tmp_path / "cut.grib").write_bytes((producers / "grib" / "ens_50.grib").read_bytes()[:4900])
    with pytest.raises(fr.InputError, match="Is it complete"):
        fr.open_forecast(tmp_path / "cut.grib")


def test_noon_against_midnight_states_the_offset_and_the_remedy(producers):
    forecast = fr.open_forecast(producers / "climpred" / "GMAO*")
    observation = fr.open_observation(producers / "climpred" / "RMM1*", "rmm1")
    with pytest.raises(fr.InputError, match=r"12 hours.*pair\(shift=\"12h\"\).*--observation-shift 12h"):
        fr.crps(forecast, observation)
    paired = fr.pair(forecast, observation, shift="12h")
    assert paired.isel(S=0, L=2) == observation[observation.time == np.datetime64("1999-01-03")].item()
    assert paired.notnull().all()


def test_years_as_plain_numbers_pair_and_fit(producers):
    forecast = fr.open_forecast(producers / "climpred" / "CESM*")
    observation = fr.open_observation(producers / "climpred" / "ERSST*")
    assert fr.pair(forecast, observation).sel(init=1990, lead=3) == observation.sel(time=1993)
    calibrated = fr.fit(forecast, observation).predict(forecast)
    assert fr.crps(calibrated, observation).mean() < 0.1  # The raw forecast is an anomaly, 18 K off.


def test_improver_folders_pair_on_valid_time_and_site(producers):
    folder = producers / "improver"
    forecast, truth = fr.open_forecast(folder / "sites_history"), fr.open_observation(folder / "sites_truth")
    assert forecast.shape == (3, 3, 121)
    days = [xr.load_dataset(path, decode_timedelta=False) for path in sorted(folder.glob("sites_truth/*"))]
    np.testing.assert_array_equal(fr.pair(forecast, truth), [day.air_temperature for day in days])
    calibrated = fr.fit(forecast, truth, pool="spot_index").predict(forecast)
    assert fr.crps(calibrated, truth).mean() < fr.crps(forecast, truth).mean()


@pytest.mark.parametrize("count", [1, 4])
def test_fews_runs_pair_with_their_gauges_by_id(producers, count):
    paths = sorted((producers / "fews").glob("*Q_fs*"))[:count]
    forecast = fr.open_forecast(paths)
    gauges = fr.open_observation(producers / "fews" / "Q_m*")
    scores = fr.crps(forecast, gauges.isel(stations=[2, 1, 0]))
    assert scores.lead_time.min() == np.timedelta64(0, "h")

    run = xr.load_dataset(paths[-1])
    issue, lead = run.analysis_time.values[0], np.timedelta64(48, "h")
    members = run.Q_fs.sel(time=issue + lead).isel(stations=1).values.astype(float)
    observed = gauges.sel(time=issue + lead).isel(stations=1).item()
    expected = np.abs(members - observed).mean() - np.abs(members - members[:, None]).mean() / 2
    assert scores.analysis_time.max() == issue
    assert scores.sel(lead_time=lead).isel(stations=1).values.ravel()[-1] == pytest.approx(expected)


def test_fews_runs_may_differ_in_their_stations(producers, tmp_path):
    paths = sorted((producers / "fews").glob("*Q_fs*"))[:2]
    for path, order in zip(paths, ([1], [1, 0]), strict=True):
        xr.load_dataset(path).isel(stations=order).to_netcdf(tmp_path / path.name)
    gauges = fr.open_observation(producers / "fews" / "Q_m*")
    found, whole = (fr.crps(fr.open_forecast(each), gauges) for each in (tmp_path, paths))
    np.testing.assert_array_equal(found.sel(stations="H-RN-0689"), whole.isel(stations=1))
