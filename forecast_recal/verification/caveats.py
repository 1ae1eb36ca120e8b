"""What a mean score rests on, where that is not simply each forecast's own values in every case."""

from collections.abc import Mapping

import xarray as xr

from forecast_recal.core.numerics.sampling import Stated
from forecast_recal.execution.lazy import unless_lazy
from forecast_recal.labelled.quantiles import FILLED, show_levels
from forecast_recal.verification.inputs import Paired
from forecast_recal.verification.quantile_scores import stated_levels


def caveats(found: Mapping[str, Paired]) -> list[str]:
    """Sentences on forecasts on their common cases. Lazy data is not read to count its gaps."""
    sentences = []
    for name, pairs in found.items():
        if isinstance(pairs.sampling, Stated):
            sentences.append(
                f"{name!r} states {show_levels(pairs.sampling.levels)}. For scores that need others, such "
                f"as the CRPS, those are {FILLED}."
            )
        if pairs.unshared > 0:
            sentences.append(
                f"{pairs.unshared:,} cases of {name!r} are left out: another forecast lacks them."
            )
        sentences += _on_gaps(name, pairs)
    stated = {each.sampling.levels for each in found.values() if isinstance(each.sampling, Stated)}
    if len(stated) > 1 and (levels := stated_levels(*found.values())) is not None:
        sentences.append(f"The weighted interval score takes {show_levels(levels.tolist())}.")
    return sentences


def with_caveats(result: xr.Dataset, found: Mapping[str, Paired]) -> xr.Dataset:
    """With any `caveats` as its attribute ``comment``."""
    sentences = caveats(found)
    return result.assign_attrs(comment=" ".join(sentences)) if sentences else result


def _on_gaps(name: str, pairs: Paired) -> list[str]:
    def count(members: xr.Variable, observation: xr.Variable) -> xr.Variable:
        present: xr.Variable = members.count(pairs.member).where(observation.notnull())
        return present

    counts = unless_lazy(count, pairs.members.variable, pairs.observation.variable)
    if counts is None:
        return []
    observed, sentences = f"of the {int(counts.count()):,} observed cases", []
    if empty := int((counts == 0).sum()):
        sentences.append(f"{name!r} is missing in {empty:,} {observed}, and no forecast is scored on those.")
    short = int(((counts > 0) & (counts < pairs.members.sizes[pairs.member])).sum())
    if short and not pairs.sampling.is_exact:
        sentences.append(f"{name!r} lacks some members in {short:,} {observed}, and is scored on the others.")
    return sentences
