"""What the shared network's gain rests on: its out-of-fold loss with some inputs at their average."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from forecast_recal.core.compute import Array
from forecast_recal.core.features.cases import Setup, Term
from forecast_recal.core.shared import inputs
from forecast_recal.core.shared.exam import Exam
from forecast_recal.core.shared.network import Network

_MOST_LESSONS = 10_000
_FAMILIAR = 0.02  # An input that was missing this often in training may be missing again.
_ALWAYS_THERE = -1


class Importance(NamedTuple):
    """What `measure` finds."""

    covariate_worth: Array  # the share by which the networks' loss rises without each
    input_reliance: Array  # the share of the stage's gain that each input accounts for


def measure(exam: Exam, committee: Network, weight: float, missing_share: Array, setup: Setup) -> Importance:
    """Leave out each covariate in turn, and last the neighbouring leads."""
    exam = exam.sample(_MOST_LESSONS)
    owners = np.array([*(_owner(term, setup) for term in setup.shared_terms), _ALWAYS_THERE])

    def totals(left_out: Array) -> list[float]:
        """Of the stage with its weight, and of the networks alone."""
        blind = replace(committee, input_weight=committee.input_weight.copy())
        blind.input_weight[:, np.flatnonzero(left_out)] = 0
        quantiles = exam.quantiles(blind)
        return [exam.losses(quantiles, share) @ exam.weight[0] for share in (weight, 1)]

    local = exam.losses(exam.lessons.lesson_quantiles) @ exam.weight[0]
    blended, alone = totals(np.zeros(len(owners), bool))
    worth, reliance = np.zeros(setup.covariate_count + 1), np.zeros(len(owners))
    for owner in np.unique(owners[owners != _ALWAYS_THERE]):
        own = owners == owner
        blended_without, alone_without = totals(own)
        worth[owner] = alone_without / alone - 1
        reliance[own] = np.clip((blended_without - blended) / max(local - blended, 1e-30), 0, 1) / own.sum()
    return Importance(worth[:-1], reliance * np.maximum(1 - missing_share / _FAMILIAR, 0))


def _owner(term: Term, setup: Setup) -> int:
    if term.name in inputs.OF_COVARIATES:
        return setup.covariates[int(term.arguments[0])]
    return setup.covariate_count if term.name == "neighbour" else _ALWAYS_THERE
