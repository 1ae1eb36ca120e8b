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
        """``(group, target, case, level)``, for ``features: (group, case, feature)``."""
        coefficient = self.bin_coefficient.astype(float)
        coefficient[np.isnan(coefficient)] = 0
        mass = features[:, None] @ coefficient
        mass += self.bin_intercept[:, :, None]
        rows = project_rows(mass.reshape(-1, mass.shape[3]))
        quantiles = np.empty((*mass.shape[:3], len(levels)))
        out = quantiles.reshape(len(rows), len(levels))
        _training_levels(rows, np.diff(grid.edges), floats(levels), out)
        values = floats(self.target_quantile)
        first_knot = np.searchsorted(grid.knots[1:-1], _SEARCH_STARTS).astype(np.uint64)
        _to_values(quantiles, values, np.diff(values) / np.diff(grid.knots), grid.knots, first_knot)
        return quantiles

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


class Moments(NamedTuple):
    """Weighted sums over some cases of each group. Those of a fold are all cases' less the rest's."""

    total: Array  # (group, 1, 1): of the weights
    first: Array  # (group, 1, feature)
    second: Array  # (group, feature, feature)

    @classmethod
    def of(cls, features: Array, weight: Array) -> "Moments":
        scaled = features * np.sqrt(weight)[..., None]
        return cls(weight.sum(axis=1)[:, None, None], weight[:, None] @ features, scaled.mT @ scaled)

    def less(self, other: "Moments") -> "Moments":
        return Moments(*map(np.subtract, self, other))


def embed(
    features: Array, moments: Moments, targets: Array, weight: Array, ridges: Array, grid: Grid
) -> Embedding:
    """Regress the bin of each of ``targets: (group, target, case)`` on ``features: (group, case, feature)``.

    A weight of zero leaves a case out. The intercepts are not penalised, so a large ridge gives every case
    the same kernel weight.
    """
    total = moments.total
    centre = moments.first / total
    gram = moments.second - centre.mT * moments.first
    groups, count, size = *targets.shape[:2], features.shape[2]
    order, share = np.argsort(targets, axis=2), floats(weight / total[:, 0])
    knots = np.empty((groups, count, len(grid.knots)))
    sums = np.zeros((groups, count, len(grid.edges) - 1, size))
    _summarise(floats(features), floats(targets), order, share, *grid, knots, sums)
    widths = np.diff(grid.edges)
    covariance = total[..., None] * (sums.mT - centre[..., None] * widths)
    coefficient = np.linalg.solve(gram[:, None] + ridges[:, None, None] * np.eye(size), covariance)
    return Embedding(knots, coefficient, widths - (centre[:, None] @ coefficient)[:, :, 0])


@compiled
def _summarise(
    features: Array,
    targets: Array,
    order: Array,
    weight: Array,
    edges: Array,
    knots: Array,
    values: Array,
    sums: Array,
) -> None:
    """Each target's `values` at the `knots`, and its `sums` of features by bin. The weights sum to one."""
    for g in range(targets.shape[0]):
        for t in range(targets.shape[1]):
            _weighted_quantiles(targets[g, t], order[g, t], weight[g], knots, values[g, t])
            _sum_by_bin(features[g], targets[g, t], order[g, t], weight[g], edges, sums[g, t])


@compiled
def _weighted_quantiles(target: Array, order: Array, weight: Array, knots: Array, out: Array) -> None:
    """Interpolated between the cases, each of which stands in the middle of its weight."""
    knot, below, last_level, last_value = 0, 0.0, 0.0, np.nan
    for position in range(len(order)):
        case = np.uint64(order[position])
        if not weight[case] > 0:
            continue
        level, value = below + weight[case] / 2, target[case]
        rise = value - last_value if below else 0.0
        while knot < len(knots) and knots[knot] <= level:
            out[knot] = value - rise * (level - knots[knot]) / (level - last_level)
            knot += 1
        below, last_level, last_value = below + weight[case], level, value
    for rest in range(knot, len(knots)):
        out[rest] = last_value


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
def _training_levels(mass: Array, widths: Array, levels: Array, out: Array) -> None:
    """For ``mass: (case, bin)``, where each case's `levels` lie among those of the training distribution."""
    cases, bins = mass.shape
    for case in range(cases):
        b, below, start = 0, 0.0, 0.0
        for k in range(len(levels)):
            if k and levels[k] < levels[k - 1]:
                b, below, start = 0, 0.0, 0.0
            while b < bins - 1 and below + mass[case, b] < levels[k]:
                b, below, start = b + 1, below + mass[case, b], start + widths[b]
            out[case, k] = start + widths[b] * min((levels[k] - below) / (mass[case, b] + 1e-300), 1.0)


@compiled
def _to_values(levels: Array, values: Array, slopes: Array, knots: Array, first_knot: Array) -> None:
    """Interpolate ``levels: (group, target, case, level)`` in ``values: (group, target, knot)``."""
    groups, count, cases, size = levels.shape
    lowest, highest, one = knots[0], knots[-1], np.uint64(1)  # Unsigned indices need no test for wrapping.
    for g in range(groups):
        for t in range(count):
            for case in range(cases):
                for k in range(size):
                    level = min(max(lowest, levels[g, t, case, k]), highest)  # never NaN
                    knot = first_knot[np.uint32(level * (len(first_knot) - 1))]
                    while knots[knot + one] < level:
                        knot += one
                    levels[g, t, case, k] = values[g, t, knot] + slopes[g, t, knot] * (level - knots[knot])
