"""A sample as a smooth curve, for the eye."""

from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics import point_masses
from forecast_recal.core.verification.density import silverman
from forecast_recal.core.verification.summaries import normalised

_NARROWING = 0.7  # Silverman's rule is made for one mode, and would blur two.
_SHOWN_LEVELS = (0.003, 0.997)  # A far atom of little weight must not stretch the picture.
_TAIL = 2.5  # bandwidths, beyond which a kernel has all but vanished


class Smoothed(NamedTuple):
    """One case's members, with the point masses set apart.

    A point mass is an extreme value that many members share. It marks a bound, such as no rain.
    """

    values: Array  # ascending
    weights: Array
    width: float
    masses: dict[float, float]

    @classmethod
    def of(cls, members: Array, weights: Array) -> "Smoothed":
        members, weights = normalised(members, weights)
        values, position, count = np.unique(members[weights > 0], return_inverse=True, return_counts=True)
        mass = np.bincount(position, weights[weights > 0])
        beyond_rounding = 2 * np.median(count) + 1
        is_apart = np.isin(values, point_masses.at_ends(members, weights, fewest=beyond_rounding))
        is_apart |= (~is_apart).sum() < 2
        masses = dict(zip(values[is_apart].tolist(), mass[is_apart].tolist(), strict=True))
        values, mass = values[~is_apart], mass[~is_apart]
        width = _NARROWING * float(silverman(values[None], mass[None])[0]) if len(values) else 1.0
        return cls(values, mass, width, masses)

    @property
    def extent(self) -> list[float]:
        """Values that a picture should reach."""
        if not len(self.values):
            return [*self.masses]
        low, high = np.interp(_SHOWN_LEVELS, np.cumsum(self.weights) / self.weights.sum(), self.values)
        ends = np.array([low - _TAIL * self.width, high + _TAIL * self.width])
        return [*self.masses, *ends[self._inside(ends)]]

    def density(self, grid: Array) -> Array:
        """The Gaussian kernel density, folded back at the point masses."""
        images = (self.values, *(2 * bound - self.values for bound in self.masses))
        total = sum(np.exp(-0.5 * ((grid[:, None] - x) / self.width) ** 2) @ self.weights for x in images)
        return np.asarray(total * self._inside(grid) / (self.width * np.sqrt(2 * np.pi)))

    def _inside(self, points: Array) -> Array:
        bounds = np.array([*self.masses])[:, None, None]
        return np.asarray(((points[:, None] - bounds) * (self.values[:1] - bounds) >= 0).all(axis=(0, 2)))
