"""Files that differ in their members, and runs whose issue time is only in the units of their times."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import forecast_recal as fr
from forecast_recal.cli import main

HOUR = np.timedelta64(1, "h")
DAYS = pd.date_range("2024-03-01", periods=40)


def run(day, hours=(12, 24, 36), name="time", **attrs):
    """Each value is the run's day of the year, plus a hundredth of the lead, plus 100 for each member."""
    values = day.day_of_year + np.add.outer(np.array(hours) / 100, [0, 100])
    time = (name, list(hours), {"units": f"hours since {day:%Y-%m-%d} 0", **attrs})
    return xr.Dataset({"flow": ((name, "member"), values)}, {name: time, "member": [0, 1]})


def save(folder, *datasets):
    folder.mkdir(exist_ok=True)
    for k, each in enumerate(datasets):
        each.to_netcdf(folder / f"{k:02}.nc")
    return folder


def assert_runs(forecast, issue="issue_time"):
    assert (forecast.lead_time / HOUR).values.tolist() == [12, 24, 36]
    expected = (
        xr.DataArray([61, 62, 63], dims=issue) + forecast.lead_time / HOUR / 100 + 100 * forecast.member
    )
    assert forecast[issue].dt.day.values.tolist() == [1, 2, 3]
    np.testing.assert_allclose(forecast, expected.transpose(*forecast.dims))


@pytest.mark.parametrize(
    "options",
    [{}, {"name": "valid_time"}, {"name": "t"}, {"calendar": "noleap"}, {"hours": (-12, 12, 24, 36)}],
    ids=str,
)
def test_runs_that_overlap_are_laid_out_by_issue_time_and_lead(tmp_path, caplog, options):
    assert_runs(fr.open_forecast(save(tmp_path, *(run(day, **options) for day in DAYS[:3]))))
    assert "units of its times" in caplog.text


@pytest.mark.parametrize("dim", ["time", "member"])
def test_each_run_may_come_in_several_files(tmp_path, dim):
    parts = [run(day).isel({dim: k}) for day in DAYS[:3] for k in range(run(day).sizes[dim])]
    assert_runs(fr.open_forecast(save(tmp_path, *parts)))


def test_the_periods_of_such_runs_are_paired(tmp_path):
    def with_bounds(dataset):
        return dataset.assign(bounds=(("time", "nv"), np.c_[dataset.time - 12, dataset.time]))

    forecast = fr.open_forecast(save(tmp_path, *(with_bounds(run(day, bounds="bounds")) for day in DAYS[:2])))
    starts = pd.date_range(DAYS[0], periods=6, freq="12h")
    totals = {"y": ("time", np.arange(6.0)), "b": (("time", "nv"), np.c_[starts, starts + 12 * HOUR])}
    paired = fr.pair(forecast, xr.Dataset(totals, {"time": ("time", starts, {"bounds": "b"})}))
    assert paired.values.tolist() == [[0, 1, 2], [2, 3, 4]]


def test_files_that_do_not_overlap_stay_one_record(tmp_path, caplog):
    forecast = fr.open_forecast(save(tmp_path, *(run(day, (0, 12)) for day in DAYS[:3])))
    assert forecast.sizes == {"time": 6, "member": 2}
    assert not caplog.messages


def test_observations_and_parts_of_one_record_are_no_runs(tmp_path):
    folder = save(tmp_path / "truth", *(run(day).isel(member=0, drop=True) for day in DAYS[:2]))
    with pytest.raises(fr.InputError, match="Leave one of them out"):
        fr.open_observation(folder)
    record = xr.DataArray(np.arange(80.0).reshape(40, 2), {"time": DAYS, "member": [0, 1]}, name="flow")
    with pytest.raises(fr.InputError, match="repeats"):
        fr.open_forecast(save(tmp_path / "parts", record[:30], record[29:]))


def test_runs_may_differ_in_length(tmp_path):
    folder = save(tmp_path, run(DAYS[0]), run(DAYS[1], (12, 24, 36, 48)), run(DAYS[2]))
    assert_runs(fr.open_forecast(folder).isel(lead_time=slice(3)))


def test_runs_that_count_from_one_epoch_are_refused_with_advice_that_works(tmp_path):
    undated = [xr.decode_cf(run(day)) for day in DAYS[:3]]
    for each in undated:
        each.time.encoding["units"] = "hours since 1970-01-01"
    with pytest.raises(fr.InputError, match="scalar coordinate 'forecast_reference_time'"):
        fr.open_forecast(save(tmp_path, *undated))
    dated = [
        each.assign_coords(forecast_reference_time=day) for each, day in zip(undated, DAYS, strict=False)
    ]
    assert_runs(fr.open_forecast(save(tmp_path, *dated)), "forecast_reference_time")


def test_a_model_of_such_runs_takes_a_single_one(tmp_path):
    archive = save(tmp_path / "archive", *map(run, DAYS))
    times = pd.date_range(DAYS[0], periods=90, freq="12h")
    flow = times.day_of_year + np.random.default_rng(0).normal(50, 5, times.size)
    xr.Dataset({"flow": ("time", flow)}, {"time": times}).to_netcdf(tmp_path / "gauge.nc")
    model, output = tmp_path / "model.nc", tmp_path / "out.nc"
    fit = ["fit", archive, tmp_path / "gauge.nc", "--method", "emos", "-o", model]
    assert CliRunner().invoke(main, list(map(str, fit))).exit_code == 0
    expected = fr.load(model).predict(fr.open_forecast(archive)).isel(issue_time=-1)
    by_step = save(tmp_path / "steps", *(run(DAYS[-1]).isel(time=[k]) for k in range(3)))
    for latest in (archive / "39.nc", by_step):
        result = CliRunner().invoke(main, list(map(str, ["apply", model, latest, "-o", output])))
        assert result.exit_code == 0, result.output
        issued = fr.open_forecast(output)
        assert issued.issue_time == expected.issue_time
        np.testing.assert_allclose(issued.squeeze().transpose(*expected.dims), expected)


def test_covariates_are_runs_only_if_they_disagree_where_they_overlap(tmp_path):
    assert_runs(fr.open_covariates(save(tmp_path / "runs", *map(run, DAYS[:3]))).flow)
    record = xr.DataArray(np.arange(1.0, 41), {"time": DAYS}, name="price")
    with pytest.raises(fr.InputError, match="repeats"):
        fr.open_covariates(save(tmp_path / "parts", record[:11], record[10:21]))


def test_members_that_each_run_numbers_afresh_are_counted_from_0(weather, tmp_path):
    forecast = weather[0][:4, :, :, :3]
    forecast[:2].to_netcdf(tmp_path / "a.nc")
    forecast[2:].assign_coords(member=[7, 8, 9]).to_netcdf(tmp_path / "b.nc")
    xr.testing.assert_equal(fr.open_forecast(tmp_path), forecast.assign_coords(member=[0, 1, 2]))


def test_a_run_without_a_number_is_the_control(weather, tmp_path):
    forecast = weather[0][:4, :, :, :3].assign_coords(member=[0, 1, 2])
    forecast.isel(member=[1, 2]).to_netcdf(tmp_path / "a.nc")
    forecast.isel(member=0, drop=True).to_netcdf(tmp_path / "b.nc")
    xr.testing.assert_equal(fr.open_forecast(tmp_path), forecast)
