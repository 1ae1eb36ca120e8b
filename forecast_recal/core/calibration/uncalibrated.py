"""A forecast before its calibration: its quantiles as a function of the logit of their level.

Levels stop at 0 and 1, but their logits have no ends. So an outcome far outside a forecast still has a
place in it, and a forecast that is far too narrow can be mended.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from forecast_recal.core import validation
from forecast_recal.core.anchor.logistic import VARIANCE
from forecast_recal.core.arrays import Array, floats
from forecast_recal.core.compiled import compiled
from forecast_recal.core.kernel.landmarks import Points
from forecast_recal.core.numerics.bounds import Bounds

LARGEST_LOGIT = 20.0  # A value further out counts as this far.
CONTEXT_WEIGHT = np.array([[0.5]])  # of the log scale. Seven times the scale lowers the kernel by e.

_INNER = logit(validation.LEVELS)
_KNOTS = np.r_[_INNER[0] - 1, _INNER, _INNER[-1] + 1]  # The outer two give the slopes of the tails.
_COMPARED = [1, 3, 6, 8, 11, 13, 16, 18]  # the quantiles that enter the kernel


class Uncalibrated(NamedTuple):
    """Cases along one axis, on the latent scale.

    Each comes with the logistic distribution that its own series' errors point to, which is how its site and
    its lead enter. That has the regression's location, and a scale that goes from the similar errors' to the
    regression's by the latter's share. A group that lacks one of the two takes both from the other.
    """

    quantiles: Array  # (case, level): at the `validation.LEVELS`
    location: Array
    scale: Array
    raw_spread: Array  # the standard deviation of the raw members

    def points(self, bounds: Bounds) -> Points:
        """Each forecast in units of that distribution, which makes those of all groups comparable.

        The kernel then sees whether it is narrow, wide or off centre, and how much of it lies on a bound.
        It also sees the size of the unit, since small series may err otherwise than large ones.
        """
        inside = np.clip(self.quantiles[:, _COMPARED], *bounds.edges)
        centre = np.clip(self.location, *bounds.edges)
        members = np.clip((inside - centre[:, None]) / self.scale[:, None], -LARGEST_LOGIT, LARGEST_LOGIT)
        return Points(members[None], CONTEXT_WEIGHT * np.log(self.scale)[None, :, None])

    def curves(self, bounds: Bounds) -> "Curves":
        """The quantiles, with tails that go on for ever, and are no lighter than the expected errors'."""
        inner = self.quantiles
        middle = len(_INNER) // 2
        median = (inner[:, middle - 1] + inner[:, middle]) / 2
        least_slope = self._tail_scale(bounds)
        lower_slope = np.maximum((median - inner[:, 0]) / _INNER[-1], least_slope)
        upper_slope = np.maximum((inner[:, -1] - median) / _INNER[-1], least_slope)
        return Curves(np.column_stack([inner[:, 0] - lower_slope, inner, inner[:, -1] + upper_slope]))

    def _tail_scale(self, bounds: Bounds) -> Array:
        """Dry days do not show how much rain can fall. As far as they are expected, the raw members say."""
        low, high = (expit((edge - self.location) / self.scale) for edge in bounds.edges)
        excess = np.fmax(self.raw_spread / np.sqrt(VARIANCE) - self.scale, 0)
        return np.asarray(self.scale + (low + 1 - high) * excess)


class Curves(NamedTuple):
    """Quantile functions that are straight between their knots, and beyond them."""

    values: Array  # (case, knot)

    def at(self, logits: Array) -> Array:
        """The quantiles at ``logits: (case, level)``, which ascend."""
        return _interpolate(floats(self.values), _KNOTS, floats(logits))

    def logit_of(self, outcomes: Array, *, highest: bool) -> Array:
        """The inverse of `at`, for one value of each case. Quantiles that tie have a lowest and a highest."""
        is_passed = self.values <= outcomes[:, None] if highest else self.values < outcomes[:, None]
        knot = np.clip(is_passed.sum(axis=1) - 1, 0, len(_KNOTS) - 2)
        below, above = (self.values[np.arange(len(knot)), each] for each in (knot, knot + 1))
        share = (outcomes - below) / (above - below + 1e-200)
        return np.asarray(_KNOTS[knot] + share * np.diff(_KNOTS)[knot])


@compiled
def _interpolate(values: Array, knots: Array, logits: Array) -> Array:
    out = np.empty(logits.shape)
    for case in range(len(logits)):
        j = 0
        for k in range(logits.shape[1]):
            while j < len(knots) - 2 and knots[j + 1] < logits[case, k]:
                j += 1
            share = (logits[case, k] - knots[j]) / (knots[j + 1] - knots[j])
            out[case, k] = values[case, j] + share * (values[case, j + 1] - values[case, j])
    return out
