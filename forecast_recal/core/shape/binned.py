"""CKME with the target cut into bins, so that its cost and size do not grow with the training cases.

The kernel weights are only ever summed within bins, and those sums are linear in the kernel features.
Within a bin, values follow the training distribution of the target.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from forecast_recal.core.compute import Array, compiled, floats
from forecast_recal.core.shape.nystrom import project_rows
from forecast_recal.core.state import State, stored

BINS = 24
KNOTS = 151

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
class Embedding(State):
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
        project_rows(mass.reshape(-1, mass.shape[3]))
        first_knot = np.searchsorted(grid.knots[1:-1], _SEARCH_STARTS)
        return _quantiles(mass, floats(self.target_quantile), *grid, first_knot, floats(levels))

    def pooled_quantiles(self, target: int, grid: Grid, levels: Array) -> Array:
        """``(group, level)``: those of the training distribution itself."""
        position = np.interp(levels, grid.knots, np.arange(len(grid.knots)))
        below = np.minimum(position.astype(int), len(grid.knots) - 2)
        values = self.target_quantile[:, target].astype(float)
        return np.asarray(values[:, below] + (position - below) * np.diff(values, axis=1)[:, below])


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
    knots, sums = _summarise(features, targets, np.argsort(targets, axis=2), weight / total[:, 0], *grid)
    widths = np.diff(grid.edges)
    covariance = total[..., None] * (sums.mT - centre[..., None] * widths)
    regularised = gram[:, None] + ridges[:, None, None] * np.eye(gram.shape[1])
    coefficient = np.linalg.solve(regularised, covariance)
    return Embedding(knots, coefficient, widths - (centre[:, None] @ coefficient)[:, :, 0])


@compiled
def _summarise(
    features: Array, targets: Array, order: Array, weight: Array, edges: Array, knots: Array
) -> tuple[Array, Array]:
    """Each target's quantiles at the `knots`, and its sums of features by bin."""
    groups, count, cases = targets.shape
    size, bins = features.shape[2], len(edges) - 1
    values, sums = np.empty((groups, count, len(knots))), np.zeros((groups, count, bins, size))
    for index in range(groups * count):
        g, t = index // count, index % count
        ranked, target = order[g, t], targets[g, t]
        b = knot = first = 0
        start = stop = level = 0.0
        value = np.nan
        for position in range(cases):
            case = ranked[position]
            if weight[g, case] > 0:
                last_level, last_value = level, value if stop > 0 else target[case]
                level, value, stop = stop + weight[g, case] / 2, target[case], stop + weight[g, case]
                while knot < len(knots) and knots[knot] <= level:
                    share = (knots[knot] - last_level) / (level - last_level)
                    values[g, t, knot] = last_value + share * (value - last_value)
                    knot += 1
            if stop == start or (position + 1 < cases and target[ranked[position + 1]] == value):
                continue
            while True:  # A run of equal values is shared among the bins that it spans.
                share = (min(stop, edges[b + 1]) - max(start, edges[b])) / (stop - start)
                for member in range(first, position + 1):
                    factor, row, own = (
                        share * weight[g, ranked[member]],
                        features[g, ranked[member]],
                        sums[g, t, b],
                    )
                    for j in range(size if factor else 0):
                        own[j] += factor * row[j]
                if stop <= edges[b + 1] or b == bins - 1:
                    break
                b += 1
            start, first = stop, position + 1
        for rest in range(knot, len(knots)):
            values[g, t, rest] = value
    return values, sums


@compiled
def _quantiles(
    mass: Array, values: Array, edges: Array, knots: Array, first_knot: Array, levels: Array
) -> Array:
    groups, count, cases, bins = mass.shape
    out, slopes = np.empty((groups, count, cases, len(levels))), np.empty(len(knots) - 1)
    for index in range(groups * count):
        g, t = index // count, index % count
        for i in range(len(slopes)):
            slopes[i] = (values[g, t, i + 1] - values[g, t, i]) / (knots[i + 1] - knots[i])
        for case in range(cases):
            b, below, own = 0, 0.0, mass[g, t, case]
            for k in range(len(levels)):
                while b < bins - 1 and below + own[b] < levels[k]:
                    below += own[b]
                    b += 1
                share = min((levels[k] - below) / (own[b] + 1e-300), 1.0)
                level = min(max(edges[b] + share * (edges[b + 1] - edges[b]), knots[0]), knots[-1])
                knot = first_knot[int(level * (len(first_knot) - 1))]
                while knots[knot + 1] < level:
                    knot += 1
                out[g, t, case, k] = values[g, t, knot] + slopes[knot] * (level - knots[knot])
    return out
