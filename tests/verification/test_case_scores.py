import numpy as np
import properscoring
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import gaussian_kde

import forecast_recal as fr

values = st.one_of(st.floats(-100, 100), st.sampled_from([0.0, 1.0]))


@st.composite
def cases(draw, components=()):
    count = draw(st.integers(2, 8))
    return (
        draw(arrays(float, (count, *components), elements=values)),
        draw(arrays(float, components, elements=values)),
        draw(arrays(float, count, elements=st.floats(0.1, 5))),
    )


def labelled(members, observation):
    return xr.DataArray(members, dims=["member", "site"][: members.ndim]), xr.DataArray(
        observation, dims=["site"][: observation.ndim]
    )


def by_sums(x, y, w, fair):
    x, w = x.reshape(len(x), -1), w / w.sum()
    pairs = w @ np.linalg.norm(x[:, None] - x, axis=2) @ w
    return w @ np.linalg.norm(x - y, axis=1) - pairs / 2 / (1 - fair * w @ w)


@given(cases())
def test_crps_equals_properscoring(case):
    x, y, w = case
    assert fr.crps(*labelled(x, y)) == pytest.approx(properscoring.crps_ensemble(y, x), abs=1e-10)
    weighted = fr.crps(*labelled(x, y), member_weights=w)
    assert weighted == pytest.approx(properscoring.crps_ensemble(y, x, w), abs=1e-10)


@given(cases(), st.booleans())
def test_fair_crps_equals_the_sum_over_pairs(case, equal):
    x, y, w = case
    found = fr.crps(*labelled(x, y), fair=True, member_weights=None if equal else w)
    assert found == pytest.approx(by_sums(x, y, np.ones(len(x)) if equal else w, True), abs=1e-10)


@given(cases((3,)), st.booleans())
def test_the_energy_score_equals_the_sum_over_pairs(case, fair):
    x, y, w = case
    found = fr.energy_score(*labelled(x, y), over="site", fair=fair, member_weights=w)
    assert found == pytest.approx(by_sums(x, y, w, fair), abs=1e-10)


@given(cases((4,)), st.sampled_from([0.5, 1.0]))
def test_the_variogram_score_equals_its_formula(case, order):
    x, y, w = case
    expected = np.average(np.abs(x[:, :, None] - x[:, None]) ** order, 0, w)
    found = fr.variogram_score(*labelled(x, y), over="site", order=order, member_weights=w)
    assert found == pytest.approx(((np.abs(y[:, None] - y) ** order - expected) ** 2).sum(), abs=1e-10)


def test_crps_equals_properscoring_on_real_forecasts_with_missing_members(real):
    data = real("magdeburg_t2m").astype(float).transpose("time", "lead_time", "member")
    assert data.forecast.isnull().any()
    scorable = data.forecast.notnull().any("member").values & data.observation.notnull().values
    expected = properscoring.crps_ensemble(data.observation.values[scorable], data.forecast.values[scorable])
    found = fr.crps(data.forecast, data.observation).values
    np.testing.assert_allclose(found[scorable], expected, atol=1e-10)
    assert np.isnan(found[~scorable]).all()


def test_the_log_score_equals_scipys_kernel_density():
    x, w = np.random.default_rng(0).random((2, 15))
    expected = -gaussian_kde(x, "silverman", w).logpdf(1.3)[0]
    assert fr.log_score(*labelled(x, np.array(1.3)), member_weights=w) == pytest.approx(expected)
    assert np.isnan(fr.log_score(*labelled(np.ones(3), np.array(1.3))))


def test_the_brier_score_is_for_values_strictly_above_each_threshold():
    score = fr.brier_score(*labelled(np.array([0, 0, 1, 3.0]), np.array(1.0)), threshold=[0, 1])
    assert score.sel(threshold=[0, 1]).values.tolist() == [0.25, 0.0625]


@pytest.mark.parametrize("score", [fr.energy_score, fr.variogram_score])
def test_a_missing_component_drops_a_member_or_voids_the_case(score):
    x, y = np.array([[0, 1], [2, 5], [np.nan, 9]]), np.array([1.0, 1.0])
    assert score(*labelled(x, y), over="site") == pytest.approx(
        score(*labelled(x[:2], y), over="site").item()
    )
    assert np.isnan(score(*labelled(x, y * [1, np.nan]), over="site"))


def test_the_energy_score_takes_several_dimensions_as_one_vector(weather):
    forecast, observation = weather
    found = fr.energy_score(forecast, observation, over=["lead", "station"])
    x, y = forecast[7].transpose("member", ...).values, fr.pair(forecast, observation)[7].values
    assert found.dims == ("time",)
    assert found[7] == pytest.approx(by_sums(x, y.ravel(), np.ones(11), False))


def test_fair_scores_refuse_quantiles_unless_overridden(weather):
    forecast, observation = weather
    quantiles = forecast.assign_attrs(ensemble_sampling="quantiles")
    with pytest.raises(fr.InputError, match="holds quantiles"):
        fr.crps(quantiles, observation, fair=True)
    overridden = fr.crps(quantiles, observation, fair=True, sampling="random")
    xr.testing.assert_equal(overridden, fr.crps(forecast, observation, fair=True))


def test_datasets_are_scored_by_variable_and_the_accessor_agrees(weather):
    forecast, observation = weather
    both = xr.Dataset({"a": forecast, "b": 2 * forecast}).recal.crps(
        xr.Dataset({"a": observation, "b": 2 * observation})
    )
    xr.testing.assert_allclose(both.b, 2 * forecast.recal.crps(observation))
    assert (both.a.attrs["units"], fr.crps(forecast, observation).name) == ("degC", "crps")
