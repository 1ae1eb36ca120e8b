"""Naming the values that a fit left out."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from forecast_recal.core.screening.findings import Fault, Finding
from forecast_recal.errors import Argument, Phrase
from forecast_recal.labelled import labels
from forecast_recal.labelled.covariates.columns import column_owners
from forecast_recal.labelled.time import times
from forecast_recal.recalibration.spec import ModelSpec
from forecast_recal.recalibration.variable_model import VariableModel

HOW_TO_KEEP = (" To keep such values, fit with ", Argument("screen=False", "--no-screen"), ".")
FAULTS = {
    Fault.OBSERVATION: "the observation is far from all the rest",
    Fault.STUCK: "the observation is stuck on one value",
    Fault.MEMBER: "a member is far from all the rest",
    Fault.COVARIATE: "the covariate {covariate!r} is far from all the rest",
}


def left_out(faults: list[str], of_what: str) -> tuple[Phrase, ...]:
    """The warning for some described faults."""
    return (
        f"Left out of the {of_what}: {'; '.join(faults)}. If that marks a missing value, set it to NaN, "
        "or read the file with ",
        Argument.named("na_values"),
        ".",
        *HOW_TO_KEEP,
    )


def describe_faults(model: VariableModel, name: str) -> list[str]:
    """For each kind of fault, how many there are, and the place and time of the first."""
    spec, texts = model.spec, []
    for fault in FAULTS:
        findings = model.state["findings"].isel(fault=fault)
        counts = findings.isel(finding_item=0)
        if not counts.any():
            continue
        group = labels.first_place(counts > 0)
        first = Finding(*findings.isel(group).values)
        place: dict[Hashable, int] = {dim: position for dim, position in group.items() if dim in spec.groups}
        positions = np.unravel_index(int(first.series), spec.pool_sizes or 1)
        place |= zip(spec.pool, map(int, positions), strict=False)
        extent = f" in {_count(counts, spec.groups)}{name}"
        texts.append(_describe(fault, first, spec, extent, labels.show_place(model.state, place)))
    return texts


def _describe(fault: Fault, first: Finding, spec: ModelSpec, extent: str, place: str) -> str:
    phrase = FAULTS[fault]
    if fault is Fault.COVARIATE:
        owner = column_owners(spec.covariates)[int(first.column)]
        phrase = phrase.format(covariate=list(spec.covariates)[owner])
    shown = example(float(first.value), float(first.valid), place, spec.calendar)
    return f"{phrase}{extent} ({shown})"


def example(value: float, valid: float, place: str, calendar: str | None) -> str:
    """One faulty value, in words."""
    models = [f"{value:g}", place, f"valid at {times.show(valid, calendar)}"]
    return ", ".join(model for model in models if model)


def _count(counts: xr.DataArray, groups: tuple[str, ...]) -> str:
    """A backtest meets the same case in many fits, and counts it once."""
    total = int(counts.max([dim for dim in counts.dims if dim not in groups]).sum())
    return f"{total:,} case{'s' * (total > 1)}"
