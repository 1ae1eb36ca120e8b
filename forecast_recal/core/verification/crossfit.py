"""The score that recalibration reaches on cases that it was not fitted on."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from forecast_recal.core import calibration, stages
from forecast_recal.core.arrays import Array
from forecast_recal.core.calibration import CalibrationSample
from forecast_recal.core.cases import Cases
from forecast_recal.core.methods.of_spec import method_of, with_terms
from forecast_recal.core.numerics.folds import blocked_folds
from forecast_recal.core.numerics.samples import midpoint_levels
from forecast_recal.core.numerics.threads import batches, run
from forecast_recal.core.settings import Anchored
from forecast_recal.core.spec import ModelSpec

# Every setting is spelled out, so that a forecast's decomposition does not move with the default method.
# A distribution does not say which member is which, so members get no terms.
ESTIMATOR = Anchored(bandwidth=2.0, ridge=1.0, kernel=True, member_terms=False, shared=False)
_LEVELS = midpoint_levels(100)
_BATCH = 8192


def recalibrated_scores(cases: Cases, spec: ModelSpec, score: Callable[[Array, Array], Array]) -> Array:
    """For one group, each case's ``score(quantiles, observation)`` from a fit without its block of time."""
    spec = with_terms(replace(spec, method=ESTIMATOR))
    spec = replace(spec, stages=spec.stages | stages.newest(stages.CALIBRATION))
    folds = blocked_folds(cases.issue, cases.valid, cases.present)
    result = np.empty(cases.present.shape[1])

    def work(fold: int) -> None:
        training = cases.select(slice(None), folds.train[fold, 0])
        method = method_of(replace(spec, cases=training.present.shape[1]))
        arrays = method.fit(training, []).arrays
        arrays |= calibration.fit(CalibrationSample.from_arrays(arrays), spec).arrays
        forecaster = method.forecaster(arrays | {"record_range": np.full((1, 2), np.nan)})
        test = np.flatnonzero(folds.left_out_by[0] == fold)
        for rows in batches(len(test), _BATCH):
            part = cases.select(slice(None), test[rows])
            result[test[rows]] = score(forecaster.quantiles(part, _LEVELS).values[0], part.observation[0])

    run(work, range(folds.left_out_by.max() + 1))
    return result
