"""Which variables a command works on, and joining them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import click
import xarray as xr

import forecast_recal as fr
from forecast_recal.cli.inputs import Inputs, asks_for_name
from forecast_recal.cli.sources import paths_in
from forecast_recal.errors import InputError
from forecast_recal.io import paths
from forecast_recal.io.arrays.grib import open_grib
from forecast_recal.io.arrays.netcdf_zarr import open_arrays, set_aside_metadata
from forecast_recal.labelled.roles import find_roles

Read = TypeVar("Read")


def read_each(
    read: Callable[[Inputs], Read], inputs: Inputs, forecast: str, expected: Sequence[str] = ()
) -> dict[str, Read]:
    """By name, what `read` gives with the inputs of each variable. A single variable may have the name "".

    The variables are those of ``--forecast-var``. Without it, a file that leaves a choice gives all that
    have members, and a table gives the `expected` ones.
    """
    if inputs.forecast_vars:
        return _read_named(read, _with_commas_split(inputs, forecast))
    try:
        return _read_named(read, inputs)
    except InputError as error:
        names = (_with_members(forecast, inputs) or expected) if asks_for_name(error) else ()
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
    model: "fr.Model", read: Callable[[Inputs], Read], inputs: Inputs, forecast: str
) -> dict[str, Read]:
    """Likewise, but without ``--forecast-var`` the variables are the model's."""
    if len(model.variables) == 1 and not inputs.forecast_vars:
        return _read_named(read, replace(inputs, usual_name=model.variables[0]))
    names = inputs.forecast_vars or tuple(map(str, model.variables))
    return read_each(read, replace(inputs, forecast_vars=names), forecast)


def _read_named(read: Callable[[Inputs], Read], inputs: Inputs) -> dict[str, Read]:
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
    if "," not in "".join(inputs.forecast_vars) or paths.format_of(_files(forecast)[0]) in paths.TABLES:
        return inputs
    names = tuple(part for each in inputs.forecast_vars for part in each.split(","))
    observed = tuple(part for each in inputs.observation_vars for part in each.split(","))
    return replace(inputs, forecast_vars=names, observation_vars=observed)


def _files(forecast: str) -> list[Path]:
    """Those of its first source."""
    return paths.expand(paths_in(forecast)[0])


def _with_members(forecast: str, inputs: Inputs) -> list[str]:
    """The names of the ensembles in NetCDF, Zarr or GRIB files."""
    datasets = []
    for file in _files(forecast):
        kind = paths.format_of(file)
        if kind == "GRIB":
            datasets += open_grib(file, None, inputs.where or {})
        elif kind not in paths.TABLES:
            with open_arrays(file, kind) as opened:
                datasets.append(set_aside_metadata(opened, keep_text=False))
    arrays = [data for dataset in datasets for data in dataset.values()]
    names = [str(data.name) for data in arrays if find_roles(data, inputs.dims).member in data.dims]
    return list(dict.fromkeys(names))


def joined(arrays: Mapping[str, xr.DataArray]) -> Any:
    """The one array, or a Dataset of several. That lacks the heights and levels in which they differ."""
    if len(arrays) == 1:
        return next(iter(arrays.values()))
    first: dict[Hashable, xr.Variable] = {}
    differing = set()
    for data in arrays.values():
        for name, label in data.coords.variables.items():
            is_level = label.ndim == 0 and label.dtype.kind in "fiu"
            if is_level and not first.setdefault(name, label).equals(label):
                differing.add(name)
    try:
        return xr.Dataset({name: data.drop_vars(differing, errors="ignore") for name, data in arrays.items()})
    except ValueError as error:
        cause = str(error).split(". ")[0]
        raise InputError(f"Cannot join {', '.join(arrays)}: {cause}. Take them one at a time.") from error


def joined_pairs(pairs: Mapping[str, tuple[xr.DataArray, xr.DataArray]]) -> tuple[Any, Any]:
    """Likewise for each variable's forecast and observation."""
    forecast = joined({name: pair[0] for name, pair in pairs.items()})
    observation = joined({name: pair[1] for name, pair in pairs.items()})
    return forecast, observation
