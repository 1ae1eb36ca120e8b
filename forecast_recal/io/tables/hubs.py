"""A forecast hub's model output and oracle output (https://docs.hubverse.io), in the form of any table."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from forecast_recal.errors import Argument, InputError, note
from forecast_recal.io.read_options import ask_for_choice
from forecast_recal.io.tables import cells, columns
from forecast_recal.io.tables.columns import HORIZON_NUMBER
from forecast_recal.io.tables.table import Table
from forecast_recal.labelled.labels import TARGET, show_labels

OUTPUT_TYPE, OUTPUT_ID, HORIZON, LOCATION = "output_type", "output_type_id", "horizon", "location"

_SAMPLE = "sample"
_POINT_TYPES = ("median", "mean")
_SPREAD_TYPES = ("quantile", _SAMPLE)
_PROBABILITY_TYPES = ("pmf", "cdf")
_TYPES = (*_SPREAD_TYPES, *_POINT_TYPES, *_PROBABILITY_TYPES)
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


def forecast_table(given: Table) -> tuple[Table, str | None, dict[str, Any]]:
    """Model output as a long table; its target; and the fields of its `Form` that tell of its ids."""
    table = _with_usual_titles(given)
    frame, kind, target = _forecast_rows(table)
    frame = frame.drop(columns=OUTPUT_ID) if kind in _POINT_TYPES else frame.rename(columns={OUTPUT_ID: kind})
    if HORIZON in frame:
        frame = frame.assign(**{HORIZON_NUMBER: frame[HORIZON]})
        if table.having("valid"):  # With both dates, the leads are durations, whatever the hub counts in.
            frame = frame.drop(columns=HORIZON)
    by_series = by_lead = False
    if kind == _SAMPLE:
        numbers, by_series, by_lead = _renumbered_samples(replace(table, frame=frame))
        if by_series or by_lead:
            frame = frame.assign(sample=numbers.astype(str) if table.separator else numbers)
    if "reference_date" in frame:  # Some hubs also say on which day a forecast was made.
        frame = frame.drop(columns="forecast_date", errors="ignore")
    of_ids = {"has_own_samples": by_series, "has_lead_samples": by_lead, "has_text_ids": _has_text_ids(table)}
    return replace(table, frame=frame), target, of_ids


def _has_text_ids(table: Table) -> bool:
    ids = cells.distinct_text(table.frame[OUTPUT_ID], cells.as_number).found
    return bool(pd.isna(pd.to_numeric(ids[ids != ""], errors="coerce")).any())


def _forecast_rows(table: Table) -> tuple[Any, str, str | None]:
    """The rows of one output type and one target, without those two columns; the type; and the target."""
    frame, types = table.frame, _types(table)
    usable = [kind for kind in _SPREAD_TYPES if kind in types]
    usable = usable or [kind for kind in _POINT_TYPES if kind in types]
    if not usable:
        raise InputError(
            f"{table.path} has only {show_labels(np.unique(types))} rows, and no quantiles or samples."
        )
    is_used = np.isin(types, usable)
    by_row = cells.text(frame[TARGET]) if TARGET in frame else np.full(len(frame), None)
    targets = sorted(set(by_row[is_used]))
    for key, found in ((TARGET, targets), (OUTPUT_TYPE, usable)):
        if len(found) > 1:
            problem = f"{table.path} has rows with the {key}s {show_labels(found)}."
            raise ask_for_choice(problem, {key: found[0]})
    # The probabilities of another target's categories are no part of this forecast.
    is_lost = ~is_used & ((by_row == targets[0]) | np.isin(types, _POINT_TYPES))
    if is_lost.any():
        note(
            f"The hub's {show_labels(np.unique(types[is_lost]))} rows are left out, also of any result. "
            f"Only the {usable[0]} rows are read. To choose the rows yourself, give ",
            Argument.entry("where", OUTPUT_TYPE, usable[0]),
            ".",
        )
    return frame[is_used].drop(columns=[OUTPUT_TYPE, TARGET], errors="ignore"), usable[0], targets[0]


def _renumbered_samples(table: Table) -> tuple[Any, bool, bool]:
    """Each row's sample, counted from one; and whether the ids were new for each series, and for each lead.

    A hub's rows share an id only if they were drawn together.
    """
    along = [each.title for each in table.having("lead", "valid")]
    others = [title for title in table.frame if title not in (*along, HORIZON_NUMBER, _SAMPLE, "value")]
    ids, series, leads = (pd.Series(table.combinations(own).codes) for own in ([_SAMPLE], others, along))
    leads_of_id = leads.groupby([series, ids]).transform("nunique")
    has_paths = leads_of_id.groupby(series).transform("max") > 1
    by_draw = ids.groupby([series, leads.where(~has_paths, -1)])
    numbers = by_draw.rank(method="dense").astype(int).to_numpy()
    most_in_series = ids.groupby(series).nunique().max()
    return numbers, bool(most_in_series < ids.nunique()), bool(numbers.max() < most_in_series)


def observation_table(given: Table) -> Table:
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
    if table.having("valid", "clock"):
        repeating += [each.title for each in table.having("time", "lead")]
    table = replace(table, frame=frame.drop(columns=repeating, errors="ignore"))
    return replace(table, frame=table.frame.iloc[table.combinations(table.frame).found])
