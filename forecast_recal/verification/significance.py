"""Tests of whether one forecast scores better than another, and of whether one is calibrated.

They follow Diebold and Mariano (1995), doi:10.1080/07350015.1995.10524599, and Widmann, Lindsten and
Zachariah (2021), arXiv:2210.13355. False discoveries are controlled after Benjamini and Hochberg (1995),
doi:10.1111/j.2517-6161.1995.tb02031.x.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import ROUNDING, Array
from forecast_recal.core.numerics.sampling import Kind, Stated
from forecast_recal.core.verification import skce
from forecast_recal.errors import InputError
from forecast_recal.execution.chunking import chunked_like
from forecast_recal.execution.mapping import Labelled, Output, map_groups
from forecast_recal.labelled.checks import check_choice
from forecast_recal.labelled.roles import Dims
from forecast_recal.labelled.variables import by_variable
from forecast_recal.verification import case_scores, events
from forecast_recal.verification.case_scores import interval_score_of, stated_levels
from forecast_recal.verification.caveats import with_caveats
from forecast_recal.verification.common_cases import on_common_cases, shared_values
from forecast_recal.verification.grouping import (
    CaseWeights,
    Grouping,
    Pool,
    annotate,
    as_members,
    check_share,
    weighted,
)
from forecast_recal.verification.paired_forecast import Forecast, Paired, SamplingName, paired
from forecast_recal.verification.scaling import divided, sizes_of

_WIDE_GAP = 0.11  # between stated levels: wider than deciles
_TIED_SHARE = 0.15  # of the observations


@by_variable
def compare(
    a: Forecast,
    b: Forecast,
    observation: xr.DataArray,
    *,
    score: str | None = None,
    over: str | Iterable[str] | None = None,
    threshold: events.Threshold | None = None,
    inclusive: bool = False,
    scaled: bool = False,
    weights: CaseWeights = None,
    pool: Pool = (),
    confidence: float = 0.95,
    dims: Dims = None,
) -> xr.Dataset:
    """The Diebold–Mariano test of equal expected scores, in each group, on the cases that both forecast.

        t = d̄ / √(Ω / T),    d = S(a, y) − S(b, y),    Ω = (c₁² + … + c_ν²) / ν

    The cⱼ are the lowest cosine coefficients of d over the T issue times. This long-run variance allows for
    autocorrelation and cannot be negative. t is referred to Student's distribution with ν degrees of freedom,
    where ν is 0.4 T^(2/3), or less if d is very persistent.

    Args:
        a: An ensemble, quantiles or a `Distribution`.
        b: Another. Its period, its members and the names of its roles may differ.
        observation: Paired with each as in `pair`.
        score: ``"crps"``, ``"log"``, ``"brier"``, ``"weighted_interval"``, ``"energy"`` or ``"variogram"``.
            By default the CRPS, or the weighted interval score if a forecast is quantiles, at the levels that
            such forecasts share. Directions have only the CRPS.
        over: The dimensions that form the vector of the energy or the variogram score.
        threshold: The threshold of the Brier score.
        inclusive: Whether a value on it counts as above.
        scaled: As in `evaluate`. It is not for the Brier and the logarithmic score, which have no units.
        weights: As in `evaluate`.
        pool: Dimensions to average over. Their cases need not be independent.
        confidence: The level of the interval.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        For each group `difference` (negative where `a` is better), its interval from `lower` to `upper`, the
        two-sided `p_value`, `p_adjusted` (Benjamini–Hochberg, across the groups), `score_a`, `score_b` and
        `count`. A group with fewer than 8 issue times has no interval and no p-value. The attribute
        ``comment`` is as in `evaluate`.

    Examples:
        >>> from forecast_recal import simulate
        >>> forecast, observation, truth = simulate.bimodal(300)
        >>> result = compare(truth, forecast, observation)
        >>> bool(result.upper < 0), bool(result.p_value < 0.001)
        (True, True)
    """
    check_choice(scaled, (False, True), "scaled")
    crps_will_do = score in (None, "crps") and not scaled
    found = on_common_cases({"a": a, "b": b}, observation, dims=dims, takes_directions=crps_will_do)
    found = weighted(found, weights, pool)
    levels = stated_levels(*found.values())
    if score is None:
        score = "crps" if levels is None else "weighted_interval"
    name = case_scores.short_name(score, ("crps", "log", "brier", "weighted_interval", "energy", "variogram"))
    _check_option(score, "over", over, is_needed=name in ("energy", "variogram"))
    _check_option(score, "threshold", threshold, is_needed=name == "brier")
    if scaled and name in ("brier", "log"):
        raise InputError(f"score={score!r} has no units, so it takes no scaled=.")
    sized = divided(found, sizes_of(observation, found["a"], dims) if scaled else None)

    def scored(pairs: Paired) -> xr.DataArray:
        if threshold is not None:
            return events.brier_of(pairs, events.Event(threshold, inclusive), dims)
        if over is not None:
            return (case_scores.energy_of if name == "energy" else case_scores.variogram_of)(pairs, over)
        if name == "weighted_interval":
            if levels is None:
                raise InputError(
                    f"score={score!r} takes its levels from a quantile forecast. Neither is one."
                )
            return interval_score_of(pairs, levels)
        return (case_scores.crps_of if name == "crps" else case_scores.log_of)(pairs)

    first, second = shared_values({key: scored(pairs) for key, pairs in sized.items()}).values()
    grouping = Grouping.of(found["a"], pool, first)
    result = difference_of(first, second, grouping, confidence)
    return with_caveats(result, found, "difference", scaled=scaled)


def _check_option(score: str, option: str, value: object, *, is_needed: bool) -> None:
    if is_needed and value is None:
        raise InputError(f"score={score!r} needs {option}=.")
    if not is_needed and value is not None:
        raise InputError(f"score={score!r} takes no {option}=.")


def difference_of(a: xr.DataArray, b: xr.DataArray, grouping: Grouping, confidence: float) -> xr.Dataset:
    """`compare`, for per-case scores that are missing in the same cases."""
    difference = a - b
    is_rounding = abs(difference) <= ROUNDING * abs(a)  # That is no evidence, however steady.
    difference = difference.where(~is_rounding, 0.0)
    result = grouping.mean_test(difference, check_share(confidence, "confidence")).rename(mean="difference")
    result = result.assign(
        p_adjusted=_adjusted(result["p_value"]), score_a=grouping.mean(a), score_b=grouping.mean(b)
    )
    what, units = a.attrs["long_name"], a.attrs.get("units")
    return annotate(
        result,
        {
            "difference": (f"mean {what} of a minus that of b", units),
            "lower": (f"lower end of the {confidence * 100:g}% confidence interval", units),
            "upper": (f"upper end of the {confidence * 100:g}% confidence interval", units),
            "p_value": ("p-value of equal expected scores", "1"),
            "p_adjusted": ("p-value after false-discovery control", "1"),
            "score_a": (f"mean {what} of a", units),
            "score_b": (f"mean {what} of b", units),
            "count": ("cases compared", "1"),
        },
    )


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
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer):
        raise InputError(f"seed is {seed!r}. It must be a whole number.")
    pairs = as_members(paired(forecast, observation, sampling=sampling, dims=dims))
    if pairs.members.sizes[pairs.member] < 2:
        raise InputError(
            "The forecast has one member, and calibration can only be tested with two or more. "
            "Turn a point forecast into a distribution with fit first."
        )
    grouping = Grouping.of(pairs, pool)
    inputs: dict[str, Labelled] = {"members": pairs.members, "observation": pairs.observation}
    result = grouping.map(
        partial(_test, pairs.sampling, int(seed)),
        {**inputs, "issue": grouping.issue(), "keys": grouping.keys()},
        {
            "count": Output(dtype=np.int64),
            **dict.fromkeys(["statistic", "p_value", "block_length"], Output()),
        },
        "Testing calibration",
    )
    return annotate(
        result.assign(p_adjusted=_adjusted(result["p_value"])),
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
        return {"count": len(order)}
    return {"count": len(order), **skce.test(members, observation, issue, keys, sampling, seed)}


def _hides_ties(stated: Stated, quantiles: Array, observation: Array) -> bool:
    """A value that ties with a quantile, as a count does, may reach anywhere into the gaps beside it."""
    ties = (quantiles == observation[:, None]).any(axis=1)
    is_coarse = np.diff(stated.levels).max() > _WIDE_GAP
    return bool(is_coarse and ties.sum() > _TIED_SHARE * len(ties))


def _adjusted(p_value: xr.DataArray) -> xr.DataArray:
    """The p-values after false-discovery control across all their groups."""
    dims = list(map(str, p_value.dims))
    result = map_groups(_adjust, {"p": p_value}, {"p": Output(per_case=True)}, groups=(), cases=dims)
    return chunked_like(p_value.copy(data=result["p"].data), [p_value])


def _adjust(arrays: dict[str, Array]) -> dict[str, Array]:
    """NaN stays NaN, and is not counted as a test."""
    from scipy.stats import false_discovery_control  # scipy.stats takes half a second to import.

    adjusted, made = np.full(len(arrays["p"]), np.nan), ~np.isnan(arrays["p"])
    adjusted[made] = false_discovery_control(arrays["p"][made])
    return {"p": adjusted}
