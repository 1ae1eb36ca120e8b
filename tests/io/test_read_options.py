import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr

VALUES = [1.5, -99.9, 99.99, -999.0]
CLEAN = [1.5, np.nan, 99.99, np.nan]
DAYS = pd.date_range("2024-01-01", periods=4)


@pytest.mark.parametrize(
    "encoding", [{}, {"dtype": "float32"}, {"dtype": "int32", "scale_factor": 0.01, "_FillValue": 7}], ids=str
)
def test_declared_codes_are_missing_however_they_are_stored(encoding, tmp_path):
    stored = xr.DataArray(VALUES, {"time": DAYS}, name="t", attrs={"units": "degC"})
    stored.to_netcdf(tmp_path / "t.nc", encoding={"t": encoding})
    found = fr.open_observation(tmp_path / "t.nc", na_values=[-999, -99.9])
    np.testing.assert_allclose(found, CLEAN, rtol=1e-6)
    assert found.units == "degC"
    np.testing.assert_allclose(fr.open_observation(tmp_path / "t.nc"), VALUES, rtol=1e-6)


def test_forecasts_and_covariates_in_tables_take_codes_too():
    table = pd.DataFrame({"issue_time": DAYS, "lead_hours": 24, "m1": VALUES, "m2": 3})
    np.testing.assert_array_equal(fr.open_forecast(table, na_values=(-999, -99.9))[:, 0, 0], CLEAN)
    found = fr.open_covariates(
        pd.DataFrame({"date": DAYS, "n": [1, -999, 3, 4], "sky": list("abab")}), na_values=-999
    )
    np.testing.assert_array_equal(found.n, [1, np.nan, 3, 4])
    assert found.sky.values.tolist() == list("abab")


def test_a_code_that_is_no_number_is_refused():
    with pytest.raises(fr.InputError, match="na_values is 'M'"):
        fr.open_observation(pd.DataFrame({"date": DAYS, "t": VALUES}), na_values="M")
