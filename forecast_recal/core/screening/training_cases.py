"""Screening the training cases, one series at a time, for far values and for the runs of a stuck sensor."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from forecast_recal.core.arrays import Array, take_rows
from forecast_recal.core.cases import Cases, by_case, by_series
from forecast_recal.core.numerics import masked
from forecast_recal.core.numerics.bounds import Bounds
from forecast_recal.core.screening.far import (
    AMPLE_VALUES,
    INPUT_GAP,
    OBSERVATION_GAP,
    far_values,
    middle,
    of_few,
    stray_members,
)
from forecast_recal.core.screening.findings import Fault
from forecast_recal.core.spec import ModelSpec

_BEYOND_CHANCE = 4.0  # standard errors, by which a correlation explains far values
_SHORTEST_RUN = 20  # equal observations in a row,
_TIMES_USUAL = 15.0  # which are this many times as long as such runs usually are,
_FORECAST_CHANGE = 0.5  # while the forecast changes by this share of what it usually does


class Screened(NamedTuple):
    """Cases without their faulty values, and the limits on later values."""

    cases: Cases
    faults: dict[Fault, tuple[Array, Array]]  # see `findings.summarise`
    covariate_fence: Array  # (group, column, 2)
    stuck_run: Array  # (group, series): so many equal observations in a row are stuck


class _SeriesInTime:
    """Turns ``(group, case)`` into ``(series, time)``, in order with unusable cases last, and back."""

    def __init__(self, issue: Array, is_usable: Array, series: int) -> None:
        self._series = series
        self._order = np.argsort(by_series(np.where(is_usable, issue, np.inf), series), axis=1, kind="stable")

    def of(self, values: Array) -> Array:
        return take_rows(by_series(values, self._series), self._order)

    def back(self, values: Array) -> Array:
        return by_case(take_rows(values, np.argsort(self._order, axis=1)), self._series)


def screen(cases: Cases, spec: ModelSpec) -> Screened:
    """Leave out far forecasts, observations, members and covariates, and the runs of a stuck sensor."""
    groups, _, columns = cases.covariates.shape
    observation = np.where(cases.present, cases.observation, np.nan)
    if not spec.screen:
        as_given = replace(cases, present=~np.isnan(observation), observation=observation)
        no_fence = np.full((groups, columns, 2), np.nan)
        return Screened(as_given, {}, no_fence, np.full((groups, spec.series), np.inf))

    forecast = masked.median(cases.members).astype(float)
    time = _SeriesInTime(cases.issue, cases.present, spec.series)
    far_forecast = time.back(_far_forecasts(time.of(forecast), time.of(observation), spec))
    forecast[far_forecast] = observation[far_forecast] = np.nan

    far_observation = _far_observations(replace(cases, observation=observation), forecast, time, spec)
    observation[far_observation] = np.nan
    is_stuck, stuck_run = _stuck(observation, forecast, cases.issue, spec)
    observation[is_stuck] = np.nan

    record, count = _range(np.hstack([forecast, observation])), np.sum(np.abs(observation) > 0, axis=1)
    record = np.where(count[:, None] < AMPLE_VALUES, of_few(record, count), record)
    record[count == 0] = np.nan
    far_members = stray_members(cases.members, record[:, None], spec.given_bounds)
    far_members |= far_forecast[..., None] & ~np.isnan(cases.members)
    members = np.where(far_members, np.nan, cases.members) if far_members.any() else cases.members

    far_covariates, fence = _far_covariates(cases, observation - forecast)
    covariates = np.where(far_covariates, np.nan, cases.covariates)
    faults = {
        Fault.OBSERVATION: (far_observation, cases.observation),
        Fault.STUCK: (is_stuck, cases.observation),
        Fault.MEMBER: (far_members, cases.members),
        Fault.COVARIATE: (far_covariates, cases.covariates),
    }
    present = ~np.isnan(observation)
    kept = replace(cases, present=present, members=members, observation=observation, covariates=covariates)
    return Screened(kept, faults, fence, stuck_run)


def _far_forecasts(forecast: Array, observation: Array, spec: ModelSpec) -> Array:
    """A bound explains a forecast. So does an observation that goes as far, unless it is the same code."""
    ends = _range(forecast)
    observed = np.where((observation == ends[:, :1]) | (observation == ends[:, 1:]), np.nan, observation)
    on_bound = np.where(_is_on(forecast, spec.given_bounds), forecast, np.nan)
    possible = _range(np.hstack([middle(forecast), observed, on_bound]))
    has_scale = np.nan_to_num(observation).any(axis=1, keepdims=True)  # Zeros alone say nothing of size.
    return far_values(forecast, np.where(has_scale, possible, np.nan), INPUT_GAP)


def _far_observations(cases: Cases, forecast: Array, time: _SeriesInTime, spec: ModelSpec) -> Array:
    """A forecast, a member of the same case, a bound or a covariate explains an observation."""
    observation = cases.observation
    lowest, highest = np.fmin.reduce(cases.members, axis=2), np.fmax.reduce(cases.members, axis=2)
    is_among_members = (lowest <= observation) & (observation <= highest)
    explained = np.where(is_among_members | _is_on(observation, spec.given_bounds), observation, np.nan)
    bounds = spec.model_bounds
    moved = np.where(cases.effect != 0, bounds.from_latent(bounds.to_latent(forecast) + cases.effect), np.nan)
    possible = _range(np.hstack([time.of(forecast), time.of(moved), time.of(explained)]))
    ordered = time.of(observation)
    is_far = far_values(ordered, possible, OBSERVATION_GAP)

    rows = time.of(np.broadcast_to(np.arange(observation.shape[1]), observation.shape))
    for series in np.flatnonzero(is_far.any(axis=1)):
        covariates = cases.covariates[series // spec.series, rows[series]]
        if flagged := _flagged(ordered[series], is_far[series], covariates):
            possible[series] = _range(np.append(possible[series], flagged)[None])
            is_far[series] = far_values(ordered[[series]], possible[[series]], OBSERVATION_GAP)
    return time.back(is_far)


def _flagged(observation: Array, is_far: Array, covariates: Array) -> list[float]:
    """The far values that go with some covariate. One that comes again and again is a code all the same."""
    values, counts = np.unique(observation[is_far], return_counts=True)
    is_code = np.isin(observation, values[(counts > counts.sum() / 2) & (values != 0)])
    is_varied, is_judged = is_far & ~is_code, ~np.isnan(observation) & ~is_code
    if any(_go_together(is_varied[is_judged], column[is_judged]) for column in covariates.T):
        return list(observation[is_varied])
    return []


def _far_covariates(cases: Cases, error: Array) -> tuple[Array, Array]:
    """Which are far, and the fences beyond which a later one is. Errors that go with a value explain it."""
    groups, count, columns = cases.covariates.shape
    time = _SeriesInTime(cases.issue, ~np.isnan(error), 1)
    values = time.of(np.where(np.isnan(error)[..., None], np.nan, cases.covariates))
    values, error = values.transpose(0, 2, 1).reshape(-1, count), time.of(error)
    ends = _range(values)
    is_flag = ~((values > ends[:, :1]) & (values < ends[:, 1:])).any(axis=1)  # It has two values at most.
    is_far = np.zeros(values.shape, bool)
    is_far[~is_flag] = far_values(values[~is_flag], middle(values[~is_flag]), INPUT_GAP)
    for row in np.flatnonzero(is_far.any(axis=1)):
        if _go_together(is_far[row], error[row // columns]):
            is_far[row] = False

    ends = _range(np.where(is_far, np.nan, values))
    width = np.diff(ends, axis=1)
    fence = ends + np.where(width > 0, INPUT_GAP * width, np.inf) * [-1, 1]
    by_column = is_far.reshape(groups, columns, count).transpose(0, 2, 1)
    return time.back(by_column), fence.reshape(groups, columns, 2)


def _go_together(is_far: Array, other: Array) -> bool:
    """Whether `other` differs in the far cases by more than chance."""
    known = ~np.isnan(other)
    if not known.any():
        return False
    first, second = (each[known] - each[known].mean() for each in (is_far * 1.0, other))
    standard_error = first.std() * second.std() / np.sqrt(known.sum())
    return bool(abs(np.mean(first * second)) > _BEYOND_CHANCE * standard_error)


def _stuck(observation: Array, forecast: Array, issue: Array, spec: ModelSpec) -> tuple[Array, Array]:
    """A group that never varies at all is not stuck: it issues its one value."""
    varies = np.diff(_range(observation), axis=1) > 0
    time = _SeriesInTime(issue, ~np.isnan(observation), spec.series)
    ordered = time.of(np.where(varies, observation, np.nan))
    is_never_negative = ~(ordered < 0).any(axis=1, keepdims=True)
    on_bound = _is_on(ordered, spec.given_bounds) | ((ordered == 0) & is_never_negative)
    is_stuck, limit = _stuck_runs(ordered, time.of(forecast), on_bound)
    return time.back(is_stuck), limit.reshape(-1, spec.series)


def _is_on(values: Array, bounds: Bounds) -> Array:
    """To the precision of float32."""
    return np.asarray(np.isclose(values, bounds.lower) | np.isclose(values, bounds.upper))


def _range(values: Array) -> Array:
    """``(row, 2)``: the least and the greatest of each row, or NaN."""
    return masked.extremes(values, ~np.isnan(values))


def _stuck_runs(observation: Array, forecast: Array, on_bound: Array) -> tuple[Array, Array]:
    """Which cases are stuck, and for each series the length from which a later run counts as stuck.

    All are ``(series, time)``, in order of time and with NaN last. A run on a bound is never stuck.
    """
    known = ~np.isnan(observation)
    starts = np.diff(observation, axis=1, prepend=np.nan) != 0
    run = np.cumsum(starts).reshape(starts.shape) - 1
    length = np.bincount(run.ravel())[run]
    is_stuck = np.zeros(observation.shape, bool)
    for series, start in np.argwhere(starts & (length >= _SHORTEST_RUN) & ~on_bound):
        rows = known[series]
        inside = run[series] == run[series, start]
        if _is_stuck(observation[series, rows], forecast[series, rows], inside[rows], starts[series, rows]):
            is_stuck[series, inside] = True
    sound = known & ~is_stuck
    usual = sound.sum(axis=1) / np.maximum(np.sum(starts & sound, axis=1), 1)
    longest = np.max(length, axis=1, where=sound, initial=0)
    return is_stuck, np.maximum(np.maximum(_TIMES_USUAL * usual, 2 * longest), _SHORTEST_RUN)


def _is_stuck(observation: Array, forecast: Array, inside: Array, starts: Array) -> bool:
    """A tariff or a gate setting is no fault: it often holds, or the forecast rests then too."""
    outside = ~inside
    if outside.sum() < AMPLE_VALUES:
        return bool(forecast.std() > 0)
    alike = outside & (observation == observation[inside][0])
    usual_run = max(outside.sum() / starts[outside].sum(), alike.sum() / max(starts[alike].sum(), 1))
    change = np.abs(np.diff(forecast, prepend=forecast[0]))
    is_long = inside.sum() > _TIMES_USUAL * usual_run
    return bool(is_long and change[inside].mean() > _FORECAST_CHANGE * change[outside].mean())
