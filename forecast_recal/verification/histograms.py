"""Where the observations fall in their forecasts.

Ties are shared out as in the non-randomised PIT of Czado, Gneiting and Held (2009),
doi:10.1111/j.1541-0420.2009.01191.x.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.sampling import Kind
from forecast_recal.core.numerics.threads import BATCH_VALUES, batches
from forecast_recal.core.verification import summaries
from forecast_recal.execution.mapping import Labelled, Output
from forecast_recal.labelled.checks import check_count
from forecast_recal.labelled.roles import Dims
from forecast_recal.labelled.variables import by_variable
from forecast_recal.verification.grouping import (
    CaseWeights,
    Grouping,
    Pool,
    as_members,
    per_case,
    with_weights,
)
from forecast_recal.verification.paired_forecast import Forecast, Paired, SamplingName, describe, paired

_QUANTILE_MEMBERS = 20  # that stand for a forecast without members
_DIGITS = 9  # Nine members mark exactly 80%, whatever the rounding.


@by_variable
def rank_histogram(
    forecast: Forecast,
    observation: xr.DataArray,
    *,
    sampling: SamplingName = None,
    pool: Pool = (),
    weights: CaseWeights = None,
    dims: Dims = None,
) -> xr.DataArray:
    """How often the observation takes each rank among the m members.

    A case that ties with members is shared evenly among the ranks that it could take, so counts need not be
    whole, and dry days look flat. A case with missing members is shared among the ranks at its level.

    Args:
        forecast: An ensemble, quantiles or a `Distribution`, which is taken as 20 quantiles.
        observation: Paired with the forecast as in `pair`.
        sampling: ``"random"`` or ``"quantiles"``, to override the attribute ``ensemble_sampling``.
        pool: Dimensions to count together.
        weights: As in `evaluate`. The counts still add up to the number of cases.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        Each group's counts along ``rank``, from 1 to m + 1. The coordinate ``expected`` holds the shares of a
        calibrated forecast: 1 / (m + 1) each for random members, (½, 1, …, 1, ½) / m for members that are
        quantiles, and the gaps between a quantile forecast's levels.

    Examples:
        >>> forecast = xr.DataArray([[0.0, 0.0, 1.0], [1.0, 2.0, 3.0]], dims=["time", "member"])
        >>> rank_histogram(forecast, xr.DataArray([0.0, 9.0], dims="time")).round(2).values.tolist()
        [0.33, 0.33, 0.33, 1.0]
    """
    pairs = paired(forecast, observation, sampling=sampling, dims=dims)
    return ranks_of(with_weights(pairs, weights, pool), pool)


def ranks_of(pairs: Paired, pool: Pool) -> xr.DataArray:
    """`rank_histogram` of a paired forecast."""
    pairs = as_members(pairs, _QUANTILE_MEMBERS)
    count = pairs.members.sizes[pairs.member]
    edges = np.clip(pairs.sampling.level(np.arange(count + 2), count), 0, 1)
    counts = _histogram(pairs, pool, edges, "rank", np.arange(1, len(edges)))
    return describe(counts, "rank_histogram", "cases by the rank of the observation", "1")


@by_variable
def pit_histogram(
    forecast: Forecast,
    observation: xr.DataArray,
    *,
    bins: int = 10,
    sampling: SamplingName = None,
    pool: Pool = (),
    weights: CaseWeights = None,
    dims: Dims = None,
) -> xr.DataArray:
    """How often the probability integral transform F(y) falls in each bin.

    Each case is spread evenly from P(Y < y) to P(Y ≤ y), or for an ensemble over the levels that its rank
    stands for. So a calibrated forecast is flat, whatever its size and its ties.

    Args:
        forecast: An ensemble, quantiles or a `Distribution`.
        observation: Paired with the forecast as in `pair`.
        bins: The number of equal bins between 0 and 1.
        sampling: As in `rank_histogram`.
        pool: As in `rank_histogram`.
        weights: As in `rank_histogram`.
        dims: As in `crps`.

    Returns:
        Each group's counts along ``pit``, which holds the bins' centres. The coordinate ``expected`` holds
        the shares of a calibrated forecast.

    Examples:
        >>> forecast = xr.DataArray([[1.0, 2.0, 3.0]], dims=["time", "member"])
        >>> pit_histogram(forecast, xr.DataArray([0.0], dims="time"), bins=8).values.tolist()
        [0.5, 0.5, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0]
    """
    pairs = paired(forecast, observation, sampling=sampling, dims=dims)
    return pit_of(with_weights(pairs, weights, pool), pool, bins)


def pit_of(pairs: Paired, pool: Pool, bins: int) -> xr.DataArray:
    """`pit_histogram` of a paired forecast."""
    edges = np.linspace(0, 1, check_count(bins, "bins") + 1)
    counts = _histogram(pairs, pool, edges, "pit", (np.arange(bins) + 0.5) / bins)
    return describe(counts, "pit_histogram", "cases by probability integral transform", "1")


def _histogram(pairs: Paired, pool: Pool, edges: Array, dim: str, labels: Array) -> xr.DataArray:
    grouping = Grouping.of(pairs, pool)
    lowest, highest = per_case(partial(_levels, pairs.sampling), pairs, 2)
    inputs: dict[str, Labelled] = {"lowest": lowest, "highest": highest, "weight": grouping.weights}
    counts = grouping.map(partial(_count, edges), inputs, {"counts": Output({dim: len(labels)})})["counts"]
    return counts.assign_coords({dim: labels, "expected": (dim, np.diff(edges))})


def _count(edges: Array, arrays: dict[str, Array]) -> dict[str, Array]:
    counts, weight = np.zeros(len(edges) - 1), arrays["weight"]
    for rows in batches(len(weight), BATCH_VALUES // len(edges)):
        counts += weight[rows] @ summaries.bin_shares(arrays["lowest"][rows], arrays["highest"][rows], edges)
    counted = weight[~np.isnan(arrays["lowest"]) & (weight > 0)]
    return {"counts": counts / counted.mean() if counted.size else counts}


def _levels(
    sampling: Kind, members: Array, weights: Array, y: Array, side: int | None = None
) -> tuple[Array, Array]:
    if sampling.is_exact:
        return summaries.atom_levels(members, weights, y)
    return summaries.member_levels(members, y, sampling, side)


def coverage_of(pairs: Paired, interval: float) -> xr.DataArray:
    """The share of each case that `pit_histogram` puts in the central `interval`, so a tie counts in part."""
    under_lower, under_upper = shares_under(pairs, [(1 - interval) / 2, (1 + interval) / 2])
    return under_upper - under_lower


def shares_under(pairs: Paired, levels: Sequence[float], side: int | None = None) -> list[xr.DataArray]:
    """The share of each case that `pit_histogram` puts under each of the `levels`.

    With a `side`, ties with stated quantiles lie as in `summaries.member_levels`.
    """
    return per_case(partial(_under, pairs.sampling, levels, side), pairs, len(levels))


def _under(
    sampling: Kind, levels: Sequence[float], side: int | None, members: Array, weights: Array, y: Array
) -> list[Array]:
    lowest, highest = _levels(sampling, members, weights, y, side)
    shares = (summaries.bin_shares(lowest, highest, np.array([0, level, 1]))[:, 0] for level in levels)
    return [np.where(np.isnan(lowest), np.nan, share) for share in shares]


def marked_levels(pairs: Paired, tail: float) -> tuple[float, float]:
    """The levels `tail` and 1 − `tail`, or those of the outermost members if they reach less far.

    Otherwise a miss, however far, would count in part, and a small ensemble would look well calibrated.
    """
    if pairs.sampling.is_exact:
        return tail, 1 - tail
    count = pairs.members.sizes[pairs.member]
    lowest, highest = pairs.sampling.level(np.array([1, count]), count)
    return max(tail, float(lowest)), min(1 - tail, float(highest))


def nominal_coverage(pairs: Paired, interval: float) -> float:
    """`interval`, or the widest central one within the `marked_levels`. That of one member is zero."""
    lowest, highest = marked_levels(pairs, (1 - interval) / 2)
    return min(interval, round(1 - 2 * max(lowest, 1 - highest), _DIGITS))
