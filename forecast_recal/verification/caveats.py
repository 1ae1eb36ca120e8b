"""What a mean score rests on: filled-in quantiles, missing values, scaling, and a model's training dates."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.sampling import Stated
from forecast_recal.errors import note, warn
from forecast_recal.execution import progress
from forecast_recal.execution.lazy import Check
from forecast_recal.labelled.quantiles import FILLED, show_levels
from forecast_recal.labelled.time import times
from forecast_recal.verification.case_scores import stated_levels
from forecast_recal.verification.paired_forecast import Paired
from forecast_recal.verification.scaling import SCALED

_NAME = "<name>"  # where a sentence names the forecasts that it holds for


def caveats(found: Mapping[str, Paired], *, scaled: bool = False) -> list[str]:
    """Sentences on forecasts on their common cases. Lazy data is read to count its gaps."""
    gaps = progress.compute(_gaps(found), "Counting missing values")
    return [*_on_labels(found, scaled), *_on_gaps(gaps)]


def with_caveats(result: xr.Dataset, found: Mapping[str, Paired], score: str, *, scaled: bool) -> xr.Dataset:
    """With any `caveats` as its attribute ``comment``.

    An attribute cannot wait for lazy data. So where that has gaps, computing the `score` gives a note.
    """
    sentences, gaps = _on_labels(found, scaled), _gaps(found)
    if progress.is_lazy(gaps):
        tell = Check(partial(_note_gaps, sentences), [gaps])
        result = result.assign({score: tell.along_with(result[score])})
    else:
        sentences = [*sentences, *_on_gaps(gaps)]
    return result.assign_attrs(comment=" ".join(sentences)) if sentences else result


def _note_gaps(others: list[str], gaps: xr.Dataset) -> None:
    if sentences := _on_gaps(gaps):
        note(" ".join([*others, *sentences]))


def _on_labels(found: Mapping[str, Paired], scaled: bool) -> list[str]:
    """Those that need no values."""

    def on_each() -> Iterator[tuple[str, str]]:
        for name, pairs in found.items():
            if isinstance(pairs.sampling, Stated):
                stated = f"{_NAME} states {show_levels(pairs.sampling.levels)}."
                yield name, f"{stated} For scores that need others, such as the CRPS, those are {FILLED}."
            if pairs.unshared > 0:
                yield name, f"{pairs.unshared:,} cases of {_NAME} are left out: another forecast lacks them."

    sentences = _each_once(on_each())
    stated = {each.sampling.levels for each in found.values() if isinstance(each.sampling, Stated)}
    if len(stated) > 1 and (levels := stated_levels(*found.values())) is not None:
        sentences.append(f"The weighted interval score takes {show_levels(levels.tolist())}.")
    return [SCALED, *sentences] if scaled else sentences


def _gaps(found: Mapping[str, Paired]) -> xr.Dataset:
    """For each forecast, how many cases are observed, and how many of those lack all members, or some."""
    counts = {}
    for name, pairs in found.items():
        present = pairs.members.variable.count(pairs.member).where(pairs.observation.variable.notnull())
        whole = 0 if pairs.sampling.is_exact else pairs.members.sizes[pairs.member]
        kinds = present.notnull(), present == 0, (present > 0) & (present < whole)
        counts[name] = xr.Variable.concat([each.sum() for each in kinds], "_kind")
    return xr.Dataset(counts)


def _on_gaps(gaps: xr.Dataset) -> list[str]:
    def on_each() -> Iterator[tuple[str, str]]:
        for name in map(str, gaps):
            observed, empty, short = gaps[name].values
            of_all = f"of the {observed:,} observed cases"
            if empty:
                yield name, f"{_NAME} is missing in {empty:,} {of_all}, and no forecast is scored on those."
            if short:
                yield name, f"{_NAME} lacks some members in {short:,} {of_all}, and is scored on the others."

    return _each_once(on_each())


def _each_once(sentences: Iterable[tuple[str, str]]) -> list[str]:
    """A sentence that holds for several forecasts names them all."""
    holders: dict[str, list[str]] = {}
    for name, sentence in sentences:
        holders.setdefault(sentence, []).append(repr(name))
    merged = []
    for sentence, (*others, last) in holders.items():
        each = "Each" if sentence.startswith(_NAME) else "each"
        names = f"{each} of {', '.join(others)} and {last}" if others else last
        merged.append(sentence.replace(_NAME, names))
    return merged


def warn_in_sample(found: Mapping[str, Paired]) -> list[str]:
    """Warn of each forecast that is `in_sample`, and return the warnings."""
    cautions = [caution for name, pairs in found.items() if (caution := in_sample(name, pairs))]
    for caution in cautions:
        warn("in_sample", caution)
    return cautions


def in_sample(name: str, pairs: Paired) -> str:
    """A caution, if the forecast would be scored on issue times that its model was trained on."""
    start, end = (pairs.members.attrs.get(key) for key in ("training_start", "training_end"))
    if start is None or end is None or pairs.roles.time is None:
        return ""
    line = pairs.timeline
    if not _count_between(np.unique(line.issue.values), str(start), str(end), line.calendar):
        return ""  # So lazy observations are read only where there may be something to warn of.
    others = [dim for dim in pairs.observation.dims if dim not in line.issue.dims]
    issue = line.issue.where(pairs.observation.variable.notnull().any(others).compute())
    scored = np.unique(issue.values[~np.isnan(issue.values)])
    if not (inside := _count_between(scored, str(start), str(end), line.calendar)):
        return ""
    return (
        f"{inside:,} of the {len(scored):,} issue times of {name!r} lie in its training period, "
        f"{start} to {end}, so its scores are too good. Score later ones, with --since or .sel."
    )


def _count_between(ascending: Array, start: str, end: str, calendar: str | None) -> int:
    if calendar is None:
        return int(((ascending >= float(start)) & (ascending <= float(end))).sum())

    def text(number: float) -> str:  # ISO 8601 text sorts as the dates do, in any calendar.
        return times.show(number, calendar)

    return bisect_right(ascending, end, key=text) - bisect_left(ascending, start, key=text)
