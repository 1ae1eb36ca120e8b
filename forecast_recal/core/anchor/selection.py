"""Which members and covariates are worth a place in the regression, by a score test each (Rao 1948)."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from forecast_recal.core.anchor.design import LOCATION, SCALE, Design
from forecast_recal.core.anchor.families import Candidate
from forecast_recal.core.anchor.logistic import Derivatives
from forecast_recal.core.compute import Array
from forecast_recal.core.features.cases import take_rows
from forecast_recal.core.folds import Clock


class _Rule(NamedTuple):
    chance: float  # that any of a set of useless candidates is admitted
    most: int  # in one round


_RULES = {
    Candidate.MEMBER: _Rule(0.01, 8),  # Members are exchangeable as a rule.
    Candidate.COVARIATE: _Rule(0.3, 8),  # Covariates were chosen for a reason, and face the gate too.
}
_JITTER = 1e-3  # Active terms may be collinear.
_ECHO = 0.75  # of the strongest candidate's score
_BATCH = 2**21  # values of candidates that are tested at once


def admitted(
    design: Design, waiting: Array, active: Array, parts: Derivatives, weight: Array, clock: Clock
) -> Array:
    """Those of the `waiting` coefficients whose member or covariate explains what the `active` ones leave."""
    strength = np.zeros(design.centre.shape)
    sides = {LOCATION: (parts.location, parts.location_location), SCALE: (parts.scale, parts.scale_scale)}
    for side, (slope, curvature) in sides.items():
        z = _scores(design.values, waiting[:, side], active[:, side], slope, curvature, weight, clock)
        strength = np.maximum(strength, z)

    chosen = np.zeros(strength.shape, bool)
    for kind, rule in _RULES.items():
        terms = np.flatnonzero(design.is_a(kind))
        if terms.size:
            sources = design.source[terms]
            chosen[:, terms] = _strongest(strength[:, terms], sources, rule)[:, sources]
    return np.asarray(waiting & chosen[:, None])


def _scores(
    values: Array, waiting: Array, active: Array, slope: Array, curvature: Array, weight: Array, clock: Clock
) -> Array:
    """``(group, term)``: in standard errors, the gradient along what is new in each waiting term."""
    z = np.zeros(waiting.shape)
    terms = np.flatnonzero(waiting.any(axis=0))
    if not terms.size:
        return z
    places = np.argsort(~active, axis=1, kind="stable")[:, : active.sum(axis=1).max()]
    known = take_rows(values, places)
    known[~take_rows(active, places)] = 0
    weighted = (known * curvature[:, None]).transpose(0, 2, 1)
    inverse = np.linalg.inv(known @ weighted + _JITTER * np.eye(known.shape[1]))
    for some in np.array_split(terms, 1 + terms.size * slope.size // _BATCH):
        new = np.take(values, some, axis=1)
        new -= new @ weighted @ inverse @ known
        z[:, some] = np.abs(clock.sums(new, slope, weight, waiting[:, some]).z)
    return z


def _strongest(strength: Array, sources: Array, rule: _Rule) -> Array:
    """``(group, source)``: those with a term that passes the test, corrected for their number."""
    best = np.zeros((len(strength), sources.max() + 1))
    np.maximum.at(best.T, sources, strength.T)
    passes = best > -ndtri(rule.chance / 2 / best.shape[1])
    # A weaker one may only echo the strongest. If it does not, it passes in the next round.
    passes &= best >= _ECHO * best.max(axis=1, keepdims=True)
    order = np.argsort(-best.round(6), axis=1, kind="stable")  # Rounding settles ties alike in any units.
    return np.asarray(passes & (np.argsort(order, axis=1) < rule.most))
