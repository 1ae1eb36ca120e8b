"""The usual summary of several forecasts, side by side, in each group and each part of the calendar."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from forecast_recal.core.arrays import Array
from forecast_recal.core.numerics.sampling import Kind
from forecast_recal.core.verification import summaries
from forecast_recal.errors import Argument, InputError
from forecast_recal.labelled.checks import check_choice
from forecast_recal.labelled.roles import Dims, dimension_of, names, resolve
from forecast_recal.labelled.time import times
from forecast_recal.labelled.variables import ensemble_variables, has_variables, pick, stack_variables
from forecast_recal.verification import case_scores, events
from forecast_recal.verification.case_scores import interval_score_of, stated_levels
from forecast_recal.verification.caveats import warn_in_sample, with_caveats
from forecast_recal.verification.common_cases import Forecasts, by_name, on_common_cases, shared_values
from forecast_recal.verification.grouping import (
    CONFIDENCE,
    CaseWeights,
    Grouping,
    Pool,
    annotate,
    check_share,
    per_case,
    ratio,
    skill_of,
    weighted,
)
from forecast_recal.verification.paired_forecast import Paired, SamplingName
from forecast_recal.verification.scaling import divided, sizes_of

FORECAST = "forecast"
INTERVAL_SCORE, INTERVAL_SKILL = "weighted_interval_score", "weighted_interval_skill"
_WEIGHT = "weight"
_SKILLS: dict[Hashable, str] = {
    "crps": "skill",
    INTERVAL_SCORE: INTERVAL_SKILL,
    "energy_score": "energy_skill",
    "brier_score": "brier_skill",
}
_MEANS = ("bias", "squared_error", "variance", "coverage", "width")
PARTS = ("season", "month", "hour", "year")
_SEASONS = np.array(["DJF", "MAM", "JJA", "SON"])

_Summary = Callable[[Mapping[str, Paired]], xr.Dataset]


def evaluate(
    forecasts: Forecasts,
    observation: xr.DataArray | xr.Dataset,
    *,
    reference: str | None = None,
    over: str | Iterable[str] | None = None,
    pool: Pool = (),
    weights: CaseWeights = None,
    by: str | Iterable[str] = (),
    interval: float = 0.8,
    threshold: events.Threshold | None = None,
    inclusive: bool = False,
    below: bool = False,
    scaled: bool = False,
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
        weights: What each case counts for in those means: ``"area"`` on a grid, or a DataArray that is paired
            as a covariate is. By default, a grid's cells count by their area, and all else is ``"equal"``.
        by: Any of ``"season"``, ``"month"``, ``"hour"`` and ``"year"`` of the valid time. Each
            becomes a dimension. The clock is that of the zone in which the times were given, or else UTC.
        interval: The probability of the central interval whose coverage and width are given.
        threshold: Adds the Brier score, as in `brier_score`.
        inclusive: Whether a value on the threshold counts as above it.
        below: Whether the event is a value at or under the threshold, such as frost.
        scaled: Divide each series' scores by the mean absolute change from one of its observations to the
            next, so that large series do not rule a mean. All the observations given count for that. A series
            whose observations never change is left out.
        sampling: ``"random"`` or ``"quantiles"``, to override the attribute ``ensemble_sampling``.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        Along ``forecast`` and the groups: `count`; `crps`, with its 95% confidence interval from `crps_lower`
        to `crps_upper`; `skill`; the `bias` and `rmse` of the forecast's mean; `spread`, which is the RMSE
        that the members promise, allowing for their number; `spread_error_ratio`; `coverage` and `width`;
        with `over`, `energy_score` and `energy_skill`; with `threshold`, `brier_score`, `brier_skill` and the
        observed `event_frequency`; with `weights`, their sum, `weight`; and if a forecast is given as
        quantiles, `weighted_interval_score` and `weighted_interval_skill`, for all at the levels that such
        forecasts share. Directions get only the count, the circular CRPS with its interval, and the skill.
        The attribute ``comment`` tells of quantiles that were filled in, and of missing members and cases.
        Lazy data tells of those that are missing in a note, when `crps` is computed.

    Examples:
        >>> wide = xr.DataArray([[0.0, 4.0]], dims=["time", "member"])
        >>> result = evaluate({"wide": wide, "narrow": 1 + wide / 2}, xr.DataArray([2.0], dims="time"))
        >>> result.crps.values.tolist(), result.skill.values.tolist()
        ([1.0, 0.5], [0.0, 0.5])
    """
    named = by_name(forecasts)
    check_choice(scaled, (False, True), "scaled")
    if below and threshold is None:
        raise InputError(
            Argument.subject("below"), " needs ", Argument.named("threshold", "--thresholds"), "."
        )
    event = None if threshold is None else events.Event(threshold, inclusive, below)
    crps_will_do = over is None and event is None and not scaled
    summarise = partial(
        evaluation_of, reference=reference, over=over, pool=pool, interval=interval, event=event
    )

    def one(own: Forecasts, truth: xr.DataArray | xr.Dataset) -> xr.Dataset:
        found = on_common_cases(own, truth, sampling=sampling, dims=dims, takes_directions=crps_will_do)
        found = weighted(found, weights, pool)
        warn_in_sample(found)
        sizes = sizes_of(truth, next(iter(found.values())), dims) if scaled else None
        result = _by_calendar(partial(summarise, sizes=sizes), found, names(by))
        result = with_caveats(result, found, "crps", scaled=scaled)
        return result if weights is not None else result.drop_vars(_WEIGHT)

    first = next((data for data in named.values() if has_variables(data)), None)
    if first is None:
        return one(named, observation)
    variables = ensemble_variables(first, dims)
    choose = partial(pick, alone=len(variables) == 1)
    results = {}
    for variable in variables:
        own = {name: choose(data, variable, f"forecast {name!r}") for name, data in named.items()}
        results[variable] = one(own, choose(observation, variable, "observation"))
    comments = [
        f"{name}: {each.attrs['comment']}" for name, each in results.items() if "comment" in each.attrs
    ]
    stacked = stack_variables(results)
    return stacked.assign_attrs(comment=" ".join(comments)) if comments else stacked


def evaluation_of(
    found: Mapping[str, Paired],
    *,
    reference: str | None = None,
    over: str | Iterable[str] | None = None,
    pool: Pool = (),
    interval: float = 0.8,
    event: events.Event | None = None,
    sizes: xr.Variable | None = None,
) -> xr.Dataset:
    """`evaluate`, for forecasts on their common cases. The scores are scaled by any `sizes`."""
    check_share(interval, "interval")
    in_own_units, found = found, divided(found, sizes)
    first = next(iter(found.values()))
    reference = next(iter(found)) if reference is None else reference
    check_choice(reference, tuple(found), "reference")
    crps = case_scores.shared_crps(found)
    is_scored = crps[reference].notnull()
    grouping = Grouping.of(first, pool, crps[reference])
    levels = stated_levels(*found.values())
    rows = {name: _summary(pairs, crps[name], grouping, interval) for name, pairs in found.items()}
    for name, pairs in found.items():
        if levels is not None:
            rows[name][INTERVAL_SCORE] = grouping.mean(interval_score_of(pairs, levels).where(is_scored))
        if event is not None:
            probability, happened = events.probability_of(in_own_units[name], event)
            rows[name]["brier_score"] = grouping.mean(((probability - happened) ** 2).where(is_scored))
            rows[name]["event_frequency"] = grouping.mean(happened.where(is_scored))
    vector = () if over is None else resolve(first.members, first.roles, over, "over")
    if over is not None:
        energy = shared_values({name: case_scores.energy_of(pairs, vector) for name, pairs in found.items()})
        of_vectors = grouping.without(vector)
        for name, values in energy.items():
            rows[name]["energy_score"] = of_vectors.mean(values)
    for row in rows.values():
        for score in _SKILLS.keys() & row.keys():
            row[_SKILLS[score]] = skill_of(row[score], rows[reference][score])
    result = xr.concat(list(rows.values()), FORECAST, data_vars="all", coords="minimal", compat="override")
    described = _descriptions(first.units, interval, vector, event)
    result = annotate(result, {name: each for name, each in described.items() if name in result})
    return result.assign_coords({FORECAST: list(rows)}).assign_attrs(reference=reference, interval=interval)


def _descriptions(
    units: str | None, interval: float, vector: tuple[str, ...], event: events.Event | None
) -> dict[str, tuple[str, str | None]]:
    """The long name and the units of each variable that an evaluation may have."""
    central = f"central {interval * 100:g}% interval"
    happening = f"a value {event.relation if event else ''} the threshold"
    return {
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
        INTERVAL_SCORE: ("mean weighted interval score", units),
        INTERVAL_SKILL: ("share of the reference's mean interval score that is removed", "1"),
        "energy_score": (f"mean energy score over {', '.join(vector)}", units),
        "energy_skill": ("share of the reference's mean energy score that is removed", "1"),
        "brier_score": (f"mean Brier score of {happening}", "1"),
        "brier_skill": ("share of the reference's mean Brier score that is removed", "1"),
        "event_frequency": (f"share of the observations with {happening}", "1"),
        _WEIGHT: ("sum of the weights of the cases scored", None),
    }


def overall(evaluation: xr.Dataset, score: str = "crps") -> xr.DataArray:
    """Each forecast's mean score over the cases of all groups."""
    groups = [dim for dim in evaluation["crps"].dims if dim != FORECAST]
    weight = evaluation[_WEIGHT if _WEIGHT in evaluation else "count"]
    return ratio((evaluation[score] * weight).sum(groups), weight.sum(groups))


def _summary(pairs: Paired, crps: xr.DataArray, grouping: Grouping, interval: float) -> xr.Dataset:
    test = grouping.mean_test(crps, CONFIDENCE)
    row = test[["count"]].assign(
        crps=test["mean"], crps_lower=test["lower"].clip(0), crps_upper=test["upper"]
    )
    if pairs.full_turn is None:
        row = row.assign(_errors_and_spread(pairs, crps.notnull(), grouping, interval))
    row[_WEIGHT] = grouping.weight_of(crps).sum(grouping.cases)
    return row.transpose(*grouping.groups)


def _errors_and_spread(
    pairs: Paired, is_scored: xr.DataArray, grouping: Grouping, interval: float
) -> dict[str, xr.DataArray]:
    values = per_case(partial(_describe, pairs.sampling, interval), pairs, len(_MEANS))
    means = {name: grouping.mean(own.where(is_scored)) for name, own in zip(_MEANS, values, strict=True)}
    rmse, spread = means.pop("squared_error") ** 0.5, means.pop("variance") ** 0.5
    return means | {"rmse": rmse, "spread": spread, "spread_error_ratio": ratio(spread, rmse)}


def _describe(sampling: Kind, interval: float, members: Array, weights: Array, y: Array) -> list[Array]:
    mean, variance = summaries.moments(members, weights, sampling)
    levels = 0.5 + interval * np.array([-0.5, 0.5])
    lower, upper = summaries.quantiles_of(sampling, levels, members, weights).T
    return [mean - y, (mean - y) ** 2, variance, (lower <= y) & (y <= upper), upper - lower]


def _by_calendar(summarise: _Summary, found: Mapping[str, Paired], parts: Sequence[str]) -> xr.Dataset:
    """Summarise the cases of each value that the `parts` take, which become dimensions."""
    if not parts:
        return summarise(found)
    part, *others = parts
    first = next(iter(found.values()))
    numbers, is_counted = part_of_valid_time(first, part), first.case_weights > 0
    distinct = [each for each in np.unique(numbers.values) if ((numbers == each) & is_counted).any()]
    results = [_by_calendar(summarise, _only(found, numbers == each), others) for each in distinct]
    if part in results[0].coords:
        raise InputError(f"by names {part!r}, which the forecast has as a coordinate already. Rename that.")
    joined = xr.concat(
        results,
        part,
        data_vars="all",
        coords="minimal",
        compat="override",
        fill_value={"count": 0},
        join="outer",
    )
    joined = joined.assign_coords({part: _SEASONS[distinct] if part == "season" else distinct})
    if "season" in others:
        joined = joined.sel(season=[name for name in _SEASONS if name in joined["season"]])
    return joined.transpose(*results[0]["count"].dims[:1], ...)


def part_of_valid_time(pairs: Paired, part: str) -> xr.Variable:
    """As a number for each case. Seasons count from winter."""
    check_choice(part, PARTS, "by")
    line = pairs.timeline
    if line.valid is None or (line.calendar is None and part != "year"):
        raise InputError(f"by={part!r} needs valid times that are dates. Give the leads their units.")
    if line.calendar is None:
        return (line.valid // 1).astype(int)
    clock = line.valid.copy(data=times.local(line.valid.values, line.calendar, pairs.timezone))
    if part == "hour":
        return (clock // times.HOUR % 24).astype(int)
    months = clock.copy(data=times.month_numbers(clock.values, line.calendar).astype(int))
    if part == "season":
        since_december = (months + 1) % 12
        return since_december // 3
    return months % 12 + 1 if part == "month" else months // 12


def _only(found: Mapping[str, Paired], is_chosen: xr.Variable) -> dict[str, Paired]:
    """The issue times with any chosen case. Their other cases get no weight."""
    first = next(iter(found.values()))
    time, weights = dimension_of(first.members, first.roles.time), first.case_weights * is_chosen
    index = {}
    if time is not None:
        index[time] = np.flatnonzero(is_chosen.any([dim for dim in is_chosen.dims if dim != time]).values)
    return {name: replace(pairs, case_weights=weights).select(index) for name, pairs in found.items()}
