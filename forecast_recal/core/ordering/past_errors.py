"""The past errors that order members. A path is those of one date, over all leads and sites."""

from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.special import ndtri, stdtrit

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.samples import scramble, uniforms
from forecast_recal.core.stage_arrays import StageArrays, stored

MOST_DATES = 400  # whose errors a model keeps. Each adds to its file.
AMPLE_PATHS = 200  # A record with fewer dates gets drawn ones too.

_HOPS = (0.382, 0.618, 0.146, 0.854)  # to another date, as shares of the record. They follow no period.
_MOST_FIELDS = 200  # pairs of a lead and a date, whose errors show how sites move together
_LEVEL = 0.9  # of a total, at which the doubt about the common swings is matched


def completed(errors: Array) -> Array:
    """``errors: (..., site, date)``, in which a site takes what it lacks from another, on the same date."""
    for power in range((errors.shape[-2] - 1).bit_length()):
        errors = np.where(np.isnan(errors), np.roll(errors, 2**power, axis=-2), errors)
    return errors


def normal_scores(values: Array) -> Array:
    """Normal quantiles in the order of the values, along the last axis. NaN stays."""
    ranks = np.argsort(np.argsort(values, kind="stable"))
    count = np.maximum(np.sum(~np.isnan(values), axis=-1, keepdims=True), 1)
    return np.where(np.isnan(values), np.nan, ndtri((ranks + 0.5) / count))


def paths_for(count: int, dates: int) -> int:
    """Among how many paths `count` members choose. They take drawn ones only if the `dates` are too few."""
    return dates * ceil(count / dates)


def draw(errors: Array, series: Array, time_keys: Array, count: int) -> Array:
    """`count` of the ``errors: (series, path)`` for each case.

    The paths depend on the issue time alone, so every lead, site and variable of a run takes the same ones.
    """
    paths = errors.shape[1]
    start = (time_keys % np.uint64(paths)).astype(np.int64)
    around = np.arange(2 * paths) % paths
    chosen = around.take(start[:, None] + np.arange(count) * paths // count)
    drawn = errors[series[:, None], chosen]
    for hop in _HOPS:  # Series that lack the same date take the same other one.
        case, member = np.divmod(np.flatnonzero(np.isnan(drawn)), count)
        if not case.size:
            break
        other = (chosen[case, member] + int(hop * paths)) % paths
        drawn[case, member] = errors[series[case], other]
    return np.asarray(drawn, float)


@dataclass(frozen=True)
class Dependence(StageArrays):
    """What draws paths for a training that has fewer dates than a forecast has members.

    Five dates would give a sum over sites five values. So further paths are drawn from a normal distribution
    in which leads move together as they did at all sites, and sites as they did at all leads. The draws are
    fixed, and the same for all sites, so each site's paths can be worked out alone. It takes standardised
    logistic ``errors: (site, lead, date)``.
    """

    centre: Array = stored("path_lead")  # of each lead's `_bounded` errors
    spread: Array = stored("path_lead")
    lead_mixing: Array = stored("path_lead", "mixed_lead")  # the root of the correlations between leads
    swing: Array = stored()  # the variance of a further error that all sites share

    @classmethod
    def of(cls, errors: Array) -> "Dependence":
        """From all sites, or a sample of them."""
        (sites, leads, dates), bounded = errors.shape, _bounded(errors)
        by_lead = bounded.swapaxes(0, 1).reshape(leads, -1)
        is_known = ~np.isnan(by_lead)
        centre, spread = masked.mean(by_lead, is_known), masked.deviation(by_lead, is_known) + 1e-9
        standard = np.nan_to_num((by_lead - centre[:, None]) / spread[:, None])
        standard /= np.sqrt(np.maximum(is_known.sum(axis=1, keepdims=True), 1))
        variances, axes = np.linalg.eigh(standard @ standard.T)
        mixing = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T

        # The loadings too must have no mean. It would pass for a swing that all sites share.
        size = _sizes((bounded - centre[:, None]) / spread[:, None])
        centre = masked.mean(by_lead, is_known / np.repeat(size, dates))
        loadings = _loadings((bounded - centre[:, None]) / spread[:, None])
        shared = (np.sum(loadings.sum(axis=0) ** 2) - np.sum(loadings**2)) / sites**2
        return cls(centre, spread, mixing, np.minimum(np.abs(shared) * (_doubt(dates) - 1), 1))

    def paths(self, errors: Array, site: Array, count: int) -> Array:
        """``(site, lead, path)``: the dates' own, and `count` more. `site` has a number for each."""
        own = (_bounded(errors) - self.centre[:, None]) / self.spread[:, None]
        loadings = _loadings(own)
        fields, leads = loadings.shape[1], len(self.centre)
        draws = self.lead_mixing @ np.random.default_rng(0).standard_normal((1 + fields, leads, count))
        # Every path is as rough as any other. Else a rough one would have a high total of skewed values.
        draws /= np.sqrt(np.mean(draws**2, axis=0)) + 1e-300
        alone = ndtri(uniforms(scramble(site.astype(np.uint64)), leads * count)).reshape(-1, leads, count)
        left = np.maximum(1 - np.sum(loadings**2, axis=1), 0)

        drawn = np.sqrt(self.swing) * draws[0] + np.tensordot(loadings, draws[1:], axes=1)
        drawn += np.sqrt(left)[:, None, None] * (self.lead_mixing @ alone)
        drawn /= np.sqrt(1 + self.swing)
        return np.concatenate([own, drawn], axis=2)


def _bounded(errors: Array) -> Array:
    """Each error's level in its forecast, from −1 to 1. So one spike does not decide what moves together."""
    return np.asarray(np.tanh(errors / 2))


def _loadings(standard: Array) -> Array:
    """``(site, field)``: each row's squares sum to one at most."""
    fields = standard.reshape(len(standard), -1)
    fields = fields[:, np.random.default_rng(0).permutation(fields.shape[1])[:_MOST_FIELDS]]
    known = np.maximum(np.sum(~np.isnan(fields), axis=1), 1)
    return np.asarray(np.nan_to_num(fields) / (_sizes(fields) * np.sqrt(known))[:, None])


def _sizes(standard: Array) -> Array:
    """Of each site's errors, and at least one.

    Small errors, such as those of an item that never sold, say little of what a site moves with. What they
    leave of the variance is the site's alone.
    """
    squares = standard.reshape(len(standard), -1) ** 2
    return np.asarray(np.sqrt(np.maximum(masked.mean(squares, ~np.isnan(squares)), 1)))


def _doubt(dates: int) -> float:
    """The factor on the variance that sites share, since few dates show little of it.

    It is that of Student's prediction interval. Runs overlap, so only every second date counts as new.
    """
    independent = max((dates + 1) / 2, 2)
    widening = stdtrit(independent - 1, _LEVEL) / ndtri(_LEVEL)
    return float(widening**2 * (independent + 1) / (independent - 1))
