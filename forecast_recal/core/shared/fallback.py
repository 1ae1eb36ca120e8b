"""Where all groups together do not beat a quantile forecast, they go back to it, at one common width.

Unlike a raw ensemble, such a forecast comes from a statistical model, and is often calibrated already. One
short record cannot tell a fit's gain over it from chance.
"""

from typing import NamedTuple

import numpy as np

from forecast_recal.core.compute import Array
from forecast_recal.core.shared import loss
from forecast_recal.core.shared.exam import Exam
from forecast_recal.core.shared.loss import Outcome

_MOST_SHARE = 0.8  # of the way back
# Each pair says up to where the fits' gain counts for nothing, and from where it counts fully.
_GAIN = (0.04, 0.08)  # as a share of the loss
_EVIDENCE = (1.1, 1.9)  # in standard errors
_FEW_TIMES = (20, 40)  # With so few, a large gain may be chance too, and so may a group's sure one.
_LOG_STRETCHES = np.linspace(-0.6, 0.6, 25)  # that are tried
# Of the log stretch, before any data is seen. Raw forecasts are far more often too narrow than too wide.
_PRIOR_MEAN, _PRIOR_DEVIATION = 0.1, 0.2


class Fallback(NamedTuple):
    """The same for all groups. Each follows it as far as its own gain is in doubt."""

    share: float
    stretch: float  # of the raw forecast about its median
    least_doubt: float

    def quantiles(self, exam: Exam) -> Array:
        """The lessons' forecasts with it."""
        lessons = exam.lessons
        own = _after_retreat(exam)
        share = self.share * np.maximum(lessons.lesson_doubt[:, None], self.least_doubt)
        return np.asarray(own + share * (_stretched(lessons.lesson_raw, self.stretch) - own))


NONE = Fallback(0.0, 1.0, 0.0)


def fit(exam: Exam) -> Fallback:
    """Compare the local fits with the stretched raw forecast, out of fold."""
    stretch = _best_stretch(exam)
    raw_loss = exam.losses(_stretched(exam.lessons.lesson_raw, stretch))
    own_loss = exam.losses(_after_retreat(exam))
    is_small = np.interp(exam.relative_gain(raw_loss, own_loss), _GAIN, [1, 0])
    is_in_doubt = np.interp(exam.evidence(raw_loss - own_loss), _EVIDENCE, [1, 0])
    is_short = float(np.interp(exam.issue_times, _FEW_TIMES, [1, 0]))
    return Fallback(float(_MOST_SHARE * max(is_small, is_short) * is_in_doubt), stretch, is_short)


def _best_stretch(exam: Exam) -> float:
    """That with the least loss, shrunk toward the prior. All cases count alike, or peaks would decide."""
    raw, alike = exam.lessons.lesson_raw, np.ones_like(exam.weight)
    totals = [exam.losses(_stretched(raw, np.exp(each))).sum() for each in _LOG_STRETCHES]
    best = _LOG_STRETCHES[np.argmin(totals)]
    curvature = 2 * np.polyfit(_LOG_STRETCHES, totals, 2)[0]
    slopes = loss.slope(raw, Outcome.of(exam.lessons.lesson_outcome), exam.bounds)
    by_stretch = np.sum(slopes * (raw - _median(raw)), axis=1)
    noise = exam.clock.sums(by_stretch[None, None], alike, alike).variance.item()
    signal = (_PRIOR_DEVIATION * max(curvature, 0.0)) ** 2
    return float(np.exp(_PRIOR_MEAN + (best - _PRIOR_MEAN) * signal / (signal + noise + 1e-300)))


def _after_retreat(exam: Exam) -> Array:
    lessons = exam.lessons
    own = lessons.lesson_quantiles
    return np.asarray(own + lessons.lesson_retreat[:, None] * (lessons.lesson_raw - own))


def _stretched(quantiles: Array, stretch: float) -> Array:
    return np.asarray(quantiles + (stretch - 1) * (quantiles - _median(quantiles)))


def _median(quantiles: Array) -> Array:
    return np.asarray(np.median(quantiles, axis=1, keepdims=True))
