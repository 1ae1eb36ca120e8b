"""Covariates of many series that have few runs each. The sales are simulated."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter

import forecast_recal as fr

WEEKS, TESTED = 60, slice(48, None)
DECILES = [0.1, 0.5, 0.9]


def shop(uplift=1.0, chain_wide=False):
    """Forecasts that know of no promotion, the sales, and the promotions. Items differ a hundredfold."""
    rng, weeks = np.random.default_rng(0), pd.date_range("2022-01-03", periods=WEEKS, freq="7D")
    level = xr.DataArray(np.geomspace(30, 3000, 100), {"item": [f"s{k}" for k in range(100)]})
    is_on = np.arange(WEEKS)[:, None] % 3 == np.ones(100) if chain_wide else rng.random((WEEKS, 100)) < 0.15
    promotion = xr.DataArray(1.0 * is_on, {"time": weeks, "item": level["item"]})
    sold = (1 + uplift * promotion) * level * rng.lognormal(0, 0.1, promotion.shape)
    runs = {"issue_time": weeks[:-1], "lead_time": [pd.Timedelta("7D")], "member": [0]}
    forecast = level.expand_dims(runs) * rng.normal(1, 0.02, (WEEKS - 1, 1, 1, 100))
    return forecast, sold, promotion.rename("promotion")


def on_and_off(model, forecast, sold, promotion, **options):
    """For promoted cases and for the others: the usual ratio of median to outcome, and the 80% coverage."""
    issued = model.predict(forecast[TESTED], covariates=promotion, quantiles=DECILES, **options)
    low, median, high = issued.squeeze("lead_time").transpose("quantile", ...).values
    observed, is_on = sold.values[1:][TESTED], promotion.values[1:][TESTED] > 0
    is_inside = (low < observed) & (observed < high)
    return np.array([(np.median((median / observed)[k]), is_inside[k].mean()) for k in (is_on, ~is_on)]).T


@pytest.mark.parametrize(
    ("runs", "options"), [(3, {}), (8, {"bounds": (None, None)}), (3, {"pool": "item"}), (35, {})], ids=str
)
def test_a_promotion_that_doubles_sales_is_learnt(runs, options):
    forecast, sold, promotion = shop()
    model = fr.fit(forecast[:runs], sold, covariates=promotion, **options)
    ratio, coverage = on_and_off(model, forecast, sold, promotion)
    np.testing.assert_allclose(ratio, 1, atol=0.06)
    np.testing.assert_allclose(coverage, 0.8, atol=0.1)
    assert "'promotion' lowers the error by" in repr(model)


def test_a_price_over_the_items_usual_price_is_learnt():
    forecast, sold, promotion = shop()
    price = promotion["item"].copy(data=np.random.default_rng(2).uniform(1, 55, 100)) * (1 - 0.3 * promotion)
    relative = {"price": price / price.median("time")}
    issued = fr.fit(forecast[:8], sold, covariates=relative).predict(forecast[-1], covariates=relative)
    ratio = issued.median("member").values.ravel() / sold.values[-1]
    assert np.median(ratio[promotion.values[-1] > 0]) == pytest.approx(1, abs=0.1)


def test_one_of_all_items_at_once_is_learnt_and_an_adaptive_model_keeps_it():
    forecast, sold, promotion = shop(chain_wide=True)
    model = fr.fit(forecast[:12], sold, covariates=promotion, adaptive=True)
    ratio, _ = on_and_off(model, forecast, sold, promotion, history=(forecast, sold))
    np.testing.assert_allclose(ratio, 1, atol=0.08)


def test_a_large_effect_is_no_fault_is_saved_and_is_flagged_beyond_its_training(tmp_path, notes, flagged):
    forecast, sold, promotion = shop(uplift=9)
    model = fr.fit(forecast[:12], sold, covariates=promotion)
    assert not notes()
    model.save(tmp_path / "model.nc")
    usual = model.predict(forecast[-1], covariates=promotion)
    deeper = fr.load(tmp_path / "model.nc").predict(forecast[-1], covariates=3 * promotion)
    np.testing.assert_allclose(deeper, usual)
    is_news = flagged(deeper, "beyond_training") & ~flagged(usual, "beyond_training")
    np.testing.assert_array_equal(is_news.squeeze(), promotion[-1] > 0)


def test_covariates_that_drift_as_the_errors_do_get_no_effect_and_the_model_says_so():
    forecast, sold, promotion = shop(uplift=0)
    rng, trend = np.random.default_rng(1), promotion.time.copy(data=np.arange(WEEKS))
    sold = sold * (1 + 0.01 * trend + 0.02 * trend.copy(data=rng.normal(size=WEEKS)))
    walks = {f"walk {k}": trend.copy(data=lfilter([1], [1, -1], rng.normal(1, 1, WEEKS))) for k in range(5)}
    covariates = walks | {"promotion": promotion}
    model = fr.fit(forecast[:12], sold, covariates=covariates)
    assert "no gain found from 'walk 0'" in repr(model)
    assert not model.covariate_worth().any()
    found = model.predict(forecast[-1], covariates=covariates, quantiles=DECILES)
    expected = fr.fit(forecast[:12], sold).predict(forecast[-1], quantiles=DECILES)
    np.testing.assert_allclose(found, expected, rtol=0.005)
