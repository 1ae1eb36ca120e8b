"""Proper scores, one per case. Lower is better."""

from collections.abc import Iterable, Mapping
from functools import partial
from math import prod

import numpy as np
import xarray as xr

from forecast_recal import limits
from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics import scores
from forecast_recal.core.numerics.sampling import Kind, Stated
from forecast_recal.core.verification import sample_scores
from forecast_recal.core.verification.summaries import quantiles_of
from forecast_recal.errors import InputError, check_positive
from forecast_recal.execution.mapping import map_cases
from forecast_recal.labelled.checks import check_choice
from forecast_recal.labelled.quantiles import LEVEL_ATTRS, Levels, check_levels
from forecast_recal.labelled.roles import QUANTILE, Dims, resolve
from forecast_recal.labelled.variables import by_variable
from forecast_recal.verification.common_cases import shared_values
from forecast_recal.verification.grouping import per_case
from forecast_recal.verification.paired_forecast import (
    Forecast,
    Paired,
    SamplingName,
    Weights,
    describe,
    noting_filling,
    paired,
)


@by_variable
def crps(
    forecast: Forecast,
    observation: xr.DataArray,
    *,
    fair: bool = False,
    member_weights: Weights = None,
    sampling: SamplingName = None,
    dims: Dims = None,
) -> xr.DataArray:
    """The continuous ranked probability score of each case.

        CRPS = Σᵢ wᵢ |xᵢ − y| − ½ Σᵢⱼ wᵢ wⱼ |xᵢ − xⱼ|

    Missing members are left out and the other weights renormalised. A quantile forecast is filled in between
    and beyond its levels, as the result's ``comment`` says. `weighted_interval_score` takes it as it is.

    For a direction, |·| is the angle between the two, the shorter way round (Grimit et al. 2006,
    doi:10.1256/qj.05.235). A variable is one if the CF ``standard_name`` of the forecast or the observation
    says so, as ``wind_from_direction`` does. It must have members, in degrees unless its units are radians.

    Args:
        forecast: An ensemble, quantiles or a `Distribution`.
        observation: Paired with the forecast as in `pair`.
        fair: Divide the second term by 1 − Σwᵢ², which removes the penalty on small random ensembles.
            One member then gives NaN. It is an error for members that are quantiles.
        member_weights: One non-negative weight per member, as a list or a DataArray.
        sampling: ``"random"`` or ``"quantiles"``, to override the attribute ``ensemble_sampling``.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        The score of each case, in the forecast's units. It is NaN where the observation is missing.

    Examples:
        >>> float(crps(xr.DataArray([1.0, 3.0], dims="member"), xr.DataArray(2.0)))
        0.5
        >>> north = xr.DataArray([355.0], dims="member", attrs={"standard_name": "wind_from_direction"})
        >>> float(crps(north, xr.DataArray(5.0)))
        10.0
    """
    pairs = paired(
        forecast,
        observation,
        member_weights=member_weights,
        sampling=sampling,
        dims=dims,
        takes_directions=True,
    )
    return crps_of(pairs, fair)


def crps_of(pairs: Paired, fair: bool = False) -> xr.DataArray:
    """`crps` of a paired forecast."""
    _check_fair(pairs, fair)
    function, name = partial(scores.crps, fair=fair), "continuous ranked probability score"
    if pairs.full_turn is not None:
        function, name = (
            partial(sample_scores.circular_crps, full_turn=pairs.full_turn, fair=fair),
            f"circular {name}",
        )
    score = describe(map_members(function, pairs), "crps", "fair " * fair + name, pairs.units)
    return noting_filling(score, pairs)


def shared_crps(found: Mapping[str, Paired]) -> dict[str, xr.DataArray]:
    """Each forecast's, in the cases for which all have one."""
    return shared_values({name: crps_of(own) for name, own in found.items()})


@by_variable
def energy_score(
    forecast: xr.DataArray,
    observation: xr.DataArray,
    *,
    over: str | Iterable[str],
    fair: bool = False,
    member_weights: Weights = None,
    sampling: SamplingName = None,
    dims: Dims = None,
) -> xr.DataArray:
    """The energy score, which is the CRPS of vectors.

        ES = Σᵢ wᵢ ‖xᵢ − y‖ − ½ Σᵢⱼ wᵢ wⱼ ‖xᵢ − xⱼ‖

    A member that lacks a component is left out.

    Args:
        forecast: An ensemble. Quantiles and a `Distribution` have no trajectories, and are refused.
        observation: Paired with the forecast as in `pair`.
        over: The dimensions that form a vector, such as ``"station"``.
        fair: As in `crps`.
        member_weights: As in `crps`. They must not vary along `over`.
        sampling: As in `crps`.
        dims: As in `crps`.

    Returns:
        The score of each vector, in the forecast's units. It is NaN where a component is missing from the
        observation, or where no member is complete.

    Examples:
        >>> forecast = xr.DataArray([[3.0, 4.0]], dims=["member", "site"])
        >>> float(energy_score(forecast, xr.DataArray([0.0, 0.0], dims="site"), over="site"))
        5.0
    """
    pairs = paired(forecast, observation, member_weights=member_weights, sampling=sampling, dims=dims)
    return energy_of(pairs, over, fair)


def energy_of(pairs: Paired, over: str | Iterable[str], fair: bool = False) -> xr.DataArray:
    """`energy_score` of a paired forecast."""
    vector = _vector_dims(pairs, over)
    _check_fair(pairs, fair)
    score = map_members(
        partial(_flattened, partial(scores.energy_score, fair=fair), len(vector)), pairs, vector
    )
    return describe(score, "energy_score", f"{'fair ' * fair}energy score", pairs.units)


@by_variable
def variogram_score(
    forecast: xr.DataArray,
    observation: xr.DataArray,
    *,
    over: str | Iterable[str],
    order: float = 0.5,
    member_weights: Weights = None,
    dims: Dims = None,
) -> xr.DataArray:
    """The variogram score, which judges the differences between a vector's components.

        VS = Σₖₗ (|yₖ − yₗ|ᵖ − Σᵢ wᵢ |xᵢₖ − xᵢₗ|ᵖ)²

    The sum is over all ordered pairs of components, so time grows with the square of their number. It
    notices wrong correlations better than the energy score does, and a bias common to all components not
    at all.

    Args:
        forecast: As in `energy_score`.
        observation: Paired with the forecast as in `pair`.
        over: As in `energy_score`.
        order: The power p, which must be positive.
        member_weights: As in `energy_score`.
        dims: As in `crps`.

    Returns:
        The score of each vector, in the forecast's units to the power 2p. Missing values are treated as in
        `energy_score`.

    Examples:
        >>> forecast = xr.DataArray([[0.0, 4.0]], dims=["member", "site"])
        >>> float(variogram_score(forecast, xr.DataArray([0.0, 1.0], dims="site"), over="site"))
        2.0
    """
    return variogram_of(paired(forecast, observation, member_weights=member_weights, dims=dims), over, order)


def variogram_of(pairs: Paired, over: str | Iterable[str], order: float = 0.5) -> xr.DataArray:
    """`variogram_score` of a paired forecast."""
    check_positive(order, "order")
    vector = _vector_dims(pairs, over)
    components = prod(pairs.members.sizes[dim] for dim in vector)
    limits.refuse_above(components**2, limits.RESULT_VALUES, "pairs of components", "Score smaller regions.")
    function = partial(_flattened, partial(sample_scores.variogram_score, order=order), len(vector))
    units = pairs.units
    units = units if units is None or order == 0.5 else f"({units})^{2 * order:g}"
    return describe(map_members(function, pairs, vector), "variogram_score", "variogram score", units)


@by_variable
def log_score(
    forecast: Forecast,
    observation: xr.DataArray,
    *,
    bandwidth: float | None = None,
    member_weights: Weights = None,
    dims: Dims = None,
) -> xr.DataArray:
    """Minus the natural logarithm of the members' Gaussian kernel density at the observation.

        LS = −ln Σᵢ wᵢ φ((y − xᵢ) / h) / h,    h = s (3m / 4)^(−1/5)

    The bandwidth h follows Silverman's rule, as ``scipy.stats.gaussian_kde`` has it: s is the members'
    standard deviation and m = 1 / Σwᵢ² their effective number. The score is harsh outside a small
    ensemble's range, and does not suit a variable with a point mass, such as rain: use the CRPS there.

    Args:
        forecast: An ensemble, quantiles or a `Distribution`.
        observation: Paired with the forecast as in `pair`.
        bandwidth: A fixed h, in the forecast's units.
        member_weights: One non-negative weight per member, as a list or a DataArray.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        The score of each case. It is NaN where the members have no spread and no `bandwidth` is given.

    Examples:
        >>> round(float(log_score(xr.DataArray([0.0], dims="member"), xr.DataArray(0.0), bandwidth=1.0)), 3)
        0.919
    """
    return log_of(paired(forecast, observation, member_weights=member_weights, dims=dims), bandwidth)


def log_of(pairs: Paired, bandwidth: float | None = None) -> xr.DataArray:
    """`log_score` of a paired forecast."""
    if bandwidth is not None:
        check_positive(bandwidth, "bandwidth")
    score = map_members(partial(sample_scores.log_score, bandwidth=bandwidth), pairs)
    return noting_filling(describe(score, "log_score", "logarithmic score", "1"), pairs)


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
    (loss,) = per_case(partial(_losses, pairs.sampling, chosen.ravel()), pairs, sizes={QUANTILE: chosen.size})
    loss = loss.assign_coords({QUANTILE: (QUANTILE, chosen.ravel(), LEVEL_ATTRS)})
    loss = loss if chosen.ndim else loss.isel({QUANTILE: 0})
    return _noting_unstated(describe(loss, "quantile_score", "quantile score", pairs.units), pairs, chosen)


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
    (score,) = per_case(partial(_twice_the_mean, pairs.sampling, levels), pairs)
    return describe(score, "weighted_interval_score", "weighted interval score", pairs.units)


def stated_levels(*found: Paired) -> Array | None:
    """Those that all the quantile forecasts among several state. If they share none, those of the first."""
    stated = [each.sampling.levels for each in found if isinstance(each.sampling, Stated)]
    if not stated:
        return None
    shared = set(stated[0]).intersection(*stated)
    return np.array(sorted(shared or stated[0]))


def _noting_unstated(score: xr.DataArray, pairs: Paired, levels: Array) -> xr.DataArray:
    stated = stated_levels(pairs)
    are_stated = stated is None or np.isin(levels.round(10), stated).all()
    return score if are_stated else noting_filling(score, pairs)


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


def short_name(score: str, choices: tuple[str, ...]) -> str:
    """One of `choices`, for which the name of its function, such as "log_score", may stand."""
    name = score.removesuffix("_score") if isinstance(score, str) else score
    check_choice(name, choices, "score")
    return name


def _check_fair(pairs: Paired, fair: bool) -> None:
    if fair and not pairs.sampling.is_random:
        raise InputError(
            "Fair scores are for members drawn at random, and this forecast holds quantiles. "
            'Use fair=False, or sampling="random" if the members are random draws after all.'
        )


def _vector_dims(pairs: Paired, over: str | Iterable[str]) -> tuple[str, ...]:
    if pairs.sampling.is_exact:
        raise InputError("A Distribution has no trajectories. Score the members from Model.predict instead.")
    if isinstance(pairs.sampling, Stated):
        raise InputError("Quantiles have no trajectories. Score those of Model.predict(members=50) instead.")
    vector = resolve(pairs.members, pairs.roles, over, "over")
    if not vector:
        raise InputError("over is empty. Name the dimensions that form the vector.")
    if pairs.weights is not None and set(vector) & set(pairs.weights.dims):
        raise InputError(f"member_weights must not vary along {vector}, which form one vector.")
    return vector


def _flattened(
    function: partial[Array], axes: int, members: Array, observation: Array, *weights: Array
) -> Array:
    """Call a multivariate score with the last `axes` axes as one."""
    flat = (each.reshape(*each.shape[:-axes], prod(each.shape[-axes:])) for each in (members, observation))
    return function(*flat, *weights)


def map_members(function: partial[Array], pairs: Paired, vector: tuple[str, ...] = ()) -> xr.DataArray:
    """Apply ``function(members, observation, [weights])``, which gives one number for each case or vector."""
    pairs, weights = pairs.filled(), [] if pairs.weights is None else [pairs.weights]
    core = [(pairs.member, *vector), vector, *[(pairs.member,)] * len(weights)]
    return map_cases(function, pairs.members, pairs.observation, *weights, core=core)
