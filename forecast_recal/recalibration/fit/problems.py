"""Saying what a fit could not use, or could not do."""

from functools import partial

import numpy as np
import xarray as xr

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
        status, count = model.state["status"].compute(), partial(_count_groups, model)
        name = f" of {model.spec.name!r}" if len(models) > 1 else ""
        of_all = f"of {model.spec.setup.groups} groups{name}"
        faults += describe_faults(model, name)
        if not status.isin(RECALIBRATED).any():
            reasons = "; ".join(
                f"{count(status == k)} with {REASONS[k]}" for k in (TOO_FEW, CONSTANT) if k in status
            )
            lost = f" Left out: {'; '.join(faults)}." if faults else ""
            raise InputError(f"No group{name} can be fitted: {reasons} ", *_advice(model), lost)
        if too_few := count(status == TOO_FEW):
            unfitted.append(f"{too_few} {of_all} with {REASONS[TOO_FEW]}")
        if without := count((status == SHORT) & (model.state["cases"] == 0)):
            empty.append(f"{without} {of_all}")
        if never_vary := count(status == CONSTANT):
            constant.append(f"{never_vary} {of_all}")
        _warn_of_piles(model, name)
        if stalled := count((status == FITTED) & (model.state["converged"] == 0)):
            warn(
                "not_converged",
                f"The fit did not converge in {stalled} {of_all}. See summary(), and check their data.",
            )
    if faults:
        warn("faulty_training", *left_out(faults, "training"))
    if unfitted:
        warn(
            "not_fitted",
            f"Not fitted, and passed through raw: {', '.join(unfitted)}. See {where}, or pool them.",
        )
    if empty:
        warn(
            "no_observations",
            f"No forecast has an observation in {', '.join(empty)}. They learn from the other groups.",
        )
    if constant:
        warn(
            "constant_group",
            f"Not fitted, as they have {REASONS[CONSTANT]}: {', '.join(constant)}. They issue that value "
            "while their forecast stays like those of the training, and otherwise the raw forecast.",
        )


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


def _warn_of_piles(model: VariableModel, name: str) -> None:
    for side, (extreme, pick) in enumerate({"minimum": np.fmin, "maximum": np.fmax}.items()):
        piles, ends = (model.state[each].values[..., side] for each in ("piles", "observed_range"))
        limit = pick.reduce(ends, axis=None)
        if model.spec.bounds[side] is None and (piles == limit).any():  # No group may pass a bound.
            suggested = list(model.spec.bounds)
            suggested[side] = float(f"{limit:.6g}")
            warn(
                "unstated_bound",
                f"The observations{name} pile up on their {extreme}. If that is a physical limit, fit with ",
                bounds_argument(*suggested),
                ".",
            )
