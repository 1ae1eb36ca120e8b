"""Saying what a fit could not use, or could not do."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from forecast_recal.cases import labels, times
from forecast_recal.cases.covariates import column_owners
from forecast_recal.core.features.intake import Fault, Finding
from forecast_recal.errors import InputError, warn
from forecast_recal.recalibration.block_fitting import HINTS
from forecast_recal.recalibration.part import CONSTANT, FITTED, REASONS, TOO_FEW, Part

DIAGNOSTICS = ("status", "cases", "converged", *HINTS)  # the arrays that `report_problems` reads

_FAULTS = {
    Fault.OBSERVATION: "the observation is absurd beside the rest",
    Fault.STUCK: "the observation is stuck on one value",
    Fault.MEMBER: "a member is absurd beside the rest",
    Fault.COVARIATE: "the covariate {covariate!r} is absurd beside the rest",
}


def report_problems(parts: list[Part], where: str) -> None:
    """Raise if a variable has no fitted group. Warn once of each other kind of problem."""
    unfitted, faults = [], []
    for part in parts:
        status, name = part.state["status"].values, f" of {part.recipe.name!r}" * (len(parts) > 1)
        reasons = "; ".join(
            f"{np.sum(status == k)} with {REASONS[k]}" for k in (TOO_FEW, CONSTANT) if k in status
        )
        faults += _describe_faults(part, name)
        if FITTED not in status:
            left_out = f" Left out: {'; '.join(faults)}." if faults else ""
            raise InputError(f"No group{name} can be fitted: {reasons} {_advice(part)}{left_out}")
        if reasons:
            unfitted.append(f"{np.sum(status != FITTED)} of {status.size} groups{name} ({reasons})")
        _warn_of_piles(part, name)
        stalled = np.sum((status == FITTED) & (part.state["converged"].values == 0))
        if stalled:
            warn(
                f"The fit did not converge in {stalled} of {status.size} groups{name}. "
                "See summary(), and check their data."
            )
    if faults:
        warn(f"Left out of the training: {'; '.join(faults)}. If that marks a missing value, set it to NaN.")
    if unfitted:
        warn(f"Not fitted, and passed through raw: {', '.join(unfitted)}. See {where}, or pool them.")


def _advice(part: Part) -> str:
    recipe = part.recipe
    example = next((dim for dim in recipe.groups if dim != recipe.lead), recipe.lead)
    return (
        f"(the most cases in one is {part.state['cases'].values.max()}). "
        f"Give more history, or pool groups, as in pool={example or 'station'!r}."
    )


def _warn_of_piles(part: Part, name: str) -> None:
    for side, (extreme, pick) in enumerate({"minimum": np.min, "maximum": np.max}.items()):
        values = part.state["piles"].values[..., side]
        if part.recipe.bounds[side] is None and np.isfinite(values).any():
            suggested = list(part.recipe.bounds)
            suggested[side] = float(f"{pick(values[np.isfinite(values)]):.6g}")
            warn(
                f"The observations{name} pile up on their {extreme}. If that is a physical limit, "
                f"fit with bounds={tuple(suggested)}."
            )


def _describe_faults(part: Part, name: str) -> list[str]:
    recipe, state, texts = part.recipe, part.state, []
    for fault, phrase in _FAULTS.items():
        findings = state["findings"].isel(fault=fault)
        counts = findings.isel(finding_item=0)
        if not counts.any():
            continue
        group = labels.first_place(counts > 0)
        first = Finding(*findings.isel(group).values)
        place: dict[Hashable, int] = {
            dim: position for dim, position in group.items() if dim in recipe.groups
        }
        place |= zip(
            recipe.pool, map(int, np.unravel_index(int(first.series), recipe.pool_sizes or 1)), strict=False
        )
        if fault is Fault.COVARIATE:
            owner = column_owners(recipe.covariates)[int(first.column)]
            phrase = phrase.format(covariate=list(recipe.covariates)[owner])
        when = f"valid at {times.show(float(first.valid), recipe.calendar)}"
        example = ", ".join(filter(None, [labels.show_place(state, place), when]))
        texts.append(f"{phrase} in {_count(counts, recipe.groups)}{name} ({first.value:g}, {example})")
    return texts


def _count(counts: xr.DataArray, groups: tuple[str, ...]) -> str:
    """A backtest meets the same case in many fits, and counts it once."""
    total = int(counts.max([dim for dim in counts.dims if dim not in groups]).sum())
    return f"{total:,} case{'s' * (total > 1)}"
