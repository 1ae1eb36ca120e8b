"""The forecasts that a tracking model chooses among, and how it adjusts their mixture. All are latent."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit, ndtri

from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import Cases
from forecast_recal.core.features import raw
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.features.recent import Recent
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.spec import ModelSpec, TrackingRules

COUNT = 3  # of the candidates
MISS_RATE = 0.1  # on each side of the interval that is tracked
PROBES = np.array([MISS_RATE, 0.5, 1 - MISS_RATE])
LOWER, MEDIAN, UPPER = range(3)  # among the probes
TINY = 1e-300  # keeps a ratio of zeros at zero

_SLOW = slice(-2, None)  # the half-lives of the recent errors that their forecast rests on
PROBED_WIDTH = 2 * ndtri(1 - MISS_RATE)  # between the outer probes, in standard deviations
_LOGISTIC_WIDTH = np.pi / np.sqrt(3)  # the standard deviation, over the scale


class Adjustment(NamedTuple):
    """What tracking does to each case, ``(group, case)``. Zero does nothing."""

    raw_share: Array
    recent_share: Array
    shift: Array  # in widths
    log_stretch: Array  # about the median
    reach: Array  # the most of its width that those two act on

    @classmethod
    def of(cls, columns: Array) -> "Adjustment":
        """Name the parts of ``columns: (group, case, item)``."""
        return cls(*np.moveaxis(columns, 2, 0))

    def apply(self, candidates: Array, probes: Array, rules: TrackingRules) -> Array:
        """``(group, case, level)``, from `stack`'s result and the positions of the `PROBES` in it."""
        mixed = mix(candidates, self.raw_share, self.recent_share)
        probed = mixed[..., probes]
        own_width = width(probed)[..., None]
        reached = np.minimum(own_width, self.reach[..., None])
        anomaly = (mixed - probed[..., [MEDIAN]]) / (own_width + TINY)
        stretch = np.expm1(self.log_stretch)[..., None] * np.clip(
            anomaly, -rules.tail_widths, rules.tail_widths
        )
        return np.asarray(mixed + reached * (self.shift[..., None] + stretch))


def width(probed: Array) -> Array:
    """About a standard deviation, from the quantiles at the `PROBES`."""
    return np.asarray((probed[..., UPPER] - probed[..., LOWER]) / PROBED_WIDTH)


def clearance(probed: Array, bounds: Bounds) -> Array:
    """From zero for a probed quantile on a bound, whose outcome ties with it, to one a width inside."""
    low, high = bounds.edges
    room = np.minimum(probed - low, high - probed)
    enough = width(probed)[..., None]
    return np.asarray(np.clip(room, 0, enough) / (enough + TINY))


def stack(own: Array, cases: Cases, levels: Array, spec: ModelSpec) -> Array:
    """``(candidate, group, case, level)``: the model's `own` quantiles, the raw ones, and the recent errors'.

    The last is logistic about the ensemble mean, and rests on nothing that was learnt in training.
    The `levels` include the `PROBES`.
    """
    rules = spec.tracking
    assert rules is not None
    ensembles, recent = Ensembles.latent(cases, spec), Recent.of(cases.recent)
    probed = own[..., np.searchsorted(levels, PROBES)]
    own_scale = width(probed) / _LOGISTIC_WIDTH
    bias, size = recent.error[:, _SLOW].mean(axis=1), recent.size[:, _SLOW].mean(axis=1)
    trust = bias**2 / (bias**2 + (rules.chance_bias * size) ** 2 + TINY)
    location = ensembles.mean + trust * bias
    # A mean error does not say how far beyond a bound a case lies, such as a dry day.
    median = probed[..., MEDIAN]
    location = median + clearance(probed, spec.model_bounds)[..., MEDIAN] * (location - median)
    from_errors = location[..., None] + (size * raw.SCALE_PER_SIZE)[..., None] * logit(levels)
    from_errors = np.where(np.isnan(from_errors), own, from_errors)
    from_members = raw.with_scale(ensembles, own_scale, levels, spec)
    return np.stack([own, from_members, from_errors])


def mix(candidates: Array, raw_share: Array | float, recent_share: Array | float) -> Array:
    """The average of their quantile functions. The model's own has the share that is left."""
    own, from_members, from_errors = candidates
    mixed = own + np.asarray(raw_share)[..., None] * (from_members - own)
    return np.asarray(mixed + np.asarray(recent_share)[..., None] * (from_errors - own))
