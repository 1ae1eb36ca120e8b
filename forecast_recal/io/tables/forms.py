"""What a forecast's table looked like, so that a result can be written the same way."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from pandas.api.types import infer_dtype

from forecast_recal.io.tables import cells, columns
from forecast_recal.io.tables.columns import Column
from forecast_recal.io.tables.dialects import HORIZON, OUTPUT_ID, OUTPUT_TYPE, Dialect
from forecast_recal.io.tables.sorted_columns import SortedColumns
from forecast_recal.io.tables.table import Table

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

    @classmethod
    def of(
        cls,
        given: Table,
        dialect: Dialect,
        sorted_columns: SortedColumns,
        chosen: Mapping[Any, Column],
        coords: Collection[str],
    ) -> "Form":
        """`chosen` holds the columns of values, by member or level, and `coords` names the coordinates."""
        is_long = sorted_columns.along is not None
        held = {each.title: f"<{role}>" for role, each in sorted_columns.roles.items()}
        if not sorted_columns.roles.keys() & {"time", "lead"}:
            held = dict.fromkeys(held, TIME)
        held |= {each.title: VALUE if is_long else VALUES for each in chosen.values()}
        if sorted_columns.along is not None:
            held[sorted_columns.along.title] = ALONG
        if dialect.renamed:
            held |= {OUTPUT_ID: ALONG, OUTPUT_TYPE: KIND, HORIZON: LEAD}
        kept, constants = {}, {}
        for title in given.frame:
            name = columns.column(title, sorted_columns.options.dims).name
            if title in held or name in coords:
                kept[title] = held.get(title, name)
            elif not cells.is_numeric(given.frame[title]) and given.frame[title].nunique(dropna=False) == 1:
                kept[title], constants[title] = title, cells.text(given.frame[title].iloc[:1])[0]
        lead = sorted_columns.roles.get("lead")
        typed = {} if given.separator else kept
        texts, dates = [], []
        for title, holds in typed.items():
            kind = infer_dtype(given.frame[title])
            if kind == "string" and holds == ALONG:
                texts.append(title)
            elif kind == "date" and holds in (TIME, VALID):
                dates.append(title)
        return cls(
            layout=dialect.name or ("long" if is_long else "wide"),
            columns=kept,
            constants=constants,
            titles={} if is_long else {label_key(label): each.title for label, each in chosen.items()},
            lead_units=None if lead is None else lead.units or sorted_columns.options.lead_units,
            timezone=_timezone(sorted_columns),
            has_own_samples=dialect.has_own_samples,
            text_titles=texts,
            date_titles=dates,
        )

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_text(cls, text: str) -> "Form":
        return cls(**json.loads(text))


def label_key(label: Any) -> str:
    """A member or a level, as `Form.titles` knows it."""
    return f"{label:g}" if isinstance(label, float) else str(label)


def _timezone(sorted_columns: SortedColumns) -> str | None:
    """The zone in which the times were given; UTC if they only carried offsets."""
    column = sorted_columns.table.frame[
        (sorted_columns.roles.get("valid") or sorted_columns.roles["time"]).title
    ]
    typed = str(getattr(column.dtype, "tz", ""))
    zone = sorted_columns.options.timezone or (typed if "/" in typed else None)
    return zone or ("UTC" if re.search(r":\d\d ?(Z|[+-]\d\d:?\d\d)$", str(column.iloc[0])) else None)
