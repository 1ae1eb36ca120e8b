"""Noticing that a forecast and its observations are on different scales, where their labels do not say so."""

from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.errors import warn
from forecast_recal.execution.chunking import first_chunk_sizes
from forecast_recal.execution.lazy import Check
from forecast_recal.labelled.attributes import stated_units
from forecast_recal.labelled.labels import plain
from forecast_recal.labelled.time.periods import DEACCUMULATE

_SAMPLE = 4_000  # cases. Every score reads them.
_ENOUGH = 30  # Fewer cases than this say little of the spread, or of how large rain gets.
_APART = 2.5  # standard deviations between the means. Fahrenheit against Celsius gives about 3.
_APART_IF_FEW = 20.0
_FACTOR = 8.0  # between the sizes: below the 10 of cm against mm, and above any model's bias
_FALLING_SHARE = 0.2  # of the changes of amounts, at least. It is usually about a half.
_MOST_RESETS = 1 / 3  # of the changes of a total
_LARGER, _LARGER_IF_RESET = 1.25, 3.0  # A total is so many times the amounts. A steady trend is not.
_NOISE = 0.01  # of a large rise: a total may fall by so much through packing
_LARGE = 0.9  # the quantile that counts as large. A promotion or a code lies beyond it.
_ADVICE = {
    "forecast": DEACCUMULATE,
    "observation": "Take the observation's differences in time first, as with .diff.",
}


def is_unchecked(forecast: xr.DataArray, observation: xr.DataArray) -> bool:
    """Whether just one side names its units."""
    return bool(stated_units(forecast)) != bool(stated_units(observation))


def warn_of_scales(lead: str | None, cases: xr.Dataset) -> None:
    """Both checks, on a `sample`."""
    _warn_if_apart(cases)
    _warn_of_running_total(lead, cases)


def warn_if_apart(forecast: xr.DataArray, observation: xr.DataArray) -> None:
    """The `observation` is laid out on the forecast's cases."""
    if is_unchecked(forecast, observation) and forecast.size:
        _warn_if_apart(sample(forecast, observation).compute())


def _warn_if_apart(cases: xr.Dataset) -> None:
    forecast, observation = cases["forecast"], cases["observation"]
    if not is_unchecked(forecast, observation):
        return
    pairs = np.reshape([forecast.values, observation.values], (2, -1))
    ours, theirs = pairs[:, np.isfinite(pairs).all(axis=0)]
    if ours.size < 2:
        return
    spread = max(ours.std(), theirs.std())
    apart = _APART if ours.size >= _ENOUGH else _APART_IF_FEW
    is_offset = 0 < apart * spread < abs(ours.mean() - theirs.mean())
    small, large = sorted([np.abs(ours).mean(), np.abs(theirs).mean()])
    nonzero = min(np.count_nonzero(ours), np.count_nonzero(theirs))
    is_multiple = nonzero >= _ENOUGH and large > _FACTOR * small
    if is_offset or is_multiple:
        own, other = _show_units(forecast), _show_units(observation)
        warn(
            "other_scale",
            f"The forecast, {own}, averages {ours.mean():.4g}, and the observation, {other}, "
            f"{theirs.mean():.4g}. They seem to be on different scales. Convert one of them: scores compare "
            "the bare numbers, and a model issues the observation's scale under the forecast's units.",
        )


def _show_units(data: xr.DataArray) -> str:
    units = stated_units(data)
    return f"in {units!r}" if units else "without units"


def watched_for_totals(forecast: xr.DataArray, observation: xr.DataArray, lead: str | None) -> xr.DataArray:
    """The same forecast, with a warning if one side is a running total: now, or if lazy when computed.

    The `observation` is laid out on the forecast's cases.
    """
    if not forecast.size:
        return forecast
    return Check(partial(_warn_of_running_total, lead), [sample(forecast, observation)]).along_with(forecast)


def _warn_of_running_total(lead: str | None, cases: xr.Dataset) -> None:
    """Where one side adds up, from lead to lead or from run to run, and the other does not."""
    along = [dim for dim in cases.dims if dim == lead or cases[dim].dtype.kind == "M"]
    for side, other in (("forecast", "observation"), ("observation", "forecast")):
        for dim in along:
            if _is_total_of(*(cases[name].transpose(dim, ...).values for name in (side, other))):
                warn(
                    "running_total",
                    f"The {side} seems to be a running total: it keeps rising along {dim!r}, and the {other} "
                    f"does not. {_ADVICE[side]}",
                )
                return


def _is_total_of(totals: Array, amounts: Array) -> bool:
    """Whether the first rise along their first axis, as sums of the second would. They may start again."""
    is_known = ~np.isnan(totals + amounts)
    totals, amounts = (np.where(is_known, each, np.nan) for each in (totals, amounts))
    (rises, own_falls), (_, falls) = _rises_and_falls(totals), _rises_and_falls(amounts)
    if rises < _ENOUGH or falls < _FALLING_SHARE or own_falls > min(falls / 2, _MOST_RESETS):
        return False
    factor = _LARGER_IF_RESET if own_falls else _LARGER
    return bool(_usual_size(totals[1:]) > factor * _usual_size(amounts[1:]))


def _rises_and_falls(values: Array) -> tuple[int, float]:
    """How many changes along the first axis are rises, and what share of them are falls."""
    changes = np.diff(values, axis=0)
    rises = int(np.sum(changes > 0))
    falls = int(np.sum(changes < -_NOISE * _large(changes)))
    return rises, falls / max(rises + falls, 1)


def _large(values: Array) -> float:
    """Among the positive values; zero without any."""
    positive = values[values > 0]
    return float(np.quantile(positive, _LARGE)) if positive.size else 0.0


def _usual_size(values: Array) -> float:
    sizes = np.abs(values)
    return float(np.nanmean(np.minimum(sizes, _large(sizes))))


def sample(forecast: xr.DataArray, observation: xr.DataArray) -> xr.Dataset:
    """The members' mean and the observation, in some of the cases, in order. If lazy, of the first chunk."""
    sizes = first_chunk_sizes(observation, forecast)
    # Short dimensions come first, and leave the room that they do not need to the others.
    rows, room = {}, float(_SAMPLE)
    for done, dim in enumerate(sorted(sizes, key=sizes.__getitem__)):
        count = min(int(room ** (1 / (len(sizes) - done))), sizes[dim])
        rows[dim] = np.linspace(0, sizes[dim] - 1, count).astype(int)
        room /= len(rows[dim])
    members = forecast.variable.isel(rows).astype(float)
    along = [dim for dim in members.dims if dim not in sizes]
    present = members.count(along)
    mean = (members.sum(along) / present.where(present > 0)).transpose(*observation.dims)
    values = {
        "forecast": (mean.dims, mean.data, forecast.attrs),
        "observation": observation.variable.isel(rows),
    }
    sortable = [dim for dim in rows if dim in forecast.coords and forecast[dim].dtype.kind in "mMiuf"]
    cases = xr.Dataset(values, {dim: plain(forecast[dim])[rows[dim]] for dim in sortable})
    return cases.sortby(sortable) if sortable else cases
