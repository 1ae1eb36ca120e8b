"""What the same run says at other leads, as inputs of the network.

A case gets the means of its whole run, and the positions of its neighbours among them. All leads of a site
then share one array, where their columns would be five times as large, and dask would hold them all.
"""

from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.arrays import Array
from forecast_recal.execution import progress
from forecast_recal.execution.chunking import map_along
from forecast_recal.labelled import labels
from forecast_recal.labelled.time import times
from forecast_recal.recalibration.forecast import NO_RECORD, CheckedForecast
from forecast_recal.recalibration.spec import ModelSpec

_COLUMN, _ENTRY = "_neighbour", "_run_entry"
_WHOLE_RUN, _MISSING = -2, -1  # the entries that follow those of the leads


def unknown(spec: ModelSpec) -> dict[str, xr.Variable]:
    """Neighbours that are all missing."""
    nearby = np.full(spec.setup.neighbours, _MISSING)
    return {"run": xr.Variable(_ENTRY, [np.nan]), "nearby": xr.Variable(_COLUMN, nearby)}


def of(
    frame: CheckedForecast, spec: ModelSpec, record: xr.Variable, *, lazily: bool = True
) -> dict[str, xr.Variable]:
    """For each case, the latent means at the model's nearby leads, and last over all its leads.

    Those that the forecast does not have are NaN. Members that stray from the `record` of all groups do not
    count. Unless `lazily`, lazy members are read for their means
    now, so that no chunk of them later waits in memory for those of the other leads.
    """
    lead = frame.lead_dim
    if not spec.setup.neighbours or lead is None:
        return unknown(spec)
    given = times.lead_numbers(frame.data[frame.roles.lead])[0].values
    trained = np.sort(spec.leads)
    places = labels.positions(given, trained)
    nearby = _nearby(labels.positions(trained, given), places, spec.constants.neighbour_leads)

    mean = frame.latent_mean(spec.setup, record if spec.screen else NO_RECORD)
    run = map_along(partial(_entries, places), mean, lead, {_ENTRY: len(given) + 2})
    if run.chunks is not None and not lazily:
        run = run.copy(data=progress.persist(run.data, "reading"))
    if spec.lead not in spec.pool:
        return {"run": run, "nearby": xr.Variable([lead, _COLUMN], nearby)}
    # A group has every lead, so it would repeat the whole run for each of them.
    sizes = {lead: len(given), _COLUMN: spec.setup.neighbours}
    picked = map_along(partial(np.take, indices=nearby, axis=-1), run, _ENTRY, sizes)
    return {"run": picked, "nearby": xr.Variable(_COLUMN, np.arange(spec.setup.neighbours))}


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
