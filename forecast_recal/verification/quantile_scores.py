"""Scores of a forecast's quantiles, one per case. Lower is better."""

from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.sampling import Kind, Stated
from forecast_recal.core.verification.summaries import quantiles_of
from forecast_recal.errors import InputError
from forecast_recal.execution.blocks import Output
from forecast_recal.labelled.quantiles import LEVEL_ATTRS, Levels, check_levels
from forecast_recal.labelled.roles import QUANTILE, Dims
from forecast_recal.labelled.variables import by_variable
from forecast_recal.verification.grouping import per_case
from forecast_recal.verification.inputs import Forecast, Paired, describe, noting_filling, paired, units_of


@by_variable
def quantile_score(
    forecast: Forecast, observation: xr.DataArray, *, levels: Levels | None = None, dims: Dims = None
) -> xr.DataArray:
    """The pinball loss of each case at each level τ.

        QS = (1{y < q} − τ) (q − y)

    It is the loss of Koenker and Bassett (1978, doi:10.2307/1913643).

    Args:
        forecast: Quantiles, an ensemble or a `Distribution`. An ensemble is interpolated between its members.
        observation: Paired with the forecast as in `pair`.
        levels: The levels τ, from 0 to 1. By default a quantile forecast's own; other forecasts need them.
            A level that a quantile forecast does not state is filled in, as the attribute ``comment`` says.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        The loss of each case, in the forecast's units. Unless `levels` is one number, the levels lie along
        the dimension ``quantile``.

    Examples:
        >>> forecast = xr.DataArray([8.0, 10.0, 12.0], {"quantile": [0.25, 0.5, 0.75]})
        >>> quantile_score(forecast, xr.DataArray(11.0)).values.tolist()
        [0.75, 0.5, 0.25]
    """
    pairs = paired(forecast, observation, dims=dims)
    chosen = _chosen(levels, pairs)
    outputs = {"loss": Output({QUANTILE: chosen.size})}
    (loss,) = per_case(partial(_losses, pairs.sampling, chosen.ravel()), pairs, outputs)
    loss = loss.assign_coords({QUANTILE: (QUANTILE, chosen.ravel(), LEVEL_ATTRS)})
    loss = loss if chosen.ndim else loss.isel({QUANTILE: 0})
    return _noting_unstated(
        describe(loss, "quantile_score", "quantile score", units_of(pairs)), pairs, chosen
    )


@by_variable
def weighted_interval_score(
    forecast: Forecast, observation: xr.DataArray, *, levels: Levels | None = None, dims: Dims = None
) -> xr.DataArray:
    """Twice the mean `quantile_score` over the levels.

        WIS = 2 / K Σₖ (1{y < qₖ} − τₖ) (qₖ − y)

    For a median and central intervals this is the score of Bracher et al. (2021,
    doi:10.1371/journal.pcbi.1008618), which forecast hubs use. With many even levels it nears the CRPS.

    Args:
        forecast: As in `quantile_score`.
        observation: Paired with the forecast as in `pair`.
        levels: As in `quantile_score`.
        dims: As in `crps`.

    Returns:
        The score of each case, in the forecast's units.

    Examples:
        >>> forecast = xr.DataArray([8.0, 10.0, 12.0], {"quantile": [0.25, 0.5, 0.75]})
        >>> float(weighted_interval_score(forecast, xr.DataArray(11.0)))
        1.0
    """
    pairs = paired(forecast, observation, dims=dims)
    chosen = _chosen(levels, pairs).ravel()
    return _noting_unstated(interval_score_of(pairs, chosen), pairs, chosen)


def interval_score_of(pairs: Paired, levels: Array) -> xr.DataArray:
    """`weighted_interval_score` of a paired forecast."""
    (score,) = per_case(partial(_twice_the_mean, pairs.sampling, levels), pairs, {"score": Output()})
    return describe(score, "weighted_interval_score", "weighted interval score", units_of(pairs))


def stated_levels(*found: Paired) -> Array | None:
    """Those that all the quantile forecasts among several state. If they share none, those of the first."""
    stated = [each.sampling.levels for each in found if isinstance(each.sampling, Stated)]
    if not stated:
        return None
    shared = set(stated[0]).intersection(*stated)
    return np.array(sorted(shared or stated[0]))


def _noting_unstated(score: xr.DataArray, pairs: Paired, levels: Array) -> xr.DataArray:
    stated = stated_levels(pairs)
    return (
        score if stated is None or np.isin(levels.round(10), stated).all() else noting_filling(score, pairs)
    )


def _chosen(levels: Levels | None, pairs: Paired) -> Array:
    if levels is not None:
        return check_levels(levels, "levels")
    if (own := stated_levels(pairs)) is None:
        raise InputError("The forecast has no levels of its own. Give them, as in levels=[0.1, 0.5, 0.9].")
    return own


def _losses(sampling: Kind, levels: Array, members: Array, weights: Array, y: Array) -> list[Array]:
    order = np.argsort(levels)
    excess = quantiles_of(sampling, levels[order], members, weights)[:, np.argsort(order)] - y[:, None]
    return [((excess > 0) - levels) * excess]


def _twice_the_mean(sampling: Kind, levels: Array, members: Array, weights: Array, y: Array) -> list[Array]:
    return [2 * _losses(sampling, levels, members, weights, y)[0].mean(axis=1)]
