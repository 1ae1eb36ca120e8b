"""Penalised likelihood for a censored logistic distribution with linear location and log scale.

Targets are in typical errors. Coefficients and penalties are ``(group, side, term)``, and an infinite penalty
leaves a coefficient out. Two safeguards keep a few cases from ruling the fit:

- Past a bend, a case's loss grows as its logarithm. So it pulls on the scale by a bounded amount, and on the
  location less and less, however far out it lies.
- Each case carries a share of one more, with an error of size one. So the scale cannot collapse onto cases
  that are fitted exactly, as ties and dry days are.
"""

import math
from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled import compiled

VARIANCE = np.pi**2 / 3  # at a scale of one
TYPICAL_LOG_SCALE = -0.33  # where the mean absolute error is one
_LEAST_BEND = 7.0  # reached by one case in 550 of a logistic distribution
_BEND_GROWTH = 0.7  # times the root of the cases: a long record can bear, and needs, its real extremes
_PRIOR_CASES = 2.0  # that the cases carry together,
_LEAST_PRIOR_SHARE = 0.01  # or more in a long record
_MOST_STEPS = 200
_RUN = 1024  # cases whose terms stay in cache
_SHRINKAGE_ROUNDS = 12
_STRONGEST = 100.0  # times its curvature: a coefficient with a larger penalty is left out


class Problem(NamedTuple):
    """A regression for each group. All but `terms` are ``(group, case)``."""

    terms: Array  # (group, term, case)
    target: Array
    censored: Array  # −1 where the value is at most the target, 1 where at least, else 0
    log_scale: Array  # a fixed part of the log scale
    weight: Array


class Solution(NamedTuple):
    """Where `minimise` ended. The derivatives are those at the start of the last step."""

    theta: Array
    converged: Array  # (group,)
    slopes: Array  # (group, side, case): of each case's weighted loss, in its location and its log scale
    # (group, 3, case): a positive semi-definite stand-in for its second derivatives: in the location, in
    # both, and in the log scale
    curvatures: Array
    hessian: Array  # without the penalty, for the coefficients that are not left out; then padding

    def where(self, groups: Array, other: "Solution") -> "Solution":
        """This, but for some `groups` a solution with as many coefficients or more."""
        extra = other.hessian.shape[1] - self.hessian.shape[1]
        padded = self._replace(hessian=np.pad(self.hessian, ((0, 0), (0, extra), (0, extra))))
        merged = Solution(*map(np.copy, padded))
        for ours, theirs in zip(merged, other, strict=True):
            ours[groups] = theirs[groups]
        return merged


def minimise(
    problem: Problem, penalty: Array, theta: Array, tolerance: float, steps: int = _MOST_STEPS
) -> Solution:
    """Minimise the loss plus ½ Σ penalty · θ², by Newton steps from `theta`.

    A group has converged once a step promises to lower that by less than half the `tolerance`.
    """
    groups, _, cases = problem.terms.shape
    is_active = np.isfinite(penalty)
    size = is_active.sum(axis=(1, 2)).max()
    found = Solution(
        theta=floats(np.where(is_active, theta, 0.0)),
        converged=np.zeros(groups, bool),
        slopes=np.zeros((groups, 2, cases)),
        curvatures=np.zeros((groups, 3, cases)),
        hessian=np.zeros((groups, size, size)),
    )
    data = np.stack(problem[1:], axis=1)
    _minimise(floats(problem.terms), data, floats(penalty.reshape(groups, -1)), tolerance, steps, found)
    return found


def derivatives(problem: Problem, theta: Array) -> Solution:
    """The `slopes` and `curvatures` at `theta`."""
    return minimise(problem, np.where(theta == 0, np.inf, 0.0), theta, 0.0, steps=0)


def learnt_penalties(
    solution: Solution, penalty: Array, family: Array, evidence: Array
) -> tuple[Array, Array]:
    """New penalties, shared within each ``family: (side, term)``, and the coefficients that they give.

    `solution` was found with `penalty`, and no new one is smaller. A family survives if its Wald statistic
    per degree of freedom exceeds the `evidence` that it needs. This is empirical Bayes by MacKay's fixed
    point (1992, doi:10.1162/neco.1992.4.3.415), on the quadratic form of the loss.
    """
    learnt, theta, needed = (
        each.reshape(len(penalty), -1).copy() for each in (penalty, solution.theta, evidence)
    )
    _shrink(solution.hessian, family.ravel(), needed, learnt, theta)
    return learnt.reshape(penalty.shape), theta.reshape(penalty.shape)


@compiled
def _minimise(terms: Array, data: Array, penalty: Array, tolerance: float, steps: int, out: Solution) -> None:
    """A step that does not lower the loss is halved."""
    for g in range(len(terms)):
        theta = out.theta[g].ravel()
        places, ridge, found = _kept(penalty[g], theta)
        trial, step, best = found.copy(), np.zeros(len(found)), np.inf
        for attempt in range(steps + 1):
            loss = _evaluate(terms[g], places, data[g], trial, out.slopes[g], out.curvatures[g])
            for j in range(len(places)):
                loss += ridge[j] * trial[j] * trial[j] / 2
            if attempt == steps:
                break
            if loss < best:
                best, found = loss, trial.copy()
                gradient = _accumulate(terms[g], places, out.slopes[g], out.curvatures[g], out.hessian[g])
                for j in range(len(places)):
                    gradient[j] += ridge[j] * found[j]
                step = np.dot(_inverse(out.hessian[g], ridge), gradient)
                out.converged[g] = np.dot(step, gradient) < tolerance
            for j in range(len(places)):
                trial[j] = found[j] - step[j]
                step[j] /= 2
            if out.converged[g]:
                found = trial
                break
        for j in range(len(places)):
            theta[places[j]] = found[j]


@compiled
def _kept(penalty: Array, theta: Array) -> tuple[Array, Array, Array]:
    """One group's coefficients that are not left out: their flat places, penalties and values."""
    places, ridge, values = np.empty(len(theta), np.intp), np.empty(len(theta)), np.empty(len(theta))
    size = 0
    for place in range(len(theta)):
        if penalty[place] < np.inf:
            places[size], ridge[size], values[size] = place, penalty[place], theta[place]
            size += 1
    return places[:size], ridge[:size], values[:size]


@compiled
def _evaluate(
    terms: Array, places: Array, data: Array, theta: Array, slopes: Array, curvatures: Array
) -> float:
    """One group's loss. It fills in the `slopes` and `curvatures`."""
    count, cases = terms.shape
    target, censored, fixed_log_scale, weights = data[0], data[1], data[2], data[3]
    totals, mass, loss = np.empty((2, cases)), 0.0, 0.0
    for i in range(cases):
        totals[0, i], totals[1, i] = 0.0, fixed_log_scale[i]
        mass += weights[i]
    for j in range(len(places)):
        total, term = totals[places[j] // count], terms[places[j] % count]
        for i in range(cases):
            total[i] += theta[j] * term[i]
    bend = max(_BEND_GROWTH * math.sqrt(mass), _LEAST_BEND)
    prior_share = max(_PRIOR_CASES / mass, _LEAST_PRIOR_SHARE)
    for i in range(cases):
        weight, log_scale = weights[i], totals[1, i]
        if not weight > 0:  # Such a case may hold anything.
            continue
        precision = math.exp(-log_scale)
        u = (target[i] - totals[0, i]) * precision
        value, slope, curvature = _standard_loss(u, censored[i], bend)
        jacobian = prior_share + (censored[i] == 0)
        tightness = prior_share * math.exp(TYPICAL_LOG_SCALE) * precision
        loss += weight * (value + jacobian * log_scale + tightness)
        slopes[0, i] = -weight * slope * precision
        slopes[1, i] = weight * (jacobian - slope * u - tightness)
        curvatures[0, i] = weight * curvature * precision * precision
        curvatures[1, i] = weight * curvature * precision * u
        curvatures[2, i] = weight * (curvature * u * u + max(slope * u, 0.0) + tightness)
    return loss


@compiled
def _standard_loss(u: float, censored: float, bend: float) -> tuple[float, float, float]:
    """The loss of a standardised error `u`, with its slope and a positive curvature."""
    tail = math.exp(-abs(u))
    bulk = 1 / (1 + tail)
    cdf = bulk if u > 0 else tail * bulk
    sides = 2.0 if censored == 0 else 1.0  # The density is the product of both tails' probabilities.
    linear = abs(u) if censored == 0 else max(censored * u, 0.0)
    value = linear + sides * math.log(1 + tail)
    slope = sides * cdf - (0.0 if censored > 0 else 1.0)
    curvature = sides * tail * bulk * bulk
    if value > bend:
        excess = value / bend
        return bend + bend * math.log(excess), slope / excess, curvature / excess
    return value, slope, curvature


@compiled
def _accumulate(terms: Array, places: Array, slopes: Array, curvatures: Array, hessian: Array) -> Array:
    """One group's gradient. It fills in the `hessian`."""
    count, cases = terms.shape
    gradient, weighted = np.zeros(len(places)), np.empty((2, _RUN))
    for start in range(0, cases, _RUN):
        for j in range(len(places)):
            side, own = places[j] // count, terms[places[j] % count, start : start + _RUN]
            slope, total = slopes[side, start : start + _RUN], 0.0
            for i in range(len(own)):
                total += own[i] * slope[i]
            gradient[j] += total
            for other in range(side + 1):
                curvature = curvatures[side + other, start : start + _RUN]
                for i in range(len(own)):
                    weighted[other, i] = own[i] * curvature[i]
            for k in range(j + 1):
                other = int(places[k] >= count)
                theirs = terms[places[k] - other * count, start : start + _RUN]
                total = hessian[j, k] if start else 0.0
                for i in range(len(own)):
                    total += weighted[other, i] * theirs[i]
                hessian[j, k] = hessian[k, j] = total
    return gradient


@compiled
def _inverse(hessian: Array, ridge: Array) -> Array:
    """That of the `hessian`, without its padding, plus ``diag(ridge)``. An infinite ridge gives zeros.

    On small matrices, the sweep operator (Goodnight 1979, doi:10.1080/00031305.1979.10482685) is much faster
    than LAPACK. This form of it is Gauss–Jordan elimination in place.
    """
    size = len(ridge)
    out, pivot_row = np.empty((size, size)), np.empty(size)
    for i in range(size):
        for j in range(size):
            out[i, j] = hessian[i, j] if max(ridge[i], ridge[j]) < np.inf else 0.0
        out[i, i] += ridge[i] if ridge[i] < np.inf else 0.0
    for k in range(size):
        if ridge[k] == np.inf:
            continue
        scale, out[k, k] = 1 / out[k, k], 1.0
        for j in range(size):
            pivot_row[j] = scale * out[k, j]
        for i in range(size):
            factor, out[i, k] = out[i, k], 0.0
            for j in range(size if factor else 0):
                out[i, j] -= factor * pivot_row[j]
        for j in range(size):
            out[k, j] = pivot_row[j]
    return out


@compiled
def _shrink(hessian: Array, family: Array, evidence: Array, penalty: Array, theta: Array) -> None:
    """It replaces the `penalty` and `theta`, in which side and term are one axis."""
    for g in range(len(hessian)):
        places, ridge, pull = _kept(penalty[g], theta[g])
        for j in range(len(places)):  # Each solution is the pull times an inverse.
            pull[j] *= ridge[j]
            for k in range(len(places)):
                pull[j] += hessian[g, j, k] * theta[g, places[k]]
        for _ in range(_SHRINKAGE_ROUNDS):
            inverse, freedom, squares = (
                _inverse(hessian[g], ridge),
                np.zeros(len(family)),
                np.zeros(len(family)),
            )
            shrunk = np.dot(inverse, pull)
            for j, place in enumerate(places):
                freedom[family[place]] += 1 - ridge[j] * inverse[j, j] if ridge[j] < np.inf else 0.0
                squares[family[place]] += shrunk[j] * shrunk[j]
            for j, place in enumerate(places):
                wanted = evidence[g, place] * freedom[family[place]] / (squares[family[place]] + 1e-300)
                is_kept = ridge[j] < np.inf and wanted < _STRONGEST * hessian[g, j, j]
                ridge[j] = max(wanted, penalty[g, place]) if is_kept else np.inf
        shrunk = np.dot(_inverse(hessian[g], ridge), pull)
        for j, place in enumerate(places):
            theta[g, place], penalty[g, place] = shrunk[j], ridge[j]
