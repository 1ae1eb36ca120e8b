"""A result as a Dataset that follows the CF conventions, with the attributes that are still true of it."""

import datetime
import re
from collections.abc import Collection, Hashable, Mapping
from importlib.metadata import version
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal.errors import InputError
from forecast_recal.labelled import geography
from forecast_recal.labelled.attributes import FILE_ATTRS, inherited
from forecast_recal.labelled.labels import plain
from forecast_recal.labelled.missing import RANGE_ATTRS
from forecast_recal.labelled.roles import NAMES, STANDARD_NAMES, Dims, find_roles
from forecast_recal.labelled.time import cell_bounds, times

_Attrs = Mapping[Hashable, Any]

_PROGRAM = "forecast-recal"
WRITTEN = "forecast_recal_arrays"  # the attribute of a Zarr store that lists what `write` put there
# From CF's appendices A and K: the attributes that name other variables, or dimensions.
_NAMING = (
    *("bounds", "climatology", "grid_mapping", "ancillary_variables", "cell_measures", "formula_terms"),
    *("geometry", "node_coordinates", "node_count", "part_node_count", "interior_ring", "nodes", "mesh"),
    *("location_index_set", "compress", "sample_dimension", "instance_dimension", "quantization"),
)
_EXTERNAL = "external_variables"
# These say how the input was stored, or how far it reached. Readers would mask or rescale new values by them.
_OF_STORAGE = (
    *(*RANGE_ATTRS, "actual_range", "least_significant_digit", "stored_direction", "history"),
    *("coordinate_interpolation", "GRIB_missingValue", "GRIB_totalNumber"),
)
_OF_GRIB_GRID = re.compile(r"GRIB_(N[xyij]?|pl|numberOfPoints|grid.*|[ij][A-Z].*|.*In(Degrees|Metres))")
# A cell method may name these without a coordinate for them, since they are standard names.
_AXES = ("area", "latitude", "longitude", "height", "depth", "altitude", "air_pressure")
_CELL_METHOD = re.compile(r"((?:\w+: *)+)((?:\([^)]*\)|(?!\w+:)[^(])*)")


def as_dataset(data: xr.DataArray | xr.Dataset, dims: Dims) -> xr.Dataset:
    """A shallow copy with text for names, no stacked dimension, NumPy's types, and times in UTC."""
    if isinstance(data, xr.DataArray):
        unnamed = "value" if find_roles(data, dims).member is None else "forecast"
        data = data.to_dataset(name=unnamed if data.name is None or data.name in data.coords else data.name)
    stacked = [dim for dim in data.dims if isinstance(data.indexes.get(dim), pd.MultiIndex)]
    data = data.reset_index(stacked).rename({name: str(name) for name in data if not isinstance(name, str)})
    converted = {
        name: xr.Variable(variable.dims, plain(variable), variable.attrs)
        for name, variable in data.variables.items()
        if not isinstance(variable.dtype, np.dtype)
    }
    return data.assign(converted).copy()


def file_attrs(dataset: xr.Dataset) -> dict[Hashable, Any]:
    """Its own attributes, over the global ones of the files that its forecast came from."""
    variables = dataset.variables.values()
    carried = (each.encoding[FILE_ATTRS] for each in variables if FILE_ATTRS in each.encoding)
    return {**inherited(next(carried, {})), **dataset.attrs}


def as_cf(dataset: xr.Dataset, dims: Dims, history: str | None) -> xr.Dataset:
    """It changes the attributes of `dataset`, which must be a copy."""
    if slashed := [name for name in (*dataset.variables, *dataset.dims) if "/" in str(name)]:
        raise InputError(f"NetCDF and Zarr allow no slash in a name, as in {slashed[0]!r}. Rename it.")
    attrs = file_attrs(dataset)
    attrs.pop(WRITTEN, None)
    external = str(attrs.pop(_EXTERNAL, "")).split()
    attrs["history"] = _history([attrs, *(data.attrs for data in dataset.values())], history)
    for variable in dataset.variables.values():
        pointers = {key: variable.encoding[key] for key in _NAMING if key in variable.encoding}
        variable.attrs, variable.encoding = variable.attrs | pointers, {}
    _name_roles(dataset, dims)
    _name_places(dataset)
    dataset = _with_bounds(dataset)
    bounds = {cell_bounds.pointer(each, "bounds") for each in dataset.variables.values()}
    dataset = _with_grid_mapping(dataset, bounds)
    for name, variable in dataset.variables.items():
        variable.attrs = _still_true(variable.attrs, dataset, external)
        if name not in dataset.data_vars or name in bounds:
            variable.encoding["_FillValue"] = None
        if name in dataset.coords and variable.attrs.get("standard_name") in ("altitude", "height"):
            variable.attrs.setdefault("positive", "up")
        if name in bounds:
            variable.encoding["coordinates"] = None
        elif not variable.attrs.keys() & {"long_name", "standard_name", "grid_mapping_name"}:
            variable.attrs["long_name"] = str(name).replace("_", " ")
    measures = " ".join(str(each.attrs.get("cell_measures", "")) for each in dataset.values()).split()
    external = [name for name in external if name in measures and name not in dataset.variables]
    title = f"{', '.join(str(name) for name in dataset if name not in bounds)}, from {_PROGRAM}"
    own = {_EXTERNAL: " ".join(external) or None, "Conventions": "CF-1.11"}
    dataset.attrs = {"title": title} | _storable(attrs | own)
    return dataset


def _history(holders: list[_Attrs], action: str | None) -> str:
    """The lines that some attributes have, and a new one."""
    earlier = [str(each["history"]) for each in holders if "history" in each]
    now = datetime.datetime.now(datetime.UTC)
    line = f"{now:%Y-%m-%dT%H:%M:%SZ} {_PROGRAM} {version(_PROGRAM)}: {action or 'write'}"
    return "\n".join(dict.fromkeys([*earlier, line]))


def _name_roles(dataset: xr.Dataset, dims: Dims) -> None:
    roles = find_roles(dataset, dims)
    # Without a lead, `time` may as well be the valid time.
    member = None if roles.has_levels else roles.member
    named = {"member": member, "lead": roles.lead, "time": roles.time if roles.lead else None}
    if roles.lead in dataset.variables and str(roles.lead).lower() in NAMES["lead"]:
        lead = dataset[roles.lead]
        if lead.dtype.kind in "iuf" and (
            times.counts_months_from_one(lead.name) or lead.attrs.get("units") in (None, times.BUSINESS_DAYS)
        ):
            del named["lead"]  # CF's forecast_period is a duration, and its own name is enough.
    for role, label in named.items():
        if label is not None and label in dataset.variables:
            dataset.variables[label].attrs.setdefault("standard_name", STANDARD_NAMES[role])
    if member in dataset.variables and dataset[member].dtype.kind in "iuf":
        dataset.variables[member].attrs.setdefault("units", "1")


def _name_places(dataset: xr.Dataset) -> None:
    """A table's latitudes and longitudes come with no attributes, and CF knows them by their units."""
    for name, (kind, units) in zip(geography.find(dataset) or (), geography.UNITS.items(), strict=False):
        if name in dataset.coords and "units" not in dataset[name].attrs:
            dataset.variables[name].attrs |= {"standard_name": kind, "units": units}


def _with_bounds(dataset: xr.Dataset) -> xr.Dataset:
    """With the vertices of each coordinate as one variable, in its units."""
    kept = set()
    for name in list(dataset.coords):
        if name not in dataset.coords or not (names := cell_bounds.vertices(dataset, name)):
            continue
        parent, each = dataset.variables[name], [dataset.variables[vertex] for vertex in names]
        stem = names[0].removesuffix("_0")
        parent.attrs = {k: v for k, v in parent.attrs.items() if k not in ("bounds", cell_bounds.APART)}
        if any(set(vertex.dims) - set(parent.dims) for vertex in each):  # CF has no form for these.
            parent.attrs[cell_bounds.APART] = stem
            kept |= set(names)
            continue
        dim = "bnds" if len(names) == 2 else f"vertices_{len(names)}"
        stacked = np.stack([vertex.set_dims(parent.sizes).values for vertex in each], axis=-1)
        bounds = xr.Variable((*parent.dims, dim), stacked)
        if parent.dtype.kind in "mMO":
            bounds = _in_units_of(parent, bounds)
        parent.attrs["bounds"] = stem
        dataset = dataset.drop_vars(names).assign({stem: bounds})
    vertices = {name for name, each in dataset.coords.items() if cell_bounds.is_vertex(each)}
    return dataset.drop_vars(vertices.difference(kept))


def _in_units_of(parent: xr.Variable, bounds: xr.Variable) -> xr.Variable:
    """Bounds of times as plain numbers. It sets the encoding of the `parent` to match."""
    if parent.dtype.kind == "m":
        seconds = times.lead_numbers(xr.DataArray(bounds))[0]
        parent.encoding |= {"units": "hours", "dtype": "float64"}
        return seconds / times.HOUR
    seconds, calendar = times.to_numbers(bounds)
    parent.encoding |= {"units": times.EPOCH, "dtype": "float64"}
    if parent.dtype.kind == "M":
        parent.encoding["calendar"] = calendar
    return seconds


def _with_grid_mapping(dataset: xr.Dataset, bounds: Collection[Any]) -> xr.Dataset:
    """Scores have the grid of their forecast too. The mapping itself is no coordinate."""
    mappings = [name for name, each in dataset.coords.items() if "grid_mapping_name" in each.attrs]
    if len(mappings) == 1:
        spatial = {dim for dim in dataset.dims if _is_horizontal(dataset[dim])}
        for name, data in dataset.items():
            if spatial & set(data.dims) and name not in bounds:
                dataset.variables[name].attrs.setdefault("grid_mapping", mappings[0])
    for name in mappings:
        if name not in dataset.dims:
            dataset = dataset.reset_coords([name])
            dataset.variables[name].encoding["coordinates"] = None
    return dataset


def _is_horizontal(coordinate: xr.DataArray) -> bool:
    name = str(coordinate.attrs.get("standard_name", ""))
    return name.startswith(("projection_", "grid_l")) or coordinate.attrs.get("axis") in ("X", "Y")


def _still_true(attrs: _Attrs, dataset: xr.Dataset, external: list[str]) -> dict[Hashable, Any]:
    """Of one variable's attributes. Its cell measures may be `external`, which is in other files."""
    kept = {key: value for key, value in attrs.items() if not _is_of_storage(str(key))}
    present = {*dataset.variables, *dataset.dims}
    for key in kept.keys() & {*_NAMING, "coordinates"}:
        known = present.union(external) if key == "cell_measures" else present
        kept[key] = _without_absent(str(key), str(kept[key]), known)
    if "cell_methods" in kept:
        kept["cell_methods"] = _cell_methods(str(kept["cell_methods"]), present)
    if str(kept.get("standard_name")) == "unknown":  # From cfgrib; CF has no such name.
        del kept["standard_name"]
    if "GRIB_numberOfPoints" in kept and not _is_whole_grid(dataset, kept["GRIB_numberOfPoints"]):
        kept = {key: value for key, value in kept.items() if not _OF_GRIB_GRID.fullmatch(str(key))}
    return _storable(kept)


def _is_of_storage(key: str) -> bool:
    """Libraries and servers begin theirs with an underscore. A fill value stays among the values."""
    return key in _OF_STORAGE or (key.startswith("_") and key != "_FillValue")


def _without_absent(key: str, text: str, present: set[Hashable]) -> str | None:
    """Ancillary variables, coordinates and measures count one by one. Others need all that they name."""
    if key in ("ancillary_variables", "coordinates"):
        return " ".join(name for name in text.split() if name in present) or None
    terms = re.findall(r"(\w+): *(\S+)", text)
    if key == "cell_measures":
        return " ".join(f"{term}: {name}" for term, name in terms if name in present) or None
    named = [name for _, name in terms] if key == "formula_terms" else text.replace(":", " ").split()
    return text if present.issuperset(named) else None


def _cell_methods(text: str, present: set[Hashable]) -> str | None:
    """A method over times or members that are gone gets their standard name. Other such methods go."""
    standard = {name: STANDARD_NAMES["valid"] for role in NAMES for name in NAMES[role]}
    standard |= dict.fromkeys(NAMES["member"], STANDARD_NAMES["member"])
    known = present.union(_AXES, STANDARD_NAMES.values())
    entries = [(re.findall(r"\w+", names), method) for names, method in _CELL_METHOD.findall(text)]
    if all(known.issuperset(names) for names, _ in entries):
        return text
    kept = []
    for names, method in entries:
        renamed = [name if name in known else standard.get(name.lower()) for name in names]
        if prefix := "".join(f"{name}: " for name in dict.fromkeys(renamed) if name):
            kept.append(prefix + method.strip())
    return " ".join(kept) or None


def _is_whole_grid(dataset: xr.Dataset, points: int) -> bool:
    """A grid without latitudes, such as ICON's, has the dimension "values"."""
    dims = geography.spans(dataset) or ("values",)
    return prod(dataset.sizes.get(dim, 1) for dim in dims) == points


def _storable(attrs: _Attrs) -> dict[Hashable, Any]:
    return {
        str(key): value if np.asarray(value).dtype.kind in "iufU" else str(value)
        for key, value in attrs.items()
        if value is not None
    }
