"""JOINED

One estimate of the anchor's coefficients, with every choice made on the cases that have weight.

Which members and covariates are worth a place in the regression, by a score test each (Rao 1948).

How far to shrink the anchor's terms, learnt from the data.

Empirical Bayes by MacKay's fixed point (1992, doi:10.1162/neco.1992.4.3.415), on the quadratic form of the
loss. A family survives if its Wald statistic per degree of freedom exceeds the evidence that it needs.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from forecast_recal.core.arrays import Array, take_rows
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.folds import TimeOrder
from forecast_recal.core.numerics.linear import ChosenEntries, ridge_inverses, times
from forecast_recal.core.numerics.threads import batches
from forecast_recal.core.regression import logistic, pooling
from forecast_recal.core.regression.design import CONSTANT, LOCATION, SCALE, Candidate, Design
from forecast_recal.core.regression.logistic import Derivatives, Problem, Solution
from forecast_recal.core.regression.pooling import Offsets, Units
from forecast_recal.core.regression.regression_model import Coefficients, weighted_totals

_ROUGH, _FINE = 0.3, 1e-3  # tolerances: while choices are made, and at the end
_ROUNDS = 3  # of admitting candidates
_DEFINITE = 1e-12  # the penalty on a coefficient that has no prior


class Estimate(NamedTuple):
    """Coefficients, and what came with them."""

    theta: Array  # (group, side, term)
    covariate_part: Array  # (group, term): how the covariates changed the coefficients of the location
    unit_effect: Array  # see `pooling.look_up`
    offsets: Offsets
    effective_cases: Array  # (group,): how many independent cases the record is worth
    converged: Array  # (group,)

    def toward(self, other: "Estimate", share: Array) -> "Estimate":
        """Each group's `share` of the way to another estimate."""

        def mix(ours: Array, theirs: Array) -> Array:
            return np.asarray(ours + (theirs - ours) * share.reshape(-1, *[1] * (ours.ndim - 1)))

        theta = mix(self.theta, other.theta)
        return Estimate(
            theta,
            (theta - self.theta)[:, LOCATION],
            mix(self.unit_effect, other.unit_effect),
            Offsets(*map(mix, self.offsets, other.offsets)),
            mix(self.effective_cases, other.effective_cases),
            self.converged & (other.converged | (share == 0)),
        )


@dataclass(frozen=True)
class Estimator:
    """The training cases of a block of groups, ready to be weighted."""

    design: Design
    error: Array  # (group, case): of the ensemble mean, in typical errors
    censored: Array
    time_order: TimeOrder
    factors: list[Units]

    def estimate(self, weight: Array, allowed: Array, start: Array) -> Estimate:
        """Fit the `allowed` terms: admit candidates, pool, choose the penalties, and solve."""
        design, problem = self.design, self._problem(weight)
        usable = design.usable & allowed
        active = usable & (design.candidate == 0)
        solution = self._solve(problem, active, start)
        # Candidates are tried before pooling, which would absorb a property of the sites, and again after.
        active, solution = self._admit(problem, usable, active, solution)
        offsets, unit_effect = pooling.backfit(problem, solution.theta, self._penalty(active), self.factors)
        if self.factors:
            problem = pooling.apply(problem, offsets)
            solution = self._solve(problem, active, solution.theta)
            active, solution = self._admit(problem, usable, active, solution)

        inflation = self._inflation(solution, active, weight)
        effective_cases = weight.sum(axis=1) / inflation[:, LOCATION, CONSTANT]
        evidence = design.evidence * inflation
        penalty, theta = learnt_penalties(solution, self._penalty(active), design.family, evidence)
        final = logistic.minimise(problem, penalty, theta, _FINE)
        theta = final.theta + design.prior_mean
        return Estimate(theta, 0 * theta[:, LOCATION], unit_effect, offsets, effective_cases, final.converged)

    def start(self, weight: Array) -> Array:
        """A rough fit, from which every `estimate` converges in a step or two."""
        design = self.design
        theta = np.zeros(design.usable.shape)
        theta[:, LOCATION, CONSTANT] = masked.median(self.error, weight > 0)
        theta[:, SCALE, CONSTANT] = logistic.TYPICAL_LOG_SCALE
        return self._solve(self._problem(weight), design.usable & (design.candidate == 0), theta).theta

    def _problem(self, weight: Array) -> Problem:
        """What the priors' means leave to explain."""
        expected = self.design.expected
        target = self.error - expected[:, LOCATION]
        return Problem(self.design.values, target, self.censored, expected[:, SCALE], weight)

    def _penalty(self, active: Array) -> Array:
        return np.where(active, np.maximum(self.design.least_penalty, _DEFINITE), np.inf)

    def _solve(self, problem: Problem, active: Array, start: Array) -> Solution:
        return logistic.minimise(problem, self._penalty(active), start, _ROUGH)

    def _admit(
        self, problem: Problem, usable: Array, active: Array, solution: Solution
    ) -> tuple[Array, Solution]:
        """Forward selection. A group is done when a round admits nothing."""
        for _ in range(_ROUNDS):
            waiting, parts = usable & ~active, solution.derivatives
            new = admitted(self.design, waiting, active, parts, problem.weight, self.time_order)
            changed = np.asarray(new.any(axis=(1, 2)))
            if not changed.any():
                break
            active, usable = active | new, usable & changed[:, None, None]
            solution = solution.where(changed, self._solve(problem, active, solution.theta))
        return active, solution

    def _inflation(self, solution: Solution, active: Array, weight: Array) -> Array:
        """For each coefficient, how many cases are worth one independent one, as a mean over its family."""
        design, parts = self.design, solution.derivatives
        inflation = np.ones(active.shape)
        starts = np.flatnonzero(np.diff(design.family[LOCATION], prepend=-1))
        for side, slope in ((LOCATION, parts.location), (SCALE, parts.scale)):
            sums = self.time_order.sums(design.values, slope, weight, active[:, side])
            variance = np.add.reduceat(sums.variance, starts, axis=1)
            independent = np.add.reduceat(sums.independent, starts, axis=1)
            inflation[:, side] = (variance / (independent + 1e-300))[:, design.family[LOCATION]]
        return np.asarray(np.maximum(inflation, 1.0))


_REACH = 0.25  # A covariate counts to this share beyond its range.
_DEPARTURE = 0.08  # of the log scale from the typical, times the root of the effective cases


def bounded(estimate: Estimate, design: Design, trained: Array) -> Coefficients:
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
    return Coefficients(estimate.theta, estimate.covariate_part, term_range, total_range)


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
    packing = ChosenEntries.of(active)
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


_SHRINKAGE_ROUNDS = 12
_STRONGEST = 1e3  # times its curvature: a coefficient with a larger penalty is left out
_CEILING = 1e3 * _STRONGEST  # It keeps the penalties finite meanwhile.


def learnt_penalties(
    solution: Solution, penalty: Array, family: Array, evidence: Array
) -> tuple[Array, Array]:
    """New penalties, shared within each `family`, and the coefficients that they give.

    `solution` was found with `penalty`, and no new one is smaller. Arrays are ``(group, side, term)``, but
    `family` has no groups.
    """
    packing, hessian = ChosenEntries.of(np.isfinite(penalty)), solution.hessian
    theta, evidence = packing.pack(solution.theta), np.nan_to_num(packing.pack(evidence))
    found = least = np.nan_to_num(packing.pack(penalty), posinf=0.0)
    curvature = np.diagonal(hessian, axis1=1, axis2=2)
    is_used = np.arange(theta.shape[1]) < packing.sizes[:, None]
    families = family.ravel()[packing.places]
    same_family = 1.0 * ((families[:, :, None] == families[:, None]) & is_used[:, :, None])
    pull = times(theta, hessian) + found * theta  # Each solution is this times an inverse.
    for _ in range(_SHRINKAGE_ROUNDS):
        inverse = ridge_inverses(hessian, found, packing.sizes)
        freedom = times(1 - found * np.diagonal(inverse, axis1=1, axis2=2), same_family)
        wanted = evidence * freedom / (times(times(pull, inverse) ** 2, same_family) + 1e-300)
        found = np.maximum(np.minimum(wanted, _CEILING * curvature), least)
    theta = times(pull, ridge_inverses(hessian, found, packing.sizes))
    found[~(found < _STRONGEST * curvature)] = np.inf
    return packing.unpack(found, np.inf), packing.unpack(theta, 0.0)
