"""Tables as labelled arrays. Long ones have a row per member, wide ones a column per member."""

import re
import zoneinfo
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from forecast_recal import limits
from forecast_recal.cases import labels, times
from forecast_recal.cases.covariates import HOLIDAY
from forecast_recal.cases.roles import Dims
from forecast_recal.cases.validation import check_choice, check_units
from forecast_recal.errors import InputError
from forecast_recal.io import cells, columns
from forecast_recal.io.columns import Column
from forecast_recal.io.grid import Grid, add_series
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
    numeric = [each for each in free if cells.is_numeric(table.frame[each.title], units=True)]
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
    grid = Grid(table)
    valid = _add_times(grid, roles, names, spelling)
    if "member" in roles and side != "observation":
        grid.refuse_twins(roles["member"].title, members := cells.labels(table, roles["member"].title))
        grid.add(names["member"], members)
    rest = [each for each in free if each not in chosen.values()]
    # Beside a point forecast, an unknown column of numbers may as well count the members.
    has_members = "member" in roles or len(chosen) > 1
    spare = [each for each in rest if each in measured and (has_members or side == "observation")]
    add_series(grid, [each for each in rest if each not in measured], spare)
    limits.refuse_sparse(grid.sizes, len(table.frame), f"The table {path}")
    if valid is not None:
        grid.describe("valid_time", valid, [names["time"], names["lead"]])

    if side == "forecast" and "member" not in roles and (has_members or "quantile" not in grid.sizes):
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
    if side == "covariates" and not arrays and len(grid.sizes) == 1 and roles.keys() & {"time", "valid"}:
        return xr.Dataset({HOLIDAY: grid.spread(np.ones(len(table.frame)), repeats=True)})  # dates alone
    for key, data in arrays.items():
        own = list(chosen.values()) if name else [chosen[key]]
        for each in own[1:]:
            check_units(own[0].units, each.units, f"column {own[0].title!r}", f"column {each.title!r}")
        stored = {columns.simplify(k): v for k, v in table.frame.attrs.items()}.get(columns.simplify(key))
        data.attrs = (stored if isinstance(stored, dict) else {}) | (
            {"units": own[0].units} if own[0].units else {}
        )
    return xr.Dataset(arrays).transpose(..., names["member"], missing_dims="ignore")


def _member_labels(found: list[str]) -> NDArray[Any]:
    if len(found) == 1 and not found[0].isdecimal():
        return np.array([0])
    counted = all(label.isdecimal() for label in found) and len(set(map(int, found))) == len(found)
    return np.array([int(label) for label in found] if counted else found)


def _add_times(
    grid: Grid, roles: Mapping[str, Column], names: Mapping[str, str], spelling: Spelling
) -> NDArray[Any] | None:
    """Add the issue time and the lead. Return the valid times, if those two do not imply them."""
    table = grid.table
    issue, valid = (_dates(table, roles[r], spelling) if r in roles else None for r in ("time", "valid"))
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


def _dates(table: Table, each: Column, spelling: Spelling) -> NDArray[Any]:
    """A title such as "time (UTC)" or "time (Europe/Berlin)" overrides the option; "time (CET)" needs it."""
    note, zone = each.units or "", spelling.timezone
    if columns.simplify(each.title).endswith(("_utc", "_gmt")):
        zone = "UTC"
    elif re.fullmatch(r"[A-Z][a-z]{2,}/[A-Z][\w/+-]+", note) and note in zoneinfo.available_timezones():
        zone = note
    local = bool(re.search(r"\b[a-z]{1,3}t\b|local|(utc|gmt) ?[+-]", note, re.IGNORECASE))
    return cells.dates(table, each.title, spelling.date_format, zone, local=local)


def _leads_between(issue: NDArray[Any], valid: NDArray[Any]) -> tuple[NDArray[Any], dict[str, str]]:
    """The differences; in months for monthly data, where one lead has several lengths."""
    if issue.dtype.kind == "M":
        months = [side.astype("M8[M]") for side in (issue, valid)]
        if (months[0] == issue).all() and (months[1] == valid).all() and (issue != valid).any():
            return (months[1] - months[0]).astype(int), {"units": "months"}
    return valid - issue, {}
