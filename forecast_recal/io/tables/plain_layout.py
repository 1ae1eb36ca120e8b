"""Any labelled result as a table: one row per case, one column per member."""

from collections.abc import Hashable, Iterator, Mapping
from math import prod

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal.io.tables.cells import as_integers_if_whole
from forecast_recal.io.tables.columns import PERIOD_TITLES
from forecast_recal.io.tables.forms import label_key
from forecast_recal.labelled import labels
from forecast_recal.labelled.roles import NAMES, Dims, Roles, find_roles
from forecast_recal.labelled.time import cell_bounds, periods, times

_ROWS = 50_000


def plain_frames(dataset: xr.Dataset, dims: Dims, *, units: bool, iso: bool) -> Iterator[pd.DataFrame]:
    """The table, a few rows at a time. With `units` they are in the titles, and with `iso` times are text."""
    roles = find_roles(dataset, dims)
    member = roles.member if roles.member in dataset.dims and not roles.has_levels else None
    sizes = {dim: size for dim, size in dataset.sizes.items() if dim != member}

    columns = _label_columns(dataset, roles, dims, member, iso)
    for name, data in dataset.items():
        suffix = units_suffix(data) if units else ""
        if member in data.dims:
            for position, label in enumerate(labels.plain(dataset[member].values).tolist()):
                columns[member_title(name, label) + suffix] = data.variable.isel({member: position})
        else:
            columns[f"{name}{suffix}"] = _writable(data.variable, iso)
    return in_rows(columns, sizes)


def _label_columns(
    dataset: xr.Dataset, roles: Roles, dims: Dims, member: str | None, iso: bool
) -> dict[str, xr.Variable]:
    """The columns that say which case a row is, by title. Those along `member` are left out."""
    # A table has no standard names, so a role that was found by one needs a title that says it.
    titles: dict[Hashable, str] = {}
    for role, title in (("time", "issue_time" if roles.lead else "time"), ("lead", "lead_time")):
        found = getattr(roles, role)
        if found and found.lower() not in NAMES[role] and role not in (dims or {}) and title not in dataset:
            titles[found] = title
    columns: dict[str, xr.Variable] = {}
    first = [name for name in (roles.time, roles.lead) if name and not dataset[name].ndim]
    for name in dict.fromkeys([*first, *(dim for dim in dataset.dims if dim != member), *dataset.coords]):
        coordinate = dataset[name]
        wanted = coordinate.ndim or name in (roles.time, roles.lead) or labels.is_identifier(coordinate)
        if wanted and member not in coordinate.dims and not cell_bounds.is_vertex(coordinate):
            title = str(titles.get(name, name))
            is_duration = coordinate.dtype.kind in "iufm" and not times.counts_months_from_one(title)
            if name == roles.lead and is_duration:
                columns |= _lead_column(coordinate.rename(title))
            else:
                in_hours = iso and coordinate.dtype.kind == "m"
                columns[f"{title}_hours" if in_hours else title] = _writable(coordinate.variable, iso)
    return columns | _period_columns(dataset, roles, iso)


def in_rows(columns: Mapping[str, xr.Variable], sizes: Mapping[Hashable, int]) -> Iterator[pd.DataFrame]:
    """A row for each place along the dimensions `sizes`, a few at a time."""
    rows = prod(sizes.values())
    for start in range(0, max(rows, 1), _ROWS):
        numbers = np.arange(start, min(start + _ROWS, rows))
        places = np.unravel_index(numbers, tuple(sizes.values())) if sizes else ()
        index = dict(zip(sizes, places, strict=True))
        taken = {
            title: each.values[tuple(index[dim] for dim in each.dims)] for title, each in columns.items()
        }
        yield pd.DataFrame({title: np.broadcast_to(each, numbers.shape) for title, each in taken.items()})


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
        columns[title] = _writable(xr.Variable(each.dims, times.to_dates(each.values, line.calendar)), iso)
    return columns


def member_title(name: Hashable, label: object) -> str:
    return f"{name}_member_{label_key(label)}"


def units_suffix(data: xr.DataArray) -> str:
    """The end of a title, such as " [MW]"."""
    return f" [{data.attrs['units']}]" if data.attrs.get("units") else ""


def _lead_column(lead: xr.DataArray) -> dict[str, xr.Variable]:
    """The leads as numbers, with their unit in the title."""
    numbers, unit = times.lead_numbers(lead)
    if unit == "seconds":
        unit, size = ("minutes", times.MINUTE) if (numbers % times.HOUR).any() else ("hours", times.HOUR)
        numbers = numbers / size
    title = str(lead.name) if unit == "steps" else f"{lead.name}_{unit}"
    return {title: as_integers_if_whole(numbers)}


def _writable(variable: xr.Variable, iso: bool) -> xr.Variable:
    """With cftime dates as text. With `iso` all dates are, and durations are hours."""
    values = labels.plain(variable.values)
    if values.dtype.kind == "M" and iso:
        values = np.where(np.isnat(values), "", np.datetime_as_string(values, unit="s"))
    elif values.dtype.kind == "m" and iso:
        values = values / np.timedelta64(1, "h")
    elif values.size and isinstance(values.flat[0], cftime.datetime):
        values = np.vectorize(cftime.datetime.isoformat, otypes=[object])(values)
    return xr.Variable(variable.dims, values)
