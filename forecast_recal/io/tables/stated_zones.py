"""The time zones that a table names apart from its times. They are never passed over in silence."""

import re
from collections.abc import Iterator
from dataclasses import replace

from forecast_recal.errors import Argument, InputError
from forecast_recal.io.tables.table import Table
from forecast_recal.labelled.time import zones

TIMEZONE = Argument.named("timezone", "--table-timezone")

_ABOUT_THE_TIMES = re.compile(r"^\W*(all )?(local )?(times?|timestamps?|dates|hours)\b", re.IGNORECASE)
_IN_UTC = re.compile(r"\b(UTC|GMT)\b(?! ?[+−-])")


def with_stated_zone(table: Table) -> Table:
    """With the zone that it names as its option ``timezone``, unless that is given."""
    if table.options.timezone is not None:
        return table
    return replace(table, options=replace(table.options, timezone=zones.the_one(_in_table(table))))


def refuse_unread_zone(table: Table) -> None:
    """For a table whose times would be taken as UTC."""
    if zone := next(filter(None, _in_table(table)), None):
        raise InputError(
            f"{table.path} mentions {zone[:60]!r}, which does not settle the zone of its times. Give that, "
            "such as 'Europe/Berlin' or 'UTC', with ",
            TIMEZONE,
            ". Times in several zones need their offsets.",
        )


def _in_table(table: Table) -> Iterator[str | None]:
    """Its mentions of zones. One that may be about something else has words added, so is not exact."""
    if any(
        _ABOUT_THE_TIMES.search(line) and _IN_UTC.search(line) and not zones.named_in(line)
        for line in table.notes
    ):
        return
    for line in table.notes:
        entry = re.fullmatch(r"\W*([\w ]+?) *[:=,;\t] *([^,;\t]*)[,;\s]*", line)
        if entry and zones.is_key(entry[1]):
            yield zones.named_by(entry[1], entry[2])
        elif zone := zones.named_in(line):
            yield (
                zone
                if _ABOUT_THE_TIMES.search(line) and not _IN_UTC.search(line)
                else f"{zone}, in: {line.strip()}"
            )
    for key, value in table.frame.attrs.items():
        yield zones.named_by(key, value)
    for each in table.columns:
        column = table.frame[each.title]
        first = str(column.iloc[0])
        yield zones.named_in(each.title if each.role else each.units or "")  # LST may be a temperature.
        if zones.is_key(each.title):
            cells = column.dropna().unique()
            named = [zones.named_by(each.title, cell) for cell in cells]
            yield from named if len(cells) == 1 else (zone and f"{zone}, among others" for zone in named)
        elif (zones.exact(first) or each.name == "zone") and (zone := zones.named_in(first)):
            yield f"{zone}, in the column {each.title}"
