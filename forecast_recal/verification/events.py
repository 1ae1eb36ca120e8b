"""What happens beyond a threshold: its chance, its scores, and how often a chance comes true."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr
from scipy.special import ndtri

from forecast_recal.core.arrays import FLOAT32_ERROR, Array
from forecast_recal.core.numerics.samples import LEVEL_ROUNDING
from forecast_recal.core.numerics.sampling import Sampling, Stated
from forecast_recal.core.verification import summaries
from forecast_recal.errors import InputError
from forecast_recal.execution.mapping import map_cases
from forecast_recal.labelled.checks import as_array, check_choice, check_count, check_units, check_values
from forecast_recal.labelled.pairing.pairs import lay_out
from forecast_recal.labelled.roles import Dims
from forecast_recal.labelled.variables import by_variable
from forecast_recal.verification.case_scores import crps_of, map_members
from forecast_recal.verification.grouping import CONFIDENCE, Grouping
from forecast_recal.verification.paired_forecast import (
    Forecast,
    Paired,
    SamplingName,
    Weights,
    describe,
    noting_filling,
    own_variable,
    paired,
)

THRESHOLD = "threshold"
_Z = ndtri((1 + CONFIDENCE) / 2)
_MOST_BINS = 100  # Each takes a copy of all cases.

Threshold = float | Sequence[float] | Array | xr.DataArray | xr.Dataset


@dataclass(frozen=True)
class Event:
    """A value above a threshold, or if `inclusive` also on it. With `below`, a value at or under it."""

    threshold: Threshold
    inclusive: bool = False
    below: bool = False

    def __post_init__(self) -> None:
        check_choice(self.inclusive, (False, True), "inclusive")
        check_choice(self.below, (False, True), "below")

    @property
    def relation(self) -> str:
        if self.below:
            return "at or below"
        return "at or above" if self.inclusive else "above"


@by_variable
def brier_score(
    forecast: Forecast,
    observation: xr.DataArray,
    *,
    threshold: Threshold,
    inclusive: bool = False,
    member_weights: Weights = None,
    dims: Dims = None,
) -> xr.DataArray:
    """The Brier score of the event that the value is above a threshold.

        BS = (Σᵢ wᵢ 1{xᵢ > t} − 1{y > t})²

    Args:
        forecast: An ensemble, quantiles or a `Distribution`.
        observation: Paired with the forecast as in `pair`.
        threshold: The value t, or a list of them. A DataArray, such as one warning level for each station, is
            paired with the cases as an observation is. A Dataset holds those of each variable, by name.
        inclusive: Whether a value on the threshold counts as above it.
        member_weights: As in `crps`.
        dims: As in `crps`.

    Returns:
        The score of each case, from 0 to 1. A list of thresholds adds the dimension ``threshold``.

    Examples:
        >>> rain = xr.DataArray([0.0, 0.0, 0.0, 2.0], dims="member")
        >>> float(brier_score(rain, xr.DataArray(0.0), threshold=0))
        0.0625
    """
    pairs = paired(forecast, observation, member_weights=member_weights, dims=dims)
    return brier_of(pairs, Event(threshold, inclusive), dims)


@by_variable
def threshold_weighted_crps(
    forecast: Forecast,
    observation: xr.DataArray,
    *,
    lower: float | xr.DataArray | None = None,
    upper: float | xr.DataArray | None = None,
    fair: bool = False,
    member_weights: Weights = None,
    sampling: SamplingName = None,
    dims: Dims = None,
) -> xr.DataArray:
    """The CRPS integral from `lower` to `upper` alone.

        twCRPS = ∫ (F(t) − 1{y ≤ t})² dt

    It judges the forecast of heavy rain, say, on all days (Gneiting and Ranjan 2011,
    doi:10.1198/jbes.2010.08110). Scoring only the days on which that fell would reward crying wolf.

    Args:
        forecast: An ensemble, quantiles or a `Distribution`.
        observation: Paired with the forecast as in `pair`.
        lower: Where the integral starts, by default at −∞. A DataArray is paired as an observation is.
        upper: Where it ends, by default at +∞. It is given as `lower` is, and must lie above it.
        fair: As in `crps`.
        member_weights: As in `crps`.
        sampling: As in `crps`.
        dims: As in `crps`.

    Returns:
        The score of each case, in the forecast's units.

    Examples:
        >>> float(threshold_weighted_crps(xr.DataArray([0.0, 14.0], dims="member"), 3.0, lower=10))
        1.0
    """
    pairs = paired(forecast, observation, member_weights=member_weights, sampling=sampling, dims=dims)
    low, high = _range_end(lower, -np.inf, pairs, dims), _range_end(upper, np.inf, pairs, dims)
    if THRESHOLD in (*low.dims, *high.dims) or (low >= high).any():
        raise InputError("lower and upper must each be one number or a DataArray, with lower below upper.")
    score = crps_of(pairs.filled().transformed(lambda data: data.clip(low, high, keep_attrs=True)), fair)
    score = describe(score, "threshold_weighted_crps", f"threshold-weighted {score.long_name}", pairs.units)
    return noting_filling(score, pairs)


def _range_end(given: Threshold | None, open_end: float, pairs: Paired, dims: Dims) -> xr.DataArray:
    if given is None or (not isinstance(given, xr.Dataset) and np.array_equal(given, open_end)):
        return xr.DataArray(open_end)
    return _on_cases(given, pairs, dims)


def brier_of(pairs: Paired, event: Event, dims: Dims = None) -> xr.DataArray:
    """`brier_score` of a paired forecast."""
    probability, happened = probability_of(pairs, event, dims)
    return noting_filling(describe((probability - happened) ** 2, "brier_score", "Brier score", "1"), pairs)


def probability_of(pairs: Paired, event: Event, dims: Dims = None) -> tuple[xr.DataArray, xr.DataArray]:
    """The event's forecast probability, and 1 where it was observed and 0 where not."""
    if event.below:
        probability, happened = probability_of(pairs, Event(event.threshold), dims)
        return 1 - probability, 1 - happened
    level = _on_cases(event.threshold, pairs, dims).astype(float)
    margin = FLOAT32_ERROR * abs(level)  # So 0.4 − 0.1 is on 0.3.
    level, is_over = (level - margin, np.greater_equal) if event.inclusive else (level + margin, np.greater)
    probability = map_members(partial(summaries.exceedance, is_over), replace(pairs, observation=level))
    beyond = pairs.observation - level
    happened = beyond >= 0 if event.inclusive else beyond > 0
    return probability, happened.astype(float).where(beyond.notnull())


def probability_bounds(pairs: Paired, event: Event) -> tuple[xr.DataArray, xr.DataArray]:
    """The least and the most that a forecast says of an event's chance.

    They differ for stated quantiles, which only place the threshold between two of their levels.
    """
    if not isinstance(pairs.sampling, Stated):
        chance = probability_of(pairs, event)[0]
        return chance, chance
    levels = np.array([0, *pairs.sampling.levels, 1])
    chances = levels if event.below else 1 - levels[::-1]
    share = probability_of(replace(pairs, sampling=Sampling.QUANTILES), event)[0]  # of the quantiles

    def bound(ends: Array, share: Array) -> Array:
        return np.asarray(np.interp(share, np.linspace(0, 1, len(ends)), ends))

    least, most = (map_cases(partial(bound, own), share, core=[()]) for own in (chances[:-1], chances[1:]))
    return least, most


def _on_cases(threshold: Threshold, pairs: Paired, dims: Dims) -> xr.DataArray:
    units = pairs.units
    if isinstance(threshold, xr.Dataset):
        threshold = own_variable(threshold, pairs.members, THRESHOLD)
    if isinstance(threshold, xr.DataArray) and threshold.dims != (THRESHOLD,):
        check_units(units, threshold.attrs.get("units"), other=THRESHOLD)
        given = check_values(threshold, THRESHOLD)
        return xr.DataArray(lay_out(pairs.members, pairs.roles, given, dims, owner=THRESHOLD))
    values = as_array(threshold)
    if values.dtype.kind not in "fiu" or values.ndim > 1 or not np.isfinite(values).all():
        raise InputError(f"threshold is {threshold!r}. It must be a number, a list of them or a DataArray.")
    if not values.ndim:
        return xr.DataArray(values)
    attrs = {"units": units} if units else {}
    return xr.DataArray(values, {THRESHOLD: (THRESHOLD, values, attrs)}, THRESHOLD)


def reliability_of(pairs: Paired, event: Event, bins: int) -> xr.Dataset:
    """By `bin`: the `count` of cases, mean `probability`, and observed `frequency` from `lower` to `upper`.

    That is Wilson's 95% interval (1927, doi:10.1080/01621459.1927.10502953). The sites and leads of one issue
    time share their weather, so together they count as one case.
    """
    probability, happened = probability_of(pairs, event)
    bins = check_count(bins, "bins", _MOST_BINS)
    # A probability on an edge belongs to the bin above, however it was rounded.
    index = ((probability + LEVEL_ROUNDING) * bins).clip(max=bins - 1) // 1
    inside = (index == xr.DataArray(np.arange(bins), dims="bin")) & happened.notnull()
    grouping = Grouping.of(pairs, list(map(str, probability.dims)), probability)
    times = grouping.issue().dims if pairs.roles.time else probability.dims
    by_time = (inside * grouping.weights).sum([dim for dim in probability.dims if dim not in times])
    squares = (by_time**2).sum(times)
    cases = by_time.sum(times) ** 2 / squares.where(squares > 0)  # Kish's effective number

    frequency = grouping.mean(happened.where(inside))
    shrinkage = _Z**2 / cases
    centre = (frequency + shrinkage / 2) / (1 + shrinkage)
    margin = (shrinkage * frequency * (1 - frequency) + shrinkage**2 / 4) ** 0.5 / (1 + shrinkage)
    curve = {
        "count": (inside & (grouping.weights > 0)).sum(probability.dims),
        "probability": grouping.mean(probability.where(inside)),
        "frequency": frequency,
        "lower": centre - margin,
        "upper": centre + margin,
    }
    return xr.Dataset(curve)
