"""Fitting one block of groups, on plain arrays."""

from collections.abc import Callable

import numpy as np

from forecast_recal.core.cases import Cases, for_training, training_order
from forecast_recal.core.features.constant_groups import ConstantGroup
from forecast_recal.core.features.recent import with_recent_errors
from forecast_recal.core.features.reporting_threshold import ReportingThreshold
from forecast_recal.core.features.training_range import TrainingRange
from forecast_recal.core.ladder.fitting import fit_short
from forecast_recal.core.methods.on_ladder import lower_weights
from forecast_recal.core.numerics import masked, point_masses
from forecast_recal.core.numerics.arrays import Array
from forecast_recal.core.protocol import Fit
from forecast_recal.core.screening import findings
from forecast_recal.core.screening.training import screen
from forecast_recal.core.setup import Setup
from forecast_recal.core.similar.model import PREFIX, SimilarErrors, from_model
from forecast_recal.core.tracking import tracker
from forecast_recal.execution.blocks import Arrays, Output
from forecast_recal.recalibration.forecast import make_cases
from forecast_recal.recalibration.spec import ModelSpec
from forecast_recal.recalibration.variable_model import CONSTANT, FITTED, MIN_CASES, SHORT, TOO_FEW

# What a fit finds for its warnings, and a model does not keep.
HINTS = {
    "piles": Output({"range_end": 2}),  # an extreme on which the observations pile up
    "findings": Output(findings.AXES),
}

_Fitter = Callable[[Cases, Setup, list[SimilarErrors]], Fit]


def fit_block(spec: ModelSpec, member_sources: Array, arrays: Arrays, common: Arrays) -> Arrays:
    """The arrays of `part.slots`, the `HINTS` and any lessons.

    `common` holds the dates whose errors history coupling keeps, and any errors of similar cases by fold.
    """
    setup, shared = spec.setup, {name: values[0] for name, values in common.items()}
    screened = screen(make_cases(arrays, member_sources), setup)
    found = findings.summarise(screened.faults, arrays["valid"], arrays["series"], arrays["unit"])
    cases, results = screened.cases, {}
    if spec.adaptive:
        cases, limits = with_recent_errors(cases, arrays["known"], screened.stuck_run, spec.step, setup)
        results = limits.to_arrays()

    similar, count = from_model(shared), cases.present.sum(axis=1)
    lowest, highest = masked.extremes(setup.bounds.clip(cases.observation), cases.present).T
    if_short = SHORT if similar else TOO_FEW
    status = np.select([count < MIN_CASES, lowest == highest], [if_short, CONSTANT], FITTED)
    results |= {"cases": count, "status": status, "findings": found}
    if CONSTANT in status:
        results |= ConstantGroup.of(cases, np.where(status == CONSTANT, lowest, np.nan)).to_arrays()

    fitters: dict[int, _Fitter] = {FITTED: spec.method.fit, SHORT: fit_short}
    for kind, fitter in fitters.items():
        if (chosen := (status == kind) & (count > 0)).any():
            groups = slice(None) if chosen.all() else chosen
            fitted = _fit(fitter, setup, similar, shared["dates"], cases.select(groups))
            if kind == FITTED:
                fitted["covariate_fence"] = screened.covariate_fence[groups]
            for name, values in fitted.items():
                results.setdefault(name, _unfilled(values, len(status)))[chosen] = values
    if spec.tracking is not None:
        shares = {"local_share": results.get("local_share", np.zeros(len(status)))}
        if similar:
            shares[PREFIX + "share"] = similar[-1].share
        raw_weight, _, _ = lower_weights(shares)
        results["readiness"] = tracker.readiness(raw_weight)
    return results


def _fit(fitter: _Fitter, setup: Setup, similar: list[SimilarErrors], dates: Array, given: Cases) -> Arrays:
    order = training_order(given)
    cases = for_training(given, order)
    fitted = fitter(cases, setup, similar)
    residual = np.full(order.shape, np.nan)
    residual[np.nonzero(cases.present)[0], order[cases.present]] = fitted.residual[cases.present]
    observed = setup.bounds.clip(cases.observation)
    return {
        **fitted.arrays,
        **TrainingRange.of(cases).to_arrays(),
        **ReportingThreshold.of(cases, setup.bounds.lower).to_arrays(),
        "first_issue": cases.issue[:, 0],
        "last_issue": cases.issue[:, -1],
        "crps_raw": fitted.crps_raw,
        "crps_recalibrated": fitted.crps_recalibrated,
        "effective_cases": fitted.effective_cases,
        "covariate_worth": fitted.covariate_worth,
        "converged": fitted.converged,
        "template": residual.reshape(len(order), -1, setup.series)[:, dates],
        "piles": point_masses.at_ends(observed, cases.present),
    }


def _unfilled(like: Array, groups: int) -> Array:
    """NaN or zero for every group."""
    return np.full((groups, *like.shape[1:]), np.nan if like.dtype.kind == "f" else 0, like.dtype)
