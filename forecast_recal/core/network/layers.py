"""A small network for each fold, in NumPy: a hidden layer, a linear path, and embeddings of site and lead.

Each gives a shift, and a log stretch for each side of the median, of a forecast's standardised quantiles. The
design follows Rasp and Lerch (2018), doi:10.1175/MWR-D-18-0187.1.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import LEAD, SITE
from forecast_recal.core.stage_arrays import StageArrays, stored

HIDDEN = 64
EMBEDDING = 3  # numbers for each site, and for each lead
OUTPUTS = 3
SHIFT, LOWER, UPPER = range(OUTPUTS)

_LIMITS = np.array([4.0, 1.5, 1.5], np.float32)  # which the outputs approach and never pass


@dataclass(frozen=True)
class Network(StageArrays):
    """The weights. Their first axis counts the networks. The last row of an embedding is for a new entry."""

    site_embedding: Array = stored("network", "known_site", "embedding_item", dtype=np.float32)
    lead_embedding: Array = stored("network", "known_lead", "embedding_item", dtype=np.float32)
    # From the inputs, the embeddings and a constant, to the hidden units and then straight to the outputs.
    input_weight: Array = stored("network", "network_input", "network_unit", dtype=np.float32)
    output_weight: Array = stored("network", "hidden_unit", "network_output", dtype=np.float32)

    def widened(self, log_factor: float) -> "Network":
        """With this much more stretch on both sides."""
        weight = self.input_weight.copy()
        weight[:, -1, LOWER - OUTPUTS :] += log_factor
        return replace(self, input_weight=weight)

    def one(self, number: int) -> "Network":
        """That network alone."""
        return Network.from_arrays({name: each[[number]] for name, each in self.to_arrays().items()})


class Batch(NamedTuple):
    """Cases for each network, ``(network, case, ...)``, or with one entry there that serves all."""

    inputs: Array  # (..., input), standardised
    place: Array  # (..., 2): see `Cases.place`


class Pass(NamedTuple):
    """What `forward` works out, and `backward` needs."""

    extended: Array  # the inputs, embeddings and constant
    hidden: Array
    outputs: Array  # (network, case, output)


def sizes(count: int, inputs: int, sites: int, leads: int) -> dict[str, int]:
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


def _rows(table: Array, entries: Array) -> Array:
    """An entry that is new, or has no embedding, gets the last row."""
    last = table.shape[1] - 1
    return np.where((entries < 0) | (entries > last), last, entries)


def forward(network: Network, batch: Batch) -> Pass:
    """Each network's outputs for its cases."""
    count, width, _ = network.input_weight.shape
    inputs, hidden_units = batch.inputs.shape[2], network.output_weight.shape[1]
    own, size = np.arange(count)[:, None], network.site_embedding.shape[2]
    extended = np.empty((count, batch.inputs.shape[1], width), batch.inputs.dtype)
    extended[..., :inputs] = batch.inputs
    sites, leads = network.site_embedding, network.lead_embedding
    extended[..., inputs : inputs + size] = sites[own, _rows(sites, batch.place[..., SITE])]
    extended[..., inputs + size : -1] = leads[own, _rows(leads, batch.place[..., LEAD])]
    extended[..., -1] = 1
    units = extended @ network.input_weight
    hidden = np.maximum(units[..., :hidden_units], 0)
    totals = hidden @ network.output_weight + units[..., hidden_units:]
    return Pass(extended, hidden, _LIMITS * np.tanh(totals / _LIMITS))


def backward(network: Network, batch: Batch, done: Pass, slope: Array, gradient: Network) -> None:
    """Write into `gradient` that of a loss whose `slope` in the outputs is given."""
    inputs, size = batch.inputs.shape[2], network.site_embedding.shape[2]
    totals = slope * (1 - (done.outputs / _LIMITS) ** 2)
    hidden = totals @ network.output_weight.transpose(0, 2, 1)
    hidden *= done.hidden > 0
    units = np.concatenate([hidden, totals], axis=2)
    np.matmul(done.hidden.transpose(0, 2, 1), totals, out=gradient.output_weight)
    np.matmul(done.extended.transpose(0, 2, 1), units, out=gradient.input_weight)
    embedded = units @ network.input_weight[:, inputs:-1].transpose(0, 2, 1)
    _sum_by_row(gradient.site_embedding, batch.place[..., SITE], embedded[..., :size])
    _sum_by_row(gradient.lead_embedding, batch.place[..., LEAD], embedded[..., size:])


def _sum_by_row(table: Array, entries: Array, values: Array) -> None:
    count, length, size = table.shape
    slots = (_rows(table, entries) + length * np.arange(count)[:, None])[..., None] * size + np.arange(size)
    table[...] = np.bincount(slots.ravel(), values.ravel(), table.size).reshape(table.shape)


def corrected(standard: Array, shift: Array, outputs: Array) -> Array:
    """``standard: (..., level)``, quantiles about their median, stretched on each side and then shifted."""
    return np.asarray(_stretched(standard, outputs) + (shift + outputs[..., SHIFT])[..., None])


def output_slope(standard: Array, outputs: Array, slope: Array) -> Array:
    """The slope in the outputs, of a loss whose `slope` in the `corrected` quantiles is given."""
    slope, about_median = slope.astype(outputs.dtype), _stretched(standard, outputs)
    sides = (np.minimum(about_median, 0), np.maximum(about_median, 0))
    return np.stack(
        [np.einsum("...k->...", slope), *(np.einsum("...k,...k->...", slope, side) for side in sides)],
        axis=-1,
    )


def _stretched(standard: Array, outputs: Array) -> Array:
    factors = np.exp(outputs[..., LOWER:])
    return np.asarray(np.minimum(standard, 0) * factors[..., :1] + np.maximum(standard, 0) * factors[..., 1:])
