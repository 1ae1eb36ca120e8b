"""How far a regression may go on new cases: no further than its training cases support."""

import numpy as np

from forecast_recal.core import masked
from forecast_recal.core.anchor.design import CONSTANT, SCALE, Design
from forecast_recal.core.anchor.estimation import Estimate
from forecast_recal.core.anchor.families import Candidate
from forecast_recal.core.anchor.model import Regression, weighted_totals
from forecast_recal.core.compute import Array

_REACH = 0.25  # A covariate counts to this share beyond its range.
_DEPARTURE = 0.08  # of the log scale from the typical, times the root of the effective cases


def bounded(estimate: Estimate, design: Design, trained: Array) -> Regression:
    """The estimate, with limits from the cases that it was `trained` on."""
    counts = estimate.theta.any(axis=1) | (estimate.covariate_part != 0)
    used = np.flatnonzero(counts.any(axis=0))
    term_range = np.zeros((*design.centre.shape, 2))
    term_range[:, used] = masked.extremes(np.take(design.values, used, axis=1), trained[:, None])
    term_range[~counts] = 0
    term_range += np.diff(term_range, axis=2) * [-_REACH, _REACH] * design.is_a(Candidate.COVARIATE)[:, None]

    # The factors of the scale multiply. So it leaves what the prior expects only as the evidence allows.
    by_prior = weighted_totals(design.values, design.prior_mean, term_range)[:, SCALE]
    expected = masked.extremes(by_prior, trained) + estimate.theta[:, SCALE, CONSTANT, None]
    total_range = np.full((len(trained), 2, 2), [-np.inf, np.inf])
    total_range[:, SCALE] = expected + np.sqrt(estimate.effective_cases)[:, None] * [-_DEPARTURE, _DEPARTURE]
    return Regression(estimate.theta, estimate.covariate_part, term_range, total_range)
