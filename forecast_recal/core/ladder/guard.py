"""The last guard: a forecast that is not finite, or out of all proportion, gives way to the rung below."""

from collections.abc import Iterator

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.bounds import Bounds

PROBES = np.array([0.01, 0.99])  # the levels by which a forecast is judged, whichever are issued

_WIDTHS = 10.0  # by which they may pass all that the record and the raw forecast span
_ROUNDING = 1e-6  # for a record that spans nothing


def limits(members: Array, record_range: Array, widths: float = _WIDTHS) -> Array:
    """``(group, case, 2)``, from ``record_range: (group, 2)``. Without a record, any finite value passes."""
    low = np.minimum(np.fmin.reduce(members, axis=2), record_range[:, :1])
    high = np.maximum(np.fmax.reduce(members, axis=2), record_range[:, 1:])
    reach = widths * (high - low) + _ROUNDING * (1 + np.abs(high))
    return np.stack([low - reach, high + reach], axis=2)


def held_in(calibrated: Array, before: Array, members: Array, record_range: Array, bounds: Bounds) -> Array:
    """Latent quantiles, which the calibration takes at most half a width beyond the record and the members.

    Its tails come from a few surprises, mostly of narrow forecasts. They say little of a wide forecast's.
    """
    ends = limits(members, record_range, widths=0.5)
    is_inside = (ends > bounds.lower) & (ends < bounds.upper)
    low, high = np.split(np.where(is_inside, bounds.to_latent(ends), [-np.inf, np.inf]), 2, axis=2)
    return np.asarray(np.clip(calibrated, np.minimum(before, low), np.maximum(before, high)))


def highest_sound(
    rungs: Iterator[Array], probes: Array, limits: Array, bounds: Bounds
) -> tuple[Array, Array]:
    """Each case's quantiles from its highest sound rung, and which cases needed one below the top.

    The `rungs` are latent quantiles, ``(group, case, level)``, highest first. The last is taken as sound.
    `probes` gives the positions of the `PROBES` among the levels.
    """

    def is_unsound(quantiles: Array) -> Array:
        low, high = np.moveaxis(bounds.from_latent(quantiles[..., probes]), 2, 0)
        is_far = (low < limits[..., 0]) | (high > limits[..., 1])
        return np.asarray(is_far | ~np.isfinite(quantiles.sum(axis=2)))

    chosen = next(rungs)
    is_replaced = unsound = is_unsound(chosen)
    while unsound.any() and (below := next(rungs, None)) is not None:
        chosen = np.where(unsound[..., None], below, chosen)
        unsound = is_unsound(chosen)
    return chosen, is_replaced
