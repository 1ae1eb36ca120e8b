"""Which steps a forecast has undergone on its way from a centre's grid. A model repeats them."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import xarray as xr

from forecast_recal.errors import note
from forecast_recal.labelled.attributes import inherited
from forecast_recal.labelled.checks import check_values
from forecast_recal.labelled.labels import show_labels
from forecast_recal.labelled.time.cell_bounds import self_contained
from forecast_recal.labelled.variables import Data

_ATTRIBUTE = "forecast_recal_preparation"
# These parts of an encoding say how the old values were stored.
_STORAGE = ("dtype", "scale_factor", "add_offset", "_FillValue", "missing_value", "chunksizes", "chunks")


@dataclass(frozen=True)
class Preparation:
    """Each step is named after its function."""

    at_sites: str | None = None  # its method
    convert_units: bool = False
    deaccumulate: bool = False
    reset_every: float | None = None  # in seconds
    issued_at_origin: bool = False

    @classmethod
    def of(cls, data: xr.DataArray) -> "Preparation":
        return cls(**json.loads(data.attrs.get(_ATTRIBUTE, "{}")))

    @property
    def names(self) -> list[str]:
        return [name for name in ("at_sites", "convert_units", "deaccumulate") if getattr(self, name)]


def noted(result: xr.DataArray, given: xr.DataArray, **steps: Any) -> xr.DataArray:
    """The `result` of some steps, with a note of them, and of the files that `given` was read from."""
    done = asdict(replace(Preparation.of(given), **steps))
    result = result.assign_attrs(
        {_ATTRIBUTE: json.dumps({name: each for name, each in done.items() if each})}
    )
    result.encoding = {key: value for key, value in given.encoding.items() if key not in _STORAGE}
    return result


def each_variable(
    step: Callable[[xr.DataArray], xr.DataArray], data: Data, applies: Callable[[xr.DataArray], bool]
) -> Data:
    """Take a step with an array, or with the variables of a Dataset to which it `applies`."""
    if not isinstance(data, xr.Dataset):
        return step(check_values(data, "data"))
    whole = self_contained(data)
    chosen = [name for name, each in whole.items() if applies(each)] or list(whole)
    results = {name: step(check_values(whole[name], str(name))) for name in chosen}
    changed = {dim for name in chosen for dim in whole[name].dims if not _keeps(whole, results[name], dim)}
    rest = whole.drop_vars(chosen).drop_dims(changed, errors="ignore")
    if lost := [name for name in whole if name not in chosen and name not in rest]:
        note(f"The step does not apply to {show_labels(lost)}, which the result lacks. Keep them apart.")
    stale = {coordinate for each in results.values() for coordinate in each.coords}
    return xr.Dataset(
        {**rest.drop_vars(stale, errors="ignore").data_vars, **results}, attrs=inherited(data.attrs)
    )


def _keeps(whole: xr.Dataset, result: xr.DataArray, dim: Any) -> bool:
    return dim in result.dims and result[dim].variable.equals(whole[dim].variable)
