"""The fitted step, and the quantiles that it calls for."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.calibration.uncalibrated import Uncalibrated
from forecast_recal.core.features.reporting_threshold import ReportingThreshold
from forecast_recal.core.kernel import binned, landmarks
from forecast_recal.core.kernel.binned import Embedding, Grid
from forecast_recal.core.kernel.landmarks import Kernel
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored

PREFIX = "calibration_"  # of the names of its arrays and their axes, in a model
_BINS = 20  # of equal probability. Narrower ones in the tails would be ruled by single outcomes.
_REACH = 11.0  # the logit of the last level at which the outcomes' distribution is kept
GRID = Grid.of(_BINS, binned.KNOTS, _REACH)._replace(edges=np.linspace(0, 1, _BINS + 1))
# The lengths of the axes of a `Calibration`
SIZES = landmarks.sizes(landmarks.MOST_LANDMARKS, 1) | binned.SIZES | {"level_bin": _BINS, "side": 2}


@dataclass(frozen=True)
class Calibration(StageArrays):
    """Where outcomes fall in forecasts like a given one. One for a whole model, so its arrays have one row.

    See Jung, Kelen and Benczúr, A Nonparametric Distribution Regression Re-calibration Method.
    """

    kernel: Kernel
    embedding: Embedding  # of the logit of each outcome's level in its own forecast
    threshold: ReportingThreshold  # of all groups together
    # A smooth distribution has too many values just off a bound, and too few on it. Those within this many
    # scales of the lower or the upper bound go onto it.
    bound_reach: Array = stored("side")

    @classmethod
    def of_model(cls, arrays: Mapping[str, Array]) -> "Calibration | None":
        """None for a model that lacks the step, or had no cases for it."""
        if np.isnan(arrays.get(PREFIX + "median_distance", np.nan)).all():
            return None
        return cls.from_arrays({name: arrays[PREFIX + name][:1] for name in cls.slots()})

    def quantiles(self, forecasts: Uncalibrated, levels: Array, spec: ModelSpec) -> Array:
        """``(case, level)``, on the latent scale. The levels ascend."""
        similarity = self.kernel.at(forecasts.points(spec.model_bounds), spec.bandwidth)
        mass = _positive(self.embedding.regressed_mass(similarity))
        logits = self.embedding.quantiles_of(mass, GRID, levels)[0, 0]
        quantiles = forecasts.curves(spec.model_bounds).at(logits)
        for edge, reach, outward in zip(spec.model_bounds.edges, self.bound_reach[0], (-1, 1), strict=True):
            if reach:
                step = reach * forecasts.scale[:, None]
                quantiles += outward * step * (outward * (edge - quantiles) < step)
        return quantiles


def _positive(mass: Array) -> Array:
    """The bins' probabilities. The regression can thin a bin out, but never make its outcomes impossible."""
    change = mass * _BINS - 1
    kept = (1 + np.maximum(change, 0)) / (1 - np.minimum(change, 0))
    return np.asarray(kept / kept.sum(axis=-1, keepdims=True))
