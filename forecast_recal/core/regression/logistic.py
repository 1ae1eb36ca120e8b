"""Penalised likelihood for a censored logistic distribution with linear location and log scale.

The loss departs from the likelihood in two ways; see `Safeguards`. Targets are in typical errors.

Coefficients and penalties are ``(group, side, term)``. An infinite penalty leaves a coefficient out.
"""

import math
from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics.linear import ChosenEntries, ridge_inverses, times

VARIANCE = np.pi**2 / 3  # at a scale of one
TYPICAL_LOG_SCALE = -0.33  # where the mean absolute error is one
MOST_STEPS = 200

_LEAST_BEND = 7.0  # reached by one case in 550 of a logistic distribution
_BEND_GROWTH = 0.7  # times the root of the cases: a long record can bear, and needs, its real extremes
_PRIOR_CASES = 2.0
_LEAST_PRIOR_SHARE = 0.01
_MOST_HALVINGS = 25
_RUN = 1024  # cases whose terms stay in cache
_TYPICAL_SCALE = np.exp(TYPICAL_LOG_SCALE)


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
    groups, count, cases = problem.terms.shape
    is_active = np.isfinite(penalty)
    packing = ChosenEntries.of(is_active)
    # The coefficients are packed. These are their terms, and how many belong to each side.
    used = floats(problem.terms), packing.places % count, is_active.sum(axis=2)
    data, guards = np.stack(problem[1:], axis=1), np.stack(Safeguards.of(problem.weight), axis=1)
    theta, ridge = floats(packing.pack(theta)), np.nan_to_num(packing.pack(penalty), posinf=0.0)
    parts = np.zeros((groups, len(Derivatives._fields), cases))
    step, hessian = np.zeros(theta.shape), np.zeros((*theta.shape, theta.shape[1]))
    best, halvings, converged = np.full(groups, np.inf), np.zeros(groups, int), np.zeros(groups, bool)
    going = ~converged
    for attempt in range(steps + 1):
        trial = theta - step / 2.0 ** halvings[:, None]
        loss = _evaluate(*used, going, data, guards, trial, parts) + np.sum(ridge * trial**2, axis=1) / 2
        going &= (attempt < steps) & (halvings < _MOST_HALVINGS)
        gained = going & (loss < best)
        halvings = np.where(gained, 0, halvings + going)
        best[gained], theta[gained] = loss[gained], trial[gained]
        gradient = _accumulate(*used, gained, parts, hessian) + ridge * trial
        step[gained] = times(gradient, ridge_inverses(hessian, ridge, packing.sizes * gained))[gained]
        converged |= gained & (np.sum(step * gradient, axis=1) < tolerance)
        going &= ~converged
        if not going.any():
            break
    theta[converged] -= step[converged]
    return Solution(packing.unpack(theta, 0.0), converged, Derivatives(*parts.transpose(1, 0, 2)), hessian)


def derivatives(problem: Problem, theta: Array) -> Derivatives:
    """Each case's derivatives with respect to its location and log scale."""
    return minimise(problem, np.where(theta == 0, np.inf, 0.0), theta, 0.0, steps=0).derivatives


@compiled
def _evaluate(
    terms: Array,
    rows: Array,
    sizes: Array,
    wanted: Array,
    data: Array,
    guards: Array,
    theta: Array,
    out: Array,
) -> Array:
    """The loss of each group that is `wanted`. Its `Derivatives` go into `out`."""
    groups, _, cases = terms.shape
    losses, totals = np.zeros(groups), np.empty((2, cases))
    for g in range(groups):
        if not wanted[g]:
            continue
        target, censored, fixed_log_scale, weights = data[g, 0], data[g, 1], data[g, 2], data[g, 3]
        bend, prior_share = guards[g, 0], guards[g, 1]
        for i in range(cases):
            totals[0, i], totals[1, i] = 0.0, fixed_log_scale[i]
        for j in range(sizes[g, 0] + sizes[g, 1]):
            side, row, coefficient = int(j >= sizes[g, 0]), rows[g, j], theta[g, j]
            for i in range(cases):
                totals[side, i] += coefficient * terms[g, row, i]
        for i in range(cases):
            weight, log_scale = weights[i], totals[1, i]
            if not weight > 0:  # Such a case may hold anything.
                continue
            precision = math.exp(-log_scale)
            u = (target[i] - totals[0, i]) * precision
            value, slope, curvature = _standard_loss(u, censored[i], bend)
            jacobian = prior_share + (censored[i] == 0)
            tightness = prior_share * _TYPICAL_SCALE * precision
            losses[g] += weight * (value + jacobian * log_scale + tightness)
            out[g, 0, i] = -weight * slope * precision
            out[g, 1, i] = weight * (jacobian - slope * u - tightness)
            out[g, 2, i] = weight * curvature * precision * precision
            out[g, 3, i] = weight * curvature * precision * u
            out[g, 4, i] = weight * (curvature * u * u + max(slope * u, 0.0) + tightness)
    return losses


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
def _accumulate(
    terms: Array, rows: Array, sizes: Array, wanted: Array, parts: Array, hessian: Array
) -> Array:
    """The gradient of each group that is `wanted`. Its Hessian goes into `hessian`."""
    gradient = np.zeros(rows.shape)
    for g in range(len(terms)):
        if not wanted[g]:
            continue
        first, size = sizes[g, 0], sizes[g, 0] + sizes[g, 1]
        for j in range(size):
            side, row, total = int(j >= first), rows[g, j], 0.0
            for i in range(terms.shape[2]):
                total += terms[g, row, i] * parts[g, side, i]
            gradient[g, j] = total
        sums = _second_moments(terms[g], rows[g, :size], first, parts[g])
        for j in range(size):
            for k in range(size):
                hessian[g, j, k] = sums[j, k]
    return gradient


@compiled
def _second_moments(terms: Array, rows: Array, first: int, parts: Array) -> Array:
    """One group's Hessian. The `first` of its `rows` are the location's."""
    size, cases = len(rows), terms.shape[1]
    sums, weighted = np.zeros((size, size)), np.empty((2, _RUN))
    for start in range(0, cases, _RUN):
        for j in range(size):
            side, own = int(j >= first), terms[rows[j], start : start + _RUN]
            for other in range(side + 1):
                curvature = parts[2 + side + other, start : start + _RUN]
                for i in range(len(own)):
                    weighted[other, i] = own[i] * curvature[i]
            for k in range(j + 1):
                other, theirs, total = int(k >= first), terms[rows[k], start : start + _RUN], 0.0
                for i in range(len(own)):
                    total += weighted[other, i] * theirs[i]
                sums[j, k] = sums[k, j] = sums[j, k] + total
    return sums
