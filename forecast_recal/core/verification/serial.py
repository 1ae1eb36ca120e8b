"""Inference on series whose neighbouring values are correlated.

False discoveries are controlled after Benjamini and Hochberg (1995), doi:10.1111/j.2517-6161.1995.tb02031.x.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, special

from forecast_recal.core.arrays import Array

FEWEST_TIMES = 8  # No test is made on fewer issue times.
_FREEDOM = 0.4  # The rule of Lazarus et al. (2018), doi:10.1080/07350015.2018.1506926.
_TIMES_PER_FREEDOM = 5  # independent ones, at least


class MeanTest(NamedTuple):
    """A mean, its confidence interval, and the two-sided p-value of its being zero."""

    mean: float
    lower: float
    upper: float
    p_value: float


def correlation_time(series: Array) -> float:
    """τ = 1 + 2 Σ ρₖ, the number of values that are worth one independent value; at least 1.

    The sum stops at the first pair of lags whose sum is not positive (Geyer 1992, doi:10.1214/ss/1177011137).
    """
    centred = series - series.mean()
    if not centred.any():
        return 1.0
    power = np.abs(fft.rfft(centred / np.abs(centred).max(), 2 * len(series))) ** 2
    covariance = fft.irfft(power)[: len(series) // 2 * 2]
    pairs = (covariance[::2] + covariance[1::2]) / covariance[0]
    return max(1.0, float(2 * pairs[np.logical_and.accumulate(pairs > 0)].sum() - 1))


def mean_test(totals: Array, counts: Array, confidence: float) -> MeanTest:
    """Test the mean of values given as their total and count at each time, both ``(time,)`` and in order.

    The long-run variance is the mean square of the first ν cosine coefficients, so it cannot be negative,
    and the studentised mean follows Student's t with ν degrees of freedom. ν is 0.4 T^(2/3) for T times,
    and smaller where the series is so persistent that its spectrum bends among those frequencies.
    """
    totals, counts = totals[counts > 0], counts[counts > 0]
    times = len(totals)
    mean = float(totals.sum() / counts.sum()) if times else np.nan
    if times < FEWEST_TIMES:
        return MeanTest(mean, np.nan, np.nan, np.nan)
    residuals = (totals - mean * counts) / counts.mean()
    # From the first lag alone: a seasonal cycle is no noise that hides a difference which holds all year.
    persistence = residuals[1:] @ residuals[:-1] / (residuals @ residuals or 1.0)
    independent = times * (1 - persistence) / (1 + persistence)
    freedom = max(2, int(min(_FREEDOM * times ** (2 / 3), independent / _TIMES_PER_FREEDOM)))
    error = float(np.sqrt(np.mean(fft.dct(residuals, norm="ortho")[1 : freedom + 1] ** 2) / times))
    if error == 0:
        return MeanTest(mean, mean, mean, float(mean == 0))
    margin = error * float(special.stdtrit(freedom, (1 + confidence) / 2))
    return MeanTest(mean, mean - margin, mean + margin, float(2 * special.stdtr(freedom, -abs(mean) / error)))


def false_discovery(p_values: Array) -> Array:
    """Benjamini–Hochberg adjusted ``p_values: (test,)``. NaN stays NaN, and is not counted as a test."""
    from scipy.stats import false_discovery_control  # scipy.stats takes half a second to import.

    adjusted, made = np.full(len(p_values), np.nan), ~np.isnan(p_values)
    adjusted[made] = false_discovery_control(p_values[made])
    return adjusted
