"""The tables of demand forecasters, read and written back."""

import io
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner
from pyarrow import parquet

import forecast_recal as fr
from forecast_recal.cli import main

HUB_HEADER = "reference_date,location,horizon,target,target_end_date,output_type,output_type_id,value\n"


@pytest.fixture
def hub(data_dir):
    return data_dir / "producers" / "hubverse"


def frame(text):
    return pd.read_csv(io.StringIO(text), dtype={"location": str})


def run(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_real_hub_files_get_their_published_score(hub):
    printed = run("score", hub / "2024-01-*-UMass-flusion.csv", hub / "target-hospital-admissions.csv")
    assert "UMass-flusion 91.07" in printed
    assert "83.7%" in printed


def test_a_folder_of_hub_files_becomes_one_that_can_be_submitted(hub, tmp_path):
    folder, model, out = tmp_path / "weeks", tmp_path / "model.nc", tmp_path / "out.csv"
    folder.mkdir()
    latest = [shutil.copy(each, folder) for each in sorted(hub.glob("*UMass*"))][-1]
    flags = ["--integer", "--pool", "location", "--no-shared"]
    run("fit", folder, hub / "target-hospital-admissions.csv", *flags, "-o", model)
    run("apply", model, latest, "--layout", "hubverse", "-o", out)
    given, found = (pd.read_csv(each, dtype=str) for each in (latest, out))
    assert found.columns.tolist() == given.columns.tolist()
    assert sorted(map(tuple, found.values[:, :-1])) == sorted(map(tuple, given.values[:, :-1]))
    assert found.value.str.isdecimal().all()


def test_rows_of_categories_are_never_mixed_in(hub):
    rows = pd.read_csv(hub / "2024-01-06-FluSight-ensemble.csv").query("output_type == 'quantile'")
    found = fr.open_forecast(hub / "2024-01-06-FluSight-ensemble.csv")
    assert (found.count(), found.sum()) == (len(rows), pytest.approx(rows.value.sum()))


def test_one_target_of_several_must_be_chosen():
    rows = [
        f"2024-01-06,01,1,{target},2024-01-13,quantile,{level},{value + 10 * level}"
        for target, value in (("cases", 100), ("deaths", 0))
        for level in (0.1, 0.9)
    ]
    table = frame(HUB_HEADER + "\n".join(rows))
    with pytest.raises(fr.InputError, match="where="):
        fr.open_forecast(table)
    assert fr.open_forecast(table, where={"target": "deaths"}).values.ravel().tolist() == [1, 9]


def test_sample_rows_are_members():
    rows = [
        f"2024-01-06,{site},1,cases,2024-01-13,sample,{site}_{k},{k}" for site in ("01", "US") for k in (4, 5)
    ]
    found = fr.open_forecast(frame(HUB_HEADER + "\n".join(rows)))
    assert fr.crps(found, 4.0).values.ravel().tolist() == [0.25, 0.25]
    assert fr.to_frame(found, layout="hubverse").output_type.eq("sample").all()


@pytest.mark.parametrize(
    "titles",
    [
        "q10,q50,q90",
        "P10,P50,P90",
        "0.1,0.5,0.9",
        "10%,50%,90%",
        "q0.1,median,q0.9",
        "load_p10,load_p50,load_p90",
    ],
)
def test_columns_of_levels_are_read_and_written_back(titles):
    table = frame(f"issue_time,lead_hours,{titles}\n2024-01-01,24,1.5,2.5,4.5\n")
    found = fr.open_forecast(table)
    assert found["quantile"].values.tolist() == [0.1, 0.5, 0.9]
    assert found.values.ravel().tolist() == [1.5, 2.5, 4.5]
    again = fr.to_frame(found, layout="wide")
    assert again.columns.tolist() == table.columns.tolist()
    assert again.values[0, 1:].tolist() == [24, 1.5, 2.5, 4.5]


def test_numbered_columns_stay_members():
    assert "member" in fr.open_forecast(frame("time,p1,p2,p3\n2024-01-01,1,2,3\n"), "p1,p2,p3").dims


@pytest.mark.parametrize("layout", [None, "wide", "long", "hubverse", "nixtla"])
@pytest.mark.parametrize("suffix", [None, "csv", "parquet"])
def test_every_layout_is_read_again(weather, layout, suffix, tmp_path):
    forecast = weather[0][:4].quantile([0.025, 0.1, 0.5, 0.9, 0.975], "member").transpose(..., "quantile")
    if suffix is None:
        table = fr.to_frame(forecast, layout=layout)
    else:
        fr.write(forecast, table := tmp_path / f"table.{suffix}", layout=layout)
    found = fr.open_forecast(table)
    np.testing.assert_allclose(found, forecast)
    assert found["quantile"].variable.equals(forecast["quantile"].variable)


def test_a_dataframe_is_not_changed():
    table = frame("Issue Time,lead_hours,q10,q90\n2024-01-01,24,1,2\n")
    before = table.copy()
    fr.open_forecast(table)
    pd.testing.assert_frame_equal(table, before)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("step", ["D", "ME", "h"])
def test_real_statsforecast_output(step):
    models = pytest.importorskip("statsforecast.models", reason="it needs pandas 2, which .ci/run also tests")
    times, rng = pd.date_range("2010-01-31", periods=120, freq=step), np.random.default_rng(0)
    sales = pd.concat(
        pd.DataFrame({"unique_id": name, "ds": times, "y": rng.normal(size, 3, len(times))})
        for name, size in (("b", 100), ("a", 50))
    )
    engine = pytest.importorskip("statsforecast").StatsForecast([models.Naive()], freq=step)
    past = engine.cross_validation(df=sales, h=3, n_windows=60, level=[80, 95])
    live = engine.forecast(df=sales, h=3, level=[80, 95])

    forecast, observation = fr.open_forecast(past), fr.open_observation(sales)
    assert sorted(forecast.shape) == [2, 3, 5, 60]
    excess = past["Naive-lo-80"] - past.y
    found = fr.quantile_score(forecast, observation).sel(quantile=0.1).mean()
    assert found == pytest.approx((((excess > 0) - 0.1) * excess).mean())
    xr.testing.assert_allclose(fr.crps(forecast, fr.open_observation(past)), fr.crps(forecast, observation))

    issued = fr.fit(forecast, observation, method="emos").predict(fr.open_forecast(live))
    table = fr.to_frame(issued, layout="nixtla")
    assert table.columns.tolist() == live.columns.tolist()
    assert table[["unique_id", "ds"]].values.tolist() == live[["unique_id", "ds"]].values.tolist()


def row(titles):
    values = ",".join(str(k + 1) for k in range(titles.count(",") + 1))
    return frame(f"time,{titles}\n2024-01-01,{values}\n")


@pytest.mark.parametrize(
    ("titles", "variable"),
    [
        ("y_0.1,y_0.5,y_0.9", None),
        ("loadP10,loadP50,loadP90", None),
        ("p10_mw,p50_mw,p90_mw", None),
        ("q10,q50,q90", "q10,q50,q90"),
    ],
)
def test_other_clear_titles_are_levels(titles, variable):
    assert fr.open_forecast(row(titles), variable)["quantile"].values.tolist() == [0.1, 0.5, 0.9]


@pytest.mark.parametrize(
    "titles", ["q1,q5,q9", "p01,p02,p04", "depth_0.1,depth_0.7", "t_p1,t_p2,t_p3,t_p90", "tM1,tM2,tP10,tP90"]
)
def test_unclear_titles_are_refused(titles):
    with pytest.raises(fr.InputError, match="several columns"):
        fr.open_forecast(row(titles))


@pytest.mark.parametrize(
    ("titles", "variable", "values"),
    [
        ("member_1,member_2,p10,p90", None, [1, 2]),
        ("t_1,t_2,t_p10,t_p90", "t", [1, 2]),
        ("t_m1,t_m2,t_p10", None, [1, 2]),
        ("t_m1,t_m2,t_p10", "t", [1, 2]),
        ("t_m1,t_m2,t_p10,t_p90", None, [1, 2]),
        ("t_m1,t_m2,t_p10,t_p90", "t", [1, 2]),
        ("tM1,tM2,tP10,tP90", "t", [1, 2]),
        ("forecast,q850,q500", None, [1]),
    ],
)
def test_members_go_before_their_summary(titles, variable, values):
    assert fr.open_forecast(row(titles), variable).values.ravel().tolist() == values


@pytest.mark.parametrize(
    ("titles", "variable"),
    [
        ("t_p10,t_p90,ts1,ts2", "t"),
        ("t_p10,t_p90,t_lag1,t_lag2", "t"),
        ("t_p10,t_p90,t_m1,t_m2", "t_p10,t_p90"),
    ],
)
def test_quantiles_are_read_beside_other_numbered_columns(titles, variable):
    assert fr.open_forecast(row(titles), variable).sel(quantile=[0.1, 0.9]).values.tolist() == [[1, 2]]


@pytest.mark.parametrize("levels", [[0.001, 0.005, 0.01], [0.98, 0.99], [0.001, 0.5, 0.9]])
def test_the_levels_of_one_tail_are_written_unmistakably(weather, levels):
    table = fr.to_frame(weather[0][:2].quantile(levels, "member"), layout="wide")
    assert fr.open_forecast(table)["quantile"].values.tolist() == levels


@pytest.mark.parametrize(("title", "levels"), [("level", [0.1, 0.9]), ("percentile", [10, 90])])
def test_a_long_table_keeps_its_title_and_scale(title, levels):
    table = pd.DataFrame(
        {
            "time": pd.to_datetime(["2024-01-01"] * 2 + ["2024-01-02"] * 2),
            title: levels * 2,
            "value": [1.0, 3] * 2,
        }
    )
    found = fr.open_forecast(table)
    assert fr.weighted_interval_score(found, 2.0).values == pytest.approx([0.2, 0.2])
    assert fr.to_frame(found, layout="long")[title].tolist() == levels * 2


def test_live_series_that_end_on_different_days_have_the_same_leads():
    days = pd.to_datetime(["2024-01-07", "2024-01-14", "2024-01-08", "2024-01-15"])
    live = pd.DataFrame({"unique_id": list("aabb"), "ds": days, "M": 2.0, "M-lo-80": 1.0, "M-hi-80": 3.0})
    assert fr.open_forecast(live).lead_time.dt.days.values.tolist() == [7, 14]


def test_a_long_record_of_a_named_model_is_no_live_run():
    past = pd.DataFrame({"ds": pd.date_range("2024", periods=50), "M": 2.0, "M-lo-80": 1.0, "M-hi-80": 3.0})
    assert fr.open_forecast(past, "M").sizes["time"] == 50


def test_local_times_are_written_as_they_came():
    hours = pd.date_range("2024-04-11", periods=3, freq="h", tz="Europe/Berlin")
    live = pd.DataFrame({"unique_id": "a", "ds": hours, "M": 2.0, "M-lo-80": 1.0, "M-hi-80": 3.0})
    assert list(map(str, fr.to_frame(fr.open_forecast(live), layout="nixtla").ds)) == list(map(str, hours))


def test_the_samples_of_each_site_stay_its_own():
    rows = [
        f"2024-01-06,{site},1,cases,2024-01-13,sample,{site}_{k},{k}"
        for site in ("01", "US")
        for k in range(12)
    ]
    table = fr.to_frame(fr.open_forecast(frame(HUB_HEADER + "\n".join(rows))), layout="hubverse")
    assert table.output_type_id.is_unique
    assert table.value.tolist() == list(range(12)) * 2


def test_a_hub_parquet_file_keeps_its_types(tmp_path):
    table = frame(
        HUB_HEADER + "\n".join(f"2024-01-06,01,1,cases,2024-01-13,quantile,{q},{q}" for q in (0.1, 0.9))
    )
    dates = {title: pd.to_datetime(table[title]).dt.date for title in ("reference_date", "target_end_date")}
    table.assign(**dates, output_type_id=table.output_type_id.astype(str)).to_parquet(tmp_path / "in.parquet")
    fr.write(fr.open_forecast(tmp_path / "in.parquet"), tmp_path / "out.parquet", layout="hubverse")
    given, found = (parquet.read_table(tmp_path / name).to_pylist() for name in ("in.parquet", "out.parquet"))
    assert found == given


def test_observations_of_another_target_are_refused_until_both_have_one_name():
    forecast = fr.open_forecast(frame(HUB_HEADER + "2024-01-06,01,1,cases,2024-01-13,quantile,0.5,3"))
    observation = fr.open_observation(frame("date,location,target,value\n2024-01-13,01,deaths,1"))
    with pytest.raises(fr.InputError, match=r"'cases'.*'deaths'"):
        fr.crps(forecast, observation)
    assert fr.pair(forecast, observation.assign_coords(target="cases")).item() == 1


@pytest.mark.parametrize(
    ("titles", "levels"),
    [
        ("q25,q500,q975", [0.025, 0.5, 0.975]),
        ("q250,q5000,q9750", [0.025, 0.5, 0.975]),
        ("q025,q25,q5,q75,q975", [0.025, 0.25, 0.5, 0.75, 0.975]),
        ("q05,q50,q95,q975", [0.05, 0.5, 0.95, 0.975]),
        ("q025,q10,q50,q90", [0.025, 0.1, 0.5, 0.9]),
        ("p10,p50,p90,p995", [0.1, 0.5, 0.9, 0.995]),
        ("q50,q500,q950", [0.05, 0.5, 0.95]),
        ("q05,q5,q95", [0.05, 0.5, 0.95]),
        ("q025,q500,q900", [0.025, 0.5, 0.9]),
        ("q005,q050,q095", [0.05, 0.5, 0.95]),
        ("p0.5,p50,p99.5", [0.005, 0.5, 0.995]),
        ("q0.1%,q50%,q90%", [0.001, 0.5, 0.9]),
        ("quantile_P05,quantile_P50,quantile_P97.5", [0.05, 0.5, 0.975]),
        ("Lo 80,Point Forecast,Hi 80", [0.1, 0.5, 0.9]),
        ("0.1_quantile,0.9_quantile", [0.1, 0.9]),
    ],
)
def test_the_titles_together_show_their_spelling(titles, levels):
    found = fr.open_forecast(row(titles))
    assert found["quantile"].values.tolist() == levels
    assert found.values.ravel().tolist() == list(range(1, len(levels) + 1))


@pytest.mark.parametrize(
    "titles",
    [
        "M-q-0.1,M-q-0.9,M-q-10,M-q-90",
        "M-lo-0.8,M-hi-0.8,M-lo-80,M-hi-80",
        "q0.1,q50,q90",
        "q25,q50,q975",
        "q5,q50,q975",
        "q025,q5,q95,q975",
        "q025,q50,q100",
        "q0.025,q0.975,p10,p90",
    ],
)
def test_levels_in_several_spellings_are_refused_unless_they_summarise_members(titles):
    with pytest.raises(fr.InputError, match="fractions and percentages"):
        fr.open_forecast(row(titles))
    assert fr.open_forecast(row(f"member_1,member_2,{titles}")).values.tolist() == [[1, 2]]


def test_a_long_table_has_one_spelling_of_levels():
    table = pd.DataFrame({"time": "2024-01-01", "quantile": ["q0.1", "q50", "q90"], "load": [1, 2, 3]})
    with pytest.raises(fr.InputError, match="as fractions"):
        fr.open_forecast(table)
