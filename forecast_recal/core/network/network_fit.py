"""JOINED

Judging the fold networks on held-out cases, and measuring what their gain rests on.

Fitting the network: when to stop training, and how far to trust the result.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from forecast_recal.core import trust
from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.network import layers, network_model, training
from forecast_recal.core.network.layers import Network
from forecast_recal.core.network.network_model import NetworkStage, Scaling
from forecast_recal.core.network.training import NetworkSample
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.folds import FOLDS, TimeOrder, UncertainSums, blocked_folds
from forecast_recal.core.numerics.samples import evenly
from forecast_recal.core.numerics.threads import batches, run
from forecast_recal.core.spec import ModelSpec, Term
from forecast_recal.core.validation import MOST_SAMPLED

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

    def sums(self, values: Array) -> UncertainSums:
        """The weighted sum of one value for each case."""
        return self.time_order.sums(values[None, None], self.weight, self.weight)

    def effective_cases(self) -> float:
        """What the cases are worth, given that errors persist and that leads and sites share them."""
        sample = self.sample
        slope = layers.pinball_loss(sample.sample_quantiles, sample.sample_outcome, self.bounds)[1].sum(
            axis=1
        )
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
            return layers.pinball_loss(mixed, self.sample.sample_outcome[rows], self.bounds)[0]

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
    if term.name in network_model.OF_COVARIATES:
        return spec.columns[int(term.arguments[0])]
    return len(spec.covariates) if term.name == "neighbour" else _ALWAYS_THERE


_FEWEST_SAMPLED = 500
_FEWEST_TIMES = 100  # On fewer, a network learns the dates by heart, and the folds cannot tell.
_MOST_WEIGHT = 0.95  # A weight of one would not fade beyond the training, where a network knows nothing.
_PRIOR = 0.5  # the penalty on the weights, per input and over the effective cases
_PATIENCE = 3  # checks without a gain, after which training stops
_LEAST_STEPS = 250  # Before that, a network may stall and then still learn.
_LEAST_GAIN = 1e-3  # as a share of the loss
_MOST_CHECKED = 30_000  # cases that are scored at each check


class NetworkFit(NamedTuple):
    """The stage, and what it does to the out-of-fold loss."""

    state: NetworkStage
    loss_ratio: Array  # (group,): the loss with it over that without
    covariate_worth: Array  # (covariate,): the share by which the networks' loss rises without each
    corrected: Callable[[Array], Array]  # applies it, held out, to the sample's ``(group, case, level)``


def fit(
    by_group: NetworkSample, spec: ModelSpec, on_check: Callable[[], object] = lambda: None
) -> NetworkFit:
    """Learn from the cases of all groups. `on_check` is called after each round of training."""
    sizes, groups = network_model.network_sizes(spec), len(by_group.sample_weight)
    sample, (group, case) = _in_one_row(by_group)
    scaling = Scaling.of(sample.sample_inputs)
    unused = NetworkStage(scaling, training.untrained(sizes), np.zeros(()), np.zeros(sizes["shared_input"]))
    nothing = NetworkFit(unused, np.ones(groups), np.zeros(len(spec.covariates)), np.asarray)
    if not len(group):
        return nothing

    missing_share = np.isnan(sample.sample_inputs).mean(axis=0)
    sample = replace(sample, sample_inputs=scaling.apply(sample.sample_inputs))
    everywhere = np.ones((1, len(group)), bool)
    folds = blocked_folds(sample.sample_issue[None], sample.sample_valid[None], everywhere)
    judged = HeldOutSet(sample, folds.left_out_by[0], spec.model_bounds)
    if len(group) < _FEWEST_SAMPLED or judged.issue_times < _FEWEST_TIMES:
        return nothing

    # All inputs together are expected to explain a little, however many there are.
    penalty = _PRIOR * np.count_nonzero(scaling.input_factor) / judged.effective_cases()
    checkpoints = training.train(sample, folds.train[:, 0], penalty, spec.model_bounds, sizes)
    rounds = zip(training.rounds(len(group)), checkpoints, strict=True)
    best, impartial = _stop_early(rounds, judged.thinned(_MOST_CHECKED), on_check)
    quantiles = judged.quantiles(impartial)
    tried = np.array([judged.losses(quantiles, share)[None] for share in trust.TRIED])
    weight = min(trust.best_weight(tried, judged.weight, judged.time_order).item(), _MOST_WEIGHT)
    if not weight:
        return nothing

    def corrected(latent: Array) -> Array:
        moved = latent.copy()
        moved[group, case] = judged.corrected(latent[group, case], impartial, weight)
        return moved

    losses = [judged.losses(quantiles, weight), tried[0, 0]]
    worth, reliance = measure(judged, impartial, weight, missing_share, spec)
    return NetworkFit(
        NetworkStage(scaling, best, np.array(weight), reliance),
        _ratio_by_group(losses, judged, group, groups),
        worth,
        corrected,
    )


def _ratio_by_group(losses: list[Array], judged: HeldOutSet, group: Array, groups: int) -> Array:
    """The first of two losses over the second."""
    with_it, without = (np.bincount(group, each * judged.weight[0], groups) for each in losses)
    return np.asarray(np.divide(with_it, without, out=np.ones(groups), where=without > 0))


def _stop_early(
    rounds: Iterable[tuple[int, Network]], judged: HeldOutSet, on_check: Callable[[], object]
) -> tuple[Network, Network]:
    """The best networks, and some to judge them by: each of those stopped where the other folds say."""
    checkpoints, curve = [], []
    for steps, networks in rounds:
        checkpoints.append(networks)
        curve.append(judged.loss_by_fold(networks))
        on_check()
        total = np.sum(curve, axis=1)
        has_stalled = total[-_PATIENCE:].min() > (1 - _LEAST_GAIN) * total[:-_PATIENCE].min(initial=np.inf)
        if has_stalled and steps >= _LEAST_STEPS:
            break
    by_others = np.argmin(total[:, None] - np.array(curve), axis=0)
    impartial = Network.joined([checkpoints[position].one(k) for k, position in enumerate(by_others)])
    return checkpoints[np.argmin(total)], impartial


def _in_one_row(by_group: NetworkSample) -> tuple[NetworkSample, tuple[Array, Array]]:
    """The cases that are filled, in order of issue and place, and where each came from."""
    flat = NetworkSample.from_arrays(
        {name: values.reshape(-1, *values.shape[2:]) for name, values in by_group.to_arrays().items()}
    )
    rows = np.flatnonzero(flat.sample_weight > 0)
    rows = rows[np.lexsort((*flat.sample_place[rows].T, flat.sample_issue[rows]))]
    rows = rows[evenly(len(rows), 2 * MOST_SAMPLED)]
    return flat.take(rows), np.divmod(rows, by_group.sample_weight.shape[1])
