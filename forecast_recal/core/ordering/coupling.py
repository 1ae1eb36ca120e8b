"""Ordering quantiles into members, so that each member is a trajectory.

By the raw members, it is ensemble copula coupling (Schefzik et al. 2013, doi:10.1214/13-STS443). By past
errors, it is a Schaake shuffle (Clark et al. 2004, Journal of Hydrometeorology 5, 243–262).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from forecast_recal.core.arrays import Array, take_rows
from forecast_recal.core.numerics.samples import mean_and_spread, midpoint_levels, uniforms

USUAL_MEMBERS = 50  # for which a smoothing is chosen

_TIE_BREAK = 1e-6  # the weight that past errors always have


class Coupling(NamedTuple):
    """How a model turns quantiles into members."""

    raw_share: float  # of the raw members in the template. Past errors have the rest.
    smoothing: float  # how far members go from the template's ranks to its values

    def members(self, quantiles: Array, raw: Array, past: Array) -> Array:
        """From ascending ``quantiles: (case, member)``, and `standardised` latent members and past errors.

        A rank moves in steps where the template moves a little, so exact quantiles make a member jitter. The
        template's values do not, but they are spread less evenly. That costs more the fewer they are, so
        fewer members are smoothed less.
        """
        count = quantiles.shape[1]
        template = (1 - self.raw_share + _TIE_BREAK) * past
        if self.raw_share:
            template += self.raw_share * raw
        # Members that share a path stay in one order, in every case.
        order = np.argsort(template + _TIE_BREAK**2 * np.arange(count))
        if smoothing := self.smoothing * min(count / USUAL_MEMBERS, 1) ** 0.5:
            quantiles = _toward(quantiles, take_rows(template, order), smoothing)
        members = np.empty_like(quantiles)
        np.put_along_axis(members, order, quantiles, axis=1)
        return members


def standardised(values: Array) -> Array:
    """Each row with a mean of zero and a deviation of one. What is missing, or never varies, is zero."""
    lowest = np.fmin.reduce(values, axis=1, keepdims=True)
    values = (values - lowest).astype(float, copy=False)  # Equal values become exact zeros.
    mean, spread = mean_and_spread(values)
    values -= mean[:, None]
    values /= spread[:, None] + 1e-300
    values[np.isnan(values)] = 0
    return values


def _toward(quantiles: Array, template: Array, share: float) -> Array:
    """The quantiles at levels that go a `share` of the way to those of the ascending normal `template`."""
    count = quantiles.shape[1]
    exact, standard = ndtri(midpoint_levels(count)), standardised(template)
    wanted = np.where(standard.any(axis=1, keepdims=True), standard * exact.std(), exact)
    position = np.interp(exact + share * (wanted - exact), exact, np.arange(count))
    below = position.astype(np.intp)
    low = take_rows(quantiles, below)
    high = take_rows(quantiles, np.minimum(below + 1, count - 1))
    return np.asarray(low + (position - below) * (high - low))


def couple(quantiles: Array, template: Array, keys: Array) -> Array:
    """Give ascending ``quantiles: (case, member)`` the rank order of a template of the same shape.

    Ties, and the places of missing template values, are drawn from each case's uint64 key.
    """
    order, ordered = np.argsort(template), np.sort(template)
    if (rows := np.flatnonzero(~(ordered[:, 1:] > ordered[:, :-1]).all(axis=1))).size:
        noise, missing = uniforms(keys[rows], template.shape[1]), np.isnan(template[rows])
        count = (~missing).sum(axis=1, keepdims=True)
        drawn = np.take_along_axis(ordered[rows], (noise[:, ::-1] * count).astype(int), axis=1)
        order[rows] = np.lexsort((noise, np.where(missing, np.nan_to_num(drawn), template[rows])))
    members = np.empty_like(quantiles)
    np.put_along_axis(members, order, quantiles, axis=1)
    return members


def repeated(members: Array, count: int) -> Array:
    """The raw members, repeated or cut to `count`."""
    return members[:, np.arange(count) % members.shape[1]]


def is_sorted(members: Array) -> Array:
    """Which cases' ``members: (..., member)`` ascend or descend, as quantiles do."""
    steps = np.diff(members)
    return np.asarray(~(steps < 0).any(axis=-1) | ~(steps > 0).any(axis=-1))


def with_order(members: Array, *, may_be_sorted: bool) -> Array:
    """NaN for sorted quantiles, which say nothing of trajectories."""
    return np.where(is_sorted(members)[..., None], np.nan, members) if may_be_sorted else members
