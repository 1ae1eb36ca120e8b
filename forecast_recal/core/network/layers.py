"""JOINED

A small network for each fold: a hidden layer, a linear path, and embeddings of site and lead.

Each gives a shift, and a log stretch for each side of the median, of a forecast's standardised quantiles. The
design follows Rasp and Lerch (2018), doi:10.1175/MWR-D-18-0187.1.

The loss of the network: the pinball loss in the variable's own units, rounded off.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from forecast_recal.core import validation
from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled import compiled
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.samples import midpoint_levels
from forecast_recal.core.stage_arrays import StageArrays, stored

HIDDEN = 64
EMBEDDING = 3  # numbers for each site, and for each lead
OUTPUTS = 3
BATCH = 512  # cases whose layers stay in cache
SHIFT, LOWER, UPPER = range(OUTPUTS)

_LIMITS = (4.0, 1.5, 1.5)  # which the outputs approach and never pass

Weights = tuple[Array, ...]  # of one network, or their gradient, in the order of the fields of `Network`


@dataclass(frozen=True)
class Network(StageArrays):
    """The weights. Their first axis counts the networks. The last row of an embedding is for a new entry."""

    site_embedding: Array = stored("network", "known_site", "embedding_item", dtype=np.float32)
    lead_embedding: Array = stored("network", "known_lead", "embedding_item", dtype=np.float32)
    # From the inputs, the embeddings and a constant, to the hidden units and then straight to the outputs.
    input_weight: Array = stored("network", "network_input", "network_unit", dtype=np.float32)
    output_weight: Array = stored("network", "hidden_unit", "network_output", dtype=np.float32)

    def one(self, number: int) -> Weights:
        """That network alone."""
        return tuple(each[number] for each in self.to_arrays().values())

    @classmethod
    def joined(cls, networks: list[Weights]) -> "Network":
        """The reverse of `one`."""
        return cls(*map(np.stack, zip(*networks, strict=True)))


def layer_sizes(count: int, inputs: int, sites: int, leads: int) -> dict[str, int]:
    """The lengths of the axes of `count` networks, with embeddings for so many sites and leads."""
    return {
        "network": count,
        "known_site": sites + 1,
        "known_lead": leads + 1,
        "embedding_item": EMBEDDING,
        "network_input": inputs + 2 * EMBEDDING + 1,
        "network_unit": HIDDEN + OUTPUTS,
        "hidden_unit": HIDDEN,
        "network_output": OUTPUTS,
    }


def embedding_rows(networks: Network, place: Array) -> Array:
    """``(..., 2)``: those of each case's site and lead. One that is new, or has none, gets the last."""
    last = np.array([networks.site_embedding.shape[1], networks.lead_embedding.shape[1]]) - 1
    return np.where((place < 0) | (place > last), last, place)


@compiled
def forward(weights: Weights, inputs: Array, rows: Array) -> tuple[Array, Array, Array]:
    """For standardised ``inputs: (case, input)`` of the weights' type, and the cases' `embedding_rows`.

    Returns ``(case, output)``, and then the values of the first two layers, which `backward` needs.
    """
    sites, leads, input_weight, output_weight = weights
    cases, count = inputs.shape
    extended = np.empty((cases, len(input_weight)), inputs.dtype)
    for i in range(cases):
        for j in range(count):
            extended[i, j] = inputs[i, j]
        for j in range(EMBEDDING):
            extended[i, count + j] = sites[rows[i, 0], j]
            extended[i, count + EMBEDDING + j] = leads[rows[i, 1], j]
        extended[i, -1] = 1
    units = np.dot(extended, input_weight)
    hidden = np.empty((cases, HIDDEN), inputs.dtype)
    for i in range(cases):
        for h in range(HIDDEN):
            hidden[i, h] = max(units[i, h], np.float32(0))
    totals = np.dot(hidden, output_weight)
    outputs = np.empty((cases, OUTPUTS))
    for i in range(cases):
        for k in range(OUTPUTS):
            total = totals[i, k] + units[i, HIDDEN + k]
            tanh = 1 - 2 / (math.exp(2 * total / _LIMITS[k]) + 1)  # The exponential is much quicker.
            outputs[i, k] = _LIMITS[k] * tanh
    return outputs, extended, hidden


@compiled
def corrected(standard: Array, shift: Array, outputs: Array) -> tuple[Array, Array]:
    """``standard: (case, level)``, quantiles about their median, stretched on each side and then shifted.

    Also returns them as they were before the shift.
    """
    shifted, stretched = np.empty(standard.shape), np.empty(standard.shape)
    for i in range(len(standard)):
        lower, upper = math.exp(outputs[i, LOWER]), math.exp(outputs[i, UPPER])
        for k in range(standard.shape[1]):
            stretched[i, k] = standard[i, k] * (lower if standard[i, k] < 0 else upper)
            shifted[i, k] = stretched[i, k] + shift[i] + outputs[i, SHIFT]
    return shifted, stretched


@compiled
def backward(
    weights: Weights,
    rows: Array,
    passed: tuple[Array, Array, Array],
    stretched: Array,
    slopes: Array,
    gradient: Weights,
) -> None:
    """Write the `gradient` of the mean loss, which must be zero before, by back-propagation.

    `passed` is what `forward` gave. ``slopes: (case, level)`` are the loss's, in the `corrected` quantiles.
    """
    (outputs, extended, hidden), (_, _, input_weight, output_weight) = passed, weights
    by_total = np.empty((len(outputs), OUTPUTS), hidden.dtype)
    for i in range(len(outputs)):
        shift = lower = upper = 0.0
        for k in range(slopes.shape[1]):
            shift += slopes[i, k]
            lower += slopes[i, k] * min(stretched[i, k], 0.0)
            upper += slopes[i, k] * max(stretched[i, k], 0.0)
        for k, slope in enumerate((shift, lower, upper)):
            by_total[i, k] = slope * (1 - (outputs[i, k] / _LIMITS[k]) ** 2) / slopes.size
    by_hidden = np.dot(by_total, output_weight.T)
    by_unit = np.empty((len(outputs), HIDDEN + OUTPUTS), hidden.dtype)
    for i in range(len(outputs)):
        for h in range(HIDDEN):
            by_unit[i, h] = by_hidden[i, h] * np.float32(hidden[i, h] > 0)
        for k in range(OUTPUTS):
            by_unit[i, HIDDEN + k] = by_total[i, k]
    by_embedding = np.dot(by_unit, input_weight[-1 - 2 * EMBEDDING : -1].T)
    for i in range(len(outputs)):
        for j in range(EMBEDDING):
            gradient[0][rows[i, 0], j] += by_embedding[i, j]
            gradient[1][rows[i, 1], j] += by_embedding[i, EMBEDDING + j]
    np.dot(extended.T, by_unit, gradient[2])
    np.dot(hidden.T, by_total, gradient[3])


LOSS_LEVELS = midpoint_levels(len(validation.LEVELS) // 2)  # Each lies between two of those.

_ROUNDING = 0.1  # in units of the case
_LARGEST_ERROR = 25.0  # Likewise. A larger one says that the unit was wrong.


class Outcome(NamedTuple):
    """What a case's standardised quantiles mean, and what happened. Kernels take the four as a row."""

    median: Array  # of the local forecast, on the latent scale
    width: Array
    unit: Array  # about its standard deviation, in the variable's own units
    observation: Array


def pinball_loss(standard: Array, outcomes: Array, bounds: Bounds) -> tuple[Array, Array]:
    """Each case's loss, and its slope in each of the quantiles ``standard: (case, level)``."""
    return _pinball_loss(
        floats(standard), LOSS_LEVELS, floats(outcomes), float(bounds.lower), float(bounds.upper)
    )


@compiled
def _pinball_loss(
    standard: Array, levels: Array, outcomes: Array, lower: float, upper: float
) -> tuple[Array, Array]:
    losses, slopes = np.empty(len(standard)), np.empty(standard.shape)
    for i in range(len(standard)):
        median, width, per_unit, observed = outcomes[i, 0], outcomes[i, 1], 1 / outcomes[i, 2], outcomes[i, 3]
        total = 0.0
        for k in range(len(levels)):
            issued, issued_slope = _from_latent(median + width * standard[i, k], lower, upper)
            excess = min(max((issued - observed) * per_unit, -_LARGEST_ERROR), _LARGEST_ERROR)
            held = min(max(excess, -_ROUNDING), _ROUNDING)
            total += excess * (0.5 - levels[k]) + held * (excess - held / 2) * (0.5 / _ROUNDING)
            by_excess = (0.5 - levels[k]) + held * (0.5 / _ROUNDING)
            slopes[i, k] = by_excess * issued_slope * width * per_unit
        losses[i] = total
    return losses, slopes


@compiled
def _from_latent(latent: float, lower: float, upper: float) -> tuple[float, float]:
    """`Bounds.from_latent` of one number, and its derivative."""
    if lower > -math.inf and upper < math.inf:
        angle = 2 * min(max(latent, 0.0), math.pi / 2)
        return lower + (upper - lower) * (1 - math.cos(angle)) / 2, (upper - lower) * math.sin(angle)
    if lower > -math.inf:
        root = max(latent, 0.0)
        return lower + root * root, 2 * root
    if upper < math.inf:
        root = max(-latent, 0.0)
        return upper - root * root, 2 * root
    return latent, 1.0
