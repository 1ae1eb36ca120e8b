"""Training cases as they come, made fit to learn from: screened, and with their recent errors.

Here each group's cases are still in their given order, in which its series take turns.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from forecast_recal.core import masked
from forecast_recal.core.compute import Array, floats
from forecast_recal.core.features import recent, screening
from forecast_recal.core.features.cases import Cases, Setup, take_rows
from forecast_recal.core.features.ensembles import Ensembles
from forecast_recal.core.features.recent import Habits, Past
from forecast_recal.core.samples import mean_and_spread

_SHORT = 20  # A series with fewer cases has no habits of its own, and is judged by its group too.
_VOUCHING_SPREADS = 1.0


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
    forecast_reach: Array  # (group, series, 1): how far the ensembles go from the usual one
    stuck_run: Array  # (group, series)


def screen(cases: Cases, setup: Setup) -> Screened:
    """Leave out absurd members, observations and covariates, and the observations of a stuck sensor."""
    if not setup.screen:
        return _as_given(cases, setup.series)
    count = setup.series
    absurd_members = _absurd_members(cases, count)
    members = np.where(absurd_members, np.nan, cases.members) if absurd_members.any() else cases.members
    lowest, highest = np.fmin.reduce(members, axis=2), np.fmax.reduce(members, axis=2)
    middle = (lowest.astype(float) + highest) / 2
    observation = np.where(np.isnan(middle), np.nan, cases.observation)

    forecast_range = _range_by_series(lowest, highest, count)
    absurd = _by_case(screening.codes(_by_series(observation, count), forecast_range))
    observation[absurd] = np.nan
    stuck, stuck_run = _stuck(observation, middle, cases.issue, setup)
    observation[stuck] = np.nan
    vouched = _vouched(members, count)
    absurd |= _beyond_gap(observation, cases.issue, screening.OBSERVATION_GAP, vouched)
    observation[absurd] = np.nan
    present = ~np.isnan(observation)

    absurd_covariates, fence = _absurd_covariates(cases, present)
    covariates = np.where(absurd_covariates, np.nan, cases.covariates)
    faults = {
        Fault.OBSERVATION: (absurd[..., None], cases.observation[..., None]),
        Fault.STUCK: (stuck[..., None], cases.observation[..., None]),
        Fault.MEMBER: (absurd_members, cases.members),
        Fault.COVARIATE: (absurd_covariates, cases.covariates),
    }
    findings = np.stack([_first(*faults[fault], cases) for fault in Fault], axis=1)
    clean = replace(cases, present=present, members=members, observation=observation, covariates=covariates)
    return Screened(clean, findings, fence, vouched, stuck_run)


def _as_given(cases: Cases, count: int) -> Screened:
    """Without faults, and with no limit on later values."""
    groups = len(cases.present)
    observation = np.where(np.isnan(cases.members).all(axis=2), np.nan, cases.observation)
    return Screened(
        replace(cases, present=~np.isnan(observation), observation=observation),
        findings=np.zeros((groups, len(Fault), len(Finding._fields))),
        covariate_fence=np.full((groups, cases.covariates.shape[2], 2), np.nan),
        forecast_reach=np.zeros((groups, count, 1)),
        stuck_run=np.full((groups, count), np.inf),
    )


def with_recent_errors(screened: Screened, setup: Setup, known: Array, step: float) -> tuple[Cases, Habits]:
    """The cases with the errors that were known to each, and the habits by which a history is judged.

    `known` is the time from which each case's observation is.
    """
    cases, count = screened.cases, setup.series
    mean = _by_series(Ensembles.latent(cases, setup).mean, count)
    observation = _by_series(setup.bounds.to_latent(cases.observation), count)
    habits = _habits(screened, observation - mean, setup)

    issue = _by_series(cases.issue, count)
    known = _by_series(known, count)
    past = Past(*(each.reshape(-1, each.shape[2]) for each in (mean, observation, issue, known)))
    by_series = Habits(*(table[:, :-1].ravel() for table in habits.to_arrays().values()))
    features = recent.recent_errors(past, by_series, past.issue, step, setup).features
    return replace(cases, recent=_by_case(features.reshape(*issue.shape, -1))), habits


def _habits(screened: Screened, error: Array, setup: Setup) -> Habits:
    """A short, still or new series gets the widest limits of its group, if that has any."""
    usual, known = np.nan_to_num(masked.median(error)), ~np.isnan(error)
    size = masked.mean(np.abs(error - usual[..., None]), known)
    centre, distance = _reach(_by_series(screened.cases.observation, setup.series))
    distance = screening.OBSERVATION_GAP * np.fmax(distance, screened.forecast_reach)
    ends = setup.bounds.to_latent(centre + distance * [-1, 1])
    absurd = np.abs(ends - setup.bounds.to_latent(centre)).max(axis=2)
    if not setup.screen:
        absurd[:] = np.inf
    has_habits = (known.sum(axis=2) >= _SHORT) & (size > 0)

    def limits(own: Array, room: Array | float = 0.0) -> Array:
        widest = np.nan_to_num(masked.extremes(own + room, has_habits)[:, 1:], nan=np.inf)
        return np.hstack([np.where(has_habits, own, np.fmax(own, widest)), widest])

    usual_errors = np.pad(usual, ((0, 0), (0, 1)))
    return Habits(usual_errors, limits(size), limits(absurd, np.abs(usual)), limits(screened.stuck_run))


def _vouched(members: Array, count: int) -> Array:
    """``(group, series, 1)``: how far the bulk of an ensemble goes from the usual one, whatever its bias.

    Among thousands of members a few are far beyond any observation, and those vouch for nothing.
    """
    flat = mean_and_spread(floats(members.reshape(-1, members.shape[2])))
    mean, spread = (_by_series(each.reshape(members.shape[:2]), count) for each in flat)
    distance = np.abs(mean - masked.median(mean)[..., None]) + _VOUCHING_SPREADS * spread
    return np.asarray(np.fmax.reduce(distance, axis=2, keepdims=True))


def _reach(values: Array) -> tuple[Array, Array]:
    """The median along the last axis, and the greatest distance from it."""
    centre = masked.median(values)[..., None]
    return centre, np.fmax.reduce(np.abs(values - centre), axis=-1, keepdims=True)


def _by_series(values: Array, count: int) -> Array:
    """``(group, case)`` as ``(group, series, time)``."""
    return values.reshape(len(values), -1, count).swapaxes(1, 2)


def _by_case(values: Array) -> Array:
    """The inverse of `_by_series`, with any further axes."""
    return values.swapaxes(1, 2).reshape(len(values), -1, *values.shape[3:])


def _for_cases(by_series: Array, cases: int) -> Array:
    """``(group, series, ...)`` as ``(group, case, ...)``."""
    return by_series[:, np.arange(cases) % by_series.shape[1]]


def _range_by_series(lowest: Array, highest: Array, count: int) -> Array:
    """``(group, series, 2)``."""
    ends = (
        np.fmin.reduce(_by_series(lowest, count), axis=2),
        np.fmax.reduce(_by_series(highest, count), axis=2),
    )
    return np.stack(ends, axis=2).astype(float)


def _beyond_gap(values: Array, issue: Array, gap: float, vouched: Array) -> Array:
    """The absurd values of each series, or if it is short of its whole group. `vouched` is by series."""
    count, cases = vouched.shape[1], values.shape[1]
    by_series = _by_series(values, count)
    absurd = _by_case(screening.beyond_gap(by_series, _by_series(issue, count), gap, vouched))
    known = np.sum(~np.isnan(by_series), axis=2)
    if count == 1 or (known >= _SHORT).all():
        return absurd
    in_group = screening.beyond_gap(values, issue, gap, np.fmax.reduce(vouched, axis=1))
    # A series that lies far from its group all the time is just of another size.
    is_apart = (_by_series(in_group, count).sum(axis=2) == known) & (known > 1)
    return np.asarray(absurd | (in_group & _for_cases((known < _SHORT) & ~is_apart, cases)))


def _absurd_members(cases: Cases, count: int) -> Array:
    """Codes among the members, and in a case that reaches absurdly far, those beyond the other cases."""
    lowest, highest = (f.reduce(cases.members, axis=2).astype(float) for f in (np.fmin, np.fmax))
    total = lowest.shape[1]
    suspect = screening.spelled_like_a_code(lowest) | screening.spelled_like_a_code(highest)
    usual = _for_cases(masked.median(_by_series((lowest + highest) / 2, count)), total)
    furthest = np.where(highest - usual > usual - lowest, highest, lowest)
    observed = _by_series(cases.observation, count)
    vouched = masked.median(np.abs(observed - masked.median(observed)[..., None]))[..., None]
    is_far = _beyond_gap(np.where(suspect, np.nan, furthest), cases.issue, screening.MEMBER_GAP, vouched)

    suspect |= is_far
    others = _range_by_series(np.where(suspect, np.nan, lowest), np.where(suspect, np.nan, highest), count)
    ordinary, members = _for_cases(others, total)[suspect], cases.members[suspect]
    is_outside = np.fmax(ordinary[:, :1] - members, members - ordinary[:, 1:]) > np.diff(ordinary, axis=1)
    absurd = np.zeros(cases.members.shape, bool)
    absurd[suspect] = screening.is_far_code(members, ordinary) | (is_outside & is_far[suspect, None])
    return absurd


def _absurd_covariates(cases: Cases, present: Array) -> tuple[Array, Array]:
    """Which are absurd, and the fences beyond which a later one is."""
    columns = np.where(present[:, None], cases.covariates.transpose(0, 2, 1), np.nan)
    absurd = screening.codes(columns, np.full(2, np.nan))
    absurd |= screening.beyond_gap(
        np.where(absurd, np.nan, columns), cases.issue[:, None], screening.COVARIATE_GAP
    )
    centre, distance = _reach(np.where(absurd, np.nan, columns))
    margin = np.where(distance > 0, screening.COVARIATE_GAP * distance, np.inf)
    return absurd.transpose(0, 2, 1), centre + margin * [-1, 1]


def _stuck(observation: Array, forecast: Array, issue: Array, setup: Setup) -> tuple[Array, Array]:
    """A group that never varies at all is not stuck: it is passed through, with a reason of its own."""
    varies = np.diff(masked.extremes(observation, ~np.isnan(observation)), axis=1) > 0
    shape = _by_series(observation, setup.series).shape
    observation, forecast, issue = (
        _by_series(each, setup.series).reshape(-1, shape[2])
        for each in (np.where(varies, observation, np.nan), forecast, issue)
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
