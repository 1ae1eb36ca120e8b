"""A variable's bounds: the latent scale on which it is modelled, and the values that pile up on them."""

from dataclasses import dataclass

import numpy as np

from forecast_recal.core.arrays import Array

_FLOAT32_ERROR = 1.2e-7

FEWEST_TIES = 10  # values on one end,
_LEAST_SHARE = 0.05  # and their share of all, from which it looks like a limit


@dataclass(frozen=True)
class Bounds:
    """The latent value is √(y − lower), −√(upper − y), or between two bounds arcsin √(share of the range)."""

    lower: float = -np.inf
    upper: float = np.inf

    @classmethod
    def of(cls, lower: float | None, upper: float | None) -> "Bounds":
        return cls(-np.inf if lower is None else lower, np.inf if upper is None else upper)

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite(self.lower) or np.isfinite(self.upper))

    @property
    def edges(self) -> tuple[float, float]:
        """The bounds on the latent scale."""
        if np.isfinite(self.lower):
            return 0.0, np.pi / 2 if np.isfinite(self.upper) else np.inf
        return -np.inf, 0.0 if np.isfinite(self.upper) else np.inf

    def clip(self, values: Array) -> Array:
        """A float64 copy inside the bounds. Values within float32 rounding of a bound go onto it."""
        clipped = values.astype(np.float64)
        if self.bounded:
            np.clip(clipped, self.lower, self.upper, out=clipped)
        for bound in (self.lower, self.upper):
            if np.isfinite(bound) and bound:
                clipped[np.abs(clipped - bound) <= _FLOAT32_ERROR * abs(bound)] = bound
        return clipped

    def to_latent(self, values: Array) -> Array:
        values = self.clip(values)
        if np.isfinite(self.lower) and np.isfinite(self.upper):
            return np.asarray(np.arcsin(np.sqrt((values - self.lower) / (self.upper - self.lower))))
        if np.isfinite(self.lower):
            return np.asarray(np.sqrt(values - self.lower))
        return np.asarray(-np.sqrt(self.upper - values)) if np.isfinite(self.upper) else values

    def from_latent(self, latent: Array, *, may_overwrite: bool = False) -> Array:
        """The inverse of `to_latent`; everything past an edge lands exactly on the bound."""
        if not self.bounded:
            return latent
        latent = np.clip(latent, *self.edges, out=latent if may_overwrite else None)
        if np.isfinite(self.lower) and np.isfinite(self.upper):
            share = np.sin(latent) ** 2
            return np.asarray(np.clip(self.lower * (1 - share) + self.upper * share, self.lower, self.upper))
        latent *= latent if np.isfinite(self.lower) else -latent
        latent += self.lower if np.isfinite(self.lower) else self.upper
        return np.asarray(latent)

    def slope(self, latent: Array) -> Array:
        """The derivative of `from_latent`, up to a constant factor."""
        if not self.bounded:
            return np.ones_like(latent)
        latent = np.clip(latent, *self.edges)
        return np.asarray(np.sin(2 * latent) if np.isfinite(self.edges).all() else np.abs(latent))


def point_masses_at_ends(
    values: Array, weight: Array, *, fewest: float = FEWEST_TIES, least_share: float = _LEAST_SHARE
) -> Array:
    """``(..., 2)``: the two ends along the last axis, where they are point masses, and else infinite.

    Values with no `weight` do not count.
    """
    counted = np.where(weight > 0, values, np.nan)
    ends = []
    for extreme, unbounded in ((np.fmin, -np.inf), (np.fmax, np.inf)):
        end = extreme.reduce(counted, axis=-1)
        on_end = counted == end[..., None]
        share = np.sum(weight * on_end, axis=-1) / np.sum(weight, axis=-1)
        is_mass = (on_end.sum(axis=-1) >= fewest) & (share >= least_share)
        ends.append(np.where(is_mass, end, unbounded))
    return np.stack(ends, axis=-1)


def point_masses_as_bounds(values: Array, **thresholds: float) -> Bounds:
    """`point_masses_at_ends` of all the values that are not NaN."""
    flat = values.ravel()
    return Bounds(*point_masses_at_ends(flat, ~np.isnan(flat), **thresholds).tolist())
