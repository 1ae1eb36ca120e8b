"""The time zones that a file names apart from its times. They are never passed over in silence."""

import re
from collections.abc import Iterator
from pathlib import Path

import xarray as xr

from forecast_recal.errors import Argument, InputError, warn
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
    for title, column in table.frame.items():
        first = str(column.iloc[0])
        yield zones.named_in(title)
        yield first if zones.exact(first) and zones.named_in(first) else None
        if zones.is_key(title):
            yield from (zones.named_by(title, cell) for cell in column.dropna().unique())


def check_array_zone(dataset: xr.Dataset, path: Path) -> None:
    """CF gives a zone only as an offset that ends the units of a time, such as +02:00."""
    found = [zones.named_by(key, value) for key, value in dataset.attrs.items()]
    for name, times in dataset.coords.items():
        units = str(times.encoding.get("units", ""))
        if " since " not in units:
            continue
        if re.search(zones.OFFSET, units) and zones.named_in(units):
            raise InputError(
                f"In {path}, {name!r} has the units {units!r}, whose offset libraries read in opposite ways. "
                f"Write them as {zones.with_iso_offset(units)!r} if the clock is that far from UTC."
            )
        if re.search(r":\d\d[\d.]* ?[+-]0*[1-9]", units):
            return
        found += [zones.named_in(units), *(zones.named_by(key, value) for key, value in times.attrs.items())]
    if zone := next(filter(None, found), None):
        warn(
            "unused_timezone",
            f"{path} mentions {zone[:60]!r}, but its times are taken as UTC. If they are not, end their "
            "units with the offset, such as +01:00.",
        )
