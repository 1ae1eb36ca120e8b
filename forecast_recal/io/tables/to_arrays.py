"""Tables as labelled arrays. Long ones have a row for each member, and wide ones a column."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from forecast_recal import limits
from forecast_recal.errors import InputError, note
from forecast_recal.io.read_options import is_among
from forecast_recal.io.tables import cells, columns, hubs, nixtla, observed_rows
from forecast_recal.io.tables.columns import HORIZON_NUMBER, Column
from forecast_recal.io.tables.dimensions import find_dimensions
from forecast_recal.io.tables.forms import NIXTLA, form_of
from forecast_recal.io.tables.level_columns import quantile_columns, quantile_families
from forecast_recal.io.tables.pivot import Pivot
from forecast_recal.io.tables.sorted_columns import SortedColumns, sort_columns
from forecast_recal.io.tables.table import Table
from forecast_recal.io.tables.written_dates import with_stated_zone, without_skipped_hour
from forecast_recal.labelled import covariates, labels, reports
from forecast_recal.labelled.attributes import FORM
from forecast_recal.labelled.checks import check_units
from forecast_recal.labelled.roles import QUANTILE


class NoRows(InputError):
    """A table has only its header."""


def read_table(table: Table, side: str, variables: Sequence[str | None]) -> list[xr.Dataset]:
    """A Dataset for each of the `variables` of the "forecast" or "observation", or one of all "covariates".

    None stands for the obvious variable. An observation comes with the variables of its `reports`. The list
    is empty if the option ``where`` leaves no row.
    """
    if table.frame.empty:
        raise NoRows(f"{table.path} has a header but no rows.")
    table = _chosen_rows(table)
    if table.frame.empty:
        return []
    table = without_skipped_hour(with_stated_zone(table))
    if side == "forecast":
        return _forecasts(table, variables)
    if side == "observation":
        return [_observation(hubs.observation_table(table), each) for each in variables]
    return [_covariates(table)]


def model_names(given: Table) -> list[str]:
    """The forecasts that stand side by side in a table with Nixtla's titles, in the order of its columns."""
    table = _chosen_rows(given)
    if table.frame.empty or not nixtla.is_nixtla(table):
        return []
    sorted_columns = sort_columns(table, needs_time=False)
    families = quantile_families(sorted_columns.free)
    if sorted_columns.along is not None or columns.member_families(sorted_columns.free)[1]:
        return []
    owners = {each: name for name, family in families.items() for each in family.values()}
    kept = [each for each in sorted_columns.measured if each in owners or not columns.is_observed(each)]
    return list(dict.fromkeys(owners.get(each, each.title) for each in kept))


def _chosen_rows(table: Table) -> Table:
    """Those that `where` asks for."""
    frame = table.frame
    for key, wanted in (table.options.where or {}).items():
        title = columns.pick(table.columns, key, "where", table.path).title
        codes, found = cells.distinct_text(frame[title])
        is_wanted = np.array([is_among(label, wanted) for label in found], bool)
        if hubs.usual_title(title) == hubs.OUTPUT_TYPE:
            is_wanted |= np.array([is_among(label.lower(), wanted) for label in found], bool)
        frame = frame[is_wanted[codes]]
    return replace(table, frame=frame)


def _observation(given: Table, variable: str | None) -> xr.Dataset:
    table, versions = observed_rows.latest_rows(given)
    sorted_columns = sort_columns(table, needs_time=True)
    chosen = columns.observation_column(sorted_columns.free, variable, table.path, sorted_columns.measured)
    values = table.numbers_in(chosen.title)
    pivot = find_dimensions(sorted_columns, [chosen], with_members=False, numbers_may_split=True)
    data = _column_array(sorted_columns, pivot, chosen, values)
    if labels.TARGET in table.frame and labels.TARGET not in (chosen.name, *pivot.coords):
        targets = cells.distinct_text(table.frame[labels.TARGET]).found
        if len(targets) == 1:
            data = data.assign_coords({labels.TARGET: targets[0]})
    arrays = {chosen.name: data, reports.ROWS: pivot.spread(np.ones(len(values), np.float32), repeats=True)}
    if versions is not None:
        versions[reports.VALUES] = given.numbers_in(chosen.title)
        arrays |= observed_rows.spread_versions(versions, pivot)
    return xr.Dataset(arrays)


def _covariates(table: Table) -> xr.Dataset:
    """A list of days, such as holidays, stays one in any time zone."""
    if table.options.timezone is not None:
        as_written = _covariates_in_zone(table.with_options(timezone="UTC"))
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
    values |= table.numbers([each.title for each in sorted_columns.measured])
    pivot = find_dimensions(sorted_columns, chosen, with_members=True, numbers_may_split=False)
    has_only_dates = not chosen and len(pivot.sizes) == 1 and sorted_columns.roles.keys() & {"time", "valid"}
    if has_only_dates:
        return xr.Dataset({covariates.HOLIDAY: pivot.spread(np.ones(len(table.frame)), repeats=True)})
    arrays = {each.name: _column_array(sorted_columns, pivot, each, values[each.title]) for each in chosen}
    return xr.Dataset(arrays).transpose(..., sorted_columns.names["member"], missing_dims="ignore")


def _column_array(
    sorted_columns: SortedColumns, pivot: Pivot, column: Column, values: NDArray[Any]
) -> xr.DataArray:
    """What stands beside a long forecast comes again with each member or level."""
    data = pivot.spread(values, repeats=sorted_columns.along is not None)
    return data.assign_attrs(_attrs(sorted_columns.table, column.name, [column]))


def _forecasts(given: Table, variables: Sequence[str | None]) -> list[xr.Dataset]:
    """The times and the series are worked out once for them all."""
    is_named = None not in variables
    if is_hub := hubs.is_hub(given):
        table, target, of_ids = hubs.forecast_table(given)
    else:
        table, target, of_ids = nixtla.with_issue_time(given, is_named=is_named), None, {}
    sorted_columns = sort_columns(table, needs_time=True)
    if is_hub and HORIZON_NUMBER in table.frame:
        sorted_columns = replace(sorted_columns, names={**sorted_columns.names, "lead": hubs.HORIZON})
    choices = [_chosen_forecast(sorted_columns, variable) for variable in variables]
    used = [each for _, _, chosen in choices for each in chosen.values()]
    # Beside a point forecast, an unknown column of numbers may as well count the members.
    may_split = sorted_columns.along is not None or len(used) > len(choices)
    pivot = find_dimensions(sorted_columns, used, with_members=True, numbers_may_split=may_split)
    datasets = []
    for name, dim, chosen in choices:
        data = _forecast_array(sorted_columns, pivot, name, dim, chosen)
        data = data if target is None else data.assign_coords({labels.TARGET: target})
        form = replace(form_of(given, sorted_columns, chosen, data.coords), **of_ids)
        has_nixtla_intervals = form.layout == NIXTLA and dim == QUANTILE and sorted_columns.along is None
        if not is_named and not has_nixtla_intervals:  # Beside those, other columns are other models.
            _note_unused(sorted_columns, used, pivot, name)
        datasets.append(xr.Dataset({name: data}, attrs={FORM: form.to_text()}))
    return datasets


def _chosen_forecast(
    sorted_columns: SortedColumns, variable: str | None
) -> tuple[str, str, dict[Any, Column]]:
    """Its name, the dimension of its members or levels, and its columns by their labels along that."""
    free, path, is_long = sorted_columns.free, sorted_columns.table.path, sorted_columns.along is not None
    if not is_long and (quantiles := quantile_columns(free, variable, path)):
        return quantiles[0], QUANTILE, quantiles[1]
    name, members = columns.forecast_columns(free, variable, is_long, path, sorted_columns.measured)
    return name, sorted_columns.names["member"], _by_number(members)


def _by_number(members: dict[str, Column]) -> dict[Any, Column]:
    """With numbers for labels, if all are different ones. A single member with a name is 0."""
    numbered = {int(label): each for label, each in members.items() if label.isdecimal()}
    if len(numbered) == len(members):
        return numbered
    return members if len(members) > 1 else dict(enumerate(members.values()))


def _forecast_array(
    sorted_columns: SortedColumns, pivot: Pivot, name: str, dim: str, chosen: dict[Any, Column]
) -> xr.DataArray:
    limits.refuse_above(len(chosen), limits.MEMBERS, "members", "Use a sample of them.")
    table, ids = sorted_columns.table, sorted(chosen)
    values = table.numbers([each.title for each in chosen.values()])
    in_order = [values[chosen[label].title] for label in ids]
    if sorted_columns.along is not None:
        data = pivot.spread(in_order[0], repeats=False)
    else:
        data = pivot.spread(np.stack(in_order).T, repeats=False)
        data = data.rename(_columns=dim).assign_coords({dim: ids})
    return data.transpose(..., dim).assign_attrs(_attrs(table, name, list(chosen.values())))


def _attrs(table: Table, name: str, own: Sequence[Column]) -> dict[str, Any]:
    for each in own[1:]:
        check_units(own[0].units, each.units, f"column {own[0].title!r}", f"column {each.title!r}")
    stored = {columns.simplify(str(key)): value for key, value in table.frame.attrs.items()}
    kept = stored.get(columns.simplify(name))
    attrs = dict(kept) if isinstance(kept, dict) else {}
    if own[0].units:
        attrs["units"] = own[0].units
    return attrs


def _note_unused(sorted_columns: SortedColumns, used: Sequence[Column], pivot: Pivot, name: str) -> None:
    """Name the columns of numbers that are left out, unless they are the observation or a summary."""
    table = sorted_columns.table
    unused = [each for each in sorted_columns.measured if each not in used and each.name not in pivot.coords]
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
