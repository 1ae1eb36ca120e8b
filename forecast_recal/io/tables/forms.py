"""What a forecast's table looked like, so that a result can be written the same way."""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from forecast_recal.errors import InputError
from forecast_recal.io.tables import cells
from forecast_recal.io.tables.columns import Column
from forecast_recal.io.tables.hubs import HORIZON, OUTPUT_ID, OUTPUT_TYPE, is_hub, usual_title
from forecast_recal.io.tables.nixtla import is_nixtla
from forecast_recal.io.tables.sorted_columns import SortedColumns
from forecast_recal.io.tables.table import Table
from forecast_recal.labelled.time import zones

HUBVERSE, NIXTLA = "hubverse", "nixtla"
# What a column holds, if not a coordinate or a constant.
TIME, VALID, LEAD = "<time>", "<valid>", "<lead>"
ALONG, VALUE, VALUES, KIND = "<along>", "<value>", "<values>", "<kind>"


@dataclass(frozen=True)
class Form:
    """The columns that a result can have too."""

    layout: str
    # What each holds, by title and in order. `VALUES` stands for all of a wide table's.
    columns: dict[str, str]
    constants: dict[str, str] = field(default_factory=dict)  # the text of the columns that have just one
    titles: dict[str, str] = field(default_factory=dict)  # of a wide table's values, by member or level
    lead_units: str | None = None
    timezone: str | None = None
    has_own_samples: bool = False  # whether a hub's sample ids differed between the sites
    text_titles: list[str] = field(default_factory=list)  # of typed columns that held numbers as text
    date_titles: list[str] = field(default_factory=list)  # and of those that held dates without times
    has_lead_samples: bool = False  # whether a hub's sample ids differed between the leads
    has_text_ids: bool = False  # whether some of a hub's output type ids were no numbers
    point_title: str | None = None  # that of Nixtla's point forecast, with which its intervals' titles begin
    integer_types: dict[str, str] = field(default_factory=dict)  # such as int32, by a typed column's title

    def title_of(self, held: str) -> str:
        """That of the first column that holds it; empty if none does."""
        return next((title for title, own in self.columns.items() if own == held), "")

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_text(cls, text: str) -> "Form":
        return cls(**json.loads(text))


def form_of(
    given: Table, sorted_columns: SortedColumns, chosen: Mapping[Any, Column], coords: Collection[Any]
) -> Form:
    """`chosen` holds the columns of values, by member or level, and `coords` names the coordinates."""
    frame, roles, along = given.frame, sorted_columns.roles, sorted_columns.along
    layout = _layout_of(given, is_long=along is not None)
    held = {each.title: f"<{role}>" for role, each in roles.items()}
    if not roles.keys() & {"time", "lead"}:
        held = dict.fromkeys(held, TIME)
    held |= {each.title: VALUE if along else VALUES for each in chosen.values()}
    if along:
        held[along.title] = ALONG
    if layout == HUBVERSE:
        held |= {OUTPUT_ID: ALONG, OUTPUT_TYPE: KIND, HORIZON: LEAD}
    kept, constants = {}, {}
    for each in given.columns:
        title = each.title
        usual = usual_title(title) if layout == HUBVERSE else title
        if usual in held or each.name in coords:
            kept[title] = held.get(usual, each.name)
        elif not cells.is_numeric(frame[title]) and frame[title].nunique(dropna=False) == 1:
            kept[title], constants[title] = title, cells.text(frame[title].iloc[:1])[0]
    types = {} if given.separator else {title: infer_dtype(frame[title]) for title in kept}
    integers = [title for title in types if frame[title].dtype.kind == "i"]
    lead = roles.get("lead")
    is_point = layout == NIXTLA and along is None and len(chosen) == 1
    return Form(
        layout=layout,
        columns=kept,
        constants=constants,
        titles={} if along else {label_key(label): each.title for label, each in chosen.items()},
        lead_units=None if lead is None else lead.units or given.options.lead_units,
        timezone=_timezone(sorted_columns.table, roles.get("valid") or roles["time"]),
        text_titles=[title for title in types if types[title] == "string" and kept[title] == ALONG],
        date_titles=[title for title in types if types[title] == "date" and kept[title] in (TIME, VALID)],
        point_title=next(iter(chosen.values())).title if is_point else None,
        integer_types={title: f"int{8 * frame[title].dtype.itemsize}" for title in integers},
    )


def _layout_of(table: Table, *, is_long: bool) -> str:
    if is_hub(table):
        return HUBVERSE
    if is_nixtla(table):
        return NIXTLA
    return "long" if is_long else "wide"


def label_key(label: Any) -> str:
    """A member or a level, as a title and `Form.titles` spell it."""
    return f"{label:g}" if isinstance(label, float) else str(label)


def _timezone(table: Table, time: Column) -> str | None:
    """The zone in which the times were given; UTC if they only carried offsets."""
    column = table.frame[time.title]
    zone = table.options.timezone
    if zone is None and isinstance(column.dtype, pd.DatetimeTZDtype):
        with suppress(pa.ArrowException, InputError):  # Some zones have no name.
            name = pa.timestamp("s", column.dtype.tz).tz
            zones.parse(name)
            return str(name)
    return zone or ("UTC" if re.search(r":\d\d ?(Z|[+-]\d\d:?\d\d)$", str(column.iloc[0])) else None)
