"""Titles and cells that name quantile levels, such as q10, P90, 0.975 and Nixtla's Model-lo-80."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forecast_recal.errors import InputError
from forecast_recal.io.tables.columns import Column, member_families, members_of, simplify, variable_argument
from forecast_recal.labelled.labels import show_labels

Family = dict[float, Column]  # by level

_NUMBER = r"(?P<number>\d+(?:[.,]\d+)?|\.\d+)"
_SIGN = r"(?P<sign>q|ql|p|quantile|percentile|perc|pct)"
_LEVEL = re.compile(
    rf"(?:(?P<stem>.+?)(?:[\W_]+|(?-i:(?<=[a-z])(?=[PQ]))))??{_SIGN}?[\W_]?{_NUMBER} ?(?P<percent>%?)"
    r"(?P<suffix>_[a-z]\w*)?",
    re.IGNORECASE,
)
_INTERVAL = re.compile(rf"(?P<stem>.+)[- ](?P<side>lo|hi)[- ]{_NUMBER}", re.IGNORECASE)
_ALL_PERCENTILES = list(range(1, 100))
_SHORTEST_COUNT = 3  # p1 and p2 are usual levels.


def levels_in(texts: Sequence[str]) -> list[float] | None:
    """The levels that some titles or cells name together; None unless all do, and unmistakably.

    Numbers such as those of p1, p2 and p5, or of q500 and q850, may as well name members or heights. They
    count as levels only if they lie on both sides of the median.
    """
    found = [_LEVEL.fullmatch(text) for text in texts]
    parts = [each for each in found if each is not None]
    if len(parts) < len(texts) or not parts:
        return None
    digits = [each["number"].replace(",", ".") for each in parts]
    numbers = np.array(digits, float)
    if all(each["percent"] for each in parts):
        return _rounded(numbers / 100) if numbers.max() <= 100 else None
    has_signs = all(each["sign"] for each in parts)
    if numbers.max() <= 1 and any("." in each for each in digits):
        is_plain = has_signs or not any(each["stem"] for each in parts)
        return _rounded(numbers) if is_plain or _is_symmetric(numbers) else None
    ascending = np.sort(numbers).tolist()
    if not has_signs or ((np.diff(ascending) == 1).all() and ascending != _ALL_PERCENTILES):
        return None
    if all(each["sign"].lower() == "p" for each in parts) and _count_members(ascending):
        return None
    levels = numbers / 100
    if numbers.max() > 100:  # q025, q50 and q975 are what follows the point.
        levels = np.array([f"0.{each}" if each.isdecimal() else "nan" for each in digits], float)
    return _rounded(levels) if surround_the_median(levels) else None


def _count_members(ascending: list[float]) -> bool:
    """Whether most of the numbers count up from the first, as in p1, p2, p3 and p90: perturbed runs."""
    counted = sum(number == ascending[0] + place for place, number in enumerate(ascending))
    is_run = ascending[0] in (0, 1) and _SHORTEST_COUNT <= counted < len(_ALL_PERCENTILES)
    return is_run and 2 * counted > len(ascending)


def surround_the_median(levels: NDArray[Any]) -> bool:
    return bool(0 <= levels.min() < 0.5 < levels.max() <= 1)


def _is_symmetric(levels: NDArray[Any]) -> bool:
    return bool(np.allclose(np.sort(levels), np.sort(1 - levels)))


def _rounded(levels: NDArray[Any]) -> list[float]:
    return list(np.round(levels, 10).tolist())


def quantile_columns(
    columns: Sequence[Column], variable: str | None, path: Path
) -> tuple[str, Family] | None:
    """The name and the columns of the quantile forecast in a wide table, if it has the one that is wanted.

    Beside members, quantiles are taken for their summary.
    """
    if variable is not None and "," in re.sub(r"\(.*?\)", "", variable):  # GARCH(1,1) is one model.
        listed = set(map(simplify, variable.split(",")))
        columns, variable = [each for each in columns if each.name in listed], None
    families = interval_families(columns) or _level_families(columns)
    if variable is not None:
        families = {name: own for name, own in families.items() if simplify(variable) == simplify(name)}
    if _has_members(columns, families, variable):
        return None
    if len(families) > 1:
        raise InputError(
            f"{path} has the quantiles of several forecasts, {show_labels(families, 10)}. Name one with ",
            variable_argument("forecast"),
            ".",
        )
    return next(iter(families.items()), None)


def _has_members(columns: Sequence[Column], families: Mapping[str, Family], variable: str | None) -> bool:
    """Whether the columns beside the `families` of quantiles hold the members that those summarise."""
    levels = {each for family in families.values() for each in family.values()}
    numbered, certain = member_families([each for each in columns if each not in levels])
    if certain and variable in (None, "forecast"):
        return True
    return any(members_of(name, numbered) is not None for name in families)


def interval_families(columns: Sequence[Column]) -> dict[str, Family]:
    """By model, the ends of its central intervals. Its median, or else its point forecast, is at 0.5."""
    families: dict[str, Family] = {}
    for each in columns:
        if parts := _INTERVAL.fullmatch(each.title):
            half = float(parts["number"]) / 200
            level = round(0.5 - half if parts["side"].lower() == "lo" else 0.5 + half, 10)
            families.setdefault(parts["stem"], {})[level] = each
    by_title = {simplify(each.title): each for each in columns}
    for model, family in families.items():
        if centre := by_title.get(simplify(f"{model} median")) or by_title.get(simplify(model)):
            family[0.5] = centre
    return families


def _level_families(columns: Sequence[Column]) -> dict[str, Family]:
    by_stem: dict[tuple[str, str, str], list[Column]] = {}
    for each in columns:
        if parts := _LEVEL.fullmatch(each.text):
            key = (parts["stem"] or "", (parts["sign"] or "").lower(), (parts["suffix"] or "").strip("_"))
            by_stem.setdefault(key, []).append(each)
    families = {}
    for (stem, _, suffix), own in by_stem.items():
        levels = levels_in([each.text for each in own])
        if levels is None or len(set(levels)) < max(len(own), 2):
            continue
        family = dict(zip(levels, own, strict=True))
        median = simplify(f"{stem} median")
        if centre := next((each for each in columns if each.name == median), None):
            family.setdefault(0.5, centre)
        families[stem or suffix or "forecast"] = family
    return families
