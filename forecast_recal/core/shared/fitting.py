"""Fitting the network: when to stop training, and how far to trust the result."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from forecast_recal.core import trust
from forecast_recal.core.compute import Array
from forecast_recal.core.features.cases import Setup
from forecast_recal.core.folds import blocked_folds
from forecast_recal.core.samples import evenly
from forecast_recal.core.shared import importance, model, training
from forecast_recal.core.shared.exam import Exam
from forecast_recal.core.shared.lessons import MOST_LESSONS, Lessons
from forecast_recal.core.shared.model import Scaling, Shared
from forecast_recal.core.shared.network import Network

_FEWEST_LESSONS = 500
_FEWEST_TIMES = 100  # On fewer, a network learns the dates by heart, and the folds cannot tell.
_WIDENING = 0.05  # of the log width. The networks learn from errors in sample, and new periods are harder.
_PRIOR = 0.5  # the penalty on the weights, per input and over the effective cases
_PATIENCE = 3  # checks without a gain, after which training stops
_LEAST_STEPS = 250  # Before that, a network may stall and then still learn.
_LEAST_GAIN = 1e-3  # as a share of the loss
_MOST_CHECKED = 30_000  # lessons that are scored at each check


class SharedFit(NamedTuple):
    """The stage, and what it does to the out-of-fold loss."""

    state: Shared
    loss_ratio: Array  # (group,): the loss with it over that without
    covariate_worth: Array  # (covariate,): the share by which the networks' loss rises without each


def fit(by_group: Lessons, setup: Setup, on_check: Callable[[], object] = lambda: None) -> SharedFit:
    """Learn from the lessons of all groups. `on_check` is called after each round of training."""
    sizes, groups = model.sizes(setup), len(by_group.lesson_weight)
    lessons, group = _in_one_row(by_group)
    scaling = Scaling.of(lessons.lesson_inputs)
    unused = Shared(scaling, training.untrained(sizes), np.zeros(()), np.zeros(sizes["shared_input"]))
    nothing = SharedFit(unused, np.ones(groups), np.zeros(setup.covariate_count))
    if not len(group):
        return nothing

    missing_share = np.isnan(lessons.lesson_inputs).mean(axis=0)
    lessons = replace(lessons, lesson_inputs=scaling.apply(lessons.lesson_inputs))
    everywhere = np.ones((1, len(group)), bool)
    folds = blocked_folds(lessons.lesson_issue[None], lessons.lesson_valid[None], everywhere)
    exam = Exam(lessons, folds.block[0], setup.bounds)
    if len(group) < _FEWEST_LESSONS or exam.issue_times < _FEWEST_TIMES:
        return nothing

    # All inputs together are expected to explain a little, however many there are.
    penalty = _PRIOR * lessons.lesson_inputs.any(axis=0).sum() / exam.effective_cases()
    committees = training.train(lessons, folds.train[:, 0], penalty, setup.bounds, sizes)
    rounds = zip(training.rounds(len(group)), committees, strict=True)
    best, impartial = _stop_early(rounds, exam.sample(_MOST_CHECKED), on_check)
    quantiles = exam.quantiles(impartial)
    tried = np.array([exam.losses(quantiles, share)[None] for share in trust.TRIED])
    weight = trust.share(tried, exam.weight, exam.clock).item()
    if not weight:
        return nothing

    losses = [exam.losses(quantiles, share) for share in (weight, 0)]
    worth, reliance = importance.measure(exam, impartial, weight, missing_share, setup)
    return SharedFit(
        Shared(scaling, best.widened(_WIDENING), np.array(weight), reliance),
        _ratio_by_group(losses, exam, group, groups),
        worth,
    )


def _ratio_by_group(losses: list[Array], exam: Exam, group: Array, groups: int) -> Array:
    """The first of two losses over the second."""
    with_it, without = (np.bincount(group, each * exam.weight[0], groups) for each in losses)
    return np.asarray(np.divide(with_it, without, out=np.ones(groups), where=without > 0))


def _stop_early(
    rounds: Iterable[tuple[int, Network]], exam: Exam, on_check: Callable[[], object]
) -> tuple[Network, Network]:
    """The best committee, and one to judge it by: each of its networks stopped where the other folds say."""
    committees, curve = [], []
    for steps, committee in rounds:
        committees.append(committee)
        curve.append(exam.loss_by_fold(committee))
        on_check()
        total = np.sum(curve, axis=1)
        has_stalled = total[-_PATIENCE:].min() > (1 - _LEAST_GAIN) * total[:-_PATIENCE].min(initial=np.inf)
        if has_stalled and steps >= _LEAST_STEPS:
            break
    by_others = np.argmin(total[:, None] - np.array(curve), axis=0)
    return committees[np.argmin(total)], _one_from_each(committees, by_others)


def _in_one_row(by_group: Lessons) -> tuple[Lessons, Array]:
    """The lessons that are filled, in order of issue and place, and the group of each."""
    flat = Lessons.from_arrays(
        {name: values.reshape(-1, *values.shape[2:]) for name, values in by_group.to_arrays().items()}
    )
    rows = np.flatnonzero(flat.lesson_weight > 0)
    rows = rows[np.lexsort((*flat.lesson_place[rows].T, flat.lesson_issue[rows]))]
    rows = rows[evenly(len(rows), 2 * MOST_LESSONS)]
    return flat.take(rows), rows // by_group.lesson_weight.shape[1]


def _one_from_each(committees: list[Network], chosen: Array) -> Network:
    """Network k of the committee ``chosen[k]``."""
    parts = [committees[position].one(k).to_arrays() for k, position in enumerate(chosen)]
    return Network.from_arrays({name: np.concatenate([each[name] for each in parts]) for name in parts[0]})
