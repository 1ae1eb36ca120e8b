"""JOINED

The options for reading files, and the inputs that they describe.

The flags that bring a centre's grid to the observations' sites, units and periods.

What the commands say of their inputs before the work begins.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import click
import xarray as xr

import forecast_recal as fr
from forecast_recal.atomic import check_target
from forecast_recal.cli.options import Command, gathered, named_sources, numbers, paths_in
from forecast_recal.errors import InputError, note
from forecast_recal.execution.chunking import in_blocks
from forecast_recal.io import paths, reading, writing
from forecast_recal.io.joining import whole_dims
from forecast_recal.io.read_options import ReadOptions, Where, check_codes
from forecast_recal.io.tables.columns import variable_argument
from forecast_recal.labelled.pairing import pairs
from forecast_recal.labelled.pairing.selection import issued_since
from forecast_recal.labelled.pairing.time_matching import MatchRules
from forecast_recal.labelled.prepare import repeating
from forecast_recal.labelled.prepare.preparation import Preparation
from forecast_recal.labelled.roles import NAMES, Dims, find_roles
from forecast_recal.labelled.time import durations
from forecast_recal.labelled.time.durations import shifted
from forecast_recal.labelled.variables import pick

Preparer = Callable[[xr.DataArray], xr.DataArray]

_CLUSTER_BLOCKS = 64  # of a forecast in memory: several for each worker of a usual cluster


@dataclass(frozen=True)
class Inputs:
    """Opens files as the options of `input_options` say. `variables.read_each` gives one for each variable.

    Attributes:
        usual_name: The variable to take from a file that leaves a choice, if no option names one.
    """

    forecast_vars: tuple[str, ...] = ()
    observation_vars: tuple[str, ...] = ()
    observation_shift: str | None = None
    fill: float | None = None
    since: str | None = None
    dims: dict[str, str] | None = None
    lead_units: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    na_values: list[float] | None = None
    table_timezone: str | None = None
    encoding: str | None = None
    observation_encoding: str | None = None
    issue_time: str | None = None
    where: Where = None
    observation_where: Where = None
    covariates_where: Where = None
    usual_name: str | None = None

    @property
    def _read_options(self) -> dict[str, Any]:
        names = ("dims", "lead_units", "date_format", "decimal", "encoding", "na_values")
        return {name: getattr(self, name) for name in names} | {"timezone": self.table_timezone}

    def covariates(self, paths: tuple[str, ...]) -> xr.Dataset | None:
        """The covariates in any number of files."""
        if not paths:
            return None
        return reading.open_covariates(paths, where=self.covariates_where, **self._read_options)

    def capacity(self, given: str | None) -> xr.DataArray | float | None:
        """A number, or the one variable of a file."""
        if given is None:
            return None
        if re.fullmatch(r"\d+(\.\d*)?", given):
            return float(given)
        found = reading.open_covariates(given, **self._read_options)
        return pick(found, "capacity", "capacity", alone=True)  # type: ignore[no-any-return]

    def forecast(self, argument: str, prepare: Preparer | None = None) -> xr.DataArray:
        """The forecast in a file, folder or pattern, or of several sources, from ``--since`` on."""
        named = named_sources(argument)
        opened = {name: self._source(path) for name, path in (named or {"": argument}).items()}
        if prepare is not None:  # Each source may have its own grid and units.
            opened = {name: prepare(each) for name, each in opened.items()}
        data = fr.combine(opened, dims=self.dims) if named else opened[""]
        data = data if self.since is None else issued_since(data, self.since, self.dims)
        context = click.get_current_context(silent=True)
        if context and context.params.get("scheduler"):
            most = max(data.size // _CLUSTER_BLOCKS, 1)  # Only dask arrays go to the cluster.
            data = in_blocks(data, data, whole_dims(data, self.dims), most)
        return data

    def models(self, argument: str) -> list[str]:
        """Those of a cross-validation table."""
        if named_sources(argument):
            return []
        options: dict[str, Any] = self._read_options | {"where": self.where}
        options["missing_codes"] = check_codes(options.pop("na_values"))
        return reading.models_in(argument, ReadOptions(**options))

    def observation(self, path: str) -> xr.DataArray:
        """The observations, moved by ``--observation-shift``."""
        encoding = self.observation_encoding or self.encoding
        options: dict[str, Any] = self._read_options | {"encoding": encoding, "fill": self.fill}
        read = partial(reading.open_observation, path, where=self.observation_where, **options)
        data = self._chosen(read, self.observation_vars)
        return data if self.observation_shift is None else shifted(data, self.observation_shift, self.dims)

    def _source(self, path: str) -> xr.DataArray:
        own: dict[str, Any] = {"where": self._where_for(path), "issue_time": self.issue_time}
        read = partial(reading.open_forecast, path, **own, **self._read_options)
        return self._chosen(read, self.forecast_vars)

    def _chosen(self, read: Callable[[str | None], xr.DataArray], names: tuple[str, ...]) -> xr.DataArray:
        """The variable that is named, or else the file's obvious one, or else the usual one."""
        if names:
            return read(names[0])
        try:
            return read(None)
        except InputError as error:
            if self.usual_name is not None and asks_for_name(error):
                with suppress(InputError):  # The first error says what to do.
                    return read(self.usual_name)
            raise

    def _where_for(self, path: str) -> Where:
        """A raw GRIB file is often scored beside a result in NetCDF, which has nothing to choose among."""
        if self.where is None or paths.format_of(paths.expand(path)[0]) not in ("NetCDF", "Zarr"):
            return self.where
        note(f"--where does not apply to {path}, which is no table or GRIB file.")
        return None


def asks_for_name(error: InputError) -> bool:
    """Whether the error is that a file has several variables to choose from."""
    return any(variable_argument(side) in error.phrases for side in ("forecast", "observation"))


def _parse_dims(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str] | None:
    pairs = [part.partition("=") for value in given for part in value.split(",")]
    if not all(role in NAMES and name for role, _, name in pairs):
        raise click.BadParameter("It takes member=NAME, time=NAME, lead=NAME or valid=NAME.")
    return {role: name for role, _, name in pairs} or None


def _parse_where(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> Where:
    where: dict[str, list[str]] = {}
    for key, sign, value in (each.partition("=") for each in given):
        if not (key and sign):
            raise click.BadParameter("It takes KEY=VALUE.")
        where.setdefault(key, []).append(value)
    return where or None


def _where_option(flag: str, text: str) -> Command:
    return click.option(flag, metavar="KEY=VALUE", multiple=True, callback=_parse_where, help=text)


_OPTIONS = [
    click.option("--since", metavar="DATE", help="Keep the issue times from this one on."),
    click.option(
        "--forecast-var",
        "forecast_vars",
        metavar="NAME",
        multiple=True,
        help="The forecast's variable or column. Repeatable.",
    ),
    click.option(
        "--observation-var",
        "observation_vars",
        metavar="NAME",
        multiple=True,
        help="The observation's, in the same order.",
    ),
    click.option("--observation-shift", metavar="DURATION", help="Add this to the observations' times."),
    click.option(
        "--fill", type=float, metavar="VALUE", help="The observation where a table has no row: 0, or nan."
    ),
    click.option(
        "--dims",
        metavar="ROLE=NAME",
        multiple=True,
        callback=_parse_dims,
        help="The dimension or column for member, time (of issue), lead or valid (time). Repeatable.",
    ),
    click.option("--lead-units", metavar="UNIT", help="The unit of leads that are plain numbers."),
    click.option("--date-format", metavar="FORMAT", help="How tables write dates, such as '%d/%m/%Y %H:%M'."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark in tables."),
    click.option(
        "--na-values",
        metavar="CODES",
        callback=numbers(click.FLOAT),
        help="Numbers that mean a missing value in any input, such as -999,9999.9.",
    ),
    click.option("--table-timezone", metavar="ZONE", help="The zone of times in tables. [default: UTC]"),
    click.option(
        "--encoding", metavar="NAME", help="That of tables, such as cp1252 or utf-16. [default: UTF-8]"
    ),
    click.option("--observation-encoding", metavar="NAME", help="That of the observations, if it differs."),
    click.option("--issue-time", metavar="DATE", help="That of a forecast's table with valid times only."),
    _where_option("--where", "Keep these rows or GRIB messages of the forecast. Repeatable."),
    _where_option("--observation-where", "Likewise for the observations."),
    _where_option("--covariates-where", "Likewise for the covariates."),
]


input_options = gathered(_OPTIONS, "inputs", Inputs)


def check_output(output: str | None, *inputs: str | None, data: bool = True, layout: Any = None) -> None:
    """Before any work, refuse an output that is an input or cannot be written.

    With `data`, it must also be in a format of `write`.
    """
    if output is not None:
        files = [path for each in inputs if each for path in paths_in(each)]
        paths.refuse_overwrite(output, *files)
        if data:
            writing.check_output(output, layout)
        else:
            check_target(output)


_PREPARATION_OPTIONS = [
    click.option("--at-sites", is_flag=True, help="Interpolate a grid to the observations' places."),
    click.option("--nearest", is_flag=True, help="Likewise, but take the nearest grid point."),
    click.option("--convert-units", is_flag=True, help="Convert the forecast to the observations' units."),
    click.option(
        "--deaccumulate", is_flag=True, help="Turn running totals into those since the previous lead."
    ),
    click.option("--reset-every", metavar="DURATION", help="Likewise, for totals that start again unstated."),
]


def _preparation(
    at_sites: bool, nearest: bool, convert_units: bool, deaccumulate: bool, reset_every: str | None
) -> Preparation:
    method = None
    if at_sites or nearest:
        method = "nearest" if nearest else "linear"
    reset = None if reset_every is None else durations.fixed(reset_every, "reset_every")
    return Preparation(method, convert_units, deaccumulate or reset is not None, reset)


preparation_options = gathered(_PREPARATION_OPTIONS, "preparation", _preparation)


def preparer(preparation: Preparation, observed: xr.DataArray, dims: Dims) -> Preparer:
    """A function that takes the steps which a forecast still needs to match the observations."""
    return partial(
        repeating.repeat, preparation, sites=observed, units=observed.attrs.get("units"), dims=dims
    )


def note_unmatched(forecast: xr.DataArray, observation: xr.DataArray, dims: Dims) -> None:
    """Say how many sites and times find no partner."""
    _note(forecast, observation, dims, MatchRules(is_truth=True))


def note_unshared(first: xr.DataArray, other: xr.DataArray, name: str, dims: Dims) -> None:
    """Likewise between two forecasts, which are scored only on the cases that they share."""
    member = find_roles(other, dims).member
    _note(first, other.isel({member: 0}, missing_dims="ignore"), dims, MatchRules(f"forecast {name!r}"))


def _note(forecast: xr.DataArray, other: xr.DataArray, dims: Dims, rules: MatchRules) -> None:
    with suppress(InputError):  # The work itself raises it.
        for line in pairs.describe_unmatched(forecast, other, dims, rules):
            note(line)
