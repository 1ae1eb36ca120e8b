"""The least amount that a gauge reports, such as 0.1 mm of rain."""

from dataclasses import dataclass

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.stage_arrays import StageArrays, stored

_FEWEST = 10  # zeros, and readings of the least amount
_COMPARED = 10  # of the lowest different readings, that show the gauge's step
_SAME, _NEXT = 1.001, 1.5  # times that amount: up to where a value is it, and up to where one rounds to it
_DIGITS = 6  # Those beyond are the error of float32.


@dataclass(frozen=True)
class ReportingThreshold(StageArrays):
    """For a variable that is bounded at zero, and often on it. NaN where the amount is not known."""

    least_amount: Array = stored()

    @classmethod
    def of(cls, observed: Array, lower_bound: float) -> "ReportingThreshold":
        """From ``observed: (group, case)``, with NaN for no case."""
        return cls(np.array([_least_amount(each) if lower_bound == 0 else np.nan for each in observed]))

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


def _least_amount(observed: Array) -> float:
    """A gauge reports it often, and goes on in steps of its size. A shop that sells 0 or 100 has none."""
    wet = observed[observed > 0]
    if np.sum(observed == 0) < _FEWEST or not wet.size:
        return np.nan
    least = wet.min()
    steps = np.diff(np.unique(np.round(wet / least, 2))[:_COMPARED])
    is_shown = np.sum(wet < _SAME * least) >= _FEWEST and steps.size and steps.min() >= _NEXT - 1
    return float(f"{least:.{_DIGITS}g}") if is_shown else np.nan
