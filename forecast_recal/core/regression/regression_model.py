"""A fitted regression, and the distribution that it gives a case."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from forecast_recal.core.arrays import Array, Rows, floats, take_rows
from forecast_recal.core.compiled import compiled
from forecast_recal.core.features import terms
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.features.reference import Features, Reference
from forecast_recal.core.numerics.samples import GOLDEN
from forecast_recal.core.regression import logistic, pooling
from forecast_recal.core.regression.design import LOCATION, SCALE
from forecast_recal.core.stage_arrays import StageArrays, stored

_FIRST_SHARE = 0.3  # where the even sequence of imputed levels starts
_END_LEVEL = 1e-6  # the furthest that is imputed


class Logistic(NamedTuple):
    """The regression's distribution for each case, ``(group, case)``, on the model's scale."""

    location: Array
    scale: Array
    covariate_shift: Array  # what the covariates added to the location

    def take(self, rows: Rows) -> "Logistic":
        """Each group's own ``rows: (group, row)``."""
        return Logistic(*(take_rows(each, rows) for each in self))

    def at(self, standard: Array) -> Array:
        """``(group, case, level)``: the values that have these standardised errors."""
        return np.asarray(self.location[..., None] + self.scale[..., None] * standard)

    def on_latent_scale(self, ensembles: Ensembles) -> tuple[Array, Array]:
        """The location and the scale, from the model's scale of these `ensembles`."""
        return ensembles.centre + ensembles.size * self.location, ensembles.size * self.scale

    def residuals(self, features: Features) -> Array:
        """Standardised errors. A censored one is imputed from the distribution beyond the bound."""
        standard: Array = (features.observed - self.location) / self.scale
        where = np.nonzero(features.censored)
        side, share = features.censored[where], (where[1] * GOLDEN + _FIRST_SHARE) % 1
        beyond = expit(-side * standard[where]) * share
        standard[where] = -side * logit(np.clip(beyond, _END_LEVEL, 1 - _END_LEVEL))
        return standard


@dataclass(frozen=True)
class Coefficients(StageArrays):
    """Coefficients of standardised terms, and the limits within which the training supports them."""

    coefficient: Array = stored("side", "anchor_term")  # of the shift in typical errors, and of the log scale
    covariate_part: Array = stored("anchor_term")  # how the covariates changed those of the shift
    term_range: Array = stored("anchor_term", "range_end")
    total_range: Array = stored("side", "range_end")

    def distribution(self, values: Array, offsets: Array, features: Features) -> Logistic:
        """Apply it to standardised terms, ``values: (group, term, case)``."""
        ensembles, limit = features.ensembles, features.spec.constants.log_scale_limit
        totals = weighted_totals(values, self.coefficient, self.term_range)
        totals = np.clip(totals, self.total_range[..., :1], self.total_range[..., 1:])

        location = ensembles.mean + features.unit * (totals[:, LOCATION] + offsets[:, LOCATION])
        scale = features.unit * np.exp(np.clip(totals[:, SCALE] + offsets[:, SCALE], -limit, limit))
        of_covariates = weighted_totals(values, self.covariate_part[:, None], self.term_range)[:, 0]
        return Logistic(location, scale, features.unit * of_covariates)


@dataclass(frozen=True)
class Regression(StageArrays):
    """All that is kept of a fitted regression."""

    reference: Reference
    coefficients: Coefficients
    term_centre: Array = stored("anchor_term")
    term_spread: Array = stored("anchor_term")
    missing_variance: Array = stored("anchor_term")  # what a missing term adds, in squared typical errors
    unit_effect: Array = stored("effect_item", "pooled_effect")

    @cached_property
    def used(self) -> Array:
        """The positions of the terms that some group uses. Only those are worked out."""
        fitted = self.coefficients
        return np.flatnonzero(fitted.coefficient.any(axis=(0, 1)) | fitted.covariate_part.any(axis=0))

    def predict(self, features: Features) -> Logistic:
        return self.of_terms(self.standardised_terms(features), features)

    def standardised_terms(self, features: Features) -> Array:
        """``(group, term, case)``, for those that are `used`; NaN where missing."""
        used = self.used
        values = terms.evaluate([features.spec.terms[k] for k in used], features)
        values -= self.term_centre[:, used, None]
        values /= self.term_spread[:, used, None]
        return values

    def of_terms(self, values: Array, features: Features) -> Logistic:
        """The distribution for the `standardised_terms`, which it overwrites."""
        fitted, used = self.coefficients, self.used
        missing = np.isnan(values)
        values[missing] = 0
        of_used = fitted.coefficient[..., used], fitted.covariate_part[:, used], fitted.term_range[:, used]
        offsets = pooling.look_up(self.unit_effect, features.cases.units, features.spec.factors)
        found = Coefficients(*of_used, fitted.total_range).distribution(values, offsets, features)
        # What a missing member, covariate or reading would have told goes back into the uncertainty.
        untold = np.sum(
            np.broadcast_to(self.missing_variance[:, used, None], missing.shape), 1, where=missing
        )
        for k, doubt in terms.doubts(features.spec.terms, features).items():
            slope = fitted.coefficient[:, LOCATION, k, None]
            # A reading beyond the training may be a flood or a fault. What is not followed of it is doubt.
            reading = values[:, used == k].sum(axis=1)
            held_back = reading - np.clip(reading, *fitted.term_range[:, k].T[..., None])
            untold += slope**2 * ((doubt / self.term_spread[:, k, None]) ** 2 + held_back**2)
        scale = np.hypot(found.scale, features.unit * np.sqrt(untold / logistic.VARIANCE))
        return found._replace(scale=scale)


def weighted_totals(values: Array, coefficient: Array, term_range: Array) -> Array:
    """``(group, side, case)``: the sums of the terms, each held to its range, times their coefficients."""
    totals = np.zeros((*coefficient.shape[:2], values.shape[2]))
    _add_terms(floats(values), floats(coefficient), floats(term_range), totals)
    return totals


@compiled
def _add_terms(values: Array, coefficient: Array, term_range: Array, totals: Array) -> None:
    groups, size, cases = values.shape
    for g in range(groups):
        for side in range(coefficient.shape[1]):
            for j in range(size):
                factor, low, high = coefficient[g, side, j], term_range[g, j, 0], term_range[g, j, 1]
                if factor == 0:
                    continue
                for i in range(cases):
                    totals[g, side, i] += factor * min(max(values[g, j, i], low), high)
