"""Covariates as columns of numbers on a forecast's cases. A list of days, such as holidays, is a flag."""

import datetime
from collections.abc import Collection, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal import limits
from forecast_recal.core.arrays import Array
from forecast_recal.core.spec import Encoding, column_owners
from forecast_recal.errors import Argument, InputError, NothingShared, note
from forecast_recal.execution.lazy import unless_lazy
from forecast_recal.labelled import labels
from forecast_recal.labelled.checks import check_units, check_values
from forecast_recal.labelled.pairing.pairs import lay_out
from forecast_recal.labelled.prepare.combining import sources_along
from forecast_recal.labelled.roles import NAMES, Dims, Roles, find_roles
from forecast_recal.labelled.time import times

COVARIATE = "covariate"
HOLIDAY = "holiday"  # the name of a bare list of dates

_TIMES = (*NAMES["time"], *NAMES["valid"])
# What a site's coordinates can be. Other values are codes for a missing one.
_ELEVATIONS, _DEGREES = (-500.0, 9000.0), (-360.0, 360.0)
_SPARSE = 0.25  # A table that holds at most this share of the valid days in its span may be a list.
_MONTHS_DIFFER = 3 * times.DAY  # in length, so steps that differ by no more are regular
_ENDED = 366 * times.DAY  # after its last date


def encode(covariates: Any, dims: Dims = None, line: times.Timeline | None = None) -> Encoding:
    """Note what each covariate is: numbers and flags are numeric, text and categoricals are categories.

    The forecast's time `line` tells a table of holidays from one that covers the forecast.
    """
    encoding: Encoding = {}
    for name, data in _variables(covariates).items():
        if _is_day_list(data, line):
            encoding[name] = {"dates": True}
        elif _is_numeric(data):
            encoding[name] = {"units": str(data.attrs.get("units", ""))}
            member = _member_dim(data, dims)
            if member is not None and data.sizes[member] > 1:
                encoding[f"spread of {name}"] = {"spread_of": name}
        elif data.dtype.kind in "mM":
            raise InputError(
                f"The covariate {name!r} holds times. Give numbers, categories, or a list of whole days."
            )
        else:
            categories = np.unique(_text(data)).tolist()
            limits.refuse_above(len(categories), limits.CATEGORIES, f"categories in {name!r}", "Merge some.")
            encoding[name] = {"categories": categories}
    return encoding


def site_coordinates(forecast: xr.DataArray, covariates: Any, sites: Collection[Hashable]) -> Encoding:
    """The latitude, longitude and elevation that tell the `sites` dimensions' entries apart."""
    encoding: Encoding = {}
    for data in (forecast, *_variables(covariates).values()):
        for name, coordinate in data.coords.items():
            varies = coordinate.size > 1 and set(coordinate.dims) <= set(sites)
            if varies and _is_numeric(coordinate) and (labels.is_place(name) or labels.is_elevation(name)):
                encoding[str(name)] = {"coordinate": True}
    return encoding


def plausible(name: str, coordinate: xr.Variable) -> xr.Variable:
    """A site's height or degrees, with NaN where the value cannot be one."""
    low, high = _ELEVATIONS if labels.is_elevation(name) else _DEGREES
    values: xr.Variable = coordinate.where((coordinate >= low) & (coordinate <= high))
    return values


def given_names(encoding: Encoding) -> list[str]:
    """The covariates that the user passes."""
    return [name for name, entry in encoding.items() if not entry.keys() & {"spread_of", "coordinate"}]


def given_columns(encoding: Encoding) -> Array:
    """Which columns of `CovariateColumns.matrix` come from them, and not from the sites' coordinates."""
    is_given = ["coordinate" not in entry for entry in encoding.values()]
    return np.array(is_given, bool)[list(column_owners(encoding))]


def unused_names(covariates: Any, encodings: list[Encoding]) -> list[str]:
    """Those of the `covariates` that no encoding has."""
    return [name for name in _variables(covariates) if not any(name in each for each in encodings)]


def timed_columns(covariates: Any, encoding: Encoding, dims: Dims) -> Array:
    """Which columns of `CovariateColumns.matrix` come from a covariate that has times of its own."""
    given, is_timed = _variables(covariates), []
    for name, entry in encoding.items():
        if entry.keys() & {"dates", "coordinate"}:
            is_timed.append(False)
        else:
            roles = find_roles(given[entry.get("spread_of", name)], dims)
            is_timed.append(roles.time is not None or roles.valid is not None)
    return np.array(is_timed, bool)[list(column_owners(encoding))]


@dataclass(frozen=True)
class CovariateColumns:
    """The cases of a forecast, on which covariates are laid out."""

    forecast: xr.DataArray
    roles: Roles
    dims: Dims
    timezone: str | None
    sources: tuple[str, ...] = ()  # A covariate that is combined too is taken from these alone.
    is_training: bool = False  # A run may lack a covariate altogether, and a training may not.

    def matrix(
        self, covariates: Any, encoding: Encoding, remembered: Mapping[str, xr.Variable]
    ) -> xr.Variable:
        """The covariates along ``covariate``, one column per category; NaN where missing or never seen.

        `remembered` holds the sites' coordinates as a model knows them.
        """
        given = _variables(covariates)
        if lacking := [name for name in given_names(encoding) if name not in given]:
            option = Argument.named("covariates")
            raise InputError(f"The model needs the covariates {lacking}. Pass them with ", option, ".")
        columns = []
        for name, entry in encoding.items():
            owner = f"covariate {entry.get('spread_of', name)!r}"
            if "categories" in entry:
                columns += self._categories(given[name], entry["categories"], owner)
            elif "dates" in entry:
                columns.append(self._on_listed_days(given[name], owner))
            elif "spread_of" in entry:
                columns.append(self._spread(given[entry["spread_of"]], owner))
            elif "coordinate" in entry:
                columns.append(self._coordinate(name, given, remembered))
            else:
                check_units(entry["units"], given[name].attrs.get("units"), f"model's {owner}", "one given")
                columns.append(self._mean(given[name], owner))
        if not columns:
            return self.unknown(encoding)
        sizes = {dim: size for column in columns for dim, size in column.sizes.items()}
        whole = [column.astype(float).set_dims(sizes) for column in columns]
        stacked: xr.Variable = xr.Variable.concat(whole, COVARIATE)
        return stacked.transpose(..., COVARIATE)

    @staticmethod
    def unknown(encoding: Encoding) -> xr.Variable:
        """A `matrix` in which all are missing."""
        return xr.Variable(COVARIATE, np.full(len(column_owners(encoding)), np.nan))

    def _on_cases(self, data: xr.DataArray, owner: str) -> xr.Variable:
        try:
            return lay_out(
                self.forecast, self.roles, data, self.dims, owner=owner, by_day=True, timezone=self.timezone
            )
        except NothingShared as error:
            if self.is_training or not error.what.endswith("time"):
                raise
            note(*error.phrases, " It counts as missing.")
            return xr.Variable((), np.nan)

    def _members(self, data: xr.DataArray, owner: str) -> tuple[xr.DataArray, str | None]:
        """The checked values of the `sources`, and the dimension of their members, if they have any."""
        data, member = check_values(data, owner), _member_dim(data, self.dims)
        names = None if member is None else sources_along(data, member)
        if names is not None and np.isin(names, self.sources).any():
            data = data.isel({member: np.isin(names, self.sources)})
        return data, member

    def _mean(self, data: xr.DataArray, owner: str) -> xr.Variable:
        data, member = self._members(data, owner)
        return self._on_cases(data if member is None else data.mean(member), owner)

    def _spread(self, data: xr.DataArray, owner: str) -> xr.Variable:
        data, member = self._members(data, owner)
        if member is None:
            return xr.Variable((), np.nan)
        data, count = data.astype(float), data.count(member)
        squares = ((data - data.mean(member)) ** 2).sum(member)
        return self._on_cases((squares / (count - 1).where(count > 1)) ** 0.5, owner)

    def _categories(self, data: xr.DataArray, categories: list[str], owner: str) -> list[xr.Variable]:
        codes = pd.Index(categories).get_indexer(_text(data).ravel()).reshape(data.shape)
        values = self._on_cases(xr.DataArray(codes, data.coords, data.dims), owner)
        return [(values == code).where(values >= 0) for code in range(len(categories))]

    def _on_listed_days(self, data: xr.DataArray, owner: str) -> xr.Variable:
        """Whether each case verifies on one; NaN long after the last, where the list has run out."""
        line, days = times.timeline(self.forecast, self.roles), _days(data)
        if days is None:
            raise InputError(f"The {owner} was a list of whole days in training. Give it as one.")
        if line.valid is None or line.calendar is None:
            raise InputError(f"The {owner} lists dates, and the forecast's valid times are not dates.")
        listed, calendar = times.to_numbers(days)
        clock = times.local(line.valid.values, line.calendar, self.timezone)
        clock = times.convert(clock, line.calendar, calendar)
        last = np.nanmax(listed.values) if listed.size else np.inf
        is_listed = np.isin(clock // times.DAY * times.DAY, listed.values)
        return line.valid.copy(data=np.where(clock > last + _ENDED, np.nan, is_listed))

    def _coordinate(
        self, name: str, given: Mapping[str, xr.DataArray], remembered: Mapping[str, xr.Variable]
    ) -> xr.Variable:
        carriers = [data for data in given.values() if name in data.coords]
        if name in self.forecast.coords:
            values = self.forecast[name].variable.to_base_variable().astype(float)
        elif carriers:
            values = self._on_cases(carriers[0][name], f"coordinate {name!r}")
        else:
            values = xr.Variable((), np.nan)
        if name in remembered:  # They may be written otherwise now, such as in another range of longitudes.
            values = remembered[name].where(remembered[name].notnull(), values)
        return plausible(name, values)


def _variables(covariates: Any) -> dict[str, xr.DataArray]:
    if covariates is None:
        return {}
    if isinstance(covariates, xr.DataArray) and covariates.name is not None:
        return {str(covariates.name): covariates}
    if isinstance(covariates, xr.Dataset):
        return {str(name): covariates[name] for name in _names_in(covariates)}
    if isinstance(covariates, Mapping) and not any(isinstance(key, datetime.date) for key in covariates):
        found = {}
        for name, each in covariates.items():
            is_array = isinstance(each, xr.DataArray)
            found[str(name)] = each if is_array else _date_list(each, f"The covariate {name!r} is")
        return found
    return {HOLIDAY: _date_list(covariates, "Covariates are")}


def _names_in(data: xr.Dataset) -> list[Hashable]:
    """Its variables. Selecting coordinates alone, as ``data[["elevation"]]`` does, leaves none but those."""
    names = list(data) or [name for name in data.coords if name not in data.dims and _is_numeric(data[name])]
    return names or [name for name in data.dims if name not in _TIMES and _is_day_list(data[name], None)]


def _date_list(dates: Any, subject: str) -> xr.DataArray:
    """A collection of dates, or of their ISO text, as an array."""
    if isinstance(dates, Collection) and not isinstance(dates, str | pd.DataFrame):
        items = list(dates.values if isinstance(dates, xr.DataArray) else dates)
        if all(isinstance(item, str | datetime.date | np.datetime64) for item in items):
            with suppress(ValueError):
                return xr.DataArray(pd.to_datetime(items, format="ISO8601").tz_localize(None).to_numpy())
    raise InputError(f"{subject} a {type(dates).__name__}. Give an xarray Dataset, or a list of dates.")


def _is_numeric(data: xr.DataArray) -> bool:
    return isinstance(data.dtype, np.dtype) and data.dtype.kind in "fiub"


def _text(data: xr.DataArray) -> Array:
    values = labels.plain(data.values)
    return np.where(pd.isna(values), "", values.astype(str))


def _member_dim(data: xr.DataArray, dims: Dims) -> str | None:
    member = find_roles(data, dims).member
    return member if member in data.dims else None


def _is_day_list(data: xr.DataArray, line: times.Timeline | None) -> bool:
    """Whether a covariate is dates alone, or names or flags a few of a forecast's days and omits the rest."""
    days = unless_lazy(_days, data)
    if days is None or _is_bare(data):
        return days is not None
    if not may_be_day_list(data) or line is None or line.valid is None:
        return False
    listed = np.unique(times.to_numbers(days)[0].values)
    wanted = np.unique(line.valid.values // times.DAY * times.DAY)
    wanted = wanted[(wanted >= listed[0]) & (wanted <= listed[-1])]
    return bool(wanted.size and np.isin(wanted, listed).mean() <= _SPARSE)


def has_whole_days(data: xr.DataArray) -> bool:
    """Whether it holds days, or names or flags some."""
    return _days(data) is not None


def may_be_day_list(data: xr.DataArray) -> bool:
    """Whether it names or flags each of its days, and those come at uneven steps."""
    days = _days(data)
    if days is None or days.size < data.size:
        return False
    listed = np.unique(times.to_numbers(days)[0].values)
    return bool(listed.size > 2 and np.ptp(np.diff(listed)) > _MONTHS_DIFFER)


def _is_bare(data: xr.DataArray) -> bool:
    return data.dims[0] == data.name or data.dims[0] not in data.coords


def _days(data: xr.DataArray) -> xr.DataArray | None:
    """The whole days that it holds, or at which it has a name or a one."""
    if data.ndim != 1:
        return None
    days = data if _is_bare(data) else data[data.dims[0]]
    are_dates = days.dtype.kind == "O" and all(isinstance(day, datetime.date) for day in days.values)
    if not (are_dates or days.dtype.kind == "M"):
        return None
    if not _is_bare(data):
        values = pd.Series(np.asarray(data))
        is_measured = data.dtype.kind in "fiu" and not values.dropna().isin([0, 1]).all()
        if is_measured or data.dtype.kind in "mM":
            return None
        is_marked = values.notna() & values.astype(bool)
        days = days[is_marked.to_numpy()]
    time_of_day = times.to_numbers(days)[0].values % times.DAY
    return None if np.nansum(time_of_day) else days
