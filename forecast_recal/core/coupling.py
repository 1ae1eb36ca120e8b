"""Ordering quantiles into members, so that each member is a trajectory.

By the raw members, it is ensemble copula coupling (Schefzik et al. 2013, doi:10.1214/13-STS443). By past
errors, it is a Schaake shuffle (Clark et al. 2004, Journal of Hydrometeorology 5, 243–262).
"""

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.samples import uniforms

_HOPS = (0.382, 0.618, 0.146, 0.854)  # to another date, as shares of the record. They follow no period.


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


def ensemble_template(members: Array, count: int) -> Array:
    """The raw members, repeated or cut to `count`."""
    return members[:, np.arange(count) % members.shape[1]]


def history_template(residuals: Array, group: Array, unit: Array, time_keys: Array, count: int) -> Array:
    """`count` of the ``residuals: (group, date, unit)`` for each case; NaN for the unit −1.

    The dates depend on the issue time alone, so every lead and site of one issue takes the same ones.
    """
    dates = residuals.shape[1]
    start = (time_keys % np.uint64(dates)).astype(np.int64)
    chosen = (start[:, None] + np.arange(count) * dates // count) % dates
    template = residuals[group[:, None], chosen, unit[:, None]]
    for hop in _HOPS:  # Groups that lack the same date take the same other one.
        case, member = np.nonzero(np.isnan(template))
        other = (chosen[case, member] + int(hop * dates)) % dates
        template[case, member] = residuals[group[case], other, unit[case]]
    return np.where(unit[:, None] >= 0, template, np.nan)
