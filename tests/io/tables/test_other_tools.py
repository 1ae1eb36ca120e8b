"""The tables of forecast hubs, Nixtla, Prophet, sktime, polars and Open-Meteo."""

import itertools

import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet

import forecast_recal as fr

SATURDAY = pd.Timestamp("2024-01-06")


def hub(kind="quantile", ids=(0.1, 0.9)):
    rows = [
        (
            "2024-01-06",
            "cases",
            h,
            site,
            str((SATURDAY + pd.Timedelta(weeks=h)).date()),
            kind,
            each,
            9 * h + k,
        )
        for site, h, (k, each) in itertools.product(("25", "36"), (1, 2), enumerate(ids))
    ]
    titles = "reference_date target horizon location target_end_date output_type output_type_id value"
    return pd.DataFrame(rows, columns=titles.split())


@pytest.mark.parametrize("spell", [str.upper, str.title, lambda title: title.replace("_", " ").title()])
def test_hub_titles_in_any_case_are_read_and_written_back(spell, tmp_path):
    hub().rename(columns=spell).to_csv(tmp_path / "in.csv", index=False)
    found = fr.open_forecast(tmp_path / "in.csv")
    assert found["quantile"].values.tolist() == [0.1, 0.9]
    np.testing.assert_array_equal(found, fr.open_forecast(hub()))
    fr.write(found, tmp_path / "out.csv", layout="hubverse")
    given, written = (sorted((tmp_path / name).read_text().splitlines()) for name in ("in.csv", "out.csv"))
    assert written == given


@pytest.mark.parametrize("where", [None, {"output_type": "quantile"}])
def test_an_output_type_in_capitals_is_kept(where):
    table = hub()
    table.loc[3, "output_type"] = "Quantile"
    assert fr.open_forecast(table, where=where).equals(fr.open_forecast(hub()))


def test_an_unknown_output_type_is_refused():
    table = hub()
    table.loc[3, "output_type"] = "quantle"
    with pytest.raises(fr.InputError, match=r"row 4.*'quantle' is no output type"):
        fr.open_forecast(table)


def test_point_rows_are_left_out_with_a_note_unless_the_rows_are_chosen(caplog):
    table = pd.concat([hub(), hub("mean", [np.nan]), hub("median", [np.nan])])
    chosen = fr.open_forecast(table, where={"output_type": "quantile"})
    assert not caplog.messages
    assert fr.open_forecast(table).equals(chosen)
    assert "['mean', 'median'] rows" in caplog.text


@pytest.mark.parametrize("apart", [[], ["location"], ["horizon"], ["location", "horizon"]])
def test_samples_keep_their_number_and_what_they_were_drawn_with(apart):
    table = hub("sample", (1, 2, 3))
    table["output_type_id"] = table.groupby([*apart, "output_type_id"]).ngroup()
    found = fr.open_forecast(table)
    assert (found.sizes["sample"], found.count()) == (3, found.size)
    written = fr.to_frame(found, layout="hubverse").sort_values(["location", "horizon", "value"])
    assert written.value.tolist() == table.value.tolist()
    assert (pd.factorize(written.output_type_id)[0] == pd.factorize(table.output_type_id)[0]).all()


def test_parquet_from_a_csv_file_has_the_types_of_a_hub(tmp_path):
    hub().to_csv(tmp_path / "in.csv", index=False)
    fr.write(fr.open_forecast(tmp_path / "in.csv"), tmp_path / "out.parquet", layout="hubverse")
    types = [str(each) for each in parquet.read_schema(tmp_path / "out.parquet").types]
    assert types == ["date32[day]", "string", "int64", "string", "date32[day]", "string", "double", "double"]


def test_oracle_output_is_one_observation_for_each_date(tmp_path):
    observed = pd.concat([hub(kind, [np.nan]) for kind in ("quantile", "mean")])
    again = observed.assign(horizon=observed.horizon + 1)
    categories = hub("pmf", ["low", "high"]).assign(target="trend", value=[0, 1] * 4)
    oracle = pd.concat([observed, again, categories]).rename(columns={"value": "oracle_value"})
    oracle.drop(columns="reference_date").assign(as_of="2024-06-01").to_csv(tmp_path / "a.csv", index=False)
    found = fr.open_observation(tmp_path / "a.csv")
    assert fr.pair(fr.open_forecast(hub()), found).values.ravel().tolist() == [9, 9, 18, 18]


def nixtla(*titles, **more):
    days = pd.date_range("2024-01-02", periods=3)
    return pd.DataFrame({"unique_id": "a", "ds": days, **more} | {t: k + 1.0 for k, t in enumerate(titles)})


@pytest.mark.parametrize("spell", [str, str.upper])
@pytest.mark.parametrize("titles", [["ETS"], ["M-lo-80", "M-hi-80"], ["NHITS_ql0.1", "NHITS_ql0.9"]])
def test_live_output_of_any_kind_gets_a_cutoff(titles, spell):
    found = fr.open_forecast(nixtla(*titles).assign(unique_id=["a", "a ", "a"]).rename(columns=spell))
    assert found.cutoff.values[0] == np.datetime64("2024-01-01")
    assert found.lead_time.dt.days.values.tolist() == [1, 2, 3]


def test_a_long_table_without_cutoffs_is_refused_until_it_is_one_run_or_many():
    days = pd.date_range("2024-01-02", periods=40)
    table = pd.DataFrame({"unique_id": "a", "ds": days, "ETS": np.arange(40.0)})
    with pytest.raises(fr.InputError, match=r"issue_time=.*column cutoff"):
        fr.open_forecast(table)
    one = fr.open_forecast(table, issue_time="2024-01-01")
    many = fr.open_forecast(table.assign(cutoff=days - pd.Timedelta("1D")))
    assert one.lead_time.dt.days.values.tolist() == list(range(1, 41))
    assert many.lead_time.dt.days.values.tolist() == [1]
    for forecast in (one, many):
        np.testing.assert_array_equal(
            fr.pair(forecast, fr.open_observation(table, "ETS")).squeeze(), table.ETS
        )


def test_a_fit_for_one_column_of_a_nixtla_table_refuses_another():
    rng, days = np.random.default_rng(0), pd.date_range("2024-01-02", periods=60)
    table = pd.DataFrame({"unique_id": "a", "ds": days, "cutoff": days.shift(-1), "y": rng.normal(50, 9, 60)})
    table = table.assign(ETS=rng.normal(table.y + 5), Theta=rng.normal(table.y - 5))
    model = fr.fit(fr.open_forecast(table, "ETS"), fr.open_observation(table, "y"), method="emos")
    with pytest.raises(fr.InputError, match="Open the model's column"):
        model.predict(fr.open_forecast(table, "Theta"))
    median = model.predict(fr.open_forecast(table, "ETS"), quantiles=[0.5])
    np.testing.assert_allclose(median.squeeze(), table.y, atol=4)


@pytest.mark.parametrize("model", ["ETS", "GARCH(1,1)"])
def test_intervals_take_the_title_of_the_point_forecast(model):
    issued = fr.open_forecast(nixtla(model)).isel(member=[0, 0, 0]).rename(member="quantile")
    table = fr.to_frame(issued.assign_coords(quantile=[0.1, 0.5, 0.9]), layout="nixtla")
    assert table.columns.tolist() == ["unique_id", "ds", model, f"{model}-lo-80", f"{model}-hi-80"]


@pytest.mark.parametrize(("ends", "values"), [([""], [2]), (["-lo-80", "", "-hi-80"], [4, 5, 6])])
def test_models_may_differ_only_in_their_orders(ends, values):
    table = nixtla(*(model + end for model in ("GARCH(1,1)", "GARCH(2,1)") for end in ends))
    found = fr.open_forecast(table, "GARCH(2,1)")
    assert found.values.reshape(3, -1)[0].tolist() == values
    assert "units" not in found.attrs


@pytest.mark.parametrize(("module", "make"), [("polars", "from_pandas"), ("pyarrow", "table")])
def test_other_frames_are_read_as_those_of_pandas(module, make):
    table = nixtla("M-lo-80", "M-hi-80")
    assert fr.open_forecast(getattr(pytest.importorskip(module), make)(table)).equals(fr.open_forecast(table))


def test_the_advice_for_sktime_works():
    titles = pd.MultiIndex.from_product([["y"], [0.1, 0.9]])
    table = pd.DataFrame([[1.0, 2], [3, 4]], pd.period_range("2024-02", periods=2, freq="M"), titles)
    with pytest.raises(fr.InputError, match=r"frame\['y'\].*issue_time="):
        fr.open_forecast(table)
    found = fr.open_forecast(table["y"], issue_time="2024-01")
    assert found.sel(lead_time=2, quantile=0.9).item() == 4


def test_the_advice_for_prophet_works(caplog):
    table = nixtla("yhat_lower", "yhat", "yhat_upper", "trend", "trend_lower").drop(columns="unique_id")
    assert fr.open_forecast(table).values[0].tolist() == [2]
    assert "['yhat_lower', 'yhat_upper']" in caplog.messages[0]
    assert "q10, q50 and q90" in caplog.messages[0]
    found = fr.open_forecast(table.rename(columns={"yhat_lower": "q10", "yhat": "q50", "yhat_upper": "q90"}))
    assert found.values[0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("variable", [None, "temperature_2m"])
def test_the_control_of_open_meteo_is_member_zero(variable):
    titles = [f"temperature_2m{suffix} (°C)" for suffix in ("", "_member01", "_member02")]
    found = fr.open_forecast(pd.DataFrame([["2024-01-01", 50, 1, 2]], columns=["time", *titles]), variable)
    assert (found.member.values.tolist(), found.values.tolist()) == ([0, 1, 2], [[50, 1, 2]])


@pytest.mark.parametrize("stem", ["load_m", "load_member_"])
def test_another_column_without_a_suffix_may_be_the_observation_and_is_named(stem, caplog):
    table = pd.DataFrame({"time": ["2024-01-01"], "load": 50, f"{stem}1": 1, f"{stem}2": 2})
    assert fr.open_forecast(table).values.tolist() == [[1, 2]]
    assert "['load']" in caplog.text


def test_levels_beside_categories_stay_text_in_parquet(tmp_path):
    pd.concat([hub(), hub("pmf", ["low"]).assign(target="trend")]).to_csv(tmp_path / "in.csv", index=False)
    fr.write(fr.open_forecast(tmp_path / "in.csv"), tmp_path / "out.parquet", layout="hubverse")
    assert set(pd.read_parquet(tmp_path / "out.parquet").output_type_id) == {"0.1", "0.9"}
