"""The package beside its peers, warm, through the labelled interface, on simulated ensembles.

python benchmarks/speed.py [WORK ...], where each names a function below, such as crps or daily
"""

import sys
import tempfile
import warnings
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import properscoring
import scores.probability
import scoringrules
import xarray as xr
import xskillscore
from harness import ensemble, peak, race
from scipy import stats

import forecast_recal as fr
from forecast_recal.core.numerics.threads import threads

FITS = {"`shared=False`": fr.Anchored(shared=False), "default": "anchored"}
HEADER = "| Work | Peer | Ours | Peer's | Ratio |\n|---|---|---|---|---|"


def show(work, peer, ours, theirs):
    ratio = f"{theirs / ours:,.1f} times faster" if ours < theirs else f"{ours / theirs:.1f} times slower"
    print(f"| {work} | {peer} | {ours:.3g} s | {theirs:.3g} s | {ratio} |", flush=True)


def pairwise():
    forecast, _ = ensemble(2000, 51)
    x, work = forecast.values, "Pairwise distances, 2,000 × 51"
    np.testing.assert_allclose(fr.pairwise_energy_distance(forecast), peers.pairwise_merge(x), atol=1e-10)
    ours, merge, loop = race(
        lambda: fr.pairwise_energy_distance(forecast),
        lambda: peers.pairwise_merge(x),
        lambda: [stats.energy_distance(a, b) for a, b in combinations(x[:200], 2)],
    )
    show(work, "Compiled pairwise merge, two threads", ours, merge)
    show(work, "Loop over SciPy, scaled up from 1% of the pairs", ours, loop * (2000 * 1999) / (200 * 199))


def crps():
    forecast, observation = ensemble(400_000, 51, frequency="h")
    x, y = forecast.values, observation.values
    others = {
        "properscoring with Numba": lambda: properscoring.crps_ensemble(y, x),
        "scoringrules with Numba": lambda: scoringrules.crps_ensemble(y, x, estimator="qd", backend="numba"),
        "scoringrules with NumPy": lambda: scoringrules.crps_ensemble(y, x, estimator="qd", backend="numpy"),
        "xskillscore": lambda: xskillscore.crps_ensemble(observation, forecast, dim=[]),
        "scores": lambda: scores.probability.crps_for_ensemble(
            forecast, observation, "member", preserve_dims="all"
        ),
    }
    for other in others.values():
        np.testing.assert_allclose(fr.crps(forecast, observation), other(), atol=1e-10)
    ours, *theirs = race(lambda: fr.crps(forecast, observation), *others.values(), rounds=3)
    show(
        "CRPS, 400,000 × 51",
        f"{[*others][np.argmin(theirs)]}, the fastest of four libraries",
        ours,
        min(theirs),
    )
    weights = 2 * np.arange(51) - 50

    def by_sorting():
        gaps = np.sort(x - y[:, None])
        return np.abs(gaps).mean(axis=1) - gaps @ weights / 51**2

    np.testing.assert_allclose(fr.crps(forecast, observation), by_sorting(), atol=1e-10)
    serial = threads(1)(lambda: fr.crps(forecast, observation))
    show("The same on one thread", "NumPy's sort, with no labels or checks", *race(serial, by_sorting))


def energy(sizes=((4000, 24), (400, 1000))):
    for cases, components in sizes:
        forecast, observation = ensemble(cases, 51, components)
        forecast = forecast.transpose("time", "member", "station").copy(
            data=forecast.values.transpose(0, 2, 1).copy()
        )

        def ours(forecast=forecast, observation=observation):
            return fr.energy_score(forecast, observation, over="station")

        def theirs(x=forecast.values, y=observation.values):
            return scoringrules.es_ensemble(y, x, backend="numba")

        np.testing.assert_allclose(ours(), theirs(), atol=1e-10)
        show(f"Energy score, {cases:,} × 51 × {components:,}", "scoringrules with Numba", *race(ours, theirs))


def one_group(method, peer, name):
    forecast, observation = ensemble(4300, 52)
    train, test, levels = forecast[:3000], forecast[3000:], (np.arange(52) + 0.5) / 52
    times = race(
        lambda: fr.fit(train, observation, method=method).predict(test),
        lambda: peer(train, observation[:3000], test, levels),
        rounds=3,
    )
    show(f"Fit and predict, {method}, 3,000 + 1,300 × 52", name, *times)


def default():
    one_group("anchored", peers.forest, "quantile-forest, 100 trees, both cores")


def ckme():
    one_group("ckme", peers.dense_ckme, "A dense eigendecomposition")


def groups():
    pair = ensemble(730, 11, 200)
    for name, method in FITS.items():

        def fit(method=method):
            return fr.fit(*pair, method=method)

        ours, serial, loop = race(fit, threads(1)(fit), lambda: peers.emos_loop(*pair), rounds=3)
        work = f"Fit, {name}, 200 groups × 730 × 11"
        show(work, "A loop of textbook EMOS fits, by L-BFGS-B with exact gradients", ours, loop)
        show(work, "The same on one thread", ours, serial)


def exceedance(thresholds, runs, model, history):
    return model.distribution(runs, history=history).exceedance(thresholds)


def chances():
    """Of temperatures, of rain, which is fitted as square roots, and from an adaptive model."""
    forecast, observation = ensemble(730, 51, 200)
    rain = tuple(((each - 10).clip(min=0) ** 2 / 10).round(1) for each in (forecast, observation))
    days_ahead = forecast.assign_coords(
        lead_time=pd.Timedelta(days=1), time=forecast.time - pd.Timedelta(days=1)
    )
    records = {
        "temperature": (forecast, fr.fit(forecast, observation), None),
        "rain": (rain[0], fr.fit(*rain), None),
        "adaptive": (days_ahead, fr.fit(days_ahead, observation, adaptive=True), (days_ahead, observation)),
    }
    for name, (runs, model, history) in records.items():
        quantiles = partial(model.predict, runs, quantiles=[0.1, 0.5, 0.9], history=history)
        times = race(partial(exceedance, [0.1, 1, 5], runs, model, history), quantiles, rounds=3)
        show(f"Chances at three thresholds, {name}, 146,000 × 51", "Three quantiles", *times)

    for name, times, count in (("temperature", 730, 3), ("rain", 730, 3), ("temperature", 48, 100)):
        (runs, model, _), thresholds, cases = records[name], np.linspace(0, 25, count), 200 * times
        memory = peak(partial(exceedance, thresholds, runs[:times], model, None))
        result = 8 * cases * count
        work = f"Memory for {cases:,} cases at {count} thresholds, {name}"
        print(f"| {work} | The result | {memory / 1e6:.0f} MB | {result / 1e6:.1f} MB | |", flush=True)


def one_run():
    forecast, observation = ensemble(731, 51, 2000)
    record, observed = ensemble(2730, 51)
    for name, method in FITS.items():
        of_many = fr.fit(forecast[:730], observation, method=method)
        of_one = fr.fit(record[:730], observed, method=method)
        times = race(
            partial(of_many.predict, forecast[730:]), partial(of_one.predict, record[730:]), rounds=9
        )
        show(f"Predict one run, {name}, 2,000 groups × 51", "2,000 cases of one group", *times)


def daily():
    """Both are in memory, so the time that an archive takes to read is not counted."""
    forecast, observation = ensemble(400, 51, 1000, dtype=np.float32)
    forecast = forecast.assign_coords(
        lead_time=pd.Timedelta(days=1), time=forecast.time - pd.Timedelta(days=1)
    )
    model, today = fr.fit(forecast[:200], observation, adaptive=True), forecast[-1]
    state = model.update(forecast[:-1], observation[:-2])

    def from_state():
        return model.predict(today, history=model.update(today, observation[-2:-1], state=state))

    def from_history():
        return model.predict(today, history=(forecast[-366:], observation))

    assert (abs(from_state() - from_history()) < 0.01 * from_history().std("member")).all()
    with tempfile.TemporaryDirectory() as folder:
        state.save(path := Path(folder, "state.nc"))
        size = path.stat().st_size / 1e6
    work = f"`update` and `predict`, one run, 1,000 groups × 51, from a state of {size:.0f} kB a group"
    show(work, "`predict` with the whole history", *race(from_state, from_history))


def categories():
    forecast, observation = ensemble(200, 11)
    codes = np.random.default_rng(1).integers(0, 60, (10, 200))
    effects = np.random.default_rng(2).normal(size=60)
    observation = observation + effects[codes[:5]].sum(axis=0) / 2
    texts = [(f"x{k}", observation.copy(data=own.astype(str))) for k, own in enumerate(codes)]
    one, five, ten = race(
        *(partial(fr.fit, forecast, observation, covariates=dict(texts[:n])) for n in (1, 5, 10))
    )
    show("Fit with five text covariates of 60 categories, 200 cases", "With one", five, one)
    show("Fit with ten of them", "With one", ten, one)


def covariates():
    """Three of them explain part of the error."""
    forecast, observation = ensemble(730, 11)
    values = np.random.default_rng(1).normal(size=(80, 730))
    observation = observation + values[:3].sum(axis=0) / 2
    many = xr.Dataset({f"x{k}": observation.copy(data=own) for k, own in enumerate(values)})
    for name, method in FITS.items():
        fit = partial(fr.fit, forecast, observation, method=method)
        times = race(partial(fit, covariates=many), partial(fit, covariates=many[list(many)[:8]]))
        show(f"Fit with 80 covariates, {name}, 730 cases", "With 8", *times)


def tables():
    forecast = ensemble(2000, 50, 20)[0].round(3).rename("forecast")
    with tempfile.TemporaryDirectory() as folder:
        for layout in ("wide", "long"):
            fr.write(forecast, path := Path(folder, "forecast.csv"), layout=layout)
            np.testing.assert_allclose(fr.open_forecast(path), forecast)
            times = race(partial(fr.open_forecast, path), partial(pd.read_csv, path))
            show(f"Read a {layout} CSV of 2 million values", "`pandas.read_csv`", *times)


if __name__ == "__main__":
    warnings.simplefilter("ignore", DeprecationWarning)
    every = {
        work.__name__: work
        for work in (
            pairwise,
            crps,
            energy,
            default,
            ckme,
            groups,
            chances,
            one_run,
            daily,
            categories,
            covariates,
            tables,
        )
    }
    print(HEADER)
    for name in sys.argv[1:] or every:
        every[name]()
