"""The gradient of one network's loss on a batch, by back-propagation through `layers.forward`."""

import math
from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import LEAD, SITE
from forecast_recal.core.compiled.blas import product
from forecast_recal.core.compiled.kernels import inner
from forecast_recal.core.network import loss
from forecast_recal.core.network.layers import (
    EMBEDDING,
    HIDDEN,
    LIMITS,
    LOWER,
    OUTPUTS,
    SHIFT,
    UPPER,
    Network,
    embedding_rows,
)
from forecast_recal.core.network.loss import LEVELS, Ends
from forecast_recal.core.network.training_sample import NetworkSample

_EMBEDDED = 2 * EMBEDDING  # inputs, which stand before the constant


class Weights(NamedTuple):
    """Those of one network, or their gradient, as the kernels take them."""

    embedding: Array  # the sites' rows, and then the leads'
    input_weight: Array
    output_weight: Array  # (output, hidden unit), so that loops run along its rows

    @classmethod
    def of(cls, networks: Network, k: int) -> "Weights":
        embedding = np.concatenate([networks.site_embedding[k], networks.lead_embedding[k]])
        return cls(embedding, networks.input_weight[k], networks.output_weight[k].T.copy())

    def write(self, networks: Network, k: int) -> None:
        """The reverse of `of`."""
        sites = networks.site_embedding.shape[1]
        networks.site_embedding[k], networks.lead_embedding[k] = np.split(self.embedding, [sites])
        networks.input_weight[k], networks.output_weight[k] = self.input_weight, self.output_weight.T


class Examples(NamedTuple):
    """Cases as one network sees them, ``(..., item)``. See `NetworkSample`."""

    extended: Array  # the inputs, room for the embeddings, and a constant
    place: Array  # the site's row in `Weights.embedding`, and the lead's
    quantiles: Array
    shift: Array
    outcome: Array

    @classmethod
    def of(cls, sample: NetworkSample, networks: Network, k: int, rows: Array) -> "Examples":
        """Those in some `rows` of a sample, for network k."""
        given, weight = sample.sample_inputs.take(rows, axis=0), networks.input_weight
        extended = np.ones((*rows.shape, weight.shape[1]), weight.dtype)
        extended[..., : given.shape[-1]] = given
        place, sites = sample.sample_place.take(rows, axis=0), networks.site_embedding
        site = embedding_rows(sites, place[..., SITE])
        lead = embedding_rows(networks.lead_embedding, place[..., LEAD]) + sites.shape[1]
        own = rows * sample.sample_shift.shape[1] + k  # in the flattened tables of all networks
        quantiles = sample.sample_quantiles.take(rows, axis=0) * sample.sample_stretch.take(own)[..., None]
        return cls(
            extended,
            np.stack([site, lead], axis=-1).astype(np.uint32),
            quantiles.astype(weight.dtype, copy=False),
            sample.sample_shift.take(own).astype(float),
            sample.sample_outcome.take(rows, axis=0),
        )


@inner
def add(
    weights: Weights, examples: Examples, batch: int, ends: Ends, units: Array, gradient: Weights
) -> None:
    """Of the mean loss on one `batch` of the `examples`, to a `gradient` that is zero.

    ``units: (case, unit)`` is room for the units' values, and then for the loss's slopes in them.
    """
    extended, place = examples.extended[batch], examples.place[batch]
    _fill_embedded(weights.embedding, place, extended)
    product(extended, weights.input_weight, units)
    _add_hidden(weights.output_weight, units)
    _to_slopes(examples.quantiles[batch], examples.shift[batch], examples.outcome[batch], ends, units)
    _back_through_hidden(weights.output_weight, units, gradient.output_weight)
    product(extended.T, units, gradient.input_weight)
    _back_to_embedding(weights.input_weight, units, place, gradient.embedding)


@inner
def _fill_embedded(embedding: Array, place: Array, extended: Array) -> None:
    first = extended.shape[1] - 1 - _EMBEDDED
    for i in range(len(place)):
        for k in range(_EMBEDDED):
            extended[i, first + k] = embedding[place[i, k // EMBEDDING], k % EMBEDDING]


@inner
def _add_hidden(output_weight: Array, units: Array) -> None:
    """Apply the ReLU, and add the hidden units' part to the linear path."""
    for i in range(len(units)):
        shift = lower = upper = zero = np.float32(0)
        for h in range(HIDDEN):
            value = units[i, h] = units[i, h] if units[i, h] > zero else zero
            shift += value * output_weight[SHIFT, h]
            lower += value * output_weight[LOWER, h]
            upper += value * output_weight[UPPER, h]
        units[i, HIDDEN + SHIFT] += shift
        units[i, HIDDEN + LOWER] += lower
        units[i, HIDDEN + UPPER] += upper


@inner
def _to_slopes(quantiles: Array, start: Array, outcome: Array, ends: Ends, units: Array) -> None:
    """Replace each case's three totals by the mean loss's slopes in them."""
    part = 1 / quantiles.size
    for i in range(len(units)):
        shift, by_shift = _limited(units[i, HIDDEN + SHIFT], LIMITS[SHIFT])
        log_lower, by_lower = _limited(units[i, HIDDEN + LOWER], LIMITS[LOWER])
        log_upper, by_upper = _limited(units[i, HIDDEN + UPPER], LIMITS[UPPER])
        lower_factor, upper_factor = math.exp(log_lower), math.exp(log_upper)
        in_lower = in_upper = in_shift = 0.0
        for k in range(len(LEVELS)):
            is_lower = quantiles[i, k] < 0
            stretched = quantiles[i, k] * (lower_factor if is_lower else upper_factor)
            _, slope = loss.of_quantile(stretched + start[i] + shift, LEVELS[k], outcome[i], ends)
            in_shift += slope
            in_lower += slope * stretched * is_lower
            in_upper += slope * stretched * (not is_lower)
        units[i, HIDDEN + SHIFT] = in_shift * by_shift * part
        units[i, HIDDEN + LOWER] = in_lower * by_lower * part
        units[i, HIDDEN + UPPER] = in_upper * by_upper * part


@inner
def _limited(total: float, limit: float) -> tuple[float, float]:
    """``limit * tanh(total / limit)``, and its derivative. The exponential is much quicker than tanh."""
    share = 1 - 2 / (math.exp(total * (2 / limit)) + 1)
    return limit * share, 1 - share * share


@inner
def _back_through_hidden(output_weight: Array, units: Array, gradient: Array) -> None:
    """Replace the hidden units' values by the slopes in them."""
    zero = np.float32(0)
    for i in range(len(units)):
        shift, lower, upper = units[i, HIDDEN + SHIFT], units[i, HIDDEN + LOWER], units[i, HIDDEN + UPPER]
        for h in range(HIDDEN):
            value = units[i, h]
            gradient[SHIFT, h] += value * shift
            gradient[LOWER, h] += value * lower
            gradient[UPPER, h] += value * upper
            slope = shift * output_weight[SHIFT, h] + lower * output_weight[LOWER, h]
            slope += upper * output_weight[UPPER, h]
            units[i, h] = slope if value > zero else zero


@inner
def _back_to_embedding(input_weight: Array, slopes: Array, place: Array, gradient: Array) -> None:
    first = len(input_weight) - 1 - _EMBEDDED
    for k in range(_EMBEDDED):
        for i in range(len(slopes)):
            total = np.float32(0)
            for unit in range(HIDDEN + OUTPUTS):
                total += slopes[i, unit] * input_weight[first + k, unit]
            gradient[place[i, k // EMBEDDING], k % EMBEDDING] += total
