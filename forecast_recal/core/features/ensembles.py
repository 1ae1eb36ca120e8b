"""Ensembles on the scale on which they are modelled, and step 1: their members as a quantile function."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import logit

from forecast_recal.core.arrays import Array, Rows, floats, take_rows
from forecast_recal.core.cases import Cases
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.samples import summaries
from forecast_recal.core.spec import ModelSpec

SCALE_PER_SIZE = 1 / (2 * np.log(2))  # of a logistic distribution, over its mean absolute value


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
        mean, deviation, count = summaries(members)
        spread = deviation * np.sqrt(spec.sampling.variance_factor(count))
        spread[count < 2] = np.nan
        centre, size = np.zeros(mean.shape), np.ones(mean.shape)
        return cls(members, mean, spread, centre, size, cases.effect, spec.model_bounds)

    def sized(self, centre: Array, size: Array) -> "Ensembles":
        """Latent ensembles, each on the scale of its series."""
        members = self.members - centre[..., None]
        members /= size[..., None]
        mean, spread = (self.mean - centre) / size, self.spread / size
        return replace(self, members=members, mean=mean, spread=spread, centre=centre, size=size)

    def take(self, rows: Rows) -> "Ensembles":
        """Each group's own ``rows: (group, row)``."""
        names = ("members", "mean", "spread", "centre", "size", "effect")
        return replace(self, **{name: take_rows(getattr(self, name), rows) for name in names})  # type: ignore[arg-type]

    @cached_property
    def ordered(self) -> Array:
        """The members, ascending, with the missing ones last."""
        return np.sort(self.members, axis=2)

    def on_model_scale(self, values: Array) -> Array:
        """From ``values: (group, case)`` in the variable's own units."""
        return np.asarray((self.bounds.to_latent(values) - self.centre) / self.size)

    def to_latent(self, values: Array) -> Array:
        """``values: (group, case, level)`` on the latent scale, which goes on beyond the bounds."""
        return values * self.size[..., None] + self.centre[..., None] if self._is_sized else values

    def from_latent(self, values: Array) -> Array:
        """The inverse of `to_latent`."""
        return (values - self.centre[..., None]) / self.size[..., None] if self._is_sized else values

    @cached_property
    def _is_sized(self) -> bool:
        """Only pooled series are."""
        return bool(self.centre.any() or (self.size != 1).any())


def between_members(ordered: Array, scale: Array, levels: Array, *, has_tails: bool = False) -> Array:
    """``(group, case, level)``: interpolated between members, with logistic tails of `scale` beyond them.

    Members that are quantiles show their own tails. With `has_tails`, the outermost two set each one's scale.
    """
    rows = floats(ordered.reshape(-1, ordered.shape[2]))
    values = np.empty((len(rows), len(levels)))
    _interpolate(rows, floats(scale.ravel()), floats(levels), logit(levels), has_tails, values)
    return values.reshape(*scale.shape, -1)


def raw_quantiles(ensembles: Ensembles, scale: Array, levels: Array, spec: ModelSpec) -> Array:
    """Those `between_members` of these ensembles."""
    return between_members(ensembles.ordered, scale, levels, has_tails=not spec.sampling.is_random)


@compiled
def _interpolate(
    ordered: Array, scale: Array, levels: Array, logits: Array, has_tails: bool, out: Array
) -> None:
    for case in range(len(ordered)):
        x, count = ordered[case], ordered.shape[1]
        while count > 1 and np.isnan(x[count - 1]):
            count -= 1
        reach = np.log(2.0 * count - 1)  # the logit of the last member's level
        lower = upper = scale[case]
        if has_tails and count > 2:
            step = reach - np.log((count - 1.5) / 1.5)
            lower, upper = (x[1] - x[0]) / step, (x[count - 1] - x[count - 2]) / step
        for k in range(len(levels)):
            position = levels[k] * count - 0.5
            if position <= 0:
                out[case, k] = x[0] + lower * (logits[k] + reach)
            elif position >= count - 1:
                out[case, k] = x[count - 1] + upper * (logits[k] - reach)
            else:
                below = int(position)
                out[case, k] = x[below] + (position - below) * (x[below + 1] - x[below])
