"""Penalised likelihood for a censored logistic distribution with linear location and log scale.

The loss departs from the likelihood in two ways; see `Safeguards`. Targets are in typical errors.

Coefficients and penalties are ``(group, side, term)``. An infinite penalty leaves a coefficient out.
"""

from typing import NamedTuple

import numpy as np

from forecast_recal.core.compute import Array, compiled, floats
from forecast_recal.core.linear import ridge_inverse

VARIANCE = np.pi**2 / 3  # at a scale of one
TYPICAL_LOG_SCALE = -0.33  # where the mean absolute error is one
MOST_STEPS = 200

_LEAST_BEND = 7.0  # reached by one case in 550 of a logistic distribution
_BEND_GROWTH = 0.7  # times the root of the cases: a long record can bear, and needs, its real extremes
_PRIOR_CASES = 2.0
_LEAST_PRIOR_SHARE = 0.01
_MOST_HALVINGS = 25
_RUN = 1024  # cases whose sums stay in cache


class Problem(NamedTuple):
    """A regression for each group. All but `terms` are ``(group, case)``."""

    terms: Array  # (group, term, case)
    target: Array
    censored: Array  # −1 where the value is at most the target, 1 where at least, else 0
    log_scale: Array  # a fixed part of the log scale
    weight: Array


class Safeguards(NamedTuple):
    """For each group, what keeps a few cases from ruling the fit."""

    # Past this, a case's loss grows as its logarithm. So it pulls on the scale by a bounded amount, and on
    # the location less and less, however far out it lies.
    bend: Array
    # Each case carries this share of one more, with an error of size one. So the scale cannot collapse onto
    # cases that are fitted exactly, as ties and dry days are.
    prior_share: Array

    @classmethod
    def of(cls, weight: Array) -> "Safeguards":
        cases = weight.sum(axis=1)
        bend = np.maximum(_BEND_GROWTH * np.sqrt(cases), _LEAST_BEND)
        return cls(bend, np.maximum(_PRIOR_CASES / cases, _LEAST_PRIOR_SHARE))


class Derivatives(NamedTuple):
    """Of each case's weighted loss: the gradient, and a positive semi-definite stand-in for the Hessian."""

    location: Array
    scale: Array
    location_location: Array
    location_scale: Array
    scale_scale: Array


class Solution(NamedTuple):
    """Where `minimise` ended."""

    theta: Array
    converged: Array  # (group,)
    # At the start of the last step: the derivatives, and the Hessian without the penalty. Its rows are each
    # group's coefficients that are not left out, in order, and then padding.
    derivatives: Derivatives
    hessian: Array

    def where(self, groups: Array, other: "Solution") -> "Solution":
        """This, but for some `groups` a solution with as many coefficients or more."""
        extra = other.hessian.shape[1] - self.hessian.shape[1]
        hessian = np.pad(self.hessian, ((0, 0), (0, extra), (0, extra)))
        return Solution(
            np.where(groups[:, None, None], other.theta, self.theta),
            np.where(groups, other.converged, self.converged),
            Derivatives(*np.where(groups[:, None], other.derivatives, self.derivatives)),
            np.where(groups[:, None, None], other.hessian, hessian),
        )


def minimise(
    problem: Problem, penalty: Array, theta: Array, tolerance: float, steps: int = MOST_STEPS
) -> Solution:
    """Minimise the loss plus ½ Σ penalty · θ², by Newton steps from `theta`.

    A group has converged once a step promises to lower that by less than half the `tolerance`.
    """
    groups, _, cases = problem.terms.shape
    active = np.isfinite(penalty).reshape(groups, -1)
    sizes = active.sum(axis=1)
    places = np.ascontiguousarray(np.argsort(~active, axis=1, kind="stable")[:, : sizes.max()])
    flat = np.where(active, theta.reshape(groups, -1), 0.0)
    parts, hessian = np.zeros((groups, 5, cases)), np.zeros((groups, sizes.max(), sizes.max()))
    data = np.stack(problem[1:], axis=1)
    guards = np.stack(Safeguards.of(problem.weight), axis=1)
    ridges = floats(penalty.reshape(groups, -1))
    converged = _minimise(
        problem.terms, data, guards, places, sizes, ridges, flat, parts, hessian, tolerance, steps
    )
    return Solution(flat.reshape(theta.shape), converged, Derivatives(*parts.transpose(1, 0, 2)), hessian)


def derivatives(problem: Problem, theta: Array) -> Derivatives:
    """Each case's derivatives with respect to its location and log scale."""
    return minimise(problem, np.where(theta == 0, np.inf, 0.0), theta, 0.0, steps=0).derivatives


@compiled
def _minimise(
    terms: Array,
    data: Array,
    guards: Array,
    places: Array,
    sizes: Array,
    penalty: Array,
    theta: Array,
    parts: Array,
    hessian: Array,
    tolerance: float,
    steps: int,
) -> Array:
    converged = np.zeros(len(terms), np.bool_)
    for g in range(len(terms)):
        size, used = sizes[g], places[g, : sizes[g]]
        best, halvings = np.inf, 0
        step, trial, ridge = np.zeros(size), np.empty(size), np.empty(size)
        for attempt in range(steps + 1):
            for j in range(size):
                trial[j], ridge[j] = theta[g, used[j]] - step[j] * 0.5**halvings, penalty[g, used[j]]
            loss = _evaluate(terms[g], data[g], guards[g], used, trial, parts[g])
            for j in range(size):
                loss += ridge[j] * trial[j] ** 2 / 2
            if attempt == steps or halvings == _MOST_HALVINGS:
                break
            if not loss < best:
                halvings += 1
                continue
            best, halvings, decrement = loss, 0, 0.0
            gradient, matrix = _accumulate(terms[g], used, parts[g])
            inverse = ridge_inverse(matrix, ridge)
            for j in range(size):
                theta[g, used[j]] = trial[j]
                gradient[j] += ridge[j] * trial[j]
            for j in range(size):
                step[j] = 0.0
                for k in range(size):
                    step[j] += inverse[j, k] * gradient[k]
                    hessian[g, j, k] = matrix[j, k]
                decrement += step[j] * gradient[j]
            if decrement < tolerance:
                for j in range(size):
                    theta[g, used[j]] -= step[j]
                converged[g] = True
                break
    return converged


@compiled
def _evaluate(terms: Array, data: Array, guards: Array, used: Array, theta: Array, out: Array) -> float:
    """One group's loss. Its `Derivatives` go into `out`."""
    target, censored, log_scale, weight = data[0], data[1], data[2], data[3]
    bend, prior_share = guards[0], guards[1]
    count, cases = terms.shape
    for i in range(cases):
        out[0, i], out[1, i] = 0.0, log_scale[i]
    for j in range(len(used)):
        total, row = out[used[j] // count], terms[used[j] % count]
        for i in range(cases):
            total[i] += theta[j] * row[i]
    loss = 0.0
    for i in range(cases):
        if weight[i] == 0:
            out[0, i] = out[1, i] = out[2, i] = out[3, i] = out[4, i] = 0.0
            continue
        eta = out[1, i]
        precision = np.exp(-eta)
        u = (target[i] - out[0, i]) * precision
        tail = np.exp(-abs(u))
        cdf = (1.0 if u > 0 else tail) / (1.0 + tail)
        curvature = tail / (1.0 + tail) ** 2
        if censored[i] == 0:
            value, slope, jacobian = abs(u) + 2 * np.log(1.0 + tail), 2 * cdf - 1, 1.0
            curvature *= 2
        else:
            value = max(censored[i] * u, 0.0) + np.log(1.0 + tail)
            slope, jacobian = cdf - (1.0 if censored[i] < 0 else 0.0), 0.0
        if value > bend:
            slope *= bend / value
            curvature *= bend / value
            value = bend * (1 + np.log(value / bend))
        jacobian += prior_share
        tightness = prior_share * precision * np.exp(TYPICAL_LOG_SCALE)
        loss += weight[i] * (value + jacobian * eta + tightness)
        out[0, i] = -weight[i] * slope * precision
        out[1, i] = weight[i] * (jacobian - slope * u - tightness)
        out[2, i] = weight[i] * curvature * precision**2
        out[3, i] = weight[i] * curvature * precision * u
        out[4, i] = weight[i] * (curvature * u * u + max(slope * u, 0.0) + tightness)
    return loss


@compiled
def _accumulate(terms: Array, used: Array, parts: Array) -> tuple[Array, Array]:
    """One group's gradient and Hessian in the `used` coefficients, which ascend."""
    count, cases = terms.shape
    size = len(used)
    gradient, matrix = np.zeros(size), np.zeros((size, size))
    scaled = np.empty(_RUN)  # a term, times the curvature that it shares with a side
    in_location = 0
    for place in used:
        in_location += place < count
    for start in range(0, cases, _RUN):
        length = min(_RUN, cases - start)
        for j in range(size):
            side = used[j] // count
            row, slope = terms[used[j] - side * count, start:], parts[side, start:]
            total = 0.0
            for i in range(length):
                total += slope[i] * row[i]
            gradient[j] += total
            for other_side in range(side + 1):
                curvature = parts[2 + side + other_side, start:]
                for i in range(length):
                    scaled[i] = curvature[i] * row[i]
                last, offset = j if other_side == side else in_location - 1, other_side * count
                # Four at a time share the loads of `scaled`. Past the last, they repeat it and are not kept.
                for k in range(other_side * in_location, last + 1, 4):
                    a, b = terms[used[k] - offset, start:], terms[used[min(k + 1, last)] - offset, start:]
                    c = terms[used[min(k + 2, last)] - offset, start:]
                    d = terms[used[min(k + 3, last)] - offset, start:]
                    with_a = with_b = with_c = with_d = 0.0
                    for i in range(length):
                        with_a += scaled[i] * a[i]
                        with_b += scaled[i] * b[i]
                        with_c += scaled[i] * c[i]
                        with_d += scaled[i] * d[i]
                    sums = (with_a, with_b, with_c, with_d)
                    for step in range(min(4, last + 1 - k)):
                        matrix[j, k + step] += sums[step]
                        matrix[k + step, j] = matrix[j, k + step]
    return gradient, matrix
