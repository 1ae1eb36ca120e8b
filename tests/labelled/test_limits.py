"""Inputs past a limit are refused before they are expanded. These ones take no memory until then."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal import limits


def hollow(**sizes):
    return xr.DataArray(np.broadcast_to(np.int8(0), list(sizes.values())), dims=list(sizes))


def test_too_many_members():
    with pytest.raises(fr.InputError, match="10,001 members; the limit is 10,000"):
        fr.crps(hollow(time=10**7, member=limits.MEMBERS + 1), xr.DataArray(0.0))


def test_too_many_cases_in_a_group():
    with pytest.raises(fr.InputError, match="cases in one group; the limit is 20,000,000"):
        fr.fit(hollow(time=10**4, station=10**5, member=50), xr.DataArray(0.0), pool="station")


def test_too_large_a_pairwise_matrix():
    with pytest.raises(fr.InputError, match="the limit is 500,000,000"):
        fr.pairwise_energy_distance(hollow(time=10**5, member=2))


def test_too_large_a_table_to_write(tmp_path):
    with pytest.raises(fr.InputError, match="Write NetCDF or Zarr"):
        fr.write(hollow(time=10**5, station=10**5), tmp_path / "out.csv")
    assert not list(tmp_path.iterdir())


def test_a_sparse_table_is_not_made_dense(tmp_path):
    rows = np.arange(2000)
    times = pd.date_range("2020-01-01", periods=2000, freq="min")
    frame = pd.DataFrame({"issue_time": times, "lead": rows, "station": rows, "value": 1.0})
    frame.to_csv(tmp_path / "sparse.csv", index=False)
    with pytest.raises(fr.InputError, match=r"2,000 values over .* = 8,000,000,000 cells"):
        fr.open_forecast(tmp_path / "sparse.csv")


@pytest.mark.parametrize(("limit", "suffix"), [("CSV_CHARACTERS", ".csv"), ("TABLE_CELLS", ".parquet")])
def test_too_large_a_table_to_read(weather, tmp_path, monkeypatch, limit, suffix):
    fr.write(weather[1], tmp_path / f"table{suffix}")
    monkeypatch.setattr(limits, limit, 100)
    with pytest.raises(fr.InputError, match="the limit is 100"):
        fr.open_observation(tmp_path / f"table{suffix}")
