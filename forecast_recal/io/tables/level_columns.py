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
from forecast_recal.labelled.roles import QUANTILE_DIMS

Family = dict[float, Column]  # by level; empty if the titles leave the levels open

_NUMBER = r"(?P<number>\d+(?:[.,]\d+)?|\.\d+)"
_SIGN = r"(?P<sign>q|ql|p|quantile|percentile|perc|pct)"
_LEVEL = re.compile(
    rf"(?:(?P<stem>.+?)(?:[\W_]+|(?-i:(?<=[a-z])(?=[PQ]))))??{_SIGN}?[\W_]?{_NUMBER} ?(?P<percent>%?)"
    r"(?P<suffix>_[a-z]\w*)?",
    re.IGNORECASE,
)
_INTERVAL = re.compile(rf"(?:(?P<stem>.+)[- ])?(?P<side>lo|hi)[- ]{_NUMBER}", re.IGNORECASE)
_ALL_PERCENTILES = list(range(1, 100))
_SHORTEST_COUNT = 3  # p1 and p2 are usual levels.


def levels_in(texts: Sequence[str]) -> list[float] | None:
    """The levels that some titles or cells name together; None unless all name one.

    The list is empty if they name levels, but no one spelling settles which.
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
        return _rounded(numbers) if is_plain or _are_mirrored(numbers) else None
    ascending = np.sort(numbers).tolist()
    if not has_signs or ((np.diff(ascending) == 1).all() and ascending != _ALL_PERCENTILES):
        return None
    if all(each["sign"].lower() == "p" for each in parts) and _count_members(ascending):
        return None
    if numbers.max() > 100 or _has_leading_decimals(digits):
        return _levels_without_point(digits)
    percentages = numbers / 100
    if not surround_the_median(percentages):
        return None
    may_be_fraction = (numbers > 0) & (numbers < 1)
    return _rounded(percentages) if _are_mirrored(percentages, may_be_fraction) else []


def _has_leading_decimals(digits: Sequence[str]) -> bool:
    """Whether a first zero does more than fill a number up to the width of the others, as in q025 and q50."""
    wholes = [each.partition(".")[0] for each in digits]
    return any(each.startswith("0") and len(each) > min(map(len, wholes)) for each in wholes)


def _levels_without_point(digits: Sequence[str]) -> list[float] | None:
    """What follows the point, as in q025, q5 and q975; or thousandths, as in q25, q500 and q975."""
    if not all(each.isdecimal() for each in digits):
        return None
    widths = set(map(len, digits))
    after_point = np.array([f"0.{each}" for each in digits], float)
    if len(widths) == 1:
        return _rounded(after_point) if surround_the_median(after_point) else None
    readings = after_point, np.array(digits, float) / 10 ** max(widths)
    if mirrored := [each for each in readings if _are_mirrored(each)]:
        return _rounded(mirrored[0])
    # Whole percentages that pair up may stand beside a further tail, as in q10, q50, q90 and q995.
    is_whole = np.array([len(each) == 2 for each in digits])
    is_clear = min(widths) == 2 and "100" not in digits and _are_mirrored(after_point, is_whole)
    return _rounded(after_point) if is_clear else []


def _are_mirrored(levels: NDArray[Any], chosen: Any = slice(None)) -> bool:
    """Whether each of the `chosen` levels is an end of a central interval, whose other end is there too."""
    return set(_rounded(1 - levels[chosen])) <= set(_rounded(levels))


def _count_members(ascending: list[float]) -> bool:
    """Whether most of the numbers count up from the first, as in p1, p2, p3 and p90: perturbed runs."""
    counted = sum(number == ascending[0] + place for place, number in enumerate(ascending))
    is_run = ascending[0] in (0, 1) and _SHORTEST_COUNT <= counted < len(_ALL_PERCENTILES)
    return is_run and 2 * counted > len(ascending)


def surround_the_median(levels: NDArray[Any]) -> bool:
    return bool(0 <= levels.min() < 0.5 < levels.max() <= 1)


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
    families = quantile_families(columns)
    if variable is not None:
        families = {name: own for name, own in families.items() if simplify(variable) == simplify(name)}
    if _has_members(columns, families, variable):
        return None
    if len(families) > 1:
        problem = f"{path} has the quantiles of several forecasts, {show_labels(families, 10)}."
        raise InputError(f"{problem} Name one with ", variable_argument("forecast"), ".")
    if not all(families.values()):
        titles = [each.title for each in columns if _LEVEL.fullmatch(each.text)]
        raise InputError(
            f"In {path}, the titles {show_labels(titles, 10)} do not spell their levels in one clear way. "
            "They may mix fractions and percentages, or name a level twice. Give each level one column, "
            "titled by its fraction, as in q0.025, q0.5 and q0.975."
        )
    return next(iter(families.items()), None)


def quantile_families(columns: Sequence[Column]) -> dict[str, Family]:
    """By forecast, the columns of its quantiles."""
    return interval_families(columns) or _level_families(columns)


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
            families.setdefault(parts["stem"] or "forecast", {})[level] = each
    by_title = {simplify(each.title): each for each in columns}
    for model, family in families.items():
        titles = map(simplify, (f"{model} median", model, f"point {model}"))  # R writes Point Forecast.
        widths = [200 * abs(level - 0.5) for level in family]
        if min(widths) < 1 < max(widths):  # as with lo-0.8 and lo-80
            family.clear()
        elif centres := [title for title in titles if title in by_title]:
            family[0.5] = by_title[centres[0]]
    return families


def _level_families(columns: Sequence[Column]) -> dict[str, Family]:
    by_stem: dict[tuple[str, str, str], list[Column]] = {}
    for each in columns:
        if parts := _LEVEL.fullmatch(each.text):
            key = (parts["stem"] or "", (parts["sign"] or "").lower(), (parts["suffix"] or "").strip("_"))
            by_stem.setdefault(key, []).append(each)
    families: dict[str, Family] = {}
    for (stem, _, suffix), own in by_stem.items():
        levels = levels_in([each.text for each in own])
        if levels is None or len(own) < 2:
            continue
        words = [word for word in (stem, suffix) if word and simplify(word) not in QUANTILE_DIMS]
        name = words[0] if words else "forecast"
        if len(set(levels)) < len(own) or name in families:
            families[name] = {}
            continue
        families[name] = dict(zip(levels, own, strict=True))
        median = simplify(f"{stem} median")
        if centre := next((each for each in columns if each.name == median), None):
            families[name].setdefault(0.5, centre)
    return families
