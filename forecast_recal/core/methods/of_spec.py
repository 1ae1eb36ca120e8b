"""From a spec to its method: the stages and terms that it has, its fit, and its forecaster."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from forecast_recal.core import group_fit, stages
from forecast_recal.core.arrays import Array
from forecast_recal.core.calibration import Calibration
from forecast_recal.core.cases import Cases
from forecast_recal.core.group_fit import LocalFit
from forecast_recal.core.methods.ckme import Published
from forecast_recal.core.methods.forecaster import StepForecaster, atom_levels
from forecast_recal.core.network import network_model
from forecast_recal.core.network.network_model import NetworkStage
from forecast_recal.core.regression.design import Plan, full_plan, textbook_plan
from forecast_recal.core.results import Fit
from forecast_recal.core.settings import CKME, EMOS, Anchored
from forecast_recal.core.similar.expected import OwnErrors
from forecast_recal.core.similar.similar_errors import SIMILAR_PREFIX, SimilarErrors, from_model
from forecast_recal.core.spec import ModelSpec


@dataclass(frozen=True)
class Stepwise:
    """`EMOS` has nothing that is shared."""

    spec: ModelSpec
    settings: Anchored | EMOS

    @property
    def plan(self) -> Plan:
        """The regression's terms and priors."""
        if isinstance(self.settings, EMOS) and not self.settings.calendar:
            return textbook_plan(self.spec)
        return full_plan(self.spec, member_terms=self.settings.member_terms)

    def planned(self) -> ModelSpec:
        """The spec, with the stages and terms that a fit gives it.

        Pooled series take their sizes from the errors of similar cases, so they always have that step.
        """
        spec, is_shared = self.spec, isinstance(self.settings, Anchored) and self.settings.shared
        has_kernel = isinstance(self.settings, Anchored) and self.settings.kernel
        wanted = {
            stages.SIMILAR_ERRORS: is_shared or spec.series > 1,
            stages.LOCAL_FIT: True,
            stages.NETWORK: is_shared,
            stages.CALIBRATION: is_shared and has_kernel,
            stages.TRACKING: spec.adaptive,
        }
        versions = stages.newest(*(name for name, is_wanted in wanted.items() if is_wanted))
        shared_terms = network_model.network_terms(spec) if is_shared else ()
        return replace(spec, stages=versions, terms=self.plan.terms, shared_terms=shared_terms)

    @property
    def state(self) -> type[LocalFit]:
        """What a group's own fit leaves."""
        return self.spec.local_fit or LocalFit

    @property
    def sizes(self) -> dict[str, int]:
        """That state has no axes apart from `ModelSpec.axes`."""
        return {}

    @property
    def atom_count(self) -> int:
        """How many atoms its distributions have."""
        return len(atom_levels(self.spec.constants)[0])

    def fit(self, cases: Cases, similar: list[SimilarErrors]) -> Fit:
        """Fit a block of groups. `similar` holds that step's fit for each fold, if the model has it."""
        return group_fit.fit(cases, self.spec, similar, self.plan)

    def summary(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """What the fit chose, from those of a model's `arrays` that have one value for each group."""
        raw, similar = lower_weights(arrays)
        return {"weight_raw": raw, "weight_similar_errors": similar}

    def forecaster(self, arrays: Mapping[str, Array]) -> StepForecaster:
        """For the model's `arrays` of some groups that were fitted."""
        network = None
        if "shared_weight" in arrays and arrays["shared_weight"][0]:
            network = NetworkStage.from_arrays({name: arrays[name][0] for name in NetworkStage.slots()})
        local = self.state.from_arrays(arrays)
        similar, record_range = _similar_errors(arrays), arrays["record_range"]
        if similar is not None:
            both = np.concatenate(
                np.broadcast_arrays(record_range, similar[0].training_range.record_range), axis=1
            )
            record_range = np.stack([both.min(axis=1), both.max(axis=1)], axis=1)
        return StepForecaster(self.spec, record_range, similar, local, network, Calibration.of_model(arrays))


def without_local_fit(spec: ModelSpec, arrays: Mapping[str, Array]) -> StepForecaster:
    """For groups that only the errors of similar cases serve."""
    similar = _similar_errors(arrays)
    assert similar is not None
    return StepForecaster(
        spec, similar[0].training_range.record_range, similar, None, None, Calibration.of_model(arrays)
    )


def lower_weights(arrays: Mapping[str, Array]) -> tuple[Array, Array]:
    """The weights of the raw forecast and of the errors of similar cases. The local fit has the rest."""
    similar_share = np.nan_to_num(arrays.get(SIMILAR_PREFIX + "share", 0.0)).item()
    local = np.nan_to_num(arrays["local_share"])
    return (1 - local) * (1 - similar_share), (1 - local) * similar_share


def _similar_errors(arrays: Mapping[str, Array]) -> tuple[SimilarErrors, OwnErrors] | None:
    """Each group comes with a view of the same step."""
    found = from_model({name: values[:1] for name, values in arrays.items()})
    return (found[0], OwnErrors.from_arrays(arrays)) if found else None


def method_of(spec: ModelSpec) -> Stepwise | Published:
    """What fits a model of this spec, and applies it."""
    return Published(spec, spec.method) if isinstance(spec.method, CKME) else Stepwise(spec, spec.method)


def with_terms(spec: ModelSpec) -> ModelSpec:
    """The same, with the stages and the terms that its method asks for."""
    planned = method_of(spec).planned()
    has_covariates = len(spec.covariates) > len(spec.coordinates)
    has_series = spec.group_count * spec.series > 1
    wanted = {
        stages.COVARIATE_EFFECTS: stages.SIMILAR_ERRORS in planned.stages and has_covariates and has_series,
        stages.ORDERING: True,
        stages.RUN_CHECKS: True,
        stages.LATEST_ERROR: any(term.name == "latest_error" for term in planned.terms),
    }
    further = stages.newest(*(name for name, is_wanted in wanted.items() if is_wanted))
    return replace(planned, stages=planned.stages | further)
