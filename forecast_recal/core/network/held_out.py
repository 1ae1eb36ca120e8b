"""Judging the fold networks on held-out cases, and measuring what their gain rests on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.network import inputs, layers, loss
from forecast_recal.core.network.layers import Network
from forecast_recal.core.network.training_sample import NetworkSample
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.folds import FOLDS, Sums, TimeOrder
from forecast_recal.core.numerics.samples import evenly
from forecast_recal.core.numerics.threads import batches, run
from forecast_recal.core.spec import ModelSpec, Term

_BATCH = 8192  # cases whose intermediate results stay in cache


@dataclass(frozen=True)
class HeldOutSet:
    """Cases along one axis, each put to the network that did not learn from it."""

    sample: NetworkSample
    fold: Array
    bounds: Bounds

    @cached_property
    def weight(self) -> Array:
        """``(1, case)``, as of one group."""
        return self.sample.sample_weight[None].astype(float)

    @cached_property
    def time_order(self) -> TimeOrder:
        return TimeOrder.of(self.sample.sample_issue[None], self.weight > 0)

    @cached_property
    def issue_times(self) -> int:
        return len(np.unique(self.sample.sample_issue))

    def thinned(self, most: int) -> "HeldOutSet":
        rows = evenly(len(self.fold), most)
        return HeldOutSet(self.sample.take(rows), self.fold[rows], self.bounds)

    def sums(self, values: Array) -> Sums:
        """The weighted sum of one value for each case."""
        return self.time_order.sums(values[None, None], self.weight, self.weight)

    def effective_cases(self) -> float:
        """What the cases are worth, given that errors persist and that leads and sites share them."""
        sample = self.sample
        slope = loss.of(sample.sample_quantiles, sample.sample_outcome, self.bounds)[1].sum(axis=1)
        independent = self.weight.sum() ** 2 / np.sum(self.weight**2)
        return float(independent / self.sums(slope).inflation.item())

    def quantiles(self, networks: Network) -> Array:
        """``(case, level)``, standardised."""
        sample, quantiles = self.sample, np.empty_like(self.sample.sample_quantiles)
        shift = sample.sample_shift[np.arange(len(quantiles)), sample.sample_fold]

        def of_fold(fold: int) -> None:
            own, held_out = networks.one(fold), np.flatnonzero(self.fold == fold)
            for part in batches(len(held_out), layers.BATCH):
                cases = held_out[part]
                rows = layers.embedding_rows(networks, sample.sample_place.take(cases, axis=0))
                outputs, *_ = layers.forward(own, sample.sample_inputs.take(cases, axis=0), rows)
                local = floats(sample.sample_quantiles.take(cases, axis=0))
                quantiles[cases], _ = layers.corrected(local, floats(shift[cases]), outputs)

        run(of_fold, range(FOLDS))
        return quantiles

    def corrected(self, latent: Array, networks: Network, share: float) -> Array:
        """Any quantiles of the same forecasts, ``(case, level)``, moved by a `share` of the correction."""
        median, width = self.sample.sample_outcome[:, :1], self.sample.sample_outcome[:, 1:2]
        standard = (latent - median) / width
        at_these_levels = replace(self, sample=replace(self.sample, sample_quantiles=standard))
        return np.asarray(latent + share * width * (at_these_levels.quantiles(networks) - standard))

    def losses(self, quantiles: Array, share: float = 1.0) -> Array:
        """Of the forecasts that go a `share` of the way from the local ones to `quantiles`."""

        def of_batch(rows: slice) -> Array:
            local = self.sample.sample_quantiles[rows]
            mixed = local + np.float32(share) * (quantiles[rows] - local)
            return loss.of(mixed, self.sample.sample_outcome[rows], self.bounds)[0]

        return np.concatenate(run(of_batch, batches(len(quantiles), _BATCH)))

    def loss_by_fold(self, networks: Network) -> Array:
        return np.bincount(self.fold, self.losses(self.quantiles(networks)) * self.weight[0], FOLDS)


_MOST_COMPARED = 10_000
_FAMILIAR = 0.02  # An input that was missing this often in training may be missing again.
_ALWAYS_THERE = -1


class Importance(NamedTuple):
    """What `measure` finds."""

    covariate_worth: Array  # the share by which the networks' loss rises without each
    input_reliance: Array  # the share of the stage's gain that each input accounts for


def measure(
    judged: HeldOutSet, networks: Network, weight: float, missing_share: Array, spec: ModelSpec
) -> Importance:
    """Leave out each covariate in turn, and last the neighbouring leads."""
    judged = judged.thinned(_MOST_COMPARED)
    owners = np.array([*(_owner(term, spec) for term in spec.shared_terms), _ALWAYS_THERE])

    def totals(left_out: Array) -> list[float]:
        """Of the stage with its weight, and of the networks alone."""
        blind = replace(networks, input_weight=networks.input_weight.copy())
        blind.input_weight[:, np.flatnonzero(left_out)] = 0
        quantiles = judged.quantiles(blind)
        return [judged.losses(quantiles, share) @ judged.weight[0] for share in (weight, 1)]

    local = judged.losses(judged.sample.sample_quantiles) @ judged.weight[0]
    blended, alone = totals(np.zeros(len(owners), bool))
    worth, reliance = np.zeros(len(spec.covariates) + 1), np.zeros(len(owners))
    for owner in np.unique(owners[owners != _ALWAYS_THERE]):
        own = owners == owner
        blended_without, alone_without = totals(own)
        worth[owner] = alone_without / alone - 1
        reliance[own] = np.clip((blended_without - blended) / max(local - blended, 1e-30), 0, 1) / own.sum()
    return Importance(worth[:-1], reliance * np.maximum(1 - missing_share / _FAMILIAR, 0))


def _owner(term: Term, spec: ModelSpec) -> int:
    if term.name in inputs.OF_COVARIATES:
        return spec.columns[int(term.arguments[0])]
    return len(spec.covariates) if term.name == "neighbour" else _ALWAYS_THERE
