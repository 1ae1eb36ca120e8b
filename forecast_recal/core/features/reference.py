"""What is typical of each group's training cases, and the cases as seen against that."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from forecast_recal.core.arrays import ROUNDING, Array, Rows, take_rows
from forecast_recal.core.cases import Cases
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.numerics import masked
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored

_OWN_BIAS_CASES = 5  # A series with fewer has the bias of its group.
_LEAST_ERROR = 1e-6  # of the observations' deviation, for a perfect forecast
_LEAST_LEVEL_SPREAD = 1e-3  # in typical errors, for a forecast that never varies


@dataclass(frozen=True)
class Reference(StageArrays):
    """The centres and units of a group's inputs, on the model's scale."""

    level_mean: Array = stored()  # of the ensemble means
    level_spread: Array = stored()
    level_range: Array = stored("range_end")
    typical_spread: Array = stored()
    typical_error: Array = stored()
    covariate_mean: Array = stored("covariate_column")
    covariate_spread: Array = stored("covariate_column")  # infinite for one that never varies
    neighbour_mean: Array = stored("neighbour_column")  # of its excess over the ensemble mean
    neighbour_spread: Array = stored("neighbour_column")


@dataclass(frozen=True)
class Features:
    """Cases as a model sees them. Every step reads its inputs here."""

    cases: Cases
    ensembles: Ensembles
    reference: Reference
    spec: ModelSpec

    @classmethod
    def of_training(cls, cases: Cases, ensembles: Ensembles, spec: ModelSpec) -> "Features":
        """Training cases against their own reference."""
        return cls(cases, ensembles, _measure(cases, ensembles, spec.series), spec)

    def take(self, rows: Rows) -> "Features":
        """Each group's own ``rows: (group, row)``."""
        return Features(self.cases.take(rows), self.ensembles.take(rows), self.reference, self.spec)

    @cached_property
    def observed(self) -> Array:
        """``(group, case)``: the observations, on the model's scale."""
        return self.ensembles.on_model_scale(self.cases.observation)

    @cached_property
    def censored(self) -> Array:
        """``(group, case)``: −1 for an observation on the lower bound, 1 on the upper, else 0."""
        bounds = self.spec.model_bounds
        latent, (low, high) = bounds.to_latent(self.cases.observation), bounds.edges
        return np.asarray((latent >= high) * 1.0 - (latent <= low))

    @property
    def unit(self) -> Array:
        """``(group, 1)``: the typical error."""
        return self.reference.typical_error[:, None]

    @cached_property
    def level(self) -> Array:
        """The ensemble mean, held to its training range, in standard deviations from its mean."""
        reference = self.reference
        held = np.clip(self.ensembles.mean, reference.level_range[:, :1], reference.level_range[:, 1:])
        return np.asarray((held - reference.level_mean[:, None]) / reference.level_spread[:, None])

    @cached_property
    def covariates(self) -> Array:
        """``(group, column, case)``, in standard deviations from their mean."""
        centred = self.cases.covariates.transpose(0, 2, 1) - self.reference.covariate_mean[..., None]
        return np.asarray(centred / self.reference.covariate_spread[..., None])

    @property
    def neighbours(self) -> Array:
        """Likewise, how far the forecasts for other leads exceed this one."""
        centred = _neighbour_excess(self.cases, self.ensembles) - self.reference.neighbour_mean[..., None]
        spread = self.reference.neighbour_spread[..., None]
        return np.where(np.isinf(spread), 0.0, centred / spread)  # The first lead misses no earlier one.


def _measure(cases: Cases, ensembles: Ensembles, series: int) -> Reference:
    present, observed = cases.present, ensembles.on_model_scale(cases.observation)
    unit = _typical_error(observed - ensembles.mean, cases, series)
    unit = np.maximum(unit, _LEAST_ERROR * masked.deviation(observed, present) + 1e-300)
    typical_spread = masked.mean(ensembles.spread, present & (ensembles.spread > ROUNDING * unit[:, None]))

    column_mean, column_spread = _moments(cases.covariates.transpose(0, 2, 1), present)
    neighbour_mean, neighbour_spread = _robust_moments(_neighbour_excess(cases, ensembles), present)
    return Reference(
        level_mean=masked.mean(ensembles.mean, present),
        level_spread=np.maximum(masked.deviation(ensembles.mean, present), _LEAST_LEVEL_SPREAD * unit),
        level_range=masked.extremes(ensembles.mean, present),
        typical_spread=np.where(typical_spread > 0, typical_spread, unit),
        typical_error=unit,
        covariate_mean=column_mean,
        covariate_spread=column_spread,
        neighbour_mean=neighbour_mean,
        neighbour_spread=neighbour_spread,
    )


def _typical_error(error: Array, cases: Cases, count: int) -> Array:
    """The mean size of the errors about their series' own bias, with the largest held down."""
    bias = masked.medians_by(error, cases.series, cases.present, count)
    is_long = masked.totals_by(1.0, cases.series, cases.present, count) >= _OWN_BIAS_CASES
    bias = np.where(is_long, bias, masked.median(error, cases.present)[:, None])
    return masked.winsorised_mean(np.abs(error - take_rows(bias, cases.series)), cases.present)


def _moments(columns: Array, present: Array) -> tuple[Array, Array]:
    """Of ``columns: (group, column, case)``. One that never varies has an infinite spread."""
    known = present[:, None] & ~np.isnan(columns)
    mean, spread = masked.mean(columns, known), masked.deviation(columns, known)
    return mean, np.where(spread > ROUNDING * np.abs(mean), spread, np.inf)


def _robust_moments(columns: Array, present: Array) -> tuple[Array, Array]:
    """Likewise for columns that were not screened."""
    known = present[:, None] & ~np.isnan(columns)
    centre = np.nan_to_num(masked.median(columns, known))
    spread = masked.winsorised_mean(np.abs(columns - centre[..., None]), known)
    return centre, np.where(spread > ROUNDING * np.abs(centre), spread, np.inf)


def _neighbour_excess(cases: Cases, ensembles: Ensembles) -> Array:
    own = ensembles.mean * ensembles.size + ensembles.centre
    return np.asarray((cases.neighbours.transpose(0, 2, 1) - own[:, None]) / ensembles.size[:, None])
