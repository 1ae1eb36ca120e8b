import numpy as np
import pytest

import forecast_recal as fr
from forecast_recal.labelled.pairing import selection
from forecast_recal.labelled.time import durations


def test_since_keeps_its_own_date(weather):
    assert selection.issued_since(weather[0], "2020-07-17").sizes["time"] == 2
    with pytest.raises(fr.InputError, match="the last is of 2020-07-18"):
        selection.issued_since(weather[0], "2021-01-01")


@pytest.mark.parametrize(("delay", "counts"), [(None, [9, 8, 7]), ("36h", [7, 6, 5])])
def test_until_keeps_what_was_known_for_each_lead(weather, delay, counts):
    paired = fr.pair(*selection.known_by(*weather, "2020-01-10", delay))
    assert paired.isel(station=0).count("time").values.tolist() == counts


@pytest.mark.parametrize("date", ["01/02/2020", "2020-13-01", "soon", ""])
def test_a_date_that_is_not_iso_is_refused(weather, date):
    with pytest.raises(fr.InputError, match="must be a date such as"):
        selection.issued_since(weather[0], date)


@pytest.mark.parametrize(
    ("given", "hours"),
    [("12h", 12), ("-12H", -12), ("30d", 720), ("1 day", 24), ("PT90M", 1.5), (np.timedelta64(1, "W"), 168)],
)
def test_durations_in_common_spellings(given, hours):
    assert durations.parse(given, "shift") == durations.Span(seconds=hours * 3600)


@pytest.mark.parametrize("given", ["12", 12, "1M", ""])
def test_a_duration_without_a_clear_unit_is_refused(given):
    with pytest.raises(fr.InputError, match="must be a duration with a unit"):
        durations.parse(given, "shift")
