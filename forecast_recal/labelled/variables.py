"""Datasets, handled variable by variable."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar, cast, overload

import xarray as xr

from forecast_recal.atomic import input_files
from forecast_recal.errors import InputError
from forecast_recal.labelled.attributes import inherited
from forecast_recal.labelled.quality_flags import QUALITY, has_quality, with_quality, without_quality
from forecast_recal.labelled.ragged import by_station
from forecast_recal.labelled.roles import Dims, find_roles
from forecast_recal.labelled.time.cell_bounds import self_contained

Data = TypeVar("Data", xr.DataArray, xr.Dataset)
Options = ParamSpec("Options")
First = TypeVar("First", contravariant=True)
Result = TypeVar("Result", covariant=True)

_DATA_ARGUMENTS = ("observation", "other", "b")


class VariableWise(Protocol[First, Options, Result]):
    """A function of a DataArray that gives a Dataset for a Dataset."""

    @overload
    def __call__(self, forecast: xr.Dataset, *args: Any, **kwargs: Any) -> xr.Dataset: ...
    @overload
    def __call__(self, forecast: First, *args: Options.args, **kwargs: Options.kwargs) -> Result: ...


def has_variables(data: Any) -> bool:
    """Whether `data` is a Dataset, or the distributions of one."""
    return not isinstance(data, xr.DataArray) and hasattr(data, "data_vars")


def ensemble_variables(forecast: Any, dims: Dims = None) -> list[Hashable]:
    """The variables that have members; all of them if none has, so that the usual error follows."""
    if not isinstance(forecast, xr.Dataset):
        return list(forecast.data_vars)
    member = find_roles(forecast, dims).member
    if not forecast.data_vars:
        raise InputError("The forecast Dataset has no variables.")
    return [name for name, data in forecast.items() if member in data.dims] or list(forecast.data_vars)


def split_variables(forecast: Any, dims: Dims = None) -> dict[Any, Any]:
    """The `ensemble_variables` of a Dataset by name, or anything else under its own."""
    if not isinstance(forecast, xr.Dataset):
        return {getattr(forecast, "name", None): forecast}
    return {name: forecast[name] for name in ensemble_variables(forecast, dims)}


def pick(data: Any, name: Hashable, what: str, *, alone: bool) -> Any:
    """The part of `data` that goes with the forecast variable `name`, which may be the only one."""
    if has_variables(data):
        data = self_contained(data)
        if isinstance(data, xr.Dataset):
            data = by_station(data, None, f"The {what}", name)
        if name in data.data_vars:
            return data[name]
        if alone and len(data.data_vars) == 1:
            return next(iter(data.data_vars.values()))
        raise InputError(
            f"The {what} has the variables {list(data.data_vars)}. Select one."
            if name is None
            else f"The {what} has no variable {name!r}, only {list(data.data_vars)}. Select or rename one."
        )
    if isinstance(data, xr.DataArray) and not alone:
        raise InputError(
            f"The forecast has several variables, so the {what} must be a Dataset with their names."
        )
    return data


def merge_variables(results: Mapping[Any, xr.DataArray]) -> xr.Dataset:
    """Results by variable as one Dataset. Each has its own ``recalibrated``, and all share ``quality``."""
    flags = [data[QUALITY].variable for data in results.values() if has_quality(data)]
    results = {name: without_quality(data) for name, data in results.items()}
    if len(results) > 1:
        results = {
            name: data.rename(recalibrated=f"{name}_recalibrated") if "recalibrated" in data.coords else data
            for name, data in results.items()
        }
    merged = xr.Dataset(results)
    return with_quality(merged, flags) if flags else merged


def packed_like(forecast: Data, results: Mapping[Any, xr.DataArray]) -> Data:
    """The results for the `split_variables` of a forecast, as an array or a Dataset as that is."""
    if isinstance(forecast, xr.DataArray):
        return results[forecast.name]
    return merge_variables(results).assign_attrs(inherited(forecast.attrs))


def stack_variables(results: Mapping[Hashable, Any]) -> xr.Dataset:
    """DataArrays become the variables of a Dataset; Datasets are stacked along `variable`."""
    if all(isinstance(result, xr.DataArray) for result in results.values()):
        return merge_variables(results)
    parts = [result.expand_dims(variable=[name]) for name, result in results.items()]
    stacked: xr.Dataset = xr.concat(
        parts, "variable", join="outer", coords="different", compat="equals", combine_attrs="drop_conflicts"
    )
    return stacked


def by_variable(
    function: Callable[Concatenate[First, Options], Result],
) -> VariableWise[First, Options, Result]:
    """Let a function whose first argument is a forecast take Datasets."""
    signature = inspect.signature(function)
    first = next(iter(signature.parameters))
    call = cast(Callable[..., Any], function)

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        forecast = given[first]

        def one(data: Any, name: Hashable, alone: bool) -> Any:
            picked = {
                key: pick(given[key], name, key, alone=alone) for key in _DATA_ARGUMENTS if key in given
            }
            return call(**{**given, first: data, **picked})

        if not has_variables(forecast):
            result = one(forecast, getattr(forecast, "name", None), True)
        else:
            forecast = self_contained(forecast)
            variables = ensemble_variables(forecast, given.get("dims"))
            result = stack_variables(
                {name: one(forecast[name], name, len(variables) == 1) for name in variables}
            )
        if isinstance(result, xr.DataArray | xr.Dataset) and (files := input_files(*given.values())):
            result.encoding["input_files"] = files  # So that `write` does not replace them.
        return result

    return cast(VariableWise[First, Options, Result], wrapper)
