"""One ensemble from several sources."""

from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from forecast_recal import limits
from forecast_recal.atomic import sources_of
from forecast_recal.cases import covered, labels, times
from forecast_recal.cases.quantiles import check_ensemble
from forecast_recal.cases.roles import Dims, Roles, as_dimension, find_roles
from forecast_recal.cases.validation import check_units, check_values
from forecast_recal.cases.variables import Data, ensemble_variables, pick
from forecast_recal.errors import InputError

SOURCE, SOURCE_MEMBER = "source", "source_member"  # the coordinates along the members


def combine(forecasts: Mapping[str, Data], *, dims: Dims = None) -> Data:
    """One ensemble from the forecasts of several sources, such as centres or models.

    The members are numbered anew. The coordinates ``source`` and ``source_member`` say where each comes from.
    `fit` learns each source's bias and worth, and `Model.predict` takes any subset of the sources.

    Issue times, leads and sites are joined by label, and are NaN where a source lacks them. Dimensions take
    the names that they have in the first source. A point forecast counts as one member, and one of
    quantiles as 51 or more.

    Args:
        forecasts: By the name of their source. They must be in the same units.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, in the sources that have them.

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
        return _combine({str(name): each for name, each in forecasts.items()}, dims)
    datasets = [each for each in forecasts.values() if isinstance(each, xr.Dataset)]
    names = list(dict.fromkeys(name for each in datasets for name in ensemble_variables(each, dims)))

    def of_variable(variable: Hashable) -> dict[str, xr.DataArray]:
        alone = len(names) == 1
        return {
            str(name): pick(each, variable, f"source {name!r}", alone=alone)
            for name, each in forecasts.items()
        }

    return xr.Dataset({variable: _combine(of_variable(variable), dims) for variable in names})


def sources_along(data: xr.DataArray, member: str) -> NDArray[np.str_] | None:
    """The name of each member's source, if the forecast says so."""
    if SOURCE not in data.coords or data[SOURCE].dims != (member,):
        return None
    return labels.plain(data[SOURCE]).astype(str)


def _combine(forecasts: Mapping[str, xr.DataArray], dims: Dims) -> xr.DataArray:
    checked = {name: _with_members(each, name, dims) for name, each in forecasts.items()}
    first_name, (first, roles) = next(iter(checked.items()))
    member = str(roles.member)
    pieces: dict[str, xr.DataArray] = {}
    for name, (data, own) in checked.items():
        for other_name, other in pieces.items():
            check_units(
                other.attrs.get("units"),
                data.attrs.get("units"),
                f"source {other_name!r}",
                f"source {name!r}",
            )
        covered.warn_if_unlike(
            covered.outline(first, roles),
            covered.outline(data, own),
            f"source {first_name!r}",
            f"source {name!r}",
        )
        pieces[name] = _named_like(data, own, roles)
    # A source with one run, lead or site may have it as a scalar.
    spanned = dict.fromkeys(str(dim) for data in pieces.values() for dim in data.dims)
    for name, data in pieces.items():
        for dim in spanned:
            if dim not in data.dims and dim not in data.coords:
                raise InputError(
                    f"The source {name!r} has the dimensions {data.dims}, and lacks {dim!r}. "
                    "Rename it, or name its role with dims."
                )
            data = as_dimension(data, dim)
        pieces[name] = _matched(data, pieces[first_name], roles, name) if name != first_name else data

    arrays = [data.reset_coords(drop=True).drop_vars(member, errors="ignore") for data in pieces.values()]
    joined = xr.concat(arrays, member, join="outer", combine_attrs="drop_conflicts").transpose(*spanned)
    own_labels = [labels.plain(data[member]).astype(str) for data in pieces.values()]
    result = joined.rename(first.name).assign_coords(
        {
            **_other_coords(pieces, joined, member),
            member: (member, np.arange(joined.sizes[member]), {"standard_name": "realization"}),
            SOURCE: (member, np.repeat(list(pieces), [len(each) for each in own_labels])),
            SOURCE_MEMBER: (member, np.concatenate(own_labels)),
        }
    )
    if files := sources_of(*forecasts.values()):
        result[member].encoding["sources"] = result.encoding["sources"] = files
    return result


def _with_members(data: xr.DataArray, name: str, dims: Dims) -> tuple[xr.DataArray, Roles]:
    if not isinstance(data, xr.DataArray):
        check_values(data, f"source {name!r}")
    own = {role: dim for role, dim in (dims or {}).items() if dim in data.dims or dim in data.coords}
    if find_roles(data, own).member is None:
        data = data.expand_dims("member", axis=-1)
    data, roles, _ = check_ensemble(data, own)
    if roles.lead is not None and roles.lead in data.coords:
        numbers, unit = times.lead_numbers(data[roles.lead])
        if unit == "seconds" and not times.has_stated_valid(data, roles):
            # Then sources agree however they write their leads, and valid times follow.
            kept = {
                key: value
                for key, value in data[roles.lead].attrs.items()
                if key in ("standard_name", "bounds")
            }
            data = data.assign_coords({roles.lead: (numbers.dims, times.to_timedeltas(numbers.values), kept)})
            data = as_dimension(data, roles.lead) if roles.valid in data.dims and numbers.ndim else data
            data = data.drop_vars([roles.valid] if roles.valid not in (None, *data.dims) else [])
    return data, roles


def _named_like(data: xr.DataArray, own: Roles, roles: Roles) -> xr.DataArray:
    pairs = ((own.member, roles.member), (own.time, roles.time), (own.lead, roles.lead))
    return data.rename({old: new for old, new in pairs if old and new and old != new})


def _matched(data: xr.DataArray, first: xr.DataArray, roles: Roles, name: str) -> xr.DataArray:
    """The source, with the first one's spelling of the labels that they share."""
    owner = f"source {name!r}"
    labels.check_scalars(first, data, owner)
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
        found = labels.locate(first, dim, data, owner)
        if (found < 0).all():
            ours, theirs = labels.plain(first[dim]), labels.plain(data[dim])
            labels.nothing_shared(repr(dim), ours, theirs, owner, subject="first source")
        if dim in first.coords and dim in data.coords and dim not in (roles.time, roles.lead):
            own = labels.plain(data[dim]).astype(
                np.result_type(labels.plain(first[dim]), labels.plain(data[dim]))
            )
            own[found[found >= 0]] = labels.plain(first[dim])[found >= 0]
            data = data.assign_coords({dim: (dim, own, data[dim].attrs)})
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
