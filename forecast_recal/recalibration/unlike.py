"""One warning for a run that is unlike the training."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from forecast_recal.cases import labels
from forecast_recal.cases.groups import Labelled
from forecast_recal.core.compute import Array
from forecast_recal.core.features.envelope import Oddity
from forecast_recal.errors import Alarm, Phrase, warn
from forecast_recal.recalibration.faults import HOW_TO_KEEP
from forecast_recal.recalibration.frame import Frame
from forecast_recal.recalibration.recipe import Recipe

_PHRASES = {
    Oddity.LEVEL: "its level is far outside the training's",
    Oddity.WIDE: "its spread is far above the training's",
    Oddity.NARROW: "its spread is far below the training's",
    Oddity.FEW_MEMBERS: "nearly all its members are missing",
    Oddity.COVARIATE: "a covariate is far from the training's, and counts as missing",
    Oddity.STRAY_MEMBER: "a member is far from all the others, and counts as missing",
}


@dataclass(frozen=True)
class Watch:
    """What is odd about a forecast as a whole, and how its odd cases will be told of."""

    remarks: tuple[str, ...]
    alarm: Alarm | None  # rung by lazy work, when it is computed

    @classmethod
    def of(cls, frame: Frame, recipe: Recipe, inputs: Iterable[Labelled]) -> "Watch":
        remarks = []
        ours, theirs = recipe.standard_name, frame.standard_name
        if ours and theirs and ours != theirs:
            remarks.append(f"its standard_name is {theirs!r}, and the model is for {ours!r}")
        if recipe.run_hours and (new := [hour for hour in frame.run_hours if hour not in recipe.run_hours]):
            remarks.append(
                f"it has runs at {_hours(new)}, and the training only at {_hours(recipe.run_hours)}"
            )
        is_lazy = any(data.chunks is not None for data in inputs)
        return cls(tuple(remarks), Alarm() if is_lazy and not remarks else None)

    def report(self, oddities: xr.DataArray) -> None:
        """Warn of the remarks, and of the cases' `Oddity` flags if they are known yet."""
        remarks = list(self.remarks)
        if oddities.chunks is None:

            def where(found: Array) -> str:
                place = labels.show_place(
                    oddities, labels.first_place(xr.DataArray(found, dims=oddities.dims))
                )
                return f" ({found.sum():,} of {found.size:,} cases, first at {place})" if place else ""

            remarks += _remarks(oddities.values, where)
            is_replaced = oddities.values & Oddity.REPLACED.value > 0
            if is_replaced.any():
                warn(_describe_replaced(where(is_replaced)))
        if remarks:
            warn(_message(remarks), *_how_to_keep(oddities.values if oddities.chunks is None else 0))


def describe_oddities(oddities: Array) -> tuple[Phrase, ...]:
    """The warning for cases whose labels are not at hand."""
    remarks = _remarks(oddities, lambda _: " in some cases")
    texts = [_message(remarks)] if remarks else []
    if (oddities & Oddity.REPLACED.value).any():
        texts.append(_describe_replaced(" in some cases"))
    return " ".join(texts), *_how_to_keep(oddities)


def _how_to_keep(oddities: Array | int) -> tuple[Phrase, ...]:
    return HOW_TO_KEEP if np.any(oddities & (Oddity.COVARIATE | Oddity.STRAY_MEMBER).value) else ()


def _describe_replaced(where: str) -> str:
    return (
        "The recalibrated forecast was not finite, or out of all proportion to the raw one and to the "
        f"training{where}. A simpler one was issued there. Check the training data, and fit again."
    )


def _remarks(oddities: Array, where: Callable[[Array], str]) -> list[str]:
    found = {phrase: oddities & flag.value > 0 for flag, phrase in _PHRASES.items()}
    return [phrase + where(cases) for phrase, cases in found.items() if cases.any()]


def _hours(hours: Iterable[int]) -> str:
    return ", ".join(f"{hour:02d}:00" for hour in hours) + " UTC"


def _message(remarks: list[str]) -> str:
    return f"The forecast is unlike the training: {'; '.join(remarks)}. Check it, or fit on runs like it."
