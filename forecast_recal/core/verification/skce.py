"""The squared kernel calibration error (SKCE) and its test, in time linear in the cases.

Each case has a residual, the signed measure "observation minus forecast", whose expectation given the
forecast is zero if that is calibrated. With features a(q) of the forecast kernel and b(y) of the Laplace
kernel, the term of the pair (i, j) is the inner product of aᵢ ⊗ ∫b dresidualᵢ and the same for j. So one
sum of these matrices per block of issue times is all that the statistic and its bootstrap need.

After Widmann, Lindsten and Zachariah (2021), "Calibration tests beyond classification", ICLR.
"""

from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics import distance, samples
from forecast_recal.core.numerics.bounds import Bounds, point_masses_as_bounds
from forecast_recal.core.numerics.sampling import Kind
from forecast_recal.core.numerics.threads import BATCH_VALUES, batches
from forecast_recal.core.verification import summaries
from forecast_recal.core.verification.serial import FEWEST_TIMES, correlation_time

_RESAMPLES = 9999
_LANDMARKS = 64
_KNOTS = 64
_FEWEST_BLOCKS = 12
_MOST_BLOCKS = 64  # More would add next to no power.
_SAMPLED_CASES = 1024  # that give the bandwidths
_BLOCK_LENGTH = 5  # in correlation times
_LEAST_EIGENVALUE = 1e-8  # as a share of the largest


class _Residuals(NamedTuple):
    """Some cases, as the two kernels see them."""

    forecasts: Array  # (case, member): what the forecast kernel compares
    points: Array  # (case, point): measured from the mean of `forecasts`
    masses: Array  # (case, point): the observation's minus the forecast's


def _split(members: Array, observation: Array, keys: Array) -> _Residuals:
    """Residuals of random draws. One half describes the forecast and the other is set against the outcome.

    The same members on both sides would make their sampling error look like miscalibration.
    """
    ordered = np.sort(members, axis=1)
    missing = np.isnan(ordered)
    shuffled = np.take_along_axis(ordered, np.argsort(samples.uniforms(keys, ordered.shape[1]) + missing), 1)
    forecasts, rest = shuffled[:, 1::2], shuffled[:, ::2]
    present = ~np.isnan(rest)
    masses = np.column_stack([np.ones(len(rest)), -1.0 * present / present.sum(1, keepdims=True)])
    points = np.column_stack([observation, rest]) - np.nanmean(forecasts, axis=1, keepdims=True)
    return _Residuals(forecasts, np.nan_to_num(points), masses)


def _binned(members: Array, observation: Array, bounds: Bounds, sampling: Kind) -> _Residuals:
    """Residuals of quantiles. These only state how likely each gap between them is, so one point stands
    for each gap, in the forecast and in the observation alike.

    Quantiles at a bound do not state how the probability divides between the bound and the next gap. That
    gap's point is therefore the bound itself.
    """
    ordered = np.sort(members, axis=1)
    count = (~np.isnan(ordered)).sum(1, keepdims=True)
    low, high = ordered[:, :1], np.take_along_axis(ordered, count - 1, 1)
    reach = (high - low) / np.sqrt(count)
    fences = np.column_stack([low - reach, ordered, high + reach])
    fences = np.where(np.isnan(fences), high + reach, fences)
    left, right = fences[:, :-1], fences[:, 1:]
    points = np.where(
        left <= bounds.lower, bounds.lower, np.where(right >= bounds.upper, bounds.upper, (left + right) / 2)
    )
    edges = np.clip(sampling.level(np.arange(fences.shape[1])[None], count), 0, 1)
    observed = summaries.bin_shares(*summaries.member_levels(ordered, observation, sampling), edges)
    return _Residuals(ordered, points - np.nanmean(ordered, axis=1, keepdims=True), observed - np.diff(edges))


class _KernelFeatures:
    """Nyström features of the two kernels, with bandwidths from a sample of the cases."""

    def __init__(self, sample: _Residuals) -> None:
        self.landmarks = sample.forecasts[samples.evenly(len(sample.forecasts), _LANDMARKS)]
        distances = distance.cross(self.landmarks, self.landmarks)
        self.forecast_bandwidth = distance.median_distance(distances)
        values, vectors = np.linalg.eigh(np.exp(-distances / self.forecast_bandwidth))
        kept = values > _LEAST_EIGENVALUE * values[-1]
        self._whitening = vectors[:, kept] / np.sqrt(values[kept])

        # Knots and bandwidth follow the residuals' own mass, so that both suit the forecast's errors.
        order = np.argsort(sample.points, axis=None)
        points, mass = sample.points.ravel()[order], np.abs(sample.masses).ravel()[order]
        levels = np.linspace(0, 1, _KNOTS)
        knots = np.interp(levels * mass.sum(), np.cumsum(mass), points)
        self.bandwidth = float(np.abs(knots[1:-1] - np.median(knots)).mean()) or 1.0
        self._knots = knots[np.diff(knots, prepend=-np.inf) > 1e-6 * self.bandwidth] / self.bandwidth
        self._root = np.linalg.cholesky(np.exp(-np.abs(self._knots[:, None] - self._knots)))

    def of_forecasts(self, forecasts: Array) -> Array:
        """``(case, feature)``, whose inner products are close to exp(−D / σ)."""
        kernel = np.exp(-distance.cross(forecasts, self.landmarks) / self.forecast_bandwidth)
        return np.asarray(kernel @ self._whitening)

    def of_residuals(self, points: Array, masses: Array) -> Array:
        """``(case, feature)``, whose inner products are close to the Laplace kernel's double integral.

        That kernel is a Markov covariance, so a point projects onto its two neighbouring knots alone.
        """
        x, knots, size = points / self.bandwidth, self._knots, len(self._knots) + 2
        fences = np.concatenate([[-np.inf], knots, [np.inf]])
        cell = np.searchsorted(knots, x)
        left, right = np.exp(fences[cell] - x), np.exp(x - fences[cell + 1])
        scaled = masses / (1 - (left * right) ** 2)
        cell = (cell + size * np.arange(len(x))[:, None]).ravel()
        loads = np.bincount(cell, (scaled * left * (1 - right**2)).ravel(), size * len(x))
        loads += np.bincount(cell + 1, (scaled * right * (1 - left**2)).ravel(), size * len(x))
        return np.asarray(loads.reshape(-1, size)[:, 1:-1] @ self._root)


def _block_count(levels: Array, time: Array) -> int:
    """How many blocks to cut the issue times into: each spans five correlation times, if there is room."""
    cases = np.bincount(time)
    series = (np.bincount(time, values) / cases for values in (levels, np.abs(levels - 0.5)))
    wanted = len(cases) / (_BLOCK_LENGTH * max(map(correlation_time, series)))
    return min(len(cases), int(np.clip(wanted, _FEWEST_BLOCKS, _MOST_BLOCKS)))


def test(
    members: Array, observation: Array, issue: Array, keys: Array, sampling: Kind, seed: int
) -> dict[str, float]:
    """Test ``members: (case, member)``, two or more in every case, against ``observation: (case,)``.

    ``issue: (case,)`` ascends, and cases that share one are resampled together. ``keys: (case,)`` decide how
    random members are split. Pairs in the same or in neighbouring blocks are left out, since serial
    correlation would pass for miscalibration there. A result that cannot be had is left out.
    """
    time = np.unique(issue, return_inverse=True)[1]
    if not len(time) or time[-1] + 1 < FEWEST_TIMES:
        return {}
    bounds = point_masses_as_bounds(members, fewest=2, least_share=0)  # However rare, a tie there matters.
    keys = samples.scramble(keys + np.uint64(seed % 2**64))

    def residuals(rows: Array | slice) -> _Residuals:
        x, y = members[rows].astype(np.float64), observation[rows]
        return _split(x, y, keys[rows]) if sampling.is_random else _binned(x, y, bounds, sampling)

    count = _block_count(np.mean(summaries.member_levels(members, observation, sampling), axis=0), time)
    block = time * count // (time[-1] + 1)
    features = _KernelFeatures(residuals(samples.evenly(len(members), _SAMPLED_CASES)))
    sums = np.zeros((count, _LANDMARKS, _KNOTS))
    for rows in batches(len(members), BATCH_VALUES // max(members.shape[1], _KNOTS)):
        part = residuals(rows)
        a, b = features.of_forecasts(part.forecasts), features.of_residuals(part.points, part.masses)
        for index in np.unique(block[rows]):
            inside = block[rows] == index
            sums[index, : a.shape[1], : b.shape[1]] += a[inside].T @ b[inside]

    flat, sizes = sums.reshape(count, -1), np.bincount(block).astype(float)
    products = np.triu(flat @ flat.T, 2) / np.triu(np.outer(sizes, sizes), 2).sum()
    statistic, length = float(products.sum()), float(time[-1] + 1) / count
    if np.abs(products).max() < 1e-24:  # The forecast states nothing that the observations could refute.
        return {"block_length": length}
    signs = np.random.default_rng(seed % 2**64).integers(0, 2, (_RESAMPLES, count), np.int8) * 2.0 - 1.0
    resampled = np.einsum("rb,rb->r", signs @ products, signs)
    reached = np.count_nonzero(resampled >= statistic - 1e-9 * np.abs(products).sum())
    return {"statistic": statistic, "p_value": (1 + reached) / (1 + _RESAMPLES), "block_length": length}
