"""A test of whether a forecast is calibrated.

After Widmann, Lindsten and Zachariah (2021), arXiv:2210.13355.
"""

from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.sampling import Kind, Stated
from forecast_recal.core.verification import skce
from forecast_recal.errors import InputError
from forecast_recal.execution.blocks import Output
from forecast_recal.execution.groups import Labelled
from forecast_recal.labelled.roles import Dims
from forecast_recal.labelled.variables import by_variable
from forecast_recal.verification.grouping import (
    STAND_IN_MEMBERS,
    Grouping,
    Pool,
    adjusted,
    annotate,
    as_members,
)
from forecast_recal.verification.inputs import Forecast, Paired, SamplingName, paired

_WIDE_GAP = 0.11  # between stated levels: wider than deciles
_TIED_SHARE = 0.15  # of the observations


@by_variable
def calibration_test(
    forecast: Forecast,
    observation: xr.DataArray,
    *,
    sampling: SamplingName = None,
    pool: Pool = (),
    seed: int = 0,
    dims: Dims = None,
) -> xr.Dataset:
    """Test, in each group, whether the outcome follows the forecast given that forecast: Q = P(Y | Q).

    The statistic is the squared kernel calibration error of Widmann, Lindsten and Zachariah, the mean of

        k(qᵢ, qⱼ) [l(yᵢ, yⱼ) − E l(Mᵢ, yⱼ) − E l(yᵢ, Mⱼ) + E l(Mᵢ, Mⱼ)],    Mᵢ ~ qᵢ

    over pairs of cases far apart in time. k is the energy kernel, and l a Laplace kernel on values measured
    from their own forecast's mean. The p-value comes from a wild bootstrap over blocks of issue times, whose
    length follows the errors' autocorrelation. Small ensembles are allowed for.

    Args:
        forecast: An ensemble of two members or more, quantiles, or a `Distribution`.
        observation: Paired with the forecast as in `pair`.
        sampling: ``"random"`` or ``"quantiles"``, to override the attribute ``ensemble_sampling``.
        pool: Dimensions to test together. Cases that share an issue time are resampled together.
        seed: Sets the split of random members and the bootstrap.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        For each group `statistic`, `p_value`, `p_adjusted` (Benjamini–Hochberg, across the groups), `count`
        and `block_length`. A group with fewer than 8 issue times has NaN. So has one with a few stated
        quantiles that often tie with the observation, as those of small counts do: they say too little.

    Examples:
        >>> from forecast_recal import simulate
        >>> forecast, observation, truth = simulate.bimodal(300)
        >>> [bool(calibration_test(each, observation).p_value < 0.05) for each in (forecast, truth)]
        [True, False]
    """
    return calibration_of(paired(forecast, observation, sampling=sampling, dims=dims), pool, seed)


def calibration_of(pairs: Paired, pool: Pool, seed: int = 0) -> xr.Dataset:
    """`calibration_test` of a paired forecast."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer):
        raise InputError(f"seed is {seed!r}. It must be a whole number.")
    pairs = as_members(pairs, STAND_IN_MEMBERS)
    if pairs.members.sizes[pairs.member] < 2:
        raise InputError(
            "The forecast has one member, and calibration can only be tested with two or more. "
            "Turn a point forecast into a distribution with fit first."
        )
    grouping = Grouping.of(pairs.observation, pairs.roles, pool)
    inputs: dict[str, Labelled] = {"members": pairs.members, "observation": pairs.observation}
    result = grouping.map(
        partial(_test, pairs.sampling, int(seed)),
        {**inputs, "issue": grouping.issue(), "keys": grouping.keys()},
        {"count": Output(dtype=np.int64), **dict.fromkeys(skce.Result._fields, Output())},
        "Testing calibration",
    )
    return annotate(
        result.assign(p_adjusted=adjusted(result["p_value"])),
        {
            "statistic": ("squared kernel calibration error", "1"),
            "p_value": ("p-value of the forecast's being calibrated", "1"),
            "p_adjusted": ("p-value after false-discovery control", "1"),
            "count": ("cases tested", "1"),
            "block_length": ("issue times in a bootstrap block", "1"),
        },
    )


def _test(sampling: Kind, seed: int, arrays: dict[str, Array]) -> dict[str, float]:
    usable = ((~np.isnan(arrays["members"])).sum(1) > 1) & ~np.isnan(arrays["observation"])
    order = np.lexsort((arrays["keys"], arrays["issue"]))
    order = order[usable[order]]
    members, observation, issue, keys = (
        arrays[name][order] for name in ("members", "observation", "issue", "keys")
    )
    if isinstance(sampling, Stated) and _hides_ties(sampling, members, observation):
        return {"count": len(order), **dict.fromkeys(skce.Result._fields, np.nan)}
    result = skce.test(members, observation, issue, keys, sampling, seed)
    return {"count": len(order), **result._asdict()}


def _hides_ties(stated: Stated, quantiles: Array, observation: Array) -> bool:
    """A value that ties with a quantile, as a count does, may reach anywhere into the gaps beside it."""
    ties = (quantiles == observation[:, None]).any(axis=1)
    is_coarse = np.diff(stated.levels).max() > _WIDE_GAP
    return bool(is_coarse and ties.sum() > _TIED_SHARE * len(ties))
