"""One estimate of the coefficients, with every choice made on the cases that have weight."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from forecast_recal.core import trust
from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.folds import TimeOrder
from forecast_recal.core.numerics.threads import batches
from forecast_recal.core.regression import logistic, pooling
from forecast_recal.core.regression.design import CONSTANT, LOCATION, SCALE, Candidate, Design
from forecast_recal.core.regression.logistic import Problem, Solution
from forecast_recal.core.regression.pooling import Units

_TOLERANCE = 0.3  # of the loss. The step that promises less is still taken.
_ROUNDS = 3  # of admitting candidates
_MOST_ADMITTED = 8  # members, and covariates, in one round
# That any of a set of useless candidates is admitted. Members are exchangeable as a rule. Covariates were
# chosen for a reason, and must help on held-out cases too.
_CHANCE = {Candidate.MEMBER: 0.01, Candidate.COVARIATE: 0.3}
_JITTER = 1e-3  # Active terms may be collinear.
_BATCH = 2**21  # values of candidates that are tested at once
_LEAST_BATCH = 8  # candidates, which share the work on the active terms


class Estimate(NamedTuple):
    """Coefficients, and what came with them."""

    theta: Array  # (group, side, term)
    covariate_part: Array  # (group, term): how the covariates changed the coefficients of the location
    unit_effect: Array  # see `pooling.look_up`
    offsets: Array  # (group, side, case): what pooling adds
    effective_cases: Array  # (group,): how many independent cases the record is worth
    converged: Array  # (group,)

    def toward(self, other: "Estimate", weight: Array) -> "Estimate":
        """Each group's `weight` of the way to an estimate that has covariates."""
        theta, unit_effect, offsets = (
            trust.between(getattr(self, name), getattr(other, name), weight[:, None, None])
            for name in ("theta", "unit_effect", "offsets")
        )
        effective_cases = trust.between(self.effective_cases, other.effective_cases, weight)
        converged = self.converged & (other.converged | (weight == 0))
        return Estimate(
            theta, (theta - self.theta)[:, LOCATION], unit_effect, offsets, effective_cases, converged
        )


@dataclass(frozen=True)
class Estimator:
    """The training cases of a block of groups, ready to be weighted."""

    design: Design
    error: Array  # (group, case): of the ensemble mean, in typical errors
    censored: Array
    time_order: TimeOrder
    factors: list[Units]

    def start(self, weight: Array) -> Array:
        """A fit without candidates, from which every `estimate` converges in a step or two."""
        design = self.design
        theta = np.zeros(design.usable.shape)
        theta[:, LOCATION, CONSTANT] = masked.median(self.error, weight > 0)
        theta[:, SCALE, CONSTANT] = logistic.TYPICAL_LOG_SCALE
        return self._solve(self._problem(weight), design.usable & (design.candidate == 0), theta).theta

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
        penalty, theta = logistic.learnt_penalties(solution, self._penalty(active), design.family, evidence)
        final = logistic.minimise(problem, penalty, theta, _TOLERANCE)
        theta = final.theta + design.prior_mean
        return Estimate(theta, 0 * theta[:, LOCATION], unit_effect, offsets, effective_cases, final.converged)

    def _problem(self, weight: Array) -> Problem:
        """What the priors' means leave to explain."""
        expected = self.design.expected
        target = self.error - expected[:, LOCATION]
        return Problem(self.design.values, target, self.censored, expected[:, SCALE], weight)

    def _penalty(self, active: Array) -> Array:
        return np.where(active, self.design.least_penalty, np.inf)

    def _solve(self, problem: Problem, active: Array, start: Array) -> Solution:
        return logistic.minimise(problem, self._penalty(active), start, _TOLERANCE)

    def _admit(
        self, problem: Problem, usable: Array, active: Array, solution: Solution
    ) -> tuple[Array, Solution]:
        """Forward selection, by a score test each (Rao 1948). A group is done when a round admits nothing."""
        for _ in range(_ROUNDS):
            waiting = usable & ~active
            strength = self._strength(waiting, active, solution, problem.weight)
            new = waiting & _strongest(strength, self.design)[:, None]
            changed = np.asarray(new.any(axis=(1, 2)))
            if not changed.any():
                break
            active, usable = active | new, usable & changed[:, None, None]
            solution = solution.where(changed, self._solve(problem, active, solution.theta))
        return active, solution

    def _strength(self, waiting: Array, active: Array, solution: Solution, weight: Array) -> Array:
        """``(group, term)``: in standard errors, the gradient along what is new in each `waiting` term."""
        z = np.zeros(waiting.shape)
        for side in (LOCATION, SCALE):
            slope, curvature = solution.slopes[:, side], solution.curvatures[:, 2 * side]
            terms = np.flatnonzero(waiting[:, side].any(axis=0))
            for some in batches(terms.size, max(_BATCH // slope.size, _LEAST_BATCH)):
                tried = terms[some]
                new = _unexplained(self.design.values, tried, active[:, side], curvature)
                z[:, side, tried] = self.time_order.sums(new, slope, weight, waiting[:, side, tried]).z
        return np.asarray(np.abs(z).max(axis=1))

    def _inflation(self, solution: Solution, active: Array, weight: Array) -> Array:
        """For each coefficient, how many cases are worth one independent one, as a mean over its family."""
        family, inflation = self.design.family[LOCATION], np.ones(active.shape)
        starts = np.flatnonzero(np.diff(family, prepend=-1))
        for side in (LOCATION, SCALE):
            sums = self.time_order.sums(self.design.values, solution.slopes[:, side], weight, active[:, side])
            variance = np.add.reduceat(sums.variance, starts, axis=1)
            independent = np.add.reduceat(sums.independent, starts, axis=1)
            inflation[:, side] = (variance / (independent + 1e-300))[:, family]
        return np.asarray(np.maximum(inflation, 1.0))


def _unexplained(values: Array, tried: Array, active: Array, weight: Array) -> Array:
    """``(group, tried, case)``: what a weighted regression on the `active` terms leaves of those `tried`."""
    used = np.flatnonzero(active.any(axis=0))
    known, new = np.take(values, used, axis=1), np.take(values, tried, axis=1)
    known[~active[:, used]] = 0
    weighted = known * weight[:, None]
    new -= np.linalg.solve(weighted @ known.mT + _JITTER * np.eye(len(used)), weighted @ new.mT).mT @ known
    return new


def _strongest(strength: Array, design: Design) -> Array:
    """``(group, term)``: those of the candidates that pass the test, corrected for their number."""
    passed = np.zeros(strength.shape, bool)
    for kind, chance in _CHANCE.items():
        terms = np.flatnonzero(design.is_a(kind))
        if not strength[:, terms].any():
            continue
        sources = design.source[terms]
        best = np.zeros((len(strength), sources.max() + 1))
        np.maximum.at(best.T, sources, strength[:, terms].T)
        passes = best > -ndtri(chance / 2 / best.shape[1])
        order = np.argsort(-best.round(6), axis=1, kind="stable")  # Rounding settles ties alike in any units.
        passed[:, terms] = (passes & (np.argsort(order, axis=1) < _MOST_ADMITTED))[:, sources]
    return passed
