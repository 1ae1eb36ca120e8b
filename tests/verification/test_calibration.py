import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter
from scipy.stats import norm

import forecast_recal as fr


def labelled(values, first="run"):
    time = {"time": pd.date_range("2000-01-01", periods=values.shape[1])}
    return xr.DataArray(values, time, [first, "time", "member"][: values.ndim])


def simulated(runs, members, sampling, memory=0.0, spread=1.0):
    rng = np.random.default_rng(members)
    signal, error = lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=(2, runs, 300)))
    shape = norm.ppf((np.arange(members) + 0.5) / members)
    if sampling == "random":
        shape = rng.normal(size=(runs, 300, members))
    return labelled(signal[..., None] + spread * shape), labelled(signal + error)


@pytest.mark.parametrize("sampling", ["random", "quantiles"])
@pytest.mark.parametrize("memory", [0.0, 0.7])
def test_five_calibrated_members_are_seldom_rejected(sampling, memory):
    p_value = fr.calibration_test(*simulated(100, 5, sampling, memory), sampling=sampling).p_value
    assert (p_value < 0.05).mean() <= 0.12  # 5%, plus three standard errors of 100 runs
    assert 0.35 < p_value.mean() < 0.65


@pytest.mark.parametrize("sampling", ["random", "quantiles"])
def test_too_little_spread_is_caught(sampling):
    result = fr.calibration_test(*simulated(20, 5, sampling, spread=0.6), sampling=sampling)
    assert (result.p_value < 0.05).mean() >= 0.8


def test_cancelling_errors_are_caught_although_the_ranks_are_flat():
    rng = np.random.default_rng(0)
    centre = rng.choice([-3.0, 3.0], (1, 1500))
    observation = labelled(centre - 0.2 * centre + 0.8 * rng.normal(size=centre.shape))
    forecast = labelled(centre[..., None] + rng.normal(size=(1, 1500, 9)))
    assert np.abs(fr.rank_histogram(forecast, observation) / 150 - 1).max() < 0.2
    assert fr.calibration_test(forecast, observation).p_value < 0.001


def test_pooling_copies_of_one_site_adds_no_evidence():
    forecast, observation = (
        data[0].drop_vars("run", errors="ignore") for data in simulated(1, 11, "quantiles")
    )
    alone = fr.calibration_test(forecast, observation, sampling="quantiles")
    copies = fr.calibration_test(forecast.expand_dims(site=8), observation, sampling="quantiles", pool="site")
    assert copies["count"] == 2400
    assert copies.p_value == pytest.approx(alone.p_value.item(), abs=0.1)


def test_the_result_does_not_depend_on_units_or_order():
    forecast, observation = simulated(2, 5, "random")
    expected = fr.calibration_test(forecast, observation)
    found = fr.calibration_test(1000 * forecast[:, ::-1] + 273, 1000 * observation + 273)
    xr.testing.assert_allclose(found, expected, atol=2e-4)


def test_one_member_cannot_be_tested():
    with pytest.raises(fr.InputError, match="one member"):
        fr.calibration_test(*simulated(1, 1, "random"))
