import pickle
from functools import cache
from itertools import product

import dask
import distributed
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from dask.callbacks import Callback

import forecast_recal as fr
from forecast_recal.cli import main
from forecast_recal.execution import chunking
from forecast_recal.recalibration.storage import model_file as storage_file

CHUNKS = {"time": 120, "station": 1, "member": 6}


@pytest.fixture(scope="module")
def client():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def scheduler(request):
    with dask.config.set(
        scheduler="threads" if request.param == "threads" else request.getfixturevalue("client")
    ):
        yield request.param


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("a lazy call computed")


def chunked(weather):
    return weather[0].chunk(CHUNKS), weather[1].chunk(time=150)


def as_quantiles(forecast):
    return forecast.mean("member") + xr.DataArray([-1, 0, 2], {"quantile": [0.1, 0.5, 0.95]})


CALLS = {
    "crps": fr.crps,
    "weighted": lambda f, o: fr.crps(f, o, fair=True, member_weights=np.arange(11)),
    "energy": lambda f, o: fr.energy_score(f, o, over=["lead", "station"]),
    "variogram": lambda f, o: fr.variogram_score(f, o, over="lead"),
    "log": fr.log_score,
    "brier": lambda f, o: fr.brier_score(f, o, threshold=[5, 10]),
    "distance": lambda f, o: fr.energy_distance(f, f[..., :3]),
    "kernel": lambda f, o: fr.energy_kernel(f),
    "ranks": fr.rank_histogram,
    "pit": fr.pit_histogram,
    "test": lambda f, o: fr.calibration_test(f, o, pool="station"),
    "compare": lambda f, o: fr.compare(f, f - 1, o),
    "evaluate": lambda f, o: fr.evaluate({"a": f, "b": f - 1}, o, over="station"),
    "evaluate, observations in memory": lambda f, o: fr.evaluate(f, o.compute(scheduler="sync")),
    "scaled": lambda f, o: fr.compare(f, f - 1, o, scaled=True),
    "pinball": lambda f, o: fr.quantile_score(f, o, levels=[0.9, 0.2]),
    "quantiles": lambda f, o: fr.evaluate(as_quantiles(f), o),
    "backtest of quantiles": lambda f, o: fr.backtest(
        as_quantiles(f[:, :1]),
        o.round(),
        start="2020-06-01",
        refit_every="60D",
        integer=True,
        bounds=(-np.inf, None),
    ),
    "by season": lambda f, o: fr.evaluate(
        f, o, by="season", threshold=[5, 10], weights=xr.ones_like(f.station, float).cumsum()
    ),
    "tail": lambda f, o: fr.threshold_weighted_crps(f, o, lower=10),
    "converted": lambda f, o: fr.deaccumulate(fr.convert_units(f, "K")),
    "decompose": lambda f, o: fr.decompose(f[:, :1], o),
    "backtest": lambda f, o: fr.backtest(f, o, start="2020-06-01", refit_every="30D", adaptive=True),
}


@pytest.mark.parametrize("name", CALLS)
def test_calls_are_lazy_can_be_sent_to_workers_and_give_the_eager_result(weather, name):
    with dask.config.set(scheduler=refuse_to_compute):
        lazy = CALLS[name](*chunked(weather))
    assert lazy.chunks
    sent = pickle.loads(distributed.protocol.pickle.dumps(lazy))
    xr.testing.assert_allclose(sent.compute(scheduler="threads"), CALLS[name](*weather), atol=1e-9)


def results(model, pair):
    members = model.predict(pair[0], members=20, coupling="history", history=pair)
    distribution = model.distribution(pair[0], history=pair)
    found = {"members": members, "draws": distribution.sample(20), "tail": distribution.exceedance(12)}
    return xr.merge([each.rename(name) for name, each in found.items()], compat="override", join="exact")


@pytest.fixture(scope="module")
def eager_results(fitted, new_weather):
    return cache(lambda **options: results(fitted(**options), new_weather()))


@pytest.fixture(scope="module")
def fitted_lazily(new_weather):
    """Gives a model that is fitted once for each name of the active scheduler."""
    return cache(lambda scheduler, **options: fr.fit(*chunked(new_weather()), **options))


@pytest.fixture
def model(options, origin, scheduler, fitted, fitted_lazily, model_file, monkeypatch):
    if origin == "fresh":
        return fitted(**options)
    if origin == "fitted lazily":
        return fitted_lazily(scheduler, **options)
    if origin == "loaded lazily":
        monkeypatch.setattr(storage_file, "_LAZY_BYTES", 0)
    return fr.load(model_file(**options))


@pytest.fixture(scope="module")
def model_file(fitted, tmp_path_factory):
    @cache
    def save(**options):
        path = tmp_path_factory.mktemp("saved") / "model.nc"
        fitted(**options).save(path)
        return path

    return save


ORIGINS = ["fresh", "fitted lazily", "loaded", "loaded lazily"]


@pytest.mark.parametrize(
    ("scheduler", "options", "origin", "lazy_input"),
    [
        *product(["threads"], [{}], ORIGINS, [False, True]),
        ("cluster", {}, "loaded lazily", True),
        ("cluster", {"method": "ckme"}, "loaded lazily", True),
        ("cluster", {"pool": "station", "adaptive": True}, "fitted lazily", True),
    ],
    ids=str,
    indirect=["scheduler"],
)
def test_every_mix_of_model_and_input_agrees(weather, model, options, lazy_input, eager_results):
    with dask.config.set({"scheduler": refuse_to_compute} if lazy_input else {}):
        found = results(model, chunked(weather) if lazy_input else weather)
    assert all(bool(each.chunks) == lazy_input for each in found.values())
    xr.testing.assert_allclose(found.compute(), eager_results(**options), atol=1e-9)


def test_the_commands_run_on_a_scheduler(client, weather, fitted, tmp_path):
    forecast, observation, model, output = (str(tmp_path / f"{name}.nc") for name in "fomc")
    fr.write(weather[0], forecast)
    fr.write(weather[1], observation)
    with distributed.get_task_stream(client) as stream:
        for line in (["fit", forecast, observation, "-o", model], ["apply", model, forecast, "-o", output]):
            assert CliRunner().invoke(main, [*line, "--scheduler", client.scheduler.address]).exit_code == 0
    assert stream.data
    np.testing.assert_allclose(fr.open_forecast(output), fitted().predict(weather[0]), atol=1e-9)


def test_no_task_carries_the_whole_model(weather, fitted):
    model = fitted(method="ckme")
    graph = dict(model.predict(weather[0].chunk(lead_time=1, station=1, time=20)).data.dask)
    sizes = [len(distributed.protocol.pickle.dumps(task)) for task in graph.values()]
    assert max(sizes) < weather[0].nbytes / 4
    assert sum(size > weather[0].nbytes / 7 for size in sizes) <= 6


@pytest.mark.parametrize("on_disk", [False, True])
def test_blocks_are_written_before_the_rest_is_read(tmp_path, monkeypatch, on_disk):
    forecast, observation = fr.simulate.temperature(times=60, leads=8, stations=8, members=11)
    fr.fit(forecast, observation, method="emos").save(tmp_path / "model.nc")
    monkeypatch.setattr(storage_file, "_LAZY_BYTES", 0 if on_disk else 2**30)
    monkeypatch.setattr(chunking, "BLOCK_BYTES", 20_000)  # Each block that is read feeds two tasks.
    fr.write(forecast, tmp_path / "forecast.nc")
    held = []

    def count(key, result, graph, state, worker):
        held.append(sum(value.nbytes for value in state["cache"].values() if isinstance(value, np.ndarray)))

    with (
        xr.open_dataarray(
            tmp_path / "forecast.nc", chunks={"lead_time": 1, "station": 2}, decode_timedelta=True
        ) as lazy,
        dask.config.set(scheduler="sync"),
        Callback(posttask=count),
    ):
        fr.write(fr.load(tmp_path / "model.nc").predict(lazy), tmp_path / "calibrated.nc")
    assert max(held) < forecast.nbytes / 4


def test_an_error_in_lazy_data_names_its_place(weather):
    weather[0][75, 1, 1, 9] = np.inf
    with pytest.raises(fr.InputError, match=r"time=2020-03-16.*station='S02', member=9"):
        fr.crps(*chunked(weather)).compute()


def test_a_lazy_prediction_and_its_distribution_can_be_pickled(weather, fitted):
    lazy = weather[0].chunk(station=1)
    members, distribution = pickle.loads(pickle.dumps((fitted().predict(lazy), fitted().distribution(lazy))))
    xr.testing.assert_allclose(members.mean("member"), distribution.mean(), atol=0.2)
