"""The package beside its peers, warm, through the labelled interface, on simulated ensembles.

python benchmarks/speed.py [pairwise crps energy default ckme groups]
"""

import sys
import warnings
from itertools import combinations

import numpy as np
import peers
import properscoring
import scores.probability
import scoringrules
import xskillscore
from harness import ensemble, race
from scipy import stats

import forecast_recal as fr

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
    one_group("anchored", peers.forest, "quantile-forest, 200 trees, both cores")


def ckme():
    one_group("ckme", peers.dense_ckme, "A dense eigendecomposition")


def groups():
    pair = ensemble(730, 11, 200)
    local = fr.Anchored(shared=False)
    *ours, theirs = race(
        lambda: fr.fit(*pair), lambda: fr.fit(*pair, method=local), lambda: peers.emos_loop(*pair), rounds=2
    )
    for name, seconds in zip(("Default fit", "Fit with `shared=False`"), ours, strict=True):
        show(f"{name}, 200 groups × 730 × 11", "A loop of EMOS fits by scipy.optimize", seconds, theirs)


if __name__ == "__main__":
    warnings.simplefilter("ignore", DeprecationWarning)
    every = {work.__name__: work for work in (pairwise, crps, energy, default, ckme, groups)}
    print(HEADER)
    for name in sys.argv[1:] or every:
        every[name]()
