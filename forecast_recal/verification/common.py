"""Several forecasts of one quantity, on the cases that they share."""

from bisect import bisect_left, bisect_right
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import xarray as xr

from forecast_recal.cases import covered, labels, scales, times
from forecast_recal.cases.pairing import case_coords
from forecast_recal.cases.roles import Dims, as_dimension, dimension_of
from forecast_recal.cases.validation import check_units
from forecast_recal.cases.variables import pick
from forecast_recal.core.compute import Array
from forecast_recal.errors import InputError
from forecast_recal.verification.inputs import Forecast, Paired, SamplingName, paired

Forecasts = Mapping[str, Any] | Forecast | xr.Dataset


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
    forecasts: Forecasts, observation: Any, *, sampling: SamplingName = None, dims: Dims = None
) -> dict[str, Paired]:
    """Pair each forecast, and keep the labels that all have, in the order and the names of the first."""
    named = {
        name: pick(data, None, f"forecast {name!r}", alone=True) for name, data in by_name(forecasts).items()
    }
    observation = pick(
        observation, getattr(next(iter(named.values())), "name", None), "observation", alone=True
    )
    lazy = next((data for data in named.values() if getattr(data, "chunks", None)), None)
    if lazy is not None and isinstance(observation, xr.DataArray) and observation.chunks is None:
        # Paired lazily, the observations are not copied whole, as float64, for each forecast.
        shared = (dim for dim in observation.dims if lazy.sizes.get(dim) == observation.sizes[dim])
        observation = observation.chunk({dim: lazy.chunksizes[dim] for dim in shared})
    found = {
        name: paired(forecast, observation, sampling=sampling, dims=_own_dims(forecast, named, dims))
        for name, forecast in named.items()
    }
    for pairs in found.values():
        if pairs.members.chunks is None and pairs.observation.chunks is None:
            lead = dimension_of(pairs.members, pairs.roles.lead)
            scales.warn_if_accumulated(pairs.members, pairs.observation, lead)
    first, *others = found
    for name in others:
        ours, theirs = (found[each].members.attrs.get("units") for each in (first, name))
        check_units(ours, theirs, f"forecast {first!r}", f"forecast {name!r}")
        outlines = (covered.outline(found[each].members, found[each].roles) for each in (first, name))
        covered.warn_if_unlike(next(outlines), next(outlines), f"forecast {first!r}", f"forecast {name!r}")
        found[first], found[name] = _intersect(found[first], found[name], first, name)
    for name in others[:-1]:  # The later ones may have narrowed the first.
        found[name] = _intersect(found[first], found[name], first, name)[1]
    return found


def _own_dims(forecast: Any, named: Mapping[str, Any], dims: Dims) -> Dims:
    """`dims` without the names that only another forecast uses."""

    def has(data: Any, name: str) -> bool:
        return isinstance(data, xr.DataArray) and (name in data.dims or name in data.coords)

    return {
        role: name
        for role, name in (dims or {}).items()
        if has(forecast, name) or not any(has(other, name) for other in named.values())
    }


def select(pairs: Paired, index: Mapping[Any, Any]) -> Paired:
    """The cases at some positions."""
    members, observation = pairs.members.isel(index), pairs.observation.isel(index)
    weights = None if pairs.weights is None else pairs.weights.isel(index)
    by_case = None if pairs.case_weights is None else pairs.case_weights.isel(index, missing_dims="ignore")
    return replace(pairs, members=members, observation=observation, weights=weights, case_weights=by_case)


def _with_dimension(pairs: Paired, name: Hashable) -> Paired:
    if name in pairs.members.dims or name not in pairs.members.coords or pairs.members[name].ndim:
        return pairs
    members, observation = (as_dimension(data, str(name)) for data in (pairs.members, pairs.observation))
    weights = None if pairs.weights is None else as_dimension(pairs.weights, str(name))
    return replace(pairs, members=members, observation=observation, weights=weights)


def _intersect(ours: Paired, theirs: Paired, first: str, name: str) -> tuple[Paired, Paired]:
    owner = f"forecast {name!r}"
    labels.check_scalars(ours.observation, theirs.observation, owner)
    our_index: dict[Hashable, Array] = {}
    their_index: dict[Hashable, Array] = {}
    renames: dict[Hashable, Hashable] = {}

    def disjoint(what: str, our_label: Hashable, their_label: Hashable) -> NoReturn:
        a, b = (
            labels.show_labels(labels.plain(pairs.members[label]).ravel())
            for pairs, label in ((ours, our_label), (theirs, their_label))
        )
        raise InputError(f"No {what} in common: {first!r} has {a} and {name!r} has {b}.")

    def keep(dim: Hashable, their_dim: Hashable, found: Array) -> None:
        our_index[dim], their_index[their_dim] = np.flatnonzero(found >= 0), found[found >= 0]
        renames[their_dim] = dim

    for what, a, b in (
        ("issue time", ours.roles.time, theirs.roles.time),
        ("lead", ours.roles.lead, theirs.roles.lead),
    ):
        if a is None or b is None:
            if dimension_of(ours.members, a) or dimension_of(theirs.members, b):
                raise InputError(f"Only one of {first!r} and {name!r} has {what}s. Give both their {what}.")
            continue
        if ours.members[a].ndim != theirs.members[b].ndim:
            ours, theirs = _with_dimension(ours, a), _with_dimension(theirs, b)
        wanted, available = _comparable(ours.members[a], theirs.members[b], what)
        dim, their_dim = dimension_of(ours.members, a), dimension_of(theirs.members, b)
        if dim in our_index:  # The lead varies along the issue times, which are matched already.
            if not np.array_equal(wanted[our_index[dim]], available[their_index[their_dim]]):
                raise InputError(f"{first!r} and {name!r} have different leads at the same issue times.")
            continue
        labels.refuse_duplicates(available, f"{what}s in the {owner}", labels.plain(theirs.members[b]))
        if ((found := labels.positions(available, wanted)) < 0).all():
            disjoint(what, a, b)
        if dim is not None:
            keep(dim, their_dim, found)

    for label in dict.fromkeys([*ours.observation.dims, *theirs.observation.dims]):
        if label in our_index or label in their_index:
            continue
        ours, theirs = _with_dimension(ours, label), _with_dimension(theirs, label)
        if label in ours.observation.dims and label in theirs.observation.dims:
            if ((found := labels.locate(ours.observation, label, theirs.observation, owner)) < 0).all():
                disjoint(repr(label), label, label)
            keep(label, label, found)

    ours = select(ours, {dim: _as_slice(index) for dim, index in our_index.items()})
    theirs = select(theirs, {dim: _as_slice(index) for dim, index in their_index.items()})
    return ours, _relabel(theirs, ours, renames)


def _comparable(ours: xr.DataArray, theirs: xr.DataArray, what: str) -> tuple[Array, Array]:
    """Issue times or leads, as numbers on one scale."""
    if what == "issue time":
        (wanted, calendar), (available, own) = times.to_numbers(ours), times.to_numbers(theirs)
        return times.convert(wanted.values, calendar, own).ravel(), available.values.ravel()
    (wanted, unit), (available, own) = times.lead_numbers(ours), times.lead_numbers(theirs)
    if unit != own:
        raise InputError(
            f"One forecast's leads are in {unit} and another's in {own}. Give both the same units."
        )
    return wanted.values.ravel(), available.values.ravel()


def _as_slice(index: Array) -> Array | slice:
    """A run of positions as a slice, which copies nothing."""
    return slice(index[0], index[-1] + 1) if (np.diff(index) == 1).all() else index


def _relabel(theirs: Paired, ours: Paired, renames: Mapping[Hashable, Hashable]) -> Paired:
    """Give a forecast that is already in the order of `ours` its names and coordinates too."""
    extra = {dim for dim in theirs.observation.dims if dim not in renames}
    shared = {*renames.values()}
    coords = {
        name: coordinate.variable
        for pairs, dims in ((theirs, extra), (ours, shared))
        for name, coordinate in case_coords(pairs.members, pairs.roles).items()
        if set(coordinate.dims) <= dims and (coordinate.ndim or pairs is ours)
    }

    def moved(data: xr.DataArray) -> xr.DataArray:
        dims = [renames.get(dim, dim) for dim in data.dims]
        own = {name: c for name, c in coords.items() if c.ndim or name not in dims}
        return xr.DataArray(data.data, own, dims, data.name, data.attrs)

    weights = None if theirs.weights is None else moved(theirs.weights)
    roles = replace(ours.roles, member=theirs.member, has_levels=theirs.roles.has_levels)
    return Paired(
        moved(theirs.members), moved(theirs.observation), weights, roles, theirs.member, theirs.sampling
    )


def shared_values(values: Mapping[str, xr.DataArray]) -> dict[str, xr.DataArray]:
    """Each forecast's per-case values, NaN wherever another's are."""
    first, *others = values.values()
    known = first.notnull()
    for other in others:
        known = known & other.notnull()
    return {name: own.where(known).transpose(*known.dims) for name, own in values.items()}


def in_sample(found: Mapping[str, Paired]) -> list[str]:
    """A caution for each forecast that would be scored on issue times that its model was trained on."""
    cautions = []
    for name, pairs in found.items():
        start, end = (pairs.members.attrs.get(key) for key in ("training_start", "training_end"))
        if start is None or end is None or pairs.roles.time is None:
            continue
        line = times.timeline(pairs.members, pairs.roles)
        issue = line.issue
        if pairs.observation.chunks is None:
            observed = pairs.observation.variable.notnull()
            issue = issue.where(observed.any([dim for dim in observed.dims if dim not in issue.dims]))
        scored = np.unique(issue.values[~np.isnan(issue.values)])
        if inside := _count_between(scored, str(start), str(end), line.calendar):
            cautions.append(
                f"{inside:,} of the {len(scored):,} issue times of {name!r} lie in its training period, "
                f"{start} to {end}, so its scores are too good. Score later ones, with --since or .sel."
            )
    return cautions


def _count_between(ascending: Array, start: str, end: str, calendar: str | None) -> int:
    if calendar is None:
        return int(((ascending >= float(start)) & (ascending <= float(end))).sum())

    def text(number: float) -> str:  # ISO 8601 text sorts as the dates do, in any calendar.
        return times.show(number, calendar)

    return bisect_right(ascending, end, key=text) - bisect_left(ascending, start, key=text)
