"""Tables as labelled arrays. Long ones have a row per member, wide ones a column per member."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from forecast_recal import limits
from forecast_recal.cases import labels
from forecast_recal.cases.covariates import HOLIDAY
from forecast_recal.cases.validation import check_units
from forecast_recal.errors import InputError, warn
from forecast_recal.io import cells, columns
from forecast_recal.io.columns import Column
from forecast_recal.io.grid import Grid, add_series
from forecast_recal.io.spelling import Spelling, is_among
from forecast_recal.io.table_files import Table, read_csv, read_parquet
from forecast_recal.io.table_times import add_times
from forecast_recal.io.table_writing import PERIOD_TITLES

_SAMPLED_ROWS = 1000
_NEAR = 2.0  # spreads from the ensemble's centre. A member's usual distance is 0.7.


def read_table(path: Path, kind: str, side: str, variable: str | None, spelling: Spelling) -> xr.Dataset:
    """The table's "forecast" or "observation" as a Dataset's one variable, or all its "covariates"."""
    dims = spelling.dims
    marks = [
        lambda title: columns.column(title, dims).role in ("time", "valid", "clock"),
        lambda title: columns.simplify(title) == PERIOD_TITLES[1],
        lambda title: side == "covariates" and columns.is_series(columns.column(title, dims)),
    ]
    table = read_parquet(path) if kind == "Parquet" else read_csv(path, marks, spelling.encoding)
    if table.frame.empty:
        raise InputError(f"{path} has a header but no rows.")
    table = _chosen_rows(table, spelling)
    if table.frame.empty:
        return xr.Dataset()
    every = [columns.column(title, dims) for title in table.frame if not title.startswith("Unnamed: ")]
    roles = columns.find_role_columns(every, dims, path)
    ends = [each for name in PERIOD_TITLES for each in every if each.name == name]
    if ends and ends[-1].name == PERIOD_TITLES[1] and not roles.keys() & {"time", "valid"}:
        roles["valid"] = ends[-1]
    if side != "covariates" and not roles.keys() & {"time", "valid"}:
        titles = labels.show_labels(table.frame.columns, 8)
        raise InputError(f'{path} has no time column among {titles}. Name it with dims={{"time": "NAME"}}.')
    free = [each for each in every if each.role is None and each not in ends]
    ends = ends if len(ends) == len(PERIOD_TITLES) else []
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
    keys = [each for each in every if each.role or (each in free and each not in measured)]
    add_times(grid, roles, names, spelling, keys, ends)
    if "member" in roles and side != "observation":
        grid.refuse_twins(roles["member"].title, members := cells.labels(table, roles["member"].title))
        grid.add(names["member"], members)
    rest = [each for each in free if each not in chosen.values()]
    # Beside a point forecast, an unknown column of numbers may as well count the members.
    has_members = "member" in roles or len(chosen) > 1
    spare = [each for each in rest if each in measured and (has_members or side == "observation")]
    add_series(grid, [each for each in rest if each not in measured], spare)
    limits.refuse_sparse(grid.sizes, len(table.frame), f"The table {path}")
    if side == "forecast" and variable is None:
        _warn_of_unused(
            table, [each for each in rest if each in measured and each.name not in grid.coords], values
        )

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


def _chosen_rows(table: Table, spelling: Spelling) -> Table:
    """Those that `where` asks for."""
    frame = table.frame
    for key, wanted in (spelling.where or {}).items():
        title = columns.pick(
            [columns.column(title, spelling.dims) for title in frame], key, "where", table.path
        ).title
        found = cells.text(frame[title])
        frame = frame[np.isin(found, [label for label in set(found) if is_among(label, wanted)])]
    return replace(table, frame=frame)


def _warn_of_unused(table: Table, unused: Sequence[Column], members: Mapping[str, NDArray[Any]]) -> None:
    """Name the columns whose titles are those of a forecast, or whose numbers lie among the members."""
    rows = slice(None, None, len(table.frame) // _SAMPLED_ROWS + 1)
    sample = replace(table, frame=table.frame.iloc[rows])
    ensemble = pd.DataFrame({title: own[rows] for title, own in members.items()})
    centre, spread = ensemble.median(axis=1), ensemble.std(axis=1).median()

    def is_near(each: Column) -> bool:
        try:
            own = cells.numbers(sample, [each.title], None if table.separator == ";" else ".")[each.title]
        except InputError:
            return False
        return bool((centre - own).abs().median() < _NEAR * spread)

    suspects = [each for each in unused if not columns.is_beside_forecast(each)]
    titles = [each.title for each in suspects if columns.names_forecast(each) or is_near(each)]
    if titles:
        warn(
            f"In {table.path}, the columns {labels.show_labels(titles, 10)} look like part of the "
            "forecast, and are not used. Name the members, as a,b,c, with variable= or --forecast-var."
        )


def _member_labels(found: list[str]) -> NDArray[Any]:
    if len(found) == 1 and not found[0].isdecimal():
        return np.array([0])
    counted = all(label.isdecimal() for label in found) and len(set(map(int, found))) == len(found)
    return np.array([int(label) for label in found] if counted else found)
