"""Plain CKME recalibration (Jung, Kelen and Benczúr)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from forecast_recal.core import stages
from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.cases import Cases
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.kernel.plain import MOST_CASES, Chosen, GroupRecord, PlainCKME
from forecast_recal.core.numerics import masked, samples, scores
from forecast_recal.core.numerics.folds import effective_cases
from forecast_recal.core.results import Fit, HeldOut, Issued
from forecast_recal.core.settings import CKME
from forecast_recal.core.similar.similar_errors import SimilarErrors
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored


@dataclass(frozen=True)
class CKMEState(StageArrays):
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
class Published:
    """It offers what `OnLadder` does."""

    spec: ModelSpec
    settings: CKME
    state: ClassVar[type[CKMEState]] = CKMEState

    def planned(self) -> ModelSpec:
        return replace(self.spec, stages=stages.newest(stages.PLAIN_CKME))

    @property
    def sizes(self) -> dict[str, int]:
        return {"training_case": min(self.spec.cases, MOST_CASES), "training_member": len(self.spec.members)}

    @property
    def atom_count(self) -> int:
        return min(self.spec.cases, self.spec.constants.most_atoms)

    def fit(self, cases: Cases, similar: list[SimilarErrors]) -> Fit:
        """Groups differ in their number of landmarks, and each is much work, so they are fitted in turn."""
        spec, settings = self.spec, self.settings
        plain, size = PlainCKME(settings.root, spec.constants), self.sizes["training_case"]
        chosen, raw, recalibrated = [], [], []
        for group, rows in enumerate(cases.present):
            members, observation = floats(cases.members[group, rows]), cases.observation[group, rows]
            times = cases.issue[group, rows], cases.valid[group, rows]
            record = GroupRecord(members, spec.model_bounds.clip(observation), *times)
            found, scored, crps = plain.fit(record, settings.bandwidth, settings.ridge)
            chosen.append([_padded(part, size) for part in found[:3]] + list(found[3:]))
            raw.append(scores.crps(members[scored], observation[scored]).mean())
            recalibrated.append(crps)

        state = CKMEState(*map(np.array, zip(*chosen, strict=True)))
        residual = cases.observation - masked.mean(cases.members, ~np.isnan(cases.members))
        return Fit(
            state.to_arrays(),
            _with_usual_errors(cases, spec),
            np.array(raw),
            np.array(recalibrated),
            effective_cases(residual, cases.issue, cases.present),
            converged=np.ones(len(residual), bool),  # Nothing is solved by iteration.
            covariate_worth=np.empty((len(residual), 0)),
        )

    def forecaster(self, arrays: Mapping[str, Array]) -> "_PlainForecaster":
        plain = PlainCKME(self.settings.root, self.spec.constants)
        return _PlainForecaster(CKMEState.from_arrays(arrays), plain, self.atom_count)

    def summary(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        return {name: arrays[name] for name in ("bandwidth", "ridge", "median_distance")}


@dataclass(frozen=True)
class _PlainForecaster:
    """It issues only values that were observed, so it needs no guard."""

    state: CKMEState
    plain: PlainCKME
    atom_count: int

    def quantiles(self, cases: Cases, levels: Array) -> Issued:
        def reduce(atoms: Array, weights: Array) -> Array:
            return samples.quantiles(atoms[None], weights, levels[None])

        values = np.array([result for _, result in self._predict(cases, reduce)])
        return Issued(values, np.zeros_like(cases.present))

    def distribution(self, cases: Cases) -> tuple[Issued, Array]:
        size, found = self.atom_count, self._predict(cases, lambda _, weights: weights)
        atoms = np.array([np.pad(own, (0, size - len(own)), "edge") for own, _ in found])
        weights = np.array([np.pad(own, ((0, 0), (0, size - own.shape[1]))) for _, own in found])
        return Issued(np.broadcast_to(atoms[:, None], weights.shape), np.zeros_like(cases.present)), weights

    def _predict(self, cases: Cases, reduce: Callable[[Array, Array], Array]) -> list[tuple[Array, Array]]:
        groups = enumerate(cases.members)
        return [self.plain.predict(self.state.of_group(k), members, reduce) for k, members in groups]


def _with_usual_errors(cases: Cases, spec: ModelSpec) -> HeldOut:
    """The ensemble mean with each group's mean error and size of error, which stands in for the kernel."""
    observed, mean = spec.model_bounds.to_latent(cases.observation), Ensembles.latent(cases, spec).mean
    location = mean + masked.mean(observed - mean, cases.present)[:, None]
    size = masked.mean(np.abs(observed - location), cases.present)[:, None] + 1e-100
    return HeldOut.of(observed, location, np.broadcast_to(size, location.shape))


def _padded(values: Array, size: int) -> Array:
    padded = np.full((size, *values.shape[1:]), np.nan)
    padded[: len(values)] = values
    return padded
