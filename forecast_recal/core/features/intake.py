"""Training cases as they come, made fit to learn from: screened, and with their recent errors.

Here each group's cases are still in their given order, in which its series take turns.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from forecast_recal.core import masked
from forecast_recal.core.compute import Array
from forecast_recal.core.features import recent, screening
from forecast_recal.core.features.cases import Cases, Setup, take_rows
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.features.recent import Habits, Past
from forecast_recal.core.features.screening import Reach


class Fault(IntEnum):
    """Why a value was left out."""

    OBSERVATION = 0
    STUCK = 1
    MEMBER = 2
    COVARIATE = 3


class Finding(NamedTuple):
    """For each group, how many cases have a fault, and the first of them."""

    cases: Array
    value: Array
    valid: Array  # its valid time
    series: Array
    column: Array  # of the members or covariates


@dataclass(frozen=True)
class Screened:
    """Cases without their faulty values, and what was learnt of each series."""

    cases: Cases
    findings: Array  # (group, fault, item): a `Finding` for each `Fault`
    covariate_fence: Array  # (group, column, 2): beyond these, a later value is absurd
    reach: Reach  # of each series' ordinary observations and forecasts, (group, series, 1)
    stuck_run: Array  # (group, series)


def screen(cases: Cases, setup: Setup) -> Screened:
    """Leave out absurd members, observations and covariates, and the observations of a stuck sensor."""
    count = setup.series
    absurd_members = _absurd_members(cases, count)
    members = np.where(absurd_members, np.nan, cases.members) if absurd_members.any() else cases.members
    lowest, highest = np.fmin.reduce(members, axis=2), np.fmax.reduce(members, axis=2)
    middle = (lowest.astype(float) + highest) / 2
    observation = np.where(np.isnan(middle), np.nan, cases.observation)

    # An ensemble vouches for the distances that it reaches from its own median, whatever its bias.
    usual = _median_by_series(middle, count)
    vouched = np.maximum(np.abs(highest - usual), np.abs(lowest - usual))
    reach = _reach(observation, screening.OBSERVATION_GAP, vouched, count)
    absurd = _by_case(reach.is_beyond(_by_series(observation, count)))
    observation[absurd] = np.nan
    stuck, stuck_run = _stuck(observation, middle, cases.issue, count)
    observation[stuck] = np.nan
    present = ~np.isnan(observation)

    absurd_covariates, fence = _absurd_covariates(cases.covariates, present)
    covariates = np.where(absurd_covariates, np.nan, cases.covariates)
    faults = {
        Fault.OBSERVATION: (absurd[..., None], cases.observation[..., None]),
        Fault.STUCK: (stuck[..., None], cases.observation[..., None]),
        Fault.MEMBER: (absurd_members, cases.members),
        Fault.COVARIATE: (absurd_covariates, cases.covariates),
    }
    findings = np.stack([_first(*faults[fault], cases) for fault in Fault], axis=1)
    clean = replace(cases, present=present, members=members, observation=observation, covariates=covariates)
    furthest = np.fmax(reach.distance, np.fmax.reduce(_by_series(vouched, count), axis=2, keepdims=True))
    return Screened(clean, findings, fence, Reach(reach.centre, furthest), stuck_run)


def with_recent_errors(screened: Screened, setup: Setup, delay: float, step: float) -> tuple[Cases, Habits]:
    """The cases with the errors that were known to each, and the habits by which a history is judged."""
    cases, count, bounds = screened.cases, setup.series, setup.bounds
    mean = _by_series(Ensembles.latent(cases, setup).mean, count)
    observation = _by_series(bounds.to_latent(cases.observation), count)
    error = observation - mean
    usual = masked.median(error)
    size = masked.mean(np.abs(error - usual[..., None]), ~np.isnan(error))
    centre, distance = screened.reach
    ends = bounds.to_latent(centre + screening.OBSERVATION_GAP * distance * [-1, 1])
    absurd = np.abs(ends - bounds.to_latent(centre)).max(axis=2)
    # Too short or too still a series has no habits, and is not judged.
    judged = (np.sum(~np.isnan(error), axis=2) >= screening.FEWEST_CASES) & (size > 0)
    limits = [np.where(judged, each, np.inf) for each in (size, absurd, screened.stuck_run)]
    own = [np.nan_to_num(usual), *limits]

    issue = _by_series(cases.issue, count)
    known = _by_series(cases.valid, count) + delay
    past = Past(*(each.reshape(-1, each.shape[2]) for each in (mean, observation, issue, known)))
    features, _ = recent.recent_errors(past, Habits(*(each.ravel() for each in own)), past.issue, step, setup)
    by_case = _by_case(features.reshape(*issue.shape, -1))
    unseen = (0.0, np.inf, np.inf, np.inf)
    table = [
        np.pad(each, ((0, 0), (0, 1)), constant_values=new) for each, new in zip(own, unseen, strict=True)
    ]
    return replace(cases, recent=by_case), Habits(*table)


def _by_series(values: Array, count: int) -> Array:
    """``(group, case)`` as ``(group, series, time)``."""
    return values.reshape(len(values), -1, count).swapaxes(1, 2)


def _by_case(values: Array) -> Array:
    """The inverse of `_by_series`, with any further axes."""
    return values.swapaxes(1, 2).reshape(len(values), -1, *values.shape[3:])


def _median_by_series(values: Array, count: int) -> Array:
    """For each case, the median of its series."""
    return np.tile(masked.median(_by_series(values, count)), values.shape[1] // count)


def _reach(values: Array, gap: float, vouched: Array, count: int) -> Reach:
    """The ordinary reach of each series, or of its whole group if it is short."""
    by_series = _by_series(values, count)
    own = screening.ordinary_reach(by_series, gap, _by_series(vouched, count))
    is_long = np.sum(~np.isnan(by_series), axis=2, keepdims=True) >= screening.FEWEST_CASES
    if count == 1 or is_long.all():
        return own
    whole = screening.ordinary_reach(values[:, None], gap, vouched[:, None])
    # A short series that lies far from its group all the time is just of another size.
    is_apart = whole.is_beyond(own.centre) & ~screening.spelled_like_a_code(own.centre)
    keeps_own = is_long | (is_apart & (np.sum(~np.isnan(by_series), axis=2, keepdims=True) > 2))
    return Reach(*(np.where(keeps_own, ours, theirs) for ours, theirs in zip(own, whole, strict=True)))


def _absurd_members(cases: Cases, count: int) -> Array:
    """Each case is judged by its member that lies furthest out."""
    lowest, highest = (f.reduce(cases.members, axis=2).astype(float) for f in (np.fmin, np.fmax))
    usual = _median_by_series((lowest + highest) / 2, count)
    furthest = np.where(highest - usual > usual - lowest, highest, lowest)
    ordinary = np.abs(cases.observation - _median_by_series(cases.observation, count))
    reach = _reach(furthest, screening.MEMBER_GAP, _median_by_series(ordinary, count), count)
    times = cases.members.shape[1] // count
    centre, distance = (np.tile(each[..., 0], times) for each in reach)
    suspect = Reach(centre, distance).is_beyond(furthest)
    absurd = np.zeros(cases.members.shape, bool)
    limit = Reach(centre[suspect, None], screening.CODE_GAP * distance[suspect, None])
    absurd[suspect] = limit.is_beyond(cases.members[suspect])
    return absurd


def _absurd_covariates(covariates: Array, present: Array) -> tuple[Array, Array]:
    columns = np.where(present[:, None], covariates.transpose(0, 2, 1), np.nan)
    reach = screening.ordinary_reach(columns, screening.COVARIATE_GAP)
    margin = np.where(reach.distance > 0, screening.COVARIATE_GAP * reach.distance, np.inf)
    return reach.is_beyond(columns).transpose(0, 2, 1), reach.centre + margin * [-1, 1]


def _stuck(observation: Array, forecast: Array, issue: Array, count: int) -> tuple[Array, Array]:
    shape = _by_series(observation, count).shape
    observation, forecast, issue = (
        _by_series(each, count).reshape(-1, shape[2]) for each in (observation, forecast, issue)
    )
    order = np.argsort(np.where(np.isnan(observation), np.inf, issue), axis=1, kind="stable")
    runs = screening.stuck(take_rows(observation, order), take_rows(forecast, order))
    stuck = np.empty_like(runs.stuck)
    np.put_along_axis(stuck, order, runs.stuck, axis=1)
    return _by_case(stuck.reshape(shape)), runs.limit.reshape(shape[:2])


def _first(faulty: Array, values: Array, cases: Cases) -> Array:
    """``(group, item)``: the `Finding` of ``faulty, values: (group, case, column)``."""
    found = np.zeros((len(faulty), len(Finding._fields)))
    by_case = np.asarray(faulty.any(axis=2))
    for group in np.flatnonzero(by_case.any(axis=1)):
        case = np.argmin(np.where(by_case[group], cases.valid[group], np.inf))
        column = np.argmax(faulty[group, case])
        place = cases.valid[group, case], cases.series[group, case]
        found[group] = by_case[group].sum(), values[group, case, column], *place, column
    return found
