"""The time zones that a table names apart from its times. They are never passed over in silence."""

import re
from collections.abc import Iterator

from forecast_recal.errors import Argument, warn
from forecast_recal.io.tables.table import Table
from forecast_recal.labelled.time import zones

TIMEZONE = Argument.named("timezone", "--table-timezone")


def warn_of_table_zone(table: Table) -> None:
    """For a table whose times are taken as UTC."""
    if zone := next(filter(None, _in_table(table)), None):
        warn(
            "unused_timezone",
            f"{table.path} mentions {zone[:60]!r}, but its times have no zone and are taken as UTC. Give "
            "their zone, or 'UTC', with ",
            TIMEZONE,
            ".",
        )


def _in_table(table: Table) -> Iterator[str | None]:
    for line in table.notes:
        yield zones.named_in(line)
        if entry := re.fullmatch(r"\W*([\w ]+?) *[:=,;\t] *([^,;\t]*)[,;\s]*", line):
            yield zones.named_by(entry[1], entry[2])
    for key, value in table.frame.attrs.items():
        yield zones.named_by(key, value)
    for each in table.columns:
        column = table.frame[each.title]
        first = str(column.iloc[0])
        yield zones.named_in(each.title if each.role else each.units or "")  # LST may be a temperature.
        if zones.exact(first) or each.name == "zone":
            yield zones.named_in(first)
        if zones.is_key(each.title):
            yield from (zones.named_by(each.title, cell) for cell in column.dropna().unique())
