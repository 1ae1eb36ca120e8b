"""`fit(store=)`, beside the same fit in memory. The data is simulated."""

import numpy as np
import pytest
import xarray as xr

import forecast_recal as fr
from forecast_recal import simulate
from forecast_recal.recalibration.fit import across_groups
from forecast_recal.recalibration.storage import model_file


@pytest.fixture(scope="module")
def record():
    return simulate.temperature(times=130, leads=2, stations=5, members=6)


@pytest.mark.parametrize(
    ("chunks", "options"),
    [
        (None, {}),
        ({"station": 2}, {"adaptive": True}),
        ({"time": 50}, {"pool": "station"}),
        (None, {"method": "ckme"}),
    ],
)
def test_a_store_predicts_what_the_model_in_memory_does(record, tmp_path, monkeypatch, chunks, options):
    monkeypatch.setattr(model_file, "_LAZY_BYTES", 0)
    forecast, observation = record
    given = forecast.chunk(chunks) if chunks else forecast
    stored = fr.fit(given, observation, store=tmp_path / "model.zarr", **options)
    in_memory, history = (
        fr.fit(forecast, observation, **options),
        {"history": record} if "adaptive" in options else {},
    )
    for model in (stored, fr.load(tmp_path / "model.zarr")):
        xr.testing.assert_allclose(*(each.predict(forecast[-2:], **history) for each in (model, in_memory)))
    xr.testing.assert_allclose(stored.summary(), in_memory.summary())
    assert [each.name for each in tmp_path.iterdir()] == ["model.zarr"]


def test_several_variables_and_sources_on_a_cluster(record, tmp_path):
    distributed = pytest.importorskip("distributed")
    both = fr.combine({"a": record[0], "b": record[0][..., :2] + 1})
    forecast, observation = (xr.Dataset({"t": each, "u": 2 * each}) for each in (both, record[1]))
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None):
        stored = fr.fit(forecast.chunk(station=3), observation, method="emos", store=tmp_path / "model.zarr")
    late = forecast.isel(time=-1).where(forecast.source == "b")
    xr.testing.assert_allclose(
        stored.predict(late), fr.fit(forecast, observation, method="emos").predict(late)
    )


def test_a_fit_that_fails_leaves_the_old_store_and_one_that_ends_replaces_it(record, tmp_path):
    forecast, observation = record
    path = tmp_path / "model.zarr"
    before = fr.fit(forecast, observation, method="emos", store=path).predict(forecast[-1])
    with pytest.raises(fr.InputError, match="No group"):
        fr.fit(forecast[:10], observation, method="emos", store=path)
    xr.testing.assert_identical(fr.load(path).predict(forecast[-1]), before)
    assert list(tmp_path.iterdir()) == [path]
    fr.fit(forecast, observation + 1, method="emos", store=path)
    assert not np.allclose(fr.load(path).predict(forecast[-1]), before)


def test_a_store_never_replaces_data(record, tmp_path):
    fr.write(record[0], tmp_path / "data.zarr")
    with pytest.raises(fr.InputError, match="not the store of a model"):
        fr.fit(*record, store=tmp_path / "data.zarr")
    with pytest.raises(fr.InputError, match=r"End its name in \.zarr"):
        fr.fit(*record, store=tmp_path / "model.nc")
    with pytest.raises(fr.InputError, match="not a forecast_recal model"):
        fr.load(tmp_path / "data.zarr")


def test_a_store_that_has_lost_a_chunk_is_refused(record, tmp_path):
    fr.fit(*record, method="emos", store=tmp_path / "model.zarr")
    next(
        each for each in tmp_path.glob("model.zarr/variable_0/coefficient/c/**/*") if each.is_file()
    ).unlink()
    with pytest.raises(fr.InputError, match="files are missing"):
        fr.load(tmp_path / "model.zarr")


def test_the_network_of_a_vast_grid_learns_from_some_of_its_sites(record, monkeypatch):
    whole = fr.fit(*record).summary().crps_recalibrated
    monkeypatch.setattr(across_groups, "MOST_SAMPLED", 3)
    np.testing.assert_allclose(fr.fit(*record).summary().crps_recalibrated, whole, rtol=0.05)
