"""Covariates that are traits of the pooled sites, such as their elevation.

A site's own effect says all that they do, so they gain nothing on held-out times. They count for a site that
is new or short, and are judged across the sites.
"""

import numpy as np
from scipy.special import stdtr

from forecast_recal.core import masked
from forecast_recal.core.anchor.design import Design
from forecast_recal.core.anchor.families import Candidate
from forecast_recal.core.compute import Array
from forecast_recal.core.features.cases import take_rows

_LEVEL = 0.02  # of the test, for all traits together
_STEADY = 1e-9  # A standardised term that varies less within each site is a trait.


def telling(design: Design, error: Array, weight: Array, site: Array, sites: int) -> Array:
    """``(group, term)``: the traits that surely go with the sites' median errors."""
    is_trait, chance = np.zeros(design.centre.shape, bool), np.ones(design.centre.shape)
    counts = weight > 0
    cases = masked.totals_by(1.0, site, counts, sites)
    known = cases > 0
    bias = _standardised(masked.medians_by(error, site, counts, sites), known)
    freedom = np.maximum(known.sum(axis=1) - 2, 1)
    for term in np.flatnonzero(design.is_a(Candidate.COVARIATE)):
        values = design.values[:, term]
        own = masked.totals_by(values, site, counts, sites) / np.maximum(cases, 1)
        is_trait[:, term] = masked.mean((values - take_rows(own, site)) ** 2, counts) < _STEADY
        correlation = masked.mean(_standardised(own, known) * bias, known)
        statistic = np.abs(correlation) * np.sqrt(freedom / np.maximum(1 - correlation**2, 1e-12))
        chance[:, term] = np.where(known.sum(axis=1) > 2, 2 * stdtr(freedom, -statistic), 1)
    return np.asarray(is_trait & (chance * is_trait.sum(axis=1, keepdims=True) < _LEVEL))


def _standardised(values: Array, known: Array) -> Array:
    centred = values - masked.mean(values, known)[:, None]
    return np.asarray(centred / (masked.deviation(values, known)[:, None] + 1e-12))
