"""Noticing that a forecast and its observations are on different scales, where their labels do not say so."""

import numpy as np
import xarray as xr

from forecast_recal.errors import warn
from forecast_recal.execution.chunking import first_chunk_sizes
from forecast_recal.labelled.attributes import stated_units
from forecast_recal.labelled.time.periods import DEACCUMULATE

_SAMPLE = 20_000  # cases
_ENOUGH = 30  # Fewer cases than this say little of the spread, or of how large rain gets.
_APART = 2.5  # standard deviations between the means. Fahrenheit against Celsius gives about 3.
_APART_IF_FEW = 20.0
_FACTOR = 8.0  # between the sizes: below the 10 of cm against mm, and above any model's bias
_FALLING_SHARE = 0.2  # of the observations' changes from lead to lead. Amounts have about a half.
_FEWEST_LEADS = 3
_NOISE = 0.01  # of the greatest rise: a total may fall by so much through packing


def is_unchecked(forecast: xr.DataArray, observation: xr.DataArray) -> bool:
    """Whether just one side names its units."""
    return bool(stated_units(forecast)) != bool(stated_units(observation))


def warn_of_scales(lead: str | None, cases: xr.Dataset) -> None:
    """Both checks, on a `sample`."""
    _warn_if_apart(cases)
    _warn_if_accumulated(cases, lead)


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


def warn_if_accumulated(forecast: xr.DataArray, observation: xr.DataArray, lead: str | None) -> None:
    """The `observation` is laid out on the forecast's cases."""
    if lead is not None and forecast.sizes[lead] >= _FEWEST_LEADS and forecast.size:
        _warn_if_accumulated(sample(forecast, observation).compute(), lead)


def _warn_if_accumulated(cases: xr.Dataset, lead: str | None) -> None:
    """Where the forecast only ever rises with the `lead`, and the observations on its cases do not."""
    if lead is None or cases.sizes[lead] < _FEWEST_LEADS:
        return
    ours, theirs = (cases[name].diff(lead).values for name in ("forecast", "observation"))
    noise = _NOISE * np.nanmax(ours, initial=0)
    only_rises = np.sum(ours > 0) >= _ENOUGH and not np.any(ours < -noise)
    truth_falls = np.sum(theirs < 0) > _FALLING_SHARE * np.sum(np.abs(theirs) > 0)
    if only_rises and truth_falls:
        warn(
            "running_total",
            f"The forecast never falls from one lead to the next, and the observation does. {DEACCUMULATE}",
        )


def sample(forecast: xr.DataArray, observation: xr.DataArray) -> xr.Dataset:
    """The members' mean and the observation, in some of the cases. If lazy, of the first chunk."""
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
    return xr.Dataset(
        {"forecast": (mean.dims, mean.data, forecast.attrs), "observation": observation.variable.isel(rows)}
    )
