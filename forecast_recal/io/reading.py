"""Forecasts, observations and covariates from users' files."""

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal.errors import InputError
from forecast_recal.execution.file_access import TURN
from forecast_recal.io.arrays.grib import open_grib
from forecast_recal.io.arrays.netcdf_zarr import open_arrays, set_aside_metadata
from forecast_recal.io.arrays.time_units import in_utc, refuse_undecoded
from forecast_recal.io.joining import join
from forecast_recal.io.paths import TABLES, Paths, expand, format_of
from forecast_recal.io.pieces import Piece, shared_file_attrs
from forecast_recal.io.read_options import Codes, ReadOptions, Where, check_codes, without_codes
from forecast_recal.io.tables.columns import variable_argument
from forecast_recal.io.tables.observed_rows import FILL, filled, refuse_absent_zeros
from forecast_recal.io.tables.opening import from_frame, is_frame, open_tables
from forecast_recal.io.tables.table import Table
from forecast_recal.io.tables.to_arrays import NoRows, model_names, read_table
from forecast_recal.labelled import labels, ragged, reports
from forecast_recal.labelled.attributes import FILE_ATTRS, ZONE, given_zone
from forecast_recal.labelled.roles import Dims, find_roles, unexplained_dims
from forecast_recal.labelled.time import cell_bounds, single_runs, times

PathsOrFrames: TypeAlias = Paths | pd.DataFrame | pd.Series
_REPORTS = (reports.ROWS, reports.VALUES, reports.PUBLISHED)


def open_forecast(
    paths: PathsOrFrames,
    variable: str | None = None,
    *,
    dims: Dims = None,
    lead_units: str | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    timezone: str | None = None,
    encoding: str | None = None,
    where: Where = None,
    issue_time: times.Date | None = None,
    na_values: Codes = (),
) -> xr.DataArray:
    """Read a forecast, of members or quantiles, from NetCDF, Zarr, GRIB, CSV, Parquet or a DataFrame.

    Several files are joined by their labels, and a GRIB control run becomes a member. A point forecast gets
    one member. Up to 128 MB is loaded; more stays on disk, as dask blocks of whole groups. A file that
    holds one run by its valid times, as Delft-FEWS writes it, is laid out by lead. So are files without an
    issue time whose times overlap, each as issued on the date in the units of its times.

    GRIB gives a percentile or a probability the name of its parameter. So that they never join the members,
    such products open as ``t2m_percentile``, ``t2m_probability`` (in %), ``t2m_cluster`` and ``t2m_error``.
    An ensemble's mean or spread opens as ``t2m``, and is refused beside the members. Steps in months follow
    the calendar, and a range of months is labelled by its last. A monthly product is laid out by start month
    and ``forecastMonth``, with its lagged starts as one ensemble. Negative perturbations that share their
    numbers with other members get negative ones. A parameter that ecCodes does not know is ``unknown``.

    CF time series in which each station has its own times, ragged or padded, are loaded and laid out by
    station and time. The date that times count from is read as UDUNITS reads it, or refused if unclear.

    Where a table has two times and no lead, leads count months if it is monthly, and days of the local clock
    if it is daily. They count business days where that gives fewer different leads, and a few weekdays
    without any row are then holidays. Columns of quantiles beside members are taken for a summary, and are
    read only if `variable` lists them.

    Args:
        paths: A file, a folder, a glob pattern or a DataFrame of pandas or polars, or a list of them.
        variable: Needed where several variables or columns could be the forecast. For a wide table, the
            stem that its member columns share, or their titles joined by commas.
        dims: Names for the roles ``"member"``, ``"time"`` (of issue), ``"lead"`` and ``"valid"``, to override
            detection. For a table they are titles of columns.
        lead_units: The units of leads that are plain numbers, such as ``"hours"``.
        date_format: How a table's dates are written, such as ``"%d/%m/%Y %H:%M"``.
        decimal: A table's decimal mark, ``"."`` or ``","``, where its numbers do not show it.
        timezone: The zone of a table's times that have no offset. By default the one that the file names, or
            else UTC. In NetCDF and Zarr, it replaces only a zone that the file names.
        encoding: That of a table, such as ``"cp1252"`` or ``"utf-16"``. The default is UTF-8.
        where: Keeps the rows of a table, or the messages of a GRIB file, that have a value or one of a list:
            ``{"typeOfLevel": "surface"}``.
        issue_time: That of a table with valid times only. For Nixtla's live output, the default is one
            step before its first time, as in its cross-validation.
        na_values: Numbers that mean a missing value, such as ``[-999]``. For packed data, give them as they
            are after unpacking.

    Returns:
        The forecast, with a dimension of members or quantile levels. Leads of a fixed length are timedeltas.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = Path(folder, "a.csv").write_text("issue_time,lead_hours,m1,m2\\n2024-03-01,24,51,53\\n")
        ...     dict(open_forecast(folder).sizes)
        {'issue_time': 1, 'lead': 1, 'member': 2}
    """
    codes = check_codes(na_values)
    options = ReadOptions(
        dims, lead_units, date_format, decimal, timezone, encoding, where, codes, issue_time
    )
    return read_variable(paths, "forecast", variable, options)


def open_observation(
    paths: PathsOrFrames,
    variable: str | None = None,
    *,
    dims: Dims = None,
    lead_units: str | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    timezone: str | None = None,
    encoding: str | None = None,
    where: Where = None,
    na_values: Codes = (),
    fill: float | None = None,
) -> xr.DataArray:
    """Read observations, from any format that `open_forecast` reads.

    Args:
        paths: As in `open_forecast`.
        variable: Needed where several variables or columns could be the observation. The default is the one
            without members.
        dims: As in `open_forecast`.
        lead_units: As in `open_forecast`.
        date_format: As in `open_forecast`.
        decimal: As in `open_forecast`.
        timezone: As in `open_forecast`.
        encoding: As in `open_forecast`.
        where: As in `open_forecast`.
        na_values: As in `open_forecast`.
        fill: The value of a step for which a table has no row, such as 0 for a day without sales. It holds
            from a series' first row to the table's last time. An empty cell stays missing. NaN says that
            such a step was not observed.

    Returns:
        The observations, with the labels and the units that the files give.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = Path(folder, "load.csv").write_text("Date;Load (MW)\\n31.01.2024;1.510,5\\n")
        ...     load = open_observation(folder)
        >>> load.item(), load.attrs["units"]
        (1510.5, 'MW')
    """
    codes = check_codes(na_values)
    options = ReadOptions(dims, lead_units, date_format, decimal, timezone, encoding, where, codes, fill=fill)
    return read_variable(paths, "observation", variable, options)


def open_covariates(
    paths: PathsOrFrames,
    *,
    dims: Dims = None,
    lead_units: str | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    timezone: str | None = None,
    encoding: str | None = None,
    where: Where = None,
    na_values: Codes = (),
) -> xr.Dataset:
    """Read every variable or column as a covariate, from any format that `open_forecast` reads.

    Text is categorical. Files may have different time steps, such as hourly temperature and daily holidays.

    Args:
        paths: As in `open_forecast`.
        dims: As in `open_forecast`.
        lead_units: As in `open_forecast`.
        date_format: As in `open_forecast`.
        decimal: As in `open_forecast`.
        timezone: As in `open_forecast`.
        encoding: As in `open_forecast`.
        where: As in `open_forecast`.
        na_values: As in `open_forecast`.

    Returns:
        A variable for each covariate. One whose times differ from the first's has its own time dimension.

    Examples:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = Path(folder, "days.csv").write_text("date,holiday\\n2024-01-01,New Year\\n2024-01-02,\\n")
        ...     open_covariates(folder)["holiday"].values.tolist()
        ['New Year', '']
    """
    codes = check_codes(na_values)
    options = ReadOptions(dims, lead_units, date_format, decimal, timezone, encoding, where, codes)
    return read_covariates(paths, options)


def read_variable(
    given: PathsOrFrames, side: str, variable: str | None, options: ReadOptions
) -> xr.DataArray:
    """The "forecast" or the "observation"."""
    files = _files(given, options)
    path = _name(files[0])
    with _pieces(given, files, side, variable, options) as pieces:
        reported = {key: pieces.pop(key) for key in _REPORTS if key in pieces}
        own = pieces[_choose(pieces, side, None if _is_table(files[0]) else variable, path)]
        if 0 < len(reported.get(reports.PUBLISHED, ())) < len(own):
            raise InputError(f"Only some of {path} and the other files have a column as_of. Give it to all.")
        data = _joined(own, side, options)
    if side == "observation":
        data = _with_reports(data, own, reported, options)
    return _with_origin(data, own, files, options)


def read_covariates(given: PathsOrFrames, options: ReadOptions) -> xr.Dataset:
    files = _files(given, options)
    with _pieces(given, files, "covariates", None, options) as pieces:
        arrays = [_joined(own, "covariates", options) for own in pieces.values()]
    if not arrays:
        raise InputError(f"Found no covariates in {_name(files[0])}, only times and identifiers.")
    result = xr.Dataset()
    for data in arrays:
        time = find_roles(data, options.dims).time
        is_shared = time in data.dims and time in result.dims
        if is_shared and not result[time].variable.equals(data[time].variable):
            # One time axis for all would make a daily covariate look hourly.
            data = data.rename({time: f"{time}_{data.name}"})
            data[f"{time}_{data.name}"].attrs["standard_name"] = "forecast_reference_time"
        result = xr.merge([result, data.to_dataset()], join="outer", compat="override")
    return result


def read_models(given: Paths, named: Sequence[str], options: ReadOptions) -> dict[str, xr.DataArray]:
    """The models of a cross-validation table: those `named`, or all. It is empty unless there are several."""
    files = expand(given)
    if not all(map(_is_table, files)):
        return {}
    tables = open_tables(given, files, "forecast", options)
    first = next(tables)
    if len(found := model_names(first)) < 2:
        return {}
    pieces: dict[str, list[Piece]] = {name: [] for name in named or found}
    for table in chain([first], tables):
        for own, dataset in zip(pieces.values(), read_table(table, "forecast", list(pieces)), strict=False):
            own += [Piece(data, table.path, options.dims, dataset.attrs) for data in dataset.values()]
    return {
        name: _with_origin(_joined(own, "forecast", options), own, files, options)
        for name, own in pieces.items()
    }


def ensemble_names(given: Paths, options: ReadOptions) -> list[str]:
    """The variables that have members, in NetCDF, Zarr or GRIB files."""
    files = [file for file in expand(given) if not _is_table(file)]
    if not files:
        return []
    with _pieces(given, files, "forecast", None, options) as pieces:
        return [str(name) for name, own in pieces.items() if _has_members(own)]


def _files(given: PathsOrFrames, options: ReadOptions) -> Sequence[Path | Table]:
    """Each file that is meant. A DataFrame counts as a table's file that is already open."""
    several = given if isinstance(given, list | tuple) else [given]
    if several and all(map(is_frame, several)):
        return [from_frame(each, options) for each in several]
    return expand(given)


def _name(file: Path | Table) -> Path:
    return file.path if isinstance(file, Table) else file


def _is_table(file: Path | Table) -> bool:
    return isinstance(file, Table) or format_of(file) in TABLES


@contextmanager
def _pieces(
    given: PathsOrFrames, files: Sequence[Path | Table], side: str, variable: str | None, options: ReadOptions
) -> Iterator[dict[Hashable, list[Piece]]]:
    """By variable, what each file holds of it. The files stay open within the block."""
    pieces: dict[Hashable, list[Piece]] = {}
    kinds = groupby(files, _is_table)
    contents = (
        open_tables(given, list(own), side, options) if are_tables else own for are_tables, own in kinds
    )
    without_rows = 0
    with ExitStack() as opened:
        for file in chain.from_iterable(contents):
            try:
                datasets = _datasets(file, side, variable, options, opened)
            except NoRows:  # One gauge may have nothing to report.
                without_rows += 1
                if side != "observation" or without_rows == len(files):
                    raise
                continue
            for dataset in datasets:
                for name, data in dataset.items():
                    pieces.setdefault(name, []).append(Piece(data, _name(file), options.dims, dataset.attrs))
        if not pieces and options.where:
            others = " or the other files" if len(files) > 1 else ""
            raise InputError(f"Nothing in {_name(files[0])}{others} has {dict(options.where)}.")
        yield pieces


def _datasets(
    file: Path | Table, side: str, variable: str | None, options: ReadOptions, opened: ExitStack
) -> list[xr.Dataset]:
    if isinstance(file, Table):
        return read_table(file, side, [variable])
    kind = format_of(file)
    if options.issue_time is not None:
        raise InputError(f"An issue time can be given only for a table, and {file} is {kind}.")
    if kind == "GRIB":
        return open_grib(file, variable, options.where or {})
    if options.where:
        raise InputError(
            f"where chooses in tables and GRIB files, and {file} is {kind}. Open it and use .sel."
        )
    opened.enter_context(TURN)
    dataset = in_utc(opened.enter_context(open_arrays(file, kind)), file, options.timezone)
    dataset = ragged.by_station(dataset, options.dims, str(file), variable)
    if side == "forecast":
        dataset = single_runs.with_scalar_issue_time(dataset, options.dims)
    return [set_aside_metadata(dataset, keep_text=side == "covariates")]


def _choose(pieces: dict[Hashable, list[Piece]], side: str, variable: str | None, path: Path) -> Hashable:
    """The forecast is the variable with members, and the observation the one without."""
    if variable is not None:
        if variable not in pieces:
            raise InputError(f"{path} has no variable {variable!r}, only {labels.show_labels(pieces, 10)}.")
        return variable
    if not pieces:
        raise InputError(f"{path} has no variable that holds numbers.")
    left = [name for name, own in pieces.items() if _has_members(own) == (side == "forecast")] or list(pieces)
    if len(left) > 1:
        problem = f"{path} has several variables that could be the {side}, {labels.show_labels(left, 10)}."
        raise InputError(f"{problem} Name one with ", variable_argument(side), ".")
    return left[0]


def _has_members(pieces: list[Piece]) -> bool:
    return any(piece.roles.member in piece.data.dims for piece in pieces)


def _joined(pieces: list[Piece], side: str, options: ReadOptions) -> xr.DataArray:
    """A point forecast gets one member."""
    for piece in pieces:
        refuse_undecoded(piece.data, options.dims, piece.path)
    indexed = [replace(piece, data=_by_lead(piece, side, options.lead_units)) for piece in pieces]
    data = without_codes(single_runs.from_issue_time_on(join(indexed, side)), options.missing_codes)
    roles = find_roles(data, options.dims)
    if side == "forecast" and roles.member is None and not unexplained_dims(data, roles):
        return data.expand_dims(member=[0], axis=-1)
    return data


def _by_lead(piece: Piece, side: str, lead_units: str | None) -> xr.DataArray:
    """Make leads timedeltas, and index a run by its leads if it comes indexed by valid time."""
    data, roles, lead = piece.data, piece.roles, piece.roles.lead
    one_run = roles.time is not None and data[roles.time].ndim == 0
    by_valid_time = roles.valid in data.dims and times.are_dates(data[roles.valid])
    if lead is None and one_run and by_valid_time and (side == "forecast" or roles.member is not None):
        return single_runs.by_lead(data, str(roles.time), str(roles.valid))
    if lead is None or lead not in data.coords:
        return data
    for name in (lead, *cell_bounds.vertices(data, lead)):
        coordinate = data[name].variable.to_base_variable().copy()
        if lead_units and coordinate.dtype.kind != "m" and not coordinate.attrs.get("units"):
            coordinate.attrs["units"] = lead_units
        data = data.assign_coords({name: times.as_durations(xr.DataArray(coordinate, name=name))})
    along = [name for name in (roles.time, lead) if name is not None and data[name].ndim]
    if len(along) == 1 and data[along[0]].ndim == 1 and along[0] not in data.dims:
        return data.swap_dims({data[along[0]].dims[0]: along[0]})
    return data


def _with_reports(
    data: xr.DataArray, pieces: list[Piece], reported: dict[str, list[Piece]], options: ReadOptions
) -> xr.DataArray:
    """With the steps filled for which its tables have no row, and with their `reports`."""
    path, fill = pieces[0].path, options.fill
    if len(reported.get(reports.ROWS, ())) < len(pieces):
        if fill is not None and not math.isnan(fill):
            raise InputError(FILL, " is for tables, whose rows may be absent. For an array, use .fillna.")
        if data.size == sum(piece.data.size for piece in pieces):
            return data
        # Together the arrays span cells that none of them has. Those cannot be told from missing values.
        return reports.with_reports(data, xr.Dataset({reports.ROWS: np.nan}))
    plain = replace(options, missing_codes=())
    joined = {
        key: _joined(own, "observation", options if key == reports.VALUES else plain)
        for key, own in reported.items()
    }
    if fill is None:
        refuse_absent_zeros(data, joined[reports.ROWS], options.dims, path)
    elif not math.isnan(fill):
        data = filled(data, joined[reports.ROWS], fill, options.dims, path)
    if len(joined) == 1 and joined[reports.ROWS].notnull().all():
        return data
    return reports.with_reports(data, xr.Dataset(joined, attrs={"fill": np.nan if fill is None else fill}))


def _with_origin(
    data: xr.DataArray, pieces: list[Piece], files: Sequence[Path | Table], options: ReadOptions
) -> xr.DataArray:
    """Its encoding names the files, and keeps their global attributes and their zone."""
    paths = tuple(str(file.resolve()) for file in files if isinstance(file, Path))
    origin: dict[str, Any] = {"input_files": paths, FILE_ATTRS: shared_file_attrs(pieces)}
    if zone := options.timezone or given_zone(pieces[0].data):
        origin[ZONE] = zone
    for labelled in (data, *data.coords.variables.values()):  # Results keep their forecast's coordinates.
        labelled.encoding |= origin
    return data
