"""A small network for each fold: a hidden layer, a linear path, and embeddings of site and lead.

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

LIMITS = np.array([4.0, 1.5, 1.5], np.float32)  # which the outputs approach and never pass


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


def embedding_rows(table: Array, entries: Array) -> Array:
    """An entry that is new, or has no embedding, gets the last row."""
    last = table.shape[-2] - 1
    return np.where((entries < 0) | (entries > last), last, entries)


def forward(network: Network, batch: Batch) -> Array:
    """``(network, case, output)``: each network's outputs for its cases."""
    count, width, _ = network.input_weight.shape
    inputs, hidden_units = batch.inputs.shape[2], network.output_weight.shape[1]
    own, size = np.arange(count)[:, None], network.site_embedding.shape[2]
    extended = np.empty((count, batch.inputs.shape[1], width), batch.inputs.dtype)
    extended[..., :inputs] = batch.inputs
    sites, leads = network.site_embedding, network.lead_embedding
    extended[..., inputs : inputs + size] = sites[own, embedding_rows(sites, batch.place[..., SITE])]
    extended[..., inputs + size : -1] = leads[own, embedding_rows(leads, batch.place[..., LEAD])]
    extended[..., -1] = 1
    units = extended @ network.input_weight
    hidden = np.maximum(units[..., :hidden_units], 0)
    totals = hidden @ network.output_weight + units[..., hidden_units:]
    return np.asarray(LIMITS * np.tanh(totals / LIMITS))


def corrected(standard: Array, shift: Array, outputs: Array) -> Array:
    """``standard: (..., level)``, quantiles about their median, stretched on each side and then shifted."""
    factors = np.exp(outputs[..., LOWER:])
    stretched = standard * np.where(standard < 0, factors[..., :1], factors[..., 1:])
    return np.asarray(stretched + (shift + outputs[..., SHIFT])[..., None])
