"""Refusing a forecast and observations that measure different things, where their labels do not say so.

These refusals rest on the values. Stated units end the one, and stated periods the others.
"""

from functools import partial
from itertools import permutations, product

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.errors import InputError
from forecast_recal.execution.chunking import first_chunk
from forecast_recal.execution.lazy import Check
from forecast_recal.labelled.attributes import stated_units
from forecast_recal.labelled.labels import plain
from forecast_recal.labelled.pairing.alignment import Match
from forecast_recal.labelled.roles import Roles, dimension_of
from forecast_recal.labelled.time import periods, schedules, times
from forecast_recal.labelled.time.periods import DEACCUMULATE, STATE_PERIODS

KELVIN = 273.15
ON_EARTH = (-90.0, 55.0)  # degrees Celsius
ENOUGH = 30  # Fewer cases than this say little of the spread, or of how large rain gets.
FALLING_SHARE = 0.2  # of the changes of amounts, at least. It is usually about a half.

_SAMPLE = 4_000  # cases. Every score reads them.
_APART = 3.0  # standard deviations between the means. Fahrenheit against Celsius gives 3 to 7.
_FACTOR = 8.0  # between the sizes: below the 10 of cm against mm, and above any model's bias
_FACTOR_IF_APART = 3.2  # as for feet against metres
_RELATED = 0.2  # the correlation of a forecast that has any skill
_LEFT = 0.2  # of the gap between two temperatures, once they are on one scale,
_LEFT_IF_SPREADS_AGREE = 0.5  # and if that also brings their spreads together
_LEAST_STEPS = 2.5  # A total is so many times one of its steps at least,
_BIAS = (1 / 1.5, 3.0)  # and as many times as it has steps, within these factors.
_MOST_RESETS = 1 / 3  # of the changes of a total
_LARGER, _LARGER_IF_RESET = 1.25, 3.0  # A total is so many times the amounts. A steady trend is not.
NOISE = 0.01  # of a large value or change. What is smaller may come from packing.
_LARGE = 0.9  # the quantile that counts as large. A promotion or a code lies beyond it.
_FROM_CELSIUS = ((1.0, 0.0), (1.0, KELVIN), (1.8, 32.0))  # the factor and the offset of each scale
_SIDES = ("forecast", "observation")
_ADVICE = {
    "forecast": DEACCUMULATE,
    "observation": "Take the observation's differences in time first, as with .diff.",
}


def checked(forecast: xr.DataArray, roles: Roles, observation: xr.DataArray, match: Match) -> xr.DataArray:
    """The same forecast, after the `check`: now, or if lazy on its first chunk, when that is computed."""
    if not forecast.size:
        return forecast
    part = first_chunk(observation, forecast)  # To wait for all chunks, dask would hold them in memory.
    cases = sample(forecast.isel(part), observation.isel(part))
    return check(forecast, roles, match, cases).along_with(forecast)


def check(forecast: xr.DataArray, roles: Roles, match: Match, cases: xr.Dataset) -> Check:
    """Of a `sample` of the forecast, with the observations that the `match` found."""
    steps = None if match.states_periods else _steps(forecast, roles, match)
    return Check(partial(_refuse_any, dimension_of(forecast, roles.lead), steps), [cases])


def sample(forecast: xr.DataArray, observation: xr.DataArray, most: int = _SAMPLE) -> xr.Dataset:
    """The members' mean and mean size, and the observation, in some cases from all over the record, in order.

    The `observation` is laid out on the forecast's cases.
    """
    sizes = observation.sizes
    # Short dimensions come first, and leave the room that they do not need to the others.
    rows, room = {}, float(most)
    for done, dim in enumerate(sorted(sizes, key=sizes.__getitem__)):
        count = min(int(room ** (1 / (len(sizes) - done))), sizes[dim])
        rows[dim] = np.linspace(0, sizes[dim] - 1, count).astype(int)
        room /= len(rows[dim])
    coords = {}
    for dim in (dim for dim in rows if dim in forecast.coords and forecast[dim].dtype.kind in "mMiuf"):
        labels = plain(forecast[dim].variable[rows[dim]])
        order = np.argsort(labels, kind="stable")
        rows[dim], coords[dim] = rows[dim][order], labels[order]
    members = forecast.variable.isel(rows).astype(float)
    along = [dim for dim in members.dims if dim not in sizes]
    values = {"observation": observation.variable.isel(rows)}
    for name, each in (("forecast", members), ("size", abs(members))):
        mean = each.mean(along).transpose(*observation.dims)
        values[name] = xr.Variable(mean.dims, mean.data, forecast.attrs)
    return xr.Dataset(values, coords)


def _refuse_any(lead: str | None, steps: tuple[float, float] | None, cases: xr.Dataset) -> None:
    """There are no `steps` to go by where both sides state their periods."""
    ours, sizes, theirs = _usual_values(cases)
    ratio = _size_ratio(sizes, theirs)
    if steps is not None:
        _refuse_running_total(lead, cases)
        _refuse_other_period(steps, ratio, theirs)
    _refuse_other_scale([stated_units(cases[name]) for name in _SIDES], ratio, ours, theirs)


def _refuse_other_scale(stated: list[str], ratio: float, ours: Array, theirs: Array) -> None:
    """Units differ by a factor, or are scales of temperature. Any other gap is a bias, and is fitted."""
    if all(stated) or ours.size < 2 or not (ours.std() and theirs.std()):
        return
    correlation, gap = np.corrcoef(ours, theirs)[0, 1], abs(ours.mean() - theirs.mean())
    log_size, log_spread = np.log([ratio, ours.std() / theirs.std()])
    # A forecast without skill hardly varies, and is then measured by what it leaves unexplained.
    unexplained = theirs.std() * np.sqrt(max(1 - correlation**2, 0)) * np.exp(min(log_size, 0))
    apart = _APART * max(ENOUGH / ours.size, 1)
    is_apart = gap > apart * max(min(ours.std(), theirs.std()), unexplained)

    # A bias moves the size of signed values by any factor, and so may one flood that of a few.
    is_sure = is_apart and min(ours.min(), theirs.min()) >= 0 and np.count_nonzero(theirs) >= ENOUGH
    is_large = abs(log_size) > np.log(_FACTOR_IF_APART if is_sure else _FACTOR)
    is_multiple = is_large and log_spread / log_size > 0.5 and correlation > _RELATED
    if is_multiple or (is_apart and _are_temperatures(ours, theirs)):
        own, other = (f"in {each!r}" if each else "without units" for each in stated)
        raise InputError(
            f"The forecast, {own}, is usually {ours.mean():.4g}, and the observation, {other}, "
            f"{theirs.mean():.4g}, so they seem to be on different scales. State the units of both, as the "
            "attribute 'units' or in a column's title, as in 'rain [mm]'. Then convert any that differ."
        )


def _are_temperatures(ours: Array, theirs: Array) -> bool:
    """Whether they are on two different scales of temperature, and would agree on one."""
    gap, log_spread = abs(ours.mean() - theirs.mean()), np.log(theirs.std() / ours.std())
    for (own_factor, own_offset), (factor, offset) in permutations(_FROM_CELSIUS, 2):
        celsius = (ours.mean() - own_offset) / own_factor
        spreads_agree = abs(log_spread - np.log(factor / own_factor)) < abs(log_spread)
        left = abs(celsius * factor + offset - theirs.mean()) / gap
        allowed = _LEFT_IF_SPREADS_AGREE if spreads_agree else _LEFT
        if ON_EARTH[0] < celsius < ON_EARTH[1] and left < allowed:
            return True
    return False


def _steps(forecast: xr.DataArray, roles: Roles, match: Match) -> tuple[float, float]:
    """The usual time from one value to the next on each side. NaN unless they may be sums over that."""
    labelled = [match.data[dim][:_SAMPLE] for dim in match.timed if dim in match.data.coords]
    leads = [each for each in labelled if each.dtype.kind == "m" and each.size > 1]
    is_timed = (leads or len(labelled) == len(match.timed) == 1) and roles.time is not None
    if not is_timed or periods.statistic(forecast, roles) not in (None, periods.SUM):
        return np.nan, np.nan
    line = times.timeline(forecast.isel(dict.fromkeys(forecast[roles.time].dims, slice(_SAMPLE))), roles)
    if line.valid is None or line.calendar is None:
        return np.nan, np.nan
    has_leads = forecast.sizes.get(dimension_of(forecast, roles.lead), 1) > 1
    ours = line.valid.isel(dict.fromkeys(line.issue.dims, 0)) if has_leads else line.valid
    theirs = (times.lead_numbers(leads[0]) if leads else times.to_numbers(labelled[0]))[0]
    return schedules.usual_step(ours.values), schedules.usual_step(theirs.values)


def _refuse_other_period(steps: tuple[float, float], ratio: float, theirs: Array) -> None:
    """Where one side's values are as many times larger as its steps are longer."""
    is_as_the_steps = _BIAS[0] < (ratio * steps[1] / steps[0]) ** np.sign(steps[0] - steps[1]) < _BIAS[1]
    is_large = max(ratio, 1 / ratio) > _LEAST_STEPS
    if steps[0] != steps[1] and is_as_the_steps and is_large and theirs.min() >= 0:
        own, other = map(times.show_duration, steps)
        raise InputError(
            f"The forecast has a value every {own} and the observation every {other}, and the forecast's are "
            f"{ratio:.2g} times as large. So they seem to be totals over different periods. Add up the "
            f"shorter ones first. {STATE_PERIODS}"
        )


def _usual_values(cases: xr.Dataset) -> list[Array]:
    """The members' means and sizes, and the observations, with the few most extreme values pulled in."""
    table = np.reshape([cases[name].values for name in ("forecast", "size", "observation")], (3, -1))
    usual = []
    for values in table[:, np.isfinite(table).all(axis=0)]:
        ends = np.quantile(values[values != 0], [1 - _LARGE, _LARGE]) if values.any() else (0, 0)
        usual.append(np.where(values == 0, 0, np.clip(values, *ends)))
    return usual


def _size_ratio(sizes: Array, observation: Array) -> float:
    """It is drawn toward one if few values are not zero."""
    trust = min(int(np.count_nonzero(sizes)), int(np.count_nonzero(observation)), ENOUGH) / ENOUGH
    return float((sizes.mean() / (np.abs(observation).mean() + 1e-200)) ** trust) if trust else 1.0


def _refuse_running_total(lead: str | None, cases: xr.Dataset) -> None:
    """Where one side adds up, from lead to lead or from run to run, and the other does not."""
    long = [dim for dim, size in cases.sizes.items() if size >= ENOUGH]  # A river may rise for fewer runs.
    along = [dim for dim in cases.dims if dim == lead or (dim in long and cases[dim].dtype.kind == "M")]
    for (side, other), dim in product(permutations(_SIDES), along):
        if _is_total_of(*(cases.variables[name].transpose(dim, ...).values for name in (side, other))):
            raise InputError(
                f"The {side} seems to be a running total: it keeps rising along {dim!r}, and the {other} "
                f"does not. {_ADVICE[side]} {STATE_PERIODS}"
            )


def _is_total_of(totals: Array, amounts: Array) -> bool:
    """Whether the first rise along their first axis, as sums of the second would. They may start again."""
    is_known = ~np.isnan(totals + amounts)
    totals, amounts = (np.where(is_known, each, np.nan) for each in (totals, amounts))
    (rises, own_falls), (other_rises, falls) = rises_and_falls(totals), rises_and_falls(amounts)
    if own_falls:  # Then it takes more to tell them from amounts, in a dry month.
        rises = min(rises, other_rises)
    if rises < ENOUGH or falls < FALLING_SHARE or own_falls > min(falls / 2, _MOST_RESETS):
        return False
    if np.nanmean(np.maximum(np.diff(totals, axis=0), 0)) * _FACTOR < _usual_size(amounts[1:]):
        return False  # It creeps up, where a total would rise by the amounts.
    factor = _LARGER_IF_RESET if own_falls else _LARGER
    return bool(_usual_size(totals[1:]) > factor * _usual_size(amounts[1:]))


def rises_and_falls(values: Array) -> tuple[int, float]:
    """How many changes along the first axis are rises, and what share of them are falls."""
    changes = np.diff(values, axis=0)
    rises = int(np.sum(changes > 0))
    falls = int(np.sum(changes < -NOISE * large(changes)))
    return rises, falls / max(rises + falls, 1)


def large(values: Array) -> float:
    """Among the positive values; zero without any."""
    positive = values[values > 0]
    return float(np.quantile(positive, _LARGE)) if positive.size else 0.0


def _usual_size(values: Array) -> float:
    sizes = np.abs(values)
    return float(np.nanmean(np.minimum(sizes, large(sizes))))
