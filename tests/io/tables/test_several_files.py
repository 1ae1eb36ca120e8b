"""Partitioned folders, and versions of observations in files of their own."""

import numpy as np
import pandas as pd
import pytest

import forecast_recal as fr
from forecast_recal.labelled import reports

DAYS = pd.date_range("2024-01-30", periods=4)
RAIN = [1.5, 2.5, 3.5, 4.5]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "seed=1" / "rain"  # What lies above the folder is no partition.


@pytest.mark.parametrize("pattern", ["", "*", "*/*.parquet"])
@pytest.mark.parametrize(
    ("title", "names"), [("station", ["Bad Tölz/1", "Ulm"]), ("gauge", [3, 12]), ("location", ["06", "25"])]
)
def test_a_partition_keeps_series_apart_that_share_no_time(folder, pattern, title, names):
    table = pd.DataFrame({"time": DAYS, title: np.repeat(names, 2), "rain": RAIN})
    table.to_parquet(folder, partition_cols=[title])
    (folder / "_SUCCESS").touch()
    found = fr.open_observation(folder / pattern).transpose(title, "time").sel({title: names})
    np.testing.assert_array_equal(found, [[1.5, 2.5, np.nan, np.nan], [np.nan, np.nan, 3.5, 4.5]])


@pytest.mark.parametrize("keys", [["year", "month"], ["date"], ["dt"], ["time"]])
def test_partitions_by_time_are_no_series_and_no_covariates(folder, keys):
    table = pd.DataFrame({"time": DAYS, "rain": RAIN})
    calendar = {"year": DAYS.year, "month": DAYS.month, "time": DAYS}
    table = table.assign(**{key: calendar.get(key, DAYS.date) for key in keys})
    table.to_parquet(folder, partition_cols=keys)
    assert fr.open_observation(folder).to_series().to_dict() == dict(zip(DAYS, RAIN, strict=True))
    assert list(fr.open_covariates(folder)) == ["rain"]


@pytest.mark.parametrize("title", ["yyyymm", "ym", "yearmonth", "month_id", "batch", "run_id"])
def test_numbered_stretches_of_time_are_no_series(folder, title):
    table = pd.DataFrame({"time": DAYS, title: DAYS.strftime("%Y%m"), "rain": RAIN})
    table.to_parquet(folder, partition_cols=[title])
    assert fr.open_observation(folder).to_series().to_dict() == dict(zip(DAYS, RAIN, strict=True))


def test_a_single_partition_keeps_its_column_and_where_chooses_among_several(folder):
    table = pd.DataFrame({"time": DAYS, "station": "Ulm", "rain": RAIN})
    table.to_parquet(folder, partition_cols=["station"])
    assert fr.open_observation(folder).station.values.tolist() == ["Ulm"]
    table.assign(station="Kiel", rain=0.5).to_parquet(folder, partition_cols=["station"])
    assert fr.open_observation(folder, where={"station": "Ulm"}).values.ravel().tolist() == RAIN


def test_a_forecast_may_be_partitioned_by_its_runs_and_members(folder):
    table = pd.DataFrame({"cutoff": DAYS[[0, 0, 1, 1]], "member": [1, 2, 1, 2], "lead_days": 1, "rain": RAIN})
    table.to_parquet(folder, partition_cols=["cutoff", "member"])
    assert fr.open_forecast(folder).equals(fr.open_forecast(table))


def test_the_advice_for_a_folder_s_date_of_issue_works(folder):
    table = pd.DataFrame({"date": DAYS.date[[0, 0, 1, 1]], "ds": DAYS[[2, 3, 2, 3]], "rain": RAIN})
    table.to_parquet(folder, partition_cols=["date"])
    with pytest.raises(fr.InputError, match=r"'date_folder' holds dates"):
        fr.open_forecast(folder)
    found = fr.open_forecast(folder, dims={"time": "date_folder"})
    assert found.sel(date_folder=DAYS[1], lead_time="2D").item() == 4.5


def test_parts_may_hold_any_rows_or_none(tmp_path):
    table = pd.DataFrame({"time": DAYS[[0, 1, 0, 1]], "site": list("abba"), "rain": RAIN})
    for number, part in enumerate([table[:0], table[:2], table[2:]]):
        part.to_parquet(tmp_path / f"part-0000{number}.snappy.parquet")
    assert fr.open_forecast(tmp_path).equals(fr.open_forecast(table))


def test_a_mistake_names_its_own_file(tmp_path):
    (tmp_path / "part-0.csv").write_text("time,rain\n2024-01-01,1.5\n")
    (tmp_path / "part-1.csv").write_text("time,rain\n2024-01-02,1.5\n2024-01-01,2.5\n")
    with pytest.raises(fr.InputError, match=r"part-0.csv, line 2, and .*part-1.csv, line 3: duplicate"):
        fr.open_observation(tmp_path)
    (tmp_path / "part-1.csv").write_text("time,rain\n2024-01-02,1.5\nsoon,2.5\n")
    with pytest.raises(fr.InputError, match=r"part-1.csv, line 3, column 'time'"):
        fr.open_observation(tmp_path)


EARLY = pd.DataFrame({"as_of": "2024-02-01", "date": DAYS[:2], "location": "06", "value": [1.5, 2.5]})
LATE = pd.DataFrame({"as_of": "2024-02-08", "date": DAYS[1:3], "location": "06", "value": [3.125, 4.125]})
LATER_FILES = {
    "alike": lambda path: LATE.to_csv(path / "a.csv"),
    "with the earlier rows": lambda path: pd.concat([EARLY, LATE]).to_csv(path / "a.csv"),
    "other titles": lambda path: LATE.iloc[:, ::-1].rename(columns=str.upper).to_csv(path / "a.csv"),
    "one more column": lambda path: LATE.assign(rate=0.5).to_csv(path / "a.csv"),
    "tabs": lambda path: LATE.assign(value=["3,1250", "4,1250"]).to_csv(path / "a.tsv", sep="\t"),
    "parquet": lambda path: LATE.to_parquet(path / "a.parquet"),
}


@pytest.mark.parametrize("write", LATER_FILES.values(), ids=LATER_FILES)
def test_versions_in_several_files_are_those_of_one_table(tmp_path, write):
    EARLY.to_csv(tmp_path / "b.csv", index=False)
    write(tmp_path)
    found = fr.open_observation(tmp_path)
    assert found.sel(location="06").values.tolist() == [1.5, 3.125, 4.125]
    then = reports.as_known_at(pd.Timestamp("2024-02-05").timestamp(), found)
    np.testing.assert_array_equal(then.sel(location="06"), [1.5, 2.5, np.nan])


def test_versions_may_be_partitions(folder):
    pd.concat([LATE, EARLY]).to_parquet(folder, partition_cols=["as_of"])
    assert fr.open_observation(folder).values.ravel().tolist() == [1.5, 3.125, 4.125]


@pytest.mark.parametrize(
    ("later", "cause"),
    [
        (LATE.drop(columns="as_of"), "as_of. Give it to all"),
        (LATE.drop(columns="location"), "'location'.*same titles"),
        (LATE.rename(columns={"value": "value (mm)"}), "'value'.*same titles"),
        (LATE.assign(as_of="2024-02-01"), "cannot be told apart"),
    ],
)
def test_versions_that_do_not_fit_together_are_refused(later, cause):
    with pytest.raises(fr.InputError, match=cause):
        fr.open_observation([EARLY, later])
