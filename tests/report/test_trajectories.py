import re

import numpy as np
import pandas as pd
import properscoring
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal.report.trajectories import Trajectories, is_running_total
from forecast_recal.verification.common_cases import on_common_cases


def runs(correlation, members, seed, times=400):
    """Standard normal at each of six leads, whatever the correlation between them."""
    rng = np.random.default_rng(seed)
    shared, own = rng.normal(size=(times, 1, members)), rng.normal(size=(times, 6, members))
    coords = {"time": pd.date_range("2020", periods=times), "lead": pd.to_timedelta(np.arange(1, 7), "h")}
    values = correlation**0.5 * shared + (1 - correlation) ** 0.5 * own
    return xr.DataArray(values, coords, ["time", "lead", "member"])


def observed(correlation, **options):
    return runs(correlation, 1, 0, **options).isel(member=0)


def checked(forecasts, observation):
    return Trajectories.of(on_common_cases(forecasts, observation))


def test_the_page_finds_wrong_trajectories_behind_right_margins(tmp_path):
    forecasts = {"raw": runs(0, 39, 1), "right": runs(0.8, 39, 2)}
    forecasts["levels"] = forecasts["right"].quantile([0.1, 0.5, 0.9], "member")
    fr.write_report(forecasts, observed(0.8), tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert re.findall(r"Do not rely on the intervals of “(\w+)” for totals or peaks", page) == ["raw"]
    assert "“levels” has no trajectories" in page
    crps = properscoring.crps_ensemble(observed(0.8).max("lead"), forecasts["right"].max("lead")).mean()
    assert re.search(rf">peak</td>[^>]*>right</td>[^>]*>{crps:.3f}</td>[^>]*>90%</td>", page)


@pytest.mark.parametrize("chunks", [None, {"time": 150, "lead": 2}])
def test_the_figures_are_those_of_complete_runs_and_members(chunks):
    forecast, other, observation = runs(0.5, 20, 1), runs(0.5, 5, 2), observed(0.5)
    forecast[:, 3, 19] = other[10:30, 0] = observation[:10, 5] = np.nan
    found = checked({"a": forecast.chunk(chunks) if chunks else forecast, "b": other}, observation)
    assert found.runs == 370
    for quantity, reduce in {"total": np.sum, "peak": np.max}.items():
        x, y = reduce(forecast.values[30:, :, :19], axis=1), reduce(observation.values[30:], axis=1)
        result = found.results[quantity, "a"]
        assert result.crps == pytest.approx(properscoring.crps_ensemble(y, x).mean())
        assert result.coverage == pytest.approx(np.mean((x.min(1) < y) & (y < x.max(1))))
        assert found.results[quantity, "b"].nominal == pytest.approx(4 / 6)
    assert found.warning("a") == found.warning("b") == ""


def test_intervals_that_are_too_wide_are_a_finding():
    assert "totals" in checked(runs(0.9, 39, 1), observed(0)).warning("forecast")


def test_chance_dry_runs_and_a_few_exact_quantiles_are_no_finding():
    assert not checked(runs(0, 39, 1, times=7), observed(0.8, times=7)).warning("forecast")
    dry = checked((runs(0.8, 39, 1) - 1.5).clip(0), (observed(0.8) - 1.5).clip(0))
    assert not dry.warning("forecast")
    quantiles = runs(1, 999, 1).quantile((np.arange(5) + 0.5) / 5, "member").drop_vars("quantile")
    members = quantiles.rename(quantile="member").assign_attrs(ensemble_sampling="quantiles")
    assert not checked(members, observed(1)).warning("forecast")


def test_a_running_total_is_told_from_values_that_only_rise_on_average():
    amounts = observed(0.5).clip(0)
    assert is_running_total(amounts.cumsum("lead").isel(lead=slice(None, None, -1)), None)
    assert not is_running_total(amounts + 0.2 * np.arange(6), None)


def test_it_needs_several_leads_trajectories_and_a_complete_run():
    forecast, observation = runs(0.5, 9, 1), observed(0.5)
    without = [forecast[:, :1], forecast[:, 0], forecast[..., :1], forecast.quantile([0.1, 0.9], "member")]
    for each in (*without, forecast.assign_attrs(member_order="none")):
        assert not list(checked(each, observation).sections())
    observation[:, 2] = np.nan
    (section,) = checked(forecast, observation).sections()
    assert section.caption.startswith("No run has")
