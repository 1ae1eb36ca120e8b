"""The published CKME for one group: kernel weights on the training observations themselves."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.kernel.embedding import project_rows
from forecast_recal.core.numerics import distance, samples, scores
from forecast_recal.core.numerics.folds import blocked_folds
from forecast_recal.core.numerics.threads import BATCH_VALUES, batches, run
from forecast_recal.core.spec import Constants
from forecast_recal.core.trust import LEAST_GAIN

MOST_CASES = 50_000  # Longer records are thinned evenly.
_CANDIDATES = 600  # cases from which the landmarks are picked
_MORE_CANDIDATES = 4000  # where those prove too few
_SCORED = 600  # held-out cases that choose the settings
_BANDWIDTHS = (0.25, 1.0, 4.0, 16.0)
_RIDGES = (0.01, 0.1, 1.0, 10.0, 100.0)
_ROUGH = 0.01  # how much of the kernel's diagonal the landmarks may miss while settings are compared,
_FINE, _FINE_PER_RIDGE, _WIDE = 0.003, 0.01, 4.0  # and in the end; less beyond this bandwidth
# More cases lead to a narrower kernel, which asks for more landmarks. Past these they gain next to nothing.
_MOST_LANDMARKS = 128
_LOWEST, _HIGHEST = 25, 50  # cases by mean and by spread, that are always candidates


class _Candidates(NamedTuple):
    """Cases that may become landmarks."""

    rows: Array
    distances: Array  # among them
    median: float
    most: int | None  # that may be picked

    def landmarks(self, bandwidth: float, tolerance: float) -> Array:
        """Those that pivoted Cholesky picks before the rest of the kernel's diagonal falls to `tolerance`."""
        kernel = np.exp(self.distances / (-bandwidth * self.median))
        _, order, rank, _ = lapack.dpstrf(kernel, tol=tolerance, lower=1)
        return np.sort(self.rows[order[: max(rank, 1)][: self.most] - 1])


class GroupRecord(NamedTuple):
    """One group's training cases."""

    members: Array  # (case, member)
    observation: Array
    issue: Array
    valid: Array


class Chosen(NamedTuple):
    """One fitted group: its cases in the order of their observations, and its settings."""

    members: Array
    observation: Array
    is_landmark: Array
    bandwidth: float
    ridge: float
    median_distance: float


@dataclass(frozen=True)
class PlainCKME:
    """The kernel's form: with `root`, √D stands in place of D."""

    root: bool
    constants: Constants

    def fit(
        self, record: GroupRecord, bandwidth: float | None, ridge: float | None
    ) -> tuple[Chosen, Array, float]:
        """Choose the settings that are None. Also returns the cases that were scored, and their mean CRPS."""
        kept = samples.evenly(len(record.members), MOST_CASES)
        order = np.argsort(record.observation[kept], kind="stable")
        place = np.argsort(order)  # of each kept case, once they are sorted by their observation
        cases = GroupRecord(*(values[kept[order]] for values in record))

        most = _MOST_LANDMARKS if bandwidth is None else None

        def candidates(count: int) -> _Candidates:
            return self._candidates(cases.members, place[samples.evenly(len(kept), count)], most)

        pool, scored = candidates(_CANDIDATES), samples.evenly(len(kept), _SCORED)
        bandwidths = _BANDWIDTHS if bandwidth is None else (bandwidth,)
        ridges = _RIDGES if ridge is None else (ridge,)
        bandwidth, ridge, crps = self._choose(pool, cases, place[scored], bandwidths, ridges)
        # A small ridge magnifies what the landmarks miss, and a wide kernel's detail is faint.
        tolerance = min(_FINE, _FINE_PER_RIDGE * ridge) / max(1, bandwidth / _WIDE)
        landmarks = pool.landmarks(bandwidth, tolerance)
        if len(landmarks) > _CANDIDATES / 3 and len(pool.rows) < len(kept):
            pool = candidates(_MORE_CANDIDATES)
            landmarks = pool.landmarks(bandwidth, tolerance)
        is_landmark = np.isin(np.arange(len(kept)), landmarks)
        chosen = Chosen(cases.members, cases.observation, is_landmark, bandwidth, ridge, pool.median)
        return chosen, kept[scored], crps

    def predict(
        self, chosen: Chosen, members: Array, reduce: Callable[[Array, Array], Array]
    ) -> tuple[Array, Array]:
        """The atoms, and ``reduce(atoms, weights)`` for the new ``members: (case, member)``."""
        landmarks, sigma = chosen.members[chosen.is_landmark], chosen.bandwidth * chosen.median_distance
        known, new = (self._features(each, landmarks, sigma) for each in (chosen.members, members))
        new = np.linalg.solve(known.T @ known + chosen.ridge * np.eye(len(landmarks)), new.T).T
        atoms, known = self._atoms(chosen.observation, known)
        parts = run(
            lambda rows: reduce(atoms, project_rows(new[rows] @ known.T)),
            batches(len(members), BATCH_VALUES // len(atoms)),
        )
        return atoms, np.concatenate(parts)

    def _candidates(self, members: Array, sample: Array, most: int | None) -> _Candidates:
        # Unusual ensembles are the ones that the landmarks of an even sample would represent badly.
        ends = (np.argsort(summary) for summary in samples.mean_and_spread(members))
        unusual = np.concatenate([np.append(by_size[:_LOWEST], by_size[-_HIGHEST:]) for by_size in ends])
        rows = np.append(sample, np.setdiff1d(unusual, sample))
        among = self._exponent(distance.pairwise(members[rows]))
        median = distance.median_distance(among[: len(sample), : len(sample)])
        return _Candidates(rows, among, median, most)

    def _choose(
        self,
        pool: _Candidates,
        cases: GroupRecord,
        scored: Array,
        bandwidths: Sequence[float],
        ridges: Sequence[float],
    ) -> tuple[float, float, float]:
        """The bandwidth and ridge with the least out-of-fold CRPS on the `scored` cases, and that CRPS."""
        split = blocked_folds(cases.issue[None], cases.valid[None], np.ones((1, len(cases.issue)), bool))
        block, train = split.left_out_by[0], split.train[: split.left_out_by.max() + 1, 0]

        @cache
        def folds(bandwidth: float) -> list[tuple[Array, ...]]:
            landmarks = cases.members[pool.landmarks(bandwidth, _ROUGH)]
            features = self._features(cases.members, landmarks, bandwidth * pool.median)
            gram = features.T @ features

            def prepare(fold: int) -> tuple[Array, ...]:
                rows, left_out, test = train[fold], features[~train[fold]], scored[block[scored] == fold]
                atoms, known = self._atoms(cases.observation[rows], features[rows])
                own = gram - left_out.T @ left_out
                return own, features[test], known.astype(np.float32), atoms, cases.observation[test]

            return run(prepare, range(len(train)))

        @cache
        def loss(i: int, j: int) -> Array:
            def fold_loss(fold: tuple[Array, ...]) -> Array:
                gram, new, known, atoms, observed = fold
                solved = np.linalg.solve(gram + ridges[j] * np.eye(len(gram)), new.T)
                weights = project_rows(solved.T.astype(np.float32) @ known.T)
                return scores.crps_of_ascending(atoms[None], observed, floats(weights), fair=False)

            return np.concatenate(run(fold_loss, folds(bandwidths[i])))

        i, j = _descend(loss, len(bandwidths), len(ridges))
        return bandwidths[i], ridges[j], loss(i, j).mean()

    def _exponent(self, distances: Array) -> Array:
        return np.sqrt(distances, out=distances) if self.root else distances

    def _features(self, members: Array, landmarks: Array, sigma: float) -> Array:
        """Nyström features ``(case, landmark)``, whose inner products are close to the kernel."""

        def kernel(rows: Array) -> Array:
            return np.asarray(np.exp(self._exponent(distance.cross(rows, landmarks)) / -sigma))

        factor = np.linalg.cholesky(kernel(landmarks) + self.constants.jitter * np.eye(len(landmarks)))
        whiten = lapack.dtrtri(factor, lower=1)[0].T
        return np.concatenate(
            run(
                lambda rows: kernel(members[rows]) @ whiten,
                batches(len(members), BATCH_VALUES // (2 * _MOST_LANDMARKS)),
            )
        )

    def _atoms(self, observation: Array, features: Array) -> tuple[Array, Array]:
        """A bounded number of the ascending observations, and the summed features of the cases of each."""
        most = self.constants.most_atoms
        if len(observation) <= most:
            return observation, features
        edges = np.arange(most + 1) * len(observation) // most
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
                if gain.mean() > max(noise, LEAST_GAIN * loss(*here).mean()):
                    here = step
        if here == start:
            return here
