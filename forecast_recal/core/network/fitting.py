"""Fitting the network: when to stop training, and how far to trust the result."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from forecast_recal.core import trust
from forecast_recal.core.arrays import Array
from forecast_recal.core.network import held_out, model, training
from forecast_recal.core.network.held_out import HeldOutSet
from forecast_recal.core.network.layers import Network
from forecast_recal.core.network.model import NetworkStage, Scaling
from forecast_recal.core.network.training_sample import NetworkSample
from forecast_recal.core.numerics.folds import blocked_folds
from forecast_recal.core.numerics.samples import evenly
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.validation import MOST_SAMPLED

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
    sizes, groups = model.sizes(spec), len(by_group.sample_weight)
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
    weight = min(trust.share(tried, judged.weight, judged.time_order).item(), _MOST_WEIGHT)
    if not weight:
        return nothing

    def corrected(latent: Array) -> Array:
        moved = latent.copy()
        moved[group, case] = judged.corrected(latent[group, case], impartial, weight)
        return moved

    losses = [judged.losses(quantiles, weight), tried[0, 0]]
    worth, reliance = held_out.measure(judged, impartial, weight, missing_share, spec)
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
