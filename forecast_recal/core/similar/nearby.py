"""The bias of a place without observations, from the stations near it.

Saved models depend on these numbers: to change one, give the stage a new version.
"""

import numpy as np

from forecast_recal.core import trust
from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.folds import TimeOrder
from forecast_recal.core.numerics.samples import evenly
from forecast_recal.core.numerics.sphere import EARTH_RADIUS, nearest, on_sphere

_HEIGHT_FACTOR = 100.0  # So 100 m of height count as 10 km.
_STATIONS = 16
_NEAR, _FAR = 0.5, 3.0  # in usual distances between stations. No station at all weighs as much as a far one.
_HALF_KNOWN = 2.0  # A station with so many cases has half the weight.
_MOST_TRIED = 2_000  # stations that are left out in turn
_DONORS = 4


def as_points(known: Array, wanted: Array) -> tuple[Array, Array]:
    """From ``(place, 3)``: latitude, longitude and height. Heights count only if both sides have some."""
    has_heights = not np.isnan(known[:, 2]).all() and not np.isnan(wanted[:, 2]).all()
    usual = float(np.nanmean(known[:, 2])) if has_heights else 0.0

    def points(places: Array) -> Array:
        height = np.nan_to_num(places[:, 2], nan=usual) * has_heights
        direction = on_sphere(places[:, 0], places[:, 1])
        return np.column_stack([direction, height * _HEIGHT_FACTOR / EARTH_RADIUS])

    return points(known), points(wanted)


def borrowed_bias(known: Array, bias: Array, cases: Array, wanted: Array) -> Array:
    """``(wanted, 2)``: the bias at some points, and the part of its variance that this accounts for.

    It counts as far as stations that are left out in turn show it to help.
    """
    found, is_used = np.zeros((len(wanted), 2)), (cases > 0) & ~np.isnan(known).any(axis=1)
    is_placed = ~np.isnan(wanted).any(axis=1)
    if is_used.sum() < 2 or not is_placed.any():
        return found
    order = np.flatnonzero(is_used)[np.lexsort(known[is_used].T)]
    known, bias, sureness = known[order], bias[order], (cases / (cases + _HALF_KNOWN))[order]

    def around(distance: Array, number: Array) -> tuple[Array, Array]:
        """The weighted mean bias of each place's neighbours, and the part of the weight that they have."""
        weight = sureness[number] / (distance + _NEAR) ** 2
        total = weight.sum(axis=1) + 1 / (_FAR + _NEAR) ** 2
        return np.sum(weight * bias[number], axis=1) / total, weight.sum(axis=1) / total

    tried = evenly(len(order), _MOST_TRIED)
    distance, number = nearest(known, known[tried], _STATIONS + 1)
    is_own = number == tried[:, None]
    spacing = np.median(distance[:, 1]) + 1e-12
    guess, _ = around(np.where(is_own, np.inf, distance / spacing), number)

    losses = np.array([np.abs(bias[tried] - each * guess)[None] for each in trust.TRIED])
    everywhere = np.ones((1, len(tried)))
    (weight,) = trust.best_weight(
        losses, everywhere, TimeOrder.of(np.cumsum(everywhere, axis=1), everywhere > 0)
    )
    left = np.abs(bias[tried] - weight * guess).sum() / (losses[0].sum() + 1e-300)
    distance, number = nearest(known, wanted[is_placed], _STATIONS)
    mean, nearness = around(distance / spacing, number)
    found[is_placed] = np.column_stack([weight * mean, nearness * (1 - left**2) * (weight > 0)])
    return found


def donors(known: Array, wanted: Array) -> tuple[Array, Array]:
    """``(wanted, donor)``: the nearest known points, and weights that vary smoothly with the place."""
    usable = np.flatnonzero(~np.isnan(known).any(axis=1))
    distance, number = nearest(known[usable], np.nan_to_num(wanted), _DONORS + 1)
    weight = distance[:, -1:] - distance + 1e-12
    return usable[number[:, :_DONORS]], weight[:, :_DONORS] / weight[:, :_DONORS].sum(axis=1, keepdims=True)
