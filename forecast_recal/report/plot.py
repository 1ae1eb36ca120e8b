"""Plots of forecasts and their verification."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from forecast_recal.core.arrays import Array
from forecast_recal.errors import InputError
from forecast_recal.labelled.checks import check_choice, check_count
from forecast_recal.labelled.covariates import COVARIATE
from forecast_recal.labelled.roles import Dims, dimension_of, find_roles
from forecast_recal.recalibration.model import Model
from forecast_recal.report import charts
from forecast_recal.report.findings import FEWEST_PERIODS, PERIOD_CASES, PERIOD_TIMES, ByPeriod
from forecast_recal.report.text import quantity, with_units
from forecast_recal.verification.common_cases import Forecasts, on_common_cases
from forecast_recal.verification.evaluation import FORECAST
from forecast_recal.verification.events import Event
from forecast_recal.verification.grouping import CaseWeights, check_share, weighted
from forecast_recal.verification.histograms import ranks_of
from forecast_recal.verification.paired_forecast import Paired
from forecast_recal.verification.questions import Record

__all__ = [
    "covariate_worth",
    "decomposition",
    "density",
    "fan_chart",
    "pit_histogram",
    "rank_histogram",
    "reliability",
    "score_by_lead",
    "score_by_time",
]


def fan_chart(
    forecasts: Forecasts,
    observation: xr.DataArray | None = None,
    *,
    ax: Axes | None = None,
    dims: Dims = None,
) -> Axes:
    """The median and the central 50% and 90% of each forecast, along its one dimension besides the members.

    Select one issue time to draw along the leads, or one lead to draw along the valid times.

    Args:
        forecasts: Ensembles, quantiles or `Distribution`s by name, as in ``{"raw": raw, "new": new}``, or one
            forecast by itself.
        observation: Paired with each as in `pair`. Leave it out for a forecast that has not verified yet.
        ax: The axes to draw on. By default, those of a new figure.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from forecast_recal import simulate
        >>> forecast, observation = simulate.temperature(times=5, stations=1)
        >>> fan_chart(forecast.isel(time=0), observation, ax=Figure().subplots()).get_xlabel()
        'Lead time (days)'
    """
    observed = xr.DataArray(np.nan) if observation is None else observation
    found = on_common_cases(forecasts, observed, dims=dims)
    ax, first = _axes(ax), next(iter(found.values()))
    varying = _varying(first.observation, 1, "A fan chart runs along one dimension")
    if not varying:
        raise InputError("A fan chart needs several leads or issue times. For one case, use plot.density.")
    if varying[0] == dimension_of(first.members, first.roles.time):
        x = charts.along_valid_time(ax, first)
    else:
        is_lead = varying[0] == first.lead_dim
        x = charts.along(ax, first.observation[first.roles.lead if is_lead else varying[0]], is_lead)
    return charts.fan(ax, x, found, quantity(first.members), charts.colours(found))


def score_by_lead(
    evaluation: xr.Dataset, *, score: str = "crps", ax: Axes | None = None, dims: Dims = None
) -> Axes:
    """A score against the lead time. The CRPS has its 95% confidence interval.

    Args:
        evaluation: The result of `evaluate`. Pool the sites there, or select one.
        score: The variable to draw, such as ``"skill"`` or ``"coverage"``.
        ax: As in `fan_chart`.
        dims: As in `fan_chart`.

    Returns:
        The axes that were drawn on.
    """
    if not isinstance(evaluation, xr.Dataset) or FORECAST not in evaluation.dims:
        raise InputError("score_by_lead draws the result of evaluate. Call that first.")
    check_choice(score, tuple(evaluation.data_vars), "score")
    ax, evaluation = _axes(ax), evaluation.compute()
    x = _group_axis(ax, evaluation[score].isel({FORECAST: 0}, drop=True), dims)
    keys = [key for key in (score, f"{score}_lower", f"{score}_upper") if key in evaluation]
    series = {
        str(name): [evaluation[key].sel({FORECAST: name}).values.ravel() for key in keys]
        for name in evaluation[FORECAST].values
    }
    title = score.upper() if score in ("crps", "rmse") else score.replace("_", " ").capitalize()
    if score.endswith("skill"):
        charts.shares_about(ax, 0)
    title = with_units(title, evaluation[score].attrs.get("units"))
    return charts.intervals(ax, x, series, title, charts.colours(series))


def score_by_time(
    forecasts: Forecasts,
    observation: xr.DataArray,
    *,
    score: str = "crps",
    reference: str | None = None,
    interval: float = 0.8,
    ax: Axes | None = None,
    dims: Dims = None,
) -> Axes:
    """A score in each period of the record, over all leads and sites. It shows when a model has gone stale.

    A period holds at least 30 issue times and about 90 cases, and the record must fill three. Lines are
    broken at long gaps.

    Args:
        forecasts: Ensembles, quantiles or `Distribution`s by name, or one forecast by itself.
        observation: Paired with each as in `pair`.
        score: ``"crps"``, ``"skill"`` or ``"coverage"``. Coverage counts a tie in part, as `pit_histogram`
            does, so a calibrated rain forecast meets the dashed line. An ensemble too small to mark
            the interval is judged by its range, against a dotted line. One member has no coverage.
        reference: The name of the forecast that skill is measured against. By default the first.
        interval: The probability of the central interval whose coverage is drawn.
        ax: The axes to draw on. By default, those of a new figure.
        dims: Names for the roles ``"member"``, ``"time"`` and ``"lead"``, to override detection.

    Returns:
        The axes that were drawn on.

    Examples:
        >>> from matplotlib.figure import Figure
        >>> from forecast_recal import simulate
        >>> forecast, observation = simulate.rain(times=400)
        >>> score_by_time(forecast, observation, score="coverage", ax=Figure().subplots()).get_ylabel()
        'Observations in the central 80% interval'
    """
    check_choice(score, ("crps", "skill", "coverage"), "score")
    found = on_common_cases(forecasts, observation, dims=dims)
    record = Record(found, next(iter(found)) if reference is None else reference)
    if score == "skill" and len(found) == 1:
        raise InputError('Skill needs two forecasts, as in {"raw": raw, "recalibrated": calibrated}.')
    periods = ByPeriod(record, check_share(interval, "interval"))
    if not periods:
        raise InputError(
            f"The record is too short to draw through time. It needs {FEWEST_PERIODS} periods, each "
            f"of {PERIOD_TIMES} verified issue times and {PERIOD_CASES} cases. Use evaluate."
        )
    if score == "coverage" and not periods.nominal:
        raise InputError('A forecast of one member has no interval to cover with. Use score="crps".')
    return charts.through_time(_axes(ax), periods, score, record.first.units)


def rank_histogram(
    forecasts: Forecasts,
    observation: xr.DataArray,
    *,
    weights: CaseWeights = None,
    ax: Axes | None = None,
    dims: Dims = None,
) -> Axes:
    """The rank histogram of all cases, relative to that of a calibrated ensemble of the same size.

    Args:
        forecasts: As in `fan_chart`.
        observation: Paired with each as in `pair`.
        weights: As in `evaluate`.
        ax: As in `fan_chart`.
        dims: As in `fan_chart`.

    Returns:
        The axes that were drawn on.
    """
    found = _all_together(forecasts, observation, weights, dims)
    counts = {name: ranks_of(own, own.groups).compute() for name, own in found.items()}
    return charts.histogram(_axes(ax), counts, "Rank of the observation (0 lowest, 1 highest)")


def pit_histogram(
    forecasts: Forecasts,
    observation: xr.DataArray,
    *,
    bins: int = 10,
    weights: CaseWeights = None,
    ax: Axes | None = None,
    dims: Dims = None,
) -> Axes:
    """The PIT histogram of all cases. A U means too little spread, and a slope a bias.

    Args:
        forecasts: As in `fan_chart`.
        observation: Paired with each as in `pair`.
        bins: The number of equal bins between 0 and 1.
        weights: As in `evaluate`.
        ax: As in `fan_chart`.
        dims: As in `fan_chart`.

    Returns:
        The axes that were drawn on.
    """
    return charts.pit(_axes(ax), _all_together(forecasts, observation, weights, dims), bins)


def reliability(
    forecasts: Forecasts,
    observation: xr.DataArray,
    *,
    threshold: float,
    inclusive: bool = False,
    bins: int = 10,
    weights: CaseWeights = None,
    ax: Axes | None = None,
    dims: Dims = None,
) -> Axes:
    """How often the value was above `threshold`, against the forecast probability of that, over all cases.

    Bars are 95% confidence intervals.

    Args:
        forecasts: As in `fan_chart`.
        observation: Paired with each as in `pair`.
        threshold: One number, in the forecast's units.
        inclusive: Whether a value on the threshold counts as above it.
        bins: The number of equal bins of probability, at most 100.
        weights: As in `evaluate`.
        ax: As in `fan_chart`.
        dims: As in `fan_chart`.

    Returns:
        The axes that were drawn on.
    """
    if isinstance(threshold, xr.Dataset) or np.ndim(threshold):
        raise InputError("A reliability diagram is for one threshold. Give one number.")
    found = _all_together(forecasts, observation, weights, dims)
    return charts.reliability(_axes(ax), found, Event(threshold, inclusive), bins)


def decomposition(result: xr.Dataset, *, ax: Axes | None = None, dims: Dims = None) -> Axes:
    """The terms of a score as stacked bars.

    Args:
        result: The result of `decompose`. It may vary along one dimension, such as the lead time.
        ax: As in `fan_chart`.
        dims: As in `fan_chart`.

    Returns:
        The axes that were drawn on.
    """
    if not isinstance(result, xr.Dataset) or "calibration_error" not in result:
        raise InputError("decomposition draws the result of decompose. Call that first.")
    ax = _axes(ax)
    return charts.decomposition(ax, _group_axis(ax, result["score"], dims), result.squeeze().compute())


def covariate_worth(worth: Model | xr.DataArray, *, most: int = 20, ax: Axes | None = None) -> Axes:
    """What each covariate is worth, as bars from the largest down.

    Args:
        worth: A model of one variable, or the result of `Model.covariate_worth` for one variable.
        most: The greatest number of bars.
        ax: As in `fan_chart`.

    Returns:
        The axes that were drawn on.
    """
    values = worth.covariate_worth() if isinstance(worth, Model) else worth
    if not isinstance(values, xr.DataArray) or values.dims != (COVARIATE,):
        raise InputError("covariate_worth draws Model.covariate_worth() of one variable. Select one.")
    if values.isnull().all():
        raise InputError("The model has no covariates, or was saved without their worth. Fit it with some.")
    return charts.worth(_axes(ax), values.sortby(-values), check_count(most, "most"))


def density(
    forecasts: Forecasts, observation: xr.DataArray, *, ax: Axes | None = None, dims: Dims = None
) -> Axes:
    """The kernel density of each forecast. A point mass, such as no rain, is given apart.

    Args:
        forecasts: As in `fan_chart`, with one case selected.
        observation: Paired with each as in `pair`.
        ax: As in `fan_chart`.
        dims: As in `fan_chart`.

    Returns:
        The axes that were drawn on.
    """
    found = on_common_cases(forecasts, observation, dims=dims)
    for own in found.values():
        _varying(own.observation, 0, "A density is for one case")
        if own.members.isnull().all():
            raise InputError("This case has no members. Select another.")
    return charts.densities(_axes(ax), found)


def _axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # Importing it picks a window system, which a given axes has already.

        return pyplot.subplots(figsize=(6.4, 4), layout="constrained")[1]
    return ax


def _varying(data: xr.DataArray, most: int, rule: str) -> list[str]:
    dims = [str(dim) for dim, size in data.sizes.items() if size > 1]
    if len(dims) > most:
        raise InputError(f"{rule}, but the data varies along {tuple(dims)}. Select with .sel or .isel.")
    return dims


def _group_axis(ax: Axes, values: xr.DataArray, dims: Dims) -> Array:
    varying = _varying(values, 1, "The plot runs along one dimension, so pool or select the others")
    lead = find_roles(values, dims).lead
    if lead is not None and (not varying or varying[0] == dimension_of(values, lead)):
        return charts.along(ax, values[lead], True)
    return charts.along(ax, values[varying[0]] if varying else None, False)


def _all_together(
    forecasts: Forecasts, observation: xr.DataArray, weights: CaseWeights, dims: Dims
) -> dict[str, Paired]:
    found = on_common_cases(forecasts, observation, dims=dims)
    return weighted(found, weights, next(iter(found.values())).groups)
