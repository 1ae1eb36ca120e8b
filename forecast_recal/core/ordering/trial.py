"""Trying each coupling on held-out runs, by the totals, peaks and steps of its members."""

from typing import NamedTuple

import numpy as np
from scipy.special import logit

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics import scores
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.samples import evenly, midpoint_levels
from forecast_recal.core.numerics.threads import batches, run
from forecast_recal.core.ordering import coupling
from forecast_recal.core.ordering.coupling import Coupling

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

_FAR_DATES = 0.8  # A run takes its paths from this share of the dates, the furthest from its own.
_BATCH = 1000  # cases whose members stay in cache
_SITE, _LEAD = 1, 2  # axes


class Runs(NamedTuple):
    """Some training runs, ``(run, site, lead)``. Sites that are neighbours stand side by side."""

    location: Array  # of each case's held-out logistic forecast, on the latent scale
    scale: Array
    observation: Array
    raw: Array  # (..., member): latent; NaN where the members have no order
    issue: Array  # (run,)


def losses(runs: Runs, paths: Array, date_issues: Array, bounds: Bounds) -> Array:
    """The log loss of each of the `CANDIDATES`, for ``paths: (site, lead, path)`` on the given dates.

    The products along the leads and across the sites count as much, together, as the single cases.
    """
    is_scored = ~np.isnan(runs.location + runs.observation)
    has_order = (np.fmax.reduce(runs.raw, axis=3) > np.fmin.reduce(runs.raw, axis=3)).any()
    found = np.array([np.inf if each.raw_share and not has_order else 0.0 for each in CANDIDATES])
    axes = [axis for axis in (_SITE, _LEAD) if (is_scored.sum(axis=axis) > 1).any()]
    if not axes or len(date_issues) < 2:
        return found

    count = coupling.USUAL_MEMBERS
    latent = runs.location[..., None] + runs.scale[..., None] * logit(midpoint_levels(count))
    quantiles = bounds.from_latent(latent)[is_scored]
    raw = coupling.repeated(runs.raw[is_scored], count)
    chosen = _far_paths(runs.issue, date_issues, paths.shape[2], count)
    past = np.moveaxis(paths[..., chosen], 2, 0)[is_scored]
    raw, past = run(coupling.standardised, [raw, past])
    observation, scored = np.where(is_scored, runs.observation, np.nan), np.flatnonzero(is_scored)

    def loss(number: int) -> float:
        members = np.full(latent.shape, np.nan)
        for part in batches(len(scored), _BATCH):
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


def best(losses: Array) -> Array:
    """The fields of the best of the `CANDIDATES`. Rounding settles ties alike in any units."""
    return np.array(CANDIDATES[np.argmin(np.round(losses - losses.min(), 6))])


def _far_paths(issue: Array, date_issues: Array, paths: int, count: int) -> Array:
    """``(run, member)``. The dates near a run's own would tell it its errors. Drawn paths fill up."""
    dates = len(date_issues)
    distance = np.abs(issue[:, None] - date_issues)
    far = np.argsort(-distance, axis=1, kind="stable")[:, : int(_FAR_DATES * dates)]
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
