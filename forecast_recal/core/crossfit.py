"""The score that the default method reaches on cases that it was not fitted on."""

from collections.abc import Callable

import numpy as np

from forecast_recal.core.anchored import Anchored
from forecast_recal.core.compute import Array, batches, run
from forecast_recal.core.folds import blocked_folds
from forecast_recal.core.method import Cases, Setup
from forecast_recal.core.samples import midpoint_levels

_METHOD = Anchored(member_terms=False)  # A distribution does not say which member is which.
_LEVELS = midpoint_levels(100)


def recalibrated_scores(cases: Cases, setup: Setup, score: Callable[[Array, Array], Array]) -> Array:
    """Each case's ``score(quantiles, observation)``, from a fit that left its block of time out."""
    block, train = blocked_folds(cases.issue, cases.valid)
    result = np.empty(len(cases))

    def work(fold: int) -> None:
        state, test = _METHOD.fit(cases[train[fold]], setup).state, np.flatnonzero(block == fold)
        for rows in batches(len(test), 8192):
            part = cases[test[rows]]
            result[test[rows]] = score(
                _METHOD.quantile_function(state, part, _LEVELS, setup), part.observation
            )

    run(work, range(len(train)))
    return result
