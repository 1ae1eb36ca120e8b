"""Penalised likelihood for a censored logistic distribution with linear location and log scale."""

from typing import NamedTuple

import numpy as np

from forecast_recal.core.compute import Array, compiled
from forecast_recal.core.linear import ridge_inverse

LOG_SCALE_LIMIT = 12.0
VARIANCE = np.pi**2 / 3  # at a scale of one


class Problem(NamedTuple):
    """A regression. The coefficients are those of `x` followed by those of `z`."""

    x: Array  # (case, term): inputs of the location
    z: Array  # (case, term): inputs of the log scale
    target: Array  # (case,)
    censored: Array  # (case,): −1 where the value is at most the target, 1 where at least, else 0
    log_scale: Array  # (case,): a fixed part of the log scale
    weight: Array  # (case,)


class Derivatives(NamedTuple):
    """Of each case's weighted loss: the gradient, and a positive semi-definite stand-in for the Hessian."""

    location: Array
    scale: Array
    location_location: Array
    location_scale: Array
    scale_scale: Array


@compiled
def _evaluate(
    x: Array, z: Array, target: Array, censored: Array, log_scale: Array, weight: Array, theta: Array
) -> tuple[float, Array]:
    out = np.zeros((5, len(x)))
    loss = 0.0
    for i in range(len(x)):
        if weight[i] == 0:
            continue
        location, eta = 0.0, log_scale[i]
        for j in range(x.shape[1]):
            location += x[i, j] * theta[j]
        for j in range(z.shape[1]):
            eta += z[i, j] * theta[x.shape[1] + j]
        eta = min(max(eta, -LOG_SCALE_LIMIT), LOG_SCALE_LIMIT)
        precision = np.exp(-eta)
        u = (target[i] - location) * precision
        tail = np.exp(-abs(u))
        cdf = (1.0 if u > 0 else tail) / (1.0 + tail)
        curvature = tail / (1.0 + tail) ** 2
        if censored[i] == 0:
            value, slope, curvature, jacobian = (
                abs(u) + 2 * np.log(1.0 + tail) + eta,
                2 * cdf - 1,
                2 * curvature,
                1.0,
            )
        else:
            value = max(censored[i] * u, 0.0) + np.log(1.0 + tail)
            slope, jacobian = cdf - (1.0 if censored[i] < 0 else 0.0), 0.0
        loss += weight[i] * value
        out[0, i] = -weight[i] * slope * precision
        out[1, i] = weight[i] * (jacobian - slope * u)
        out[2, i] = weight[i] * curvature * precision**2
        out[3, i] = weight[i] * curvature * precision * u
        out[4, i] = weight[i] * (curvature * u * u + max(slope * u, 0.0))
    return loss, out


@compiled
def _accumulate(x: Array, z: Array, parts: Array) -> tuple[Array, Array]:
    first, size = x.shape[1], x.shape[1] + z.shape[1]
    gradient, matrix = np.zeros(size), np.zeros((size, size))
    # Cases go in short runs, transposed, so that the sums over them vectorise.
    run = np.zeros((size, 256))
    with_x, with_z = np.empty(256), np.empty(256)
    for start in range(0, len(x), 256):
        count = min(256, len(x) - start)
        for i in range(count):
            for j in range(first):
                run[j, i] = x[start + i, j]
            for j in range(first, size):
                run[j, i] = z[start + i, j - first]
        for j in range(size):
            side = 0 if j < first else 1
            slope, a, b = parts[side, start:], parts[2 + side, start:], parts[3 + side, start:]
            total = 0.0
            for i in range(count):
                total += slope[i] * run[j, i]
                with_x[i], with_z[i] = a[i] * run[j, i], b[i] * run[j, i]
            gradient[j] += total
            for k in range(j + 1):
                scaled = with_x if k < first else with_z
                total = 0.0
                for i in range(count):
                    total += scaled[i] * run[k, i]
                matrix[j, k] += total
                matrix[k, j] = matrix[j, k]
    return gradient, matrix


def derivatives(problem: Problem, theta: Array) -> Derivatives:
    """Each case's derivatives with respect to its location and log scale."""
    return Derivatives(*_evaluate(*problem, theta)[1])


def hessian(problem: Problem, parts: Derivatives) -> Array:
    """The curvature of the loss in the coefficients."""
    return _accumulate(problem.x, problem.z, np.array(parts))[1]


def minimise(problem: Problem, penalty: Array, theta: Array, tolerance: float = 1e-3) -> Array:
    """Minimise the negative log-likelihood plus ½ Σ penalty · θ², by Newton steps from `theta`."""
    return _minimise(*problem, penalty, theta.copy(), tolerance)


@compiled
def _minimise(
    x: Array,
    z: Array,
    target: Array,
    censored: Array,
    log_scale: Array,
    weight: Array,
    penalty: Array,
    theta: Array,
    tolerance: float,
) -> Array:
    size, best, halvings = len(theta), np.inf, 0
    step, trial = np.zeros(size), np.empty(size)
    for _ in range(200):
        for j in range(size):
            trial[j] = theta[j] - step[j] * 0.5**halvings
        loss, parts = _evaluate(x, z, target, censored, log_scale, weight, trial)
        for j in range(size):
            loss += penalty[j] * trial[j] ** 2 / 2
        if not loss < best:
            halvings += 1
            if halvings == 25:
                break
            continue
        best, halvings, decrement = loss, 0, 0.0
        gradient, matrix = _accumulate(x, z, parts)
        inverse = ridge_inverse(matrix, penalty)
        for j in range(size):
            theta[j] = trial[j]
            gradient[j] += penalty[j] * theta[j]
        for j in range(size):
            step[j] = 0.0
            for k in range(size):
                step[j] += inverse[j, k] * gradient[k]
            decrement += step[j] * gradient[j]
        if decrement < tolerance:
            for j in range(size):
                theta[j] -= step[j]
            break
    return theta
