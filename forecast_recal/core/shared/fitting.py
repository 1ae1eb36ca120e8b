"""Fitting the shared stage: when to stop training, and how far to trust the result."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from forecast_recal.core.anchor import gate
from forecast_recal.core.compute import Array
from forecast_recal.core.features.cases import Setup
from forecast_recal.core.folds import blocked_folds
from forecast_recal.core.samples import evenly
from forecast_recal.core.shared import fallback, importance, model, training
from forecast_recal.core.shared.exam import Exam
from forecast_recal.core.shared.fallback import Fallback
from forecast_recal.core.shared.lessons import MOST_LESSONS, Lessons
from forecast_recal.core.shared.model import Scaling, Shared
from forecast_recal.core.shared.network import Network

_FEWEST_LESSONS = 500
_FEWEST_TIMES = 30
# Each pair says from where the stage counts, and from where it counts fully.
_EFFECTIVE_CASES = (15.0, 35.0)  # A few winters are a few cases.
_EVIDENCE = (0.25, 1.25)  # of the gain over the local fits, in standard errors
_GAIN = (0.001, 0.003)  # as a share of the loss. Less is not worth having groups depend on each other.
_EVIDENCE_OVER_RAW = (2.0, 3.0)  # Else the network would only undo the local fits' caution.
_LARGE_GAIN, _CREDIT = (0.03, 0.06), 0.5  # So large a gain over raw makes do with this much less evidence.

_LEAST_WEIGHT = (
    0.05  # Any weight undoes the groups' retreat toward raw, which a smaller one cannot vouch for.
)
_COMMITTEE_GAIN = 1.25  # The folds judge single networks. Their mean is less noisy, and bears more weight.
_WIDENING = 0.05  # of the log width. The networks learn from errors in sample, and new periods are harder.
_PRIOR = 0.5  # the penalty on the weights, per input and over the effective cases
_PATIENCE = 3  # checks without a gain, after which training stops
_LEAST_GAIN = 1e-3  # as a share of the loss
_MOST_CHECKED = 30_000  # lessons that are scored at each check


class SharedFit(NamedTuple):
    """The stage, and what it does to the out-of-fold loss."""

    state: Shared
    loss_ratio: Array  # (group,): the loss with it over that without
    covariate_worth: Array  # (covariate,): the share by which the networks' loss rises without each
    fallback: Fallback  # where the networks have no weight


def fit(by_group: Lessons, setup: Setup, on_check: Callable[[], object] = lambda: None) -> SharedFit:
    """Learn from the lessons of all groups. `on_check` is called after each round of training."""
    sizes, groups = model.sizes(setup), len(by_group.lesson_weight)
    lessons, group = _in_one_row(by_group)
    scaling = Scaling.of(lessons.lesson_inputs)
    unused = Shared(scaling, training.untrained(sizes), np.zeros(()), np.zeros(sizes["shared_input"]))
    nothing = SharedFit(unused, np.ones(groups), np.zeros(setup.covariate_count), fallback.NONE)
    if not len(group):
        return nothing

    missing_share = np.isnan(lessons.lesson_inputs).mean(axis=0)
    lessons = replace(lessons, lesson_inputs=scaling.apply(lessons.lesson_inputs))
    everywhere = np.ones((1, len(group)), bool)
    folds = blocked_folds(lessons.lesson_issue[None], lessons.lesson_valid[None], everywhere)
    exam = Exam(lessons, folds.block[0], setup.bounds)
    if len(group) < _FEWEST_LESSONS or exam.issue_times < _FEWEST_TIMES:
        return _with_fallback(nothing, exam, group, setup)

    effective_cases = exam.effective_cases()
    if effective_cases <= _EFFECTIVE_CASES[0]:
        return _with_fallback(nothing, exam, group, setup)

    # All inputs together are expected to explain a little, however many there are.
    penalty = _PRIOR * lessons.lesson_inputs.any(axis=0).sum() / effective_cases
    rounds = training.train(lessons, folds.train[:, 0], penalty, setup.bounds, sizes)
    best, impartial = _stop_early(rounds, exam.sample(_MOST_CHECKED), on_check)
    quantiles = exam.quantiles(impartial)
    weight = _weight(exam, quantiles, effective_cases)
    if weight < _LEAST_WEIGHT:
        return _with_fallback(nothing, exam, group, setup)

    losses = [exam.losses(quantiles, share) for share in (weight, 0)]
    worth, reliance = importance.measure(exam, impartial, weight, missing_share, setup)
    return SharedFit(
        Shared(scaling, best.widened(_WIDENING), np.array(weight), reliance),
        _ratio_by_group(losses, exam, group, groups),
        worth,
        fallback.NONE,
    )


def _with_fallback(nothing: SharedFit, exam: Exam, group: Array, setup: Setup) -> SharedFit:
    if setup.sampling.is_random:
        return nothing
    groups = len(nothing.loss_ratio)
    found = fallback.fit(exam)
    losses = [exam.losses(each.quantiles(exam)) for each in (found, fallback.NONE)]
    return nothing._replace(loss_ratio=_ratio_by_group(losses, exam, group, groups), fallback=found)


def _ratio_by_group(losses: list[Array], exam: Exam, group: Array, groups: int) -> Array:
    """The first of two losses over the second."""
    with_it, without = (np.bincount(group, each * exam.weight[0], groups) for each in losses)
    return np.asarray(np.divide(with_it, without, out=np.ones(groups), where=without > 0))


def _stop_early(
    rounds: Iterable[Network], exam: Exam, on_check: Callable[[], object]
) -> tuple[Network, Network]:
    """The best committee, and one to judge it by: each of its networks stopped where the other folds say."""
    committees, curve = [], []
    for committee in rounds:
        committees.append(committee)
        curve.append(exam.loss_by_fold(committee))
        on_check()
        total = np.sum(curve, axis=1)
        if total[-_PATIENCE:].min() > (1 - _LEAST_GAIN) * total[:-_PATIENCE].min(initial=np.inf):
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


def _weight(exam: Exam, quantiles: Array, effective_cases: float) -> float:
    """As much as gains out of fold, and less where that gain is in doubt."""
    losses = np.array([exam.losses(quantiles, share)[None] for share in gate.SHARES])
    weight = min(_COMMITTEE_GAIN * gate.share(losses, exam.weight, exam.clock, _EVIDENCE).item(), 1.0)
    weight *= np.interp(effective_cases, _EFFECTIVE_CASES, [0, 1])
    blended = exam.losses(quantiles, weight)
    weight *= np.interp(exam.relative_gain(losses[0, 0], blended), _GAIN, [0, 1])
    return float(weight * _beats_raw(exam, blended))


def _beats_raw(exam: Exam, losses: Array) -> float:
    """From zero to one, as it becomes sure that forecasts with these `losses` do."""
    raw_losses = exam.losses(exam.lessons.lesson_raw)
    credit = np.interp(exam.relative_gain(raw_losses, losses), _LARGE_GAIN, [0, _CREDIT])
    return float(np.interp(exam.evidence(raw_losses - losses) + credit, _EVIDENCE_OVER_RAW, [0, 1]))
