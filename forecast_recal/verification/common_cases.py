"""Several forecasts of one quantity, on the cases that they share."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.errors import InputError
from forecast_recal.execution.chunking import chunked_like
from forecast_recal.execution.lazy import unless_lazy
from forecast_recal.labelled import checks, geography, labels
from forecast_recal.labelled.attributes import given_zone, standard_name
from forecast_recal.labelled.pairing import alignment
from forecast_recal.labelled.pairing.alignment import as_slice
from forecast_recal.labelled.pairing.pairs import case_coords
from forecast_recal.labelled.roles import Dims, as_dimension, dimension_of
from forecast_recal.labelled.time import periods, times
from forecast_recal.labelled.variables import pick
from forecast_recal.verification.paired_forecast import Forecast, Paired, SamplingName, paired

Forecasts = Mapping[str, Any] | Forecast | xr.Dataset
_Positions = dict[Hashable, xr.Variable]  # of one forecast's labels along another's dimensions; -1 if absent


def by_name(forecasts: Forecasts) -> dict[str, Any]:
    """The forecasts by name. One given by itself is called "forecast"."""
    if isinstance(forecasts, list | tuple):
        raise InputError(
            'Forecasts are in a list. Name them, as in {"raw": raw, "recalibrated": calibrated}.'
        )
    if isinstance(forecasts, xr.Dataset) or not isinstance(forecasts, Mapping):
        return {"forecast": forecasts}
    if not forecasts:
        raise InputError('There are no forecasts. Give at least one, as in {"raw": forecast}.')
    return {str(name): forecast for name, forecast in forecasts.items()}


def on_common_cases(
    forecasts: Forecasts,
    observation: Any,
    *,
    sampling: SamplingName = None,
    dims: Dims = None,
    takes_directions: bool = False,
) -> dict[str, Paired]:
    """Pair each forecast, and keep the labels that all have, in the order and the names of the first."""
    named = {
        name: pick(data, None, f"forecast {name!r}", alone=True) for name, data in by_name(forecasts).items()
    }
    variable = getattr(next(iter(named.values())), "name", None)
    observation = pick(observation, variable, "observation", alone=True)
    if isinstance(observation, xr.DataArray):
        # Paired lazily, the observations are not copied whole, as float64, for each forecast.
        observation = chunked_like(observation, [observation, *named.values()])
    found = {
        name: paired(
            forecast,
            observation,
            sampling=sampling,
            dims=_own_dims(forecast, named, dims),
            takes_directions=takes_directions,
        )
        for name, forecast in named.items()
    }
    sizes = {name: pairs.observation.size for name, pairs in found.items()}
    first, *others = found
    for name in others:
        _check_alike(found[first], found[name], f"forecast {first!r}", f"forecast {name!r}")
        found[first], found[name] = _intersect(found[first], found[name], first, name)
    for name in others[:-1]:  # The later ones may have narrowed the first.
        found[name] = _intersect(found[first], found[name], first, name)[1]
    zone = _local_zone([*(getattr(each, "atoms", each) for each in named.values()), observation])
    full_turn = _full_turn(found)
    return {
        name: replace(own, unshared=sizes[name] - own.observation.size, timezone=zone, full_turn=full_turn)
        for name, own in found.items()
    }


def shared_values(values: Mapping[str, xr.DataArray]) -> dict[str, xr.DataArray]:
    """Each forecast's per-case values, NaN wherever another's are."""
    first, *others = values.values()
    known = first.notnull()
    for other in others:
        known = known & other.notnull()
    return {name: own.where(known).transpose(*known.dims) for name, own in values.items()}


def _local_zone(inputs: list[Any]) -> str | None:
    """The first other than UTC that any was given in."""
    given = (given_zone(each) for each in inputs if isinstance(each, xr.DataArray))
    return next((zone for zone in given if zone and zone.upper() != "UTC"), None)


def _full_turn(found: Mapping[str, Paired]) -> float | None:
    """All hold directions if one says so, since arithmetic may have lost another's attributes."""
    arrays = [data for pairs in found.values() for data in (pairs.members, pairs.observation)]
    if any(pairs.roles.has_levels for pairs in found.values()):
        for data in arrays:
            checks.refuse_directions(data, "forecast")
    return checks.full_turn(*arrays)


def _check_alike(ours: Paired, theirs: Paired, what: str, other: str) -> None:
    """Refuse another quantity, other units, other periods, and other dates for the same runs."""
    labels.check_targets(ours.members, theirs.members, other)
    checks.check_standard_names(standard_name(ours.members), standard_name(theirs.members), what, other)
    checks.check_units(ours.members.attrs.get("units"), theirs.members.attrs.get("units"), what, other)
    our_outline, their_outline = (periods.outline(each.members, each.roles) for each in (ours, theirs))
    periods.refuse_unlike(our_outline, their_outline, what, other)
    _refuse_other_weekdays(ours, theirs, what, other)


def _own_dims(forecast: Any, named: Mapping[str, Any], dims: Dims) -> Dims:
    """`dims` without the names that only another forecast uses."""

    def has(data: Any, name: str) -> bool:
        return isinstance(data, xr.DataArray) and (name in data.dims or name in data.coords)

    return {
        role: name
        for role, name in (dims or {}).items()
        if has(forecast, name) or not any(has(other, name) for other in named.values())
    }


def _with_dimension(pairs: Paired, name: Hashable) -> Paired:
    if name in pairs.members.dims or name not in pairs.members.coords or pairs.members[name].ndim:
        return pairs
    weights = None if pairs.weights is None else as_dimension(pairs.weights, str(name))
    return replace(pairs.transformed(lambda data: as_dimension(data, str(name))), weights=weights)


def _intersect(ours: Paired, theirs: Paired, first: str, second: str) -> tuple[Paired, Paired]:
    """The forecasts named `first` and `second` on the labels that both have."""
    owner = f"forecast {second!r}"
    labels.check_scalars(ours.observation, theirs.observation, owner)
    alignment.refuse_lagged_starts(ours.members, ours.roles, theirs.roles.lead, owner)
    found: _Positions = {}
    for role in ("time", "lead"):
        our_name, their_name = getattr(ours.roles, role), getattr(theirs.roles, role)
        if our_name and their_name and ours.members[our_name].ndim != theirs.members[their_name].ndim:
            ours, theirs = _with_dimension(ours, our_name), _with_dimension(theirs, their_name)
        found |= _match_role(ours, theirs, first, second, role, found)

    timed = {*found, *(where.dims[0] for where in found.values())}
    for dim in dict.fromkeys([*ours.observation.dims, *theirs.observation.dims]):
        if dim in timed:
            continue
        ours, theirs = _with_dimension(ours, dim), _with_dimension(theirs, dim)
        if dim in ours.observation.dims and dim in theirs.observation.dims:
            found[dim] = xr.Variable(
                [dim], geography.locate(ours.observation, dim, theirs.observation, owner)
            )
            if (found[dim] < 0).all():
                _refuse_disjoint(repr(dim), ours.members[dim], theirs.members[dim], first, second)

    renames = {dim: where.dims[0] for dim, where in found.items()}
    our_index = {where.dims[0]: as_slice(np.flatnonzero(where >= 0)) for where in found.values()}
    their_index = {dim: as_slice(where.values[where.values >= 0]) for dim, where in found.items()}
    ours = ours.select(our_index)
    return ours, _relabel(theirs.select(their_index), ours, renames)


def _match_role(
    ours: Paired, theirs: Paired, first: str, second: str, role: str, earlier: _Positions
) -> _Positions:
    """Match the issue times or the leads. The result is empty if that leaves nothing to select."""
    what = "issue time" if role == "time" else role
    our_name, their_name = getattr(ours.roles, role), getattr(theirs.roles, role)
    dim = dimension_of(theirs.members, their_name)
    if our_name is None or their_name is None:
        if dimension_of(ours.members, our_name) or dim:
            raise InputError(f"Only one of {first!r} and {second!r} has {what}s. Give both their {what}.")
        return {}
    wanted, available = ours.members[our_name], theirs.members[their_name]
    if dim in earlier:  # The lead varies along the issue times, which are matched already.
        runs = earlier[dim].values
        our_leads, their_leads = times.lead_numbers(wanted)[0].values, times.lead_numbers(available)[0].values
        if not np.array_equal(our_leads[runs >= 0], their_leads[runs[runs >= 0]]):
            raise InputError(f"{first!r} and {second!r} have different leads at the same issue times.")
        return {}
    found = alignment.of_role(role, wanted, available, f"forecast {second!r}")
    if (found < 0).all():
        _refuse_disjoint(what, wanted, available, first, second)
    return {} if dim is None else {dim: found}


def _refuse_disjoint(what: str, ours: xr.DataArray, theirs: xr.DataArray, first: str, second: str) -> None:
    subject, owner = f"forecast {first!r}", f"forecast {second!r}"
    labels.nothing_shared(what, labels.plain(ours), labels.plain(theirs), owner, subject=subject)


def _relabel(theirs: Paired, ours: Paired, renames: Mapping[Hashable, Hashable]) -> Paired:
    """Give a forecast that is already in the order of `ours` its names and coordinates too."""
    extra = {dim for dim in theirs.observation.dims if dim not in renames}
    shared = {*renames.values()}
    coords = {}
    for name, coordinate in case_coords(theirs.members, theirs.roles).items():
        if coordinate.ndim and set(coordinate.dims) <= extra:
            coords[name] = coordinate.variable
    for name, coordinate in case_coords(ours.members, ours.roles).items():
        if set(coordinate.dims) <= shared:
            coords[name] = coordinate.variable

    def moved(data: xr.DataArray) -> xr.DataArray:
        dims = [renames.get(dim, dim) for dim in data.dims]
        own = {name: c for name, c in coords.items() if c.ndim or name not in dims}
        return xr.DataArray(data.data, own, dims, data.name, data.attrs)

    weights = None if theirs.weights is None else moved(theirs.weights)
    roles = replace(ours.roles, member=theirs.member, has_levels=theirs.roles.has_levels)
    return replace(theirs.transformed(moved), weights=weights, roles=roles)


def _refuse_other_weekdays(ours: Paired, theirs: Paired, what: str, other: str) -> None:
    """Refuse two forecasts that date their runs for the same week on different days.

    Runs are matched by issue time, so those weeks would be left out. They may be unlike the rest.
    """
    if not all(each.roles.time in each.members.dims and each.roles.lead for each in (ours, theirs)):
        return
    calendar = times.to_numbers(ours.members[ours.roles.time])[1]
    our_runs, their_runs = _runs(ours), _runs(theirs)
    if calendar is None or not (_are_weekly(our_runs) and _are_weekly(their_runs)):
        return
    only_theirs = np.setdiff1d(their_runs, our_runs)
    for our_run in np.setdiff1d(our_runs, their_runs):
        for their_run in only_theirs[np.abs(only_theirs - our_run) < times.WEEK]:
            if _are_for_same_weeks(_valid_times(ours, our_run), _valid_times(theirs, their_run)):
                raise InputError(
                    f"The runs of {what} on {times.show(our_run, calendar)} and of {other} on "
                    f"{times.show(their_run, calendar)} are for the same week, but only runs of one date are "
                    "compared. Date each week's runs alike in both: in a hub's tables, set forecast_date "
                    "to the day on which the round closed."
                )


def _runs(pairs: Paired) -> Array:
    """The issue times that have values, in order."""
    issue = times.to_numbers(pairs.members[pairs.roles.time])[0].values
    others = [dim for dim in pairs.members.dims if dim != pairs.roles.time]
    counts = unless_lazy(lambda members: members.count(others), pairs.members.variable)
    return np.sort(issue if counts is None else issue[counts.values > 0])


def _are_weekly(runs: Array) -> bool:
    """Whether there are fewer than two in a week."""
    return len(runs) < 2 or bool(np.diff(runs).mean() > times.WEEK / 2)


def _valid_times(pairs: Paired, issue: float) -> Array:
    """Those for which a run has values, in order."""
    is_run = times.to_numbers(pairs.members[pairs.roles.time])[0].values == issue
    run = pairs.members.isel({pairs.roles.time: np.flatnonzero(is_run)})
    valid = times.timeline(run, pairs.roles).valid_or_issue
    counts = run.variable.count([dim for dim in run.dims if dim not in valid.dims])
    return np.unique(valid.values[counts.transpose(*valid.dims).values > 0])


def _are_for_same_weeks(ours: Array, theirs: Array) -> bool:
    """Whether two runs' valid times lie weeks apart, and begin or end alike."""
    if not (ours.size and theirs.size) or (np.diff(np.union1d(ours, theirs)) < times.WEEK).any():
        return False
    return bool(ours[0] == theirs[0] or ours[-1] == theirs[-1])
