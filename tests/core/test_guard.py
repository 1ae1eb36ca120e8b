import numpy as np
import pytest
from scipy.special import expit, logit

from forecast_recal.core import validation
from forecast_recal.core.calibration import Uncalibrated
from forecast_recal.core.features.ensembles import between_members
from forecast_recal.core.methods import forecaster
from forecast_recal.core.numerics.bounds import Bounds

PROBES = np.array([0, 2])
RAW, SIMILAR, LOCAL = (np.array([[[1.0, 2, 3], [1, 2, 3]]]) + step for step in range(3))
LIMITS = forecaster._limits(RAW, np.array([[0.0, 10]]))


def with_first_case(step, values):
    return np.array([[values, step[0, 1]]])


@pytest.mark.parametrize("unsound", [[1, np.nan, 3], [1, 2, np.inf], [1, 2, 1e9], [-1e9, 2, 3]])
def test_an_unsound_case_takes_the_last_step_that_is_sound(unsound):
    local = with_first_case(LOCAL, unsound)
    found, is_replaced = forecaster.last_sound(reversed([RAW, SIMILAR, local]), PROBES, LIMITS, Bounds())
    np.testing.assert_array_equal(found, with_first_case(LOCAL, SIMILAR[0, 0]))
    assert is_replaced.tolist() == [[True, False]]

    found, _ = forecaster.last_sound(
        reversed([RAW, with_first_case(SIMILAR, unsound), local]), PROBES, LIMITS, Bounds()
    )
    np.testing.assert_array_equal(found, with_first_case(LOCAL, RAW[0, 0]))


def test_a_record_that_the_raw_forecast_foresees_is_sound():
    flood = 1e6 * RAW
    limits = forecaster._limits(flood, np.array([[0.0, 10]]))
    found, is_replaced = forecaster.last_sound(reversed([flood, 2 * flood]), PROBES, limits, Bounds())
    np.testing.assert_array_equal(found, 2 * flood)
    assert not is_replaced.any()


def test_calibration_goes_half_a_width_beyond_the_record_or_as_far_as_the_forecast_before_it():
    curve = 4 * logit(validation.LEVELS)
    before = Uncalibrated(curve[None], np.zeros(1), np.ones(1), np.ones(1))
    levels, calibrated = expit([-1.0, 0, 0.5, 2]), np.array([[-9.0, 3, 30, 40]])
    ends = forecaster._limits(np.array([[[1.0, 18]]]), np.array([[0.0, 10]]), 0.5)[0]  # in its own units
    forecaster.hold_in(calibrated, before, levels, ends, Bounds(lower=0))
    np.testing.assert_allclose(calibrated, [[-9, 3, np.sqrt(1.5 * 18), 8]], rtol=1e-5)


def test_a_case_whose_members_were_all_left_out_stays_missing():
    members = np.array([[[1.0, 3], [np.nan, np.nan]]])
    found = between_members(members, np.ones((1, 2)), np.array([0.01, 0.5, 0.99]))
    assert found[0, 0, 1] == 2
    assert np.isnan(found[0, 1]).all()
