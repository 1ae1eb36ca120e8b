"""CF's cell bounds, as coordinates that an array can carry.

A bounds variable has a dimension that its data lacks, so a DataArray loses it. Here each of its vertices is a
coordinate: ``time_bnds`` becomes ``time_bnds_0`` and ``time_bnds_1``. Writing joins them again.
"""

from collections.abc import Hashable, Sequence
from itertools import count, takewhile
from typing import Any

import xarray as xr

from forecast_recal.labelled.time import times

VERTEX_OF = "vertex_of"  # the attribute that names the bounds variable
APART = "bounds_stem"  # In a file, this replaces "bounds" where the vertices cannot be joined.


def pointer(variable: xr.Variable | xr.DataArray, key: str) -> str:
    """An attribute that names other variables. xarray may have moved it to the encoding."""
    apart = variable.attrs.get(APART) if key == "bounds" else None
    return str(variable.attrs.get(key) or variable.encoding.get(key) or apart or "")


def is_vertex(coordinate: xr.Variable | xr.DataArray) -> bool:
    return VERTEX_OF in coordinate.attrs


def vertices(data: xr.DataArray | xr.Dataset, name: Hashable) -> list[str]:
    """The coordinates that hold the bounds of the coordinate `name`, in order."""
    if name not in data.coords:
        return []
    stem = pointer(data.coords.variables[name], "bounds")
    return list(takewhile(data.coords.__contains__, (f"{stem}_{k}" for k in count())))


def with_vertices(data: Any, name: Hashable, values: Sequence[xr.Variable]) -> Any:
    """The array or Dataset, with bounds for its coordinate `name`."""
    parent = data[name].variable.copy(deep=False)
    stem = parent.attrs["bounds"] = pointer(parent, "bounds") or f"{name}_bnds"
    parent.encoding.pop("bounds", None)
    coords = {name: parent}
    for k, each in enumerate(values):
        coords[f"{stem}_{k}"] = xr.Variable(each.dims, each.data, {**each.attrs, VERTEX_OF: stem})
    return data.assign_coords(coords)


def self_contained(data: Any) -> Any:
    """A Dataset whose variables each carry their bounds and grid mapping. Anything else is left alone."""
    if not isinstance(data, xr.Dataset):
        return data
    for name, parent in dict(data.variables).items():
        stem = pointer(parent, "bounds")
        if stem not in data.variables:
            continue
        bounds = data.variables[stem]
        if len(along := set(bounds.dims) - set(parent.dims)) == 1:
            dim = along.pop()
            each = [_like(parent, bounds.isel({dim: k})) for k in range(bounds.sizes[dim])]
            data = with_vertices(data.drop_vars(stem), name, each)
    mappings = {name.rstrip(":") for each in data.values() for name in pointer(each, "grid_mapping").split()}
    return data.set_coords(mappings & set(map(str, data.data_vars)))


def _like(parent: xr.Variable, vertex: xr.Variable) -> xr.Variable:
    """Bounds that are numbers have the units of their coordinate, which xarray may have decoded."""
    if vertex.dtype.kind not in "iuf":
        return xr.Variable(vertex.dims, vertex.values)
    stated = parent.encoding | parent.attrs | vertex.attrs
    attrs = {key: stated[key] for key in ("units", "calendar") if key in stated}
    own = xr.Variable(vertex.dims, vertex.values, attrs)
    return times.as_durations(xr.DataArray(own)) if parent.dtype.kind == "m" else own
