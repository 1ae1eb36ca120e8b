"""Paths of errors for a training that has fewer dates than a forecast has members.

Five dates would give a sum over sites five values. So further paths are drawn from a normal distribution in
which leads move together as they did at all sites, and sites as they did at all leads. The draws are fixed,
and the same for all sites, so each site's paths can be worked out alone.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.samples import scramble, uniforms
from forecast_recal.core.stage_arrays import StageArrays, stored

_MOST_FIELDS = 200  # pairs of a lead and a date, whose errors show how sites move together
_LEVEL = 0.9  # of a total, at which the doubt about the common swings is matched


@dataclass(frozen=True)
class Dependence(StageArrays):
    """What all sites show together. It takes standardised logistic ``errors: (site, lead, date)``."""

    centre: Array = stored("path_lead")  # of each lead's `_bounded` errors
    spread: Array = stored("path_lead")
    lead_mixing: Array = stored("path_lead", "mixed_lead")  # the root of the correlations between leads
    swing: Array = stored()  # the variance of a further error that all sites share

    @classmethod
    def of(cls, errors: Array) -> "Dependence":
        """From all sites, or a sample of them."""
        sites, leads, dates = errors.shape
        by_lead = _bounded(errors).swapaxes(0, 1).reshape(leads, -1)
        is_known = ~np.isnan(by_lead)
        centre, spread = masked.mean(by_lead, is_known), masked.deviation(by_lead, is_known) + 1e-9
        standard = np.nan_to_num((by_lead - centre[:, None]) / spread[:, None])
        standard /= np.sqrt(np.maximum(is_known.sum(axis=1, keepdims=True), 1))
        variances, axes = np.linalg.eigh(standard @ standard.T)
        mixing = axes * np.sqrt(np.maximum(variances, 0)) @ axes.T

        loadings = _loadings((_bounded(errors) - centre[:, None]) / spread[:, None])
        shared = (np.sum(loadings.sum(axis=0) ** 2) - np.sum(loadings**2)) / sites**2
        return cls(centre, spread, mixing, np.minimum(np.abs(shared) * (_doubt(dates) - 1), 1))

    def paths(self, errors: Array, site: Array, count: int) -> Array:
        """``(site, lead, path)``: the dates' own, and `count` more. `site` has a number for each."""
        own = (_bounded(errors) - self.centre[:, None]) / self.spread[:, None]
        loadings, leads = _loadings(own), len(self.centre)
        common = np.random.default_rng(0).standard_normal((1 + loadings.shape[1], leads * count))
        alone = ndtri(uniforms(scramble(site.astype(np.uint64)), leads * count))
        left = np.maximum(1 - np.sum(loadings**2, axis=1, keepdims=True), 0)
        drawn = np.sqrt(self.swing) * common[0] + loadings @ common[1:] + np.sqrt(left) * alone
        drawn = self.lead_mixing @ drawn.reshape(len(own), leads, count) / np.sqrt(1 + self.swing)
        return np.concatenate([own, drawn], axis=2)


def _bounded(errors: Array) -> Array:
    """Each error's level in its forecast, from −1 to 1. So one spike does not decide what moves together."""
    return np.asarray(np.tanh(errors / 2))


def _loadings(standard: Array) -> Array:
    """``(site, field)``: each row's squares sum to one at most.

    Small errors, such as those of an item that never sold, say little of what a site moves with. What they
    leave of the variance is the site's alone.
    """
    fields = standard.reshape(len(standard), -1)
    fields = fields[:, np.random.default_rng(0).permutation(fields.shape[1])[:_MOST_FIELDS]]
    known = np.sum(~np.isnan(fields), axis=1, keepdims=True)
    squares = np.nansum(fields**2, axis=1, keepdims=True)
    return np.asarray(np.nan_to_num(fields) / np.sqrt(np.maximum(squares, np.maximum(known, 1))))


def _doubt(dates: int) -> float:
    """The factor on the variance that sites share, since few dates show little of it.

    It is that of Student's prediction interval. Runs overlap, so only every second date counts as new.
    """
    independent = max((dates + 1) / 2, 2)
    widening = stdtrit(independent - 1, _LEVEL) / ndtri(_LEVEL)
    return float(widening**2 * (independent + 1) / (independent - 1))
