"""From a spec to the code of its method."""

from dataclasses import replace

from forecast_recal.core import stages
from forecast_recal.core.methods.ckme import Published
from forecast_recal.core.methods.on_ladder import OnLadder
from forecast_recal.core.settings import CKME
from forecast_recal.core.spec import ModelSpec


def method_of(spec: ModelSpec) -> OnLadder | Published:
    """What fits a model of this spec, and applies it."""
    return Published(spec, spec.method) if isinstance(spec.method, CKME) else OnLadder(spec, spec.method)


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
