"""The attributes that a file gets: as text and numbers, and only as far as they are still true."""

import re
from collections.abc import Hashable, Mapping
from math import prod
from typing import Any

import numpy as np
import xarray as xr

from forecast_recal.labelled import geography
from forecast_recal.labelled.missing import RANGE_ATTRS
from forecast_recal.labelled.roles import NAMES, STANDARD_NAMES

Attrs = Mapping[Hashable, Any]

# From CF's appendices A and K: the attributes that name other variables, or dimensions.
NAMING = (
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
_AXES = (
    "area",
    "latitude",
    "longitude",
    "height",
    "depth",
    "altitude",
    "air_pressure",
    *STANDARD_NAMES.values(),
)
_CELL_METHOD = re.compile(r"((?:\w+: *)+)((?:\([^)]*\)|(?!\w+:)[^(])*)")


def of_file(attrs: Attrs, dataset: xr.Dataset) -> dict[Hashable, Any]:
    """The global ones. Call it once the variables have theirs."""
    measures = " ".join(str(each.attrs.get("cell_measures", "")) for each in dataset.values()).split()
    external = [name for name in _external(attrs) if name in measures and name not in dataset.variables]
    return _storable({**attrs, _EXTERNAL: " ".join(external) or None})


def of_variable(attrs: Attrs, dataset: xr.Dataset, file_attrs: Attrs) -> dict[Hashable, Any]:
    """Those of one variable of the `dataset`."""
    kept = {key: value for key, value in attrs.items() if not _is_of_storage(str(key))}
    present = {*dataset.variables, *dataset.dims}
    for key in kept.keys() & {*NAMING, "coordinates"}:
        known = present | set(_external(file_attrs)) if key == "cell_measures" else present
        kept[key] = _without_absent(str(key), str(kept[key]), known)
    if "cell_methods" in kept:
        kept["cell_methods"] = _cell_methods(str(kept["cell_methods"]), present)
    if str(kept.get("standard_name")) == "unknown":  # From cfgrib; CF has no such name.
        del kept["standard_name"]
    if "GRIB_numberOfPoints" in kept and not _is_whole_grid(dataset, kept["GRIB_numberOfPoints"]):
        kept = {key: value for key, value in kept.items() if not _OF_GRIB_GRID.fullmatch(str(key))}
    return _storable(kept)


def _external(file_attrs: Attrs) -> list[str]:
    return str(file_attrs.get(_EXTERNAL, "")).split()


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
    standard = {
        name: STANDARD_NAMES["member" if role == "member" else "valid"]
        for role in NAMES
        for name in NAMES[role]
    }
    known = present.union(_AXES)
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


def _storable(attrs: Attrs) -> dict[Hashable, Any]:
    return {
        str(key): value if np.asarray(value).dtype.kind in "iufU" else str(value)
        for key, value in attrs.items()
        if value is not None
    }
