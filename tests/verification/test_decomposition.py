import ast
import inspect
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import norm

import forecast_recal as fr
from forecast_recal import simulate
from forecast_recal.verification import decomposition


@pytest.mark.parametrize(
    ("score", "expected", "tolerance"),
    [("crps", [0.244, 0.234, 0.564], 0.03), ("log", [0.653, 0.347, 1.419], 0.08)],
)
def test_the_gaussian_closed_form_is_recovered(score, expected, tolerance):
    time = {"time": pd.date_range("2000-01-01", periods=5000)}
    x1, x2, noise = (xr.DataArray(row, time) for row in np.random.default_rng(0).normal(size=(3, 5000)))
    forecast = x1 + 1 + xr.DataArray(norm.ppf((np.arange(100) + 0.5) / 100), dims="member")
    observation = x1 + x2 + noise
    result = fr.decompose(forecast, observation, features=xr.Dataset({"x1": x1, "x2": x2}), score=score)
    terms = [result.calibration_error, result.lack_of_sharpness, result.aleatoric]
    np.testing.assert_allclose(terms, expected, atol=tolerance)
    own = (fr.crps if score == "crps" else fr.log_score)(forecast, observation).mean()
    assert sum(terms) == pytest.approx(own.item())


def test_without_features_only_the_sum_of_the_last_two_terms_is_given(weather):
    result = fr.decompose(*weather, pool="station")
    assert result.score.dims == ("lead_time",)
    assert result.aleatoric.isnull().all()
    assert result.lack_of_sharpness.isnull().all()
    xr.testing.assert_allclose(result.calibration_error + result.recalibrated_score, result.score)


def test_the_calibration_error_of_rain_is_what_a_bounded_fit_removes():
    forecast, observation = simulate.rain()
    summary = fr.fit(forecast, observation, bounds=(0, None)).summary()
    gain = (summary.crps_raw - summary.crps_recalibrated).item()
    assert fr.decompose(forecast, observation).calibration_error == pytest.approx(gain, rel=0.1)


def test_a_short_record_has_a_score_and_no_terms(weather):
    result = fr.decompose(weather[0][:40], weather[1])
    assert result.score.notnull().all()
    assert result.calibration_error.isnull().all()


def test_many_sites_at_one_issue_time_give_the_same_answer_as_one_site_at_many():
    forecast, observation, _ = simulate.bimodal(1000)
    sites = (
        data.drop_vars("time").rename(time="site").expand_dims(time=[0]) for data in (forecast, observation)
    )
    expected = fr.decompose(forecast, observation).calibration_error.item()
    assert fr.decompose(*sites, pool="site").calibration_error == pytest.approx(expected, rel=0.05)


def test_the_estimator_does_not_follow_the_default_method():
    (call,) = [
        node.value
        for node in ast.parse(inspect.getsource(decomposition)).body
        if isinstance(node, ast.Assign) and node.targets[0].id == "_ESTIMATOR"
    ]
    assert {keyword.arg for keyword in call.keywords} == {field.name for field in fields(fr.Anchored)}
