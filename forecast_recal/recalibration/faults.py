"""Naming the values that a fit or a history left out."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from forecast_recal.core.screening.findings import Fault, Finding
from forecast_recal.core.spec import ModelSpec
from forecast_recal.errors import Argument, note
from forecast_recal.labelled import labels
from forecast_recal.labelled.time import times

FAULTS = {
    Fault.OBSERVATION: "the observation is far from all the rest",
    Fault.STUCK: "the observation is stuck on one value",
    Fault.MEMBER: "a member is far from all the rest",
    Fault.COVARIATE: "the covariate {covariate!r} is far from all the rest",
}


def note_left_out(faults: list[str], of_what: str) -> None:
    """Tell of some described faults."""
    if faults:
        note(
            f"Left out of the {of_what}: {'; '.join(faults)}. If that marks a missing value, set it to NaN, "
            "or read the file with ",
            Argument.named("na_values"),
            ". To keep such values, fit with ",
            Argument("screen=False", "--no-screen"),
            ".",
        )


def describe_faults(
    findings: xr.DataArray, spec: ModelSpec, pooled: xr.Dataset | None, name: str = ""
) -> list[str]:
    """For each kind of fault, how many there are, and the place and time of the first.

    The `findings` are by series, or by group if the labels of the `pooled` series are given.
    """
    texts, dims = [], [dim for dim in findings.dims if dim in findings.coords or dim in spec.groups]
    for fault, phrase in FAULTS.items():
        own = findings.isel(fault=fault)
        counts = own.isel(finding_item=0)
        if not counts.any():
            continue
        group = labels.first_place(counts > 0)
        first = Finding(*own.isel(group).values)
        places = [labels.show_place(findings, {dim: group[dim] for dim in dims})]
        if pooled is not None:
            positions = np.unravel_index(int(first.series), spec.pool_sizes or 1)
            places.append(labels.show_place(pooled, dict(zip(spec.pool, map(int, positions), strict=False))))
        if fault is Fault.COVARIATE:
            owner = spec.columns[int(first.column)]
            phrase = phrase.format(covariate=list(spec.covariates)[owner])
        example = [
            f"{first.value:g}",
            *filter(None, places),
            f"valid at {times.show(first.valid, spec.calendar)}",
        ]
        texts.append(f"{phrase} in {_count(counts, dims)}{name} ({', '.join(example)})")
    return texts


def _count(counts: xr.DataArray, groups: list[Hashable]) -> str:
    """A backtest meets the same case in many fits, and counts it once."""
    total = int(counts.max([dim for dim in counts.dims if dim not in groups]).sum())
    return f"{total:,} case{'s' * (total > 1)}"
