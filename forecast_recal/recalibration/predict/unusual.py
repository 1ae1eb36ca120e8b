"""One warning for a run that is unlike the training."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from forecast_recal.core.features.training_range import Unusual
from forecast_recal.core.numerics.arrays import Array
from forecast_recal.errors import Phrase, WarnOnce, warn
from forecast_recal.execution.groups import Labelled
from forecast_recal.labelled import labels
from forecast_recal.recalibration.faults import HOW_TO_KEEP
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.spec import ModelSpec

_PHRASES = {
    Unusual.LEVEL: "its level is far outside the training's",
    Unusual.WIDE: "its spread is far above the training's",
    Unusual.NARROW: "its spread is far below the training's",
    Unusual.FEW_MEMBERS: "nearly all its members are missing",
    Unusual.COVARIATE: "a covariate is far from the training's, and counts as missing",
    Unusual.STRAY_MEMBER: "a member is far from all the others, and counts as missing",
}


@dataclass(frozen=True)
class Watch:
    """What is odd about a forecast as a whole, and how its odd cases will be told of."""

    remarks: tuple[str, ...]
    once: WarnOnce | None  # rung by lazy work, when it is computed

    @classmethod
    def of(cls, frame: CheckedForecast, spec: ModelSpec, inputs: Iterable[Labelled]) -> "Watch":
        remarks = []
        ours, theirs = spec.standard_name, frame.standard_name
        if ours and theirs and ours != theirs:
            remarks.append(f"its standard_name is {theirs!r}, and the model is for {ours!r}")
        if spec.run_hours and (new := [hour for hour in frame.run_hours if hour not in spec.run_hours]):
            remarks.append(f"it has runs at {_hours(new)}, and the training only at {_hours(spec.run_hours)}")
        is_lazy = any(data.chunks is not None for data in inputs)
        return cls(tuple(remarks), WarnOnce() if is_lazy and not remarks else None)

    def report(self, unusual: xr.DataArray) -> None:
        """Warn of the remarks, and of the cases' `Unusual` flags if they are known yet."""
        remarks = list(self.remarks)
        if unusual.chunks is None:

            def where(found: Array) -> str:
                place = labels.show_place(unusual, labels.first_place(xr.DataArray(found, dims=unusual.dims)))
                return f" ({found.sum():,} of {found.size:,} cases, first at {place})" if place else ""

            remarks += _remarks(unusual.values, where)
            is_replaced = unusual.values & Unusual.REPLACED.value > 0
            if is_replaced.any():
                warn(_describe_replaced(where(is_replaced)))
        if remarks:
            warn(_message(remarks), *_how_to_keep(unusual.values if unusual.chunks is None else 0))


def describe_oddities(unusual: Array) -> tuple[Phrase, ...]:
    """The warning for cases whose labels are not at hand."""
    remarks = _remarks(unusual, lambda _: " in some cases")
    texts = [_message(remarks)] if remarks else []
    if (unusual & Unusual.REPLACED.value).any():
        texts.append(_describe_replaced(" in some cases"))
    return " ".join(texts), *_how_to_keep(unusual)


def _how_to_keep(unusual: Array | int) -> tuple[Phrase, ...]:
    return HOW_TO_KEEP if np.any(unusual & (Unusual.COVARIATE | Unusual.STRAY_MEMBER).value) else ()


def _describe_replaced(where: str) -> str:
    return (
        "The recalibrated forecast was not finite, or out of all proportion to the raw one and to the "
        f"training{where}. A simpler one was issued there. Check the training data, and fit again."
    )


def _remarks(unusual: Array, where: Callable[[Array], str]) -> list[str]:
    found = {phrase: unusual & flag.value > 0 for flag, phrase in _PHRASES.items()}
    return [phrase + where(cases) for phrase, cases in found.items() if cases.any()]


def _hours(hours: Iterable[int]) -> str:
    return ", ".join(f"{hour:02d}:00" for hour in hours) + " UTC"


def _message(remarks: list[str]) -> str:
    return f"The forecast is unlike the training: {'; '.join(remarks)}. Check it, or fit on runs like it."
