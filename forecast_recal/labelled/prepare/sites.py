"""A grid's values at sites, and the points and weights that make up each."""

from collections.abc import Hashable, Sequence
from functools import cache, partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.sphere import on_sphere
from forecast_recal.errors import Argument, InputError, note
from forecast_recal.labelled import geography, labels
from forecast_recal.labelled.checks import check_choice, holds_directions, refuse_directions
from forecast_recal.labelled.prepare import preparation
from forecast_recal.labelled.variables import Data

# The grid points of each site, as positions along each of the grid's dimensions, and their weights. All are
# ``(site, corner, ...)``. A site outside the grid has weights of NaN.
Stencil = tuple[Sequence[Array], Array]

_CORNER = "_corner"
_GAP = 1.5  # A step between longitudes that is this many times any other is where the grid ends.
_NEIGHBOURS = 8  # of a point: on a square grid, the furthest lies a diagonal away
_CORNERS = 4  # of a cell
_REACH = 0.55  # of a cell's diagonal, within which a site belongs to the nearest point


def at_sites(
    grid: Data,
    sites: xr.DataArray | xr.Dataset | pd.DataFrame,
    *,
    method: Literal["linear", "nearest"] = "linear",
) -> Data:
    """The grid at the ``latitude`` and ``longitude`` of `sites`, which may be the observation.

    No allowance is made for height: a fit learns each site's bias. A model that is fitted on the result
    takes new grids to its sites itself.

    Of the points around a site, only those that have values count. So a station on the coast gets a value
    from a grid whose sea is masked. With ``method="nearest"`` it gets that of the nearest point, even if NaN.

    The axes of a rotated or projected grid are not latitudes and longitudes, even if they are called ``lat``
    and ``lon``. Such a grid needs the true latitude and longitude of each point beside them.

    Args:
        grid: With latitudes in either order, and longitudes in either convention. In a Dataset, every
            variable that lies on the grid.
        sites: Anything with those coordinates, or a DataFrame with those columns and the sites as its index.
        method: ``"linear"`` in latitude and longitude, or the ``"nearest"`` point. A curvilinear or reduced
            grid always gives the nearest. Directions cannot be interpolated, and need ``"nearest"``.

    Returns:
        The values, with the sites' dimensions in place of the grid's. A site outside the grid is NaN, with a
        note. Lazy data stays lazy.

    Examples:
        >>> grid = xr.DataArray([[0.0, 2.0], [4.0, 6.0]], {"latitude": [51, 50], "longitude": [359, 1]})
        >>> sites = xr.Dataset({"latitude": ("station", [50.5]), "longitude": ("station", [0.0])})
        >>> at_sites(grid, sites).values.tolist()
        [3.0]
    """
    check_choice(method, ("linear", "nearest"), "method")
    return to_sites(grid, sites, method, for_directions=method)


def to_sites(grid: Data, sites: Any, method: str, *, for_directions: str) -> Data:
    """`at_sites`, with a method of their own for the variables that are directions."""
    if not isinstance(grid, xr.DataArray | xr.Dataset):
        raise InputError(f"The grid is a {type(grid).__name__}. It must be an xarray DataArray or Dataset.")
    names, spatial, places = geography.find(grid), geography.spans(grid), _places(sites)
    if names is None or not spatial:
        raise InputError(
            f"The grid has no latitude and longitude along its dimensions, {tuple(grid.dims)}. A rotated or "
            "projected grid needs the true ones of its points, as coordinates beside its axes."
        )
    if shared := [dim for dim in places.dims if dim in grid.dims and dim not in spatial]:
        raise InputError(
            f"The sites' places vary along {shared[0]!r}, as the grid does. Give each one place."
        )
    has_axes = len(spatial) == 2 and all(grid[name].ndim == 1 for name in names)
    stencil = cache(partial(_stencil, grid, names, places, has_axes=has_axes))
    _, weights = stencil(nearest=method == "nearest")
    _check_outside(weights.isnull().any(_CORNER), places)

    def step(data: xr.DataArray) -> xr.DataArray:
        own = for_directions if holds_directions(data) else method
        if own == "linear" and has_axes:
            nearest = Argument('method="nearest"', "--nearest")
            refuse_directions(data, "grid", "The nearest point is safe, with ", nearest, ". ")
        values = _interpolated(data.variable, *stencil(nearest=own == "nearest"), blends=has_axes)
        return _labelled(values, data, spatial, places, own)

    return preparation.each_variable(step, grid, lambda each: set(spatial) <= set(each.dims))


def _places(sites: Any) -> xr.Dataset:
    """The coordinates that describe the sites."""
    if isinstance(sites, pd.DataFrame):
        sites = xr.Dataset.from_dataframe(sites.rename_axis(sites.index.name or "site"))
    if not isinstance(sites, xr.DataArray | xr.Dataset) or (names := geography.find(sites)) is None:
        raise InputError(
            "The sites have no latitude and longitude, or one site has several, as when it was moved. Give "
            "each site one place, in coordinates or in columns of the observations' table."
        )
    if not sites[names[0]].size:
        raise InputError("There are no sites to take the grid to. Give at least one.")
    if (abs(sites[names[0]]) > 90).any():
        raise InputError(f"The sites' {names[0]!r} passes 90°. Are latitude and longitude swapped?")
    along = set(geography.spans(sites))
    own = [name for name, each in sites.coords.items() if set(each.dims) <= along]
    own = [name for name in own if sites[name].ndim or labels.is_identifier(sites[name])]
    return xr.Dataset(coords={name: sites[name].variable.compute() for name in (*own, *names)})


def _stencil(
    grid: labels.Labelled, names: tuple[str, str], places: xr.Dataset, *, has_axes: bool, nearest: bool
) -> tuple[dict[Hashable, xr.Variable], xr.Variable]:
    """A `Stencil` along the sites' dimensions and `_CORNER`. A grid `has_axes` of latitude and longitude."""
    site_names = geography.find(places)
    assert site_names is not None
    north, east = geography.positions(places, site_names)
    sites = north.values.ravel(), east.values.ravel()
    if has_axes:
        latitude, longitude = (geography.degrees(grid[name]) for name in names)
        points, weights = _on_axes(latitude.values, longitude.values, sites, nearest=nearest)
    else:
        latitude, longitude = geography.positions(grid, names)
        points, weights = _among_points(latitude.values, longitude.values, sites, nearest=nearest)

    def labelled(values: Array) -> xr.Variable:
        return xr.Variable([*map(_apart, north.dims), _CORNER], values.reshape(*north.shape, -1))

    return dict(zip(geography.spans(grid), map(labelled, points), strict=True)), labelled(weights)


def _apart(dim: Hashable) -> str:
    """A name for a dimension of the sites that the grid cannot have too."""
    return f"_site_{dim}"


def _check_outside(is_outside: xr.Variable, places: xr.Dataset) -> None:
    if not is_outside.any():
        return
    first = labels.first_place(is_outside)
    place = labels.show_place(places, {dim: first[_apart(dim)] for dim in places.dims})
    count = f"{int(is_outside.sum()):,} of {is_outside.size:,}"
    problem = f"{count} sites lie outside the grid or have no place. The first is {place or 'the only'}."
    if is_outside.all():
        raise InputError(f"{problem} Check their latitudes and longitudes.")
    note(f"{problem} They are NaN.")


def _interpolated(
    grid: xr.Variable, points: dict[Hashable, xr.Variable], weights: xr.Variable, *, blends: bool
) -> xr.Variable:
    """Unless it `blends` them, only the heaviest of the `points` that has a value counts."""
    corners, dtype = grid.isel(points), np.result_type(grid.dtype, np.float32)
    weights = corners.notnull() * weights.astype(dtype)
    if not blends:
        weights = (weights > 0) & (weights == weights.max(_CORNER, skipna=False))
    total = weights.sum(_CORNER, skipna=False).astype(dtype)
    values: xr.Variable = (corners.fillna(0) * weights).sum(_CORNER, skipna=False) / total.where(total > 0)
    return values


def _labelled(
    values: xr.Variable, grid: xr.DataArray, spatial: Sequence[Hashable], places: xr.Dataset, method: str
) -> xr.DataArray:
    """With the labels of the sites, and those of the grid that still hold."""
    coords = {
        name: each
        for name, each in grid.coords.variables.items()
        if not set(each.dims) & set(spatial) and "grid_mapping_name" not in each.attrs
    }
    attrs = {key: value for key, value in grid.attrs.items() if key not in ("grid_mapping", "cell_measures")}
    own_names: dict[Hashable, Hashable] = {_apart(dim): dim for dim in places.dims}
    dims = [own_names.get(dim, dim) for dim in values.dims]
    result = xr.DataArray(values.data, {**coords, **places.coords}, dims, grid.name, attrs)
    result = preparation.noted(result, grid, at_sites=method)
    for key in ("grid_mapping", "coordinates"):
        result.encoding.pop(key, None)
    return result


def _on_axes(latitudes: Array, longitudes: Array, sites: tuple[Array, Array], *, nearest: bool) -> Stencil:
    """For a grid with one dimension of each, in any order and either convention of longitude."""
    east, columns, is_closed = _unrolled(longitudes)
    margin = _margin(east, nearest)
    site_east = (sites[1] - east[0] + margin) % 360 + east[0] - margin  # from the western edge on
    column, across = _along(np.append(east, east[0] + 360) if is_closed else east, site_east, nearest)
    north, rows = np.unique(latitudes, return_index=True)
    row, along = _along(north, _off_the_poles(north, sites[0]) if is_closed else sites[0], nearest)
    points = np.broadcast_arrays(rows[row][:, :, None], columns[column % len(east)][:, None, :])
    return points, along[:, :, None] * across[:, None, :]


def _unrolled(longitudes: Array) -> tuple[Array, Array, bool]:
    """Ascending from the western edge; where each stands in the grid; and whether they circle the globe."""
    east, columns = np.unique(longitudes % 360, return_index=True)
    steps = np.diff(east, prepend=east[-1] - 360)
    if len(east) > 2 and steps.max() < _GAP * np.sort(steps)[-2]:
        return east, columns, True
    edge = int(np.argmax(steps))
    return np.append(east[edge:], east[:edge] + 360), np.roll(columns, -edge), False


def _margin(axis: Array, nearest: bool) -> float:
    """How far beyond its ends an axis still serves: by rounding, or half a step if `nearest`."""
    return float(max(labels.SAME_PLACE, np.diff(axis).max(initial=0) / 2 * nearest))


def _off_the_poles(north: Array, sites: Array) -> Array:
    """A global grid whose last row is within a step of the pole serves the cap too."""
    step = np.diff(north).max(initial=0)
    lowest = north[0] if north[0] - step <= -90 else -np.inf
    highest = north[-1] if north[-1] + step >= 90 else np.inf
    return np.asarray(np.clip(sites, lowest, highest))


def _along(axis: Array, sites: Array, nearest: bool) -> tuple[Array, Array]:
    """``(site, corner)``: the positions on one axis, and their weights."""
    margin = _margin(axis, nearest)
    is_inside = (sites >= axis[0] - margin) & (sites <= axis[-1] + margin)
    position = np.interp(np.where(is_inside, sites, axis[0]), axis, np.arange(len(axis)))
    if nearest:
        return np.round(position).astype(int)[:, None], np.where(is_inside, 1.0, np.nan)[:, None]
    # On a grid line, both corners are that line: a missing neighbour must not count.
    position = position.round(9)
    places = np.stack([np.floor(position), np.ceil(position)], axis=1).astype(int)
    weight = np.where(is_inside, position % 1, np.nan)
    return places, np.stack([1 - weight, weight], axis=1)


def _among_points(
    latitudes: Array, longitudes: Array, sites: tuple[Array, Array], *, nearest: bool
) -> Stencil:
    """The nearest point of a curvilinear or reduced grid, on the sphere.

    Unless `nearest` is asked for, the next ones within a cell's diagonal stand in where that has no value.
    """
    from scipy.spatial import KDTree

    vectors = on_sphere(latitudes, longitudes)
    known = np.flatnonzero(np.isfinite(vectors).all(axis=-1))
    points = vectors.reshape(-1, 3)[known]
    tree, wanted = KDTree(points, balanced_tree=False), on_sphere(*sites)
    ranks = np.arange(1 if nearest else min(_CORNERS, len(points))) + 1
    distances, candidates = tree.query(np.nan_to_num(wanted), ranks)
    distance, found = distances[:, 0], candidates[:, 0]
    neighbours = tree.query(points[found], [min(_NEIGHBOURS + 1, len(points))])[0][:, 0]
    places = np.unravel_index(known[found], latitudes.shape)
    of_cell = _diagonal(vectors, places) if latitudes.ndim > 1 else _row_step(latitudes)
    diagonal = np.fmax(neighbours, of_cell)
    is_inside = (distance <= _REACH * diagonal) & np.isfinite(wanted).all(axis=1)
    is_on_point = distance < np.radians(labels.SAME_PLACE)
    reach = np.where(is_on_point, distance, diagonal)
    weights = np.where(is_inside[:, None], (distances <= reach[:, None]) / ranks, np.nan)
    return np.unravel_index(known[candidates], latitudes.shape), weights


def _diagonal(vectors: Array, places: tuple[Array, ...]) -> Array:
    """Of the cells at some places. Long, thin ones have all their nearest neighbours along one axis."""
    opposite = tuple(
        np.where(each > 0, each - 1, min(1, size - 1))
        for each, size in zip(places, vectors.shape, strict=False)
    )
    return np.asarray(np.linalg.norm(vectors[places] - vectors[opposite], axis=-1))


def _row_step(latitudes: Array) -> float:
    """Twice that between a reduced grid's rows, whose last lies nearly a step from the pole."""
    steps = np.diff(np.unique(latitudes[np.isfinite(latitudes)]))
    return float(2 * np.radians(np.median(steps))) if steps.size else 0.0
