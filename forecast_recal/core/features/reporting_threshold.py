"""The least amount that a gauge reports, such as 0.1 mm of rain."""

from dataclasses import dataclass

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import Cases
from forecast_recal.core.stage_arrays import StageArrays, stored

_FEWEST = 10  # zeros, and readings that show the least amount
_SAME, _NEXT = 1.001, 1.5  # times that amount: up to where a value is it, and up to where one rounds to it
_DIGITS = 6  # Those beyond are the error of float32.


@dataclass(frozen=True)
class ReportingThreshold(StageArrays):
    """For a variable that is bounded at zero, and often on it. NaN where the amount is not known."""

    least_amount: Array = stored()

    @classmethod
    def of(cls, cases: Cases, lower_bound: float) -> "ReportingThreshold":
        """A group has its own if it reported that very amount often."""
        return cls._of(np.where(cases.present, cases.observation, np.nan), lower_bound, _SAME)

    @classmethod
    def of_all_groups(cls, observed: Array, lower_bound: float) -> "ReportingThreshold":
        """One row, with the least that any has reported. If there is no gauge, it is too small to matter."""
        return cls._of(observed.reshape(1, -1), lower_bound, np.inf)

    @classmethod
    def _of(cls, observed: Array, lower_bound: float, reach: float) -> "ReportingThreshold":
        """Readings count as evidence up to `reach` times the least."""
        wet = np.where(observed > 0, observed, np.inf)
        least = wet.min(axis=1)
        is_shown = np.sum(wet < reach * least[:, None], axis=1) >= _FEWEST
        has_zeros = (np.sum(observed == 0, axis=1) >= _FEWEST) & (lower_bound == 0)
        rounded = np.array([float(f"{each:.{_DIGITS}g}") for each in least])
        return cls(np.where(is_shown & has_zeros, rounded, np.nan))

    def or_else(self, other: "ReportingThreshold") -> "ReportingThreshold":
        """The groups that have none take the `other`."""
        return ReportingThreshold(
            np.where(np.isnan(self.least_amount), other.least_amount, self.least_amount)
        )

    def read(self, values: Array) -> Array:
        """``values: (group, case, level)``, with those near or below the least amount rounded as it would."""
        least = self.least_amount[:, None, None]
        if np.isnan(least).all():
            return values
        return np.where(values < _NEXT * least, least * (values >= least / 2), values)
