"""The rows of a forecast hub's model output and oracle output (https://docs.hubverse.io)."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from forecast_recal.errors import Argument, InputError, note
from forecast_recal.io.tables import cells, columns
from forecast_recal.io.tables.table import Table
from forecast_recal.labelled.labels import TARGET, show_labels

OUTPUT_TYPE, OUTPUT_ID, HORIZON, LOCATION = "output_type", "output_type_id", "horizon", "location"
HORIZON_NUMBER = "horizon_number"  # the coordinate that keeps a hub's own count of its leads
SAMPLE = "sample"
POINT_TYPES = ("median", "mean")

_SPREAD_TYPES = ("quantile", SAMPLE)
_PROBABILITY_TYPES = ("pmf", "cdf")
_TYPES = (*_SPREAD_TYPES, *POINT_TYPES, *_PROBABILITY_TYPES)
_ORACLE = "oracle_value"
_TITLES = (OUTPUT_TYPE, OUTPUT_ID, HORIZON, TARGET, _ORACLE, "value", "reference_date", "forecast_date")
_BY_LETTERS = {title.replace("_", ""): title for title in _TITLES}


def usual_title(title: str) -> str:
    """One of a hub's titles as the hubverse spells it. Any other stays as it is."""
    return _BY_LETTERS.get(columns.simplify(title).replace("_", ""), title)


def is_hub(table: Table) -> bool:
    """Whether it has both of the columns that say what each value is."""
    return {OUTPUT_TYPE, OUTPUT_ID} <= set(map(usual_title, table.frame))


def _with_usual_titles(table: Table) -> Table:
    columns.find_role_columns(table.columns, table.options.dims, table.path)  # It refuses twins.
    return replace(table, frame=table.frame.rename(columns=usual_title))


def _types(table: Table) -> Any:
    """Each row's output type, in lower case."""
    codes, found = cells.distinct_text(table.frame[OUTPUT_TYPE], lambda cell: cell.strip().lower())
    problem = f"is no output type. Write one of {', '.join(_TYPES)}."
    table.refuse_any(OUTPUT_TYPE, ~np.isin(found, _TYPES), problem, codes=codes)
    return found.astype(str)[codes]


def forecast_rows(given: Table) -> tuple[Any, str, str | None]:
    """The rows of one output type and one target, without those two columns; the type; and the target."""
    table = _with_usual_titles(given)
    frame, types = table.frame, _types(table)
    usable = [kind for kind in _SPREAD_TYPES if kind in types]
    usable = usable or [kind for kind in POINT_TYPES if kind in types]
    if not usable:
        raise InputError(
            f"{table.path} has only {show_labels(np.unique(types))} rows, and no quantiles or samples."
        )
    is_used = np.isin(types, usable)
    by_row = cells.text(frame[TARGET]) if TARGET in frame else np.full(len(frame), None)
    targets = sorted(set(by_row[is_used]))
    for key, found in ((TARGET, targets), (OUTPUT_TYPE, usable)):
        if len(found) > 1:
            raise InputError(
                f"{table.path} has rows with the {key}s {show_labels(found)}. Choose with ",
                Argument.entry("where", key, found[0]),
                ".",
            )
    # The probabilities of another target's categories are no part of this forecast.
    is_lost = ~is_used & ((by_row == targets[0]) | np.isin(types, POINT_TYPES))
    if is_lost.any():
        note(
            f"The hub's {show_labels(np.unique(types[is_lost]))} rows are left out, also of any result. "
            f"Only the {usable[0]} rows are read. To choose the rows yourself, give ",
            Argument.entry("where", OUTPUT_TYPE, usable[0]),
            ".",
        )
    return frame[is_used].drop(columns=[OUTPUT_TYPE, TARGET], errors="ignore"), usable[0], targets[0]


def renumbered_samples(frame: Any) -> tuple[Any, bool, bool]:
    """Each row's sample, counted from one; and whether the ids were new for each series, and for each lead.

    A hub's rows share an id only if they were drawn together.
    """
    along = [title for title in frame if columns.column(title, None).role in ("lead", "valid")]
    others = [title for title in frame if title not in (*along, HORIZON_NUMBER, SAMPLE, "value")]
    ids = _groups(frame, [SAMPLE])
    series, leads = _groups(frame, others), _groups(frame, along)
    leads_of_id = leads.groupby([series, ids]).transform("nunique")
    has_paths = leads_of_id.groupby(series).transform("max") > 1
    by_draw = ids.groupby([series, leads.where(~has_paths, -1)])
    numbers = by_draw.rank(method="dense").astype(int).to_numpy()
    most_in_series = ids.groupby(series).nunique().max()
    return numbers, bool(most_in_series < ids.nunique()), bool(numbers.max() < most_in_series)


def _groups(frame: Any, titles: list[str]) -> Any:
    """A number for each row, in order of appearance. Rows that agree in some columns share it."""
    if not titles:
        return pd.Series(np.zeros(len(frame), int))
    as_text = pd.DataFrame({title: cells.text(frame[title]) for title in titles})
    return as_text.groupby(titles, sort=False).ngroup()


def observed_rows(given: Table) -> Table:
    """Oracle output with one row for each observation. Any other table stays as it is.

    An oracle repeats the observed value for each output type and horizon, and has 0 or 1 for probabilities.
    """
    if _ORACLE not in map(usual_title, given.frame):
        return given
    table = _with_usual_titles(given)
    frame = table.frame
    if OUTPUT_TYPE in frame:
        frame = frame[~np.isin(_types(table), _PROBABILITY_TYPES)]
    if frame.empty:
        raise InputError(f"{table.path} has only the probabilities of categories, and no observed values.")
    repeating = [OUTPUT_TYPE, OUTPUT_ID]
    if any(each.role in ("valid", "clock") for each in table.columns):
        repeating += [each.title for each in table.columns if each.role in ("time", "lead")]
    frame = frame.drop(columns=repeating, errors="ignore")
    as_text = pd.DataFrame({title: cells.text(frame[title]) for title in frame})
    return replace(table, frame=frame[~as_text.duplicated().to_numpy()])
