"""Which of a model's fits serves each case. The data is simulated."""

import numpy as np
import xarray as xr

import forecast_recal as fr
from forecast_recal import simulate


def test_a_group_that_the_main_fit_lacks_goes_to_a_backup_that_has_it():
    forecast, observation = simulate.temperature(times=150, leads=1, stations=2)
    old, new = forecast[..., :6], forecast[..., 6:].copy()
    new[:140, :, 1] = np.nan  # At the second station, this source has only just begun.
    both = fr.combine({"old": old, "new": new})
    found = fr.fit(both, observation, method="emos").predict(both[140:], quantiles=[0.1, 0.5, 0.9])
    alone = fr.fit(old, observation, method="emos").predict(old[140:], quantiles=[0.1, 0.5, 0.9])
    xr.testing.assert_allclose(found[:, :, 1].variable, alone[:, :, 1].variable, atol=0.05)
    assert abs(found - alone)[:, :, 0].max() > 0.05
    assert found.recalibrated.all()
