"""Fitting the network: when to stop training, how far to trust the result, and what its gain rests on."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from forecast_recal.core import trust
from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.network import layers, training
from forecast_recal.core.network.layers import Network
from forecast_recal.core.network.network_model import NetworkStage, Scaling, network_sizes
from forecast_recal.core.network.training import NetworkSample
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.folds import FOLDS, TimeOrder, blocked_folds
from forecast_recal.core.numerics.samples import evenly
from forecast_recal.core.numerics.threads import batches, run
from forecast_recal.core.spec import ModelSpec, Term
from forecast_recal.core.trust import LEAST_GAIN
from forecast_recal.core.validation import MOST_SAMPLED

_FEWEST_SAMPLED = 500
AMPLE_RUNS = 100  # On fewer, a network learns the dates by heart, and the folds cannot tell.
_MOST_WEIGHT = 0.95  # A weight of one would not fade beyond the training, where a network knows nothing.
_PRIOR = 0.5  # the penalty on the weights, per input and over the effective cases
_PATIENCE = 3  # checks without a gain, after which training stops
_LEAST_STEPS = 250  # Before that, a network may stall and then still learn.
_MOST_CHECKED = 30_000  # cases that are scored at each check,
_MOST_COMPARED = 10_000  # and with each input left out
_BATCH = 4096  # cases whose intermediate results stay in cache
_FAMILIAR = 0.02  # An input that was missing this often in training may be missing again.


class NetworkFit(NamedTuple):
    """The step, and what it does to the out-of-fold loss."""

    state: NetworkStage
    loss_ratio: Array  # (group,): the loss with it over that without
    covariate_worth: Array  # (covariate,): the share by which the networks' loss rises without each
    corrected: Callable[[Array], Array]  # applies it, held out, to the sample's ``(group, case, level)``


def fit(
    by_group: NetworkSample, spec: ModelSpec, on_check: Callable[[], object] = lambda: None
) -> NetworkFit:
    """Learn from the cases of all groups. `on_check` is called after each round of training."""
    sizes, (groups, cases) = network_sizes(spec), by_group.sample_weight.shape
    sample, rows = _in_one_row(by_group)
    scaling = Scaling.of(sample.sample_inputs)
    unused = NetworkStage(scaling, training.untrained(sizes), np.zeros(()), np.zeros(sizes["shared_input"]))
    nothing = NetworkFit(unused, np.ones(groups), np.zeros(len(spec.covariates)), np.asarray)
    if len(rows) < _FEWEST_SAMPLED or len(np.unique(sample.sample_issue)) < AMPLE_RUNS:
        return nothing
    unfamiliarity = np.maximum(1 - np.isnan(sample.sample_inputs).mean(axis=0) / _FAMILIAR, 0)
    sample = replace(sample, sample_inputs=scaling.apply(sample.sample_inputs))
    issue, case_weight = sample.sample_issue[None], sample.sample_weight[None].astype(float)
    folds = blocked_folds(issue, sample.sample_valid[None], case_weight > 0)
    time_order = TimeOrder.of(issue, case_weight > 0)
    judged = _HeldOutSet(sample, folds.left_out_by[0], spec.model_bounds)

    # All inputs together are expected to explain a little, however many there are.
    penalty = _PRIOR * np.count_nonzero(scaling.input_factor) / judged.effective_cases(time_order)
    checkpoints = training.train(sample, folds.train[:, 0], penalty, spec.model_bounds, sizes)
    rounds = zip(training.rounds(len(rows)), checkpoints, strict=True)
    best, impartial = _stop_early(rounds, judged.thinned(_MOST_CHECKED), on_check)
    outputs = judged.outputs(impartial)
    tried = judged.losses(outputs, trust.TRIED)
    weight = min(trust.best_weight(tried[:, None], case_weight, time_order).item(), _MOST_WEIGHT)
    if not weight:
        return nothing

    def corrected(latent: Array) -> Array:
        moved = latent.reshape(groups * cases, -1).copy()
        for part in batches(len(rows), _BATCH):
            moved[rows[part]] += weight * judged.change(moved[rows[part]], outputs, part)
        return moved.reshape(latent.shape)

    worth, reliance = _importance(judged.thinned(_MOST_COMPARED), impartial, weight, spec)
    state = NetworkStage(scaling, best, np.array(weight), reliance * unfamiliarity)
    (with_it,) = judged.losses(outputs, [weight])
    ratio = masked.ratio_by(with_it * case_weight[0], tried[0] * case_weight[0], rows // cases, groups)
    return NetworkFit(state, ratio, worth, corrected)


@dataclass(frozen=True)
class _HeldOutSet:
    """Cases along one axis, each put to the network that did not learn from it."""

    sample: NetworkSample
    fold: Array
    bounds: Bounds

    def thinned(self, most: int) -> "_HeldOutSet":
        rows = evenly(len(self.fold), most)
        return _HeldOutSet(self.sample.take(rows), self.fold[rows], self.bounds)

    def effective_cases(self, time_order: TimeOrder) -> float:
        """What the cases are worth, given that errors persist and that leads and sites share them."""
        weight = self.sample.sample_weight[None].astype(float)
        _, slopes = self._loss(floats(self.sample.sample_quantiles), slice(None))
        inflation = time_order.sums(slopes.sum(axis=1)[None, None], weight, weight).inflation
        return float(masked.as_counts(weight).sum() / inflation.item())

    def outputs(self, networks: Network) -> Array:
        """``(case, output)``. The shift includes the way to the forecast that the network started from."""
        sample, outputs = self.sample, np.empty((len(self.fold), layers.OUTPUTS))

        def of_fold(fold: int) -> None:
            own, held_out = networks.one(fold), np.flatnonzero(self.fold == fold)
            for part in batches(len(held_out), layers.BATCH):
                cases = held_out[part]
                rows = layers.embedding_rows(networks, sample.sample_place.take(cases, axis=0))
                outputs[cases], *_ = layers.forward(own, sample.sample_inputs.take(cases, axis=0), rows)

        run(of_fold, range(FOLDS))
        outputs[:, layers.SHIFT] += sample.sample_shift[np.arange(len(outputs)), sample.sample_fold]
        return outputs

    def change(self, latent: Array, outputs: Array, rows: slice) -> Array:
        """What the `outputs` add to any quantiles of the forecasts in some `rows`."""
        median, width = self.sample.sample_outcome[rows, :1], self.sample.sample_outcome[rows, 1:2]
        standard = (latent - median) / width
        return np.asarray(width * (layers.corrected(standard, outputs[rows]) - standard))

    def losses(self, outputs: Array, weights: Sequence[float]) -> Array:
        """``(weight, case)``: the losses, with each of some `weights` for the networks."""

        def of_batch(rows: slice) -> list[Array]:
            local = floats(self.sample.sample_quantiles[rows])
            moved = layers.corrected(local, outputs[rows])
            return [self._loss(trust.between(local, moved, weight), rows)[0] for weight in weights]

        return np.hstack(run(of_batch, batches(len(outputs), _BATCH)))

    def _loss(self, standard: Array, rows: slice) -> tuple[Array, Array]:
        outcomes = self.sample.sample_outcome[rows]
        return layers.pinball_loss(standard, outcomes, float(self.bounds.lower), float(self.bounds.upper))


def _stop_early(
    rounds: Iterable[tuple[int, Network]], judged: _HeldOutSet, on_check: Callable[[], object]
) -> tuple[Network, Network]:
    """The best networks, and some to judge them by: each of those stopped where the other folds say."""
    checkpoints, curve = [], []
    for steps, networks in rounds:
        checkpoints.append(networks)
        (losses,) = judged.losses(judged.outputs(networks), [1.0])
        curve.append(np.bincount(judged.fold, losses * judged.sample.sample_weight, FOLDS))
        on_check()
        total = np.sum(curve, axis=1)
        has_stalled = total[-_PATIENCE:].min() > (1 - LEAST_GAIN) * total[:-_PATIENCE].min(initial=np.inf)
        if has_stalled and steps >= _LEAST_STEPS:
            break
    by_others = np.argmin(total[:, None] - np.array(curve), axis=0)
    impartial = Network.joined([checkpoints[position].one(k) for k, position in enumerate(by_others)])
    return checkpoints[np.argmin(total)], impartial


def _importance(
    judged: _HeldOutSet, networks: Network, weight: float, spec: ModelSpec
) -> tuple[Array, Array]:
    """Leave out each covariate in turn, and last the neighbouring leads.

    Returns the share by which the networks' loss rises without each covariate, and the share of the step's
    gain that each input accounts for.
    """
    owners = np.array([*(_owner(term, spec) for term in spec.shared_terms), -1])
    case_weight = judged.sample.sample_weight
    local, blended, alone = judged.losses(judged.outputs(networks), [0.0, weight, 1.0]) @ case_weight
    worth, reliance = np.zeros(len(spec.covariates) + 1), np.zeros(len(owners))
    for owner in np.unique(owners[owners >= 0]):
        own, blind = (
            np.flatnonzero(owners == owner),
            replace(networks, input_weight=networks.input_weight.copy()),
        )
        blind.input_weight[:, own] = 0
        blended_without, alone_without = judged.losses(judged.outputs(blind), [weight, 1.0]) @ case_weight
        worth[owner] = alone_without / alone - 1
        reliance[own] = np.clip((blended_without - blended) / max(local - blended, 1e-30), 0, 1) / len(own)
    return worth[:-1], reliance


def _owner(term: Term, spec: ModelSpec) -> int:
    """The number of its covariate; one more for a neighbouring lead; −1 for a term that is always there."""
    if term.name in ("covariate", "open_covariate"):
        return spec.columns[int(term.arguments[0])]
    return len(spec.covariates) if term.name == "neighbour" else -1


def _in_one_row(by_group: NetworkSample) -> tuple[NetworkSample, Array]:
    """The cases that are filled, in order of issue and place, and their flat positions."""
    flat = NetworkSample(*(each.reshape(-1, *each.shape[2:]) for each in by_group.to_arrays().values()))
    rows = np.flatnonzero(flat.sample_weight > 0)
    rows = rows[np.lexsort((*flat.sample_place[rows].T, flat.sample_issue[rows]))]
    rows = rows[evenly(len(rows), 2 * MOST_SAMPLED)]
    return flat.take(rows), rows
