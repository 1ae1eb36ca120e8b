"""CF's time series in which each station has times of its own (section 9.3), laid out by station and time."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from forecast_recal import limits
from forecast_recal.errors import InputError
from forecast_recal.labelled import labels
from forecast_recal.labelled.roles import Dims, find_roles
from forecast_recal.labelled.time import cell_bounds

_COUNTS, _INDEX = "sample_dimension", "instance_dimension"  # the attributes that link samples to stations
_STATION = "station"


def by_station(dataset: xr.Dataset, dims: Dims, what: str, wanted: Hashable = None) -> xr.Dataset:
    """Such series over all their times, with NaN in the gaps. Any other Dataset is left alone.

    The values are read at once, as their times must be. So only the `wanted` variable is, if there is one.
    """
    variables = dataset.variables
    links = [name for name, each in variables.items() if each.attrs.keys() & {_COUNTS, _INDEX}]
    ids = [name for name, each in variables.items() if each.attrs.get("cf_role") == "timeseries_id"]
    if not links and not any(variables[name].ndim == 1 for name in ids):
        return dataset
    roles = find_roles(dataset, dims)
    time = next((name for name in (roles.valid, roles.time) if name and dataset[name].ndim), None)
    along = () if time is None else variables[time].dims
    if links:
        station, numbers = _linked(dataset, links, along, what)
    elif roles.lead is not None or variables[ids[0]].ndim != 1 or variables[ids[0]].dims[0] not in along:
        return dataset
    elif len(along) > 1:  # Each station has a row of times.
        station = variables[ids[0]].dims[0]
        numbers = xr.Variable(station, np.arange(dataset.sizes[station]))
    else:  # Each sample names its station.
        numbers, names = pd.factorize(labels.unpadded(variables[ids[0]].values))
        if len(names) < 2:
            return dataset
        station = ids[0] if _STATION in (*variables, *dataset.dims) else _STATION
        numbers, attrs = xr.Variable(along, numbers), variables[ids[0]].attrs
        dataset = dataset.drop_vars([ids[0]]).assign_coords({ids[0]: (station, names, attrs)})
    dataset = dataset.drop_vars(links).set_coords(ids)
    if station not in dataset.coords and ids and dataset[ids[0]].dims == (station,):
        dataset = dataset.assign_coords({station: labels.unpadded(dataset[ids[0]].values)})
    places = [name for name in dataset if labels.is_place(name)]
    dataset = dataset.set_coords([name for name in places if name != wanted])
    if wanted in dataset.data_vars:
        others = [name for name, each in dataset.items() if name != wanted and set(along) <= set(each.dims)]
        dataset = dataset.drop_vars(others)
    return _laid_out(dataset, station, str(time), numbers, what)


def _linked(
    dataset: xr.Dataset, links: list[Hashable], along: tuple[Hashable, ...], what: str
) -> tuple[Hashable, xr.Variable]:
    """The dimension of the stations, and the number of each sample's station; −1 for an unused one."""
    link, feature = dataset.variables[links[0]], str(dataset.attrs.get("featureType", "timeSeries"))
    has_counts = _COUNTS in link.attrs
    station = link.dims[0] if has_counts else link.attrs[_INDEX]
    sample = link.attrs[_COUNTS] if has_counts else link.dims[0]
    if feature.lower() != "timeseries" or len(links) > 1 or along != (sample,):
        raise InputError(
            f"{what} is a CF ragged array of the featureType {feature}. Only plain time series are read in "
            "that form. Save it with one dimension of sites, and one of times."
        )
    if has_counts:
        counts = link.fillna(0).values.clip(0).astype(int)
        unused = dataset.sizes[sample] - counts.sum()
        is_sound = unused >= 0
        numbers = np.repeat([*range(len(counts)), -1], [*counts, unused]) if is_sound else counts
    else:
        numbers = link.fillna(-1).values.astype(int)
        is_sound = numbers.max(initial=-1) < dataset.sizes.get(station, np.inf)
    if not is_sound:
        raise InputError(f"{what} is a CF ragged array whose {links[0]!r} points past its end. Correct that.")
    return station, xr.Variable(sample, numbers)


def _laid_out(
    dataset: xr.Dataset, station: Hashable, time: str, numbers: xr.Variable, what: str
) -> xr.Dataset:
    stamps = dataset.variables[time].to_base_variable()
    numbers_of_all, stamps_of_all = numbers.set_dims(stamps.sizes).values.ravel(), stamps.values.ravel()
    used = np.flatnonzero((numbers_of_all >= 0) & pd.notna(stamps_of_all))
    if station in dataset.coords:  # Those without samples may have no label yet.
        row, stations = pd.factorize(numbers_of_all[used], sort=True)
    else:
        row = numbers_of_all[used]
        stations = np.arange(dataset.sizes.get(station, row.max(initial=-1) + 1))
    column, axis = pd.factorize(stamps_of_all[used], sort=True)
    limits.refuse_sparse({station: len(stations), time: len(axis)}, len(used), what)
    samples = np.full((len(stations), len(axis)), -1)
    samples[row, column] = used
    if (repeats := np.flatnonzero(samples[row, column] != used)).size:
        label = dataset[station].values if station in dataset.coords else stations
        raise InputError(
            f"{what} has ragged time series, in which {station} "
            f"{labels.show_label(label[stations[row[repeats[0]]]])} has the time "
            f"{labels.show_label(axis[column[repeats[0]]])} twice. Keep one value for each station and time."
        )
    spread = {
        name: _gathered(each.to_base_variable(), stamps.dims, xr.Variable((station, time), samples))
        for name, each in dataset.variables.items()
        if name != time and set(stamps.dims) <= set(each.dims)
    }
    rest = dataset.drop_dims(set(stamps.dims) - {station}).isel({station: stations}, missing_dims="ignore")
    coords = {name: _narrowed(each) for name, each in spread.items() if name in dataset.coords}
    coords[time] = xr.Variable(time, axis, stamps.attrs)
    return rest.assign_coords(coords).assign({name: spread[name] for name in spread if name not in coords})


def _gathered(variable: xr.Variable, along: tuple[Hashable, ...], samples: xr.Variable) -> xr.Variable:
    """At the `samples`, which count along some of its dimensions, and are −1 for none."""
    others = [dim for dim in variable.dims if dim not in along]
    values: NDArray[Any] = variable.compute().transpose(*along, *others).values
    values = values.reshape(-1, *values.shape[len(along) :])[samples.values]
    values = values.astype(np.float32) if values.dtype.kind == "b" else values
    gathered = xr.Variable([*samples.dims, *others], values).where(samples >= 0)
    return xr.Variable(gathered.dims, gathered.data, variable.attrs, variable.encoding)


def _narrowed(coordinate: xr.Variable) -> xr.Variable:
    """Where that loses nothing, bounds of times lie along the times alone, and places along the stations."""
    station, time = coordinate.dims[:2]
    dropped, kept = (station, time) if cell_bounds.is_vertex(coordinate) else (time, station)
    is_known = coordinate.notnull()
    places = xr.Variable(kept, np.arange(coordinate.sizes[kept]))
    first = coordinate.isel({dropped: is_known.argmax(dropped), kept: places})
    return first if ((coordinate == first) | ~is_known).all() else coordinate
