"""Which points of a grid make up each site's value, and with what weights."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from forecast_recal.core.numerics.sphere import on_sphere
from forecast_recal.labelled import labels

Array = NDArray[Any]

_GAP = 1.5  # A step between longitudes that is this many times any other is where the grid ends.
_NEIGHBOURS = 8  # of a point: on a square grid, the furthest lies a diagonal away
_CORNERS = 4  # of a cell
_REACH = 0.55  # of a cell's diagonal, within which a site belongs to the nearest point


class Stencil(NamedTuple):
    """``(site, corner)``. A site outside the grid has weights of NaN."""

    places: tuple[Array, ...]  # along each of the grid's dimensions
    weights: Array
    is_ranking: bool = False  # whether only the heaviest point with a value counts


def on_axes(latitudes: Array, longitudes: Array, sites: tuple[Array, Array], *, nearest: bool) -> Stencil:
    """For a grid with one dimension of each, in any order and either convention of longitude."""
    east, columns, is_closed = _unrolled(longitudes)
    margin = _margin(east, nearest)
    site_east = (sites[1] - east[0] + margin) % 360 + east[0] - margin  # from the western edge on
    across = _along(np.append(east, east[0] + 360) if is_closed else east, site_east, nearest)
    north, rows = np.unique(latitudes, return_index=True)
    along = _along(north, _off_the_poles(north, sites[0]) if is_closed else sites[0], nearest)
    row, column = rows[along.places[0]], columns[across.places[0] % len(east)]
    places = np.broadcast_arrays(row[:, :, None], column[:, None, :])
    weights = along.weights[:, :, None] * across.weights[:, None, :]
    corners = (len(weights), weights.shape[1] * weights.shape[2])
    return Stencil(tuple(each.reshape(corners) for each in places), weights.reshape(corners))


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


def _along(axis: Array, sites: Array, nearest: bool) -> Stencil:
    margin = _margin(axis, nearest)
    is_inside = (sites >= axis[0] - margin) & (sites <= axis[-1] + margin)
    position = np.interp(np.where(is_inside, sites, axis[0]), axis, np.arange(len(axis)))
    if nearest:
        return Stencil((np.round(position).astype(int)[:, None],), np.where(is_inside, 1.0, np.nan)[:, None])
    # On a grid line, both corners are that line: a missing neighbour must not count.
    position = position.round(9)
    places = np.stack([np.floor(position), np.ceil(position)], axis=1).astype(int)
    share = np.where(is_inside, position % 1, np.nan)
    return Stencil((places,), np.stack([1 - share, share], axis=1))


def among_points(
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
    return Stencil(np.unravel_index(known[candidates], latitudes.shape), weights, is_ranking=True)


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
