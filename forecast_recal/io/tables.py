"""Tables as labelled arrays. Long ones have a row per member, wide ones a column per member."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from forecast_recal import limits
from forecast_recal.cases import labels, times
from forecast_recal.cases.roles import Dims
from forecast_recal.cases.validation import check_choice, check_units
from forecast_recal.errors import InputError
from forecast_recal.io import cells, columns
from forecast_recal.io.columns import Column
from forecast_recal.io.table_files import Table, read_csv, read_parquet


@dataclass(frozen=True)
class Spelling:
    """What a file may leave unsaid about how its times and numbers are written."""

    dims: Dims = None
    lead_units: str | None = None
    date_format: str | None = None
    decimal: str | None = None
    timezone: str | None = None

    def __post_init__(self) -> None:
        check_choice(self.decimal, (None, ".", ","), "decimal")


def read_table(path: Path, kind: str, side: str, variable: str | None, spelling: Spelling) -> xr.Dataset:
    """The table's "forecast" or "observation" as a Dataset's one variable, or all its "covariates"."""
    dims = spelling.dims
    marks = [
        lambda title: columns.column(title, dims).role in ("time", "valid", "clock"),
        lambda title: side == "covariates" and columns.is_series(columns.column(title, dims)),
    ]
    table = read_parquet(path) if kind == "Parquet" else read_csv(path, marks)
    if table.frame.empty:
        raise InputError(f"{path} has a header but no rows.")
    every = [columns.column(title, dims) for title in table.frame if not title.startswith("Unnamed: ")]
    roles = columns.find_role_columns(every, dims, path)
    if side != "covariates" and not roles.keys() & {"time", "valid"}:
        titles = labels.show_labels(table.frame.columns, 8)
        raise InputError(f'{path} has no time column among {titles}. Name it with dims={{"time": "NAME"}}.')
    free = [each for each in every if each.role is None]
    numeric = [each for each in free if cells.is_numeric(table.frame[each.title])]
    measured = [each for each in numeric if not columns.is_series(each) and not labels.is_place(each.name)]
    measured = [each for each in measured if table.frame[each.title].ne("").any()] or measured

    if side == "forecast":
        name, chosen = columns.forecast_columns(free, variable, "member" in roles, path, measured)
        limits.refuse_above(len(chosen), limits.MEMBERS, "members", "Use a sample of them.")
    elif side == "observation":
        one = columns.observation_column(free, variable, path, measured)
        name, chosen = one.name, {one.name: one}
    else:
        name, chosen = "", {each.name: each for each in free if each in measured or each not in numeric}
        chosen = {key: each for key, each in chosen.items() if not columns.is_series(each)}
    as_numbers = [each.title for each in chosen.values() if side != "covariates" or each in numeric]
    values: dict[str, NDArray[Any]] = dict(cells.numbers(table, as_numbers, spelling.decimal))

    names = columns.dimension_names(roles, dims)
    grid = _Grid(table)
    valid = _add_times(grid, roles, names, spelling)
    if "member" in roles and side != "observation":
        grid.add(names["member"], cells.labels(table, roles["member"].title))
    rest = [each for each in free if each not in chosen.values()]
    _add_series(grid, [each for each in rest if each not in measured])
    limits.refuse_sparse(grid.sizes, len(table.frame), f"The table {path}")
    if valid is not None:
        grid.describe("valid_time", valid, [names["time"], names["lead"]])

    if side == "forecast" and "member" not in roles:
        members = _member_labels(list(chosen))
        stacked = np.stack([values[each.title] for each in chosen.values()], axis=-1)
        data = grid.spread(stacked, repeats=False).rename(_columns=names["member"])
        arrays = {name: data.assign_coords({names["member"]: members}).sortby(names["member"])}
    else:
        # The observations of a forecast's table come again with each member.
        repeats = side != "forecast" and "member" in roles
        arrays = {
            name or key: grid.spread(
                values[each.title] if each.title in values else cells.text(table.frame[each.title]), repeats
            )
            for key, each in chosen.items()
        }
    for key, data in arrays.items():
        own = list(chosen.values()) if name else [chosen[key]]
        for each in own[1:]:
            check_units(own[0].units, each.units, f"column {own[0].title!r}", f"column {each.title!r}")
        stored = {columns.simplify(k): v for k, v in table.frame.attrs.items()}.get(key)
        data.attrs = (stored if isinstance(stored, dict) else {}) | (
            {"units": own[0].units} if own[0].units else {}
        )
    return xr.Dataset(arrays).transpose(..., names["member"], missing_dims="ignore")


def _member_labels(found: list[str]) -> NDArray[Any]:
    if len(found) == 1 and not found[0].isdecimal():
        return np.array([0])
    counted = all(label.isdecimal() for label in found) and len(set(map(int, found))) == len(found)
    return np.array([int(label) for label in found] if counted else found)


class _Grid:
    """The dimensions that a table's rows span, and each row's place along them."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.codes: dict[str, NDArray[np.intp]] = {}
        self.coords: dict[Hashable, xr.Variable] = {}

    @property
    def sizes(self) -> dict[Hashable, int]:
        return {dim: self.coords[dim].size for dim in self.codes}

    def add(self, dim: str, values: NDArray[Any], attrs: Mapping[str, str] | None = None) -> None:
        self.codes[dim], found = pd.factorize(values, sort=True)
        self.coords[dim] = xr.Variable(dim, np.asarray(found), attrs)

    def repeated(self) -> NDArray[np.bool_]:
        """The rows whose place an earlier row has."""
        if not self.codes:
            return np.arange(len(self.table.frame)) > 0
        return np.asarray(pd.DataFrame(self.codes).duplicated())

    def describe(self, name: str, values: NDArray[Any], dims: list[str]) -> bool:
        """Add a coordinate along `dims`, if they determine its values."""
        index = tuple(self.codes[dim] for dim in dims)
        dense = np.zeros([self.sizes[dim] for dim in dims], values.dtype)
        if values.dtype.kind == "M":
            dense[...] = np.datetime64("NaT", "ns")
        dense[index] = values
        if determined := not _differ(dense[index], values).any():
            self.coords[name] = xr.Variable(dims, dense)
        return determined

    def spread(self, values: NDArray[Any], repeats: bool) -> xr.DataArray:
        """The rows' values as an array. With `repeats`, rows may share a place if they agree."""
        shape = (*self.sizes.values(), *values.shape[1:])
        limits.refuse_above(int(np.prod(shape)), limits.TABLE_CELLS, "cells", "Split the table.")
        dense = np.full(shape, "" if values.dtype == object else np.nan, values.dtype)
        index = tuple(self.codes.values())
        dense[index] = values
        wrong = _differ(dense[index], values) if repeats else self.repeated()
        if wrong.any():
            row = int(np.argmax(wrong))
            same = np.flatnonzero(np.all([codes == codes[row] for codes in index], axis=0))
            first, second = sorted({row, int(same[-1 if repeats else 0])})
            place = (f"{d}={labels.show_label(self.coords[d].values[c[row]])}" for d, c in self.codes.items())
            lines = self.table.frame.index
            raise InputError(
                f"{self.table.path}, lines {lines[first]} and {lines[second]}: duplicate rows for "
                f"{', '.join(place)}. Remove one, or name the column that tells them apart series_id, member "
                "or lead. Local times need their UTC offset where the clocks go back."
            )
        return xr.DataArray(dense, self.coords, [*self.codes, "_columns"][: dense.ndim])


def _differ(ours: NDArray[Any], theirs: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray((ours != theirs) & ~(pd.isna(ours) & pd.isna(theirs)))


def _add_times(
    grid: _Grid, roles: Mapping[str, Column], names: Mapping[str, str], spelling: Spelling
) -> NDArray[Any] | None:
    """Add the issue time and the lead. Return the valid times, if those two do not imply them."""
    table = grid.table
    issue, valid = (
        cells.dates(table, roles[role].title, spelling.date_format, _zone(roles[role], spelling))
        if role in roles
        else None
        for role in ("time", "valid")
    )
    if issue is not None and valid is not None and issue.dtype != valid.dtype:
        raise InputError(f"{table.path}: one time column holds dates and the other plain numbers.")
    lead, attrs = None, {}
    if "lead" in roles:
        lead = cells.leads(table, roles["lead"].title, spelling.decimal)
        if lead.dtype.kind != "m" and (units := roles["lead"].units or spelling.lead_units):
            numbers, unit = times.lead_numbers(xr.DataArray(lead, name=names["lead"], attrs={"units": units}))
            lead, attrs = (
                (times.to_timedeltas(numbers.values), {}) if unit == "seconds" else (lead, {"units": units})
            )
    elif issue is not None and valid is not None:
        lead, attrs = _leads_between(issue, valid)
        valid = None
    if valid is not None and lead is not None and lead.dtype.kind == "m" and valid.dtype.kind == "M":
        issue = valid - lead if issue is None else issue
        if (wrong := issue + lead != valid).any():
            table.refuse(
                roles["valid"].title, wrong, "is not the issue time plus the lead. Keep one of the two."
            )
        valid = None
    if issue is None and lead is not None:
        raise InputError(f"{table.path} has leads but no issue time. Add one, or give the leads' units.")
    if (first := valid if issue is None else issue) is not None:
        grid.add(names["time"], first)
    if lead is not None:
        grid.add(names["lead"], lead, attrs)
    return None if lead is None else valid


def _zone(each: Column, spelling: Spelling) -> str | None:
    """A title such as "time (UTC)" overrides the option."""
    if each.units and ("/" in each.units and "yy" not in each.units.lower()):
        return each.units
    return "UTC" if columns.simplify(each.title).endswith("_utc") else spelling.timezone


def _leads_between(issue: NDArray[Any], valid: NDArray[Any]) -> tuple[NDArray[Any], dict[str, str]]:
    """The differences; in months for monthly data, where one lead has several lengths."""
    if issue.dtype.kind == "M":
        months = [side.astype("M8[M]") for side in (issue, valid)]
        if (months[0] == issue).all() and (months[1] == valid).all() and (issue != valid).any():
            return (months[1] - months[0]).astype(int), {"units": "months"}
    return valid - issue, {}


def _add_series(grid: _Grid, candidates: list[Column]) -> None:
    """Make dimensions of the columns that tell series apart, and coordinates of those that describe them."""
    series: list[str] = []
    for each in sorted(candidates, key=lambda each: not columns.is_series(each)):
        column, needed = grid.table.frame[each.title], grid.repeated().any()
        values = cells.text(column)
        if not needed and (values == "").any():
            continue
        if labels.is_place(each.name) and cells.is_numeric(column):
            values = cells.numbers(grid.table, [each.title], None if grid.table.separator != "," else ".")[
                each.title
            ]
        elif (values != "").all() or columns.is_series(each):
            values = cells.labels(grid.table, each.title)
        if any(grid.describe(each.name, values, [dim]) for dim in series):
            continue
        # A column that only numbers the rows must not hide duplicates, or become a dimension.
        counter = len(set(values)) == len(values) and max(grid.sizes.values(), default=1) > 1
        named = columns.is_series(each) and each.name != "year"
        if not counter and (named or (needed and len(set(values)) > 1)):
            grid.add(each.name, values)
            series.append(each.name)
