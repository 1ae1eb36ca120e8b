"""CKME at a cost and size that do not grow with the training cases.

The kernel is that of the energy distance between ensembles, times a Gaussian one on any further traits of a
case. Cases are compared with a few landmarks only (Williams and Seeger 2001, NIPS 13). The target is cut into
bins: the kernel weights are only ever summed within those, and the sums are linear in the kernel's values.
Within a bin, values follow the training distribution of the target.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from forecast_recal.core.arrays import ROUNDING, Array, floats
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics import distance
from forecast_recal.core.numerics.samples import GOLDEN, member_quantiles, midpoint_levels
from forecast_recal.core.stage_arrays import StageArrays, stored

_LANDMARK_MEMBERS = 12
MOST_LANDMARKS = 48

_FEWEST_LANDMARKS = 8
_CASES_PER_LANDMARK = 16
_MEDIAN_CASES = 100  # whose distances to the landmarks give the median
_JITTER = 1e-5
_FAR = -200.0  # Below this exponent the kernel is zero, since products of such numbers are slow.

BINS = 24
KNOTS = 151
EMBEDDING_SIZES = {"embedded_target": 1, "level_bin": BINS, "level_knot": KNOTS}  # of its axes

_SEARCH_STARTS = np.linspace(0, 1, 1025)  # levels at which the search for a knot may start


class Points(NamedTuple):
    """Cases as the kernel sees them."""

    members: Array  # (group, case, member): ascending, in about the size of an error
    context: Array  # (group, case, column): further traits, weighted


@dataclass(frozen=True)
class Kernel(StageArrays):
    """The landmarks that a group's cases are compared with. Those that it does not use are NaN."""

    landmark_members: Array = stored("landmark", "landmark_member", dtype=np.float32)
    landmark_context: Array = stored("landmark", "context_column", dtype=np.float32)
    context_weight: Array = stored("context_column")
    median_distance: Array = stored()

    def at(self, points: Points, bandwidth: float) -> Array:
        """``(group, case, landmark)``; zero for an unused landmark."""
        values = distance.to_landmarks(points.members, self.landmark_members)
        rate = floats(1 / (bandwidth * self.median_distance))
        _to_kernel(values, rate, floats(points.context), floats(self.landmark_context.mT))
        return values

    def whitener(self, bandwidth: float) -> Array:
        """W such that ``at(points) @ W`` are Nyström features."""
        among = np.nan_to_num(self.at(Points(self.landmark_members, self.landmark_context), bandwidth))
        factor = np.linalg.cholesky(among + _JITTER * np.eye(among.shape[1]))
        return np.asarray(np.linalg.inv(factor).transpose(0, 2, 1))


@compiled
def _to_kernel(distances: Array, rate: Array, context: Array, landmark_context: Array) -> None:
    """Each distance becomes exp(−rate · distance − |the gap between the contexts|²)."""
    groups, cases, count = distances.shape
    exponent = np.empty(count)
    for g, case in np.ndindex(groups, cases):
        for j in range(count):
            exponent[j] = -rate[g] * distances[g, case, j]
        for column in range(context.shape[2]):
            for j in range(count):
                exponent[j] -= (context[g, case, column] - landmark_context[g, column, j]) ** 2
        for j in range(count):
            distances[g, case, j] = np.exp(exponent[j]) if exponent[j] > _FAR else 0.0


def kernel_sizes(landmarks: int, context_columns: int) -> dict[str, int]:
    """The lengths of the axes of a `Kernel`."""
    return {"landmark": landmarks, "landmark_member": _LANDMARK_MEMBERS, "context_column": context_columns}


def choose_landmarks(points: Points, present: Array, context_weight: Array) -> Kernel:
    """One from each stretch of time, at ranks that favour the high and the low cases. They are one group."""
    members, context = (each[present] for each in points)
    cases = len(members)
    count = np.clip(cases // _CASES_PER_LANDMARK, _FEWEST_LANDMARKS, MOST_LANDMARKS)
    stretch = ((np.arange(cases) + 1) * count - 1) // cases
    order = np.lexsort((members.mean(axis=1).round(4), stretch))  # Rounding settles ties alike in any units.
    edges = np.arange(count + 1) * cases // count
    share = (1 - np.cos(np.pi * (np.arange(count) * GOLDEN % 1))) / 2
    chosen = order[edges[:-1] + (share * np.diff(edges)).astype(int)]
    landmarks = member_quantiles(members[None, chosen], midpoint_levels(_LANDMARK_MEMBERS)).astype(np.float32)
    sample = (np.arange(_MEDIAN_CASES) * GOLDEN % 1 * cases).astype(int)
    distances = distance.to_landmarks(members[None, sample], landmarks)
    median = distance.median_distance(distances * (distances > ROUNDING))
    return Kernel(landmarks, context[None, chosen].astype(np.float32), context_weight, np.array([median]))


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
        project_rows(mass.reshape(-1, mass.shape[3]))
        return self.quantiles_of(mass, grid, levels)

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


def embed(features: Array, targets: Array, weight: Array, ridge: float, grid: Grid) -> Embedding:
    """Regress the bin of ``targets: (1, 1, case)`` on ``features: (1, case, feature)``.

    A weight of zero leaves a case out. The intercepts are not penalised, so a large ridge gives every case
    the same kernel weight.
    """
    rows = np.flatnonzero(weight[0])
    rows = rows[np.argsort(targets[0, 0, rows])]
    target, known, total = targets[0, 0, rows], features[0].take(rows, axis=0), weight.sum()
    share, widths = weight[0, rows] / total, np.diff(grid.edges)
    centre, scaled = share @ known, known * np.sqrt(share)[:, None]
    gram = scaled.T @ scaled - np.outer(centre, centre) + ridge / total * np.eye(len(centre))
    covariance = _sum_by_bin(known, target, share, grid.edges).T - np.outer(centre, widths)
    coefficient = np.linalg.solve(gram, covariance)
    knots = np.interp(grid.knots, np.cumsum(share) - share / 2, target)  # A case stands amid its weight.
    return Embedding(knots[None, None], coefficient[None, None], (widths - centre @ coefficient)[None, None])


@compiled
def _sum_by_bin(features: Array, target: Array, weight: Array, edges: Array) -> Array:
    """A run of equal values in the ascending `target` is shared among the bins that its levels span."""
    sums = np.zeros((len(edges) - 1, features.shape[1]))
    b = first = 0
    start = stop = 0.0
    for last in range(len(target)):
        stop += weight[last]
        if last + 1 < len(target) and target[last + 1] == target[last]:
            continue
        while stop > start:
            share = (min(stop, edges[b + 1]) - max(start, edges[b])) / (stop - start)
            for case in range(first, last + 1):
                for j in range(features.shape[1]):
                    sums[b, j] += share * weight[case] * features[case, j]
            if stop <= edges[b + 1] or b == len(sums) - 1:
                break
            b += 1
        start, first = stop, last + 1
    return sums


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


@compiled
def project_rows(weights: Array) -> Array:
    """Project each row onto the probability simplex, in place (Michelot 1986, doi:10.1007/BF00938486)."""
    for case in range(len(weights)):
        row = weights[case]
        threshold, before = -np.inf, -1.0
        while True:
            total = count = 0.0
            for i in range(len(row)):
                total += row[i] if row[i] > threshold else 0.0
                count += 1.0 if row[i] > threshold else 0.0
            if count == before or count == 0:
                break
            threshold, before = max(threshold, (total - 1.0) / count), count
        for i in range(len(row)):
            row[i] = max(row[i] - threshold, 0.0)
    return weights
