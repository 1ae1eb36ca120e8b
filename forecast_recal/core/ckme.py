"""Plain CKME recalibration (Jung, Kelen and Benczúr)."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar, NamedTuple

import numpy as np

from forecast_recal.core import distance, samples
from forecast_recal.core.compute import Array, batches, compiled, floats, run
from forecast_recal.core.embedding import pivots, project_rows, whitener
from forecast_recal.core.folds import blocked_folds
from forecast_recal.core.method import Cases, Fit, Layout, Setup, State
from forecast_recal.errors import check_positive

MOST_CASES = 50_000  # Longer records are thinned evenly.
MOST_ATOMS = 5000  # Past this, cases with neighbouring observations share an atom.
_CANDIDATES = 600  # cases from which the landmarks are picked
_MORE_CANDIDATES = 4000  # where those prove too few
_SCORED = 600  # held-out cases that choose the settings
_BANDWIDTHS = (0.25, 1.0, 4.0, 16.0)
_RIDGES = (0.01, 0.1, 1.0, 10.0, 100.0)
_JITTER = 1e-10
_ROUGH = 0.01  # how much of the kernel's diagonal the landmarks may miss while settings are compared


class _Candidates(NamedTuple):
    """Cases that may become landmarks."""

    rows: Array
    distances: Array  # among them
    median: float

    def landmarks(self, bandwidth: float, tolerance: float) -> Array:
        return np.sort(self.rows[pivots(np.exp(self.distances / (-bandwidth * self.median)), tolerance)])


@dataclass(frozen=True)
class CKME:
    """Settings of ``method="ckme"``, which puts weight βᵢ on each training observation.

        β(q) = (K + nλI)⁻¹ k(·, q), projected onto the simplex;    k(p, q) = exp(−D(p, q) / σ)

    Attributes:
        bandwidth: σ, as a multiple of the median distance. None chooses it by cross-validation.
        ridge: nλ. None chooses it by cross-validation.
        root: Use √D in place of D, as the authors' experiments do.

    Examples:
        >>> CKME(bandwidth=2.0)
        CKME(bandwidth=2.0, ridge=None, root=False)
    """

    bandwidth: float | None = None
    ridge: float | None = None
    root: bool = False
    name: ClassVar[str] = "ckme"

    def __post_init__(self) -> None:
        for name, value in (("bandwidth", self.bandwidth), ("ridge", self.ridge)):
            if value is not None:
                check_positive(value, name)

    def atom_count(self, setup: Setup) -> int:
        return min(setup.cases, MOST_ATOMS)

    def layout(self, setup: Setup) -> Layout:
        case = {"training_case": min(setup.cases, MOST_CASES)}
        return {
            "training_members": ({**case, "training_member": setup.members}, np.float64),
            "training_observation": (case, np.float64),
            "is_landmark": (case, np.float32),
            **{name: ({}, np.float64) for name in ("bandwidth", "ridge", "median_distance")},
        }

    def fit(self, cases: Cases, setup: Setup) -> Fit:
        residual = cases.observation - samples.mean_and_spread(floats(cases.members))[0]
        kept = distance.evenly(len(cases), MOST_CASES)
        order = np.argsort(cases.observation[kept], kind="stable")
        place = np.argsort(order)  # of each kept case, once they are sorted by their observation
        cases = cases[kept[order]]
        members, observation = floats(cases.members), setup.bounds.clip(cases.observation)

        def candidates(count: int) -> _Candidates:
            return self._candidates(members, place[distance.evenly(len(kept), count)])

        pool, scored = candidates(_CANDIDATES), distance.evenly(len(kept), _SCORED)
        bandwidth, ridge, crps = self._choose(
            pool, replace(cases, members=members, observation=observation), place[scored]
        )
        # A small ridge magnifies what the landmarks miss, and a wide kernel's detail is faint.
        tolerance = min(0.003, 0.01 * ridge) / max(1, bandwidth / 4)
        landmarks = pool.landmarks(bandwidth, tolerance)
        if len(landmarks) > _CANDIDATES / 3 and len(pool.rows) < len(kept):
            pool = candidates(_MORE_CANDIDATES)
            landmarks = pool.landmarks(bandwidth, tolerance)
        state = {
            "training_members": members,
            "training_observation": observation,
            "is_landmark": np.isin(np.arange(len(members)), landmarks),
            "bandwidth": np.array(bandwidth),
            "ridge": np.array(ridge),
            "median_distance": np.array(pool.median),
        }
        return Fit(state, residual, kept[scored], crps)

    def _candidates(self, members: Array, sample: Array) -> _Candidates:
        # Unusual ensembles are the ones that the landmarks of an even sample would represent badly.
        ends = (np.argsort(summary) for summary in samples.mean_and_spread(members))
        unusual = np.concatenate([np.append(by_size[:25], by_size[-50:]) for by_size in ends])
        rows = np.append(sample, np.setdiff1d(unusual, sample))
        among = self._exponent(distance.pairwise(members[rows]))
        return _Candidates(rows, among, distance.median_distance(among[: len(sample), : len(sample)]))

    def _choose(self, pool: _Candidates, cases: Cases, scored: Array) -> tuple[float, float, float]:
        """The bandwidth and ridge with the least out-of-fold CRPS on the `scored` cases, and that CRPS."""
        bandwidths = _BANDWIDTHS if self.bandwidth is None else (self.bandwidth,)
        ridges = _RIDGES if self.ridge is None else (self.ridge,)
        block, train = blocked_folds(cases.issue, cases.valid)

        @cache
        def folds(bandwidth: float) -> list[tuple[Array, ...]]:
            landmarks = cases.members[pool.landmarks(bandwidth, _ROUGH)]
            features = self._features(cases.members, landmarks, bandwidth * pool.median)
            gram = features.T @ features

            def prepare(fold: int) -> tuple[Array, ...]:
                rows, left_out, test = train[fold], features[~train[fold]], scored[block[scored] == fold]
                atoms, known = _atoms(cases.observation[rows], features[rows])
                own = gram - left_out.T @ left_out
                return own, features[test], known.astype(np.float32), atoms, cases.observation[test]

            return run(prepare, range(len(train)))

        @cache
        def loss(i: int, j: int) -> Array:
            def fold_loss(fold: tuple[Array, ...]) -> Array:
                gram, new, known, atoms, observed = fold
                solved = np.linalg.solve(gram + ridges[j] * np.eye(len(gram)), new.T)
                return _crps(atoms, project_rows(solved.T.astype(np.float32) @ known.T), observed)

            return np.concatenate(run(fold_loss, folds(bandwidths[i])))

        i, j = _descend(loss, len(bandwidths), len(ridges))
        return bandwidths[i], ridges[j], loss(i, j).mean()

    def quantiles(self, state: State, cases: Cases, levels: Array, setup: Setup) -> Array:
        return self._predict(state, cases, lambda atoms, w: samples.quantiles(atoms, w, levels[None]))[1]

    def distribution(self, state: State, cases: Cases, setup: Setup) -> tuple[Array, Array]:
        return self._predict(state, cases, lambda _, weights: weights)

    def _predict(
        self, state: State, cases: Cases, reduce: Callable[[Array, Array], Array]
    ) -> tuple[Array, Array]:
        used = ~np.isnan(state["training_observation"])
        members = state["training_members"][used]
        landmarks = members[state["is_landmark"][used] == 1]
        sigma = float(state["bandwidth"] * state["median_distance"])
        features, new = (self._features(each, landmarks, sigma) for each in (members, cases.members))
        new = np.linalg.solve(features.T @ features + state["ridge"] * np.eye(len(landmarks)), new.T).T
        atoms, features = _atoms(state["training_observation"][used], features)
        parts = run(
            lambda rows: reduce(atoms[None], project_rows(new[rows] @ features.T)),
            batches(len(cases), 2**18 // len(atoms)),
        )
        return atoms[None], np.concatenate(parts)

    def _exponent(self, distances: Array) -> Array:
        return np.sqrt(distances, out=distances) if self.root else distances

    def _features(self, members: Array, landmarks: Array, sigma: float) -> Array:
        """Nyström features ``(case, landmark)``, whose inner products are close to the kernel."""

        def kernel(rows: Array) -> Array:
            return np.asarray(np.exp(self._exponent(distance.cross(rows, landmarks)) / -sigma))

        whiten = whitener(kernel(landmarks), _JITTER)
        return np.concatenate(run(lambda rows: kernel(members[rows]) @ whiten, batches(len(members), 768)))


def _atoms(observation: Array, features: Array) -> tuple[Array, Array]:
    """At most `MOST_ATOMS` of the ascending observations, and the summed features of the cases of each."""
    if len(observation) <= MOST_ATOMS:
        return observation, features
    edges = np.arange(MOST_ATOMS + 1) * len(observation) // MOST_ATOMS
    return observation[(edges[:-1] + edges[1:] - 1) // 2], np.add.reduceat(features, edges[:-1])


def _descend(loss: Callable[[int, int], Array], rows: int, columns: int) -> tuple[int, int]:
    """Walk downhill from the middle of a grid. A step toward its rough corner must gain a standard error."""
    here = (rows // 2, columns // 2)
    while True:
        start = here
        for di, dj in ((0, 1), (0, -1), (-1, 0), (1, 0)):
            step = (here[0] + di, here[1] + dj)
            if 0 <= step[0] < rows and 0 <= step[1] < columns:
                gain = loss(*here) - loss(*step)
                noise = gain.std() / np.sqrt(len(gain)) if step < here else 0.0
                if gain.mean() > max(noise, 1e-3 * loss(*here).mean()):
                    here = step
        if here == start:
            return here


@compiled
def _crps(atoms: Array, weights: Array, observation: Array) -> Array:
    """The CRPS of shared ascending atoms, with weights that sum to one in each case."""
    scores = np.empty(len(weights))
    for case in range(len(weights)):
        total = below = 0.0
        for i in range(len(atoms)):
            gap, weight = atoms[i] - observation[case], weights[case, i]
            total += weight * (abs(gap) - gap * (2.0 * below + weight - 1.0))
            below += weight
        scores[case] = total
    return scores
