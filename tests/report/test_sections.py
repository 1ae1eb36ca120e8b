import re

import numpy as np
import pandas as pd
import properscoring
import pytest
import xarray as xr
from matplotlib.figure import Figure

import forecast_recal as fr
from forecast_recal.report import charts
from forecast_recal.report.sections import _temperature, is_running_total, totals_and_peaks
from forecast_recal.verification.common_cases import on_common_cases
from forecast_recal.verification.events import Event


@pytest.mark.parametrize(
    ("units", "low", "high", "expected"),
    [
        ("degC", -5, 35, 0),
        ("K", 260, 290, 273.15),
        ("degF", 20, 60, 32),
        ("degF", 60, 100, 86),
        ("degC", 5, 15, None),
        ("MW", -5, 35, None),
        (None, -5, 35, None),
    ],
)
def test_the_default_temperature_is_the_first_that_occurs(units, low, high, expected):
    assert _temperature(np.linspace(low, high), units, [0, 30]) == pytest.approx(expected)


def test_frost_is_drawn_as_the_probability_of_zero_or_less():
    forecast = xr.DataArray([[-1.0, 0, 1, 2]] * 5, dims=["time", "member"], attrs={"units": "degC"})
    found = on_common_cases(forecast, xr.DataArray([-1.0, -1, 0, 1, 1], dims="time"))
    ax = charts.reliability(Figure().subplots(), found, Event(0, below=True), 4)
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[2 / 4, 3 / 5]])
    assert ax.get_xlabel().endswith("at or under 0 °C")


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
    return list(totals_and_peaks(on_common_cases(forecasts, observation)))


def warning(forecast, observation):
    (section,) = checked(forecast, observation)
    return section.caption.partition("Do not rely")[2]


@pytest.mark.usefixtures("no_pictures")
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
    (found,) = checked({"a": forecast.chunk(chunks) if chunks else forecast, "b": other}, observation)
    assert "in 370 complete runs" in found.caption
    assert "Do not rely" not in found.caption
    rows = {(quantity, name): cells for quantity, name, *cells in found.table}
    for quantity, reduce in {"total": np.sum, "peak": np.max}.items():
        x, y = reduce(forecast.values[30:, :, :19], axis=1), reduce(observation.values[30:], axis=1)
        crps, _, held = rows[quantity, "a"]
        assert float(crps) == pytest.approx(properscoring.crps_ensemble(y, x).mean(), abs=5e-4)
        assert held == f"{np.mean((x.min(1) < y) & (y < x.max(1))):.1%}"
        assert rows[quantity, "b"][1] == "67%"


def test_intervals_that_are_too_wide_are_a_finding():
    assert "totals" in warning(runs(0.9, 39, 1), observed(0))


def test_chance_dry_runs_and_a_few_exact_quantiles_are_no_finding():
    assert not warning(runs(0, 39, 1, times=7), observed(0.8, times=7))
    assert not warning((runs(0.8, 39, 1) - 1.5).clip(0), (observed(0.8) - 1.5).clip(0))
    quantiles = runs(1, 999, 1).quantile((np.arange(5) + 0.5) / 5, "member").drop_vars("quantile")
    members = quantiles.rename(quantile="member").assign_attrs(ensemble_sampling="quantiles")
    assert not warning(members, observed(1))


def test_a_running_total_is_told_from_values_that_only_rise_on_average():
    amounts = observed(0.5).clip(0)
    assert is_running_total(amounts.cumsum("lead").isel(lead=slice(None, None, -1)), "lead")
    assert not is_running_total(amounts + 0.2 * np.arange(6), "lead")


def test_it_needs_several_leads_trajectories_and_a_complete_run():
    forecast, observation = runs(0.5, 9, 1), observed(0.5)
    without = [forecast[:, :1], forecast[:, 0], forecast[..., :1], forecast.quantile([0.1, 0.9], "member")]
    for each in (*without, forecast.assign_attrs(member_order="none")):
        assert not checked(each, observation)
    observation[:, 2] = np.nan
    (section,) = checked(forecast, observation)
    assert section.caption.startswith("No run has")
