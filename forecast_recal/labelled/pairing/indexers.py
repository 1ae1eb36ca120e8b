"""Positions in one array for each of a forecast's cases, and taking the values there."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from forecast_recal.errors import InputError

# For each dimension of the array, positions on the cases; −1 for none.
Indexers = dict[Hashable, xr.Variable]


@dataclass(frozen=True)
class Match:
    """Where a forecast's cases stand in `data`."""

    data: xr.DataArray
    indexers: Indexers = field(default_factory=dict)
    refused: xr.Variable | None = None  # the cases whose partner covers another period
    end: xr.Variable | None = None  # of each case's period, in the forecast's calendar
    timed: tuple[Hashable, ...] = ()  # the dimensions of `data` that hold times or leads
    states_periods: bool = False  # whether both sides do, so that they are known to agree

    def values(self) -> xr.Variable:
        """The data on the cases, as float64."""
        values = take(self.data.variable, self.indexers)
        return values if self.refused is None else values.where(~self.refused)


def as_slice(positions: NDArray[np.intp]) -> NDArray[np.intp] | slice:
    """A run of positions as a slice, which copies nothing and lets dask read only what is wanted."""
    is_run = (np.diff(positions) == 1).all()
    return slice(int(positions[0]), int(positions[-1]) + 1) if is_run else positions


def take(values: xr.Variable, indexers: Indexers) -> xr.Variable:
    """Index one axis at a time, which dask does cheaply, and put NaN where a position is −1."""
    whole = {
        dim: xr.Variable(dim, np.arange(size)) for dim, size in values.sizes.items() if dim not in indexers
    }
    indexers = whole | indexers
    dims = [dim for name in values.dims for dim in indexers[name].dims]
    if len(set(dims)) < len(dims):
        raise InputError(
            f"Cannot match {values.dims} to the forecast: give each of issue time and lead its own dimension."
        )
    data = values.data
    for axis, name in enumerate(values.dims):
        flat = indexers[name].values.ravel()
        if not np.array_equal(flat, np.arange(data.shape[axis])):
            data = data[(slice(None),) * axis + (np.maximum(flat, 0),)]
    result = xr.Variable(dims, data.reshape([size for name in values.dims for size in indexers[name].shape]))
    result = result.astype(np.float64, copy=False)
    for indexer in indexers.values():
        if (indexer.values < 0).any():
            result = result.where(indexer >= 0)
    return result
