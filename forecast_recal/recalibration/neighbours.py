"""What the same run says at other leads, as inputs of the shared stage."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.cases import labels, times
from forecast_recal.cases.chunking import read_anew
from forecast_recal.core import masked
from forecast_recal.core.compute import Array
from forecast_recal.recalibration.frame import Frame
from forecast_recal.recalibration.recipe import Recipe

_COLUMN = "_neighbour"


def unknown(recipe: Recipe) -> xr.Variable:
    """Neighbours that are all missing."""
    return xr.Variable(_COLUMN, np.full(recipe.setup.neighbours, np.nan))


def of(frame: Frame, recipe: Recipe) -> xr.Variable:
    """For each case, the latent means at the model's nearby leads, and last over all its leads.

    Those that the forecast does not have are NaN.
    """
    if not recipe.setup.neighbours or frame.lead_dim is None:
        return unknown(recipe)
    given = times.lead_numbers(frame.data[frame.roles.lead])[0].values
    trained = np.sort(recipe.leads)
    places = np.append(labels.positions(given, trained), -1)  # of the trained leads among the given
    own = labels.positions(trained, given)[:, None]
    wanted = own + np.array(recipe.constants.neighbour_leads)
    nearby = places[np.where((own >= 0) & (wanted >= 0) & (wanted < len(trained)), wanted, -1)]

    data = frame.data
    if data.chunks is not None and len(data.chunksizes[frame.lead_dim]) > 1:
        # No chunk of members should wait in memory for the means of the other leads.
        frame = replace(frame, data=data.copy(deep=False, data=read_anew(data.data)))
    mean = frame.latent_mean(recipe.setup.bounds, without_codes=True)
    if mean.chunks is not None:
        mean = mean.chunk({frame.lead_dim: -1})
    result: xr.Variable = xr.apply_ufunc(
        partial(_columns, nearby, places[:-1]),
        mean,
        input_core_dims=[[frame.lead_dim]],
        output_core_dims=[[frame.lead_dim, _COLUMN]],
        dask="parallelized",
        output_dtypes=[np.float64],
        dask_gufunc_kwargs={"output_sizes": {_COLUMN: recipe.setup.neighbours}},
    )
    return result


def _columns(nearby: Array, trained: Array, mean: Array) -> Array:
    columns = np.full((*mean.shape, nearby.shape[1] + 1), np.nan)
    columns[..., :-1] = np.where(nearby >= 0, mean[..., nearby], np.nan)
    if (trained >= 0).all():
        run = np.ascontiguousarray(mean[..., trained])
        columns[..., -1] = masked.mean(run, ~np.isnan(run))[..., None]
    return columns
