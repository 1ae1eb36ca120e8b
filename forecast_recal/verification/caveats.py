"""What a mean score rests on, where that is not simply each forecast's own values in every case."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import xarray as xr

from forecast_recal.core.numerics.sampling import Stated
from forecast_recal.errors import note
from forecast_recal.execution import progress
from forecast_recal.execution.lazy import Check
from forecast_recal.labelled.quantiles import FILLED, show_levels
from forecast_recal.verification.case_scores import stated_levels
from forecast_recal.verification.paired_forecast import Paired
from forecast_recal.verification.scaling import SCALED

_NAME = "<name>"  # where a sentence names the forecasts that it holds for


def caveats(found: Mapping[str, Paired], *, scaled: bool = False) -> list[str]:
    """Sentences on forecasts on their common cases. Lazy data is read to count its gaps."""
    gaps = progress.compute(_gaps(found), "Counting missing values")
    return [*_on_labels(found, scaled), *_on_gaps(list(found), gaps)]


def with_caveats(result: xr.Dataset, found: Mapping[str, Paired], score: str, *, scaled: bool) -> xr.Dataset:
    """With any `caveats` as its attribute ``comment``.

    An attribute cannot wait for lazy data. So where that has gaps, computing the `score` gives a note.
    """
    sentences, gaps = _on_labels(found, scaled), _gaps(found)
    if progress.is_lazy(gaps):
        tell = Check(partial(_note_gaps, sentences, list(found)), [gaps])
        result = result.assign({score: tell.along_with(result[score])})
    else:
        sentences = [*sentences, *_on_gaps(list(found), gaps)]
    return result.assign_attrs(comment=" ".join(sentences)) if sentences else result


def _note_gaps(others: list[str], names: Sequence[str], gaps: xr.Dataset) -> None:
    if sentences := _on_gaps(names, gaps):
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
    """For each forecast, how many cases are `observed`, and how many of those are `empty` or `short`."""
    counts: dict[str, list[xr.Variable]] = {"observed": [], "empty": [], "short": []}
    for pairs in found.values():
        present = pairs.members.variable.count(pairs.member).where(pairs.observation.variable.notnull())
        whole = 0 if pairs.sampling.is_exact else pairs.members.sizes[pairs.member]
        counts["observed"].append(present.count())
        counts["empty"].append((present == 0).sum())
        counts["short"].append(((present > 0) & (present < whole)).sum())
    return xr.Dataset({key: xr.Variable.concat(own, "forecast") for key, own in counts.items()})


def _on_gaps(names: Sequence[str], gaps: xr.Dataset) -> list[str]:
    def on_each() -> Iterator[tuple[str, str]]:
        for number, name in enumerate(names):
            observed, empty, short = (int(gaps[key][number]) for key in ("observed", "empty", "short"))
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
        merged.append(
            sentence.replace(_NAME, f"{each} of {', '.join(others)} and {last}" if others else last)
        )
    return merged
