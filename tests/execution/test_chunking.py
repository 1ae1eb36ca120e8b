import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal.execution import chunking


@pytest.mark.parametrize("call", [fr.crps, lambda f, o: fr.quantile_score(f, o, levels=0.5)])
def test_a_chunk_that_is_too_large_for_one_task_is_split(weather, monkeypatch, call):
    forecast, observation = weather
    monkeypatch.setattr(chunking, "BLOCK_BYTES", forecast.nbytes // 8)
    lazy = call(forecast.chunk(), observation)
    assert lazy.data.npartitions >= 8
    xr.testing.assert_allclose(lazy.compute(), call(forecast, observation))
