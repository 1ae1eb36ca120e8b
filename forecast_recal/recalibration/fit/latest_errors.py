"""Before step 4, for an adaptive model of several leads: the newest error that each training run knew."""

from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core import stages
from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import by_case
from forecast_recal.core.features.latest import Verified
from forecast_recal.core.features.recent import training_past
from forecast_recal.core.screening.training import screen
from forecast_recal.core.spec import ModelSpec
from forecast_recal.execution import progress
from forecast_recal.execution.blocks import Arrays, Output
from forecast_recal.execution.groups import map_blocks
from forecast_recal.labelled.roles import case_dims
from forecast_recal.recalibration import neighbours
from forecast_recal.recalibration.fit.prepare import TrainingData
from forecast_recal.recalibration.forecast import block_cases, make_cases
from forecast_recal.recalibration.latest_errors import PERSISTENCE, VERIFIED_SIZES, SiteErrors

Variables = dict[str, xr.Variable]


def latest_errors(training: TrainingData, *, lazily: bool) -> tuple[Variables, Variables]:
    """The input of `make_cases`, and the array that the model keeps; or none. See `neighbours.of`."""
    forecast, spec = training.forecast, training.spec
    if stages.LATEST_ERROR not in spec.stages:
        return {}, {}
    verified = map_blocks(
        partial(_verify_block, spec, forecast.source_numbers(spec.sources)),
        training.inputs | neighbours.unknown(spec),
        {"verified": Output(VERIFIED_SIZES, per_case=True)},
        groups=spec.groups,
        cases=case_dims(forecast.data, forecast.roles, spec.pool),
        block_cases=block_cases(len(spec.members)),
    )["verified"]
    if not lazily:
        verified = verified.copy(data=progress.persist(verified.data, "reading"))
    errors = SiteErrors.of(verified, str(spec.lead), spec.leads, case_dims(forecast.data, forecast.roles))
    persistence = errors.persistence(forecast.line.issue)
    return {"latest": errors.latest(forecast.line.issue, persistence)}, {PERSISTENCE: persistence}


def _verify_block(spec: ModelSpec, member_sources: Array, arrays: Arrays, _: Arrays) -> Arrays:
    screened = screen(make_cases(arrays, member_sources), spec)
    past, judged, limits = training_past(screened.cases, arrays["known"], screened.stuck_run, spec)
    verified = Verified.of(past, judged, limits.of_trained_series(), spec)
    return {"verified": by_case(np.stack(verified, axis=2), spec.series)}
