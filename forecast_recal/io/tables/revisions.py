"""Observations that come in several versions, each with the date on which it was published."""

from dataclasses import replace

import pandas as pd

from forecast_recal.errors import InputError
from forecast_recal.io.tables import cells
from forecast_recal.io.tables.dates import dates
from forecast_recal.io.tables.sorted_columns import sort_columns
from forecast_recal.io.tables.table import Table

_AS_OF = "as_of"


def latest_rows(table: Table) -> Table:
    """The latest version of each row, without the column ``as_of``. Any other table stays as it is."""
    title = next((each.title for each in table.columns if each.name == _AS_OF), None)
    if title is None:
        return table
    codes, found = dates(table, title, None, local=False, keys=())
    published = pd.Series(found.at(codes).utc)
    rest = replace(table, frame=table.frame.drop(columns=title))
    measured = [each.title for each in sort_columns(rest, needs_time=True).measured]
    keys = pd.DataFrame({each: cells.text(rest.frame[each]) for each in rest.frame if each not in measured})
    if keys.assign(**{_AS_OF: published}).duplicated().any():
        raise InputError(
            f"{table.path} has several rows for one time and one {title!r}, so their versions cannot be told "
            "apart. If a column of numbers names the series, title it series_id."
        )
    is_latest = published == published.groupby([keys[each] for each in keys]).transform("max")
    return replace(rest, frame=rest.frame[is_latest.to_numpy()])
