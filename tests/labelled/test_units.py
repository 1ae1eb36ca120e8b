"""The expected values are those of the UDUNITS-2 database."""

import pytest

from forecast_recal.labelled import units


@pytest.mark.parametrize(
    ("name", "base", "size"),
    [
        ("barrel", "m3", 0.158987304),
        ("kbbl", "m3", 158.987304),
        ("calorie", "J", 4.1868),
        ("IT_calories", "J", 4.1868),
        ("kcal", "J", 4186.8),
        ("therm", "J", 1.054804e8),
        ("US_therm", "J", 1.054804e8),
        ("EC_therm", "J", 1.05506e8),
        ("year", "s", 3.15569259747e7),
        ("month", "s", 2629743.831225),
        ("boiler_horsepower", "W", 9809.5),
        ("printers_point", "m", 3.514598e-4),
        ("pica", "m", 4.2175176e-3),
        ("amps", "A", 1),
        ("ua", "m", 1.495979e11),
        ("mercury_0C", "Pa m-1", 133322.387415),
        ("perm_0C", "s m-1", 5.72135e-11),
    ],
)
def test_where_pint_differs_the_value_is_that_of_udunits(name, base, size):
    assert units.conversion(name, base).factor == pytest.approx(size, rel=5e-7, abs=0)


@pytest.mark.parametrize(
    ("name", "base", "size"),
    [
        ("thermochemical_calorie", "J", 4.184),
        ("langley", "J m-2", 41840),
        ("ton_TNT", "J", 4.184e9),
        ("Julian_year", "day", 365.25),
        ("big_point", "inch", 1 / 72),
    ],
)
def test_the_relatives_of_a_redefined_unit_keep_their_values(name, base, size):
    assert units.conversion(name, base).factor == pytest.approx(size, rel=1e-9)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("DEGREES  Celsius", "℃"),
        ("degsK", "K"),
        ("degrees_north", "°"),
        ("Inches_Hg_32F", "inHg"),
        ("tons_of_refrigeration", "refrigeration_ton"),
        ("m a-1", "m per year"),
        ("gp", "dynamics"),
        ("€ per MWh", "EUR/MWh"),
    ],
)
def test_spellings_of_one_unit_are_the_same(first, second):
    assert units.are_same(first, second)


def test_a_symbol_counts_only_in_its_own_letter_case():
    assert units.are_same("nt", "cd m-2")
    assert units.are_same("nT", "nanotesla")
