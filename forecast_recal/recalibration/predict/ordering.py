"""Step 6: ordering each case's quantiles, so that a member is a trajectory across leads and sites."""

from enum import Enum, auto
from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core import coupling
from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.sampling import Sampling
from forecast_recal.core.numerics.threads import batches, run
from forecast_recal.errors import InputError
from forecast_recal.execution.blocks import Arrays, Output
from forecast_recal.execution.groups import Labelled
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.predict.check import FEW_MEMBERS, Request
from forecast_recal.recalibration.predict.margins import LEVEL, Quantiles
from forecast_recal.recalibration.predict.matching import MatchedForecast, hashed
from forecast_recal.recalibration.variable_model import RECALIBRATED

_BATCH_VALUES = 2**16  # at a time, so that they stay in cache


class _Template(Enum):
    """What gives the members their ranks."""

    ENSEMBLE = auto()
    ENSEMBLE_UNLESS_SORTED = auto()  # Sorted quantiles say nothing of trajectories.
    HISTORY = auto()


def order(matched: MatchedForecast, quantiles: Quantiles, request: Request) -> xr.Variable:
    """The values along `LEVEL`, as members. Where quantiles were asked for, they stay ascending."""
    forecast, count = matched.forecast, quantiles.values.sizes[LEVEL]
    if not request.is_for_members(forecast):
        return quantiles.values
    template = _choose_template(forecast, count, request.coupling)
    per_case: dict[str, Labelled] = {
        "quantiles": quantiles.values,
        "is_constant": quantiles.is_constant,
        "raw": forecast.data,
        "series": matched.codes["series"],
        "time_key": hashed(forecast.line.issue),
        "key": matched.keys,
    }
    per_group = {"status": matched.status, "past_errors": matched.of_groups("template", np.nan)}
    function = partial(_order_block, template, matched.model.spec.setup.bounds, forecast.has_no_order)
    outputs = {"members": Output({LEVEL: count}, per_case=True)}
    return matched.map(function, per_case, per_group, outputs)["members"]


def _choose_template(forecast: CheckedForecast, count: int, wanted: str) -> _Template:
    if wanted == "ensemble" and forecast.stated is not None:
        raise InputError('Quantiles have no order to take. Leave out coupling="ensemble".')
    if wanted != "auto":
        return _Template[wanted.upper()]
    if forecast.has_no_order or forecast.data.sizes[forecast.member] < min(FEW_MEMBERS, count):
        return _Template.HISTORY
    return (
        _Template.ENSEMBLE if Sampling.of(forecast.data.attrs).is_random else _Template.ENSEMBLE_UNLESS_SORTED
    )


def _order_block(
    template: _Template, bounds: Bounds, has_no_order: bool, cases: Arrays, model: Arrays
) -> Arrays:
    """A group that was not fitted keeps its raw members as they are, if as many are wanted."""
    quantiles, raw = cases["quantiles"], cases["raw"]
    count, members = quantiles.shape[2], quantiles.copy()
    keeps_raw = ~np.isin(model["status"], RECALIBRATED) & (count == raw.shape[2]) & (not has_no_order)
    if (is_raw := keeps_raw[:, None] & ~cases["is_constant"]).any():
        members[is_raw] = np.clip(raw[is_raw], bounds.lower, bounds.upper)
    groups, rows = np.nonzero(~np.isnan(quantiles[..., 0]) & ~keeps_raw[:, None])

    def order_batch(batch: slice) -> None:
        own = groups[batch], rows[batch]
        ranks = coupling.ensemble_template(raw[own], count)
        if (by_history := _goes_by_history(template, raw[own])).any():
            series, time_keys = cases["series"][own], cases["time_key"][own]
            past = coupling.history_template(model["past_errors"], own[0], series, time_keys, count)
            by_history &= ~np.isnan(past).all(axis=1) | has_no_order
            ranks = np.where(by_history[:, None], past, ranks)
        members[own] = coupling.couple(quantiles[own], ranks, cases["key"][own])

    run(order_batch, batches(len(groups), _BATCH_VALUES // count))
    return {"members": members}


def _goes_by_history(template: _Template, raw: Array) -> Array:
    """``(case,)``, for ``raw: (case, member)``."""
    if template is not _Template.ENSEMBLE_UNLESS_SORTED:
        return np.full(len(raw), template is _Template.HISTORY)
    steps = np.diff(raw, axis=1)
    return np.asarray(~(steps < 0).any(axis=1) | ~(steps > 0).any(axis=1))
