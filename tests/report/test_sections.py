import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

from forecast_recal.report import charts
from forecast_recal.report.sections import _temperature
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
