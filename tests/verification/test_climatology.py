import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forecast_recal as fr

LEVELS = (np.arange(50) + 0.5) / 50


def like(times, leads):
    return xr.DataArray(np.zeros((len(times), len(leads), 1)), {"time": times, "lead": leads, "member": [0]})


@pytest.mark.parametrize("day", ["2021-07-01", "2021-12-30", "2030-01-02"])
def test_it_is_the_quantiles_of_the_season_and_hour_in_other_years(day):
    stamps = pd.date_range("2018", "2023-12-31", freq="12h")
    observation = xr.DataArray(np.random.default_rng(0).normal(size=len(stamps)), {"time": stamps})
    found = fr.climatology(observation, like(pd.to_datetime([day]), pd.to_timedelta(["12h"])))
    days = (stamps - pd.Timestamp(day) - pd.Timedelta("12h")) / pd.Timedelta("1D")
    is_near = np.abs((days + 100) % 365.2425 - 100) < 15.5
    donors = observation.values[is_near & (stamps.hour == 12) & (np.abs(days) > 180)]
    np.testing.assert_array_equal(found.squeeze(), np.quantile(donors, LEVELS, method="inverted_cdf"))


def test_monthly_means_count_by_their_month_wherever_they_are_stamped():
    stamps = pd.date_range("2000", periods=120, freq="MS") + pd.Timedelta("15.5D")
    forecast = like(pd.to_datetime(["2005-01-01"]), [1, 2])
    forecast.lead.attrs["units"] = "months"
    found = fr.climatology(xr.DataArray(stamps.month, {"time": stamps}), forecast)
    assert (found.squeeze() == [[2], [3]]).all()


def test_plain_years_leave_out_their_own():
    years = np.arange(1990, 2000)
    found = fr.climatology(xr.DataArray(years, {"time": years}), like([1993], [1]))
    assert set(found.values.ravel()) == set(years) - {1994}


def test_observations_by_lead_count_for_their_own_lead_and_site_lazily():
    forecast = like(pd.date_range("2020", periods=800), pd.to_timedelta([1, 2], "D")).expand_dims(
        site=["a", "b"]
    )
    observation = forecast.squeeze("member", drop=True) + xr.DataArray(
        [[1, 2], [10, 20]], dims=["site", "lead"]
    )
    with dask.config.set(scheduler=pytest.fail):
        found = fr.climatology(observation.chunk(site=1)[::-1, :, ::-1], forecast)
    assert (found == observation).all()


def test_one_year_is_refused(weather):
    with pytest.raises(fr.InputError, match="other years"):
        fr.climatology(weather[1], weather[0])


def test_weekly_runs_of_totals_keep_their_leads_apart_and_undated_ones_are_left_out():
    runs = pd.date_range("2015", periods=200, freq="7D")
    coords = {"time": runs.append(pd.DatetimeIndex([None])), "lead": pd.to_timedelta([1, 2, 3], "D")}
    totals = xr.DataArray(np.tile([10.0, 20, 30], (201, 1)), coords)
    found = fr.climatology(totals, totals[100:101].expand_dims(member=2))
    assert found.mean(["time", "member"]).values.tolist() == [10, 20, 30]
