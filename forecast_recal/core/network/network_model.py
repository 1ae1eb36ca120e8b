"""What the network sees of a case, and the correction that a fitted one gives its forecast."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forecast_recal.core import trust
from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.features import terms
from forecast_recal.core.features.reference import Features
from forecast_recal.core.network import layers
from forecast_recal.core.network.layers import Network
from forecast_recal.core.numerics.folds import FOLDS
from forecast_recal.core.numerics.threads import batches, run
from forecast_recal.core.regression.design import SPREAD_FLOOR, recent_families, waves
from forecast_recal.core.spec import ModelSpec, Term
from forecast_recal.core.stage_arrays import StageArrays, stored

WIDTH_PROBES = np.array([0.125, 0.475, 0.525, 0.875])  # the levels that give a forecast its median and width

_PROBED_WIDTH = 2.3  # between the outer probes, in standard deviations of a normal distribution
_LEAST_WIDTH = 0.05  # as a share of the regression's scale
_MEMBER_LEVELS = (0.1, 0.5, 0.9)  # They show the ensemble's skew.
_REACH = 3.5  # standard deviations, at which an input is clipped
_ROUNDING = 1e-5  # Variation below this share of an input's size, or of one, is not real.
_MOST_EMBEDDED = 1000  # sites or leads. More have too few cases each to learn an embedding from.


def network_terms(spec: ModelSpec) -> tuple[Term, ...]:
    """Most count in each group's own units, and the open ones in those of the data."""
    columns = range(len(spec.columns))
    inputs = [
        Term("level"),
        Term("log_spread", (SPREAD_FLOOR,)),
        *(Term("member_quantile", (level,)) for level in _MEMBER_LEVELS),
        *(Term("source", (number,)) for number in spec.compared_sources),
        *waves("season", [1, 2]),
        *waves("issue_hour", [1]),
        *waves("valid_hour", [1]),
        *(Term("weekday", (day,)) for day in range(7)),
        *(Term("neighbour", (column,)) for column in range(spec.neighbours)),
        *(Term("covariate", (column,)) for column in columns),
        *(term for family in recent_families(spec) for term in family.terms),
    ]
    if spec.lead_count > 1:
        inputs.append(Term("log_lead"))
    if spec.group_count > 1:
        inputs += [Term("open_level"), Term("log_typical_error")]
        inputs += [Term("open_covariate", (column,)) for column in columns]
    return tuple(inputs)


class Local(NamedTuple):
    """The forecast of each case after step 3, ``(group, case)``, on the model's scale."""

    median: Array
    width: Array  # about a standard deviation
    covariate_shift: Array  # what the covariates added to its location

    @classmethod
    def of(cls, probed: Array, scale: Array, covariate_shift: Array) -> "Local":
        """From its quantiles at the `WIDTH_PROBES`, and its regression."""
        width = np.maximum((probed[..., 3] - probed[..., 0]) / _PROBED_WIDTH, _LEAST_WIDTH * scale)
        return cls((probed[..., 1] + probed[..., 2]) / 2, width, covariate_shift)

    def standardise(self, values: Array) -> Array:
        """``values: (group, case, level)``, in widths from the median."""
        return np.asarray((values - self.median[..., None]) / self.width[..., None])


def network_inputs(features: Features, local: Local) -> Array:
    """``(group, case, input)``: the terms, and last the local width. NaN where missing."""
    named = terms.evaluate(features.spec.shared_terms, features).transpose(0, 2, 1)
    return np.concatenate([named, np.log(local.width / features.unit)[..., None]], axis=2)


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
        given = network_inputs(features, local)
        weight = trust.faded(np.atleast_1d(self.shared_weight), distance)
        weight *= np.maximum(1 - np.isnan(given) @ self.input_reliance, 0)
        outputs = self._outputs(given.reshape(weight.size, -1), features.cases.place.reshape(-1, 2))
        standard = floats(local.standardise(quantiles)).reshape(weight.size, -1)
        outputs[:, layers.SHIFT] -= (local.covariate_shift / local.width).ravel()  # It learns them afresh.
        change = (layers.corrected(standard, outputs) - standard).reshape(quantiles.shape)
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


def network_sizes(spec: ModelSpec) -> dict[str, int]:
    """The lengths of the axes of a `NetworkStage`."""
    inputs = len(spec.shared_terms) + 1
    sites, leads = (each if 1 < each <= _MOST_EMBEDDED else 0 for each in (spec.site_count, spec.lead_count))
    return {
        "shared_input": inputs,
        "network": FOLDS,
        "known_site": sites + 1,
        "known_lead": leads + 1,
        "embedding_item": layers.EMBEDDING,
        "network_input": inputs + 2 * layers.EMBEDDING + 1,
        "network_unit": layers.HIDDEN + layers.OUTPUTS,
        "hidden_unit": layers.HIDDEN,
        "network_output": layers.OUTPUTS,
    }
