"""Short records, new series, and what a model says of its steps. The data is simulated unless it is named."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from properscoring import crps_ensemble, crps_gaussian

import forecast_recal as fr
from forecast_recal import simulate


def mean_crps(forecast, observation):
    return fr.crps(forecast, observation).mean().item()


def labelled(values):
    """From ``(run, lead, series)``, and perhaps members."""
    runs, leads, series = values.shape[:3]
    coords = {
        "time": pd.date_range("2024", periods=runs, freq="28D"),
        "lead_time": pd.to_timedelta(7 * np.arange(1, leads + 1), "D"),
        "series": np.arange(series),
    }
    return xr.DataArray(values, coords, [*coords, "member"][: values.ndim])


def shops(runs=12, series=200):
    """Point forecasts that are a tenth too high, with errors in proportion. Also the best possible CRPS."""
    rng = np.random.default_rng(0)
    level = np.geomspace(20, 20_000, series) * rng.lognormal(0, 0.1, (runs, 2, series))
    sold = rng.normal(level, 0.08 * level)
    return (
        labelled(1.1 * level[..., None]),
        labelled(sold),
        labelled(crps_gaussian(sold, level, 0.08 * level)),
    )


@pytest.fixture(scope="module")
def three_windows():
    """A model that has not seen every tenth series."""
    forecast, sold, best = shops()
    known = forecast.series % 10 != 5
    return fr.fit(forecast[:3, :, known], sold, bounds=(0, None)), forecast[3:], sold, best[3:], known


def test_three_windows_of_many_series_come_near_the_best_forecast_at_every_size(three_windows):
    model, forecast, sold, best, known = three_windows
    scores = fr.crps(model.predict(forecast[:, :, known]), sold)
    quarter = scores.series // 50
    ratio = (scores / best.mean("time")).groupby(quarter).mean(...)
    assert (ratio < 1.25).all()
    assert ratio.mean() < 1.12


def test_the_summary_says_what_serves_short_groups(three_windows):
    model = three_windows[0]
    summary = model.summary()
    assert summary.recalibrated.all()
    assert not summary.fitted.any()
    assert (summary.weight_similar_errors > 0.5).all()
    assert "from the errors of all series together" in repr(model)


def test_a_new_series_is_served_and_flagged(three_windows, flagged):
    model, forecast, sold, best, known = three_windows
    found = model.predict(forecast)
    assert (flagged(found, "new_site") == ~known).all()
    assert (fr.crps(found[:, :, ~known], sold) / best.mean("time")).mean() < 1.2
    xr.testing.assert_allclose(found[:, :, known], model.predict(forecast[:, :, known]))


def test_a_new_series_does_not_get_the_slope_that_holds_within_the_others():
    """Each series' noisy forecasts should be drawn toward its own mean, and a new series' toward none."""
    rng = np.random.default_rng(0)
    level = np.linspace(100, 1000, 40) + rng.normal(0, 5, (20, 1, 40))
    forecast, sold = labelled(rng.normal(level, 5)[..., None]), labelled(rng.normal(level))
    model = fr.fit(forecast[:, :, ::2], sold)
    found = model.predict(forecast[:, :, 1::2])
    assert abs((found.mean("member") - sold).mean("time")).max() < 10


def test_a_short_model_is_the_same_when_lazy_and_when_saved(three_windows, tmp_path):
    model, later, sold, _, known = three_windows
    forecast, later = shops()[0][:3, :, known], later[:, :, known]
    fr.fit(forecast.chunk(series=70), sold.chunk(series=50), bounds=(0, None)).save(tmp_path / "model.nc")
    found = fr.load(tmp_path / "model.nc").predict(later.chunk(series=60))
    xr.testing.assert_allclose(found, model.predict(later))


def test_a_few_windows_show_each_series_own_bias():
    rng = np.random.default_rng(0)
    signal, bias = rng.normal(50, 5, (12, 1, 150)), rng.normal(0, 4, 150)
    forecast, observation = labelled((signal + bias)[..., None]), labelled(rng.normal(signal))
    found = fr.fit(forecast[:6], observation).predict(forecast[6:])
    assert mean_crps(found, observation) < 1.2 * crps_gaussian(observation, signal, 1).mean()


def test_a_short_group_among_long_ones_learns_from_them():
    forecast, observation = simulate.temperature(times=200, leads=3, stations=6, members=11)
    known = observation.copy()
    known[:140, 0] = np.nan
    model, later = fr.fit(forecast[:150], known), forecast[155:, :, 0]
    assert mean_crps(model.predict(later), observation) < 0.95 * mean_crps(later, observation)
    assert model.summary().fitted.all("lead_time").values.tolist() == [False] + [True] * 5
    assert model.summary().recalibrated.all()


def test_short_groups_follow_a_change_if_adaptive():
    forecast, sold, _ = shops(runs=60, series=30)
    sold[20:] *= 1.4
    static, adaptive = (fr.fit(forecast[:8], sold, bounds=(0, None), adaptive=each) for each in (False, True))
    followed = adaptive.predict(forecast[45:], history=(forecast, sold))
    assert mean_crps(followed, sold) < 0.5 * mean_crps(static.predict(forecast[45:]), sold)


def test_too_few_cases_in_all_are_refused():
    forecast, sold, _ = shops(runs=3, series=4)
    with pytest.raises(fr.InputError, match="30"):
        fr.fit(forecast, sold)


def test_the_weights_of_the_summary_are_those_that_prediction_uses():
    """Far beyond the others, one raw member shows in the forecast by the raw forecast's weight alone."""
    rng = np.random.default_rng(0)
    signal = rng.normal(0, 5, (60, 1, 6, 1))
    forecast = labelled(signal + rng.normal(0.4, 0.8, (60, 1, 6, 40)))
    model = fr.fit(forecast, labelled(rng.normal(signal[..., 0])), method=fr.Anchored(kernel=False))
    summary = model.summary().squeeze("lead_time")
    assert summary.shared_weight.max() == 0
    assert 0.1 < summary.weight_raw.mean() < 0.9
    assert (summary.weight_raw + summary.weight_similar_errors <= 1 + 1e-12).all()

    # Two runs with one mean and one spread, which differ in the shape of their members
    normal = np.sort(rng.normal(size=40))
    shapes = [normal, np.sign(np.arange(40) - 19.5)]
    runs = labelled(np.array([np.tile((x - x.mean()) / x.std(), (1, 6, 1)) for x in shapes]))
    raw, issued = runs.quantile(0.4, "member"), model.predict(runs, quantiles=[0.4]).squeeze("quantile")
    np.testing.assert_allclose(
        (issued.diff("time") / raw.diff("time")).squeeze(), summary.weight_raw, atol=0.06
    )


def test_the_cross_validated_score_is_that_of_new_cases(three_windows):
    model, forecast, sold, best, known = three_windows
    size = best[:, :, known].mean("time")
    found = fr.crps(model.predict(forecast[:, :, known]), sold).mean("time") / size
    assert (model.summary().crps_recalibrated / size).mean() == pytest.approx(found.mean().item(), rel=0.12)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_wild_step_gives_way_with_a_flag(weather, fitted, tmp_path, lazy, assert_flags):
    fitted().save(tmp_path / "model.nc")
    model, forecast = fr.load(tmp_path / "model.nc"), weather[0]
    model._models[0].state["typical_error"][:, 1] *= 1e9
    found = model.predict(forecast.chunk(time=100) if lazy else forecast).compute()
    assert_flags(found, simpler_forecast=found.station == "S02")
    assert abs(found - forecast.mean("member")).max() < 20
    xr.testing.assert_allclose(found[:, :, 0], fitted().predict(forecast)[:, :, 0])


@given(
    seed=st.integers(0, 2**32),
    runs=st.integers(1, 6),
    leads=st.integers(1, 3),
    rate=st.sampled_from([0.01, 0.2, 2.0]),
    forecast_factor=st.sampled_from([0.0, 1e-12, 1e-3, 1.0]),
    members=st.sampled_from([1, 5]),
    kind=st.sampled_from([{"integer": True}, {"bounds": (0, None)}, {}]),
    pool=st.sampled_from([(), ("series",), ("series", "lead")]),
    adaptive=st.booleans(),
)
def test_intermittent_series_with_few_runs_get_a_usable_forecast(
    flagged, seed, runs, leads, rate, forecast_factor, members, kind, pool, adaptive
):
    rng, shape = np.random.default_rng(seed), (runs + 4, leads, 60)
    own_rate = rate * rng.gamma(0.5, 2, shape[2])
    sold = rng.poisson(own_rate * rng.gamma(1, size=shape)).astype(float)
    sold[0, :, 0] += 1  # A record in which nothing ever varies is refused.
    factor = rng.choice([0.0, forecast_factor, 1.0], shape[2])  # Some forecasts are far too small.
    raw = (factor * own_rate)[:, None] * rng.lognormal(0, 0.3, (*shape, members))
    forecast, observation = labelled(raw), labelled(sold)
    model = fr.fit(forecast[:runs], observation, pool=pool, adaptive=adaptive, **kind)
    history = {"history": (forecast, observation)} if adaptive else {}
    found = model.predict(forecast[runs:], members=50, **history)
    assert not (flagged(found, "simpler_forecast") & model.summary().fitted.all()).any()
    found = found.values
    assert np.isfinite(found).all()
    assert np.abs(found).max() < 6 * max(sold.max(), raw.max(), 1)  # five widths beyond the record
    assert crps_ensemble(sold[runs:], found).mean() < 2 * crps_ensemble(sold[runs:], raw[runs:]).mean() + 0.02
