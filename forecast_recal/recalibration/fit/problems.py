"""Saying what a fit could not use, or could not do."""

import numpy as np

from forecast_recal.core import stages
from forecast_recal.errors import Argument, InputError, Phrase, warn
from forecast_recal.recalibration.faults import describe_faults, left_out
from forecast_recal.recalibration.fit.check import bounds_argument
from forecast_recal.recalibration.fit.groups import FOR_WARNINGS
from forecast_recal.recalibration.variable_model import (
    CONSTANT,
    FITTED,
    REASONS,
    RECALIBRATED,
    SHORT,
    TOO_FEW,
    VariableModel,
)

DIAGNOSTICS = ("status", "cases", "converged", *FOR_WARNINGS)  # the arrays that `report_problems` reads


def report_problems(models: list[VariableModel], where: str) -> None:
    """Raise if a variable has no fitted group. Warn once of each other kind of problem."""
    unfitted, empty, constant, faults = [], [], [], []
    for model in models:
        status = model.state["status"].values
        name = f" of {model.spec.name!r}" if len(models) > 1 else ""
        reasons = "; ".join(
            f"{np.sum(status == k)} with {REASONS[k]}" for k in (TOO_FEW, CONSTANT) if k in status
        )
        faults += describe_faults(model, name)
        if not np.isin(status, RECALIBRATED).any():
            lost = f" Left out: {'; '.join(faults)}." if faults else ""
            raise InputError(f"No group{name} can be fitted: {reasons} ", *_advice(model), lost)
        if TOO_FEW in status:
            unfitted.append(
                f"{np.sum(status == TOO_FEW)} of {status.size} groups{name} with {REASONS[TOO_FEW]}"
            )
        if without := np.sum((status == SHORT) & (model.state["cases"].values == 0)):
            empty.append(f"{without} of {status.size} groups{name}")
        if CONSTANT in status:
            constant.append(f"{np.sum(status == CONSTANT)} of {status.size} groups{name}")
        _warn_of_piles(model, name)
        stalled = np.sum((status == FITTED) & (model.state["converged"].values == 0))
        if stalled:
            warn(
                f"The fit did not converge in {stalled} of {status.size} groups{name}. "
                "See summary(), and check their data."
            )
    if faults:
        warn(*left_out(faults, "training"))
    if unfitted:
        warn(f"Not fitted, and passed through raw: {', '.join(unfitted)}. See {where}, or pool them.")
    if empty:
        warn(f"No forecast has an observation in {', '.join(empty)}. They get what the other groups share.")
    if constant:
        warn(
            f"Not fitted, as they have {REASONS[CONSTANT]}: {', '.join(constant)}. They issue that value "
            "while their forecast stays like those of the training, and otherwise the raw forecast."
        )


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


def _warn_of_piles(model: VariableModel, name: str) -> None:
    for side, (extreme, pick) in enumerate({"minimum": np.min, "maximum": np.max}.items()):
        values = model.state["piles"].values[..., side]
        if model.spec.bounds[side] is None and np.isfinite(values).any():
            suggested = list(model.spec.bounds)
            suggested[side] = float(f"{pick(values[np.isfinite(values)]):.6g}")
            warn(
                f"The observations{name} pile up on their {extreme}. If that is a physical limit, fit with ",
                bounds_argument(*suggested),
                ".",
            )
