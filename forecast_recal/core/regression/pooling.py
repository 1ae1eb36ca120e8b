"""Each pooled site's and lead's own shift, shrunk by how little data it has.

Its size comes from the errors of similar cases. A scale of its own, from a few cases, gave wild tails.
"""

import numpy as np
from scipy.special import stdtr

from forecast_recal.core.arrays import ROUNDING, Array, take_rows
from forecast_recal.core.cases import Cases
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.folds import FOLDS, time_blocks
from forecast_recal.core.regression import logistic
from forecast_recal.core.regression.design import LOCATION, SCALE, Candidate, Design
from forecast_recal.core.regression.logistic import Problem

_SWEEPS = 3
_PRIOR_CASES = 2.0 ** np.arange(20, -6, -1)  # the strengths of shrinkage that are tried, strongest first

_LEVEL = 0.02  # of the test, for all traits together


class Units:
    """The cases of each pooled unit, in cells by their block of issue times and their block of valid times.

    A case is held out from all that share either block: the same run, or the same observation at another
    lead, would make a unit's effect look far surer than it is.
    """

    def __init__(self, unit: Array, count: int, issue_block: Array, valid_block: Array) -> None:
        self._shape = len(unit), count + 1
        slot = unit + (count + 1) * np.arange(len(unit))[:, None]
        cells, cell = np.unique((slot * FOLDS + issue_block) * FOLDS + valid_block, return_inverse=True)
        self._cell = cell.reshape(unit.shape)
        self._slot = cells // FOLDS**2
        self._group = self._slot // (count + 1)
        self._same_issue_block = cells // FOLDS
        self._same_valid_block = self._slot * FOLDS + cells % FOLDS

    def _sums(self, values: Array) -> tuple[Array, Array, Array]:
        """Sums by unit; by cell; and for each cell, over those of its unit that share no block with it."""
        own = np.bincount(self._cell.ravel(), values.ravel())
        whole = np.bincount(self._slot, own, self._shape[0] * self._shape[1])
        others = whole[self._slot] + own
        for key in (self._same_issue_block, self._same_valid_block):
            others -= np.bincount(key, own)[key]
        return whole.reshape(self._shape), own, others

    def effects(self, weight: Array, weighted_value: Array) -> tuple[Array, Array]:
        """Weighted means by unit, shrunk to zero as far as predicts the held-out cases best.

        Returns them with their variances, twice. First as ``(group, 2, unit + 1)``, of which the last unit is
        a new one. Then as ``(group, 2, case)``, for each case's unit from the other blocks of time.
        """
        unit_mass, mass, other_mass = self._sums(weight)
        unit_total, total, other_total = self._sums(weighted_value)
        priors = _PRIOR_CASES[:, None] * np.maximum(masked.mean(weight, weight > 0), 1e-12)

        def loss(prior: Array) -> Array:
            effect = other_total / (other_mass + prior[self._group])
            return np.bincount(self._group, effect * (mass * effect / 2 - total))

        best = np.argmin(np.round([loss(each) for each in priors], 9), axis=0)
        prior = priors[best, np.arange(len(best))]
        variance = 1 / (unit_mass + prior[:, None])
        held_out = 1 / (other_mass + prior[self._group])
        by_case = [(other_total * held_out)[self._cell], held_out[self._cell]]
        return np.stack([unit_total * variance, variance], axis=1), np.stack(by_case, axis=1)


def factors_of(cases: Cases, counts: tuple[int, ...]) -> list[Units]:
    """The units of each kind, of which there are `counts`."""
    return [
        Units(cases.units[..., k], count, time_blocks(cases.issue), time_blocks(cases.valid))
        for k, count in enumerate(counts)
    ]


def backfit(problem: Problem, theta: Array, penalty: Array, factors: list[Units]) -> tuple[Array, Array]:
    """The offsets ``(group, side, case)`` from the other blocks of time, and the table that `look_up` reads.

    The shared coefficients see a unit's effect only as estimated from other blocks, so the scale includes
    its error. That error is larger where a unit has few cases, and largest for a new one.
    """
    groups, cases = problem.target.shape
    by_factor = np.zeros((len(factors), groups, 2, cases))
    offsets, tables = np.zeros((groups, 2, cases)), [np.empty((groups, 2, 0))] * (len(factors) + 1)
    for sweep in range(_SWEEPS if factors else 0):
        if sweep:
            theta = logistic.minimise(apply(problem, offsets), penalty, theta, tolerance=np.inf).theta
        for k, units in enumerate(factors):
            tables[k], by_factor[k] = _update(apply(problem, offsets), theta, units, by_factor[k, :, 0])
            offsets = by_factor.sum(axis=0)
            offsets[:, SCALE] = np.log1p(offsets[:, SCALE]) / 2
    return offsets, np.insert(np.concatenate(tables, axis=2), 1, 0.0, axis=1)


def apply(problem: Problem, offsets: Array) -> Problem:
    """The problem that is left for the shared coefficients."""
    target, log_scale = problem.target - offsets[:, LOCATION], problem.log_scale + offsets[:, SCALE]
    return problem._replace(target=target, log_scale=log_scale)


def _update(problem: Problem, theta: Array, units: Units, shift: Array) -> tuple[Array, Array]:
    """One step of reweighted least squares on a factor's `effects`. Their variances are over the errors'."""
    found = logistic.derivatives(problem, theta)
    slope, curvature = found.slopes[:, LOCATION], found.curvatures[:, LOCATION]
    residual = problem.target - (theta[:, None, LOCATION] @ problem.terms)[:, 0]
    secant = (problem.censored == 0) & (np.abs(residual) > 1e-9)
    weight = np.divide(-slope, residual, out=curvature.copy(), where=secant)
    information = curvature.sum(axis=1) / problem.weight.sum(axis=1)  # a third, at scale one
    by_unit, by_case = units.effects(weight, weight * shift - slope)
    for each in (by_unit, by_case):
        each[:, 1] *= (3 * information / logistic.VARIANCE)[:, None]
    return by_unit, by_case


def look_up(table: Array, units: Array, counts: tuple[int, ...]) -> Array:
    """The offsets of ``units: (group, case, factor)``, in which −1 is a new unit.

    The `table` holds each unit's shift, a log scale that only earlier fits set, and the shift's variance.
    """
    starts = np.cumsum([0, *(count + 1 for count in counts)])
    slots = np.where(units < 0, starts[1:] - 1, starts[:-1] + units)
    found = table[np.arange(len(table))[:, None, None], :, slots].sum(axis=2)
    return np.stack([found[..., 0], found[..., 1] + np.log1p(found[..., 2]) / 2], axis=1)


def useful_traits(design: Design, error: Array, weight: Array, site: Array, sites: int) -> Array:
    """``(group, term)``: the traits of sites, such as elevation, that surely go with their median errors.

    A site's own effect says all that a trait does, so it gains nothing on held-out times. It counts for a
    site that is new or short, and is judged across the sites.
    """
    is_trait, chance = np.zeros(design.centre.shape, bool), np.ones(design.centre.shape)
    counts = weight > 0
    cases = masked.totals_by(1.0, site, counts, sites)
    known = cases > 0
    bias = _standardised(masked.medians_by(error, site, counts, sites), known)
    freedom = np.maximum(known.sum(axis=1) - 2, 1)
    for term in np.flatnonzero(design.is_a(Candidate.COVARIATE)):
        values = design.values[:, term]
        own = masked.totals_by(values, site, counts, sites) / np.maximum(cases, 1)
        is_trait[:, term] = masked.mean((values - take_rows(own, site)) ** 2, counts) < ROUNDING
        correlation = masked.mean(_standardised(own, known) * bias, known)
        statistic = np.abs(correlation) * np.sqrt(freedom / np.maximum(1 - correlation**2, 1e-12))
        chance[:, term] = np.where(known.sum(axis=1) > 2, 2 * stdtr(freedom, -statistic), 1)
    return np.asarray(is_trait & (chance * is_trait.sum(axis=1, keepdims=True) < _LEVEL))


def _standardised(values: Array, known: Array) -> Array:
    centred = values - masked.mean(values, known)[:, None]
    return np.asarray(centred / (masked.deviation(values, known)[:, None] + 1e-12))
