"""A fitted network, and the correction that it gives a local forecast."""

from dataclasses import dataclass

import numpy as np

from forecast_recal.core import trust
from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.features.reference import Features
from forecast_recal.core.network import inputs, layers
from forecast_recal.core.network.inputs import Local
from forecast_recal.core.network.layers import Network
from forecast_recal.core.numerics.folds import FOLDS
from forecast_recal.core.numerics.threads import batches, run
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import StageArrays, stored

_REACH = 3.5  # standard deviations, at which an input is clipped
_ROUNDING = 1e-5  # Variation below this share of an input's size, or of one, is not real.
_MOST_EMBEDDED = 1000  # sites or leads. More have too few cases each to learn an embedding from.


@dataclass(frozen=True)
class Scaling(StageArrays):
    """What standardises the network's inputs, and holds them to the range of the training."""

    input_centre: Array = stored("shared_input", dtype=np.float32)
    input_factor: Array = stored("shared_input", dtype=np.float32)  # zero for one that never varied
    input_range: Array = stored("shared_input", "range_end", dtype=np.float32)

    @classmethod
    def of(cls, values: Array) -> "Scaling":
        """From ``values: (case, input)``."""

        def measure(column: Array) -> list[float]:
            known = column[~np.isnan(column)].astype(float)
            known = known if len(known) else np.zeros(1)
            centre, spread = known.mean(), known.std()
            factor = 1 / spread if spread > max(_ROUNDING * abs(centre), 1e-12) else 0.0
            ends = (np.array([known.min(), known.max()]) - centre) * factor
            return [centre, factor, *np.clip(ends, -_REACH, _REACH)]

        table = np.array(run(lambda k: measure(values[:, k].copy()), range(values.shape[1])), np.float32)
        return cls(table[:, 0], table[:, 1], table[:, 2:])

    def apply(self, values: Array) -> Array:
        """A missing input counts as average."""
        standard: Array = (values.astype(np.float32) - self.input_centre) * self.input_factor
        standard[np.isnan(standard)] = 0
        return np.clip(standard, *self.input_range.T, out=standard)


@dataclass(frozen=True)
class NetworkStage(StageArrays):
    """One for a whole model, so its arrays have no axis of groups."""

    scaling: Scaling
    networks: Network
    shared_weight: Array = stored()
    input_reliance: Array = stored("shared_input")  # the share of that weight which a case without it loses

    def correct(self, quantiles: Array, features: Features, local: Local, distance: Array) -> Array:
        """Move the local ``quantiles: (group, case, level)`` toward the networks'.

        `distance` is how far each case lies beyond the levels that its group has seen.
        """
        given = inputs.evaluate(features, local)
        weight = trust.faded(np.atleast_1d(self.shared_weight), distance)
        weight *= np.maximum(1 - np.isnan(given) @ self.input_reliance, 0)
        outputs = self._outputs(given.reshape(weight.size, -1), features.cases.place.reshape(-1, 2))
        standard = floats(local.standardise(quantiles)).reshape(weight.size, -1)
        moved, _ = layers.corrected(standard, floats(local.undo).ravel(), outputs)
        change = (moved - standard).reshape(quantiles.shape)
        return np.asarray(quantiles + (weight * local.width)[..., None] * change)

    def _outputs(self, given: Array, place: Array) -> Array:
        """The networks' mean. In double precision, so that a case gets the same result in any batch."""
        values, rows = floats(self.scaling.apply(given)), layers.embedding_rows(self.networks, place)
        outputs, count = np.zeros((len(values), layers.OUTPUTS)), len(self.networks.input_weight)
        for k in range(count):
            weights = tuple(map(floats, self.networks.one(k)))
            for part in batches(len(values), layers.BATCH):
                outputs[part] += layers.forward(weights, values[part], rows[part])[0] / count
        return outputs


def sizes(spec: ModelSpec) -> dict[str, int]:
    """The lengths of the axes of a `NetworkStage`."""
    count = len(spec.shared_terms) + 1
    sites, leads = (each if 1 < each <= _MOST_EMBEDDED else 0 for each in (spec.site_count, spec.lead_count))
    return {"shared_input": count, **layers.sizes(FOLDS, count, sites, leads)}
