"""Latitudes and longitudes: finding them, and the areas of a grid's cells."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.cases import labels

Array = NDArray[Any]
Labelled = xr.DataArray | xr.Dataset

_NAMES = {
    "latitude": ("latitude", "lat", "nav_lat", "xlat", "station_latitude", "station_lat"),
    "longitude": ("longitude", "lon", "long", "nav_lon", "xlong", "station_longitude", "station_lon"),
}
_UNITS = {"latitude": "degrees_north", "longitude": "degrees_east"}
_ROW_POINTS = 4  # Points that share their latitude with so many, on average, are a grid's.


def find(data: Labelled) -> tuple[str, str] | None:
    """The names of the latitude and the longitude, by CF's attributes or else by name."""
    north, east = (_find(data, kind) for kind in _NAMES)
    return None if north is None or east is None else (north, east)


def latitude(data: Labelled) -> str | None:
    """The name of the latitude, with or without a longitude."""
    return _find(data, "latitude")


def _find(data: Labelled, kind: str) -> str | None:
    variables = data.variables if isinstance(data, xr.Dataset) else data.coords.variables
    numeric = {str(name): each.attrs for name, each in variables.items() if each.dtype.kind in "fiu"}
    marked = [name for name, attrs in numeric.items() if attrs.get("standard_name") == kind]
    named = [name for name in numeric if name.lower() in _NAMES[kind]]
    measured = [name for name, attrs in numeric.items() if attrs.get("units") == _UNITS[kind]]
    return next(iter([*marked, *named, *measured]), None)


def positions(data: Labelled, names: tuple[str, str]) -> tuple[xr.Variable, xr.Variable]:
    """The latitude and the longitude of each place, in memory and along the same dimensions."""
    latitude, longitude = (data[name].variable.to_base_variable().compute().astype(float) for name in names)
    sizes = dict(latitude.sizes) | dict(longitude.sizes)
    return latitude.set_dims(sizes), longitude.set_dims(sizes)


def spans(data: Labelled) -> tuple[Hashable, ...]:
    """The dimensions along which latitude or longitude vary."""
    return tuple(dict.fromkeys(dim for name in find(data) or () for dim in data[name].dims))


def is_grid(data: Labelled) -> bool:
    """Whether its places are those of a grid, which may be a reduced one, and not stations."""
    names, dims = find(data), spans(data)
    if names is None or len(dims) != 1:
        return len(dims) > 1
    is_named = dims[0] in data.coords and labels.is_identifier(data[dims[0]])
    return not is_named and data.sizes[dims[0]] >= _ROW_POINTS * len(np.unique(data[names[0]]))


def on_sphere(latitude: Array, longitude: Array) -> Array:
    """``(..., 3)``: unit vectors."""
    north, east = np.radians(latitude), np.radians(longitude)
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], axis=-1)


def areas(grid: Labelled) -> xr.Variable:
    """In proportion to those of its cells. They vary only along the dimensions of the latitude."""
    north, names = grid[latitude(grid)].variable.to_base_variable().compute().astype(float), find(grid)
    if north.ndim > 1 and names is not None:
        north, east = positions(grid, names)
        along, across = np.gradient(on_sphere(north.values, east.values), axis=(-3, -2))
        return xr.Variable(north.dims, np.linalg.norm(np.cross(along, across), axis=-1))
    rows, row, points = np.unique(north.values, return_inverse=True, return_counts=True)
    height = np.gradient(rows) / np.diff(rows).mean() if len(rows) > 1 else 1.0
    return xr.Variable(north.dims, (np.cos(np.radians(rows)) * height / points)[row])
