"""One estimate of the anchor's coefficients, with every choice made on the cases that have weight."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forecast_recal.core.anchor import logistic, pooling, selection, shrinkage
from forecast_recal.core.anchor.design import CONSTANT, LOCATION, SCALE, Design
from forecast_recal.core.anchor.families import Candidate
from forecast_recal.core.anchor.logistic import Problem, Solution
from forecast_recal.core.anchor.model import Regression, weighted_totals
from forecast_recal.core.anchor.pooling import Offsets, Units
from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.folds import TimeOrder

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
        penalty, theta = shrinkage.penalties(solution, self._penalty(active), design.family, evidence)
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
            new = selection.admitted(self.design, waiting, active, parts, problem.weight, self.time_order)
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
