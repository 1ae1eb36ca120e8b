"""A backtest on observations that are revised after they are published. The data is simulated."""

import numpy as np
import pandas as pd
import pytest

import forecast_recal as fr
from forecast_recal import simulate

START, REVISED, REFIT = map(pd.Timestamp, ["2020-04-01", "2020-04-11", "2020-04-21"])


@pytest.fixture
def versions(tmp_path):
    """A forecast; the observations as first published and as revised; and the table that has both."""
    forecast, first = simulate.temperature(times=120, leads=1, stations=2)
    revised = first.copy(data=first + 3 * ((first.time > np.datetime64("2020-03-10")) & (first.time < START)))
    early, late = (each.to_dataframe("t2m").reset_index() for each in (first, revised))
    table = pd.concat([late[late.t2m != early.t2m].assign(as_of=REVISED), early.assign(as_of=early.time)])
    table.to_csv(tmp_path / "observed.csv", index=False)
    return forecast, first, revised, fr.open_observation(tmp_path / "observed.csv")


@pytest.mark.parametrize("adaptive", [False, True])
def test_each_fit_and_each_history_has_the_version_that_was_known(versions, adaptive):
    forecast, first, revised, both = versions
    options = {"method": "emos", "adaptive": adaptive}
    found = fr.backtest(forecast, both, start=START, refit_every="20D", **options)

    def issued(fitted_at, trained_on, history):
        model = fr.fit(forecast[forecast.time < fitted_at], trained_on, **options)
        return model.predict(forecast.sel(time=found.time), history=(forecast, history))

    expected = issued(START, first, first).where(found.time < REVISED, issued(START, first, revised))
    expected = expected.where(found.time < REFIT, issued(REFIT, revised, revised))
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert abs(found - issued(START, revised, revised))[:10].mean() > 0.2


def test_versions_that_were_changed_after_reading_are_refused(versions):
    forecast, *_, both = versions
    with pytest.raises(fr.InputError, match="versions"):
        fr.backtest(forecast, both + 1, start=START, refit_every="20D", method="emos")
