"""Titles and cells that name quantile levels, such as q10, P90, 0.975 and Nixtla's Model-lo-80."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from forecast_recal.cases.labels import show_labels
from forecast_recal.errors import InputError
from forecast_recal.io.columns import Column, simplify

Family = dict[float, Column]  # by level

_NUMBER = r"(?P<number>\d+(?:[.,]\d+)?|\.\d+)"
_LEVEL = re.compile(
    rf"(?:(?P<stem>.+?)[\W_]+)??(?P<sign>q|p|quantile|percentile|perc|pct)?[\W_]?{_NUMBER} ?(?P<percent>%?)",
    re.IGNORECASE,
)
_INTERVAL = re.compile(rf"(?P<stem>.+)-(?P<side>lo|hi)-{_NUMBER}")


def levels_in(texts: Sequence[str]) -> list[float] | None:
    """The levels that some titles or cells name together; None unless all do, and unmistakably."""
    found = [_LEVEL.fullmatch(text) for text in texts]
    parts = [each for each in found if each is not None]
    if len(parts) < len(texts) or not parts:
        return None
    digits = [each["number"].replace(",", ".") for each in parts]
    numbers = np.array(digits, float)
    is_percent = any(each["percent"] for each in parts)
    is_fraction = not is_percent and numbers.max() <= 1 and any("." in each for each in digits)
    is_count = not is_percent and len(parts) < 99 and (np.diff(np.sort(numbers)) == 1).all()  # p1, p2, p3
    if not is_fraction and (is_count or not all(each["sign"] or each["percent"] for each in parts)):
        return None
    if is_fraction:
        levels = numbers
    elif numbers.max() > 100:  # q025, q50 and q975 are what follows the point.
        levels = np.array([f"0.{each}" if each.isdecimal() else "nan" for each in digits], float)
    else:
        levels = numbers / 100
    return None if np.isnan(levels).any() else np.round(levels, 10).tolist()


def quantile_columns(
    columns: Sequence[Column], variable: str | None, path: Path
) -> tuple[str, Family] | None:
    """The name and the columns of the quantile forecast in a wide table, if it has the one that is wanted."""
    families = interval_families(columns) or _level_families(columns)
    if variable is not None:
        families = {name: own for name, own in families.items() if simplify(variable) == simplify(name)}
    if len(families) > 1:
        raise InputError(
            f"{path} has the quantiles of several forecasts, {show_labels(families, 10)}. "
            "Name one with variable= or --forecast-var."
        )
    return next(iter(families.items()), None)


def interval_families(columns: Sequence[Column]) -> dict[str, Family]:
    """By model, the ends of its central intervals. Its median, or else its point forecast, is at 0.5."""
    families: dict[str, Family] = {}
    for each in columns:
        if parts := _INTERVAL.fullmatch(each.title):
            half = float(parts["number"]) / 200
            level = round(0.5 - half if parts["side"] == "lo" else 0.5 + half, 10)
            families.setdefault(parts["stem"], {})[level] = each
    by_title = {each.title: each for each in columns}
    for model, family in families.items():
        if centre := by_title.get(f"{model}-median") or by_title.get(model):
            family[0.5] = centre
    return families


def _level_families(columns: Sequence[Column]) -> dict[str, Family]:
    by_stem: dict[tuple[str, str], list[Column]] = {}
    for each in columns:
        if parts := _LEVEL.fullmatch(each.text):
            by_stem.setdefault((parts["stem"] or "", (parts["sign"] or "").lower()), []).append(each)
    families = {}
    for (stem, sign), own in by_stem.items():
        levels = levels_in([each.text for each in own])
        if levels is None or len(set(levels)) < max(len(own), 2) or (stem and not sign):
            continue
        family = dict(zip(levels, own, strict=True))
        median = simplify(f"{stem} median")
        if centre := next((each for each in columns if each.name == median), None):
            family.setdefault(0.5, centre)
        families[stem or "forecast"] = family
    return families
