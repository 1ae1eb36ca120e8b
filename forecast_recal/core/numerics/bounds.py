"""The latent scale on which a bounded variable is modelled, censored at its bounds."""

from dataclasses import dataclass

import numpy as np

from forecast_recal.core.arrays import Array

_FLOAT32_ERROR = 1.2e-7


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
        clipped: Array = np.clip(values.astype(np.float64), self.lower, self.upper)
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

    def from_latent(self, latent: Array) -> Array:
        """The inverse of `to_latent`; everything past an edge lands exactly on the bound."""
        if not self.bounded:
            return latent
        latent = np.clip(latent, *self.edges)
        if np.isfinite(self.lower) and np.isfinite(self.upper):
            share = np.sin(latent) ** 2
            return np.asarray(np.clip(self.lower * (1 - share) + self.upper * share, self.lower, self.upper))
        return np.asarray(self.lower + latent**2 if np.isfinite(self.lower) else self.upper - latent**2)

    def slope(self, latent: Array) -> Array:
        """The derivative of `from_latent`, up to a constant factor."""
        if not self.bounded:
            return np.ones_like(latent)
        latent = np.clip(latent, *self.edges)
        return np.asarray(np.sin(2 * latent) if np.isfinite(self.edges).all() else np.abs(latent))
