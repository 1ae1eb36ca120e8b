"""The fitted model of one variable: its spec, and which arrays it has."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from forecast_recal.core import calibration, stages
from forecast_recal.core.features.training_record import ConstantGroup, ReportingThreshold, TrainingRange
from forecast_recal.core.methods.of_spec import method_of
from forecast_recal.core.network.network_model import NetworkStage
from forecast_recal.core.ordering.coupling import Coupling
from forecast_recal.core.screening.past_cases import ErrorLimits
from forecast_recal.core.settings import method_settings
from forecast_recal.core.similar.covariate_effects import CovariateEffects
from forecast_recal.core.similar.expected import OwnErrors
from forecast_recal.core.similar.similar_errors import SIMILAR_PREFIX, SimilarErrors
from forecast_recal.core.spec import ModelSpec
from forecast_recal.core.stage_arrays import Slot
from forecast_recal.execution.lazy import may_be_any
from forecast_recal.labelled.attributes import difference_units
from forecast_recal.labelled.covariates import COVARIATE
from forecast_recal.labelled.prepare.preparation import Preparation
from forecast_recal.labelled.time import times
from forecast_recal.limits import MIN_CASES

# A group has its own fit; or passes raw; or issues one value; or has only the errors of similar cases.
FITTED, TOO_FEW, CONSTANT, SHORT = 0, 1, 2, 3
RECALIBRATED = (FITTED, SHORT)
_TOO_FEW = f"too few cases, under {MIN_CASES}"
REASONS = ("", _TOO_FEW, "observations that never vary", _TOO_FEW)
HELD_REASONS = ("", "too little evidence", "the raw forecast does as well")

COUPLING = "coupling"  # the array that holds the fields of a `Coupling`
RUN_SHARE = "run_share"  # the array that says in what share of the training's runs each series had a forecast
LOW_LEVEL = "low_level"  # and the one with the value that a tenth of its observations lay below

_HELD_WEIGHT = 0.5  # of the uncorrected raw ensemble, from which a group counts as held near it
_AMPLE_CASES = 100  # effective ones: with so many, it is not for want of evidence
_SCORES = ("crps_raw", "crps_recalibrated")

POOLED = "pooled_unit"


def is_served(status: xr.Variable) -> xr.Variable:
    """Which groups neither pass raw nor issue one value."""
    found: xr.Variable = (status == FITTED) | (status == SHORT)
    return found


def prediction_slots(spec: ModelSpec) -> dict[str, Slot]:
    """The arrays that turn a group's cases into forecasts."""
    return {
        **method_of(spec).state.slots(),
        **(OwnErrors.slots() if stages.SIMILAR_ERRORS in spec.stages else {}),
        **TrainingRange.slots(),
        **ConstantGroup.slots(),
        **ReportingThreshold.slots(),
        "status": Slot((), np.int8),
    }


def similar_slots(spec: ModelSpec) -> dict[str, Slot]:
    """The arrays of the errors of similar cases and of the covariates' effects. They have no groups."""
    slots = SimilarErrors.slots() if stages.SIMILAR_ERRORS in spec.stages else {}
    slots |= CovariateEffects.slots() if stages.COVARIATE_EFFECTS in spec.stages else {}
    return _prefixed(slots, SIMILAR_PREFIX)


def calibration_slots(spec: ModelSpec) -> dict[str, Slot]:
    """Likewise those of the calibration."""
    slots = _prefixed(calibration.Calibration.slots(), calibration.PREFIX)
    return slots if stages.CALIBRATION in spec.stages else {}


def _prefixed(slots: dict[str, Slot], prefix: str) -> dict[str, Slot]:
    return {
        prefix + name: Slot(tuple(prefix + axis for axis in slot.axes), slot.dtype)
        for name, slot in slots.items()
    }


def network_slots(spec: ModelSpec) -> dict[str, Slot]:
    """Likewise those of the network."""
    worth = Slot(("given_covariate",), np.float64)
    return {**NetworkStage.slots(), "shared_worth": worth} if spec.shared_terms else {}


def shared_slots(spec: ModelSpec) -> dict[str, Slot]:
    """Every array that has no group dimensions."""
    coupling = {COUPLING: Slot(("coupling_item",), np.float64)} if spec.has_coupling else {}
    return similar_slots(spec) | network_slots(spec) | calibration_slots(spec) | coupling


def group_slots(spec: ModelSpec) -> dict[str, Slot]:
    """Every array of a group."""
    return {
        **prediction_slots(spec),
        "template": Slot(("template_date", "pooled_unit"), np.float32),
        **{
            name: Slot(("pooled_unit",), np.float32)
            for name in (RUN_SHARE, LOW_LEVEL)
            if stages.RUN_CHECKS in spec.stages
        },
        **(ErrorLimits.slots() if spec.adaptive else {}),
        **({"readiness": Slot((), np.float64)} if spec.tracking else {}),
        **dict.fromkeys(("first_issue", "last_issue", "effective_cases", *_SCORES), Slot((), np.float64)),
        "covariate_worth": Slot(("given_covariate",), np.float64),
        "cases": Slot((), np.int32),
        "converged": Slot((), np.int8),
    }


@dataclass(frozen=True, eq=False)
class VariableModel:
    """The spec of a fit, and its arrays over the groups."""

    spec: ModelSpec
    state: xr.Dataset
    on_disk: bool = False  # whether its large arrays are read from the model's file as they are needed
    backups: tuple["VariableModel", ...] = ()  # further fits; see `predict.routing`

    @property
    def preparation(self) -> Preparation:
        """The steps that the training forecasts had undergone."""
        return Preparation(**self.spec.preparation)

    @property
    def period(self) -> dict[str, str]:
        """The first and last issue time of the training, as attributes."""
        first, last = np.nanmin(self.state["first_issue"].values), np.nanmax(self.state["last_issue"].values)
        calendar = self.spec.calendar
        return {"training_start": times.show(first, calendar), "training_end": times.show(last, calendar)}

    @property
    def series(self) -> xr.DataArray:
        """An array without values, with the labels of all its leads and sites, pooled or not."""
        sizes = self.spec.sizes
        return xr.DataArray(np.broadcast_to(0, [*sizes.values()]), self.state.coords, [*sizes])

    @property
    def shared_weight(self) -> float:
        """How far the forecasts go from the local fits to the network."""
        return float(self.state.get("shared_weight", 0.0))

    @property
    def serves_new_places(self) -> bool:
        """Whether it has the errors of similar cases, which need nothing of a site or lead."""
        share = self.state.get(SIMILAR_PREFIX + "share")
        return share is not None and may_be_any(share.notnull())

    @property
    def uses_network(self) -> bool:
        return bool(self.spec.shared_terms) and may_be_any(self.state["shared_weight"] > 0)

    def covariate_worth(self) -> xr.DataArray:
        """See `Model.covariate_worth`."""
        names = list(self.spec.covariates)
        fitted = self.state["status"].values == FITTED
        worth = self.state["covariate_worth"].values[fitted].sum(axis=0) / max(fitted.sum(), 1)
        if self.shared_weight:
            worth += self.shared_weight * (self.state["shared_worth"].values - worth)
        if stages.COVARIATE_EFFECTS in self.spec.stages:
            worth += (1 + worth) * np.nan_to_num(self.state[SIMILAR_PREFIX + "effect_worth"].values)
        attrs = {"long_name": "Rise in out-of-fold CRPS without the covariate", "units": "1"}
        return xr.DataArray(worth, {COVARIATE: np.array(names, str)}, name="covariate_worth", attrs=attrs)

    def summary(self) -> xr.Dataset:
        """See `Model.summary`."""
        spec, status = self.spec, self.state["status"].compute()
        summary = self.state[["cases", "effective_cases", *_SCORES]].compute().copy(deep=True)
        recalibrated = status.isin(RECALIBRATED)
        small = {str(key): each.values for key, each in self.state.items() if each.dims in (status.dims, ())}
        for name, values in method_of(spec).summary(small).items():
            summary[name] = status.copy(data=values).where(recalibrated)
        for name, source in (("training_start", "first_issue"), ("training_end", "last_issue")):
            summary[name] = status.dims, times.to_dates(self.state[source].values, spec.calendar)
        for name, value in method_settings(spec.method).items():
            if isinstance(value, float) and name not in summary:
                summary[name] = xr.full_like(status, value, float).where(status == FITTED)
        if "shared" in method_settings(spec.method):
            summary["shared_weight"] = xr.full_like(status, self.shared_weight, float).where(status == FITTED)
        if COUPLING in self.state:
            for name, value in zip(Coupling._fields, self.state[COUPLING].values, strict=True):
                summary[f"coupling_{name}"] = xr.full_like(status, value, float).where(recalibrated)
        summary["fitted"] = status == FITTED
        summary["recalibrated"] = recalibrated
        summary["reason"] = status.dims, np.array(REASONS)[status.values]
        summary["converged"] = self.state["converged"].compute() == 1
        uncorrected = 1 - self.shared_weight * summary["fitted"]
        summary["held"] = summary.get("weight_raw", 0) * uncorrected >= _HELD_WEIGHT
        is_ample = np.fmin(summary["effective_cases"].values, summary["cases"].values) >= _AMPLE_CASES
        reason = np.where(summary["held"].values, np.where(is_ample, 2, 1), 0)
        summary["held_reason"] = status.dims, np.array(HELD_REASONS)[reason]
        units = "1" if spec.has_capacity else spec.units
        for name in _SCORES:
            summary[name].attrs = difference_units(units)
        return summary.drop_attrs(deep=False).assign_attrs(method=repr(spec.method))


def unpooled(values: xr.Variable, spec: ModelSpec) -> xr.Variable:
    """With the pooled dimensions in place of the axis that numbers their entries."""
    if not spec.pool:
        return values.isel({POOLED: 0})  # It may be on disk, and stays there.
    values = values.to_base_variable().transpose(..., POOLED)
    return _reshaped(values, 1, dict(zip(spec.pool, spec.pool_sizes, strict=True)))


def pooled(values: xr.Variable, spec: ModelSpec) -> xr.Variable:
    """The inverse of `unpooled`, with the groups first."""
    values = values.transpose(*spec.groups, ..., *spec.pool)
    return _reshaped(values, len(spec.pool), {POOLED: spec.series})


def _reshaped(values: xr.Variable, axes: int, sizes: Mapping[str, int]) -> xr.Variable:
    """With other dimensions in place of the last `axes`."""
    kept = {dim: values.sizes[dim] for dim in values.dims[: values.ndim - axes]}
    return xr.Variable([*kept, *sizes], values.data.reshape(*kept.values(), *sizes.values()))
