import pytest

from forecast_recal.report.text import amount_text, with_units


@pytest.mark.parametrize(
    ("units", "amount", "title"),
    [
        ("1000 acre foot", "48.79 thousand acre foot", "CRPS (thousand acre foot)"),
        ("10^6 m3", "48.79 million m³", "CRPS (million m³)"),
        ("1e3 m3 s-1", "48.79 thousand m³/s", "CRPS (thousand m³/s)"),
        ("0.1 mm", "48.79 × 0.1 mm", "CRPS (× 0.1 mm)"),
        ("1e-3", "48.79 × 0.001", "CRPS (× 0.001)"),
        ("1", "48.79", "CRPS"),
        (None, "48.79", "CRPS"),
        ("%", "48.79%", "CRPS (%)"),
        ("m s-1", "48.79 m/s", "CRPS (m/s)"),
        ("kg m**-2 s**-1", "48.79 kg/m²/s", "CRPS (kg/m²/s)"),
        ("s-1", "48.79 per s", "CRPS (per s)"),
        ("degC", "48.79 °C", "CRPS (°C)"),
        ("degrees_Fahrenheit", "48.79 °F", "CRPS (°F)"),
        ("t CO2", "48.79 t CO2", "CRPS (t CO2)"),
    ],
)
def test_units_read_well_after_a_number_and_on_an_axis(units, amount, title):
    assert (amount_text(48.7912, units), with_units("CRPS", units)) == (amount, title)


def test_a_large_amount_has_no_exponent():
    assert amount_text(-123456.0, "MW") == "−123,500 MW"
