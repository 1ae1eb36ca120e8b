"""How far a regression may go on new cases: no further than its training cases support."""

import numpy as np

from forecast_recal.core import masked
from forecast_recal.core.anchor.design import CONSTANT, SCALE, Design
from forecast_recal.core.anchor.estimation import Estimate
from forecast_recal.core.anchor.families import Candidate
from forecast_recal.core.anchor.model import Regression, weighted_totals
from forecast_recal.core.compute import Array
from forecast_recal.core.features.reference import Features

_MARGIN = 0.25  # Terms may combine as they never did, but only to this share beyond their totals' range.
_REACH = 0.25  # A covariate counts to this share beyond its range.
_DEPARTURE = 0.08  # of the log scale from the typical, times the root of the effective cases


def bounded(estimate: Estimate, design: Design, features: Features, trained: Array) -> Regression:
    """The estimate, with limits from the cases that it was `trained` on."""
    counts = estimate.theta.any(axis=1) | (estimate.covariate_part != 0)
    used = np.flatnonzero(counts.any(axis=0))
    term_range = np.zeros((*design.centre.shape, 2))
    term_range[:, used] = masked.extremes(np.take(design.values, used, axis=1), trained[:, None])
    term_range[~counts] = 0

    total_range = _range_of(estimate.theta, design, term_range, trained)
    total_range += np.diff(total_range, axis=2) * [-_MARGIN, _MARGIN]
    term_range += np.diff(term_range, axis=2) * [-_REACH, _REACH] * design.is_a(Candidate.COVARIATE)[:, None]
    # The scale leaves what the prior expects by no more than the evidence allows.
    expected = _range_of(design.prior_mean, design, term_range, trained)[:, SCALE]
    expected += estimate.theta[:, SCALE, CONSTANT, None]
    allowed = expected + np.sqrt(estimate.effective_cases)[:, None] * [-_DEPARTURE, _DEPARTURE]
    total_range[:, SCALE] = np.clip(total_range[:, SCALE], allowed[:, :1], allowed[:, 1:])

    reference = features.reference
    widest = np.nan_to_num(masked.extremes(features.ensembles.spread, trained)[:, 1])
    # An ensemble that was always too wide is not taken at its word.
    excess_share = np.minimum(2 * reference.typical_error / reference.typical_spread, 1.0)
    return Regression(estimate.theta, estimate.covariate_part, term_range, total_range, widest, excess_share)


def _range_of(theta: Array, design: Design, term_range: Array, trained: Array) -> Array:
    return masked.extremes(weighted_totals(design.values, theta, term_range), trained[:, None])
