"""Each group's own fit, a block of groups at a time."""

from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core import stages, tracking
from forecast_recal.core.arrays import Array
from forecast_recal.core.cases import Cases, by_case, for_training, training_order
from forecast_recal.core.features.recent import Verified, training_past, with_recent_errors
from forecast_recal.core.features.training_record import ConstantGroup, ReportingThreshold, TrainingRange
from forecast_recal.core.group_fit import fit_short
from forecast_recal.core.methods.of_spec import lower_weights, method_of
from forecast_recal.core.network import network_model
from forecast_recal.core.network.training import sample_sizes
from forecast_recal.core.numerics import masked
from forecast_recal.core.results import Fit
from forecast_recal.core.screening import findings
from forecast_recal.core.screening.training_cases import screen
from forecast_recal.core.similar import covariate_effects
from forecast_recal.core.similar.similar_errors import SIMILAR_PREFIX, SimilarErrors, from_model
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import Slot
from forecast_recal.execution import progress
from forecast_recal.execution.mapping import Arrays, Output, map_blocks
from forecast_recal.labelled.roles import case_dims
from forecast_recal.limits import MIN_CASES
from forecast_recal.recalibration import neighbours
from forecast_recal.recalibration.fit.across_groups import FOLD, sample_slots
from forecast_recal.recalibration.fit.subsets import DATE, TRIAL_RUN, TemplateDates
from forecast_recal.recalibration.fit.training_data import TrainingData
from forecast_recal.recalibration.forecast import block_cases, make_cases
from forecast_recal.recalibration.latest_errors import PERSISTENCE, VERIFIED_SIZES, SiteErrors
from forecast_recal.recalibration.variable_model import (
    CONSTANT,
    FITTED,
    LOW_LEVEL,
    RUN_SHARE,
    SHORT,
    TOO_FEW,
    group_slots,
)

FINDINGS = "findings"  # the faults that a fit names, and a model does not keep
FOR_TRIAL = ("trial_location", "trial_scale", "trial_observation")  # likewise, for the choice of a coupling

_LOW = 0.1  # see `LOW_LEVEL`
_NEGLIGIBLE = 0.25  # of the greatest raw CRPS among a site's leads
_Variables = dict[str, xr.Variable]
_Fitter = Callable[[Cases, list[SimilarErrors]], Fit]


def fit_groups(
    training: TrainingData, similar: xr.Dataset, dates: TemplateDates, *, lazily: bool
) -> _Variables:
    """The arrays of `group_slots`, the `FINDINGS`, those `FOR_TRIAL`, and any `sample_slots`."""
    forecast, spec = training.forecast, training.spec
    slots = group_slots(spec) | dict.fromkeys(FOR_TRIAL, Slot((TRIAL_RUN, "pooled_unit"), np.float64))
    sizes = {**spec.axes, **method_of(spec).sizes, DATE: len(dates.template), TRIAL_RUN: len(dates.trial)}
    nearby = neighbours.unknown(spec)
    if spec.shared_terms:
        record = xr.Variable("range_end", similar[SIMILAR_PREFIX + "record_range"].isel({FOLD: -1}).data)
        nearby = neighbours.of(forecast.of_sources(spec.sources), spec, record, lazily=lazily)
        slots |= sample_slots(spec)
        sizes |= sample_sizes(spec) | network_model.network_sizes(spec)
    common = {str(name): each.variable for name, each in similar.items()}
    common |= {DATE: dates.template, TRIAL_RUN: xr.Variable(TRIAL_RUN, dates.trial)}
    latest, persistence = _latest_errors(training, lazily=lazily)
    arrays = map_blocks(
        partial(_fit_block, spec, forecast.source_numbers(spec.sources)),
        training.inputs | nearby | latest,
        {name: Output.of(slot, sizes) for name, slot in slots.items()} | {FINDINGS: Output(findings.AXES)},
        groups=spec.groups,
        cases=case_dims(forecast.data, forecast.roles, spec.pool),
        block_cases=block_cases(len(spec.members) + len(spec.terms)),
        per_group=common,
        label="fitting",
    )
    if spec.lead in spec.groups:
        arrays["steady_fence"] = _with_room(arrays["steady_fence"], arrays["crps_raw"], spec.lead)
    return arrays | persistence


def _fit_block(spec: ModelSpec, member_sources: Array, arrays: Arrays, common: Arrays) -> Arrays:
    """`common` holds the `TemplateDates`, and any errors of similar cases by fold."""
    shared = {name: values[0] for name, values in common.items()}
    given = make_cases(arrays, member_sources)
    effects = covariate_effects.from_model(shared)
    screened = screen(effects.moved(given, spec) if effects else given, spec)
    found = findings.summarise(screened.faults, arrays["valid"], arrays["series"], arrays["capacity"])
    cases, results = screened.cases, {}
    if spec.adaptive:
        cases, limits = with_recent_errors(cases, arrays["known"], screened.stuck_run, spec)
        results = limits.to_arrays()
    if effects:  # Faulty members and covariates are gone now.
        cases = effects.moved(cases, spec)

    similar, count = from_model(shared), cases.present.sum(axis=1)
    lowest, highest = masked.extremes(spec.model_bounds.clip(cases.observation), cases.present).T
    if_short = SHORT if similar else TOO_FEW
    status = np.select([count < MIN_CASES, lowest == highest], [if_short, CONSTANT], FITTED)
    results |= {"cases": count, "status": status, FINDINGS: found}
    results[RUN_SHARE] = given.present.reshape(len(count), -1, spec.series).mean(axis=1)
    by_series = given.observation.reshape(len(count), -1, spec.series).swapaxes(1, 2)
    results[LOW_LEVEL] = masked.quantiles(by_series, np.asarray(True), np.array([_LOW]))[..., 0]
    if CONSTANT in status:
        results |= ConstantGroup.of(cases, np.where(status == CONSTANT, lowest, np.nan)).to_arrays()

    fitters: dict[int, _Fitter] = {FITTED: method_of(spec).fit, SHORT: partial(fit_short, spec)}
    for kind, fitter in fitters.items():
        if (chosen := (status == kind) & (count > 0)).any():
            groups = slice(None) if chosen.all() else chosen
            fitted = _fit(fitter, spec, similar, shared, cases.select(groups))
            if kind == FITTED:
                fitted["covariate_fence"] = screened.covariate_fence[groups]
            for name, values in fitted.items():
                results.setdefault(name, _unfilled(values, len(status)))[chosen] = values
    if spec.tracking is not None:
        weights = {"local_share": results.get("local_share", np.zeros(len(status)))}
        if similar:
            weights[SIMILAR_PREFIX + "share"] = similar[-1].share
        raw_weight, _ = lower_weights(weights)
        results["readiness"] = tracking.readiness(raw_weight)
    return results


def _fit(
    fitter: _Fitter, spec: ModelSpec, similar: list[SimilarErrors], dates: Arrays, given: Cases
) -> Arrays:
    order = training_order(given)
    cases = for_training(given, order)
    fitted = fitter(cases, similar)

    def on_dates(values: Array, axis: str) -> Array:
        """``(group, date, series)``, from values in the order of the training."""
        as_given = np.full(order.shape, np.nan)
        as_given[np.nonzero(cases.present)[0], order[cases.present]] = values[cases.present]
        return as_given.reshape(len(order), -1, spec.series)[:, dates[axis]]

    observed = np.where(cases.present, cases.observation, np.nan)
    for_trial = fitted.held_out.location, fitted.held_out.scale, cases.observation
    return {
        **fitted.arrays,
        **TrainingRange.of(cases, spec.model_bounds).to_arrays(),
        **ReportingThreshold.of(observed, spec.model_bounds.lower).to_arrays(),
        "first_issue": cases.issue[:, 0],
        "last_issue": cases.issue[:, -1],
        "crps_raw": fitted.crps_raw,
        "crps_recalibrated": fitted.crps_recalibrated,
        "effective_cases": fitted.effective_cases,
        "covariate_worth": fitted.covariate_worth,
        "converged": fitted.converged,
        "template": on_dates(fitted.held_out.residual, DATE),
        **{name: on_dates(values, TRIAL_RUN) for name, values in zip(FOR_TRIAL, for_trial, strict=True)},
    }


def _with_room(fence: xr.Variable, crps: xr.Variable, lead: str) -> xr.Variable:
    """A night's forecast may always have been zero. One that is small beside the day's errors is like it."""
    room = _NEGLIGIBLE * crps.fillna(0).max(lead)
    widened: xr.Variable = fence + room * xr.Variable("range_end", [-1, 1])
    return widened


def _unfilled(like: Array, groups: int) -> Array:
    """NaN or zero for every group."""
    return np.full((groups, *like.shape[1:]), np.nan if like.dtype.kind == "f" else 0, like.dtype)


def _latest_errors(training: TrainingData, *, lazily: bool) -> tuple[_Variables, _Variables]:
    """For an adaptive model of several leads: the newest error that each training run knew.

    Returns the input of `make_cases`, and the array that the model keeps. See `neighbours.of` for `lazily`.
    """
    forecast, spec = training.forecast, training.spec
    if stages.LATEST_ERROR not in spec.stages:
        return {}, {}
    verified = map_blocks(
        partial(_verify_block, spec, forecast.source_numbers(spec.sources)),
        training.inputs | neighbours.unknown(spec),
        {"verified": Output(VERIFIED_SIZES, per_case=True)},
        groups=spec.groups,
        cases=case_dims(forecast.data, forecast.roles, spec.pool),
        block_cases=block_cases(len(spec.members)),
    )["verified"]
    if not lazily:
        verified = verified.copy(data=progress.persist(verified.data, "reading"))
    errors = SiteErrors.of(verified, str(spec.lead), spec.leads, training.run_dims)
    persistence = errors.persistence(forecast.line.issue)
    return {"latest": errors.latest(forecast.line.issue, persistence)}, {PERSISTENCE: persistence}


def _verify_block(spec: ModelSpec, member_sources: Array, arrays: Arrays, _: Arrays) -> Arrays:
    screened = screen(make_cases(arrays, member_sources), spec)
    past, judged, limits = training_past(screened.cases, arrays["known"], screened.stuck_run, spec)
    verified = Verified.of(past, judged, limits.of_trained_series(), spec)
    return {"verified": by_case(np.stack(verified, axis=2), spec.series)}
