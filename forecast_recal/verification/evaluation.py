"""The usual summary of several forecasts, side by side."""

from collections.abc import Iterable, Mapping
from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.cases.groups import Output
from forecast_recal.cases.roles import Dims, resolve
from forecast_recal.cases.validation import check_choice
from forecast_recal.cases.variables import ensemble_variables, has_variables, pick, stack_variables
from forecast_recal.core.compute import Array
from forecast_recal.core.sampling import Kind
from forecast_recal.core.verification import summaries
from forecast_recal.errors import warn
from forecast_recal.verification import scores
from forecast_recal.verification.common import (
    Forecasts,
    by_name,
    in_sample,
    on_common_cases,
    shared_values,
)
from forecast_recal.verification.grouping import Grouping, Pool, annotate, check_share, per_case
from forecast_recal.verification.inputs import Paired, SamplingName, units_of
from forecast_recal.verification.quantile_scores import interval_score_of, stated_levels

FORECAST = "forecast"
INTERVAL_SCORE, INTERVAL_SKILL = "weighted_interval_score", "weighted_interval_skill"
_MEANS = ("bias", "squared_error", "variance", "coverage", "width")


def evaluate(
    forecasts: Forecasts,
    observation: xr.DataArray | xr.Dataset,
    *,
    reference: str | None = None,
    over: str | Iterable[str] | None = None,
    pool: Pool = (),
    interval: float = 0.8,
    sampling: SamplingName = None,
    dims: Dims = None,
) -> xr.Dataset:
    """Summarise several forecasts in each group, on the cases that all of them and the observation have.

        skill = 1 − mean CRPS / mean CRPS of the reference

    It warns if a recalibrated forecast is scored on its own training period.

    Args:
        forecasts: Ensembles, quantiles or `Distribution`s by name, or one forecast by itself.
        observation: Paired with each as in `pair`.
        reference: The name of the forecast that skill is measured against. By default the first.
        over: Dimensions that form a vector, for the energy score.
        pool: Dimensions to average over, such as ``"station"``.
        interval: The probability of the central interval whose coverage and width are given.
        sampling: ``"random"`` or ``"quantiles"``, to override the attribute ``ensemble_sampling``.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        Along ``forecast`` and the groups: `count`; `crps`, with its 95% confidence interval from `crps_lower`
        to `crps_upper`; `skill`; the `bias` and `rmse` of the forecast's mean; `spread`, which is the RMSE
        that the members promise, allowing for their number; `spread_error_ratio`; `coverage` and `width`;
        with `over`, `energy_score` and `energy_skill`; and if a forecast is given as quantiles,
        `weighted_interval_score` and `weighted_interval_skill`, for all at the levels of the first such.

    Examples:
        >>> wide = xr.DataArray([[0.0, 4.0]], dims=["time", "member"])
        >>> result = evaluate({"wide": wide, "narrow": 1 + wide / 2}, xr.DataArray([2.0], dims="time"))
        >>> result.crps.values.tolist(), result.skill.values.tolist()
        ([1.0, 0.5], [0.0, 0.5])
    """
    named = by_name(forecasts)

    def one(own: Forecasts, truth: xr.DataArray | xr.Dataset) -> xr.Dataset:
        found = on_common_cases(own, truth, sampling=sampling, dims=dims)
        for caution in in_sample(found):
            warn(caution)
        return evaluation_of(found, reference=reference, over=over, pool=pool, interval=interval)

    first = next((data for data in named.values() if has_variables(data)), None)
    if first is None:
        return one(named, observation)
    variables = ensemble_variables(first, dims)
    choose = partial(pick, alone=len(variables) == 1)
    return stack_variables(
        {
            variable: one(
                {name: choose(data, variable, f"forecast {name!r}") for name, data in named.items()},
                choose(observation, variable, "observation"),
            )
            for variable in variables
        }
    )


def evaluation_of(
    found: Mapping[str, Paired],
    *,
    reference: str | None = None,
    over: str | Iterable[str] | None = None,
    pool: Pool = (),
    interval: float = 0.8,
) -> xr.Dataset:
    """`evaluate`, for forecasts on their common cases."""
    check_share(interval, "interval")
    first = next(iter(found.values()))
    reference = next(iter(found)) if reference is None else reference
    check_choice(reference, tuple(found), "reference")
    crps = shared_values({name: scores.crps_of(pairs) for name, pairs in found.items()})
    grouping = Grouping.of(crps[reference], first.roles, pool)
    rows = {name: _summary(pairs, crps[name], grouping, interval) for name, pairs in found.items()}
    units, central = units_of(first), f"central {interval * 100:g}% interval"
    descriptions = {
        "count": ("cases scored", "1"),
        "crps": ("mean continuous ranked probability score", units),
        "crps_lower": ("lower end of the 95% confidence interval of the mean CRPS", units),
        "crps_upper": ("upper end of the 95% confidence interval of the mean CRPS", units),
        "skill": ("share of the reference's mean CRPS that is removed", "1"),
        "bias": ("mean error of the forecast's mean", units),
        "rmse": ("root mean squared error of the forecast's mean", units),
        "spread": ("root mean squared error that the members promise", units),
        "spread_error_ratio": ("spread over root mean squared error", "1"),
        "coverage": (f"share of observations in the {central}", "1"),
        "width": (f"mean width of the {central}", units),
    }
    skills = {"skill": "crps"}
    if (levels := stated_levels(*found.values())) is not None:
        for name, pairs in found.items():
            total = interval_score_of(pairs, levels).where(crps[name].notnull(), 0).sum(grouping.cases)
            rows[name][INTERVAL_SCORE] = _ratio(total, rows[name]["count"])
        descriptions[INTERVAL_SCORE] = ("mean weighted interval score", units)
        descriptions[INTERVAL_SKILL] = ("share of the reference's mean interval score that is removed", "1")
        skills[INTERVAL_SKILL] = INTERVAL_SCORE
    if over is not None:
        skills["energy_skill"] = "energy_score"
        vector = resolve(first.members, first.roles, over, "over")
        energy = shared_values({name: scores.energy_of(pairs, vector) for name, pairs in found.items()})
        for name, values in energy.items():
            cases = [dim for dim in grouping.cases if dim not in vector]
            rows[name]["energy_score"] = _ratio(values.fillna(0).sum(cases), values.notnull().sum(cases))
        descriptions["energy_score"] = (f"mean energy score over {', '.join(vector)}", units)
        descriptions["energy_skill"] = ("share of the reference's mean energy score that is removed", "1")
    for row in rows.values():
        for skill, score in skills.items():
            row[skill] = 1 - _ratio(row[score], rows[reference][score])
    result = xr.concat(list(rows.values()), FORECAST, data_vars="all", coords="minimal", compat="override")
    result = annotate(result.assign_coords({FORECAST: list(rows)}), descriptions)
    return result.assign_attrs(reference=reference, interval=interval)


def overall(evaluation: xr.Dataset, score: str = "crps") -> xr.DataArray:
    """Each forecast's mean score over the cases of all groups."""
    groups = [dim for dim in evaluation["crps"].dims if dim != FORECAST]
    return _ratio((evaluation[score] * evaluation["count"]).sum(groups), evaluation["count"].sum(groups))


def _summary(pairs: Paired, crps: xr.DataArray, grouping: Grouping, interval: float) -> xr.Dataset:
    test = grouping.mean_test(crps, 0.95)
    values = per_case(partial(_describe, pairs.sampling, interval), pairs, dict.fromkeys(_MEANS, Output()))
    means = {
        name: _ratio(own.where(crps.notnull(), 0).sum(grouping.cases), test["count"])
        for name, own in zip(_MEANS, values, strict=True)
    }
    rmse, spread = means.pop("squared_error") ** 0.5, means.pop("variance") ** 0.5
    row = test[["count"]].assign(
        crps=test["mean"], crps_lower=test["lower"].clip(0), crps_upper=test["upper"]
    )
    row = row.assign(means | {"rmse": rmse, "spread": spread, "spread_error_ratio": _ratio(spread, rmse)})
    return row.transpose(*grouping.groups)


def _ratio(top: xr.DataArray, bottom: xr.DataArray) -> xr.DataArray:
    return top / bottom.where(bottom > 0)


def _describe(sampling: Kind, interval: float, members: Array, weights: Array, y: Array) -> list[Array]:
    mean, variance = summaries.moments(members, weights, sampling)
    lower, upper = summaries.quantiles_of(
        sampling, 0.5 + interval * np.array([-0.5, 0.5]), members, weights
    ).T
    return [mean - y, (mean - y) ** 2, variance, (lower <= y) & (y <= upper), upper - lower]
