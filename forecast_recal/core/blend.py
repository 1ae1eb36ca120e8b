"""Convex weights for averaging quantile functions."""

import numpy as np

from forecast_recal.core.bounds import Bounds
from forecast_recal.core.compute import Array, compiled
from forecast_recal.core.shrinkage import period_sums

_PULL = 20.0  # toward the prior, as a multiple of the noise in the gradient


def blend_weights(
    quantiles: Array,
    levels: Array,
    target: Array,
    scale: Array,
    weight: Array,
    period: Array,
    prior: Array,
    bounds: Bounds,
) -> Array:
    """The weights whose blend has the least CRPS, in the variable's own units, pulled toward `prior`.

    ``quantiles: (component, case, level)`` and `target` are on the latent scale. The pinball loss is
    rounded off over a third of each case's `scale`, so that Newton's method applies and the result varies
    smoothly with the data. The pull follows the scatter of the gradient between short periods, so it is
    strong for a short or serially correlated record, and for one that a few cases dominate.
    """
    flat = quantiles.reshape(len(quantiles), -1)
    # Start with little of a component that is far from the observations: there the loss has no curvature.
    distance = np.abs(quantiles[..., len(levels) // 2] - target).mean(axis=1)
    weights: Array = prior * np.minimum(2 * distance.min() / (distance + 1e-300), 1) + 1e-300
    weights /= weights.sum()
    for damping in (1.0, 1.0, 0.7, 0.5):
        blend = (weights @ flat).reshape(quantiles.shape[1:])
        slope = bounds.slope(blend) * weight[:, None]
        gradients, hessian = _derivatives(quantiles, blend, slope, levels, target, scale / 3)
        sums = period_sums(period, np.ones(len(period)), gradients)
        scatter = np.maximum(sums.var(axis=0) * len(sums), gradients.var(axis=0) * len(gradients))
        pull = _PULL * np.mean(scatter / (np.diag(hessian) + 1e-300)) + 1e-9 * np.trace(hessian) + 1e-300
        gradient = sums.sum(axis=0) + pull * (weights - prior)
        weights += damping * _simplex_step(weights, gradient, hessian + pull * np.eye(len(weights)))
    return weights


@compiled
def _derivatives(
    quantiles: Array, blend: Array, slope: Array, levels: Array, target: Array, width: Array
) -> tuple[Array, Array]:
    """Each case's gradient in the weights, and the Hessian of the sum."""
    count, cases, size = quantiles.shape
    gradients, hessian = np.empty((cases, count)), np.zeros((count, count))
    first, second, offset = np.empty(size), np.empty(size), np.empty((count, size))
    for case in range(cases):
        precision = 1 / width[case]
        for k in range(size):
            excess = (blend[case, k] - target[case]) * precision
            first[k] = slope[case, k] * (min(max(excess / 2 + 0.5, 0.0), 1.0) - levels[k])
            second[k] = slope[case, k] * max(2 - abs(excess), 0.0) * precision / 4
        for c in range(count):
            total = 0.0
            for k in range(size):
                offset[c, k] = quantiles[c, case, k] - blend[case, k]
                total += first[k] * offset[c, k]
            gradients[case, c] = total
            for d in range(c + 1):
                total = 0.0
                for k in range(size):
                    total += second[k] * offset[c, k] * offset[d, k]
                hessian[c, d] += total
                hessian[d, c] = hessian[c, d]
    return gradients, hessian


@compiled
def _simplex_step(weights: Array, gradient: Array, hessian: Array) -> Array:
    """Minimise a quadratic over the simplex, by moving weight between pairs."""
    step = np.zeros(len(weights))
    for _ in range(300):
        for a in range(len(weights)):
            for b in range(a):
                move = (gradient[b] - gradient[a]) / (hessian[a, a] + hessian[b, b] - 2 * hessian[a, b])
                move = min(max(move, -weights[a] - step[a]), weights[b] + step[b])
                step[a] += move
                step[b] -= move
                for c in range(len(weights)):
                    gradient[c] += move * (hessian[c, a] - hessian[c, b])
    return step
