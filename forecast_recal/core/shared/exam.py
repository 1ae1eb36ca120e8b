"""Judging a committee out of fold."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from forecast_recal.core.bounds import Bounds
from forecast_recal.core.compute import Array, batches
from forecast_recal.core.folds import FOLDS, Clock, Sums
from forecast_recal.core.samples import evenly
from forecast_recal.core.shared import loss, network
from forecast_recal.core.shared.lessons import Lessons
from forecast_recal.core.shared.loss import Outcome
from forecast_recal.core.shared.network import Batch, Network

_BATCH = 2048  # lessons whose intermediate results stay in cache


@dataclass(frozen=True)
class Exam:
    """Lessons along one axis, each put to the network that did not learn from it."""

    lessons: Lessons
    fold: Array
    bounds: Bounds

    @cached_property
    def weight(self) -> Array:
        """``(1, lesson)``, as of one group."""
        return self.lessons.lesson_weight[None].astype(float)

    @cached_property
    def clock(self) -> Clock:
        return Clock.of(self.lessons.lesson_issue[None], self.weight > 0)

    @cached_property
    def issue_times(self) -> int:
        return len(np.unique(self.lessons.lesson_issue))

    def sample(self, most: int) -> "Exam":
        rows = evenly(len(self.fold), most)
        return Exam(self.lessons.take(rows), self.fold[rows], self.bounds)

    def sums(self, values: Array) -> Sums:
        """The weighted sum of one value for each lesson."""
        return self.clock.sums(values[None, None], self.weight, self.weight)

    def effective_cases(self) -> float:
        """What the lessons are worth, given that errors persist and that leads and sites share them."""
        lessons = self.lessons
        slope = loss.slope(lessons.lesson_quantiles, Outcome.of(lessons.lesson_outcome), self.bounds)
        independent = self.weight.sum() ** 2 / np.sum(self.weight**2)
        return float(independent / self.sums(slope.sum(axis=1)).inflation.item())

    def quantiles(self, committee: Network) -> Array:
        """``(lesson, level)``, standardised."""
        lessons, outputs = self.lessons, np.empty((len(self.fold), network.OUTPUTS), np.float32)
        for fold in range(FOLDS):
            own, held_out = committee.one(fold), np.flatnonzero(self.fold == fold)
            for part in batches(len(held_out), _BATCH):
                rows = held_out[None, part]
                batch = Batch(lessons.lesson_inputs[rows], lessons.lesson_place[rows])
                outputs[rows] = network.forward(own, batch).outputs
        shift = lessons.lesson_shift[np.arange(len(outputs)), lessons.lesson_fold]
        return network.corrected(lessons.lesson_quantiles, shift, outputs)

    def losses(self, quantiles: Array, share: float = 1.0) -> Array:
        """Of the forecasts that go a `share` of the way from the local ones to `quantiles`."""
        local = self.lessons.lesson_quantiles
        mixed = local + np.float32(share) * (quantiles - local)
        return loss.value(mixed, Outcome.of(self.lessons.lesson_outcome), self.bounds)

    def loss_by_fold(self, committee: Network) -> Array:
        return np.bincount(self.fold, self.losses(self.quantiles(committee)) * self.weight[0], FOLDS)
