"""Tables as labelled arrays. Long ones have a row per member, wide ones a column per member."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from forecast_recal import limits
from forecast_recal.errors import InputError, note
from forecast_recal.io.read_options import ReadOptions, is_among
from forecast_recal.io.tables import cells, columns, dialects, hubs, observed_rows
from forecast_recal.io.tables.columns import Column
from forecast_recal.io.tables.csv_files import read_csv
from forecast_recal.io.tables.dimensions import find_dimensions
from forecast_recal.io.tables.forms import form_of
from forecast_recal.io.tables.indexes import with_titled_index
from forecast_recal.io.tables.level_columns import quantile_columns, quantile_families
from forecast_recal.io.tables.pivot import Pivot
from forecast_recal.io.tables.sorted_columns import SortedColumns, sort_columns
from forecast_recal.io.tables.table import PERIOD_TITLES, Table
from forecast_recal.io.tables.written_dates import with_stated_zone, without_skipped_hour
from forecast_recal.labelled import covariates, labels, reports
from forecast_recal.labelled.attributes import FORM
from forecast_recal.labelled.checks import check_units
from forecast_recal.labelled.covariates import HOLIDAY
from forecast_recal.labelled.roles import QUANTILE


class NoRows(InputError):
    """A table has only its header."""


def open_csv(path: Path, side: str, options: ReadOptions) -> Table:
    """The cells of a text table. Its header is the row that names a time, or else a covariate's series."""
    header_tests = [
        lambda title: columns.column(title, options.dims).role in ("time", "valid", "clock"),
        lambda title: columns.simplify(title) == PERIOD_TITLES[1],
        lambda title: side == "covariates" and columns.is_series(columns.column(title, options.dims)),
    ]
    keys = {*map(columns.simplify, options.where or ()), *PERIOD_TITLES, hubs.OUTPUT_ID}

    def is_label(title: str) -> bool:
        each = columns.column(title, options.dims)
        return each.name in keys or each.role is not None or columns.is_series(each)

    return read_csv(path, header_tests, is_label, options)


def read_table(table: Table, side: str, variable: str | None) -> xr.Dataset:
    """The table's "forecast" or "observation" as a Dataset's variable, or all its "covariates".

    An observation comes with the variables of its `reports`.
    """
    if table.frame.empty:
        raise NoRows(f"{table.path} has a header but no rows.")
    table = _chosen_rows(with_titled_index(table))
    if table.frame.empty:
        return xr.Dataset()
    table = without_skipped_hour(with_stated_zone(table))
    if side == "forecast":
        return _forecast(table, variable)
    if side == "observation":
        return _observation(hubs.observed_rows(table), variable)
    return _covariates(table)


def model_names(given: Table) -> list[str]:
    """The forecasts that stand side by side in a table with Nixtla's titles, in the order of its columns."""
    table = _chosen_rows(with_titled_index(given))
    if table.frame.empty or not dialects.is_nixtla(table):
        return []
    sorted_columns = sort_columns(table, needs_time=False)
    families = quantile_families(sorted_columns.free)
    if sorted_columns.along is not None or columns.member_families(sorted_columns.free)[1]:
        return []
    owners = {each: name for name, family in families.items() for each in family.values()}
    kept = [each for each in sorted_columns.measured if each in owners or not columns.is_observed(each)]
    return list(dict.fromkeys(owners.get(each, each.title) for each in kept))


def _observation(given: Table, variable: str | None) -> xr.Dataset:
    table, versions = observed_rows.latest_rows(given)
    sorted_columns = sort_columns(table, needs_time=True)
    chosen = columns.observation_column(sorted_columns.free, variable, table.path, sorted_columns.measured)
    values = cells.numbers(table, [chosen.title], table.options.decimal)
    pivot = find_dimensions(sorted_columns, [chosen], with_members=False, numbers_may_split=True)
    data = _column_array(sorted_columns, pivot, chosen, values[chosen.title])
    if labels.TARGET in table.frame and labels.TARGET not in (chosen.name, *pivot.coords):
        targets = set(cells.distinct_text(table.frame[labels.TARGET])[1])
        if len(targets) == 1:
            data = data.assign_coords({labels.TARGET: targets.pop()})
    arrays = {
        chosen.name: data,
        reports.ROWS: pivot.spread(np.ones(len(table.frame), np.float32), repeats=True),
    }
    if versions is not None:
        versions[reports.VALUES] = cells.numbers(given, [chosen.title], table.options.decimal)[chosen.title]
        arrays |= observed_rows.spread_versions(versions, pivot)
    return xr.Dataset(arrays)


def _covariates(table: Table) -> xr.Dataset:
    """A list of days, such as holidays, stays one in any time zone."""
    if table.options.timezone is not None:
        as_written = _covariates_in_zone(replace(table, options=replace(table.options, timezone="UTC")))
        is_list = covariates.has_whole_days if len(table.columns) == 1 else covariates.may_be_day_list
        if all(map(is_list, as_written.values())):
            return as_written
    return _covariates_in_zone(table)


def _covariates_in_zone(table: Table) -> xr.Dataset:
    sorted_columns = sort_columns(table, needs_time=False)
    texts = [each for each in sorted_columns.labelling if each not in sorted_columns.numeric]
    texts = [each for each in texts if not columns.is_series(each) and each.title not in table.partitions]
    chosen = [each for each in sorted_columns.free if each in sorted_columns.measured or each in texts]
    values: dict[str, NDArray[Any]] = {each.title: cells.text(table.frame[each.title]) for each in texts}
    values |= cells.numbers(table, [each.title for each in sorted_columns.measured], table.options.decimal)
    pivot = find_dimensions(sorted_columns, chosen, with_members=True, numbers_may_split=False)
    has_only_dates = not chosen and len(pivot.sizes) == 1 and sorted_columns.roles.keys() & {"time", "valid"}
    if has_only_dates:
        return xr.Dataset({HOLIDAY: pivot.spread(np.ones(len(table.frame)), repeats=True)})
    arrays = {each.name: _column_array(sorted_columns, pivot, each, values[each.title]) for each in chosen}
    return xr.Dataset(arrays).transpose(..., sorted_columns.names["member"], missing_dims="ignore")


def _column_array(
    sorted_columns: SortedColumns, pivot: Pivot, column: Column, values: NDArray[Any]
) -> xr.DataArray:
    """What stands beside a long forecast comes again with each member or level."""
    data = pivot.spread(values, repeats=sorted_columns.along is not None)
    return data.assign_attrs(_attrs(sorted_columns.table, column.name, [column]))


def _forecast(given: Table, variable: str | None) -> xr.Dataset:
    dialect = dialects.of_forecast(given, variable)
    table = dialect.table
    sorted_columns = sort_columns(table, needs_time=True)
    if dialect.layout == dialects.HUBVERSE and hubs.HORIZON_NUMBER in table.frame:
        sorted_columns = replace(sorted_columns, names={**sorted_columns.names, "lead": hubs.HORIZON})
    is_long = sorted_columns.along is not None
    quantiles = None if is_long else quantile_columns(sorted_columns.free, variable, table.path)
    if quantiles is not None:
        name, by_level = quantiles
        dim = QUANTILE
        chosen, ids = list(by_level.values()), np.array(list(by_level))
    else:
        name, members = columns.forecast_columns(
            sorted_columns.free, variable, is_long, table.path, sorted_columns.measured
        )
        dim = sorted_columns.names["member"]
        chosen, ids = list(members.values()), _member_labels(list(members))
    limits.refuse_above(len(chosen), limits.MEMBERS, "members", "Use a sample of them.")
    values = cells.numbers(table, [each.title for each in chosen], table.options.decimal)
    # Beside a point forecast, an unknown column of numbers may as well count the members.
    numbers_may_split = is_long or len(chosen) > 1
    pivot = find_dimensions(sorted_columns, chosen, with_members=True, numbers_may_split=numbers_may_split)
    if variable is None and not (quantiles and dialect.layout):
        unused = [
            each for each in sorted_columns.measured if each not in chosen and each.name not in pivot.coords
        ]
        _note_unused(table, unused, name)

    if is_long:
        data = pivot.spread(values[chosen[0].title], repeats=False)
    else:
        order = np.argsort(ids, kind="stable")
        in_order = np.stack([values[chosen[place].title] for place in order]).T
        data = pivot.spread(in_order, repeats=False).rename(_columns=dim)
        data = data.assign_coords({dim: ids[order]})
    data = data.transpose(..., dim).assign_attrs(_attrs(table, name, chosen))
    if dialect.target is not None:
        data = data.assign_coords({labels.TARGET: dialect.target})
    by_id = dict(zip(ids.tolist(), chosen, strict=True))
    form = form_of(given, dialect, sorted_columns, by_id, set(map(str, data.coords)))
    return xr.Dataset({name: data}, attrs={FORM: form.to_text()})


def _attrs(table: Table, name: str, own: Sequence[Column]) -> dict[str, Any]:
    for each in own[1:]:
        check_units(own[0].units, each.units, f"column {own[0].title!r}", f"column {each.title!r}")
    stored = {columns.simplify(str(key)): value for key, value in table.frame.attrs.items()}
    kept = stored.get(columns.simplify(name))
    attrs = dict(kept) if isinstance(kept, dict) else {}
    if own[0].units:
        attrs["units"] = own[0].units
    return attrs


def _chosen_rows(table: Table) -> Table:
    """Those that `where` asks for."""
    frame = table.frame
    for key, wanted in (table.options.where or {}).items():
        title = columns.pick(table.columns, key, "where", table.path).title
        codes, found = cells.distinct_text(frame[title])
        if hubs.usual_title(title) == hubs.OUTPUT_TYPE:
            is_wanted = np.array([is_among(each, wanted) or is_among(each.lower(), wanted) for each in found])
        else:
            is_wanted = np.array([is_among(label, wanted) for label in found], bool)
        frame = frame[is_wanted[codes]]
    return replace(table, frame=frame)


def _note_unused(table: Table, unused: Sequence[Column], name: str) -> None:
    """Name the columns of numbers that are left out, unless they are the observation or a summary."""
    if ends := [each.title for each in unused if columns.interval_stem(each) in (name, "")]:
        note(
            f"In {table.path}, the columns {labels.show_labels(ends, 10)} look like the ends of an interval, "
            "and are not used, since they state no level. Title them and the median by level: q10, q50 and "
            "q90 for an 80% interval, which is Prophet's default.",
        )
    others = [each for each in unused if not columns.is_beside_forecast(each)]
    if titles := [each.title for each in others if columns.interval_stem(each) is None]:
        note(
            f"In {table.path}, the columns {labels.show_labels(titles, 10)} are not used. If they are part "
            "of the forecast, name all its members, as a,b,c, with ",
            columns.variable_argument("forecast"),
            ".",
        )


def _member_labels(found: list[str]) -> NDArray[Any]:
    if len(found) == 1 and not found[0].isdecimal():
        return np.array([0])
    counted = all(label.isdecimal() for label in found) and len(set(map(int, found))) == len(found)
    return np.array([int(label) for label in found] if counted else found)
