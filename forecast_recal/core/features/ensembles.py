"""Ensembles on the scale on which they are modelled."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from forecast_recal.core.arrays import Array, floats, take_rows
from forecast_recal.core.cases import Cases
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.samples import mean_and_spread
from forecast_recal.core.spec import ModelSpec


@dataclass(frozen=True)
class Ensembles:
    """Members on the model's scale: the latent one of `bounds`, less `centre`, over `size`."""

    members: Array  # (group, case, member)
    mean: Array  # (group, case), like the rest
    spread: Array  # NaN with fewer than two members
    centre: Array
    size: Array
    effect: Array  # that of `Cases`, which the members include
    bounds: Bounds

    @classmethod
    def latent(cls, cases: Cases, spec: ModelSpec) -> "Ensembles":
        """The cases' ensembles, moved by their `effect` and not yet `sized`."""
        members = floats(spec.model_bounds.to_latent(cases.members))
        if cases.effect.any():
            members += cases.effect[..., None]
        shape = members.shape[:2]
        mean, deviation = mean_and_spread(members.reshape(-1, members.shape[2]))
        count = members.shape[2] - np.isnan(members).sum(axis=2)
        spread = deviation.reshape(shape) * np.sqrt(spec.sampling.variance_factor(count))
        spread[count < 2] = np.nan
        centre, size = np.zeros(shape), np.ones(shape)
        return cls(members, mean.reshape(shape), spread, centre, size, cases.effect, spec.model_bounds)

    def sized(self, centre: Array, size: Array) -> "Ensembles":
        """Latent ensembles, each on the scale of its series."""
        members = self.members - centre[..., None]
        members /= size[..., None]
        mean, spread = (self.mean - centre) / size, self.spread / size
        return replace(self, members=members, mean=mean, spread=spread, centre=centre, size=size)

    def take(self, rows: Array) -> "Ensembles":
        """Each group's own ``rows: (group, row)``."""
        names = ("members", "mean", "spread", "centre", "size", "effect")
        return replace(self, **{name: take_rows(getattr(self, name), rows) for name in names})  # type: ignore[arg-type]

    @cached_property
    def ordered(self) -> Array:
        """The members, ascending, with the missing ones last."""
        return np.sort(self.members, axis=2)

    def restore(self, values: Array) -> Array:
        """``values: (group, case, level)`` in the variable's own units."""
        return self.bounds.from_latent(self.to_latent(values))

    def slope(self, values: Array) -> Array:
        """The derivative of `restore`, up to a factor for each series."""
        return self.bounds.slope(self.to_latent(values) if self.bounds.bounded else values)

    def to_latent(self, values: Array) -> Array:
        """Likewise on the latent scale, which goes on beyond the bounds."""
        return values * self.size[..., None] + self.centre[..., None] if self._is_sized else values

    def from_latent(self, values: Array) -> Array:
        """The inverse of `to_latent`."""
        return (values - self.centre[..., None]) / self.size[..., None] if self._is_sized else values

    @cached_property
    def _is_sized(self) -> bool:
        """Only pooled series are."""
        return bool(self.centre.any() or (self.size != 1).any())
