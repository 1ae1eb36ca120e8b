"""A forecast as a function of the logit of its level."""

import numpy as np
from scipy import stats
from scipy.special import expit

from forecast_recal.core import validation
from forecast_recal.core.calibration import Uncalibrated, logit_of
from forecast_recal.core.numerics.bounds import Bounds


def uncalibrated(quantiles, scale):
    return Uncalibrated(quantiles[None], np.zeros(1), np.array([scale]), np.full(1, np.nan))


def test_a_logistic_forecast_is_exact_at_any_level():
    forecast, logits = stats.logistic(3, 2), np.linspace(-15, 15, 31)
    found = uncalibrated(forecast.ppf(validation.LEVELS), 1.0)
    np.testing.assert_allclose(found.at(expit(logits), Bounds())[0], forecast.ppf(expit(logits)), atol=1e-8)
    for value in (-40.0, 3.5, 11.0):
        np.testing.assert_allclose(
            logit_of(found.curves(Bounds()), np.array([value]), highest=True), (value - 3) / 2
        )


def test_equal_quantiles_span_a_range_of_levels_and_have_the_tails_of_the_expected_error():
    found, last = uncalibrated(np.zeros(len(validation.LEVELS)), 2.0).curves(Bounds()), np.log(39)
    ends = [logit_of(found, np.zeros(1), highest=each).item() for each in (False, True)]
    np.testing.assert_allclose(ends, [-last, last])
    np.testing.assert_allclose(logit_of(found, np.array([10.0]), highest=False), last + 5)
