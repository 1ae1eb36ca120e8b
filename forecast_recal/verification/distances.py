"""Energy distances between ensembles, and the kernel built on them.

See Székely and Rizzo (2013), doi:10.1016/j.jspi.2013.03.018.
"""

from functools import partial
from math import prod

import numpy as np
import xarray as xr

from forecast_recal import limits
from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics import distance, samples
from forecast_recal.errors import InputError, check_positive
from forecast_recal.execution.lazy import unless_lazy
from forecast_recal.execution.mapping import GroupFunction, Output, map_cases, map_groups
from forecast_recal.labelled import labels
from forecast_recal.labelled.checks import check_units
from forecast_recal.labelled.pairing import alignment
from forecast_recal.labelled.quantiles import FILLED, check_ensemble
from forecast_recal.labelled.roles import (
    QUANTILE_DIMS,
    Dims,
    Roles,
    as_dimension,
    dimension_of,
    no_issue_time,
)
from forecast_recal.labelled.variables import by_variable
from forecast_recal.verification.paired_forecast import describe

_MEDIAN_CASES = 5000  # whose distances give the default bandwidth
_OTHER_MEMBER = "other_member"


@by_variable
def energy_distance(a: xr.DataArray, b: xr.DataArray, *, dims: Dims = None) -> xr.DataArray:
    """D = ``scipy.stats.energy_distance(a, b) ** 2 / 2``, case by case.

        D = E|M − N| − (E|M − M′| + E|N − N′|) / 2 = ∫ (F_a − F_b)² dx

    Missing members are left out.

    Args:
        a: An ensemble or quantiles.
        b: Another, in the same units. It is matched by label, and its number of members may differ.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        The distance for each case of `a`, in its units. It is NaN where `b` lacks the case.

    Examples:
        >>> a, b = xr.DataArray([1.0, 3.0], dims="member"), xr.DataArray([2.0], dims="member")
        >>> float(energy_distance(a, b))
        0.5
    """
    first, roles, member = check_ensemble(a, dims)
    second = _second(first, roles, b, dims)
    score = map_cases(distance.paired, first, second, core=[(member,), (_OTHER_MEMBER,)])
    return _noting_filling(describe(score, "energy_distance", "energy distance", a.attrs.get("units")), a, b)


@by_variable
def pairwise_energy_distance(
    forecast: xr.DataArray, other: xr.DataArray | None = None, *, dims: Dims = None
) -> xr.DataArray:
    """The `energy_distance` between the ensembles of all pairs of issue times.

    Args:
        forecast: An ensemble or quantiles, with issue times.
        other: The ensemble to measure against. By default the forecast itself.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        A matrix for each group. Its rows are the forecast's issue times. Its columns are those of `other`,
        along a dimension with ``_other`` added to the name, such as ``time_other``.

    Examples:
        >>> forecast = xr.DataArray([[1.0, 3.0], [2.0, 2.0]], dims=["time", "member"])
        >>> pairwise_energy_distance(forecast).values.tolist()
        [[0.0, 0.5], [0.5, 0.0]]
    """
    matrix = _matrix(_distances, forecast, other, dims)
    matrix = describe(matrix, "energy_distance", "energy distance", forecast.attrs.get("units"))
    return _noting_filling(matrix, forecast, other)


@by_variable
def energy_kernel(
    forecast: xr.DataArray,
    other: xr.DataArray | None = None,
    *,
    bandwidth: float | None = None,
    dims: Dims = None,
) -> xr.DataArray:
    """The kernel exp(−D / σ), where D is the `pairwise_energy_distance`.

    Args:
        forecast: As in `pairwise_energy_distance`.
        other: As in `pairwise_energy_distance`.
        bandwidth: The scale σ, in the forecast's units. By default it is the median positive distance between
            the ensembles of `forecast` in each group.
        dims: As in `crps`.

    Returns:
        Values from 0 to 1, laid out as in `pairwise_energy_distance`.

    Examples:
        >>> forecast = xr.DataArray([[1.0, 3.0], [2.0, 2.0]], dims=["time", "member"])
        >>> energy_kernel(forecast, bandwidth=0.5).values.round(3).tolist()
        [[1.0, 0.368], [0.368, 1.0]]
    """
    if bandwidth is not None:
        check_positive(bandwidth, "bandwidth")
    matrix = _matrix(partial(_kernel, bandwidth), forecast, other, dims)
    return _noting_filling(describe(matrix, "energy_kernel", "energy-distance kernel", "1"), forecast, other)


def _noting_filling(result: xr.DataArray, *given: xr.DataArray | None) -> xr.DataArray:
    dims = {str(dim).lower() for each in given if each is not None for dim in each.dims}
    is_filled = not dims.isdisjoint(QUANTILE_DIMS)
    return result.assign_attrs(comment=f"Quantiles are {FILLED}.") if is_filled else result


def _distances(arrays: dict[str, Array]) -> dict[str, Array]:
    if "other" in arrays:
        return {"matrix": distance.cross(arrays["forecast"], arrays["other"])}
    return {"matrix": distance.pairwise(arrays["forecast"])}


def _kernel(bandwidth: float | None, arrays: dict[str, Array]) -> dict[str, Array]:
    matrix = _distances(arrays)["matrix"]
    if bandwidth is None:
        own = arrays["forecast"][samples.evenly(len(matrix), _MEDIAN_CASES)]
        bandwidth = distance.median_distance(distance.pairwise(own) if "other" in arrays else matrix)
    matrix /= -bandwidth
    return {"matrix": np.exp(matrix, out=matrix)}


def _second(
    first: xr.DataArray, roles: Roles, second: xr.DataArray, dims: Dims, column: str | None = None
) -> xr.DataArray:
    """A second ensemble on the first one's labels; with `column`, its issue times go there instead."""
    present = {role: name for role, name in (dims or {}).items() if name in getattr(second, "dims", ())}
    second, own, member = check_ensemble(second, present)
    check_units(first.attrs.get("units"), second.attrs.get("units"), "first ensemble", "second")
    labels.check_scalars(first, second, "second ensemble")
    second = _named_like(first, roles, second.rename({member: _OTHER_MEMBER}), own, column)
    for dim in map(str, second.dims):
        if dim in first.dims:
            found = _shared(first, roles, second, dim)
            second = second.isel({dim: np.maximum(found, 0)})
            if (found < 0).any():
                second = second.where(xr.Variable(dim, found >= 0))
        elif dim in first.coords and first[dim].ndim == 0:
            found = _shared(as_dimension(first, dim), roles, second, dim)
            second = second.isel({dim: found[0]})
    return second


def _named_like(
    first: xr.DataArray, roles: Roles, second: xr.DataArray, own: Roles, column: str | None
) -> xr.DataArray:
    """With its issue times and leads as dimensions of the first one's names, where that has them so."""
    names = {}
    if own.time and (column or roles.time in first.dims):
        names[own.time] = column or roles.time
    if own.lead and roles.lead in first.dims:
        alignment.refuse_lagged_starts(first, roles, own.lead, "second ensemble")
        second = alignment.with_leads_like(second, own.lead, first[roles.lead], "second ensemble")
        names[own.lead] = roles.lead
    for name in names:
        second = as_dimension(second, name)
    other_coords = set(second.coords) - set(names)
    if other_coords & set(names.values()):
        second = second.reset_coords(drop=True)
    return second.rename({old: new for old, new in names.items() if old != new})


def _shared(first: xr.DataArray, roles: Roles, second: xr.DataArray, dim: str) -> Array:
    found = alignment.along(dim, first, roles, second, "second ensemble")
    if (found < 0).all():
        labels.nothing_shared(
            repr(dim), first[dim].values, second[dim].values, "second", subject="first ensemble"
        )
    return found


def _matrix(
    function: GroupFunction, forecast: xr.DataArray, other: xr.DataArray | None, dims: Dims
) -> xr.DataArray:
    forecast, roles, member = check_ensemble(forecast, dims)
    if roles.time is None:
        raise no_issue_time(forecast)
    forecast = as_dimension(forecast, roles.time)
    row, column = str(dimension_of(forecast, roles.time)), f"{roles.time}_other"
    groups = [str(dim) for dim in forecast.dims if dim not in (row, member)]
    inputs = {"forecast": forecast.transpose(..., row, member)}
    columns = forecast.rename({row: column})
    if other is not None:
        columns = _second(forecast, roles, other, dims, column)
        if column not in columns.dims or not set(columns.dims) <= {*groups, column, _OTHER_MEMBER}:
            raise InputError(
                f"other has the dimensions {other.dims}. It needs issue times, and groups among {groups}."
            )
        inputs["other"] = columns.transpose(..., column, _OTHER_MEMBER)
    sizes = {row: forecast.sizes[row], column: columns.sizes[column]}
    at_once = unless_lazy(lambda data: prod(data.sizes[dim] for dim in groups), forecast) or 1
    limits.refuse_above(
        at_once * prod(sizes.values()),
        limits.RESULT_VALUES,
        "entries in the pairwise matrix",
        "Select fewer issue times or groups, or chunk the groups with dask.",
    )
    matrix = map_groups(function, {}, {"matrix": Output(sizes)}, groups=groups, cases=(), per_group=inputs)
    coords = {name: c.variable for name, c in forecast.coords.items() if member not in c.dims}
    if column in columns.coords:
        coords[column] = columns[column].variable
    return xr.DataArray(matrix["matrix"], coords)
