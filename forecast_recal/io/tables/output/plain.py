"""Any labelled result as a table: one row per case, one column per member."""

from collections.abc import Hashable, Iterator, Mapping
from math import prod

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal.io.tables.table import PERIOD_TITLES
from forecast_recal.labelled import labels
from forecast_recal.labelled.roles import NAMES, Dims, Roles, find_roles
from forecast_recal.labelled.time import cell_bounds, periods, times

_ROWS = 50_000


def plain_frames(dataset: xr.Dataset, dims: Dims, *, units: bool, iso: bool) -> Iterator[pd.DataFrame]:
    """The table, a few rows at a time. With `units` they are in the titles, and with `iso` times are text."""
    roles = find_roles(dataset, dims)
    member = roles.member if roles.member in dataset.dims and not roles.has_levels else None
    sizes = {dim: size for dim, size in dataset.sizes.items() if dim != member}

    columns = label_columns(dataset, dims, member, iso=iso)
    for name, data in dataset.items():
        unit = f" [{data.attrs['units']}]" if units and data.attrs.get("units") else ""
        if member in data.dims:
            for position, label in enumerate(member_labels(dataset[member].values)):
                columns[f"{name}_member_{label}{unit}"] = data.variable.isel({member: position})
        else:
            columns[f"{name}{unit}"] = xr.Variable(data.dims, _label_column(data, False, iso)[1])
    return in_rows(columns, sizes)


def label_columns(
    dataset: xr.Dataset, dims: Dims, member: str | None, *, iso: bool
) -> dict[str, xr.Variable]:
    """The columns that say which case a row is, by title. Those along `member` are left out."""
    roles = find_roles(dataset, dims)
    # A table has no standard names, so a role that was found by one needs a title that says it.
    titles: dict[Hashable, str] = {
        name: title
        for role, name, title in (
            ("time", roles.time, "issue_time" if roles.lead else "time"),
            ("lead", roles.lead, "lead_time"),
        )
        if name and name.lower() not in NAMES[role] and role not in (dims or {}) and title not in dataset
    }
    columns: dict[str, xr.Variable] = {}
    first = [name for name in (roles.time, roles.lead) if name and not dataset[name].ndim]
    for name in dict.fromkeys([*first, *(dim for dim in dataset.dims if dim != member), *dataset.coords]):
        coordinate = dataset[name]
        wanted = coordinate.ndim or name in (roles.time, roles.lead) or labels.is_identifier(coordinate)
        if wanted and member not in coordinate.dims and not cell_bounds.is_vertex(coordinate):
            title, values = _label_column(coordinate.rename(titles.get(name, name)), name == roles.lead, iso)
            columns[title] = xr.Variable(coordinate.dims, values)
    return columns | _period_columns(dataset, roles, iso)


def in_rows(columns: Mapping[str, xr.Variable], sizes: Mapping[Hashable, int]) -> Iterator[pd.DataFrame]:
    """A row for each place along the dimensions `sizes`, a few at a time."""
    rows = prod(sizes.values())
    for start in range(0, max(rows, 1), _ROWS):
        numbers = np.arange(start, min(start + _ROWS, rows))
        index = (
            dict(zip(sizes, np.unravel_index(numbers, tuple(sizes.values())), strict=True)) if sizes else {}
        )
        yield pd.DataFrame(
            {
                title: np.broadcast_to(column.values[tuple(index[dim] for dim in column.dims)], numbers.shape)
                for title, column in columns.items()
            }
        )


def _period_columns(dataset: xr.Dataset, roles: Roles, iso: bool) -> dict[str, xr.Variable]:
    """When each row's period starts and ends, if its times have bounds."""
    if roles.time is None or not periods.has_bounds(dataset, roles) or not dataset.data_vars:
        return {}
    data = max(dataset.values(), key=lambda each: each.ndim)
    line = times.timeline(data, roles)
    if (period := periods.period(data, roles, line)) is None:
        return {}
    columns = {}
    for title, each in zip(PERIOD_TITLES, (period.start, period.end), strict=True):
        dates = xr.DataArray(times.to_dates(each.values, line.calendar))
        columns[title] = xr.Variable(each.dims, _label_column(dates, False, iso)[1])
    return columns


def member_labels(values: np.ndarray) -> list[str]:
    return [
        f"{label:g}" if isinstance(label, float) else str(label) for label in labels.plain(values).tolist()
    ]


def _label_column(data: xr.DataArray, is_lead: bool, iso: bool) -> tuple[str, np.ndarray]:
    """A column's title and values. A lead is a number, with its unit in the title."""
    title, values = str(data.name), labels.plain(data.values)
    if is_lead and values.dtype.kind in "iufm" and not times.counts_months_from_one(title):
        numbers, unit = times.lead_numbers(data)
        values = numbers.values
        if unit == "seconds":
            unit = "minutes" if (values % 3600).any() else "hours"
            values = values / (60 if unit == "minutes" else 3600)
        whole = not (values % 1).any()
        return title if unit == "steps" else f"{title}_{unit}", values.astype(int) if whole else values
    if values.dtype.kind == "M" and iso:
        return title, np.where(np.isnat(values), "", np.datetime_as_string(values, unit="s"))
    if values.dtype.kind == "m" and iso:
        return f"{title}_hours", values / np.timedelta64(1, "h")
    if values.size and isinstance(values.flat[0], cftime.datetime):
        return title, np.vectorize(cftime.datetime.isoformat, otypes=[object])(values)
    return title, values
