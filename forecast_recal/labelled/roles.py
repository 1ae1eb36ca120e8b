"""Which dimension holds the members, the issue times and the leads."""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass

import xarray as xr

from forecast_recal.errors import Argument, InputError
from forecast_recal.labelled import geography, labels

Dims = Mapping[str, str] | None

STANDARD_NAMES = {
    "member": "realization",
    "time": "forecast_reference_time",
    "lead": "forecast_period",
    "valid": "time",
}
NAMES = {
    "member": ("member", "number", "realization", "ensemble_member", "sample", "ensemble", "members"),
    "time": (
        "forecast_reference_time",
        "issue_time",
        "init_time",
        "init",
        "cutoff",
        "reference_date",
        "reference_time",
        "indexing_time",
        "time",
    ),
    "lead": (
        "forecast_period",
        "lead_time",
        "lead",
        "step",
        "prediction_timedelta",
        "horizon",
        "leadtime",
        "forecastmonth",
    ),
    "valid": ("valid_time", "target_time", "time"),
}
QUANTILE = "quantile"
QUANTILE_DIMS = (QUANTILE, "quantiles", "quantile_level", "percentile", "percentiles")
_PLACE_DIMS = re.compile(
    r"(n|r|n_|grid_)?(x|y|lat|lon|latitude|longitude|cell|point|station|site)s?(_\d)?"
    r"|n[ij]|[xy]c|south_north|west_east|level|height|spot_index|values|zone|region",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Roles:
    """The names that play each role: a dimension, or a coordinate that may be scalar; None if absent."""

    member: str | None
    time: str | None  # the issue time
    lead: str | None
    valid: str | None  # a valid time that the data carries
    year: str | None  # a hindcast dimension beside the issue time
    has_levels: bool = False  # whether `member` holds quantiles at the levels that label it


def check_dims(dims: Dims) -> dict[str, str]:
    """The option `dims` as a dictionary."""
    if dims is not None and not isinstance(dims, Mapping):
        raise InputError(f'dims is {dims!r}. It must map roles to names, as in {{"member": "run"}}.')
    return dict(dims or {})


def find_roles(data: xr.DataArray | xr.Dataset, dims: Dims = None) -> Roles:
    """Find the roles by `dims`, then by CF standard name, then by name. `dims` may name absent ones."""
    dims = check_dims(dims)
    if unknown := set(dims) - set(NAMES):
        raise InputError(
            f"dims has the keys {sorted(unknown)}. It takes 'member', 'time', 'lead' and 'valid'."
        )
    if len(set(dims.values())) < len(dims):
        raise InputError(f"dims gives one name two roles: {dims}. Each role needs its own.")
    free = [str(name) for name in dict.fromkeys([*data.dims, *data.coords])]
    found: dict[str, str | None] = {role: name for role, name in dims.items() if name in free}
    for role in NAMES:
        if role not in found:
            found[role] = _find(data, role, [name for name in free if name not in found.values()])
    is_hindcast = "year" in data.dims and found["time"] is not None and "year" not in found.values()
    levels = [name for name in free if name.lower() in QUANTILE_DIMS and name in data.dims]
    has_levels = bool(levels) and found["member"] not in data.dims and levels[0] not in found.values()
    if has_levels:
        found["member"] = levels[0]
    return Roles(**found, year="year" if is_hindcast else None, has_levels=has_levels)


def _find(data: labels.Labelled, role: str, free: list[str]) -> str | None:
    coords = {name: data.coords.variables[name] for name in free if name in data.coords}
    marked = [name for name in coords if coords[name].attrs.get("standard_name") == STANDARD_NAMES[role]]
    named = [name for wanted in NAMES[role] for name in free if name.lower() == wanted]
    if role == "member":
        return _member(data, marked, named)
    kind = {"time": "M", "lead": "m"}.get(role)
    typed = [name for name in coords if name in data.dims and coords[name].dtype.kind == kind]
    typed = [name for name in typed if name not in NAMES["valid"]]
    preferred = [name for name in named if name in marked]
    # The type alone does not tell several apart.
    return next(iter(preferred + marked + named + (typed if len(typed) == 1 else [])), None)


def _member(data: labels.Labelled, marked: list[str], named: list[str]) -> str | None:
    """A dimension, or else a scalar coordinate."""
    along = {str(data[name].dims[0]) for name in marked if data[name].ndim == 1}
    candidates = sorted(along) or [name for name in named if name in data.dims]
    if len(candidates) > 1:
        raise InputError(
            f"Both {candidates[0]!r} and {candidates[1]!r} could hold the members. Name one with ",
            Argument.entry("dims", "member", candidates[0]),
            ", or stack them into one dimension.",
        )
    return next(iter(candidates or [name for name in marked + named if data[name].ndim == 0]), None)


def ensemble(forecast: xr.DataArray, dims: Dims = None) -> tuple[xr.DataArray, Roles, str]:
    """Return the forecast with its members as a dimension, its roles, and that dimension's name."""
    for role, name in check_dims(dims).items():
        # A table's valid times become leads, so their name is gone.
        if name not in forecast.dims and name not in forecast.coords and role != "valid":
            raise InputError(f"dims names {name!r} as the {role}, but the forecast has {forecast.dims}.")
    roles = find_roles(forecast, dims)
    if roles.member is None and (one := [name for name in QUANTILE_DIMS if name in forecast.coords]):
        forecast = as_dimension(forecast, one[0])
        roles = find_roles(forecast, dims)
    if roles.member is None:
        spare = unexplained_dims(forecast, roles) or ["NAME"]
        raise InputError(
            f"No member dimension among {forecast.dims}. Name it with ",
            Argument.entry("dims", "member", spare[-1]),
            ' if that holds members. For a point forecast, add one with .expand_dims("member").',
        )
    return as_dimension(forecast, roles.member), roles, roles.member


def unexplained_dims(data: xr.DataArray, roles: Roles) -> list[Hashable]:
    """Those that hold neither times nor places, and so might hold members."""
    known = (dimension_of(data, roles.time), dimension_of(data, roles.lead), roles.year)
    return [dim for dim in data.dims if dim not in known and not _holds_places(data, dim)]


def _holds_places(data: xr.DataArray, dim: Hashable) -> bool:
    """By the latitudes and longitudes along it, by CF's attributes, or else by its name."""
    if dim in geography.spans(data) or geography.is_map_axis(data, dim):
        return True
    if data[dim].attrs.get("axis") in ("X", "Y", "Z") or labels.is_identifier(data[dim]):
        return True
    return labels.is_place(dim) or bool(_PLACE_DIMS.fullmatch(str(dim)))


def as_dimension(data: xr.DataArray, name: str) -> xr.DataArray:
    """Make a scalar or one-dimensional coordinate a dimension."""
    if name in data.dims:
        return data
    if data[name].ndim == 0:
        return data.expand_dims(name).assign_coords({name: data[name].variable.set_dims(name)})
    if data[name].ndim > 1:
        raise InputError(f"{name!r} varies along {data[name].dims}. It must be a dimension of its own.")
    return data.swap_dims({data[name].dims[0]: name})


def dimension_of(data: xr.DataArray | xr.Dataset, name: str | None) -> str | None:
    """The dimension along which a role's coordinate varies; None if it is absent or scalar."""
    if name is None or name in data.dims:
        return name
    return str(data[name].dims[0]) if data[name].ndim else None


def names(value: Hashable | Iterable[Hashable] | None) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    if value is None:
        return ()
    several = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(dict.fromkeys(map(str, value if several else [value])))  # type: ignore[arg-type]


def resolve(
    data: xr.DataArray, roles: Roles, wanted: str | Iterable[str] | None, option: str
) -> tuple[str, ...]:
    """The dimensions that an option such as `pool` or `over` names; "lead" and "time" name their roles."""
    found = []
    for name in names(wanted):
        coordinate = name if name in data.dims else {"lead": roles.lead, "time": roles.time}.get(name, name)
        dimension = dimension_of(data, coordinate) if coordinate in data.coords else coordinate
        if dimension not in data.dims or dimension == roles.member:
            choices = tuple(dim for dim in data.dims if dim != roles.member)
            raise InputError(f"{option} names {name!r}, which is not among the dimensions {choices}.")
        found.append(str(dimension))
    return tuple(dict.fromkeys(found))


def case_dims(data: xr.DataArray, roles: Roles, pool: Iterable[str] = ()) -> tuple[str, ...]:
    """The dimensions that hold a group's cases: hindcast year, issue time, then the pooled ones."""
    found = (roles.year, dimension_of(data, roles.time), *pool)
    return tuple(dict.fromkeys(name for name in found if name is not None))


def group_dims(data: xr.DataArray, roles: Roles, pool: Iterable[str] = ()) -> tuple[str, ...]:
    """The dimensions that split the data into independent groups."""
    inside = (*case_dims(data, roles, pool), roles.member)
    return tuple(str(name) for name in data.dims if name not in inside)


def no_issue_time(data: xr.DataArray) -> InputError:
    """The error for data that needs one."""
    return InputError(
        f"No issue time among {data.dims}. Name it with ", Argument.entry("dims", "time", "NAME"), "."
    )
