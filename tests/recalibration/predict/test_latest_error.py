"""Every lead of an adaptive model knows the site's newest error. The record is simulated."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter

import forecast_recal as fr

DAYS, TRAINED, KEPT = 400, 200, 0.95  # That share of an error is left an hour later.
HOURS = np.array([1, 2, 3, 12, 21, 22, 23, 24])
DECILES = [0.1, 0.5, 0.9]


@pytest.fixture(scope="module")
def river():
    """Daily runs, whose errors have a deviation of one, and a bias that grows with the lead."""
    rng, times = np.random.default_rng(0), pd.date_range("2020-01-01", periods=24 * DAYS + 1, freq="h")
    level = xr.DataArray(rng.normal(0, 3, (len(times), 2)), {"time": times, "station": ["a", "b"]})
    error = lfilter([np.sqrt(1 - KEPT**2)], [1, -KEPT], rng.normal(size=level.shape), axis=0)
    values = level.values[24 * np.arange(DAYS)[:, None] + HOURS] + HOURS[:, None] / 6
    coords = {"time": times[:-1:24], "lead_time": pd.to_timedelta(HOURS, "h"), "station": level.station}
    return xr.DataArray(values, coords).expand_dims(member=[0], axis=-1), level + error


@pytest.fixture(scope="module")
def model(river):
    return fr.fit(river[0][:TRAINED], river[1], adaptive=True, method="emos")


def first_hour(model, forecast, gauge, known):
    """The error of the median, as a root mean square, and the coverage of the 80% interval."""
    issued = model.predict(forecast[TRAINED:, 0], quantiles=DECILES, history=(forecast, known))
    low, median, high = issued.transpose("quantile", ...).values
    observed = gauge.values[24 * np.arange(TRAINED, DAYS) + 1]
    return np.sqrt(np.mean((median - observed) ** 2)), np.mean((low < observed) & (observed < high))


@pytest.mark.parametrize("lost", [[], [0], [0, 23, 22], [0, 23, 22, 21, 12]], ids=str)
def test_the_first_hour_is_as_good_as_the_age_of_the_newest_reading_allows(river, model, lost):
    forecast, gauge = river
    age = {0: 0, 1: 1, 3: 3, 5: 21}[len(lost)]
    error, coverage = first_hour(model, forecast, gauge, gauge.where(~gauge.time.dt.hour.isin(lost)))
    assert error == pytest.approx(np.sqrt(1 - KEPT ** (2 * (age + 1))), rel=0.12)
    assert coverage == pytest.approx(0.8, abs=0.06)


def test_pooled_leads_and_sites_gain_too(river):
    forecast, gauge = river
    pooled = fr.fit(forecast[:TRAINED], gauge, adaptive=True, method="emos", pool=["lead", "station"])
    assert first_hour(pooled, forecast, gauge, gauge)[0] < 1.3 * np.sqrt(1 - KEPT**2)


def test_a_reading_counts_only_after_its_delay(river):
    forecast, gauge = river
    delayed = fr.fit(forecast[:TRAINED], gauge, adaptive=True, method="emos", observation_delay="90min")
    run = forecast[300]

    def changed_at(hours_before):
        is_changed = gauge.time == run.time.values - pd.Timedelta(hours=hours_before)
        return delayed.predict(run, history=(forecast, gauge + is_changed))

    expected = delayed.predict(run, history=(forecast, gauge))
    xr.testing.assert_identical(changed_at(1), expected)
    assert (changed_at(2) - expected)[0].mean() == pytest.approx(KEPT**3, abs=0.15)


def test_a_faulty_reading_counts_as_missing(river, model, notes):
    forecast, gauge = river
    is_sound = gauge.time != forecast.time[300].values
    coded, missing = (
        model.predict(forecast[300], history=(forecast, gauge.where(is_sound, code)))
        for code in (-9999, np.nan)
    )
    assert "Left out of the history" in notes()
    xr.testing.assert_allclose(coded, missing)


@pytest.mark.parametrize("jump", [-7, 7])
def test_a_jump_beyond_the_training_is_followed_and_may_be_true_or_false(river, model, jump):
    forecast, gauge = river
    run = forecast[300, 0]
    jumped = gauge + jump * (gauge.time == run.time.values)
    issued = model.predict(run, quantiles=[0.05, 0.5, 0.95], history=(forecast, jumped))
    low, median, high = issued.transpose("quantile", ...).values - gauge.values[24 * 300 + 1]
    assert (np.sign(jump) * median > 1).all()  # three times the usual error of the first hour
    for outcome in (0, KEPT * jump):
        assert ((low < outcome) & (outcome < high)).all()


def test_a_daily_job_a_single_lead_and_a_lazy_history_equal_the_replay(river, model, tmp_path):
    forecast, gauge = river
    replay = model.predict(forecast[248:251], history=(forecast, gauge))
    model.save(tmp_path / "model.nc")
    loaded, state = fr.load(tmp_path / "model.nc"), None
    for runs in (forecast[:249], forecast[249:250], forecast[250:251]):
        state = loaded.update(runs, gauge.sel(time=slice(runs.time[-1])), state=state)
    xr.testing.assert_allclose(loaded.predict(forecast[250], history=state), replay[-1], atol=1e-4)
    lazy = forecast.isel(lead_time=slice(None, None, -1)).chunk(lead_time=4)
    alone = model.predict(forecast[250, 0, 1], history=(lazy, gauge))
    xr.testing.assert_allclose(alone.compute(), replay[-1, 0, 1])
