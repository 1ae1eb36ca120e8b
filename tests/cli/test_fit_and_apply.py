import shlex

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from xarray.testing import assert_allclose

import forecast_recal as fr


@pytest.fixture(scope="module")
def expected(small):
    forecast, observation = small
    model = fr.fit(forecast.sel(time=slice("2020-02-29")), observation.sel(time=slice("2020-03-01")))
    return model.predict(forecast.sel(time=slice("2020-03-01", None)))


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".csv", ".parquet"])
def test_fit_and_apply_give_what_python_gives(run, small, expected, suffix):
    forecast, observation = small
    fr.write(forecast, f"f{suffix}")
    fr.write(observation, f"o{suffix}")
    fitted = run(f"fit f{suffix} o{suffix} -o model.nc --until 2020-03-01")
    applied = run(f"apply model.nc f{suffix} -o out{suffix} --since 2020-03-01")
    is_table = suffix in (".csv", ".parquet")
    assert_allclose(fr.open_forecast(f"out{suffix}"), expected.drop_vars("quality") if is_table else expected)
    assert "all from their own past errors" in fitted.stdout
    assert fitted.stderr == applied.output == ""


def test_flags_stand_for_keywords(run, small):
    forecast, observation = small
    weekend = xr.Dataset({"weekend": (observation.time.dt.weekday > 4).astype(int)})
    fr.write(weekend, "days.csv")
    run(
        "fit f.nc o.nc -o model.nc --method emos --lower -30 --upper 50 --pool station "
        "--adaptive --observation-delay 1d --timezone Asia/Tokyo --covariates days.csv --workers 1"
    )
    line = "apply model.nc f.nc -o out.nc --since 2020-03-15 --members 7 --covariates days.csv"
    assert "Pass --history FORECAST OBSERVATION" in run(line, 1).stderr
    run(f"{line} --history f.nc o.nc")
    options = {"bounds": (-30, 50), "pool": "station", "observation_delay": "1D", "timezone": "Asia/Tokyo"}
    model = fr.fit(*small, method="emos", adaptive=True, covariates=weekend, **options)
    late = forecast.sel(time=slice("2020-03-15", None))
    assert_allclose(
        fr.open_forecast("out.nc"), model.predict(late, members=7, covariates=weekend, history=small)
    )


def test_quantiles_are_written_with_the_command_in_their_history(run, small):
    fr.fit(*small, method="emos").save("model.nc")
    run(line := "apply model.nc f.nc -o out.nc --quantiles 0.9,0.1")
    found = xr.load_dataset("out.nc", decode_timedelta=True)
    assert_allclose(found.t2m, fr.load("model.nc").distribution(small[0]).quantile([0.1, 0.9]))
    assert found.attrs["history"].endswith(line)


def test_backtest_gives_what_python_gives(run, small):
    run("backtest f.nc o.nc -o out.csv --start 2020-03-01 --refit-every 10d --window 50D")
    expected = fr.backtest(*small, start="2020-03-01", refit_every="10D", window="50D")
    np.testing.assert_allclose(fr.open_forecast("out.csv"), expected)


def test_unusual_names_are_given_with_dims(run, small):
    fr.write(small[0].rename(member="run", time="start"), "f.csv", dims={"member": "run", "time": "start"})
    assert "--dims time=NAME" in run("fit f.csv o.nc -o model.nc", 1).stderr
    run("fit f.csv o.nc -o model.nc --dims member=run --dims time=start --method emos")
    assert_allclose(fr.load("model.nc").predict(small[0]), fr.fit(*small, method="emos").predict(small[0]))


@pytest.mark.parametrize(
    ("forecast", "observation", "flags"),
    [
        ("climpred/CESM*", "climpred/ERSST*", "--until 2010"),
        ("improver/sites_history", "improver/sites_truth", "--pool spot_index"),
        (
            "climpred/GMAO*",
            "climpred/RMM1*",
            "--observation-var rmm1 --observation-shift 12h --until 2000-01-01",
        ),
    ],
)
def test_producers_files_are_fitted_and_applied(run, data_dir, forecast, observation, flags):
    forecast, observation = (str(data_dir / "producers" / name) for name in (forecast, observation))
    run(f"fit {shlex.join([forecast, observation])} -o model.nc --method emos {flags}")
    run(f"apply model.nc {shlex.quote(forecast)} -o out.nc --members 3")
    calibrated, raw = fr.open_forecast("out.nc"), fr.open_forecast(forecast)
    assert calibrated.dims == raw.dims
    assert calibrated[raw.dims[0]].equals(raw[raw.dims[0]])
    assert calibrated.notnull().all()


def test_fill_stands_for_the_rows_that_a_table_lacks(run, small):
    sales = (small[1] - small[1].median()).round().clip(min=0)
    rows = sales.to_dataframe().reset_index()
    is_kept = (rows.t2m > 0) | rows.time.isin(sales.time.values[[0, -1]])
    assert not is_kept.all()
    rows.to_csv("all.csv", index=False)
    rows[is_kept].to_csv("some.csv", index=False)
    assert run("score f.nc some.csv --fill 0").stdout == run("score f.nc all.csv").stdout


def test_codes_can_be_declared_and_screening_turned_off(run, small):
    fr.write(small[1].where(small[1].time != small[1].time[9], -999), "coded.nc")
    for flags, cases in (("--na-values -999,9999", 79), ("--no-screen", 80)):
        assert "Left out" not in run(f"fit f.nc coded.nc {flags} --method emos -o model.nc").stderr
        assert (fr.load("model.nc").summary().cases == cases).all()


def test_apply_writes_quantiles_and_the_chance_of_frost_in_one_file(run, small):
    run("fit f.nc o.nc --method emos -o m.nc")
    for output in ("both.nc", "both.csv"):
        run(f"apply m.nc f.nc --quantiles 0.1,0.9 --thresholds 0,5 --below -o {output}")
    model, both = fr.load("m.nc"), xr.load_dataset("both.nc", decode_timedelta=True)
    quantiles, chances = (
        model.predict(small[0], quantiles=[0.1, 0.9]),
        model.distribution(small[0]).cdf([0, 5]),
    )
    np.testing.assert_allclose(both[quantiles.name], quantiles)
    np.testing.assert_allclose(both.non_exceedance_probability, chances, atol=1e-9)
    np.testing.assert_allclose(fr.open_forecast("both.csv").transpose(*quantiles.dims), quantiles)
    in_table = pd.read_csv("both.csv")["non_exceedance_probability_at_5 [1]"]
    np.testing.assert_allclose(np.sort(in_table), np.sort(chances.sel(threshold=5), axis=None), atol=1e-9)
    assert "--thresholds" in run("apply m.nc f.nc --below -o out.nc", 2).stderr
