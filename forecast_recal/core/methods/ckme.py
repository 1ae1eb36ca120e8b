"""Plain CKME recalibration (Jung, Kelen and Benczúr)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from forecast_recal.core import masked, samples, scores
from forecast_recal.core.compute import Array, floats
from forecast_recal.core.features.cases import Cases, Setup, Term
from forecast_recal.core.folds import Clock
from forecast_recal.core.methods.protocol import Fit
from forecast_recal.core.shape.plain import MOST_CASES, Chosen, PlainCKME, Record
from forecast_recal.core.state import State, stored
from forecast_recal.errors import check_positive


@dataclass(frozen=True)
class CKMEState(State):
    """The training cases, sorted by their observation and padded with NaN, and the settings."""

    training_members: Array = stored("training_case", "training_member")
    training_observation: Array = stored("training_case")
    is_landmark: Array = stored("training_case", dtype=np.float32)
    bandwidth: Array = stored()
    ridge: Array = stored()
    median_distance: Array = stored()

    def of_group(self, group: int) -> Chosen:
        used = ~np.isnan(self.training_observation[group])
        return Chosen(
            self.training_members[group, used],
            self.training_observation[group, used],
            self.is_landmark[group, used] == 1,
            float(self.bandwidth[group]),
            float(self.ridge[group]),
            float(self.median_distance[group]),
        )


@dataclass(frozen=True)
class CKME:
    """Settings of ``method="ckme"``, which puts weight βᵢ on each training observation.

        β(q) = (K + nλI)⁻¹ k(·, q), projected onto the simplex;    k(p, q) = exp(−D(p, q) / σ)

    Attributes:
        bandwidth: σ, as a multiple of the median distance. None chooses it by cross-validation, and
            bounds the cost: the kernel is then approximated on at most 128 of the training cases.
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
    state: ClassVar[type[State]] = CKMEState
    reported: ClassVar[tuple[str, ...]] = ("bandwidth", "ridge", "median_distance")
    takes_covariates: ClassVar[bool] = False
    takes_history: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for name, value in (("bandwidth", self.bandwidth), ("ridge", self.ridge)):
            if value is not None:
                check_positive(value, name)

    def terms(self, setup: Setup) -> tuple[Term, ...]:
        return ()

    def shared_terms(self, setup: Setup) -> tuple[Term, ...]:
        return ()

    def sizes(self, setup: Setup) -> dict[str, int]:
        return {"training_case": min(setup.cases, MOST_CASES), "training_member": setup.members}

    def atom_count(self, setup: Setup) -> int:
        return min(setup.cases, setup.constants.most_atoms)

    def fit(self, cases: Cases, setup: Setup) -> Fit[CKMEState]:
        """Groups differ in their number of landmarks, and each is much work, so they are fitted in turn."""
        plain, size = PlainCKME(self.root, setup.constants), self.sizes(setup)["training_case"]
        chosen, raw, recalibrated = [], [], []
        for group, rows in enumerate(cases.present):
            members, observation = floats(cases.members[group, rows]), cases.observation[group, rows]
            times = cases.issue[group, rows], cases.valid[group, rows]
            record = Record(members, setup.bounds.clip(observation), *times)
            found, scored, crps = plain.fit(record, self.bandwidth, self.ridge)
            chosen.append([_padded(part, size) for part in found[:3]] + list(found[3:]))
            raw.append(scores.crps(members[scored], observation[scored]).mean())
            recalibrated.append(crps)

        state = CKMEState(*map(np.array, zip(*chosen, strict=True)))
        residual = cases.observation - masked.mean(cases.members, ~np.isnan(cases.members))
        centred = residual - masked.mean(residual, cases.present)[:, None]
        sums = Clock.of(cases.issue, cases.present).sums(centred[:, None], cases.present, cases.present)
        effective_cases = cases.present.sum(axis=1) / sums.inflation[:, 0]
        converged = np.ones(len(residual), bool)  # Nothing is solved by iteration.
        worth = np.empty((len(converged), 0))
        return Fit(state, residual, np.array(raw), np.array(recalibrated), effective_cases, converged, worth)

    def quantiles(self, state: CKMEState, cases: Cases, levels: Array, setup: Setup) -> Array:
        def reduce(atoms: Array, weights: Array) -> Array:
            return samples.quantiles(atoms[None], weights, levels[None])

        return np.array([result for _, result in self._predict(state, cases, setup, reduce)])

    def distribution(self, state: CKMEState, cases: Cases, setup: Setup) -> tuple[Array, Array]:
        size = self.atom_count(setup)
        found = self._predict(state, cases, setup, lambda _, weights: weights)
        atoms = np.array([np.pad(own, (0, size - len(own)), "edge") for own, _ in found])
        weights = np.array([np.pad(own, ((0, 0), (0, size - own.shape[1]))) for _, own in found])
        return atoms[:, None], weights

    def _predict(
        self, state: CKMEState, cases: Cases, setup: Setup, reduce: Callable[[Array, Array], Array]
    ) -> list[tuple[Array, Array]]:
        plain = PlainCKME(self.root, setup.constants)
        return [plain.predict(state.of_group(k), members, reduce) for k, members in enumerate(cases.members)]


def _padded(values: Array, size: int) -> Array:
    padded = np.full((size, *values.shape[1:]), np.nan)
    padded[: len(values)] = values
    return padded
