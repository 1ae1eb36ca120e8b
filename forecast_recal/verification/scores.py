"""Proper scores, one per case. Lower is better."""

from collections.abc import Iterable
from functools import partial

import xarray as xr

from forecast_recal.cases.groups import map_cases
from forecast_recal.cases.roles import Dims, resolve
from forecast_recal.cases.variables import by_variable
from forecast_recal.core import scores
from forecast_recal.core.compute import Array
from forecast_recal.errors import InputError
from forecast_recal.verification.inputs import Forecast, Paired, Sampling, Weights, describe, paired, units_of


@by_variable
def crps(
    forecast: Forecast,
    observation: xr.DataArray,
    *,
    fair: bool = False,
    member_weights: Weights = None,
    sampling: Sampling = None,
    dims: Dims = None,
) -> xr.DataArray:
    """The continuous ranked probability score of each case.

        CRPS = Σᵢ wᵢ |xᵢ − y| − ½ Σᵢⱼ wᵢ wⱼ |xᵢ − xⱼ|

    Missing members are left out and the other weights renormalised. A missing observation gives NaN.

    Args:
        forecast: An ensemble or a `Distribution`.
        observation: Paired with the forecast as in `pair`.
        fair: Divide the second term by 1 − Σwᵢ², which removes the penalty on small random ensembles.
            One member then gives NaN. It is an error for members that are quantiles.
        member_weights: One non-negative weight per member, as a list or a DataArray.
        sampling: ``"random"`` or ``"quantiles"``, to override the attribute ``ensemble_sampling``.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Examples:
        >>> float(crps(xr.DataArray([1.0, 3.0], dims="member"), xr.DataArray(2.0)))
        0.5
    """
    pairs = paired(forecast, observation, member_weights=member_weights, sampling=sampling, dims=dims)
    _check_fair(pairs, fair)
    score = _score(partial(scores.crps, fair=fair), pairs)
    return describe(score, "crps", f"{'fair ' * fair}continuous ranked probability score", units_of(pairs))


@by_variable
def energy_score(
    forecast: xr.DataArray,
    observation: xr.DataArray,
    *,
    over: str | Iterable[str],
    fair: bool = False,
    member_weights: Weights = None,
    sampling: Sampling = None,
    dims: Dims = None,
) -> xr.DataArray:
    """The energy score of the vectors that the dimensions `over` form.

        ES = Σᵢ wᵢ ‖xᵢ − y‖ − ½ Σᵢⱼ wᵢ wⱼ ‖xᵢ − xⱼ‖

    A member that lacks a component is left out. A component missing from the observation, or from every
    member, gives NaN. The other arguments are those of `crps`.

    Examples:
        >>> forecast = xr.DataArray([[3.0, 4.0]], dims=["member", "site"])
        >>> float(energy_score(forecast, xr.DataArray([0.0, 0.0], dims="site"), over="site"))
        5.0
    """
    pairs = paired(forecast, observation, member_weights=member_weights, sampling=sampling, dims=dims)
    vector = _vector_dims(pairs, over)
    _check_fair(pairs, fair)
    score = _score(partial(_flattened, partial(scores.energy_score, fair=fair), len(vector)), pairs, vector)
    return describe(score, "energy_score", f"{'fair ' * fair}energy score", units_of(pairs))


def _check_fair(pairs: Paired, fair: bool) -> None:
    if fair and pairs.sampling != "random":
        raise InputError(
            "Fair scores are for members drawn at random, and this forecast holds quantiles. "
            'Use fair=False, or sampling="random" if the members are random draws after all.'
        )


def _vector_dims(pairs: Paired, over: str | Iterable[str]) -> tuple[str, ...]:
    if pairs.sampling == "distribution":
        raise InputError("A Distribution has no trajectories. Score the members from Model.predict instead.")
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
    flat = (array.reshape(*array.shape[:-axes], -1) for array in (members, observation))
    return function(*flat, *weights)


def _score(function: partial[Array], pairs: Paired, vector: tuple[str, ...] = ()) -> xr.DataArray:
    weights = [] if pairs.weights is None else [pairs.weights]
    core = [(pairs.member, *vector), vector, *[(pairs.member,)] * len(weights)]
    return map_cases(function, pairs.members, pairs.observation, *weights, core=core)
