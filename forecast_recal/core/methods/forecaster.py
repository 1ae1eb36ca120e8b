"""From a forecast to its recalibrated quantiles: the steps, the calibration, any tracking, and the guard.

The guard replaces a forecast that is not finite, or out of all proportion, by that of an earlier step.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forecast_recal.core import tracking, trust, validation
from forecast_recal.core.arrays import FLOAT32_ERROR, Array
from forecast_recal.core.calibration import Calibration, Uncalibrated
from forecast_recal.core.cases import Cases
from forecast_recal.core.features import ensembles
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.features.recent import Recent
from forecast_recal.core.group_fit import LocalFit, LocalForecast
from forecast_recal.core.network import network_model
from forecast_recal.core.network.network_model import Local, NetworkStage
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.samples import LEVEL_ROUNDING
from forecast_recal.core.results import Issued
from forecast_recal.core.similar import similar_errors
from forecast_recal.core.similar.expected import OwnErrors
from forecast_recal.core.similar.similar_errors import SimilarErrors
from forecast_recal.core.spec import Constants, ModelSpec
from forecast_recal.core.tracking import Adjustment

GUARD_PROBES = np.array([0.01, 0.99])  # the levels by which a forecast is judged, whichever are issued
_WIDTHS = 10.0  # by which they may pass all that the record and the raw forecast span
_CALIBRATION_WIDTHS = 0.5  # by which the calibration may take a quantile past that


class _Steps(NamedTuple):
    """On the latent scale."""

    quantiles: list[Array]  # (group, case, level): the whole forecast after each step, lowest first
    location: Array  # (group, case): see `Uncalibrated`
    scale: Array


@dataclass(frozen=True)
class StepForecaster:
    """The steps that some groups have. They have the second or the third, or both."""

    spec: ModelSpec
    record_range: Array  # (group, 2): of the training's forecasts and observations
    similar: tuple[SimilarErrors, OwnErrors] | None
    local: LocalFit | None
    network: NetworkStage | None
    calibration: Calibration | None

    def quantiles(self, cases: Cases, levels: Array) -> Issued:
        """The quantiles of `distribution` at ascending levels."""
        grid, weights = atom_levels(self.spec.constants)
        cells = np.searchsorted(np.cumsum(weights)[:-1], levels - LEVEL_ROUNDING)
        cells, repeat = np.unique(cells, return_inverse=True)
        issued = self._issued(cases, grid[cells])
        return issued._replace(values=issued.values[..., repeat])

    def distribution(self, cases: Cases) -> tuple[Issued, Array]:
        """Atoms on a grid of levels, and their weights."""
        grid, weights = atom_levels(self.spec.constants)
        return self._issued(cases, grid), weights

    def candidates(self, cases: Cases, levels: Array) -> Array:
        """See `tracking.stack`."""
        probed = np.union1d(levels, network_model.WIDTH_PROBES)
        own = self._calibrated(cases, Ensembles.latent(cases, self.spec), probed)
        return tracking.stack(own[..., np.searchsorted(probed, levels)], cases, levels, self.spec)

    def _issued(self, cases: Cases, levels: Array) -> Issued:
        probed = np.unique(
            np.concatenate([levels, network_model.WIDTH_PROBES, tracking.PROBES, GUARD_PROBES])
        )
        latent, is_replaced = self._guarded(cases, probed)
        if len(probed) > len(levels):
            latent = latent[..., np.searchsorted(probed, levels)]
        return Issued(self.spec.model_bounds.from_latent(latent, may_overwrite=True), is_replaced)

    def _guarded(self, cases: Cases, levels: Array) -> tuple[Array, Array]:
        """The last step, after any tracking and the guard."""
        spec, latent = self.spec, Ensembles.latent(cases, self.spec)

        def from_the_last() -> Iterator[Array]:
            calibrated = self._calibrated(cases, latent, levels)
            if spec.tracking is not None:
                stacked = tracking.stack(calibrated, cases, levels, spec)
                tracked = np.searchsorted(levels, tracking.PROBES)
                yield Adjustment.of(cases.adjustment).apply(stacked, tracked, spec.tracking)
            yield calibrated
            yield from reversed(self._steps(cases, latent, levels).quantiles)
            yield ensembles.between_members(latent.ordered, np.zeros(latent.mean.shape), levels)

        limits = _limits(_plausible(cases, latent, spec), self.record_range)
        probes = np.searchsorted(levels, GUARD_PROBES)
        return last_sound(from_the_last(), probes, limits, spec.model_bounds)

    def _calibrated(self, cases: Cases, latent: Ensembles, levels: Array) -> Array:
        """The last step, after any calibration, as latent ``(group, case, level)``."""
        if self.calibration is None:
            return self._steps(cases, latent, levels).quantiles[-1]
        steps = self._steps(cases, latent, validation.LEVELS)
        top = steps.quantiles[-1].reshape(-1, len(validation.LEVELS))
        forecasts = Uncalibrated(top, steps.location.ravel(), steps.scale.ravel(), latent.spread.ravel())
        calibrated = self.calibration.quantiles(forecasts, levels, self.spec)
        ends = _limits(cases.members, self.record_range, _CALIBRATION_WIDTHS).reshape(-1, 2)
        hold_in(calibrated, forecasts, levels, ends, self.spec.model_bounds)
        return calibrated.reshape(*latent.mean.shape, len(levels))

    def _steps(self, cases: Cases, latent: Ensembles, levels: Array) -> _Steps:
        spec, expected, local = self.spec, None, None
        similar, own_errors = self.similar or (None, None)
        if similar and own_errors:
            level = self.local.held_level(cases, latent, spec) if self.local else latent.mean
            expected = similar.formulas.expect(own_errors, cases, latent, level, spec)
        if self.local is not None:
            local = self.local.forecast(cases, latent, expected, levels, spec)

        if expected is not None:
            location, scale = expected.location, ensembles.SCALE_PER_SIZE * expected.full_size
        else:
            assert local is not None
            location, scale = local.logistic.on_latent_scale(local.features.ensembles)
        steps = [ensembles.raw_quantiles(latent, scale, levels, spec)]

        if similar and expected and similar.share:
            points = similar_errors.kernel_points(similar.formulas, expected, cases, latent)
            weight = similar.weight_of(latent, local.distance if local else 0.0, spec)
            quantiles = similar.quantiles(points, expected, levels, spec)
            steps.append(trust.toward(steps[-1], quantiles, weight))
        if local is not None:
            quantiles = local.features.ensembles.to_latent(local.quantiles)
            steps.append(trust.toward(steps[-1], quantiles, local.weight))
            location, own_scale = local.logistic.on_latent_scale(local.features.ensembles)
            scale = trust.between(scale, own_scale, local.weight)
        if local is not None and self.network is not None:
            steps.append(_corrected(self.network, steps[-1], local, levels))
        return _Steps(steps, location, scale)


def _plausible(cases: Cases, latent: Ensembles, spec: ModelSpec) -> Array:
    """The raw members, and the values that recent errors point to. So the guard lets a new level pass."""
    if spec.tracking is None:
        return cases.members
    recent = Recent.of(cases.recent)
    reach = np.max(np.abs(recent.error) + recent.size, axis=1)
    ends = spec.model_bounds.from_latent(latent.mean[..., None] + reach[..., None] * [-1, 1])
    return np.concatenate([cases.members, ends], axis=2)


def _corrected(network: NetworkStage, below: Array, local: LocalForecast, levels: Array) -> Array:
    """The network works on the model's scale."""
    features, logistic = local.features, local.logistic
    quantiles = features.ensembles.from_latent(below)
    probes = quantiles[..., np.searchsorted(levels, network_model.WIDTH_PROBES)]
    start = Local.of(probes, logistic.scale, local.weight * logistic.covariate_shift)
    return features.ensembles.to_latent(network.correct(quantiles, features, start, local.distance))


def atom_levels(constants: Constants) -> tuple[Array, Array]:
    """The level of each atom, and its weight: the share of the levels that are nearest to it."""
    tail, steps = np.array(constants.grid_tail), constants.grid_steps
    levels = np.concatenate([tail, np.arange(1, steps) / steps, 1 - tail[::-1]])
    return levels, np.diff((levels[1:] + levels[:-1]) / 2, prepend=0.0, append=1.0)


def _limits(members: Array, record_range: Array, widths: float = _WIDTHS) -> Array:
    """``(group, case, 2)``, from ``record_range: (group, 2)``. Without a record, any finite value passes."""
    low = np.minimum(np.fmin.reduce(members, axis=2), record_range[:, :1])
    high = np.maximum(np.fmax.reduce(members, axis=2), record_range[:, 1:])
    reach = widths * (high - low) + FLOAT32_ERROR * (1 + np.abs(high))  # The record may span nothing.
    return np.stack([low - reach, high + reach], axis=2)


def hold_in(calibrated: Array, before: Uncalibrated, levels: Array, ends: Array, bounds: Bounds) -> None:
    """Latent quantiles pass each case's `ends` only as far as they did before their calibration.

    Its tails come from a few surprises, mostly of narrow forecasts. They say little of a wide forecast's.
    """
    is_inside = (ends > bounds.lower) & (ends < bounds.upper)
    low, high = np.where(is_inside, bounds.to_latent(ends), [-np.inf, np.inf]).T
    rows = np.flatnonzero((calibrated[:, 0] < low) | (calibrated[:, -1] > high))
    earlier = Uncalibrated(*(each[rows] for each in before)).at(levels, bounds)
    lowest, highest = np.minimum(earlier, low[rows, None]), np.maximum(earlier, high[rows, None])
    calibrated[rows] = np.clip(calibrated[rows], lowest, highest)


def last_sound(steps: Iterator[Array], probes: Array, limits: Array, bounds: Bounds) -> tuple[Array, Array]:
    """Each case's quantiles from its last sound step, and which cases needed an earlier one.

    The `steps` are latent quantiles, ``(group, case, level)``, the last one first. The earliest is taken
    as sound. `probes` gives the positions of the `GUARD_PROBES` among the levels.
    """

    def is_unsound(quantiles: Array) -> Array:
        low, high = np.moveaxis(bounds.from_latent(quantiles[..., probes]), 2, 0)
        is_far = (low < limits[..., 0]) | (high > limits[..., 1])
        return np.asarray(is_far | ~np.isfinite(quantiles.sum(axis=2)))

    chosen = next(steps)
    is_replaced = unsound = is_unsound(chosen)
    while unsound.any() and (below := next(steps, None)) is not None:
        chosen = np.where(unsound[..., None], below, chosen)
        unsound = is_unsound(chosen)
    return chosen, is_replaced
