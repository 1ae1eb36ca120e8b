"""Results as tables.

Any labelled result has a plain one, with a row for each case and a column for each member. A forecast may
also have the layout of its users: wide, long, a forecast hub's or Nixtla's.
"""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from forecast_recal import limits
from forecast_recal.errors import Argument, InputError
from forecast_recal.execution.progress import compute
from forecast_recal.io.arrays.conventions import as_dataset, file_attrs
from forecast_recal.io.tables import forms
from forecast_recal.io.tables.cells import as_integers_if_whole, has_fractions
from forecast_recal.io.tables.columns import HORIZON_NUMBER, ISSUE_TITLE, PERIOD_TITLES
from forecast_recal.io.tables.forms import HUBVERSE, NIXTLA, Form, label_key
from forecast_recal.io.tables.hubs import HORIZON, LOCATION, OUTPUT_ID, OUTPUT_TYPE
from forecast_recal.io.tables.level_columns import levels_in
from forecast_recal.labelled import labels
from forecast_recal.labelled.attributes import FORM
from forecast_recal.labelled.checks import check_choice
from forecast_recal.labelled.labels import TARGET
from forecast_recal.labelled.quality_flags import without_quality
from forecast_recal.labelled.quantiles import levels_of
from forecast_recal.labelled.roles import NAMES, Dims, Roles, dimension_of, ensemble, find_roles, group_dims
from forecast_recal.labelled.time import cell_bounds, periods, times, zones

Layout = Literal["wide", "long", "hubverse", "nixtla"] | None

LAYOUTS = ("wide", "long", HUBVERSE, NIXTLA)

_LEVEL_TITLES = ("q", "percentile", "level", "tau", "prob")  # how those of a long table begin
_ROWS = 50_000  # that are written at a time


def to_frame(data: xr.DataArray | xr.Dataset, *, layout: Layout = None, dims: Dims = None) -> pd.DataFrame:
    """A result as a pandas DataFrame, which `open_forecast` reads again.

    Args:
        data: A forecast, scores or any other labelled result. A layout needs one forecast.
        layout: ``"wide"`` has a column for each member or level, and ``"long"`` a row. ``"hubverse"`` and
            ``"nixtla"`` are those of forecast hubs and of statsforecast. A forecast that was read from a
            table of that layout gets its columns again, and cases without values are left out. None is the
            table of `write`.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        The table, with times as datetimes. Its ``attrs`` hold each variable's attributes that are text.

    Examples:
        >>> coords = {"time": pd.to_datetime(["2024-03-01"]), "quantile": [0.1, 0.9]}
        >>> to_frame(xr.DataArray([[48.0, 55.0]], coords, name="load"), layout="wide").columns.tolist()
        ['time', 'load_q10', 'load_q90']
    """
    if not isinstance(data, xr.DataArray | xr.Dataset):
        raise InputError(f"Cannot make a table of a {type(data).__name__}, only of a DataArray or a Dataset.")
    check_choice(layout, (None, *LAYOUTS), "layout")
    dataset = as_dataset(data, dims)
    frame = pd.concat(frames(dataset, dims, layout, "DataFrame"), ignore_index=True)
    frame.attrs = text_attrs(dataset)
    return frame


def text_attrs(dataset: xr.Dataset) -> dict[str, dict[Hashable, str]]:
    """Each variable's attributes that are text, as a DataFrame keeps them."""
    return {
        str(name): {key: value for key, value in data.attrs.items() if isinstance(value, str)}
        for name, data in dataset.items()
    }


def level_titles(name: Hashable, levels: list[float]) -> list[str]:
    """Those of the columns of a wide table: in percent, unless that would be read as other levels."""
    as_read = levels_in([f"q{100 * level:g}" for level in levels]) or []
    is_clear = list(map(label_key, as_read)) == list(map(label_key, levels))
    return [f"{name}_q{100 * level:g}" if is_clear else f"{name}_q{level:.10g}" for level in levels]


def _interval_title(name: Hashable, level: float) -> str:
    side = "lo" if level < 0.5 else "hi"
    return str(name) if level == 0.5 else f"{name}-{side}-{200 * abs(level - 0.5):g}"


def refuse_large(data: xr.DataArray | xr.Dataset) -> None:
    """A table is held in memory."""
    total = sum(each.size for each in data.values()) if isinstance(data, xr.Dataset) else data.size
    limits.refuse_above(total, limits.TABLE_CELLS, "values to write as a table", "Write NetCDF or Zarr.")


def frames(dataset: xr.Dataset, dims: Dims, layout: Layout, kind: str) -> Iterator[pd.DataFrame]:
    """The table, a few rows at a time, for a `kind` of output: "CSV", "JSON", "Parquet" or "DataFrame"."""
    refuse_large(dataset)
    attrs, dataset = file_attrs(dataset), compute(without_quality(dataset), "Computing")
    if layout is None:
        return _plain_frames(dataset, dims, units=kind == "CSV", iso=kind in ("CSV", "JSON"))
    if len(dataset.data_vars) != 1:
        raise InputError(f"The layout {layout!r} is for one forecast, not {list(dataset)}. Select one.")
    forecast = _Forecast(*ensemble(next(iter(dataset.values())), dims))
    if layout == NIXTLA and not forecast.roles.has_levels:
        raise InputError(
            "The layout 'nixtla' holds intervals. Issue some with ", Argument.named("quantiles"), "."
        )
    form = Form.from_text(attrs[FORM]) if FORM in attrs else None
    if form is None or form.layout != layout or not forecast.fits(form):
        form = forecast.usual_form(layout, units=kind == "CSV")
    if kind == "Parquet" and layout == HUBVERSE:
        return forecast.with_hub_types(form)
    return forecast.frames(form)


def _plain_frames(dataset: xr.Dataset, dims: Dims, *, units: bool, iso: bool) -> Iterator[pd.DataFrame]:
    """The table, a few rows at a time. With `units` they are in the titles, and with `iso` times are text."""
    roles = find_roles(dataset, dims)
    member = roles.member if roles.member in dataset.dims and not roles.has_levels else None
    sizes = {dim: size for dim, size in dataset.sizes.items() if dim != member}

    columns = _label_columns(dataset, roles, dims, member, iso)
    for name, data in dataset.items():
        suffix = _units_suffix(data) if units else ""
        if member in data.dims:
            for position, label in enumerate(labels.plain(dataset[member].values).tolist()):
                columns[_member_title(name, label) + suffix] = data.variable.isel({member: position})
        else:
            columns[f"{name}{suffix}"] = _writable(data.variable, iso)
    return _in_rows(columns, sizes)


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


def _in_rows(columns: Mapping[str, xr.Variable], sizes: Mapping[Hashable, int]) -> Iterator[pd.DataFrame]:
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


def _member_title(name: Hashable, label: object) -> str:
    return f"{name}_member_{label_key(label)}"


def _units_suffix(data: xr.DataArray) -> str:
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


@dataclass(frozen=True)
class _Forecast:
    data: xr.DataArray
    roles: Roles
    along: str  # the dimension of the members or the levels

    @property
    def sites(self) -> list[str]:
        lead = dimension_of(self.data, self.roles.lead)
        return [dim for dim in group_dims(self.data, self.roles) if dim != lead]

    @property
    def ids(self) -> list[Any]:
        if self.roles.has_levels:
            return list(levels_of(self.data, self.along).tolist())
        return list(labels.plain(self.data[self.along]).tolist())

    @property
    def along_title(self) -> str:
        return "quantile" if self.roles.has_levels else "member"

    def fits(self, form: Form) -> bool:
        """Whether the form tells all its cases apart, and wants no coordinate that is gone."""
        held = set(form.columns.values()) - set(form.constants)
        named = {each for each in held if not each.startswith("<")}
        one_run = dimension_of(self.data, self.roles.time) is None or self.data[self.roles.time].size == 1
        has_runs = forms.TIME in held or {forms.VALID, forms.LEAD} <= held or one_run
        return set(self.sites) <= named <= set(self.data.coords) and has_runs

    def usual_form(self, layout: str, *, units: bool) -> Form:
        name, has_lead = str(self.data.name), self.roles.lead is not None
        if layout == HUBVERSE:
            sites = {"location": self.sites[0]} if len(self.sites) == 1 else {dim: dim for dim in self.sites}
            constants = {} if TARGET in self.data.coords else {TARGET: name}
            held = {"reference_date": forms.TIME, TARGET: TARGET, HORIZON: forms.LEAD, **sites}
            held |= {"target_end_date": forms.VALID, OUTPUT_TYPE: forms.KIND, OUTPUT_ID: forms.ALONG}
            return Form(layout, held | {"value": forms.VALUE}, constants)
        if layout == NIXTLA:
            if len(self.sites) > 1:
                raise InputError(
                    f"The layout 'nixtla' has one column of series, not {self.sites}. Join them."
                )
            held = {"unique_id": self.sites[0] if self.sites else "unique_id", "ds": forms.VALID}
            held |= {ISSUE_TITLE: forms.TIME} if has_lead else {}
            return Form(layout, held | {name: forms.VALUES}, {} if self.sites else {"unique_id": name})
        held = {"issue_time": forms.TIME, "valid_time": forms.VALID} if has_lead else {"time": forms.TIME}
        held |= {dim: dim for dim in self.sites}
        suffix = _units_suffix(self.data) if units else ""
        if layout == "long":
            return Form(layout, held | {self.along_title: forms.ALONG, name + suffix: forms.VALUE})
        titles = [title + suffix for title in self._titles(layout, name)]
        by_label = dict(zip(map(label_key, self.ids), titles, strict=True))
        return Form(layout, held | {name: forms.VALUES}, titles=by_label)

    def frames(self, form: Form) -> Iterator[pd.DataFrame]:
        columns: dict[str, xr.Variable] = {}
        values = self._values(form)
        for title, held in form.columns.items():
            if held in (forms.VALUE, forms.VALUES):
                columns |= values
            elif title in form.constants:
                columns[title] = xr.Variable((), form.constants[title])
            elif held == forms.ALONG and form.layout == "long":
                # The table's own title stays, unless it held members and now holds levels, or the reverse.
                still_fits = title.lower().startswith(_LEVEL_TITLES) == self.roles.has_levels
                columns[title if still_fits else self.along_title] = self._ids(form)
            else:
                columns[title] = self._column(held, form)
        first = self.sites if form.layout == NIXTLA else []
        order = dict.fromkeys([*first, *(dim for dim in self.data.dims if dim != self.along)])
        order |= dict.fromkeys([self.along] if form.title_of(forms.VALUE) else [])
        is_count = form.layout == HUBVERSE and not has_fractions(self.data) and not np.isinf(self.data).any()
        zone = zones.parse(form.timezone) if form.timezone else None
        for frame in _in_rows(columns, {dim: self.data.sizes[dim] for dim in order}):
            for title in frame.select_dtypes("datetime") if zone else ():
                frame[title] = frame[title].dt.tz_localize("UTC").dt.tz_convert(zone)
            for title in form.date_titles:
                frame[title] = frame[title].dt.date
            frame = frame.dropna(how="all", subset=list(values))
            yield frame.astype(dict.fromkeys(values, int)) if is_count else frame

    def with_hub_types(self, form: Form) -> Iterator[pd.DataFrame]:
        """The `frames`, with dates that have no time of day, locations as text, and values as doubles."""
        timed = [title for title, held in form.columns.items() if held in (forms.TIME, forms.VALID)]
        stamps = {title: self._column(form.columns[title], form).values for title in timed}
        dated = [title for title in timed if stamps[title].dtype.kind == "M" and not form.timezone]
        dated = [title for title in dated if (stamps[title] == stamps[title].astype("M8[D]")).all()]
        types: dict[str, Any] = {}
        for title, held in form.columns.items():
            if held == forms.VALUE:
                types[title] = float
            elif title.lower() == LOCATION or (held == forms.ALONG and form.has_text_ids):
                types[title] = str
            elif held == forms.LEAD and title in form.integer_types:
                types[title] = form.integer_types[title]
        for frame in self.frames(replace(form, date_titles=dated)):
            yield frame.astype(types)

    def _values(self, form: Form) -> dict[str, xr.Variable]:
        if title := form.title_of(forms.VALUE):
            return {title: self.data.variable}
        if set(map(label_key, self.ids)) <= form.titles.keys():
            titles = [form.titles[label_key(label)] for label in self.ids]
        else:
            titles = self._titles(form.layout, form.point_title or self.data.name)
        found = {title: self.data.variable.isel({self.along: k}) for k, title in enumerate(titles)}
        order = [title for title in form.columns if title in form.titles.values()]
        return {title: found[title] for title in (*order, *found) if title in found}

    def _titles(self, layout: str, name: Hashable) -> list[str]:
        """Those of a wide table's members or levels."""
        if not self.roles.has_levels:
            return [_member_title(name, label) for label in self.ids]
        if layout == NIXTLA:
            return [_interval_title(name, level) for level in self.ids]
        return level_titles(name, self.ids)

    def _column(self, held: str, form: Form) -> xr.Variable:
        if held == forms.ALONG:
            return self._ids(form)
        if held == forms.KIND:
            return xr.Variable((), "quantile" if self.roles.has_levels else "sample")
        if held == forms.LEAD:
            return self._leads(form)
        if held not in (forms.TIME, forms.VALID):
            return xr.Variable(self.data[held].dims, labels.plain(self.data[held]))
        line = times.timeline(self.data, self.roles)
        numbers = line.issue if held == forms.TIME else line.valid
        if numbers is None:
            raise InputError(f"The layout {form.layout!r} needs valid times. Give the leads their units.")
        return as_integers_if_whole(xr.Variable(numbers.dims, times.to_dates(numbers.values, line.calendar)))

    def _ids(self, form: Form) -> xr.Variable:
        """Levels on the table's own scale, or members. A hub's samples stay apart where they were."""
        ids = xr.Variable(self.along, self.ids)
        title = form.title_of(forms.ALONG)
        if self.roles.has_levels and title.lower().startswith("percentile"):
            ids = as_integers_if_whole((100 * ids).round(8))
        elif (form.has_own_samples or form.has_lead_samples) and not self.roles.has_levels:
            lead = dimension_of(self.data, self.roles.lead)
            apart = self.sites if form.has_own_samples else []
            apart += [lead] if lead and form.has_lead_samples else []
            sizes = {dim: self.data.sizes[dim] for dim in (*apart, self.along)}
            ids = xr.Variable(sizes, 1 + np.arange(prod(sizes.values())).reshape(*sizes.values()))
        return ids.astype(str) if title in form.text_titles else ids

    def _leads(self, form: Form) -> xr.Variable:
        """In the table's own units. A hub's are weeks, or days where those are not whole."""
        if HORIZON_NUMBER in self.data.coords:
            return as_integers_if_whole(self.data[HORIZON_NUMBER].variable.to_base_variable())
        if self.roles.lead is None:
            return xr.Variable((), 0)
        numbers, unit = times.lead_numbers(self.data[self.roles.lead])
        if form.lead_units is not None:
            one_unit, _ = times.lead_numbers(xr.DataArray(1, attrs={"units": form.lead_units}))
            return as_integers_if_whole(numbers / one_unit)
        if unit != "seconds":
            return as_integers_if_whole(numbers)
        if form.layout == HUBVERSE:
            return as_integers_if_whole(numbers / (times.DAY if (numbers % times.WEEK).any() else times.WEEK))
        return xr.Variable(numbers.dims, np.char.mod("%gh", numbers.values / times.HOUR))
