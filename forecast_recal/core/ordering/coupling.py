"""Ordering quantiles into members, so that each member is a trajectory, and trying each way on held-out runs.

By the raw members, it is ensemble copula coupling (Schefzik et al. 2013, doi:10.1214/13-STS443). By past
errors, it is a Schaake shuffle (Clark et al. 2004, Journal of Hydrometeorology 5, 243–262).
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logit, ndtri

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics import scores
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.samples import USUAL_MEMBERS, evenly, midpoint_levels, uniforms
from forecast_recal.core.numerics.threads import BATCH_VALUES, batches, run

_TIE_BREAK = 1e-6  # the weight that past errors always have
_FAR_DATES = 0.8  # A run takes its paths from this share of the dates, the furthest from its own.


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
        smoothing = self.smoothing * min(count / USUAL_MEMBERS, 1) ** 0.5
        exact = ndtri(midpoint_levels(count))
        scores = standardised(template) if smoothing else floats(template)
        return _deal(floats(quantiles), order, scores, exact, exact.std(), float(smoothing))


def standardised(values: Array) -> Array:
    """Each row with a mean of zero and a deviation of one. What is missing, or never varies, is zero."""
    return _standardised(floats(values))


@compiled
def _standardised(values: Array) -> Array:
    out = np.empty(values.shape)
    for case in range(len(values)):
        row, first, count, total, squares = values[case], 0, 0.0, 0.0, 0.0
        while first < len(row) - 1 and np.isnan(row[first]):
            first += 1
        for k in range(len(row)):
            gap = out[case, k] = row[k] - row[first]  # Equal values become exact zeros.
            count += 0.0 if np.isnan(gap) else 1.0
            total += 0.0 if np.isnan(gap) else gap
            squares += 0.0 if np.isnan(gap) else gap * gap
        mean = total / count
        factor = 1 / (np.sqrt(squares / count - mean * mean) + 1e-300)
        for k in range(len(row)):
            standard = (out[case, k] - mean) * factor
            out[case, k] = 0.0 if np.isnan(standard) else standard
    return out


@compiled
def _deal(
    quantiles: Array, order: Array, template: Array, exact: Array, deviation: float, smoothing: float
) -> Array:
    """Each member's quantile, at a normal score that goes from its `exact` one toward the template's."""
    members, last = np.empty(quantiles.shape), len(exact) - 1
    for case in range(len(quantiles)):
        own, below = quantiles[case], 0
        varies = template[case, order[case, 0]] != template[case, order[case, last]]
        for rank, member in enumerate(order[case]):
            members[case, member] = own[rank]
            if smoothing and varies:
                score = exact[rank] + smoothing * (template[case, member] * deviation - exact[rank])
                while below < last and exact[below + 1] <= score:
                    below += 1
                above = min(below + 1, last)
                share = max(score - exact[below], 0.0) / (exact[above] - exact[below] + 1e-300)
                members[case, member] = own[below] + min(share, 1.0) * (own[above] - own[below])
    return members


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
    return members if count == members.shape[1] else members[:, np.arange(count) % members.shape[1]]


def is_sorted(members: Array) -> Array:
    """Which cases' ``members: (..., member)`` ascend or descend, as quantiles do."""
    steps = np.diff(members)
    return np.asarray(~(steps < 0).any(axis=-1) | ~(steps > 0).any(axis=-1))


def with_order(members: Array, *, may_be_sorted: bool) -> Array:
    """NaN for sorted quantiles, which say nothing of trajectories."""
    return np.where(is_sorted(members)[..., None], np.nan, members) if may_be_sorted else members


# Of those that do equally well, the first is taken. Only the past errors' part is ever smoothed, since raw
# members need not have the shape of the errors.
CANDIDATES = (
    Coupling(1.0, 0.0),
    Coupling(0.5, 0.0),
    Coupling(0.5, 0.5),
    Coupling(0.0, 0.0),
    Coupling(0.0, 0.5),
    Coupling(0.0, 1.0),
)


def trial_losses(held_out: Array, raw: Array, paths: Array, time_apart: Array, bounds: Bounds) -> Array:
    """The log loss of each of the `CANDIDATES`, by the totals, peaks and steps of its members.

    Those along the leads and across the sites count as much, together, as the single cases.

    Args:
        held_out: ``(3, run, site, lead)``: each case's latent logistic location and scale, and its
            observation. Sites that are neighbours stand side by side.
        raw: ``(run, site, lead, member)``, latent. NaN where the members have no order.
        paths: ``(site, lead, path)``.
        time_apart: ``(run, date)``: from each run to the dates of the paths.
        bounds: Those of the variable.
    """
    location, scale, observed = held_out
    is_scored = ~np.isnan(location + observed)
    has_order = (np.fmax.reduce(raw, axis=3) > np.fmin.reduce(raw, axis=3)).any()
    found = np.array([np.inf if each.raw_share and not has_order else 0.0 for each in CANDIDATES])
    axes = [axis for axis in (1, 2) if (is_scored.sum(axis=axis) > 1).any()]  # of the sites and the leads
    if not axes or time_apart.shape[1] < 2:
        return found

    count = USUAL_MEMBERS
    latent = location[..., None] + scale[..., None] * logit(midpoint_levels(count))
    quantiles = bounds.from_latent(latent)[is_scored]
    raw = repeated(raw[is_scored], count)
    chosen = _far_paths(time_apart, paths.shape[2], count)
    past = np.moveaxis(paths[..., chosen], 2, 0)[is_scored]
    raw, past = run(standardised, [raw, past])
    observation, scored = np.where(is_scored, observed, np.nan), np.flatnonzero(is_scored)

    def loss(number: int) -> float:
        members = np.full(latent.shape, np.nan)
        for part in batches(len(scored), BATCH_VALUES // count):
            ordered = CANDIDATES[number].members(quantiles[part], raw[part], past[part])
            members.reshape(-1, count)[scored[part]] = ordered
        products = [
            _log_crps(*pair)
            for axis in axes
            for pair in zip(_products(members, axis), _products(observation, axis), strict=True)
        ]
        return float(np.mean(products) + _log_crps(members, observation))

    tried = np.flatnonzero(np.isfinite(found))
    found[tried] = run(loss, tried.tolist())
    return found


def best_coupling(losses: Array) -> Array:
    """The fields of the best of the `CANDIDATES`. Rounding settles ties alike in any units."""
    return np.array(CANDIDATES[np.argmin(np.round(losses - losses.min(), 6))])


def _far_paths(time_apart: Array, paths: int, count: int) -> Array:
    """``(run, member)``. The dates near a run's own would tell it its errors. Drawn paths fill up."""
    dates = time_apart.shape[1]
    far = np.argsort(-time_apart, axis=1, kind="stable")[:, : int(_FAR_DATES * dates)]
    further = np.concatenate([far + start for start in range(0, paths, dates)], axis=1)
    usable = min(max(far.shape[1], count), further.shape[1])
    return further[:, np.resize(evenly(usable, count), count)]


def _products(values: Array, axis: int) -> list[Array]:
    """The total, the peak and the largest step along an axis, of the values that are not NaN."""
    peak = np.fmax.reduce(values, axis=axis)
    total = np.where(np.isnan(peak), np.nan, np.nansum(values, axis=axis))
    return [total, peak, np.fmax.reduce(np.abs(np.diff(values, axis=axis)), axis=axis)]


def _log_crps(members: Array, observation: Array) -> float:
    return float(np.log(np.nansum(scores.crps(members, observation)) + 1e-300))
