from dataclasses import replace

import numpy as np
import properscoring
import pytest

import forecast_recal as fr
from forecast_recal import simulate
from forecast_recal.core.spec import Constants


def dense_crps(train, observed, test, truth, method):
    """The published formulas, with nothing left out."""
    distance, new = (fr.pairwise_energy_distance(each, train).values for each in (train, test))
    if method.root:
        distance, new = np.sqrt(distance), np.sqrt(new)
    sigma = method.bandwidth * np.median(distance[distance > 0])
    beta = np.linalg.solve(
        np.exp(-distance / sigma) + method.ridge * np.eye(len(train)), np.exp(-new / sigma).T
    ).T
    threshold = ((np.cumsum(-np.sort(-beta), 1) - 1) / np.arange(1, len(train) + 1)).max(1, keepdims=True)
    atoms = np.broadcast_to(observed.values.astype(float), beta.shape)
    return properscoring.crps_ensemble(
        truth.values.astype(float), atoms, np.maximum(beta - threshold, 0)
    ).mean()


SETTINGS = [fr.CKME(2.0, 1.0), fr.CKME(0.25, 0.1), fr.CKME(4.0, 0.01), fr.CKME(1.0, 1.0, root=True)]


@pytest.mark.parametrize("method", SETTINGS, ids=repr)
@pytest.mark.parametrize("name", ["bimodal", "magdeburg_t2m", "frankfurt_rain"])
def test_low_rank_scores_as_the_dense_formulas_do(name, method, request):
    if name == "bimodal":
        forecast, observation, _ = simulate.bimodal(2100)
    else:
        data = request.getfixturevalue("real")(name).isel(lead_time=0).dropna("time")
        forecast, observation = data.forecast[:2100], data.observation[:2100]
    bounds = (0, None) if "rain" in name else (None, None)
    model = fr.fit(forecast[:1500], observation, method=method, bounds=bounds)
    found = fr.crps(model.distribution(forecast[1500:]), observation).mean()
    expected = dense_crps(forecast[:1500], observation[:1500], forecast[1500:], observation[1500:], method)
    assert found == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize(("method", "margin"), [("ckme", 1.03), ("anchored", 1.05)])
def test_the_bimodal_truth_is_nearly_reached_with_both_modes(method, margin):
    forecast, observation, truth = simulate.bimodal(seed=1)
    members = fr.fit(*simulate.bimodal()[:2], method=method).predict(forecast, members=100)
    assert fr.crps(members, observation).mean() < margin * fr.crps(truth, observation, fair=True).mean()
    x = forecast.mean("member")
    offset = ((members - x) / (1.5 * x))[x > 1]  # The modes are at −1 and 1.
    assert (abs(offset) < 0.4).mean() < 0.08
    assert 0.4 < (offset > 0).mean() < 0.6


def test_given_settings_are_kept_and_others_are_chosen(weather):
    summary = fr.fit(*weather, method=fr.CKME(ridge=0.7)).summary()
    assert (summary.ridge == 0.7).all()
    assert (summary.bandwidth > 0).all()
    with pytest.raises(fr.InputError, match="ridge is -1"):
        fr.CKME(ridge=-1)


def test_sharing_atoms_between_neighbouring_observations_costs_no_skill():
    forecast, observation, _ = simulate.bimodal(3000)
    model = fr.fit(forecast[:2000], observation, method=fr.CKME(1.0, 1.0))
    expected = fr.crps(model.distribution(forecast[2000:]), observation).mean().item()
    (part,) = model._models
    spec = replace(part.spec, constants=Constants(most_atoms=500))
    merged = fr.Model([replace(part, spec=spec)]).distribution(forecast[2000:])
    assert merged.atoms.sizes["atom"] == 500
    assert fr.crps(merged, observation).mean() < 1.002 * expected
