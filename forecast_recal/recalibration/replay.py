"""`backtest` and `cross_validate`: a record, split by split, each by a model of other cases."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr

from forecast_recal import limits
from forecast_recal.core.arrays import Array
from forecast_recal.core.methods.of_spec import with_terms
from forecast_recal.core.spec import ModelSpec
from forecast_recal.errors import InputError
from forecast_recal.execution import progress
from forecast_recal.execution.lazy import Check, may_be_any
from forecast_recal.labelled import reports
from forecast_recal.labelled.attributes import RECALIBRATED_BY
from forecast_recal.labelled.quantiles import Levels
from forecast_recal.labelled.roles import case_dims, dimension_of
from forecast_recal.labelled.time import durations, times
from forecast_recal.labelled.time.cell_bounds import self_contained
from forecast_recal.labelled.variables import Data, packed_like, pick, split_variables
from forecast_recal.recalibration import local_clock
from forecast_recal.recalibration.capacity import forecast_as_shares
from forecast_recal.recalibration.fit.fit_options import Options
from forecast_recal.recalibration.fit.found_bounds import with_found_bounds
from forecast_recal.recalibration.fit.steps import (
    DIAGNOSTICS,
    check_and_prepare,
    checks_of_values,
    fit,
    fit_backups,
    fit_stages,
    report_problems,
)
from forecast_recal.recalibration.fit.training_data import TrainingData, paired_truth
from forecast_recal.recalibration.forecast import CheckedForecast
from forecast_recal.recalibration.ordered import uncrossed
from forecast_recal.recalibration.predict import issuing
from forecast_recal.recalibration.predict.issuing import MatchedRun
from forecast_recal.recalibration.predict.run_inputs import History, Prepared, Request
from forecast_recal.recalibration.variable_model import VariableModel

_JOINING: dict[str, Any] = {"coords": "minimal", "compat": "override"}


class Split(NamedTuple):
    """One fit, and the runs that it serves."""

    dim: str
    rows: Array  # along it, that are predicted
    trained_rows: Array
    is_usable: Callable[[dict[str, Any]], Any]  # which observations, given the training's inputs
    now: float | None = None  # when it is fitted, if its runs may know only what had been published


@dataclass(frozen=True)
class _Variable:
    """One variable's inputs, and what its splits have given so far."""

    record: CheckedForecast  # as it was given
    observation: Any  # likewise
    training: TrainingData
    for_late_sources: list[TrainingData]
    splits: list[Split]
    pieces: list[xr.DataArray] = field(default_factory=list)
    rows: list[Array] = field(default_factory=list)  # of the pieces
    diagnostics: list[xr.Dataset] = field(default_factory=list)


def replay(
    forecast: Any,
    observation: Any,
    splits_of: Callable[[TrainingData], list[Split]],
    request: Request,
    fit_options: dict[str, Any],
    caption: str,
) -> dict[Any, xr.DataArray]:
    """By variable, the splits' forecasts in the record's order. The progress bar has the `caption`."""
    arguments = inspect.signature(fit).bind(forecast, observation, **fit_options)  # Names an unknown option.
    arguments.apply_defaults()
    options: Options = arguments.arguments
    if options["store"] is not None:
        raise InputError("A replay keeps no model, so it has no use for a store. Leave that out.")
    trainings = check_and_prepare(forecast, observation, options)
    given = split_variables(self_contained(forecast), options["dims"])
    records = [CheckedForecast.of(each, options["dims"]) for each in given.values()]
    observations = [pick(observation, name, "observation", alone=len(given) == 1) for name in given]
    variables = [
        _Variable(
            record, observed, training, training.for_late_sources(options["covariates"]), splits_of(training)
        )
        for record, observed, training in zip(records, observations, trainings, strict=True)
    ]
    with progress.bar(len(variables[0].splits), caption, "fit") as shown:
        for splits in zip(*(each.splits for each in variables), strict=True):
            for variable, split, model in zip(variables, splits, _fit(variables, splits), strict=True):
                for part in _by_revisions(variable, split):
                    variable.rows.append(part.rows)
                    variable.pieces.append(_issue(_prepared(variable, part, model, options), request, part))
                variable.diagnostics.append(model.state[[*DIAGNOSTICS, *model.spec.pool]])
            shown.update()

    specs = [training.spec for training in trainings]
    diagnostics = [xr.concat(each.diagnostics, "_refit", **_JOINING) for each in variables]
    # Only the last split waits for the checks, so the others can be written as they are computed.
    last = variables[-1].pieces
    for check in (
        *checks_of_values(trainings),
        Check(partial(_report, specs), diagnostics),
    ):
        last[-1] = check.along_with(last[-1])
    results = {name: _joined(variable) for name, variable in zip(given, variables, strict=True)}
    return uncrossed(results, specs, records)


def _fit(variables: list[_Variable], splits: tuple[Split, ...]) -> list[VariableModel]:
    """Each variable's model of what its split may learn from, with backup fits if its runs need them."""
    trainings, backups = [], []
    for variable, split in zip(variables, splits, strict=True):
        training = with_found_bounds(_known_to(split, _published(variable, split.now)))
        trainings.append(training)
        runs = variable.record.select({split.dim: split.rows})
        is_late = may_be_any(~runs.has_sources(variable.training.spec.sources))
        late = [_known_to(split, each) for each in variable.for_late_sources if is_late]
        backups.append([_observed_like(training, each) for each in late])
    fitted = zip(fit_stages(trainings, lazily=True), fit_backups(backups, lazily=True), strict=True)
    return [replace(model, backups=tuple(own)) for model, own in fitted]


def _published(variable: _Variable, now: float | None) -> TrainingData:
    """The record, with the versions of its observations that had been published by `now`."""
    training = variable.training
    if now is None or not reports.has_versions(variable.observation):
        return training
    known = reports.as_known_at(now, variable.observation)
    truth, observed = paired_truth(training.forecast, training.spec, known, training.capacity)
    return replace(training, paired=training.paired | {"observation": truth}, observed=observed)


def _observed_like(main: TrainingData, backup: TrainingData) -> TrainingData:
    """A backup fit has the observations and the bounds of the main one."""
    spec = with_terms(replace(backup.spec, bounds=main.spec.bounds))
    paired = backup.paired | {"observation": main.paired["observation"]}
    return replace(backup, spec=spec, paired=paired, observed=main.observed)


def _by_revisions(variable: _Variable, split: Split) -> list[Split]:
    """The parts of a split within which nothing was published, if its runs have a history."""
    training = variable.training
    if split.now is None or not training.spec.adaptive or not reports.has_versions(variable.observation):
        return [split]
    issued = training.forecast.line.issue.values[split.rows]
    counts = np.searchsorted(reports.publication_times(variable.observation), issued, side="right")
    parts = [counts == count for count in np.unique(counts)]
    return [split._replace(rows=split.rows[part], now=issued[part].min()) for part in parts]


def _prepared(variable: _Variable, split: Split, model: VariableModel, options: Options) -> Prepared:
    """The split's runs, ready to be issued."""
    training, rows = _published(variable, split.now), {split.dim: split.rows}
    runs, capacity = variable.record.select(rows), training.capacity
    if capacity is not None:
        capacity = capacity.isel(rows, missing_dims="ignore")
        runs = forecast_as_shares(runs, capacity)
    observation = xr.DataArray(training.paired["observation"])
    history = History(
        training.forecast, observation, xr.as_variable(training.paired["known"]), training.capacity
    )
    return Prepared(model, runs, options["covariates"], history.for_fit, capacity)


def _issue(prepared: Prepared, request: Request, split: Split) -> xr.DataArray:
    """The later steps of `predict`, with a flag on each run."""
    run = MatchedRun.of(prepared)
    by_run = run.recalibrated.set_dims({split.dim: len(split.rows), **run.recalibrated.sizes})
    return run.issue(request).assign_coords(recalibrated=issuing.recalibrated_flag(by_run))


def _known_to(split: Split, training: TrainingData) -> TrainingData:
    """What the split may learn from."""
    rows = {split.dim: split.trained_rows}
    paired = {name: data.isel(rows, missing_dims="ignore") for name, data in training.paired.items()}
    paired["observation"] = paired["observation"].where(split.is_usable(paired))
    forecast = training.forecast.select(rows)
    count = prod(
        forecast.data.sizes[dim] for dim in case_dims(forecast.data, forecast.roles, training.spec.pool)
    )
    clock_hours = local_clock.usual_hours(forecast, training.spec.timezone)
    spec = replace(training.spec, cases=count, step=forecast.step, clock_hours=clock_hours)
    runs = {split.dim: np.union1d(split.trained_rows, split.rows)}
    return TrainingData(forecast, spec, paired, training.observed, None, runs, training.finds_bounds)


def _report(specs: list[ModelSpec], *diagnostics: xr.Dataset) -> None:
    report_problems(list(map(VariableModel, specs, diagnostics)))


def _joined(variable: _Variable) -> xr.DataArray:
    dim, rows = variable.splits[0].dim, np.concatenate(variable.rows)
    result = xr.concat(variable.pieces, dim, join="override", **_JOINING)
    result = result.assign_attrs({RECALIBRATED_BY: variable.training.spec.method.name})
    return result.isel({dim: np.argsort(rows)}) if (np.diff(rows) < 0).any() else result


def backtest(
    forecast: Data,
    observation: xr.DataArray | xr.Dataset,
    *,
    start: times.Date,
    refit_every: times.Duration,
    window: times.Duration | None = None,
    members: int | None = None,
    quantiles: Levels | None = None,
    coupling: Literal["auto", "ensemble", "history"] = "auto",
    **fit_options: Any,
) -> Data:
    """The recalibrated forecasts from `start` on, each made only from what was known at its issue time.

    An observation is known ``observation_delay`` after its valid time or the end of its period, and never
    to its own issue. If its table had the column ``as_of``, each fit and each history takes the version that
    had been published by then. The coordinate ``recalibrated`` is False where too little was known and the
    raw forecast was passed through.

    Args:
        forecast: The whole record, training period included.
        observation: Paired with it as in `pair`.
        start: The first issue time to recalibrate.
        refit_every: How often the model is fitted again, such as ``"30D"`` or ``"6 months"``.
        window: Train only on the issue times this far back. By default, on all.
        members: As in `Model.predict`.
        quantiles: As in `Model.predict`.
        coupling: As in `Model.predict`.
        **fit_options: Passed to `fit`.

    Returns:
        The recalibrated forecast, as `Model.predict` lays it out, with the coordinate ``recalibrated``.

    Examples:
        >>> from forecast_recal import simulate
        >>> forecast, observation = simulate.temperature(times=120, leads=1, stations=1)
        >>> backtest(forecast, observation, start="2020-04-01", refit_every="15D").sizes["time"]
        29
    """
    every = durations.positive(refit_every, "refit_every")
    length = None if window is None else durations.positive(window, "window")
    splits = partial(_refit_splits, start, every, length)
    request = Request(members, quantiles, coupling)
    return packed_like(forecast, replay(forecast, observation, splits, request, fit_options, "backtesting"))


def _refit_splits(
    start: times.Date, every: durations.Span, length: durations.Span | None, training: TrainingData
) -> list[Split]:
    """One for each refit, with the training data as it stood then."""
    forecast, calendar = training.forecast, training.forecast.line.calendar
    forecast.require_durations("backtest")
    time = dimension_of(forecast.data, forecast.roles.time)
    if time is None or forecast.roles.year is not None:
        raise InputError(
            "backtest needs one dimension of issue times, with no hindcast 'year' beside it. "
            "For hindcasts, use cross_validate."
        )
    issue, first = forecast.line.issue.values, times.instant(start, calendar, "start")
    if not issue.min() < first <= issue.max():
        span = " to ".join(times.show(end, calendar) for end in (issue.min(), issue.max()))
        raise InputError(f"start is {start!r}. It must lie inside the issue times, {span}, after the first.")

    period, splits = every.count(first, issue, calendar), []
    for number in np.unique(period[period >= 0]):
        rows = np.flatnonzero(period == number)
        now = issue[rows].min()
        since = -np.inf if length is None else float((-length).after(xr.Variable((), now), calendar))
        past = np.flatnonzero((issue < now) & (issue >= since))
        if not past.size:  # A fit needs a case, although its observation is hidden.
            past = np.array([issue.argmin()])
        splits.append(Split(time, rows, past, partial(_is_known, since, now), now))
    return splits


def _is_known(since: float, now: float, inputs: dict[str, Any]) -> Any:
    return (inputs["known"] <= now) & (inputs["issue"] >= since)


def cross_validate(
    forecast: Data,
    observation: xr.DataArray | xr.Dataset,
    *,
    members: int | None = None,
    quantiles: Levels | None = None,
    coupling: Literal["auto", "ensemble", "history"] = "auto",
    **fit_options: Any,
) -> Data:
    """Each year of issue times, predicted by a model of the other years. It suits a short hindcast.

    The years are those of the dates, the times themselves if they are plain numbers, or the entries of a
    hindcast dimension ``year``. A model does not see the observations of any time that its year's forecasts
    span, at any lead. It does see later years, so under a trend `backtest` is the harder test.

    Args:
        forecast: The whole record.
        observation: Paired with it as in `pair`.
        members: As in `Model.predict`.
        quantiles: As in `Model.predict`.
        coupling: As in `Model.predict`.
        **fit_options: Passed to `fit`.

    Returns:
        The recalibrated forecast, as `Model.predict` lays it out, with the coordinate ``recalibrated``.

    Examples:
        >>> from forecast_recal import simulate
        >>> forecast, observation = simulate.temperature(times=500, leads=1, stations=1)
        >>> cross_validate(forecast, observation, method="emos").sizes["time"]
        500
    """
    request = Request(members, quantiles, coupling)
    results = replay(forecast, observation, _year_splits, request, fit_options, "cross-validating")
    return packed_like(forecast, results)


def _year_splits(training: TrainingData) -> list[Split]:
    forecast, valid = training.forecast, training.paired["valid"]
    dim = forecast.roles.year or dimension_of(forecast.data, forecast.roles.time)
    years = forecast.data[dim].values if forecast.roles.year else _years(forecast.line)
    distinct = np.unique(years)
    if dim is None or len(distinct) < 2:
        raise InputError("cross_validate needs issue times in at least two years. Use backtest within one.")
    limits.refuse_above(len(distinct), limits.YEARS, "years", "Times that are plain numbers count as years.")
    splits = []
    for year in distinct:
        rows = np.flatnonzero(years == year)
        spanned = valid.isel({dim: rows}).values
        is_usable = partial(_is_outside, spanned.min(), spanned.max())
        splits.append(Split(dim, rows, np.flatnonzero(years != year), is_usable))
    return splits


def _years(line: times.Timeline) -> np.ndarray:
    issue = line.issue.values
    return np.floor(issue if line.calendar is None else times.month_numbers(issue, line.calendar) / 12)


def _is_outside(first: float, last: float, inputs: dict[str, Any]) -> Any:
    return (inputs["valid"] < first) | (inputs["valid"] > last)
