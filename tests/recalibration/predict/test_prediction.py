import tracemalloc

import numpy as np
import pandas as pd
import properscoring
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal import limits, simulate
from forecast_recal.core.numerics.threads import threads

LOCAL = fr.Anchored(shared=False)


@pytest.fixture(params=["anchored", "ckme", "emos"])
def model(request, fitted):
    return fitted(150, request.param)


def test_output_is_laid_out_like_the_input_with_its_ranks(model, weather):
    forecast = weather[0].transpose("member", "station", "time", "lead_time").astype("float32")
    calibrated = forecast.recal.predict(model, coupling="ensemble")
    xr.testing.assert_identical(
        calibrated.drop_vars("quality").coords.to_dataset(), forecast.coords.to_dataset()
    )
    assert (calibrated.dims, calibrated.name, calibrated.dtype) == (forecast.dims, "t2m", float)
    assert (calibrated.units, calibrated.ensemble_sampling) == ("degC", "quantiles")
    in_raw_order = np.take_along_axis(calibrated.values, forecast.values.argsort(0), 0)
    assert (np.diff(in_raw_order, axis=0) >= 0).all()


def test_members_are_the_distributions_quantiles(model, weather):
    quantiles = model.distribution(weather[0]).quantile((np.arange(7) + 0.5) / 7)
    np.testing.assert_allclose(
        np.sort(model.predict(weather[0], members=7, coupling="history")), quantiles, rtol=1e-12
    )


def test_any_member_count_goes_in(model):
    forecast = simulate.temperature(times=200, leads=3, stations=2, members=51)[0]
    many, few = model.predict(forecast), model.predict(forecast[..., :4])
    assert (many.sizes["member"], few.sizes["member"]) == (51, 50)
    assert abs(many.mean("member") - few.mean("member")).mean() < 0.4


@pytest.mark.parametrize("coupling", ["auto", "ensemble", "history"])
@pytest.mark.parametrize("method", [LOCAL, "ckme", "emos"], ids=str)
def test_one_scalar_case_equals_its_part_of_the_whole(weather, fitted, method, coupling):
    model = fitted(150, method)
    forecast, one = weather[0].round(), {"time": 170, "lead_time": 1, "station": 1}
    whole = model.predict(forecast, members=30, coupling=coupling)
    xr.testing.assert_allclose(
        model.predict(forecast.isel(one), members=30, coupling=coupling), whole.isel(one)
    )


def test_a_case_without_members_is_missing_and_one_with_fewer_is_flagged(model, weather, assert_flags):
    forecast = weather[0][:20].copy()
    forecast[0], forecast[1, ..., 3] = np.nan, np.nan
    found = model.predict(forecast)
    assert found[0].isnull().all()
    assert found[1:].notnull().all()
    assert_flags(found, missing_input=forecast.isnull().any("member"))


def test_a_model_of_one_station_refuses_another(weather):
    forecast, observation = weather
    with pytest.raises(fr.InputError, match=r"not seen station \['S02'\]"):
        fr.fit(forecast[:, :, :1], observation).predict(forecast)


def test_an_unseen_lead_is_flagged_and_stays_raw_unless_leads_are_pooled(weather, assert_flags):
    forecast, observation = weather
    is_new = forecast.lead_time == forecast.lead_time[2]
    local, pooled = (
        fr.fit(forecast[:, :2], observation, method=LOCAL, pool=pool).predict(forecast)
        for pool in ((), "lead")
    )
    np.testing.assert_allclose(local[:, 2], forecast[:, 2])
    assert_flags(local, new_site=is_new, simpler_forecast=is_new)
    assert fr.crps(pooled[:, 2], observation).mean() < fr.crps(forecast[:, 2], observation).mean()
    assert_flags(pooled, new_site=is_new)


def test_history_coupling_gives_a_point_forecast_coherent_days():
    forecast, observation, _ = simulate.demand(times=900)
    model, test = fr.fit(forecast[:600], observation), forecast[602:]
    total = fr.pair(test, observation).sum("lead_time")

    def coverage(coupling):
        low, high = model.predict(test, coupling=coupling).sum("lead_time").quantile([0.1, 0.9], "member")
        return ((low <= total) & (total <= high)).mean()

    assert 0.7 < coverage("auto") < 0.9
    assert coverage("ensemble") < 0.4


def test_the_distributions_summaries_agree_with_its_atoms(model, weather):
    forecast, observation = weather[0][150:160, 0, 0], weather[1]
    distribution = model.distribution(forecast)
    atoms, weights, truth = (
        distribution.atoms.values,
        distribution.weights.values,
        fr.pair(forecast, observation),
    )
    mean = np.average(atoms, 1, weights)
    np.testing.assert_allclose(weights.sum(1), 1)
    np.testing.assert_allclose(distribution.mean(), mean)
    np.testing.assert_allclose(distribution.std() ** 2, np.average((atoms - mean[:, None]) ** 2, 1, weights))
    np.testing.assert_allclose(distribution.cdf(truth), (weights * (atoms <= truth.values[:, None])).sum(1))
    np.testing.assert_allclose(distribution.cdf([15, 18]) + distribution.exceedance([15, 18]), 1)
    expected = properscoring.crps_ensemble(truth.values, atoms, weights)
    np.testing.assert_allclose(fr.crps(distribution, observation), expected, atol=1e-10)
    np.testing.assert_allclose(
        fr.brier_score(distribution, observation, threshold=17),
        (distribution.exceedance(17) - (truth > 17)) ** 2,
        atol=1e-12,
    )


def test_samples_follow_the_distribution_and_are_independent(model, weather):
    distribution = model.distribution(weather[0][150:153, 0, 0])
    sample = distribution.sample(4000, seed=1)
    np.testing.assert_allclose(sample.mean("member"), distribution.mean(), atol=0.15)
    assert abs(np.corrcoef(sample)[0, 1]) < 0.06
    assert sample.equals(distribution.sample(4000, seed=1))
    assert not sample.equals(distribution.sample(4000, seed=2))


@pytest.mark.parametrize(
    "check",
    [fr.log_score, fr.pit_histogram, fr.rank_histogram, fr.calibration_test, fr.decompose, fr.evaluate],
)
def test_every_univariate_check_takes_a_distribution(check, weather):
    forecast, observation = weather[0][:, :1], weather[1]
    result = check(fr.fit(forecast[:100], observation).distribution(forecast[105:]), observation)
    first = result if isinstance(result, xr.DataArray) else next(iter(result.values()))
    assert np.isfinite(first).all()
    assert first.sizes["station"] == 2


def test_the_limit_on_atoms_holds_only_for_atoms_in_memory(weather, fitted, monkeypatch):
    monkeypatch.setattr(limits, "RESULT_VALUES", 1000)
    distribution = fitted().distribution(weather[0])
    with pytest.raises(fr.InputError, match=r"forecast\.chunk\(\)"):
        _ = distribution.atoms
    assert distribution.exceedance(15).notnull().all()
    assert fitted().distribution(weather[0].chunk()).atoms.shape[:-1] == weather[0].shape[:-1]


def test_many_chances_of_one_long_group_take_little_memory():
    forecast, observation = simulate.temperature(times=40_000, leads=1, stations=1, members=5)
    distribution = fr.fit(forecast[:100], observation).distribution(forecast)
    tracemalloc.start()
    with threads(2):
        chances = distribution.exceedance(np.linspace(-5, 25, 10))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6 + 10 * chances.nbytes


def test_a_distribution_keeps_its_values_when_the_forecast_is_changed_later(weather, fitted):
    forecast = weather[0][:5].copy()
    distribution, expected = fitted().distribution(forecast), fitted().distribution(forecast).mean()
    forecast += 5
    xr.testing.assert_identical(distribution.mean(), expected)


@pytest.mark.parametrize("options", [{}, {"integer": True}, {"capacity": 90.0}, {"ordered": "lead"}])
def test_chances_are_the_weights_of_the_atoms_in_the_users_units(options):
    forecast, observation = simulate.temperature(times=120, leads=2, stations=2)
    amounts = (abs(each - 5).drop_attrs() for each in (forecast, fr.pair(forecast, observation)))
    forecast, observation = (each.cumsum("lead_time").clip(max=90) for each in amounts)
    observation = observation.round()
    forecast[-1, 0, 0] = np.nan
    model = fr.fit(forecast[:100], observation, **options)
    distribution = model.distribution(forecast[100:])
    atoms, weights = distribution.atoms, distribution.weights
    assert distribution.exceedance([]).size == 0
    assert model.distribution(forecast[:0]).mean().size == 0
    np.testing.assert_array_equal(distribution.quantile([1, 0]), atoms[..., [-1, 0]])
    thresholds = xr.DataArray([3.0, 0, 1, np.nan, 1e9], dims="limit")
    for inclusive, is_event in ((False, atoms > thresholds), (True, atoms >= thresholds)):
        expected = (weights * is_event).sum("atom").where(atoms[..., 0].notnull() & thresholds.notnull())
        np.testing.assert_allclose(
            distribution.exceedance(thresholds, inclusive=inclusive), expected, atol=1e-12
        )


def test_one_site_takes_its_own_threshold(weather, fitted):
    forecast, normal = weather[0][:5], weather[1].quantile([0.5, 0.9], "time")
    whole, one = (fitted().distribution(each).exceedance(normal) for each in (forecast, forecast[:, :, 1]))
    xr.testing.assert_allclose(one, whole.isel(station=1))


def test_a_threshold_with_times_is_paired_on_valid_time(weather, fitted):
    distribution = fitted().distribution(weather[0][:5])
    expected = distribution.weights.where(distribution.atoms <= fr.pair(weather[0][:5], weather[1])).sum(
        "atom"
    )
    np.testing.assert_allclose(distribution.cdf(weather[1]), expected, atol=1e-12)
    np.testing.assert_allclose(distribution.exceedance(weather[1]), 1 - expected, atol=1e-12)


def test_the_distributions_of_a_dataset_give_datasets(weather):
    forecast, observation = (xr.Dataset({"a": data, "b": 2 * data}) for data in weather)
    model = fr.fit(forecast.isel(time=slice(150)), observation, method=LOCAL)
    test = forecast.isel(time=slice(155, None))
    both, alone = model.distribution(test), model.distribution(test.b)
    xr.testing.assert_equal(both.quantile([0.1, 0.9]).b, alone.quantile([0.1, 0.9]))
    xr.testing.assert_equal(both.cdf(observation).b, alone.cdf(observation.b))
    xr.testing.assert_equal(both.atoms.b, both["b"].atoms)
    xr.testing.assert_equal(fr.crps(both, observation).b, fr.crps(alone, observation.b))
    scores = fr.evaluate({"raw": test, "new": both}, observation).crps
    np.testing.assert_allclose(
        scores.sel(variable="b", forecast="new"), fr.crps(alone, observation.b).mean("time")
    )


def test_a_model_remembers_the_names_of_the_roles(weather, tmp_path):
    renamed = weather[0].rename(member="run")
    fr.fit(renamed, weather[1], dims={"member": "run"}, method=LOCAL).save(tmp_path / "model.nc")
    model = fr.load(tmp_path / "model.nc")
    np.testing.assert_array_equal(model.predict(renamed), model.predict(weather[0]))


def test_renumbered_members_do_not_take_each_others_terms(weather):
    forecast, observation = weather
    forecast[..., 5] = fr.pair(forecast, observation) + 3
    model = fr.fit(forecast, observation)
    shifted, unrelated = (model.predict(forecast.assign_coords(member=forecast.member + k)) for k in (1, 100))
    np.testing.assert_array_equal(shifted, unrelated)


def test_history_coupling_gives_members_the_joint_shape_of_past_errors():
    """Two sites' errors go together only when they are high, so a flipped template would show."""
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(400, 2))
    is_high = rng.random(400) < 0.2
    errors = np.where(is_high[:, None], rng.uniform(2, 4, (400, 1)), errors.clip(max=1.9))
    coords = {"time": pd.date_range("2020-01-01", periods=400), "station": ["a", "b"]}
    signal = xr.DataArray(rng.normal(0, 5, (400, 2)), coords)
    forecast = signal.expand_dims(member=[0])
    model = fr.fit(forecast, signal + errors, method="emos")
    members = model.predict(forecast.isel(time=-1), members=400, coupling="history").values
    ranks = members.argsort(axis=0).argsort(axis=0) + 1
    both_high, both_low = (np.mean(side.all(axis=1)) for side in (ranks > 360, ranks <= 40))
    assert both_high > 0.08
    assert both_low < 0.04


def test_the_printed_model_names_its_method_and_no_kernel_settings(fitted):
    assert "  method     anchored\n" in repr(fitted())
    assert "  method     anchored, shared=False\n" in repr(
        fitted(method=fr.Anchored(ridge=3.0, shared=False))
    )
    assert "  method     ckme\n" in repr(fitted(150, "ckme"))
