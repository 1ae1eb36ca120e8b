"""Convex weights for averaging quantile functions."""

import numpy as np

from forecast_recal.core.bounds import Bounds
from forecast_recal.core.compute import Array, compiled
from forecast_recal.core.terms import X


def blend_weights(
    quantiles: Array, levels: Array, target: Array, scale: Array, weight: Array, prior: Array, bounds: Bounds, block: Array, period: Array
) -> Array:
    """The weights whose blend has the least CRPS, in the variable's own units, pulled toward `prior`.

    ``quantiles: (component, case, level)`` and `target` are on the latent scale. The pinball loss is
    rounded off over a third of each case's `scale`, so that Newton's method applies and the result varies
    smoothly with the data.
    """
    flat = quantiles.reshape(len(quantiles), -1)
    weights = prior.copy()
    weight = weight * scale ** X.get("scale_power", 0)
    for damping in (1.0, 1.0, 0.7, 0.5):
        blend = (weights @ flat).reshape(quantiles.shape[1:])
        slope = bounds.slope(blend) * weight[:, None]
        gradient, hessian = _derivatives(quantiles, blend, slope, levels, target, scale / 3)
        first = slope * (np.clip((blend - target[:, None]) / scale[:, None] * 1.5 + 0.5, 0, 1) - levels)
        per_case = np.einsum("cnk,nk->cn", quantiles, first) - (blend * first).sum(axis=1)
        sums = np.array([np.bincount(period, g) for g in per_case])
        noise = np.sum(np.maximum(sums.var(axis=1) * sums.shape[1], per_case.var(axis=1) * len(target)) / (np.diag(hessian) + 1e-300)) / len(weights)
        pull = X.get("pull", 20) * noise + 1e-9 * np.trace(hessian) + 1e-300
        hessian += pull * np.eye(len(weights))
        weights += damping * _simplex_step(weights, gradient + pull * (weights - prior), hessian)
    return weights


@compiled
def _derivatives(
    quantiles: Array, blend: Array, slope: Array, levels: Array, target: Array, width: Array
) -> tuple[Array, Array]:
    count = len(quantiles)
    gradient, hessian, offset = np.zeros(count), np.zeros((count, count)), np.empty(count)
    for case in range(len(target)):
        for k in range(len(levels)):
            excess = (blend[case, k] - target[case]) / width[case]
            first = slope[case, k] * (min(max(excess / 2 + 0.5, 0.0), 1.0) - levels[k])
            for c in range(count):
                offset[c] = quantiles[c, case, k] - blend[case, k]
                gradient[c] += first * offset[c]
            if abs(excess) < 2:
                second = slope[case, k] * (2 - abs(excess)) / (4 * width[case])
                for c in range(count):
                    for d in range(count):
                        hessian[c, d] += second * offset[c] * offset[d]
    return gradient, hessian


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
