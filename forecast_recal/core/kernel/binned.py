"""CKME with the target cut into bins, so that its cost and size do not grow with the training cases.

The kernel weights are only ever summed within bins, and those sums are linear in the kernel features.
Within a bin, values follow the training distribution of the target.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled import compiled
from forecast_recal.core.kernel.nystrom import project_rows
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.linear import ridge_inverses
from forecast_recal.core.stage_arrays import StageArrays, stored

BINS = 24
KNOTS = 151
SIZES = {"embedded_target": 1, "level_bin": BINS, "level_knot": KNOTS}  # of the axes of an `Embedding`

_LONE_CASES = 2  # So few cases, at either end of a target, may lie only
_LONE_REACH = 2.0  # this many times as far from the median as the rest.
_SEARCH_STARTS = np.linspace(0, 1, 1025)  # levels at which the search for a knot may start


class Grid(NamedTuple):
    """Levels, closer in the tails."""

    edges: Array  # of the bins
    knots: Array  # at which a training distribution is kept

    @classmethod
    def of(cls, bins: int, knots: int, reach: float) -> "Grid":
        edges = (1 - np.cos(np.linspace(0, np.pi, bins + 1))) / 2
        return cls(edges, expit(np.linspace(-reach, reach, knots)))


@dataclass(frozen=True)
class Embedding(StageArrays):
    """For each target, its training distribution, and the mass of its bins as a function of features."""

    target_quantile: Array = stored("embedded_target", "level_knot", dtype=np.float32)
    bin_coefficient: Array = stored("embedded_target", "landmark", "level_bin", dtype=np.float32)
    bin_intercept: Array = stored("embedded_target", "level_bin")

    def grid(self, reach: float) -> Grid:
        """The levels that its arrays stand for."""
        return Grid.of(self.bin_intercept.shape[2], self.target_quantile.shape[2], reach)

    def quantiles(self, features: Array, grid: Grid, levels: Array) -> Array:
        """``(group, target, case, level)``, for ``features: (group, case, feature)``. The levels ascend."""
        mass = self.regressed_mass(features)
        return self.quantiles_of(
            project_rows(mass.reshape(-1, mass.shape[3])).reshape(mass.shape), grid, levels
        )

    def regressed_mass(self, features: Array) -> Array:
        """``(group, target, case, bin)``: the sums of the kernel weights, which may be negative."""
        coefficient = self.bin_coefficient.astype(float)
        coefficient[np.isnan(coefficient)] = 0
        mass = features[:, None] @ coefficient
        mass += self.bin_intercept[:, :, None]
        return np.asarray(mass)

    def quantiles_of(self, mass: Array, grid: Grid, levels: Array) -> Array:
        """As `quantiles`, for bins of these probabilities."""
        first_knot = np.searchsorted(grid.knots[1:-1], _SEARCH_STARTS).astype(np.uint64)
        values = floats(self.target_quantile)
        slopes = np.diff(values) / np.diff(grid.knots)
        return _quantiles(mass, floats(levels), *grid, first_knot, values, slopes)

    def in_kernel_values(self, whitener: Array) -> "Embedding":
        """One that takes the kernel's values, in place of the features that a `whitener` makes of them."""
        return replace(self, bin_coefficient=whitener[:, None] @ self.bin_coefficient)


def without_lone_tails(targets: Array, rows: Array) -> Array:
    """``targets: (group, target, case)``, held in: one or two of the `rows` do not make a tail."""
    lone = np.minimum(_LONE_CASES / np.maximum(rows.sum(axis=2, keepdims=True) - 1, 1), 0.5)
    levels = np.concatenate([lone, np.full_like(lone, 0.5), 1 - lone], axis=2)
    low, median, high = np.split(masked.quantiles(targets, rows, levels), 3, axis=2)
    reach = median + _LONE_REACH * (low - median), median + _LONE_REACH * (high - median)
    return np.asarray(np.clip(targets, *reach))


def embed(features: Array, targets: Array, weight: Array, ridge: float, grid: Grid) -> Embedding:
    """Regress the bin of each of ``targets: (group, target, case)`` on ``features: (group, case, feature)``.

    A weight of zero leaves a case out. The intercepts are not penalised, so a large ridge gives every case
    the same kernel weight.
    """
    total, scaled = weight.sum(axis=1)[:, None, None], features * np.sqrt(weight)[..., None]
    centre = weight[:, None] @ features / total
    gram = scaled.mT @ scaled - total * centre.mT * centre
    groups, count, size = *targets.shape[:2], features.shape[2]
    order, share = np.argsort(targets, axis=2), floats(weight / total[:, 0])
    knots = np.empty((groups, count, len(grid.knots)))
    sums = np.zeros((groups, count, len(grid.edges) - 1, size))
    for g, t in np.ndindex(groups, count):
        knots[g, t] = _weighted_quantiles(targets[g, t, order[g, t]], share[g, order[g, t]], grid.knots)
        _sum_by_bin(floats(features[g]), floats(targets[g, t]), order[g, t], share[g], grid.edges, sums[g, t])
    widths = np.diff(grid.edges)
    covariance = total[..., None] * (sums.mT - centre[..., None] * widths)
    coefficient = (
        ridge_inverses(gram, np.full((groups, size), ridge), np.full(groups, size))[:, None] @ covariance
    )
    return Embedding(knots, coefficient, widths - (centre[:, None] @ coefficient)[:, :, 0])


def _weighted_quantiles(target: Array, weight: Array, levels: Array) -> Array:
    """Interpolated between the ascending cases, each of which stands in the middle of its weight."""
    middles = np.cumsum(weight) - weight / 2
    return np.interp(levels, middles[weight > 0], target[weight > 0])


@compiled
def _sum_by_bin(
    features: Array, target: Array, order: Array, weight: Array, edges: Array, sums: Array
) -> None:
    """A run of equal values, from the level `start` to `stop`, is shared among the bins that it spans."""
    b = first = 0
    start = stop = 0.0
    for last in range(len(order)):
        stop += weight[order[last]]
        if last + 1 < len(order) and target[order[last + 1]] == target[order[last]]:
            continue
        while stop > start:
            share = (min(stop, edges[b + 1]) - max(start, edges[b])) / (stop - start)
            for position in range(first, last + 1):
                case = order[position]
                for j in range(features.shape[1]):
                    sums[b, j] += share * weight[case] * features[case, j]
            if stop <= edges[b + 1] or b == len(sums) - 1:
                break
            b += 1
        start, first = stop, last + 1


@compiled
def _quantiles(
    mass: Array, levels: Array, edges: Array, knots: Array, first_knot: Array, values: Array, slopes: Array
) -> Array:
    """Find each level in ``mass: (group, target, case, bin)``, and then in the training distribution."""
    groups, count, cases, bins = mass.shape
    out = np.empty((groups, count, cases, len(levels)))
    one = np.uint64(1)  # Unsigned indices need no test for wrapping.
    for g, t, case in np.ndindex(groups, count, cases):
        b, below = 0, 0.0
        for k in range(len(levels)):
            while b < bins - 1 and below + mass[g, t, case, b] < levels[k]:
                b, below = b + 1, below + mass[g, t, case, b]
            share = min((levels[k] - below) / (mass[g, t, case, b] + 1e-300), 1.0)
            level = min(max(knots[0], edges[b] + share * (edges[b + 1] - edges[b])), knots[-1])  # never NaN
            knot = first_knot[np.uint32(level * (len(first_knot) - 1))]
            while knots[knot + one] < level:
                knot += one
            out[g, t, case, k] = values[g, t, knot] + slopes[g, t, knot] * (level - knots[knot])
    return out
