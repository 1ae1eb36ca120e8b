"""Results by the season, month, hour or year of the valid time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from forecast_recal.errors import InputError
from forecast_recal.labelled.checks import check_choice
from forecast_recal.labelled.roles import dimension_of
from forecast_recal.labelled.time import times
from forecast_recal.verification.common_cases import select
from forecast_recal.verification.inputs import Paired

PARTS = ("season", "month", "hour", "year")
SEASONS = np.array(["DJF", "MAM", "JJA", "SON"])

Summary = Callable[[Mapping[str, Paired]], xr.Dataset]


def by_calendar(summarise: Summary, found: Mapping[str, Paired], parts: Sequence[str]) -> xr.Dataset:
    """Summarise the cases of each value that the `parts` take, which become dimensions."""
    if not parts:
        return summarise(found)
    part, *others = parts
    first = next(iter(found.values()))
    numbers, is_counted = _part_of_valid_time(first, part), first.case_weights > 0
    distinct = [each for each in np.unique(numbers.values) if ((numbers == each) & is_counted).any()]
    results = [by_calendar(summarise, _only(found, numbers == each), others) for each in distinct]
    if part in results[0].coords:
        raise InputError(f"by names {part!r}, which the forecast has as a coordinate already. Rename that.")
    joined = xr.concat(
        results,
        part,
        data_vars="all",
        coords="minimal",
        compat="override",
        fill_value={"count": 0},
        join="outer",
    )
    joined = joined.assign_coords({part: SEASONS[distinct] if part == "season" else distinct})
    if "season" in others:
        joined = joined.sel(season=[name for name in SEASONS if name in joined["season"]])
    return joined.transpose(*results[0]["count"].dims[:1], ...)


def _part_of_valid_time(pairs: Paired, part: str) -> xr.Variable:
    """As a number for each case. Seasons count from winter."""
    check_choice(part, PARTS, "by")
    line = times.timeline(pairs.members, pairs.roles)
    if line.valid is None or (line.calendar is None and part != "year"):
        raise InputError(f"by={part!r} needs valid times that are dates. Give the leads their units.")
    if line.calendar is None:
        return (line.valid // 1).astype(int)
    clock = line.valid.copy(data=times.local(line.valid.values, line.calendar, pairs.timezone))
    if part == "hour":
        return (clock // times.HOUR % 24).astype(int)
    months = clock.copy(data=times.month_numbers(clock.values, line.calendar).astype(int))
    if part == "season":
        since_december = (months + 1) % 12
        return since_december // 3
    return months % 12 + 1 if part == "month" else months // 12


def _only(found: Mapping[str, Paired], is_chosen: xr.Variable) -> dict[str, Paired]:
    """The issue times with any chosen case. Their other cases get no weight."""
    first = next(iter(found.values()))
    time, weights = dimension_of(first.members, first.roles.time), first.case_weights * is_chosen
    index = {}
    if time is not None:
        index[time] = np.flatnonzero(is_chosen.any([dim for dim in is_chosen.dims if dim != time]).values)
    return {name: select(replace(pairs, case_weights=weights), index) for name, pairs in found.items()}
