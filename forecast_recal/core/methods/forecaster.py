"""JOINED

From a forecast to its recalibrated quantiles, rung by rung.

The last guard: a forecast that is not finite, or out of all proportion, gives way to the rung below.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from forecast_recal.core import tracking, trust, validation
from forecast_recal.core.arrays import Array
from forecast_recal.core.calibration import Calibration, Uncalibrated
from forecast_recal.core.cases import Cases
from forecast_recal.core.features import raw
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.features.recent import Recent
from forecast_recal.core.local.model import LocalForecast, RegressionFit
from forecast_recal.core.network import inputs
from forecast_recal.core.network.inputs import Local
from forecast_recal.core.network.model import NetworkStage
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.samples import LEVEL_ROUNDING
from forecast_recal.core.numerics.threads import batches, run
from forecast_recal.core.results import Issued
from forecast_recal.core.similar import model as similar_model
from forecast_recal.core.similar.expected import OwnErrors
from forecast_recal.core.similar.model import SimilarErrors
from forecast_recal.core.spec import Constants, ModelSpec
from forecast_recal.core.tracking import Adjustment

_BATCH = 768  # cases whose intermediate results stay in cache


class _Steps(NamedTuple):
    """On the latent scale."""

    quantiles: list[Array]  # (group, case, level): the whole forecast after each rung, lowest first
    location: Array  # (group, case): see `Uncalibrated`
    scale: Array


@dataclass(frozen=True)
class StepForecaster:
    """The rungs that some groups have. They have the second or the third, or both."""

    spec: ModelSpec
    record_range: Array  # (group, 2): of the training's forecasts and observations
    similar: tuple[SimilarErrors, OwnErrors] | None
    local: RegressionFit | None
    network: NetworkStage | None
    calibration: Calibration | None

    def quantiles(self, cases: Cases, levels: Array) -> Issued:
        """The quantiles of `distribution` at ascending levels."""
        grid, ends = atom_levels(self.spec.constants)
        cells, repeat = np.unique(np.searchsorted(ends, levels - LEVEL_ROUNDING), return_inverse=True)
        issued = self._issued(cases, grid[cells])
        return issued._replace(values=issued.values[..., repeat])

    def distribution(self, cases: Cases) -> tuple[Issued, Array]:
        """Atoms on a grid of levels, and their weights."""
        grid, ends = atom_levels(self.spec.constants)
        return self._issued(cases, grid), np.diff(ends, prepend=0.0)

    def candidates(self, cases: Cases, levels: Array) -> Array:
        """See `tracking.candidates.stack`."""
        probed = np.union1d(levels, inputs.PROBES)

        def of_batch(rows: slice) -> Array:
            batch = cases.select(slice(None), rows)
            top = self._calibrated(batch, Ensembles.latent(batch, self.spec), probed)
            return tracking.stack(top[..., np.searchsorted(probed, levels)], batch, levels, self.spec)

        return np.concatenate(run(of_batch, batches(cases.present.shape[1], _BATCH)), axis=2)

    def _issued(self, cases: Cases, levels: Array) -> Issued:
        probed = np.unique(np.concatenate([levels, inputs.PROBES, tracking.PROBES, GUARD_PROBES]))
        wanted = np.searchsorted(probed, levels)

        def of_batch(rows: slice) -> Issued:
            latent, is_replaced = self._guarded(cases.select(slice(None), rows), probed)
            return Issued(self.spec.model_bounds.from_latent(latent[..., wanted]), is_replaced)

        parts = run(of_batch, batches(cases.present.shape[1], _BATCH))
        return Issued(*(np.concatenate(each, axis=1) for each in zip(*parts, strict=True)))

    def _guarded(self, cases: Cases, levels: Array) -> tuple[Array, Array]:
        """The top of the ladder, after any tracking and the guard."""
        spec, latent = self.spec, Ensembles.latent(cases, self.spec)

        def from_the_top() -> Iterator[Array]:
            calibrated = self._calibrated(cases, latent, levels)
            if spec.tracking is not None:
                stacked = tracking.stack(calibrated, cases, levels, spec)
                tracked = np.searchsorted(levels, tracking.PROBES)
                yield Adjustment.of(cases.adjustment).apply(stacked, tracked, spec.tracking)
            yield calibrated
            yield from reversed(self._rungs(cases, latent, levels).quantiles)
            yield raw.quantiles(latent.ordered, np.zeros(latent.mean.shape), levels)

        limits = _limits(_plausible(cases, latent, spec), self.record_range)
        probes = np.searchsorted(levels, GUARD_PROBES)
        return highest_sound(from_the_top(), probes, limits, spec.model_bounds)

    def _calibrated(self, cases: Cases, latent: Ensembles, levels: Array) -> Array:
        """The top of the ladder, after any calibration, as latent ``(group, case, level)``."""
        if self.calibration is None:
            return self._rungs(cases, latent, levels).quantiles[-1]
        rungs = self._rungs(cases, latent, validation.LEVELS)
        top = rungs.quantiles[-1].reshape(-1, len(validation.LEVELS))
        forecasts = Uncalibrated(top, rungs.location.ravel(), rungs.scale.ravel(), latent.spread.ravel())
        bounds, shape = self.spec.model_bounds, (*latent.mean.shape, len(levels))
        calibrated = self.calibration.quantiles(forecasts, levels, self.spec).reshape(shape)
        before = forecasts.curves(bounds).at(np.tile(logit(levels), (len(top), 1))).reshape(shape)
        return held_in(calibrated, before, cases.members, self.record_range, bounds)

    def _rungs(self, cases: Cases, latent: Ensembles, levels: Array) -> _Steps:
        spec, expected, local = self.spec, None, None
        similar, own_errors = self.similar or (None, None)
        if similar and own_errors:
            level = self.local.held_level(cases, latent, spec) if self.local else latent.mean
            expected = similar.formulas.expect(own_errors, cases, latent, level, spec)
        if self.local is not None:
            local = self.local.forecast(cases, latent, expected, levels, spec)

        if expected is not None:
            location, scale = expected.location, raw.SCALE_PER_SIZE * expected.full_size
        else:
            assert local is not None
            location, scale = local.anchor.on_latent_scale(local.features.ensembles)
        rungs = [raw.with_scale(latent, scale, levels, spec)]

        if similar and expected and similar.share:
            points = similar_model.points(similar.formulas, expected, cases, latent)
            share = similar.share_of(latent, local.distance if local else 0.0, spec)
            quantiles = similar.quantiles(points, expected, levels, spec)
            rungs.append(trust.toward(rungs[-1], quantiles, share))
        if local is not None:
            quantiles = local.features.ensembles.to_latent(local.quantiles)
            rungs.append(trust.toward(rungs[-1], quantiles, local.share))
            location, own_scale = local.anchor.on_latent_scale(local.features.ensembles)
            scale = own_scale + (1 - local.share) * (scale - own_scale)
        if local is not None and self.network is not None:
            rungs.append(_corrected(self.network, rungs[-1], local, levels))
        return _Steps(rungs, location, scale)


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
    features, anchor = local.features, local.anchor
    quantiles = features.ensembles.from_latent(below)
    probes = quantiles[..., np.searchsorted(levels, inputs.PROBES)]
    start = Local.of(probes, anchor.scale, local.share * anchor.covariate_shift)
    return features.ensembles.to_latent(network.correct(quantiles, features, start, local.distance))


def atom_levels(constants: Constants) -> tuple[Array, Array]:
    """The level of each atom of a distribution, and the upper end of the levels that it stands for."""
    tail, steps = np.array(constants.grid_tail), constants.grid_steps
    levels = np.concatenate([tail, np.arange(1, steps) / steps, 1 - tail[::-1]])
    return levels, np.append((levels[1:] + levels[:-1]) / 2, 1.0)


GUARD_PROBES = np.array([0.01, 0.99])  # the levels by which a forecast is judged, whichever are issued

_WIDTHS = 10.0  # by which they may pass all that the record and the raw forecast span
_ROUNDING = 1e-6  # for a record that spans nothing


def _limits(members: Array, record_range: Array, widths: float = _WIDTHS) -> Array:
    """``(group, case, 2)``, from ``record_range: (group, 2)``. Without a record, any finite value passes."""
    low = np.minimum(np.fmin.reduce(members, axis=2), record_range[:, :1])
    high = np.maximum(np.fmax.reduce(members, axis=2), record_range[:, 1:])
    reach = widths * (high - low) + _ROUNDING * (1 + np.abs(high))
    return np.stack([low - reach, high + reach], axis=2)


def held_in(calibrated: Array, before: Array, members: Array, record_range: Array, bounds: Bounds) -> Array:
    """Latent quantiles, which the calibration takes at most half a width beyond the record and the members.

    Its tails come from a few surprises, mostly of narrow forecasts. They say little of a wide forecast's.
    """
    ends = _limits(members, record_range, widths=0.5)
    is_inside = (ends > bounds.lower) & (ends < bounds.upper)
    low, high = np.split(np.where(is_inside, bounds.to_latent(ends), [-np.inf, np.inf]), 2, axis=2)
    return np.asarray(np.clip(calibrated, np.minimum(before, low), np.maximum(before, high)))


def highest_sound(
    rungs: Iterator[Array], probes: Array, limits: Array, bounds: Bounds
) -> tuple[Array, Array]:
    """Each case's quantiles from its highest sound rung, and which cases needed one below the top.

    The `rungs` are latent quantiles, ``(group, case, level)``, highest first. The last is taken as sound.
    `probes` gives the positions of the `GUARD_PROBES` among the levels.
    """

    def is_unsound(quantiles: Array) -> Array:
        low, high = np.moveaxis(bounds.from_latent(quantiles[..., probes]), 2, 0)
        is_far = (low < limits[..., 0]) | (high > limits[..., 1])
        return np.asarray(is_far | ~np.isfinite(quantiles.sum(axis=2)))

    chosen = next(rungs)
    is_replaced = unsound = is_unsound(chosen)
    while unsound.any() and (below := next(rungs, None)) is not None:
        chosen = np.where(unsound[..., None], below, chosen)
        unsound = is_unsound(chosen)
    return chosen, is_replaced
