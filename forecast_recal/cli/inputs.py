"""The files that a command reads, opened as its options say."""

import glob
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import click
import xarray as xr

import forecast_recal as fr
from forecast_recal.errors import InputError, note
from forecast_recal.execution.chunking import in_blocks
from forecast_recal.io import paths, reading
from forecast_recal.io.joining import whole_dims
from forecast_recal.io.read_options import ReadOptions, Where
from forecast_recal.io.tables.columns import variable_argument
from forecast_recal.labelled.pairing import pairs
from forecast_recal.labelled.pairing.selection import issued_since
from forecast_recal.labelled.pairing.time_matching import MatchRules
from forecast_recal.labelled.prepare import repeating
from forecast_recal.labelled.prepare.preparation import Preparation
from forecast_recal.labelled.time import durations
from forecast_recal.labelled.variables import pick

Preparer = Callable[[xr.DataArray], xr.DataArray]

_SOURCE = re.compile(r",(\w[\w.-]*)=")
_CLUSTER_BLOCKS = 64  # of a forecast in memory: several for each worker of a usual cluster


@dataclass(frozen=True)
class Inputs(ReadOptions):
    """Each field but the last holds the option of its name. `read_each` gives one for each variable.

    Attributes:
        usual_name: The variable to take from a file that leaves a choice, if no option names one.
    """

    since: str | None = None
    forecast_vars: tuple[str, ...] = ()
    observation_vars: tuple[str, ...] = ()
    observation_shift: str | None = None
    observation_encoding: str | None = None
    observation_where: Where = None
    covariates: tuple[str, ...] = ()
    covariates_where: Where = None
    capacity: str | float | None = None
    at_sites: bool = False
    nearest: bool = False
    convert_units: bool = False
    deaccumulate: bool = False
    reset_every: str | None = None
    scheduler: str | None = None
    usual_name: str | None = None

    @property
    def preparation(self) -> Preparation:
        method = "linear" if self.at_sites else None
        reset = None if self.reset_every is None else durations.fixed(self.reset_every, "reset_every")
        deaccumulate = self.deaccumulate or reset is not None
        return Preparation("nearest" if self.nearest else method, self.convert_units, deaccumulate, reset)

    def preparer(self, observed: xr.DataArray) -> Preparer:
        """A function that takes the steps which a forecast still needs to match the observations."""
        units = observed.attrs.get("units")
        return partial(repeating.repeat, self.preparation, sites=observed, units=units, dims=self.dims)

    def forecast(self, argument: str, prepare: Preparer) -> xr.DataArray:
        """The forecast in a file, folder or pattern, or of several sources. Each is prepared by itself."""
        named = _sources(argument)
        if len(dict(named)) < len(named):
            raise click.UsageError(f"{argument!r} names a source twice.")
        opened = {name: prepare(self._source(path)) for name, path in named or [("", argument)]}
        return self.for_work(fr.combine(opened, dims=self.dims) if named else opened[""])

    def for_work(self, forecast: xr.DataArray) -> xr.DataArray:
        """From ``--since`` on, and in blocks for any cluster, since only dask arrays go there."""
        if self.since is not None:
            forecast = issued_since(forecast, self.since, self.dims)
        if self.scheduler is not None:
            most = max(forecast.size // _CLUSTER_BLOCKS, 1)
            forecast = in_blocks(forecast, forecast, whole_dims(forecast, self.dims), most)
        return forecast

    def models(self, argument: str) -> dict[str, xr.DataArray]:
        """Those of a cross-validation table of several: all, unless some are named."""
        return {} if _sources(argument) else reading.read_models(argument, self.forecast_vars, self)

    def ensemble_names(self, argument: str) -> list[str]:
        """The variables with members, in the first source."""
        path = paths_in(argument)[0]
        return reading.ensemble_names(path, self._for_source(path))

    def observation(self, path: str) -> xr.DataArray:
        """The observations, moved by ``--observation-shift``."""
        encoding, shift = self.observation_encoding or self.encoding, self.observation_shift
        own = replace(self, where=self.observation_where, encoding=encoding, issue_time=None)
        data = own._variable(path, "observation", self.observation_vars)
        return data if shift is None else durations.shifted(data, shift, self.dims)

    def context(self) -> dict[str, Any]:
        """The keywords that `fit`, `update`, `predict` and `distribution` share."""
        covariates = self._covariates(self.covariates, self.covariates_where) if self.covariates else None
        capacity: Any = self.capacity
        if isinstance(capacity, str):
            capacity = pick(self._covariates(capacity, None), "capacity", "capacity", alone=True)
        return {"covariates": covariates, "capacity": capacity, "dims": self.dims}

    def weights(self, path: str) -> Any:
        return pick(self._covariates(path, self.covariates_where), "weight", "weights' file", alone=True)

    def note_unmatched(self, forecast: xr.DataArray, other: xr.DataArray, rules: MatchRules) -> None:
        """Say how many sites and times find no partner."""
        with suppress(InputError):  # The work itself raises it.
            for line in pairs.describe_unmatched(forecast, other, self.dims, rules):
                note(line)

    def _covariates(self, given: paths.Paths, where: Where) -> xr.Dataset:
        return reading.read_covariates(given, replace(self, where=where, issue_time=None))

    def _source(self, path: str) -> xr.DataArray:
        return self._for_source(path)._variable(path, "forecast", self.forecast_vars)

    def _for_source(self, path: str) -> "Inputs":
        """A raw GRIB file is often scored beside a result in NetCDF, which has nothing to choose among."""
        if self.where is None or first_format(path) not in paths.ARRAYS:
            return self
        note(f"--where does not apply to {path}, which is no table or GRIB file.")
        return replace(self, where=None)

    def _variable(self, path: str, side: str, names: tuple[str, ...]) -> xr.DataArray:
        """The one that is named, or else the file's obvious one, or else the usual one."""
        try:
            return reading.read_variable(path, side, names[0] if names else None, self)
        except InputError as error:
            if not names and self.usual_name is not None and asks_for_name(error):
                with suppress(InputError):  # The first error says what to do.
                    return reading.read_variable(path, side, self.usual_name, self)
            raise


def asks_for_name(error: InputError) -> bool:
    """Whether the error is that a file has several variables to choose from."""
    return any(variable_argument(side) in error.phrases for side in ("forecast", "observation"))


def _sources(argument: str) -> list[tuple[str, str]]:
    """The names and paths in ``ecmwf=a.nc,icon=b.nc``; none if the argument is itself a path or pattern."""
    if not _SOURCE.match(f",{argument}") or os.path.exists(argument) or glob.glob(argument):
        return []
    parts = _SOURCE.split(f",{argument}")
    return list(zip(parts[1::2], parts[2::2], strict=True))


def paths_in(argument: str) -> list[str]:
    """Those of the sources, or else the argument itself."""
    return [path for _, path in _sources(argument)] or [argument]


def first_format(argument: str) -> str:
    """That of the first file of its first source."""
    return paths.format_of(paths.expand(paths_in(argument)[0])[0])
