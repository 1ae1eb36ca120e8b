"""Saying what a fit could not use, or could not do."""

from functools import partial

import xarray as xr

from forecast_recal.core import stages
from forecast_recal.errors import Argument, InputError, Phrase, note
from forecast_recal.recalibration.faults import describe_faults, note_left_out
from forecast_recal.recalibration.fit.groups import FINDINGS
from forecast_recal.recalibration.variable_model import (
    CONSTANT,
    REASONS,
    RECALIBRATED,
    TOO_FEW,
    VariableModel,
)

DIAGNOSTICS = ("status", "cases", FINDINGS)  # the arrays that `report_problems` reads


def report_problems(models: list[VariableModel]) -> None:
    """Raise if a variable has no fitted group. Otherwise note what was left out, or passes raw."""
    for model in models:
        status, count = model.state["status"].compute(), partial(_count_groups, model)
        name = f" of {model.spec.name!r}" if len(models) > 1 else ""
        faults = describe_faults(model.state[FINDINGS].compute(), model.spec, model.state, name)
        if not status.isin(RECALIBRATED).any():
            reasons = "; ".join(
                f"{count(status == k)} with {REASONS[k]}" for k in (TOO_FEW, CONSTANT) if k in status
            )
            lost = f" Left out: {'; '.join(faults)}." if faults else ""
            raise InputError(f"No group{name} can be fitted: {reasons} ", *_advice(model), lost)
        note_left_out(faults, "training")
        if too_few := count(status == TOO_FEW):
            note(f"{too_few} of {model.spec.group_count} groups{name} have {REASONS[TOO_FEW]}, and pass raw.")


def _count_groups(model: VariableModel, found: xr.DataArray) -> int:
    """In a replay, each group counts once, however many of its fits have the problem."""
    return int(found.any([dim for dim in found.dims if dim not in model.spec.groups]).sum())


def _advice(model: VariableModel) -> tuple[Phrase, ...]:
    spec = model.spec
    cases = model.state["cases"]
    if stages.SIMILAR_ERRORS in spec.stages or not spec.groups:
        return (f"({cases.sum(spec.groups).values.max()} cases in all). Give more history.",)
    example = next((dim for dim in spec.groups if dim != spec.lead), spec.lead)
    return (
        f"(the most cases in one is {cases.values.max()}). Give more history, or pool groups, as in ",
        Argument(f"pool={example!r}", f"--pool {example}"),
        ".",
    )
