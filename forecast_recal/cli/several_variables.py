"""Which variables a command works on, and joining them in one Dataset."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from typing import Any, TypeVar

import click
import xarray as xr

import forecast_recal as fr
from forecast_recal.cli.inputs import Inputs, asks_for_name, first_format
from forecast_recal.cli.options import split_commas
from forecast_recal.errors import InputError
from forecast_recal.io import paths
from forecast_recal.labelled.roles import Dims, find_roles
from forecast_recal.labelled.time import cell_bounds, periods

_Read = TypeVar("_Read")


def read_each(
    read: Callable[[Inputs], _Read], inputs: Inputs, forecast: str, expected: Sequence[str] = ()
) -> dict[str, _Read]:
    """By name, what `read` gives with the inputs of each variable. A single variable may have the name "".

    The variables are those of ``--forecast-var``. Without it, a file that leaves a choice gives all that
    have members, and a table gives the `expected` ones.
    """
    if inputs.forecast_vars:
        return _read_named(read, _with_commas_split(inputs, forecast))
    try:
        return _read_named(read, inputs)
    except InputError as error:
        names = (inputs.ensemble_names(forecast) or expected) if asks_for_name(error) else ()
        if len(names) == 1:
            return {"": read(replace(inputs, usual_name=names[0]))}
        if not names or len(inputs.observation_vars) == 1:
            raise
    try:
        return _read_named(read, replace(inputs, forecast_vars=tuple(names)))
    except InputError as error:
        advice = f" The variables are {', '.join(names)}. Choose among them with --forecast-var."
        raise InputError(*error.phrases, advice) from None


def read_for(
    model: "fr.Model", read: Callable[[Inputs], _Read], inputs: Inputs, forecast: str
) -> dict[str, _Read]:
    """Likewise, but without ``--forecast-var`` the variables are the model's."""
    if len(model.variables) == 1 and not inputs.forecast_vars:
        return _read_named(read, replace(inputs, usual_name=model.variables[0]))
    names = inputs.forecast_vars or tuple(map(str, model.variables))
    return read_each(read, replace(inputs, forecast_vars=names), forecast)


def _read_named(read: Callable[[Inputs], _Read], inputs: Inputs) -> dict[str, _Read]:
    names = inputs.forecast_vars
    observed = inputs.observation_vars or names
    if len(set(names)) < len(names):
        raise click.UsageError("--forecast-var names a variable twice.")
    if len(names) <= 1 and len(observed) <= 1:
        return {"": read(replace(inputs, usual_name=names[0]) if names else inputs)}
    if len(observed) != len(names):
        raise click.UsageError("Give one --observation-var for each --forecast-var, in the same order.")
    return {
        name: read(replace(inputs, forecast_vars=(name,), observation_vars=(partner,)))
        for name, partner in zip(names, observed, strict=True)
    }


def _with_commas_split(inputs: Inputs, forecast: str) -> Inputs:
    """Commas part variables, but in a table they join the columns of one variable's members."""
    names, observed = (tuple(split_commas(each)) for each in (inputs.forecast_vars, inputs.observation_vars))
    if names == inputs.forecast_vars or first_format(forecast) in paths.TABLES:
        return inputs
    return replace(inputs, forecast_vars=names, observation_vars=observed)


def joined(arrays: Mapping[str, xr.DataArray], dims: Dims) -> Any:
    """The one array, or a Dataset of several. That lacks the heights and levels in which they differ."""
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    levels = [name for name in unshared_labels(arrays.values()) if _is_level(name, arrays.values())]
    arrays = {name: data.drop_vars(levels, errors="ignore") for name, data in arrays.items()}
    try:
        return _with_own_periods(xr.Dataset(arrays), arrays, dims)
    except ValueError as error:
        cause = str(error).split(". ")[0]
        raise InputError(f"Cannot join {', '.join(arrays)}: {cause}. Take them one at a time.") from error


def joined_pairs(pairs: Mapping[str, tuple[xr.DataArray, xr.DataArray]], dims: Dims) -> tuple[Any, Any]:
    """Likewise for each variable's forecast and observation."""
    forecast = joined({name: pair[0] for name, pair in pairs.items()}, dims)
    observation = joined({name: pair[1] for name, pair in pairs.items()}, dims)
    return forecast, observation


def unshared_labels(parts: Collection[xr.DataArray] | Collection[xr.Dataset]) -> set[Hashable]:
    """The coordinates, apart from dimensions, that some parts lack or have with other values."""
    unshared = set()
    for part, other in permutations([each.coords.variables for each in parts], 2):
        for name, label in part.items():
            if name not in label.dims and not (name in other and label.equals(other[name])):
                unshared.add(name)
    return unshared


def _is_level(name: Hashable, arrays: Collection[xr.DataArray]) -> bool:
    labels = [data[name] for data in arrays if name in data.coords]
    return all(label.ndim == 0 and label.dtype.kind in "fiu" for label in labels)


def _with_own_periods(dataset: xr.Dataset, arrays: Mapping[str, xr.DataArray], dims: Dims) -> xr.Dataset:
    """A Dataset's times have one set of bounds, so a variable that had none must say that it is instants."""
    roles = {name: find_roles(data, dims) for name, data in arrays.items()}
    bounded = [name for name, data in arrays.items() if periods.has_bounds(data, roles[name])]
    if not bounded:
        return dataset
    for name, label in arrays[bounded[0]].coords.items():
        if stem := cell_bounds.pointer(label, "bounds"):
            dataset = dataset.assign_coords({name: dataset[name].assign_attrs(bounds=stem).variable})
    for name in arrays.keys() - bounded:
        statistic = periods.statistic(arrays[name], roles[name])
        if statistic is None:
            methods = f"{dataset[name].attrs.get('cell_methods', '')} time: {periods.POINT}"
            dataset[name] = dataset[name].assign_attrs(cell_methods=methods.strip())
        elif statistic != periods.POINT:
            raise ValueError(f"{bounded[0]} states its periods, and {name} does not")
    return dataset
