"""The first two versions of the local fit, in which each group has kernels. Nothing fits them any more.

The first, of the model formats 1 and 2, holds its own blend with the raw ensemble, so its step has the
whole weight. It also has its own ways to size a new series, and to treat a spread beyond the training's.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import YEARS, Cases
from forecast_recal.core.features.ensembles import Ensembles, between_members, raw_quantiles
from forecast_recal.core.features.reference import Features
from forecast_recal.core.group_fit import LocalFit, LocalForecast
from forecast_recal.core.kernel.embedding import Embedding, Kernel, Points
from forecast_recal.core.numerics.samples import member_quantiles, midpoint_levels
from forecast_recal.core.regression import logistic
from forecast_recal.core.regression.regression_model import Logistic
from forecast_recal.core.settings import Anchored
from forecast_recal.core.similar.expected import Expected
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored

_SMALLEST_LEVEL = 1e-6  # as a share of the smallest series'
_STRANGE_SPREAD = (1.5, 4.0)  # times the widest of the training, over which the terms of spread fade out
_OF_SPREAD = ("log_spread", "member")
_KERNEL_MEMBERS = 24  # Larger ensembles enter the kernel as this many quantiles.
_CONTEXT_LIMIT = 3.0  # on a covariate in the kernel, in standard deviations


@dataclass(frozen=True)
class Shape(StageArrays):
    """CKME on a group's standardised residuals. The kernel also compares the season and the covariates."""

    kernel: Kernel
    embedding: Embedding

    def embedded(self, features: Features, fitted: Logistic, levels: Array) -> Array:
        """``(group, target, case, level)``. The first target is the standardised residual."""
        spec, ensembles = features.spec, features.ensembles
        compared = midpoint_levels(min(ensembles.members.shape[2], _KERNEL_MEMBERS))
        shift = fitted.location - ensembles.mean - features.reference.level_mean[:, None]
        members = (member_quantiles(ensembles.ordered, compared) + shift[..., None]) / features.unit[
            ..., None
        ]
        angle = 2 * np.pi * np.nan_to_num(features.cases.calendar[..., YEARS, None])
        covariates = np.nan_to_num(features.covariates.transpose(0, 2, 1))
        covariates = np.clip(covariates, -_CONTEXT_LIMIT, _CONTEXT_LIMIT)
        context = np.concatenate([np.cos(angle), np.sin(angle), covariates], axis=2)
        points = Points(members, context * self.kernel.context_weight[:, None])
        grid = self.embedding.grid(spec.constants.knot_reach)
        return self.embedding.quantiles(self.kernel.at(points, spec.bandwidth), grid, levels)


@dataclass(frozen=True, kw_only=True)
class KernelFit(LocalFit):
    """The second version: the regression, with the shape that CKME gives its residuals."""

    shape: Shape

    def held_level(self, cases: Cases, latent: Ensembles, spec: ModelSpec) -> Array:
        return latent.mean

    def residuals(self, features: Features, fitted: Logistic, levels: Array) -> Array:
        return self.shape.embedded(features, fitted, levels)[:, 0]


@dataclass(frozen=True)
class BlendedRegression(LocalFit):
    """A blend of the raw ensemble and the regression."""

    # The smallest series' level and size, and the exponents below and above it. NaN if series are not sized.
    size_law: Array = stored("size_law_item")
    widest_spread: Array = stored()
    excess_share: Array = stored()  # of a spread beyond the widest, that goes into the distribution
    weight_raw: Array = stored()

    def forecast(
        self, cases: Cases, latent: Ensembles, expected: Expected | None, levels: Array, spec: ModelSpec
    ) -> LocalForecast:
        """See `LocalFit.forecast`."""
        features = Features(cases, self._sized(latent, cases.series), self.regression.reference, spec)
        ensembles, weight = features.ensembles, self.weight_raw[:, None]
        beyond = np.fmax(ensembles.spread / (self.widest_spread[:, None] + 1e-300), 1.0)
        trust_in_spread = np.interp(beyond, _STRANGE_SPREAD, [1, 0])
        fitted = self._logistic(features, trust_in_spread)

        members = raw_quantiles(ensembles, fitted.scale, levels, spec)
        quantiles = weight[..., None] * members + self._rest(features, fitted, members, levels)
        quantiles += (1 - weight[..., None]) * self._record_spread(ensembles, fitted.scale, levels)
        fitted = fitted._replace(covariate_shift=(1 - weight) * fitted.covariate_shift)
        return LocalForecast(
            features, fitted, quantiles, np.ones_like(fitted.scale), np.zeros_like(fitted.scale)
        )

    def _logistic(self, features: Features, trust_in_spread: Array) -> Logistic:
        values, ends = self.regression.standardised_terms(features), self.regression.coefficients.term_range
        for k, position in enumerate(self.regression.used):
            if features.spec.terms[position].name in _OF_SPREAD:
                values[:, k] = np.clip(values[:, k], *ends[:, position].T[..., None]) * trust_in_spread
        return self.regression.of_terms(values, features)

    def _rest(self, features: Features, fitted: Logistic, members: Array, levels: Array) -> Array:
        """The other parts of the blend, times their weights."""
        return np.asarray((1 - self.weight_raw[:, None, None]) * fitted.at(logit(levels)))

    def _sized(self, latent: Ensembles, series: Array) -> Ensembles:
        least, least_size, below, above = self.size_law.T[..., None]
        relative = np.maximum((np.abs(latent.mean) + np.nan_to_num(latent.spread)) / least, _SMALLEST_LEVEL)
        by_law = least_size * relative ** np.where(relative < 1, below, above)
        centre, size = self.sizes.of_cases(latent, series, by_law)
        return latent.sized(np.where(np.isnan(least), 0.0, centre), np.where(np.isnan(least), 1.0, size))

    def _record_spread(self, ensembles: Ensembles, scale: Array, levels: Array) -> Array:
        """The variance beyond the widest training spread, in the members' own shape."""
        spread = np.fmax(ensembles.spread, 1e-300)
        new = np.maximum(spread**2 - self.widest_spread[:, None] ** 2, 0) * self.excess_share[:, None] ** 2
        variance = logistic.VARIANCE * scale**2
        share = (np.sqrt(variance + new) - np.sqrt(variance)) / spread
        members = between_members(ensembles.ordered, np.zeros(scale.shape), levels)
        return np.asarray(share[..., None] * (members - ensembles.mean[..., None]))


@dataclass(frozen=True, kw_only=True)
class BlendedKernels(BlendedRegression):
    """A blend of the raw ensemble, the pooled residuals, and CKME on residuals and on observations."""

    shape: Shape
    fade: Array = stored("fade_item")  # the locations at which the embedding of observations fades in and out
    weight_pooled_residuals: Array = stored()
    weight_kernel_residuals: Array = stored()
    weight_kernel_observations: Array = stored()
    raw_widening: Array = stored()  # adds so many times the raw quantiles' distance from their median

    def _rest(self, features: Features, fitted: Logistic, members: Array, levels: Array) -> Array:
        spec, embedding = features.spec, self.shape.embedding
        residuals, observations = self.shape.embedded(features, fitted, levels).swapaxes(0, 1)
        grid = embedding.grid(spec.constants.knot_reach)
        position = np.interp(levels, grid.knots, np.arange(len(grid.knots)))
        below, values = np.minimum(position.astype(int), len(grid.knots) - 2), embedding.target_quantile[:, 0]
        values = values.astype(float)
        pooled = fitted.at((values[:, below] + (position - below) * np.diff(values)[:, below])[:, None])

        direct = features.reference.level_mean[:, None, None] + features.unit[..., None] * observations
        direct = pooled + self._inside(fitted.location)[..., None] * (direct - pooled)
        median = raw_quantiles(features.ensembles, fitted.scale, np.array([0.5]), spec)
        parts = (
            (self.weight_pooled_residuals, pooled),
            (self.weight_kernel_residuals, fitted.at(residuals)),
            (self.weight_kernel_observations, direct),
            (self.raw_widening, members - median),
        )
        return np.asarray(sum(weight[:, None, None] * part for weight, part in parts))

    def _inside(self, location: Array) -> Array:
        """One well inside the training locations, falling to zero at their ends."""
        lowest, low, high, highest = self.fade.T[..., None]
        rising, falling = 1.0 * (location >= low), 1.0 * (location < high)
        np.divide(location - lowest, low - lowest, out=rising, where=low > lowest)
        np.divide(highest - location, highest - high, out=falling, where=highest > high)
        return np.asarray(np.clip(np.minimum(rising, falling), 0, 1))


def blend_of(spec: ModelSpec) -> type[BlendedRegression]:
    """That of the spec's method."""
    return BlendedKernels if isinstance(spec.method, Anchored) else BlendedRegression
