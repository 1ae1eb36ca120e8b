"""Latitudes and longitudes: finding them, matching grids by them, and the areas of a grid's cells."""

import re
from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.sphere import on_sphere
from forecast_recal.errors import InputError
from forecast_recal.labelled import labels
from forecast_recal.labelled.labels import Labelled

_NAMES = {
    "latitude": ("latitude", "lat", "nav_lat", "xlat", "station_latitude", "station_lat"),
    "longitude": ("longitude", "lon", "long", "nav_lon", "xlong", "station_longitude", "station_lon"),
}
UNITS = {"latitude": "degrees_north", "longitude": "degrees_east"}
_UNIT_SPELLINGS = {"latitude": r"degrees?_?(north|N)", "longitude": r"degrees?_?(east|E)"}  # CF's
_MAP_AXES = ("grid_l", "projection_")  # how their standard names begin
_ROW_POINTS = 4  # Points that share their latitude with so many, on average, are a grid's.
_HOLE, _NEARBY_ROWS = 1.75, 3  # No grid's spacing changes by this factor within so many rows.
_FULL_CIRCLE = 360.0
_SAME_CELL = np.array([0.1, 0.25])  # of the distance to the next point. A staggered grid is off by a half.


def find(data: Labelled) -> tuple[str, str] | None:
    """The names of the latitude and the longitude, by CF's attributes or else by name."""
    north, east = (_find(data, kind) for kind in _NAMES)
    return None if north is None or east is None else (north, east)


def latitude(data: Labelled) -> str | None:
    """The name of the latitude, with or without a longitude."""
    return _find(data, "latitude")


def _find(data: Labelled, kind: str) -> str | None:
    numeric = {str(name): each.attrs for name, each in _variables(data).items() if each.dtype.kind in "fiu"}
    marked = [name for name, attrs in numeric.items() if attrs.get("standard_name") == kind]
    named = [name for name in numeric if name.lower() in _NAMES[kind]]
    spellings = _UNIT_SPELLINGS[kind]
    measured = [name for name, attrs in numeric.items() if re.fullmatch(spellings, str(attrs.get("units")))]
    return next((name for name in (*marked, *named, *measured) if not is_map_axis(data, name)), None)


def _variables(data: Labelled) -> Mapping[Hashable, xr.Variable]:
    return data.variables if isinstance(data, xr.Dataset) else data.coords.variables


def is_map_axis(data: Labelled, name: Hashable) -> bool:
    """Whether a coordinate is an axis of a rotated or projected grid, even if it is called ``lat``."""
    variables = _variables(data)
    if name not in variables:
        return False
    attrs = variables[name].attrs
    standard_name = str(attrs.get("standard_name"))
    if standard_name in _NAMES:
        return False
    if standard_name.startswith(_MAP_AXES) or "rotated" in str(attrs.get("long_name")).lower():
        return True
    mappings = {each.attrs.get("grid_mapping_name") for each in variables.values()}
    is_mapped = "rotated_latitude_longitude" in mappings or str(attrs.get("units")) in ("m", "km")
    return is_mapped and name in data.dims and labels.is_place(name)


def degrees(angle: xr.DataArray) -> xr.Variable:
    """A latitude or longitude, in memory. ICON's own grid has them in radians."""
    values: xr.Variable = angle.variable.to_base_variable().compute().astype(float)
    return values * (180 / np.pi) if str(angle.attrs.get("units")).lower().startswith("rad") else values


def positions(data: Labelled, names: tuple[str, str]) -> tuple[xr.Variable, xr.Variable]:
    """The latitude and the longitude of each place, in memory and along the same dimensions."""
    latitude, longitude = (degrees(data[name]) for name in names)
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


def areas(grid: Labelled) -> xr.Variable:
    """In proportion to those of its cells. They vary only along the dimensions of the latitude."""
    north, names = degrees(grid[latitude(grid)]), find(grid)
    if north.ndim > 1 and names is not None:
        if min(north.shape) == 1:  # One row shows no areas.
            return north.copy(data=np.ones(north.shape))
        north, east = positions(grid, names)
        along, across = np.gradient(on_sphere(north.values, east.values), axis=(-3, -2))
        return xr.Variable(north.dims, np.linalg.norm(np.cross(along, across), axis=-1))
    rows, row = np.unique(north.values, return_inverse=True)
    width: Array | float = 1.0
    if names is not None and grid[names[1]].dims == north.dims:  # The points are in one list.
        width = _row_spacing(row, degrees(grid[names[1]]).values)
    height = _row_heights(rows)
    return xr.Variable(north.dims, (np.cos(np.radians(rows)) * height * width)[row])


def _row_heights(rows: Array) -> Array | float:
    """From halfway to one neighbour to halfway to the other, relative to the mean step."""
    gaps = _without_holes(np.diff(rows))
    if not gaps.size:
        return 1.0
    below, above = np.append(gaps[0], gaps), np.append(gaps, gaps[-1])
    return np.asarray((below + above) / 2 / gaps.mean())


def _row_spacing(row: Array, longitudes: Array) -> Array:
    """The least step in longitude within each row, which differs between those of a reduced grid."""
    order = np.lexsort((longitudes, row))
    steps, own = np.diff(longitudes[order]), row[order][1:]
    is_within = (np.diff(row[order]) == 0) & (steps > 0)
    spacing = np.full(row.max() + 1, _FULL_CIRCLE)
    np.minimum.at(spacing, own[is_within], steps[is_within])
    return _without_holes(np.where(spacing < _FULL_CIRCLE, spacing, spacing.min()))


def _without_holes(steps: Array) -> Array:
    """A step that is far longer than one nearby spans points that were left out, such as those at sea."""
    if not steps.size:
        return steps
    padded = np.pad(steps, _NEARBY_ROWS, mode="edge")
    least = sliding_window_view(padded, 2 * _NEARBY_ROWS + 1).min(axis=1)
    return np.where(steps > _HOLE * least, least, steps)


def are_among(data: Labelled, other: Labelled) -> bool:
    """Whether each of its places is one of the other's."""
    if find(data) is None or find(other) is None:
        return False
    points = _points(data)
    return bool((_nearest(points, _points(other))[np.isfinite(points).all(axis=-1)] >= 0).all())


def locate(data: xr.DataArray, dim: Hashable, other: Labelled, owner: str) -> NDArray[np.intp]:
    """As `labels.locate`, but the rows or columns of a curvilinear grid are found by their coordinates."""
    dims = spans(data)
    if dim not in dims or set(dims) != set(spans(other)) or not all(map(_is_curvilinear, (data, other))):
        return labels.locate(data, dim, other, owner)
    ours, theirs = _points(data, dim), _points(other, dim)
    if np.array_equal(ours, theirs, equal_nan=True):
        return np.arange(len(ours))
    nearest = _nearest(ours, theirs).reshape(len(ours), -1)
    rows = nearest // theirs[0, ..., 0].size  # It stays −1 where there is none.
    found: NDArray[np.intp] = rows.max(axis=1)
    is_row_by_row = ((rows < 0) | (rows == found[:, None])).all()
    # Grids that only touch here and there share no whole rows and columns.
    has_place = np.isfinite(ours).all(axis=-1).reshape(rows.shape)
    is_shared = (found >= 0)[:, None] & (rows >= 0).any(axis=0) & has_place
    if not (is_row_by_row and is_shared.any() and (rows[is_shared] >= 0).all()):
        raise InputError(
            f"The forecast and the {owner} lie on different grids, by their latitudes and longitudes. Take "
            "the forecast to the other's places with at_sites or --at-sites, or correct the coordinates."
        )
    return found


def _is_curvilinear(data: Labelled) -> bool:
    return any(data[name].ndim > 1 for name in find(data) or ())


def _points(data: Labelled, *first: Hashable) -> Array:
    """``(..., 3)``: its places on the unit sphere, with some dimensions `first`."""
    names = find(data)
    assert names is not None
    north, east = (each.transpose(*first, ...).values for each in positions(data, names))
    return on_sphere(north, east)


def _nearest(wanted: Array, known: Array) -> NDArray[np.intp]:
    """The number of the `known` point that each `wanted` one is, but for rounding; −1 for none."""
    from scipy.spatial import KDTree

    known = known.reshape(-1, 3)
    numbers = np.flatnonzero(np.isfinite(known).all(axis=1))
    tree = KDTree(known[numbers])
    distance, nearest = tree.query(np.nan_to_num(wanted))
    spacing = np.nan_to_num(tree.query(tree.data[nearest], k=[2])[0][..., 0], posinf=0)
    rounding = np.radians(2 * labels.SAME_PLACE)  # on both sides
    within_cell = np.clip(rounding, *np.multiply.outer(_SAME_CELL, spacing))
    is_same = distance < np.where(spacing > 0, within_cell, rounding)
    return np.where(is_same & np.isfinite(wanted).all(axis=-1), numbers[nearest], -1)
