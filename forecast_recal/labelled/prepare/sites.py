"""A grid's values at sites."""

from collections.abc import Hashable
from functools import cache, partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal.errors import Argument, InputError, note
from forecast_recal.labelled import geography, labels
from forecast_recal.labelled.checks import check_choice
from forecast_recal.labelled.directions import holds_directions, refuse_directions
from forecast_recal.labelled.prepare import preparation, stencils
from forecast_recal.labelled.variables import Data

_CORNER = "_corner"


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
    stencil = cache(partial(_stencil, grid, names, places))
    _, weights, _ = stencil(nearest=method == "nearest")
    _check_outside(weights.isnull().any(_CORNER), places)

    def step(data: xr.DataArray) -> xr.DataArray:
        own = for_directions if holds_directions(data) else method
        return _interpolated(*stencil(nearest=own == "nearest"), places, own, data)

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
    if (abs(sites[names[0]]) > 90).any():
        raise InputError(f"The sites' {names[0]!r} passes 90°. Are latitude and longitude swapped?")
    along = set(geography.spans(sites))
    own = [name for name, each in sites.coords.items() if set(each.dims) <= along and _describes(each)]
    return xr.Dataset(coords={name: sites[name].variable.compute() for name in (*own, *names)})


def _describes(coordinate: xr.DataArray) -> bool:
    return bool(coordinate.ndim) or labels.is_identifier(coordinate)


def _stencil(
    grid: xr.DataArray | xr.Dataset, names: tuple[str, str], places: xr.Dataset, *, nearest: bool
) -> tuple[dict[Hashable, xr.Variable], xr.Variable, bool]:
    """The parts of a `Stencil`, along the sites' dimensions and `_CORNER`."""
    site_names = geography.find(places)
    assert site_names is not None
    north, east = geography.positions(places, site_names)
    sites, spatial = (north.values.ravel(), east.values.ravel()), geography.spans(grid)
    if len(spatial) == 2 and all(grid[name].ndim == 1 for name in names):
        latitudes, longitudes = (geography.degrees(grid[name]).values for name in names)
        stencil = stencils.on_axes(latitudes, longitudes, sites, nearest=nearest)
    else:
        latitude, longitude = geography.positions(grid, names)
        stencil = stencils.among_points(latitude.values, longitude.values, sites, nearest=nearest)

    def labelled(values: np.ndarray) -> xr.Variable:
        return xr.Variable([*map(_apart, north.dims), _CORNER], values.reshape(*north.shape, -1))

    indexers = dict(zip(spatial, map(labelled, stencil.places), strict=True))
    return indexers, labelled(stencil.weights), stencil.is_ranking


def _apart(dim: Hashable) -> str:
    """A name for a dimension of the sites that the grid cannot have too."""
    return f"_site_{dim}"


def _check_outside(is_outside: xr.Variable, places: xr.Dataset) -> None:
    if not is_outside.any():
        return
    first = labels.first_place(xr.DataArray(is_outside))
    place = labels.show_place(places, {dim: first[_apart(dim)] for dim in places.dims})
    count = f"{int(is_outside.sum()):,} of {is_outside.size:,}"
    problem = f"{count} sites lie outside the grid or have no place. The first is {place or 'the only'}."
    if is_outside.all():
        raise InputError(f"{problem} Check their latitudes and longitudes.")
    note(f"{problem} They are NaN.")


def _interpolated(
    indexers: dict[Hashable, xr.Variable],
    weights: xr.Variable,
    is_ranking: bool,
    places: xr.Dataset,
    method: str,
    data: xr.DataArray,
) -> xr.DataArray:
    if weights.sizes[_CORNER] > 1 and not is_ranking:
        nearest = Argument('method="nearest"', "--nearest")
        refuse_directions(data, "grid", "The nearest point is safe, with ", nearest, ". ")
    corners = data.variable.isel(indexers)
    weights = corners.notnull() * weights.astype(np.result_type(data, np.float32))
    if is_ranking:
        weights = (weights > 0) & (weights == weights.max(_CORNER, skipna=False))
    total = weights.sum(_CORNER, skipna=False).astype(np.result_type(data, np.float32))
    values = (corners.fillna(0) * weights).sum(_CORNER, skipna=False) / total.where(total > 0)
    own_names = {_apart(dim): dim for dim in places.dims}
    coords = {
        name: each.variable
        for name, each in data.coords.items()
        if not set(each.dims) & set(indexers) and "grid_mapping_name" not in each.attrs
    }
    attrs = {key: value for key, value in data.attrs.items() if key not in ("grid_mapping", "cell_measures")}
    dims = [own_names.get(str(dim), dim) for dim in values.dims]
    result = xr.DataArray(values.data, {**coords, **places.coords}, dims, data.name, attrs)
    result = preparation.noted(result, data, at_sites=method)
    for key in ("grid_mapping", "coordinates"):
        result.encoding.pop(key, None)
    return result
