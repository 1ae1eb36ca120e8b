"""What the same run says at other leads, as inputs of the network.

A case gets the means of its whole run, and the positions of its neighbours among them. All leads of a site
then share one array, where their columns would be five times as large, and dask would hold them all.
"""

from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.samples import mean_and_spread
from forecast_recal.core.numerics.threads import map_rows
from forecast_recal.core.screening.far import stray_members
from forecast_recal.core.spec import ModelSpec
from forecast_recal.execution import progress
from forecast_recal.execution.chunking import map_along
from forecast_recal.execution.mapping import map_cases
from forecast_recal.labelled import labels
from forecast_recal.labelled.time import times
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.variable_model import VariableModel

_COLUMN, _ENTRY = "_neighbour", "_run_entry"
_WHOLE_RUN, _MISSING = -2, -1  # the entries that follow those of the leads


def unknown(spec: ModelSpec) -> dict[str, xr.Variable]:
    """Neighbours that are all missing."""
    nearby = np.full(spec.neighbours, _MISSING)
    return {"run": xr.Variable(_ENTRY, [np.nan]), "nearby": xr.Variable(_COLUMN, nearby)}


def for_model(model: VariableModel, runs: CheckedForecast) -> dict[str, xr.Variable]:
    """Those of a forecast or its history, if the model looks at them."""
    if not model.uses_network:
        return unknown(model.spec)
    ends = model.state.variables["record_range"]
    record = xr.Variable.concat([ends.fillna(np.inf).min(), ends.fillna(-np.inf).max()], "range_end")
    return of(runs, model.spec, record)


def of(
    forecast: CheckedForecast, spec: ModelSpec, record: xr.Variable, *, lazily: bool = True
) -> dict[str, xr.Variable]:
    """For each case, the latent means at the model's nearby leads, and last over all its leads.

    Those that the forecast does not have are NaN. Members that stray from the `record` of all groups do not
    count. Unless `lazily`, lazy members are read for their means
    now, so that no chunk of them later waits in memory for those of the other leads.
    """
    lead = forecast.lead_dim
    if not spec.neighbours or lead is None:
        return unknown(spec)
    given = times.lead_numbers(forecast.data[forecast.roles.lead])[0].values
    trained = np.sort(spec.leads)
    places = labels.positions(given, trained)
    nearby = _nearby(labels.positions(trained, given), places, spec.constants.neighbour_leads)

    core = [[forecast.member], record.dims]
    mean = map_cases(partial(_latent_mean, spec), forecast.data, xr.DataArray(record), core=core).variable
    run = map_along(partial(_entries, places), mean, lead, {_ENTRY: len(given) + 2})
    if not lazily:
        run = run.copy(data=progress.persist(run.data, "reading"))
    if spec.lead not in spec.pool:
        return {"run": run, "nearby": xr.Variable([lead, _COLUMN], nearby)}
    # A group has every lead, so it would repeat the whole run for each of them.
    sizes = {lead: len(given), _COLUMN: spec.neighbours}
    picked = map_along(partial(np.take, indices=nearby, axis=-1), run, _ENTRY, sizes)
    return {"run": picked, "nearby": xr.Variable(_COLUMN, np.arange(spec.neighbours))}


def _latent_mean(spec: ModelSpec, members: Array, record: Array) -> Array:
    def of_rows(rows: Array) -> Array:
        if spec.screen:
            rows[stray_members(rows, record.ravel(), spec.given_bounds)] = np.nan
        return mean_and_spread(spec.model_bounds.to_latent(rows))[0]

    return map_rows(of_rows, members, core=[1])


def _nearby(own: Array, places: Array, steps: tuple[int, ...]) -> Array:
    """``(given lead, column)``, from where each given lead stands among the trained, and the reverse."""
    wanted = own[:, None] + np.array(steps)
    exists = (own[:, None] >= 0) & (wanted >= 0) & (wanted < len(places))
    nearby = np.where(exists, places.take(wanted, mode="clip"), _MISSING)
    return np.pad(nearby, ((0, 0), (0, 1)), constant_values=_WHOLE_RUN)


def _entries(places: Array, mean: Array) -> Array:
    entries = np.full((*mean.shape[:-1], mean.shape[-1] + 2), np.nan)
    entries[..., :_WHOLE_RUN] = mean
    if (places >= 0).all():
        run = np.ascontiguousarray(mean[..., places])
        entries[..., _WHOLE_RUN] = masked.mean(run, ~np.isnan(run))
    return entries
