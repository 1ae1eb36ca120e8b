"""A small network for each fold, and its loss: the pinball loss in the variable's own units, rounded off.

A network has a hidden layer, a linear path, and embeddings of site and lead. It gives a shift, and a log
stretch for each side of the median, of a forecast's standardised quantiles. The design follows Rasp and Lerch
(2018), doi:10.1175/MWR-D-18-0187.1.
"""

import math
from dataclasses import dataclass

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.compiled import compiled
from forecast_recal.core.stage_arrays import StageArrays, stored

HIDDEN = 32  # units, in a new network
EMBEDDING = 3  # numbers for each site, and for each lead
BATCH = 512  # cases whose layers stay in cache
_LIMITS = (4.0, 1.5, 1.5)  # which the outputs approach and never pass
OUTPUTS = len(_LIMITS)
SHIFT, LOWER, UPPER = range(OUTPUTS)


Weights = tuple[Array, ...]  # of one network, or their gradient, in the order of the fields of `Network`


_ROUNDING = 0.1  # of the loss, in units of the case
_LARGEST_ERROR = 25.0  # in those units. A larger one says that the unit was wrong.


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
    (cases, count), hidden = inputs.shape, len(output_weight)
    extended = np.empty((cases, len(input_weight)), inputs.dtype)
    for i in range(cases):
        for j in range(count):
            extended[i, j] = inputs[i, j]
        for j in range(EMBEDDING):
            extended[i, count + j] = sites[rows[i, 0], j]
            extended[i, count + EMBEDDING + j] = leads[rows[i, 1], j]
        extended[i, -1] = 1
    units = np.dot(extended, input_weight, np.empty((cases, hidden + OUTPUTS), inputs.dtype))
    outputs, by_output = np.empty((cases, OUTPUTS)), output_weight.T.copy()
    for i in range(cases):
        shift, lower, upper = units[i, hidden + SHIFT], units[i, hidden + LOWER], units[i, hidden + UPPER]
        for h in range(hidden):
            unit = units[i, h] if units[i, h] > 0 else np.float32(0)
            shift += unit * by_output[SHIFT, h]
            lower += unit * by_output[LOWER, h]
            upper += unit * by_output[UPPER, h]
        for k, total in enumerate((shift, lower, upper)):
            tanh = 1 - 2 / (math.exp(2 * total / _LIMITS[k]) + 1)  # The exponential is much quicker.
            outputs[i, k] = _LIMITS[k] * tanh
    return outputs, extended, units


@compiled
def corrected(standard: Array, outputs: Array) -> Array:
    """``standard: (case, level)``, quantiles about their median, stretched on each side and then shifted."""
    moved = np.empty(standard.shape)
    for i in range(len(standard)):
        lower, upper = math.exp(outputs[i, LOWER]), math.exp(outputs[i, UPPER])
        for k in range(standard.shape[1]):
            moved[i, k] = standard[i, k] * (lower if standard[i, k] < 0 else upper) + outputs[i, SHIFT]
    return moved


@compiled
def pinball_loss(standard: Array, outcomes: Array, lower: float, upper: float) -> tuple[Array, Array]:
    """Each case's loss, and its slope in each of ``standard: (case, level)``, at `midpoint_levels`.

    A row of `outcomes` holds the median and the width that standardised them, on the latent scale; about
    their standard deviation in the variable's own units; and the observation.
    """
    losses, slopes, step = np.empty(len(standard)), np.empty(standard.shape), 1 / standard.shape[1]
    for i in range(len(standard)):
        median, width, per_unit, observed = outcomes[i, 0], outcomes[i, 1], 1 / outcomes[i, 2], outcomes[i, 3]
        total = 0.0
        for k in range(standard.shape[1]):
            tilt = 0.5 - (k + 0.5) * step
            issued, issued_slope = _from_latent(median + width * standard[i, k], lower, upper)
            excess = min(max((issued - observed) * per_unit, -_LARGEST_ERROR), _LARGEST_ERROR)
            held = min(max(excess, -_ROUNDING), _ROUNDING)
            total += excess * tilt + held * (excess - held / 2) * (0.5 / _ROUNDING)
            slopes[i, k] = (tilt + held * (0.5 / _ROUNDING)) * issued_slope * width * per_unit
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


@compiled
def backward(
    weights: Weights, batch: tuple[Array, ...], lower_bound: float, upper_bound: float, gradient: Weights
) -> None:
    """Write the `gradient` of the mean loss, which must be zero before, by back-propagation.

    The `batch` holds the inputs and rows of `forward`, and the quantiles and outcomes of `pinball_loss`.
    """
    (inputs, rows, standard, outcomes), (_, _, input_weight, output_weight) = batch, weights
    outputs, extended, units = forward(weights, inputs, rows)
    _, slopes = pinball_loss(corrected(standard, outputs), outcomes, lower_bound, upper_bound)
    by_output, by_unit = output_weight.T.copy(), np.empty_like(units)
    of_outputs, hidden = np.zeros_like(by_output), len(output_weight)
    for i in range(len(outputs)):
        shift = lower = upper = 0.0
        for k in range(slopes.shape[1]):
            shift += slopes[i, k]
            lower += slopes[i, k] * min(standard[i, k], 0.0)
            upper += slopes[i, k] * max(standard[i, k], 0.0)
        lower, upper = lower * math.exp(outputs[i, LOWER]), upper * math.exp(outputs[i, UPPER])
        for k, slope in enumerate((shift, lower, upper)):
            by_unit[i, hidden + k] = slope * (1 - (outputs[i, k] / _LIMITS[k]) ** 2) / slopes.size
        by_total = by_unit[i, hidden + SHIFT], by_unit[i, hidden + LOWER], by_unit[i, hidden + UPPER]
        for h in range(hidden):
            is_on, through = np.float32(units[i, h] > 0), np.float32(0)
            for k in range(OUTPUTS):
                through += by_total[k] * by_output[k, h]
                of_outputs[k, h] += by_total[k] * is_on * units[i, h]
            by_unit[i, h] = is_on * through
    by_embedding = np.empty((len(outputs), 2 * EMBEDDING), inputs.dtype)
    np.dot(by_unit, input_weight[-1 - 2 * EMBEDDING : -1].T, by_embedding)
    for i in range(len(outputs)):
        for j in range(EMBEDDING):
            gradient[0][rows[i, 0], j] += by_embedding[i, j]
            gradient[1][rows[i, 1], j] += by_embedding[i, EMBEDDING + j]
    np.dot(extended.T, by_unit, gradient[2])
    for h in range(hidden):
        for k in range(OUTPUTS):
            gradient[3][h, k] = of_outputs[k, h]
