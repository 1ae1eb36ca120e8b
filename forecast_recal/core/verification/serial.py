"""Inference on series whose neighbouring values are correlated."""

from typing import NamedTuple

import numpy as np
from scipy import fft, special

from forecast_recal.core.arrays import Array

FEWEST_TIMES = 8  # No test is made on fewer issue times.
_FREEDOM = 0.4  # The rule of Lazarus et al. (2018), doi:10.1080/07350015.2018.1506926.
_TIMES_PER_FREEDOM = 5  # independent ones, at least
_RESAMPLES = 1000
_SERIES_PER_TIME = 10  # Those of one time share its shocks, so they are worth no more independent ones.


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


def mean_test(totals: Array, counts: Array, confidence: float, fewest: int = FEWEST_TIMES) -> MeanTest:
    """Test the mean of values given as their total and count at each time, both ``(time,)`` and in order.

    The long-run variance is the mean square of the first ν cosine coefficients, so it cannot be negative,
    and the studentised mean follows Student's t with ν degrees of freedom. ν is 0.4 T^(2/3) for T times,
    and smaller where the series is so persistent that its spectrum bends among those frequencies.
    """
    totals, counts = totals[counts > 0], counts[counts > 0]
    times = len(totals)
    mean = float(totals.sum() / counts.sum()) if times else np.nan
    if times < fewest:
        return MeanTest(mean, np.nan, np.nan, np.nan)
    residuals = (totals - mean * counts) / counts.mean()
    freedom = _freedom(residuals)
    error = float(np.sqrt(np.mean(fft.dct(residuals, norm="ortho")[1 : freedom + 1] ** 2) / times))
    if error == 0:
        return MeanTest(mean, mean, mean, float(mean == 0))
    margin = error * float(special.stdtrit(freedom, (1 + confidence) / 2))
    return MeanTest(mean, mean - margin, mean + margin, float(2 * special.stdtr(freedom, -abs(mean) / error)))


def _freedom(residuals: Array) -> int:
    # From the first lag alone: a seasonal cycle is no noise that hides a difference which holds all year.
    persistence = residuals[1:] @ residuals[:-1] / (residuals @ residuals or 1.0)
    independent = len(residuals) * (1 - persistence) / (1 + persistence)
    return max(2, int(min(_FREEDOM * len(residuals) ** (2 / 3), independent / _TIMES_PER_FREEDOM)))


def share_range(test: MeanTest, times: int, cases: int, confidence: float) -> tuple[float, float]:
    """For the `mean_test` of a share, an interval that also holds for rare events.

    It is the exact binomial interval for as many independent cases as would give that test's precision,
    after Korn and Graubard (1998), Survey Methodology 24, 193-201. If nothing varied, each time is one case.
    """
    if np.isnan(test.lower):
        return np.nan, np.nan
    share = float(np.clip(test.mean, 0, 1))
    error = (test.upper - test.mean) / special.ndtri((1 + confidence) / 2)
    has_varied = error > 0 and 0 < share < 1
    return binomial_range(
        share, min(cases, share * (1 - share) / error**2) if has_varied else times, confidence
    )


def binomial_range(share: float, cases: float, confidence: float) -> tuple[float, float]:
    """Clopper and Pearson's interval for a share of independent cases."""
    hits, misses, tail = share * cases, (1 - share) * cases, (1 - confidence) / 2
    lower = special.betaincinv(hits, misses + 1, tail) if hits > 0 else 0.0
    upper = special.betaincinv(hits + 1, misses, 1 - tail) if misses > 0 else 1.0
    return float(lower), float(upper)


def negative_means(totals: Array, counts: Array, confidence: float) -> tuple[float, float]:
    """How many series would have a mean below zero at other times like these, as a range.

    Both arrays are ``(time, series)``. Each mean is redrawn with the error that `mean_test` gives it. All
    series share the draws, so those that move together count as one. With fewer than `FEWEST_TIMES`, the
    series stand in for the times: the range is the binomial one, widened to hold each time's own share.
    """
    is_used = counts.any(axis=1)
    totals, counts = totals[is_used], counts[is_used]
    times, series = totals.shape
    means = totals.sum(axis=0) / counts.sum(axis=0)
    if times < FEWEST_TIMES:
        by_time = [np.mean(own[own != 0] < 0) for own in totals if own.any()]
        independent = min(series, _SERIES_PER_TIME * times)
        shares = [*binomial_range(float(np.mean(means < 0)), independent, confidence), *by_time]
        return series * min(shares), series * max(shares)
    residuals = (totals - means * counts) / counts.mean(axis=0)
    spread = residuals.std(axis=0)
    freedom = _freedom((residuals / np.where(spread > 0, spread, 1)).sum(axis=1))
    cosines = fft.dct(residuals, norm="ortho", axis=0)[1 : freedom + 1] / np.sqrt(freedom * times)
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(_RESAMPLES, freedom)) / np.sqrt(
        rng.chisquare(freedom, (_RESAMPLES, 1)) / freedom
    )
    negative = [np.count_nonzero(means + draw @ cosines < 0) for draw in draws]
    lower, upper = np.quantile(negative, [(1 - confidence) / 2, (1 + confidence) / 2])
    return float(lower), float(upper)
