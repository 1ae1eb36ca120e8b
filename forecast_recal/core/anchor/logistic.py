"""Penalised likelihood for a censored logistic distribution with linear location and log scale.

The loss departs from the likelihood in two ways; see `Safeguards`. Targets are in typical errors.

Coefficients and penalties are ``(group, side, term)``. An infinite penalty leaves a coefficient out.
"""

from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled import lanes
from forecast_recal.core.compiled.kernels import in_place, inner
from forecast_recal.core.compiled.lanes import Lanes
from forecast_recal.core.numerics.linear import (
    Packing,
    combination,
    products,
    ridge_inverse,
    room_for_inverse,
    vector_times,
)

VARIANCE = np.pi**2 / 3  # at a scale of one
TYPICAL_LOG_SCALE = -0.33  # where the mean absolute error is one
MOST_STEPS = 200

_LEAST_BEND = 7.0  # reached by one case in 550 of a logistic distribution
_BEND_GROWTH = 0.7  # times the root of the cases: a long record can bear, and needs, its real extremes
_PRIOR_CASES = 2.0
_LEAST_PRIOR_SHARE = 0.01
_MOST_HALVINGS = 25
_TYPICAL_SCALE = np.exp(TYPICAL_LOG_SCALE)
_TARGET, _CENSORED, _LOG_SCALE, _WEIGHT = range(4)  # the rows of a kernel's data, as in `Problem`

Sides = tuple[Array, Array]  # the terms of the location, and those of the log scale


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
    packing = Packing.of(is_active)
    size = packing.places.shape[1]
    parts, hessian = np.zeros((groups, len(Derivatives._fields), cases)), np.zeros((groups, size, size))
    packed, converged = floats(packing.pack(theta)), np.zeros(groups, bool)
    _minimise(
        floats(problem.terms),
        np.stack(problem[1:], axis=1),
        np.stack(Safeguards.of(problem.weight), axis=1),
        packing.places % count,
        is_active.sum(axis=2),
        floats(packing.pack(penalty)),
        (float(tolerance), steps),
        (packed, converged, parts, hessian),
        (np.zeros((3, size)), room_for_inverse(size)),
    )
    hessian = np.where(np.tri(size, dtype=bool), hessian, hessian.mT)
    found = packing.unpack(packed, 0.0).reshape(theta.shape)
    return Solution(found, converged, Derivatives(*parts.transpose(1, 0, 2)), hessian)


def derivatives(problem: Problem, theta: Array) -> Derivatives:
    """Each case's derivatives with respect to its location and log scale."""
    return minimise(problem, np.where(theta == 0, np.inf, 0.0), theta, 0.0, steps=0).derivatives


@in_place
def _minimise(
    terms: Array,
    data: Array,
    guards: Array,
    used: Array,
    sizes: Array,
    penalty: Array,
    limits: tuple[float, int],
    out: tuple[Array, Array, Array, Array],
    room: tuple[Array, Array],
) -> None:
    """Coefficients are packed. They belong to the `used` terms, and ``sizes: (group, side)`` counts them."""
    (tolerance, steps), (thetas, converged, parts, hessian), (vectors, inverse) = limits, out, room
    for g in range(len(terms)):
        size = sizes[g, 0] + sizes[g, 1]
        sides = used[g, : sizes[g, 0]], used[g, sizes[g, 0] : size]
        theta, ridge = thetas[g, :size], penalty[g, :size]
        step, trial, gradient = vectors[0, :size], vectors[1, :size], vectors[2, :size]
        best, halvings, share = np.inf, 0, 0.0
        for attempt in range(steps + 1):
            squares = 0.0
            for j in range(size):
                trial[j] = theta[j] - share * step[j] if attempt else theta[j]
                squares += ridge[j] * trial[j] * trial[j]
            loss = squares / 2 + _evaluate(terms[g], data[g], guards[g], sides, trial, parts[g])
            if attempt == steps or halvings == _MOST_HALVINGS:
                break
            if not loss < best:
                halvings, share = halvings + 1, share / 2
                continue
            best, halvings, share = loss, 0, 1.0
            _accumulate(terms[g], sides, parts[g], gradient, hessian[g])
            for j in range(size):
                theta[j] = trial[j]
                gradient[j] += ridge[j] * trial[j]
            ridge_inverse(hessian[g], ridge, inverse)
            vector_times(gradient, inverse, step)
            decrement = 0.0
            for j in range(size):
                decrement += step[j] * gradient[j]
            if decrement < tolerance:
                for j in range(size):
                    theta[j] -= step[j]
                converged[g] = True
                break


@inner
def _evaluate(terms: Array, data: Array, guards: Array, used: Sides, theta: Array, out: Array) -> float:
    """One group's loss. Its `Derivatives` go into `out`."""
    bend, prior_share = guards[0], guards[1]
    of_location, of_scale = theta[: len(used[0])], theta[len(used[0]) :]
    loss = lanes.full(0.0)
    for i in range(0, terms.shape[1], lanes.WIDTH):
        weight = lanes.load(data, (_WEIGHT, i))
        counts = weight > 0
        if not lanes.any_of(counts):
            continue
        # A case without weight may hold anything, so it is given harmless values.
        censored = lanes.load(data, (_CENSORED, i))
        error = lanes.load(data, (_TARGET, i)) - combination(terms, used[0], of_location, i)
        log_scale = lanes.load(data, (_LOG_SCALE, i)) + combination(terms, used[1], of_scale, i)
        log_scale = lanes.where(counts, log_scale, 0.0)
        precision = lanes.exp(-1 * log_scale)
        u = lanes.where(counts, error * precision, 0.0)

        value, slope, curvature = _standard_loss(u, censored, bend)
        jacobian = lanes.where(censored == 0, 1 + prior_share, prior_share)
        tightness = prior_share * _TYPICAL_SCALE * precision
        loss += weight * (value + jacobian * log_scale + tightness)
        of_scale_twice = curvature * u * u + lanes.maximum(slope * u, 0.0) + tightness
        lanes.store(out, (0, i), -1 * weight * slope * precision)
        lanes.store(out, (1, i), weight * (jacobian - slope * u - tightness))
        lanes.store(out, (2, i), weight * curvature * precision * precision)
        lanes.store(out, (3, i), weight * curvature * precision * u)
        lanes.store(out, (4, i), weight * of_scale_twice)
    return lanes.total(loss)


@inner
def _standard_loss(u: Lanes, censored: Lanes, bend: float) -> tuple[Lanes, Lanes, Lanes]:
    """The loss of standardised errors `u`, with its slope and a positive curvature."""
    tail = lanes.exp(-1 * lanes.absolute(u))
    bulk = 1 / (1 + tail)
    cdf = lanes.where(u > 0, bulk, tail * bulk)
    is_exact = censored == 0
    sides = lanes.where(is_exact, 2.0, 1.0)  # The density is the product of both tails' probabilities.
    linear = lanes.where(is_exact, lanes.absolute(u), lanes.maximum(censored * u, 0.0))
    value = linear + sides * lanes.log(1 + tail)
    slope = sides * cdf - lanes.where(censored > 0, 0.0, 1.0)
    curvature = sides * tail * bulk * bulk
    if lanes.any_of(value > bend):
        excess = lanes.maximum(value / bend, 1.0)
        return lanes.minimum(value, bend) + bend * lanes.log(excess), slope / excess, curvature / excess
    return value, slope, curvature


@inner
def _accumulate(terms: Array, used: Sides, parts: Array, gradient: Array, hessian: Array) -> None:
    """One group's `gradient` and the lower triangle of its `hessian`, in the `used` coefficients."""
    for side in range(2):
        rows, top = used[side], side * len(used[0])
        for other in range(side + 1):
            products(terms, rows, used[other], parts[2 + side + other], hessian, top, other * len(used[0]))
        for j in range(len(rows)):
            total = 0.0
            for i in range(terms.shape[1]):
                total += terms[rows[j], i] * parts[side, i]
            gradient[top + j] = total
