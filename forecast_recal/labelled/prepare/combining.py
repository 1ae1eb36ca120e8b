"""One ensemble from several sources."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from forecast_recal import limits
from forecast_recal.atomic import input_files
from forecast_recal.errors import InputError
from forecast_recal.labelled import geography, labels
from forecast_recal.labelled.checks import check_units, check_values
from forecast_recal.labelled.pairing import alignment
from forecast_recal.labelled.quantiles import check_ensemble
from forecast_recal.labelled.roles import Dims, Roles, as_dimension, find_roles
from forecast_recal.labelled.time import periods, times
from forecast_recal.labelled.variables import Data, ensemble_variables, pick

SOURCE, SOURCE_MEMBER = "source", "source_member"  # the coordinates along the members


def combine(forecasts: Mapping[str, Data], *, dims: Dims = None) -> Data:
    """One ensemble from the forecasts of several sources, such as centres or models.

    `fit` learns each source's bias and worth, and `Model.predict` takes any subset of the sources.

    Issue times, leads and sites are joined by label, and are NaN where a source lacks them. Dimensions take
    the names that they have in the first source. A point forecast counts as one member, and one of
    quantiles as 51 or more.

    Args:
        forecasts: By the name of their source. They must be in the same units.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, in the sources that have them.

    Returns:
        The members of all sources, numbered anew. The coordinates ``source`` and ``source_member`` say where
        each comes from.

    Examples:
        >>> from forecast_recal import simulate
        >>> forecast, _ = simulate.temperature(times=5)
        >>> both = combine({"ecmwf": forecast[..., :2], "icon": forecast[..., :1] + 1})
        >>> both.source.values.tolist()
        ['ecmwf', 'ecmwf', 'icon']
    """
    if not isinstance(forecasts, Mapping) or not forecasts:
        raise InputError('combine takes forecasts by name, as in combine({"ecmwf": a, "icon": b}).')
    limits.refuse_above(len(forecasts), limits.SOURCES, "sources", "Join some along their members first.")
    first = next(iter(forecasts.values()))
    if not isinstance(first, xr.Dataset):
        return _combine(forecasts, dims)
    datasets = [each for each in forecasts.values() if isinstance(each, xr.Dataset)]
    names = list(dict.fromkeys(name for each in datasets for name in ensemble_variables(each, dims)))
    combined, alone = {}, len(names) == 1
    for name in names:
        own = {key: pick(each, name, f"source {key!r}", alone=alone) for key, each in forecasts.items()}
        combined[name] = _combine(own, dims)
    return xr.Dataset(combined)


def sources_along(data: xr.DataArray, member: str) -> NDArray[np.str_] | None:
    """The name of each member's source, if the forecast says so."""
    if SOURCE not in data.coords or data[SOURCE].dims != (member,):
        return None
    return labels.plain(data[SOURCE]).astype(str)


def _combine(forecasts: Mapping[str, Any], dims: Dims) -> xr.DataArray:
    checked = {str(name): _with_members(each, str(name), dims) for name, each in forecasts.items()}
    first_name, (first, roles) = next(iter(checked.items()))
    member, first_periods = str(roles.member), periods.outline(first, roles)
    pieces: dict[str, xr.DataArray] = {}
    for name, (data, own) in checked.items():
        owner = f"source {name!r}"
        for other_name, other in pieces.items():
            check_units(other.attrs.get("units"), data.attrs.get("units"), f"source {other_name!r}", owner)
        periods.refuse_unlike(first_periods, periods.outline(data, own), f"source {first_name!r}", owner)
        pieces[name] = _named_like(data, own, first, roles, owner)
    pieces = _with_times_alike(pieces, roles.time)
    spanned = list(dict.fromkeys(str(dim) for data in pieces.values() for dim in data.dims))
    for name, data in pieces.items():
        data = _with_dimensions(data, spanned, name)
        pieces[name] = data if name == first_name else _matched(data, pieces[first_name], roles, name)

    arrays = [data.reset_coords(drop=True).drop_vars(member, errors="ignore") for data in pieces.values()]
    joined = xr.concat(arrays, member, join="outer", combine_attrs="drop_conflicts").transpose(*spanned)
    own_labels = [labels.plain(data[member]).astype(str) for data in pieces.values()]
    coords = _other_coords(pieces, joined, member)
    coords[member] = xr.Variable(member, np.arange(joined.sizes[member]), {"standard_name": "realization"})
    coords[SOURCE] = xr.Variable(member, np.repeat(list(pieces), [len(each) for each in own_labels]))
    coords[SOURCE_MEMBER] = xr.Variable(member, np.concatenate(own_labels))
    result = joined.rename(first.name).assign_coords(coords)
    if files := input_files(*forecasts.values()):
        result[member].encoding["input_files"] = result.encoding["input_files"] = files
    return result


def _with_members(data: xr.DataArray, name: str, dims: Dims) -> tuple[xr.DataArray, Roles]:
    if not isinstance(data, xr.DataArray):
        check_values(data, f"source {name!r}")
    own = {role: dim for role, dim in (dims or {}).items() if dim in data.dims or dim in data.coords}
    if find_roles(data, own).member is None:
        data = data.expand_dims("member", axis=-1)
    data, roles, _ = check_ensemble(data, own, takes_directions=True)
    return _with_lead_as_duration(data, roles), roles


def _with_lead_as_duration(data: xr.DataArray, roles: Roles) -> xr.DataArray:
    """Then sources agree however they write their leads, and valid times follow."""
    if roles.lead is None or roles.lead not in data.coords:
        return data
    lead = times.as_durations(data[roles.lead])
    if lead.dtype.kind != "m" or times.has_stated_valid(data, roles):
        return data
    data = data.assign_coords({roles.lead: lead})
    if roles.valid in data.dims and lead.ndim:
        data = as_dimension(data, roles.lead)
    return data if roles.valid is None or roles.valid in data.dims else data.drop_vars(roles.valid)


def _named_like(
    data: xr.DataArray, own: Roles, first: xr.DataArray, roles: Roles, owner: str
) -> xr.DataArray:
    """With the first source's names for the roles, and its way of counting leads."""
    if own.lead in data.coords and roles.lead in first.coords:
        alignment.refuse_lagged_starts(first, roles, own.lead, owner)
        data = alignment.with_leads_like(data, str(own.lead), first[roles.lead], owner)
    pairs = ((own.member, roles.member), (own.time, roles.time), (own.lead, roles.lead))
    return data.rename({old: new for old, new in pairs if old and new and old != new})


def _with_times_alike(pieces: dict[str, xr.DataArray], time: str | None) -> dict[str, xr.DataArray]:
    """Sources that write one issue time in different ways all get plain dates in UTC."""
    given = [data[time] for data in pieces.values() if time in data.coords]
    if len(given) < len(pieces) or any(each.dtype.kind not in "MO" or labels.is_text(each) for each in given):
        return pieces
    rewritten, instants, calendar = {}, set[float](), times.to_numbers(given[0])[1]
    for name, data in pieces.items():
        numbers, own_calendar = times.to_numbers(data[time])
        if own_calendar != calendar:
            raise InputError(
                f"The source {name!r} has the calendar {own_calendar!r}, and the first {calendar!r}. "
                "Convert one of them with .convert_calendar."
            )
        dates = times.to_dates(numbers.values, calendar)
        rewritten[name] = data.assign_coords({time: (numbers.dims, dates, data[time].attrs)})
        instants.update(numbers.values.flat)
    forms = {(each.dtype.kind, isinstance(each.dtype, pd.DatetimeTZDtype)) for each in given}
    if len(forms) > 1:
        return rewritten
    written = pd.unique(np.concatenate([labels.plain(each).ravel() for each in given]))
    return pieces if len(written) == len(instants) else rewritten


def _with_dimensions(data: xr.DataArray, dims: list[str], name: str) -> xr.DataArray:
    """A source with one run, lead or site may have it as a scalar."""
    for dim in dims:
        if dim not in data.dims and dim not in data.coords:
            raise InputError(
                f"The source {name!r} has the dimensions {data.dims}, and lacks {dim!r}. "
                "Rename it, or name its role with dims."
            )
        data = as_dimension(data, dim)
    return data


def _matched(data: xr.DataArray, first: xr.DataArray, roles: Roles, name: str) -> xr.DataArray:
    """The source, with the first one's spelling of the labels that they share."""
    owner = f"source {name!r}"
    labels.check_scalars(first, data, owner)
    labels.check_targets(first, data, owner)
    for role in (roles.time, roles.lead):
        is_scalar = role in first.coords and role in data.coords and role not in first.dims
        if is_scalar and not first[role].variable.equals(data[role].variable):
            raise InputError(
                f"The {owner} has {role} {labels.show_labels(np.ravel(data[role]))}, and the first "
                f"{labels.show_labels(np.ravel(first[role]))}. Give the same run and leads of each."
            )
    for dim in data.dims:
        if dim == roles.member:
            continue
        found = geography.locate(first, dim, data, owner)
        ours, theirs = labels.plain(first[dim]), labels.plain(data[dim])
        is_shared = found >= 0
        if not is_shared.any():
            labels.nothing_shared(repr(dim), ours, theirs, owner, subject="first source")
        if dim in first.coords and dim in data.coords and dim not in (roles.time, roles.lead):
            respelled = theirs.astype(np.result_type(ours, theirs))
            respelled[found[is_shared]] = ours[is_shared]
            data = data.assign_coords({dim: (dim, respelled, data[dim].attrs)})
        elif dim in geography.spans(first):  # It is joined by position.
            data = data.isel({dim: found}).where(xr.DataArray(is_shared, dims=[dim]))
    return data


def _other_coords(
    pieces: Mapping[str, xr.DataArray], joined: xr.DataArray, member: str
) -> dict[Hashable, xr.Variable]:
    """Such as each site's elevation, from the first source that has it."""
    coords: dict[Hashable, xr.Variable] = {}
    for data in pieces.values():
        for name, coordinate in data.coords.items():
            if name not in data.dims and member not in coordinate.dims:
                wanted = {dim: joined[dim] for dim in coordinate.dims if dim in joined.indexes}
                own = coordinate.reset_coords(drop=True).reindex(wanted).variable
                if name not in coords:
                    coords[name] = own
                elif coords[name].isnull().any():
                    coords[name] = coords[name].fillna(own)
    return coords
