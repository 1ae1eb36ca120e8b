"""The energy-distance kernel between ensembles, times a Gaussian one on any further traits of a case."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array, floats, take_rows
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics import distance, masked
from forecast_recal.core.numerics.samples import GOLDEN, member_quantiles, midpoint_levels
from forecast_recal.core.stage_arrays import StageArrays, stored

LANDMARK_MEMBERS = 12
MOST_LANDMARKS = 48

_FEWEST_LANDMARKS = 8
_CASES_PER_LANDMARK = 16
_MEDIAN_CASES = 100  # whose distances to the landmarks give the median
_JITTER = 1e-5
_FAR = -200.0  # Below this exponent the kernel is zero, since products of such numbers are slow.
_ROUNDING = 1e-9  # A smaller distance, in typical errors, is none.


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
        """W such that ``at(points) @ W`` are Nyström features (Williams and Seeger 2001)."""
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


def sizes(landmarks: int, context_columns: int) -> dict[str, int]:
    """The lengths of the axes of a `Kernel`."""
    return {"landmark": landmarks, "landmark_member": LANDMARK_MEMBERS, "context_column": context_columns}


def _landmark_count(cases: Array | int) -> Array:
    """How many landmarks a group with so many cases has."""
    return np.asarray(np.clip(cases // _CASES_PER_LANDMARK, _FEWEST_LANDMARKS, MOST_LANDMARKS))


def choose(points: Points, present: Array, context_weight: Array) -> Kernel:
    """One landmark from each stretch of time, at ranks that favour the high and the low cases."""
    cases = present.sum(axis=1, keepdims=True)
    count, number = _landmark_count(cases), np.arange(int(_landmark_count(present.shape[1])))
    stretch = ((np.arange(present.shape[1]) + 1) * count - 1) // cases
    level = points.members.mean(axis=2).round(4)  # Rounding settles ties alike in any units.
    order = np.lexsort((level, stretch), axis=1)
    start, stop = number * cases // count, (number + 1) * cases // count
    share = (1 - np.cos(np.pi * (number * GOLDEN % 1))) / 2
    rank = start + (share * (stop - start)).astype(int)
    chosen = take_rows(order, np.minimum(rank, cases - 1))

    used = (number < count)[..., None]
    members = member_quantiles(take_rows(points.members, chosen), midpoint_levels(LANDMARK_MEMBERS))
    members = np.where(used, members, np.nan).astype(np.float32)
    context = np.where(used, take_rows(points.context, chosen), np.nan).astype(np.float32)

    sample = (np.arange(_MEDIAN_CASES) * GOLDEN % 1 * cases).astype(int)
    distances = distance.to_landmarks(take_rows(points.members, sample), members).reshape(len(members), -1)
    median = masked.median(distances, distances > _ROUNDING)  # Many ensembles may be identical.
    return Kernel(members, context, context_weight, np.where(np.isnan(median), 1.0, median))
