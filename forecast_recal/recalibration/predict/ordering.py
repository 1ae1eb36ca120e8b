"""Step 6: ordering each case's quantiles, so that a member is a trajectory across leads and sites."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.numerics.threads import BATCH_VALUES, batches, run
from forecast_recal.core.ordering import coupling, past_errors
from forecast_recal.core.ordering.coupling import Coupling
from forecast_recal.errors import InputError
from forecast_recal.execution.mapping import Arrays, Labelled, Output
from forecast_recal.labelled.labels import hashed
from forecast_recal.recalibration.predict.margins import LEVEL
from forecast_recal.recalibration.predict.matching import MatchedForecast
from forecast_recal.recalibration.predict.run_inputs import FEW_MEMBERS, Request
from forecast_recal.recalibration.variable_model import COUPLING, RECALIBRATED


def order(
    matched: MatchedForecast, quantiles: xr.Variable, is_constant: xr.Variable, request: Request
) -> xr.Variable:
    """The values along `LEVEL`, as members. Where quantiles were asked for, they stay ascending."""
    forecast, model, count = matched.forecast, matched.model, quantiles.sizes[LEVEL]
    if not request.is_for_members(forecast):
        return quantiles
    if request.coupling == "ensemble" and forecast.stated is not None:
        raise InputError('Quantiles have no order to take. Leave out coupling="ensemble".')
    per_case: dict[str, Labelled] = {
        "quantiles": quantiles,
        "is_constant": is_constant,
        "raw": forecast.data,
        "time_key": hashed(forecast.line.issue),
        "key": matched.keys,
    }
    paths = past_errors.paths_for(count, model.spec.cases // model.spec.series)
    template = matched.sites.past_errors(paths)
    per_group = {"status": matched.status, "template": template}
    wanted = request.coupling
    if wanted == "auto" and model.spec.has_coupling:
        per_group[COUPLING] = model.state.variables[COUPLING]
    elif wanted == "auto" and forecast.data.sizes[forecast.member] < min(FEW_MEMBERS, count):
        wanted = "history"  # A model from before couplings were chosen goes by the number of members.
    block = _BlockOrder(wanted, model.spec.model_bounds, forecast.has_no_order, forecast.may_be_sorted)
    outputs = {"members": Output({LEVEL: count}, per_case=True)}
    by_series = replace(
        matched, case_dims=tuple(dim for dim in matched.case_dims if dim not in template.dims)
    )
    return by_series.map(block.members, per_case, per_group, outputs, count)["members"]


@dataclass(frozen=True)
class _BlockOrder:
    """The members of one block of groups, on plain arrays."""

    wanted: str  # the coupling
    bounds: Bounds
    has_no_order: bool
    may_be_sorted: bool

    def members(self, cases: Arrays, model: Arrays) -> Arrays:
        """A group that was not fitted keeps its raw members as they are, if as many are wanted."""
        quantiles, raw = cases["quantiles"], cases["raw"]
        count, members = quantiles.shape[2], quantiles.copy()
        keeps_raw = (
            ~np.isin(model["status"], RECALIBRATED) & (count == raw.shape[2]) & (not self.has_no_order)
        )
        if (is_raw := keeps_raw[:, None] & ~cases["is_constant"]).any():
            members[is_raw] = np.clip(raw[is_raw], self.bounds.lower, self.bounds.upper)
        groups, rows = np.nonzero(~np.isnan(quantiles[..., 0]) & ~keeps_raw[:, None])

        def order_batch(batch: slice) -> None:
            own = groups[batch], rows[batch]
            past = past_errors.draw(model["template"], own[0], cases["time_key"][own], count)
            if COUPLING in model:
                members[own] = self._mixed(Coupling(*model[COUPLING][0]), quantiles[own], raw[own], past)
            else:
                template = self._one_of(raw[own], past)
                members[own] = coupling.couple(quantiles[own], template, cases["key"][own])

        run(order_batch, batches(len(groups), BATCH_VALUES // (count + 2 * raw.shape[2])))
        return {"members": members}

    def _mixed(self, chosen: Coupling, quantiles: Array, raw: Array, past: Array) -> Array:
        """The members, by the coupling that the fit chose."""
        latent = coupling.with_order(self.bounds.to_latent(raw), may_be_sorted=self.may_be_sorted)
        templates = coupling.repeated(latent, quantiles.shape[1]), past
        return chosen.members(quantiles, *map(coupling.standardised, templates))

    def _one_of(self, raw: Array, past: Array) -> Array:
        """Each case's template, where it is the raw members or the past errors alone."""
        by_history = np.full(len(raw), self.wanted == "history")
        if self.wanted == "auto" and self.may_be_sorted:
            by_history = coupling.is_sorted(raw)
        by_history &= ~np.isnan(past).all(axis=1) | self.has_no_order
        return np.where(by_history[:, None], past, coupling.repeated(raw, past.shape[1]))
