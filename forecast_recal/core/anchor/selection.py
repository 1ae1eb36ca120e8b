"""Which members and covariates are worth a place in the regression, by a score test each (Rao 1948)."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from forecast_recal.core.anchor.design import LOCATION, SCALE, Design
from forecast_recal.core.anchor.families import Candidate
from forecast_recal.core.anchor.logistic import Derivatives
from forecast_recal.core.arrays import Array, take_rows
from forecast_recal.core.numerics.folds import TimeOrder
from forecast_recal.core.numerics.linear import Packing, ridge_inverses
from forecast_recal.core.numerics.threads import batches


class _Rule(NamedTuple):
    chance: float  # that any of a set of useless candidates is admitted
    most: int  # in one round


_RULES = {
    Candidate.MEMBER: _Rule(0.01, 8),  # Members are exchangeable as a rule.
    Candidate.COVARIATE: _Rule(0.3, 8),  # Covariates were chosen for a reason, and face the gate too.
}
_JITTER = 1e-3  # Active terms may be collinear.
_BATCH = 2**21  # values of candidates that are tested at once
_LEAST_BATCH = 8  # candidates, which share the work on the active terms


def admitted(
    design: Design, waiting: Array, active: Array, parts: Derivatives, weight: Array, time_order: TimeOrder
) -> Array:
    """Those of the `waiting` coefficients whose member or covariate explains what the `active` ones leave."""
    strength = np.zeros(design.centre.shape)
    sides = {LOCATION: (parts.location, parts.location_location), SCALE: (parts.scale, parts.scale_scale)}
    for side, (slope, curvature) in sides.items():
        z = _scores(design.values, waiting[:, side], active[:, side], slope, curvature, weight, time_order)
        strength = np.maximum(strength, z)

    passed = np.zeros(strength.shape, bool)
    for kind, rule in _RULES.items():
        terms = np.flatnonzero(design.is_a(kind))
        if terms.size:
            sources = design.source[terms]
            passed[:, terms] = _strongest(strength[:, terms], sources, rule)[:, sources]
    return np.asarray(waiting & passed[:, None])


def _scores(
    values: Array,
    waiting: Array,
    active: Array,
    slope: Array,
    curvature: Array,
    weight: Array,
    time_order: TimeOrder,
) -> Array:
    """``(group, term)``: in standard errors, the gradient along what is new in each waiting term."""
    z = np.zeros(waiting.shape)
    terms = np.flatnonzero(waiting.any(axis=0))
    if not terms.size:
        return z
    for some in batches(terms.size, max(_BATCH // slope.size, _LEAST_BATCH)):
        tried = terms[some]
        new = _unexplained(values, tried, active, curvature)
        z[:, tried] = np.abs(time_order.sums(new, slope, weight, waiting[:, tried]).z)
    return z


def _unexplained(values: Array, tried: Array, active: Array, weight: Array) -> Array:
    """``(group, tried, case)``: what a weighted regression on the `active` terms leaves of those `tried`."""
    packing = Packing.of(active)
    known, new = take_rows(values, packing.places), np.take(values, tried, axis=1)
    weighted = known * weight[:, None]
    inverse = ridge_inverses(weighted @ known.mT, np.full(packing.places.shape, _JITTER), packing.sizes)
    new -= (new @ weighted.mT @ inverse) @ known
    return new


def _strongest(strength: Array, sources: Array, rule: _Rule) -> Array:
    """``(group, source)``: those with a term that passes the test, corrected for their number."""
    best = np.zeros((len(strength), sources.max() + 1))
    np.maximum.at(best.T, sources, strength.T)
    passes = best > -ndtri(rule.chance / 2 / best.shape[1])
    order = np.argsort(-best.round(6), axis=1, kind="stable")  # Rounding settles ties alike in any units.
    return np.asarray(passes & (np.argsort(order, axis=1) < rule.most))
