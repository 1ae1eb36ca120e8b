"""The least amount that a gauge reports, such as 0.1 mm of rain."""

from dataclasses import dataclass

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import Cases
from forecast_recal.core.stage_arrays import StageArrays, stored

_FEWEST_TIES = 10  # on zero, and on the least amount
_LEAST_SHARE = 0.03  # of the cases above zero, that have the least amount
_SAME, _NEXT = 1.001, 1.5  # times that amount: up to where a value is it, and up to where one rounds to it
_TRACE = 0.1  # of the least amount
_DIGITS = 6  # Those beyond are the error of float32.


@dataclass(frozen=True)
class ReportingThreshold(StageArrays):
    """Where many observations lie on it, "at least" and "over" that amount are far apart.

    Where few do, it is a fraction of the least amount, so that a mere trace still counts as dry. A group
    that is seldom dry has NaN.
    """

    least_amount: Array = stored()

    @classmethod
    def of(cls, cases: Cases, lower_bound: float) -> "ReportingThreshold":
        """For a variable that is bounded at zero."""
        observed = np.where(cases.present & (lower_bound == 0), cases.observation, np.nan)
        wet = np.where(observed > 0, observed, np.inf)
        least = wet.min(axis=1, keepdims=True)
        on_least = np.sum(np.isfinite(wet) & (wet < _SAME * least), axis=1)
        is_clear = on_least == np.sum(wet < _NEXT * least, axis=1)
        is_common = on_least >= np.maximum(_FEWEST_TIES, _LEAST_SHARE * np.isfinite(wet).sum(axis=1))
        has_zeros = np.sum(observed == 0, axis=1) >= _FEWEST_TIES
        rounded = np.array([float(f"{each:.{_DIGITS}g}") for each in least[:, 0]])
        amount = np.where(is_clear & is_common, rounded, _TRACE * rounded)
        return cls(np.where(has_zeros & np.isfinite(amount), amount, np.nan))

    def read(self, values: Array) -> Array:
        """``values: (group, case, level)``, with those near or below the least amount rounded as it would."""
        least = self.least_amount[:, None, None]
        if np.isnan(least).all():
            return values
        return np.where(values < _NEXT * least, least * (values >= least / 2), values)
